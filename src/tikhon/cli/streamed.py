"""``tikhon fit`` on a table that is never held whole."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tikhon.cli.training import (
    PERHAPS_CODES,
    ROLES,
    Plan,
    Training,
    note_lone_codes,
    read_target,
    with_alike_levels,
)
from tikhon.data.table import Table, stack
from tikhon.errors import InputError, require_memory
from tikhon.fitting import Dataset, Recipe
from tikhon.inference.fitted import Fitted
from tikhon.io.tables import Source
from tikhon.streaming.assessment import assess_summed
from tikhon.streaming.cluster import DaskStream, connected
from tikhon.streaming.fit import obstacle, summed
from tikhon.streaming.stream import Classes, LocalStream, Stream, class_codes, observations
from tikhon.streaming.summed import Summed
from tikhon.streaming.surveyed import Surveyed
from tikhon.studies.assessed import Assessment

LARGE = 2**26
"""A table of more cells is streamed if it can be."""

# Each row costs an additive model the square of its columns, many times over.
_MOST_CURVES = 120
# Reading, encoding and a held-out split each copy the table.
_COPIES = 4
_TARGET_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Streamed(Training):
    """``dataset`` holds only the drawn rows. ``model`` names what was summed."""

    summed: Summed
    model: str

    def fit(self, recipe: Recipe) -> Fitted:
        return self.summed.noting(recipe=recipe).fit()[0]

    def assess(self, recipe: Recipe) -> Assessment:
        """Its rows are numbered as those of the ``dataset``."""
        found, folds = assess_summed(self.summed.noting(recipe=recipe)), []
        for fold in found.outcomes:
            rows = self.summed.rows.enriched.raw.numbers.searchsorted(fold.predicted.rows)
            folds.append(fold._replace(predicted=fold.predicted._replace(rows=rows)))
        return replace(found, outcomes=folds)


def refuse_too_large(source: Source, columns: int, reason: str | None) -> None:
    """Refuse a table that does not fit in memory, if there is a ``reason`` why it can't stream."""
    if reason:
        require_memory(_COPIES * source.cells(columns), f"Fitting to all of {source.label}", reason)


def fits_in_memory(source: Source, columns: int) -> bool:
    try:
        refuse_too_large(source, columns, "It does not.")
    except InputError:
        return False
    return True


def read_streamed(
    source: Source,
    plan: Plan,
    recipes: Callable[[bool], dict[str, Recipe]],
    wanted: bool | None,
    scheduler: str | None,
) -> Streamed | None:
    """The table's sums, or None if it is to be read whole. ``wanted`` is None to go by its size.

    ``recipes(classify)`` are the models to pick from, by name.
    """
    if scheduler is not None and wanted is False:
        raise InputError("--scheduler streams the table, so it can't go with --no-stream.")
    forced, columns = wanted or scheduler is not None, len(plan.readings)
    large = source.cells(columns) > LARGE
    # Streaming repeats each counted row, which takes longer than a fit in memory.
    large = not fits_in_memory(source, plan.predictors) or (large and "counts" not in plan.where)
    if wanted is False or not (forced or large):
        return None
    named, classes = recipes(bool(plan.classify)), None
    if not (reason := _obstacle(plan, next(iter(named.values())))):
        named = recipes((classes := _classes(source, plan)) is not None)
        reason = _obstacle(plan, next(iter(named.values())), 0 if classes is None else len(classes))
    if reason:
        if forced:
            raise InputError(f"{source.label} can't be streamed. {reason}")
        refuse_too_large(source, columns, reason)
        return None
    with ExitStack() as cluster:
        stream: Stream = LocalStream(
            partial(_datasets, source, plan, classes), classes, "counts" in plan.where
        )
        if scheduler is not None:
            pieces = source.pieces(columns)
            cluster.enter_context(connected(scheduler))
            stream = _spread(source, plan, classes, pieces)
        rivals = partial(_rivals, named) if len(named) > 1 else None
        sums = summed(next(iter(named.values())), stream, rivals)
    if sums.needs_rows:
        source.note(f"{source.label} has so few rows that it was fitted in memory.")
        return None
    return _streamed(source, plan, sums, named)


def _streamed(source: Source, plan: Plan, sums: Summed, named: dict[str, Recipe]) -> Streamed:
    (drawn, _, shares), count = sums.rows.enriched, sums.drawn.count
    with_alike_levels(source, drawn.table, merge=False)
    note_lone_codes(source, drawn.table)
    source.note(
        f"Streamed {count:,} rows. Plots and prediction intervals use {len(sums.rows.raw):,}."
    )
    model = next(name for name, recipe in named.items() if recipe is sums.recipe)
    if len(named) > 1:
        source.note(f"Of the models that stream, {model} did best on those. --model picks another.")
    dataset = sums.rows.dataset(replace(drawn, weights=drawn.weights * shares))
    dataset = replace(dataset, groups=None, time=None, counts=None)
    return Streamed(dataset, sums.recipe.classify, plan.names, sums, model)


