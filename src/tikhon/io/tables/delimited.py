"""CSV and its kin, plain or gzipped.

Arrow parses each run of lines whose rows all have the table's width. Python's csv module parses
the first run and any other, since Arrow can't tell such rows' lines. A column is parsed as text
until its census has seen enough plain numbers, and then straight to numbers.
"""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tikhon.data.arrow import TEXT, Array, floats, holds, lengths, matching
from tikhon.data.cells import MAY_BE_VALUE, USUAL_GAPS, Cells, Numbers, Plainly, kinds_of
from tikhon.data.census import styles_shown
from tikhon.errors import InputError
from tikhon.io.tables.grid import Grid
from tikhon.io.tables.margins import REACH, Row
from tikhon.io.tables.source import Block, ReadOptions
from tikhon.numerics.threads import cores, map_ahead
from tikhon.plain import IntArray

HEAD_CHARACTERS = 2**14
BLOCK_CHARACTERS = 2**22
_HEAD_LINES = 2 * REACH + 10
_SEPARATORS = ("\t", ";", ",", "|")
# A quote that stays open for longer is a stray one, such as an inch mark.
_LONGEST_CELL_LINES = 10_000
_DOS_END = b"\x1a"


class _Recoded(NamedTuple):
    """Text in any encoding and with any line ends, as plain UTF-8."""

    text: IO[str]

    def read(self, size: int) -> bytes:
        return self.text.read(size).encode()

    def readline(self) -> bytes:
        return self.text.readline().encode()


