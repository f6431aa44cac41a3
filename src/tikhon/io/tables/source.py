"""What all formats share: settling how each column is read, and making tables of the cells."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from shlex import quote
from typing import Any

import numpy as np

from tikhon.data.cells import CellError, Reading, is_value, names_codes, settle
from tikhon.data.encoding import Spellings
from tikhon.data.numerals import any_number
from tikhon.data.table import Column, Table, Text, spread, stack, text_column
from tikhon.errors import InputError, suggest
from tikhon.io.tables.totals import total_rows
from tikhon.plain import FloatArray, Rows

Readings = Mapping[int, Reading]
"""The columns to read, by their positions in the file, and how to read each."""

AS_TEXT = Reading("category")
# Words in at most this share of a column's rows are slips, even among a few whole numbers.
_STRAY_SHARE = 0.05
_FEW_LEVELS = 12
_WITH_UNIT = re.compile(r"-?[\d.,]+ ?[^\d]{1,8}|[A-Z]{3} -?[\d.,]+")
_PADDED_CODE = re.compile(r"0\d{3,}")
_STAND_IN = re.compile(r"(-9{2,}|9{3,})([.,]0+)?")


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the file. None leaves a matter to what the file shows.

    ``empty_rows`` keeps rows that have no values, so that predictions line up with the file.
    """

    separator: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    empty_rows: bool = False


@dataclass(frozen=True, eq=False)
class TextCells:
    """One column of a block: ``text`` belongs in ``rows``, and ``values`` holds the others.

    A format fills ``values`` where it can without Python. Its missing cells are NaN.
    """

    values: FloatArray
    rows: Rows
    text: Sequence[str]

    @classmethod
    def of(cls, count: int, numbers: Any, text: Any) -> "TextCells":
        """From DuckDB's arrays, which are masked where null. Either can be None."""
        values = np.full(count, np.nan) if numbers is None else np.ma.filled(numbers, np.nan)
        if text is None:
            return cls(values, slice(0), ())
        rows = np.flatnonzero(~np.ma.getmaskarray(text))
        return cls(values, rows, np.ma.getdata(text)[rows].tolist())

    def numbered(self) -> Iterator[tuple[int, str]]:
        return zip(np.arange(len(self.values))[self.rows], self.text, strict=True)


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows. ``place`` names a row's line; ``skipped`` has places by the reason."""

    columns: dict[int, TextCells]
    place: Callable[[int], str]
    skipped: dict[str, list[str]] = field(default_factory=dict)


