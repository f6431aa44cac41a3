"""Window sums over sorted points in one column, in O(1) per query whatever the radius.

Neighbouring queries share an anchor. About it, a window is a power series in the scaled position t
of a point, so its sums are dot products with the points' moments of t. Those are kept up to date as
the window slides, and made afresh at each anchor, before rounding can build up.
This is the updating of Seifert, Brockmann, Engel and Gasser (1994).
"""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import inline, jit
from tikhon.plain import FloatArray, IntArray

_TERMS = 24  # Of a Gaussian's series, which then has converged to rounding.
_RECIPROCALS = 1 / np.arange(1.0, _TERMS + 1)
# An anchor serves queries this many radii to either side, whose radii are within this share.
_NEAR, _NEAR_GAUSSIAN, _ALIKE = 0.3, 0.8, 0.04
# Fewer points in a window, or fewer queries at an anchor, are quicker summed one by one.
_FEW_POINTS, _FEW_QUERIES = 24, 3
# A sum that is below this share of the weight in the moments has lost too many digits.
_FAINT = 1e-4
_CHUNK = 256

Five = tuple[float, float, float, float, float]
"""The sums of 1, u, uu, y and uy."""


class Points(NamedTuple):
    x: FloatArray
    weights: FloatArray
    y: FloatArray


class Shape(NamedTuple):
    """As in ``Window``."""

    inner: int
    outer: int
    reach: float


class Anchor(NamedTuple):
    """The origin and unit of t."""

    centre: float
    scale: float
    gaussian: bool


@inline
def _directly(
    points: Points, query: float, radius: float, low: int, high: int, skip: int, window: Shape
) -> Five:
    (x, weights, y), (inner, outer, _) = points, window
    one = u = uu = total = uy = 0.0
    for j in range(low, high):
        step = x[j] - query
        weight, distance = weights[j] if j != skip else 0.0, abs(step) / radius
        if inner == 0:
            weight *= np.exp(-0.5 * distance * distance)
        else:
            base = max(1 - distance * distance * (distance if inner == 3 else 1.0), 0.0)
            for _ in range(outer):
                weight *= base
        one, u, uu = one + weight, u + weight * step, uu + weight * step * step
        total, uy = total + weight * y[j], uy + weight * step * y[j]
    return one, u, uu, total, uy


@inline
def _gather(
    points: Points, low: int, high: int, anchor: Anchor, moments: FloatArray, scratch: FloatArray
) -> None:
    """Add the moments of the points from ``low`` up to ``high``; subtract them if that is down.

    The first two rows of ``moments`` are those of the weights, and of the weights times y.
    """
    (x, weights, y), (centre, scale, gaussian) = points, anchor
    sign = 1.0 if low <= high else -1.0
    low, high = min(low, high), max(low, high)
    if high - low < 8 and not gaussian:
        for j in range(low, high):
            t, term = (x[j] - centre) / scale, sign * weights[j]
            for k in range(moments.shape[1]):
                moments[0, k] += term
                moments[1, k] += term * y[j]
                term *= t
        return
    for start in range(low, high, _CHUNK):
        count = min(_CHUNK, high - start)
        for j in range(count):
            t = (x[start + j] - centre) / scale
            scratch[j], scratch[_CHUNK + j] = t, y[start + j]
            factor = np.exp(-t * t / 2) if gaussian else sign
            scratch[2 * _CHUNK + j] = weights[start + j] * factor
        for k in range(moments.shape[1]):
            plain = with_y = 0.0
            for j in range(count):
                term = scratch[2 * _CHUNK + j]
                plain, with_y = plain + term, with_y + term * scratch[_CHUNK + j]
                scratch[2 * _CHUNK + j] = term * scratch[j]
            moments[0, k] += plain
            moments[1, k] += with_y


@inline
def _series(series: FloatArray, at: float, ratio: float, inner: int, outer: int) -> None:
    """The window at ``u = (t - at) * ratio`` in powers of t; a Gaussian less ``exp(-t**2 / 2)``."""
    if inner == 0:
        linear, square = ratio * ratio * at, ratio * ratio - 1
        before, term = 0.0, np.exp(-0.5 * linear * at)
        for k in range(_TERMS):
            series[k] = term
            before, term = term, (linear * term - square * before) * _RECIPROCALS[k]
        return
    # 1 - u**inner, written out.
    a, b = -at * ratio, ratio
    c0, c1, c2, c3 = 1 - a * a, -2 * a * b, -b * b, 0.0
    if inner == 3:
        c0, c1, c2, c3 = 1 - a * a * a, -3 * a * a * b, -3 * a * b * b, -b * b * b
    series[0] = 1
    for power in range(outer):
        p1 = p2 = p3 = 0.0
        for k in range(inner * (power + 1) + 1):
            p0 = series[k] if k <= inner * power else 0.0
            series[k] = c0 * p0 + c1 * p1 + c2 * p2 + c3 * p3
            p1, p2, p3 = p0, p1, p2


