"""Streams whose chunks are worked on by Dask, which also redoes the work of a lost worker."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from tikhon.data.cells import Reading, read_column, settle
from tikhon.data.table import Table, Text, as_table, is_frame, spread, text_column
from tikhon.errors import InputError
from tikhon.fitting import Dataset, Recipe
from tikhon.inference.fitted import Fitted
from tikhon.numerics.threads import row_blocks
from tikhon.streaming.fit import obstacle, summed
from tikhon.streaming.stream import Chunk, Stream, merged, rows_of_weight, total_of

S = TypeVar("S")

_MERGED_AT_ONCE = 4
_HEAD_ROWS = 10_000
_CHUNK_VALUES = 2**23


class DaskStream(Stream):
    """``parts`` are Dask's delayed lists of datasets, with ``counts`` rows of nonzero weight."""

    def __init__(self, parts: Sequence[Any], counts: Sequence[int]) -> None:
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
    """Fit to a Dask array or frame. What goes with its rows may be in Dask or in memory."""
    from dask import compute, delayed

    if reason := obstacle(recipe, data.offset, data.counts):
        raise InputError(f"{reason} To fit in memory, call .compute() on X and y first.")
    if data.y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    blocks, lengths = _blocks(data.table)
    given = {"y": data.y, "sample_weight": data.weights, "groups": data.groups, "time": data.time}
    y, weights, groups, time = (_cut(name, values, lengths) for name, values in given.items())
    counts = compute(*map(delayed(rows_of_weight), weights, lengths))
    readings = delayed(_readings(data.table), traverse=False)
    parts = [
        delayed(_datasets)(readings, *each)
        for each in zip(blocks, y, weights, groups, time, strict=True)
    ]
    return summed(recipe, DaskStream(parts, counts)).best_fit()


def predict_collection(fitted: Fitted, x: Any) -> Any:
    """A Dask array of predictions, which are made only when it is computed."""
    import dask.array
    from dask import delayed

    none = _no_predictions(fitted)
    blocks, lengths = _blocks(x)
    shared = delayed(fitted, traverse=False)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                delayed(_predict)(shared, block), (length, *none.shape[1:]), none.dtype
            )
            for block, length in zip(blocks, lengths, strict=True)
        ]
    )


def _predict(fitted: Fitted, block: Any) -> Any:
    if not len(block):
        return _no_predictions(fitted)
    return fitted.predictions(fitted.link(as_table(block)))


def _no_predictions(fitted: Fitted) -> Any:
    """An empty array of the predictions' type and shape."""
    link = fitted.model.predict(fitted.support.lowest[None])
    return fitted.predictions(link)[:0]


def _blocks(collection: Any) -> tuple[list[Any], list[int]]:
    """A collection as delayed runs of whole rows, and their lengths."""
    from dask import array, compute, delayed

    if not isinstance(collection, array.Array):
        blocks = collection.to_delayed()
    else:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        blocks = collection.to_delayed().ravel().tolist()
        if not np.isnan(collection.shape[0]):
            return blocks, list(collection.chunks[0])
    return blocks, list(compute(*map(delayed(len), blocks)))


def _cut(name: str, values: Any, lengths: list[int]) -> list[Any]:
    """Values in runs of these lengths. They go with X's rows by position, as everywhere."""
    from dask import delayed

    if values is None or np.isscalar(values):
        return [None] * len(lengths)
    if hasattr(values, "to_delayed"):
        blocks, own = _blocks(values)
    else:
        blocks, own = [_array(values)], [len(values)]
    if sum(own) != sum(lengths):
        raise InputError(
            f"{name} needs one value for each of the {sum(lengths)} rows of X, not {sum(own)}."
        )
    starts, runs = np.cumsum([0, *own]), []
    for stop, length in zip(accumulate(lengths), lengths, strict=True):
        start = stop - length
        overlapping = np.flatnonzero((starts[:-1] < stop) & (starts[1:] > start)).tolist()
        pieces = [
            _rows(blocks[k], int(max(start - starts[k], 0)), int(stop - starts[k]))
            for k in overlapping
        ]
        runs.append(delayed(np.concatenate)(pieces) if pieces else np.empty(0))
    return runs


def _rows(block: Any, start: int, stop: int) -> Any:
    from dask import delayed

    return (block if isinstance(block, np.ndarray) else delayed(_array)(block))[start:stop]


def _array(values: Any) -> Any:
    if getattr(getattr(values, "dtype", None), "tz", None):
        values = values.astype("datetime64[us, UTC]").to_numpy("datetime64[us]")
    array = np.asarray(values)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _readings(x: Any) -> dict[int, Reading]:
    """What each text column holds, by its first cells, so that all partitions are read alike."""
    kinds = [dtype.kind for dtype in x.dtypes] if is_frame(x) else [x.dtype.kind] * x.shape[-1]
    if not (textual := [j for j, kind in enumerate(kinds) if kind not in "biufcmM"]):
        return {}
    if not is_frame(x):
        raise InputError("A Dask array must hold numbers. For text, use a Dask frame.")
    head, readings = as_table(x.partitions[0].compute().head(_HEAD_ROWS)), {}
    for j in textual:
        text = head.texts.get(j)
        if np.isnan(head.values[:, j]).all() or (text and text.declared):
            readings[j] = Reading("category")
        elif text:
            readings[j] = settle(text.labels, name=str(x.columns[j]))
    return readings


def _datasets(readings: dict[int, Reading], x: Any, *columns: Any) -> Iterable[Dataset]:
    if not len(x):
        return []
    table = _read(as_table(x), readings)
    return [
        Dataset(table.take(rows), *(None if one is None else one[rows] for one in columns))
        for rows in row_blocks(len(table), table.values.shape[1], _CHUNK_VALUES)
    ]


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
            texts[j] = Text(labels, declared=True)
        elif labels is not None:
            name = table.names[j] if table.names else f"x{j}"
            values[:, j] = spread(read_column(name, labels, reading), codes)
    dates = table.dates | {j for j, reading in readings.items() if reading.kind == "date"}
    return Table(values, table.names, texts, dates, readings)
