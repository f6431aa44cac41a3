"""Dates and times as people write them, as days since 1970. A time with a zone is taken to UTC."""

from collections import defaultdict
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tikhon.data.arrow import Array, flags, floats, mask, matching
from tikhon.plain import BoolArray, FloatArray

ORDERS = DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: k + 1 for k, name in enumerate(_NAMES.split()) for size in (3, 4, 9)}
_WORDS = _MONTHS | {"am": 0, "pm": 12, "+": 1, "-": -1, "": np.nan, "z": 0, "utc": 0, "gmt": 0}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_YEAR, _NTH = r"(?:(?P<year>\d{4})|(?P<short>\d\d))", "(?:st|nd|rd|th)?"
_RECENT = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_ZONE = r" ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
_SECOND = r"(?P<second>\d\d(?:[.,]\d+)?)"
_CLOCK = rf"(?P<hour>\d\d?):(?P<minute>\d\d)(?::{_SECOND})? ?(?P<half>[ap]m)?{_ZONE}"
_DAYS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}",
    # Where dots are used the day comes first. 1.2.10 is more likely a version than a date.
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<short>\d\d)",
    rf"{_WEEKDAY}(?P<day>\d\d?){_NTH}\.?[- /]?{_NAME},?[- /]?{_YEAR}",
    rf"{_WEEKDAY}{_NAME}[- ](?P<day>\d\d?){_NTH},?[- ]{_YEAR}",
    r"(?P<year>\d{4})-?w(?P<week>[0-4]\d|5[0-3])(?:-?(?P<weekday>[1-7]))?",
)
_SPELLINGS = (
    *(rf"{day}(?:(?:[t:]|,? | at ){_CLOCK})?" for day in _DAYS),
    rf"{_WEEKDAY}{_NAME} +(?P<day>\d\d?) {_CLOCK} {_RECENT}",
    rf"{_RECENT}[-/m](?P<month>\d\d)",
    rf"{_RECENT}[- ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]{_RECENT}",
    rf"{_NAME}[- ](?P<year>\d{{4}})",
    rf"{_NAME}-(?P<short>\d\d)",
    _CLOCK,
    r"(?P<year>\d{4})-?(?P<month>\d\d)-?(?P<day>\d\d)"
    rf"(?:[t ](?P<hour>\d\d)(?P<minute>\d\d)?{_SECOND}?{_ZONE})?",
)
_MAY_BE_DATE = rf"\d[-/.:年wm] ?[\dw]|^\d{{8}}|q[1-4]|({'|'.join(_MONTHS)})\W*\d\d?"
COMPACT = 1900_00_00, 2100_00_00
"""The range in which a number may be a date."""
_MICROSECONDS = 86_400e6
# The middle of a column of dates is never further in the future.
_YEARS_AHEAD = 15


class Moments:
    """The parts of unpadded cells that are dates or times of day. Other cells give NaN."""

    def __init__(self, cells: Array) -> None:
        self.parts: dict[str, FloatArray] = defaultdict(lambda: np.full(len(cells), np.nan))
        left = matching(cells, _MAY_BE_DATE)
        for spelling in _SPELLINGS:
            if not left.any():
                break
            found = pc.extract_regex(pc.ascii_lower(cells.filter(mask(left))), f"^{spelling}$")
            rows = np.flatnonzero(left)[flags(found.is_valid())]
            left[rows] = False
            for field, texts in zip(found.type, found.drop_null().flatten(), strict=True):
                self.parts[field.name][rows] = _part(texts)

    def days(self, order: str, first_year: int) -> FloatArray:
        """``order`` decides 01/02/2024, and two-digit years count from ``first_year``."""
        parts = self.parts
        day, month = ("first", "next") if order == DAY_FIRST else ("next", "first")
        days, months = np.fmax(parts["day"], parts[day]), np.fmax(parts["month"], parts[month])
        years = np.fmax(parts["year"], first_year + (parts["short"] - first_year) % 100)
        months = np.fmax(months, 3 * parts["quarter"] - 2)
        days, months = np.nan_to_num(days, nan=1), np.nan_to_num(months, nan=1)
        whole = _day(years, months, days)
        # The first week of a year is the one with 4 January, and 1970 began on a Thursday.
        by_week = 3 - (whole + 6) % 7 + 7 * (parts["week"] - 1) + np.fmax(parts["weekday"], 1) - 1
        whole += np.nan_to_num(by_week)
        return (whole * _MICROSECONDS + self._microseconds()) / _MICROSECONDS

    def hours(self) -> FloatArray:
        """The times of day that have no date."""
        alone = np.isnan(np.fmax(self.parts["year"], self.parts["short"])) & (
            self.parts["hour"] >= 0
        )
        return np.where(alone, self._microseconds() / 3600e6 % 24, np.nan)

    def zoned(self) -> BoolArray:
        """The cells that are written with a zone or an offset."""
        return ~np.isnan(np.fmax(self.parts["utc"], self.parts["sign"]))

    def _microseconds(self) -> FloatArray:
        names = "hour", "minute", "second", "sign", "hours", "minutes"
        hour, minute, second, sign, hours, minutes = (np.nan_to_num(self.parts[k]) for k in names)
        real = (minute < 60) & (second < 61) & (hour + minute / 60 <= 24)
        hour = np.where(np.isnan(half := self.parts["half"]), hour, hour % 12 + half)
        minute = minute + 60 * hour - sign * (60 * hours + minutes)
        return np.where(real, np.round((60 * minute + second) * 1e6), np.nan)


