"""From a stream to a fitted model, in one or two passes."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tikhon.catalog import MODELS
from tikhon.contracts import Summable, SummedPath, Summing, SumsColumns
from tikhon.data.codes import check_target
from tikhon.data.drawn import Drawn
from tikhon.data.encoding import Encoder
from tikhon.data.evidence import Units, settled_units
from tikhon.data.sample import Sample
from tikhon.dominance import is_dominated
from tikhon.errors import InputError, look_up, require_memory
from tikhon.fitting import Dataset, Prepared, Recipe
from tikhon.inference.fitted import Fitted
from tikhon.losses import Squared
from tikhon.plain import FloatArray, IntArray
from tikhon.risk import CRITERIA, HashedFolds, KFold
from tikhon.risk.estimates import criterion_of, resampling
from tikhon.selection import RULES, Selection
from tikhon.streaming.cells import Cells, Dealer
from tikhon.streaming.estimates import CellCriterion, CellFolds
from tikhon.streaming.gross import Capped, Gross, Ranges
from tikhon.streaming.stream import Chunk, Stream
from tikhon.streaming.survey import Survey, survey

# Each fold's sums are held about this often: merging, and as its training set's factorizations.
_COPIES = 12

_REPEATS = (
    "Some rows are copies of others, or lines of a table of counts. A streamed fit takes each for "
    "one observation, so its errors are off. Delete any copies, or fit the table in memory."
)


@dataclass(frozen=True, eq=False)
class Summed:
    """All that is kept of a table: its cells, and some rows, both ``raw`` and encoded.

    ``gross`` are any rows whose targets were capped.
    """

    recipe: Recipe
    encoder: Encoder
    summing: Summing
    dealer: Dealer
    cells: Cells
    raw: Chunk
    drawn: Drawn
    gross: Gross | None = None
    cautions: tuple[str, ...] = ()

    @cached_property
    def labels(self) -> IntArray:
        """The cells of the drawn rows."""
        return self.dealer.labels(self.raw)

    @cached_property
    def repeats(self) -> bool:
        """Whether the drawn rows show that a row is not one observation."""
        units = self._units(np.arange(len(self.raw)))
        return settled_units(units, self.drawn.sample) is not units

    @property
    def needs_rows(self) -> bool:
        """Whether sums would mislead, while the drawn rows are all the rows and can be fitted."""
        return self.drawn.ends is None and (self.repeats or is_dominated(self.drawn.sample))

    def best_fit(self) -> Fitted:
        raw = self.raw
        if self.needs_rows:
            return self.recipe.fit(Dataset(raw.table, raw.y, raw.weights, raw.groups, raw.time))
        return self.fit()[0]

    def _units(self, rows: IntArray) -> Units:
        weights = self.raw.weights[rows]
        return Units(self.drawn.count, self.raw.numbers[rows], weights, weights)

    def fit(self, numbers: list[int] | None = None) -> tuple[Fitted, SummedPath]:
        """Choose and fit a model on some of the cells, by default all. Its path comes too."""
        recipe, cells = self.recipe, Cells({k: self.cells[k] for k in numbers or self.cells})
        whole, rows = cells.union(cells), np.flatnonzero(np.isin(self.labels, list(cells)))
        path, drawn = self.summing.path(whole.sums, whole.rows), self.drawn.take(rows, whole.rows)
        folds = CellFolds(self.summing, cells, drawn.sample, self.labels[rows])
        criterion = criterion_of(recipe.risk)
        method = CellCriterion(path, criterion, folds) if criterion else folds
        selected = Selection(recipe.risk, recipe.rule).select_by(path, method)
        prepared = Prepared(drawn.sample, self.encoder, None, self._units(rows))
        choice = selected.choice
        if self.gross:
            # New rows may be as gross, so the risk counts these in full.
            predictions = selected.model.predict(self.encoder.encode(self.gross.rows.table))
            risk = choice.risk + self.excess(predictions, list(cells)) / whole.target.weight
            choice = replace(choice, risk=risk if np.ndim(risk) else float(risk))
        if numbers is None:
            choice = replace(
                choice, cautions=(*choice.cautions, *self.cautions, *[_REPEATS] * self.repeats)
            )
        selected = selected._replace(choice=choice)
        unpenalized = partial(path.model, np.zeros_like(choice.chosen))
        recipe = replace(recipe, forecasts=numbers is None)
        return recipe.fitted(prepared, selected, drawn, unpenalized), path

    def excess(self, predictions: FloatArray, numbers: list[int]) -> Any:
        """The loss that capping took from some cells, given predictions for all gross rows."""
        assert self.gross is not None
        among = np.isin(self.dealer.labels(self.gross.rows), numbers)
        return self.gross.excess(predictions)[among].sum(axis=0)


def streaming_models() -> str:
    return ", ".join(name for name, entry in MODELS.items() if isinstance(entry.family(), Summable))


def obstacle(
    recipe: Recipe, offset: Any = None, counts: Any = None, trials: Any = None
) -> str | None:
    """Why a recipe can't be streamed, if it can't."""
    family, risk = recipe.family, recipe.risk
    if not isinstance(family, Summable):
        return (
            f"The {family.name} model needs all rows at once. These stream: {streaming_models()}."
        )
    own_link = offset is not None or trials is not None
    if recipe.classify or not family.loss_for(0).quadratic or own_link:
        return "Only numbers under squared loss stream, unlike classes, counts and offsets."
    if counts is not None:
        return "Counts need all rows at once."
    if _folds(risk) is None:
        return (
            "This estimate of risk needs all rows at once. A number of folds such as 10 streams, "
            f"and so do {', '.join(CRITERIA)}."
        )
    return None


def summed(recipe: Recipe, stream: Stream) -> Summed:
    """Read the rows, for a recipe that has no ``obstacle``."""
    whole, ranges = _summed(recipe, stream)
    if not ranges or whole.drawn.ends is None:
        return whole
    fitted, gross = whole.fit()[0], Gross.among(stream, ranges)
    capped = _summed(recipe, Capped(stream, ranges))[0]
    if not (left := gross.unexplained(capped.fit()[0], fitted, whole.raw)):
        return whole
    if len(fitted.choice.curve) == 1:
        return replace(whole, cautions=replace(gross, ranges=left).cautions(capped=False))
    if left != ranges:
        gross, capped = replace(gross, ranges=left), _summed(recipe, Capped(stream, left))[0]
    return replace(capped, gross=gross, cautions=gross.cautions(capped=True))


def _summed(recipe: Recipe, stream: Stream) -> tuple[Summed, Ranges]:
    """The sums of the rows as they are, and the usual range of each target that has gross rows."""
    folds = _folds(recipe.risk)
    assert folds is not None and isinstance(recipe.family, Summable)
    look_up("rule", recipe.rule, RULES)
    dealer = Dealer(folds, recipe.seed)
    linear = isinstance(recipe.family, SumsColumns) and recipe.family.sums_columns()
    if (found := stream.total(partial(survey, dealer, linear, {}))) is None:
        raise InputError("There are no rows to fit.")
    codes, width = found.codes(), found.sample.table.values.shape[1]
    in_target = {j - width: values for j, values in codes.items() if j >= width}
    doubts = check_target(found.sample.y, found.sample.table.values, in_target)
    if codes := {j: values for j, values in codes.items() if j < width}:
        found = stream.total(partial(survey, dealer, linear, codes)) or found
    raw, encoder = found.sample, found.encoder(codes, waves=not recipe.family.one_column)
    encoder = replace(encoder, cautions=(*encoder.cautions, *doubts))
    recipe.check_columns(encoder)
    if raw.y.ndim > 1 and not recipe.family.many_targets:
        raise InputError(f"The {recipe.family.name} model takes one target. Give y one column.")
    if raw.time is not None:
        dealer = replace(dealer, cuts=folds.cuts(raw.time, raw.numbers, found.end, recipe.seed))
    drawn = _encoded(found, encoder, recipe.seed)
    summing = recipe.family.summing(drawn, Selection(criterion_of(recipe.risk) or "auto"))
    require_memory(
        _COPIES * folds.folds * summing.size,
        f"Keeping {summing.size:,} sums for each of {folds.folds} folds",
        "Use fewer columns, levels or folds.",
    )
    if not (cells := found.plain and found.plain.encoded(encoder)):
        deal = partial(dealer.cells, summing.add_up, summing.size, encoder)
        cells = stream.total(deal) or Cells()
    if sum(cell.rows for cell in cells.values()) != found.end:
        raise InputError("The table changed between the two passes over it. Fit a copy of it.")
    return Summed(recipe, encoder, summing, dealer, cells, raw, drawn), found.usual_ranges()


def _folds(risk: Any) -> HashedFolds | None:
    """The cells to sum, if any will serve. A criterion needs them too, for held-out rows."""
    if criterion_of(risk):
        return HashedFolds()
    if isinstance(risk, str):
        return HashedFolds() if risk == "auto" else None
    scheme = resampling(risk)
    if isinstance(scheme, KFold) and scheme == KFold(scheme.folds):
        return HashedFolds(scheme.folds)
    return scheme if isinstance(scheme, HashedFolds) else None


def _encoded(found: Survey, encoder: Encoder, seed: int) -> Drawn:
    raw, layout = found.sample, encoder.layout
    groups, time = (
        None if one is None else np.unique(one, return_inverse=True)[1]
        for one in (raw.groups, raw.time)
    )
    x, weights = encoder.encode(raw.table), raw.weights / raw.weights.mean()
    sample = Sample(x, raw.y, weights, layout, Squared(), None, groups, time, seed)
    if len(raw) == found.end:
        return Drawn.whole(sample)
    ends, flags = np.array([found.low, found.high]), np.tile([[0], [1]], len(layout.flags))
    ends = np.hstack([ends[:, encoder.used], flags, ends[:, encoder.width :]])
    ends[:, encoder.distinct : len(encoder.used)] = [[-1], [1]]
    for j, category in layout.categories.items():
        ends[:, j] = 0, len(category.levels) - 1
    return Drawn(sample, found.end, ends)
