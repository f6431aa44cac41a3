"""What a column of times holds: a regular step, the cycles that it runs through, and series."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.data.layout import Layout
from tikhon.plain import BoolArray, FloatArray, IntArray, Plain

# A cycle can be told from the trend once it has begun to repeat.
_LEAST_TURNS = 1.5
# More periods than this are merged, into the first of these widths (in days) that is enough.
_MOST_PERIODS = 4000
_WIDTHS = np.array([1 / 1440, 1 / 288, 1 / 96, *(np.array([0.5, 1, 2, 3, 6, 12]) / 24), 1, 7])
# A series lasts so many periods on average, and has rows in this share of them.
_LEAST_LIFE, _FILLED = 4, 0.5
# A second key must cross the first nearly everywhere, as items do stores.
_CROSSED = 0.9
_UNITS = {"years": 365.2425, "months": 30.437, "days": 1, "hours": 1 / 24, "minutes": 1 / 1440}
_MONTH_END = 3
_MONDAY = 4  # 1970 began on a Thursday.


def _month_of(days: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """Its number from January, its first day, and that of the next."""
    month = np.floor(np.clip(days, -1e9, 1e9)).astype("datetime64[D]").astype("datetime64[M]")
    ends = month, month + np.timedelta64(1, "M")
    first, following = (one.astype("datetime64[D]").astype(float) for one in ends)
    return month.astype(np.intp) % 12, first, following


def _months(days: FloatArray) -> FloatArray:
    """Months into the year. They are counted on the calendar, so the first of each is whole."""
    month, first, following = _month_of(days)
    return month + (days - first) / (following - first)


def _days_of_month(days: FloatArray) -> FloatArray:
    """Whole days from the first. The last few count back from the end, so that it is always 30."""
    days = np.floor(days)
    _, first, following = _month_of(days)
    return np.where(following - days > _MONTH_END, days - first, 31 - (following - days))


class Cycle(NamedTuple):
    """It lasts ``days``. ``phase`` runs from 0 to ``units``, and a sample of it begins at
    ``start``. Nothing finer than one of its ``cells`` is looked for."""

    days: float
    units: int
    phase: Callable[[FloatArray], FloatArray]
    start: int
    cells: int


CYCLES = {
    "daily": Cycle(1, 24, lambda days: days % 1 * 24, 0, 24),
    "weekly": Cycle(7, 7, lambda days: (days - _MONDAY) % 7, _MONDAY, 168),
    "yearly": Cycle(365.2425, 12, _months, 0, 48),
}
"""Those that any dates which run through them are given."""

EVERY_CYCLE = CYCLES | {"monthly": Cycle(31, 31, _days_of_month, 0, 31)}


def cycles_of(days: FloatArray) -> dict[str, int]:
    """The cycles that dates run through, and the number of even steps at which they see each."""
    days, found = np.unique(days[usual_times(days)]), {}
    for name, cycle in CYCLES.items():
        if np.ptp(days) > _LEAST_TURNS * cycle.days and np.diff(days).min() < 0.51 * cycle.days:
            turns = (cycle.phase(days) - cycle.phase(days[:1])) / cycle.units
            cells = np.unique(np.round(turns * cycle.cells)).astype(np.intp)
            if (steps := cycle.cells // int(np.gcd.reduce(cells, initial=cycle.cells))) > 1:
                found[name] = steps
    return found


def usual_times(times: FloatArray) -> BoolArray:
    """All but the few that lie further from the rest than those are long, as 9999-12-31 does."""
    distinct = np.unique(times)
    few = len(distinct) // 20 + 1
    if len(distinct) < 4 * few + 1:
        return np.ones(len(times), bool)
    breaks = np.flatnonzero(np.diff(distinct) > 2 * (distinct[-1 - few] - distinct[few]))
    first = distinct[breaks[breaks < few].max(initial=-1) + 1]
    last = distinct[breaks[breaks >= few].min(initial=len(distinct) - 1)]
    return (times >= first) & (times <= last)


@dataclass(frozen=True)
class Periods(Plain):
    """Equal stretches of time, one or more of its usual ``step``. Number 0 closes with ``end``."""

    end: float
    step: float
    width: float

    @classmethod
    def of(cls, times: FloatArray, dated: bool) -> "Periods":
        distinct = np.unique(times)
        gaps, span = np.diff(distinct), float(np.ptp(distinct))
        # Months differ in length, and some steps may be skipped.
        step = span / np.round(gaps / np.median(gaps)).sum() if span else 1.0
        least, width = span / _MOST_PERIODS, step
        if least > step:
            natural = dated and _WIDTHS[0] < least < _WIDTHS[-1]
            width = _WIDTHS[least <= _WIDTHS][0] if natural else step * np.ceil(least / step)
        return cls(float(distinct[-1]), float(step), float(width))

    def numbers(self, times: FloatArray) -> IntArray:
        ahead = np.clip((times - self.end - self.step / 2) / self.width, -1e15, 1e15)
        return np.floor(ahead).astype(np.intp) + 1


def series_columns(x: FloatArray, layout: Layout, periods: IntArray) -> list[int]:
    """The columns that tell apart series which run side by side: categories, or else codes."""
    periods = np.unique(periods, return_inverse=True)[1]
    series: IntArray = np.zeros(len(x), np.intp)
    keys, cells = list[int](), int(periods.max()) + 1
    others = {*layout.categories, *layout.dates, *layout.flags}
    whole = (x[:: len(x) // 100 + 1] % 1 == 0).all(axis=0)
    for columns in (layout.categories, set(np.flatnonzero(whole).tolist()) - others):
        while len(x) >= 1.5 * cells:
            crossed = {j: _crossed(series, x[:, j]) for j in sorted(columns) if j not in keys}
            least = _CROSSED if keys else _FILLED
            counts = {j: _cells(codes, periods, least) for j, codes in crossed.items()}
            if max(counts.values(), default=0) < 1.5 * cells:
                break
            keys.append(max(counts, key=counts.__getitem__))
            series, cells = crossed[keys[-1]], counts[keys[-1]]
    return keys


def _crossed(series: IntArray, values: FloatArray) -> IntArray:
    codes = np.unique(values, return_inverse=True)[1]
    return np.unique(series * (codes.max() + 1) + codes, return_inverse=True)[1]


def _cells(series: IntArray, periods: IntArray, least_filled: float) -> int:
    """The number of pairs of a series and a period; 0 if these series don't run through time."""
    count = int(periods.max()) + 1
    owners, when = np.divmod(np.unique(series * count + periods), count)
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    lives = np.maximum.reduceat(when, firsts) - when[firsts] + 1
    lasting = len(when) >= max(least_filled * lives.sum(), _LEAST_LIFE * len(lives))
    return len(when) if lasting else 0


def duration(days: float) -> str:
    """In the largest unit of which it holds about three or more."""
    unit = next((name for name, length in _UNITS.items() if days > 2.5 * length), None)
    return f"{days / _UNITS[unit]:,.0f} {unit}" if unit else f"{days * 86_400:.3g} seconds"
