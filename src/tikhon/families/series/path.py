"""What a series gains from its rows: leaving each out, merged folds, and more digits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from tikhon.bases.design import BasisDesign
from tikhon.bases.polynomial import Chebyshev
from tikhon.contracts import Family, HeldOut, Path, Split, Validation
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest, HasReml
from tikhon.data.sample import Sample
from tikhon.families.linear.model import LinearModel
from tikhon.families.series.fits import SeriesBase, SeriesTerms
from tikhon.families.series.nested import from_any_root, from_covariance
from tikhon.families.series.truncations import Truncations
from tikhon.families.shared.fold_moments import MomentValidation
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.families.shared.spectral import components_of, leverages
from tikhon.numerics.moments import moments
from tikhon.numerics.spectrum import triangular_root
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix, Rows
from tikhon.risk.along_x import NoiseAlongX
from tikhon.risk.estimates import ENOUGH_RESIDUALS, LeaveOneOut, Scores
from tikhon.risk.serial_estimates import SmoothsAlongX

T = TypeVar("T")

# Up to this many numbers in a design, taking the most accurate route costs next to nothing.
_SMALL = 20_000
# A step of refinement is trusted while the fit magnifies rounding by no more than this.
_MAX_REFINED_GROWTH = 1e6
# With more splits than this, their factorizations together could outgrow the memory.
_KEPT_FOLDS = 32


@dataclass(frozen=True, eq=False)
class Unrolled:
    """A design's matrix, computed as its rows are asked for, so that it is never held whole."""

    design: BasisDesign
    x: Matrix

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), self.design.width

    def __getitem__(self, rows: Rows) -> FloatArray:
        return self.design.matrix(self.x[rows])


