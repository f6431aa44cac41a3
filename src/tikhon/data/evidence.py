"""What counts as one observation. It is settled here, once, for every family and for ``assess``.

Each row of a sample is then a unit of evidence: copies are one heavier row, and a row that stands
for many observations is many rows.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import lcm
from typing import Any

import numpy as np

from tikhon.data import survival, targets
from tikhon.data.repeats import find_repeats, may_repeat, near_copies
from tikhon.data.rounding import rounded_alike
from tikhon.data.sample import Pieces, Sample
from tikhon.errors import InputError, require_memory
from tikhon.plain import FloatArray, IntArray

# Up to this many observations, each gets a row of its own.
_EXPANDED_ROWS = 100_000
# More are dealt at random into parts, a multiple of the usual number of folds, and what a row has
# in one part is one piece. There are enough pieces for a family to learn its own settings from.
_FOLDS, _PIECES = 10, 10_000
# With this many cells, holding one out says about as much as holding out one observation.
_MANY_CELLS = 30
# Near copies matter if they leave fewer units than this share of what exact ones do.
_MOSTLY = 0.9
# Fractional weights are read as counts to about this precision.
_RESOLUTION = 1000


@dataclass(frozen=True, eq=False)
class Units:
    """How a user's ``total`` rows become a sample's.

    ``rows`` is the user's row behind each unit, and ``weights`` its weight in the fit. ``given``
    is the weight that the user gave to one of its observations, if they gave any. Where units
    stand for copies, ``copied`` tells of them. With ``alike``, each part is some near copies.
    """

    total: int
    rows: IntArray
    weights: FloatArray
    given: FloatArray | None = None
    counted: bool = False
    pieces: Pieces | None = None
    copied: "Copied | None" = None
    alike: bool = False

    @property
    def caution(self) -> str | None:
        if self.copied:
            return f"{self.copied.sentence} A row and its copies count as one observation."
        if self.alike and self.pieces:
            return (
                f"The {len(self.rows):,} rows are near copies of {self.pieces.parts.max() + 1:,}, "
                "as after a join: they share their target and a column. They are held out "
                "together. If you know which belong together, give groups."
            )
        return None

    @property
    def selection(self) -> IntArray | slice:
        """``rows``, in a form that copies nothing if they are all the rows as they come."""
        return slice(None) if len(self.rows) == self.total and not self.counted else self.rows

    def by_row(self, values: FloatArray) -> FloatArray:
        """Amounts of the units, such as leverages, shared out or added up by the user's rows."""
        if isinstance(self.selection, slice):
            return values
        rows = self.rows
        if self.copied:
            before, codes = self.copied.units, self.copied.codes
            shares = before.weights / np.bincount(codes, before.weights)[codes]
            rows, values = before.rows, (values[codes].T * shares).T
        amounts = np.zeros((self.total, *values.shape[1:]))
        np.add.at(amounts, rows, values)
        return amounts


@dataclass(frozen=True, eq=False)
class Copied:
    """The ``units`` before copies were merged, and the merged unit that each went into."""

    units: Units
    codes: IntArray
    rounded: bool = False

    @property
    def sentence(self) -> str:
        if self.units.counted:
            return (
                "The counts repeat rows more exactly than separate observations would, so they "
                "were taken for copies."
            )
        count = len(self.codes) - self.codes.max() - 1
        kind = "copies of others but for rounding" if self.rounded else "exact copies of others"
        return f"{count:,} rows are {kind}, in the columns used."


def declared_units(total: int, weights: Any, counts: Any, seed: int, trials: Any = None) -> Units:
    """The units that the user declares: a zero deletes its row, and a count repeats it."""
    scaled = targets.row_weights(weights, total)
    given = None if weights is None else targets.given_weights(weights, total)
    units = Units(total, np.arange(total), scaled, given)
    if trials is not None and not np.any(scaled := scaled * (targets.trials(trials, total) > 0)):
        raise InputError("Every row has no trials or no weight, which leaves no row to fit.")
    if not (weights is None and trials is None) and not scaled.all():
        rows = np.flatnonzero(scaled)
        units = Units(total, rows, scaled[rows], None if given is None else given[rows])
    if counts is None:
        return units
    return _counted(units, targets.counts(counts, total)[units.rows], seed)


