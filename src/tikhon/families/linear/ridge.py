"""Ridge regression, for any shape and any number of targets.

References
----------
Hoerl and Kennard (1970), Ridge regression: biased estimation for nonorthogonal problems.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import Axis, Choice, Family, Split, Validation
from tikhon.errors import require_memory
from tikhon.families.linear.model import LinearModel, Uncertainty
from tikhon.families.linear.path import LinearBase, LinearPath, PenalizedDesign, SummedLinear
from tikhon.families.shared.fold_moments import MomentValidation
from tikhon.families.shared.spectral import Components, SpectralBase, SpectralPath, components_of
from tikhon.numerics.moments import Moments
from tikhon.numerics.spectrum import Spectrum, from_gram, from_root, from_rows, triangular_root
from tikhon.numerics.threads import blas_for
from tikhon.plain import FloatArray, Knobs, Matrix, is_sparse

# Leave-one-out is trusted while up to this share of the sparse columns have one or two cells.
_RARE_SHARE = 0.1


def spectrum_of(terms: PenalizedDesign, sums: Moments) -> Spectrum:
    return from_gram(sums.cross / sums.weight, *terms.as_ridge(sums.spread[: len(terms.factors)]))


def ridge_model(
    design: Design,
    spectrum: Spectrum,
    alphas: FloatArray,
    means: tuple[FloatArray, FloatArray],
    count: int,
    tall: bool,
) -> LinearModel:
    """The fit at an alpha per target. ``means`` are those of a row of the design and of y."""
    (mean, target_mean), kept = means, spectrum.kept(alphas)
    targets = slice(None) if target_mean.ndim else 0
    coef, uncertainty = spectrum.coefficients(kept * spectrum.scores), None
    # On wide data the band would be mostly prior, and as large to store as the data.
    if tall:
        noise = spectrum.noise_variance(alphas, count) / count
        exact = bool(len(kept) == len(mean) < count - 1 and (kept == 1).all())
        variances = (kept * noise)[..., targets], noise[..., targets]
        uncertainty = Uncertainty(mean, spectrum.directions(), *variances, exact)
    intercept = target_mean - mean @ coef
    return LinearModel(design, coef[..., targets], intercept[..., targets], uncertainty)


class RidgeBase(SpectralBase, LinearBase):
    def axes(self) -> list[Axis]:
        alpha = self.terms.alpha
        return [self.automatic_alphas() if alpha is None else Axis.given("alpha", alpha)]

    @property
    def weakest_column(self) -> float:
        if self.terms.scale is None:
            return np.inf
        multipliers, free = self.terms.as_ridge(spread := self.scaling[1])
        return float(
            np.min((spread * multipliers) ** 2, initial=np.inf, where=~free & (spread > 0))
        )

    def solve(self, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        coef = self.spectrum_for(knobs["alpha"]).solve(knobs["alpha"])
        intercept = self.target_mean - np.tensordot(self.scaling[0], coef, 1)
        return self.per_target(coef), self.per_target(intercept)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        coef, intercept = self.solve(knobs)
        flat = self.terms.design.matrix(x) @ coef.reshape(len(coef), -1)
        return flat.reshape(-1, *intercept.shape) + intercept

    def model(self, knob: Knobs) -> LinearModel:
        alphas = np.atleast_1d(knob["alpha"])
        spectrum = self.spectrum_for(alphas)
        means = self.scaling[0], self.per_target(self.target_mean)
        return ridge_model(self.terms.design, spectrum, alphas, means, self.count, self.tall)

    def describe(self, choice: Choice) -> Choice:
        alphas = choice.curve.knob["alpha"]
        path = self.per_target(self.spectrum_for(alphas).solve(alphas, len(self.terms.factors)))
        path = self.terms.design.restate_coef(path)
        return choice.with_attributes(coef_path=np.moveaxis(path, 0, -1))


class SummedRidge(RidgeBase, SummedLinear):
    def __init__(
        self, family: Family, terms: PenalizedDesign, y_is_matrix: bool, sums: Moments, count: int
    ) -> None:
        super().__init__(family, terms, sums, count)
        self.y_is_matrix, self.target_mean = y_is_matrix, sums.mean[len(terms.factors) :]
        with blas_for(10 * len(terms.factors) ** 3):
            self._quick = spectrum_of(self.terms, sums)

    def spectrum_for(self, alphas: FloatArray) -> Spectrum:
        return self._quick if alphas.min() >= self._quick.least_alpha else self._careful

    @cached_property
    def _careful(self) -> Spectrum:
        return from_root(self.root, *self.terms.as_ridge(self.scaling[1]))


class RidgePath(LinearPath, SpectralPath, RidgeBase):
    """One eigendecomposition, of the columns' or the rows' products, whichever is smaller."""

    def reads_moments(self) -> bool:
        return self.tall

    @property
    def default_risk(self) -> Any:
        """Leave-one-out keeps the scaling, so it misses that a column of one or two cells can
        get any scale at all."""
        if not is_sparse(self.z) or self.terms.scale is not None:
            return "loo"
        cells = np.bincount(self.z.indices)
        return 10 if np.sum((cells > 0) & (cells <= 2)) > _RARE_SHARE * np.sum(cells > 0) else "loo"

    def factorized(self, least_alpha: float) -> tuple[Spectrum, Components]:
        accurate = least_alpha >= self._quick[0].least_alpha
        # QR reads dense rows: too many, if they are wide and sparse or computed on demand.
        readable = isinstance(self.z, np.ndarray) or (is_sparse(self.z) and self.tall)
        return self._careful if readable and not accurate else self._quick

    @cached_property
    def _quick(self) -> tuple[Spectrum, Components]:
        side = min(len(self.sample), len(self.terms.factors))
        require_memory(6 * side**2, f"Ridge on {side:,} columns and rows", 'Use penalty="lasso".')
        mean, spread = self.scaling
        if self.tall:
            with blas_for(10 * side**3):
                spectrum = spectrum_of(self.terms, self.moments)
                return spectrum, components_of(spectrum, self.z, mean)
        spectrum, components = from_rows(
            self.z, self.targets, self.sample.weights, mean, *self.terms.as_ridge(spread)
        )
        return spectrum, lambda rows: components[rows]

    @cached_property
    def _careful(self) -> tuple[Spectrum, Components]:
        mean, spread = self.scaling
        root = triangular_root(
            self.z, self.targets, self.sample.weights, np.append(mean, self.target_mean)
        )
        spectrum = from_root(root, *self.terms.as_ridge(spread))
        return spectrum, components_of(spectrum, self.z, mean)

    def validation(self, splits: Sequence[Split]) -> Validation:
        if not self.tall or self.terms.design.depends_on_rows:
            return super().validation(splits)
        self.folds = RidgeValidation(self, splits)
        return self.folds


class RidgeValidation(MomentValidation):
    path: RidgePath

    def __init__(self, path: RidgePath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits, path.z)
        self.terms = path.terms
        self.known: dict[int, tuple[Spectrum, FloatArray]] = {}

    def solve(self, split: int, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        if split in self.known:
            spectrum, mean = self.known[split]
        else:
            sums = self.moments.train(split)
            terms = self.path.terms_in(self.splits[split].train)
            spectrum, mean = spectrum_of(terms, sums), sums.mean
        width = len(self.terms.factors)
        if knobs["alpha"].min() < spectrum.least_alpha:
            rows = self.sample.take(self.splits[split].train)
            spectrum = RidgePath(self.path.family, rows, self.terms).factorized(0)[0]
        if self.moments.small:
            self.known[split] = spectrum, mean
        coef = spectrum.solve(knobs["alpha"])
        return coef, mean[width:] - np.tensordot(mean[:width], coef, 1)