class GuardedLeaveOneOut(LeaveOneOut):
    """Leave-one-out, but never below what it is expected to be if the model is right.

    A series is least steady at the rows of greatest leverage, where one lucky residual would
    otherwise pass a wild fit.
    """

    name = "guarded leave-one-out"
    path: "SeriesPath"

    def blocks(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        self.inflations: dict[int, FloatArray] = {}

        def both(rows: slice, predictions: FloatArray, slack: FloatArray) -> T:
            self.inflations[rows.start] = (1 / slack).sum(axis=0)
            return digest(rows, predictions)

        return self.path.left_out_blocks(knobs, both)

    def score(self, knobs: Knobs) -> Scores:
        path, count = self.path, len(self.path.sample)
        scores = super().score(knobs)
        inflation = sum(self.inflations[start] for start in sorted(self.inflations))
        expected = path.train(knobs) * inflation / np.maximum(count - path.dof(knobs), 1e-9)
        return scores._replace(risk=np.maximum(scores.risk, expected))


class SeriesPath(SeriesBase, ClosedFormLeaveOneOut, Path):
    default_risk = GuardedLeaveOneOut

    def __init__(
        self, family: Family, sample: Sample, terms: SeriesTerms, scaled_like: Self | None = None
    ) -> None:
        super().__init__(family, sample)
        self.terms, self.scaled_like, self.known = terms, scaled_like, {}

    def shortcut(self, protocol: type[T]) -> T | None:
        # A period brings together rows that are far apart in x.
        if protocol is SmoothsAlongX and self.terms.sequence.period is not None:
            return None
        # Restricted likelihoods compare only among fits with the same unpenalized terms.
        penalized = self.terms.alphas is None or self.terms.alphas.values.all()
        return super().shortcut(protocol) if penalized or protocol is not HasReml else None

    def under(self, noise: NoiseAlongX) -> Path:
        return self

    def is_tall(self, design: BasisDesign) -> bool:
        return design.width < len(self.sample)

    def factorize(self, knobs: Knobs) -> Truncations:
        design = self.terms.design(knobs)
        z, y, weights = Unrolled(design, self.sample.x), self.sample.y, self.sample.weights
        sums, nested = moments(z, y, weights), None
        if np.prod(z.shape) > _SMALL:
            nested = from_covariance(sums.cross / sums.weight, sums.mean[-1])
        if nested is None:
            root = triangular_root(z, y, weights, sums.mean)
            nested = from_any_root(root, sums.mean[-1], self.terms.sequence.max_growth)
        scaling = self.scaled_like.fits(knobs).nested.root if self.scaled_like else nested.root
        return Truncations(design, sums.mean, nested, scaling if self.terms.standardize else None)

    def precise_weights(self, knob: Knobs, fit: LinearModel) -> FloatArray:
        """An unpenalized polynomial is corrected by its residuals in extended precision.

        Monomial weights are small differences of its weights, and need the extra digits.
        """
        weights, sample = super().precise_weights(knob, fit), self.sample
        fits, (spectrum, mean) = self.fits(np.atleast_1d(knob)), self.spectrum(knob)
        wanted = isinstance(fits.design.basis, Chebyshev) and len(sample) * len(weights) <= _SMALL
        if knob["alpha"] or not wanted:
            return weights
        if fits.nested.growth[len(spectrum.roughness)] > _MAX_REFINED_GROWTH:
            return weights
        z, directions = fit.design.matrix(sample.x.astype(np.longdouble)), spectrum.directions()
        weights = weights.astype(np.longdouble)
        residuals = (sample.y - weights[0] - z @ weights[1:]) * sample.weights / len(sample)
        step = directions @ (residuals @ (z - mean) @ directions)
        return weights + np.append(residuals.sum() - mean @ step, step)

    def reml(self, knobs: Knobs) -> FloatArray:
        return self.of_spectra(knobs, lambda spectrum, alphas: spectrum.reml(alphas, self.count))

    def leverage(self, knob: Knobs) -> FloatArray:
        knobs, (spectrum, mean) = np.atleast_1d(knob), self.spectrum(knob)
        z = Unrolled(self.terms.design(knobs), self.sample.x)
        components = components_of(spectrum, z, mean)
        return leverages(spectrum, components, knobs["alpha"], self.sample)[:, 0]

    def same_design(self, sample: Sample) -> Self:
        return type(self)(self.family, sample, self.terms, self)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return self.left_out_blocks(knobs, lambda rows, predictions, _: digest(rows, predictions))

    def left_out_blocks(
        self, knobs: Knobs, digest: Callable[[slice, FloatArray, FloatArray], T]
    ) -> list[T]:
        """``leave_one_out``, whose digest also gets one minus the leverages."""
        groups, count = list(self.by_width(knobs)), len(self.sample)
        for which, fits in groups:
            fits.solve(knobs[which])  # The threads then find every spectrum made.
        terms = int(knobs["terms"].max())
        return map_threads(
            lambda rows: digest(rows, *self._left_out(knobs, groups, rows)),
            row_blocks(count, 1, int(np.clip(2**17 // max(len(knobs), terms), 1024, 4096))),
            count * (terms + 20) * (terms + len(knobs)),
        )

    def held_out(self, knob: Knobs) -> HeldOut | None:
        knobs, count = np.atleast_1d(knob), len(self.sample)
        rows = np.random.default_rng(0).choice(count, min(count, ENOUGH_RESIDUALS), replace=False)
        predictions = self._left_out(knobs, list(self.by_width(knobs)), rows)[0][:, 0]
        finite = np.isfinite(predictions)
        return HeldOut(rows[finite], predictions[finite]) if 2 * finite.sum() > len(rows) else None

    def validation(self, splits: Sequence[Split]) -> Validation:
        return _Refitting(self, splits)

    def _left_out(
        self, knobs: Knobs, groups: list[tuple[IntArray, Truncations]], rows: Rows
    ) -> tuple[FloatArray, FloatArray]:
        x, y = self.sample.x[rows], self.sample.y[rows]
        shares = self.sample.weights[rows] / len(self.sample)
        parts = [
            fits.left_out(knobs[which], fits.design.matrix(x), y, shares) for which, fits in groups
        ]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate([which for which, _ in groups]))
        predictions, slack = (np.hstack(each)[:, order] for each in zip(*parts, strict=True))
        return predictions, slack


class _Refitting(KeptFolds):
    """Each fold places its own terms, unless that could not change its fits."""

    path: SeriesPath

    def has_room(self) -> bool:
        return len(self.splits) <= _KEPT_FOLDS

    def losses(self, knobs: Knobs) -> FloatArray:
        shared = self.path.terms.sequence.same_on_any_rows(penalized=knobs["alpha"].any())
        if shared and knobs["terms"].max() > 1:
            return _Merging(self, self.path.terms.design(knobs)).losses(knobs)
        return super().losses(knobs)

    def work(self, knobs: Knobs) -> float:
        return len(self.splits) * len(self.sample) * float(knobs["terms"].max()) ** 2


class _Merging(MomentValidation):
    """Folds from merged moments. One whose moments have lost their digits is refitted."""

    def __init__(self, refitting: _Refitting, design: BasisDesign) -> None:
        super().__init__(refitting.path, refitting.splits, Unrolled(design, refitting.sample.x))
        self.refitting, self.design = refitting, design
        self._fits: dict[int, Truncations] = {}

    def split_loss(self, split: int, knobs: Knobs) -> FloatArray:
        sums = self.moments.train(split)
        nested = from_covariance(sums.cross / sums.weight, sums.mean[-1])
        if nested is None:
            return self.refitting.split_loss(split, knobs)
        scaling = nested.root if self.refitting.path.terms.standardize else None
        self._fits[split] = Truncations(self.design, sums.mean, nested, scaling)
        return super().split_loss(split, knobs)

    def solve(self, split: int, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        coef, intercept = self._fits.pop(split).solve(knobs)
        return coef[..., None], intercept[:, None]