def settled_units(units: Units, sample: Sample) -> Units:
    """The units that the rows themselves show. ``sample`` holds the declared ones."""
    if sample.follow_up is not None:
        return _survival_units(units, sample, sample.follow_up)
    if _agree_only_at_the_edges(sample):
        return units
    exact = _exact_units(units, sample)
    if exact is not units and not exact.copied:
        return exact
    if (coarse := rounded_alike(sample)) and (merged := _exact_units(units, coarse)).copied:
        return replace(merged, copied=replace(merged.copied, rounded=True))
    near = near_copies(sample)
    if near is None or near.max() >= _MOSTLY * len(exact.rows):
        return exact
    return replace(units, pieces=Pieces(np.ones(len(near)), near), alike=True)


def _agree_only_at_the_edges(sample: Sample) -> bool:
    """Replicates in which all trials fail, or all succeed, agree without being copies. So it is for
    the shares in between to show that rows were copied."""
    if sample.loss.ceiling == np.inf or sample.loss.is_binary(sample.y):
        return False
    between = sample.take(np.flatnonzero((sample.y > 0) & (sample.y < sample.loss.ceiling)))
    repeats = find_repeats(between)
    return not (repeats and repeats.copies()) and near_copies(between) is None


def _survival_units(units: Units, sample: Sample, follow_up: survival.FollowUp) -> Units:
    """Censored rows share their last day by design, so only events can show that rows repeat."""
    recorded = replace(sample, y=survival.as_columns(follow_up), follow_up=None)
    events = recorded.take(rows := np.flatnonzero(sample.y))
    given = None if units.given is None else units.given[rows]
    own = Units(
        len(rows), np.arange(len(rows)), events.weights, given, units.counted, events.pieces
    )
    if len(rows) < 2 or settled_units(own, events) is own:
        return units
    return settled_units(units, recorded)


def _exact_units(units: Units, sample: Sample) -> Units:
    weighted = units.given is not None and not units.counted and bool(np.ptp(units.given))
    if not may_repeat(sample, weighted) or (repeats := find_repeats(sample)) is None:
        return units
    if units.given is not None and weighted and repeats.is_table_of_counts():
        counts, cells = units.given, repeats.cells
        if (counts != np.round(counts)).any() or counts.sum() > targets.MOST_OBSERVATIONS:
            # Shares don't tell how many observations they rest on.
            if cells.max() >= _MANY_CELLS:
                return replace(units, pieces=Pieces(np.ones(len(cells)), cells))
            counts = _whole_numbers(counts)
        unweighted = replace(units, weights=np.ones(len(counts)), given=None)
        return _counted(unweighted, counts.astype(np.int64), sample.seed)
    if (found := repeats.copies()) is None:
        return units
    codes, single = found
    first = np.unique(codes, return_index=True)[1]
    given = None if units.given is None else np.bincount(codes, units.given) / np.bincount(codes)
    times = np.bincount(codes, units.pieces.sizes if units.pieces else None)
    # One row that was copied far more often than the rest must not become the whole fit.
    most = np.where(single[first], np.sqrt(len(first)) * np.median(times), np.inf)
    weights = np.minimum(most / times, 1.0) * np.bincount(codes, units.weights).astype(np.float64)
    pieces = None
    if units.pieces and not single.all():
        pieces = Pieces(np.where(single, 1, units.pieces.sizes)[first], units.pieces.parts[first])
    copied = Copied(units, codes)
    return Units(units.total, units.rows[first], weights, given, units.counted, pieces, copied)


def _counted(units: Units, counts: IntArray, seed: int) -> Units:
    if not (total := int(counts.sum())):
        raise InputError("Every row has a count or a weight of zero, which leaves no row to fit.")
    distinct, pieces = int(np.count_nonzero(counts)), None
    if total <= max(_EXPANDED_ROWS, _FOLDS * distinct):
        which, sizes = np.repeat(np.arange(len(counts)), counts), np.ones(total)
    else:
        parts = _FOLDS * max(_PIECES // _FOLDS // distinct, 1)
        require_memory(4 * len(counts) * parts, "Dealing the counts into folds", "Use fewer rows.")
        dealt = np.random.default_rng(seed).multinomial(counts, np.full(parts, 1 / parts))
        which, part = np.nonzero(dealt)
        sizes = dealt[which, part].astype(np.float64)
        pieces = Pieces(sizes, part)
    given = None if units.given is None else units.given[which]
    return Units(units.total, units.rows[which], units.weights[which] * sizes, given, True, pieces)


def _whole_numbers(weights: FloatArray) -> FloatArray:
    """The smallest counts that are in these proportions, as far as that can be told."""
    ratios = weights / weights.max()
    scale = lcm(*(Fraction(ratio).limit_denominator(_RESOLUTION).denominator for ratio in ratios))
    return np.maximum(np.round(ratios * min(scale, _RESOLUTION)), 1)
