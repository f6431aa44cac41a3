"""Growing a projection pursuit fit, one term at a time."""

import warnings
from dataclasses import replace

import numpy as np

from tikhon.errors import ConvergenceWarning
from tikhon.families.pursuit.ridge_functions import (
    FLOOR,
    Points,
    PursuitFit,
    RidgeBasis,
    RidgeTerms,
)
from tikhon.plain import FloatArray

_MAX_STEPS = 500
# After these steps the strengths and knots stay put, so that the objective can only fall.
_ADAPTING_STEPS = 25
_TOLERANCE = 1e-3
_SEARCH_ROWS = 4096
_RANDOM_DIRECTIONS = 24
_BINS, _BINNED_RANGE = 12, 2.4  # The range, in standard deviations, holds 98% of normal rows.
_SAME_DIRECTION = 0.99  # Projections that correlate so well can keep their knots.


def converge(points: Points, terms: RidgeTerms, tolerance: float = _TOLERANCE) -> PursuitFit:
    fit = PursuitFit(points, terms)
    for step in range(_MAX_STEPS):
        change, adapted, noise = fit.step()
        enough, start = max(tolerance * fit.objective, noise / 2, 10 * FLOOR * points.count), fit
        for length in (1, 0.3, 0.05):
            directions = points.normalized(start.terms.directions + length * change)
            trial = PursuitFit(points, replace(start.terms, directions=directions))
            if trial.objective < start.objective:
                fit = trial
                break
        gain = start.objective - fit.objective
        if step < _ADAPTING_STEPS:
            stepped, fit = fit, _adapted(fit, adapted)
            gain += abs(stepped.rss - fit.rss)
        if gain < enough:
            return fit
    warnings.warn(
        f"Projection pursuit was still improving after {_MAX_STEPS} steps. Use fewer terms.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return fit


def _adapted(fit: PursuitFit, strengths: RidgeTerms) -> PursuitFit:
    """The fit at new strengths, with fresh knots wherever a direction has left its own."""
    points, directions = fit.points, fit.terms.directions
    bases = tuple(
        basis
        if direction @ points.covariance @ basis.along > _SAME_DIRECTION
        else RidgeBasis.of(points, direction, len(basis.splines.knots))
        for direction, basis in zip(directions, fit.terms.bases, strict=True)
    )
    same = all(new is old for new, old in zip(bases, fit.terms.bases, strict=True))
    terms = replace(strengths, directions=directions, bases=bases)
    return PursuitFit(points, terms, fit.design if same else None)


def add_term(points: Points, fit: PursuitFit | None, rng: np.random.Generator) -> PursuitFit | None:
    """The fit with one more term, which starts along what best explains the residuals.

    If that gains nothing it is the same fit, so that a tie goes to fewer terms. None has no terms.
    """
    nothing = RidgeTerms(np.empty((0, len(points.x))), (), np.empty(0), np.empty(0))
    old = fit.terms if fit else nothing
    some = points.first(_SEARCH_ROWS)
    residuals = replace(points, y=points.y - fit.values().sum(axis=0)) if fit else points
    residuals = residuals.first(_SEARCH_ROWS)
    # With few inputs there are few terms, and each can afford more knots.
    wanted = 2.5 * points.count**0.25 + 25 / len(points.x) ** 2
    knots = int(np.clip(min(wanted, points.count / 3), 6, 40))
    direction = _starting_direction(residuals, rng)
    basis = RidgeBasis.of(residuals, direction, knots)
    alone = RidgeTerms(direction[None], (basis,), np.ones(1), np.ones(1))
    new = converge(residuals, alone, 10 * _TOLERANCE).terms
    terms = RidgeTerms(
        np.concatenate([old.directions, new.directions]),
        old.bases + new.bases,
        np.append(old.lambdas, new.lambdas),
        np.append(old.ridge, new.ridge),
    )
    if some is not points:
        terms = converge(some, terms).terms
        bases = tuple(RidgeBasis.of(points, each, knots) for each in terms.directions)
        terms = replace(terms, bases=bases)
    grown = _pruned(converge(points, terms))
    before = fit.rss if fit else points.weights @ points.y**2
    return grown if grown and grown.rss < before * (1 - 1 / points.count) else fit


def _pruned(fit: PursuitFit) -> PursuitFit | None:
    """The fit without the terms that their penalties have flattened."""
    points, terms, values = fit.points, fit.terms, fit.values()
    values -= values @ points.weights[:, None] / points.count
    kept = np.flatnonzero(values**2 @ points.weights > fit.rss / points.count)
    if len(kept) == len(values):
        return fit
    bases = tuple(terms.bases[j] for j in kept)
    rest = RidgeTerms(terms.directions[kept], bases, terms.lambdas[kept], terms.ridge[kept])
    return PursuitFit(points, rest) if bases else None


def _starting_direction(points: Points, rng: np.random.Generator) -> FloatArray:
    """Of many directions, the one along which a step function explains most of y.

    They are the direction of the best line, the principal Hessian directions (Li, 1992), the
    inputs themselves, and a few at random.
    """
    x, width, weights = points.x, len(points.x), points.weights
    centred = weights * (points.y - np.average(points.y, weights=weights))
    variances, axes = np.linalg.eigh(points.covariance)
    whiten = axes / np.sqrt(variances + width / points.count)
    principal = np.linalg.eigh(whiten.T @ ((x * centred) @ x.T) @ whiten)[1].T
    whitened = [(x @ centred @ whiten)[None], principal[:2], principal[-2:]]
    whitened.append(rng.standard_normal((_RANDOM_DIRECTIONS, width)))
    directions = points.normalized(np.vstack([np.eye(width), np.vstack(whitened) @ whiten.T]))
    directions = directions[directions.any(axis=1)]
    bins = int(np.clip(np.sqrt(points.count) / 2, 3, _BINS))
    places = (directions @ x + _BINNED_RANGE) * (bins / (2 * _BINNED_RANGE))
    cells = np.clip(places, 0, bins - 1).astype(np.intp)
    scores = [np.sum(np.bincount(c, centred) ** 2 / (np.bincount(c, weights) + 1)) for c in cells]
    return directions[np.argmax(scores)]
