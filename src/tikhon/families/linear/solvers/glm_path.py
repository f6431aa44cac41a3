"""Following the penalized fits of several sets of rows down a path, for any smooth loss.

Alpha falls by strides. The fit at the end of a stride, an anchor, is checked against all columns.
Those in between start on the line between two anchors, and look only at the columns that are in
or near the model at either.
"""

from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.newton import Batch, Stepper, minimize
from tikhon.families.linear.solvers.precision import (
    DOUBLE,
    FINAL,
    QUICK,
    TIGHT,
    Precision,
    collinear,
)
from tikhon.families.linear.solvers.ridge_steps import ByConjugateGradients
from tikhon.families.linear.solvers.warm_starts import Fits, alpha_grid
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import BoolArray, FloatArray, IntArray, is_sparse

# A column is near the model if its gradient is this share of what it needs to enter.
_NEAR = 0.9
_ROWS_PER_SHARED_WEIGHT = 10
_BATCH_VALUES = 2**18


class Solution(NamedTuple):
    """``weights`` is shaped (sets, links, columns). An anchor that left columns out also knows,
    for each set and every column, the alpha below which that column would enter."""

    columns: IntArray
    weights: FloatArray
    entry: FloatArray = np.full((1, 1), np.inf)

    def on(self, columns: IntArray) -> FloatArray:
        """The weights of other columns, among which are all that are in use."""
        if columns is self.columns:
            return self.weights
        weights = np.zeros((*self.weights.shape[:2], len(columns)))
        used = self.weights.any(axis=(0, 1))
        weights[:, :, np.searchsorted(columns, self.columns[used])] = self.weights[:, :, used]
        return weights


