"""Linear quantile regression under any penalty.

References
----------
Koenker (2005), Quantile Regression.
Li and Zhu (2008), L1-norm quantile regression, J. Computational and Graphical Statistics 17: the
degrees of freedom.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import shortcuts
from tikhon.families.linear.glm import GlmPath
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.newton import Datafit
from tikhon.families.linear.solvers.quantile_path import QuantilePaths
from tikhon.losses.quantile import less_offset, typical_size, weighted_quantile
from tikhon.plain import FloatArray, Knobs

T = TypeVar("T")


class QuantilePath(GlmPath):
    """One level. The target is divided by its typical size, so that alpha has no units."""

    solver_type = QuantilePaths
    default_risk: Any = 10
    starts_coarsely = True

    @cached_property
    def problem(self) -> GlmProblem:
        plain, sample = super().problem, self.sample
        y = less_offset(sample.y, sample.offset)
        median = float(weighted_quantile(y, sample.weights, 0.5))
        unit = typical_size(y - median, sample.weights)
        origin = median * plain.intercept
        penalty = self.group_penalty.standardized(plain.spread / unit).with_intercept()
        datafit = Datafit(sample.loss, (y - origin) / unit, None)
        return replace(plain, datafit=datafit, origin=origin, penalty=penalty, unit=unit)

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
