"""A penalized linear problem in the standardized form that its solvers take."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tikhon.families.linear.solvers.newton import Datafit
from tikhon.families.linear.solvers.precision import collinear
from tikhon.families.linear.solvers.standardized import Standardized, column_units, standardize
from tikhon.families.linear.solvers.warm_starts import Fits, GroupPenalty
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, is_sparse

_SMALL = 50_000  # Up to this many cells, a tight tolerance and no screening cost next to nothing.


@dataclass(frozen=True, eq=False)
class GlmProblem:
    """What all sets of rows share. The ``penalty`` counts the intercept as column 0.

    Fits are made on ``(z - shift) / spread`` and ``(y - origin) / unit``. Without an ``intercept``
    nothing is subtracted, and column 0 has the scale 0, which holds its coefficient at 0.
    """

    z: Matrix
    shift: FloatArray
    spread: FloatArray
    row_weights: FloatArray
    datafit: Datafit
    origin: float
    penalty: GroupPenalty
    intercept: bool = True
    unit: float = 1.0
    _designs: dict[Any, Standardized] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def small(self) -> bool:
        return bool(self.z.size * self.datafit.loss.outputs <= _SMALL)

    def design(self, dtype: Any) -> Standardized:
        with self._lock:
            if dtype not in self._designs:
                self._designs[dtype] = standardize(self.z, self.shift, self.spread, dtype)
            return self._designs[dtype]

    def unstandardize(self, columns: IntArray, beta: FloatArray) -> Fits:
        """From coefficients shaped (alphas, outputs, columns)."""
        used = columns[1:] - 1
        symmetric, bounds = self.datafit.loss.link.relative, self.penalty.bounds
        if symmetric:
            # Adding one amount to all classes changes nothing but the penalty.
            free = self.penalty.factors[columns] == 0
            if bounds:
                free &= ~bounds.limited[columns]
            beta = beta - free * beta.mean(axis=1, keepdims=True)
        coef: FloatArray = beta[:, :, 1:] * (self.unit * reciprocal(self.spread[used]))
        if bounds:
            coef = bounds.take(columns[1:]).exactly(beta[:, :, 1:], coef)
        intercept = self.unit * beta[:, :, 0] - coef @ self.shift[used] + self.origin
        if symmetric:
            intercept -= intercept.mean(axis=1, keepdims=True)
        return Fits(used, np.ascontiguousarray(coef.transpose(2, 0, 1)), intercept)

    def collinear(self, columns: IntArray) -> bool:
        """Whether any of a few columns is nearly collinear with another column."""
        design, weights = self.design(np.float64), self.row_weights
        block = design.block(columns, slice(None))
        return collinear(design.gradient(((block - (block @ weights)[:, None]) * weights)[:, None]))

    def relative_spreads(self, row_weights: FloatArray) -> FloatArray:
        """Each column's spread in each set of rows, over its spread in all rows."""
        row_weights = row_weights / row_weights.sum(axis=1, keepdims=True)
        if is_sparse(self.z):
            design = self.design(np.float64)
            matrix = design.take(np.arange(design.width)).matrix
            first, second = ((m @ row_weights.T).T[:, 1:] for m in (matrix, matrix.power(2)))
        else:
            first, second = np.zeros((2, len(row_weights), len(self.shift)))
            for rows in row_blocks(*self.z.shape):
                block = self.z[rows] - self.shift
                first += row_weights[:, rows] @ block
                second += row_weights[:, rows] @ np.square(block, out=block)
            first, second = first * reciprocal(self.spread), second * reciprocal(self.spread) ** 2
        ratios = np.sqrt(np.maximum(second - first**2, 0))
        # A small difference of moments has lost its digits, and may stand for exactly 0.
        for ratio, weights, size in zip(ratios, row_weights, second, strict=True):
            if len(unsure := np.flatnonzero((ratio**2 < 1e-6 * size) & (self.spread > 0))):
                own = column_units(*mean_and_spread(self.z[:, unsure], weights), self.intercept)
                ratio[unsure] = own / self.spread[unsure]
        return ratios
