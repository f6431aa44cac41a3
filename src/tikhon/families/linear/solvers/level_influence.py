"""How a fit with many levels moves with its rows, without a Hessian that is dense in them."""

from functools import cached_property

import numpy as np
from scipy import sparse

from tikhon.families.linear.solvers.elimination import LEAST_RIDGE, Eliminated, Partitioned
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.influence import Influence
from tikhon.families.linear.solvers.standardized import Stored
from tikhon.families.linear.solvers.warm_starts import Fits, GroupPenalty
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix


class LevelInfluence(Influence):
    """Of the categories whose columns are the ``spans``, that with most levels in use is
    eliminated. A penalty on a group's norm adds one direction to a ridge, by Woodbury's identity.
    """

    def __init__(
        self,
        problem: GlmProblem,
        row_weights: FloatArray,
        scales: FloatArray,
        alpha: float,
        fit: Fits,
        spans: list[IntArray],
        information: FloatArray | None = None,
    ) -> None:
        self.spans, self._arguments = spans, (problem, row_weights, scales, alpha, fit)
        super().__init__(*self._arguments, information=information)

    def _factorize(self, penalty: GroupPenalty, scales: FloatArray, alpha: float) -> None:
        design, outputs = self.problem.design(np.float64), self.problem.datafit.loss.outputs
        assert isinstance(design, Stored)
        used, ridge, radial, bends = _curvature(penalty, scales, self.beta)
        self.active, self.used = np.flatnonzero(used), used.reshape(outputs, -1)
        hessian, coupling = self._row_hessians()
        self.gram = design.sparse_gram(self.used, hessian, coupling)
        owns = [np.add.outer(span, design.width * np.arange(outputs)) for span in self.spans]
        # Under a ridge, the model's bands rely on its being the first.
        own = owns[0] if penalty.is_ridge else max(owns, key=lambda own: used[own].sum())
        diagonal = self.gram.diagonal()
        parts = Partitioned(self.gram, own, np.setdiff1d(self.active, own))
        ridge = np.where(diagonal > 0, alpha * ridge, 1)
        self.inverse = Eliminated(parts, ridge, LEAST_RIDGE * diagonal)
        if outputs == 1:
            self.inverse.resolve(design.by_row, hessian[0])
        bent = np.flatnonzero(alpha * bends)
        radial = radial[:, bent].toarray()
        self.bent = self.inverse.solve(radial)
        self.mixing = np.linalg.pinv(np.diag(1 / (alpha * bends[bent])) + radial.T @ self.bent)

    def dof(self, squared: bool = False) -> float:
        if squared and self.mixing.size:
            return self._dense.dof(squared)
        taken = np.vdot(self.mixing, self.bent.T @ (self.gram @ self.bent))
        return self.inverse.dof(squared) - float(taken)

    @cached_property
    def _dense(self) -> Influence:
        return Influence(*self._arguments)

    def _solve(self, gradient: FloatArray) -> FloatArray:
        whole = np.zeros((len(self.beta), 1))
        whole[self.active, 0] = gradient
        solved = self.inverse.solve(whole) - self.bent @ (self.mixing @ (self.bent.T @ whole))
        return solved[self.active, 0]

    def _variances(self) -> FloatArray:
        design = self.problem.design(np.float64)
        rows, outputs = design.take(np.arange(design.width)).by_row, np.eye(len(self.used))
        designs = [
            sparse.kron(output[None], rows * used, format="csr")
            for output, used in zip(outputs, self.used, strict=True)
        ]
        bent = np.stack([one @ self.bent for one in designs], axis=1)
        return self.inverse.variances(designs) - bent @ self.mixing @ bent.swapaxes(1, 2)


def _curvature(
    penalty: GroupPenalty, scales: FloatArray, beta: FloatArray
) -> tuple[BoolArray, FloatArray, Matrix, FloatArray]:
    """The coefficients that are free to move, and the penalty's Hessian in them: a diagonal, plus
    ``radial @ diag(bends) @ radial.T`` with a column for each group."""
    used = (scales > 0) & ~(penalty.bounds.binds(beta) if penalty.bounds else np.False_)
    if penalty.is_ridge:
        return used, penalty.factors * scales**2, sparse.csc_array((len(beta), 0)), np.zeros(0)
    from tikhon.families.linear.solvers.compiled_penalty import compiled, group_curvatures

    # An unpenalized coefficient counts even if it happens to be zero.
    marks, sizes = np.where(penalty.factors == 0, 1.0, beta), np.diff(penalty.group_ptr)
    norms, tangential, radial = group_curvatures(compiled(penalty), scales, marks)
    used &= np.repeat(norms > 0, sizes)
    lengths = np.repeat(np.where(norms > 0, norms, 1) * np.sqrt(sizes), sizes)
    cells = used * scales**2 * marks / lengths, np.arange(len(beta)), penalty.group_ptr
    diagonal = np.repeat(np.where(sizes > 1, tangential, radial), sizes) * scales**2
    return used, diagonal, sparse.csc_array(cells), (radial - tangential) * (sizes > 1)
