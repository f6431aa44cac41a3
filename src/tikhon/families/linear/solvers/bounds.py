"""Limits on coefficients, as the solvers need them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.plain import BoolArray, FloatArray


@dataclass(frozen=True, eq=False)
class Bounds:
    """``lower <= coef <= upper`` in the user's units. A solver's beta is ``coef * unit``."""

    lower: FloatArray
    upper: FloatArray
    unit: FloatArray

    @cached_property
    def low(self) -> FloatArray:
        return self.lower * self.unit

    @cached_property
    def high(self) -> FloatArray:
        return self.upper * self.unit

    @property
    def limited(self) -> BoolArray:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    @property
    def excludes_zero(self) -> BoolArray:
        return (self.lower > 0) | (self.upper < 0)

    def standardized(self, spread: FloatArray) -> "Bounds":
        return replace(self, unit=np.where(spread > 0, spread, 1))

    def with_intercept(self) -> "Bounds":
        return Bounds(
            np.append(-np.inf, self.lower), np.append(np.inf, self.upper), np.append(1, self.unit)
        )

    def take(self, columns: Any) -> "Bounds":
        return Bounds(self.lower[columns], self.upper[columns], self.unit[columns])

    def clip(self, beta: FloatArray) -> FloatArray:
        return np.clip(beta, self.low, self.high)

    def binds(self, beta: FloatArray) -> BoolArray:
        return (beta <= self.low) | (beta >= self.high)

    def unblocked(self, gradient: FloatArray) -> FloatArray:
        """The gradient at zero, less the parts that push against a bound."""
        return gradient * np.where(gradient > 0, self.lower < 0, self.upper > 0)

    def exactly(self, beta: FloatArray, coef: FloatArray) -> FloatArray:
        """``coef``, which rounding may have moved off a bound that its ``beta`` is on."""
        inside = np.clip(coef, self.lower, self.upper)
        return np.select([beta <= self.low, beta >= self.high], [self.lower, self.upper], inside)
