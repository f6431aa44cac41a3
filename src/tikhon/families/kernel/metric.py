"""Measuring the distance between encoded rows."""

import sys
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from tikhon.plain import BoolArray, FloatArray, Plain

_COMPILED = "tikhon.families.kernel.distances"
_MANY_DIFFERENCES = 2**26  # NumPy is through fewer before Numba has loaded.


@dataclass(frozen=True, eq=False)
class Metric(Plain):
    """``inverse_length_scale`` is one over each width. Two levels of a category are 1 apart."""

    origin: FloatArray
    inverse_length_scale: FloatArray
    categorical: BoolArray
    power: int

    @property
    def caps(self) -> FloatArray:
        return np.where(self.categorical, self.inverse_length_scale**self.power, np.inf)

    def place(self, x: FloatArray) -> FloatArray:
        """Rows as points whose coordinates are in widths."""
        return np.ascontiguousarray((x - self.origin) * self.inverse_length_scale)

    def expect(self, differences: float) -> None:
        """Load the compiled loop for a large job."""
        if differences > _MANY_DIFFERENCES:
            import_module(_COMPILED)

    def distances(self, points: FloatArray, others: FloatArray) -> FloatArray:
        """Between placed points. ``others`` is quickest in Fortran order."""
        if _COMPILED in sys.modules:
            from tikhon.families.kernel.distances import distances

            return distances(points, np.ascontiguousarray(others.T), self.caps, self.power)
        total = np.zeros((len(points), len(others)))
        for own, other, cap in zip(points.T, others.T, self.caps, strict=True):
            total += np.minimum(np.abs(own[:, None] - other) ** self.power, cap)
        return total ** (1 / self.power)
