"""Positive amounts whose spread grows in proportion to their mean."""

from dataclasses import dataclass

import numpy as np

from tikhon.errors import InputError
from tikhon.losses.links import Log
from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray


@dataclass(frozen=True)
class Gamma(Loss):
    """The gamma deviance with a log link."""

    link = Log()
    explanation = "A measure of error relative to the outcome's size."
    takes_negative = False
    variance_power = 2.0

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return 2 * (y * self.mean(-link) + link - np.log(y) - 1)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        ratio = y * self.mean(-link)
        return 1 - ratio, ratio

    def information(self, hessian: FloatArray, link: FloatArray) -> FloatArray:
        return np.ones_like(hessian)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return np.log(np.average(y if offset is None else y * self.mean(-offset), weights=weights))

    def check(self, y: FloatArray) -> None:
        if y.min() <= 0:
            raise InputError(
                f'loss="gamma" needs positive targets, but y goes down to {y.min():g}. '
                'loss="poisson" allows zeros.'
            )
