"""Counts."""

from dataclasses import dataclass

import numpy as np

from tikhon.errors import InputError
from tikhon.losses.links import Log
from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray

# Keeps the link finite where there is no event at all.
_LEAST_EVENTS = 1e-9


@dataclass(frozen=True)
class Poisson(Loss):
    """The Poisson deviance with a log link."""

    link = Log()
    explanation = "The measure of error that suits counts."
    known_dispersion = discrete = canonical = True
    takes_negative = False
    variance_power = 1.0

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return 2 * (y * (np.log(np.where(y > 0, y, 1)) - link - 1) + self.mean(link))

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean = self.mean(link)
        return mean - y, mean

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        exposure = weights.sum() if offset is None else weights @ self.mean(offset)
        return np.log(max(float(weights @ y), _LEAST_EVENTS) / exposure)

    def check(self, y: FloatArray) -> None:
        if y.min() < 0:
            raise InputError(f'loss="poisson" needs counts, but y goes down to {y.min():g}.')