def durations(cells: Array) -> FloatArray:
    """The days of cells such as 27:30:00; NaN for any other. 27:30 could be hours or minutes."""
    found = pc.extract_regex(cells, rf"^(?P<sign>-?)(?P<hour>\d+):(?P<minute>[0-5]\d):{_SECOND}$")
    sign, hour, minute, second = map(_part, found.drop_null().flatten())
    days = np.full(len(cells), np.nan)
    days[flags(found.is_valid())] = np.fmin(sign, 1) * (3600 * hour + 60 * minute + second) / 86_400
    return days


def plain_days(cells: Array) -> tuple[FloatArray, bool] | None:
    """If all cells are written as a program writes dates: the values, and whether with zones."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            counts = cells.cast(pa.timestamp("us", zone)).cast(pa.int64())
            return floats(counts) / _MICROSECONDS, bool(zone)
    return None


def compact_days(numbers: FloatArray) -> FloatArray:
    """The days of numbers such as 20221231; NaN for any other."""
    whole = (numbers > COMPACT[0]) & (numbers < COMPACT[1]) & (numbers == np.floor(numbers))
    numbers = np.where(whole, numbers, 0)
    return _day(numbers // 10_000, numbers // 100 % 100, numbers % 100)


def are_compact(numbers: FloatArray) -> bool:
    """Whether all that are not missing are such dates. The first few tell for most columns."""
    parts = (part[~np.isnan(part)] for part in (numbers[:100], numbers))
    return not any(
        (part < COMPACT[0]).any() or np.isnan(compact_days(part)).any() for part in parts
    )


def first_year(short_years: set[int]) -> int:
    """Where the century begins in which two-digit years lie closest together, and in the past.

    It is centred on them, which leaves room for the years of new rows.
    """
    now = date.today().year
    years = np.unique([now - (now - year) % 100 for year in short_years])
    gaps = np.diff(years, append=years[0] + 100)
    # They run on past this year, as due dates do, only if that makes them much closer.
    gaps[-1] *= 2
    years[: (gaps.argmax() + 1) % len(years)] += 100
    middle = int(years.min() + years.max()) // 2
    return middle - 49 - (100 if middle > now + _YEARS_AHEAD else 0)


def _part(texts: Array) -> FloatArray:
    encoded = texts.dictionary_encode()
    written = encoded.dictionary.to_pylist()
    values = [_WORDS[text] if text in _WORDS else float(text.replace(",", ".")) for text in written]
    return np.array(values, dtype=np.float64)[floats(encoded.indices).astype(np.intp)]


def _day(years: FloatArray, months: FloatArray, days: FloatArray) -> FloatArray:
    """NaN where the calendar has no such day."""
    start, end = _first_day(years, months), _first_day(years, months + 1)
    real = (years > 0) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= end - start)
    return np.where(real, start + days - 1, np.nan)


def _first_day(years: FloatArray, months: FloatArray) -> FloatArray:
    count = np.nan_to_num(12 * (years - 1970) + months - 1).astype(np.int64)
    return count.astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)
