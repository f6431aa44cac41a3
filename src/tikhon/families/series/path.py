"""The shortcuts of a series: one factorization for each width, shared by all its candidates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from tikhon.bases.design import BasisDesign
from tikhon.bases.polynomial import Chebyshev
from tikhon.contracts import Choice, Family, HeldOut, Path, Split, Validation
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.data.sample import Sample
from tikhon.families.linear.path import PenalizedDesign
from tikhon.families.linear.ridge import RidgePath
from tikhon.families.series import sequences
from tikhon.families.series.model import SeriesModel
from tikhon.families.series.nested import from_any_root, from_covariance
from tikhon.families.series.truncations import Truncations
from tikhon.families.shared.fold_moments import MomentValidation
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.families.shared.spectral import Components
from tikhon.numerics.moments import moments
from tikhon.numerics.spectrum import Spectrum, triangular_root
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix, Rows
from tikhon.risk.estimates import ENOUGH_RESIDUALS

T = TypeVar("T")

# Up to this many numbers in a design, taking the most accurate route costs next to nothing.
_SMALL = 20_000
_KEPT_FOLDS = 32


@dataclass(frozen=True, eq=False)
class Unrolled:
    """A design's matrix, computed as its rows are asked for, so that it is never held whole."""

    design: BasisDesign
    x: Matrix

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.design.indicators) + self.design.count

    def __getitem__(self, rows: Rows) -> FloatArray:
        return self.design.matrix(self.x[rows])


class SeriesPath(ClosedFormLeaveOneOut, Path):
    """Candidates have ``terms`` and ``alpha``, and a ``width`` if the terms are local."""

    def __init__(
        self,
        family: Family,
        sample: Sample,
        sequence: sequences.Sequence,
        standardize: bool,
        scaled_like: "SeriesPath | None" = None,
    ) -> None:
        super().__init__(family, sample)
        self.sequence, self.standardize, self.scaled_like = sequence, standardize, scaled_like
        self._known: dict[float | None, Truncations] = {}

    def design(self, knobs: Knobs) -> BasisDesign:
        """The design that holds all of these candidates, which share a width."""
        terms = self.sequence.available(int(knobs["terms"].max()))
        return BasisDesign(self.sample.layout, self.sequence.basis(terms, _width(knobs)), terms - 1)

    def fits(self, knobs: Knobs) -> Truncations:
        """The factorization for candidates that share a width."""
        known = self._known.get(_width(knobs))
        if known is None or known.design.count < self.sequence.available(knobs["terms"].max()) - 1:
            known = self._known[_width(knobs)] = self._factorize(knobs)
        return known

    def _factorize(self, knobs: Knobs) -> Truncations:
        design = self.design(knobs)
        z, y, weights = Unrolled(design, self.sample.x), self.sample.y, self.sample.weights
        sums, nested = moments(z, y, weights), None
        if np.prod(z.shape) > _SMALL:
            nested = from_covariance(sums.cross / sums.weight, sums.mean[-1])
        if nested is None:
            root = triangular_root(z, y, weights, sums.mean)
            nested = from_any_root(root, sums.mean[-1], self.sequence.max_growth)
        scaling = self.scaled_like.fits(knobs).nested if self.scaled_like else nested
        return Truncations(design, sums.mean, nested, scaling.root if self.standardize else None)

    def model(self, knob: Knobs) -> SeriesModel:
        member = _Member(self, np.atleast_1d(knob))
        plain, design = member.model(knob), member.design
        weights = np.append(plain.intercept, plain.coef)
        dependent = 0
        if not member.penalized:
            dependent = len(plain.coef) - len(member.factorized(0)[0].roughness)
            if isinstance(design.basis, Chebyshev) and len(self.sample) * len(weights) <= _SMALL:
                weights = member.refined(weights)
        with np.errstate(over="ignore"):
            reported = design.restate(weights).astype(np.float64)
        shared = {field.name: getattr(plain, field.name) for field in fields(plain)}
        return SeriesModel(**shared, reported=reported, dependent=dependent)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        predictions = np.empty((len(x), len(knobs)))
        for which, fits in self._by_width(knobs):
            coef, intercept = fits.solve(knobs[which])
            for rows in row_blocks(len(x), len(coef)):
                predictions[rows, which] = fits.design.matrix(x[rows]) @ coef + intercept
        return predictions

    def train(self, knobs: Knobs) -> FloatArray:
        return self._of_members(knobs, RidgePath.train)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self._of_members(knobs, lambda member, own: member.dof(own, squared))

    def reml(self, knobs: Knobs) -> FloatArray:
        return self._of_members(knobs, RidgePath.reml)

    def describe(self, choice: Choice) -> Choice:
        knobs = choice.curve.knob
        path = np.zeros((Unrolled(self.design(knobs), self.sample.x).shape[1], len(knobs)))
        for which, fits in self._by_width(knobs):
            coef = fits.design.restate_coef(fits.solve(knobs[which])[0])[: len(path)]
            path[: len(coef), which] = coef
        return choice.with_attributes(coef_path=path.T)

    def leverage(self, knob: Knobs) -> FloatArray:
        return _Member(self, np.atleast_1d(knob)).leverage(knob)

    def same_design(self, sample: Sample) -> Self:
        return type(self)(self.family, sample, self.sequence, self.standardize, self)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return self.left_out_blocks(knobs, lambda rows, predictions, _: digest(rows, predictions))

    def left_out_blocks(
        self, knobs: Knobs, digest: Callable[[slice, FloatArray, FloatArray], T]
    ) -> list[T]:
        """``leave_one_out``, whose digest also gets one minus the leverages."""
        groups, count = list(self._by_width(knobs)), len(self.sample)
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
        predictions = self._left_out(knobs, list(self._by_width(knobs)), rows)[0][:, 0]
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

    def _by_width(self, knobs: Knobs) -> Iterator[tuple[IntArray, Truncations]]:
        groups = _groups(knobs["width"]) if _width(knobs) else [np.arange(len(knobs))]
        work = len(self.sample) * float(knobs["terms"].max()) ** 2 * len(groups)
        self.design(knobs)  # Centres are placed before any thread asks for them.
        return zip(groups, map_threads(self.fits, [knobs[g] for g in groups], work), strict=True)

    def _of_members(
        self, knobs: Knobs, measure: Callable[[RidgePath, Knobs], FloatArray]
    ) -> FloatArray:
        values = np.empty(len(knobs))
        for same, _ in self._by_width(knobs):
            for group in _groups(2 * knobs["terms"][same] + (knobs["alpha"][same] > 0)):
                own = knobs[same[group]]
                values[same[group]] = measure(_Member(self, own), own)
        return values


