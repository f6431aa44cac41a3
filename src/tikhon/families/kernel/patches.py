"""Exact kernel fits for any number of rows, in linear time.

The table is cut into cells along the columns that span most widths. Each cell gets an exact fit to
its own rows and the nearest others, so no seam shows. One Cholesky factorization gives that fit
and its rows' leave-one-out predictions (Rasmussen and Williams, 2006, section 5.4.2).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.model import Cut, KernelExpansion, Patch, Patches
from tikhon.kernels import Kernel
from tikhon.numerics.cholesky import factorize, last_precisions
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray


class PatchCell(NamedTuple):
    """``rows`` end with the cell's ``own`` rows; those before are its neighbours."""

    node: int
    rows: IntArray
    own: int


class PatchFit(NamedTuple):
    model: Patches
    left_out: FloatArray
    leverage: FloatArray


@dataclass(eq=False)
class Divider:
    """Cuts distinct rows into cells of at most ``size`` rows, each padded to ``reach`` rows."""

    x: FloatArray
    target: FloatArray
    metric: Metric
    size: int
    reach: int

    def cells(self) -> tuple[dict[int, Cut], list[PatchCell]]:
        cuts: dict[int, Cut] = {}
        every = np.arange(len(self.x))
        if len(every) <= self.reach:
            return cuts, [PatchCell(1, every, len(every))]
        return cuts, list(self._divide(1, every, np.zeros(len(every)), len(every), cuts))

    def _divide(
        self, node: int, rows: IntArray, away: FloatArray, own: int, cuts: dict[int, Cut]
    ) -> Iterator[PatchCell]:
        """``rows`` are those in and near the node, and ``away`` how far outside each one is."""
        order = np.argsort(away, kind="stable")[: max(4 * self.reach, 3 * own // 2)]
        rows, away = rows[order], away[order]
        if own <= self.size:
            yield PatchCell(node, rows[: max(self.reach, own)][::-1], own)
            return
        cut = cuts[node] = self._cut(rows[:own])
        above, values = cut.above(self.x, rows), self.x[rows, cut.column]
        gap = np.abs(values - cut.threshold) if cut.levels is None else 1
        gap = (gap * self.metric.inverse_length_scale[cut.column]) ** self.metric.power + 1e-30
        for side in (False, True):
            inside = int(np.sum(above[:own] == side))
            outside = away + gap * (above != side)
            yield from self._divide(2 * node + side, rows, outside, inside, cuts)

    def _cut(self, rows: IntArray) -> Cut:
        """The cut that puts most distance between the two sides, near the middle."""
        some = rows[:: len(rows) // 2000 + 1]
        # A thinned sample can miss the few rows that differ.
        options = self._options(some) or self._options(rows)
        return max(options, key=options.__getitem__)

    def _options(self, rows: IntArray) -> dict[Cut, float]:
        options = {}
        for j, values in enumerate(self.x[rows].T):
            levels, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
            if len(levels) < 2:
                continue
            categorical = self.metric.categorical[j]
            # Levels with like targets stay together.
            order = np.arange(len(levels))
            if categorical:
                order = np.argsort(np.bincount(codes, self.target[rows]) / counts)
            below = np.cumsum(counts[order])[:-1] / len(rows)
            at = int(np.argmin(np.abs(below - 0.5)))
            if categorical:
                cut, gap = Cut(j, 0, levels[order][at + 1 :]), 1.0
            else:
                low, high = levels[at : at + 2]
                cut = Cut(j, float(min((low + high) / 2, np.nextafter(high, -np.inf))))
                gap = values[codes > at].mean() - values[codes <= at].mean()
            gap *= self.metric.inverse_length_scale[j] + 1e-30
            options[cut] = gap * below[at] * (1 - below[at])
        return options


def fit_patches(
    kernel: Kernel,
    metric: Metric,
    noise: float,
    x: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    size: int,
    reach: int,
) -> PatchFit:
    """``y`` has a column per output, and a row's noise is ``noise / weight``."""
    # Rows with the same x are one row with their mean target and total weight.
    distinct, which = np.unique(x, axis=0, return_inverse=True)
    total = np.bincount(which, weights)
    mean = np.column_stack([np.bincount(which, weights * column) / total for column in y.T])
    points = metric.place(distinct)
    cuts, cells = Divider(distinct, mean[:, 0], metric, size, reach).cells()
    residual, unexplained = np.empty_like(mean), np.empty(len(mean))

    def fit(cell: PatchCell) -> Patch:
        rows, own = cell.rows, slice(len(cell.rows) - cell.own, None)
        variance = noise / total[rows]
        factor = _upper_triangle(kernel, metric, points[rows])
        factor[np.diag_indices(len(rows))] += variance
        factorize(factor)
        sides = np.column_stack([np.ones(len(rows)), mean[rows]])
        solved = cho_solve((factor.T, True), sides, check_finite=False)
        ones = solved[:, 0]
        intercept = ones @ mean[rows] / ones.sum()
        coef = solved[:, 1:] - np.outer(ones, intercept)
        precision = last_precisions(factor, cell.own) - ones[own] ** 2 / ones.sum()
        residual[rows[own]] = variance[own, None] * coef[own]
        unexplained[rows[own]] = variance[own] * precision
        return Patch(rows.astype(np.int32), coef, intercept)

    patches = dict(zip((cell.node for cell in cells), map_threads(fit, cells), strict=True))
    share = weights / total[which]
    # A lone row has a leverage of 1, and no error.
    residual_share = np.maximum(1 - share + share * unexplained[which], 1e-14)
    errors = (y - mean[which] + residual[which]) / residual_share[:, None]
    model = Patches(KernelExpansion(kernel, metric, np.asfortranarray(points)), cuts, patches)
    return PatchFit(model, y - errors, 1 - residual_share)


def _upper_triangle(kernel: Kernel, metric: Metric, points: FloatArray) -> FloatArray:
    matrix = np.zeros((len(points), len(points)))

    def fill(rows: slice) -> None:
        distances = metric.distances(points[rows], points[rows.start :])
        matrix[rows, rows.start :] = kernel.profile(distances)

    map_threads(fill, row_blocks(len(points), len(points)), 20 * len(points) ** 2)
    return matrix
