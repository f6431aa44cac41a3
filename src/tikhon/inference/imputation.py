"""Intervals for rows with a cell that training gave no way to handle: a missing value in a column
that was complete, or a new level. They are those of a mixture over the values that it might have.
"""

from collections.abc import Iterator

import numpy as np

from tikhon.data.layout import Layout
from tikhon.inference.quantiles import student, tail_of
from tikhon.inference.support import SHARES
from tikhon.plain import BoolArray, FloatArray

_DRAWS = 40
_HALVINGS = 30


def impute(
    layout: Layout, quantiles: FloatArray, x: FloatArray, unknown: BoolArray
) -> Iterator[FloatArray]:
    """Completed rows. Each column runs through its training quantiles in an order of its own."""
    shares, draws = (np.arange(_DRAWS) + 0.5) / _DRAWS, np.zeros((_DRAWS, layout.width))
    for j in np.flatnonzero(unknown.any(axis=0)).tolist():
        if category := layout.categories.get(j):
            values = np.searchsorted(np.cumsum(category.shares), shares) * 1.0
        else:
            values = np.interp(shares, SHARES, quantiles[:, j])
        draws[:, j] = np.random.default_rng(j).permutation(values)
    return (np.where(unknown, draw, x) for draw in draws)


def mixture_interval(
    prediction: FloatArray, means: FloatArray, intervals: FloatArray, level: float
) -> FloatArray:
    """From each draw's means and its two ends. The result holds the ``prediction``.

    Each draw is taken as normal on either side of its mean, with the width that its end implies.
    """
    tail = (1 - level) / 2
    score = student(np.inf, tail)
    ends = []
    for sign, own in zip((-1, 1), intervals.swapaxes(0, 1), strict=True):
        middles, sizes = sign * means, sign * (own - means) / score
        low, high = (sign * own).min(axis=0), (sign * own).max(axis=0)
        for _ in range(_HALVINGS):
            with np.errstate(all="ignore"):
                middle = (low + high) / 2
                short = tail_of((middle - middles) / sizes).mean(axis=0) > tail
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        ends.append(sign * np.maximum(high, sign * prediction))
    return np.array(ends)
