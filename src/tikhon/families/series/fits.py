"""A series' candidates and fits: one factorization for each width, shared by all its candidates."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.bases.basis import check_length
from tikhon.bases.design import BasisDesign
from tikhon.contracts import Axis, BasePath, Choice, Family, KnobValues, grid, ladder
from tikhon.data.layout import Layout
from tikhon.errors import InputError
from tikhon.families.linear.model import LinearModel
from tikhon.families.linear.ridge import ridge_model
from tikhon.families.series.model import SeriesModel
from tikhon.families.series.nested import from_any_root
from tikhon.families.series.sequences import Centres, Sequence
from tikhon.families.series.truncations import Truncations
from tikhon.families.shared.least_squares_sums import SummedLeastSquares
from tikhon.numerics.moments import Moments
from tikhon.numerics.spectrum import Spectrum
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix

_PER_DECADE = 4
# Moments keep half the digits that rows do, so terms count as dependent sooner.
_MAX_SUMMED_GROWTH = 1e6
# More centres and a narrower width can be better together, though neither is alone. So a network's
# search tries every combination of these steps from its best candidate.
_STEPS = {"terms": [-1, 0, 1, 2], "width": [-1, 0, 1], "alpha": [-12, -8, -4, -1, 0, 1, 4, 8]}


@dataclass(frozen=True, eq=False)
class SeriesTerms:
    """Placed terms, and the candidates that were given for each knob."""

    layout: Layout
    sequence: Sequence
    counts: KnobValues
    widths: KnobValues
    alphas: Axis | None
    standardize: bool

    def design(self, knobs: Knobs) -> BasisDesign:
        """The design that holds all of these candidates, which share a width."""
        terms = self.sequence.available(int(knobs["terms"].max()))
        return BasisDesign(self.layout, self.sequence.basis(terms, _width(knobs)), terms - 1)

    def axes(self) -> list[Axis]:
        """The knobs that shape the design."""
        sequence, given = self.sequence, self.widths
        if self.counts is None:
            terms = sequence.automatic_terms()
        else:
            terms = Axis.given("terms", self.counts, counts=True, least=1)
        if terms.values[-1] > sequence.max_terms:
            raise InputError(
                f"This series takes at most {sequence.max_terms:,} terms, not "
                f"{terms.values[-1]:,}. For a more flexible curve use SplineRegressor."
            )
        if not isinstance(sequence, Centres):
            return [terms]
        widths = sequence.automatic_widths() if given is None else Axis.given("width", given)
        check_length("width", widths.values[-1].item())
        return [terms, widths]


class SeriesBase(BasePath):
    """Candidates have ``terms`` and ``alpha``, and a ``width`` if the terms are local."""

    terms: SeriesTerms
    known: dict[float | None, Truncations]

    @abstractmethod
    def factorize(self, knobs: Knobs) -> Truncations: ...

    def is_tall(self, design: BasisDesign) -> bool:
        return True

    def precise_weights(self, knob: Knobs, fit: LinearModel) -> FloatArray:
        """A fit's intercept and weights, to as many digits as can be had."""
        return np.append(fit.intercept, fit.coef)

    def fits(self, knobs: Knobs) -> Truncations:
        """The factorization for candidates that share a width."""
        known = self.known.get(_width(knobs))
        wanted = self.terms.sequence.available(knobs["terms"].max()) - 1
        if known is None or known.design.count < wanted:
            known = self.known[_width(knobs)] = self.factorize(knobs)
        return known

    def spectrum(self, knob: Knobs) -> tuple[Spectrum, FloatArray]:
        """One candidate's spectrum, and the means of its columns."""
        fits = self.fits(np.atleast_1d(knob))
        spectrum = fits.spectrum(knob["terms"], penalized=bool(knob["alpha"]))
        return spectrum, fits.mean[: fits.counts(knob["terms"])]

    def axes(self) -> list[Axis]:
        axes = self.terms.axes()
        if self.terms.alphas is not None:
            return [*axes, self.terms.alphas]
        most, least = 1e3, 1e-14
        if not self.terms.standardize:
            widths = {axis.name: axis.first[0] for axis in axes[1:]}
            widest = grid(terms=axes[0].first[-1], **widths, alpha=1.0)
            if len(roughness := self.spectrum(widest[0])[0].roughness):
                most, least = most / roughness.min(), 1e-6 / roughness.max()
        values = ladder(most, least, _PER_DECADE)
        return [*axes, Axis("alpha", values, range(0, len(values), _PER_DECADE))]

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        """Each width needs its own factorization, so a network's search walks downhill."""
        if _width(scored) is None:
            return super().more_candidates(axes, scored, risk)
        best, near = scored[np.argmin(risk)], {}
        for axis in axes:
            positions = axis.positions(best[axis.name]) + np.array(_STEPS[axis.name])
            nearby = axis.values[np.unique(np.clip(positions, 0, len(axis.values) - 1))]
            near[axis.name] = axis.values if axis.start is None else nearby
        return grid(**near)

    def model(self, knob: Knobs) -> SeriesModel:
        knobs, (spectrum, mean) = np.atleast_1d(knob), self.spectrum(knob)
        design, means = self.terms.design(knobs), (mean, self.fits(knobs).mean[-1])
        fit = ridge_model(design, spectrum, knobs["alpha"], means, self.count, self.is_tall(design))
        with np.errstate(over="ignore"):
            reported = design.restate(self.precise_weights(knob, fit)).astype(np.float64)
        dependent = 0 if knob["alpha"] else len(mean) - len(spectrum.roughness)
        return SeriesModel(**vars(fit), reported=reported, dependent=dependent)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        predictions = np.empty((len(x), len(knobs)))
        for which, fits in self.by_width(knobs):
            coef, intercept = fits.solve(knobs[which])
            for rows in row_blocks(len(x), len(coef)):
                predictions[rows, which] = fits.design.matrix(x[rows]) @ coef + intercept
        return predictions

    def train(self, knobs: Knobs) -> FloatArray:
        return self.of_spectra(knobs, Spectrum.errors)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.of_spectra(knobs, lambda spectrum, alphas: spectrum.dof(alphas, squared))

    def describe(self, choice: Choice) -> Choice:
        knobs = choice.curve.knob
        path = np.zeros((self.terms.design(knobs).width, len(knobs)))
        for which, fits in self.by_width(knobs):
            coef = fits.design.restate_coef(fits.solve(knobs[which])[0])[: len(path)]
            path[: len(coef), which] = coef
        return choice.with_attributes(coef_path=path.T)

    def by_width(self, knobs: Knobs) -> Iterator[tuple[IntArray, Truncations]]:
        groups = _groups(knobs["width"]) if _width(knobs) else [np.arange(len(knobs))]
        work = self.count * float(knobs["terms"].max()) ** 2 * len(groups)
        self.terms.design(knobs)  # Centres are placed before any thread asks for them.
        return zip(groups, map_threads(self.fits, [knobs[g] for g in groups], work), strict=True)

    def of_spectra(
        self, knobs: Knobs, measure: Callable[[Spectrum, FloatArray], FloatArray]
    ) -> FloatArray:
        """``measure(spectrum, alphas)``, for each set of candidates that differ only in alpha."""
        values = np.empty(len(knobs))
        for same, _ in self.by_width(knobs):
            for group in _groups(2 * knobs["terms"][same] + (knobs["alpha"][same] > 0)):
                own = knobs[same[group]]
                values[same[group]] = measure(self.spectrum(own[0])[0], own["alpha"]).ravel()
        return values


class SummedSeries(SeriesBase, SummedLeastSquares):
    """The sums are those of the most terms, at one width."""

    def __init__(self, family: Family, terms: SeriesTerms, sums: Moments, count: int) -> None:
        super().__init__(family, sums, count)
        self.terms, self.known = terms, {}

    def factorize(self, knobs: Knobs) -> Truncations:
        design, mean = self.terms.design(knobs), self.sums.mean
        used = np.append(np.arange(design.width), -1)
        nested = from_any_root(self.root[:, used], mean[-1], _MAX_SUMMED_GROWTH)
        scaling = nested.root if self.terms.standardize else None
        return Truncations(design, mean[used], nested, scaling)

    def solve(self, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        return self.fits(knobs).solve(knobs)


def _width(knobs: Knobs) -> float | None:
    return float(knobs["width"][0]) if "width" in knobs.dtype.names else None


def _groups(labels: Any) -> list[IntArray]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
