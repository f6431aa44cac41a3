"""A Parquet file, or a folder of them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tikhon.data.arrow import Array, floats, mask, unwrapped
from tikhon.data.cells import Cells, Reading, tidy
from tikhon.data.census import Census
from tikhon.data.dates import are_compact
from tikhon.data.table import arrow_column, stored_reading
from tikhon.errors import InputError
from tikhon.io.tables.source import AS_TEXT, Block, ReadOptions, Source

BLOCK_CELLS = 2**21
_DATE = pa.date32()
# pandas stores a period as the number of such units since 1970.
_PERIODS = {"Y-DEC": "Y", "A-DEC": "Y", "Q-DEC": "3M", "M": "M", "D": "D"}


class _Span(NamedTuple):
    """Consecutive row groups of a file, and the rows before them and in them."""

    file: Path
    groups: list[int]
    start: int
    rows: int


class Parquet(Source):
    has_types = True

    def __init__(self, path: Path, label: str, options: ReadOptions) -> None:
        super().__init__(label, options)
        self.root, self.spans = path.absolute(), list[_Span]()
        if not (files := _parts(self.root) if path.is_dir() else [self.root]):
            raise InputError(f"{label} is a folder with no .parquet files. Name one file in it.")
        found: dict[str, list[Any]] = {}
        names: Counter[str] = Counter()
        for file in files:
            with _opened(file) as opened:
                self.spans += _spans(file, opened.metadata)
                names |= Counter(map(tidy, opened.schema_arrow.names))
                for field in opened.schema_arrow:
                    found.setdefault(tidy(field.name), []).append(
                        _DATE if _period(field) else field.type
                    )
        self.rows = sum(span.rows for span in self.spans)
        for name in [name for name, types in found.items() if any(map(pa.types.is_nested, types))]:
            self.note(f"Left out {name!r}, which holds lists or records.")
            del names[name]
        # pandas stores a frame's index under such names.
        self.names = tuple(name for name in names.elements() if "__index_level_" not in name)
        for j, name in enumerate(self.names):
            # A file in which a column is all null does not know its type.
            readings = {stored_reading(one) for one in found[name] if one != pa.null()}
            if reading := AS_TEXT if AS_TEXT in readings else len(readings) == 1 and readings.pop():
                self.typed[j] = reading
            if len(found[name]) < len(files):
                self.note(f"Only some of the files have {name!r}. In the others it is missing.")
        folders = {part for file in files for part in file.relative_to(self.root).parent.parts}
        for name in sorted({one.split("=")[0] for one in folders if "=" in one} - set(self.names)):
            self.note(f"{name!r} is only in the names of folders, which are not read as a column.")

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        wanted, size = {self.names[j] for j in columns}, max(BLOCK_CELLS // len(columns), 1)
        for file, groups, start, _ in self.spans:
            part = "" if file == self.root else f" of {file.relative_to(self.root)}"
            place = "row {}" + part.replace("{", "{{").replace("}", "}}")
            with _opened(file) as opened:
                names = [name for name in opened.schema_arrow.names if tidy(name) in wanted]
                for batch in opened.iter_batches(size, groups, names):
                    fields = zip(batch.schema, batch.columns, strict=True)
                    arrays = {tidy(field.name): _dated(field, array) for field, array in fields}
                    absent = pa.nulls(len(batch))
                    lines = np.arange(start, start := start + len(batch)) + 1
                    yield Block(
                        {j: arrays.get(self.names[j], absent) for j in columns}, lines, place
                    )

    def survey(self, columns: Sequence[int]) -> None:
        new = [j for j in columns if j not in self.typed and j not in self.census]
        self.census |= {j: Census(self.options.missing) for j in new}
        for block in self.blocks(new) if new else ():
            for j, array in block.columns.items():
                self.census[j].add(Cells(array))
        numbers = [j for j in columns if self.typed.get(j) == Reading("number")]
        self._find_compact([j for j in numbers if j not in self.compact])

    def _find_compact(self, columns: list[int]) -> None:
        """Only columns whose first rows could be dates are read to the end."""
        self.compact |= dict.fromkeys(columns, False)
        for blocks in (1, None):
            for block in islice(self.blocks(columns), blocks) if columns else ():
                values = {j: arrow_column(self.names[j], block.columns[j])[0] for j in columns}
                columns = [j for j in columns if are_compact(values[j])]
                self.compact |= {j: True for j in columns if not np.isnan(values[j]).all()}
                self.compact |= dict.fromkeys(values.keys() - columns, False)
                if not columns:
                    return

    def cells(self, columns: int) -> float:
        return columns * self.rows

    def pieces(self, columns: int) -> list[Source]:
        pieces = [copy(self) for _ in self.spans]
        for piece, span in zip(pieces, self.spans, strict=True):
            piece.spans, piece.rows = [span], span.rows
        return list(pieces)


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        # Given an open file, Arrow takes no name for an address.
        with pa.OSFile(str(file)) as opened:
            # Otherwise a whole row group is held, which can be most of the table.
            yield ParquetFile(opened, pre_buffer=False, buffer_size=2**16)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} can't be read. {str(error).splitlines()[0]}") from error


def _period(field: Any) -> str | None:
    """The unit of a column of pandas' periods, whose type Arrow knows only once pandas is used."""
    written = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    found = re.fullmatch(rb'{"freq": "(.*)"}', written)
    return _PERIODS.get(found[1].decode() if found else getattr(field.type, "freq", ""))


def _dated(field: Any, array: Array) -> Array:
    """Periods become their first days."""
    if not (unit := _period(field)):
        return array
    counts = floats(unwrapped(array))
    days = np.nan_to_num(counts).astype(np.int64).astype(f"M8[{unit}]").astype("M8[D]")
    buffers = [mask(counts == counts).buffers()[1], pa.py_buffer(days.astype(np.int32))]
    return pa.Array.from_buffers(_DATE, len(days), buffers)


def _spans(file: Path, metadata: Any) -> Iterator[_Span]:
    """Row groups are joined while they fit in a block."""
    span = _Span(file, [], 0, 0)
    for group in range(metadata.num_row_groups):
        rows = metadata.row_group(group).num_rows
        if span.rows and (span.rows + rows) * metadata.num_columns > BLOCK_CELLS:
            yield span
            span = _Span(file, [], span.start + span.rows, 0)
        span = _Span(file, [*span.groups, group], span.start, span.rows + rows)
    if span.rows:
        yield span


def _parts(folder: Path) -> list[Path]:
    """The Parquet files below a folder, part 2 before part 10, without writers' scratch files."""
    files = [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in (".parquet", ".pq")
        and file.is_file()
        and not any(part[0] in "._" for part in file.relative_to(folder).parts)
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
