"""Polynomials, trigonometric polynomials and local basis function networks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from tikhon.bases.basis import check_length
from tikhon.contracts import Axis, Family, KnobValues, Selector, Summing, grid, ladder, shortcuts
from tikhon.contracts.shortcuts import Digest
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.series.path import SeriesPath
from tikhon.families.series.sequences import SEQUENCES, Centres
from tikhon.families.shared.designs import numeric_part
from tikhon.families.shared.least_squares_sums import LeastSquaresSums
from tikhon.plain import FloatArray, Knobs
from tikhon.risk.estimates import LeaveOneOut, Scores

T = TypeVar("T")

_PER_DECADE = 4
# A streamed network's width is chosen on about this many rows.
_PILOT_ROWS = 10_000
# Moments keep half the digits that rows do, so terms count as dependent sooner.
_MAX_SUMMED_GROWTH = 1e6


@dataclass(frozen=True, eq=False)
class Series(Family):
    terms: KnobValues = None
    alpha: KnobValues = 0
    basis: str = "polynomial"
    period: float | None = None
    width: KnobValues = None
    standardize: bool = True

    name = "series"

    @property
    def one_column(self) -> bool:  # type: ignore[override]
        return self.basis != "rbf"

    def path(self, sample: Sample) -> "TermsPath":
        kind = look_up("series basis", self.basis, SEQUENCES)
        check_length("period", self.period)
        for argument, owner in (("period", "trigonometric"), ("width", "rbf")):
            if getattr(self, argument) is not None and self.basis != owner:
                raise InputError(
                    f'Only basis="{owner}" has a {argument}. Use it, or drop {argument}.'
                )
        sequence = kind(numeric_part(sample), sample.weights, self.period)
        return (RadialPath if kind is Centres else TermsPath)(
            self, sample, sequence, self.standardize
        )

    def summing(self, sample: Sample, selector: Selector) -> Summing:
        """One design holds every number of terms, but each width would need its own."""
        family = self
        if self.basis == "rbf" and (self.width is None or np.size(self.width) > 1):
            pilot = sample.take(slice(None, None, len(sample) // _PILOT_ROWS + 1))
            family = replace(self, width=self.choose(pilot, selector).choice.knob["width"])
        path = family.path(sample)
        path.sequence.max_growth = _MAX_SUMMED_GROWTH
        most = {axis.name: axis.values[-1] for axis in path.axes()}
        path_on = partial(type(path), family, sequence=path.sequence, standardize=self.standardize)
        return LeastSquaresSums(sample, path.design(grid(**most)), path_on)


class GuardedLeaveOneOut(LeaveOneOut):
    """Leave-one-out, but never below what it is expected to be if the model is right.

    A series is least steady at the rows of greatest leverage, where one lucky residual would
    otherwise pass a wild fit.
    """

    name = "guarded leave-one-out"
    path: SeriesPath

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


class TermsPath(SeriesPath):
    """The search over ``terms`` and ``alpha``."""

    family: Series
    default_risk = GuardedLeaveOneOut

    def shortcut(self, protocol: type[T]) -> T | None:
        # Restricted likelihoods compare only among fits with the same unpenalized terms.
        alpha = self.family.alpha
        penalized = alpha is None or Axis.given("alpha", alpha).values.all()
        return (
            super().shortcut(protocol) if penalized or protocol is not shortcuts.HasReml else None
        )

    def axes(self) -> list[Axis]:
        terms = self._terms()
        return [terms, self._alphas(grid(terms=terms.first[-1], alpha=1.0))]

    def _terms(self) -> Axis:
        if self.family.terms is None:
            return self.sequence.automatic_terms()
        terms = Axis.given("terms", self.family.terms, counts=True, least=1)
        if terms.values[-1] > self.sequence.max_terms:
            raise InputError(
                f"This series takes at most {self.sequence.max_terms:,} terms, not "
                f"{terms.values[-1]:,}. For a more flexible curve use SplineRegressor."
            )
        return terms

    def _alphas(self, widest: Knobs) -> Axis:
        if self.family.alpha is not None:
            return Axis.given("alpha", self.family.alpha)
        most, least = 1e3, 1e-14
        if not self.standardize:
            roughness = self.fits(widest).spectrum(widest["terms"][0], penalized=True).roughness
            if len(roughness):
                most, least = most / roughness.min(), 1e-6 / roughness.max()
        values = ladder(most, least, _PER_DECADE)
        return Axis("alpha", values, range(0, len(values), _PER_DECADE))


class RadialPath(TermsPath):
    """Each width needs its own factorization, so the search walks downhill from a coarse grid."""

    sequence: Centres

    def axes(self) -> list[Axis]:
        terms, given = self._terms(), self.family.width
        widths = self.sequence.automatic_widths() if given is None else Axis.given("width", given)
        check_length("width", widths.values[-1].item())
        widest = grid(terms=terms.first[-1], width=widths.first[0], alpha=1.0)
        return [terms, widths, self._alphas(widest)]

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        best = scored[np.argmin(risk)]
        # More centres and a narrower width can be better together, though neither is alone.
        steps = {
            "terms": [-1, 0, 1, 2],
            "width": [-1, 0, 1],
            "alpha": [-12, -8, -4, -1, 0, 1, 4, 8],
        }
        near = {}
        for axis in axes:
            positions = axis.positions(best[axis.name]) + np.array(steps[axis.name])
            nearby = axis.values[np.unique(np.clip(positions, 0, len(axis.values) - 1))]
            near[axis.name] = axis.values if axis.start is None else nearby
        return grid(**near)
