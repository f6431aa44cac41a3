"""Linear quantile regression under any penalty.

References
----------
Koenker (2005), Quantile Regression.
Li and Zhu (2008), L1-norm quantile regression, J. Computational and Graphical Statistics 17: the
degrees of freedom.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, shortcuts
from tikhon.families.linear.glm import GlmPath
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.newton import Datafit
from tikhon.families.linear.solvers.quantile_path import QuantilePaths
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.losses.quantile import less_offset, typical_size, weighted_quantile
from tikhon.plain import FloatArray, IntArray, Knobs

T = TypeVar("T")

_STRIDE = 8  # The search first scores every so many alphas, and then halves the gaps.


@dataclass(frozen=True, eq=False)
class _InUnits(GlmProblem):
    """Fits are made on ``(y - origin) / unit``."""

    unit: float = 1.0

    def unstandardize(self, columns: IntArray, beta: FloatArray) -> Fits:
        return super().unstandardize(columns, beta * self.unit)


class QuantilePath(GlmPath):
    """One level. The target is divided by its typical size, so that alpha has no units."""

    solver_type = QuantilePaths
    default_risk: Any = 10

    @cached_property
    def problem(self) -> GlmProblem:
        plain, sample = super().problem, self.sample
        y = less_offset(sample.y, sample.offset)
        median = float(weighted_quantile(y, sample.weights, 0.5))
        unit = typical_size(y - median, sample.weights)
        parts = {field.name: getattr(plain, field.name) for field in fields(plain)}
        parts |= {"datafit": Datafit(sample.loss, (y - median) / unit, None), "origin": median}
        return _InUnits(**parts, unit=unit)

    def automatic_alphas(self) -> Axis:
        axis = super().automatic_alphas()
        if self.group_penalty.is_ridge or not self.terms.penalty.convex or axis.start is None:
            return axis
        return replace(axis, start=axis.start[::_STRIDE], margin=2)

    def shortcut(self, protocol: type[T]) -> T | None:
        """The others need a Hessian."""
        return super().shortcut(protocol) if protocol is shortcuts.LeavesOneOut else None

    def uncertainty(self, alpha: float) -> None:
        return None

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return np.concatenate(
            [self._counted_dof(self.fit_at(alpha), np.array([alpha])) for alpha in knobs["alpha"]]
        )

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return self.dof(knobs)
