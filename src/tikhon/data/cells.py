"""What the cells of a text column mean: numbers, dates, times of day or the levels of a category.

Files and frames both come here. ``Cells`` become numbers by a ``Reading``, which a census settles.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tikhon.data import dates, numerals
from tikhon.data.arrow import (
    TEXT,
    Array,
    as_text,
    empty_as_null,
    flags,
    floats,
    lengths,
    mask,
    respelled,
    strings,
)
from tikhon.data.zones import named_zone
from tikhon.errors import InputError
from tikhon.numerics.threads import cached_alone
from tikhon.plain import BoolArray, FloatArray, IntArray, Plain

Kind = Literal["number", "date", "time", "category"]
Doubt = Literal["stray", "mixed", "decimal", "order"]

STYLES: dict[Kind, tuple[str, ...]] = {"number": numerals.MARKS, "date": dates.ORDERS, "time": ()}
_MISSING = frozenset({"", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n"})
# In most languages an error is a word between # and ! or ?. A column too narrow shows only #.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d_]{3,12}(/0)?[!?]|#n/?[adv]|#{3,}|err:5\d\d")
# Among words these can be levels. Among numbers they are how Python, SAS and UCI leave a gap.
GAPS_AMONG_VALUES = ("None", "NaT", ".", "?")
USUAL_GAPS = ("", "NA", "N/A", "NULL", "null", "\\N", "#N/A", *GAPS_AMONG_VALUES)
_GAPS = strings(USUAL_GAPS)
_INVISIBLE = " \0\x1a\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\u200e\u200f"
# Cleaning changes no other cell.
_MAY_BE_UNCLEAN = rf"^\D*$|^[ =#]|^(?i:err:)| $|  |[^ -~€£{numerals.STORED_MARK}]"
MAY_BE_VALUE = re.compile(r"\W*(\d|inf|true|false|[a-z]{3,9}\W+\w*\W*\d)", re.IGNORECASE)
# What to do about each doubt: in Python, and on the command line.
REMEDIES: dict[Doubt, tuple[str, str]] = {
    "stray": (
        "Correct it or make it missing; or, when fitting, give the column a category type.",
        "Correct it, or add --missing={cell} if it stands for a missing cell. When fitting, "
        "--category {column} makes the column's values levels, and --drop leaves it out.",
    ),
    "mixed": ("Write the whole column one way.",) * 2,
    "decimal": ("Convert the column to numbers first.", "Add --decimal point or --decimal comma."),
    "order": (
        "Convert the column to dates first.",
        "Add --dates day-first or --dates month-first.",
    ),
}


class CellError(InputError):
    """A cell that can't be read for certain. A reader of files adds its place and an option."""

    def __init__(self, column: str, cell: str, problem: str, doubt: Doubt) -> None:
        super().__init__(column, cell, problem, doubt)
        self.column, self.cell, self.doubt = column, cell, doubt
        self.finding = f"{column!r} has {cell[:80]!r}, {problem}."

    def __str__(self) -> str:
        return f"Column {self.finding} {REMEDIES[self.doubt][0]}"


@dataclass(frozen=True)
class Reading(Plain):
    """How to read a column. It is settled when fitting, and reused when predicting.

    ``style`` is the decimal mark of numbers or the order of day and month, once it is known.
    ``missing`` are this table's own marks for a missing cell. ``truths`` marks true and false.
    Two-digit years lie in the century that begins with ``first_year``. Numbers that are
    ``durations`` count days, and may be written as 27:30:00. ``zone`` is that of typed times.
    """

    kind: Kind
    style: str | None = None
    missing: tuple[str, ...] = ()
    truths: bool = False
    first_year: int = 1969
    durations: bool = False
    zone: str | None = None

    def clean(self, cell: str) -> str | None:
        text = clean(cell)
        return None if text in self.missing else text

    def in_utc(self, days: FloatArray, zoned: BoolArray | bool = False) -> FloatArray:
        """Times that came without a zone are taken to be in this one."""
        zone = named_zone(self.zone)
        return days if zone is None or np.all(zoned) else np.where(zoned, days, zone.utc(days))

    def blanked(self, values: FloatArray) -> FloatArray:
        """Numbers or days without those that stand for a missing one, such as -999."""
        if not self.missing:
            return values
        cells = np.floor(values) if self.kind == "date" else values
        return np.where(np.isin(cells, self._codes), np.nan, values)

    @cached_property
    def _codes(self) -> FloatArray:
        one, other = Cells(strings(self.missing)).by_style(self)
        codes = np.where(np.isnan(one), other, one)
        if self.kind == "date":
            return np.floor(codes)
        # A column may have been stored in single precision.
        return np.append(codes, np.clip(codes, *np.finfo("f").max * np.array([-1, 1])).astype("f"))


