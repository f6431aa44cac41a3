"""Rows with the same x, merged into weighted points."""

from typing import NamedTuple

import numpy as np

from tikhon.plain import FloatArray, IntArray


class Ties(NamedTuple):
    """The distinct ``points`` in order, with their total ``weights`` and the ``means`` of y.

    ``order`` sorts the rows, and ``owners`` has each row's point. ``within`` is the weighted sum of
    squares of y about those means.
    """

    points: FloatArray
    weights: FloatArray
    means: FloatArray
    order: IntArray
    owners: IntArray
    within: float


def merge_ties(x: FloatArray, y: FloatArray, weights: FloatArray) -> Ties:
    """``x`` is a vector, or a matrix whose rows are compared whole."""
    order = np.argsort(x) if x.ndim == 1 else np.lexsort(x.T)
    x, y, weights = x[order], y[order], weights[order]
    differs = x[1:] != x[:-1]
    fresh = np.append(True, differs if x.ndim == 1 else differs.any(axis=1))
    owners = np.empty(len(y), dtype=np.intp)
    if fresh.all():
        owners[order] = np.arange(len(y))
        return Ties(x, weights, y, order, owners, 0.0)
    owners[order] = ranks = np.cumsum(fresh) - 1
    starts = np.flatnonzero(fresh)
    totals = np.add.reduceat(weights, starts)
    means = np.add.reduceat(weights * y, starts) / totals
    return Ties(x[starts], totals, means, order, owners, float(weights @ (y - means[ranks]) ** 2))
