"""Ridge regression, for any shape and any number of targets."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.contracts import Axis, Choice, Split, Validation
from tikhon.errors import require_memory
from tikhon.families.linear.model import LinearModel, Uncertainty
from tikhon.families.linear.path import LinearPath, PenalizedDesign
from tikhon.families.shared.fold_moments import MomentValidation
from tikhon.families.shared.spectral import Components, SpectralPath
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.spectrum import Spectrum, from_gram, from_root, from_rows, triangular_root
from tikhon.numerics.threads import blas_for
from tikhon.plain import BoolArray, FloatArray, Knobs, Matrix, Rows, is_sparse


def reach(terms: PenalizedDesign, spread: FloatArray) -> tuple[FloatArray, BoolArray]:
    """The penalty in the form that the factorizations take."""
    free = terms.factors == 0
    penalized = terms.multipliers(spread) / np.sqrt(np.where(free, 1, terms.factors))
    return np.where(free, reciprocal(spread), penalized), free


def spectrum_of(terms: PenalizedDesign, sums: Moments) -> Spectrum:
    return from_gram(sums.cross / sums.weight, *reach(terms, sums.spread[: len(terms.factors)]))


class RidgePath(SpectralPath, LinearPath):
    """One eigendecomposition, of the columns' or the rows' products, whichever is smaller."""

    _folds: "RidgeValidation | None" = None

    @property
    def tall(self) -> bool:
        return len(self.terms.factors) < len(self.sample)

    @property
    def default_risk(self) -> Any:
        """Leave-one-out keeps the scaling, so it misses that a column of one or two cells can
        get any scale at all."""
        if not is_sparse(self.z) or self.terms.scale is not None:
            return "loo"
        cells = np.bincount(self.z.indices)
        return 10 if np.sum((cells > 0) & (cells <= 2)) > 0.1 * np.sum(cells > 0) else "loo"

    @cached_property
    def moments(self) -> Moments:
        if self._folds:
            return self._folds.folds.whole()
        return moments(self.z, self.sample.y, self.sample.weights)

    @cached_property
    def scaling(self) -> tuple[FloatArray, FloatArray]:
        if not self.tall:
            return super().scaling
        width = len(self.terms.factors)
        return self.moments.mean[:width], self.moments.spread[:width]

    def factorized(self, least_alpha: float) -> tuple[Spectrum, Components]:
        accurate = least_alpha >= self._quick[0].least_alpha
        # QR reads dense rows: too many, if they are wide and sparse or computed on demand.
        readable = isinstance(self.z, np.ndarray) or (is_sparse(self.z) and self.tall)
        return self._careful if readable and not accurate else self._quick

    @cached_property
    def _quick(self) -> tuple[Spectrum, Components]:
        side = min(len(self.sample), len(self.terms.factors))
        require_memory(6 * side**2, f"Ridge on {side:,} columns and rows", 'Use penalty="lasso".')
        if self.tall:
            sums = self.moments
            with blas_for(10 * side**3):
                return self._with_components(spectrum_of(self.terms, sums))
        mean, spread = self.scaling
        spectrum, components = from_rows(
            self.z, self.targets, self.sample.weights, mean, *reach(self.terms, spread)
        )
        return spectrum, lambda rows: components[rows]

    @cached_property
    def _careful(self) -> tuple[Spectrum, Components]:
        mean, spread = self.scaling
        root = triangular_root(
            self.z, self.targets, self.sample.weights, np.append(mean, self.target_mean)
        )
        return self._with_components(from_root(root, *reach(self.terms, spread)))

    def _with_components(self, spectrum: Spectrum) -> tuple[Spectrum, Components]:
        z, mean = self.z, self.scaling[0]
        directions = spectrum.coefficients(np.eye(len(spectrum.roughness)))

        def components(rows: Rows) -> FloatArray:
            if is_sparse(z):
                return z[rows] @ directions - mean @ directions
            return (z[rows] - mean) @ directions

        return spectrum, components

    def axes(self) -> list[Axis]:
        alpha = self.terms.alpha
        return [self.automatic_alphas() if alpha is None else Axis.given("alpha", alpha)]

    def solve(self, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        coef = self._spectrum(knobs).solve(knobs["alpha"])
        return coef, self.target_mean - np.tensordot(self.scaling[0], coef, 1)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        coef, intercept = self.solve(knobs)
        flat = self.terms.design.matrix(x) @ coef.reshape(len(coef), -1)
        return self.per_target(flat.reshape(-1, *intercept.shape) + intercept)

    def model(self, knob: Knobs) -> LinearModel:
        alphas, mean = np.atleast_1d(knob["alpha"]), self.scaling[0]
        spectrum = self.factorized(alphas.min())[0]
        kept = spectrum.kept(alphas)
        coef = spectrum.coefficients(kept * spectrum.scores)
        uncertainty = None
        # On wide data the band would be mostly prior, and as large to store as the data.
        if self.tall:
            noise = self.noise_variance(knob) / self.sample.count
            uncertainty = Uncertainty(
                mean,
                spectrum.coefficients(np.eye(len(kept))),
                self.per_target(kept * noise),
                self.per_target(noise),
                exact=bool(len(kept) == len(mean) < self.sample.count - 1 and (kept == 1).all()),
            )
        intercept = self.per_target(self.target_mean - mean @ coef)
        return LinearModel(self.terms.design, self.per_target(coef), intercept, uncertainty)

    def describe(self, choice: Choice) -> Choice:
        knobs = choice.curve.knob
        path = self.per_target(self._spectrum(knobs).solve(knobs["alpha"], len(self.terms.factors)))
        path = self.terms.design.restate_coef(path)
        return choice.with_attributes(coef_path=np.moveaxis(path, 0, -1))

    def validation(self, splits: Sequence[Split]) -> Validation:
        if not self.tall or self.terms.design.depends_on_rows:
            return super().validation(splits)
        self._folds = RidgeValidation(self, splits)
        return self._folds


class RidgeValidation(MomentValidation):
    def __init__(self, path: RidgePath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits, path.z)
        self.terms = path.terms
        self.known: dict[int, tuple[Spectrum, FloatArray]] = {}

    def solve(self, split: int, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        if split in self.known:
            spectrum, mean = self.known[split]
        else:
            sums = self.folds.train(split)
            spectrum, mean = spectrum_of(self.terms, sums), sums.mean
        width = len(self.terms.factors)
        if knobs["alpha"].min() < spectrum.least_alpha:
            rows = self.sample.take(self.splits[split].train)
            spectrum = RidgePath(self.path.family, rows, self.terms).factorized(0)[0]
        if self.folds.small:
            self.known[split] = spectrum, mean
        coef = spectrum.solve(knobs["alpha"])
        return coef, mean[width:] - np.tensordot(mean[:width], coef, 1)
