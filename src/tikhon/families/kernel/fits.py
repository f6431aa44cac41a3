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
from tikhon.plain import FloatArray, Knobs, Matrix, Rows

_LOWER_RANK = "Give a smaller rank, or leave it at None."
_BLOCK_VALUES = 2**22  # 32 MB of features at a time.
_LEAST_KEPT = 0.02  # A band drops components kept less, and overstates them by that share.
_MOST_OVER_REML = 2  # Two estimates of the noise that differ by more are not of the same thing.


class ExactPath(SpectralPath):
    """Squared loss, with a centre at every row."""

    def __init__(self, family: Family, sample: Sample, expansion: KernelExpansion) -> None:
        super().__init__(family, sample)
        self.expansion, self.linear, count = expansion, self, len(sample)
        require_memory(7 * count**2, f"An exact kernel on {count:,} rows", _LOWER_RANK)
        z = expansion.apply(sample.x, lambda block: block)
        self.mean = sample.weights @ z / count
        plane = z[:, count:] - self.mean[count:]
        self.spectrum, self.components = from_products(
            z[:, :count], plane, self.targets, sample.weights
        )
        root = np.sqrt(sample.weights)
        unpenalized = np.column_stack([root, z[:, count:] * root[:, None]])
        self.trend = (np.linalg.pinv(unpenalized) * root).T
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
        band = self._band(knob)
        return KernelModel(self.sample.layout.names, self.expansion, coef, intercept, band)

    def _band(self, knob: Knobs) -> ExactBand | None:
        alpha, roughness = float(knob["alpha"]), self.spectrum.roughness
        if not alpha:
            return None
        kept, count = 1 / (1 + alpha * roughness), len(self.sample)
        # Near interpolation the residuals' estimate would make the prior, noise / alpha, endless.
        objective = self.spectrum.rest + (1 - kept) @ self.spectrum.scores**2
        noise = self.spectrum.noise_variance(np.array([alpha]), count)[0]
        noise = min(noise, _MOST_OVER_REML * objective[0]) / count
        used = np.flatnonzero(kept > _LEAST_KEPT)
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
    """A linear model on features in which the kernel's norm is the ridge penalty.

    This is exact when every row is a centre, which is how other losses than the squared are fit.

    References
    ----------
    Williams and Seeger (2001), Using the Nyström method to speed up kernel machines, NIPS 13.
    """

    def __init__(self, sample: Sample, expansion: KernelExpansion) -> None:
        self.sample, self.expansion = sample, expansion

    @cached_property
    def mixing(self) -> FloatArray:
        """From the expansion's columns to the features; the plane's columns come last."""
        centres, plane = self.expansion.centres, self.expansion.plane
        require_memory(6 * len(centres) ** 2, f"A kernel on {len(centres):,} centres", _LOWER_RANK)
        products = self.expansion.metric.covariances(self.expansion.kernel, centres, centres)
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
        x: Matrix = features
        if not self.sample.loss.quadratic or count <= width + 1:
            require_memory(count * width, f"{count:,} rows of {width:,} features", _LOWER_RANK)
            x = np.empty(features.shape)
            for rows in row_blocks(count, width, _BLOCK_VALUES):
                x[rows] = features[rows]
        sample = replace(self.sample, x=x, layout=Layout(width))
        plane = range(width - len(self.expansion.plane), width)
        return Linear(keep=plane, standardize=False).path(sample)

    def predict(self, knobs: Knobs, x: FloatArray) -> FloatArray:
        blocks = row_blocks(len(x), len(self.mixing), _BLOCK_VALUES)
        features = _Features(x, self.expansion, self.mixing)
        return np.concatenate([self.linear.predict(knobs, features[rows]) for rows in blocks])

    def model(self, knob: Knobs) -> KernelModel:
        fit: Any = self.linear.model(knob)
        uncertainty = fit.uncertainty or self._wide_uncertainty(fit, knob)
        band = Band(uncertainty, self.mixing) if uncertainty else None
        coef = self.mixing @ fit.coef
        return KernelModel(self.sample.layout.names, self.expansion, coef, fit.intercept, band)

    def _wide_uncertainty(self, fit: Any, knob: Knobs) -> Uncertainty | None:
        """Laplace's posterior. A linear model gives none with as many features as rows."""
        sample, loss, alpha = self.linear.sample, self.sample.loss, float(knob["alpha"])
        if not (alpha and loss.smooth and isinstance(sample.x, np.ndarray)) or fit.coef.ndim > 1:
            return None
        link = fit.predict(sample.x) + (0 if sample.offset is None else sample.offset)
        gradient, hessian = loss.derivatives(sample.y, link)
        information = loss.information(hessian, link) + 1e-300
        weights = sample.weights * information
        centre = weights @ sample.x / weights.sum()
        z = (sample.x - centre) * np.sqrt(weights)[:, None]
        products, penalized = z.T @ z, len(centre) - len(self.expansion.plane)
        ridge = alpha * len(z) * len(centre) / penalized * (np.arange(len(centre)) < penalized)
        values, vectors = np.linalg.eigh(products + np.diag(ridge))
        variances = 1 / np.maximum(values, 1e-14 * values[-1])
        spare = len(z) - 1 - len(centre) + ridge @ vectors**2 @ variances
        noise = loss.dispersion
        if not loss.known_dispersion:
            noise = float(sample.weights @ (gradient**2 / information) / max(spare, 1))
        return Uncertainty(centre, vectors, noise * variances, np.asarray(noise / weights.sum()))
