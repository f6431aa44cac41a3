"""Centred cross-products, which are all that least squares needs, and which merge exactly.

References
----------
Chan, Golub and LeVeque (1983), Algorithms for computing the sample variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tikhon.numerics.threads import blas_for, cores, map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, is_sparse

# A block this tall makes the product, and not adding up its result, the main cost.
_BLOCK_ROWS = 1024
# What is left of a correlation matrix's diagonal below this is rounding.
_LEAST_PIVOT = 1e-14


@dataclass(frozen=True, eq=False)
class Moments:
    """Total weight, means and centred cross-products of the columns ``[x, y]``.

    ``a + b`` are the moments of both sets of rows. There is no subtraction: one huge cell would
    cancel the digits of all the others. A constant column has a spread of exactly 0.
    """

    weight: float
    mean: FloatArray
    cross: FloatArray

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        gap = other.mean - self.mean
        cross = np.multiply.outer(gap, gap * (self.weight * other.weight / weight))
        cross += self.cross
        cross += other.cross
        return Moments(weight, self.mean + gap * (other.weight / weight), cross)

    @property
    def spread(self) -> FloatArray:
        """Population standard deviations."""
        return np.sqrt(self.cross.diagonal() / self.weight)

    def squared_error(self, coef: FloatArray, intercept: FloatArray) -> FloatArray:
        """Summed squared errors of fits shaped (columns, candidates, targets) on these rows.

        Its absolute error is near 1e-16 of the target's own sum of squares, so a result below
        1e-8 of that should be recomputed from residuals.
        """
        width = len(coef)
        flat = coef.reshape(width, -1)
        with blas_for(2 * width * flat.size):
            level, slope = self.mean[:width] @ flat, self.cross[:width, :width] @ flat
        bias = level.reshape(intercept.shape) + intercept - self.mean[width:]
        slope = slope.reshape(coef.shape)
        slope -= 2 * self.cross[:width, None, width:]
        spread = self.cross.diagonal()[width:] + np.einsum("jkt,jkt->kt", coef, slope)
        return spread + self.weight * bias**2

    def root(self) -> FloatArray:
        """A square matrix whose cross-product is the covariance, by pivoted Cholesky.

        Pivoting stops where only rounding is left, so dependent columns stay dependent.
        """
        from scipy.linalg.lapack import dpstrf

        scale = 1 / np.where(self.spread > 0, self.spread, np.inf)
        correlation = self.cross / self.weight * scale * scale[:, None]
        upper, order, rank, _ = dpstrf(correlation, tol=_LEAST_PIVOT)
        root = np.zeros(self.cross.shape)
        root[:rank, order - 1] = np.triu(upper[:rank])
        return root * self.spread


def merge(parts: Sequence[Moments]) -> Moments:
    return reduce(Moments.__add__, parts)


def centre(block: FloatArray, weights: FloatArray) -> FloatArray:
    """Subtract the weighted column means in place, and return them."""
    # Going by way of one of the rows leaves a constant column exactly zero.
    origin = block[np.argmax(weights)].copy()
    block -= origin
    shift = weights @ block / weights.sum()
    block -= shift
    return origin + shift


def moments_in_place(block: FloatArray, weights: FloatArray) -> Moments:
    """The moments of a block of rows, which is overwritten."""
    mean = centre(block, weights)
    if (weights != 1).any():
        block *= np.sqrt(weights)[:, None]
    return Moments(float(weights.sum()), mean, block.T @ block)


def moments(x: Matrix, y: FloatArray, weights: FloatArray, rows: IntArray | None = None) -> Moments:
    """The moments of some rows (by default all), read in blocks so that ``x`` is never copied."""
    rows = np.arange(len(y)) if rows is None else rows
    y = y.reshape(len(y), -1)
    if is_sparse(x):
        return _sparse_moments(x[rows], y[rows], weights[rows])
    width = x.shape[1] + y.shape[1]

    def of_block(part: IntArray) -> Moments:
        return moments_in_place(np.concatenate([x[part], y[part]], axis=1), weights[part])

    def of_share(share: IntArray) -> Moments:
        blocks = row_blocks(len(share), width, max(2**17, max(_BLOCK_ROWS, 3 * width) * width))
        return reduce(Moments.__add__, (of_block(share[block]) for block in blocks))

    if len(rows) < 4 * _BLOCK_ROWS and len(rows) * width**2 < 5e8:
        return of_share(rows)
    return merge(map_threads(of_share, np.array_split(rows, cores()), len(rows) * width**2))


def _sparse_moments(x: Matrix, y: FloatArray, weights: FloatArray) -> Moments:
    from scipy.sparse import hstack

    # Centring after the product loses digits only in columns that are nearly full. Those are
    # centred first, which at most doubles their entries.
    full = np.bincount(x.indices, minlength=x.shape[1]) > len(y) / 2
    dense = np.concatenate([x[:, full].toarray(), y], axis=1)
    dense_mean = centre(dense, weights)
    block = hstack([x[:, ~full], dense], format="csr")
    weight = float(weights.sum())
    mean = weights @ block / weight
    cross = (block.T @ block.multiply(weights[:, None])).toarray() - weight * np.outer(mean, mean)
    mean[len(mean) - len(dense_mean) :] += dense_mean
    order = np.argsort(np.argsort(np.append(full, [True] * y.shape[1]), kind="stable"))
    return Moments(weight, mean[order], cross[np.ix_(order, order)])
