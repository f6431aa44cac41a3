"""Distances between many points.

Each column adds ``min(|a - b| ** power, cap)``. A finite cap makes a column of level codes count
only whether two levels differ. Differences are taken one by one: expanding the square into
products would lose the digits of near neighbours.
"""

import numpy as np

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray


@jit
def distances(points: FloatArray, others: FloatArray, caps: FloatArray, power: int) -> FloatArray:
    """``points`` has a row per point, and ``others`` a column per point."""
    count = others.shape[1]
    result = np.zeros((len(points), count))
    # Strips of the other points stay in cache while all rows pass by.
    for start in range(0, count, 512):
        for i in range(len(points)):
            row = result[i, start : start + 512]
            for j in range(len(caps)):
                value, cap, column = points[i, j], caps[j], others[j, start : start + 512]
                for k in range(len(row)):
                    gap = value - column[k]
                    term = gap * gap if power == 2 else abs(gap)
                    row[k] += term if term < cap else cap
            if power == 2:
                for k in range(len(row)):
                    row[k] = np.sqrt(row[k])
    return result


@jit
def column_sums(
    points: FloatArray, caps: FloatArray, power: int, first: FloatArray, second: FloatArray
) -> FloatArray:
    """For each column's terms D, the row sums of ``D * first`` and of ``D * second``.

    ``points`` has a column per point. The result is shaped (2, points, columns).
    """
    count = points.shape[1]
    sums = np.empty((2, count, len(caps)))
    for i in range(count):
        row_one, row_two = first[i], second[i]
        for j in range(len(caps)):
            value, cap, column = points[j, i], caps[j], points[j]
            one = two = 0.0
            for k in range(count):
                gap = value - column[k]
                term = gap * gap if power == 2 else abs(gap)
                term = term if term < cap else cap
                one += term * row_one[k]
                two += term * row_two[k]
            sums[0, i, j], sums[1, i, j] = one, two
    return sums
