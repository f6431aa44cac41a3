"""A table that comes in chunks."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from tikhon.data import targets
from tikhon.data.groupings import several_columns
from tikhon.data.table import Table, as_table, stack
from tikhon.errors import InputError
from tikhon.fitting import Dataset
from tikhon.numerics.threads import map_ahead, single_threaded
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.hashed import group_keys, refuse_both

S = TypeVar("S")

progress = logging.getLogger("tikhon")


@dataclass(frozen=True, eq=False)
class Chunk:
    """Checked rows of nonzero weight. ``numbers`` count such rows from the table's start.

    ``groups`` are keys, and ``time`` is in numbers or days: both mean the same in every chunk.
    """

    table: Table
    y: FloatArray
    weights: FloatArray
    numbers: IntArray
    groups: IntArray | None
    time: FloatArray | None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: IntArray) -> "Chunk":
        table, *arrays = vars(self).values()
        return Chunk(table.take(rows), *(None if one is None else one[rows] for one in arrays))  # type: ignore[arg-type]


def joined(chunks: Sequence[Chunk]) -> Chunk:
    tables, *arrays = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
    columns = (None if parts[0] is None else np.concatenate(parts) for parts in arrays)
    return Chunk(stack(tables), *columns)  # type: ignore[arg-type]


class Stream(ABC):
    """Rows that can be gone through any number of times, always in the same order."""

    @abstractmethod
    def total(self, function: Callable[[Chunk], S]) -> S | None:
        """The function's results for all chunks, merged with ``+``. None if there is no row."""


class LocalStream(Stream):
    """Chunks that this process reads. The next is read while other threads work on the last."""

    def __init__(self, read: Callable[[], Iterator[Dataset]]) -> None:
        self.read = read

    def total(self, function: Callable[[Chunk], S]) -> S | None:
        with single_threaded() as threads:
            return reduce(merged, map_ahead(function, _chunks(self.read(), 0), threads), None)


def total_of(function: Callable[[Chunk], S], parts: Iterable[Dataset], first: int) -> S | None:
    """``Stream.total`` over some consecutive parts, which begin with row number ``first``."""
    return reduce(merged, map(function, _chunks(parts, first)), None)


def _chunks(parts: Iterable[Dataset], first: int) -> Iterator[Chunk]:
    for part in parts:
        if count := rows_of_weight(part.weights, len(part.table)):
            yield _checked(part, first)
            first += count
            progress.info("Read %s rows", f"{first:,}")


def merged(*totals: Any) -> Any:
    known = [total for total in totals if total is not None]
    return sum(known[1:], known[0]) if known else None


def rows_of_weight(weights: Any, rows: int) -> int:
    """How many of so many rows are not deleted by a weight of zero."""
    if weights is None:
        return rows
    return int(np.count_nonzero(targets.numbers("sample_weight", weights, rows)))


def _checked(part: Dataset, first: int) -> Chunk:
    rows = len(part.table)
    refuse_both(part.groups, part.time)
    if part.groups is not None and several_columns(part.groups):
        raise InputError("Several grouping columns need all rows at once. Give the outermost.")
    weights = targets.row_weights(part.weights, rows)
    if part.weights is not None:
        # Relative to each chunk's largest, weights would not compare across chunks.
        weights = targets.numbers("sample_weight", part.weights, rows)
    chunk = Chunk(
        part.table,
        targets.numbers("y", part.y, rows, many=True),
        weights,
        first - 1 + np.cumsum(weights > 0),
        None if part.groups is None else group_keys(part.groups, rows),
        None if part.time is None else _times(part.time, rows),
    )
    return chunk if weights.all() else chunk.take(np.flatnonzero(weights))


@runtime_checkable
class _Series(Protocol):
    """A column of pandas or Polars, whose frame keeps its type."""

    def to_frame(self) -> Any: ...


def _times(time: Any, rows: int) -> FloatArray:
    table = as_table(time.to_frame() if isinstance(time, _Series) else time)
    if table.texts:
        raise InputError("In a streamed fit, time must hold numbers or dates, and not text.")
    return targets.numbers("time", table.values[:, 0], rows)
