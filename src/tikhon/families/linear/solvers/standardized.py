"""A design's standardized columns, after a column of ones, as the products that solvers need.

Coefficients are shaped (fits, outputs * columns) and anything per row (fits, outputs, rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.errors import require_memory
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, is_sparse

_MAX_SHIFT = 1e3  # Subtracting a mean of more spreads after a product would cost too many digits.
_MAX_COPIED = 2**18  # A design of no more cells is copied, since its products are then quicker.
_SPARSE_COST = 20  # The dense cells that BLAS multiplies in the time of one sparse entry.


class Standardized(ABC):
    width: int
    rows: int
    dtype: np.dtype[Any]
    cost: float  # The cells of a dense design whose products would take as long.

    @abstractmethod
    def link(self, beta: FloatArray) -> FloatArray: ...

    @abstractmethod
    def gradient(self, row_gradients: FloatArray) -> FloatArray: ...

    @abstractmethod
    def block(self, columns: IntArray, rows: slice) -> FloatArray:
        """A dense piece, with a row per column."""

    @abstractmethod
    def take(self, columns: IntArray) -> "Stored":
        """Some of the columns, in order, of which the first is the column of ones."""

    def blocks(self, active: IntArray) -> Iterator[tuple[slice, FloatArray]]:
        """For each block of rows, the column that each of some coefficients multiplies."""
        for rows in row_blocks(self.rows, len(active), max(2**17, 512 * len(active))):
            yield rows, self.block(active % self.width, rows)

    def by_output(self, active: IntArray, outputs: int) -> list[slice]:
        """Where each output's coefficients lie among these."""
        edges = np.searchsorted(active, self.width * np.arange(outputs + 1))
        return list(map(slice, edges, edges[1:]))

    def gram(self, active: IntArray, hessian: FloatArray, coupling: FloatArray) -> FloatArray:
        """The Hessian in some coefficients. A row's is ``diag(hessian) - outer(coupling)``."""
        gram = np.zeros((len(active), len(active)))
        root, parts = np.sqrt(hessian), self.by_output(active, len(hessian))
        for rows, block in self.blocks(active):
            if coupling.size:
                coupled = block * coupling[active // self.width, rows]
                gram -= coupled @ coupled.T
            for k, part in enumerate(parts):
                block[part] *= root[k, rows]
                gram[part, part] += block[part] @ block[part].T
        return gram


class Stored(Standardized):
    """Held with a row per column, as an array or in CSR form."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.dtype = matrix, matrix.dtype
        self.width, self.rows = matrix.shape
        self.cost = matrix.size * (_SPARSE_COST if is_sparse(matrix) else 1)

    def link(self, beta: FloatArray) -> FloatArray:
        flat = beta.reshape(-1, self.width).astype(self.dtype) @ self.matrix
        return np.ascontiguousarray(flat).reshape(len(beta), -1, self.rows)

    def gradient(self, row_gradients: FloatArray) -> FloatArray:
        flat = row_gradients.reshape(-1, self.rows)
        return (self.matrix @ flat.T).T.reshape(len(row_gradients), -1)

    def block(self, columns: IntArray, rows: slice) -> FloatArray:
        if is_sparse(self.matrix):
            return self.matrix[columns][:, rows].toarray()
        return self.matrix[columns, rows]

    @cached_property
    def by_row(self) -> Matrix:
        """Of a sparse one: the transpose, in CSR form."""
        return self.matrix.T.tocsr()

    @cached_property
    def squares(self) -> Matrix:
        return self.matrix**2

    def gram(self, active: IntArray, hessian: FloatArray, coupling: FloatArray) -> FloatArray:
        if self.cost >= self.width * self.rows:
            return super().gram(active, hessian, coupling)
        used = np.isin(np.arange(len(hessian) * self.width), active).reshape(len(hessian), -1)
        return self.sparse_gram(used, hessian, coupling)[active][:, active].toarray()

    def sparse_gram(self, used: BoolArray, hessian: FloatArray, coupling: FloatArray) -> Matrix:
        """``gram`` in all coefficients, with zeros for all but those ``used`` by each output."""
        from scipy import sparse

        parts = [(self.matrix * own[:, None].astype(np.float64)).tocsr() for own in used]
        for part in parts:
            part.eliminate_zeros()
        blocks = [(part * own) @ part.T for part, own in zip(parts, hessian, strict=True)]
        gram = sparse.block_diag(blocks, format="csr")
        if not coupling.size:
            return gram
        coupled = [part * own for part, own in zip(parts, coupling, strict=True)]
        stacked = sparse.vstack(coupled, format="csr")
        return gram - stacked @ stacked.T

    def take(self, columns: IntArray) -> "Stored":
        return self if len(columns) == self.width else Stored(self.matrix[columns])


class Implicit(Standardized):
    """Read from the dense design itself, which is not copied."""

    dtype = np.dtype(np.float64)

    def __init__(self, z: FloatArray, shift: FloatArray, spread: FloatArray) -> None:
        self.z, self.shift, self.inverse_spread = z, shift, reciprocal(spread)
        self.rows, self.width, self.cost = len(z), z.shape[1] + 1, z.size

    def link(self, beta: FloatArray) -> FloatArray:
        flat = beta.reshape(-1, self.width)
        raw = flat[:, 1:] * self.inverse_spread
        link = raw @ self.z.T
        link += (flat[:, 0] - raw @ self.shift)[:, None]
        return link.reshape(len(beta), -1, self.rows)

    def gradient(self, row_gradients: FloatArray) -> FloatArray:
        flat = row_gradients.reshape(-1, self.rows)
        total = flat.sum(axis=1, keepdims=True)
        rest = (flat @ self.z - total * self.shift) * self.inverse_spread
        return np.concatenate([total, rest], axis=1).reshape(len(row_gradients), -1)

    def block(self, columns: IntArray, rows: slice) -> FloatArray:
        block = self.z[rows, columns - 1]
        block -= self.shift[columns - 1]
        block *= self.inverse_spread[columns - 1]
        block[:, columns == 0] = 1
        return block.T

    def take(self, columns: IntArray, dtype: Any = np.float64) -> Stored:
        size = len(columns) * self.rows
        doubles = size * np.dtype(dtype).itemsize / 8
        require_memory(doubles, "A working copy of X", "Use fewer rows.")
        matrix = np.empty((len(columns), self.rows), dtype)

        def fill(rows: slice) -> None:
            matrix[:, rows] = self.block(columns, rows)

        map_threads(fill, row_blocks(self.rows, len(columns), 2**16), 20 * size)
        return Stored(matrix)


def column_units(mean: FloatArray, spread: FloatArray, intercept: bool) -> FloatArray:
    """What each column is divided by. Only beside an intercept is a constant one of no use."""
    return spread if intercept else np.where(spread > 0, spread, np.abs(mean))


def shifts(z: Matrix, mean: FloatArray) -> FloatArray:
    """What is subtracted from each column.

    The intercept stands in for the mean of a sparse one. A column that is over half full can lie
    far from zero, so it is centred, which at most doubles its entries.
    """
    if not is_sparse(z):
        return mean
    return mean * (np.bincount(z.indices, minlength=z.shape[1]) > z.shape[0] / 2)


def standardize(z: Matrix, shift: FloatArray, spread: FloatArray, dtype: Any) -> Standardized:
    if is_sparse(z):
        return Stored(_of_sparse(z, shift, reciprocal(spread)).astype(dtype, copy=False))
    implicit = Implicit(z, shift, spread)
    in_place = z.flags.c_contiguous or z.flags.f_contiguous
    near = (np.abs(shift) * implicit.inverse_spread).max() < _MAX_SHIFT
    if dtype == np.float64 and z.size > _MAX_COPIED and in_place and near:
        return implicit
    return implicit.take(np.arange(implicit.width), dtype)


def _of_sparse(z: Matrix, shift: FloatArray, inverse_spread: FloatArray) -> Matrix:
    from scipy import sparse

    ones = sparse.csr_array(np.ones((1, z.shape[0])))
    columns = sparse.csr_array(z.T)
    if shift.any():
        columns = columns - sparse.csr_array(shift[:, None]) @ ones
    columns.sum_duplicates()
    columns.data *= np.repeat(inverse_spread, np.diff(columns.indptr))
    return sparse.vstack([ones, columns], format="csr")
