"""What the first pass settles: the encoding, the folds, the loss, and the rows to keep."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts import Selected, Selector
from tikhon.data.codes import check_target
from tikhon.data.drawn import Drawn
from tikhon.data.encoding import Encoder
from tikhon.data.evidence import Units, settled_units
from tikhon.data.sample import Sample
from tikhon.dominance import Choosing
from tikhon.errors import InputError
from tikhon.fitting import Dataset, Recipe
from tikhon.learning import choose_learning
from tikhon.losses import Loss
from tikhon.losses.verification import verify
from tikhon.plain import FloatArray, IntArray
from tikhon.risk import HashedFolds
from tikhon.selection import Selection
from tikhon.streaming.cells import Dealer
from tikhon.streaming.stream import Chunk, Stream
from tikhon.streaming.survey import Survey, survey

PILOT_RISK = 0.25
"""A fit to the drawn rows is only a first guess, so one held-out share of them tunes it."""


class Enriched(NamedTuple):
    """The drawn rows and more of any rare outcome, ``raw`` and encoded. The ``sample``'s weights
    are multiplied by ``shares``, so that it stands for the table."""

    raw: Chunk
    sample: Sample
    shares: FloatArray


@dataclass(frozen=True, eq=False)
class Surveyed:
    """``counted`` tells that rows were repeated by their counts."""

    found: Survey
    encoder: Encoder
    dealer: Dealer
    loss: Loss
    classes: np.ndarray[Any, Any] | None
    counted: bool

    @property
    def raw(self) -> Chunk:
        return self.found.sample

    @property
    def is_whole(self) -> bool:
        """Whether every row was drawn."""
        return len(self.raw) == self.found.end

    @property
    def expands(self) -> bool:
        """Whether the sums depend on a fit."""
        return not self.loss.quadratic or self.raw.offset is not None

    @cached_property
    def drawn(self) -> Drawn:
        found, encoder, layout = self.found, self.encoder, self.encoder.layout
        sample = self.encoded(self.raw, self.raw.weights)
        if self.is_whole:
            return Drawn.whole(sample)
        ends, flags = np.array([found.low, found.high]), np.tile([[0], [1]], len(layout.flags))
        ends = np.hstack([ends[:, encoder.used], flags, ends[:, encoder.width :]])
        ends[:, encoder.distinct : len(encoder.used)] = [[-1], [1]]
        for j, category in layout.categories.items():
            ends[:, j] = 0, len(category.levels) - 1
        return Drawn(sample, found.end, ends)

    @cached_property
    def enriched(self) -> Enriched:
        raw, shares = self.found.enriched()
        if raw is self.raw:
            return Enriched(raw, self.drawn.sample, shares)
        weights = raw.weights * shares
        if len(raw) > len(self.raw):
            return Enriched(raw, self.encoded(raw, weights), shares)
        sample = replace(self.drawn.sample, weights=weights / weights.mean())
        return Enriched(self.raw, sample, shares)

    @property
    def pilot(self) -> Sample:
        return self.enriched.sample.absorbing_offset()

    @cached_property
    def shown(self) -> Units | None:
        """The units that the drawn rows show, if a row is not one observation."""
        units = self.units(np.arange(len(self.raw)))
        settled = settled_units(units, self.drawn.sample)
        return None if settled is units or (self.counted and not settled.copied) else settled

    def with_copies_together(self) -> "Surveyed":
        """Held out apart, each would be predicted by its twins, and the fit would be too rough."""
        if self.is_whole or self.raw.groups is not None or self.raw.time is not None:
            return self
        if not (self.shown and self.shown.copied):
            return self
        dealer = replace(self.dealer, contents=self.encoder)
        return replace(self, dealer=dealer, found=replace(self.found, plain=None))

    def units(self, rows: IntArray) -> Units:
        raw = self.raw
        given = raw.weights if raw.trials is None else raw.weights / raw.trials
        return Units(self.drawn.count, raw.numbers[rows], raw.weights[rows], given[rows])

    def dataset(self, raw: Chunk) -> Dataset:
        """Some rows as a user would give them."""
        y = raw.y if self.classes is None else self.classes[raw.y.astype(np.intp)]
        weights, counts = raw.weights, np.ones(len(raw)) if self.counted else None
        if raw.trials is not None:
            y, weights = np.round(y * raw.trials, 6), weights / raw.trials
        return Dataset(raw.table, y, weights, raw.groups, raw.time, raw.offset, counts, raw.trials)

    def tried(self, recipe: Recipe) -> Choosing:
        """A fit to the pilot rows, with any parameter of its loss learned."""

        def choose(sample: Sample, selector: Selector) -> Choosing:
            selected: Selected = recipe.family.choose(sample, selector)
            return Choosing(sample, selected)

        return choose_learning(choose, self.pilot, Selection(PILOT_RISK))

    def encoded(self, raw: Chunk, weights: FloatArray) -> Sample:
        groups, time = (
            None if one is None else np.unique(one, return_inverse=True)[1]
            for one in (raw.groups, raw.time)
        )
        x, layout = self.encoder.encode(raw.table), self.encoder.layout
        roles = raw.offset, groups, time, self.dealer.seed
        return Sample(
            x, raw.y, weights / weights.mean(), layout, self.loss, *roles, trials=raw.trials
        )


def surveyed(recipe: Recipe, stream: Stream, folds: HashedFolds, linear: bool) -> Surveyed:
    """``linear`` asks for a linear model's sums too, if they depend on no fit."""
    classes, dealer = stream.classes, Dealer(folds, recipe.seed)
    loss = recipe.family.loss_for(0 if classes is None else len(classes))
    kinds = loss.classes or (1 if loss.takes_negative else 2)
    look = partial(survey, dealer, linear and loss.quadratic, kinds)
    if (found := stream.total(partial(look, {}))) is None:
        raise InputError("There are no rows to fit.")
    codes, width = found.codes(), found.sample.table.values.shape[1]
    in_target = {j - width: values for j, values in codes.items() if j >= width and classes is None}
    doubts = check_target(found.sample.y, found.sample.table.values, in_target)
    if codes := {j: values for j, values in codes.items() if j < width}:
        found = stream.total(partial(look, codes)) or found
    raw, encoder = found.sample, found.encoder(codes, waves=not recipe.family.one_column)
    encoder = replace(encoder, cautions=(*encoder.cautions, *doubts))
    recipe.check_columns(encoder)
    if raw.y.ndim > 1 and not recipe.family.many_targets:
        raise InputError(f"The {recipe.family.name} model takes one target. Give y one column.")
    if raw.time is not None:
        dealer = replace(dealer, cuts=folds.cuts(raw.time, raw.numbers, found.end, recipe.seed))
    if classes is not None and np.count_nonzero(found.outcomes) < 2:
        only = classes.tolist()[found.outcomes.argmax()]
        raise InputError(f"y has only one class, {only!r}, so there is nothing to tell apart.")
    rows = Surveyed(found, encoder, dealer, _checked(loss, found, width), classes, stream.counted)
    return rows.with_copies_together()


def _checked(loss: Loss, found: Survey, width: int) -> Loss:
    raw, mean_trials = found.sample, None
    if raw.y.ndim > 1 and not (loss.quadratic and raw.offset is None):
        raise InputError("Many targets stream under squared loss, with no offset. Fit each alone.")
    if raw.trials is not None:
        loss.check_trials()
        mean_trials = float(found.weights[0] / found.weights[2])
    if raw.offset is not None:
        loss.check_offset(raw.offset)
    loss.check(np.append(found.low[width:], found.high[width:]))
    verify(loss := loss.for_trials(raw.y, mean_trials), raw.y)
    return loss
