"""What the cells of a text column mean: numbers, dates, times of day or the levels of a category.

Files and frames both come here. A ``Census`` of all rows settles a ``Reading``, by which ``Cells``
become numbers.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tikhon.data import dates, numerals
from tikhon.data.arrow import TEXT, Array, flags, floats, mask, respelled, strings
from tikhon.errors import InputError
from tikhon.plain import BoolArray, FloatArray, IntArray, Plain

Kind = Literal["number", "date", "time", "category"]
Doubt = Literal["stray", "mixed", "decimal", "order"]

_STYLES: dict[Kind, tuple[str, ...]] = {"number": numerals.MARKS, "date": dates.ORDERS, "time": ()}
_MISSING = frozenset({"", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n"})
# In most languages an error is a word between # and ! or ?. A column too narrow shows only #.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d_]{3,12}(/0)?[!?]|#n/?[adv]|#{3,}|err:5\d\d")
# Among words these can be levels. Among numbers they are how Python, SAS and UCI leave a gap.
_GAPS_AMONG_VALUES = ("None", "NaT", ".", "?")
_USUAL_GAPS = strings(["", "NA", "N/A", "NULL", "null", "\\N", "#N/A", *_GAPS_AMONG_VALUES])
_INVISIBLE = " \0\x1a\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
# Cleaning changes no other cell.
_MAY_BE_UNCLEAN = rf"^\D*$|^[ =#]|^(?i:err:)| $|  |[^ -~€£{numerals.STORED_MARK}]"
# NO is a gas.
_NAMES_CODES = re.compile(
    r"(?!NO$)(?i:(.*[\W_])?(id|code|no\.?|nr\.?|zip|sku)|(post|zip)code|#|index|idx"
    r"|row([ _.]?(names?|number))?|unnamed: 0|__index_level_0__|)|.*[a-z](I[Dd]|Code|No)"
)
_CODE = re.compile(r"(?=.*\d)\w[\w /-]*")
_MAY_BE_VALUE = re.compile(r"\W*(\d|inf|true|false|[a-z]{3,9}\W+\w*\W*\d)", re.IGNORECASE)
_EXAMPLES = 500
# So many distinct words, or words in this share of the cells, are slips among values.
_FEW_WORDS, STRAY_SHARE = 5, 0.05
FEW_LEVELS, _MOST_CODES = 12, 25
_REMEDIES: dict[Doubt, str] = {
    "stray": "Correct it or make it missing; or, when fitting, give the column a category type.",
    "mixed": "Write the whole column one way.",
    "decimal": "Convert the column to numbers first.",
    "order": "Convert the column to dates first.",
}


class CellError(InputError):
    """A cell that can't be read for certain. A reader of files adds its place and an option."""

    def __init__(self, column: str, cell: str, problem: str, doubt: Doubt) -> None:
        super().__init__(column, cell, problem, doubt)
        self.column, self.cell, self.doubt = column, cell, doubt
        self.finding = f"{column!r} has {cell[:80]!r}, {problem}."

    def __str__(self) -> str:
        return f"Column {self.finding} {_REMEDIES[self.doubt]}"


@dataclass(frozen=True)
class Reading(Plain):
    """How to read a column. It is settled when fitting, and reused when predicting.

    ``style`` is the decimal mark of numbers or the order of day and month, once it is known.
    ``missing`` are this table's own marks for a missing cell. ``truths`` marks true and false.
    Two-digit years lie in the century that begins with ``first_year``.
    """

    kind: Kind
    style: str | None = None
    missing: tuple[str, ...] = ()
    truths: bool = False
    first_year: int = 1969

    def clean(self, cell: str) -> str | None:
        text = clean(cell)
        return None if text in self.missing else text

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

    def suits(self, reading: Reading) -> bool:
        return self.kind == reading.kind and self.style in (None, reading.style)