class Source(ABC):
    """An open table, which can be read any number of times.

    ``settle`` decides what the columns hold, so that all ``chunks`` agree. ``notes`` gathers, as
    its keys, the sentences that tell the user what was skipped or assumed.
    """

    names: tuple[str, ...]
    decimal_sign: str | None = None
    """The decimal mark that the format suggests: "." or, for semicolons, "either"."""

    def __init__(self, label: str, options: ReadOptions) -> None:
        self.label, self.options = label, options
        self.notes: dict[str, None] = {}
        self.typed: dict[int, Reading] = {}

    @abstractmethod
    def blocks(self, readings: Readings) -> Iterator[Block]:
        """All rows, in blocks of bounded size. Categories come as text."""

    @abstractmethod
    def head(self, column: int) -> Sequence[str]:
        """The first cells of a column that is not ``typed``."""

    def cells(self, columns: int) -> float:
        """Roughly how many cells so many columns hold; 0 for a format that is read whole anyway."""
        return 0

    def pieces(self, columns: int) -> list["Source"]:
        """The rows, as sources that other processes can read so many columns of."""
        raise InputError(f"Only Parquet can be read by a cluster, and {self.label} is not Parquet.")

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    def find(self, name: str, option: str) -> int:
        """The position of the column that an option names."""
        position = self.spellings.find(name)
        if position is None:
            raise self.lacking(
                f"{option} names {name!r}, and there is no such column. {suggest(name, self.names)}"
            )
        return position

    def lacking(self, problem: str) -> InputError:
        """An error about an absent column, with whatever may explain it."""
        hints = list(self.notes)
        if len(self.names) == 1:
            hints.append("Only one column was found. --separator says what stands between them.")
        elif sum(map(is_value, self.names)) > len(self.names) / 2:
            hints.append("The names look like data. --header gives their line, or 0 for none.")
        return InputError(" ".join([f"{self.label}: {problem}", *hints]))

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.names)

    def settle(
        self, columns: Iterable[int], expected: Readings | None = None
    ) -> dict[int, Reading]:
        """How to read each column. ``expected`` fixes kinds, as a model or an option does."""
        expected, readings, unsure = expected or {}, {}, []
        for j in columns:
            cells = [] if j in self.typed else list(dict.fromkeys(self.head(j)))
            readings[j] = self._reading(j, cells, expected.get(j))
            if j not in self.typed and self._unsure(readings[j], cells, j in expected):
                unsure.append(j)
        if unsure:
            self._look_ahead(unsure, readings, expected)
        for j in unsure:
            if readings[j].kind == "date" and not readings[j].style and j in expected:
                readings[j] = replace(readings[j], style=expected[j].style)
                if expected[j].style:
                    self.note(
                        f"The dates in {self.names[j]!r} could be read two ways, and were read "
                        f"{expected[j].style}, as when fitting. --dates overrules that."
                    )
        return readings

    def chunks(self, readings: Readings) -> Iterator[Table]:
        """The columns of ``readings``, in that order, as tables of bounded size.

        Each chunk numbers the levels of a category for itself; ``stack`` merges them.
        """
        readings, names = dict(readings), tuple(self.names[j] for j in readings)
        skipped: dict[str, tuple[int, str]] = {}
        for block in self.blocks(readings):
            for reason, places in block.skipped.items():
                count, first = skipped.get(reason, (0, places[0]))
                skipped[reason] = count + len(places), first
            columns = [self._column(block, j, readings) for j in readings]
            if len(table := Table.of(columns, names)):
                yield replace(table, readings=dict(enumerate(readings.values())))
        for reason, (count, first) in skipped.items():
            others = f" and {count - 1:,} more" * (count > 1)
            self.note(f"Skipped {first}{others}: {reason}.")

    def read(self, readings: Readings) -> Table:
        if not (tables := list(self.chunks(readings))):
            raise InputError(f"{self.label} has column names but no rows.")
        totals = total_rows(table := stack(tables))
        if not (count := int(totals.sum())):
            return table
        self.note(
            f"Dropped {count:,} row{'s' * (count > 1)} of totals or averages of other rows, first "
            f"in row {totals.argmax() + 1:,} of the data."
        )
        return table.take(np.flatnonzero(~totals))

    def _reading(self, j: int, cells: Sequence[str], expected: Reading | None) -> Reading:
        remembered = expected.missing if expected else ()
        missing = tuple(dict.fromkeys(self.options.missing + remembered))
        if expected:
            reading = replace(expected, style=None, missing=missing).shown_by(cells)
        elif j in self.typed:
            reading = replace(self.typed[j], missing=missing)
        elif (reading := settle(cells, missing, self.names[j])).kind == "category":
            self._check_levels(j, reading)
        elif reading.kind == "number":
            self._check_numbers(j, reading, cells)
        if reading.kind == "category" or reading.style:
            return replace(reading, style=None) if reading.kind == "category" else reading
        given = self.options.decimal if reading.kind == "number" else self.options.dates
        shown = self._styles_shown[reading.kind]
        style = given or (next(iter(shown)) if len(shown) == 1 else None)
        if reading.kind == "number" and not (style or shown or self.decimal_sign):
            style = None if "," in "".join(cells) else "."
        return replace(reading, style=style)

    @cached_property
    def _styles_shown(self) -> dict[str, set[str]]:
        """The styles that the file's columns prove: one writer spells all of them alike."""
        shown = {"number": {"."} if self.decimal_sign == "." else set[str](), "date": set[str]()}
        for j in set(range(len(self.names))).difference(self.typed):
            reading = settle(list(dict.fromkeys(self.head(j))), self.options.missing)
            if reading.style:
                shown[reading.kind].add(reading.style)
        return shown

    def _unsure(self, reading: Reading, cells: Sequence[str], fixed: bool) -> bool:
        """Whether later rows are needed to tell the column's kind or style."""
        if reading.kind == "category":
            return False
        if not any(map(reading.clean, cells)):
            return not fixed
        with suppress(CellError):
            if reading.style is None:
                reading.refuse_ambiguous("", cells)
            return False
        return True

    def _look_ahead(self, unsure: list[int], readings: dict[int, Reading], fixed: Readings) -> None:
        pending = set(unsure)
        for block in self.blocks(dict.fromkeys(unsure, AS_TEXT)):
            for j in list(pending):
                cells = list(dict.fromkeys([*self.head(j), *block.columns[j].text]))
                readings[j] = self._reading(j, cells, fixed.get(j))
                if not self._unsure(readings[j], cells, j in fixed):
                    pending.remove(j)
            if not pending:
                return

    def _check_levels(self, j: int, reading: Reading) -> None:
        """Never let a column of mostly numbers pass for a category unremarked."""
        cells = reading.present(self.head(j))
        values = set(filter(is_value, dict.fromkeys(cells)))
        words = [cell for cell in cells if cell not in values]
        name, measured = self.names[j], [_WITH_UNIT.fullmatch(cell) for cell in set(words)]
        if len(measured) > _FEW_LEVELS and all(measured):
            self.note(
                f"{name!r} was read as a category, as cells such as {words[0]!r} have a unit. "
                "Take the unit out to have it read as numbers."
            )
        if len(values) < 2 or not 0 < len(words) < len(cells) / 2:
            return
        if len(words) <= max(1, _STRAY_SHARE * len(cells)) and not names_codes(name):
            error = CellError(name, words[0], "which is not a number", "stray")
            raise self._placed(error, j, self.blocks({j: AS_TEXT}), reading)
        self.note(
            f"{name!r} mixes numbers with words such as {words[0]!r}, and was read as a category. "
            "If the words stand for missing cells, give them to --missing."
        )

    def _check_numbers(self, j: int, reading: Reading, cells: Sequence[str]) -> None:
        """Point out numbers that may be no quantities. Only the user can tell."""
        name, cells = self.names[j], reading.present(cells)
        if padded := next(filter(_PADDED_CODE.fullmatch, cells), None):
            self.note(
                f"{name!r} was read as numbers, though {padded!r} looks like a code. "
                "If so, give the column to --category."
            )
        if mark := max(filter(_STAND_IN.fullmatch, cells), key=len, default=None):
            value, *others = (any_number(cell) or 0 for cell in [mark, *set(cells) - {mark}])
            # It lies beyond the other values by more than twice their range.
            if others and max(value - max(others), min(others) - value) > 2 * np.ptp(others):
                self.note(
                    f"{name!r} has {mark}, far from its other values. If that stands for a "
                    f"missing cell, add --missing={mark}."
                )

    def _column(self, block: Block, j: int, readings: dict[int, Reading]) -> Column:
        cells, reading = block.columns[j], readings[j]
        if reading.kind == "category":
            codes, written = text_column(cells.text)
            merged, labels = text_column(map(reading.clean, written))
            cells.values[cells.rows] = spread(merged, codes)
            return cells.values, Text(labels, declared=True)
        if reading.style is None:
            reading = readings[j] = reading.shown_by(cells.text)
        try:
            cells.values[cells.rows] = reading.numbers(self.names[j], cells.text)
        except CellError as error:
            raise self._placed(error, j, [block], reading) from error
        values = reading.blanked(cells.values)
        if len(infinite := np.flatnonzero(np.isinf(values))):
            raise InputError(
                f"{self.label}, {block.place(infinite[0])}: column {self.names[j]!r} has an "
                "infinite value. Correct it, or make it missing with --missing inf."
            )
        return values, "date" if reading.kind == "date" else "number"

    def _placed(
        self, error: CellError, j: int, blocks: Iterable[Block], reading: Reading
    ) -> InputError:
        """The error with its file and line, and the option that settles it."""
        places = (
            block.place(row)
            for block in blocks
            for row, cell in block.columns[j].numbered()
            if reading.clean(cell) == error.cell
        )
        remedy = {
            "stray": f"Correct it, or add --missing={quote(error.cell[:80])} if it stands for a "
            f"missing cell. When fitting, --category {quote(error.column)} makes the column's "
            "values levels, and --drop leaves it out.",
            "mixed": "Write the whole column one way.",
            "decimal": "Add --decimal point or --decimal comma.",
            "order": "Add --dates day-first or --dates month-first.",
        }[error.doubt]
        return InputError(f"{self.label}, {next(places)}: column {error.finding} {remedy}")
