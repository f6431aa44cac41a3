"""A penalized linear problem in the standardized form that its solvers take."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tikhon.families.linear.solvers.newton import Datafit
from tikhon.families.linear.solvers.standardized import Standardized, standardize
from tikhon.families.linear.solvers.warm_starts import Fits, GroupPenalty
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, is_sparse

# Up to this many cells, a tight tolerance and a look at every column cost next to nothing.
_SMALL = 50_000


@dataclass(frozen=True, eq=False)
class GlmProblem:
    """What all sets of rows share. The ``penalty`` count the intercept as column 0.

    Fits are made on ``(z - shift) / spread`` and ``y - origin``.
    """

    z: Matrix
    shift: FloatArray
    spread: FloatArray
    shares: FloatArray
    datafit: Datafit
    origin: float
    penalty: GroupPenalty
    _designs: dict[Any, Standardized] = field(default_factory=dict)
    _lock: Any = field(default_factory=threading.Lock)

    @property
    def small(self) -> bool:
        return bool(self.z.size * self.datafit.links <= _SMALL)

    def design(self, dtype: Any) -> Standardized:
        with self._lock:
            if dtype not in self._designs:
                self._designs[dtype] = standardize(self.z, self.shift, self.spread, dtype)
            return self._designs[dtype]

    def unstandardize(self, columns: IntArray, weights: FloatArray) -> Fits:
        """From weights shaped (alphas, links, columns)."""
        used = columns[1:] - 1
        symmetric = self.datafit.loss.link.relative
        if symmetric:
            # Adding one amount to all classes changes nothing but the penalty.
            free = self.penalty.factors[columns] == 0
            weights = weights - free * weights.mean(axis=1, keepdims=True)
        coef = weights[:, :, 1:] * reciprocal(self.spread[used])
        intercept = weights[:, :, 0] - coef @ self.shift[used] + self.origin
        if symmetric:
            intercept -= intercept.mean(axis=1, keepdims=True)
        return Fits(used, np.ascontiguousarray(coef.transpose(2, 0, 1)), intercept)

    def weights_of(self, fits: Fits) -> FloatArray:
        """The inverse of ``unstandardize``, for all columns."""
        coef = fits.dense(len(self.shift)).transpose(1, 2, 0)
        intercept = fits.intercept + coef @ self.shift - self.origin
        return np.concatenate([intercept[:, :, None], coef * self.spread], axis=2)

    def correlations(self, columns: IntArray) -> FloatArray:
        """Those of a few columns with every column."""
        design, shares = self.design(np.float64), self.shares
        block = design.block(columns, slice(None))
        return design.gradient(((block - (block @ shares)[:, None]) * shares)[:, None])

    def relative_spreads(self, shares: FloatArray) -> FloatArray:
        """Each column's spread in each set of rows, over its spread in all rows."""
        shares = shares / shares.sum(axis=1, keepdims=True)
        if is_sparse(self.z):
            design = self.design(np.float64)
            matrix = design.take(np.arange(design.width)).matrix
            first, second = (matrix @ shares.T).T[:, 1:], (matrix.power(2) @ shares.T).T[:, 1:]
        else:
            first, second = np.zeros((2, len(shares), len(self.shift)))
            for rows in row_blocks(*self.z.shape):
                block = self.z[rows] - self.shift
                first += shares[:, rows] @ block
                second += shares[:, rows] @ np.square(block, out=block)
            first, second = first * reciprocal(self.spread), second * reciprocal(self.spread) ** 2
        ratios = np.sqrt(np.maximum(second - first**2, 0))
        # A small difference of moments has lost its digits, and may stand for exactly 0.
        for ratio, share, size in zip(ratios, shares, second, strict=True):
            if len(unsure := np.flatnonzero((ratio**2 < 1e-6 * size) & (self.spread > 0))):
                ratio[unsure] = mean_and_spread(self.z[:, unsure], share)[1] / self.spread[unsure]
        return ratios
