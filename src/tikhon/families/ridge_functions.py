"""Fitting a sum of penalized splines of projections, one more term at a time.

For given directions the splines are a linear fit. All directions then move together by a
Gauss-Newton step, whose equations also give each penalty's strength by the Fellner-Schall update.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.errors import ConvergenceWarning
from tikhon.models.terms import Run, Splines
from tikhon.plain import FloatArray
from tikhon.solvers.cholesky import invert
from tikhon.threads import row_blocks

_MAX_STEPS = 500
# After these steps the strengths and knots stay put, so that the objective can only fall.
_ADAPTING_STEPS = 25
_TOLERANCE = 1e-3
# Per row: the least strength, which keeps equations sound, and the least variance of the noise.
_LEAST = 1e-9
_SEARCH_ROWS = 4096
_RANDOM_DIRECTIONS = 24
_BINS = 12


@dataclass(frozen=True, eq=False)
class Points:
    """Standardized ``x`` (inputs, rows) and ``y``, which stand for ``count`` independent rows."""

    x: FloatArray
    y: FloatArray
    shares: FloatArray
    count: float

    @cached_property
    def weights(self) -> FloatArray:
        return self.shares * (self.count / self.shares.sum())

    @cached_property
    def covariance(self) -> FloatArray:
        return (self.x * self.weights) @ self.x.T / self.count + _LEAST * np.eye(len(self.x))

    def first(self, rows: int) -> "Points":
        if 2 * rows > len(self.y):
            return self
        count = self.count * rows / len(self.y)
        return Points(self.x[:, :rows].copy(), self.y[:rows], self.shares[:rows], count)

    def normalized(self, directions: FloatArray) -> FloatArray:
        """Scaled so that their projections have variance 1."""
        variances = np.sum((directions @ self.covariance) * directions, axis=-1, keepdims=True)
        return directions / np.sqrt(variances + 1e-300)


class Basis(NamedTuple):
    """Splines laid along a direction, with the quadratic forms of their bends and mean slope."""

    along: FloatArray
    splines: Splines
    bend: FloatArray
    slope: FloatArray

    @classmethod
    def lay(cls, points: Points, direction: FloatArray, knots: int) -> "Basis":
        projection = direction @ points.x
        some = np.sort(projection[:_SEARCH_ROWS])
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
        bends = np.diff(slopes, axis=0) * (gaps[1:] + gaps[:-1]) / 2
        return cls(direction, splines, bends.T @ bends, slopes.T @ slopes / len(slopes))


@dataclass(frozen=True, eq=False)
class Terms:
    """Directions (a row each), their splines, and the strengths of the penalties.

    ``stiffness`` weighs each spline's bends. ``ridge`` weighs the mean square of each term's
    gradient in x, which for straight terms is the ridge of a linear model.
    """

    directions: FloatArray
    bases: tuple[Basis, ...]
    stiffness: FloatArray
    ridge: float


class Fit:
    """The best splines for given terms. ``same_design`` is a fit that differs only in strengths."""

    runs: list[Run]
    gram: FloatArray
    moment: FloatArray

    def __init__(self, points: Points, terms: Terms, same_design: "Fit | None" = None) -> None:
        self.points, self.terms = points, terms
        self.size = terms.bases[0].splines.size
        self.projections = terms.directions @ points.x
        if same_design:
            self.runs, self.gram, self.moment = (
                same_design.runs,
                same_design.gram,
                same_design.moment,
            )
        else:
            self.runs = [
                b.splines.run(t) for b, t in zip(terms.bases, self.projections, strict=True)
            ]
            self.gram, self.moment = self._products(points.y)
        lengths = np.sum(terms.directions**2, axis=1)
        penalty = _LEAST * points.count * np.eye(len(self.gram))
        for j, basis in enumerate(terms.bases):
            own = slice(j * self.size, (j + 1) * self.size)
            penalty[own, own] += (
                terms.stiffness[j] * basis.bend + terms.ridge * lengths[j] * basis.slope
            )
        self.matrix = self.gram + penalty
        coef = np.linalg.solve(self.matrix, self.moment)
        self.coef = coef.reshape(-1, self.size)
        self.objective = float(points.weights @ points.y**2 - coef @ self.moment)
        self.error = max(self.objective - float(coef @ penalty @ coef), _LEAST * points.count)

    def _products(
        self, y: FloatArray, slopes: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Weighted cross-products of the splines, and of the directions if given their slopes."""
        count, splines, x = len(self.runs), len(self.runs) * self.size, self.points.x
        width = splines + 1 + (0 if slopes is None else count * len(x))
        products = np.zeros((width, width))
        for rows in row_blocks(len(y), width, max(2**17, 512 * width)):
            roots = np.sqrt(self.points.weights[rows])
            block, length = np.zeros((width, len(roots))), len(roots)
            cells = np.arange(4 * length).reshape(4, length)
            for j, (start, values) in enumerate(self.runs):
                block.ravel()[cells + (j * self.size + start[rows]) * length] = (
                    values[:, rows] * roots
                )
            if slopes is not None:
                turns = block[splines:-1].reshape(count, len(x), length)
                np.multiply((slopes[:, rows] * roots)[:, None], x[:, rows], out=turns)
            block[-1] = y[rows] * roots
            products += block @ block.T
        return products[:-1, :-1], products[-1, :-1]

    def values(self, shift: float = 0.0) -> FloatArray:
        """Each term's value in each row, with the projections moved by ``shift``."""
        parts = zip(self.terms.bases, self.projections + shift, self.coef, strict=True)
        return np.concatenate([basis.splines.combine(t, coef[None]) for basis, t, coef in parts])

    def step(self) -> tuple[FloatArray, Terms, float]:
        """The directions' step, terms with better strengths, and the variance of the noise."""
        points, terms, values = self.points, self.terms, self.values()
        splines, width = len(self.gram), len(points.x)
        slopes = (self.values(1e-6) - values) / 1e-6
        matrix, moment = self._products(points.y - values.sum(axis=0), slopes)
        matrix = matrix.copy()
        matrix[:splines, :splines] = self.matrix
        steepness = np.array([c @ b.slope @ c for b, c in zip(terms.bases, self.coef, strict=True)])
        ridges = terms.ridge * steepness + _LEAST * points.count
        for j, lengthening in enumerate(terms.directions @ points.covariance):
            own = slice(splines + j * width, splines + (j + 1) * width)
            # The spline can undo a change of length, so the step is held to turning.
            held = 100 * points.count * (steepness[j] + 1e-3) * np.outer(lengthening, lengthening)
            matrix[own, own] += ridges[j] * np.eye(width) + held
        invert(matrix)
        pull = moment[splines:] - (ridges[:, None] * terms.directions).ravel()
        turn = (matrix[splines:, splines:] @ pull).reshape(-1, width)
        return turn, *self._strengths(matrix, steepness, ridges)

    def _strengths(
        self, inverse: FloatArray, steepness: FloatArray, ridges: FloatArray
    ) -> tuple[Terms, float]:
        """Each strength becomes the noise variance over its penalty per degree of freedom."""
        points, terms, splines = self.points, self.terms, len(self.gram)
        bent, bends = np.empty((2, len(self.coef)))
        for j, (basis, coef) in enumerate(zip(terms.bases, self.coef, strict=True)):
            own = slice(j * self.size, (j + 1) * self.size)
            bent[j] = self.size - 2 - terms.stiffness[j] * np.vdot(inverse[own, own], basis.bend)
            bends[j] = max(coef @ basis.bend @ coef, 1e-300)
        turned = np.sum(1 - ridges[:, None] * inverse.diagonal()[splines:].reshape(len(ridges), -1))
        noise = self.error / max(points.count - 1 - bent.sum() - turned, 0.1 * points.count)
        gradients = max(steepness @ np.sum(terms.directions**2, axis=1), 1e-300)
        limits = _LEAST * points.count, 1e3 * points.count
        stiffness = np.clip(noise * np.maximum(bent, 1e-6) / bends, *limits)
        ridge = float(np.clip(noise * turned / gradients, *limits))
        return replace(terms, stiffness=stiffness, ridge=ridge), noise


