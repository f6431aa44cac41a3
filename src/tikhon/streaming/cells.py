"""The sums over each fold's rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.data.encoding import Encoder
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix
from tikhon.risk.hashed import HashedFolds, periods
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


@dataclass(frozen=True, eq=False)
class Dealer:
    """Deals rows into cells: by the periods that begin at ``cuts``, or else by hash."""

    folds: HashedFolds
    seed: int
    cuts: FloatArray | None = None

    def labels(self, chunk: Chunk) -> IntArray:
        if self.cuts is not None:
            return periods(chunk.time, self.cuts)
        return self.folds.cells(chunk.numbers if chunk.groups is None else chunk.groups, self.seed)

    def cells(self, add_up: Callable[..., Any], size: int, encoder: Encoder, chunk: Chunk) -> Cells:
        """One chunk's sums, of ``size`` numbers."""
        labels, cells = self.labels(chunk), Cells()
        # Summing a fold's rows must outweigh merging the sums.
        least = self.folds.folds * max(1500, size // 50)
        # Picking a fold's rows is quick only from a slab that stays in the cache, row by row.
        for rows in row_blocks(len(chunk), 1, max(2**20 // chunk.table.values.shape[1], least)):
            x = np.ascontiguousarray(encoder.encode(chunk.table.take(rows)))
            cells += _dealt(add_up, labels[rows], x, chunk.y[rows], chunk.weights[rows])
        return cells


def _dealt(
    add_up: Callable[..., Any], labels: IntArray, x: Matrix, y: FloatArray, weights: FloatArray
) -> Cells:
    def cell(number: int) -> Cell:
        rows = np.flatnonzero(labels == number)
        return Cell(add_up(x, y, weights, rows), moments(x[:, :0], y, weights, rows), len(rows))

    present = np.flatnonzero(np.bincount(labels)).tolist()
    return Cells(zip(present, map_threads(cell, present, 50 * x.size), strict=True))
