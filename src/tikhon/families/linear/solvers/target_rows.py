"""Penalized least squares for many targets, on data too wide or sparse for a Gram matrix."""

from functools import cached_property

import numpy as np

from tikhon.families.linear.path import PenalizedDesign
from tikhon.families.linear.solvers import descent
from tikhon.families.linear.solvers.compiled_penalty import compiled
from tikhon.families.linear.solvers.precision import DOUBLE, FINAL, unconverged
from tikhon.families.linear.solvers.quadratic import Quadratic, columns_of
from tikhon.families.linear.solvers.standardized import standardize
from tikhon.families.linear.solvers.warm_starts import Fits, alpha_grid
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import FloatArray, IntArray, Matrix, dense


class RowsPath:
    """Gives what a ``GramPath`` does. Beta has a column's targets side by side, and the
    intercepts first."""

    def __init__(
        self,
        z: Matrix,
        y: FloatArray,
        shares: FloatArray,
        shift: FloatArray,
        spread: FloatArray,
        terms: PenalizedDesign,
    ) -> None:
        self.shares, self.intercept, self.targets = shares, terms.intercept, y.shape[1]
        self.shift, self.origin = shift, shares @ y * terms.intercept
        self.y, self.inverse_spread = np.ascontiguousarray((y - self.origin).T), reciprocal(spread)
        self.design = standardize(z, self.shift, spread, np.float64).take(np.arange(len(shift) + 1))
        self.columns = columns_of(self.design.matrix)._replace(targets=self.targets)
        penalty, scales = terms.for_solver(spread, self.targets)
        places = np.append(np.zeros(self.targets, np.intp), np.arange(len(scales)) + 1)
        penalty = penalty.with_intercept()
        self.penalty = penalty.regrouped(places, penalty.groups[places])
        self.scales, self.groups = np.append(self.intercept, scales)[places], compiled(self.penalty)
        self.null_loss = float(np.sum(self.y**2 @ shares) / 2)
        zeros, free = np.zeros(len(places)), self.scales * (self.penalty.factors == 0)
        start = self.penalty.bounds.clip(zeros) if self.penalty.bounds else zeros
        self.known = {np.inf: self._descend(0.0, start, free, FINAL.inner)}

    @cached_property
    def alpha_max(self) -> float:
        return self.penalty.alpha_max(self._gradient_norms(self.known[np.inf]), self.scales, 1)

    def gram_of(self, columns: IntArray) -> FloatArray:
        block = dense(self.design.matrix[columns + 1])
        block = block - (block @ self.shares)[:, None] * self.intercept
        return (block * self.shares) @ block.T

    def fits(self, alphas: FloatArray) -> Fits:
        # Coming down in steps keeps few coefficients moving.
        steps = alpha_grid(self.alpha_max, alphas.min())[4:48:4] if len(self.known) == 1 else ()
        for alpha in sorted({*alphas.tolist(), *steps} - self.known.keys(), reverse=True):
            start = self.known[min(above for above in self.known if above > alpha)]
            self.known[alpha] = self._solve(alpha, start, DOUBLE.inner)
        return self._unstandardize(np.array([self.known[alpha] for alpha in alphas.tolist()]))

    def final(self, alpha: float) -> Fits:
        self.fits(np.array([alpha]))
        return self._unstandardize(self._solve(alpha, self.known[alpha], FINAL.inner)[None])

    def _solve(self, alpha: float, beta: FloatArray, tolerance: float) -> FloatArray:
        """On the columns in use, with more of them until no other would enter."""
        threshold = alpha * self.penalty.factors * self.penalty.l1_strength
        allowed = (self.penalty.group_norms(beta, np.ones(1)) > 0) | (threshold == 0)
        allowed |= self._gradient_norms(beta) > threshold
        while True:
            beta = self._descend(alpha, beta, self.scales * allowed, tolerance)
            entering = (self._gradient_norms(beta) > threshold) & ~allowed
            if not entering.any():
                return beta
            allowed |= entering

    def _descend(
        self, alpha: float, start: FloatArray, scales: FloatArray, tolerance: float
    ) -> FloatArray:
        gradient, beta, none = self._row_gradients(start), start[None].copy(), np.empty((1, 1, 0))
        hessian = np.tile(self.shares, (1, self.targets, 1))
        loss = np.sum(gradient**2 / self.shares) / 2
        tols = np.array([tolerance * max(loss, 1e-5 * self.null_loss)])
        q = Quadratic(self.columns, self.design.width, gradient, hessian, none, none[:, 0])
        fit = np.array([alpha]), scales[None], beta, np.ones(1), tols
        if not descent.solve_batch(q, self.groups, *fit, descent.Limits()).all():
            unconverged()
        return beta[0]

    def _row_gradients(self, beta: FloatArray) -> FloatArray:
        link = self.design.link(beta.reshape(-1, self.targets).T.reshape(1, -1))
        return (link - self.y) * self.shares

    def _gradient_norms(self, beta: FloatArray) -> FloatArray:
        gradient = self.design.gradient(self._row_gradients(beta)).reshape(self.targets, -1)
        return self.penalty.group_norms(self.penalty.unblocked(gradient.T.ravel()), self.scales)

    def _unstandardize(self, betas: FloatArray) -> Fits:
        coef = betas * np.repeat(np.append(1, self.inverse_spread), self.targets)
        if bounds := self.penalty.bounds:
            coef = bounds.exactly(betas, coef)
        coef = coef.reshape(len(betas), -1, self.targets).swapaxes(0, 1)
        used = np.flatnonzero(coef[1:].any(axis=(1, 2)))
        intercept = self.origin + coef[0] - np.tensordot(self.shift[used], coef[used + 1], 1)
        return Fits(used, coef[used + 1], intercept)
