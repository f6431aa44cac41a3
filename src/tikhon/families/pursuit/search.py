"""Growing a projection pursuit fit, one term at a time."""

import warnings
from dataclasses import replace

import numpy as np

from tikhon.errors import ConvergenceWarning
from tikhon.families.pursuit.ridge_functions import (
    LEAST,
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
_BINS = 12


def converge(points: Points, terms: RidgeTerms, tolerance: float = _TOLERANCE) -> PursuitFit:
    fit = PursuitFit(points, terms)
    for step in range(_MAX_STEPS):
        turn, adapted, noise = fit.step()
        enough, start = max(tolerance * fit.objective, noise / 2, 10 * LEAST * points.count), fit
        for length in (1, 0.3, 0.05):
            directions = points.normalized(start.terms.directions + length * turn)
            trial = PursuitFit(points, replace(start.terms, directions=directions))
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


def _adapted(fit: PursuitFit, strengths: RidgeTerms) -> PursuitFit:
    """The fit at new strengths, with fresh knots wherever a direction has left its own."""
    points, directions = fit.points, fit.terms.directions
    bases = tuple(
        basis
        if direction @ points.covariance @ basis.along > 0.99
        else RidgeBasis.lay(points, direction, len(basis.splines.knots))
        for direction, basis in zip(directions, fit.terms.bases, strict=True)
    )
    same = all(new is old for new, old in zip(bases, fit.terms.bases, strict=True))
    return PursuitFit(
        points, replace(strengths, directions=directions, bases=bases), fit.design if same else None
    )


def add_term(points: Points, fit: PursuitFit | None, rng: np.random.Generator) -> PursuitFit | None:
    """The fit with one more term, which starts along what best explains the residuals.

    If that gains nothing it is the same fit, so that a tie goes to fewer terms. None has no terms.
    """
    old = (
        fit.terms if fit else RidgeTerms(np.empty((0, len(points.x))), (), np.empty(0), np.empty(0))
    )
    some = points.first(_SEARCH_ROWS)
    left = replace(points, y=points.y - fit.values().sum(axis=0)) if fit else points
    left = left.first(_SEARCH_ROWS)
    # With few inputs there are few terms, and each can afford more knots.
    wanted = 2.5 * points.count**0.25 + 25 / len(points.x) ** 2
    knots = int(np.clip(min(wanted, points.count / 3), 6, 40))
    direction = _promising(left, rng)
    alone = RidgeTerms(
        direction[None], (RidgeBasis.lay(left, direction, knots),), np.ones(1), np.ones(1)
    )
    new = converge(left, alone, 10 * _TOLERANCE).terms
    terms = RidgeTerms(
        np.concatenate([old.directions, new.directions]),
        old.bases + new.bases,
        np.append(old.stiffness, new.stiffness),
        np.append(old.ridge, new.ridge),
    )
    if some is not points:
        terms = converge(some, terms).terms
        terms = replace(
            terms, bases=tuple(RidgeBasis.lay(points, a, knots) for a in terms.directions)
        )
    grown = _pruned(converge(points, terms))
    before = fit.error if fit else points.weights @ points.y**2
    return grown if grown and grown.error < before * (1 - 1 / points.count) else fit


def _pruned(fit: PursuitFit) -> PursuitFit | None:
    """The fit without the terms that their penalties have flattened."""
    points, terms, values = fit.points, fit.terms, fit.values()
    values -= values @ points.weights[:, None] / points.count
    kept = np.flatnonzero(values**2 @ points.weights > fit.error / points.count)
    if len(kept) == len(values):
        return fit
    bases = tuple(terms.bases[j] for j in kept)
    left = RidgeTerms(terms.directions[kept], bases, terms.stiffness[kept], terms.ridge[kept])
    return PursuitFit(points, left) if bases else None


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
