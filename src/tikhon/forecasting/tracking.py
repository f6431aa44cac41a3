"""Following what a baseline leaves through time: for all series together, and then for each.

A filter's variances are chosen by the errors of its own forecasts, from one step ahead to the
horizon. Unlike the likelihood, that does not trade the far future for the next step.

References
----------
Xia and Tong (2011), Feature matching in time series modeling, Statistical Science 26.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.forecasting.kalman import DIFFUSE, run_filter
from tikhon.forecasting.model import TRENDS, Track, carried, series_keys
from tikhon.forecasting.timeline import Timeline
from tikhon.plain import FloatArray, IntArray, Matrix

# The logarithms that are searched, against a noise of variance 1: where they start, and their ends.
_LEVEL, _SLOPE, _FIRST_SLOPE, _PASSING, _MEMORY, _SEASON, _FIRST_SEASON = range(7)
_START = np.array([-3.0, -10, -4, 0, 1, -5, -4])
_LOWEST = np.array([-14.0, -28, -20, -6, -1, -12, -10])
_HIGHEST = np.array([8.0, 4, 8, 9, 5, 6, 8])
_STEPS, _LATER_STEPS = (3.0, 1.5), (1.5,)
# The start has a slight pull, which only a short series feels.
_PRIOR, _LEAST_GAIN = 0.05, 2e-4
# Variances are chosen on so many cells, in whole series.
_MOST_CELLS = 8000
_LEADS = 4
_BACKFITS, _SETTLED = 30, 0.02


@dataclass(frozen=True, eq=False)
class PeriodMeans:
    """The weighted means of each output in each series and period, in that order."""

    keys: IntArray
    starts: IntArray
    periods: IntArray
    values: FloatArray
    weights: FloatArray

    def before(self, until: int) -> "PeriodMeans":
        """A few series' cells up to a period."""
        owners = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        kept = (self.periods <= until) & (owners % (len(owners) // _MOST_CELLS + 1) == 0)
        starts = np.append(np.flatnonzero(np.diff(owners[kept], prepend=-1)), kept.sum())
        return PeriodMeans(
            self.keys, starts, self.periods[kept], self.values[kept], self.weights[kept]
        )


class Layer:
    """The series that some columns name; with no columns, all rows as one."""

    def __init__(self, x: Matrix, columns: list[int], periods: IntArray) -> None:
        self.columns = np.array(columns, np.intp)
        self.keys, series = np.unique(series_keys(x, self.columns), return_inverse=True)
        count = 1 - int(periods.min())
        cells, self.cell_of = np.unique(series * count + periods + count - 1, return_inverse=True)
        self.owners, self.periods = cells // count, cells % count - count + 1

    def offsets(self, common: "Layer", values: FloatArray, weights: FloatArray) -> FloatArray:
        """Each row's series' effect, beside an effect for each period, by backfitting."""
        series, offsets = self.owners[self.cell_of], np.zeros(values.shape)
        for _ in range(_BACKFITS):
            rest = (
                values - offsets - _means(common.cell_of, values - offsets, weights)[common.cell_of]
            )
            offsets += (step := _means(series, rest, weights)[series])
            if np.abs(step).max() <= _SETTLED * np.abs(rest).mean():
                break
        return offsets

    def cells(self, values: FloatArray, weights: FloatArray) -> tuple[PeriodMeans, FloatArray]:
        """Of rows with a column for each output; and what the cells' means leave of those rows."""
        totals, means = _sums(self.cell_of, weights).T, _means(self.cell_of, values, weights).T
        owners = self.owners + len(self.keys) * np.arange(len(means))[:, None]
        starts = np.append(np.flatnonzero(np.diff(owners.ravel(), prepend=-1)), owners.size)
        periods, relative = np.tile(self.periods, len(means)), totals.ravel() / totals.mean()
        return PeriodMeans(self.keys, starts, periods, means.ravel(), relative), values - means.T[
            self.cell_of
        ]


def _sums(codes: IntArray, values: FloatArray) -> FloatArray:
    return np.column_stack([np.bincount(codes, column) for column in values.T]).astype(np.float64)


def _means(codes: IntArray, values: FloatArray, weights: FloatArray) -> FloatArray:
    return _sums(codes, weights * values) / _sums(codes, weights)


class Dynamics(NamedTuple):
    """A kind of trend, the logarithms of its variances, and the ``horizon`` in periods."""

    trend: str
    logs: FloatArray
    horizon: int
    slots: int
    alone: bool

    @property
    def searched(self) -> list[int]:
        slopes = [_SLOPE] if self.alone else [_SLOPE, _FIRST_SLOPE]
        seasons = [_SEASON, _FIRST_SEASON] if self.slots > 1 else []
        return [
            _LEVEL,
            *([] if self.trend == "levels off" else slopes),
            _PASSING,
            _MEMORY,
            *seasons,
        ]

    def values(self) -> FloatArray:
        """As ``run_filter`` takes them."""
        values = np.zeros(8)
        values[self.searched] = np.exp(self.logs[self.searched])
        if self.alone and self.trend != "levels off":
            values[_FIRST_SLOPE] = DIFFUSE
        values[_MEMORY] = np.exp(-1 / values[_MEMORY])
        # A damped slope has lost most of its force by the horizon.
        values[-1] = np.exp(-1 / max(self.horizon, 5)) if self.trend == "is damped" else 1
        return values

    def track(self, layer: Layer, cells: PeriodMeans, until: int) -> Track:
        values = self.values()
        states = _run(cells, values, self.slots, until, np.empty(0, np.intp), np.empty((0, 2)))[1]
        states = states.reshape(-1, len(layer.keys), states.shape[1])
        return Track(layer.columns, layer.keys, states, float(values[-1]), float(values[_MEMORY]))

    def tuned(self, cells: PeriodMeans, fresh: bool) -> "Dynamics":
        """By a search along each variance in turn, from these."""
        if not len(cells.periods):
            return self
        reach = min(self.horizon, int(np.diff(cells.starts).max()) // 3) or 1
        leads = np.unique(np.geomspace(1, reach, _LEADS).round().astype(np.intp))
        steps = np.arange(np.ptp(cells.periods) + 1)
        tables: dict[float, FloatArray] = {}

        def error(logs: FloatArray) -> float:
            values = self._replace(logs=logs).values()
            if (persistence := values[_MEMORY]) not in tables:
                tables[persistence] = carried(steps, values[-1], persistence)
            errors = _run(cells, values, self.slots, 0, leads, tables[persistence])[0]
            prior = _PRIOR * np.sum((logs - _START) ** 2) / len(cells.periods)
            return float(np.log(errors + 1e-300).mean() + prior)

        logs, least = self.logs, error(self.logs)
        for step in _STEPS if fresh else _LATER_STEPS:
            for k in self.searched:
                for move in (step, -step):
                    start = logs
                    while _LOWEST[k] <= logs[k] + move <= _HIGHEST[k]:
                        trial = logs + move * (np.arange(len(logs)) == k)
                        if not (value := error(trial)) < least - _LEAST_GAIN:
                            break
                        logs, least = trial, value
                    if logs is not start:
                        break
        return self._replace(logs=logs)


def _run(
    cells: PeriodMeans,
    dynamics: FloatArray,
    slots: int,
    until: int,
    leads: IntArray,
    table: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    states = np.empty((len(cells.starts) - 1, 4 + slots))
    given = cells.starts, cells.periods, cells.values, cells.weights
    return run_filter(*given, dynamics, until, leads, table, states), states


class Tracker:
    """One baseline's filters: for each kind of trend, one in each layer."""

    def __init__(self, line: Timeline) -> None:
        keys = [[], line.series] if line.series else [line.series]
        self.layers, self.fresh = [Layer(line.sample.x, one, line.numbers) for one in keys], True
        self.dynamics = [
            [Dynamics(trend, _START, line.horizon, line.slots, not one) for one in keys]
            for trend in TRENDS
        ]
        self.cells: list[PeriodMeans] = []

    def follow(self, values: FloatArray, weights: FloatArray, until: int) -> None:
        """Take these residuals, and choose the variances on those up to a period."""
        common, *series = self.layers
        # A series that begins or ends must not move the mean of the others.
        offsets = series[0].offsets(common, values, weights) if series else 0
        cells, rest = common.cells(values - offsets, weights)
        self.cells = [cells, *(layer.cells(rest + offsets, weights)[0] for layer in series)]
        known = [cells.before(until) for cells in self.cells]
        self.dynamics = [
            [one.tuned(cells, self.fresh) for one, cells in zip(each, known, strict=True)]
            for each in self.dynamics
        ]
        self.fresh = False

    def tracks(self, until: int) -> tuple[tuple[Track, ...], ...]:
        return tuple(
            tuple(
                one.track(layer, cells, until)
                for one, layer, cells in zip(each, self.layers, self.cells, strict=True)
            )
            for each in self.dynamics
        )
