"""What path solvers share: where a path starts, how it steps down, and what it gives back."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.penalties import Penalty, Ridge
from tikhon.plain import FloatArray, IntArray, Matrix, Rows

ALPHAS_PER_DECADE = 12


class Fits(NamedTuple):
    """``coef`` is shaped (columns, alphas, links), in the design's units. Other columns have 0."""

    columns: IntArray
    coef: FloatArray
    intercept: FloatArray

    def link(self, z: Matrix, rows: Rows = slice(None)) -> FloatArray:
        """Shaped (rows, alphas, links)."""
        flat = self.coef.reshape(len(self.coef), self.intercept.size)
        if len(self.columns) == z.shape[1]:
            used = z[rows]
        else:
            used = z[rows if isinstance(rows, slice) else rows[:, None], self.columns]
        return (used @ flat).reshape(-1, *self.intercept.shape) + self.intercept

    def dense(self, width: int) -> FloatArray:
        coef = np.zeros((width, *self.intercept.shape))
        coef[self.columns] = self.coef
        return coef


@dataclass(frozen=True, eq=False)
class GroupPenalty:
    """A penalty, each column's factor on it, and rising labels that a unit's columns share."""

    base: Penalty
    factors: FloatArray
    groups: IntArray

    @cached_property
    def group_ptr(self) -> IntArray:
        """Where each unit starts, and then the number of columns."""
        changes = np.flatnonzero(self.groups[1:] != self.groups[:-1]) + 1
        return np.concatenate([[0], changes, [len(self.groups)]]).astype(np.intp)

    @property
    def convex(self) -> bool:
        return self.base.convex

    @property
    def is_ridge(self) -> bool:
        return type(self.base) is Ridge

    @cached_property
    def l1_strength(self) -> float:
        """The slope at zero of a convex penalty: what a column must gain to enter."""
        slope = float(self.base.value(1e-100)) / 1e-100 if self.base.convex else 0.0
        return slope if slope > 1e-3 else 0.0

    def take(self, columns: IntArray, links: int = 1) -> "GroupPenalty":
        """The charges on some columns' weights, link after link."""
        groups = np.add.outer(np.arange(links) * (self.groups[-1] + 1), self.groups[columns])
        return GroupPenalty(self.base, np.tile(self.factors[columns], links), groups.ravel())

    def pulls(self, gradient: FloatArray, scales: FloatArray) -> FloatArray:
        """For each column, the size of its unit's gradient in the penalized weights."""
        pulls = np.abs(gradient) / np.where(scales > 0, scales, np.inf)
        if len(self.group_ptr) > len(self.groups):
            return pulls
        sizes = np.diff(self.group_ptr)
        squares = np.add.reduceat(pulls**2, self.group_ptr[:-1], axis=-1)
        return np.repeat(np.sqrt(squares / sizes), sizes, axis=-1)

    def flattening(self, pulls: FloatArray, scales: FloatArray, curvature: float) -> float:
        """The alpha that leaves the penalized weights at zero, or a thousandth of their size."""
        charged = (self.factors > 0) & (scales > 0) & (pulls > 0)
        if not charged.any():
            return 1.0
        pulls, factors = pulls[charged], self.factors[charged]
        if self.l1_strength:
            return float((pulls / factors).max() / self.l1_strength * (1 + 1e-6))
        bends = curvature / scales[charged] ** 2
        if self.is_ridge:
            return float(1e3 * (bends / factors).max())
        # A weight's reach, and its gain, are what a penalty of any shape is weighed against.
        leaders = {np.argmax(pulls**power / bends / factors) for power in (0, 1, 2)}
        leaders.add(np.argmax(pulls / factors))
        return max(self._step(pulls[j] / bends[j]) * bends[j] / factors[j] for j in leaders)

    def _step(self, z: float) -> float:
        """By bisection, the least step at which the prox all but removes z."""
        z = float(z)
        low, high = z * z / float(self.base.value(z)) * np.array([1e-6, 1e30])
        for _ in range(40):
            middle = float(np.sqrt(low) * np.sqrt(high))
            low, high = (middle, high) if self.base.prox(z, middle) > 1e-3 * z else (low, middle)
        return float(high) * (1 + 1e-6)


def alpha_grid(alpha_max: float, least: float) -> FloatArray:
    """The alphas by which a nonconvex fit comes down to ``least``.

    Its answer depends on where it starts, so each fit starts from the rung above it, whichever
    other alphas are asked for.
    """
    ladder = alpha_max * 10 ** (-np.arange(12 * ALPHAS_PER_DECADE + 1) / ALPHAS_PER_DECADE)
    return ladder[ladder >= least]
