"""A sample along its clock."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tikhon.data.calendar import CYCLES, Periods, cycles_of, series_columns, usual_times
from tikhon.data.sample import Sample
from tikhon.forecasting.model import FARTHEST, series_keys
from tikhon.plain import BoolArray, IntArray

# Forecasts are chosen and judged up to this share of the training range ahead.
_HORIZON = 1 / 8
# Fewer periods leave none to forecast from, or none to forecast.
_LEAST_PERIODS = 6
_LEAST_SERIES = 30


@dataclass(frozen=True, eq=False)
class Timeline:
    """The ``rows`` of a larger sample that have a time, and the period of each."""

    sample: Sample
    rows: IntArray
    clock: int
    periods: Periods
    numbers: IntArray
    series: list[int]
    """The columns that tell apart series which run side by side."""

    @classmethod
    def of(cls, sample: Sample, clock: int) -> "Timeline | None":
        flags = [flag for flag, source in sample.layout.flags.items() if source == clock]
        rows = np.flatnonzero(~sample.x[:, flags].any(axis=1))
        rows = rows[usual_times(sample.x[rows, clock])]
        if len(rows) < _LEAST_PERIODS:
            return None
        sample = sample if len(rows) == len(sample) else sample.take(rows)
        periods = Periods.of(sample.x[:, clock], clock in sample.layout.dates)
        numbers = periods.numbers(sample.x[:, clock])
        series = series_columns(sample.x, sample.layout, numbers)
        line = cls(sample, rows, clock, periods, numbers, series)
        return line if len(line.seen) >= _LEAST_PERIODS else None

    @cached_property
    def seen(self) -> IntArray:
        return np.unique(self.numbers)

    @property
    def horizon(self) -> int:
        return max(round(_HORIZON * (1 - int(self.seen[0]))), 1)

    @property
    def farthest(self) -> int:
        return FARTHEST * (1 - int(self.seen[0]))

    @cached_property
    def slots(self) -> int:
        """The periods in the shortest cycle that has several."""
        dated = self.clock in self.sample.layout.dates
        days = self.sample.layout.zone(self.clock).local(self.sample.x[:, self.clock])
        cycles = cycles_of(days) if dated else {}
        counts = (round(CYCLES[name].days / self.periods.width) for name in cycles)
        return next((count for count in counts if count > 1), 1)

    @cached_property
    def _series_codes(self) -> IntArray:
        keys = series_keys(self.sample.x, np.array(self.series))
        return np.unique(keys, return_inverse=True)[1]

    @cached_property
    def first_periods(self) -> IntArray:
        """For each row, when its series began."""
        firsts = np.zeros(self._series_codes.max() + 1, np.intp)
        np.minimum.at(firsts, self._series_codes, self.numbers)
        return firsts[self._series_codes]

    def thinned(self, most: int) -> "Timeline":
        """About so many of the rows, in whole series as far as those allow."""
        if len(self.sample) <= most:
            return self
        rng, series = np.random.default_rng(0), self._series_codes
        count = int(series.max()) + 1
        kept = max(count * most // len(series), _LEAST_SERIES)
        rows = np.flatnonzero(rng.permutation(count)[series] < kept)
        rows = np.sort(rng.permutation(rows)[:most])
        sample, numbers = self.sample.take(rows), self.numbers[rows]
        return replace(self, sample=sample, rows=self.rows[rows], numbers=numbers)

    def origins(self, refits: int, each: int) -> list[IntArray]:
        """The last periods before forecasts, over the later half: runs that share a refit."""
        places = np.linspace(0.5, 1, refits * each, endpoint=False) * len(self.seen)
        origins = self.seen[np.unique(places.astype(np.intp)) - 1]
        return np.array_split(origins, min(refits, len(origins)))

    def until(self, period: int) -> IntArray:
        return np.flatnonzero(self.numbers <= period)

    def within_horizon(self, rows: IntArray, origins: IntArray) -> BoolArray:
        """The next period that has rows always is, however long the gap before it."""
        following = self.seen[np.searchsorted(self.seen, origins, side="right")]
        return self.numbers[rows] <= np.maximum(origins + self.horizon, following)

    def stretches(self, rows: IntArray) -> IntArray:
        """Blocks of a horizon each, whose errors are taken to be independent of each other's."""
        return self.numbers[rows] // -self.horizon
