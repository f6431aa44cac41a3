"""Newton steps for Cox's partial likelihood, whose Hessian in the links is not diagonal.

Its diagonal bound makes a fit crawl where a column goes with time or with the strata. But the
Hessian times a vector takes one pass over the rows, so these steps use the Hessian itself.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.families.linear.solvers.glm_path import GlmPaths, Solution
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.newton import Batch, Datafit, Derivatives, Stepper
from tikhon.families.linear.solvers.precision import DOUBLE, QUICK, Precision
from tikhon.families.linear.solvers.proximal_steps import OnSharedHessian
from tikhon.families.linear.solvers.ridge_steps import ByConjugateGradients
from tikhon.families.linear.solvers.standardized import Standardized
from tikhon.numerics.risk_sets import Likelihood, RiskSets
from tikhon.plain import BoolArray, FloatArray, IntArray

_BLOCK_VALUES = 2**20
# Up to so many columns a Hessian costs next to nothing, and beyond the second count too much.
_FEW_COLUMNS, _MOST_COLUMNS = 32, 1000
# One Hessian serves all folds if they have so many events for each column.
_EVENTS_PER_COLUMN = 3
# Fits that are still unsolved after so many steps with a shared Hessian get their own.
_PATIENCE = 8
# A shared Hessian serves until the expected events have moved by this fraction.
_STALE, _KEPT = 0.3, 4


@dataclass(frozen=True, eq=False)
class CoxDatafit(Datafit):
    """A step's loss and then its derivatives are asked for, so the last pass is kept. Each solver
    has its own."""

    sets: RiskSets
    _last: list[tuple[FloatArray, FloatArray, Likelihood]] = field(default_factory=list)

    def at(self, link: FloatArray, row_weights: FloatArray) -> Likelihood:
        for old_link, old_weights, local in self._last:
            if np.array_equal(old_link, link) and np.array_equal(old_weights, row_weights):
                return local
        local = self.sets.at(row_weights, self._shifted(link[:, 0]))
        self._last[:] = [(link.copy(), row_weights, local)]
        return local

    def mean_loss(self, link: FloatArray, row_weights: FloatArray) -> FloatArray:
        return self.at(link, row_weights).losses

    def derivatives(self, link: FloatArray, row_weights: FloatArray) -> Derivatives:
        """With the diagonal bound for a hessian."""
        local = self.at(link, row_weights)
        rows = (part[:, None].astype(link.dtype) for part in (local.gradient, local.expected))
        return Derivatives(link, next(rows), next(rows), np.empty((len(link), 1, 0), link.dtype))


def information(design: Standardized, local: Likelihood, active: IntArray) -> FloatArray:
    """A single fit's Hessian in some coefficients."""
    if 2 * len(active) < design.width:
        columns = np.union1d(0, active)
        design, active = design.take(columns), np.searchsorted(columns, active)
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


