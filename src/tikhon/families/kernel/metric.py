"""Measuring the distance between encoded rows."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from tikhon.kernels import Kernel, decay_of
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
    rotation: FloatArray | None = None
    """If given, the widths are along ``(x - origin) @ rotation``, which leaves categories alone."""

    @property
    def caps(self) -> FloatArray:
        return np.where(self.categorical, self.inverse_length_scale**self.power, np.inf)

    def place(self, x: FloatArray) -> FloatArray:
        """Rows as points whose coordinates are in widths."""
        moved = x - self.origin if self.rotation is None else self.along_widths(x)
        return np.ascontiguousarray(moved * self.inverse_length_scale)

    def along_widths(self, x: FloatArray) -> FloatArray:
        """Columns that each have one of the widths."""
        return x if self.rotation is None else (x - self.origin) @ self.rotation

    def expect(self, differences: float) -> None:
        """Load the compiled loop for a large job."""
        if differences > _MANY_DIFFERENCES:
            import_module(_COMPILED)

    def distances(self, points: FloatArray, others: FloatArray) -> FloatArray:
        """Between placed points. ``others`` is quickest in Fortran order."""
        if _COMPILED in sys.modules:
            return self._compiled(points, others, self.power == 2, ())
        total = np.zeros((len(points), len(others)), points.dtype)
        for own, other, cap in zip(points.T, others.T, self.caps, strict=True):
            total += np.minimum(np.abs(own[:, None] - other) ** self.power, cap)
        return total ** (1 / self.power)

    def covariances(self, kernel: Kernel, points: FloatArray, others: FloatArray) -> FloatArray:
        """The kernel at the ``distances``."""
        if _COMPILED in sys.modules and (decay := decay_of(kernel)):
            root = self.power == 2 and not decay.squared
            return self._compiled(points, others, root, decay[:3])
        return kernel.profile(self.distances(points, others))

    def _compiled(
        self, points: FloatArray, others: FloatArray, root: bool, decay: Sequence[float]
    ) -> FloatArray:
        from tikhon.families.kernel.distances import pairwise

        caps, terms = (np.array(part, points.dtype) for part in (self.caps, decay))
        return pairwise(points, np.ascontiguousarray(others.T), caps, self.power, root, terms)
