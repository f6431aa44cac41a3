"""Measures of held-out predictions. ``scores`` have a column per class, and ``y`` holds codes."""

from typing import Any

import numpy as np

from tikhon.losses import Loss, Multinomial, Quantile
from tikhon.losses.quantile import covered
from tikhon.plain import FloatArray, IntArray
from tikhon.studies.folds import Predicted
from tikhon.studies.precision import Measure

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


def of_loss(loss: Loss, held: Predicted, folds: IntArray) -> dict[str, Any]:
    """What a kind of number has beyond ``of_numbers``."""
    _, y, predicted, baseline, weights, _ = held
    if loss.takes_trials:
        codes, chances, each, _ = as_outcomes(y, predicted, weights)
        return {"brier": brier(codes, chances, each)}
    if loss.robust:
        sizes = np.abs(predicted - y)
        return {"median_error": np.quantile(sizes, 0.5, weights=weights, method="inverted_cdf")}
    if loss.link.explosive:
        # The Lorenz curve's Gini index: how far the amounts lie in the rows predicted highest.
        # Within a fold the baseline follows any exposure, for which the model earns no credit.
        exposure = baseline / (np.bincount(folds, baseline) / np.bincount(folds))[folds]
        amounts = np.append(weights * exposure, weights * y)
        # Rounding keeps equal rates tied, which the division would otherwise part.
        both = np.tile(loss.link(predicted / exposure).round(9), 2)
        area = auc(np.repeat([False, True], len(y)), both, amounts, np.tile(folds, 2))
        return {"actual_over_expected": weights @ y / (weights @ predicted), "gini": 2 * area - 1}
    return {}


def of_decisions(
    y: IntArray, decided: IntArray, guessed: IntArray, weights: FloatArray, costs: FloatArray | None
) -> dict[str, Any]:
    """``guessed`` are the classes that the base rates alone would give."""
    shares = weights / weights.sum()
    found = {"accuracy": np.average(decided == y, weights=weights)}
    if costs is None:
        return found
    cost, baseline = (shares @ (costs[y] * (said != y)) for said in (decided, guessed))
    return found | {"cost": cost, "baseline_cost": baseline}


def measures(
    loss: Loss, y: FloatArray, predicted: FloatArray, weights: FloatArray, folds: IntArray
) -> dict[str, Measure]:
    """AUC and the calibration slope, for classes and for trials."""
    if loss.takes_trials:
        codes, predicted, weights, rows = as_outcomes(y, predicted, weights)
    elif loss.classes:
        codes, rows = y.astype(np.intp), np.arange(len(y))
    else:
        return {}
    found = {"auc": _mean_area(codes, predicted, weights, folds[rows])}
    if loss.has_mean:
        found["calibration_slope"] = _slope(codes, predicted, weights)
    return {name: measure.summed(rows) for name, measure in found.items()}


def brier(y: IntArray, chances: FloatArray, weights: FloatArray) -> float:
    squares = (chances - Multinomial(chances.shape[1]).indicators(1.0 * y)) ** 2
    # For two classes, the usual Brier score counts one of them only.
    each = squares[:, 1] if chances.shape[1] == 2 else squares.sum(axis=1)
    return float(np.average(each, weights=weights))


def as_outcomes(
    shares: FloatArray, predicted: FloatArray, weights: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray, IntArray]:
    """Rows of trials as their failures and successes: codes, chances, weights and row numbers."""
    each = np.append(weights * (1 - shares), weights * shares)
    codes, rows = np.divmod(np.flatnonzero(each > 0), len(shares))
    return codes, np.column_stack([1 - predicted, predicted])[rows], each[each > 0], rows


def auc(positive: Any, scores: FloatArray, weights: FloatArray, folds: IntArray) -> float:
    """The chance that a positive row outscores a negative one of its fold, a tie counting half.

    Scores from different fits don't compare: a fold with more positives was predicted from fewer.
    Only where no fold has both kinds of row, as in leave-one-out, are the folds pooled.
    """
    return _area(positive, scores, weights, folds).value


