"""Weighted sums of kernels: one for all rows, or one for each patch of a large table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.families.kernel.metric import Metric
from tikhon.families.linear.model import Uncertainty
from tikhon.kernels import Kernel
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import BoolArray, Columns, FloatArray, IntArray, Plain, Rows


@dataclass(frozen=True, eq=False)
class KernelExpansion(Plain):
    """A column for the kernel at each centre, then any columns of its unpenalized plane."""

    kernel: Kernel
    metric: Metric
    centres: FloatArray

    @property
    def plane(self) -> IntArray:
        return np.flatnonzero(~self.metric.categorical & (not self.kernel.has_width))

    def matrix(self, x: FloatArray) -> FloatArray:
        points = self.metric.place(x)
        values = self.metric.covariances(self.kernel, points, self.centres)
        return values if self.kernel.has_width else np.hstack([values, points[:, self.plane]])

    def times(self, x: FloatArray, coef: FloatArray) -> FloatArray:
        return self.apply(x, lambda z: z @ coef)

    def apply(self, x: FloatArray, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """``function(matrix(x))``, in blocks of rows on all cores."""
        self.metric.expect(x.size * len(self.centres))
        blocks = row_blocks(len(x), len(self.centres))
        work = len(x) * len(self.centres) * (20 + x.shape[1])
        parts = map_threads(lambda rows: function(self.matrix(x[rows])), blocks, work)
        return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Band(Plain):
    """The posterior variance of a low-rank fit, whose columns are ``expansion @ mixing``."""

    uncertainty: Uncertainty
    mixing: FloatArray

    def at(self, z: FloatArray) -> FloatArray:
        return self.uncertainty.at(z @ self.mixing)

    def of_means(self, z: FloatArray, peaks: FloatArray) -> FloatArray:
        return self.at(z)

    def scaled(self, factors: FloatArray) -> "Band":
        return replace(self, uncertainty=self.uncertainty.scaled(factors))


@dataclass(frozen=True, eq=False)
class ExactBand(Plain):
    """A Gaussian process's posterior variance: the prior's, less what the rows explain.

    The prior's is taken about the least-squares fit of the constant and the plane, whose
    coefficients are ``y @ trend``. ``trend_prior`` is their prior covariance, and ``peak`` the
    kernel at distance 0.
    """

    uncertainty: Uncertainty
    signal: float
    peak: float
    trend: FloatArray
    trend_prior: FloatArray

    def at(self, z: FloatArray) -> FloatArray:
        return self.of_means(z, self.peak)

    def of_means(self, z: FloatArray, peaks: FloatArray | float) -> FloatArray:
        """For means of rows' columns. ``peaks`` are the mean kernels among those rows."""
        count = len(self.trend)
        plane = np.column_stack([np.ones(len(z)), z[:, count:]])
        cross = plane @ self.trend_prior - 2 * z[:, :count] @ self.trend
        prior = peaks + np.sum(plane * cross, axis=1)
        return np.maximum(self.uncertainty.at(z) + self.signal * prior, self.uncertainty.base)

    def scaled(self, factors: FloatArray) -> "ExactBand":
        signal = self.signal * factors.item()
        return replace(self, uncertainty=self.uncertainty.scaled(factors), signal=signal)


@dataclass(frozen=True, eq=False)
class KernelModel(Model):
    names: tuple[str, ...]
    expansion: KernelExpansion
    coef: FloatArray
    intercept: FloatArray
    band: Band | ExactBand | None
    inflation: float = 1.0
    """What the band's variance is multiplied by, for the uncertainty of learned widths."""

    keeps_rows = allows_for_choice = True

    def predict(self, x: FloatArray) -> FloatArray:
        return self.expansion.times(x, self.coef) + self.intercept

    def variance(self, x: FloatArray) -> FloatArray | None:
        return None if self.band is None else self.inflation * self.expansion.apply(x, self.band.at)

    def variance_of_means(self, x: FloatArray, weights: FloatArray) -> FloatArray | None:
        if self.band is None:
            return None
        whole, means, peaks = self.expansion, [], []
        for rows, own in zip(x, weights, strict=True):
            points = whole.metric.place(rows)
            means.append(own @ whole.matrix(rows))
            peaks.append(own @ whole.metric.covariances(whole.kernel, points, points) @ own)
        return self.inflation * self.band.of_means(np.array(means), np.array(peaks))

    def scaled_variance(self, factors: FloatArray) -> "KernelModel":
        return replace(self, band=self.band and self.band.scaled(factors))

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [range(width)]

    def without_variance(self) -> "KernelModel":
        return replace(self, band=None)

    @property
    def widths(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return 1 / self.expansion.metric.inverse_length_scale

    def attributes(self) -> dict[str, Any]:
        widths = self.widths
        # Either form can be given back as ``width``.
        width: Any = dict(zip(self.names, widths.tolist(), strict=True))
        if (widths == widths[0]).all():
            width = float(widths[0])
        centres = len(self.expansion.centres)
        return {"width": width, "widths": widths, "rank": centres, "intercept": self.intercept[()]}

    def tables(self) -> dict[str, Columns]:
        metric, centres = self.expansion.metric, self.expansion.centres
        spread = np.where(metric.categorical, metric.inverse_length_scale, centres.std(axis=0))
        return {"Widths": {"column": self.names, "width": self.widths, "spread in widths": spread}}


@dataclass(frozen=True, eq=False)
class Patch(Plain):
    """The fit for one cell. ``centres`` are rows of the model's points, from in and around it."""

    centres: IntArray
    coef: FloatArray
    intercept: FloatArray


@dataclass(frozen=True, eq=False)
class Cut(Plain):
    """Divides rows by one column: at a threshold, or for a category by a set of level codes."""

    column: int
    threshold: float
    levels: FloatArray | None = None

    def above(self, x: FloatArray, rows: Rows) -> BoolArray:
        values = x[rows, self.column]
        return values > self.threshold if self.levels is None else np.isin(values, self.levels)


@dataclass(frozen=True, eq=False)
class Patches(Model):
    """A binary tree of cells, numbered as a heap: node k has the children 2k and 2k + 1."""

    expansion: KernelExpansion
    cuts: dict[int, Cut]
    patches: dict[int, Patch]

    def predict(self, x: FloatArray) -> FloatArray:
        whole, most = self.expansion, max(len(patch.coef) for patch in self.patches.values())
        whole.metric.expect(x.size * most)
        predictions = np.empty((len(x), next(iter(self.patches.values())).coef.shape[1]))

        def predict(cell: tuple[Patch, IntArray]) -> None:
            patch, rows = cell
            local = replace(whole, centres=whole.centres.T.take(patch.centres, 1).T)
            predictions[rows] = local.times(x[rows], patch.coef) + patch.intercept

        map_threads(predict, self._cells(x), len(x) * most * (20 + x.shape[1]))
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def _cells(self, x: FloatArray) -> Iterator[tuple[Patch, IntArray]]:
        """Each patch that has rows of x in its cell, with those rows."""
        pending, along = [(1, np.arange(len(x)))], self.expansion.metric.along_widths(x)
        while pending:
            node, rows = pending.pop()
            if len(rows) and node in self.cuts:
                above = self.cuts[node].above(along, rows)
                pending += [(2 * node, rows[~above]), (2 * node + 1, rows[above])]
            elif len(rows):
                yield self.patches[node], rows
