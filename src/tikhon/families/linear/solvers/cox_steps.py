"""Newton steps for Cox's partial likelihood, whose Hessian in the links is not diagonal.

Its diagonal bound makes a fit crawl where a column goes with time or with the strata. But the
Hessian times a vector takes one pass over the rows, so these steps use the Hessian itself.
"""

from dataclasses import dataclass

import numpy as np

from tikhon.families.linear.solvers.glm_path import GlmPaths
from tikhon.families.linear.solvers.newton import Batch, Datafit, Derivatives, Stepper
from tikhon.families.linear.solvers.precision import DOUBLE, QUICK, Precision
from tikhon.families.linear.solvers.proximal_steps import OnColumns, OnSharedHessian
from tikhon.families.linear.solvers.ridge_steps import ByConjugateGradients
from tikhon.families.linear.solvers.standardized import Standardized
from tikhon.numerics.risk_sets import Likelihood, RiskSets
from tikhon.plain import FloatArray, IntArray

_BLOCK_VALUES = 2**20
# Up to so many columns a Hessian costs next to nothing, and beyond the second count too much.
_FEW_COLUMNS, _MOST_COLUMNS = 32, 1000
# One Hessian serves all folds if they have so many events for each column.
_EVENTS_PER_COLUMN = 3
# Fits that are still unsolved after so many steps with a shared Hessian get their own.
_PATIENCE = 8


@dataclass(frozen=True, eq=False)
class CoxDatafit(Datafit):
    sets: RiskSets

    def at(self, link: FloatArray, row_weights: FloatArray) -> Likelihood:
        return self.sets.at(row_weights, self._shifted(link[:, 0]))

    def mean_loss(self, link: FloatArray, row_weights: FloatArray) -> FloatArray:
        return self.sets.losses(row_weights, self._shifted(link[:, 0]))

    def derivatives(self, link: FloatArray, row_weights: FloatArray) -> Derivatives:
        """With the diagonal bound for a hessian."""
        local = self.at(link, row_weights)
        rows = (part[:, None].astype(link.dtype) for part in (local.gradient, local.expected))
        return Derivatives(link, next(rows), next(rows), np.empty((len(link), 1, 0), link.dtype))


def information(design: Standardized, local: Likelihood, active: IntArray) -> FloatArray:
    """A single fit's Hessian in some coefficients."""
    hessian, step = np.empty((len(active), len(active))), _BLOCK_VALUES // design.rows + 1
    for start in range(0, len(active), step):
        products = local.times_hessian(design.block(active[start : start + step], slice(None)))
        products = products.astype(design.dtype, copy=False)
        hessian[start : start + step] = design.gradient(products[:, None])[:, active]
    return (hessian + hessian.T) / 2


def _definite(design: Standardized, local: Likelihood) -> FloatArray:
    """With a little curvature where the likelihood is flat, as it is along the intercept."""
    hessian = information(design, local, every := np.arange(design.width))
    events = local.expected.sum()
    hessian[every, every] += max(100 * float(np.finfo(design.dtype).eps), 1e-12) * events
    hessian[0, 0] += events
    return hessian.astype(design.dtype)


def _mean_fit(datafit: CoxDatafit, batch: Batch, link: FloatArray) -> Likelihood:
    return datafit.at(link.mean(axis=0)[None], batch.row_weights.mean(axis=0)[None])


class OnInformation(OnSharedHessian):
    """Coordinate descent on the Hessian: a shared one while that makes headway."""

    datafit: CoxDatafit

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        gradients = np.ascontiguousarray(self.design.gradient(local.gradient))[:, None]
        # A lone fit is the final one, which only its own Hessian brings to full precision.
        if len(gradients) > 1 and n_iter < _PATIENCE:
            if n_iter in (0, _PATIENCE // 2):
                mean = _mean_fit(self.datafit, batch, local.link)
                if n_iter or self._stale(mean.expected):
                    self.hessian, self.gram = mean.expected, _definite(self.design, mean)
            return self.descend(self._quadratic(self.gram, gradients), batch, tols)
        steps = []
        for m in range(len(gradients)):
            own = _definite(self.design, self.datafit.at(local.link[[m]], batch.row_weights[[m]]))
            q = self._quadratic(own, gradients[[m]])
            steps.append(self.descend(q, batch.take([m]), tols[[m]]))
        return np.concatenate(steps)


class ByHessianProducts(ByConjugateGradients):
    datafit: CoxDatafit
    likelihood: Likelihood

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        self.likelihood = self.datafit.at(local.link, batch.row_weights)
        # The likelihood is flat along the intercept, so that is held where it is.
        scales = batch.scales * (np.arange(self.design.width) > 0)
        return super().step(batch._replace(scales=scales), local, tols, n_iter)

    def _times_hessian(self, local: Derivatives, direction: FloatArray) -> FloatArray:
        products = self.likelihood.times_hessian(self.design.link(direction)[:, 0])
        return self.design.gradient(products[:, None].astype(self.design.dtype, copy=False))


class CoxPaths(GlmPaths):
    datafit: CoxDatafit

    def _stepper_type(self, columns: IntArray) -> type[Stepper]:
        if self.penalty.is_ridge and not self.penalty.bounds and len(columns) > _FEW_COLUMNS:
            return ByHessianProducts
        lone = len(self.row_weights) == 1 and self.penalty.base.convex
        suits = self._suits_gram(columns) or len(columns) <= _FEW_COLUMNS
        return OnInformation if suits or (lone and len(columns) <= _MOST_COLUMNS) else OnColumns

    def _suits_gram(self, columns: IntArray) -> bool:
        return len(columns) <= min(self.datafit.y.sum() / _EVENTS_PER_COLUMN, _MOST_COLUMNS)

    def _precision(self, alpha: float) -> Precision:
        """The likelihood's own sums are in double precision whatever the design's is."""
        precision, alpha_max = super()._precision(alpha), self.alpha_maxes.max()
        quick = self.has_l1 and QUICK.suits(alpha, alpha_max, self.null_loss)
        return QUICK if precision is DOUBLE and quick else precision