class OnInformation(OnSharedHessian):
    """Coordinate descent on the Hessian: a shared one while that makes headway.

    A path passes each alpha twice, with its anchors and between them, so a few are ``kept``.
    """

    datafit: CoxDatafit

    @cached_property
    def kept(self) -> deque[tuple[FloatArray, FloatArray]]:
        """The rows' expected events, and the Hessian there."""
        return deque(maxlen=_KEPT)

    def _shared(self, batch: Batch, link: FloatArray, renew: bool) -> FloatArray:
        mean = self.datafit.at(link.mean(axis=0)[None], batch.row_weights.mean(axis=0)[None])
        gaps = [np.abs(mean.expected - expected).sum() for expected, _ in self.kept]
        if not renew and min(gaps, default=np.inf) <= _STALE * mean.expected.sum():
            return self.kept[int(np.argmin(gaps))][1]
        self.kept.append((mean.expected, _definite(self.design, mean)))
        return self.kept[-1][1]

    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        gradients = np.ascontiguousarray(self.design.gradient(local.gradient))[:, None]
        # A lone fit may be the final one, which only its own Hessian brings to full precision.
        lone = len(gradients) == 1 and self.design.dtype == np.float64
        if n_iter < _PATIENCE and not lone:
            if n_iter in (0, _PATIENCE // 2):
                self.gram = self._shared(batch, local.link, renew=n_iter > 0)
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

    def _flops(self, fits: int) -> tuple[float, float]:
        """Without many events for each column, each fold's Hessian is too much its own for a shared
        factorization to help."""
        iteration, factor = super()._flops(fits)
        few = self.datafit.y.sum() < _EVENTS_PER_COLUMN * self.design.width
        return iteration, np.inf if few else factor

    def _times_hessian(self, local: Derivatives, direction: FloatArray) -> FloatArray:
        products = self.likelihood.times_hessian(self.design.link(direction)[:, 0])
        return self.design.gradient(products[:, None].astype(self.design.dtype, copy=False))


class CoxPaths(GlmPaths):
    datafit: CoxDatafit

    def __init__(self, problem: GlmProblem, row_weights: FloatArray, scales: FloatArray) -> None:
        super().__init__(problem, row_weights, scales)
        self.datafit = replace(self.datafit, _last=[])
        self._whole_steppers: dict[Any, Stepper] = {}
        # With few events for its columns, even a small problem is dear to solve tightly.
        self.wide = len(self.all_columns) > _FEW_COLUMNS and not self._suits_gram(self.all_columns)
        self.screens = self.screens or (self.has_l1 and self.wide)

    def links(self, alphas: FloatArray, index: int) -> FloatArray:
        """One set's fits in all rows, up to a constant, and as precise as they were solved."""
        solutions = self._at(alphas)
        used = np.unique(np.concatenate([one.columns for one in solutions]))
        design = self.problem.design(self._precision(alphas.min()).dtype)
        if 2 * len(used) > design.width:
            used = self.all_columns
        beta = np.zeros((len(alphas), len(used)))
        for row, one in zip(beta, solutions, strict=True):
            row[np.searchsorted(used, one.columns)] = one.beta[index, 0]
        return (design if used is self.all_columns else design.take(used)).link(beta)[:, 0]

    def _solve_with_kkt(
        self, alpha: float, start: Solution, allowed: BoolArray | None, precision: Precision
    ) -> Solution:
        # An anchor that was solved in all columns does not say which are near the model.
        if allowed is not None and len(self.row_weights) == 1 and allowed.all():
            allowed = self._active(start) | (self.penalty.factors == 0)
        return super()._solve_with_kkt(alpha, start, allowed, precision)

    def _working_set(self, allowed: BoolArray | None) -> tuple[IntArray, BoolArray | None]:
        """A lone fit makes a Hessian at each step, so it takes no more columns than it needs."""
        if allowed is not None and len(self.row_weights) == 1:
            return np.flatnonzero(allowed[0]), allowed
        return super()._working_set(allowed)

    def _stepper_for(self, columns: IntArray, dtype: Any) -> Stepper:
        if columns is not self.all_columns:
            return super()._stepper_for(columns, dtype)
        if dtype not in self._whole_steppers:
            self._whole_steppers[dtype] = super()._stepper_for(columns, dtype)
        self._stepper = columns, self._whole_steppers[dtype]
        return self._stepper[1]

    def _stepper_type(self, columns: IntArray) -> type[Stepper]:
        if self.penalty.is_ridge and not self.penalty.bounds and len(columns) > _FEW_COLUMNS:
            return ByHessianProducts
        lone = len(self.row_weights) == 1 and self.penalty.base.convex
        suits = self._suits_gram(columns) or len(columns) <= _FEW_COLUMNS
        if suits or (lone and len(columns) <= _MOST_COLUMNS):
            return OnInformation
        return self._on_columns(columns)

    def _suits_gram(self, columns: IntArray) -> bool:
        return len(columns) <= min(self.datafit.y.sum() / _EVENTS_PER_COLUMN, _MOST_COLUMNS)

    def _precision(self, alpha: float) -> Precision:
        """The likelihood's own sums are in double precision whatever the design's is."""
        precision, alpha_max = super()._precision(alpha), self.alpha_maxes.max()
        if self.wide and not self.collinear:
            # Steps on the diagonal bound are short, so a small gain does not show that they end.
            return DOUBLE
        quick = self.has_l1 and QUICK.suits(alpha, alpha_max, self.null_loss)
        return QUICK if precision is DOUBLE and quick else precision
