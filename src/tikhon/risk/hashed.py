"""Folds and samples that each row joins by itself, so that it does not matter how rows arrive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np

from tikhon.contracts import Split
from tikhon.data import targets
from tikhon.data.sample import Sample
from tikhon.data.table import label
from tikhon.errors import InputError
from tikhon.plain import BoolArray, FloatArray, IntArray, Plain
from tikhon.risk.splits import KFold, Resampling, refuse_crossed

PERIOD_ROWS = 2000
"""Time is cut into periods at the quantiles of about this many drawn rows."""

MAX_FOLDS = 1000


@dataclass(frozen=True)
class HashedFolds(Resampling, Plain):
    """The folds of a streamed or Dask fit, for use in memory too.

    A row's fold is a seeded hash of its number, or of its group's label. Given a time, the rows
    are cut into ``folds + 1`` periods, and each but the first is predicted from those before it.
    Folds are only roughly equal in size, and one that gets no rows is left out.
    """

    folds: int = 10

    def __post_init__(self) -> None:
        if not 2 <= self.folds <= MAX_FOLDS:
            raise InputError(f"Hashed folds number from 2 to {MAX_FOLDS:,}, not {self.folds}.")

    def describe(self, count: int) -> str:
        return KFold().describe(count)

    def splits(self, sample: Sample) -> list[Split]:
        refuse_crossed(sample)
        numbers = np.arange(len(sample))
        labels = sample.groups if sample.group_labels is None else sample.group_labels
        keys = numbers if labels is None else group_keys(labels, len(sample))
        if sample.time is None:
            cells = self.cells(keys, sample.seed)
        else:
            refuse_both(sample.groups, sample.time)
            cuts = self.cuts(sample.time, numbers, len(sample), sample.seed)
            cells = periods(sample.time, cuts)
        return splits_of(cells, np.unique(cells).tolist(), forward=sample.time is not None)

    def cells(self, keys: IntArray, seed: int) -> IntArray:
        """The fold of each row, given its number or its group's key."""
        low_bits = _scrambled(keys, seed).astype(np.uint32)
        return (low_bits % self.folds).astype(np.int16)

    def cuts(self, time: Any, numbers: IntArray, rows: int, seed: int) -> Any:
        """When each later period starts, from rows that include all that would be drawn."""
        ordered = np.sort(time[drawn(numbers, PERIOD_ROWS, rows, seed)])
        return np.unique(ordered[np.arange(1, self.folds + 1) * len(ordered) // (self.folds + 1)])


def periods(time: Any, cuts: Any) -> IntArray:
    return np.searchsorted(cuts, time, side="right").astype(np.int16)


def drawn(numbers: IntArray, size: int, rows: int, seed: int) -> BoolArray:
    """Which of these rows are in a sample of about ``size`` out of ``rows``.

    As ``rows`` grows, rows only leave the sample. So it can be drawn before the end is known.
    """
    return (_scrambled(numbers, seed) >> 32) < size * 2**32 // max(rows, size)


def group_keys(groups: Any, rows: int) -> IntArray:
    """A number for each row's group that follows from its label alone."""
    labels, codes = targets.labels("groups", groups, rows)
    texts = (str(label(one)).encode(errors="backslashreplace") for one in labels.tolist())
    return np.fromiter(map(crc32, texts), np.int64, len(labels))[codes]


def content_keys(values: FloatArray) -> IntArray:
    """A number for each row that follows from its values alone."""
    keys = np.zeros(len(values), np.uint64)
    for column in np.asarray(values + 0.0, np.float64).view(np.uint64).T:
        # The last bits of a filled gap depend on the order in which its mean was summed.
        keys = _scrambled(keys ^ (column >> 20), 0)
    return keys


def refuse_both(groups: Any, time: Any) -> None:
    if groups is not None and time is not None:
        raise InputError("Hashed and streamed folds go by group or by time. Leave one of them out.")


def turns(cells: Sequence[int], forward: bool) -> Iterator[tuple[list[int], int]]:
    """For each split, the cells that it trains on and the one that it holds out."""
    if len(cells) < 2:
        raise InputError(
            "There are too few rows, groups or times to fill the folds. "
            "Leave groups and time out, or fit in memory with risk=10."
        )
    for held in cells[forward:]:
        yield [cell for cell in cells if (cell < held if forward else cell != held)], held


def splits_of(labels: IntArray, cells: Sequence[int], forward: bool) -> list[Split]:
    """``turns`` as row numbers, given each row's cell."""
    return [
        Split(np.flatnonzero(np.isin(labels, train)), np.flatnonzero(labels == held))
        for train, held in turns(cells, forward)
    ]


def _scrambled(keys: IntArray, seed: int) -> Any:
    """The outputs of a SplitMix64 generator at these positions."""
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= np.uint64(multiplier)
    return bits ^ (bits >> 31)
