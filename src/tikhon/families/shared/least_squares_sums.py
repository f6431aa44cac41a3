"""Least squares from moments alone.

A few made-up rows have exactly the moments of any number of real ones. A family fits those rows
as it would any others, and so needs no second solver.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tikhon.bases.design import Design, Evaluated
from tikhon.contracts import Path, Summing
from tikhon.data.sample import Sample
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix


class LeastSquaresSums(Summing):
    """``path_on`` gives the family's path for some rows, with ``design`` as its columns."""

    def __init__(self, sample: Sample, design: Design, path_on: Callable[[Sample], Path]) -> None:
        self.sample, self.path_on, self.width = sample, path_on, len(design.sources)
        self.plain = type(design) is Design and not design.layout.categories
        self.add_up = moments if self.plain else partial(_design_moments, design)
        self.size = (self.width + sample.y[0].size) ** 2

    def path(self, sums: Moments, rows: int) -> Path:
        return self.path_on(replace(self._standing_in(sums), stands_for=rows))

    def loss(self, path: Path, knobs: Knobs, sums: Moments) -> FloatArray:
        rows = self._standing_in(sums)
        return rows.total_loss(slice(None), path.predict(knobs, rows.x)) * (sums.weight / len(rows))

    def _standing_in(self, sums: Moments) -> Sample:
        rows, like = equivalent_rows(sums), self.sample
        x, y = rows[:, : self.width].copy(), rows[:, self.width :].reshape(-1, *like.y.shape[1:])
        return Sample(x.view(Evaluated), y.copy(), np.ones(len(y)), like.layout, like.loss)


def equivalent_rows(sums: Moments) -> FloatArray:
    """Two rows for each column, with this mean and covariance: the mean plus and minus a root."""
    from scipy.linalg.lapack import dpstrf

    width, scale = len(sums.mean), reciprocal(sums.spread)
    correlation = sums.cross / sums.weight * scale * scale[:, None]
    # Pivoting stops where only rounding is left, so dependent columns stay dependent.
    upper, order, rank, _ = dpstrf(correlation, tol=1e-14)
    root = np.zeros((width, width))
    root[:rank, order - 1] = np.triu(upper[:rank])
    root *= np.sqrt(width) * sums.spread
    return sums.mean + np.concatenate([root, -root])


def _design_moments(
    design: Design, x: Matrix, y: FloatArray, weights: FloatArray, rows: IntArray
) -> Moments:
    """The design can be far wider than x, so it is made a block at a time."""
    width = len(design.sources)
    blocks = (rows[block] for block in row_blocks(len(rows), 1, max(2**18 // (width + 1), 2048)))
    parts = (moments(design.matrix(x[block]), y[block], weights[block]) for block in blocks)
    return sum(parts, next(parts))
