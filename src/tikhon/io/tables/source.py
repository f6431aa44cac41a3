"""What all formats share: settling how each column is read, and making tables of the cells."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from tikhon.data.cells import REMEDIES, STYLES, CellError, Cells, Kind, Plainly, Reading, kinds_of
from tikhon.data.census import FEW_LEVELS, Census, styles_shown
from tikhon.data.encoding import Spellings
from tikhon.data.numerals import currencies
from tikhon.data.table import Column, Table, arrow_category, arrow_column
from tikhon.errors import InputError, suggest
from tikhon.plain import BoolArray, FloatArray, IntArray

Readings = Mapping[int, Reading]
"""The columns to read, by their positions in the file, and how to read each."""

AS_TEXT = Reading("category")
_WITH_UNIT = re.compile(r"-?[\d.,]+ ?[^\d]{1,8}|[A-Z]{3} -?[\d.,]+")
_SAID = {".": "with a decimal point", ",": "with a decimal comma"}
_OPTIONS = {"number": "--decimal", "date": "--dates"}


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the file. None leaves a matter to what the file shows.

    ``margins`` is "drop" or "keep", for rows that may or may not be data. ``streamed`` forbids
    holding the file. ``model`` is given when predicting: its columns' levels, by name.
    ``target`` is the name of a column that the header should have. ``real`` are far values that are
    no codes for a missing one.
    """

    separator: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    margins: str | None = None
    streamed: bool = False
    model: Mapping[str, Container[str]] | None = field(default=None, repr=False)
    target: str | None = None
    real: tuple[float, ...] = ()


class Block(NamedTuple):
    """Some rows: ``Cells``, plain values or Arrow's arrays. ``place`` words a line's number."""

    columns: dict[int, Any]
    lines: IntArray
    place: str

    def only(self, rows: BoolArray) -> "Block":
        if rows.all():
            return self
        columns = {j: cells.only(rows) for j, cells in self.columns.items()}
        return Block(columns, self.lines[rows], self.place)


