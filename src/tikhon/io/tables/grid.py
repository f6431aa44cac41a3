"""Rows of text under a header, as delimited files and spreadsheets have them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, repeat, zip_longest

import numpy as np
import pyarrow.compute as pc

from tikhon.data.arrow import flags, mask, strings
from tikhon.data.cells import MAY_BE_VALUE, Cells, Reading, kinds_of, likeness, tidy
from tikhon.data.census import Census
from tikhon.data.table import Table
from tikhon.errors import InputError
from tikhon.io.tables.margins import REACH, Head, Row, Totals, first_note, labels_of
from tikhon.io.tables.source import Block, Readings, Source
from tikhon.plain import BoolArray, IntArray

# A file of fewer cells is parsed once, and held.
_HELD_CELLS = 2**26
# Labels of totals stand in the first columns, and their sums in the last.
_LABEL_COLUMNS, _SUM_COLUMNS = 4, 20
_PADDING = ' \t\N{NO-BREAK SPACE}\N{BYTE ORDER MARK}\f"'
_NOTE, _EMPTY = "Skipped {}: a note below the table.", "Skipped {}: the row is empty."
_TOTAL = "Skipped {}: a row of totals or averages of other rows."
_NAMES = "Skipped {}: it repeats the column names or units."
_SHORT = "Took the absent last cells of {} as empty."


class Grid(Source):
    """``body`` has the first rows under the headings. A subclass supplies the rest."""

    unit = "line"
    quotes_rows = False
    """Whether each of the first lines begins with a quote."""

    @abstractmethod
    def parts(self) -> Iterator[Block]:
        """All rows under the headings, by way of ``block`` wherever they are not regular."""

    def columns_used(self, seen: int, width: int) -> int:
        """Of ``width`` columns, the first rows have cells in the ``seen`` ones. Any row has cells
        in so many."""
        return seen

    def begin(self, rows: Sequence[Row]) -> None:
        """Find the names among the first rows."""
        given, model = self.options.header, self.options.model
        if not (filled := [row for row in rows if any(map(str.strip, row.cells))]):
            raise InputError(f"{self.label} is empty.")
        if given and given not in (row.line for row in filled):
            raise InputError(f"--header {given}: {self.label} has no names on {self.unit} {given}.")
        head = Head([row for row in filled if row.line >= (given or 0)], self.options.missing)
        at = 0 if given is not None else self._header(head)
        self.header = head.rows[at].cells if given != 0 else []
        self.names = self._names(head.rows[at + bool(self.header) :], filled[at:])
        places = {self.spellings.find(name): levels for name, levels in (model or {}).items()}
        self.levels = {j: levels for j, levels in places.items() if j is not None} or None
        if self.header and head.rows[at] is not filled[0]:
            self.note(
                f"Took {self.unit} {head.rows[at].line} for the column names and skipped what is "
                "above it. --header gives another."
            )
        # Where files were joined, each has brought its names and units.
        self._headings = [self.header] if self.header and False in kinds_of(self.header) else []
        while self.header and at + 1 < len(head.rows):
            row, heading = head.rows[at + 1], head.is_heading(at + 1, self.levels)
            if heading is False or not (heading or self._drops(row.line, "units or headings")):
                break
            self.note(f"Skipped {self.unit} {row.line}: it has units or headings, not values.")
            self._headings += [row.cells] if heading else []
            at += 1
        self.body = [row for row in rows if not self.header or row.line > head.rows[at].line]
        self._totals: list[int] = []
        self._skipped: dict[str, tuple[int, int]] = {}
        self._held: list[Block] = []

    def end(self, rows: Sequence[Row]) -> int:
        """How many of the last rows come before any notes, and the empty rows above those."""
        end, sure = first_note(rows, len(self.names), self.levels)
        if end == len(rows) or not (sure or self._drops(rows[end].line, "a note")):
            return len(rows)
        while self.options.model is not None and end and not rows[end - 1].filled:
            end -= 1
        return end

    def block(self, rows: Sequence[Row], last: bool) -> Block:
        """The rows as columns, without blank lines. The ``last`` rows can end in notes."""
        width, predicting = len(self.names), self.options.model is not None
        end = self.end(rows) if last and width > 1 else len(rows)
        self._skip(_NOTE, [row.line for row in rows[end:] if row.filled])
        # Some programs write the missing cell of a single column as "", and others as nothing.
        while last and end and not rows[end - 1].cells:
            end -= 1
        inner = predicting and width == 1
        rows = [
            row
            for row in rows[:end]
            if inner or len(row.cells) > 1 or row.cells == [""] * width or row.filled
        ]
        # A row may omit its last cells, as some programs do where those are empty.
        uneven = [row for row in rows if len(row.cells) != width and row.filled]
        for row in uneven:
            if len(row.cells) < width / 2 or max(row.filled) >= width:
                raise self.ragged(row)
        self._skip(_SHORT, [row.line for row in uneven if len(row.cells) < width])
        columns = zip_longest(*(row.cells[:width] for row in rows), fillvalue="")
        cells = {j: Cells(strings(next(columns, [""] * len(rows)))) for j in range(width)}
        return Block(cells, np.array([row.line for row in rows], np.intp), f"{self.unit} {{}}")

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        self._skipped = {}
        return (block for block in map(self._data, self.parts()) if len(block.lines))

    def read(self, readings: Readings) -> Table:
        """From what the survey held, unless that is the values of a column whose text is wanted."""
        held, self._held = self._held, []
        columns = ((block.columns[j], one) for block in held for j, one in readings.items())
        suited = all(isinstance(cells, Cells) or cells.suits(one) for cells, one in columns)
        return self._table(held, readings) if held and suited else super().read(readings)

    def survey(self, columns: Sequence[int]) -> None:
        """Finds the margins too. Any column may label a total or prove a style, so all count."""
        if self.census:
            return
        totals, doubts = self._surveyed()
        if doubts and self._drops(doubts[0], "totals"):
            totals += doubts
        if totals:
            self._totals = totals
            self._surveyed()
        for sentence, (first, count) in self._skipped.items():
            others = f" and {count - 1:,} more" if count > 1 else ""
            self.note(sentence.format(f"{self.unit} {first}{others}"))

    def _surveyed(self) -> tuple[list[int], list[int]]:
        """Take the census of the rows that are not known to be margins, and find totals."""
        self.census = {j: Census(self.options.missing) for j in range(len(self.names))}
        totals, summed, self._held = Totals(), list[int](), []
        holds = not self.options.streamed and self.cells(len(self.names)) < _HELD_CELLS
        for block in self.blocks(()):
            if holds:
                columns = {j: cells.plain or cells for j, cells in block.columns.items()}
                self._held.append(block._replace(columns=columns))
            for j, cells in block.columns.items():
                self.census[j].add(cells)
            if summed := summed or [j for j, one in self.census.items() if one.mostly("number")]:
                self._add_sums(totals, block, summed[-_SUM_COLUMNS:])
        return totals.judge(self.options.model is not None) if summed else ([], [])

    def _add_sums(self, totals: Totals, block: Block, summed: list[int]) -> None:
        """Rows that could be totals have a label, or a gap in its place."""
        mark = self.styles_shown().get("number", self.likely_mark or ".")
        usual = Reading("number", mark, self.options.missing)
        numbers = [block.columns[j].values(self.census[j].applied(usual))[0] for j in summed]
        labels = np.zeros(len(block.lines), np.intp)
        for j, cells in block.columns.items():
            if not cells.plain:
                labels = np.maximum(labels, labels_of(cells, (self.levels or {}).get(j, ())))
        gaps = [cells.gaps() for j, cells in block.columns.items() if j < _LABEL_COLUMNS]
        totals.add(block.lines, numbers, labels, gaps)

    def _data(self, block: Block) -> Block:
        """The block without totals, and without rows that are empty or repeat the names."""
        empty = _rows_like(block, []) & (len(self.names) > 1)
        if self.options.model is not None and empty.any():
            # An empty row is predicted too, unless it only sets a total apart.
            filled = np.append(block.lines[~empty], block.lines[-1] + 1)
            empty &= np.isin(filled[np.searchsorted(filled, block.lines)], self._totals)
        names = np.any([_rows_like(block, cells) for cells in self._headings], axis=0) & ~empty
        totals = np.isin(block.lines, self._totals) & ~empty
        for sentence, rows in {_EMPTY: empty, _NAMES: names, _TOTAL: totals}.items():
            self._skip(sentence, block.lines[rows])
        return block.only(~(empty | names | totals))

    def _skip(self, sentence: str, lines: IntArray | list[int]) -> None:
        if len(lines):
            first, count = self._skipped.get(sentence, (lines[0], 0))
            self._skipped[sentence] = first, count + len(lines)

    def _header(self, head: Head) -> int:
        """When predicting, the first row that has most of the model's names."""
        wanted = set(map(likeness, self.options.model or ()))
        for k, row in enumerate(head.rows[:REACH] if wanted else ()):
            if len(wanted.intersection(map(likeness, row.cells))) > len(wanted) / 2:
                return k
        return head.header(self.options.target)

    def _names(self, below: Sequence[Row], rows: Sequence[Row]) -> tuple[str, ...]:
        firsts = [row.cells[0] for row in below]
        numbers = [int(cell) for cell in firsts if cell.isdecimal()]
        rising = len(numbers) == len(firsts) and numbers == sorted(numbers)
        longer = all(len(row.cells) == len(self.header) + 1 for row in below)
        # R's write.table gives no heading to the rows' numbers, or to their quoted names.
        if longer and len(set(firsts)) == len(firsts) > 2 and (rising or self.quotes_rows):
            self.header = [""] * any(row.cells[-1].strip() for row in below) + self.header
        written = list(map(tidy, self.header)) or [""] * max(len(row.cells) for row in rows)
        used = width = len(written)
        while not written[used - 1] and not any(used <= max(row.filled) + 1 for row in rows):
            used -= 1
        # Among shorter rows, a longer one has a stray separator.
        if used < width and all(len(row.cells) == width for row in below):
            used = self.columns_used(used, width)
        written = written[:used]
        # pandas calls a nameless column so, and most often wrote it: it is the index.
        nameless = "Unnamed: {0}" if self.header else "column{1}"
        return tuple(name or nameless.format(j, j + 1) for j, name in enumerate(written))

    def ragged(self, row: Row) -> InputError:
        remedy = "Quote cells that hold the separator, name all columns, or give --separator."
        if len(row.cells) < len(self.names):
            remedy = "Is the file cut off, a quote left open, or the row's separator another?"
            remedy += " Correct the row or delete it."
        return InputError(
            f"{self.label}, {self.unit} {row.line}: the row has {len(row.cells)} cells, and the "
            f"table has {len(self.names)} columns. {remedy}"
        )

    def _drops(self, line: int, what: str) -> bool:
        if self.options.margins is None:
            raise InputError(
                f"{self.label}, {self.unit} {line}: the row may hold {what}, or may be data. "
                "Add --margins drop to skip such rows, or --margins keep to read them."
            )
        return self.options.margins == "drop"


def _rows_like(block: Block, cells: Sequence[str]) -> BoolArray:
    """The rows that have these cells, and nothing after them."""
    alike = np.ones(len(block.lines), bool)
    wanted = chain((cell.strip(_PADDING) for cell in cells), repeat(""))
    pairs = list(zip(block.columns.values(), wanted, strict=False))
    for column, cell in pairs:
        # Among plain values only a gap can be other text, which spares nearly all rows.
        if column.plain and not MAY_BE_VALUE.match(cell) and alike.any():
            alike &= column.gaps()
    for column, cell in pairs:
        if alike.any():
            trimmed = pc.utf8_trim(column.text.filter(mask(alike)), _PADDING)
            alike[alike.copy()] = flags(pc.equal(trimmed, strings([cell])[0]))
    return alike
