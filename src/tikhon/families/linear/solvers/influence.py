"""How a penalized fit moves with its rows: degrees of freedom, and leaving a row out."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tikhon.errors import require_memory
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.ridge_steps import inverse_root
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.plain import FloatArray, IntArray

# A row of more leverage than this, in a model of few weights, has a column to itself.
_LONE = 0.9


class Influence:
    """The objective's Hessian at one fit, in the weights that are not held at zero.

    ``known`` may supply the loss's Hessian in some weights, to save reading the rows.
    """

    def __init__(
        self,
        problem: GlmProblem,
        shares: FloatArray,
        scales: FloatArray,
        alpha: float,
        fit: Fits,
        known: Callable[[IntArray], FloatArray] | None = None,
    ) -> None:
        self.problem, self.shares = problem, shares
        self.weights = weights = problem.weights_of(fit)[0].ravel()
        links = problem.datafit.links
        penalty, scales = (
            problem.penalty.take(np.arange(len(scales)), links),
            np.tile(scales, links),
        )
        if penalty.is_ridge:
            self.active = np.flatnonzero(scales)
            penalty_hessian = np.diag((penalty.factors * scales**2)[self.active])
        else:
            from tikhon.families.linear.solvers import descent

            # An unpenalized weight counts even if it happens to be zero.
            marks = np.where(penalty.factors == 0, 1.0, weights)
            most = int(np.count_nonzero(penalty.pulls(marks, np.ones(1))))
            require_memory(4 * most**2, f"The Hessian of {most:,} weights", "Use risk=10.")
            self.active, lower = descent.penalty_hessian(
                descent.units_of(penalty), scales, marks, most
            )
            penalty_hessian = lower + np.tril(lower, -1).T
        self.hessian = known(self.active) if known else self._from_rows()
        self.root = inverse_root(self.hessian + alpha * penalty_hessian, 1e-11)

    @cached_property
    def link(self) -> FloatArray:
        return self.problem.design(np.float64).link(self.weights[None])

    def _from_rows(self) -> FloatArray:
        local = self.problem.datafit.derivatives(self.link, self.shares[None])
        design = self.problem.design(np.float64)
        return design.hessian(self.active, local.curvature[0], local.coupling[0])

    def dof(self, squared: bool = False) -> float:
        if squared:
            return float(np.square(self.root @ self.hessian @ self.root.T).sum())
        return float(np.vdot(self.root @ self.hessian, self.root))

    def leave_one_out(self) -> tuple[FloatArray, float]:
        """Each row's links after one Newton step without it, and the degrees of freedom."""
        design, links = self.problem.design(np.float64), self.problem.datafit.links
        local = self.problem.datafit.derivatives(self.link, self.shares[None])
        parts, reach = design.by_link(self.active, links), np.empty((design.rows, links, links))
        for rows, block in design.blocks(self.active):
            whitened = np.stack([self.root[:, part] @ block[part] for part in parts])
            reach[rows] = np.einsum("kji,lji->ikl", whitened, whitened)
        bend = local.curvature[0].T[:, :, None] * np.eye(links)
        gradient = local.gradient[0].T[:, :, None]
        if links == 1:
            hat = bend * reach
            force = gradient / np.maximum(1 - hat, 1e-12)
        else:
            bend -= np.einsum("ki,li->ikl", local.coupling[0], local.coupling[0])
            # Adding one amount to all classes has no effect, and nothing to hold it back.
            reach -= reach.mean(axis=1, keepdims=True)
            reach -= reach.mean(axis=2, keepdims=True)
            hat = bend @ reach
            force = np.linalg.solve((1 + 1e-12) * np.eye(links) - hat, gradient)
        leverage = np.einsum("ikk->i", hat)
        if self.problem.penalty.l1_strength and 2 * leverage.sum() <= design.rows:
            for row in np.flatnonzero(leverage > _LONE).tolist():
                force[row] *= self._until_a_weight_leaves(row, force[row, :, 0])
        move = np.einsum("ikl,il->ik", reach, force[:, :, 0])
        return self.link[0].T + move + self.problem.origin, float(leverage.sum())

    def _until_a_weight_leaves(self, row: int, force: FloatArray) -> float:
        """The share of a row's Newton step that brings the first weight to zero.

        A row that alone supports a column has no end to its step, but the column only drops out.
        """
        design = self.problem.design(np.float64)
        links, columns = np.divmod(self.active, design.width)
        push = design.block(columns, slice(row, row + 1))[:, 0] * force[links]
        step, weights = self.root @ push @ self.root, self.weights[self.active]
        leaving = (self.problem.penalty.factors[columns] > 0) & (step * weights < 0)
        return float((-weights[leaving] / step[leaving]).min(initial=1))
