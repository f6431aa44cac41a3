"""Polynomials, trigonometric polynomials and local basis function networks.

References
----------
Cherkassky and Mulier (2007), Learning from Data, 2nd edition, chapter 3.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tikhon.bases.basis import check_length
from tikhon.contracts import Axis, Family, KnobValues, Selector, Summing, grid
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.series.fits import SeriesTerms, SummedSeries
from tikhon.families.series.path import SeriesPath
from tikhon.families.series.sequences import SEQUENCES
from tikhon.families.shared.designs import numeric_points
from tikhon.families.shared.least_squares_sums import summing_moments

# A streamed network's width is chosen on about this many rows.
_PILOT_ROWS = 10_000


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

    def path(self, sample: Sample) -> SeriesPath:
        return SeriesPath(self, sample, self._placed(Drawn.whole(sample)))

    def summing(self, drawn: Drawn, selector: Selector) -> Summing:
        """One design holds every number of terms, but each width would need its own."""
        family, sample = self, drawn.sample
        if self.basis == "rbf" and (self.width is None or np.size(self.width) > 1):
            pilot = sample.take(slice(None, None, len(sample) // _PILOT_ROWS + 1))
            family = replace(self, width=self.choose(pilot, selector).choice.knob["width"])
        terms = family._placed(drawn)
        widest = grid(**{axis.name: axis.values[-1] for axis in terms.axes()})
        return summing_moments(terms.design(widest), partial(SummedSeries, family, terms))

    def _placed(self, drawn: Drawn) -> SeriesTerms:
        kind = look_up("series basis", self.basis, SEQUENCES)
        check_length("period", self.period)
        for name, value, basis in (
            ("period", self.period, "trigonometric"),
            ("width", self.width, "rbf"),
        ):
            if value is not None and self.basis != basis:
                raise InputError(f'Only basis="{basis}" has a {name}. Use it, or drop {name}.')
        sequence, layout = kind(*numeric_points(drawn), self.period), drawn.sample.layout
        alphas = None if self.alpha is None else Axis.given("alpha", self.alpha)
        return SeriesTerms(layout, sequence, self.terms, self.width, alphas, self.standardize)
