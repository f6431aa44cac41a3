"""The windows of local regression, and the sums that a local fit is made from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.plain import BoolArray, FloatArray

# Distances this near a radius count as equal to it, so that a change of units moves no point.
EDGE_TOLERANCE = 1e-9
# A Gaussian window is empty when its nearest point is this many radii away.
_GAUSSIAN_EMPTY = 2.5


@dataclass(frozen=True)
class Window:
    """``(1 - u**inner) ** outer`` for ``u = distance / radius`` up to 1, or else a Gaussian.

    The Gaussian has ``inner = 0``. Points count up to ``reach`` radii. A local line is followed up
    to ``extrapolation`` standard deviations from the centre of the points that it rests on.
    """

    inner: int
    outer: int
    reach: float = 1 + EDGE_TOLERANCE
    extrapolation: float = 5

    def weigh(self, squares: FloatArray) -> FloatArray:
        """The weights at these values of ``u**2``, which are overwritten."""
        if not self.inner:
            # Capped, since arithmetic on subnormal numbers is slow.
            np.minimum(squares, 200, out=squares)
            return np.exp(np.multiply(squares, -0.5, out=squares), out=squares)
        if not self.outer:
            return np.less_equal(squares, self.reach**2, out=squares)
        np.minimum(squares, 1, out=squares)
        if self.inner == 3:
            squares *= np.sqrt(squares)
        base = np.subtract(1, squares, out=squares)
        return base if self.outer == 1 else np.multiply(base * base, base, out=base)

    def widened(self, radii: FloatArray, nearest: FloatArray) -> FloatArray:
        """The radii, where an empty window grows with the distance to the nearest point."""
        if not self.inner:
            return np.maximum(radii, nearest - (_GAUSSIAN_EMPTY - 1) * radii)
        edge = 1 - EDGE_TOLERANCE if self.outer else 1 + EDGE_TOLERANCE / 2
        return np.where(nearest < edge * radii, radii, 3 * nearest)


WINDOWS = {
    "gaussian": Window(0, 0, reach=8, extrapolation=15),
    "epanechnikov": Window(2, 1),
    "tricube": Window(3, 3),
    "box": Window(1, 0),
}


class Sums(NamedTuple):
    """For each query, sums over the points of weight times window times the named term.

    ``u`` is a point less the query, and has a last axis over the columns. A variance of u below
    ``rounding`` is not to be trusted.
    """

    one: FloatArray
    u: FloatArray
    uu: FloatArray
    y: FloatArray
    uy: FloatArray
    rounding: FloatArray

    def plus(self, weight: FloatArray, total: FloatArray) -> "Sums":
        """With more weight at each query itself, and the weighted sum of its y."""
        return self._replace(one=self.one + weight, y=self.y + total)

    def put(self, where: BoolArray, other: "Sums") -> "Sums":
        merged = Sums(*(part.copy() for part in self))
        for part, new in zip(merged, other, strict=True):
            part[where] = new
        return merged


class EquivalentKernel(NamedTuple):
    """A local fit gives each point ``weight * window * (height + slope @ u)`` of its value."""

    height: FloatArray
    slope: FloatArray

    @classmethod
    def through(cls, sums: Sums, degree: int, window: Window) -> "EquivalentKernel":
        """Far from the points, and where they fix no line, it fades to the local mean."""
        share = 1 / sums.one
        if not degree:
            return cls(share, np.zeros_like(sums.u))
        centre, width = sums.u * share[:, None], sums.u.shape[1]
        scatter = sums.uu * share[:, None, None] - centre[:, :, None] * centre[:, None, :]
        solved: FloatArray
        if width == 1:
            solved = centre / np.maximum(scatter[:, 0], sums.rounding[:, None])
        else:
            scatter += sums.rounding[:, None, None] * np.eye(width)
            solved = np.linalg.solve(scatter, centre[:, :, None])[:, :, 0]
        mahalanobis = np.einsum("ij,ij->i", centre, solved)
        limit = window.extrapolation**2 + width - 1
        tapered = share * (limit / np.maximum(np.abs(mahalanobis), limit)) ** 2
        return cls(share + tapered * mahalanobis, solved * -tapered[:, None])

    def value(self, sums: Sums) -> FloatArray:
        return self.height * sums.y + np.einsum("ij,ij->i", self.slope, sums.uy)

    def variance(self, squared: Sums) -> FloatArray:
        """For unit noise at unit weight, given the sums under the squared window."""
        linear = np.einsum("ij,ij->i", self.slope, squared.u)
        quadratic = np.einsum("ij,ijk,ik->i", self.slope, squared.uu, self.slope)
        return np.maximum(self.height * (self.height * squared.one + 2 * linear) + quadratic, 0)
