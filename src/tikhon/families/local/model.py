"""Local regression, which keeps the training points and fits where it is asked."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.data.layout import Layout
from tikhon.families.local.clouds import BlockCloud, Cloud, GridCloud, LineCloud, PairCloud
from tikhon.families.local.fits import Smoothing, fits
from tikhon.families.local.windows import WINDOWS
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray, IntArray, Matrix, Plain

# NumPy is through this many differences between coordinates well before Numba has loaded.
_FEW_DIFFERENCES = 2**22


@dataclass(frozen=True, eq=False)
class Placement(Plain):
    """Puts rows where distances are Euclidean. A column with no ``stretch`` is dropped."""

    layout: Layout
    origin: FloatArray
    stretch: FloatArray

    def place(self, x: Matrix) -> FloatArray:
        # With no column left, all rows share one point.
        used = np.flatnonzero(self.stretch) if self.stretch.any() else [0]
        return (self.layout.expand(x)[:, used] - self.origin[used]) * self.stretch[used]


@dataclass(frozen=True, eq=False)
class LocalModel(Model):
    """The distinct ``points``, with their ``weights`` and the ``means`` of y less ``level``.

    With ``neighbors``, the ``bandwidth`` is the share of the weight in a window. ``noise`` is the
    variance of y at unit weight. ``squared_bias`` is the mean that the residuals show. A fit
    passes the range of the ``means`` by at most ``margin`` times that range.
    """

    placement: Placement
    points: FloatArray
    weights: FloatArray
    means: FloatArray
    level: float
    degree: int
    window: str
    neighbors: bool
    bandwidth: float
    noise: float
    squared_bias: float = 0.0
    margin: float = np.inf

    keeps_rows = True

    @cached_property
    def cloud(self) -> Cloud:
        width = self.points.shape[1]
        gridded = width == 2 and self.window == "gaussian" and not self.neighbors
        kind = LineCloud if width == 1 else GridCloud if gridded else BlockCloud
        return kind(self.points, self.weights, self.means)

    @property
    def smoothing(self) -> Smoothing:
        return Smoothing(WINDOWS[self.window], self.degree, self.neighbors)

    def predict(self, x: Matrix) -> FloatArray:
        return self.predict_each(x, np.array([self.bandwidth]))[:, 0]

    def predict_each(self, x: Matrix, bandwidths: FloatArray) -> FloatArray:
        """Shaped (rows, bandwidths)."""
        values = self.evaluate(self.placement.place(x), bandwidths)
        if self.margin < np.inf:
            low, high = self.means.min(), self.means.max()
            values = values.clip(
                low - self.margin * (high - low), high + self.margin * (high - low)
            )
        return values + self.level

    def variance(self, x: Matrix) -> FloatArray:
        """The sampling variance, and the squared bias that the best bandwidth has on average.

        That square grows as the bandwidth's fourth power, or for a local mean, which errs most at
        the edges, as its third. The residuals may show more.
        """
        spread = self.evaluate(self.placement.place(x), np.array([self.bandwidth]), variance=True)
        sampling = self.noise * spread[:, 0]
        usual = sampling * self.points.shape[1] / (3 + self.degree)
        return sampling + np.maximum(usual, self.squared_bias)

    def scaled_variance(self, factors: FloatArray) -> "LocalModel":
        return replace(self, noise=self.noise * factors.item())

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [range(width)]

    def attributes(self) -> dict[str, Any]:
        if self.neighbors:
            return {}
        with np.errstate(divide="ignore"):
            return {"column_bandwidths": self.bandwidth / self.placement.stretch}

    def evaluate(
        self, queries: FloatArray, bandwidths: FloatArray, variance: bool = False
    ) -> FloatArray:
        """The fit less ``level``, or its variance for unit noise: (queries, bandwidths)."""
        values = np.empty((len(queries), len(bandwidths)))
        cloud = self.cloud
        if "numba" not in sys.modules and values.size * self.points.size < _FEW_DIFFERENCES:
            cloud = PairCloud(self.points, self.weights, self.means)

        def fill(rows: IntArray) -> None:
            values[rows] = fits(cloud, queries[rows], bandwidths, self.smoothing, variance).T

        if len(queries):
            map_threads(fill, cloud.blocks(queries))
        return values
