"""What the cells of a text column mean: numbers, dates or the levels of a category."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tikhon.data.dates import DAY_FIRST, MONTH_FIRST, any_date, read_date
from tikhon.data.numerals import TRUTHS, any_number, plain_numbers, read_number
from tikhon.errors import InputError
from tikhon.plain import FloatArray, Plain

Kind = Literal["number", "date", "category"]
Doubt = Literal["stray", "mixed", "decimal", "order"]

_MISSING = frozenset({"", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n"})
# In most languages an error is a word between # and ! or ?. A column too narrow shows only #.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d_]{3,12}(/0)?[!?]|#n/?[adv]|#{3,}|err:5\d\d")
# NO is a gas.
_NAMES_CODES = re.compile(
    r"(?!NO$)(?i:(.*[\W_])?(id|code|no\.?|nr\.?|zip|sku)|(post|zip)code|#|index|idx"
    r"|row([ _.]?(names?|number))?|unnamed: 0|__index_level_0__|)|.*[a-z](I[Dd]|Code|No)"
)
_CODE = re.compile(r"(?=.*\d)\w[\w /-]*")
# Among words these can be levels. Among numbers they are how Python, SAS and UCI leave a gap.
_GAPS_AMONG_VALUES = frozenset({"None", "NaT", ".", "?"})
_INVISIBLE = " \0\x1a\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
# So many distinct cells, spread over the column, decide its kind.
_SAMPLE = 500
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
    """How to read a text column. It is settled when fitting, and reused when predicting.

    ``style`` is the decimal mark of numbers or the order of day and month, once it is known.
    ``missing`` are the user's own marks for a missing cell. ``truths`` marks true and false.
    """

    kind: Kind
    style: str | None = None
    missing: tuple[str, ...] = ()
    truths: bool = False

    def clean(self, cell: str) -> str | None:
        text = clean(cell)
        if text in self.missing or (self.kind != "category" and text in _GAPS_AMONG_VALUES):
            return None
        return text

    def present(self, cells: Iterable[str]) -> list[str]:
        """The cells that are not missing, cleaned."""
        return list(filter(None, map(self.clean, cells)))

    def shown_by(self, cells: Iterable[str]) -> "Reading":
        """This reading in the style that the cells prove, if they prove one."""
        styles, read = self._styles()
        for cell in self._telling(cells):
            possible = [style for style in styles if read(cell, style) is not None]
            if len(possible) == 1:
                return replace(self, style=possible[0])
        return self

    def numbers(self, name: str, cells: Sequence[str]) -> FloatArray:
        """Numbers, or days since 1970, with NaN for missing cells."""
        styles, read = self._styles()
        if self.style is None:
            self.refuse_ambiguous(name, cells)
        style = self.style or self.shown_by(cells).style or styles[0]
        if self.kind == "number" and (plain := plain_numbers(cells, style)) is not None:
            return self.blanked(plain)
        cleaned = [self.clean(cell) for cell in cells]
        present = [cell for cell in cleaned if cell is not None]
        found = [read(cell, style) for cell in present]
        if None in found:
            raise self._unreadable(name, present[found.index(None)])
        values = np.full(len(cells), np.nan)
        values[np.array([cell is not None for cell in cleaned], dtype=bool)] = found
        return self.blanked(values)

    def blanked(self, values: FloatArray) -> FloatArray:
        """Numbers without those that stand for a missing one, such as -999."""
        marks = [value for mark in self.missing if (value := any_number(mark)) is not None]
        if not marks or self.kind != "number":
            return values
        return np.where(np.isin(values, marks), np.nan, values)

    def refuse_ambiguous(self, name: str, cells: Sequence[str]) -> None:
        """Raise if the style matters to some cell and no cell proves it."""
        if self.shown_by(cells).style is not None:
            return
        styles, read = self._styles()
        for cell in self._telling(cells):
            one, other = (read(cell, style) for style in styles)
            if one == other:
                continue
            if self.kind == "date":
                raise CellError(name, cell, "where the day or the month could be first", "order")
            raise CellError(name, cell, f"which could be {one:.12g} or {other:.12g}", "decimal")

    def _styles(self) -> tuple[tuple[str, str], Callable[[str, str], float | None]]:
        if self.kind == "date":
            return (DAY_FIRST, MONTH_FIRST), read_date
        return (".", ","), read_number

    def _telling(self, cells: Iterable[str]) -> Iterable[str]:
        """The cells whose value can depend on the style."""
        if self.kind == "date":
            cells = (cell for cell in cells if not cell.lstrip()[:3].isdigit())
        else:
            cells = (cell for cell in cells if "." in cell or "," in cell or not cell.isascii())
        return filter(None, map(self.clean, cells))

    def _unreadable(self, name: str, cell: str) -> CellError:
        if self.kind == "date" and any_date(cell) is not None:
            return CellError(name, cell, "but other dates have day and month swapped", "mixed")
        if self.kind == "number" and any_number(cell) is not None:
            return CellError(name, cell, "but other numbers have another decimal mark", "mixed")
        if self.kind == "date" and any_number(cell) is not None:
            problem = "a number (a spreadsheet's serial?) where a date like 2024-01-31 belongs"
            return CellError(name, cell, problem, "stray")
        return CellError(name, cell, f"which is not a {self.kind}", "stray")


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
    return unicodedata.normalize("NFC", " ".join(text.split()).strip(_INVISIBLE))


def likeness(text: str) -> str:
    """What is left of a name or level when case, width, spacing and a final period are ignored."""
    folded = " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split()).rstrip(".")
    number = read_number(folded, ".") if len(folded) < 16 else None
    return folded if number is None else repr(number)


def is_value(cell: str) -> bool:
    """Whether an unpadded cell is a number or a date."""
    return any_number(cell) is not None or any_date(cell) is not None


def names_codes(name: str) -> bool:
    """Whether a column's name, such as "room_no" or "StockCode", says that it holds labels."""
    return bool(_NAMES_CODES.fullmatch(name))


