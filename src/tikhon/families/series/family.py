"""Polynomials, trigonometric polynomials and local basis function networks.

References
----------
Cherkassky and Mulier (2007), Learning from Data, 2nd edition, chapter 3.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tikhon.bases.basis import check_length
from tikhon.contracts import Axis, Family, KnobValues, Selected, Selector, Summing, grid
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.series.fits import SeriesTerms, SummedSeries
from tikhon.families.series.model import SeriesModel
from tikhon.families.series.path import SeriesPath
from tikhon.families.series.sequences import SEQUENCES
from tikhon.families.shared.designs import numeric_points
from tikhon.families.shared.least_squares_sums import summing_moments
from tikhon.numerics.scaling import long_tails
from tikhon.plain import FloatArray, Knobs

# A streamed network's width is chosen on about this many rows.
_PILOT_ROWS = 10_000
# A tail is this share of the rows, or so many.
_TAIL_SHARE, _TAIL_ROWS = 0.025, 4
# The factor in loss by which a series must beat a level end.
_CLEARLY = 4
# Risks within this factor are too close to call.
_CLOSE = 1.1
# A curve that ends level stays within the target's range, and this share of it on either side.
_MARGIN = 0.1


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

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        """A few rows far out in x would decide the number of terms, and a new row further out
        would get a wild prediction. So unless the series holds out there, it ends level: from where
        the tail begins, or from the last row, whichever has the lower risk."""
        whole, x = super().choose(sample, selector), sample.x[:, 0]
        searched = self.terms is None and self.period is None and self.one_column
        if not searched or selector.risk != "auto" or (limits := _long_tails(x)) is None:
            return whole
        capped = replace(sample, x=np.column_stack([np.clip(x, *limits), sample.x[:, 1:]]))
        best = super().choose(capped, selector)
        close = whole.choice.risk <= _CLOSE * best.choice.risk
        if close and self._extrapolates(sample, capped, whole.choice.chosen):
            return whole
        if whole.choice.risk < best.choice.risk:
            best, limits = whole, np.where(np.isfinite(limits), [x.min(), x.max()], limits)
        assert isinstance(best.model, SeriesModel)
        # Between sparse rows too, a high power can swing far.
        margin = _MARGIN * np.ptp(sample.y)
        bounds = np.array([sample.y.min() - margin, sample.y.max() + margin])
        return best._replace(model=replace(best.model, limits=limits, bounds=bounds))

    def _extrapolates(self, sample: Sample, capped: Sample, knob: Knobs) -> bool:
        """Whether a fit to the other rows foretells the tails better than by ending level."""
        tails = np.flatnonzero(sample.x[:, 0] != capped.x[:, 0])
        inner, knobs = (
            self.path(sample.take(np.setdiff1d(range(len(sample)), tails))),
            np.atleast_1d(knob),
        )
        free, level = (
            sample.total_loss(tails, inner.predict(knobs, s.x[tails])) for s in (sample, capped)
        )
        # A line can't run away as powers do, so it need only be no worse.
        return bool(free[0] * (1 if knob["terms"] <= 2 else _CLEARLY) <= level[0])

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


def _long_tails(x: FloatArray) -> FloatArray | None:
    """Where the lower and the upper tail begin, or infinity for one that is not long."""
    tail = max(int(_TAIL_SHARE * len(x)), _TAIL_ROWS)
    if len(x) <= 4 * tail:
        return None
    ranks = [tail, len(x) // 2, len(x) - 1 - tail]
    low, middle, high = np.partition(x, ranks)[ranks]
    long = long_tails(np.array([x.min(), x.max()]), low, middle, high)
    return np.where(long, [low, high], [-np.inf, np.inf]) if long.any() else None
