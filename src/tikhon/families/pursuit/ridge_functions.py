"""A sum of penalized splines of projections, and one step of fitting it.

For given directions the splines are a linear fit. All directions then move together by a
Gauss-Newton step, whose equations also give each penalty's strength by the Fellner-Schall update.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.bases.bsplines import Splines
from tikhon.numerics import runs
from tikhon.numerics.cholesky import invert
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray

LEAST = 1e-9
"""Per row: the least strength, which keeps equations sound, and the least variance of the noise."""
_CURVATURE_ROWS = 16_384
_QUARTILE_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Points:
    """Standardized ``x`` (inputs, rows) and ``y``, which stand for ``count`` independent rows.

    Any first few rows are a fair sample.
    """

    x: FloatArray
    y: FloatArray
    shares: FloatArray
    count: float

    @cached_property
    def weights(self) -> FloatArray:
        return self.shares * (self.count / self.shares.sum())

    @cached_property
    def covariance(self) -> FloatArray:
        return (self.x * self.weights) @ self.x.T / self.count + LEAST * np.eye(len(self.x))

    def first(self, rows: int) -> "Points":
        if 2 * rows > len(self.y):
            return self
        count = self.count * rows / len(self.y)
        return Points(self.x[:, :rows].copy(), self.y[:rows], self.shares[:rows], count)

    def normalized(self, directions: FloatArray) -> FloatArray:
        """Scaled so that their projections have variance 1."""
        variances = np.sum((directions @ self.covariance) * directions, axis=-1, keepdims=True)
        return directions / np.sqrt(variances + 1e-300)


class RidgeBasis(NamedTuple):
    """Splines laid along a direction, with the quadratic forms of their bends and mean slope."""

    along: FloatArray
    splines: Splines
    bend: FloatArray
    slope: FloatArray

    @classmethod
    def lay(cls, points: Points, direction: FloatArray, knots: int) -> "RidgeBasis":
        projection = direction @ points.x
        some = np.sort(projection[:_QUARTILE_ROWS])
        low, middle, high = some[[len(some) // 4, len(some) // 2, 3 * len(some) // 4]]
        # Knots are even in the bulk, and spread out in long tails.
        bulk = max(1.5 * (high - low), 0.1)
        ends = np.arcsinh(
            (np.array([projection.min() - 1e-3, projection.max() + 1e-3]) - middle) / bulk
        )
        splines = Splines(middle + bulk * np.sinh(np.linspace(ends[0], ends[1], knots)))
        # The coefficients of a straight line are its values at these places.
        gaps = np.diff(np.convolve(splines.padded[1:-1], np.ones(3) / 3, "valid"))[:, None]
        slopes = np.diff(np.eye(splines.size), axis=0) / gaps
        # Wide cells hold few rows, and are made stiffer so that the curve can't swing between them.
        widths = (gaps[1:] + gaps[:-1]) / 2
        bends = np.diff(slopes, axis=0) * widths * np.minimum(widths / widths.min(), 30) ** 2
        return cls(direction, splines, bends.T @ bends, slopes.T @ slopes / len(slopes))


@dataclass(frozen=True, eq=False)
class RidgeTerms:
    """Directions (a row each), their splines, and the strengths of the penalties.

    ``stiffness`` weighs each spline's bends. ``ridge`` weighs the mean square of each term's
    gradient in x, which for a straight term is the ridge of a linear model. Each term has its own,
    since a shared one would reward splitting a term into twins.
    """

    directions: FloatArray
    bases: tuple[RidgeBasis, ...]
    stiffness: FloatArray
    ridge: FloatArray

    @property
    def size(self) -> int:
        """The coefficients of each spline."""
        return self.bases[0].splines.size

    def span(self, term: int) -> slice:
        return slice(term * self.size, (term + 1) * self.size)

    def projections(self, points: Points) -> Iterator[tuple[slice, int, FloatArray]]:
        """Each term's projection, for blocks of rows that stay in cache."""
        for rows in row_blocks(len(points.y), 16):
            for term, projection in enumerate(self.directions @ points.x[:, rows]):
                yield rows, term, projection


class SplineMatrix(NamedTuple):
    """The splines at each row, as ``numerics.runs`` takes them, and their cross-
    products."""

    starts: IntArray
    values: FloatArray
    gram: FloatArray
    moment: FloatArray

    @classmethod
    def of(cls, points: Points, terms: RidgeTerms) -> "SplineMatrix":
        count, size, length = len(terms.bases), terms.size, len(points.y)
        starts, values = np.empty((count, length), np.uint32), np.empty((count, 4, length))
        for rows, j, projection in terms.projections(points):
            start, values[j, :, rows] = terms.bases[j].splines.run(projection)
            starts[j, rows] = start + j * size
        block = starts, values.reshape(-1, length), 4 * np.arange(count + 1)
        half, moment = np.zeros((count * size, count * size)), np.zeros(count * size)
        runs.add_products(*block, points.weights, count, half)
        runs.multiply_transposed(*block, points.weights * points.y, moment)
        return cls(starts, values, half + half.T, moment)


