"""A smoothing spline, as a polynomial after each knot."""

import sys
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from tikhon.contracts import Model
from tikhon.errors import InputError
from tikhon.families.spline.cubic_precision import diffusion_of, precision_at
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, Matrix

# Python is through this many knots before Numba has loaded.
_FEW_KNOTS = 100_000


@dataclass(frozen=True, eq=False)
class SplineModel(Model):
    """``derivatives[i]`` are those of the curve less ``level`` just after knot i, from the 0th.

    They and ``penalty`` are on the scale where ``unit`` is 1. With the knots' ``weights`` and
    ``flex`` (None if it is 1 throughout), and the variance ``noise``, that gives the bands.
    """

    knots: FloatArray
    derivatives: FloatArray
    level: float
    unit: float
    periodic: bool
    weights: FloatArray
    flex: FloatArray | None
    penalty: float
    noise: float

    keeps_rows = True

    @property
    def order(self) -> int:
        return self.derivatives.shape[1] // 2

    def predict(self, x: Matrix) -> FloatArray:
        return self.derivative(x, 0)

    def derivative(self, x: Matrix, order: int) -> FloatArray:
        check_derivative(order)
        values = np.zeros(len(x))
        if order >= 2 * self.order:
            return values

        def fill(rows: slice) -> None:
            points = wrapped(x[rows, 0], self.unit, self.periodic)
            # In order, the points find their knots without missing the cache.
            ranks = np.argsort(points)
            values[rows][ranks] = self._evaluate(points[ranks], order)

        map_threads(fill, row_blocks(len(x), 1), 200 * len(x))
        return values

    def variance(self, x: Matrix) -> FloatArray:
        """The posterior variance, which allows for bias on average over the curve (Wahba, 1983)."""
        flex = np.ones(len(self.knots)) if self.flex is None else self.flex
        small = len(self.knots) < _FEW_KNOTS and "numba" not in sys.modules
        if small and self.order == 2 and not self.periodic:
            given = self.knots, self.unit, self.weights, flex * diffusion_of(self.penalty)
            return self.noise / precision_at(x[:, 0], *given)
        from tikhon.families.spline.smoother import StateSpace

        y = np.zeros(len(self.knots))
        system = StateSpace(self.knots, flex, self.weights, y, self.order, self.unit, self.periodic)
        points = wrapped(x[:, 0], self.unit, self.periodic)
        return self.noise / system.at(np.array([self.penalty]), points).precision[:, 0]

    def scaled_variance(self, factors: FloatArray) -> "SplineModel":
        return replace(self, noise=self.noise * factors.item())

    def _evaluate(self, points: FloatArray, order: int) -> FloatArray:
        pieces = np.searchsorted(self.knots, points, side="right") - 1
        early = slice(np.searchsorted(pieces, 0))
        pieces[early] = -1 if self.periodic else 0
        steps, terms = (points - self.knots[pieces]) / self.unit, self.derivatives.take(pieces, 0)
        if self.periodic:
            steps[early] += 1
        else:
            terms[early, self.order :] = 0
        total = terms[:, -1]
        for k in reversed(range(order, 2 * self.order - 1)):
            total = total * steps / (k + 1 - order) + terms[:, k]
        return total / self.unit**order if order else total + self.level


def check_derivative(order: int) -> None:
    if not isinstance(order, Integral) or order < 0:
        raise InputError(f"A derivative's order is a whole number from 0 up, not {order!r}.")


def wrapped(x: FloatArray, unit: float, periodic: bool) -> FloatArray:
    return np.mod(x, unit) if periodic else x
