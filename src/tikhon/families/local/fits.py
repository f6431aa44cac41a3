"""Local constant and local linear fits, for one block of queries and many bandwidths."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tikhon.families.local.clouds import Cloud, Queries
from tikhon.families.local.windows import EquivalentKernel, Window
from tikhon.plain import FloatArray, IntArray


class Smoothing(NamedTuple):
    """With ``neighbors``, a bandwidth is the share of the weight that a window holds."""

    window: Window
    degree: int
    neighbors: bool


def fits(
    cloud: Cloud, queries: FloatArray, bandwidths: FloatArray, smoothing: Smoothing, variance: bool
) -> FloatArray:
    """The fit, or its variance for unit noise, shaped (bandwidths, queries)."""
    window, skips = smoothing.window, np.full(len(queries), -1)
    radii = cloud.radii(queries, bandwidths, smoothing.neighbors)
    radii = window.widened(radii, cloud.nearest(queries, skips))
    at = Queries(queries, radii, skips)
    squares = cloud.sums(at, window, squared=True)
    values = np.empty(radii.shape)
    for k, sums in enumerate(cloud.sums(at, window)):
        line = EquivalentKernel.through(sums, smoothing.degree, window)
        values[k] = line.variance(next(squares)) if variance else line.value(sums)
    return values


def refits(
    cloud: Cloud,
    index: IntArray,
    weights: FloatArray,
    y: FloatArray,
    bandwidths: FloatArray,
    smoothing: Smoothing,
) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """For each bandwidth: the fitted values, leverages and leave-one-out predictions of some rows.

    ``index`` is each row's point. The sums leave that point out, and get back all of it for the
    fit, or its other rows for the prediction, so that nothing large is ever subtracted.
    """
    window, queries = smoothing.window, cloud.points[index]
    whole, total = cloud.weights[index], cloud.weights[index] * cloud.y[index]
    alone = whole <= weights
    rest, rest_total = whole - weights, np.where(alone, 0, total - weights * y)
    with_row = cloud.radii(queries, bandwidths, smoothing.neighbors)
    without = cloud.radii(queries, bandwidths, smoothing.neighbors, weights)
    without = window.widened(without, np.where(alone, cloud.nearest(queries, index), 0))
    # Mostly a window is the same with its row as without, and one set of sums serves both.
    differs = with_row != without
    again, moved = differs.any(axis=0), differs.any(axis=1)
    redone = cloud.sums(Queries(queries[again], with_row[moved][:, again], index[again]), window)
    for k, sums in enumerate(cloud.sums(Queries(queries, without, index), window)):
        others = sums.plus(rest, rest_total)
        everyone = (sums.put(again, next(redone)) if moved[k] else sums).plus(whole, total)
        line = EquivalentKernel.through(everyone, smoothing.degree, window)
        left_out = EquivalentKernel.through(others, smoothing.degree, window).value(others)
        yield line.value(everyone), weights * line.height, left_out