def _rivals(named: dict[str, Recipe], rows: Surveyed) -> list[Recipe]:
    sample = rows.drawn.sample
    curves = sample.groups is None and sample.layout.width <= _MOST_CURVES
    return [recipe for name, recipe in named.items() if curves or name != "additive"]


def _obstacle(plan: Plan, recipe: Recipe, classes: int = 2) -> str | None:
    if recipe.risk == 2:
        return "Two folds leave none to measure the held-out error on. Use --risk 3 or more."
    if len(plan.groups) > 1:
        return "Several --group columns need all rows at once. Give only the outermost."
    if plan.groups and "time" in plan.where:
        return "Streamed folds go by --group or by --time. Leave one of them out."
    if plan.groups and recipe.family.models_groups:
        return "An intercept for each --group needs all rows at once. Use --model ridge or lasso."
    if plan.ignore_case:
        return "--ignore-case needs all rows at once. Leave it out."
    return obstacle(recipe, plan.where.get("offset"), classes)


def _classes(source: Source, plan: Plan) -> Classes:
    """The target's classes, if it has any: all of them, unless they are too many to stream."""
    if plan.classify is False and plan.target_reading.kind == "number":
        return None
    if not len(table := _varied_targets(source, plan)):
        return None
    y, classify = read_target(source, table, 0, plan.classify, len(table))
    return np.unique(y) if classify else None


def _varied_targets(source: Source, plan: Plan) -> Table:
    """Enough of the target to tell numbers from classes, even if the rows are sorted by it."""
    column, kept = list(plan.readings)[plan.where["target"]], list[Table]()
    for table in source.chunks({column: plan.target_reading}):
        known = np.flatnonzero(~np.isnan(table.values[:, 0]))
        firsts = np.unique(table.values[known, 0], return_index=True)[1]
        rows = known[firsts[: PERHAPS_CODES + 1]]
        kept = [stack([*kept, table.take(np.union1d(rows, known[:_TARGET_ROWS]))])]
        if len(np.unique(kept[0].values)) > PERHAPS_CODES:
            break
    return kept[0] if kept else Table(np.empty((0, 1)))


def _datasets(source: Source, plan: Plan, classes: Classes) -> Iterator[Dataset]:
    counts: Counter[str] = Counter()
    for table in source.chunks(plan.readings):
        yield _dataset(plan, classes, table, counts)
    plan.note_dropped(source, counts)


def _dataset(plan: Plan, classes: Classes, table: Table, counts: Counter[str]) -> Dataset:
    table = plan.complete_rows(table, counts)
    target, weights, groups, *others = (
        table.values[:, plan.where[option]] if option in plan.where else None
        for option in ("target", *ROLES)
    )
    # Each chunk numbers its labels for itself, so only their text tells them apart.
    if groups is not None:
        groups = table.cells(plan.where["group"])
    if classes is not None:
        target = class_codes(classes, table.cells(plan.where["target"]))
    return Dataset(plan.features(table), target, weights, groups, *others)


def _spread(source: Source, plan: Plan, classes: Classes, pieces: list[Source]) -> Stream:
    """Workers read the pieces themselves: first the few columns that tell which rows count."""
    from dask import compute, delayed

    shared, lazy = delayed(plan, traverse=False), [delayed(one, traverse=False) for one in pieces]
    found = compute(*(delayed(_count)(piece, shared) for piece in lazy))
    plan.note_dropped(source, sum((counts for _, counts in found), Counter[str]()))
    parts = [delayed(_read)(piece, shared, classes) for piece in lazy]
    return DaskStream(parts, [rows for rows, _ in found], classes, "counts" in plan.where)


def _count(piece: Source, plan: Plan) -> tuple[int, Counter[str]]:
    counts: Counter[str] = Counter()
    parts = _read(piece, plan.without_predictors(), None, counts)
    sizes = (observations(len(one.table), one.weights, one.counts, one.trials) for one in parts)
    return sum(sizes), counts


def _read(
    piece: Source, plan: Plan, classes: Classes, counts: Counter[str] | None = None
) -> list[Dataset]:
    counts = Counter() if counts is None else counts
    return [_dataset(plan, classes, table, counts) for table in piece.chunks(plan.readings)]