@inline
def _from_moments(
    series: FloatArray, moments: FloatArray, anchor: Anchor, x: float, radius: float, window: Shape
) -> Five:
    (centre, scale, _), (inner, outer, _) = anchor, window
    at = (x - centre) / scale
    one = t = tt = total = ty = 0.0
    for side in range(0, 4 if inner == 3 else 2, 2):
        _series(series, at, (1 - side) * scale / radius, inner, outer)
        for k in range(len(series)):
            one += series[k] * moments[side, k]
            t += series[k] * moments[side, k + 1]
            tt += series[k] * moments[side, k + 2]
            total += series[k] * moments[side + 1, k]
            ty += series[k] * moments[side + 1, k + 1]
    uu = scale * scale * (tt - at * (2 * t - at * one))
    return one, scale * (t - at * one), uu, total, scale * (ty - at * total)


@inline
def _seek(points: FloatArray, at: int, bound: float) -> int:
    """The first point that is not below ``bound``, by galloping from ``at``."""
    low, high, step = at, at, 1
    while high < len(points) and points[high] < bound:
        low, high, step = high + 1, min(high + step, len(points)), 2 * step
    while low > 0 and points[low - 1] >= bound:
        low, high, step = max(low - step, 0), low - 1, 2 * step
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if points[middle] < bound else (low, middle)
    return low


@inline
def _run_end(queries: FloatArray, radii: FloatArray, start: int, near: float) -> int:
    stop, radius = start + 1, radii[start]
    while (
        stop < len(queries)
        and queries[stop] - queries[start] <= 2 * near * radius
        and abs(radii[stop] - radius) <= _ALIKE * radius
    ):
        stop += 1
    return stop


@jit
def window_sums(
    points: Points, queries: FloatArray, radii: FloatArray, skips: IntArray, window: Shape
) -> FloatArray:
    """The sums of 1, u, uu, y and uy as rows, for sorted queries.

    A query's ``skips`` is the point at the same place that it leaves out, or -1.
    """
    (x, weights, y), (inner, outer, reach) = points, window
    terms, gaussian, split = inner * outer + 1 if inner else _TERMS, inner == 0, inner == 3
    series, moments, scratch = np.empty(terms), np.empty((4, terms + 2)), np.empty(3 * _CHUNK)
    sums, near = np.empty((5, len(queries))), _NEAR_GAUSSIAN if gaussian else _NEAR
    low = middle = high = stop = 0
    last_low = last_middle = last_high = 0
    anchor, anchored, shared, peak = Anchor(0.0, 1.0, gaussian), False, False, 0.0
    left = moments[2:]
    for i in range(len(queries)):
        query, radius, skip = queries[i], radii[i], skips[i]
        if i == stop:
            stop, anchored = _run_end(queries, radii, i, near), False
            anchor = Anchor((query + queries[stop - 1]) / 2, radius, gaussian)
            shared = stop - i >= _FEW_QUERIES
        low = _seek(x, low, query - reach * radius)
        high = _seek(x, high, np.nextafter(query + reach * radius, np.inf))
        one = u = uu = total = uy = 0.0
        if shared and high - low > _FEW_POINTS:
            # An odd power of the distance makes a different series on each side of the query.
            middle = _seek(x, middle, query) if split else low
            if not anchored:
                moments[:], anchored, peak = 0, True, 0.0
                last_low = last_middle = last_high = middle
                if gaussian:
                    first = _seek(x, low, anchor.centre - (reach + near) * anchor.scale)
                    last = _seek(x, high, anchor.centre + (reach + near) * anchor.scale)
                    _gather(points, first, last, anchor, moments, scratch)
            if not gaussian:
                _gather(points, last_high, high, anchor, moments, scratch)
                peak = max(peak, moments[0, 0] + moments[2, 0])
                _gather(points, middle, last_middle, anchor, moments, scratch)
                if split:
                    _gather(points, last_middle, middle, anchor, left, scratch)
                    _gather(points, low, last_low, anchor, left, scratch)
                last_low, last_middle, last_high = low, middle, high
            peak = max(peak, moments[0, 0] + moments[2, 0])
            one, u, uu, total, uy = _from_moments(series, moments, anchor, query, radius, window)
            if skip >= 0:
                one, total = one - weights[skip], total - weights[skip] * y[skip]
        if one <= _FAINT * peak:
            one, u, uu, total, uy = _directly(points, query, radius, low, high, skip, window)
        sums[0, i], sums[1, i], sums[2, i], sums[3, i], sums[4, i] = one, u, uu, total, uy
    return sums


@jit
def radii_holding(
    points: FloatArray, cumulative: FloatArray, queries: FloatArray, targets: FloatArray
) -> FloatArray:
    """The least radius about each sorted query that holds its target weight.

    ``cumulative[j]`` is the weight of the points before j.
    """
    radii, count = np.empty(len(queries)), len(points)
    low = high = max(_seek(points, 0, queries[0]) - 1, 0)
    for i in range(len(queries)):
        query, target = queries[i], targets[i]
        while high < count and (high == low or points[high] - query <= query - points[low]):
            high += 1
        while cumulative[high] - cumulative[low] < target and high - low < count:
            if high == count or (low > 0 and query - points[low - 1] < points[high] - query):
                low -= 1
            else:
                high += 1
        while high - low > 1:
            left = query - points[low] >= points[high - 1] - query
            if cumulative[high - (not left)] - cumulative[low + left] < target:
                break
            low, high = low + left, high - (not left)
        radii[i] = max(query - points[low], points[high - 1] - query)
    return radii