class Source(ABC):
    """An open table, which can be read any number of times.

    ``settle`` decides from all rows what the columns hold, so that all ``chunks`` agree. ``notes``
    gathers, as its keys, the sentences that tell the user what was skipped or assumed.
    """

    names: tuple[str, ...]
    rows = 0
    """How many there are, if the format tells."""
    has_types = False
    """Whether numbers could have been stored as such, so that text is text on purpose."""
    likely_mark: str | None = None
    """The decimal mark that usually goes with the separator."""
    durations: frozenset[int] = frozenset()
    """The columns whose numbers were stored as durations."""

    def __init__(self, label: str, options: ReadOptions) -> None:
        self.label, self.options = label, options
        self.notes: dict[str, None] = {}
        self.typed: dict[int, Reading] = {}
        self.compact: dict[int, bool] = {}
        """Whether a column that is ``typed`` as numbers holds dates such as 20221231."""
        self.census: dict[int, Census] = {}

    @abstractmethod
    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        """All rows of data, in blocks of bounded size that have at least these columns."""

    @abstractmethod
    def survey(self, columns: Sequence[int]) -> None:
        """Take the ``census`` of at least those of these columns that are not ``typed``."""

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
        if (position := self.spellings.find(name)) is None:
            hint = suggest(name, self.names)
            raise self.lacking(f"{option} names {name!r}, and there is no such column. {hint}")
        return position

    def lacking(self, problem: str) -> InputError:
        """An error about an absent column, with whatever may explain it."""
        hints = list(self.notes)
        if len(self.names) == 1:
            hints.append("Only one column was found. --separator says what stands between them.")
        elif kinds_of(self.names).count(True) > len(self.names) / 2:
            hints.append("The names look like data. --header gives their line, or 0 for none.")
        return InputError(" ".join([f"{self.label}: {problem}", *hints]))

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.names)

    def settle(self, columns: Iterable[int], known: Readings | None = None) -> dict[int, Reading]:
        """How to read each column. ``known`` fixes kinds, as a model or an option does."""
        columns, known = list(columns), known or {}
        repeated = {name for j, name in enumerate(self.names) if self.spellings.exact[name] != j}
        for name in repeated.intersection(self.names[j] for j in columns):
            raise InputError(
                f"{self.label} has more than one column named {name!r}. Rename one, --drop them, "
                "or give the line of the names with --header (0 if there is none)."
            )
        self.survey(columns)
        shown = self.styles_shown()
        return {j: self._reading(j, known.get(j), shown) for j in columns}

    def styles_shown(self) -> dict[Kind, str]:
        """The style that an option gives, or else that the columns prove, as one writer's would."""
        given: dict[Kind, str | None] = {"number": self.options.decimal, "date": self.options.dates}
        return styles_shown(self.census.values()) | {k: one for k, one in given.items() if one}

    def chunks(self, readings: Readings) -> Iterator[Table]:
        """The columns of ``readings``, in that order. Each chunk numbers its own levels."""
        return (self._table([block], readings) for block in self.blocks(list(readings)))

    def read(self, readings: Readings) -> Table:
        return self._table(self.blocks(list(readings)), readings, self.rows)

    def _table(self, blocks: Iterable[Block], readings: Readings, rows: int = 0) -> Table:
        parts: Iterable[list[Column]] = (
            [self._column(block, *pair) for pair in readings.items()] for block in blocks
        )
        if not (rows or (parts := list(parts))):
            raise InputError(f"{self.label} has column names but no rows.")
        table = Table.joined(parts, tuple(self.names[j] for j in readings), rows)
        return replace(table, readings=dict(enumerate(readings.values())), real=self.options.real)

    def _reading(self, j: int, known: Reading | None, shown: dict[Kind, str]) -> Reading:
        census = self.census.get(j) or Census()
        stored = Reading("date") if self.compact.get(j) else self.typed.get(j)
        reading = known or stored or self._judged(j, census)
        missing = tuple(dict.fromkeys(self.options.missing + reading.missing))
        kind, trained = reading.kind, reading.style
        style = census.styles.get(kind) or shown.get(kind)
        likely = self.likely_mark if kind == "number" else None
        if not style and trained:
            style = trained if likely in (None, trained) else None
            if style and census.doubtful[kind]:
                self.note(
                    f"The {kind}s in {self.names[j]!r} could be read two ways, and were read "
                    f"{_SAID.get(style, style)}, as when fitting. {_OPTIONS[kind]} overrules that."
                )
        elif not style and kind == "number" and j not in self.typed:
            # Semicolons are also used with points, so they settle nothing.
            style = {".": ".", ",": None, None: census.usual_mark()}[likely]
        return replace(reading, style=style, missing=missing)

    def _judged(self, j: int, census: Census) -> Reading:
        """The column's own reading, with a note of whatever the user may see otherwise."""
        name, reading = self.names[j], census.reading(self.names[j], self.has_types)
        kind = max(STYLES, key=census.counts.__getitem__)
        values, words = census.examples[kind], census.strays(kind)
        if reading.kind != "category":
            if padded := next((cell for cell in census.padded() if len(cell) > 3), None):
                self.note(
                    f"{name!r} was read as numbers, though {padded!r} looks like a code. "
                    "If so, give the column to --category."
                )
        elif len(found := sorted(currencies(values))) > 1:
            self.note(f"{name!r} was read as a category, as it mixes {' and '.join(found)}.")
        elif len(words) > FEW_LEVELS and all(map(_WITH_UNIT.fullmatch, words)):
            self.note(
                f"{name!r} was read as a category, as cells such as {words[0]!r} have a unit. "
                "Take the unit out to have it read as numbers."
            )
        elif words and len(values) > 1 and census.mostly(kind):
            self.note(
                f"{name!r} mixes {kind}s with words such as {words[0]!r}, and was read as a "
                "category. If the words stand for missing cells, give them to --missing."
            )
        return replace(
            reading, style=None, durations=reading.kind == "number" and j in self.durations
        )

    def _column(self, block: Block, j: int, reading: Reading) -> Column:
        cells = block.columns[j]
        if reading.kind == "category":
            array = cells.encoded if isinstance(cells, Cells) else cells
            return arrow_category(self.names[j], array, reading.clean)
        if isinstance(cells, Plainly):
            values = cells.read(reading)
        elif j in self.typed and self.typed[j].kind == reading.kind:
            values = arrow_column(self.names[j], cells)[0]
            values = reading.blanked(reading.in_utc(values, bool(self.typed[j].zone)))
        else:
            cells = cells if isinstance(cells, Cells) else Cells(cells)
            values = self._read(block, cells, j, reading)
        if np.isinf(values).any():
            place = block.place.format(block.lines[np.isinf(values).argmax()])
            raise InputError(
                f"{self.label}, {place}: column {self.names[j]!r} has an infinite value. "
                "Correct it, or make it missing with --missing inf."
            )
        return values, "date" if reading.kind == "date" else "number"

    def _read(self, block: Block, cells: Cells, j: int, reading: Reading) -> FloatArray:
        try:
            return cells.read(self.names[j], reading)
        except CellError as error:
            codes, labels = cells.distinct
            line = block.lines[np.argmax(codes == labels.to_pylist().index(error.cell))]
            remedy = REMEDIES[error.doubt][1].format(
                cell=quote(error.cell[:80]), column=quote(error.column)
            )
            place = f"{self.label}, {block.place.format(line)}"
            raise InputError(f"{place}: column {error.finding} {remedy}") from error
