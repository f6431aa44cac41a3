"""Weighing held-out predictions: the shares of a blend, and the slope of a calibration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import lsq_linear

from tikhon.auto.model import Scale, soft_log_odds
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray

# Prior precisions, in units of deviance. Shares are drawn to be equal, and to sum to 1.
_EVEN = 10.0
_WHOLE = 100.0
# A smaller share is not worth its cost at prediction.
_LEAST_SHARE = 0.03
# On so many rows or more, a member must lower the deviance by this share to pay for its time.
_DEAR_ROWS, _PRICE = 2000, 0.002
_SETTLED = 1e-4  # The next of Newton's steps would be about its square.


def least_gain(rows: int) -> float:
    return _PRICE * min(rows / _DEAR_ROWS, 1)


def unexplained(held: Sample, links: FloatArray) -> float:
    """The deviance that gains are shares of. The level of a partial likelihood says nothing, so
    there each event counts 1, about as it would under a parametric model."""
    return held.deviance(links) if held.follow_up is None else float(held.weights @ held.y)


def noise_fractions(held: Sample, links: FloatArray, excess: ArrayLike) -> FloatArray:
    """Each member's ``excess`` as a fraction of its mean deviance, and at most a half."""
    fractions = np.full(links.shape[1], excess, dtype=float)
    for k in np.flatnonzero(fractions):
        fractions[k] /= max(held.deviance(links[:, k]) / len(held), 2 * fractions[k])
    return fractions


def credited(fractions: FloatArray, shares: FloatArray) -> FloatArray:
    """The fraction of a blend's deviance that its members' own noise adds at these shares.

    Noise costs less where a blend is surer than its member, so a fixed credit would be too much.
    It stops at a share of 1, or that could run away.
    """
    return np.minimum(shares, 1) ** 2 @ fractions


def mixed(shares: FloatArray, links: FloatArray, constant: FloatArray) -> FloatArray:
    """A link for each row of ``shares``. What is left of a whole share goes to the constant."""
    return constant + np.einsum("km,im...->ik...", shares, links - constant)


def blend_shares(
    held: Sample, links: FloatArray, excess: ArrayLike = 0.0, dear: Sequence[int] = ()
) -> FloatArray:
    """Shares that are not negative, for links shaped (rows, members[, outputs]).

    ``excess`` is the mean deviance that each member's links have from noise that its fit lacks.
    A ``dear`` member keeps its share only if that pays for its time at prediction.
    """
    deviances = np.array([held.deviance(own) for own in np.moveaxis(links, 1, 0)]) / len(held)
    unit = 1.0 if held.loss.known_dispersion else max(float(deviances.min()), 1e-300)
    credit, columns = noise_fractions(held, links, excess), links - held.constant

    def among(used: IntArray) -> FloatArray:
        shares = np.zeros(len(deviances))
        while len(used):
            prior = unit * (_EVEN * np.eye(len(used)) + _WHOLE)
            centre = np.full(len(used), _WHOLE / (_EVEN + _WHOLE * len(used)))
            found = _minimize(
                held, held.constant, columns[:, used], prior, centre, len(used), credit[used]
            )
            if found.min() >= _LEAST_SHARE or len(used) == 1:
                shares[used] = found
                break
            used = used[found > max(found.min(), 1e-9)]
        return shares

    def deviance(shares: FloatArray) -> float:
        noisy = held.deviance(mixed(shares[None], links, held.constant)[:, 0])
        return noisy * float(1 - credited(credit, shares))

    # A member with a vastly greater error has nothing to add but rounding.
    shares = among(np.flatnonzero(deviances <= 1e6 * unit))
    price = _PRICE * unexplained(held, mixed(shares[None], links, held.constant)[:, 0])
    for member in sorted(dear, key=lambda k: shares[k]) if len(held) >= _DEAR_ROWS else ():
        if 0 < shares[member] < shares.max():
            fewer = among(np.setdiff1d(np.flatnonzero(shares), member))
            shares = fewer if deviance(fewer) - deviance(shares) < price else shares
    return shares


class Gain(NamedTuple):
    """A share of the deviance, and what it would be if its slope were a standard error steeper."""

    estimate: float
    upper: float


