"""CSV and its kin, plain or gzipped.

Arrow parses each run of lines that is regular: a row of the table's width on every line. Python's
csv module parses the first run and any other, since Arrow can't tell such rows' lines.
"""

import codecs
import csv
import gzip
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tikhon.data.arrow import TEXT, matching
from tikhon.data.cells import Cells, kinds_of
from tikhon.errors import InputError
from tikhon.io.tables.grid import Grid
from tikhon.io.tables.margins import REACH, Row, first_note
from tikhon.io.tables.source import Block, ReadOptions
from tikhon.numerics.threads import cores, map_ahead

HEAD_CHARACTERS = 2**16
BLOCK_CHARACTERS = 2**23
_HEAD_LINES = 2 * REACH + 10
_USUAL_COMPRESSION = 3
_SEPARATORS = ("\t", ";", ",", "|")
# A quote that stays open for longer is a stray one, such as an inch mark.
_LONGEST_CELL_LINES = 1000


class Delimited(Grid):
    def __init__(self, path: Path, label: str, options: ReadOptions, compressed: bool) -> None:
        super().__init__(label, options)
        self.path, self.compressed = path, compressed
        csv.field_size_limit(2**26)
        self.head, _ = next(self._texts(HEAD_CHARACTERS))
        self.separator = options.separator or _find_separator(self.head)
        widths = _widths(self.head, self.separator)
        self.width = max(widths, key=widths.__getitem__, default=1)
        self.likely_mark = {",": ".", ";": ","}.get(self.separator)
        self.begin(self._rows(self.head, 1))

    def parts(self) -> Iterator[Block]:
        # Each column of a block has a fixed cost, so a wide table gets larger blocks.
        texts = self._texts(BLOCK_CHARACTERS * min(len(self.names) // 100 + 1, 16))
        line = 1
        for text, last, columns in map_ahead(self._parsed, texts, cores()):
            if columns is None:
                rows = self.body if line == 1 else self._rows(text, line)
                if last and not text.endswith("\n") and rows:
                    self._check_end(rows)
                yield self.block(rows, last)
                line += text.count("\n")
            else:
                lines = np.arange(line, line := line + len(columns[0].text))
                yield Block(dict(enumerate(columns)), lines, "line {}")

    def cells(self, columns: int) -> float:
        size = self.path.stat().st_size * (_USUAL_COMPRESSION if self.compressed else 1)
        return size / len(self.head) * (self.head.count("\n") + 1) * columns

    def _open(self, errors: str = "strict") -> IO[str]:
        encoding = self.options.encoding or "utf-8-sig"
        try:
            codecs.lookup(encoding)
            if self.compressed:
                return gzip.open(self.path, "rt", encoding=encoding, errors=errors)
            return self.path.open(encoding=encoding, errors=errors)
        except LookupError as error:
            raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from error

    def _texts(self, size: int) -> Iterator[tuple[str, bool]]:
        """Runs of whole rows, each with whether the file ends there."""
        try:
            with self._open() as file:
                start = file.read(HEAD_CHARACTERS)
                wanted = _HEAD_LINES + (self.options.header or 0) - start.count("\n")
                text = _whole_rows(start + "".join(islice(file, max(wanted, 0))), file)
                while following := _whole_rows(file.read(size), file):
                    if len(following) < min(size, HEAD_CHARACTERS) // 4:
                        # A note is only known for one beside the rows above it.
                        text += following
                        continue
                    yield text, False
                    text = following
                yield text, True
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

    def _parsed(self, run: tuple[str, bool]) -> tuple[str, bool, list[Cells] | None]:
        """The run, with its columns if it is regular."""
        (text, last), width = run, len(self.names)
        if width == 1 or self.separator == " " or not self.separator.isascii():
            return text, last, None
        ending = Row(0, text[text.rfind("\n", 0, -1) + 1 :].split(self.separator))
        if text.startswith(self.head) or (last and len(ending.filled) < 2):
            return text, last, None
        data, names = text.encode(), list(map(str, range(max(width, self.width))))
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pa.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
            )
        except pa.ArrowInvalid:
            return text, last, None
        columns = [Cells(column.combine_chunks()) for column in table.columns]
        lines = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1
        # Arrow takes a quote after a space for text.
        spaced = '"' in text and f'{self.separator} "' in text
        too_wide = any(matching(column.text, r"\S").any() for column in columns[width:])
        if spaced or too_wide or lines != len(table):
            return text, last, None
        for column in columns:
            # This is the other half of the work, so it too is done ahead.
            _ = column.plain or column.distinct
        return text, last, columns[:width]

    def _rows(self, text: str, line: int) -> list[Row]:
        lines = io.StringIO(text).readlines()
        parse = partial(csv.reader, delimiter=self.separator, skipinitialspace=True)
        reader, rows, done = parse(lines), [], 0
        for cells in reader:
            rows.append(Row(line + done, cells))
            spanned, done = lines[done : reader.line_num], reader.line_num
            if (len(spanned) > 1 or self.separator in cells) and self._swallows(spanned, cells):
                raise InputError(
                    f"{self.label}, line {rows[-1].line}: a quote is not closed. Delete or close "
                    "it, or replace a ditto mark by what it stands for."
                )
        return rows

    def _swallows(self, lines: list[str], cells: list[str]) -> bool:
        """Whether stray quotes made one row of these lines, or one cell of two."""
        try:
            next(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return True
        bare = [list(map(str.strip, line.split(self.separator))) for line in lines]
        if len(lines) == 1:
            return len(cells) < self.width <= len(bare[0])
        if any(len(row) < len(cells) for row in bare if row != [""]):
            return False
        # Each line could be a row: it is one if a quote stands alone, or a column has only values.
        alike = (all(kinds_of(column)) for column in zip(*bare, strict=False))
        return ('"' in bare[0] and '"' in bare[-1]) or any(alike)

    def _check_end(self, rows: list[Row]) -> None:
        """A short row without a line end is where a file was cut off, unless others are short."""
        count = len(rows[-1].cells)
        lone = count == 1 or sum(len(row.cells) == count for row in rows) == 1
        is_note = first_note(rows, len(self.names), self.levels) < len(rows)
        if count < len(self.names) and lone and rows[-1].filled and not is_note:
            raise self.ragged(rows[-1])


def _whole_rows(text: str, file: IO[str]) -> str:
    """The text, and as much more of the file as ends its last row."""
    parts = [text, "" if text.endswith("\n") else file.readline()]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and len(parts) < _LONGEST_CELL_LINES:
        parts.append(file.readline())
        quotes += parts[-1].count('"')
    return "".join(parts)


def _widths(text: str, separator: str) -> Counter[int]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return Counter(len(cells) for cells in islice(reader, _HEAD_LINES) if len(cells) > 1)


def _find_separator(text: str) -> str:
    """The separator that gives the most rows one number of cells; a tie goes against the comma."""
    name, *cells = text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
    if not set(name) & set(_SEPARATORS) and False not in kinds_of(cells):
        # One column, whose commas belong to its numbers.
        return "\t"
    return max(_SEPARATORS, key=lambda one: max(_widths(text, one).values(), default=0))
