"""What path solvers share: where a path starts, how it steps down, and what it gives back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.families.linear.solvers.bounds import Bounds
from tikhon.penalties import Penalty, Ridge
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Rows, is_sparse

ALPHAS_PER_DECADE = 12
NEGLIGIBLE = 1e-3  # A coefficient that is shrunk to this fraction counts as gone.
_MARGIN = 1 + 1e-6  # Keeps rounding from letting a coefficient in at alpha_max itself.


class Fits(NamedTuple):
    """``coef`` is shaped (columns, alphas, outputs), in the design's units. The others are 0."""

    columns: IntArray
    coef: FloatArray
    intercept: FloatArray

    def link(self, z: Matrix, rows: Rows = slice(None)) -> FloatArray:
        """Shaped (rows, alphas, outputs)."""
        flat = self.coef.reshape(len(self.coef), self.intercept.size)
        if len(self.columns) == z.shape[1]:
            used = z[rows]
        elif is_sparse(z):
            used = z[rows][:, self.columns]
        else:
            used = z[rows if isinstance(rows, slice) else rows[:, None], self.columns]
        return (used @ flat).reshape(-1, *self.intercept.shape) + self.intercept

    def dense(self, width: int) -> FloatArray:
        coef = np.zeros((width, *self.intercept.shape))
        coef[self.columns] = self.coef
        return coef


@dataclass(frozen=True, eq=False)
class GroupPenalty:
    """A penalty, each column's factor on it, and rising labels that a group's columns share.

    ``ridges`` are the multiples of a ridge that are added to the ``base`` in each column's group.
    """

    base: Penalty
    factors: FloatArray
    groups: IntArray
    bounds: Bounds | None = None
    ridges: FloatArray | None = None

    @cached_property
    def group_ptr(self) -> IntArray:
        """Where each group starts, and then the number of columns."""
        changes = np.flatnonzero(self.groups[1:] != self.groups[:-1]) + 1
        return np.concatenate([[0], changes, [len(self.groups)]]).astype(np.intp)

    @property
    def is_ridge(self) -> bool:
        return type(self.base) is Ridge

    @cached_property
    def l1_strength(self) -> float:
        """A convex penalty's right derivative at zero, which a gradient must exceed to enter."""
        derivative = float(self.base.value(1e-100)) / 1e-100 if self.base.convex else 0.0
        return derivative if derivative > NEGLIGIBLE else 0.0

    def take(self, columns: IntArray, outputs: int = 1) -> "GroupPenalty":
        """The penalty on some columns' coefficients, output after output."""
        groups = np.add.outer(np.arange(outputs) * (self.groups[-1] + 1), self.groups[columns])
        return self.regrouped(np.tile(columns, outputs), groups.ravel())

    def regrouped(self, columns: IntArray, groups: IntArray) -> "GroupPenalty":
        """The penalty on a coefficient for each of these columns, in new groups."""
        bounds = self.bounds and self.bounds.take(columns)
        ridges = None if self.ridges is None else self.ridges[columns]
        return GroupPenalty(self.base, self.factors[columns], groups, bounds, ridges)

    def with_intercept(self) -> "GroupPenalty":
        factors, groups = np.append(0.0, self.factors), np.append(0, self.groups + 1)
        ridges = None if self.ridges is None else np.append(0.0, self.ridges)
        bounds = self.bounds and self.bounds.with_intercept()
        return GroupPenalty(self.base, factors, groups, bounds, ridges)

    def standardized(self, spread: FloatArray) -> "GroupPenalty":
        """For a solver that divides the columns by ``spread``."""
        return replace(self, bounds=self.bounds.standardized(spread)) if self.bounds else self

    @cached_property
    def forced(self) -> BoolArray:
        """The coefficients that no alpha brings to zero."""
        return self.bounds.excludes_zero if self.bounds else np.zeros(len(self.factors), bool)

    def unblocked(self, gradient: FloatArray) -> FloatArray:
        return self.bounds.unblocked(gradient) if self.bounds else gradient

    def group_norms(self, gradient: FloatArray, scales: FloatArray) -> FloatArray:
        """For each column, the root mean square of its group's ``gradient / scales``."""
        norms = np.abs(gradient) / np.where(scales > 0, scales, np.inf)
        if len(self.group_ptr) > len(self.groups):
            return norms
        sizes = np.diff(self.group_ptr)
        squares = np.add.reduceat(norms**2, self.group_ptr[:-1], axis=-1)
        return np.repeat(np.sqrt(squares / sizes), sizes, axis=-1)

    def alpha_max(self, norms: FloatArray, scales: FloatArray, hessian: float) -> float:
        """The alpha that leaves the penalized coefficients at zero, or negligible."""
        penalized = (self.factors > 0) & (scales > 0) & (norms > 0)
        if not penalized.any():
            return 1.0
        norms, factors = norms[penalized], self.factors[penalized]
        if self.l1_strength:
            return float((norms / factors).max() / self.l1_strength * _MARGIN)
        lipschitz = hessian / scales[penalized] ** 2
        if self.is_ridge:
            return float(1 / NEGLIGIBLE * (lipschitz / factors).max())
        # The last to go has the largest step or decrease, depending on the penalty's shape.
        candidates = {np.argmax(norms**power / lipschitz / factors) for power in (0, 1, 2)}
        candidates.add(np.argmax(norms / factors))
        steps = norms / lipschitz
        return max(self._vanishing_step(steps[j]) * lipschitz[j] / factors[j] for j in candidates)

    def _vanishing_step(self, z: float) -> float:
        """By bisection, the least step at which the prox all but removes z."""
        z = float(z)
        low, high = z * z / float(self.base.value(z)) * np.array([1e-6, 1e30])
        for _ in range(40):
            middle = float(np.sqrt(low) * np.sqrt(high))
            survives = self.base.prox(z, middle) > NEGLIGIBLE * z
            low, high = (middle, high) if survives else (low, middle)
        return float(high) * _MARGIN


def alpha_grid(alpha_max: float, alpha_min: float) -> FloatArray:
    """The alphas by which a nonconvex fit comes down to ``alpha_min``.

    Its answer depends on where it starts, so each fit starts from the one above it, whichever
    other alphas are asked for.
    """
    grid = alpha_max * 10 ** (-np.arange(12 * ALPHAS_PER_DECADE + 1) / ALPHAS_PER_DECADE)
    return grid[grid >= alpha_min]
