"""Dated tables whose model is used on later rows. Each draws a target for some days."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

WEEK = np.array([0, 1, 2, 1, 0, -2, -3])
QUANTILES = "additive-quantile", "linear-quantile"


@dataclass(frozen=True)
class Dated:
    """``path`` gives the mean at steps 0, 1 and so on. The last eighth of them is the future."""

    path: Callable
    steps: int = 320
    step: str = "D"
    series: int = 1
    noise: float = 0.5
    timed: bool = False
    models: tuple = ("additive", "automatic", "ridge", "spline", *QUANTILES)
    tables: int = 3
    may_refuse: bool = False

    def draw(self, seed):
        """The table, its target, and which rows are for training."""
        rng, t = np.random.default_rng(seed), np.arange(self.steps)
        mean = np.column_stack([self.path(t, rng) for _ in range(self.series)]).ravel()
        dates = pd.date_range("1990", periods=self.steps, freq=self.step).repeat(self.series)
        X = pd.DataFrame({"date": dates})
        if self.series > 1:
            X["series"] = [f"s{k}" for k in range(self.series)] * self.steps
        return X, rng.normal(mean, self.noise), t.repeat(self.series) < self.steps * 8 / 9


def weekly(t, rng):
    return WEEK[t % 7] + 0.0


def walk(t, rng):
    return rng.normal(size=len(t)).cumsum() + weekly(t, rng)


def passing(t, rng):
    return lfilter([1], [1, -0.9], rng.normal(size=len(t))) + weekly(t, rng)


def bending(t, rng):
    return 300 + (0.1 + rng.normal(0, 0.003, len(t)).cumsum()).cumsum() + 3 * np.sin(t * np.pi / 6)


def growing(t, rng):
    return 100 * np.exp(rng.normal(0.008, 0.01, len(t)).cumsum() + rng.normal(0, 0.1, 12)[t % 12])


DATED = {
    "later-steady": Dated(weekly),
    "later-walk": Dated(walk),
    "later-walk+time": Dated(walk, timed=True),
    "later-passing": Dated(passing),
    "later-bending-trend": Dated(bending, step="MS", noise=0.3),
    "later-growing-season": Dated(growing, steps=180, step="MS", noise=2),
    "later-series": Dated(
        walk, steps=120, series=4, models=("additive", "automatic", "ridge", *QUANTILES), tables=1
    ),
}