class PursuitFit:
    """The best splines for given terms. Terms that differ only in strengths share a ``design``."""

    def __init__(
        self, points: Points, terms: RidgeTerms, design: SplineMatrix | None = None
    ) -> None:
        self.points, self.terms = points, terms
        self.design = design = design or SplineMatrix.of(points, terms)
        ridges = terms.ridge * np.sum(terms.directions**2, axis=1)
        penalty = LEAST * points.count * np.eye(len(design.gram))
        for j, basis in enumerate(terms.bases):
            own = terms.span(j)
            penalty[own, own] += terms.stiffness[j] * basis.bend + ridges[j] * basis.slope
        self.penalty = _firmed(penalty)
        coef = np.linalg.solve(design.gram + penalty, design.moment)
        self.coef = coef.reshape(-1, terms.size)
        self.objective = float(points.weights @ points.y**2 - coef @ design.moment)
        self.error = max(self.objective - float(coef @ penalty @ coef), LEAST * points.count)

    def values(self, shift: float = 0.0) -> FloatArray:
        """Each term's value in each row, with the projections moved by ``shift``."""
        values = np.empty(self.design.starts.shape)
        for rows, j, projection in self.terms.projections(self.points):
            values[j, rows] = self.terms.bases[j].splines.combine(
                projection + shift, self.coef[[j]]
            )
        return values

    def step(self) -> tuple[FloatArray, RidgeTerms, float]:
        """The directions' step, terms with better strengths, and the variance of the noise."""
        points, terms, values = self.points, self.terms, self.values()
        splines, width = self.coef.size, len(points.x)
        slopes = (self.values(1e-6) - values) / 1e-6
        matrix = self._curvature(slopes)
        matrix[:splines, :splines] += self.penalty
        steepness = np.array([c @ b.slope @ c for b, c in zip(terms.bases, self.coef, strict=True)])
        ridges = terms.ridge * steepness + LEAST * points.count
        for j, lengthening in enumerate(terms.directions @ points.covariance):
            own = slice(splines + j * width, splines + (j + 1) * width)
            # The spline can undo a change of length, so the step is held to turning.
            held = 100 * points.count * (steepness[j] + 1e-3) * np.outer(lengthening, lengthening)
            matrix[own, own] += ridges[j] * np.eye(width) + held
        invert(_firmed(matrix))
        pull = (slopes * (points.weights * (points.y - values.sum(axis=0)))) @ points.x.T
        turn = matrix[splines:, splines:] @ (pull - ridges[:, None] * terms.directions).ravel()
        return turn.reshape(-1, width), *self._strengths(matrix, steepness, ridges)

    def _curvature(self, slopes: FloatArray) -> FloatArray:
        """Cross-products of the derivatives by spline coefficients and then by directions.

        They only shape the step, so of many rows a sample serves.
        """
        points, design, splines = self.points, self.design, self.coef.size
        size = splines + self.terms.directions.size
        some = min(len(points.y), max(_CURVATURE_ROWS, 20 * size))
        matrix = np.zeros((size, size))
        for rows in row_blocks(some, size, max(2**17, 512 * size)):
            roots = np.sqrt(points.weights[rows])
            block, length = np.zeros((size, len(roots))), len(roots)
            cells = design.starts[:, None, rows] * np.intp(length) + np.arange(4 * length).reshape(
                4, -1
            )
            block.ravel()[cells] = design.values[:, :, rows] * roots
            turns = block[splines:].reshape(len(slopes), -1, length)
            np.multiply((slopes[:, rows] * roots)[:, None], points.x[:, rows], out=turns)
            matrix += block @ block.T
        if some < len(points.y):
            matrix *= points.count / points.weights[:some].sum()
            # What the sample missed, such as a rare level, must not look free to move.
            whole = np.append(design.gram.diagonal(), (slopes**2 * points.weights) @ points.x.T**2)
            np.fill_diagonal(
                matrix, matrix.diagonal() + np.maximum(whole - 2 * matrix.diagonal(), 0)
            )
        return matrix

    def _strengths(
        self, inverse: FloatArray, steepness: FloatArray, ridges: FloatArray
    ) -> tuple[RidgeTerms, float]:
        """Each strength becomes the noise variance over its penalty per degree of freedom."""
        points, terms, splines = self.points, self.terms, self.coef.size
        bent, bends = np.empty((2, len(self.coef)))
        for j, (basis, coef) in enumerate(zip(terms.bases, self.coef, strict=True)):
            own = terms.span(j)
            bent[j] = terms.size - 2 - terms.stiffness[j] * np.vdot(inverse[own, own], basis.bend)
            bends[j] = max(float(coef @ basis.bend @ coef), 1e-200)
        turned = np.sum(
            1 - ridges[:, None] * inverse.diagonal()[splines:].reshape(len(ridges), -1), axis=1
        )
        noise = self.error / max(points.count - 1 - bent.sum() - turned.sum(), 0.1 * points.count)
        gradients = np.maximum(steepness * np.sum(terms.directions**2, axis=1), 1e-200)
        limits = LEAST * points.count, 1e3 * points.count
        stiffness = np.clip(noise * np.maximum(bent, 1e-6) / bends, *limits)
        ridge = np.clip(noise * np.maximum(turned, 1e-6) / gradients, *limits)
        return replace(terms, stiffness=stiffness, ridge=ridge), noise


def _firmed(matrix: FloatArray) -> FloatArray:
    """Raise the diagonal in place by more than rounding, so that the matrix stays definite."""
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + 1e-13))
    return matrix
