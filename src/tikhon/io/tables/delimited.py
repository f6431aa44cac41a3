"""CSV and its kin, plain or gzipped.

Arrow parses each run of lines whose rows all have the table's width. Python's csv module parses
the first run and any other, since Arrow can't tell such rows' lines. A column is parsed as text
until its census has seen enough plain numbers, and then straight to numbers.
"""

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
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tikhon.data.arrow import TEXT, Array, floats, holds, matching
from tikhon.data.cells import MAY_BE_VALUE, USUAL_GAPS, Cells, Numbers, Plainly, kinds_of
from tikhon.data.census import styles_shown
from tikhon.errors import InputError
from tikhon.io.tables.grid import Grid
from tikhon.io.tables.margins import REACH, SEPARATORS, Row
from tikhon.io.tables.source import Block, ReadOptions
from tikhon.numerics.threads import cores, map_ahead
from tikhon.plain import IntArray

HEAD_CHARACTERS = 2**14
BLOCK_CHARACTERS = 2**22
_HEAD_LINES = 2 * REACH + 10
# A quote that stays open for longer is a stray one, such as an inch mark.
_LONGEST_CELL_LINES = 10_000
_DOS_END = b"\x1a"
# Text is decoded in pieces that stay in the cache.
_PIECE = 2**18


