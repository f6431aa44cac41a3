"""Newton steps under any penalty, by coordinate descent."""

from functools import cached_property

import numpy as np

from tikhon.families.linear.solvers import descent
from tikhon.families.linear.solvers.compiled_penalty import Groups, compiled, penalties
from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper
from tikhon.families.linear.solvers.precision import unconverged
from tikhon.families.linear.solvers.quadratic import GRAM, Columns, Quadratic, columns_of
from tikhon.plain import FloatArray

_STALE = 0.2  # A shared Hessian is renewed once the rows' own have moved by this fraction.
_PATIENCE = 8  # Fits that are still unsolved after so many steps with it get their own.
_INNER_STEPS = 12  # An expansion that takes more Newton steps is better renewed than solved.


class ProximalStepper(Stepper):
    @cached_property
    def groups(self) -> Groups:
        return compiled(self.penalty)

    def penalties(self, batch: Batch) -> FloatArray:
        return penalties(self.groups, batch.scales, batch.beta)

    def descend(self, q: Quadratic, batch: Batch, tols: FloatArray) -> FloatArray:
        beta, limit = batch.beta.copy(), descent.MAX_SWEEPS if self.in_one_step else _INNER_STEPS
        fits = batch.alphas, batch.scales, beta, batch.lipschitz_factors, tols
        if not descent.solve_batch(q, self.groups, *fits, limit) and self.in_one_step:
            unconverged()
        return beta


class OnColumns(ProximalStepper):
    """glmnet's naive updates. They form no Hessian, so they suit wide or sparse data."""

    @property
    def in_one_step(self) -> bool:  # type: ignore[override]
        return self.datafit.loss.quadratic

    @cached_property
    def columns(self) -> Columns:
        return columns_of(self.design.take(np.arange(self.design.width)).matrix)

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        coupled = np.zeros(local.coupling.shape[::2], local.gradient.dtype)
        parts = local.gradient.copy(), local.hessian, local.coupling, coupled
        return self.descend(Quadratic(self.columns, self.design.width, *parts), batch, tols)


class OnSharedHessian(ProximalStepper):
    """glmnet's covariance updates. With many rows per coefficient, one Hessian serves all folds
    and nearby alphas. The gradients are exact, so the answer is too."""

    gram: FloatArray
    hessian: FloatArray | None = None

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        gradients = np.ascontiguousarray(self.design.gradient(local.gradient))[:, None]
        if n_iter < _PATIENCE:
            hessian, coupling = self.mean_hessian(batch, local)
            if n_iter == _PATIENCE // 2 or (not n_iter and self._stale(hessian)):
                self.hessian, self.gram = hessian, self._gram(hessian, coupling)
            return self.descend(self._quadratic(self.gram, gradients), batch, tols)
        steps = []
        for m in range(len(gradients)):
            q = self._quadratic(self._gram(local.hessian[m], local.coupling[m]), gradients[[m]])
            steps.append(self.descend(q, batch.take([m]), tols[[m]]))
        return np.concatenate(steps)

    def _stale(self, hessian: FloatArray) -> bool:
        return self.hessian is None or np.abs(hessian - self.hessian).sum() > _STALE * hessian.sum()

    def _gram(self, hessian: FloatArray, coupling: FloatArray) -> FloatArray:
        every = np.arange(len(self.penalty.factors))
        gram = self.design.gram(every, hessian, coupling).astype(self.design.dtype)
        # Rounding must not leave a direction of negative curvature.
        gram[every, every] *= 1 + 32 * np.finfo(gram.dtype).eps
        return gram

    def _quadratic(self, gram: FloatArray, gradients: FloatArray) -> Quadratic:
        columns, none = Columns(GRAM, gram), gradients[:, :, :0].copy()
        return Quadratic(columns, self.design.width, gradients, none, none, none[:, 0])