class Plainly(NamedTuple):
    """Cells as a program writes them, which Arrow reads itself. ``style`` is any decimal mark."""

    kind: Kind
    values: FloatArray
    style: str | None
    zoned: bool = False

    def read(self, reading: Reading) -> FloatArray:
        return reading.blanked(reading.in_utc(self.values, self.zoned))

    def suits(self, reading: Reading) -> bool:
        return self.kind == reading.kind and self.style in (None, reading.style)


class Cells:
    """Some rows of a column of text. Only its distinct cells are parsed, unless all are plain."""

    def __init__(self, text: Array) -> None:
        self.text = as_text(text)

    def only(self, rows: BoolArray) -> "Cells":
        return Cells(self.text.filter(mask(rows)))

    @cached_alone
    def plain(self) -> Plainly | None:
        # Failing is slow, so a copy of the first cells shows what is worth trying.
        first = Cells(pa.concat_arrays([self.text[:20]])) if len(self.text) > 1000 else None
        if first and not first.plain:
            return None
        dated = first and first.plain and first.plain.kind == "date"
        if not dated and (numbers := numerals.plain_numbers(empty_as_null(self.text))):
            return Plainly("number", *numbers)
        text = pc.ascii_trim_whitespace(self.text)
        text = pc.if_else(pc.is_in(text, _GAPS), pa.nulls(len(text), TEXT), text)
        if not dated and (numbers := numerals.plain_numbers(text)):
            return Plainly("number", *numbers)
        days = dates.plain_days(text)
        return Plainly("date", days[0], None, days[1]) if days else None

    @cached_alone
    def encoded(self) -> Array:
        return self.text.fill_null(_GAPS[0]).dictionary_encode()

    @cached_alone
    def distinct(self) -> tuple[IntArray, Array]:
        """Each cell's position among the labels, and those, cleaned. A missing one is empty."""
        labels = respelled(self.encoded.dictionary, _MAY_BE_UNCLEAN, lambda cell: clean(cell) or "")
        return floats(self.encoded.indices).astype(np.intp), labels

    @cached_property
    def moments(self) -> dates.Moments:
        return dates.Moments(self.distinct[1])

    @cached_property
    def _numbers(self) -> list[FloatArray]:
        return [numerals.read_numbers(self.distinct[1], mark) for mark in numerals.MARKS]

    def by_style(self, reading: Reading) -> list[FloatArray]:
        """The labels' values in each of a kind's two styles; NaN where they have none."""
        if reading.kind == "date":
            compact = dates.compact_days(self._numbers[0])
            return [
                np.fmin(self.moments.days(one, reading.first_year), compact) for one in dates.ORDERS
            ]
        if reading.durations:
            return [np.fmin(one, dates.durations(self.distinct[1])) for one in self._numbers]
        return self._numbers if reading.kind == "number" else [self.moments.hours()] * 2

    def gaps(self) -> BoolArray:
        """The rows whose cell is missing."""
        if self.plain:
            return np.isnan(self.plain.values)
        return (lengths(self.distinct[1]) == 0)[self.distinct[0]]

    def present(self, missing: tuple[str, ...]) -> BoolArray:
        """The labels that are not missing, if the column is one of values."""
        return ~flags(pc.is_in(self.distinct[1], strings(("", *GAPS_AMONG_VALUES, *missing))))

    def values(self, reading: Reading) -> tuple[FloatArray, BoolArray | None]:
        """Numbers, days since 1970 or hours. If any labels can't be read for certain, those too."""
        if self.plain and self.plain.suits(reading):
            return self.plain.read(reading), None
        one, other = self.by_style(reading)
        values = other if reading.style in STYLES[reading.kind][1:] else one
        wanted = self.present(reading.missing)
        failed = wanted & (np.isnan(values) if reading.style else one != other)
        values = reading.in_utc(values, self.moments.zoned()) if reading.zone else values
        values = reading.blanked(np.where(wanted, values, np.nan))[self.distinct[0]]
        return values, failed if failed.any() else None

    def read(self, name: str, reading: Reading) -> FloatArray:
        values, failed = self.values(reading)
        if failed is None:
            return values
        kind, k = reading.kind, int(failed.argmax())
        cell, (one, other) = self.distinct[1][k].as_py(), (v[k] for v in self.by_style(reading))
        if np.isnan(one) and np.isnan(other):
            problem = f"which is not a {kind}"
            if kind == "date" and not np.isnan(self._numbers[0][k]):
                problem = "a number (a spreadsheet's serial?) where a date like 2024-01-31 belongs"
            raise CellError(name, cell, problem, "stray")
        if reading.style:
            differ = "day and month swapped" if kind == "date" else "another decimal mark"
            raise CellError(name, cell, f"but other {kind}s have {differ}", "mixed")
        if kind == "date":
            raise CellError(name, cell, "where the day or the month could be first", "order")
        raise CellError(name, cell, f"which could be {one:.12g} or {other:.12g}", "decimal")