def _mean_area(y: IntArray, scores: FloatArray, weights: FloatArray, folds: IntArray) -> Measure:
    """For many classes, it averages each against the rest."""
    classes = [1] if scores.shape[1] == 2 else range(scores.shape[1])
    areas = [_area(y == k, scores[:, k], weights, folds) for k in classes]
    if not (known := [area for area in areas if not np.isnan(area.value)]):
        return areas[0]
    value, influence, leverage = (np.mean(part, axis=0) for part in zip(*known, strict=True))
    return Measure(float(value), influence, leverage)


def _area(positive: Any, scores: FloatArray, weights: FloatArray, folds: IntArray) -> Measure:
    ordered, pairs = np.zeros((2, len(scores)))
    order = np.argsort(folds, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(folds[order])) + 1):
        ranks, own = np.unique(scores[rows], return_inverse=True)[1], positive[rows]
        ups, downs = (np.bincount(ranks, weights[rows] * kind) for kind in (own, ~own))
        below, above = np.cumsum(downs) - downs / 2, np.cumsum(ups[::-1])[::-1] - ups / 2
        ordered[rows] = weights[rows] * np.where(own, below[ranks], above[ranks])
        pairs[rows] = weights[rows] * np.where(own, downs.sum(), ups.sum())
    if folds.any() and not pairs.any():
        return _area(positive, scores, weights, np.zeros_like(folds))
    return Measure.of_pairs(ordered, pairs)


def calibration_slope(y: IntArray, chances: FloatArray, weights: FloatArray) -> float:
    """The slope of a logistic regression of the classes on the predicted log odds.

    It is 1 if the probabilities are right, and less if they are too sure. Each class has its own
    intercept. It is NaN where the predictions are constant or separate the classes.
    """
    return _slope(y, chances, weights).value


def _slope(y: IntArray, chances: FloatArray, weights: FloatArray) -> Measure:
    present, y = np.unique(y, return_inverse=True)
    logs, shares = np.log(np.maximum(chances[:, present], 1e-12)), weights / weights.sum()
    logs -= logs[:, :1]
    logs -= shares @ logs
    if np.abs(logs).max() < 1e-9:
        return Measure.unknown(len(y))
    loss = Multinomial(len(present))
    wanted = loss.indicators(1.0 * y)

    def link(terms: FloatArray) -> FloatArray:
        return terms[0] * logs + np.append(0, terms[1:])

    def deviance(terms: FloatArray) -> float:
        return float(shares @ loss.deviance(1.0 * y, link(terms)))

    terms = np.append(0, np.log((shares @ wanted)[1:] / (shares @ wanted)[0]))
    for _ in range(_NEWTON_STEPS):
        fitted, current = loss.mean(link(terms)), deviance(terms)
        gradient, hessian = _derivatives(logs, wanted, fitted, shares)
        step = np.linalg.lstsq(hessian, gradient)[0]
        if np.abs(step).max() < 1e-7 * max(abs(terms[0]), 1):
            if current <= 1e-9:
                break
            # The change of the links along which only the slope's equation moves.
            direction = np.linalg.pinv(hessian)[0]
            pull = link(direction)
            pull -= (fitted * pull).sum(axis=1, keepdims=True)
            information = shares * (fitted * pull**2).sum(axis=1)
            influence = shares * (wanted * pull).sum(axis=1)
            return Measure(float(terms[0] + step[0]), influence, information / information.sum())
        lengths = (0.5**k for k in range(30) if deviance(terms + 0.5**k * step) <= current + 1e-14)
        terms = terms + next(lengths, 0) * step
    return Measure.unknown(len(y))


def _derivatives(
    logs: FloatArray, wanted: FloatArray, fitted: FloatArray, shares: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """For the slope, and then the intercepts of all classes but the first."""
    centred = logs - (fitted * logs).sum(axis=1, keepdims=True)
    weighted = shares[:, None] * fitted
    gradient = np.append(shares @ (wanted * centred).sum(axis=1), (shares @ (wanted - fitted))[1:])
    hessian = np.diag(weighted.sum(axis=0)) - fitted.T @ weighted
    # The first class's intercept is fixed at 0, so the slope takes its row and column.
    hessian[0, :] = hessian[:, 0] = (weighted * centred).sum(axis=0)
    hessian[0, 0] = (weighted * centred**2).sum()
    return gradient, hessian
