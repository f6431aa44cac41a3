"""The cubic smoothing spline by two information filters, in closed form and on SIMD lanes.

What the knots on one side say of (value, slope) is the quadratic ``s'Js - 2h's``. A filter carries
``J = [[a, b], [b, c]]`` and ``h``, and beside them ``d = det J`` and ``g = adj(J) h``, so that no
determinant is ever found by subtraction, however close the knots. Knowing nothing is all zeros.
The filter from the right sees a mirror image, in which slopes change sign.

``gaps[i]`` and ``flex[i]`` belong to the stretch after knot i, and the last gap is 0. ``diffusion``
is one over the penalty.
"""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray, IntArray

LANES = 16
"""The penalties that one pass serves."""
BLOCK = 128
"""Filters are saved once in so many knots and run again from there, which stays in cache."""

State = tuple[float, float, float, float, float, float, float, float]
_HUGE = 1e150  # A product is rescaled here, so that one more factor can't overflow.


class Knots(NamedTuple):
    gaps: FloatArray
    flex: FloatArray
    weights: FloatArray
    y: FloatArray


@jit
def _update(state: State, weight: float, y: float) -> State:
    a, b, c, d, h0, h1, g0, g1 = state
    wy = weight * y
    return a + weight, b, c, d + weight * c, h0 + wy, h1, g0 + c * wy, g1 + weight * h1 - b * wy


@jit
def _predict(state: State, gap: float, diffusion: float) -> tuple[State, float]:
    """The state a gap further on, and the factor by which its determinant fell."""
    a, b, c, d, h0, h1, g0, g1 = state
    b, c = b - gap * a, c - gap * (2 * b - gap * a)
    h1, g0 = h1 - gap * h0, g0 + gap * g1
    q11 = diffusion * gap
    q01, q00 = q11 * (gap / 2), q11 * (gap * gap / 3)
    det_ratio = 1 + a * q00 + 2 * b * q01 + c * q11 + d * (q01 * q01 / 3)
    r = 1 / det_ratio
    a, b, c = (a + d * q11) * r, (b - d * q01) * r, (c + d * q00) * r
    h0, h1 = (h0 + q11 * g0 - q01 * g1) * r, (h1 - q01 * g0 + q00 * g1) * r
    return (a, b, c, d * r, h0, h1, g0 * r, g1 * r), det_ratio


@jit
def _combine(left: State, right: State) -> tuple[float, float, float, float]:
    """``c``, ``d`` and ``g`` of what both sides say together."""
    a, b, c, d, h0, h1, g0, g1 = left
    ra, rb, rc, rd, rh0, rh1, rg0, rg1 = right
    return (
        c + rc,
        d + rd + a * rc + ra * c + 2 * b * rb,
        g0 + rg0 + c * rh0 + rc * h0 + b * rh1 + rb * h1,
        g1 - rg1 + ra * h1 - a * rh1 + rb * h0 - b * rh0,
    )


@jit
def _load(table: FloatArray, row: int, at: int, step: int) -> State:
    return (
        table[row, at],
        table[row, at + step],
        table[row, at + 2 * step],
        table[row, at + 3 * step],
        table[row, at + 4 * step],
        table[row, at + 5 * step],
        table[row, at + 6 * step],
        table[row, at + 7 * step],
    )


@jit
def _store(table: FloatArray, row: int, at: int, step: int, state: State) -> None:
    table[row, at], table[row, at + step] = state[0], state[1]
    table[row, at + 2 * step], table[row, at + 3 * step] = state[2], state[3]
    table[row, at + 4 * step], table[row, at + 5 * step] = state[4], state[5]
    table[row, at + 6 * step], table[row, at + 7 * step] = state[6], state[7]


