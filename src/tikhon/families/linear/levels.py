"""Categories under a ridge-type penalty.

A ridge is a normal prior. A category's levels all get the same one, so that the fewer rows a level
has, the more it shrinks. With many levels, the rows also tell how wide that prior should be.

References
----------
DerSimonian and Laird (1986), Meta-analysis in clinical trials, Controlled Clinical Trials 7.
Ghosh, Hastie and Owen (2022), Backfitting for large scale crossed random effects regressions,
Annals of Statistics 50.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.bases.design import Design
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import FloatArray, IntArray, Matrix

# Fewer levels say little about their variance, and can do little harm.
MANY_LEVELS = 20
# A variance within a factor of two serves as well as the exact one.
_SWEEPS = 5
# A larger factor would only cost a factorization its digits.
_MAX_FACTOR = 1e6


@dataclass(frozen=True, eq=False)
class Levels:
    """Which of a design's columns are the indicators of one category."""

    design: Design

    @cached_property
    def sizes(self) -> IntArray:
        """For each column, the number of columns in its category."""
        return np.bincount(self.design.groups)[self.design.groups]

    @cached_property
    def many(self) -> list[IntArray]:
        """The columns of each category with many levels, the coarsest first."""
        groups = self.design.groups
        labels = np.unique(groups[self.sizes >= MANY_LEVELS])
        return sorted((np.flatnonzero(groups == label) for label in labels), key=len)

    @cached_property
    def blocks(self) -> list[IntArray]:
        """The other columns, and then ``many``. Each block has one prior variance."""
        return [np.flatnonzero(self.sizes < MANY_LEVELS), *self.many]

    def variances(self, spread: FloatArray) -> FloatArray:
        """For each column, the total variance of its category's indicators."""
        return np.bincount(self.design.groups, spread**2).astype(np.float64)[self.design.groups]

    def matrices(self, z: Matrix, x: FloatArray) -> list[Matrix]:
        """The blocks of the design ``z`` of the rows ``x``. Indicators are quicker when sparse."""
        from scipy.sparse import csr_array

        matrices, rows = [z[:, self.blocks[0]]], len(x)
        for columns in self.many:
            codes = x[:, self.design.sources[columns[0]]].astype(np.intp)
            matrices.append(
                csr_array((np.ones(rows), codes, np.arange(rows + 1)), (rows, len(columns)))
            )
        return matrices

    def factors_from_rows(
        self, matrices: list[Matrix], y: FloatArray, weights: FloatArray, count: float
    ) -> FloatArray:
        """Each column's multiple of the penalty. The weights stand for ``count`` observations."""
        shares, spread = weights / weights.sum(), np.zeros(len(self.sizes))
        for columns, matrix in zip(self.blocks, matrices, strict=True):
            if len(columns):
                spread[columns] = mean_and_spread(matrix, shares)[1]

        def weigh(values: FloatArray) -> FloatArray:
            return shares[:, None] * (values - shares @ values)

        return self._factors(matrices, spread, y - shares @ y, weigh, count)

    def factors_from_root(self, root: FloatArray, spread: FloatArray, count: float) -> FloatArray:
        """The same, from a root of the covariance of the columns and the targets."""
        matrices, width = [root[:, columns] for columns in self.blocks], len(self.sizes)
        return self._factors(matrices, spread[:width], root[:, width:], np.asarray, count)

    def _factors(
        self,
        matrices: list[Matrix],
        spread: FloatArray,
        y: FloatArray,
        weigh: Callable[[FloatArray], FloatArray],
        count: float,
    ) -> FloatArray:
        """The widest prior's variance over each block's own. ``a @ weigh(b)`` is a covariance."""
        factors, units = np.ones(len(spread)), reciprocal(np.sqrt(self.variances(spread)))
        y = y * reciprocal(np.sqrt(np.maximum(np.vecdot(y.T, weigh(y).T), 0)))
        blocks = {
            k: _Block(matrix, units[columns], spread[columns], y.shape[1])
            for k, (columns, matrix) in enumerate(zip(self.blocks, matrices, strict=True))
            if spread[columns].any() and y.any()
        }
        residuals = y.copy()
        for block in [*blocks.values()] * _SWEEPS:
            # This is REML's estimate of the noise, which falls as the blocks are fitted.
            noise = max(np.vdot(y, weigh(residuals)) / y.shape[1], 1e-12) / count
            spent = sum(other.dof for other in blocks.values() if other is not block)
            block.update(residuals, weigh, noise, max(1 - spent / count, 0.1))
        widest = max((block.variance for block in blocks.values()), default=1.0)
        for k in blocks.keys() - {0}:
            factors[self.blocks[k]] = min(widest / blocks[k].variance, _MAX_FACTOR)
        return factors


class _Block:
    """Random effects with one ``variance``, on columns that are multiplied by ``units``."""

    def __init__(self, matrix: Matrix, units: FloatArray, spread: FloatArray, targets: int) -> None:
        self.matrix, self.units = matrix, (units * (spread > 0))[:, None]
        self.information = (spread * units)[:, None] ** 2
        self.effects, self.variance, self.dof = np.zeros((len(units), targets)), 0.0, 0.0

    def update(
        self,
        residuals: FloatArray,
        weigh: Callable[[FloatArray], FloatArray],
        noise: float,
        left: float,
    ) -> None:
        """Estimate the variance by moments, and take a step towards the effects that it implies.

        ``noise`` is the variance of a mean of all rows, and ``left`` the share of the rows'
        freedom that the other blocks have left.
        """
        score, information = self.matrix.T @ weigh(residuals) * self.units, self.information * left
        unshrunk = self.effects + score * reciprocal(information)
        precision = information / (information * self.variance + noise)
        excess = np.mean(unshrunk**2, axis=1, keepdims=True) - noise * reciprocal(information)
        total = np.sum(precision**2)
        # A variance below its own standard error can't be told from that.
        self.variance = max(np.vdot(precision**2, excess) / total, np.sqrt(2 / total))
        ridge = noise / self.variance
        self.dof = float(np.sum(information / (information + ridge)))
        descent = score - ridge * self.effects
        direction = descent / (self.information + ridge)
        change = self.matrix @ (direction * self.units)
        curvature = np.vecdot(change.T, weigh(change).T) + ridge * np.sum(direction**2, axis=0)
        length = np.vecdot(descent.T, direction.T) * reciprocal(curvature)
        self.effects += length * direction
        residuals -= length * change
