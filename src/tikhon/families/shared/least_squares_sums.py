"""Least squares from the moments of a design's columns and the targets alone."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import Family, SummedPath, Summing
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix

# A block of the design fits in the cache, but has enough rows to outweigh merging its moments.
_BLOCK_VALUES, _LEAST_ROWS = 2**18, 2048


class SummedLeastSquares(SummedPath):
    def __init__(self, family: Family, sums: Moments, count: int) -> None:
        super().__init__(family, count)
        self.sums = sums

    @cached_property
    def root(self) -> FloatArray:
        return self.sums.root()

    @abstractmethod
    def solve(self, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        """Weights of the first columns, shaped (columns, candidates[, targets]), and intercepts."""

    def train(self, knobs: Knobs) -> FloatArray:
        return self._mean_squared_error(knobs, self.root, self.sums.mean)

    def loss_on(self, knobs: Knobs, sums: Moments) -> FloatArray:
        return sums.weight * self._mean_squared_error(knobs, sums.root(), sums.mean)

    def _mean_squared_error(self, knobs: Knobs, root: FloatArray, mean: FloatArray) -> FloatArray:
        """By way of a root, a nearly perfect fit's error can't cancel to below zero."""
        coef, intercept = self.solve(knobs)
        width, targets = len(coef), intercept[0].size
        bias = np.tensordot(mean[:width], coef, 1) + intercept - mean[-targets:]
        residuals = np.tensordot(root[:, :width], coef, 1)
        residuals -= root[:, -targets:].reshape(len(root), 1, *intercept.shape[1:])
        return np.sum(residuals**2, axis=0) + bias**2


def summing_moments(
    design: Design, path: Callable[[Moments, int], SummedLeastSquares], targets: int = 1
) -> Summing:
    raw = type(design) is Design and not design.layout.categories
    add_up = moments if raw else partial(_design_moments, design)
    return Summing(add_up, (len(design.sources) + targets) ** 2, path)


def _design_moments(
    design: Design, x: Matrix, y: FloatArray, weights: FloatArray, rows: IntArray
) -> Moments:
    """The design can be far wider than x, so it is made a block at a time."""
    height = max(_BLOCK_VALUES // (len(design.sources) + 1), _LEAST_ROWS)
    blocks = (rows[block] for block in row_blocks(len(rows), 1, height))
    parts = (moments(design.matrix(x[block]), y[block], weights[block]) for block in blocks)
    return sum(parts, next(parts))
