"""A sum of penalized splines of projections, and one step of fitting it.

For given directions the splines are a linear fit. All directions then move together by a
Gauss-Newton step, whose equations also give each penalty's strength by the Fellner-Schall update.

References
----------
Friedman and Stuetzle (1981), Projection pursuit regression, JASA 76.
Wood and Fasiolo (2017), A generalized Fellner-Schall method for smoothing parameter optimization
with application to Tweedie location, scale and shape models, Biometrics 73.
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

FLOOR = 1e-9
"""Per row: the least strength, which keeps equations sound, and the least variance of the noise."""
_HESSIAN_ROWS = 16_384  # The Hessian only shapes the step, so a sample of rows serves.
_QUARTILE_ROWS = 4096
_SHIFT = 1e-6  # Of a projection with variance 1, for a spline's derivative by differences.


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
        return (self.x * self.weights) @ self.x.T / self.count + FLOOR * np.eye(len(self.x))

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
    """Splines along a direction, with the quadratic forms of roughness and mean squared slope."""

    along: FloatArray
    splines: Splines
    roughness: FloatArray
    steepness: FloatArray

    @classmethod
    def of(cls, points: Points, direction: FloatArray, knots: int) -> "RidgeBasis":
        projection = direction @ points.x
        some = np.sort(projection[:_QUARTILE_ROWS])
        low, middle, high = some[[len(some) // 4, len(some) // 2, 3 * len(some) // 4]]
        # Knots are even in the bulk, and spread out in long tails.
        bulk = max(1.5 * (high - low), 0.1)
        extremes = np.array([projection.min() - 1e-3, projection.max() + 1e-3])
        low, high = np.arcsinh((extremes - middle) / bulk)
        splines = Splines(middle + bulk * np.sinh(np.linspace(low, high, knots)))
        # The coefficients of a straight line are its values at these places.
        gaps = np.diff(np.convolve(splines.padded[1:-1], np.ones(3) / 3, "valid"))[:, None]
        slopes = np.diff(np.eye(splines.size), axis=0) / gaps
        # Wide cells hold few rows, and are made stiffer so that the curve can't swing between them.
        widths = (gaps[1:] + gaps[:-1]) / 2
        second = np.diff(slopes, axis=0) * widths * np.minimum(widths / widths.min(), 30) ** 2
        return cls(direction, splines, second.T @ second, slopes.T @ slopes / len(slopes))


@dataclass(frozen=True, eq=False)
class RidgeTerms:
    """Directions (a row each), their splines, and the strengths of the penalties.

    ``lambdas`` weighs each spline's roughness. ``ridge`` weighs the mean square of each term's
    gradient in x, which for a straight term is the ridge of a linear model. Each term has its own,
    since a shared one would reward splitting a term into twins.
    """

    directions: FloatArray
    bases: tuple[RidgeBasis, ...]
    lambdas: FloatArray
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
    """The splines at each row, as ``numerics.runs`` takes them, and their cross-products."""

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
        penalty = FLOOR * points.count * np.eye(len(design.gram))
        for j, basis in enumerate(terms.bases):
            own = terms.span(j)
            penalty[own, own] += terms.lambdas[j] * basis.roughness + ridges[j] * basis.steepness
        self.penalty = _jittered(penalty)
        coef = np.linalg.solve(design.gram + penalty, design.moment)
        self.coef = coef.reshape(-1, terms.size)
        self.objective = float(points.weights @ points.y**2 - coef @ design.moment)
        self.rss = max(self.objective - float(coef @ penalty @ coef), FLOOR * points.count)

    def values(self, shift: float = 0.0) -> FloatArray:
        """Each term's value in each row, with the projections moved by ``shift``."""
        values = np.empty(self.design.starts.shape)
        for rows, j, projection in self.terms.projections(self.points):
            splines = self.terms.bases[j].splines
            values[j, rows] = splines.combine(projection + shift, self.coef[[j]])
        return values

    def step(self) -> tuple[FloatArray, RidgeTerms, float]:
        """The directions' step, terms with better strengths, and the variance of the noise."""
        points, terms, values = self.points, self.terms, self.values()
        splines, width = self.coef.size, len(points.x)
        slopes = (self.values(_SHIFT) - values) / _SHIFT
        matrix = self._gauss_newton_hessian(slopes)
        matrix[:splines, :splines] += self.penalty
        pairs = zip(terms.bases, self.coef, strict=True)
        steepness = np.array([coef @ basis.steepness @ coef for basis, coef in pairs])
        ridges = terms.ridge * steepness + FLOOR * points.count
        for j, normal in enumerate(terms.directions @ points.covariance):
            own = slice(splines + j * width, splines + (j + 1) * width)
            # The spline can undo a change of length, so the step is held to turning.
            constraint = 100 * points.count * (steepness[j] + 1e-3) * np.outer(normal, normal)
            matrix[own, own] += ridges[j] * np.eye(width) + constraint
        invert(_jittered(matrix))
        descent = (slopes * (points.weights * (points.y - values.sum(axis=0)))) @ points.x.T
        change = matrix[splines:, splines:] @ (descent - ridges[:, None] * terms.directions).ravel()
        return change.reshape(-1, width), *self._fellner_schall(matrix, steepness, ridges)

    def _gauss_newton_hessian(self, slopes: FloatArray) -> FloatArray:
        """Cross-products of the derivatives by spline coefficients and then by directions."""
        points, design, splines = self.points, self.design, self.coef.size
        size = splines + self.terms.directions.size
        some = min(len(points.y), max(_HESSIAN_ROWS, 20 * size))
        matrix = np.zeros((size, size))
        for rows in row_blocks(some, size, max(2**17, 512 * size)):
            roots = np.sqrt(points.weights[rows])
            block, length = np.zeros((size, len(roots))), len(roots)
            within = np.arange(4 * length).reshape(4, -1)
            cells = design.starts[:, None, rows] * np.intp(length) + within
            block.ravel()[cells] = design.values[:, :, rows] * roots
            by_direction = block[splines:].reshape(len(slopes), -1, length)
            np.multiply((slopes[:, rows] * roots)[:, None], points.x[:, rows], out=by_direction)
            matrix += block @ block.T
        if some < len(points.y):
            matrix *= points.count / points.weights[:some].sum()
            # What the sample missed, such as a rare level, must not look free to move.
            whole = np.append(design.gram.diagonal(), (slopes**2 * points.weights) @ points.x.T**2)
            matrix[np.diag_indices(size)] += np.maximum(whole - 2 * matrix.diagonal(), 0)
        return matrix

    def _fellner_schall(
        self, inverse: FloatArray, steepness: FloatArray, ridges: FloatArray
    ) -> tuple[RidgeTerms, float]:
        """Each strength becomes the noise variance over its penalty per degree of freedom."""
        points, terms, splines = self.points, self.terms, self.coef.size
        spline_dof, roughness = np.empty((2, len(self.coef)))
        for j, (basis, coef) in enumerate(zip(terms.bases, self.coef, strict=True)):
            own = terms.span(j)
            trace = terms.lambdas[j] * np.vdot(inverse[own, own], basis.roughness)
            spline_dof[j] = terms.size - 2 - trace
            roughness[j] = max(float(coef @ basis.roughness @ coef), 1e-200)
        variances = inverse.diagonal()[splines:].reshape(len(ridges), -1)
        direction_dof = np.sum(1 - ridges[:, None] * variances, axis=1)
        residual_dof = points.count - 1 - spline_dof.sum() - direction_dof.sum()
        noise = self.rss / max(residual_dof, 0.1 * points.count)
        gradients = np.maximum(steepness * np.sum(terms.directions**2, axis=1), 1e-200)
        limits = FLOOR * points.count, 1e3 * points.count
        lambdas = np.clip(noise * np.maximum(spline_dof, 1e-6) / roughness, *limits)
        ridge = np.clip(noise * np.maximum(direction_dof, 1e-6) / gradients, *limits)
        return replace(terms, lambdas=lambdas, ridge=ridge), noise


def _jittered(matrix: FloatArray) -> FloatArray:
    """Raise the diagonal in place by more than rounding, so that the matrix stays definite."""
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + 1e-13))
    return matrix