def paired_gain(held: Sample, current: FloatArray, links: FloatArray) -> Gain:
    """What the best mixture of ``current`` with ``links`` removes."""
    direction, whole = links - current, unexplained(held, current) or np.inf
    share = _minimize(held, current, direction[:, None], np.zeros((1, 1)), np.zeros(1), 1)
    gain = held.deviance(current) - held.deviance(current + share * direction)
    gradient, hessian = held.newton_terms(current)
    slopes = -(gradient * direction).reshape(len(held), -1).sum(axis=1)
    steepest = max(slopes.sum() + np.linalg.norm(slopes), 0)
    upper = steepest**2 / (np.sum(hessian * direction**2) + 1e-300)
    return Gain(gain / whole, float(max(upper, gain)) / whole)


def calibrate(sample: Sample, scores: FloatArray) -> Scale:
    """What turns held-out fits to class indicators into log odds (after Platt's scaling)."""
    constant, features = sample.constant, np.stack([scores, soft_log_odds(scores)])
    means = np.average(features, axis=1, weights=sample.weights)
    shifts = np.eye(constant.size).reshape(-1, *constant.shape)
    columns = [
        *(features - means[:, None]),
        *(np.broadcast_to(one, scores.shape) for one in shifts),
    ]
    prior = np.diag([0.01, 1, *[0.1] * constant.size])
    weights = _minimize(sample, constant, np.stack(columns, axis=1), prior, np.zeros(len(prior)), 2)
    shift = constant + weights[2:].reshape(constant.shape) - weights[:2] @ means
    return Scale(float(weights[0]), np.asarray(shift), bend=float(weights[1]))


def _minimize(
    sample: Sample,
    start: FloatArray,
    columns: FloatArray,
    prior: FloatArray,
    centre: FloatArray,
    signed: int,
    credit: ArrayLike = 0.0,
) -> FloatArray:
    """Newton's method on the deviance of ``start + columns @ weights``, plus a quadratic prior.

    The first ``signed`` weights stay non-negative. ``credit`` is as for ``credited``.
    """
    loss, count = sample.loss, len(centre)
    design = np.moveaxis(columns, 1, -1)
    flat, credit = design.reshape(-1, count), np.broadcast_to(credit, count)
    lower = np.where(np.arange(count) < signed, 0, -np.inf)

    def linked(weights: FloatArray) -> FloatArray:
        return start + (flat @ weights).reshape(design.shape[:-1])

    def kept(weights: FloatArray) -> float:
        return float(1 - credited(credit, weights))

    def penalty(weights: FloatArray) -> float:
        return float((weights - centre) @ prior @ (weights - centre))

    def objective(weights: FloatArray) -> float:
        return kept(weights) * sample.deviance(linked(weights)) + penalty(weights)

    weights, value = centre, objective(centre)
    for _ in range(50):
        link = linked(weights)
        gradient, curvature = sample.newton_terms(link)
        if loss.classes > 2:
            chances = loss.mean(link)
            shared, curvature = (
                np.einsum("ic,ick->ik", chances, design),
                (chances.T * sample.weights).T,
            )
        hessian = flat.T @ (flat * curvature.reshape(-1, 1)) + prior
        if loss.classes > 2:
            hessian -= shared.T @ (shared * sample.weights[:, None])
        if not (size := np.trace(hessian)) > 0:
            break
        # The credit is left out of the hessian, which so stays positive definite.
        root = np.linalg.cholesky(hessian / size + 1e-13 * np.eye(count)).T
        deviance = (value - penalty(weights)) / kept(weights)
        slope = kept(weights) * (gradient.ravel() @ flat) + prior @ (weights - centre)
        slope -= deviance * credit * weights * (weights < 1)
        target = -np.linalg.solve(root.T, slope / size)
        step = lsq_linear(root, target, (lower - weights, np.inf), method="bvls", tol=1e-15).x
        while not (trial := objective(weights + step)) <= value and np.abs(step).max() > _SETTLED:
            step /= 2
        weights, value = np.maximum(weights + step, lower), trial
        if np.abs(step).max() <= _SETTLED:
            break
    return weights
