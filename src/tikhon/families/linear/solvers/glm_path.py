"""Following the penalized fits of several sets of rows down a path, for any smooth loss.

Alpha falls by strides. The fit at the end of a stride, an anchor, has its KKT conditions checked
in all columns. Those in between start on the line between two anchors, and their working set is
the columns that are in or near the model at either.

References
----------
Tibshirani et al. (2012), Strong rules for discarding predictors in lasso-type problems.
"""

from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper, minimize
from tikhon.families.linear.solvers.precision import DOUBLE, FINAL, QUICK, TIGHT, Precision
from tikhon.families.linear.solvers.ridge_steps import ByConjugateGradients
from tikhon.families.linear.solvers.warm_starts import NEGLIGIBLE, Fits, alpha_grid
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import BoolArray, FloatArray, IntArray, is_sparse

_NEAR = 0.9  # A column is near the model if its gradient is this fraction of what lets it enter.
_MIN_SCREENED = 32  # With no more columns, a working set saves less than it costs.
# An anchor's alpha over the last one's: the aim, and the least. Working sets need short strides.
_STRIDES, _SCREENED_STRIDES = (0.45, 0.09), (0.7, 0.6)
# One Gram matrix serves all sets where they have rows enough to agree on it, and it is small.
_ROWS_PER_COLUMN, _MIN_GRAM_ROWS, _MAX_GRAM = 10, 1000, 1000
# Tolerances are relative to at least this much of the null loss, since a fit's own may vanish.
_FLOOR, _QUADRATIC_FLOOR = 3e-2, 1e-5
_MAX_EXTRAPOLATED = 2.5  # Over a longer fall in alpha, the last anchor is the better start.
# The links of a batch should stay in the processor's cache.
_BATCH_VALUES, _MAX_BATCH_VALUES = 2**18, 2**20


class Solution(NamedTuple):
    """``beta`` is shaped (sets, outputs, columns). An anchor that left columns out also knows,
    for each set and every column, the alpha below which that column would enter."""

    columns: IntArray
    beta: FloatArray
    entry_alphas: FloatArray = np.full((1, 1), np.inf)

    def on(self, columns: IntArray) -> FloatArray:
        """The coefficients of other columns, among which are all that are in use."""
        if columns is self.columns:
            return self.beta
        beta = np.zeros((*self.beta.shape[:2], len(columns)))
        used = self.beta.any(axis=(0, 1))
        beta[:, :, np.searchsorted(columns, self.columns[used])] = self.beta[:, :, used]
        return beta


