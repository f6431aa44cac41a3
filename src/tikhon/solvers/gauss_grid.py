"""Sums under a Gaussian window in two columns, in O(1) per query.

The window is the convolution of two narrower Gaussians, and the trapezoid rule gives that integral
to rounding. So each point is spread onto a grid with one of them, and each query gathers with the
other. What a point adds to the integral is centred halfway to the query, so the moments of the
nodes about the query give those of the points. Where few points are near, they are summed directly.

The points are sorted by their second column. A row of sums has those of 1, u (2), uu (4), y and
uy (2), and then the variance of u that may be rounding.
"""

import numpy as np

from tikhon.plain import BoolArray, FloatArray, IntArray
from tikhon.solvers.jit import inline, jit

# With nodes this many radii apart, and this many to a side, a weight is right to 1e-12.
_STEP, _SIDE = 0.4, 28
_BELL = np.exp(-((_STEP * np.arange(_SIDE)) ** 2))
_MOST_SIDE = 1400
# Spreading or gathering at one place costs as much as looking at this many points.
_STENCIL_COST = 100
# The share of a second moment that the grid, or else rounding, may have touched.
_GRID_ERROR, _ROUNDING = 3e-11, 1e-12
# Under a window this many times wider than the data, their spread is lost in the window's own.
_TOO_WIDE = 30


def gaussian_sums(
    points: FloatArray,
    weights: FloatArray,
    y: FloatArray,
    queries: FloatArray,
    radii: FloatArray,
    skips: IntArray,
    reach: float,
) -> FloatArray:
    """A query's ``skips`` is the point at the same place that it leaves out, or -1."""
    sums, radius = np.zeros((len(queries), 11)), float(radii.min())
    starts = np.searchsorted(points[:, 1], queries[:, 1] - reach * radii)
    stops = np.searchsorted(points[:, 1], queries[:, 1] + reach * radii, "right")
    near, step = slice(starts.min(), stops.max()), _STEP * radius
    low, high = _bulk(queries, _MOST_SIDE * step)
    shape = np.ceil((high - low) / step).astype(np.intp) + 3 * _SIDE + 2
    cost = _STENCIL_COST * (len(queries) + near.stop - near.start) + shape.prod()
    if (stops - starts).sum() > cost and radius < _TOO_WIDE * np.ptp(points.T.copy(), axis=1).max():
        grid, corner = np.zeros((shape[1], 2, shape[0])), low - 1.5 * _SIDE * step
        _spread((points[near] - corner) / step, weights[near], y[near], grid)
        served = (radii == radius) & ((low <= queries) & (queries <= high)).all(axis=1)
        own = np.where(skips < 0, 0, weights[skips])
        _gather(grid, (queries - corner) / step, own, y[skips], radius, served, sums)
    _directly(points, weights, y, queries, radii, skips, reach, starts, stops, sums)
    return sums


