"""Penalized least squares along a path, from the moments of the rows alone."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.families.linear.path import PenalizedDesign
from tikhon.families.linear.solvers import descent, precision
from tikhon.families.linear.solvers.compiled_penalty import compiled
from tikhon.families.linear.solvers.precision import DOUBLE, FINAL, QUICK, TIGHT, Precision
from tikhon.families.linear.solvers.quadratic import GRAM, Columns
from tikhon.families.linear.solvers.standardized import column_units
from tikhon.families.linear.solvers.warm_starts import Fits, alpha_grid
from tikhon.numerics.jit import jit
from tikhon.numerics.moments import Moments
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import FloatArray, IntArray

_FEW_COLUMNS = 64  # Up to this many, a tight tolerance costs next to nothing.
_TALL = QUICK._replace(inner=2e-6)  # With more rows than columns, the held-out error settles early.
_FROM_FIRST = descent.WarmStarts(np.zeros(1, np.intp), np.zeros(1, np.intp), np.zeros(1))
_MAX_EXTRAPOLATION = 1.5  # In lengths of the last step. Further on, the path has likely turned.


class GramPath:
    """Only a Gram matrix is kept, so ``read`` is called again if another precision is needed.

    Several targets share their columns: the coefficients of one lie side by side, in one group.
    """

    def __init__(self, read: Callable[[], Moments], terms: PenalizedDesign) -> None:
        sums, width = read(), len(terms.factors)
        self.read, self.intercept, self.targets = read, terms.intercept, len(sums.mean) - width
        spread = column_units(sums.mean[:width], sums.spread[:width], terms.intercept)
        self.penalty, self.scales = terms.for_solver(spread, self.targets)
        self.groups, self.inverse_spread = compiled(self.penalty), reciprocal(spread)
        products = self._products(sums)
        self.mean = sums.mean * terms.intercept
        self.xty = (products[:width, width:] * self.inverse_spread[:, None]).ravel() / sums.weight
        self.yty = float(products.diagonal()[width:].sum() / sums.weight)
        self.grams: dict[Any, FloatArray] = {}
        self.alphas = np.array([np.inf])
        self.betas: FloatArray = np.zeros((1, len(self.xty)))
        few, stride = width <= _FEW_COLUMNS or not terms.intercept, width // _FEW_COLUMNS
        self.tight = few or precision.collinear(self.gram(np.float32, sums)[::stride])
        has_start = not terms.factors.all() or self.penalty.forced.any()
        if self.tight or has_start:
            self.gram(np.float64, sums)
        if has_start:
            free = self.scales * (self.penalty.factors == 0)
            self.betas = self._solve(np.zeros(1), self.betas, _FROM_FIRST, FINAL, free)[1:]

    def _products(self, sums: Moments) -> FloatArray:
        if self.intercept:
            return sums.cross
        return sums.cross + sums.weight * np.outer(sums.mean, sums.mean)

    def gram(self, dtype: Any = np.float64, sums: Moments | None = None) -> FloatArray:
        """The columns' correlations, taken about zero if there is no intercept."""
        if dtype not in self.grams:
            sums = sums or self.read()
            gram = self.grams[dtype] = np.empty((len(self.inverse_spread),) * 2, dtype)
            _scale_both_ways(self._products(sums), self.inverse_spread / np.sqrt(sums.weight), gram)
        return self.grams[dtype]

    def gram_of(self, columns: IntArray) -> FloatArray:
        return self.gram()[np.ix_(columns, columns)]

    @cached_property
    def alpha_max(self) -> float:
        start = self.betas[0].reshape(-1, self.targets)
        explained = (self.gram() @ start).ravel() if start.any() else 0
        norms = self.penalty.group_norms(self.penalty.unblocked(explained - self.xty), self.scales)
        return self.penalty.alpha_max(norms, self.scales, 1)

    def fits(self, alphas: FloatArray) -> Fits:
        return self._unstandardize(self._at(alphas))

    def final(self, alpha: float) -> Fits:
        alphas = np.array([alpha])
        return self._unstandardize(self._solve(alphas, self._at(alphas), _FROM_FIRST, FINAL)[1:])

    def _at(self, alphas: FloatArray) -> FloatArray:
        rows = self._rows(alphas)
        if len(fresh := alphas[self.alphas[rows] != alphas]):
            self._extend(fresh if (fresh[1:] < fresh[:-1]).all() else np.unique(fresh)[::-1])
            rows = self._rows(alphas)
        return self.betas[rows]

    def _rows(self, alphas: FloatArray) -> IntArray:
        """For each alpha, the row of the least known one that is no less. They are kept falling."""
        return (-self.alphas).searchsorted(-alphas, side="right") - 1

    def _extend(self, fresh: FloatArray) -> None:
        if not self.penalty.base.convex:
            grid = alpha_grid(self.alpha_max, fresh[-1])
            fresh = np.setdiff1d(np.append(fresh, grid), self.alphas)[::-1]
        if self.tight:
            return self._add(fresh, TIGHT)
        if self.penalty.base.convex and len(self.alphas) == 1:
            # Coming down in steps keeps few coefficients moving, which beats one leap.
            fresh = np.append(alpha_grid(self.alpha_max, fresh[0] * 2)[4:48:4], fresh)
        single = QUICK.suits(fresh, self.alpha_max, self.yty)
        self._add(fresh[single], _TALL)
        return self._add(fresh[~single], DOUBLE)

    def _add(self, fresh: FloatArray, tols: Precision) -> None:
        if not len(fresh):
            return
        alphas = np.concatenate([self.alphas, fresh])
        order = np.argsort(-alphas, kind="stable")
        places = np.flatnonzero(order >= len(self.alphas))
        near, far = order[places - 1], order[np.maximum(places - 2, 0)]
        beyond = np.zeros(len(fresh))
        if self.penalty.base.convex:
            # A lasso's path is made of straight pieces.
            line = far > 0
            gaps = alphas[near[line]] - fresh[line], alphas[far[line]] - alphas[near[line]]
            beyond[line] = np.minimum(gaps[0] / gaps[1], _MAX_EXTRAPOLATION)
        else:
            grid = order[np.isin(alphas[order], [np.inf, *alpha_grid(self.alpha_max, 0)])]
            near = grid[np.searchsorted(-alphas[grid], -fresh) - 1]
        betas = self._solve(fresh, self.betas, descent.WarmStarts(near, far, beyond), tols)
        self.alphas, self.betas = alphas[order], betas[order]

    def _solve(
        self,
        alphas: FloatArray,
        known: FloatArray,
        starts: descent.WarmStarts,
        tols: Precision,
        scales: FloatArray | None = None,
    ) -> FloatArray:
        betas = np.concatenate([known, np.empty((len(alphas), len(self.xty)))])
        columns = Columns(GRAM, self.gram(tols.dtype), targets=self.targets)
        scales = self.scales if scales is None else scales
        problem = columns, self.groups, self.xty, self.yty, scales
        if not descent.solve_path(*problem, np.array(alphas), betas, starts, tols.inner):
            precision.unconverged()
        return betas

    def _unstandardize(self, betas: FloatArray) -> Fits:
        width = len(self.inverse_spread)
        coef = betas * np.repeat(self.inverse_spread, self.targets)
        if bounds := self.penalty.bounds:
            coef = bounds.exactly(betas, coef)
        coef = coef.reshape(len(betas), width, self.targets)
        intercept = self.mean[width:] - np.einsum("kjt,j->kt", coef, self.mean[:width])
        return Fits(np.arange(width), coef.swapaxes(0, 1), intercept)


@jit
def _scale_both_ways(matrix: FloatArray, by: FloatArray, out: FloatArray) -> None:
    for i in range(len(by)):
        for j in range(len(by)):
            out[i, j] = matrix[i, j] * (by[i] * by[j])