class Delimited(Grid):
    def __init__(self, path: Path, label: str, options: ReadOptions, compressed: bool) -> None:
        super().__init__(label, options)
        self.path, self.compressed = path, compressed
        csv.field_size_limit(2**26)
        with self._decoded() as file:
            start = file.read(HEAD_CHARACTERS)
            wanted = _HEAD_LINES + (options.header or 0) - start.count("\n")
            start += "".join(islice(file, max(wanted, 1)))
            self.separator = options.separator or _find_separator(start)
            self.head = self._whole_rows(start.encode(), _Recoded(file)).decode()
            self.is_plain = not options.encoding and file.newlines in ("\n", "\r\n")
        widths = _widths(self.head, self.separator)
        self.width = max(widths, key=widths.__getitem__, default=1)
        self.likely_mark = {",": ".", ";": ","}.get(self.separator)
        self.quotes_rows = all(line.startswith('"') for line in self.head.splitlines())
        self.begin(self._rows(self.head, 1))

    def parts(self) -> Iterator[Block]:
        line = 1
        runs = ((data, last, self._marks()) for data, last in self._runs())
        for data, last, count, block in map_ahead(self._parsed, runs, cores()):
            if block is None:
                text = data.decode()
                # The first run may go on past the head, whose rows are known.
                head, known = (self.head, self.body) if line == 1 else ("", [])
                rows = known + self._rows(text[len(head) :], line + head.count("\n"))
                if last and not text.endswith("\n") and rows:
                    self._check_end(rows)
                yield self.block(rows, last)
            else:
                yield block._replace(lines=block.lines + line)
            line += count

    def cells(self, columns: int) -> float:
        size: float = self.path.stat().st_size
        if self.compressed:
            with self.path.open("rb") as file:
                start, unpacker = file.read(2**16), zlib.decompressobj(16 + zlib.MAX_WBITS)
            size *= len(unpacker.decompress(start)) / (len(start) - len(unpacker.unused_data))
        return size / len(self.head) * (self.head.count("\n") + 1) * columns

    def _open(self, errors: str = "strict") -> io.TextIOWrapper:
        encoding = self.options.encoding or "utf-8-sig"
        try:
            codecs.lookup(encoding)
            if self.compressed:
                return gzip.open(self.path, "rt", encoding=encoding, errors=errors)
            return self.path.open(encoding=encoding, errors=errors)
        except LookupError as error:
            raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from error

    @contextmanager
    def _decoded(self) -> Iterator[io.TextIOWrapper]:
        try:
            with self._open() as file:
                yield file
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

    def _runs(self) -> Iterator[tuple[bytes, bool]]:
        """Runs of whole rows in UTF-8, each with whether the file ends there."""
        # Each column of a block has a fixed cost, so a wide table gets larger blocks.
        size, data = BLOCK_CHARACTERS * min(len(self.names) // 50 + 1, 32), self.head.encode()
        with self._decoded() as decoded:
            file = cast("IO[bytes]", decoded.buffer) if self.is_plain else _Recoded(decoded)
            for _ in io.BytesIO(data):
                file.readline()
            # The first runs are parsed before the census has anything to say, so they are short.
            sizes = chain([min(max(size // 16, HEAD_CHARACTERS), size)] * 3, repeat(size))
            while following := self._whole_rows(file.read(next(sizes)), file):
                if len(following) < min(size, HEAD_CHARACTERS) // 2:
                    # A note is only known for one beside the rows above it.
                    data += following
                    continue
                yield data, False
                data = following
            yield data, True

    def _whole_rows(self, data: bytes, file: IO[bytes] | _Recoded) -> bytes:
        """The data, and as much more of the file as ends its last row, with plain line ends."""
        parts = [data := data if data.endswith(b"\n") else data + file.readline()]
        while self._ends_in_quotes(data) and len(parts) < _LONGEST_CELL_LINES:
            parts.append(file.readline())
            data = b'"' + parts[-1]
        data = b"".join(parts).rstrip(_DOS_END)
        if not data.isascii():
            data.decode()  # Arrow is told not to check.
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data

    def _ends_in_quotes(self, data: bytes) -> bool:
        if not (end := data.rfind(b'"') + 1):
            return False
        # A quote that ends a word closes a cell or is an inch mark, so parsing can resume there.
        closing = re.compile(rf'(?s).*([^"\r\n {re.escape(self.separator)}])"(?!")'.encode())
        start = found.start(1) if (found := closing.match(data, 0, end)) else 0
        rest = io.StringIO(data[start:end].decode(errors="replace") + "\n\n", newline=None)
        *_, after = _reader(rest, self.separator)
        return bool(after)

    def _marks(self) -> dict[int, str]:
        """The columns that are worth parsing straight to numbers, with their one decimal mark."""
        mark = styles_shown(self.census.values()).get("number")
        return {j: mark for j, census in self.census.items() if mark and census.has_plain(mark)}

    def _parsed(
        self, run: tuple[bytes, bool, dict[int, str]]
    ) -> tuple[bytes, bool, int, Block | None]:
        """The run with its number of lines and, if it is regular, its rows from line 0."""
        data, last, marks = run
        codes = np.frombuffer(data, np.uint8)
        count = int(np.count_nonzero(codes[:-1] == ord("\n"))) + 1
        # Arrow takes a quote after a space for text. NumPy clears most runs faster than a search.
        spaced = b'"' in data and ((codes[:-1] == ord(" ")) & (codes[1:] == ord('"'))).any()
        spaced = spaced and f'{self.separator} "'.encode() in data
        is_head = data.startswith(self.head.encode())
        if spaced or is_head or self.separator == " " or len(self.names) == 1:
            return data, last, count, None
        block = self._regular(data, count, marks) if self.separator.isascii() else None
        if block and last and sum(not one.gaps()[-1:].all() for one in block.columns.values()) < 2:
            block = None  # The last row may be a note.
        for column in block.columns.values() if block else ():
            # This is the other half of the work, so it too is done ahead.
            _ = column.plain or column.distinct
        return data, last, count, block

    def _columns(self, data: bytes, marks: dict[int, str]) -> list[Array]:
        """Empty if Arrow can't read them."""
        width, names = len(self.names), list(map(str, range(max(len(self.names), self.width))))
        types = {name: pa.float64() if int(name) in marks else TEXT for name in names}
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pa.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if b'"' in data else False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pa.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=USUAL_GAPS,
                    decimal_point=max(marks.values(), default="."),
                ),
            )
        except pa.ArrowInvalid:
            return []
        columns = [column.chunk(0) for column in table.columns]
        return [] if any(matching(one, r"\S").any() for one in columns[width:]) else columns[:width]

    def _regular(self, data: bytes, count: int, marks: dict[int, str]) -> Block | None:
        if not (columns := self._columns(data, marks)):
            return self._regular(data, count, {}) if marks else None
        as_text = cache(partial(self._columns, data, {}))
        rows, width = len(columns[0]), len(columns)

        def cells(j: int) -> Cells:
            if j not in marks:
                return Cells(columns[j])
            return Numbers(Plainly("number", floats(columns[j]), marks[j]), lambda: as_text()[j])

        texts = [column for j, column in enumerate(columns) if j not in marks]
        spans = np.ones(rows, np.intp) + (_counts(texts, "\n") if count > rows else 0)
        lines = np.cumsum(spans) - spans
        block = Block({j: cells(j) for j in range(width)}, lines, "line {}")
        full = any(not columns[j].null_count for j in marks) or any(lengths(t).all() for t in texts)
        if count == rows and full:
            return block
        ends = np.flatnonzero(np.frombuffer(data + b"\n", np.uint8) == ord("\n")) + 1
        starts = np.append(0, ends)
        # Rows that stray quotes joined have left their separators in a cell.
        inner = _counts(texts, self.separator) if count > rows else 0
        for k in np.flatnonzero((spans > 1) & (inner >= width // 2)):
            row = data[starts[lines[k]] : starts[lines[k] + spans[k]]]
            spanned = io.StringIO(row.decode()).readlines()
            if self._swallows(spanned, next(_reader(spanned, self.separator))):
                return None
        return block.only(np.diff(starts)[lines] > 1)

    def _rows(self, text: str, line: int) -> list[Row]:
        lines = io.StringIO(text).readlines()
        reader, rows, done = _reader(lines, self.separator), [], 0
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
            next(_reader(lines, self.separator, strict=True))
        except csv.Error:
            return True
        bare = [list(map(str.strip, line.split(self.separator))) for line in lines]
        if len(lines) == 1:
            return len(cells) < self.width <= len(bare[0])
        if any(len(row) < len(cells) for row in bare if row != [""]):
            return False
        # Each line could be a row: it is one if a quote stands alone, or a column has only values.
        columns = (one for one in zip(*bare, strict=False) if all(map(MAY_BE_VALUE.match, one)))
        alike = (all(kinds_of(column)) for column in columns)
        return ('"' in bare[0] and '"' in bare[-1]) or any(alike)

    def _check_end(self, rows: list[Row]) -> None:
        """A short row without a line end is where a file was cut off, unless others are short."""
        count = len(rows[-1].cells)
        lone = count == 1 or sum(len(row.cells) == count for row in rows) == 1
        if count < len(self.names) and lone and rows[-1].filled and self.end(rows) == len(rows):
            raise self.ragged(rows[-1])


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _counts(columns: list[Array], text: str) -> IntArray | int:
    """How often the text occurs in each row."""
    found = (pc.count_substring(one, text) for one in columns if holds(one, text))
    return sum(floats(counts).astype(np.intp) for counts in found)


def _widths(text: str, separator: str) -> Counter[int]:
    reader = _reader(io.StringIO(text), separator)
    return Counter(len(cells) for cells in islice(reader, _HEAD_LINES) if len(cells) > 1)


def _find_separator(text: str) -> str:
    """The separator that gives the most rows one number of cells; a tie goes against the comma."""
    name, *cells = text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
    if not set(name) & set(_SEPARATORS) and False not in kinds_of(cells):
        # One column, whose commas belong to its numbers.
        return "\t"
    return max(_SEPARATORS, key=lambda one: max(_widths(text, one).values(), default=0))