def _bulk(queries: FloatArray, side: float) -> tuple[FloatArray, FloatArray]:
    """The corners of the queries' box, cut down to this side about their middle."""
    columns = np.ascontiguousarray(queries.T)
    middle = np.median(columns[:, :: len(queries) // 64 + 1], axis=1)
    low = np.maximum(columns.min(axis=1), middle - side / 2)
    return low, np.minimum(columns.max(axis=1), low + side)


@inline
def _stencil(place: float, bell: FloatArray) -> int:
    """The first node about a place on the grid. ``bell`` gets the weights from there on."""
    first = int(place) - _SIDE // 2 + 1
    away = _STEP * (place - first)
    power, ratio = np.exp(-away * away), np.exp(2 * _STEP * away)
    for k in range(_SIDE):
        bell[k] = power * _BELL[k]
        power *= ratio
    return first


@jit
def _spread(places: FloatArray, weights: FloatArray, y: FloatArray, grid: FloatArray) -> None:
    """Add the points to the grids of weight and of weight times y, whose rows alternate."""
    across, along, margin = np.empty(_SIDE), np.empty(_SIDE), _SIDE // 2
    for j in range(len(places)):
        first, second = places[j, 0], places[j, 1]
        if not (margin <= first < grid.shape[2] - margin and margin <= second < len(grid) - margin):
            continue
        # Unsigned positions need no check for counting from the end, so the loops vectorize.
        left, top = np.uint64(_stencil(first, across)), _stencil(second, along)
        for a in range(_SIDE):
            for layer in range(2):
                weight = weights[j] * along[a] * (y[j] if layer else 1.0)
                for b in range(_SIDE):
                    grid[top + a, layer, left + np.uint64(b)] += weight * across[b]


@jit
def _gather(
    grid: FloatArray,
    places: FloatArray,
    own: FloatArray,
    own_y: FloatArray,
    radius: float,
    served: BoolArray,
    sums: FloatArray,
) -> None:
    """Fill the served rows, unless taking out the weight ``own`` would lose their digits."""
    across, along, downs = np.empty(_SIDE), np.empty(_SIDE), np.empty(_SIDE)
    scale, step = 2 * _STEP**2 / np.pi, 2 * _STEP * radius
    for i in range(len(places)):
        if not served[i]:
            continue
        left, top = _stencil(places[i, 0], across), _stencil(places[i, 1], along)
        for a in range(_SIDE):
            downs[a] = step * (top + a - places[i, 1])
        one = u = v = uu = uv = vv = total = uy = vy = 0.0
        for b in range(_SIDE):
            plain = first = second = with_y = first_y = 0.0
            column = np.uint64(left + b)
            for a in range(_SIDE):
                row, down = np.uint64(top + a), downs[a]
                weight, value = along[a] * grid[row, 0, column], along[a] * grid[row, 1, column]
                plain, first = plain + weight, first + weight * down
                second += weight * down * down
                with_y, first_y = with_y + value, first_y + value * down
            bell, side = scale * across[b], step * (left + b - places[i, 0])
            one, u, uu = one + bell * plain, u + bell * side * plain, uu + bell * side**2 * plain
            v, uv, vv = v + bell * first, uv + bell * side * first, vv + bell * second
            total, uy, vy = total + bell * with_y, uy + bell * side * with_y, vy + bell * first_y
        if one > 1.1 * own[i]:
            width, rest, total = radius * radius * one, one - own[i], total - own[i] * own_y[i]
            blur = _GRID_ERROR * width / rest
            for k, value in enumerate((rest, u, v, uu - width, uv, uv, vv - width, total, uy, vy)):
                sums[i, k] = value
            sums[i, 10] = blur


@jit
def _directly(
    points: FloatArray,
    weights: FloatArray,
    y: FloatArray,
    queries: FloatArray,
    radii: FloatArray,
    skips: IntArray,
    reach: float,
    starts: IntArray,
    stops: IntArray,
    sums: FloatArray,
) -> None:
    """Fill the rows that are still empty, each from its strip of the points."""
    for i in range(len(queries)):
        if sums[i, 0]:
            continue
        one = u = v = uu = uv = vv = total = uy = vy = 0.0
        first, second, radius = queries[i, 0], queries[i, 1], radii[i]
        for j in range(np.uint64(starts[i]), np.uint64(stops[i])):
            side = points[j, 0] - first
            if abs(side) > reach * radius or j == skips[i]:
                continue
            down = points[j, 1] - second
            weight = weights[j] * np.exp(-0.5 * ((side / radius) ** 2 + (down / radius) ** 2))
            one, u, v = one + weight, u + weight * side, v + weight * down
            uu, uv, vv = uu + weight * side**2, uv + weight * side * down, vv + weight * down**2
            value = weight * y[j]
            total, uy, vy = total + value, uy + value * side, vy + value * down
        for k, value in enumerate((one, u, v, uu, uv, uv, vv, total, uy, vy)):
            sums[i, k] = value
        sums[i, 10] = _ROUNDING * (uu + vv) / max(one, 1e-300) + 1e-200
