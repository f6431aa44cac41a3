"""Kernel fits at given widths: exact through one eigendecomposition, or of low rank."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.contracts import Axis, Family, Path
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.errors import require_memory
from tikhon.families.kernel.model import Band, ExactBand, KernelExpansion, KernelModel
from tikhon.families.linear.family import Linear
from tikhon.families.linear.model import Uncertainty
from tikhon.families.shared.spectral import Components, SpectralPath
from tikhon.numerics.spectrum import Spectrum, from_products
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, Knobs, Rows

_LOWER_RANK = "Give a smaller rank, or leave it at None."


class ExactPath(SpectralPath):
    """Squared loss, with a centre at every row."""

    def __init__(self, family: Family, sample: Sample, expansion: KernelExpansion) -> None:
        super().__init__(family, sample)
        require_memory(
            7 * len(sample) ** 2, f"An exact kernel on {len(sample):,} rows", _LOWER_RANK
        )
        self.expansion, self.linear, count = expansion, self, len(sample)
        z = expansion.apply(sample.x, lambda block: block)
        self.mean = sample.weights @ z / count
        plane = z[:, count:] - self.mean[count:]
        self.spectrum, self.components = from_products(
            z[:, :count], plane, self.targets, sample.weights
        )
        root = np.sqrt(sample.weights)
        self.trend = (
            np.linalg.pinv(np.column_stack([root, z[:, count:] * root[:, None]])) * root
        ).T
        self.trend_prior = self.trend.T @ z[:, :count] @ self.trend

    def factorized(self, least_alpha: float) -> tuple[Spectrum, Components]:
        return self.spectrum, self.components.__getitem__

    def axes(self) -> list[Axis]:
        return [self.automatic_alphas()]

    def predict(self, knobs: Knobs, x: FloatArray) -> FloatArray:
        coef = self.spectrum.solve(knobs["alpha"])[:, :, 0]
        return self.expansion.apply(x, lambda z: (z - self.mean) @ coef) + self.target_mean

    def model(self, knob: Knobs) -> KernelModel:
        coef = self.spectrum.solve(np.atleast_1d(knob["alpha"]))[:, 0, 0]
        intercept = np.asarray(self.target_mean[0] - self.mean @ coef)
        return KernelModel(
            self.sample.layout.names, self.expansion, coef, intercept, self._band(knob)
        )

    def _band(self, knob: Knobs) -> ExactBand | None:
        alpha, roughness = float(knob["alpha"]), self.spectrum.roughness
        if not alpha:
            return None
        noise = self.noise_variance(knob)[0] / len(self.sample)
        kept = 1 / (1 + alpha * roughness)
        # Leaving out a component overstates its variance by the share ``kept``.
        used = np.flatnonzero(kept > 0.02)
        explained = np.divide(-kept, alpha * roughness, out=np.ones_like(kept), where=roughness > 0)
        directions = self.spectrum.coefficients(1.0 * (np.arange(len(kept))[:, None] == used))
        uncertainty = Uncertainty(self.mean, directions, noise * explained[used], noise)
        peak = float(self.expansion.kernel.profile(np.zeros(1))[0])
        return ExactBand(uncertainty, noise / alpha, peak, self.trend, self.trend_prior)


@dataclass(frozen=True, eq=False)
class _Features:
    """A matrix of features whose rows are computed when they are read, and never all held."""

    x: FloatArray
    expansion: KernelExpansion
    mixing: FloatArray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), self.mixing.shape[1]

    def __getitem__(self, rows: Rows) -> FloatArray:
        return self.expansion.times(self.x[rows], self.mixing)


class FeatureFit:
    """A linear model on features in which the kernel's norm is the ridge penalty (Nyström's).

    This is exact when every row is a centre, which is how other losses than the squared are fit.
    """

    def __init__(self, sample: Sample, expansion: KernelExpansion) -> None:
        self.sample, self.expansion = sample, expansion

    @cached_property
    def mixing(self) -> FloatArray:
        """From the expansion's columns to the features; the plane's columns come last."""
        centres, plane = self.expansion.centres, self.expansion.plane
        require_memory(6 * len(centres) ** 2, f"A kernel on {len(centres):,} centres", _LOWER_RANK)
        products = self.expansion.kernel.profile(self.expansion.metric.distances(centres, centres))
        if len(plane):
            # The penalty is a norm only for weights that are orthogonal to every plane.
            trend = np.linalg.qr(np.column_stack([np.ones(len(centres)), centres[:, plane]]))[0]
            for _ in range(2):
                products = (products - trend @ (trend.T @ products)).T
        values, vectors = np.linalg.eigh(products)
        clear = np.flatnonzero(values > 1e-11 * max(values[-1], 1e-9))[::-1]
        # Identical centres leave no feature; one of zeros stands in.
        mixing = np.zeros((len(centres) + len(plane), max(len(clear), 1) + len(plane)))
        mixing[: len(centres), : len(clear)] = vectors[:, clear] / np.sqrt(values[clear])
        mixing[len(centres) :, mixing.shape[1] - len(plane) :] = np.eye(len(plane))
        # This undoes the linear model's rescaling of penalty factors to a mean of 1.
        return mixing / np.sqrt(1 - len(plane) / mixing.shape[1])

    @cached_property
    def linear(self) -> Path:
        features = _Features(self.sample.x, self.expansion, self.mixing)
        count, width = features.shape
        held = not self.sample.loss.quadratic or count <= width + 1
        if held:
            require_memory(count * width, f"{count:,} rows of {width:,} features", _LOWER_RANK)
        sample = replace(
            self.sample, x=self._all(features) if held else features, layout=Layout(width)
        )
        plane = range(width - len(self.expansion.plane), width)
        return Linear(keep=plane, standardize=False).path(sample)

    @staticmethod
    def _all(features: _Features) -> FloatArray:
        matrix = np.empty(features.shape)
        for rows in row_blocks(*features.shape, 2**22):
            matrix[rows] = features[rows]
        return matrix

    def predict(self, knobs: Knobs, x: FloatArray) -> FloatArray:
        blocks = row_blocks(len(x), len(self.mixing), 2**22)
        features = _Features(x, self.expansion, self.mixing)
        return np.concatenate([self.linear.predict(knobs, features[rows]) for rows in blocks])

    def model(self, knob: Knobs) -> KernelModel:
        fit: Any = self.linear.model(knob)
        band = fit.uncertainty and Band(fit.uncertainty, self.mixing)
        coef = self.mixing @ fit.coef
        return KernelModel(self.sample.layout.names, self.expansion, coef, fit.intercept, band)