class Cells:
    """Some rows of a column of text. Only its distinct cells are parsed, unless all are plain."""

    def __init__(self, text: Array) -> None:
        self.text = text.cast(TEXT)

    @cached_property
    def plain(self) -> Plainly | None:
        # Failing is slow, so a copy of the first cells is tried first.
        if len(self.text) > 1000 and not Cells(pa.concat_arrays([self.text[:20]])).plain:
            return None
        if numbers := numerals.plain_numbers(self.text):
            return Plainly("number", *numbers)
        text = pc.ascii_trim_whitespace(self.text)
        text = pc.if_else(pc.is_in(text, _USUAL_GAPS), pa.nulls(len(text), TEXT), text)
        if numbers := numerals.plain_numbers(text):
            return Plainly("number", *numbers)
        return None if (days := dates.plain_days(text)) is None else Plainly("date", days, None)

    @cached_property
    def distinct(self) -> tuple[IntArray, Array]:
        """Each cell's position among the labels, and those, cleaned. A missing one is empty."""
        encoded = self.text.fill_null(_USUAL_GAPS[0]).dictionary_encode()
        labels = respelled(encoded.dictionary, _MAY_BE_UNCLEAN, lambda cell: clean(cell) or "")
        return floats(encoded.indices).astype(np.intp), labels

    @cached_property
    def moments(self) -> dates.Moments:
        return dates.Moments(self.distinct[1])

    @cached_property
    def _numbers(self) -> list[FloatArray]:
        return [numerals.read_numbers(self.distinct[1], mark) for mark in numerals.MARKS]

    def by_style(self, reading: Reading) -> list[FloatArray]:
        """The labels' values in each of a kind's two styles; NaN where they have none."""
        if reading.kind == "date":
            return [self.moments.days(order, reading.first_year) for order in dates.ORDERS]
        return self._numbers if reading.kind == "number" else [self.moments.hours()] * 2

    def present(self, missing: tuple[str, ...]) -> BoolArray:
        """The labels that are not missing, if the column is one of values."""
        return ~flags(pc.is_in(self.distinct[1], strings(("", *_GAPS_AMONG_VALUES, *missing))))

    def values(self, reading: Reading) -> tuple[FloatArray, BoolArray | None]:
        """Numbers, days since 1970 or hours. If any labels can't be read for certain, those too."""
        if self.plain and self.plain.suits(reading):
            return reading.blanked(self.plain.values), None
        one, other = self.by_style(reading)
        values = other if reading.style in _STYLES[reading.kind][1:] else one
        wanted = self.present(reading.missing)
        failed = wanted & (np.isnan(values) if reading.style else one != other)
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


class Census:
    """What all the cells of a column show, gathered a block at a time in bounded memory.

    By kind, it has the number of cells, the first distinct ones, the style that its ``proofs``
    show, and some cells that could be read in either style. Words count as "category".
    """

    def __init__(self, missing: tuple[str, ...] = ()) -> None:
        self.missing, self.counts = missing, Counter[Kind]()
        self.examples: dict[Kind, list[str]] = defaultdict(list)
        self.styles: dict[Kind, str] = {}
        self.proofs: list[str] = []
        self.doubtful: dict[Kind, list[str]] = defaultdict(list)
        self.short_years: set[int] = set()

    def add(self, cells: Cells) -> "Census":
        if not cells.plain:
            return self._add_labels(cells)
        # Plain cells are all alike, so a few tell all but their number and perhaps their style.
        kind, values, style = cells.plain
        before = self.counts.copy()
        if before[kind] < _EXAMPLES:
            self._add_labels(Cells(cells.text.filter(mask(~np.isnan(values)))[:_EXAMPLES]))
        if style and kind not in self.styles:
            self._add_labels(cells)
        self.counts = before + Counter({kind: int(np.count_nonzero(values == values))})
        return self

    def _add_labels(self, cells: Cells) -> "Census":
        left = cells.present(self.missing)
        for kind, styles in _STYLES.items():
            if not left.any():
                return self
            one, other = cells.by_style(Reading(kind))
            first, second = left & ~np.isnan(one), left & ~np.isnan(other)
            if kind not in self.styles and (telling := first != second).any():
                self.styles[kind] = styles[int(second[telling.argmax()])]
                self.proofs += _more([], cells, telling)[:1]
            self.doubtful[kind] = _more(self.doubtful[kind], cells, first & second & (one != other))
            self._count(kind, cells, found := first | second)
            if kind == "date":
                short = cells.moments.parts["short"][found]
                self.short_years.update(np.unique(short[short >= 0]).astype(int).tolist())
            left &= ~found
        self._count("category", cells, left)
        return self

    def _count(self, kind: Kind, cells: Cells, labels: BoolArray) -> None:
        self.counts[kind] += int(labels[cells.distinct[0]].sum())
        self.examples[kind] = _more(self.examples[kind], cells, labels)

    def reading(self, name: str = "", on_purpose: bool = False) -> Reading:
        """A few words among values don't make a category: reading them is an error instead.

        Under a ``name`` for codes they do, as 207a is as good a code as 207. So do whole numbers
        that are text ``on_purpose``, if they are few or are padded with zeros.
        """
        kind = max(_STYLES, key=self.counts.__getitem__)
        values, words = self.examples[kind], self.strays(kind)
        few = len(words) <= _FEW_WORDS and len(words) < len(values)
        slips = few or self.counts[kind] >= (1 - STRAY_SHARE) * self.counts.total()
        codes = on_purpose and _are_codes(values)
        if codes or (words and (not slips or _are_levels(kind, values, words, name))):
            return Reading("category", missing=self.missing)
        truths = bool(values) and all(cell.lower() in ("true", "false") for cell in values)
        return self.applied(Reading(kind, missing=self.missing, truths=truths), fitting=True)

    def mostly(self, kind: Kind) -> bool:
        return 2 * self.counts[kind] > self.counts.total()

    def strays(self, kind: Kind) -> list[str]:
        return [cell for other, cells in self.examples.items() if other != kind for cell in cells]

    def applied(self, reading: Reading, fitting: bool = False) -> Reading:
        """The reading, in the style that the cells prove if they prove one."""
        if fitting and self.short_years:
            reading = replace(reading, first_year=dates.first_year(self.short_years))
        return replace(reading, style=self.styles.get(reading.kind, reading.style))

    def usual_mark(self) -> str | None:
        """With no sign of a decimal comma, 1.234 is what a program would take it for."""
        doubtful = "".join(self.doubtful["number"])
        return "." if doubtful and "," not in doubtful else None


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
    values = [one for kind in _STYLES for one in some.by_style(Reading(kind))]
    found = np.where(some.present(missing), ~np.isnan(values).all(axis=0), None)  # type: ignore[call-overload]
    return found[some.distinct[0]].tolist()