def converge(points: Points, terms: Terms, tolerance: float = _TOLERANCE) -> Fit:
    fit = Fit(points, terms)
    for step in range(_MAX_STEPS):
        turn, adapted, noise = fit.step()
        enough, start = max(tolerance * fit.objective, noise / 2, 10 * _LEAST * points.count), fit
        for length in (1, 0.3, 0.05):
            directions = points.normalized(start.terms.directions + length * turn)
            trial = Fit(points, replace(start.terms, directions=directions))
            if trial.objective < start.objective:
                fit = trial
                break
        gain = start.objective - fit.objective
        if step < _ADAPTING_STEPS:
            turned, fit = fit, _adapted(fit, adapted)
            gain += abs(turned.error - fit.error)
        if gain < enough:
            return fit
    warnings.warn(
        f"Projection pursuit was still improving after {_MAX_STEPS} steps. Use fewer terms.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return fit


def _adapted(fit: Fit, strengths: Terms) -> Fit:
    """The fit at new strengths, with fresh knots wherever a direction has left its own."""
    points, directions = fit.points, fit.terms.directions
    bases = tuple(
        basis
        if direction @ points.covariance @ basis.along > 0.99
        else Basis.lay(points, direction, len(basis.splines.knots))
        for direction, basis in zip(directions, fit.terms.bases, strict=True)
    )
    same = all(new is old for new, old in zip(bases, fit.terms.bases, strict=True))
    return Fit(
        points, replace(strengths, directions=directions, bases=bases), fit if same else None
    )


def add_term(points: Points, fit: Fit | None, seed: int) -> Fit:
    """The fit with one more term, which starts along what best explains the residuals."""
    old = fit.terms if fit else Terms(np.empty((0, len(points.x))), (), np.empty(0), 1.0)
    some = points.first(_SEARCH_ROWS)
    left = replace(points, y=points.y - fit.values().sum(axis=0)) if fit else points
    left = left.first(_SEARCH_ROWS)
    # With few inputs there are few terms, and each can afford more knots.
    wanted = 2.5 * points.count**0.25 + 25 / len(points.x) ** 2
    knots = int(np.clip(min(wanted, points.count / 3), 6, 40))
    direction = _promising(left, np.random.default_rng([seed, len(old.bases)]))
    alone = Terms(direction[None], (Basis.lay(left, direction, knots),), np.ones(1), old.ridge)
    new = converge(left, alone, 10 * _TOLERANCE).terms
    terms = Terms(
        np.concatenate([old.directions, new.directions]),
        old.bases + new.bases,
        np.append(old.stiffness, new.stiffness),
        old.ridge if fit else new.ridge,
    )
    if some is not points:
        terms = converge(some, terms).terms
        terms = replace(terms, bases=tuple(Basis.lay(points, a, knots) for a in terms.directions))
    return converge(points, terms)


def _promising(points: Points, rng: np.random.Generator) -> FloatArray:
    """Of many directions, the one along which a step function explains most of y.

    They are the direction of the best line, those of the strongest curvature, the inputs
    themselves, and a few at random.
    """
    x, width = points.x, len(points.x)
    pull = points.weights * (points.y - np.average(points.y, weights=points.weights))
    variances, axes = np.linalg.eigh(points.covariance)
    whiten = axes / np.sqrt(variances + width / points.count)
    curved = np.linalg.eigh(whiten.T @ ((x * pull) @ x.T) @ whiten)[1].T
    whitened = [(x @ pull @ whiten)[None], curved[:2], curved[-2:]]
    whitened.append(rng.standard_normal((_RANDOM_DIRECTIONS, width)))
    directions = points.normalized(np.vstack([np.eye(width), np.vstack(whitened) @ whiten.T]))
    directions = directions[directions.any(axis=1)]
    bins = int(np.clip(np.sqrt(points.count) / 2, 3, _BINS))
    cells = np.clip((directions @ x + 2.4) * (bins / 4.8), 0, bins - 1).astype(np.intp)
    scores = [
        np.sum(np.bincount(c, pull) ** 2 / (np.bincount(c, points.weights) + 1)) for c in cells
    ]
    return directions[np.argmax(scores)]