class Delimited(Grid):
    def __init__(self, path: Path, label: str, options: ReadOptions, compressed: bool) -> None:
        super().__init__(label, options)
        self.path, self.compressed = path, compressed
        csv.field_size_limit(2**26)
        with self._opened() as file:
            start = file.read(HEAD_CHARACTERS)
            wanted = _HEAD_LINES + (options.header or 0) - start.count("\n")
            start += "".join(islice(file, max(wanted, 1)))
            self.separator = options.separator or _find_separator(start)
            self.head = self._whole_rows([start], file).decode()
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
                # The first run may go on past the head, whose rows are known.
                head, known = (self.head, self.body) if line == 1 else ("", [])
                rows = known + self._rows(data.decode()[len(head) :], line + head.count("\n"))
                if last and rows and not data.endswith(b"\n"):
                    self._check_end(rows)
                yield self.block(rows, last)
            else:
                yield block._replace(lines=block.lines + line)
            line += count

    def columns_used(self, seen: int, width: int) -> int:
        with self._opened() as file:
            unused = self.separator * (width - seen) + "\n"
            for line in (line for line in file if not line.endswith(unused)):
                if len(cells := next(_reader([line], self.separator))) == width:
                    seen = max(seen, 1 + max(Row(0, cells).filled, default=0))
        return seen

    def cells(self, columns: int) -> float:
        size: float = self.path.stat().st_size
        if self.compressed:
            with self.path.open("rb") as file:
                start, unpacker = file.read(2**16), zlib.decompressobj(16 + zlib.MAX_WBITS)
            size *= len(unpacker.decompress(start)) / (len(start) - len(unpacker.unused_data))
        return size / len(self.head) * (self.head.count("\n") + 1) * columns

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        encoding = self.options.encoding or "utf-8-sig"
        opener: Any = gzip.open if self.compressed else open
        opening = partial(opener, self.path, "rt", encoding=encoding)
        try:
            file = opening()
        except LookupError as error:
            raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from error
        try:
            with file:
                yield file
        except UnicodeError as error:
            place = ""
            with suppress(UnicodeError, StopIteration), opening(errors="replace") as file:
                lost = (k for k, text in enumerate(file, 1) if "\N{REPLACEMENT CHARACTER}" in text)
                place = f", line {next(lost)},"
            raise InputError(
                f"{self.label}{place} is not {self.options.encoding or 'UTF-8'} text. "
                "Give its encoding, such as --encoding cp1252 for Excel's CSV on Western "
                "Windows or --encoding utf-16 for its Unicode text."
            ) from error

    def _runs(self) -> Iterator[tuple[bytes, bool]]:
        """Runs of whole rows in UTF-8, each with whether the file ends there."""
        # Each column of a block has a fixed cost, so a wide table gets larger blocks.
        full = BLOCK_CHARACTERS * min(len(self.names) // 50 + 1, 32)
        least, blank = min(full, HEAD_CHARACTERS) // 2, f'\n "{self.separator}'.encode()
        with self._opened() as file:
            data = file.read(len(self.head)).encode()
            # The first runs are parsed before the census has anything to say, so they are short.
            for size in chain([max(full // 16, 2 * least)] * 3, repeat(full)):
                pieces = (file.read(min(_PIECE, size - k)) for k in range(0, size, _PIECE))
                if not (following := self._whole_rows(pieces, file)):
                    break
                if following[least : 2 * least].strip(blank):
                    yield data, False
                    data = following
                else:
                    # Notes are only known for such beside the last rows that aren't empty.
                    data += following
        yield data, True

    def _whole_rows(self, pieces: Iterable[str], file: IO[str]) -> bytes:
        """The text, and as much more of the file as ends its last row."""
        parts = [data := b"".join(map(str.encode, chain(pieces, islice(file, 1))))]
        while self._ends_in_quotes(data) and len(parts) < _LONGEST_CELL_LINES:
            parts.append(file.readline().encode())
            data = b'"' + parts[-1]
        return b"".join(parts).rstrip(_DOS_END)

    def _ends_in_quotes(self, data: bytes) -> bool:
        if not (end := data.rfind(b'"') + 1):
            return False
        # A quote that ends a word closes a cell or is an inch mark, so parsing can resume there.
        closing = re.compile(rf'(?s).*([^"\r\n {re.escape(self.separator)}])"(?!")'.encode())
        start = found.start(1) if (found := closing.match(data, 0, end)) else 0
        rest = io.StringIO(data[start:end].decode(errors="replace") + "\n\n")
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
        breaks = np.flatnonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))
        starts = np.concatenate([[0], breaks + 1, [len(data) + (not data.endswith(b"\n"))]])
        suits = self.separator.isascii() and self.separator != " " and len(self.names) > 1
        suits = suits and not data.startswith(self.head.encode())
        block = self._regular(data, starts, marks) if suits else None
        if block and last:
            filled = np.sum([~cells.gaps() for cells in block.columns.values()], axis=0)
            may_be_note = (filled[filled > 0][-1:] < 2).all()
            block = None if may_be_note or self._ends_in_quotes(data) else block
        return data, last, len(starts) - 1, block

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

    def _regular(self, data: bytes, starts: IntArray, marks: dict[int, str]) -> Block | None:
        """The rows, if Arrow reads them as Python would. ``starts`` are the offsets of lines."""
        if not (columns := self._columns(data, marks)):
            return self._regular(data, starts, {}) if marks else None
        as_text = cache(partial(self._columns, data, {}))

        def cells(j: int) -> Cells:
            if j not in marks:
                return Cells(columns[j])
            return Numbers(Plainly("number", floats(columns[j]), marks[j]), lambda: as_text()[j])

        found = {j: cells(j) for j in range(len(columns))}
        # Reading the cells is the other half of the work, so it too is done ahead.
        words = [one for one in found.values() if not one.plain and one.distinct]
        # Arrow takes a quote after a space for text.
        if b'"' in data and any(matching(one.encoded.dictionary, '^ +"').any() for one in words):
            return None
        spans = np.ones(len(columns[0]), np.intp)
        if len(spans) < len(starts) - 1:
            texts = [column for j, column in enumerate(columns) if j not in marks]
            spans += _counts(texts, "\n")
            # Rows that stray quotes joined have left their separators in a cell.
            joined = (spans > 1) & (_counts(texts, self.separator) >= len(columns) // 2)
            for end, span in zip(spans.cumsum()[joined], spans[joined], strict=True):
                spanned = io.StringIO(data[starts[end - span] : starts[end]].decode()).readlines()
                if self._swallows(spanned, next(_reader(spanned, self.separator))):
                    return None
        lines = spans.cumsum() - spans
        return Block(found, lines, "line {}").only(np.diff(starts)[lines] > 1)

    def _rows(self, text: str, line: int) -> list[Row]:
        # One more line gives a quote that is open at the end something to swallow.
        lines = [*io.StringIO(text), "\n"]
        reader, rows, done = _reader(lines, self.separator), [], 0
        for cells in reader:
            rows.append(Row(line + done, cells))
            spanned, done = lines[done : reader.line_num], reader.line_num
            if (len(spanned) > 1 or self.separator in cells) and self._swallows(spanned, cells):
                raise InputError(
                    f"{self.label}, line {rows[-1].line}: a quote is not closed. Delete or close "
                    "it, or replace a ditto mark by what it stands for."
                )
        return rows[:-1]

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
    if not set(name) & set(SEPARATORS) and False not in kinds_of(cells):
        # One column, whose commas belong to its numbers.
        return "\t"
    return max(SEPARATORS, key=lambda one: max(_widths(text, one).values(), default=0))
