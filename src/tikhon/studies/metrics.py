"""Measures of held-out predictions. ``scores`` have a column per class, and ``y`` holds codes."""

from typing import Any

import numpy as np

from tikhon.losses import Loss, Multinomial, Quantile
from tikhon.losses.quantile import covered
from tikhon.plain import FloatArray, IntArray

_NEWTON_STEPS = 50


def of_numbers(y: FloatArray, predicted: FloatArray, weights: FloatArray) -> dict[str, Any]:
    errors, shares = predicted - y, weights / weights.sum()
    return {
        "rmse": np.sqrt(shares @ errors**2),
        "mae": shares @ np.abs(errors),
        "bias": shares @ errors,
    }


def of_quantiles(
    y: FloatArray, predicted: FloatArray, weights: FloatArray, levels: tuple[float, ...]
) -> dict[str, Any]:
    """Each level's pinball loss, and the share of the targets at or below its predictions."""
    shares, columns = weights / weights.sum(), predicted.reshape(len(y), -1).T
    losses = [shares @ Quantile(one).risk(y, own) for one, own in zip(levels, columns, strict=True)]
    return {"pinball": np.squeeze(losses), "coverage": np.squeeze(shares @ covered(y, predicted))}


def of_loss(
    loss: Loss, y: FloatArray, predicted: FloatArray, weights: FloatArray, folds: IntArray
) -> dict[str, Any]:
    """What a kind of number has beyond ``of_numbers``."""
    if loss.takes_trials:
        # A row is its failures and its successes, each an outcome with a weight.
        outcomes, each = np.repeat([0, 1], len(y)), np.append(weights * (1 - y), weights * y)
        chances, seen = np.tile(np.column_stack([1 - predicted, predicted]), (2, 1)), each > 0
        area = auc(outcomes == 1, chances[:, 1], each, np.tile(folds, 2))
        return {"auc": area, **of_probabilities(outcomes[seen], chances[seen], each[seen])}
    if loss.robust:
        sizes = np.abs(predicted - y)
        return {"median_error": np.quantile(sizes, 0.5, weights=weights, method="inverted_cdf")}
    if loss.link.explosive:
        # The Lorenz curve's Gini index: how far the amounts lie in the rows predicted highest.
        amounts, both = np.append(weights, weights * y), np.tile(predicted, 2)
        area = auc(np.repeat([False, True], len(y)), both, amounts, np.tile(folds, 2))
        return {"actual_over_expected": weights @ y / (weights @ predicted), "gini": 2 * area - 1}
    return {}


def of_scores(
    y: IntArray, scores: FloatArray, weights: FloatArray, folds: IntArray
) -> dict[str, Any]:
    """What needs no probabilities. For many classes, AUC averages each against the rest."""
    classes = [1] if scores.shape[1] == 2 else range(scores.shape[1])
    areas = np.array([auc(y == k, scores[:, k], weights, folds) for k in classes])
    known = areas[~np.isnan(areas)]
    return {
        "accuracy": np.average(scores.argmax(axis=1) == y, weights=weights),
        "auc": known.mean() if len(known) else np.nan,
    }


def of_probabilities(y: IntArray, chances: FloatArray, weights: FloatArray) -> dict[str, Any]:
    squares = (chances - Multinomial(chances.shape[1]).indicators(1.0 * y)) ** 2
    # For two classes, the usual Brier score counts one of them only.
    each = squares[:, 1] if chances.shape[1] == 2 else squares.sum(axis=1)
    return {
        "brier": np.average(each, weights=weights),
        "calibration_slope": calibration_slope(y, chances, weights),
    }


def auc(positive: Any, scores: FloatArray, weights: FloatArray, folds: IntArray) -> float:
    """The chance that a positive row outscores a negative one of its fold, a tie counting half.

    Scores from different fits don't compare: a fold with more positives was predicted from fewer.
    Only where no fold has both kinds of row, as in leave-one-out, are the folds pooled.
    """
    ordered = pairs = 0.0
    order = np.argsort(folds, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(folds[order])) + 1):
        ranks = np.unique(scores[rows], return_inverse=True)[1]
        above = np.bincount(ranks, weights[rows] * positive[rows])
        below = np.bincount(ranks, weights[rows] * ~positive[rows])
        ordered += float(above @ (np.cumsum(below) - below / 2))
        pairs += above.sum() * below.sum()
    if pairs:
        return float(ordered / pairs)
    return auc(positive, scores, weights, np.zeros_like(folds)) if folds.any() else np.nan


def calibration_slope(y: IntArray, chances: FloatArray, weights: FloatArray) -> float:
    """The slope of a logistic regression of the classes on the predicted log odds.

    It is 1 if the probabilities are right, and less if they are too sure. Each class has its own
    intercept. It is NaN where the predictions are constant or separate the classes.
    """
    present, y = np.unique(y, return_inverse=True)
    logs, shares = np.log(np.maximum(chances[:, present], 1e-12)), weights / weights.sum()
    logs -= logs[:, :1]
    logs -= shares @ logs
    if np.abs(logs).max() < 1e-9:
        return np.nan
    loss = Multinomial(len(present))
    wanted = loss.indicators(1.0 * y)

    def link(terms: FloatArray) -> FloatArray:
        return terms[0] * logs + np.append(0, terms[1:])

    def deviance(terms: FloatArray) -> float:
        return float(shares @ loss.deviance(1.0 * y, link(terms)))

    terms = np.append(0, np.log((shares @ wanted)[1:] / (shares @ wanted)[0]))
    for _ in range(_NEWTON_STEPS):
        step = _newton_step(logs, wanted, loss.mean(link(terms)), shares)
        if np.abs(step).max() < 1e-7 * max(abs(terms[0]), 1):
            return float(terms[0] + step[0]) if deviance(terms) > 1e-9 else np.nan
        current = deviance(terms)
        lengths = (0.5**k for k in range(30) if deviance(terms + 0.5**k * step) <= current + 1e-14)
        terms = terms + next(lengths, 0) * step
    return np.nan


def _newton_step(
    logs: FloatArray, wanted: FloatArray, fitted: FloatArray, shares: FloatArray
) -> FloatArray:
    """For the slope, and then the intercepts of all classes but the first."""
    centred = logs - (fitted * logs).sum(axis=1, keepdims=True)
    weighted = shares[:, None] * fitted
    gradient = np.append(shares @ (wanted * centred).sum(axis=1), (shares @ (wanted - fitted))[1:])
    curvature = np.diag(weighted.sum(axis=0)) - fitted.T @ weighted
    # The first class's intercept is fixed at 0, so the slope takes its row and column.
    curvature[0, :] = curvature[:, 0] = (weighted * centred).sum(axis=0)
    curvature[0, 0] = (weighted * centred**2).sum()
    return np.linalg.lstsq(curvature, gradient)[0]
