"""Streams whose chunks are worked on by Dask, which also redoes the work of a lost worker."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from tikhon.data import targets
from tikhon.data.cells import Reading
from tikhon.data.census import Census, read_column, settle_frame
from tikhon.data.dates import are_compact, compact_days
from tikhon.data.partitions import CHANGED, NO_ORDER, is_dask_frame, partitions
from tikhon.data.table import (
    Table,
    Text,
    as_table,
    column_names,
    counted,
    is_frame,
    spread,
    text_column,
)
from tikhon.errors import InputError, warn_of_data
from tikhon.fitting import Dataset, Recipe
from tikhon.inference.drift import Counts, Expectation
from tikhon.inference.fitted import Fitted
from tikhon.numerics.threads import row_blocks
from tikhon.plain import IntArray, Rows
from tikhon.streaming.fit import obstacle, summed
from tikhon.streaming.stream import (
    Chunk,
    Classes,
    Stream,
    class_codes,
    merged,
    multiples,
    observations,
    total_of,
)

S = TypeVar("S")

_MERGED_AT_ONCE = 4
_CHUNK_VALUES = 2**23
_MOST_LABELS = 1000
# As ``fit`` calls the fields of a dataset.
_ROLES = "y", "sample_weight", "groups", "time", "offset", "counts", "trials"
_APART = (
    f"These predictions stay with their rows only if both are computed together: {NO_ORDER}. Use "
    "frame.assign(prediction=model.predict(X)), or call .persist() on the frame first."
)


class DaskStream(Stream):
    """``parts`` are Dask's delayed lists of datasets, with ``counts`` observations each."""

    def __init__(
        self, parts: Sequence[Any], counts: Sequence[int], classes: Classes, counted: bool
    ) -> None:
        super().__init__(classes, counted)
        self.parts, self.firsts = parts, [0, *accumulate(counts)][:-1]

    def total(self, function: Callable[[Chunk], S]) -> S | None:
        from dask import delayed

        shared = delayed(function, traverse=False)
        totals = [
            delayed(total_of)(shared, part, first)
            for part, first in zip(self.parts, self.firsts, strict=True)
        ]
        # A fixed tree gives the same rounding whichever workers do the work.
        while len(totals) > 1:
            starts = range(0, len(totals), _MERGED_AT_ONCE)
            totals = [delayed(merged)(*totals[k : k + _MERGED_AT_ONCE]) for k in starts]
        return totals[0].compute() if totals else None


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Have Dask compute on the cluster whose scheduler is at this address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A cluster needs Dask. Install it: pip install 'tikhon[dask]'") from error
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}. {error}") from error
    with client:
        yield


def fit_collections(recipe: Recipe, data: Dataset) -> Fitted:
    """Fit to a Dask collection. What goes with its rows may be in Dask or in memory."""
    from dask import compute, delayed

    _refuse(obstacle(recipe, data.offset))
    if data.y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    x, *values = vars(data).values()
    given = dict(zip(_ROLES, values, strict=True))
    rows = partitions(x, **given)
    columns = {
        name: rows.columns.get(name, [one] * len(rows.blocks)) for name, one in given.items()
    }
    sizes = [columns[name] for name in ("sample_weight", "counts", "trials")]
    textual, numeric = _textual(x), _numeric(x)
    counts, texts, compact, labels = compute(
        list(map(delayed(observations), rows.lengths, *sizes)),
        [delayed(_texts)(block, textual) for block in rows.blocks if textual],
        [delayed(_compact)(block, numeric) for block in rows.blocks if numeric],
        list(map(delayed(_labels), columns["y"], *sizes)) if recipe.classify else [],
    )
    classes = _labels(np.concatenate(seen)) if (seen := list(filter(len, labels))) else None
    _refuse(obstacle(recipe, data.offset, 0 if classes is None else len(classes)))
    readings = delayed(_readings(x, texts) | _dates(compact), traverse=False)
    parts = [
        delayed(_datasets)(readings, classes, rows.shuffled, *each)
        for each in zip(counts, rows.blocks, *columns.values(), strict=True)
    ]
    return summed(recipe, DaskStream(parts, counts, classes, data.counts is not None)).best_fit()


