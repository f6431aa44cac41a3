"""How a penalized fit moves with its rows: degrees of freedom, and leaving a row out.

References
----------
Rad and Maleki (2020), A scalable estimate of the out-of-sample prediction error via approximate
leave-one-out cross-validation.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from tikhon.errors import require_memory
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.ridge_steps import inverse_root
from tikhon.families.linear.solvers.warm_starts import Fits, GroupPenalty
from tikhon.plain import FloatArray, IntArray

_LONE_LEVERAGE = 0.9  # In a small model, a row of more leverage has a column to itself.
_JITTER = 1e-11  # Lets the Hessian of dependent columns be factorized.


class PenalizedHessian:
    """The objective's Hessian at one fit, in the coefficients that are not held at zero or on
    a bound."""

    def __init__(
        self,
        penalty: GroupPenalty,
        scales: FloatArray,
        beta: FloatArray,
        alpha: float,
        loss_hessian: Callable[[IntArray], FloatArray],
    ) -> None:
        held = penalty.bounds.binds(beta) if penalty.bounds else np.zeros(len(beta), bool)
        penalty = replace(penalty, bounds=None) if penalty.bounds else penalty
        if penalty.is_ridge:
            self.active: IntArray = np.flatnonzero(scales)
            penalty_hessian = np.diag((penalty.factors * scales**2)[self.active])
        else:
            from tikhon.families.linear.solvers.compiled_penalty import compiled, penalty_expansion

            # An unpenalized coefficient counts even if it happens to be zero.
            marks = np.where(penalty.factors == 0, 1.0, beta)
            most = int(np.count_nonzero(penalty.group_norms(marks, np.ones(1))))
            require_memory(4 * most**2, f"The Hessian of {most:,} weights", "Use risk=10.")
            self.active, _, lower, _ = penalty_expansion(compiled(penalty), scales, marks, most)
            penalty_hessian = lower[:, : len(lower)] + np.tril(lower[:, : len(lower)], -1).T
        if held.any():
            free = ~held[self.active]
            self.active, penalty_hessian = self.active[free], penalty_hessian[np.ix_(free, free)]
        self.hessian = loss_hessian(self.active)
        self.root = inverse_root(self.hessian + alpha * penalty_hessian, _JITTER)

    def dof(self, squared: bool = False) -> float:
        if squared:
            return float(np.square(self.root @ self.hessian @ self.root.T).sum())
        return float(np.vdot(self.root @ self.hessian, self.root))


class Influence(PenalizedHessian):
    """How the rows bear on one fit.

    ``known`` may supply the loss's Hessian in some coefficients, to save reading the rows.
    ``information`` may take the place of the rows' weighted hessians.
    """

    def __init__(
        self,
        problem: GlmProblem,
        row_weights: FloatArray,
        scales: FloatArray,
        alpha: float,
        fit: Fits,
        known: Callable[[IntArray], FloatArray] | None = None,
        information: FloatArray | None = None,
    ) -> None:
        self.problem, self.row_weights = problem, row_weights
        self.known, self.information = known, information
        coef = fit.dense(len(problem.shift)).transpose(1, 2, 0)
        intercept = fit.intercept + coef @ problem.shift - problem.origin
        self.beta = np.column_stack([intercept[0], coef[0] * problem.spread]).ravel()
        penalty = problem.penalty.take(np.arange(len(scales)), problem.datafit.loss.outputs)
        self._factorize(penalty, np.tile(scales, problem.datafit.loss.outputs), alpha)

    def _factorize(self, penalty: GroupPenalty, scales: FloatArray, alpha: float) -> None:
        super().__init__(penalty, scales, self.beta, alpha, self.known or self._from_rows)

    @cached_property
    def link(self) -> FloatArray:
        return self.problem.design(np.float64).link(self.beta[None])

    def _row_hessians(self) -> tuple[FloatArray, FloatArray]:
        local = self.problem.datafit.derivatives(self.link, self.row_weights[None])
        return local.hessian[0] if self.information is None else self.information, local.coupling[0]

    def _from_rows(self, active: IntArray) -> FloatArray:
        return self.problem.design(np.float64).gram(active, *self._row_hessians())

    def _solve(self, gradient: FloatArray) -> FloatArray:
        return self.root @ gradient @ self.root

    def _variances(self) -> FloatArray:
        """The inverse Hessian in each row's links, shaped (rows, outputs, outputs)."""
        design, outputs = self.problem.design(np.float64), self.problem.datafit.loss.outputs
        parts = design.by_output(self.active, outputs)
        variances = np.empty((design.rows, outputs, outputs))
        for rows, block in design.blocks(self.active):
            whitened = np.stack([self.root[:, part] @ block[part] for part in parts])
            variances[rows] = np.einsum("kji,lji->ikl", whitened, whitened)
        return variances

    def leave_one_out(self) -> tuple[FloatArray, float]:
        """Each row's link after one Newton step without it, and the degrees of freedom."""
        design, outputs = self.problem.design(np.float64), self.problem.datafit.loss.outputs
        local = self.problem.datafit.derivatives(self.link, self.row_weights[None])
        variance = self._variances()
        row_hessian = local.hessian[0].T[:, :, None] * np.eye(outputs)
        gradient = local.gradient[0].T[:, :, None]
        if outputs == 1:
            hat = row_hessian * variance
            scaled_gradient = gradient / np.maximum(1 - hat, 1e-12)
        else:
            row_hessian -= np.einsum("ki,li->ikl", local.coupling[0], local.coupling[0])
            # Adding one amount to all classes has no effect, and nothing to hold it back.
            variance -= variance.mean(axis=1, keepdims=True)
            variance -= variance.mean(axis=2, keepdims=True)
            hat = row_hessian @ variance
            scaled_gradient = np.linalg.solve((1 + 1e-12) * np.eye(outputs) - hat, gradient)
        leverage = np.einsum("ikk->i", hat)
        if self.problem.penalty.l1_strength and 2 * leverage.sum() <= design.rows:
            for row in np.flatnonzero(leverage > _LONE_LEVERAGE).tolist():
                scaled_gradient[row] *= self._step_to_first_zero(row, scaled_gradient[row, :, 0])
        change = np.einsum("ikl,il->ik", variance, scaled_gradient[:, :, 0])
        return self.link[0].T + change + self.problem.origin, float(leverage.sum())

    def _step_to_first_zero(self, row: int, scaled_gradient: FloatArray) -> float:
        """The fraction of a row's Newton step that brings the first coefficient to zero.

        A row that alone supports a column has no end to its step, but the column only drops out.
        """
        design = self.problem.design(np.float64)
        outputs, columns = np.divmod(self.active, design.width)
        gradient = design.block(columns, slice(row, row + 1))[:, 0] * scaled_gradient[outputs]
        step, beta = self._solve(gradient), self.beta[self.active]
        leaving = (self.problem.penalty.factors[columns] > 0) & (step * beta < 0)
        return float((-beta[leaving] / step[leaving]).min(initial=1))