class GlmPaths:
    """``row_weights`` has a row per set, summing to 1. The penalty is on ``scales * beta``."""

    def __init__(self, problem: GlmProblem, row_weights: FloatArray, scales: FloatArray) -> None:
        self.problem, self.row_weights, self.scales = problem, row_weights, scales
        self.penalty, self.datafit = problem.penalty, problem.datafit
        self.all_columns, self.outputs = np.arange(scales.shape[1]), self.datafit.loss.outputs
        # What follows from an L1 part takes the strongest penalty to leave coefficients at zero.
        self.has_l1 = bool(self.penalty.l1_strength) and not self.penalty.forced.any()
        self.screens = self.has_l1 and not problem.small and scales.shape[1] > _MIN_SCREENED
        self.known: dict[float, Solution] = {}
        self.anchors = [np.inf]
        self._stepper: tuple[IntArray, Stepper] | None = None

    @cached_property
    def alpha_maxes(self) -> FloatArray:
        """For each set, the alpha at which the penalized coefficients all but vanish."""
        datafit, unpenalized = self.datafit, self.penalty.factors == 0
        free = np.flatnonzero(unpenalized | self.penalty.forced)
        start = np.zeros((len(self.row_weights), self.outputs, len(free)))
        if self.problem.intercept:
            for beta, row_weights in zip(start, self.row_weights, strict=True):
                beta[:, 0] = datafit.loss.constant(datafit.y, row_weights, datafit.offset)
        design = self.problem.design(np.float64)
        link = design.take(free).link(start.reshape(len(start), -1))
        self.null_loss = float(datafit.mean_loss(link, self.row_weights).max())
        if len(free) > 1 or not datafit.loss.smooth:
            start = self._solve(free, [0.0], start[None], unpenalized[None], FINAL)[0]
            link = design.take(free).link(start.reshape(len(start), -1))
        local = self._derivatives(link)
        entry_alphas, norms = self._entry_alphas(design.gradient(local.gradient))
        self.known[np.inf] = Solution(free, start, entry_alphas)
        self.null_hessians = local.intercept_hessian().max(axis=1)
        # Columns that are not centred are alike through their means.
        self.collinear = not self.problem.intercept or (
            self.has_l1 and self.problem.collinear(np.argsort(-norms[0])[:8])
        )
        return np.array(list(map(self.penalty.alpha_max, norms, self.scales, self.null_hessians)))

    def fits(self, alphas: FloatArray, index: int) -> Fits:
        runs = []
        for _, same in groupby(self._at(alphas), lambda solution: id(solution.columns)):
            run = list(same)
            beta = np.array([solution.beta[index] for solution in run])
            used = beta.any(axis=(0, 1))
            runs.append(Solution(run[0].columns[used], beta[:, :, used]))
        columns = np.unique(np.concatenate([[0], *(run.columns for run in runs)]))
        beta = np.concatenate([run.on(columns) for run in runs])
        return self.problem.unstandardize(columns, beta)

    def final(self, alpha: float, index: int) -> Fits:
        """One set's fit, to full precision."""
        start = self._at(np.array([alpha]))[0]
        alone = type(self)(self.problem, self.row_weights[index, None], self.scales[index, None])
        alone.null_loss = self.null_loss
        start = Solution(start.columns, start.beta[index, None])
        allowed = None
        if self.screens:
            near = self._near(self._anchors_around(alpha)[0])
            allowed = alone._active(start) | near[index]
        precision = FINAL if self.collinear or self.problem.small else FINAL._replace(inner=1e-14)
        solution = alone._solve_with_kkt(alpha, start, allowed, precision)
        return self.problem.unstandardize(solution.columns, solution.beta)

    def _at(self, alphas: FloatArray) -> list[Solution]:
        alpha_max = self.alpha_maxes.max()
        if fresh := sorted(set(alphas.tolist()) - self.known.keys(), reverse=True):
            if self.penalty.base.convex:
                self._add_anchors(fresh, alpha_max)
                self._interpolate([alpha for alpha in fresh if alpha not in self.known])
            else:
                self._continuation(fresh, alpha_max)
        return [self.known[alpha] for alpha in alphas.tolist()]

    def _continuation(self, fresh: list[float], alpha_max: float) -> None:
        grid = alpha_grid(alpha_max, fresh[-1]).tolist()
        for alpha in sorted({*fresh, *grid} - self.known.keys(), reverse=True):
            start = self.known[min((above for above in grid if above > alpha), default=np.inf)]
            self.known[alpha] = self._solve_with_kkt(alpha, start, None, self._precision(alpha))

    def _add_anchors(self, fresh: list[float], alpha_max: float) -> None:
        stride, min_ratio = _SCREENED_STRIDES if self.screens else _STRIDES
        if self.has_l1:
            self.known |= {alpha: self.known[np.inf] for alpha in fresh if alpha >= alpha_max}
            fresh = [alpha for alpha in fresh if alpha < alpha_max]
        while fresh and fresh[-1] < self.anchors[-1]:
            last = min(self.anchors[-1], alpha_max) if self.has_l1 else self.anchors[-1]
            lower = [alpha for alpha in fresh if alpha < last]
            alpha = min((alpha for alpha in lower if alpha >= stride * last), default=lower[0])
            onset = alpha_max if self.has_l1 else alpha_max * NEGLIGIBLE
            if last > 1e-6 * onset:  # Below that the fit hardly moves, so any stride will do.
                alpha = max(alpha, min_ratio * min(last, onset))
            start, allowed = self._extrapolated(alpha), None
            if self.screens:
                allowed = self._near(self.anchors[-1], alpha) | self._active(start)
            self.known[alpha] = self._solve_with_kkt(alpha, start, allowed, self._precision(alpha))
            self.anchors.append(alpha)

    def _extrapolated(self, alpha: float) -> Solution:
        last = self.known[self.anchors[-1]]
        if len(self.anchors) < 3 or self.anchors[-1] > _MAX_EXTRAPOLATED * alpha:
            return last
        columns = np.union1d(last.columns, self.known[self.anchors[-2]].columns)
        near, far = (self.known[anchor].on(columns) for anchor in self.anchors[:-3:-1])
        beyond = (self.anchors[-1] - alpha) / (self.anchors[-2] - self.anchors[-1])
        beta = near + min(beyond, 1) * (near - far)
        # Collinear coefficients cancel, so stopping one at zero would throw the fit far off.
        stops = self.has_l1 and not self.collinear
        return Solution(columns, beta * (beta * near > 0) if stops else beta)

    def _interpolate(self, fresh: list[float]) -> None:
        """Solve the alphas that lie between anchors, those of one stride together."""
        strides: dict[tuple[float, Any], list[float]] = {}
        for alpha in fresh:
            strides.setdefault(self._anchors_around(alpha), []).append(alpha)
        # Reading a design that is far larger than the cache costs more than leaving it.
        values = max(_BATCH_VALUES, min(self.problem.z.size // 3, _MAX_BATCH_VALUES))
        batch_size = max(values // (self.row_weights.size * self.outputs), 1)
        for (above, below), alphas in strides.items():
            allowed = self._near(above) | self._near(below) if self.screens else None
            columns, allowed = self._working_set(allowed)
            ends = self.known[above].on(columns), self.known[below].on(columns)
            high = above if above < np.inf else max(self.alpha_maxes.max(), alphas[0])
            # A lasso's path is nearly straight in alpha, and a smooth one in its logarithm.
            warp: Any = np.log if below and not self.has_l1 else np.asarray
            for first in range(0, len(alphas), batch_size):
                some = alphas[first : first + batch_size]
                along = (warp(high) - warp(some)) / (warp(high) - warp(below))
                starts = ends[0] + along[:, None, None, None] * (ends[1] - ends[0])
                solved = self._solve(columns, some, starts, allowed, self._precision(below))
                self.known |= {a: Solution(columns, w) for a, w in zip(some, solved, strict=True)}

    def _solve_with_kkt(
        self, alpha: float, start: Solution, allowed: BoolArray | None, precision: Precision
    ) -> Solution:
        """Solve on the allowed columns, and allow more until no other would enter."""
        while True:
            columns, allowed = self._working_set(allowed)
            beta = self._solve(columns, [alpha], start.on(columns)[None], allowed, precision)[0]
            start = Solution(columns, beta)
            if allowed is None:
                return start
            assert self._stepper
            link = self._stepper[1].design.link(beta.reshape(len(beta), -1))
            local = self._derivatives(link)
            gradient = self.problem.design(precision.dtype).gradient(local.gradient)
            entry_alphas, _ = self._entry_alphas(gradient)
            if not ((entry_alphas > alpha) & ~allowed).any():
                return start._replace(entry_alphas=entry_alphas)
            # Each round allows at least one more column, so the loop ends.
            allowed = allowed | (entry_alphas > _NEAR * alpha)

    def _working_set(self, allowed: BoolArray | None) -> tuple[IntArray, BoolArray | None]:
        """The columns that any set may use, and which set may use which (None for all)."""
        if allowed is None:
            return self.all_columns, None
        columns = np.flatnonzero(allowed.any(axis=0))
        # A tall design is used whole once a copy of the columns would take much memory.
        if 8 * len(columns) > len(self.all_columns) and self._suits_gram(self.all_columns):
            return self.all_columns, None
        return columns, allowed

    def _solve(
        self,
        columns: IntArray,
        alphas: list[float],
        starts: FloatArray,
        allowed: BoolArray | None,
        precision: Precision,
    ) -> FloatArray:
        """``starts`` and the result are shaped (alphas, sets, outputs, columns)."""
        scales = self.scales[:, columns] * (True if allowed is None else allowed[:, columns])
        scales = np.ascontiguousarray(np.tile(scales, (len(alphas), self.outputs)))
        row_weights = np.tile(self.row_weights.astype(precision.dtype), (len(alphas), 1))
        beta, ones = starts.reshape(scales.shape) * (scales > 0), np.ones(len(scales))
        if bounds := self.penalty.bounds:
            beta = bounds.take(np.tile(columns, self.outputs)).clip(beta)
        batch = Batch(np.repeat(alphas, len(self.row_weights)), row_weights, scales, beta, ones)
        floor = self.null_loss * (_QUADRATIC_FLOOR if self.datafit.loss.quadratic else _FLOOR)
        if self.datafit.loss.link.odds and self.null_loss < 1e-6:
            # With one class present the loss falls for ever, by amounts that are of no account.
            floor = 1e3
        stepper = self._stepper_for(columns, precision.dtype)
        return self._minimize(stepper, batch, precision, floor + 1e-14).reshape(starts.shape)

    def _minimize(
        self, stepper: Stepper, batch: Batch, precision: Precision, floor: float
    ) -> FloatArray:
        return minimize(stepper, batch, precision, floor)

    def _derivatives(self, link: FloatArray) -> Derivatives:
        """At the links of the last solution."""
        return self.datafit.derivatives(link, self.row_weights.astype(link.dtype))

    def _stepper_for(self, columns: IntArray, dtype: Any) -> Stepper:
        if self._stepper and self._stepper[0] is columns and self._stepper[1].design.dtype == dtype:
            return self._stepper[1]
        self._stepper = None
        design = self.problem.design(dtype)
        design = design if len(columns) == design.width else design.take(columns)
        kind = self._stepper_type(columns)
        stepper = kind(design, self.datafit, self.penalty.take(columns, self.outputs))
        self._stepper = columns, stepper
        return stepper

    def _stepper_type(self, columns: IntArray) -> type[Stepper]:
        if self.penalty.is_ridge and not self.penalty.bounds:
            return ByConjugateGradients
        from tikhon.families.linear.solvers.proximal_steps import OnSharedHessian

        return OnSharedHessian if self._suits_gram(columns) else self._on_columns(columns)

    def _on_columns(self, columns: IntArray) -> type[Stepper]:
        from tikhon.families.linear.solvers.proximal_steps import OnColumns
        from tikhon.families.linear.solvers.reweighting import ByReweighting, suits_reweighting

        return ByReweighting if suits_reweighting(self.penalty.take(columns)) else OnColumns

    def _suits_gram(self, columns: IntArray) -> bool:
        problem, count = self.problem, len(columns) * self.outputs
        plenty = len(self.datafit.y) >= _ROWS_PER_COLUMN * len(columns) + _MIN_GRAM_ROWS
        return plenty and count <= _MAX_GRAM and not (problem.small or is_sparse(problem.z))

    def _precision(self, alpha: float) -> Precision:
        if self.collinear:
            # It is coordinate descent that they mislead, and not Newton's method.
            return (TIGHT if self.problem.small else DOUBLE)._replace(inner=FINAL.inner)
        if self.problem.small:
            return TIGHT
        loss, alpha_max = self.datafit.loss, self.alpha_maxes.max() / (1 if self.has_l1 else 1e4)
        # A nonconvex penalty can let links grow until their curvature is lost in rounding.
        bounded = loss.quadratic or (self.penalty.base.convex and self._survives_single_precision)
        return QUICK if bounded and QUICK.suits(alpha, alpha_max, self.null_loss) else DOUBLE

    @cached_property
    def _survives_single_precision(self) -> bool:
        """The deviance of large counts is a small difference of large terms. And with few rows
        for each column, the held-out ones of an unbounded loss need the tighter tolerance."""
        loss = self.datafit.loss
        if loss.classes or loss.censored or not self._suits_gram(self.all_columns):
            return bool(loss.classes)
        null, design = self.known[np.inf], self.problem.design(np.float64)
        link, weights = design.take(null.columns).link(null.beta[:1, 0]), self.row_weights[:1]
        with np.errstate(all="ignore"):
            single, double = map(self.datafit.deviances, (link.astype(np.float32), link))
            local = self._derivatives(link.astype(np.float32))
            rounding = np.vdot(weights, np.abs(single - double))
        stays = single.dtype == local.gradient.dtype == local.hessian.dtype == np.float32
        return bool(stays and rounding < QUICK.outer * self.null_loss / 2)

    def _anchors_around(self, alpha: float) -> tuple[float, float | None]:
        below = next((anchor for anchor in self.anchors if anchor <= alpha), None)
        return min(anchor for anchor in self.anchors if anchor >= alpha), below

    def _near(self, anchor: float, alpha: float | None = None) -> BoolArray:
        """The columns that are in use at an anchor, or would from there enter by a lower alpha."""
        solution = self.known[anchor]
        alpha = _NEAR * min(anchor, self.alpha_maxes.max()) if alpha is None else alpha
        return (solution.entry_alphas > alpha) | self._active(solution)

    def _active(self, solution: Solution) -> BoolArray:
        used = np.zeros(self.scales.shape, bool)
        used[:, solution.columns] = solution.beta.any(axis=1)
        return self.penalty.group_norms(used * 1.0, np.ones(1)) > 0

    def _entry_alphas(self, gradient: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The alpha below which each column would enter, and its group's gradient norm."""
        by_output = self.penalty.unblocked(gradient.reshape(len(gradient), self.outputs, -1))
        norms = self.penalty.group_norms(by_output, self.scales[:, None]).max(axis=1)
        thresholds = self.penalty.factors * self.penalty.l1_strength
        return np.where(thresholds > 0, norms * reciprocal(thresholds), np.inf), norms