class Numbers(Cells):
    """Cells that were parsed straight to numbers. Their text is only fetched if it is needed."""

    plain: Plainly

    def __init__(self, plain: Plainly, fetch: Callable[[], Array]) -> None:
        self.plain, self._fetch = plain, fetch

    @cached_alone
    def text(self) -> Array:
        return self._fetch()

    def only(self, rows: BoolArray) -> Cells:
        some = self.plain._replace(values=self.plain.values[rows])
        return Numbers(some, lambda: self.text.filter(mask(rows)))


def clean(cell: str) -> str | None:
    """A cell without its padding, or None if it stands for a missing value."""
    cell = tidy(cell)
    if cell.startswith('="') and cell.endswith('"'):
        # Exports wrap a cell so to stop a spreadsheet from reformatting it.
        cell = cell[2:-1]
    low = cell.lower()
    failed = low.startswith(("#", "err:")) and _SPREADSHEET_ERROR.fullmatch(low)
    return None if failed or low in _MISSING else cell


def tidy(text: str) -> str:
    """Text with plain single spaces, and with accents composed, since macOS stores them apart."""
    text = " ".join(text.split()).strip(_INVISIBLE).replace(numerals.STORED_MARK, ".")
    return unicodedata.normalize("NFC", text)


def likeness(text: str) -> str:
    """What is left of a name or level when case, width, spacing and a final period are ignored."""
    folded = " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split()).rstrip(".")
    if re.fullmatch(r"[+-]?[\d.]{1,15}|true|false", folded):
        with suppress(ValueError):
            return repr(float({"true": "1", "false": "0"}.get(folded, folded)))
    return folded


def kinds_of(cells: Iterable[str], missing: tuple[str, ...] = ()) -> list[bool | None]:
    """For each cell: True if it is a number, date or time, False for a word, None if missing."""
    some = Cells(strings(cells))
    present, labels = some.present(missing), some.distinct[1]
    valued = ~np.isnan(np.fmin(*some.by_style(Reading("number"))))
    rest = Cells(labels.filter(mask(left := present & ~valued)))
    moments = [*rest.by_style(Reading("date")), *rest.by_style(Reading("time"))]
    valued[left] = ~np.isnan(np.fmin.reduce(moments))[rest.distinct[0]]
    return np.where(present, valued, None)[some.distinct[0]].tolist()  # type: ignore[call-overload]
