"""A smoothing spline whose penalty varies along x."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Path
from tikhon.errors import InputError
from tikhon.families.spline_path import SplinePath
from tikhon.plain import FloatArray, Knobs, Rows
from tikhon.risk.estimates import Reml
from tikhon.selection import search
from tikhon.solvers.flex import Flex, learn_flex
from tikhon.solvers.spline import Chain, Others

T = TypeVar("T")

MAX_REFITS = 1000


class AdaptiveSplinePath(SplinePath):
    """The knob multiplies a profile of the penalty that is learned from y.

    Folds and exact leave-one-out learn it again. The other estimates count its parameters.
    """

    @cached_property
    def flex(self) -> Flex:
        even = SplinePath(replace(self.family, alpha=None, dof=None), self.sample)
        even.ties = self.ties
        knobs, scores = search(even, Reml(even))
        penalty = knobs["alpha"][np.argmin(scores.risk)] * self.scale
        return learn_flex(even.chain, penalty, self.ties.within, len(self.sample))

    @cached_property
    def chain(self) -> Chain:
        return replace(self.even_chain(), flex=self.flex.values)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        trace = super().dof(knobs, squared)
        return np.minimum(trace + self.flex.dof, len(self.ties.points))

    def leave_one_out(self, knobs: Knobs, digest: Callable[[Rows, FloatArray], T]) -> list[T]:
        if len(self.sample) > MAX_REFITS:
            raise InputError(
                f'With adaptive=True, risk="loo" refits once per row, and the limit is '
                f'{MAX_REFITS:,} rows. Use risk="alo" or risk=10.'
            )
        return Path.leave_one_out(self, knobs, digest)

    def approximate_leave_one_out(
        self, knobs: Knobs, digest: Callable[[Rows, FloatArray], T]
    ) -> list[T]:
        return super().leave_one_out(knobs, digest)

    def left_out(self, knobs: Knobs, others: Others, rows: Rows) -> FloatArray:
        """The profile has seen the row, so its error is stretched as GCV would stretch it."""
        count, y = len(self.sample), self.sample.y[rows, None]
        stretch = 1 + self.flex.dof / np.maximum(count - self.dof(knobs), 1)
        return y + (super().left_out(knobs, others, rows) - y) * stretch

    def details(self, knobs: Knobs, knob: Knobs) -> dict[str, Any]:
        local = knob["alpha"] / self.flex.values[self.ties.index]
        return super().details(knobs, knob) | {"local_alpha": local}
