"""A forecast: a blend of models that have no trend, each plus the trend that a filter left."""

from dataclasses import dataclass

import numpy as np

from tikhon.contracts import Model
from tikhon.data.calendar import Periods
from tikhon.data.row_keys import row_keys
from tikhon.plain import FloatArray, IntArray, Matrix, Plain

TRENDS = ("levels off", "is damped", "goes on")

FARTHEST = 3
"""A trend is followed for so many lengths of the training range."""


def carried(steps: IntArray, damping: float, persistence: float) -> FloatArray:
    """What a slope and a deviation of 1 add after so many steps, along a last axis."""
    growth = steps * 1.0 if damping == 1 else damping * (1 - damping**steps) / (1 - damping)
    return np.stack([growth, persistence**steps], axis=-1)


@dataclass(frozen=True, eq=False)
class Track(Plain):
    """A filter's last ``states`` for each output and series, laid out as ``run_filter`` does.

    A series is known by the hash of its ``columns``, among the sorted ``keys``. A new one has
    no track.
    """

    columns: IntArray
    keys: IntArray
    states: FloatArray
    damping: float
    persistence: float

    def at(self, x: Matrix, periods: IntArray, farthest: int) -> FloatArray:
        """Shaped (rows, outputs)."""
        keys = series_keys(x, self.columns)
        series = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        last, level, slope, deviation = np.moveaxis(self.states[:, series, :4], -1, 0)
        steps = np.maximum(np.minimum(periods, farthest) - last, 0).astype(np.intp)
        growth, left = np.moveaxis(carried(steps, self.damping, self.persistence), -1, 0)
        season = self.states[:, series, 4 + periods % (self.states.shape[2] - 4)]
        return (
            (level + slope * growth + deviation * left + season) * (self.keys[series] == keys)
        ).T


def series_keys(x: Matrix, columns: IntArray) -> IntArray:
    return row_keys(x[:, columns]) if len(columns) else np.zeros(len(x), np.uint64)


@dataclass(frozen=True, eq=False)
class Exponential(Plain):
    """From a fit to ``log(y + shift)`` to the mean of y, which is ``factor`` above its median."""

    shift: float
    factor: float
    ceiling: float

    def __call__(self, logs: FloatArray) -> FloatArray:
        return self.factor * np.exp(np.minimum(logs, self.ceiling)) - self.shift


@dataclass(frozen=True, eq=False)
class Outlook(Plain):
    """A ``baseline``, and for each of ``shares`` some ``tracks`` that add up to a trend."""

    baseline: Model
    shares: FloatArray
    tracks: tuple[tuple[Track, ...], ...]
    exponential: Exponential | None = None

    def link(self, x: Matrix, periods: IntArray, farthest: int) -> FloatArray:
        links = self.with_trends(self.baseline.predict(x), x, periods, farthest)
        return np.einsum("k,k...->...", self.shares, links)

    def with_trends(
        self, steady: FloatArray, x: Matrix, periods: IntArray, farthest: int
    ) -> FloatArray:
        """A link for each share, along a first axis."""
        links = np.repeat(steady[None], len(self.tracks), axis=0)
        for link, tracks in zip(links, self.tracks, strict=True):
            for track in tracks:
                link += track.at(x, periods, farthest).reshape(link.shape)
        return self.exponential(links) if self.exponential else links


@dataclass(frozen=True, eq=False)
class Forecaster(Model):
    """The trends stop after the period ``farthest``, and no link is below ``floor``."""

    clock: int
    periods: Periods
    farthest: int
    outlooks: tuple[Outlook, ...]
    floor: float

    def predict(self, x: Matrix) -> FloatArray:
        periods = self.periods.numbers(x[:, self.clock])
        parts = (one.link(x, periods, self.farthest) for one in self.outlooks)
        return np.maximum(sum(parts, np.zeros(())), self.floor)


@dataclass(frozen=True, eq=False)
class Stopped(Model):
    """A model of which this ``share`` is shown no time after ``end``."""

    model: Model
    clock: int
    end: float
    share: float = 1.0

    def predict(self, x: Matrix) -> FloatArray:
        link = self.model.predict(no_later(x, self.clock, self.end))
        return link if self.share == 1 else link + (1 - self.share) * (self.model.predict(x) - link)


def no_later(x: Matrix, clock: int, end: float) -> FloatArray:
    x = x.copy()
    np.minimum(x[:, clock], end, out=x[:, clock])
    return x
