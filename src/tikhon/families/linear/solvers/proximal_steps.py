"""Newton steps under any penalty, by coordinate descent."""

from functools import cached_property

import numpy as np

from tikhon.families.linear.solvers import descent
from tikhon.families.linear.solvers.compiled_penalty import Groups, compiled, penalties
from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper
from tikhon.families.linear.solvers.precision import unconverged
from tikhon.families.linear.solvers.quadratic import GRAM, Columns, Quadratic, columns_of
from tikhon.plain import BoolArray, FloatArray, IntArray

_STALE = 0.2  # A shared Hessian is renewed once the rows' own have moved by this fraction.
_PATIENCE = 8  # Fits that are still unsolved after so many steps with it get their own.
_NEAR = 0.5  # A fit's own Hessian takes in a coefficient with this share of the gradient to enter.
_INNER_STEPS = 12  # An expansion that takes more Newton steps is better renewed than solved.


class ProximalStepper(Stepper):
    @cached_property
    def groups(self) -> Groups:
        return compiled(self.penalty)

    def penalties(self, batch: Batch) -> FloatArray:
        return penalties(self.groups, batch.scales, batch.beta)

    def descend(self, q: Quadratic, batch: Batch, tols: FloatArray) -> FloatArray:
        beta = batch.beta.copy()
        limit = descent.Limits() if self.in_one_step else descent.Limits(newton_steps=_INNER_STEPS)
        fits = batch.alphas, batch.scales, beta, batch.lipschitz_factors, tols
        if not descent.solve_batch(q, self.groups, *fits, limit).all() and self.in_one_step:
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
        return self.descend(self.quadratic(local), batch, tols)

    def quadratic(self, local: Derivatives) -> Quadratic:
        coupled = np.zeros(local.coupling.shape[::2], local.gradient.dtype)
        parts = local.gradient.copy(), local.hessian, local.coupling, coupled
        return Quadratic(self.columns, self.design.width, *parts)


class OnSharedHessian(ProximalStepper):
    """glmnet's covariance updates. With many rows per coefficient, one Hessian serves all folds
    and nearby alphas. The gradients are exact, so the answer is too."""

    gram: FloatArray
    hessian: FloatArray | None = None
    patience, fits = _PATIENCE, 0

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        self.gradients = self.design.gradient(local.gradient)
        gradients, every = self.gradients[:, None].copy(), np.arange(len(self.penalty.factors))
        if not n_iter:
            self.fits = len(gradients)
        elif n_iter == _PATIENCE and 2 * len(gradients) > self.fits:
            # Near separation each fit's Hessian rests on a few rows, and smaller alphas are nearer.
            self.patience = 1
        if n_iter < self.patience:
            hessian, coupling = self.mean_hessian(batch, local)
            if n_iter == _PATIENCE // 2 or (not n_iter and self._stale(hessian)):
                self.hessian, self.gram = hessian, self._gram(every, hessian, coupling)
            return self.descend(self._quadratic(self.gram, gradients), batch, tols)
        steps, movable = [], self._movable(batch, self.gradients)
        for m, used in enumerate(movable):
            gram = self._gram(every[used], local.hessian[m], local.coupling[m])
            steps.append(
                self.descend(self._quadratic(gram, gradients[[m]]), batch.take([m]), tols[[m]])
            )
        return np.concatenate(steps)

    def _movable(self, batch: Batch, gradients: FloatArray) -> BoolArray:
        """The coefficients that are in the model, or whose gradients nearly let them in."""
        penalty = self.penalty
        thresholds = np.outer(batch.alphas, _NEAR * penalty.l1_strength * penalty.factors)
        near = penalty.group_norms(gradients, batch.scales) >= thresholds
        return near | (penalty.group_norms(batch.beta, np.ones(1)) > 0)

    def _stale(self, hessian: FloatArray) -> bool:
        return self.hessian is None or np.abs(hessian - self.hessian).sum() > _STALE * hessian.sum()

    def _gram(self, used: IntArray, hessian: FloatArray, coupling: FloatArray) -> FloatArray:
        """A coefficient that is not ``used`` has no curvature, and descent leaves it alone."""
        gram = np.zeros((len(self.penalty.factors),) * 2, self.design.dtype)
        gram[np.ix_(used, used)] = self.design.gram(used, hessian, coupling)
        # Rounding must not leave a direction of negative curvature.
        gram[used, used] *= 1 + 32 * np.finfo(gram.dtype).eps
        return gram

    def _quadratic(self, gram: FloatArray, gradients: FloatArray) -> Quadratic:
        columns, none = Columns(GRAM, gram), gradients[:, :, :0].copy()
        return Quadratic(columns, self.design.width, gradients, none, none, none[:, 0])
