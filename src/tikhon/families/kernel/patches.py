"""Exact kernel fits for any number of rows, in linear time.

The table is cut into cells along the columns that span most widths. Each cell gets an exact fit to
its own rows and the nearest others, so no seam shows. One Cholesky factorization gives that fit
and its rows' leave-one-out predictions (Rasmussen and Williams, 2006, section 5.4.2), and with a
little more work the predictions without whole folds.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from tikhon.data.row_keys import row_keys
from tikhon.families.kernel.division import Divider, PatchCell
from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.model import KernelExpansion, Patch, Patches
from tikhon.kernels import Kernel
from tikhon.numerics.cholesky import factorize, in_least_precision, inverse_root
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray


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
    def of(
        cls, x: FloatArray, y: FloatArray, weights: FloatArray, order: IntArray | None = None
    ) -> "Distinct":
        """In the order in which they first appear."""
        order = np.arange(len(x)) if order is None else order
        _, first, codes = np.unique(row_keys(x)[order], return_index=True, return_inverse=True)
        which = np.empty(len(x), np.intp)
        which[order] = np.argsort(np.argsort(first))[codes]
        total = np.bincount(which, weights)
        mean = np.column_stack([np.bincount(which, weights * column) / total for column in y.T])
        return cls(x[order[np.sort(first)]], mean, np.asarray(total, dtype=np.float64), which)


class Kriging(NamedTuple):
    """An exact fit with a free intercept. ``ones`` is the inverse covariance's row sums."""

    coef: FloatArray
    intercept: FloatArray
    factor: FloatArray
    ones: FloatArray

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        metric: Metric,
        points: FloatArray,
        y: FloatArray,
        noise: FloatArray,
        dtype: type = np.float64,
    ) -> "Kriging":
        # Centred and scaled, the numbers keep their digits in single precision.
        factor = _upper_triangle(kernel, metric, _centred(points, metric).astype(dtype, order="C"))
        factor[np.diag_indices(len(points))] += noise
        factorize(factor)
        mean, unit = y.mean(axis=0), np.ptp(y) or 1.0
        sides: FloatArray = np.column_stack([np.ones(len(points)), (y - mean) / unit]).astype(dtype)
        solved = cho_solve((factor.T, True), sides, check_finite=False).astype(np.float64)
        ones = solved[:, 0]
        shift = solved[:, 1:].sum(axis=0) / ones.sum()
        coef = unit * (solved[:, 1:] - np.outer(ones, shift))
        return cls(coef, mean + unit * shift, factor, ones)

    def errors_without(self, held: BoolArray, root: FloatArray) -> FloatArray:
        """Of the ``held`` rows, under the fit to the others. ``root`` is the factor's inverse."""
        part, ones = root[held], self.ones[held]
        precision = part @ part.T - np.outer(ones, ones / self.ones.sum())
        return np.linalg.solve(precision, self.coef[held])


class Patching:
    """A fit in progress, whose cells can be fitted a few at a time.

    ``y`` has a column per output, and a row's noise is ``noise / weight``. ``size``, ``reach`` and
    ``grouped`` are as for ``Divider``. ``folds`` labels the rows, and rows with the same x alike.
    With ``single``, a cell is solved in single precision if that is safe. Rows equally near
    a cell join it in this ``order``.
    """

    def __init__(
        self,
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
        single: bool = False,
        order: IntArray | None = None,
    ) -> None:
        self.y, self.weights, self.noise, self.single = y, weights, noise, single
        distinct, self.mean, self.total, self.which = Distinct.of(x, y, weights, order)
        self.cuts, self.cells = Divider(
            metric.along_widths(distinct), metric, size, reach, grouped
        ).cells()
        centres = np.empty(distinct.shape, order="F")
        for rows in row_blocks(*distinct.shape):
            centres[rows] = metric.place(distinct[rows])
        self.expansion = KernelExpansion(kernel, metric, centres)
        self.patches: dict[int, Patch] = {}
        self.residual, self.without_fold = np.full((2, *self.mean.shape), np.nan)
        self.unexplained = np.full(len(distinct), np.nan)
        self.labels = None
        if folds is not None:
            self.labels = np.zeros(len(distinct), dtype=np.intp)
            self.labels[self.which] = folds

    def fit(self, cells: Iterable[PatchCell]) -> PatchFit:
        """With these cells fitted too. The rows of any others get NaN."""
        new = [cell for cell in cells if cell.node not in self.patches]
        self.patches |= zip((cell.node for cell in new), map_threads(self._patch, new), strict=True)
        which, share = self.which, self.weights / self.total[self.which]
        # A lone row has a leverage of 1, and no error.
        residual_share = np.maximum(1 - share + share * self.unexplained[which], 1e-14)
        errors = (self.y - self.mean[which] + self.residual[which]) / residual_share[:, None]
        model = Patches(self.expansion, self.cuts, dict(sorted(self.patches.items())))
        left_out, without_fold = self.y - errors, self.without_fold[which]
        return PatchFit(model, left_out, 1 - residual_share, self.cells, which, without_fold)

    def _patch(self, cell: PatchCell) -> Patch:
        rows, own, labels = cell.rows, slice(len(cell.rows) - cell.own, None), self.labels
        whole, variance = self.expansion, self.noise / self.total[rows]
        problem = whole.kernel, whole.metric, whole.centres[rows], self.mean[rows], variance
        exact = in_least_precision(partial(Kriging.of, *problem), self.single)
        root = inverse_root(exact.factor, cell.own if labels is None else len(rows))
        last, ones = root[-cell.own :], exact.ones
        precision = np.einsum("ij,ij->i", last, last) - ones[own] ** 2 / ones.sum()
        self.residual[rows[own]] = variance[own, None] * exact.coef[own]
        self.unexplained[rows[own]] = variance[own] * precision
        for fold in () if labels is None else np.unique(labels[rows[own]]):
            if cell.keeps_enough(labels != fold):
                held = (labels == fold)[rows]
                # The fold's rows among the neighbours go too, but other cells predict those.
                mine = rows[own][held[own]]
                errors = exact.errors_without(held, root)[-len(mine) :]
                self.without_fold[mine] = self.mean[mine] - errors
        return Patch(rows.astype(np.int32), exact.coef, exact.intercept)


def _centred(points: FloatArray, metric: Metric) -> FloatArray:
    return points - np.where(metric.categorical, 0, points.mean(axis=0))


def _upper_triangle(kernel: Kernel, metric: Metric, points: FloatArray) -> FloatArray:
    matrix = np.zeros((len(points), len(points)), points.dtype)

    def fill(rows: slice) -> None:
        matrix[rows, rows.start :] = metric.covariances(kernel, points[rows], points[rows.start :])

    map_threads(fill, row_blocks(len(points), len(points), 2**16), 20 * len(points) ** 2)
    return matrix
