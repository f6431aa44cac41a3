"""The clock by which a column of times keeps its days and weeks.

Times are held in UTC, where they are in order and evenly spaced. Only cycles read a local clock.
"""

import re
from bisect import bisect
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import FloatArray, IntArray, Plain

_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(1)
# Python's dates run from the year 1 to 9999, and clocks change on a quarter of an hour.
_KNOWN_DAYS, _QUARTERS = (-719_000, 2_932_000), 96
_WEEK = 7 * _QUARTERS
_MICROSECONDS = 86_400e6
_FIXED = re.compile(r"(?:UTC|GMT)?([+-])(\d\d):?(\d\d)?")
# A zone for each calendar of daylight saving that is widely kept, and its standard hours.
_SAVING = {"Europe/London": 0, "America/New_York": -5, "Australia/Sydney": 10}
# Chance seldom gives one clock such a lead over another, in twice the log
# likelihood.
_CLEARLY = 30
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Zone(Plain):
    """The time in the IANA zone ``name``, or else in UTC, plus so many ``hours``."""

    name: str | None = None
    hours: float = 0.0

    def local(self, days: FloatArray) -> FloatArray:
        """What this clock shows at these times, likewise in days since 1970."""
        if self == Zone():
            return days
        return np.round((days + self.offsets(days)) * _MICROSECONDS) / _MICROSECONDS

    def utc(self, days: FloatArray) -> FloatArray:
        """Undo ``local``. Of an hour that the clock shows twice, this is the first."""
        before, after = self.offsets(days - 1), self.offsets(days + 1)
        offsets = np.where(self.offsets(days - before) == before, before, after)
        return np.round((days - offsets) * _MICROSECONDS) / _MICROSECONDS

    def offsets(self, days: FloatArray) -> FloatArray:
        if self.name is None:
            return np.full(len(days), self.hours / 24)
        quarters = np.floor(np.clip(np.nan_to_num(days), *_KNOWN_DAYS) * _QUARTERS + 1e-6)
        weeks, which = np.unique(quarters // _WEEK, return_inverse=True)
        each = [_in_week(self.name, int(week)) for week in weeks.tolist()]
        before, change, after = np.reshape(each, (-1, 3)).T
        return np.where(quarters < change[which], before[which], after[which]) + self.hours / 24


@lru_cache(maxsize=2**14)
def _in_week(name: str, week: int) -> tuple[float, int, float]:
    """The offset with which it begins, the quarter of an hour that changes it, and the next."""
    try:
        zone = ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError) as error:
        raise InputError(
            f"The model keeps time by the zone {name!r}, which this machine does not know. "
            "Run pip install --upgrade tzdata."
        ) from error

    def offset(quarter: int) -> float:
        moment = _EPOCH + timedelta(minutes=15 * quarter)
        return (moment.astimezone(zone).utcoffset() or timedelta()) / _DAY

    start = week * _WEEK
    before, after = offset(start), offset(start + _WEEK)
    if before == after:
        return before, start, after
    return (
        before,
        start + bisect(range(_WEEK), False, key=lambda k: offset(start + k) == after),
        after,
    )


def named_zone(name: str | None) -> Zone | None:
    """None for UTC, and for a name that is not known."""
    if not name or name == "UTC":
        return None
    if fixed := _FIXED.fullmatch(name):
        return Zone(None, float(f"{fixed[1]}1") * (int(fixed[2]) + int(fixed[3] or 0) / 60))
    try:
        return Zone(ZoneInfo(name).key)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def learn_zone(days: FloatArray, declared: str | None, y: FloatArray | None) -> Zone:
    """The ``declared`` zone, or else UTC, unless the rows clearly keep another clock.

    Sunshine ignores its zone's daylight saving. Office hours follow it though they are logged in
    UTC, or written with offsets that name no zone.
    """
    rows = np.flatnonzero(~np.isnan(days))
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    own, days = named_zone(declared), days[rows]
    if not len(rows) or not np.ptp(_hours((own or Zone()).local(days))):
        return own or Zone()
    # The rows of one hour, as of a panel or a burst, are one piece of evidence.
    _, first, which = np.unique(
        np.floor((own or Zone()).local(days) * 24 + 1e-6), return_index=True, return_inverse=True
    )
    days = days[first]
    if own:
        clocks = [own, Zone(None, round(24 * float(own.offsets(days).min()), 2))]
    else:
        known = filter(named_zone, _SAVING)
        clocks = [Zone(), *(Zone(name, -_SAVING[name]) for name in known)]
    hours = [_hours(clock.local(days)) for clock in clocks]
    # Rows that are made at set hours show their clock by that alone.
    misfits = np.array([-2 * np.log(np.bincount(one)[one]).sum() for one in hours])
    misfits[0] -= _CLEARLY
    if y is not None:
        y = y.reshape(len(y), -1)[rows, 0]
        # No target is gross among ranks.
        ranks = np.bincount(which, np.searchsorted(np.sort(y), y)) / np.bincount(which)
        misfits += _misfits(days, ranks, hours)
    return clocks[misfits.argmin()]


def guess_note(column: str, zone: Zone, declared: str | None) -> str | None:
    """A sentence, if the rows' clock is not the one that their type declares."""
    if zone == (named_zone(declared) or Zone()):
        return None
    kept = f"the daylight saving of {zone.name}" if zone.name else "standard time all year"
    return f"The rows show that {column!r} keeps {kept}, so any cycles of it do too."


def _hours(days: FloatArray) -> IntArray:
    return np.floor(days % 1 * 24 + 1e-6).astype(np.intp) % 24


def _misfits(days: FloatArray, y: FloatArray, hours: list[IntArray]) -> FloatArray:
    """Minus twice the log likelihood of a mean for each hour, beside one for each week."""
    rest = _less_means(y, np.unique(days // 7, return_inverse=True)[1])
    return len(y) * np.log([np.sum(_less_means(rest, one) ** 2) + 1 for one in hours])


def _less_means(values: FloatArray, cells: IntArray) -> FloatArray:
    return values - (np.bincount(cells, values) / np.maximum(np.bincount(cells), 1))[cells]
