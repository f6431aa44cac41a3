"""The sums over each fold's rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts import SummedPath
from tikhon.data.encoding import Encoder
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, Rows
from tikhon.risk.hashed import HashedFolds, content_keys, periods
from tikhon.streaming.stream import Chunk, merged


@dataclass(frozen=True, eq=False)
class Cell:
    """A family's ``sums`` over so many ``rows``, and the moments of their ``target``."""

    sums: Any
    target: Moments
    rows: int

    def __add__(self, other: "Cell") -> "Cell":
        return Cell(self.sums + other.sums, self.target + other.target, self.rows + other.rows)


class Cells(dict[int, Cell]):
    """The cells that have rows, by number."""

    def __add__(self, other: "Cells") -> "Cells":
        return Cells({k: merged(self.get(k), other.get(k)) for k in sorted({*self, *other})})

    def union(self, numbers: Iterable[int]) -> Cell:
        return merged(*(self[number] for number in numbers))


class Sums(NamedTuple):
    """Cells, and the ``path`` that gives the fits to merged ones."""

    path: Callable[[Any, int], SummedPath]
    cells: Cells

    def fits(self, numbers: Iterable[int]) -> SummedPath:
        union = self.cells.union(numbers)
        return self.path(union.sums, union.rows)


@dataclass(frozen=True, eq=False)
class Dealer:
    """Deals rows into cells: by the periods that begin at ``cuts``, or else by hash.

    Given an encoder of their ``contents``, those are hashed, and so copies share a cell.
    """

    folds: HashedFolds
    seed: int
    cuts: FloatArray | None = None
    contents: Encoder | None = None

    def labels(self, chunk: Chunk) -> IntArray:
        if self.cuts is not None:
            return periods(chunk.time, self.cuts)
        if self.contents is not None:
            values = np.column_stack([self.contents.encode(chunk.table), chunk.y])
            return self.folds.cells(content_keys(values), self.seed)
        return self.folds.cells(chunk.numbers if chunk.groups is None else chunk.groups, self.seed)

    def cells(self, add_up: Callable[..., Any], size: int, encoder: Encoder, chunk: Chunk) -> Cells:
        """One chunk's sums, of ``size`` numbers."""
        cells = Cells()
        for x, slab in self.slabs(size, encoder, chunk):
            cells += self.dealt(partial(add_up, x, slab.y, slab.weights), slab)
        return cells

    def slabs(self, size: int, encoder: Encoder, chunk: Chunk) -> Iterator[tuple[Matrix, Chunk]]:
        """Runs of a chunk's rows, encoded and as they came."""
        # Summing a fold's rows must outweigh merging the sums.
        least = self.folds.folds * max(1500, size // 50)
        # Picking a fold's rows is quick only from a slab that stays in the cache, row by row.
        for rows in row_blocks(len(chunk), 1, max(2**20 // chunk.table.values.shape[1], least)):
            slab = chunk.take(rows)
            yield np.ascontiguousarray(encoder.encode(slab.table)), slab

    def dealt(
        self, add_up: Callable[[IntArray], Any], slab: Chunk, among: Rows = slice(None)
    ) -> Cells:
        """``add_up`` gives the sums of some of the slab's rows. Only those ``among`` are dealt."""
        labels, none = self.labels(slab)[among], np.empty((len(slab), 0))
        places = np.arange(len(slab))[among]

        def cell(number: int) -> Cell:
            rows = places[labels == number]
            return Cell(add_up(rows), moments(none, slab.y, slab.weights, rows), len(rows))

        present = np.flatnonzero(np.bincount(labels)).tolist()
        work = 50 * len(places) * slab.table.values.shape[1]
        return Cells(zip(present, map_threads(cell, present, work), strict=True))
