"""Dates and times as people write them, as days since 1970. A time with a zone is taken to UTC."""

import re
from datetime import UTC, datetime, timedelta

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_EPOCH = datetime(1970, 1, 1)
_DAY = timedelta(days=1)
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: k + 1 for k, name in enumerate(_NAMES.split()) for size in (3, 4, 9)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_YEAR, _NAME, _NTH = r"(?P<year>\d{4}|\d\d)", r"(?P<name>[a-z]{3,9})\.?", "(?:st|nd|rd|th)?"
_CLOCK = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_SPELLINGS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
    rf"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark){_YEAR}",
    # Where dots are used the day comes first. 1.2.10 is more likely a version than a date.
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_WEEKDAY}(?P<day>\d\d?){_NTH}\.?[- /]?{_NAME},?[- /]?{_YEAR}",
    rf"{_WEEKDAY}{_NAME}[- ](?P<day>\d\d?){_NTH},?[- ]{_YEAR}",
    r"(?P<year>(?:1[6-9]|2[01])\d\d)[-/](?P<month>\d\d)",
    rf"{_NAME}[- ](?P<year>\d{{4}})",
)
_HAS_YEAR = re.compile(r"\d\d")


def read_date(cell: str, order: str) -> float | None:
    """Days since 1970, or None if it is no date. ``order`` decides cells such as 01/02/2024."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        if len(cell) > 60 or not _HAS_YEAR.search(cell):
            return None
        matches = (re.fullmatch(spelling + _CLOCK, cell.lower()) for spelling in _SPELLINGS)
        if not (match := next(filter(None, matches), None)):
            return None
        try:
            moment = _assemble({k: v for k, v in match.groupdict().items() if v}, order)
        except (ValueError, KeyError, OverflowError):
            return None
    return (moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)) / _DAY


def any_date(cell: str) -> float | None:
    """The value under whichever order gives one."""
    value = read_date(cell, DAY_FIRST)
    return read_date(cell, MONTH_FIRST) if value is None else value


def _assemble(parts: dict[str, str], order: str) -> datetime:
    if "first" in parts:
        pair = parts["first"], parts["next"]
        parts["day"], parts["month"] = pair if order == DAY_FIRST else pair[::-1]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        # The turning point of POSIX's strptime.
        year += 1900 if year >= 69 else 2000
    month = _MONTHS[parts["name"]] if "name" in parts else int(parts["month"])
    hour = int(parts.get("hour", 0))
    if "half" in parts:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    moment = datetime(year, month, int(parts.get("day", 1)), hour, int(parts.get("minute", 0)))
    moment += timedelta(seconds=float(parts.get("second", "0").replace(",", ".")))
    zone = timedelta(hours=int(parts.get("hours", 0)), minutes=int(parts.get("minutes", 0)))
    return moment + zone if parts.get("sign") == "-" else moment - zone
