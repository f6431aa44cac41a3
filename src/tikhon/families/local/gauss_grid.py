"""Sums under a Gaussian window in two columns, in O(1) per query.

The window is the convolution of two narrower Gaussians, and the trapezoid rule gives that integral
to rounding. So each point is spread onto a grid with one of them, and each query gathers with the
other. What a point adds to the integral is centred halfway to the query, so the moments of the
nodes about the query give those of the points. Where few points are near, they are summed directly.

A row of sums has those of 1, u (2), uu (4), y and uy (2), and then the variance of u that may be
rounding. A query's ``skips`` is the point at the same place that it leaves out, or -1.
"""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import inline, jit
from tikhon.plain import BoolArray, FloatArray, IntArray

# With nodes this many radii apart, and this many to a side, a weight is right to 1e-12.
_STEP, _SIDE = 0.4, 28
_BELL = np.exp(-((_STEP * np.arange(_SIDE)) ** 2))
_MOST_NODES = 2**20
# Spreading or gathering at one place costs as much as summing this many points directly.
_STENCIL_COST = 50
_SETUP_COST = 1000  # Of a grid, in the same units.
# The share of a second moment that the grid, or else rounding, may have touched.
_GRID_ERROR, _ROUNDING = 3e-11, 1e-12
# Under a window this many times wider than the data, their spread is lost in the window's own.
_TOO_WIDE = 30


class Bands(NamedTuple):
    """Points sorted by their second column, in bands of ``size`` that ``order`` sorts by the first.

    ``first`` is the first column in that order, and ``second`` the second as it came.
    """

    points: FloatArray
    weights: FloatArray
    y: FloatArray
    first: FloatArray
    second: FloatArray
    order: IntArray
    size: int

    @classmethod
    def of(cls, points: FloatArray, weights: FloatArray, y: FloatArray) -> "Bands":
        size = 4 * int(np.sqrt(len(y)))
        order = np.lexsort((points[:, 0], np.arange(len(y)) // size))
        columns = points[order, 0], points[:, 1].copy()
        return cls(np.ascontiguousarray(points), weights, y, *columns, order, size)


def gaussian_sums(
    bands: Bands, queries: FloatArray, radii: FloatArray, skips: IntArray, reach: float
) -> FloatArray:
    """Queries of the least radius are cut into boxes, until a grid is small or does not pay."""
    sums, radius = np.zeros((len(queries), 11)), float(radii.min())
    step, columns, pending = _STEP * radius, np.ascontiguousarray(queries.T), []
    if radius < _TOO_WIDE * max(np.ptp(bands.first), np.ptp(bands.second)):
        pending = [(np.flatnonzero(radii == radius), np.arange(len(bands.y)))]
    while pending:
        rows, near = pending.pop()
        some = queries[rows[:: len(rows) // 32 + 1]]
        saved = len(rows) * (_count(bands, some, reach * radius) / len(some) - _STENCIL_COST)
        if saved < _SETUP_COST:
            continue
        box = columns.take(rows, axis=1)
        low, high = box.min(axis=1), box.max(axis=1)
        near = near[_within(bands.points, near, low - _SIDE * step, high + _SIDE * step)]
        shape = np.ceil((high - low) / step) + 3 * _SIDE + 2
        if shape.prod() > _MOST_NODES:
            widest = np.argmax(shape)
            upper = box[widest] > (low[widest] + high[widest]) / 2
            pending += [(rows[upper], near), (rows[~upper], near)] * bool(upper.any())
        elif saved > _STENCIL_COST * len(near) + shape.prod() / 4:
            grid = np.zeros((int(shape[1]), 2, int(shape[0])))
            sources = _places(bands.points[near], low, step)
            _spread(sources, bands.weights[near], bands.y[near], grid)
            own = np.where(skips[rows] < 0, 0, bands.weights[skips[rows]])
            places = _places(queries[rows], low, step)
            _gather(grid, places, own, bands.y[skips[rows]], radius, rows, sums)
    _directly(bands, queries, radii, skips, reach, sums)
    return sums


def _places(points: FloatArray, low: FloatArray, step: float) -> FloatArray:
    """Positions on a grid that has room for the stencils of all points near its box."""
    return (points - low) / step + 1.5 * _SIDE


@jit
def _within(points: FloatArray, near: IntArray, low: FloatArray, high: FloatArray) -> BoolArray:
    inside = np.empty(len(near), np.bool_)
    for k, j in enumerate(near):
        inside[k] = low[0] < points[j, 0] < high[0] and low[1] < points[j, 1] < high[1]
    return inside


@inline
def _seek(values: FloatArray, low: int, high: int, bound: float) -> int:
    """The first of these positions whose value is not below ``bound``."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < bound else (low, middle)
    return low


@inline
def _bands_near(bands: Bands, second: float, reach: float) -> tuple[int, int]:
    low = _seek(bands.second, 0, len(bands.y), second - reach)
    high = _seek(bands.second, low, len(bands.y), np.nextafter(second + reach, np.inf))
    return low // bands.size, (high - 1) // bands.size + 1


@inline
def _run_near(bands: Bands, band: int, first: float, reach: float) -> tuple[int, int]:
    stop = min((band + 1) * bands.size, len(bands.y))
    low = _seek(bands.first, band * bands.size, stop, first - reach)
    return low, _seek(bands.first, low, stop, np.nextafter(first + reach, np.inf))


@jit
def _count(bands: Bands, queries: FloatArray, reach: float) -> int:
    """The points that summing directly would look at."""
    count = 0
    for i in range(len(queries)):
        for band in range(*_bands_near(bands, queries[i, 1], reach)):
            low, high = _run_near(bands, band, queries[i, 0], reach)
            count += high - low
    return count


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
    rows: IntArray,
    sums: FloatArray,
) -> None:
    """Fill these rows, unless taking out the weight ``own`` would lose their digits."""
    across, along, downs = np.empty(_SIDE), np.empty(_SIDE), np.empty(_SIDE)
    scale, step = 2 * _STEP**2 / np.pi, 2 * _STEP * radius
    for i in range(len(places)):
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
            for k, value in enumerate((rest, u, v, uu - width, uv, uv, vv - width, total, uy, vy)):
                sums[rows[i], k] = value
            sums[rows[i], 10] = _GRID_ERROR * width / rest


@jit
def _directly(
    bands: Bands,
    queries: FloatArray,
    radii: FloatArray,
    skips: IntArray,
    reach: float,
    sums: FloatArray,
) -> None:
    """Fill the rows that are still empty."""
    for i in range(len(queries)):
        if sums[i, 0]:
            continue
        one = u = v = uu = uv = vv = total = uy = vy = 0.0
        first, second, radius = queries[i, 0], queries[i, 1], radii[i]
        for band in range(*_bands_near(bands, second, reach * radius)):
            for place in range(*_run_near(bands, band, first, reach * radius)):
                j = bands.order[place]
                side, down = bands.first[place] - first, bands.second[j] - second
                square = (side / radius) ** 2 + (down / radius) ** 2
                if square > reach * reach or j == skips[i]:
                    continue
                weight = bands.weights[j] * np.exp(-0.5 * square)
                one, u, v = one + weight, u + weight * side, v + weight * down
                uu, vv = uu + weight * side**2, vv + weight * down**2
                uv, value = uv + weight * side * down, weight * bands.y[j]
                total, uy, vy = total + value, uy + value * side, vy + value * down
        for k, value in enumerate((one, u, v, uu, uv, uv, vv, total, uy, vy)):
            sums[i, k] = value
        sums[i, 10] = _ROUNDING * (uu + vv) / max(one, 1e-300) + 1e-200
