"""The values that a further residual will fall below and above, at every level."""

from typing import Any

import numpy as np

from tikhon.plain import FloatArray

SCORES = np.linspace(0, 5, 51)
"""The levels at which ends are kept, as normal scores: 1.96 stands for 95%."""

# Up to the first count residuals are taken as normal; from the second they speak for themselves.
_FEW, _MANY = 20, 80


def residual_ends(
    errors: FloatArray,
    weights: FloatArray,
    independent: float,
    residual_dof: float,
    wild: float = np.inf,
) -> FloatArray:
    """The lower and the upper end at each of ``SCORES``, from so many ``independent`` errors.

    Errors beyond ``wild`` count in the quantiles, but not in the width of a normal curve.
    """
    tails = tail_of(SCORES)
    ends = ranked_ends(errors, weights, independent, residual_dof, tails)
    trust = np.clip((independent - _FEW) / (_MANY - _FEW), 0, 1)
    size = np.sqrt(weights @ np.clip(errors, -wild, wild) ** 2 / weights.sum())
    return trust * ends + (1 - trust) * size * np.outer([-1, 1], student(residual_dof, tails))


def ranked_ends(
    errors: FloatArray,
    weights: FloatArray,
    independent: float,
    residual_dof: float,
    tails: FloatArray,
) -> FloatArray:
    """The values that a further error falls below, and above, with the chances ``tails``."""
    order = np.argsort(errors)
    errors, weights = errors[order], weights[order] / weights.sum()
    # A new residual is as likely to fall in any of the count + 1 gaps that these leave.
    ranks = ((np.cumsum(weights) - weights / 2) * independent + 0.5) / (independent + 1)
    seen = np.maximum(tails, least := min(1 / (independent + 1), 0.49))
    ends, middle = np.interp([seen, 1 - seen], ranks, errors), np.interp(0.5, ranks, errors)
    # Beyond the most extreme residuals, the tail is taken to be Student's.
    reach = student(residual_dof, tails)
    return middle + (ends - middle) * np.maximum(reach / student(residual_dof, least), 1)


def at_level(ends: FloatArray, level: float) -> FloatArray:
    """From ends with a last axis of ``SCORES``, those of one level."""
    place = float(student(np.inf, (1 - level) / 2)) / SCORES[1]
    below = min(int(place), len(SCORES) - 2)
    return ends[..., below] + (place - below) * (ends[..., below + 1] - ends[..., below])


def tail_of(scores: FloatArray) -> FloatArray:
    from scipy.special import ndtr

    return ndtr(-scores)


def student(residual_dof: Any, tail: Any) -> Any:
    """The value that Student's t exceeds with the chance ``tail``."""
    from scipy.special import stdtrit

    return -stdtrit(np.clip(residual_dof, 1, 1e12), tail)


def design_effect(scores: FloatArray, groups: Any) -> float:
    """How many rows say as much about a mean as one independent row would (Kish's)."""
    centred = scores - scores.mean()
    if groups is None or not centred.any():
        return 1.0
    return max(float(np.sum(np.bincount(groups, centred) ** 2) / np.sum(centred**2)), 1.0)