class _Member(RidgePath):
    """The ridge path of candidates that differ only in alpha, on the shared factorization."""

    def __init__(self, path: SeriesPath, knobs: Knobs) -> None:
        self.fits, self.design = path.fits(knobs), path.design(knobs)
        self.knob, self.penalized = knobs[0], bool(knobs["alpha"][0])
        count = self.fits.counts(self.knob["terms"])
        super().__init__(path.family, path.sample, PenalizedDesign(self.design, np.ones(count)))
        self.z, self.target_mean = Unrolled(self.design, path.sample.x), self.fits.mean[-1:]

    @cached_property
    def scaling(self) -> tuple[FloatArray, FloatArray]:
        count = len(self.terms.factors)
        return self.fits.mean[:count], np.linalg.norm(self.fits.nested.root[:, :count], axis=0)

    def factorized(self, least_alpha: float) -> tuple[Spectrum, Components]:
        spectrum = self.fits.spectrum(self.knob["terms"], self.penalized)
        return spectrum, lambda rows: self._with_components(spectrum)[1](rows)

    def refined(self, weights: FloatArray) -> FloatArray:
        """An unpenalized fit's intercept and weights, corrected by residuals in extended precision.

        Monomial weights are small differences of these, and need the extra digits.
        """
        spectrum, sample, mean = self.factorized(0)[0], self.sample, self.scaling[0]
        if self.fits.nested.growth[len(spectrum.roughness)] > 1e6:
            return weights
        directions = spectrum.coefficients(np.eye(len(spectrum.roughness)))
        z, weights = (
            self.design.matrix(sample.x.astype(np.longdouble)),
            weights.astype(np.longdouble),
        )
        residuals = (sample.y - weights[0] - z @ weights[1:]) * sample.weights / len(sample)
        step = directions @ (residuals @ (z - mean) @ directions)
        return weights + np.append(residuals.sum() - mean @ step, step)


class _Refitting(KeptFolds):
    """Each fold places its own terms, unless that could not change its fits."""

    path: SeriesPath

    def has_room(self) -> bool:
        return len(self.splits) <= _KEPT_FOLDS

    def losses(self, knobs: Knobs) -> FloatArray:
        shared = self.path.sequence.same_on_any_rows(penalized=knobs["alpha"].any())
        if shared and knobs["terms"].max() > 1:
            return _Merging(self, self.path.design(knobs)).losses(knobs)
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
        sums = self.folds.train(split)
        nested = from_covariance(sums.cross / sums.weight, sums.mean[-1])
        if nested is None:
            return self.refitting.split_loss(split, knobs)
        scaling = nested.root if self.refitting.path.standardize else None
        self._fits[split] = Truncations(self.design, sums.mean, nested, scaling)
        return super().split_loss(split, knobs)

    def solve(self, split: int, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        coef, intercept = self._fits.pop(split).solve(knobs)
        return coef[..., None], intercept[:, None]


def _width(knobs: Knobs) -> float | None:
    return float(knobs["width"][0]) if "width" in knobs.dtype.names else None


def _groups(labels: Any) -> list[IntArray]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