def _refuse(reason: str | None) -> None:
    if reason:
        raise InputError(
            f"{reason} To fit in memory, call .compute() on the whole table first, and take X and "
            "y from the result."
        )


def _labels(y: Any, *sizes: Any) -> Any:
    """Those of the rows that are not deleted, or enough of them to show that they are too many."""
    if not len(y):
        return y
    labels, codes = targets.labels("y", y, len(y))
    return labels[np.unique(codes[multiples(len(y), *sizes) > 0])][:_MOST_LABELS]


def predict_collection(fitted: Fitted, x: Any) -> Any:
    """Predictions that are made only when they are computed, as a Dask array.

    A frame with no set order gets a series or frame, which Dask can keep beside its rows.
    """
    import dask.array
    from dask import compute, delayed

    none, rows = _no_predictions(fitted), partitions(x)
    shared, lengths = delayed(fitted, traverse=False), rows.lengths
    if not all(isinstance(length, int) for length in lengths):
        # The pass that counts the rows also looks for drift.
        counts = compute(*(delayed(_count)(shared, block) for block in rows.blocks))
        lengths = [one.rows for one in counts]
        warn_of_data(Expectation.of(fitted).drift(reduce(Counts.plus, counts)))
    if rows.shuffled:
        warn_of_data([_APART])
        if is_dask_frame(x):
            return x.map_partitions(_predict_beside, shared, meta=_indexed(none, x._meta.index))
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                delayed(_predict)(shared, block), (length, *none.shape[1:]), none.dtype
            )
            for block, length in zip(rows.blocks, lengths, strict=True)
        ]
    )


def predictions_beside(fitted: Fitted, x: Any, y: Any, weights: Any) -> list[Any]:
    """The predictions, y and any weights, in memory and in one order."""
    from dask import compute, delayed

    rows, shared = partitions(x, y=y, sample_weight=weights), delayed(fitted, traverse=False)
    predictions = [delayed(_predict)(shared, block) for block in rows.blocks]
    joined = [
        np.concatenate([part for part in parts if len(part)])
        for parts in compute(predictions, *rows.columns.values())
    ]
    return joined if "sample_weight" in rows.columns else [*joined, None]


def _count(fitted: Fitted, block: Any) -> Counts:
    baseline = Expectation.of(fitted)
    return baseline.count(as_table(block)) if len(block) else baseline.nothing


def _predict(fitted: Fitted, block: Any) -> Any:
    if not len(block):
        return _no_predictions(fitted)
    return fitted.predictions(fitted.link(as_table(block)))


def _predict_beside(block: Any, fitted: Fitted) -> Any:
    return _indexed(_predict(fitted, block), block.index)


def _indexed(values: Any, index: Any) -> Any:
    import pandas as pd

    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)


def _no_predictions(fitted: Fitted) -> Any:
    """An empty array of the predictions' type and shape."""
    link = fitted.model.predict(fitted.support.lowest[None])
    return fitted.predictions(link)[:0]


def _textual(x: Any) -> list[int]:
    """The columns whose type does not say what they hold."""
    dtypes = x.dtypes if is_dask_frame(x) and x.ndim == 2 else [x.dtype]
    textual = [j for j, dtype in enumerate(dtypes) if dtype.kind not in "biufcmM"]
    if textual and not is_dask_frame(x):
        raise InputError("A Dask array must hold numbers. For text, use a Dask frame.")
    return textual


def _numeric(x: Any) -> list[int]:
    """The named columns of numbers, any of which may hold dates such as 20221231."""
    if not (is_dask_frame(x) and x.ndim == 2) or column_names(x.columns.tolist()) is None:
        return []
    return [j for j, dtype in enumerate(x.dtypes) if dtype.kind in "iuf"]


