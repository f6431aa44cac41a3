"""A table that comes in chunks."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from tikhon.data import targets
from tikhon.data.groupings import several_columns
from tikhon.data.table import Table, as_table, stack
from tikhon.errors import InputError
from tikhon.fitting import Dataset
from tikhon.numerics.threads import map_ahead, single_threaded
from tikhon.plain import FloatArray, IntArray, Rows
from tikhon.risk.hashed import group_keys, refuse_both

S = TypeVar("S")
Classes = np.ndarray[Any, Any] | None

progress = logging.getLogger("tikhon")

# Time grows with the counts' total, so their mean is bounded, unless they are soon gone through.
_MOST_COUNT, _FEW_OBSERVATIONS = 1000, 10**8
_REPEATED_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Chunk:
    """Checked rows of nonzero weight. ``numbers`` count such rows from the table's start.

    ``groups`` are keys, and ``time`` is in numbers or days: both mean the same in every chunk.
    ``y`` holds the codes of any classes, or shares of the ``trials``, which the weights count.
    """

    table: Table
    y: FloatArray
    weights: FloatArray
    numbers: IntArray
    groups: IntArray | None
    time: FloatArray | None
    offset: FloatArray | None = None
    trials: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def with_offset(self, links: FloatArray) -> FloatArray:
        return links if self.offset is None else links + self.offset

    def take(self, rows: Rows) -> "Chunk":
        table, *arrays = vars(self).values()
        return Chunk(table.take(rows), *(None if one is None else one[rows] for one in arrays))  # type: ignore[arg-type]


def joined(chunks: Sequence[Chunk]) -> Chunk:
    tables, *arrays = zip(*(vars(chunk).values() for chunk in chunks), strict=True)
    columns = (None if parts[0] is None else np.concatenate(parts) for parts in arrays)
    return Chunk(stack(tables), *columns)  # type: ignore[arg-type]


class Stream(ABC):
    """Rows that can be gone through any number of times, always in the same order.

    Its targets are the codes of any ``classes``. If it is ``counted``, rows come with counts.
    """

    def __init__(self, classes: Classes = None, counted: bool = False) -> None:
        self.classes, self.counted = classes, counted

    @abstractmethod
    def total(self, function: Callable[[Chunk], S]) -> S | None:
        """The function's results for all chunks, merged with ``+``. None if there is no row."""

    def changed(self, change: Callable[[Chunk], Chunk]) -> "Stream":
        return _Changed(self, change)


class _Changed(Stream):
    def __init__(self, stream: Stream, change: Callable[[Chunk], Chunk]) -> None:
        super().__init__(stream.classes, stream.counted)
        self.stream, self.change = stream, change

    def total(self, function: Callable[[Chunk], S]) -> S | None:
        return self.stream.total(partial(_composed, function, self.change))


def _composed(function: Callable[[Chunk], S], change: Callable[[Chunk], Chunk], chunk: Chunk) -> S:
    return function(change(chunk))


class LocalStream(Stream):
    """Chunks that this process reads. The next is read while other threads work on the last."""

    def __init__(
        self, read: Callable[[], Iterator[Dataset]], classes: Classes = None, counted: bool = False
    ) -> None:
        super().__init__(classes, counted)
        self.read = read

    def total(self, function: Callable[[Chunk], S]) -> S | None:
        with single_threaded() as threads:
            return reduce(merged, map_ahead(function, _chunks(self.read(), 0), threads), None)


def total_of(function: Callable[[Chunk], S], parts: Iterable[Dataset], first: int) -> S | None:
    """``Stream.total`` over some consecutive parts, which begin with row number ``first``."""
    return reduce(merged, map(function, _chunks(parts, first)), None)


def _chunks(parts: Iterable[Dataset], first: int) -> Iterator[Chunk]:
    for part in parts:
        if count := observations(len(part.table), part.weights, part.counts, part.trials):
            yield from _repeated(*_checked(part), first)
            first += count
            progress.info("Read %s rows", f"{first:,}")


def _repeated(chunk: Chunk, counts: IntArray | None, first: int) -> Iterator[Chunk]:
    """The rows as often as their counts say, so that their observations go to separate folds."""
    if counts is None:
        yield replace(chunk, numbers=first + np.arange(len(chunk)))
        return
    ends = np.cumsum(counts)
    if ends[-1] > max(_MOST_COUNT * len(counts), _FEW_OBSERVATIONS):
        raise InputError(
            f"A streamed fit repeats each row by its count, and {len(counts):,} rows here count "
            f"{ends[-1]:,}. Fit the table in memory, or give the counts as weights."
        )
    height = max(len(counts), _REPEATED_VALUES // chunk.table.values.shape[1])
    for start in range(0, ends[-1], height):
        numbers = np.arange(start, min(start + height, ends[-1]))
        yield replace(chunk.take(ends.searchsorted(numbers, "right")), numbers=first + numbers)


def merged(*totals: Any) -> Any:
    known = [total for total in totals if total is not None]
    return sum(known[1:], known[0]) if known else None


def observations(rows: int, weights: Any, counts: Any = None, trials: Any = None) -> int:
    return rows and int(multiples(rows, weights, counts, trials).sum())


def multiples(rows: int, weights: Any = None, counts: Any = None, trials: Any = None) -> IntArray:
    """How many observations each row is. A weight of zero deletes it, and so do no trials."""
    each = 1 if counts is None else targets.counts(counts, rows)
    return np.where(_weights(weights, trials, rows) > 0, each, 0)


def class_codes(classes: np.ndarray[Any, Any], y: Any) -> FloatArray:
    """Each label's place among the ``classes``. Only a deleted row's can be another."""
    labels, codes = targets.labels("y", y, len(y))
    places = {label: code for code, label in enumerate(classes.tolist())}
    return np.array([places.get(label, 0.0) for label in labels.tolist()], np.float64)[codes]


def _weights(weights: Any, trials: Any, rows: int) -> FloatArray:
    """Relative to each chunk's largest, they would not compare across chunks."""
    given = np.ones(rows) if weights is None else targets.given_weights(weights, rows)
    return given if trials is None else given * targets.trials(trials, rows)


def _checked(part: Dataset) -> tuple[Chunk, IntArray | None]:
    """The rows that are not deleted, and their counts."""
    rows = len(part.table)
    refuse_both(part.groups, part.time)
    if part.groups is not None and several_columns(part.groups):
        raise InputError("Several grouping columns need all rows at once. Give the outermost.")
    trials = None if part.trials is None else targets.trials(part.trials, rows)
    counts = None if part.counts is None else targets.counts(part.counts, rows)
    y = targets.numbers("y", part.y, rows, many=True)
    chunk = Chunk(
        part.table,
        y if trials is None else targets.shares(y, trials),
        _weights(part.weights, trials, rows),
        np.arange(rows),
        None if part.groups is None else group_keys(part.groups, rows),
        None if part.time is None else _times(part.time, rows),
        None if part.offset is None else targets.numbers("offset", part.offset, rows),
        trials,
    )
    if chunk.weights.all():
        return chunk, counts
    kept = np.flatnonzero(chunk.weights)
    return chunk.take(kept), None if counts is None else counts[kept]


@runtime_checkable
class _Series(Protocol):
    """A column of pandas or Polars, whose frame keeps its type."""

    def to_frame(self) -> Any: ...


def _times(time: Any, rows: int) -> FloatArray:
    table = as_table(time.to_frame() if isinstance(time, _Series) else time)
    if table.texts:
        raise InputError("In a streamed fit, time must hold numbers or dates, and not text.")
    return targets.numbers("time", table.values[:, 0], rows)