class GlmPaths:
    """``shares`` has a row per set, summing to 1. The penalty falls on ``scales * weights``."""

    def __init__(self, problem: GlmProblem, shares: FloatArray, scales: FloatArray) -> None:
        self.problem, self.shares, self.scales = problem, shares, scales
        self.penalty, self.datafit = problem.penalty, problem.datafit
        self.everything = np.arange(scales.shape[1])
        self.screens = (
            bool(self.penalty.l1_strength) and not problem.small and len(self.everything) > 32
        )
        self.known: dict[float, Solution] = {}
        self.anchors = [np.inf]
        self._stepper: tuple[IntArray, Stepper] | None = None

    @cached_property
    def alpha_maxes(self) -> FloatArray:
        """For each set, the alpha at which the penalized weights all but vanish."""
        datafit, free = self.datafit, np.flatnonzero(self.penalty.factors == 0)
        start = np.zeros((len(self.shares), datafit.links, len(free)))
        for weights, shares in zip(start, self.shares, strict=True):
            weights[:, 0] = datafit.loss.constant(datafit.y, shares, datafit.offset)
        design = self.problem.design(np.float64)
        link = design.take(free).link(start.reshape(len(start), -1))
        self.null_loss = float(datafit.mean_loss(link, self.shares).max())
        if len(free) > 1:
            start = self._solve(free, [0.0], start[None], None, FINAL)[0]
            link = design.take(free).link(start.reshape(len(start), -1))
        local = datafit.derivatives(link, self.shares)
        pulls = self._pulls(design.gradient(local.gradient))
        self.known[np.inf] = Solution(free, start, self._entry(pulls))
        bends = local.curvature.sum(axis=2) - np.square(local.coupling).sum(axis=2)
        self.null_hessians = bends.max(axis=1)
        leaders = np.argsort(-pulls[0])[:8]
        self.collinear = bool(self.penalty.l1_strength) and collinear(
            self.problem.correlations(leaders)
        )
        return np.array(list(map(self.penalty.flattening, pulls, self.scales, self.null_hessians)))

    def fits(self, alphas: FloatArray, which: int) -> Fits:
        runs = []
        for _, same in groupby(self._at(alphas), lambda solution: id(solution.columns)):
            run = list(same)
            weights = np.array([solution.weights[which] for solution in run])
            used = weights.any(axis=(0, 1))
            runs.append(Solution(run[0].columns[used], weights[:, :, used]))
        columns = np.unique(np.concatenate([[0], *(run.columns for run in runs)]))
        return self.problem.unstandardize(
            columns, np.concatenate([run.on(columns) for run in runs])
        )

    def final(self, alpha: float, which: int) -> Fits:
        """One set's fit, to full precision."""
        start = self._at(np.array([alpha]))[0]
        alone = GlmPaths(self.problem, self.shares[which, None], self.scales[which, None])
        alone.null_loss = self.null_loss
        start = Solution(start.columns, start.weights[which, None])
        allowed = None
        if self.screens:
            near = self._near(self._anchors_around(alpha)[0])
            allowed = alone._in_use(start) | near[which]
        precision = FINAL if self.collinear or self.problem.small else FINAL._replace(inner=1e-14)
        solution = alone._checked(alpha, start, allowed, precision)
        return self.problem.unstandardize(solution.columns, solution.weights)

    def _at(self, alphas: FloatArray) -> list[Solution]:
        alpha_max = self.alpha_maxes.max()
        if fresh := sorted(set(alphas.tolist()) - self.known.keys(), reverse=True):
            if self.penalty.convex:
                self._add_anchors(fresh, alpha_max)
                self._fill([alpha for alpha in fresh if alpha not in self.known])
            else:
                self._climb_down(fresh, alpha_max)
        return [self.known[alpha] for alpha in alphas.tolist()]

    def _climb_down(self, fresh: list[float], alpha_max: float) -> None:
        ladder = alpha_grid(alpha_max, fresh[-1]).tolist()
        for alpha in sorted({*fresh, *ladder} - self.known.keys(), reverse=True):
            start = self.known[min((rung for rung in ladder if rung > alpha), default=np.inf)]
            self.known[alpha] = self._checked(alpha, start, None, self._precision(alpha))

    def _add_anchors(self, fresh: list[float], alpha_max: float) -> None:
        stride, leap = (0.7, 0.6) if self.screens else (0.45, 0.09)
        if self.penalty.l1_strength:
            self.known |= {alpha: self.known[np.inf] for alpha in fresh if alpha >= alpha_max}
            fresh = [alpha for alpha in fresh if alpha < alpha_max]
        while fresh and fresh[-1] < self.anchors[-1]:
            last = (
                min(self.anchors[-1], alpha_max) if self.penalty.l1_strength else self.anchors[-1]
            )
            lower = [alpha for alpha in fresh if alpha < last]
            alpha = min((alpha for alpha in lower if alpha >= stride * last), default=lower[0])
            usual = alpha_max if self.penalty.l1_strength else alpha_max / 1e3
            if last > 1e-6 * usual:
                alpha = max(alpha, leap * min(last, usual))
            start, allowed = self._extrapolated(alpha), None
            if self.screens:
                allowed = self._near(self.anchors[-1], alpha) | self._in_use(start)
            self.known[alpha] = self._checked(alpha, start, allowed, self._precision(alpha))
            self.anchors.append(alpha)

    def _extrapolated(self, alpha: float) -> Solution:
        last = self.known[self.anchors[-1]]
        if len(self.anchors) < 3 or self.anchors[-1] > 2.5 * alpha:
            return last
        columns = np.union1d(last.columns, self.known[self.anchors[-2]].columns)
        near, far = (self.known[anchor].on(columns) for anchor in self.anchors[:-3:-1])
        beyond = (self.anchors[-1] - alpha) / (self.anchors[-2] - self.anchors[-1])
        weights = near + min(beyond, 1) * (near - far)
        # Collinear weights cancel each other, so stopping one at zero would throw the fit far off.
        stops = self.penalty.l1_strength and not self.collinear
        return Solution(columns, weights * (weights * near > 0) if stops else weights)

    def _fill(self, fresh: list[float]) -> None:
        """Solve the alphas that lie between anchors, those of one stride together."""
        strides: dict[tuple[float, Any], list[float]] = {}
        for alpha in fresh:
            strides.setdefault(self._anchors_around(alpha), []).append(alpha)
        together = max(_BATCH_VALUES // (self.shares.size * self.datafit.links), 1)
        for (above, below), alphas in strides.items():
            allowed = self._near(above) | self._near(below) if self.screens else None
            columns, allowed = self._working_set(allowed)
            ends = self.known[above].on(columns), self.known[below].on(columns)
            high = above if above < np.inf else max(self.alpha_maxes.max(), alphas[0])
            # A lasso's path is nearly straight in alpha, and a smooth one in its logarithm.
            warp: Any = np.log if below and not self.penalty.l1_strength else np.asarray
            for first in range(0, len(alphas), together):
                some = alphas[first : first + together]
                along = (warp(high) - warp(some)) / (warp(high) - warp(below))
                starts = ends[0] + along[:, None, None, None] * (ends[1] - ends[0])
                solved = self._solve(columns, some, starts, allowed, self._precision(below))
                self.known |= {a: Solution(columns, w) for a, w in zip(some, solved, strict=True)}

    def _checked(
        self, alpha: float, start: Solution, allowed: BoolArray | None, precision: Precision
    ) -> Solution:
        """Solve on the allowed columns, and allow more until no other would enter."""
        while True:
            columns, allowed = self._working_set(allowed)
            weights = self._solve(columns, [alpha], start.on(columns)[None], allowed, precision)[0]
            start = Solution(columns, weights)
            if allowed is None:
                return start
            assert self._stepper
            link = self._stepper[1].design.link(weights.reshape(len(weights), -1))
            gradient = self.datafit.derivatives(link, self.shares.astype(link.dtype)).gradient
            entry = self._entry(
                self._pulls(self.problem.design(precision.dtype).gradient(gradient))
            )
            if not ((entry > alpha) & ~allowed).any():
                return start._replace(entry=entry)
            # Each round allows at least one more column, so the loop ends.
            allowed = allowed | (entry > _NEAR * alpha)

    def _working_set(self, allowed: BoolArray | None) -> tuple[IntArray, BoolArray | None]:
        """The columns that any set may use, and which set may use which (None for all)."""
        if allowed is None:
            return self.everything, None
        columns = np.flatnonzero(allowed.any(axis=0))
        # A tall design is used whole once a copy of the columns would take much memory.
        if 8 * len(columns) > len(self.everything) and self._shares_hessian(self.everything):
            return self.everything, None
        return columns, allowed

    def _solve(
        self,
        columns: IntArray,
        alphas: list[float],
        starts: FloatArray,
        allowed: BoolArray | None,
        precision: Precision,
    ) -> FloatArray:
        """``starts`` and the result are shaped (alphas, sets, links, columns)."""
        scales = self.scales[:, columns] * (True if allowed is None else allowed[:, columns])
        scales = np.ascontiguousarray(np.tile(scales, (len(alphas), self.datafit.links)))
        batch = Batch(
            np.repeat(alphas, len(self.shares)),
            np.tile(self.shares.astype(precision.dtype), (len(alphas), 1)),
            scales,
            starts.reshape(scales.shape) * (scales > 0),
            np.ones(len(scales)),
        )
        floor = self.null_loss * (1e-5 if self.datafit.loss.quadratic else 3e-2)
        if self.datafit.loss.classes and self.null_loss < 1e-6:
            # With one class present the loss falls for ever, by amounts that are of no account.
            floor = 1e3
        stepper = self._stepper_for(columns, precision.dtype)
        return minimize(stepper, batch, precision, floor + 1e-14).reshape(starts.shape)

    def _stepper_for(self, columns: IntArray, dtype: Any) -> Stepper:
        if self._stepper and self._stepper[0] is columns and self._stepper[1].design.dtype == dtype:
            return self._stepper[1]
        self._stepper = None
        design = self.problem.design(dtype)
        design = design if len(columns) == design.width else design.take(columns)
        kind: type[Stepper] = ByConjugateGradients
        if not self.penalty.is_ridge:
            from tikhon.families.linear.solvers.proximal_steps import OnColumns, OnSharedHessian

            kind = OnSharedHessian if self._shares_hessian(columns) else OnColumns
        stepper = kind(design, self.datafit, self.penalty.take(columns, self.datafit.links))
        self._stepper = columns, stepper
        return stepper

    def _shares_hessian(self, columns: IntArray) -> bool:
        problem, count = self.problem, len(columns) * self.datafit.links
        plenty = len(self.datafit.y) >= _ROWS_PER_SHARED_WEIGHT * count + 1000
        return plenty and count <= 1000 and not (problem.small or is_sparse(problem.z))

    def _precision(self, alpha: float) -> Precision:
        if self.collinear:
            return TIGHT._replace(inner=FINAL.inner)
        if self.problem.small:
            return TIGHT
        loss, alpha_max = (
            self.datafit.loss,
            self.alpha_maxes.max() / (1 if self.penalty.l1_strength else 1e4),
        )
        # The deviance of large counts is a small difference of large terms, and a nonconvex
        # penalty can let log odds grow until their curvature is lost in rounding.
        bounded = loss.quadratic or (loss.classes and self.penalty.convex)
        single = bounded and QUICK.suits(alpha, alpha_max, self.null_loss)
        return QUICK if single else DOUBLE

    def _anchors_around(self, alpha: float) -> tuple[float, float | None]:
        below = next((anchor for anchor in self.anchors if anchor <= alpha), None)
        return min(anchor for anchor in self.anchors if anchor >= alpha), below

    def _near(self, anchor: float, alpha: float | None = None) -> BoolArray:
        """The columns that are in use at an anchor, or would from there enter by a lower alpha."""
        solution = self.known[anchor]
        alpha = _NEAR * min(anchor, self.alpha_maxes.max()) if alpha is None else alpha
        return (solution.entry > alpha) | self._in_use(solution)

    def _in_use(self, solution: Solution) -> BoolArray:
        used = np.zeros(self.scales.shape, bool)
        used[:, solution.columns] = solution.weights.any(axis=1)
        return self.penalty.pulls(used * 1.0, np.ones(1)) > 0

    def _pulls(self, gradient: FloatArray) -> FloatArray:
        by_link = gradient.reshape(len(gradient), self.datafit.links, -1)
        return self.penalty.pulls(by_link, self.scales[:, None]).max(axis=1)

    def _entry(self, pulls: FloatArray) -> FloatArray:
        price = self.penalty.factors * self.penalty.l1_strength
        return np.where(price > 0, pulls * reciprocal(price), np.inf)
