"""Weighing held-out predictions: the shares of a blend, and the slope of a calibration."""

import numpy as np
from scipy.optimize import lsq_linear

from tikhon.data.sample import Sample
from tikhon.plain import FloatArray

# Prior precisions, in units of deviance. Shares are drawn to be equal, and to sum to 1.
_EVEN = 10.0
_WHOLE = 100.0
# A smaller share is not worth its cost at prediction.
_LEAST_SHARE = 0.03


def blend_shares(held: Sample, constant: FloatArray, links: FloatArray) -> FloatArray:
    """Shares that are not negative, for links shaped (rows, members[, classes])."""
    deviances = held.weights @ held.loss.deviance(held.y[:, None], links) / len(held)
    unit = 1.0 if held.loss.known_dispersion else max(float(deviances.min()), 1e-300)
    shares = np.zeros(links.shape[1])
    # A member with a vastly greater error has nothing to add but rounding.
    used = np.flatnonzero(deviances <= 1e6 * unit)
    while len(used):
        prior = unit * (_EVEN * np.eye(len(used)) + _WHOLE)
        centre = np.full(len(used), _WHOLE / (_EVEN + _WHOLE * len(used)))
        found = _minimize(held, constant, links[:, used] - constant, prior, centre, len(used))
        if found.min() >= _LEAST_SHARE or len(used) == 1:
            shares[used] = found
            break
        used = used[found > max(found.min(), 1e-9)]
    return shares


def calibrate(sample: Sample, scores: FloatArray) -> tuple[float, FloatArray]:
    """The slope and shift that turn held-out class scores into log odds (Platt's scaling)."""
    constant = sample.loss.constant(sample.y, sample.weights)
    mean = np.average(scores, axis=0, weights=sample.weights)
    shifts = np.eye(constant.size).reshape(-1, *constant.shape)
    columns = [scores - mean, *(np.broadcast_to(shift, scores.shape) for shift in shifts)]
    prior = np.diag([0.01, *[0.1] * constant.size])
    weights = _minimize(sample, constant, np.stack(columns, axis=1), prior, np.zeros(len(prior)), 1)
    return float(weights[0]), np.asarray(
        constant + weights[1:].reshape(constant.shape) - weights[0] * mean
    )


def _minimize(
    sample: Sample,
    constant: FloatArray,
    columns: FloatArray,
    prior: FloatArray,
    centre: FloatArray,
    signed: int,
) -> FloatArray:
    """Newton's method on the deviance of ``constant + columns @ weights``, plus a quadratic prior.

    The first ``signed`` weights stay non-negative.
    """
    loss, count = sample.loss, len(centre)
    design = np.moveaxis(columns, 1, -1)
    flat = design.reshape(-1, count)
    lower = np.where(np.arange(count) < signed, 0, -np.inf)

    def objective(weights: FloatArray) -> float:
        deviance = sample.weights @ loss.deviance(sample.y, constant + design @ weights)
        return float(deviance + (weights - centre) @ prior @ (weights - centre))

    weights, value = centre, objective(centre)
    for _ in range(50):
        link = constant + design @ weights
        slope, curvature = (
            (part.T * sample.weights).T.ravel() for part in loss.derivatives(sample.y, link)
        )
        hessian = flat.T @ (flat * curvature[:, None]) + prior
        if link.ndim == 2:
            shared = np.einsum("ic,ick->ik", loss.mean(link), design)
            squares = (loss.mean(link) ** 2 * sample.weights[:, None]).reshape(-1, 1)
            hessian += flat.T @ (flat * squares) - shared.T @ (shared * sample.weights[:, None])
        size = np.trace(hessian)
        root = np.linalg.cholesky(hessian / size + 1e-13 * np.eye(count)).T
        target = -np.linalg.solve(root.T, (slope @ flat + prior @ (weights - centre)) / size)
        step = lsq_linear(root, target, (lower - weights, np.inf), method="bvls", tol=1e-15).x
        while not (trial := objective(weights + step)) <= value and np.abs(step).max() > 1e-9:
            step /= 2
        weights, value = np.maximum(weights + step, lower), trial
        if np.abs(step).max() < 1e-7:
            break
    return weights
