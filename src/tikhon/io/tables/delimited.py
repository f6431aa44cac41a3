"""CSV and its kin, plain or gzipped.

Python's csv module says what the rows are. DuckDB takes over the blocks of a large file that are
regular, and reads their plain numbers; anything unusual comes back here.
"""

import codecs
import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from tikhon.data.cells import clean, is_value
from tikhon.data.numerals import GROUPED
from tikhon.errors import InputError
from tikhon.io.tables.database import Database
from tikhon.io.tables.grid import TOTAL, Grid
from tikhon.io.tables.header import Row
from tikhon.io.tables.source import Block, Readings, ReadOptions, TextCells

HEAD_CHARACTERS = 2**18
BLOCK_CHARACTERS = 2**24
_HEAD_LINES = 100
_USUAL_COMPRESSION = 3
_SEPARATORS = ("\t", ";", ",", "|")
# A quote that stays open for longer is a stray one, such as an inch mark.
_LONGEST_CELL_LINES = 1000
# Beyond this, DuckDB takes longer to plan its query than Python does to read the block.
_WIDEST_QUERY = 1000
# DuckDB would read 2020_01 and +-1 as numbers.
_NOT_IN_NUMBERS = ("_", "+-")


class Delimited(Grid):
    def __init__(
        self, path: Path, label: str, options: ReadOptions, scratch: Path, compressed: bool
    ) -> None:
        super().__init__(label, options)
        self.path, self.compressed = path, compressed
        self.scratch, self.database = scratch / "block.csv", Database()
        csv.field_size_limit(2**26)
        _, text, last = next(self._texts())
        self.separator = options.separator or _find_separator(text)
        self.decimal_sign = {",": ".", ";": "either"}.get(self.separator)
        self.begin(self._rows(text, 1), whole=last)

    def blocks(self, readings: Readings) -> Iterator[Block]:
        for line, text, last in self._texts():
            if line == 1:
                yield self.block(self.body, readings, last)
            else:
                regular = self._regular_block(text, line, readings, last)
                yield regular or self.block(self._rows(text, line), readings, last)

    def cells(self, columns: int) -> float:
        size = self.path.stat().st_size * (_USUAL_COMPRESSION if self.compressed else 1)
        text = next(self._texts())[1]
        return size / len(text) * (text.count("\n") + 1) * columns

    def _open(self, errors: str = "strict") -> IO[str]:
        encoding = self.options.encoding or "utf-8-sig"
        try:
            codecs.lookup(encoding)
            if self.compressed:
                return gzip.open(self.path, "rt", encoding=encoding, errors=errors)
            return self.path.open(encoding=encoding, errors=errors)
        except LookupError as error:
            raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from error

    def _texts(self) -> Iterator[tuple[int, str, bool]]:
        """Runs of whole rows, each with its first line and whether the file ends there."""
        try:
            with self._open() as file:
                start = file.read(HEAD_CHARACTERS)
                wanted = _HEAD_LINES + (self.options.header or 0) - start.count("\n")
                line, text = 1, _whole_rows(start + "".join(islice(file, max(wanted, 0))), file)
                while following := _whole_rows(file.read(BLOCK_CHARACTERS), file):
                    if len(following) < HEAD_CHARACTERS // 4:
                        # A footer is only known for one beside the rows above it.
                        text += following
                        continue
                    yield line, text, False
                    line, text = line + text.count("\n"), following
                yield line, text, True
        except UnicodeError as error:
            encoding = self.options.encoding or "UTF-8"
            raise InputError(
                f"{self.label}{self._first_undecodable()} is not {encoding} text. "
                "Give its encoding, such as --encoding cp1252 for Excel's CSV on Western "
                "Windows or --encoding utf-16 for its Unicode text."
            ) from error

    def _first_undecodable(self) -> str:
        with suppress(UnicodeError), self._open(errors="replace") as file:
            for line, text in enumerate(file, 1):
                if "\N{REPLACEMENT CHARACTER}" in text:
                    return f", line {line},"
        return ""

    def _rows(self, text: str, line: int) -> list[Row]:
        lines = io.StringIO(text).readlines()
        parse = partial(csv.reader, delimiter=self.separator, skipinitialspace=True)
        reader, rows, done = parse(lines), [], 0
        for cells in reader:
            rows.append(Row(line + done, cells))
            try:
                # A stray quote can swallow the rows below it without leaving one ragged.
                if reader.line_num > done + 1:
                    next(parse(lines[done : reader.line_num], strict=True))
            except csv.Error as error:
                raise InputError(
                    f"{self.label}, line {line + done}: a quote is not closed. Delete or close it."
                ) from error
            done = reader.line_num
        return rows

    def _regular_block(self, text: str, line: int, readings: Readings, last: bool) -> Block | None:
        """The block by way of DuckDB, or None if it has anything but rows of data."""
        width = len(next(csv.reader([text[: text.find("\n")]], delimiter=self.separator), []))
        ending = re.split(f'[\n"{re.escape(self.separator)}]', text[-4096:]) if last else ()
        if (
            not max(len(self.names), 2) <= width <= _WIDEST_QUERY
            or self.separator == " "
            or any(map(TOTAL.fullmatch, ending))
            or ('"' in text and re.search(f'[\n{re.escape(self.separator)}] +"', text))
        ):
            return None
        self.scratch.write_bytes(text.encode())
        # One character is found many times faster than two.
        suspects = [one for one in _NOT_IN_NUMBERS if one[0] in text and one in text]
        query = _query(readings, width, len(self.names), suspects)
        parameters = {"separator": self.separator, "name": self.header[0] if self.header else None}
        try:
            fetched = self.database.fetch(query, self.scratch, **parameters)
        except InputError:
            return None
        if fetched["unusual"].any():
            return None
        columns = {
            j: TextCells.of(len(fetched["unusual"]), fetched.get(f"number{j}"), fetched[f"text{j}"])
            for j in readings
        }
        return Block(columns, lambda row: self.block(self._rows(text, line), {}, last).place(row))


