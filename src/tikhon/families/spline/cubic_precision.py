"""The precision of a natural cubic spline, for a job that ends before Numba would load.

These are the filters of ``cubic``, less all that depends on y. Their steps take numbers and
arrays alike.
"""

from typing import Any

import numpy as np

from tikhon.plain import FloatArray


def give_of(penalty: float | FloatArray) -> FloatArray:
    """One over the penalty. Past these bounds no fit changes, and a filter would overflow."""
    return 1 / np.clip(penalty, 1e-60, 1e20)


def precision_at(
    x: FloatArray, knots: FloatArray, unit: float, weights: FloatArray, gives: FloatArray
) -> FloatArray:
    """``gives[i]`` is one over the penalty after knot i, on the scale where ``unit`` is 1."""
    gaps, places = np.diff(knots) / unit, np.searchsorted(knots, x)
    before, after = np.maximum(places - 1, 0), np.minimum(places, len(knots) - 1)
    left = _filtered(weights, gaps, gives[:-1])[places]
    right = _filtered(weights[::-1], gaps[::-1], gives[-2::-1])[len(knots) - places]
    a, b, c, d = _cross(left.T, (x - knots[before]) / unit, gives[before])
    ra, rb, rc, rd = _cross(right.T, (knots[after] - x) / unit, gives[before])
    return (d + rd + a * rc + ra * c + 2 * b * rb) / (c + rc)


def _filtered(weights: FloatArray, gaps: FloatArray, gives: FloatArray) -> FloatArray:
    """Row i is what the first i knots say of the value and slope at the last of them."""
    states = [(0.0, 0.0, 0.0, 0.0)]
    steps = weights.tolist(), [0, *gaps.tolist()], [0, *gives.tolist()]
    for weight, gap, give in zip(*steps, strict=True):
        a, b, c, d = _cross(states[-1], gap, give)
        states.append((a + weight, b, c, d + weight * c))
    return np.array(states)


def _cross(state: Any, gap: Any, give: Any) -> tuple[Any, Any, Any, Any]:
    a, b, c, d = state
    b, c = b - gap * a, c - gap * (2 * b - gap * a)
    q11 = give * gap
    q01, q00 = q11 * (gap / 2), q11 * (gap * gap / 3)
    fall = 1 + a * q00 + 2 * b * q01 + c * q11 + d * (q01 * q01 / 3)
    return (a + d * q11) / fall, (b - d * q01) / fall, (c + d * q00) / fall, d / fall
