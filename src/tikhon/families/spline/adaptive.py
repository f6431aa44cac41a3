"""A smoothing spline whose penalty varies along x."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tikhon.contracts import Choice, Path, Split, Validation, grid
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.families.spline.cubic import LANES
from tikhon.families.spline.flex import Flex, learn_flex
from tikhon.families.spline.path import SplinePath
from tikhon.families.spline.smoother import StateSpace
from tikhon.risk.along_x import NoiseAlongX


class AdaptiveSplinePath(SplinePath):
    """The knob multiplies a profile of the penalty that is learned from y.

    Each fold learns it again, and the estimates that don't refit are charged for its parameters.
    """

    @cached_property
    def flex(self) -> Flex:
        even = SplinePath(self.family, self.sample)
        even.ties = self.ties
        # The steps from here move the penalty's level too, so a rough start is enough.
        alphas = even.automatic().first
        best = int(np.argmin(even.reml(grid(alpha=alphas))))
        beside = alphas[max(best - 1, 0) : best + 2]
        alphas = np.geomspace(beside[0], beside[-1], LANES)
        penalty = alphas[np.argmin(even.reml(grid(alpha=alphas)))] * self.scale
        return learn_flex(even.system, penalty, self.ties.within, len(self.sample))

    @cached_property
    def system(self) -> StateSpace:
        return replace(self.even_system(), flex=self.flex.values)

    def under(self, noise: NoiseAlongX) -> Path:
        self.flex = AdaptiveSplinePath(self.family, noise.whitened(self.sample)).flex
        return self

    def learned_dof(self) -> float:
        return self.flex.dof

    def validation(self, splits: Sequence[Split]) -> Validation:
        return KeptFolds(self, splits)

    def describe(self, choice: Choice) -> Choice:
        local = choice.chosen["alpha"] / self.flex.values[self.ties.owners]
        return choice.with_attributes(local_alpha=local)
