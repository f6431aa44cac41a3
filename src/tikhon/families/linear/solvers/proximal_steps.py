"""Newton steps under any penalty, by coordinate descent."""

from functools import cached_property
from typing import Any

import numpy as np

from tikhon.families.linear.solvers import descent
from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper
from tikhon.families.linear.solvers.precision import unconverged
from tikhon.plain import FloatArray, is_sparse

# A shared Hessian is renewed once the rows' curvatures have moved by this share.
_STALE = 0.2
# Fits that are still open after so many steps with it get their own.
_PATIENCE = 8
# An expansion that takes more Newton steps than this is better renewed than solved.
_INNER_STEPS = 12


class ProximalStepper(Stepper):
    @cached_property
    def units(self) -> descent.Units:
        return descent.units_of(self.penalty)

    def penalties(self, batch: Batch) -> FloatArray:
        return descent.penalties(self.units, batch.scales, batch.weights)

    def descend(self, columns: Any, local: Any, batch: Batch, tolerances: FloatArray) -> FloatArray:
        weights = batch.weights.copy()
        fits = batch.alphas, batch.scales, weights, batch.caution, tolerances
        steps = descent.MAX_SWEEPS if self.in_one_step else _INNER_STEPS
        converged = descent.descend(columns, self.units, local, *fits, self.design.width, steps)
        if self.in_one_step and not converged:
            unconverged()
        return weights


class OnColumns(ProximalStepper):
    """Descends on the columns themselves. It forms no Hessian, so it suits wide or sparse data."""

    @property
    def in_one_step(self) -> bool:  # type: ignore[override]
        return self.datafit.loss.quadratic

    @cached_property
    def columns(self) -> descent.Columns:
        matrix = self.design.take(np.arange(self.design.width)).matrix
        if not is_sparse(matrix):
            return descent.Columns(descent.DENSE, np.ascontiguousarray(matrix))
        starts, rows = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32)
        return descent.Columns(descent.SPARSE, matrix.data[None], starts, rows)

    def step(
        self, batch: Batch, link: FloatArray, local: Derivatives, tolerances: FloatArray, tries: int
    ) -> FloatArray:
        return self.descend(self.columns, (local.gradient.copy(), *local[1:]), batch, tolerances)


class OnSharedHessian(ProximalStepper):
    """With many rows per weight, one Hessian serves all folds and nearby alphas.

    The gradients are exact, so the answer is too.
    """

    hessian: FloatArray
    curvature: FloatArray | None = None

    def step(
        self, batch: Batch, link: FloatArray, local: Derivatives, tolerances: FloatArray, tries: int
    ) -> FloatArray:
        gradients = np.ascontiguousarray(self.design.gradient(local.gradient))[:, None]
        if tries < _PATIENCE:
            curvature, coupling = self.typical(batch, link)
            if tries == _PATIENCE // 2 or (
                tries < _PATIENCE // 2 and self._stale(curvature, tries)
            ):
                self.curvature, self.hessian = curvature, self._hessian(curvature, coupling)
            return self._with(self.hessian, gradients, batch, tolerances)
        steps = []
        for fit in range(len(link)):
            hessian, one = self._hessian(local.curvature[fit], local.coupling[fit]), [fit]
            steps.append(self._with(hessian, gradients[one], batch.take(one), tolerances[one]))
        return np.concatenate(steps)

    def _stale(self, curvature: FloatArray, tries: int) -> bool:
        if self.curvature is None:
            return True
        return not tries and np.abs(curvature - self.curvature).sum() > _STALE * curvature.sum()

    def _hessian(self, curvature: FloatArray, coupling: FloatArray) -> FloatArray:
        everything = np.arange(len(self.penalty.factors))
        hessian = self.design.hessian(everything, curvature, coupling).astype(self.design.dtype)
        # Rounding must not leave a direction of negative curvature.
        hessian[everything, everything] *= 1 + 32 * np.finfo(hessian.dtype).eps
        return hessian

    def _with(self, hessian: Any, gradients: Any, batch: Batch, tolerances: Any) -> FloatArray:
        unused = np.empty((len(gradients), 1, 0), hessian.dtype)
        columns = descent.Columns(descent.GRAM, hessian)
        return self.descend(columns, (gradients, unused, unused), batch, tolerances)
