"""Local fits at many bandwidths, with their leverages and leave-one-out predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tikhon.contracts import Axis, Family, KnobValues, Path, Split, Validation, ladder
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.data.sample import Sample
from tikhon.errors import InputError, require_memory
from tikhon.families.local.clouds import BlockCloud
from tikhon.families.local.fits import refits
from tikhon.families.local.model import LocalModel, Placement
from tikhon.families.local.windows import WINDOWS
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.numerics.ties import merge_ties
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix
from tikhon.risk.along_x import NoiseAlongX

T = TypeVar("T")

# In several columns every pair of points may meet. This is about 100,000 rows of two columns.
MAX_WORK = 4e11
# Up to this many points a pass is so quick that the search may be lavish.
_FEW_POINTS = 30_000
# How far a fit may pass the range of the targets, as a share of that range.
_MARGIN = 0.5
# A fit with so many times the degrees of freedom has little bias beside the chosen one's.
_ROUGHER = 8
_VARIANCE_POINTS = 200  # Enough for a mean variance.


@dataclass(frozen=True, eq=False)
class LocalSettings(Family):
    """The arguments of ``Local``, which is a layer above."""

    bandwidth: KnobValues = None
    degree: int = 1
    window: str = "gaussian"
    neighbors: bool = False


class LeftOut(NamedTuple):
    """Each training row's leave-one-out prediction and leverage.

    The first is shaped (rows, bandwidths). The second is kept for a single bandwidth only.
    """

    left_out: FloatArray
    leverage: FloatArray


class LocalPath(ClosedFormLeaveOneOut, Path):
    default_risk: Any = "loo"
    family: LocalSettings

    def __init__(self, family: LocalSettings, sample: Sample, placement: Placement) -> None:
        super().__init__(family, sample)
        self.window, self.x = WINDOWS[family.window], placement.place(sample.x)
        level, width = float(sample.weights @ sample.y / len(sample)), self.x.shape[1]
        self.y = sample.y - level
        self.ties = ties = merge_ties(self.x if width > 1 else self.x[:, 0], self.y, sample.weights)
        self.smoother = LocalModel(
            placement,
            ties.points.reshape(-1, width),
            ties.weights,
            ties.means,
            level,
            int(family.degree),
            family.window,
            bool(family.neighbors),
            bandwidth=np.nan,
            noise=np.nan,
            margin=_MARGIN,
        )
        self.every_pair = type(self.smoother.cloud) is BlockCloud
        if self.every_pair and len(sample) * len(ties.points) * (36 + width**2) > MAX_WORK:
            raise InputError(
                f"This local regression in {width} columns compares all pairs of rows, and takes "
                f"at most {np.sqrt(MAX_WORK / (36 + width**2)):,.0f} rows, not {len(sample):,}. "
                "Use the kernel or the additive model."
            )
        self._sums: dict[float, FloatArray] = {}
        self._single: dict[float, LeftOut] = {}

    def under(self, noise: NoiseAlongX) -> Path:
        return self

    def axes(self) -> list[Axis]:
        if self.family.bandwidth is None:
            return [self._automatic()]
        axis = Axis.given("bandwidth", self.family.bandwidth)
        if axis.values[-1] == 0 or (self.family.neighbors and axis.values[0] > 1):
            raise InputError(
                "bandwidth is above 0, and with neighbors=True it is a share of the rows, at most "
                f"1. It can't be {self.family.bandwidth!r}."
            )
        return [axis]

    def _automatic(self) -> Axis:
        """From a window over all rows to one that holds about a single point."""
        points = self.smoother.points
        count, width = points.shape
        if count == 1:
            return Axis("bandwidth", np.ones(1))
        if self.family.neighbors:
            widest, narrowest, beyond = 1.0, min((1 + self.family.degree * width) / count, 0.5), 1
        else:
            some = np.arange(0, count, count // 1000 + 1)
            gap = np.median(self.smoother.cloud.nearest(points[some], some))
            widest, beyond = float(np.linalg.norm(np.ptp(points, axis=0))), 2
            narrowest = gap / (1 if self.window.inner else 4)
        lavish = width == 1 and count <= _FEW_POINTS
        per_decade, stride = (64, 16) if lavish else (16 * min(width, 2), 8)
        # An irrational top keeps the edges of windows off the points of a regular grid.
        values = ladder(widest * (np.pi**beyond if beyond > 1 else 1), narrowest, per_decade)
        return Axis("bandwidth", values, range(0, len(values), stride))

    def model(self, knob: Knobs) -> LocalModel:
        bandwidths = np.atleast_1d(knob["bandwidth"])
        # Keeping the rows' values serves the leverages and the intervals, which come next.
        left_out, count = self._pass(bandwidths).left_out, len(self.sample)
        rss, trace = self._totals(bandwidths)[:, 0]
        # Near interpolation the residuals vanish sooner than their degrees of freedom. There a
        # row is predicted by its neighbour, which errs by twice the noise.
        least = self.sample.total_loss(slice(None), left_out)[0] * trace / count**2 / 2
        # A curve through every row says nothing of the noise.
        noise = float(max(rss / (count - trace), least)) if count - trace > 1e-6 else np.inf
        bias = self._squared_bias(bandwidths.item(), trace)
        return replace(self.smoother, bandwidth=bandwidths.item(), noise=noise, squared_bias=bias)

    def _squared_bias(self, bandwidth: float, trace: float) -> float:
        """How much less noise a rougher fit finds, plus the standard error of that.

        One bandwidth for several columns is too wide for some, by more than theory can say.
        """
        smoother, count = self.smoother, len(self.sample)
        if self.family.bandwidth is not None or self.x.shape[1] == 1:
            return 0.0
        searched, traces = self._searched()
        rougher = searched[np.argmin(np.abs(traces - min(_ROUGHER * trace, count / 2)))]
        if rougher >= bandwidth:
            return 0.0
        pair = np.array([bandwidth, rougher])
        some = slice(None, None, len(smoother.points) // _VARIANCE_POINTS + 1)
        variances = smoother.evaluate(smoother.points[some], pair, variance=True)
        rss, traces = self._totals(pair)
        spare = count * (1 + np.average(variances, 0, smoother.weights[some])) - 2 * traces
        own, least = rss / np.maximum(spare, 1)
        error = least * np.sqrt(2 * max(traces[1] - trace, 0)) / count
        return float(max(own - least + error, 0))

    def _searched(self) -> tuple[FloatArray, FloatArray]:
        """The bandwidths that have been tried, and their degrees of freedom."""
        searched = np.array(sorted(self._sums))
        return searched, self._totals(searched)[1]

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return self.smoother.predict_each(x, knobs["bandwidth"])

    def train(self, knobs: Knobs) -> FloatArray:
        return self._totals(knobs["bandwidth"])[0] / len(self.sample)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        if not squared:
            return self._totals(knobs["bandwidth"])[1]
        smoother = self.smoother
        return smoother.weights @ smoother.evaluate(smoother.points, knobs["bandwidth"], True)

    def leverage(self, knob: Knobs) -> FloatArray:
        return self._pass(np.atleast_1d(knob["bandwidth"])).leverage

    def validation(self, splits: Sequence[Split]) -> Validation:
        return KeptFolds(self, splits)

    def same_design(self, sample: Sample) -> Path:
        return LocalPath(self.family, sample, self.smoother.placement)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        left_out = self._pass(knobs["bandwidth"]).left_out
        return [digest(rows, left_out[rows].copy()) for rows in row_blocks(*left_out.shape)]

    def _totals(self, bandwidths: FloatArray) -> FloatArray:
        """The weighted sums of squared residuals, and the traces."""
        if fresh := [value for value in bandwidths.tolist() if value not in self._sums]:
            self._run(np.array(fresh), None, None)
        return np.transpose([self._sums[value] for value in bandwidths.tolist()])

    def _pass(self, bandwidths: FloatArray) -> LeftOut:
        count, single = len(self.sample), len(bandwidths) == 1
        if single and bandwidths[0] in self._single:
            return self._single[bandwidths[0]]
        require_memory(
            count * len(bandwidths),
            f"Leaving out each of {count:,} rows at {len(bandwidths):,} bandwidths",
            'Give fewer bandwidths, or use risk="gcv".',
        )
        found = LeftOut(np.empty((count, len(bandwidths))), np.empty(count * single))
        self._run(bandwidths, found.left_out, found.leverage if single else None)
        if single:
            self._single = {bandwidths[0]: found}
        return found

    def _run(
        self, bandwidths: FloatArray, left_out: FloatArray | None, leverage: FloatArray | None
    ) -> None:
        """Note the bandwidths' totals, and fill the arrays that are given."""
        smoother = self.smoother

        def of_block(rows: IntArray) -> FloatArray:
            weights, y = self.sample.weights[rows], self.y[rows]
            totals, block = np.empty((len(bandwidths), 2)), np.empty((len(bandwidths), len(rows)))
            for k, (fitted, own, block[k]) in enumerate(self._refits(rows, bandwidths)):
                totals[k] = weights @ (y - fitted) ** 2, own.sum()
            if left_out is not None:
                left_out[rows] = block.T + smoother.level
            if leverage is not None:
                leverage[rows] = own
            return totals

        totals = np.sum(map_threads(of_block, self._blocks), axis=0)
        self._sums.update(zip(bandwidths.tolist(), totals, strict=True))

    def _refits(
        self, rows: IntArray, bandwidths: FloatArray
    ) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
        own = self.ties.owners[rows], self.sample.weights[rows], self.y[rows]
        return refits(self.smoother.cloud, *own, bandwidths, self.smoother.smoothing)

    @cached_property
    def _blocks(self) -> list[IntArray]:
        return self.smoother.cloud.blocks(self.x)
