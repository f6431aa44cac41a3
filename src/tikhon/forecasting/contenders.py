"""The forecasts that a family offers."""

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
_SHIFT = 0.1


class Contender:
    """A baseline and any filters. With a ``shift``, ``sample`` holds ``log(y + shift)``."""

    def __init__(
        self, line: Timeline, baseline: Baseline, sample: Sample, shift: float | None = None
    ) -> None:
        self.line, self.baseline, self.sample, self.shift = line, baseline, sample, shift
        self.name = baseline.name + ", on log target" * (shift is not None)
        self.trends = TRENDS if baseline.link else ("",)

    @cached_property
    def tracker(self) -> "Tracker | None":
        if self.baseline.link is None:
            return None
        # Only this needs Numba.
        from tikhon.forecasting.tracking import Tracker

        return Tracker(self.line)

    def forecasts(self, origins: IntArray, tests: list[IntArray]) -> FloatArray:
        """Of each origin's test rows, from one refit: (trends, rows[, outputs])."""
        (model, steady), line, links = self._refit(int(origins[0])), self.line, []
        for origin, rows in zip(origins.tolist(), tests, strict=True):
            x = self.sample.x[rows]
            base = model.predict(x) if steady is None else steady[rows]
            outlook = self._outlook(model, origin)
            links.append(outlook.with_trends(base, x, line.numbers[rows], line.farthest))
        return np.concatenate(links, axis=1)

    def final(self, shares: FloatArray) -> Outlook:
        """From all rows, with a share for each trend."""
        outlook = self._outlook(self._refit(0)[0].without_variance(), 0)
        tracks = tuple(outlook.tracks[k] for k in np.flatnonzero(shares))
        return replace(outlook, shares=shares[shares > 0], tracks=tracks)

    def _refit(self, until: int) -> tuple[Model, FloatArray | None]:
        """The baseline of the rows up to a period, and its links in all rows if those are used."""
        model = self.baseline.fit(self.line.until(until))
        if self.tracker is None:
            return model, None
        steady, (response, weights) = model.predict(self.sample.x), self._working
        self.tracker.follow(response - steady.reshape(response.shape), weights, until)
        return model, steady

    def _outlook(self, model: Model, until: int) -> Outlook:
        tracks = self.tracker.tracks(until) if self.tracker else ((),)
        return Outlook(model, np.ones(len(tracks)), tracks, self._exponential)

    @cached_property
    def _exponential(self) -> Exponential | None:
        if self.shift is None or self.baseline.link is None:
            return None
        y, weights = self.sample.y, self.sample.weights
        factor = np.sum(weights * np.exp(y)) / np.sum(weights * np.exp(self.baseline.link()))
        return Exponential(self.shift, float(factor), float(y.max() + np.log(_MOST_GROWTH)))

    @cached_property
    def _working(self) -> tuple[FloatArray, FloatArray]:
        """The response and the weights of the least-squares problem at the baseline's link."""
        assert self.baseline.link is not None
        sample, link = self.sample, self.baseline.link()
        gradient, information = sample.scores(slice(None), link)
        response = (link - gradient / information).reshape(len(link), -1)
        return response, information.reshape(response.shape) * sample.weights[:, None]


def tracked(line: Timeline, family: Family) -> list[Contender]:
    sample = line.sample
    found = [Contender(line, one, sample) for one in family.baselines(sample, line.clock)]
    if found and sample.loss.quadratic and sample.y.min() >= 0 and np.ptp(sample.y):
        # Seasons and trends that grow with the level add up on this scale.
        shift = 0.0 if sample.y.all() else _SHIFT * float(sample.y.mean())
        logs = replace(sample, y=np.log(sample.y + shift))
        cheap = (one for one in family.baselines(logs, line.clock) if not one.dear)
        found += [Contender(line, one, logs, shift) for one in cheap]
    return found


def as_fitted(line: Timeline, model: Model, refit: Callable[[Sample], Model]) -> list[Contender]:
    """The model as it is. It may also level off, unless its equation or its shape is promised."""
    sample, fits = line.sample, {len(line.sample): model}

    def fit(rows: IntArray) -> Model:
        if len(rows) not in fits:
            fits[len(rows)] = refit(sample.take(rows))
        return fits[len(rows)]

    def stopped(rows: IntArray) -> Model:
        return Stopped(fit(rows), line.clock, float(sample.x[rows, line.clock].max()))

    own = [Baseline("the fit goes on", fit), Baseline("the fit levels off", stopped)]
    as_it_is = model.equation() or line.clock in model.monotone()
    return [Contender(line, one, sample) for one in own[: 1 if as_it_is else 2]]
