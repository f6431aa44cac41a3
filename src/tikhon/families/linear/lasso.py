"""Squared loss with the lasso or any other penalty, on tall data: the rows are read once.

References
----------
Tibshirani (1996), Regression shrinkage and selection via the lasso.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from tikhon.contracts import Split, Validation
from tikhon.families.linear.glm import GlmPath
from tikhon.families.linear.iterative import IterativePath, SeparateFolds
from tikhon.families.linear.path import SummedLinear
from tikhon.families.linear.smooth import SmoothBase
from tikhon.families.linear.solvers.gram_path import GramPath
from tikhon.families.linear.solvers.influence import PenalizedHessian
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.families.shared.fold_moments import LEAST_ERROR_SHARE, FoldMoments, MomentValidation
from tikhon.numerics.moments import Moments, moments
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix, is_sparse

# The folds' Gram matrices are kept between rounds of a search up to this many numbers.
_KEPT_VALUES = 2**27
# Up to this many columns, every fold's own moments are small whatever the rows.
_NARROW = 128
# Subtraction that leaves less than this share of a column's squares has lost too many digits.
_LEAST_REMAINDER = 1e-3


class GramBase(SmoothBase):
    @cached_property
    def solver(self) -> GramPath:
        return GramPath(lambda: self.moments, self.terms)

    @property
    def alpha_max(self) -> float:
        return self.solver.alpha_max

    def fits(self, alphas: FloatArray) -> Fits:
        return self.solver.fits(alphas)

    def solve_finally(self, alpha: float) -> Fits:
        return self.solver.final(alpha)

    def gram_with_intercept(self, active: IntArray, shift: FloatArray) -> FloatArray:
        """The loss's Hessian, if ``shift`` is what standardizing subtracts from the columns."""
        if not self.terms.intercept:
            return self.solver.gram_of(active - 1)
        used = active[1:] - 1
        means = np.append(1, ((self.scaling[0] - shift) * self.solver.inverse_spread)[used])
        hessian = np.outer(means, means)
        hessian[1:, 1:] += self.solver.gram_of(used)
        return hessian


class SummedLasso(GramBase, SummedLinear):
    def solve(self, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        fits = self.fits(knobs["alpha"])
        return self.per_link(fits.coef), self.per_link(fits.intercept)

    def with_intercept(self) -> Self:
        return type(self)(self.family, replace(self.terms, intercept=True), self.sums, self.count)

    def known_hessian(self, active: IntArray) -> FloatArray:
        return self.gram_with_intercept(active, self.scaling[0])

    def hessian(self, alpha: float) -> PenalizedHessian:
        weights = np.append(0, self.fit_at(alpha).coef[:, 0, 0] * self.scaling[1])
        penalty = self.penalty_with_intercept
        return PenalizedHessian(penalty, self.scales(), weights, alpha, self.known_hessian)


class MomentsPath(GramBase, IterativePath):
    def reads_moments(self) -> bool:
        return True

    def train(self, knobs: Knobs) -> FloatArray:
        fits = self.fits(knobs["alpha"])
        errors = self.moments.squared_error(fits.coef, fits.intercept)
        totals = self.moments.cross.diagonal()[len(self.terms.factors) :]
        if (errors < LEAST_ERROR_SHARE * totals).any():
            return super().train(knobs)
        return self.per_link(errors) / len(self.sample)

    def validation(self, splits: Sequence[Split]) -> Validation:
        if self.terms.design.depends_on_rows:
            return SeparateFolds(self, splits)
        self.folds = LassoValidation(self, splits)
        return self.folds


class LassoPath(MomentsPath, GlmPath):
    def known_hessian(self, active: IntArray) -> FloatArray:
        return self.gram_with_intercept(active, self.problem.shift)


class LassoValidation(MomentValidation):
    path: MomentsPath

    def __init__(self, path: MomentsPath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits, path.z)
        self.solvers: dict[int, GramPath] = {}

    @cached_property
    def moments(self) -> FoldMoments:
        rows, width = self.z.shape
        square = width > _NARROW and 3 * len(self.splits) * width > rows
        kind = MomentsByDifference if square else FoldMoments
        return kind(self.z, self.sample.y, self.sample.weights, self.splits)

    def solve(self, split: int, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        read = partial(self.moments.train, split)
        if not (solver := self.solvers.get(split)):
            solver = GramPath(read, self.path.terms_in(self.splits[split].train))
        if self.moments.small:
            self.solvers[split] = solver
        fits = solver.fits(knobs["alpha"])
        return fits.coef, fits.intercept


class MomentsByDifference(FoldMoments):
    """Training moments as the whole less the other rows, where keeping every fold's own would
    take more memory than the data."""

    def __init__(
        self, z: Matrix, y: FloatArray, weights: FloatArray, splits: Sequence[Split]
    ) -> None:
        self.z, self.y, self.weights, self.splits, self.cells = z, y, weights, splits, []
        self.small = len(splits) * z.shape[1] ** 2 <= _KEPT_VALUES
        self.total = moments(z, y, weights)

    def whole(self) -> Moments:
        return self.total

    def train(self, split: int) -> Moments:
        rows, total = self.splits[split].train, self.total
        others = np.flatnonzero(np.bincount(rows, minlength=len(self.y)) == 0)
        if len(rows) + len(others) > len(self.y) or len(others) > len(rows) or is_sparse(self.z):
            return super().train(split)
        block = np.column_stack([self.z[others], self.y[others]]) - total.mean
        weights = self.weights[others]
        weight = total.weight - weights.sum()
        shift = -(weights @ block) / weight
        block = np.vstack([block * np.sqrt(weights)[:, None], shift * np.sqrt(weight)])
        cross = block.T @ block
        np.subtract(total.cross, cross, out=cross)
        if (cross.diagonal() < _LEAST_REMAINDER * total.cross.diagonal()).any():
            return super().train(split)
        return Moments(weight, total.mean + shift, cross)
