"""The precision of a natural cubic spline, for a job that ends before Numba would load.

These are the filters of ``cubic``, less all that depends on y. Their steps take numbers and
arrays alike.
"""

from typing import Any

import numpy as np

from tikhon.plain import FloatArray


def diffusion_of(penalty: float | FloatArray) -> FloatArray:
    """One over the penalty. Past these bounds no fit changes, and a filter would overflow."""
    return 1 / np.clip(penalty, 1e-60, 1e20)


def precision_at(
    x: FloatArray, knots: FloatArray, unit: float, weights: FloatArray, diffusions: FloatArray
) -> FloatArray:
    """``diffusions[i]`` is one over the penalty after knot i, on the scale where ``unit`` is 1."""
    gaps, places = np.diff(knots) / unit, np.searchsorted(knots, x)
    before, after = np.maximum(places - 1, 0), np.minimum(places, len(knots) - 1)
    left = _filtered(weights, gaps, diffusions[:-1])[places]
    right = _filtered(weights[::-1], gaps[::-1], diffusions[-2::-1])[len(knots) - places]
    a, b, c, d = _predict(left.T, (x - knots[before]) / unit, diffusions[before])
    ra, rb, rc, rd = _predict(right.T, (knots[after] - x) / unit, diffusions[before])
    return (d + rd + a * rc + ra * c + 2 * b * rb) / (c + rc)


def _filtered(weights: FloatArray, gaps: FloatArray, diffusions: FloatArray) -> FloatArray:
    """Row i is what the first i knots say of the value and slope at the last of them."""
    states = [(0.0, 0.0, 0.0, 0.0)]
    steps = weights.tolist(), [0, *gaps.tolist()], [0, *diffusions.tolist()]
    for weight, gap, diffusion in zip(*steps, strict=True):
        a, b, c, d = _predict(states[-1], gap, diffusion)
        states.append((a + weight, b, c, d + weight * c))
    return np.array(states)


def _predict(state: Any, gap: Any, diffusion: Any) -> tuple[Any, Any, Any, Any]:
    a, b, c, d = state
    b, c = b - gap * a, c - gap * (2 * b - gap * a)
    q11 = diffusion * gap
    q01, q00 = q11 * (gap / 2), q11 * (gap * gap / 3)
    ratio = 1 + a * q00 + 2 * b * q01 + c * q11 + d * (q01 * q01 / 3)
    return (a + d * q11) / ratio, (b - d * q01) / ratio, (c + d * q00) / ratio, d / ratio
