"""Rows of text under a header, as delimited files and spreadsheets have them."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tikhon.data.cells import is_value, tidy
from tikhon.errors import InputError
from tikhon.io.tables.header import Row, find_header
from tikhon.io.tables.source import Block, Readings, Source, TextCells

TOTAL = re.compile(
    r"\s*((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合计|合計):?\s*", re.IGNORECASE
)


def _are_numbered(rows: Sequence[Row], named: int) -> bool:
    """Whether rows begin with a rising number that has no heading, as R's write.table gives."""
    if len(rows) < 3 or any(len(row.cells) != named + 1 for row in rows):
        return False
    numbers = [int(row.cells[0]) for row in rows if row.cells[0].isdecimal()]
    rising = len(numbers) == len(rows) and numbers == sorted(set(numbers))
    return rising and any(row.cells[-1].strip() for row in rows)


class Grid(Source):
    """``body`` has the first rows of data; a subclass supplies the rest."""

    unit = "line"

    def begin(self, rows: Sequence[Row], whole: bool) -> None:
        """Find the names among the first rows, which are ``whole`` if there are no others."""
        filled = [row for row in rows if not row.blank]
        if not filled:
            raise InputError(f"{self.label} is empty.")
        if self.options.header == 0:
            self.header, self.body = [], list(rows)
        else:
            header, first = find_header(filled, self._given_header(filled))
            self.header = filled[header].cells
            self.body = [row for row in rows if row.line > filled[first - 1].line]
            if _are_numbered(filled[first:], len(self.header)):
                self.header = ["", *self.header]
            if header:
                self.note(
                    f"Took {self.unit} {filled[header].line} for the column names and skipped "
                    "what is above it. --header gives another."
                )
            for row in filled[header + 1 : first]:
                self.note(f"Skipped {self.unit} {row.line}: it has units or headings, not values.")
        self.names = self._names()
        self._head = self.block(self.body, range(len(self.names)), last=whole).columns

    def head(self, column: int) -> Sequence[str]:
        return self._head[column].text

    def block(self, rows: Sequence[Row], columns: Readings | range, last: bool) -> Block:
        """The columns of those rows that hold data. The ``last`` rows can end in a footer."""
        skipped, kept, width = defaultdict(list), [], len(self.names)
        end = self._end_of_data(rows) if last else len(rows)
        footer = not all(row.blank for row in rows[end:])
        for position, row in enumerate(rows):
            place = f"{self.unit} {row.line}"
            if row.blank:
                if self._is_record(row, position < end, footer):
                    kept.append(Row(row.line, [""] * width))
                elif len(row.cells) > 1:
                    skipped["the row is empty"].append(place)
            elif position >= end:
                skipped["a total or a note below the table"].append(place)
            elif row.cells == self.header and not all(map(is_value, self.names)):
                skipped["it repeats the column names"].append(place)
            elif len(row.cells) < width or any(map(str.strip, row.cells[width:])):
                raise self._ragged(row)
            else:
                kept.append(row)
        cells = {
            j: TextCells(np.full(len(kept), np.nan), slice(None), [row.cells[j] for row in kept])
            for j in columns
        }
        return Block(cells, lambda row: f"{self.unit} {kept[row].line}", skipped)

    def _is_record(self, row: Row, within: bool, footer: bool) -> bool:
        """Whether a blank row, ``within`` the data or below it, is a row of missing cells."""
        if len(self.names) > 1:
            return self.options.empty_rows and len(row.cells) > 1 and (within or not footer)
        # Some programs write the missing cell of a single column as "", and others as nothing.
        return row.cells == [""] or (self.options.empty_rows and within)

    def _ragged(self, row: Row) -> InputError:
        remedy = "Put quotes around cells that hold the separator, or give --separator or --header."
        if len(row.cells) < len(self.names):
            remedy = "Is the file cut off, or a quote left open? Complete the row or delete it."
        return InputError(
            f"{self.label}, {self.unit} {row.line}: the row has {len(row.cells)} cells, and the "
            f"table has {len(self.names)} columns. {remedy}"
        )

    def _given_header(self, filled: Sequence[Row]) -> int | None:
        line, lines = self.options.header, [row.line for row in filled]
        if line is not None and line not in lines:
            raise InputError(f"--header {line}: {self.label} has no names on {self.unit} {line}.")
        return None if line is None else lines.index(line)

    def _names(self) -> tuple[str, ...]:
        written = [tidy(cell) for cell in self.header]
        written = written or [""] * max(len(row.cells) for row in self.body)
        while not written[-1] and not any(
            "".join(row.cells[len(written) - 1 :]).strip() for row in self.body
        ):
            written.pop()
        names: dict[str, None] = {}
        for j, name in enumerate(written):
            if not name:
                # pandas calls a nameless column so, and most often wrote it: it is the index.
                name = f"Unnamed: {j}" if self.header else f"column{j + 1}"
            if name in names:
                raise InputError(
                    f"{self.label} has more than one column named {name!r}. Rename one, or give "
                    f"the {self.unit} of the names with --header (0 if there is none)."
                )
            names[name] = None
        return tuple(names)

    def _end_of_data(self, rows: Sequence[Row]) -> int:
        end = len(rows)
        while end and self._is_footer(rows, end - 1):
            end -= 1
        return end

    def _is_footer(self, rows: Sequence[Row], position: int) -> bool:
        row = rows[position]
        filled = [(j, cell) for j, cell in enumerate(row.cells) if cell.strip()]
        if not filled or len(self.names) == 1:
            return not filled
        j, first = filled[0]
        if TOTAL.fullmatch(first):
            # A word that also stands further up is a level of its column.
            return all(other.cells[j : j + 1] != [first] for other in rows[:position])
        set_apart = len(row.cells) == 1 or (position > 0 and rows[position - 1].blank)
        return len(filled) == 1 and set_apart and not is_value(first.strip())
