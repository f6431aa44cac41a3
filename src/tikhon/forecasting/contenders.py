"""The forecasts that a family offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tikhon.contracts import Baseline, Family, Model
from tikhon.data.sample import Sample
from tikhon.forecasting.model import TRENDS, Exponential, Outlook, Stopped
from tikhon.forecasting.timeline import Timeline
from tikhon.plain import FloatArray, IntArray

if TYPE_CHECKING:
    from tikhon.forecasting.tracking import Tracker

# A forecast from logarithms stays under this multiple of the largest target.
_MOST_GROWTH = 1000
# Zeros are moved up by this share of the mean before their logarithm is taken.
_SHIFT = 0.01


class Contender(ABC):
    """It has a forecast for each of its ``names``."""

    names: list[str]

    @abstractmethod
    def forecasts(self, origins: IntArray, tests: list[IntArray]) -> FloatArray:
        """Of each origin's test rows, from a refit at the first: (names, rows[, outputs])."""

    @abstractmethod
    def final(self, shares: FloatArray) -> Outlook:
        """From all rows, with a share for each name."""


class Tracked(Contender):
    """A baseline and its filters. With a ``shift``, they are of ``log(y + shift)``."""

    def __init__(
        self, line: Timeline, baseline: Baseline, sample: Sample, shift: float | None = None
    ) -> None:
        self.line, self.baseline, self.sample, self.shift = line, baseline, sample, shift
        name = baseline.name if shift is None else f"{baseline.name}, on log target"
        self.names = [f"{name}, trend {trend}" for trend in TRENDS]

    @cached_property
    def tracker(self) -> "Tracker":
        # Only this needs Numba.
        from tikhon.forecasting.tracking import Tracker

        return Tracker(self.line)

    def forecasts(self, origins: IntArray, tests: list[IntArray]) -> FloatArray:
        (outlook, steady), line, links = self._refit(int(origins[0])), self.line, []
        for origin, rows in zip(origins.tolist(), tests, strict=True):
            moved = replace(outlook, tracks=self.tracker.tracks(origin))
            given = steady[rows], self.sample.x[rows], line.numbers[rows]
            links.append(moved.with_trends(*given, line.farthest))
        return np.concatenate(links, axis=1)

    def final(self, shares: FloatArray) -> Outlook:
        outlook, tracks = self._refit(0)[0], self.tracker.tracks(0)
        used = np.flatnonzero(shares)
        return replace(outlook, shares=shares[used], tracks=tuple(tracks[k] for k in used))

    def _refit(self, until: int) -> tuple[Outlook, FloatArray]:
        """The baseline of the rows up to a period, as yet without tracks; and all rows' links."""
        sample, rows = self.sample, self.line.until(until)
        model, fitted = self.baseline.fit(rows)
        steady, exponential = model.predict(sample.x), None
        residuals, weights = np.zeros(steady.shape), np.ones(steady.shape)
        if sample.loss.quadratic:
            residuals = sample.y - steady
        else:
            # The least-squares problem at the fit. Later rows have none, so each origin refits.
            gradient, weights[rows] = sample.scores(rows, fitted)
            residuals[rows] = fitted - steady[rows] - gradient / weights[rows]
            weights[self.line.numbers > until] = weights[rows].mean()
        weights = weights.reshape(len(sample), -1) * sample.weights[:, None]
        self.tracker.follow(residuals.reshape(weights.shape), weights, until)
        if self.shift is not None:
            y, own = sample.y[rows], sample.weights[rows]
            factor = np.sum(own * np.exp(y)) / np.sum(own * np.exp(fitted))
            exponential = Exponential(self.shift, float(factor), y.max() + np.log(_MOST_GROWTH))
        return Outlook(model, np.ones(len(TRENDS)), (), exponential), steady


class AsFitted(Contender):
    """The ``model`` as it is. It may also level off, unless its equation or shape is promised."""

    def __init__(self, line: Timeline, model: Model, refit: Callable[[Sample], Model]) -> None:
        self.line, self.model, self.refit = line, model, refit
        promised = model.equation() or line.clock in model.monotone()
        self.names = ["the fit goes on", "the fit levels off"][: 1 if promised else 2]

    def forecasts(self, origins: IntArray, tests: list[IntArray]) -> FloatArray:
        sample, rows = self.line.sample, self.line.until(int(origins[0]))
        model, x = self.refit(sample.take(rows)), sample.x[np.concatenate(tests)]
        stopped = Stopped(model, self.line.clock, float(sample.x[rows, self.line.clock].max()))
        return np.stack([one.predict(x) for one in (model, stopped)[: len(self.names)]])

    def final(self, shares: FloatArray) -> Outlook:
        model, line = self.model.without_variance(), self.line
        stopped = Stopped(model, line.clock, line.periods.end, float(shares[1]))
        return Outlook(stopped, np.ones(1), ((),))


def log_shift(sample: Sample) -> float | None:
    """What to add to a target whose seasons and trends may grow with its level, before its log."""
    y = sample.y
    if not (sample.loss.quadratic and y.min() >= 0 and np.ptp(y)):
        return None
    return 0.0 if y.all() else _SHIFT * float(y.mean())


def tracked(line: Timeline, family: Family, shift: float | None) -> list[Contender]:
    sample, given = line.sample, (line.clock, line.series)
    found: list[Contender] = [
        Tracked(line, one, sample) for one in family.baselines(sample, *given)
    ]
    if found and shift is not None:
        logs = replace(sample, y=np.log(sample.y + shift))
        cheap = (one for one in family.baselines(logs, *given) if not one.dear)
        found += [Tracked(line, one, logs, shift) for one in cheap]
    return found
