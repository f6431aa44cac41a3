"""``tikhon fit`` on a table that is never held whole."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from tikhon.cli.training import (
    PERHAPS_CODES,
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
from tikhon.streaming.fit import Summed, obstacle, summed
from tikhon.streaming.stream import LocalStream, Stream, rows_of_weight
from tikhon.studies.assessed import Assessment

LARGE = 2**26
"""A table of more cells is streamed if it can be."""

# Reading, encoding and a held-out split each copy the table.
_COPIES = 4
_TARGET_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Streamed(Training):
    """``dataset`` holds only the drawn rows."""

    summed: Summed

    def fit(self, recipe: Recipe) -> Fitted:
        return self.summed.fit()[0]

    def assess(self, recipe: Recipe) -> Assessment:
        return assess_summed(self.summed)


def refuse_too_large(source: Source, columns: int, reason: str | None) -> None:
    """Refuse a table that does not fit in memory, if there is a ``reason`` why it can't stream."""
    if reason:
        require_memory(_COPIES * source.cells(columns), f"Fitting to all of {source.label}", reason)


def read_streamed(
    source: Source, plan: Plan, recipe: Recipe, wanted: bool | None, scheduler: str | None
) -> Streamed | None:
    """The table's sums, or None if it is to be read whole. ``wanted`` is None to go by its size."""
    if scheduler is not None and wanted is False:
        raise InputError("--scheduler streams the table, so it can't go with --no-stream.")
    forced, cells = wanted or scheduler is not None, source.cells(len(plan.readings))
    if wanted is False or not (forced or cells > LARGE):
        return None
    if reason := obstacle(recipe, *map(plan.where.get, ("offset", "counts"))) or _obstacle(
        source, plan, recipe
    ):
        if forced:
            raise InputError(f"{source.label} can't be streamed. {reason}")
        refuse_too_large(source, len(plan.readings), reason)
        return None
    with ExitStack() as cluster:
        stream: Stream = LocalStream(partial(_datasets, source, plan))
        if scheduler is not None:
            pieces = source.pieces(len(plan.readings))
            cluster.enter_context(connected(scheduler))
            stream = _spread(source, plan, pieces)
        sums = summed(recipe, stream)
    if sums.needs_rows:
        return None
    drawn = sums.raw
    with_alike_levels(source, drawn.table, merge=False)
    note_lone_codes(source, drawn.table)
    source.note(f"Streamed {sums.drawn.count:,} rows. Plots and intervals use {len(drawn):,}.")
    return Streamed(Dataset(drawn.table, drawn.y, drawn.weights), False, plan.names, sums)


def _obstacle(source: Source, plan: Plan, recipe: Recipe) -> str | None:
    if recipe.risk == 2:
        return "Two folds leave none to measure the held-out error on. Use --risk 3 or more."
    if len(plan.groups) > 1:
        return "Several --group columns need all rows at once. Give only the outermost."
    if plan.ignore_case:
        return "--ignore-case needs all rows at once. Leave it out."
    if plan.classify is not False or plan.target_reading.kind != "number":
        table = _varied_targets(source, plan)
        if len(table) and read_target(source, table, 0, plan.classify, len(table))[1]:
            name = plan.names["target"]
            return f"{name!r} holds classes, and only numbers stream. If it is one: --task number."
    return None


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


def _datasets(source: Source, plan: Plan) -> Iterator[Dataset]:
    counts: Counter[str] = Counter()
    for table in source.chunks(plan.readings):
        yield _dataset(plan, table, counts)
    plan.note_dropped(source, counts)


def _dataset(plan: Plan, table: Table, counts: Counter[str]) -> Dataset:
    table = plan.complete_rows(table, counts)
    target, weights, groups, time = (
        table.values[:, plan.where[option]] if option in plan.where else None
        for option in ("target", "weights", "group", "time")
    )
    if groups is not None:
        # Each chunk numbers the groups for itself, so only their labels tell them apart.
        groups = np.array(table.texts[plan.where["group"]].labels)[groups.astype(np.intp)]
    return Dataset(plan.features(table), target, weights, groups, time)


def _spread(source: Source, plan: Plan, pieces: list[Source]) -> Stream:
    """Workers read the pieces themselves: first the few columns that tell which rows count."""
    from dask import compute, delayed

    shared, lazy = delayed(plan, traverse=False), [delayed(one, traverse=False) for one in pieces]
    found = compute(*(delayed(_count)(piece, shared) for piece in lazy))
    plan.note_dropped(source, sum((counts for _, counts in found), Counter[str]()))
    return DaskStream(
        [delayed(_read)(piece, shared) for piece in lazy], [rows for rows, _ in found]
    )


def _count(piece: Source, plan: Plan) -> tuple[int, Counter[str]]:
    counts: Counter[str] = Counter()
    parts = _read(piece, plan.without_predictors(), counts)
    return sum(rows_of_weight(part.weights, len(part.table)) for part in parts), counts


def _read(piece: Source, plan: Plan, counts: Counter[str] | None = None) -> list[Dataset]:
    counts = Counter() if counts is None else counts
    return [_dataset(plan, table, counts) for table in piece.chunks(plan.readings)]
