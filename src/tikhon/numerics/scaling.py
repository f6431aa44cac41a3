"""Column means and population standard deviations."""

from typing import Any

import numpy as np

from tikhon.numerics.moments import centre
from tikhon.numerics.threads import blas_for, map_threads, row_blocks
from tikhon.plain import BoolArray, FloatArray, Matrix, is_sparse

# A long tail reaches this many times as far from the median as the nearer outer quantile.
_LONG = 5


def mean_and_spread(x: Matrix, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A column that is constant over the rows of nonzero weight has a spread of exactly 0."""
    shares = weights / weights.sum()
    if is_sparse(x):
        return _of_sparse(x, shares)

    def of_columns(columns: slice) -> tuple[FloatArray, FloatArray]:
        block = x[:, columns].copy(order="K")
        mean = centre(block, shares)
        return mean, np.sqrt(shares @ np.square(block, out=block))

    parts = map_threads(of_columns, row_blocks(x.shape[1], len(x)), 20 * x.size)
    means, spreads = zip(*parts, strict=True)
    return np.concatenate(means), np.concatenate(spreads)


def spreads(x: Matrix, weights: FloatArray) -> FloatArray:
    """To several digits, and without a copy of x."""
    if is_sparse(x):
        return mean_and_spread(x, weights)[1]
    shares = weights / weights.sum()
    squares = np.einsum("i,ij,ij->j", shares, x, x) if np.ptp(weights) else _mean_squares(x)
    with blas_for(x.size):
        variances = squares - (shares @ x) ** 2
    found = np.sqrt(np.maximum(variances, 0))
    if len(cancelled := np.flatnonzero(variances < 1e-8 * squares)):
        found[cancelled] = mean_and_spread(x[:, cancelled], weights)[1]
    return found


def _mean_squares(x: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", x, x) / len(x)


def reciprocal(spread: FloatArray) -> FloatArray:
    """The multiplier that standardizes a column; 0 for a constant one, which drops it."""
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


def _of_sparse(x: Matrix, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
    width, columns = x.shape[1], x.indices
    share = np.repeat(shares, np.diff(x.indptr))
    mean = np.bincount(columns, share * x.data, width).astype(np.float64)
    full = np.bincount(columns, share > 0, width) == np.count_nonzero(shares)
    empty = np.where(full, 0, np.maximum(1 - np.bincount(columns, share, width), 0))
    stored = np.bincount(columns, share * (x.data - mean[columns]) ** 2, width)
    spread = np.sqrt(stored + empty * mean**2)
    # Rounding in the mean is all the spread that a full, constant column has.
    return mean, np.where(spread > 1e-13 * np.abs(mean), spread, 0)


def long_tails(ends: FloatArray, low: Any, middle: Any, high: Any) -> BoolArray:
    """Whether the lowest and the highest value lie far out, given three quantiles."""
    nearer = np.minimum(middle - low, high - middle)
    return (np.abs(ends - middle) > _LONG * nearer) & (nearer > 0)