def settle(cells: Sequence[str], missing: tuple[str, ...] = (), name: str = "") -> Reading:
    """The reading of a column with these distinct cells.

    A few words among numbers or dates don't make a category: reading them is an error instead.
    Under a ``name`` for codes they do, as 207a is as good a code as 207.
    """
    numeric = Reading("number", missing=missing)
    if name and names_codes(name) and _are_lettered_codes(numeric.present(cells)):
        return Reading("category", missing=missing)
    sample = numeric.present(cells[:: len(cells) // _SAMPLE + 1])
    numbers = [value for cell in sample if (value := any_number(cell)) is not None]
    if len(numbers) == len(sample) or (_most(numbers, sample) and not _are_codes(numbers)):
        truths = bool(sample) and all(cell.lower() in TRUTHS for cell in sample)
        return replace(numeric, truths=truths).shown_by(cells)
    dates = [cell for cell in sample if any_date(cell) is not None]
    # 2011-12 beside 2012-13 is a season, so only whole dates make other cells strays.
    if len(dates) == len(sample) or _most([cell for cell in dates if len(cell) > 7], sample):
        return Reading("date", missing=missing).shown_by(cells)
    return Reading("category", missing=missing)


def read_column(name: str, cells: Sequence[str], reading: Reading) -> FloatArray:
    """A frame's text as numbers, in the style that it proves, or else in that of ``reading``."""
    reading = reading.shown_by(cells)
    if reading.kind == "number" and reading.style is None and "," not in "".join(cells):
        # With no sign of a decimal comma, 1.234 is what a program would take it for.
        reading = replace(reading, style=".")
    return reading.numbers(name, cells)


def _most(values: Sequence[object], sample: Sequence[str]) -> bool:
    words = len(sample) - len(values)
    return words < len(values) and words <= max(5, len(values) / 20)


def _are_lettered_codes(cells: Sequence[str]) -> bool:
    lettered = [cell for cell in cells if not cell.isdigit()]
    return any(map(_CODE.fullmatch, lettered)) and not any(map(is_value, lettered[:_SAMPLE]))


def _are_codes(numbers: Sequence[float]) -> bool:
    """Whether numbers are so few and whole that words beside them are levels, as in 1, 2, 3+."""
    whole = all(number.is_integer() for number in numbers)
    return whole and (len(numbers) <= 12 or max(map(abs, numbers)) <= 25)
