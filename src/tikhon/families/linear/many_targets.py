"""Many targets under squared loss that share their columns and one alpha, or under a constrained
ridge have an alpha each.

References
----------
Obozinski, Taskar and Jordan (2010), Joint covariate selection and joint subspace selection for
multiple classification problems.
Simon, Friedman and Hastie (2013), A blockwise descent algorithm for group-penalized multiresponse
and multinomial regression.
"""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Choice
from tikhon.families.linear.iterative import IterativePath
from tikhon.families.linear.lasso import GramBase, MomentsPath, SummedLasso
from tikhon.families.linear.solvers.influence import PenalizedHessian
from tikhon.families.linear.solvers.target_rows import RowsPath
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.plain import FloatArray, IntArray, Knobs

T = TypeVar("T")


class SharedColumns(GramBase):
    # A criterion would need each target's own degrees of freedom, and only their mean is counted.
    has_hessian = _counts_weights = False

    @property
    def targets_share_knobs(self) -> bool:
        """A ridge is a sum over the targets, so each one's fit is free of the others'."""
        return not self.group_penalty.is_ridge

    def per_link(self, values: FloatArray) -> FloatArray:
        return values

    def shortcut(self, protocol: type[T]) -> T | None:
        return None

    def hessian(self, alpha: float) -> PenalizedHessian:
        penalty, scales = self.terms.for_solver(self.scaling[1], self.solver.targets)
        beta = self.fit_at(alpha).dense(len(self.terms.factors))[:, 0] * self.scaling[1][:, None]
        return PenalizedHessian(penalty, scales, beta.ravel(), alpha, self._loss_hessian)

    def _loss_hessian(self, active: IntArray) -> FloatArray:
        columns, targets = np.divmod(active, self.solver.targets)
        used, places = np.unique(columns, return_inverse=True)
        return self.solver.gram_of(used)[np.ix_(places, places)] * (targets[:, None] == targets)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.terms.intercept + super().dof(knobs, squared) / self.solver.targets

    def _counted_dof(self, fits: Fits, alphas: FloatArray) -> FloatArray:
        return fits.coef.any(axis=2).sum(axis=0) + float(self.terms.intercept)

    def describe(self, choice: Choice) -> Choice:
        choice = super().describe(choice)
        if not self.targets_share_knobs:
            return choice
        return choice.with_attributes(alpha=float(choice.knob["alpha"][0]))


class SummedSharedColumns(SharedColumns, SummedLasso):
    pass


class TallSharedColumns(SharedColumns, MomentsPath):
    takes_constraints = True


class WideSharedColumns(SharedColumns, IterativePath):
    takes_constraints = True

    @cached_property
    def solver(self) -> Any:
        return RowsPath(self.z, self.sample.y, self.shares, self.shift, self.scaling[1], self.terms)