def _query(readings: Readings, width: int, named: int, suspects: list[str]) -> str:
    """SQL for each column's plain numbers and its other cells. It holds nothing of the user's."""
    cells = [f"c{j}" for j in range(width)]
    unusual = [
        "c0 = $name",
        f"CASE WHEN coalesce(trim(c0), '') = '' THEN trim(concat({', '.join(cells)})) = '' END",
        *(f"{cell} IS NOT NULL" for cell in cells[named:]),
    ]
    selected = [f"coalesce({' OR '.join(unusual)}, false) AS unusual"]
    for j, reading in readings.items():
        if reading.kind == "number":
            number = _plain_number(cells[j], reading.style)
            for suspect in suspects:
                number = f"CASE WHEN NOT contains(c{j}, '{suspect}') THEN {number} END"
            selected.append(f"{number} AS number{j}")
            selected.append(f"CASE WHEN number{j} IS NULL THEN c{j} END AS text{j}")
        else:
            selected.append(f"c{j} AS text{j}")
    columns = ", ".join(f"'{cell}': 'VARCHAR'" for cell in cells)
    return (
        f"SELECT {', '.join(selected)} FROM read_csv($path, columns={{{columns}}}, "
        "delim=$separator, quote='\"', escape='\"', comment='', header=false, auto_detect=false, "
        "strict_mode=true, hive_partitioning=false, buffer_size=2097152, max_line_size=1048576)"
    )


def _plain_number(cell: str, decimal: str | None) -> str:
    if decimal is None:
        return f"CASE WHEN regexp_full_match({cell}, '-?[0-9]+') THEN CAST({cell} AS DOUBLE) END"
    grouped = f"regexp_full_match({cell}, '-?{GROUPED[decimal]}([{decimal}][0-9]+)?')"
    if decimal == ".":
        rest = f"CASE WHEN {grouped} THEN CAST(replace({cell}, ',', '') AS DOUBLE) END"
        return f"coalesce(TRY_CAST({cell} AS DOUBLE), {rest})"
    return (
        f"CASE WHEN NOT contains({cell}, '.') THEN TRY_CAST(replace({cell}, ',', '.') AS DOUBLE) "
        f"WHEN {grouped} THEN CAST(replace(replace({cell}, '.', ''), ',', '.') AS DOUBLE) END"
    )


def _whole_rows(text: str, file: IO[str]) -> str:
    """The text, and as much more of the file as ends its last row."""
    parts = [text, "" if text.endswith("\n") else file.readline()]
    quotes = sum(part.count('"') for part in parts)
    while quotes % 2 and len(parts) < _LONGEST_CELL_LINES:
        parts.append(file.readline())
        quotes += parts[-1].count('"')
    return "".join(parts)


def _find_separator(text: str) -> str:
    """The separator that gives the most rows one number of cells; a tie goes against the comma."""

    def agreeing(separator: str) -> int:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        widths = Counter(len(cells) for cells in islice(reader, _HEAD_LINES) if len(cells) > 1)
        return max(widths.values(), default=0)

    name, *cells = text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
    if not set(name) & set(_SEPARATORS) and all(map(is_value, filter(None, map(clean, cells)))):
        # One column, whose commas belong to its numbers.
        return "\t"
    return max(_SEPARATORS, key=agreeing)
