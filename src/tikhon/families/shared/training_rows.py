"""The rows to train on, in a form that does not depend on how they were written down.

Descent among many minima magnifies the smallest difference, such as that of summing in another
order. So values are standardized and rounded, columns and rows are ordered by their content, and
equal rows are merged. Other units, labels or orders then give the solver the very same numbers.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.plain import FloatArray, IntArray

# Standardized values are rounded to multiples of this, which is near single precision.
_GRAIN = 2.0**-22
_BLOCK_ROWS = 512  # A block's hidden units then stay in cache.
# Noisy copies of the rows are made until there are this many.
_NOISY_ROWS = 4096


class Blocks(NamedTuple):
    """Training rows in blocks that fit the cache, padded with rows of no weight.

    ``x`` is shaped (blocks, inputs + 1, rows) and ends in ones, ``y`` (blocks, outputs, rows), and
    ``shares``, which sum to 1, (blocks, rows). ``classify`` asks for cross-entropy.
    """

    x: FloatArray
    y: FloatArray
    shares: FloatArray
    classify: bool


@dataclass(frozen=True, eq=False)
class Scaling:
    """The solver's columns are ``(given[:, order] - mean[order]) * factor[order]``."""

    mean: FloatArray
    factor: FloatArray
    order: IntArray

    def fill(self, table: FloatArray, given: FloatArray) -> None:
        table[:] = given[:, self.order]
        table -= self.mean[self.order]
        table *= self.factor[self.order]

    def restore(self, weights: FloatArray) -> FloatArray:
        """Rows of weights on the solver's columns, as columns for the centred given ones."""
        coef = np.zeros((len(self.mean), len(weights)))
        coef[self.order] = weights.T * self.factor[self.order, None]
        return coef


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Distinct rows in an order as good as random, so that any first few are a fair sample."""

    x: FloatArray
    y: FloatArray
    weights: FloatArray
    classify: bool
    axes: FloatArray | None = None
    """The directions that the columns of ``x`` stand for, if they are not the inputs."""

    def __len__(self) -> int:
        return len(self.x)

    def blocks(self, count: int) -> Blocks:
        """The first ``count`` rows."""
        number = -(-count // _BLOCK_ROWS)
        length = -(-count // (16 * number)) * 16

        def cut(values: FloatArray, ones: int = 0) -> FloatArray:
            padded = np.zeros((number * length, values.shape[1] + ones), np.float32)
            padded[:count, : values.shape[1]] = values[:count]
            padded[:, values.shape[1] :] = 1
            return padded.reshape(number, length, -1).transpose(0, 2, 1).copy()

        shares = self.weights[:count, None] / self.weights[:count].sum()
        return Blocks(cut(self.x, 1), cut(self.y), cut(shares)[:, 0].copy(), self.classify)

    @cached_property
    def whole(self) -> Blocks:
        return self.blocks(len(self))

    def in_row_space(self) -> "TrainingRows":
        """Wide rows on the axes that they span, where all weights under a ridge penalty lie."""
        if len(self) >= self.x.shape[1]:
            return self
        x = self.x.astype(np.float64)
        squares, vectors = np.linalg.eigh(x @ x.T)
        kept = squares > 1e-10 * squares[-1]
        lengths, vectors = np.sqrt(squares[kept]), vectors[:, kept]
        return replace(self, x=(vectors * lengths).astype(np.float32), axes=x.T @ vectors / lengths)

    def with_noise(self, spread: float, seed: int) -> "TrainingRows":
        """Copies with Gaussian noise on the inputs, drawn once so that the objective stays put."""
        if not spread:
            return self
        pairs = -(-_NOISY_ROWS // (2 * len(self)))
        rows = np.tile(np.arange(len(self)), pairs).repeat(2)
        shape = len(rows) // 2, self.x.shape[1]
        noise = np.random.default_rng([seed, 1]).standard_normal(shape, np.float32) * spread
        # Opposite draws cancel the noise's first-order effect, which is all chance.
        x = self.x[rows]
        x[::2] += noise
        x[1::2] -= noise
        return replace(self, x=x, y=self.y[rows], weights=self.weights[rows])


class Arranged(NamedTuple):
    rows: TrainingRows
    inputs: Scaling
    outputs: Scaling


def arrange(x: FloatArray, y: FloatArray, weights: FloatArray, classify: bool) -> Arranged:
    """``y`` has a column per output."""
    inputs, outputs = _scalings(x, y, weights, classify)
    width = len(inputs.order)
    table = np.empty((len(x), width + y.shape[1]))
    inputs.fill(table[:, :width], x)
    outputs.fill(table[:, width:], y)
    table /= _GRAIN
    grains = np.rint(table, out=table).astype(np.int64)
    # The sum wraps around, which makes it a hash.
    hashes = grains @ np.random.default_rng(0).integers(2**63, size=table.shape[1])
    _, first, merged = np.unique(hashes, return_index=True, return_inverse=True)
    distinct = table.astype(np.float32)[first] * np.float32(_GRAIN)
    # Rounding the weights too hides the order in which they were summed.
    totals = np.bincount(merged, weights / weights.sum()).astype(np.float32).astype(np.float64)
    rows = TrainingRows(distinct[:, :width], distinct[:, width:], totals, classify)
    return Arranged(rows, inputs, outputs)


def _scalings(
    x: FloatArray, y: FloatArray, weights: FloatArray, classify: bool
) -> tuple[Scaling, Scaling]:
    table = np.concatenate([x, y], axis=1)
    mean, spread = mean_and_spread(table, weights)
    factor = reciprocal(spread)
    table -= mean
    table *= factor
    # A row's length ignores the columns' order and signs, so its link with a column can set them.
    signature = np.cos(np.sqrt(np.einsum("ij,ij->i", table, table)))
    keys = np.round((weights * signature) @ table / weights.sum(), 9)
    factor[keys < 0] *= -1
    width = x.shape[1]
    order = np.argsort(np.abs(keys[:width]), kind="stable")
    inputs = Scaling(mean[:width], factor[:width], order[factor[order] != 0])
    classes = np.argsort(keys[width:], kind="stable")
    if not classify:
        return inputs, Scaling(mean[width:], factor[width:], classes)
    # The indicator of one class of two may change places with the other's.
    flip = np.array([len(classes) == 1 and keys[-1] < 0] * len(classes), dtype=np.float64)
    return inputs, Scaling(flip, 1 - 2 * flip, classes)
