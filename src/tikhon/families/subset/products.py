"""Cross-products of standardized columns and a target, held whole or computed when needed."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from tikhon.numerics.moments import Moments
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import FloatArray, IntArray, Matrix, dense

_BATCH = 23  # Reading the data costs as much as the arithmetic for this many more columns at once.


class CrossProducts(ABC):
    """The correlation matrix of the columns and, last, the target. A constant has only zeros."""

    def __init__(self, mean: FloatArray, spread: FloatArray) -> None:
        self.mean, self.spread, self.scale = mean, spread, reciprocal(spread)

    @abstractmethod
    def row(self, column: int, priorities: Callable[[], FloatArray] | None = None) -> FloatArray:
        """``priorities`` tell how likely each column's row is to be wanted next."""

    @abstractmethod
    def among(self, columns: IntArray) -> FloatArray: ...


class HeldProducts(CrossProducts):
    def __init__(self, sums: Moments) -> None:
        super().__init__(sums.mean, sums.spread)
        self.matrix = sums.cross * (self.scale / sums.weight)
        self.matrix *= self.scale[:, None]

    def row(self, column: int, priorities: Callable[[], FloatArray] | None = None) -> FloatArray:
        return self.matrix[column]

    def among(self, columns: IntArray) -> FloatArray:
        return self.matrix[columns[:, None], columns]

    def net_of(self, columns: IntArray, absorbed: IntArray, dependent: float) -> "HeldProducts":
        """Of what some columns leave of others. Less variance than ``dependent`` counts as none."""
        from scipy.linalg import lapack, solve_triangular

        net = self.among(columns)
        if len(absorbed):
            upper, order, rank, _ = lapack.dpstrf(self.among(absorbed), tol=dependent)
            cross = self.matrix[absorbed[order[:rank] - 1, None], columns]
            explained = solve_triangular(upper[:rank, :rank], cross, trans="T") if rank else cross
            net -= explained.T @ explained
        left = net.diagonal() > dependent
        return HeldProducts(Moments(1.0, np.zeros(len(net)), net * np.outer(left, left)))


class LazyProducts(CrossProducts):
    """For very many columns. Rows of zero weight are left out, so that a fold needs no copy."""

    def __init__(self, z: Matrix, y: FloatArray, weights: FloatArray) -> None:
        parts = mean_and_spread(z, weights), mean_and_spread(y[:, None], weights)
        super().__init__(*(np.concatenate(both) for both in zip(*parts, strict=True)))
        self.z, self.y, self.row_weights = z, y, weights / weights.sum()
        self._fetched: dict[int, tuple[FloatArray, float, float]] = {}

    def row(self, column: int, priorities: Callable[[], FloatArray] | None = None) -> FloatArray:
        if column not in self._fetched:
            columns = np.array([column])
            if priorities is not None:
                scores = priorities()
                scores[[*self._fetched, column]] = -np.inf
                columns = np.append(np.argpartition(scores, -_BATCH)[-_BATCH:], column)
            left = self._standardized(columns).T * self.row_weights
            parts = zip(left @ self.z, left @ self.y, left.sum(axis=1), strict=True)
            self._fetched.update(zip(columns.tolist(), parts, strict=True))
        return self._finished(column, slice(None))

    def among(self, columns: IntArray) -> FloatArray:
        if all(column in self._fetched for column in columns.tolist()):
            return np.array([self._finished(column, columns) for column in columns.tolist()])
        block = self._standardized(columns)
        return block.T * self.row_weights @ block

    def _finished(self, column: int, others: IntArray | slice) -> FloatArray:
        """Most fetched rows are never used, so the other side is standardized only now."""
        with_columns, with_target, total = self._fetched[column]
        row = np.append(with_columns, with_target)
        return (row[others] - total * self.mean[others]) * self.scale[others]

    def _standardized(self, columns: IntArray) -> FloatArray:
        block = self.z[:, np.minimum(columns, self.z.shape[1] - 1)]
        block = dense(block)
        block[:, columns == self.z.shape[1]] = self.y[:, None]
        return (block - self.mean[columns]) * self.scale[columns]
