"""Least squares."""

from dataclasses import dataclass

import numpy as np

from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray


@dataclass(frozen=True)
class Squared(Loss):
    risk_name = "mean squared error"
    quadratic = canonical = True

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        error = link - y
        return np.multiply(error, error, out=error)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        return link - y, np.ones_like(link)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return np.average(y if offset is None else y - offset, axis=0, weights=weights)