@jit
def run_filter(
    knots: Knots, diffusions: FloatArray, backward: bool
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """One filter's state on entering each block; the least objective; the log determinant."""
    gaps, flex, weights, y = knots
    count = len(y)
    saved = np.empty(((count - 1) // BLOCK + 1, 8 * LANES))
    # After the state come the objective, the product of the determinant ratios, and its overflows.
    now = np.zeros((1, 11 * LANES))
    now[0, 9 * LANES : 10 * LANES] = 1
    for step in range(count):
        i = count - 1 - step if backward else step
        if step == 0 or (i + backward) % BLOCK == 0:
            for k in range(8 * LANES):
                saved[i // BLOCK, k] = now[0, k]
        weight, value, gap, own_flex = weights[i], y[i], gaps[i - backward], flex[i - backward]
        for lane in range(LANES):
            before = _load(now, 0, lane, LANES)
            after = _update(before, weight, value)
            innovation = (before[3] * value - before[6]) ** 2 * weight / (before[3] * after[3])
            now[0, 8 * LANES + lane] += innovation if before[3] * after[3] > 0 else 0.0
            after, det_ratio = _predict(after, gap, own_flex * diffusions[lane])
            _store(now, 0, lane, LANES, after)
            product = now[0, 9 * LANES + lane] * det_ratio
            now[0, 9 * LANES + lane] = product * (1 / _HUGE if product > _HUGE else 1.0)
            now[0, 10 * LANES + lane] += 1.0 if product > _HUGE else 0.0
    log_det = np.empty(LANES)
    for lane in range(LANES):
        product = now[0, 9 * LANES + lane] * now[0, 3 * LANES + lane]
        log_det[lane] = np.log(product) + np.log(_HUGE) * now[0, 10 * LANES + lane]
    return saved, now[0, 8 * LANES : 9 * LANES], log_det


@jit
def smooth(
    knots: Knots,
    diffusions: FloatArray,
    from_left: FloatArray,
    from_right: FloatArray,
    first: int,
    last: int,
    slots: IntArray,
    cavity: FloatArray,
) -> FloatArray:
    """The squared error and the trace over the blocks from ``first`` up to ``last``.

    Where knot i has a slot, ``cavity[slots[i]]`` gets the precisions and then the means of its
    value, given the other knots.
    """
    gaps, flex, weights, y = knots
    lefts, now = np.empty((BLOCK, 8 * LANES)), np.empty((1, 8 * LANES))
    sums = np.zeros(2 * LANES)
    for block in range(first, last):
        start, stop = block * BLOCK, min((block + 1) * BLOCK, len(y))
        for k in range(8 * LANES):
            now[0, k] = from_left[block, k]
        for i in range(start, stop):
            weight, value, gap, own_flex = weights[i], y[i], gaps[i], flex[i]
            for lane in range(LANES):
                left = _load(now, 0, lane, LANES)
                _store(lefts, i - start, lane, LANES, left)
                left = _predict(_update(left, weight, value), gap, own_flex * diffusions[lane])[0]
                _store(now, 0, lane, LANES, left)
        for k in range(8 * LANES):
            now[0, k] = from_right[block, k]
        for i in range(stop - 1, start - 1, -1):
            weight, value, gap, own_flex = weights[i], y[i], gaps[i - 1], flex[i - 1]
            if len(slots) and slots[i] >= 0:
                slot = slots[i]
                for lane in range(LANES):
                    left = _load(lefts, i - start, lane, LANES)
                    c, d, g0, _ = _combine(left, _load(now, 0, lane, LANES))
                    cavity[slot, lane], cavity[slot, LANES + lane] = d / c, g0 / d
            for lane in range(LANES):
                right = _load(now, 0, lane, LANES)
                c, d, g0, _ = _combine(_load(lefts, i - start, lane, LANES), right)
                share = 1 / (d + weight * c)
                sums[lane] += weight * ((d * value - g0) * share) ** 2
                sums[LANES + lane] += weight * c * share
                right = _predict(_update(right, weight, value), gap, own_flex * diffusions[lane])[0]
                _store(now, 0, lane, LANES, right)
    return sums


@jit
def solve(knots: Knots, diffusion: float) -> FloatArray:
    """For each knot: the value and three derivatives just after it, and then the precision and
    the mean of its value given the other knots."""
    gaps, flex, weights, y = knots
    count = len(y)
    # The table first holds the filter from the left, less g, which goes to a smaller one.
    table, rest = np.empty((count, 6)), np.empty((count, 2))
    state = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    right = state
    for i in range(count):
        for k in range(6):
            table[i, k] = state[k]
        rest[i, 0], rest[i, 1] = state[6], state[7]
        state = _predict(_update(state, weights[i], y[i]), gaps[i], flex[i] * diffusion)[0]
    for i in range(count - 1, -1, -1):
        left = (
            *(table[i, 0], table[i, 1], table[i, 2], table[i, 3], table[i, 4], table[i, 5]),
            *(rest[i, 0], rest[i, 1]),
        )
        c, d, g0, _ = _combine(left, right)
        table[i, 4], table[i, 5] = d / c, g0 / d
        _, d, g0, g1 = _combine(_update(left, weights[i], y[i]), right)
        value, slope = g0 / d, g1 / d
        # The higher derivatives follow from the gradient of the right side's quadratic.
        a, b, c, _, h0, h1, _, _ = right
        table[i, 0], table[i, 1] = value, slope
        table[i, 2] = flex[i] * diffusion * (b * value - c * slope - h1)
        table[i, 3] = flex[i] * diffusion * (a * value - b * slope - h0)
        right = _predict(_update(right, weights[i], y[i]), gaps[i - 1], flex[i - 1] * diffusion)[0]
    return table
