"""Amounts that are often exactly zero, such as claims or rainfall."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from tikhon.errors import InputError
from tikhon.losses.links import Log
from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray

# Keeps the link finite where every amount is zero.
_LEAST_AMOUNT = 1e-30


@dataclass(frozen=True)
class Tweedie(Loss):
    """The deviance of a Poisson number of gamma amounts, with a log link.

    Parameters
    ----------
    power : float
        Between 1 and 2. A row's variance is ``dispersion * mean**power / weight``.

    References
    ----------
    Jørgensen (1987), Exponential dispersion models, JRSS B 49.
    """

    power: float = 1.5

    judges_tuning = True
    link = Log()
    explanation = "The measure of error that suits amounts which are often zero."
    takes_negative = False

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and 1 < self.power < 2):
            raise InputError(
                f"Tweedie's power lies between 1 and 2, not {self.power!r}. "
                'A power of 1 is loss="poisson", and of 2 loss="gamma".'
            )

    @cached_property
    def variance_power(self) -> float:  # type: ignore[override]
        return float(self.power)

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        rise, fall = 2 - self.power, self.power - 1
        expected, observed = self._terms(y, link)
        return 2 * (expected / rise + observed / fall - y**rise / (rise * fall))

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        expected, observed = self._terms(y, link)
        return expected - observed, (2 - self.power) * expected + (self.power - 1) * observed

    def information(self, hessian: FloatArray, link: FloatArray) -> FloatArray:
        return self.mean((2 - self.power) * link)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        expected, observed = self._terms(y, np.zeros(len(y)) if offset is None else offset)
        return np.log(float(weights @ observed) / (weights @ expected) or _LEAST_AMOUNT)

    def _terms(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and the target, each times ``mean**(1 - power)``."""
        return self.mean((2 - self.power) * link), y * self.mean((1 - self.power) * link)