def names_codes(name: str) -> bool:
    """Whether a column's name, such as "room_no" or "StockCode", says that it holds labels."""
    return bool(_NAMES_CODES.fullmatch(name))


def settle(
    cells: Sequence[str], missing: tuple[str, ...] = (), name: str = "", rows: int = 2**62
) -> Reading:
    """The reading of a frame's column with these distinct cells. A predictor has a ``name``."""
    words = (cell for cell in map(clean, cells) if cell not in (None, *_GAPS_AMONG_VALUES))
    # Most text is plainly words, and Arrow takes a millisecond to compile its patterns.
    if not any(map(_MAY_BE_VALUE.match, cells)) and any(words):
        return Reading("category", missing=missing)
    census = Census(missing).add(Cells(strings(cells)))
    return census.reading(name, on_purpose=bool(name) and rows >= 2 * len(cells))


def read_column(name: str, cells: Sequence[str], reading: Reading) -> FloatArray:
    """A frame's text as numbers, in the style that it proves, or else in that of ``reading``."""
    column = Cells(strings(cells))
    if column.plain and column.plain.suits(replace(reading, style=reading.style or ".")):
        return reading.blanked(column.plain.values)
    census = Census(reading.missing).add(column)
    reading = census.applied(reading)
    if reading.kind == "number" and reading.style is None:
        reading = replace(reading, style=census.usual_mark())
    return column.read(name, reading)


def _more(examples: list[str], cells: Cells, labels: BoolArray) -> list[str]:
    more = cells.distinct[1].filter(mask(labels))[:_EXAMPLES].to_pylist() if labels.any() else []
    return list(dict.fromkeys(examples + more))[:_EXAMPLES]


def _are_codes(values: list[str]) -> bool:
    padded = any(len(cell) > 1 and cell[0] == "0" for cell in values)
    return bool(values) and all(map(str.isdigit, values)) and (padded or len(values) <= _MOST_CODES)


def _are_levels(kind: Kind, values: list[str], words: list[str], name: str) -> bool:
    """Whether these values and the few words beside them are all levels."""
    if kind != "number":
        # 2011-12 beside 2012-13 is a season, so only whole dates make other cells strays.
        return kind == "date" and all(re.fullmatch(r"\d{4}.\d\d", cell) for cell in values)
    if names_codes(name) and all(map(str.isdigit, values)) and any(map(_CODE.fullmatch, words)):
        return True
    # As in 1, 2, 3+.
    numbers = np.fmin(*np.abs(Cells(strings(values)).by_style(Reading("number"))))
    whole = bool((numbers == np.round(numbers)).all())
    return whole and (len(numbers) <= FEW_LEVELS or numbers.max() <= _MOST_CODES)
