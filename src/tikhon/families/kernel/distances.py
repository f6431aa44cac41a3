"""Distances between many points.

Each column adds ``min(|a - b| ** power, cap)``. A finite cap makes a column of level codes count
only whether two levels differ. Differences are taken one by one: expanding the square into
products would lose the digits of near neighbours.
"""

from math import factorial

import numpy as np

from tikhon.numerics.jit import inline, jit
from tikhon.plain import FloatArray

_STRIP = 512  # So many of the other points stay in cache while all rows pass by.
# exp(-r) is a short series in r / 64, squared six times. Beyond r = 40 it is lost in rounding.
_SERIES = np.array([1, 2, 1 / 64, 40, *(1 / factorial(k) for k in range(2, 9))])


@inline
def _term(gap: float, cap: float, power: int) -> float:
    term = gap * gap if power == 2 else abs(gap)
    return term if term < cap else cap


@inline
def _add_terms(
    row: FloatArray, point: FloatArray, others: FloatArray, start: int, caps: FloatArray, power: int
) -> None:
    """Four columns at a time, since storing ``row`` costs as much as a column does."""
    whole, stop = len(caps) // 4 * 4, start + len(row)
    for j in range(0, whole, 4):
        a, b, c, d = point[j], point[j + 1], point[j + 2], point[j + 3]
        cap_a, cap_b, cap_c, cap_d = caps[j], caps[j + 1], caps[j + 2], caps[j + 3]
        of_a, of_b = others[j, start:stop], others[j + 1, start:stop]
        of_c, of_d = others[j + 2, start:stop], others[j + 3, start:stop]
        for k in range(len(row)):
            first = _term(a - of_a[k], cap_a, power) + _term(b - of_b[k], cap_b, power)
            row[k] += first + _term(c - of_c[k], cap_c, power) + _term(d - of_d[k], cap_d, power)
    for j in range(whole, len(caps)):
        value, cap, column = point[j], caps[j], others[j, start:stop]
        for k in range(len(row)):
            row[k] += _term(value - column[k], cap, power)


@inline
def _decay(row: FloatArray, decay: FloatArray, series: FloatArray) -> None:
    """NumPy's exponential is several times slower in double precision without AVX-512."""
    rate, linear, quadratic = decay[0], decay[1], decay[2]
    one, two, shrink, most = series[0], series[1], series[2], series[3]
    c2, c3, c4, c5, c6, c7, c8 = series[4:]
    for k in range(len(row)):
        r = rate * row[k]
        r = most if r > most else r
        t = -shrink * r
        # Carried as exp(t) - 1, whose digits survive the squaring.
        m = t + t * t * (c2 + t * c3 + t * t * (c4 + t * c5 + t * t * (c6 + t * c7 + t * t * c8)))
        for _ in range(6):
            m *= two + m
        row[k] = (one + m) * (one + r * (linear + r * quadratic))


@jit
def pairwise(
    points: FloatArray,
    others: FloatArray,
    caps: FloatArray,
    power: int,
    root: bool,
    decay: FloatArray,
) -> FloatArray:
    """The sums of terms, or their ``root``, and then their ``decay`` unless that is empty.

    ``points`` has a row per point, and ``others`` a column per point.
    """
    result, series = (
        np.zeros((len(points), others.shape[1]), points.dtype),
        _SERIES.astype(points.dtype),
    )
    for start in range(0, others.shape[1], _STRIP):
        for i in range(len(points)):
            row = result[i, start : start + _STRIP]
            if power == 2:
                _add_terms(row, points[i], others, start, caps, 2)
            else:
                _add_terms(row, points[i], others, start, caps, 1)
            if root:
                for k in range(len(row)):
                    row[k] = np.sqrt(row[k])
            if len(decay):
                _decay(row, decay, series)
    return result


@jit
def column_sums(
    points: FloatArray, caps: FloatArray, power: int, first: FloatArray, second: FloatArray
) -> FloatArray:
    """For each column's terms D, the row sums of ``D * first`` and of ``D * second``.

    ``points`` has a column per point. The result is shaped (2, points, columns).
    """
    count = points.shape[1]
    sums = np.empty((2, count, len(caps)), points.dtype)
    for i in range(count):
        row_one, row_two = first[i], second[i]
        for j in range(len(caps)):
            value, cap, column = points[j, i], caps[j], points[j]
            one = two = points.dtype.type(0)
            for k in range(count):
                term = _term(value - column[k], cap, power)
                one += term * row_one[k]
                two += term * row_two[k]
            sums[0, i, j], sums[1, i, j] = one, two
    return sums
