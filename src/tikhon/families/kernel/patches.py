"""Exact kernel fits for any number of rows, in linear time.

The table is cut into cells along the columns that span most widths. Each cell gets an exact fit to
its own rows and the nearest others, so no seam shows. One Cholesky factorization gives that fit
and its rows' leave-one-out predictions (Rasmussen and Williams, 2006, section 5.4.2), and with a
little more work the predictions without whole folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.model import Cut, KernelExpansion, Patch, Patches
from tikhon.kernels import Kernel
from tikhon.numerics.cholesky import factorize, inverse_root
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray

# A patch that keeps less than this of its due share of a split's training rows can't stand for it.
_LEAST_KEPT = 0.5


class PatchCell(NamedTuple):
    """``rows`` end with the cell's ``own`` rows; those before are its neighbours."""

    node: int
    rows: IntArray
    own: int

    @property
    def own_rows(self) -> IntArray:
        return self.rows[len(self.rows) - self.own :]

    def keeps_enough(self, trained: BoolArray) -> bool:
        """False where a split holds out a whole region, as it may a large group or a period."""
        return bool(trained[self.rows].mean() >= _LEAST_KEPT * trained.mean())


class PatchFit(NamedTuple):
    """``cells`` hold distinct rows, and ``which`` tells each row's place among those."""

    model: Patches
    left_out: FloatArray
    leverage: FloatArray
    cells: list[PatchCell]
    which: IntArray
    without_fold: FloatArray
    """NaN without folds, and where a row's patch holds too little of the other folds."""


class Distinct(NamedTuple):
    """Rows with the same x are one row with their mean target and total weight."""

    x: FloatArray
    mean: FloatArray
    total: FloatArray
    which: IntArray

    @classmethod
    def of(cls, x: FloatArray, y: FloatArray, weights: FloatArray) -> "Distinct":
        distinct, which = np.unique(x, axis=0, return_inverse=True)
        total = np.bincount(which, weights)
        mean = np.column_stack([np.bincount(which, weights * column) / total for column in y.T])
        return cls(distinct, mean, np.asarray(total, dtype=np.float64), which)


class Kriging(NamedTuple):
    """An exact fit with a free intercept. ``ones`` is the inverse covariance's row sums."""

    coef: FloatArray
    intercept: FloatArray
    factor: FloatArray
    ones: FloatArray

    @classmethod
    def of(
        cls, kernel: Kernel, metric: Metric, points: FloatArray, y: FloatArray, noise: FloatArray
    ) -> "Kriging":
        factor = _upper_triangle(kernel, metric, points)
        factor[np.diag_indices(len(points))] += noise
        factorize(factor)
        sides = np.column_stack([np.ones(len(points)), y])
        solved = cho_solve((factor.T, True), sides, check_finite=False)
        ones = solved[:, 0]
        intercept = ones @ y / ones.sum()
        return cls(solved[:, 1:] - np.outer(ones, intercept), intercept, factor, ones)

    def errors_without(self, held: BoolArray, root: FloatArray) -> FloatArray:
        """Of the ``held`` rows, under the fit to the others. ``root`` is the factor's inverse."""
        part, ones = root[held], self.ones[held]
        precision = part @ part.T - np.outer(ones, ones / self.ones.sum())
        return np.linalg.solve(precision, self.coef[held])


@dataclass(eq=False)
class Divider:
    """Cuts distinct rows into cells of at most ``size`` rows, each padded to ``reach`` rows.

    With ``grouped``, the last column is the row's group. No cut then reads the target, which would
    sort groups by their effects, and that column is cut only where no other can be.
    """

    x: FloatArray
    target: FloatArray
    metric: Metric
    size: int
    reach: int
    grouped: bool = False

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
        if self.grouped and len(options) > 1:
            options = {cut: gap for cut, gap in options.items() if cut.column < self.x.shape[1] - 1}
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
                means = np.bincount(codes, self.target[rows]) / counts
                order = np.argsort(counts if self.grouped else means)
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
    grouped: bool = False,
    folds: IntArray | None = None,
) -> PatchFit:
    """``y`` has a column per output, and a row's noise is ``noise / weight``.

    ``grouped`` is as for ``Divider``. ``folds`` labels the rows, and rows with the same x alike.
    """
    distinct, mean, total, which = Distinct.of(x, y, weights)
    points = metric.place(distinct)
    cuts, cells = Divider(distinct, mean[:, 0], metric, size, reach, grouped).cells()
    residual, unexplained = np.empty_like(mean), np.empty(len(mean))
    without_fold = np.full_like(mean, np.nan)
    labels = np.zeros(len(mean), dtype=np.intp)
    if folds is not None:
        labels[which] = folds

    def fit(cell: PatchCell) -> Patch:
        rows, own = cell.rows, slice(len(cell.rows) - cell.own, None)
        variance = noise / total[rows]
        exact = Kriging.of(kernel, metric, points[rows], mean[rows], variance)
        root = inverse_root(exact.factor, cell.own if folds is None else len(rows))
        last, ones = root[-cell.own :], exact.ones
        precision = np.einsum("ij,ij->i", last, last) - ones[own] ** 2 / ones.sum()
        residual[rows[own]] = variance[own, None] * exact.coef[own]
        unexplained[rows[own]] = variance[own] * precision
        for fold in () if folds is None else np.unique(labels[rows[own]]):
            if cell.keeps_enough(labels != fold):
                held = labels[rows] == fold
                # The fold's rows among the neighbours go too, but other cells predict those.
                mine = rows[own][held[own]]
                without_fold[mine] = mean[mine] - exact.errors_without(held, root)[-len(mine) :]
        return Patch(rows.astype(np.int32), exact.coef, exact.intercept)

    patches = dict(zip((cell.node for cell in cells), map_threads(fit, cells), strict=True))
    share = weights / total[which]
    # A lone row has a leverage of 1, and no error.
    residual_share = np.maximum(1 - share + share * unexplained[which], 1e-14)
    errors = (y - mean[which] + residual[which]) / residual_share[:, None]
    model = Patches(KernelExpansion(kernel, metric, np.asfortranarray(points)), cuts, patches)
    return PatchFit(model, y - errors, 1 - residual_share, cells, which, without_fold[which])


def _upper_triangle(kernel: Kernel, metric: Metric, points: FloatArray) -> FloatArray:
    matrix = np.zeros((len(points), len(points)))

    def fill(rows: slice) -> None:
        distances = metric.distances(points[rows], points[rows.start :])
        matrix[rows, rows.start :] = kernel.profile(distances)

    map_threads(fill, row_blocks(len(points), len(points)), 20 * len(points) ** 2)
    return matrix
