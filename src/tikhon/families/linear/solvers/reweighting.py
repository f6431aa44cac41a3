"""Newton steps where many coefficients are in the model and the penalty is smooth in them.

Coordinate descent crawls there, and their Hessian is too large to form. So the penalty gives way to
a ridge of the same slope, which conjugate gradients solve. Sweeps in between settle which
coefficients are zero.

References
----------
Fan and Li (2001), Variable selection via nonconcave penalized likelihood and its oracle
properties, JASA 96: the local quadratic approximation.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tikhon.families.linear.solvers import descent
from tikhon.families.linear.solvers.compiled_penalty import ROUNDING, group_curvatures
from tikhon.families.linear.solvers.newton import Batch, Derivatives
from tikhon.families.linear.solvers.precision import unconverged
from tikhon.families.linear.solvers.proximal_steps import OnColumns
from tikhon.families.linear.solvers.ridge_steps import ByConjugateGradients
from tikhon.families.linear.solvers.warm_starts import GroupPenalty
from tikhon.numerics.scaling import reciprocal
from tikhon.penalties import Ridge
from tikhon.plain import FloatArray

_SWEEPS, _MAX_HALVINGS = 7, 8  # Without a kink at zero there is little to settle: one sweep does.
# Of a ridge through the same slope. A weight on its way to zero would overshoot with less.
_LEAST_CURVATURE = 0.25
# A quadratic is solved to the end. Any other loss's expansion is better renewed.
_CYCLES, _MAX_CYCLES = 4, 2000
_FEW_SMOOTH = 100  # Up to this many, descent's own Newton steps are cheap.


def suits_reweighting(penalty: GroupPenalty) -> bool:
    sizes = np.diff(penalty.group_ptr)
    smooth = int(sizes[sizes > bool(penalty.l1_strength)].sum())
    return penalty.base.convex and not penalty.bounds and smooth > _FEW_SMOOTH


class _OwnRidges(ByConjugateGradients):
    """Each fit and each output has its own, so they can't share a factorization."""

    def _flops(self, fits: int) -> tuple[float, float]:
        return 0.0, np.inf

    def _precondition(self, residual: FloatArray, diagonal: FloatArray) -> FloatArray:
        return residual / diagonal

    def _diagonal(self, local: Derivatives) -> FloatArray:
        """On wide data, all but a few directions have only the ridge's curvature."""
        wide = self.design.width > 2 * self.design.rows
        return super()._diagonal(local) * np.where(wide & (self.penalty.factors > 0), 1e-6, 1)


class ByReweighting(OnColumns):
    @cached_property
    def _ridges(self) -> _OwnRidges:
        ridge = replace(self.penalty, base=Ridge(), factors=1.0 * (self.penalty.factors > 0))
        return _OwnRidges(self.design, self.datafit, ridge)

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        beta, left = batch.beta.copy(), np.arange(len(tols))
        limits = descent.Limits(sweeps=_SWEEPS if self.penalty.l1_strength else 1)
        for _ in range(_MAX_CYCLES if self.in_one_step else _CYCLES):
            q, swept = self.quadratic(local), batch.beta.copy()
            fits = batch.alphas, batch.scales, swept, batch.lipschitz_factors, tols[left]
            unsolved = ~descent.solve_batch(q, self.groups, *fits, limits)
            beta[left] = swept
            if not len(left := left[unsolved]):
                return beta
            gradient = (
                q.gradient - q.coupling * q.coupled[:, None] if q.coupled.size else q.gradient
            )
            local = Derivatives(*(part[unsolved] for part in local._replace(gradient=gradient)))
            batch, local = self._newton(
                batch._replace(beta=swept).take(unsolved), local, tols[left]
            )
            beta[left] = batch.beta
        if self.in_one_step:
            unconverged()
        return beta

    def _newton(
        self, batch: Batch, local: Derivatives, tols: FloatArray
    ) -> tuple[Batch, Derivatives]:
        """The fits and the expansion after a step that is halved until it goes downhill."""
        ridged = self._as_ridge(batch)
        step = self._ridges.step(ridged, local, tols, 0) - ridged.beta
        change = self.design.link(step)
        product, lengths = local.times_hessian(change), np.ones((len(step), 1))
        slope, curvature = (np.vecdot(change, v).sum(axis=1) for v in (local.gradient, product))
        before = self.penalties(batch)
        for _ in range(_MAX_HALVINGS):
            after = self.penalties(batch._replace(beta=batch.beta + lengths * step))
            rise = lengths[:, 0] * (slope + lengths[:, 0] * curvature / 2)
            falls = rise + batch.alphas * (after - before) <= ROUNDING * batch.alphas * before
            if falls.all():
                break
            lengths[~falls] /= 2
        lengths[~falls] = 0
        gradient = local.gradient + lengths[:, None].astype(product.dtype) * product
        return batch._replace(beta=batch.beta + lengths * step), local._replace(gradient=gradient)

    def _as_ridge(self, batch: Batch) -> Batch:
        """With a ridge's scales, and the beta at which it has the penalty's slope.

        A group that is zero stays so. Any other gets the ridge that touches its penalty.
        """
        sizes, pairs = np.diff(self.penalty.group_ptr), zip(batch.scales, batch.beta, strict=True)
        _, across, along = np.stack([group_curvatures(self.groups, *pair) for pair in pairs], 1)
        smooth = (sizes == 1) & (not self.penalty.l1_strength)
        ridges = np.where(smooth, np.maximum(along, _LEAST_CURVATURE * across), across)
        roots, ratios = np.repeat([np.sqrt(ridges), across * reciprocal(ridges)], sizes, axis=2)
        scales = batch.scales * np.where(self.penalty.factors > 0, roots, 1)
        return batch._replace(scales=scales, beta=batch.beta * ratios)