def _compact(block: Any, columns: list[int]) -> dict[int, bool]:
    """Of the columns that have values in a partition, whether all of those could be dates."""
    found = dict.fromkeys(columns, False) if len(block) else {}
    # The first row tells for most columns.
    for j, first in zip(found.copy(), as_table(block.iloc[:1, columns]).values.T, strict=False):
        if are_compact(first):
            values = as_table(block.iloc[:, [j]]).values[:, 0]
            found[j] = are_compact(values)
            if np.isnan(values).all():
                del found[j]
    return found


def _dates(compact: Sequence[dict[int, bool]]) -> dict[int, Reading]:
    seen = sorted({j for found in compact for j in found})
    return {j: Reading("date") for j in seen if all(found.get(j, True) for found in compact)}


def _texts(block: Any, textual: list[int]) -> dict[int, tuple[Census | None, bool]]:
    """Each column's census, or None for a category, and whether the partition has it as text."""
    if not len(block):
        return {}
    table, texts = as_table(block.iloc[:, textual] if is_frame(block) else block), {}
    for k, j in enumerate(textual):
        if (text := table.texts.get(k)) is None:
            codes, labels = text_column(table.values[:, k].tolist())
            text = counted(labels, codes)
        texts[j] = None if text.declared else Census.of(text.labels, text.repeats), k in table.texts
    return texts


def _readings(x: Any, texts: Sequence[dict[int, tuple[Census | None, bool]]]) -> dict[int, Reading]:
    """What each text column holds, by all partitions, so that all are read alike."""
    readings, censuses = {}, {}
    for j in _textual(x):
        found = [one[j] for one in texts if j in one]
        parts = [census for census, _ in found if census]
        if len(parts) < len(found):
            readings[j] = Reading("category")
        elif any(is_text for _, is_text in found):
            censuses[j] = reduce(Census.joined, parts, Census())
    return readings | settle_frame(censuses, list(map(str, x.columns)) if is_frame(x) else ["x0"])


def _datasets(
    readings: dict[int, Reading], classes: Classes, shuffled: bool, count: int, x: Any, *given: Any
) -> Iterable[Dataset]:
    """``given`` are the fields of a dataset, from y on."""
    whole = Dataset(x, *(np.full(len(x), one) if np.isscalar(one) else one for one in given))
    if observations(len(x), whole.weights, whole.counts, whole.trials) != count:
        raise InputError(CHANGED)
    if not len(x):
        return []
    _, y, *roles = vars(whole).values()
    columns = [y if classes is None else class_codes(classes, y), *roles]
    table = _read(as_table(x), readings)
    blocks: Sequence[Rows] = row_blocks(len(table), table.values.shape[1], _CHUNK_VALUES)
    if shuffled:
        order = _order_of_contents(x, columns)
        blocks = [order[rows] for rows in blocks]
    return [
        Dataset(table.take(rows), *(None if one is None else one[rows] for one in columns))
        for rows in blocks
    ]


def _order_of_contents(x: Any, columns: Sequence[Any]) -> IntArray:
    """An order that no shuffle changes, so that a row is in one fold in every pass and fit."""
    import pandas as pd

    frames = (pd.DataFrame(one) for one in (x, *columns) if one is not None)
    return np.lexsort([pd.util.hash_pandas_object(one, index=False) for one in frames])


def _read(table: Table, readings: dict[int, Reading]) -> Table:
    """The table with its text read, so that the only text left is in categories."""
    if not readings:
        return table
    values, texts = table.values.copy(order="K"), {}
    for j, reading in readings.items():
        codes, labels = values[:, j], table.texts[j].labels if j in table.texts else None
        if reading.kind == "category":
            if labels is None:
                values[:, j], labels = text_column(codes.tolist())
            texts[j] = Text(labels, declared=True, order=table.texts.get(j, Text(())).order)
        elif labels is not None:
            name = table.names[j] if table.names else f"x{j}"
            values[:, j] = spread(read_column(name, labels, reading), codes)
        elif reading.kind == "date":
            values[:, j] = compact_days(codes)
    dates = table.dates | {j for j, reading in readings.items() if reading.kind == "date"}
    return Table(values, table.names, texts, dates, table.readings | readings)
