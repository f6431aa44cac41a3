"""A Parquet file, or a folder of them."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path

from tikhon.data.cells import Reading, tidy
from tikhon.errors import InputError
from tikhon.io.tables.database import Database
from tikhon.io.tables.source import AS_TEXT, Block, Readings, ReadOptions, Source, TextCells

BLOCK_CELLS = 2**23
_HEAD_ROWS = 10_000
_FILE = "read_parquet($path, hive_partitioning=false)"
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)|INTERVAL")
_DATE = re.compile(r"DATE|TIMESTAMP[A-Z_ ]*")


class Parquet(Source):
    _span: tuple[int, int] | None = None
    """The rows of its one file that a piece is confined to."""

    def __init__(self, path: Path, label: str, options: ReadOptions) -> None:
        super().__init__(label, options)
        self.database, self.root = Database(), path
        self.files = _parts(path) if path.is_dir() else [path]
        if not self.files:
            raise InputError(f"{label} is a folder with no .parquet files. Name one file in it.")
        types = self._types(self.files[0])
        self.names = tuple(types)
        self.typed = {j: one for j, kind in enumerate(types.values()) if (one := _reading(kind))}
        folders = {part for file in self.files for part in file.relative_to(path).parent.parts}
        for key in sorted({part.split("=")[0] for part in folders if "=" in part} - set(types)):
            self.note(f"{key!r} is only in the names of folders, which are not read as a column.")

    def head(self, column: int) -> Sequence[str]:
        return self._head.columns[column].text

    def blocks(self, readings: Readings) -> Iterator[Block]:
        for file in self.files:
            types = self._types(file)
            for start, stop in [self._span] if self._span else self._ranges(file, len(readings)):
                yield self._block(file, types, readings, start, stop)

    def cells(self, columns: int) -> float:
        spans = (span for file in self.files for span in self._ranges(file, columns))
        return columns * sum(stop - start for start, stop in spans)

    def pieces(self, columns: int) -> list[Source]:
        pieces: list[Source] = []
        for file in self.files:
            for span in self._ranges(file, columns):
                pieces.append(piece := copy(self))
                vars(piece).pop("_head", None)
                piece.database, piece._span = Database(), span
                piece.root, piece.files = self.root.absolute(), [file.absolute()]
        return pieces

    @cached_property
    def _head(self) -> Block:
        texts = {j: AS_TEXT for j in range(len(self.names)) if j not in self.typed}
        return self._block(self.files[0], self._types(self.files[0]), texts, 0, _HEAD_ROWS)

    def _types(self, file: Path) -> dict[str, str]:
        described = self.database.fetch(f"DESCRIBE FROM {_FILE}", file)
        names = described["column_name"]
        types = dict(zip(map(tidy, names), described["column_type"], strict=True))
        if len(types) < len(names):
            raise InputError(f"{file} has columns whose names differ only in padding. Rename one.")
        return types

    def _ranges(self, file: Path, columns: int) -> Iterator[tuple[int, int]]:
        """The blocks' rows, for so many columns. They end where row groups do if they can."""
        most = max(BLOCK_CELLS // columns, 1)
        query = (
            "SELECT any_value(row_group_num_rows) AS size FROM parquet_metadata($path) "
            "GROUP BY row_group_id ORDER BY row_group_id"
        )
        start = stop = 0
        for size in self.database.fetch(query, file)["size"].tolist():
            if stop > start and stop + size - start > most:
                yield start, stop
                start = stop
            stop += size
            while stop - start > most:
                yield start, start + most
                start += most
        if stop > start:
            yield start, stop

    def _block(
        self, file: Path, types: dict[str, str], readings: Readings, start: int, stop: int
    ) -> Block:
        # Columns go by position, so that no name is ever part of a query.
        positions = {name: f"#{k + 1}" for k, name in enumerate(types)}
        selected = []
        for j, reading in readings.items():
            if (name := self.names[j]) not in types:
                raise InputError(f"{file} lacks the column {name!r}, which {self.files[0]} has.")
            cell, held = positions[name], _reading(types[name])
            if not held or held.kind != reading.kind:
                selected.append(f"CAST({cell} AS VARCHAR) AS text{j}")
            elif held.kind == "date" or types[name] == "INTERVAL":
                selected.append(f"epoch_us({cell}) / 86400e6 AS number{j}")
            else:
                selected.append(f"CAST({cell} AS DOUBLE) AS number{j}")
        rows = f"WHERE file_row_number >= {start} AND file_row_number < {stop}"
        if "file_row_number" in map(str.lower, types):
            # The user's column hides DuckDB's own, by which it skips to the right row groups.
            rows = f"LIMIT {stop - start} OFFSET {start}"
        fetched = self.database.fetch(f"SELECT {', '.join(selected)} FROM {_FILE} {rows}", file)
        count = len(next(iter(fetched.values())))
        columns = {
            j: TextCells.of(count, fetched.get(f"number{j}"), fetched.get(f"text{j}"))
            for j in readings
        }
        part = "" if file == self.root else f" of {file.relative_to(self.root)}"
        return Block(columns, lambda row: f"row {start + row + 1}{part}")


def _reading(kind: str) -> Reading | None:
    if kind == "BOOLEAN" or _NUMBER.fullmatch(kind):
        return Reading("number", truths=kind == "BOOLEAN")
    return Reading("date") if _DATE.fullmatch(kind) else None


def _parts(folder: Path) -> list[Path]:
    """The Parquet files below a folder, part 2 before part 10, without writers' scratch files."""

    def order(file: Path) -> list[str]:
        parts = re.split(r"(\d+)", str(file))
        return [part.zfill(20) if part.isdigit() else part for part in parts]

    files = [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in (".parquet", ".pq")
        and file.is_file()
        and not any(part[0] in "._" for part in file.relative_to(folder).parts)
    ]
    return sorted(files, key=order)
