"""From a stream to its sums, in a few passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tikhon.catalog import MODELS
from tikhon.contracts import Summable, SumsColumns
from tikhon.contracts.expanding import Expandable
from tikhon.errors import look_up, require_memory
from tikhon.fitting import Recipe
from tikhon.risk import CRITERIA, HashedFolds, KFold
from tikhon.risk.estimates import criterion_of, resampling
from tikhon.selection import RULES, Selection
from tikhon.streaming.cells import Cells
from tikhon.streaming.gross import Gross, capped_targets
from tikhon.streaming.heavy import Heavy, capped_weights
from tikhon.streaming.newton import settled
from tikhon.streaming.stream import Stream
from tikhon.streaming.summed import Summed
from tikhon.streaming.surveyed import PILOT_RISK, Surveyed, surveyed

# Each fold's sums are held about this often: merging, and as its training set's factorizations.
_COPIES = 12


def streaming_models(kind: type = Summable) -> str:
    return ", ".join(name for name, entry in MODELS.items() if isinstance(entry.family(), kind))


def obstacle(recipe: Recipe, offset: Any = None, classes: int = 2) -> str | None:
    """Why a recipe can't be streamed, if it can't. Any classes are so many."""
    family, risk = recipe.family, recipe.risk
    if not isinstance(family, Summable):
        return (
            f"The {family.name} model needs all rows at once. These stream: {streaming_models()}."
        )
    loss = family.loss_for(max(classes, 2) * recipe.classify)
    if not loss.smooth or loss.levels or loss.censored:
        return f"The {loss.name} loss needs all rows at once."
    if loss.outputs > 1:
        return (
            "Only two classes stream, and there are more. Fit one class against the rest or, if "
            "they are numbers, use a regressor (--task number)."
        )
    if not (isinstance(family, Expandable) or (loss.quadratic and offset is None)):
        return f"With an offset or this loss, these stream: {streaming_models(Expandable)}."
    if _folds(risk) is None:
        return (
            "This estimate of risk needs all rows at once. A number of folds such as 10 streams, "
            f"and so do {', '.join(CRITERIA)}."
        )
    return None


def summed(
    recipe: Recipe, stream: Stream, rivals: Callable[[Surveyed], Sequence[Recipe]] | None = None
) -> Summed:
    """Read the rows, for a recipe that has no ``obstacle``.

    The best of any ``rivals`` on the drawn rows takes its place. They share its loss and folds.
    """
    look_up("rule", recipe.rule, RULES)
    if criterion := criterion_of(recipe.risk):
        criterion.check(recipe.family.loss_for(2 * recipe.classify))
    rows = _surveyed(recipe, stream)
    if rivals:
        recipe = min(rivals(rows), key=lambda one: rows.tried(one).selected.choice.risk)
    if not (heavy := Heavy.among(stream, rows)):
        return _despite_targets(recipe, stream, rows)
    light = stream.changed(partial(capped_weights, heavy.cap(rows.found.end)))
    capped = _despite_targets(recipe, light, _surveyed(recipe, light))
    selected = capped.chosen.selected
    if len(selected.choice.curve) == 1 or heavy.are_precisions(capped.rows, selected):
        return _despite_targets(recipe, stream, rows)
    return capped.noting(cautions=(heavy.caution(rows), *capped.cautions))


def _surveyed(recipe: Recipe, stream: Stream) -> Surveyed:
    folds = _folds(recipe.risk)
    assert folds is not None
    return surveyed(recipe, stream, folds, _sums_columns(recipe))


def _sums_columns(recipe: Recipe) -> bool:
    return isinstance(recipe.family, SumsColumns) and recipe.family.sums_columns()


def _despite_targets(recipe: Recipe, stream: Stream, rows: Surveyed) -> Summed:
    whole = cache(partial(_summed, recipe, stream, rows))
    if rows.is_whole or rows.loss.classes or rows.loss.robust:
        return whole()
    if not (ranges := rows.found.usual_ranges()):
        return whole()

    def within(gross: Gross) -> Summed:
        kept = stream.changed(partial(capped_targets, gross.ranges))
        return _summed(recipe, kept, _surveyed(recipe, kept))

    capped = within(gross := Gross.among(stream, ranges))
    if not (left := gross.unexplained(capped.fit()[0], lambda: whole().fit()[0], rows.raw)):
        return whole()
    gross = replace(gross, ranges=left)
    if len(capped.chosen.selected.choice.curve) == 1:
        return whole().noting(cautions=gross.cautions(capped=False))
    capped = capped if left == ranges else within(gross)
    return capped.noting(gross=gross, cautions=gross.cautions(capped=True))


def _summed(recipe: Recipe, stream: Stream, rows: Surveyed) -> Summed:
    """The sums of the rows as they are."""
    family, criterion = recipe.family, criterion_of(recipe.risk)
    if rows.expands:
        assert isinstance(family, Expandable)
        if rows.is_whole:
            return Summed(recipe, rows)
        if rows.loss.learns:
            rows = replace(rows, loss=rows.tried(recipe).sample.loss)
        expansion = family.expansion(rows.drawn, rows.pilot, Selection(criterion or PILOT_RISK))
        # Moving rows have a cell of half the size for each fold about each split's fit. Those of
        # the last pass, of this one and of the chunks being merged are held about six times over.
        _require_room(rows, expansion.size, _COPIES + 3 * rows.dealer.folds.folds)
        return settled(Summed(recipe, rows), expansion, stream)
    assert isinstance(family, Summable)
    summing, plain = family.summing(rows.drawn, Selection(criterion or "auto")), rows.found.plain
    _require_room(rows, summing.size)
    if not (cells := plain and _sums_columns(recipe) and plain.encoded(rows.encoder)):
        deal = partial(rows.dealer.cells, summing.add_up, summing.size, rows.encoder)
        cells = stream.total(deal) or Cells()
    (found := Summed(recipe, rows, summing.path, cells)).check(cells)
    return found


def _require_room(rows: Surveyed, size: int, copies: int = _COPIES) -> None:
    folds = rows.dealer.folds.folds
    require_memory(
        copies * folds * size,
        f"Keeping {size:,} sums for each of {folds} folds",
        "Use fewer columns, levels or folds.",
    )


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
