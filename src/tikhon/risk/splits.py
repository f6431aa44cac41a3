"""Ways to split a sample into training and held-out rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from tikhon.contracts import Split
from tikhon.data.evidence import Units
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.plain import BoolArray, IntArray, Plain
from tikhon.risk.crossed import crossed_folds, crossed_hold_out

MAX_SPLITS = 100_000
_PERIODS = 5


class Resampling(ABC):
    """Makes splits that never divide a group and, given a time, train on earlier rows only."""

    @abstractmethod
    def splits(self, sample: Sample) -> list[Split]: ...

    @abstractmethod
    def describe(self, count: int) -> str:
        """The method's name, given the number of splits that were made."""


@dataclass(frozen=True)
class KFold(Resampling, Plain):
    """k-fold cross-validation, stratified for classes and events. ``risk=10`` is ``KFold(10)``.

    Parameters
    ----------
    folds : int
        It shrinks to fit few rows or groups. Given a time, the rows are cut into ``folds + 1``
        periods, and each but the first is predicted from those before it.
    repeats : int
        How many times to shuffle afresh.
    shuffle : bool
        If false, folds are consecutive rows.
    """

    folds: int = 10
    repeats: int = 1
    shuffle: bool = True

    def __post_init__(self) -> None:
        if self.folds < 2 or self.repeats < 1:
            raise InputError(f"Cross-validation needs at least 2 folds and 1 repeat, not {self}.")

    def describe(self, count: int) -> str:
        if self.repeats > 1 and count > self.folds:
            return f"{count // self.repeats}-fold cross-validation, {self.repeats} times"
        return f"{count}-fold cross-validation"

    def splits(self, sample: Sample) -> list[Split]:
        if sample.time is not None:
            return _forward(sample, np.arange(1, self.folds + 1) / (self.folds + 1))
        units = _units(sample)
        folds = min(self.folds, int(units.max()) + 1)
        _limit(folds * self.repeats, len(sample), "Use fewer folds or repeats.")
        rng = np.random.default_rng(sample.seed)
        splits = []
        for _ in range(self.repeats):
            if sample.crossed:
                splits += crossed_folds(sample.crossed, self.folds, rng if self.shuffle else None)
                continue
            if not self.shuffle:
                labels = np.sort(np.arange(units.max() + 1) % folds)[units]
            elif sample.blocks is None:
                labels = np.empty(len(sample), dtype=np.intp)
                labels[_shuffled(sample, rng)] = np.arange(len(sample)) % folds
            else:
                labels = _deal_groups(sample, units, folds, rng)
            splits += [_holding_out(labels == fold) for fold in range(folds)]
        return splits


@dataclass(frozen=True)
class HoldOut(Resampling, Plain):
    """Hold out a share of the rows, the latest if there is a time, as ``risk=0.2`` does."""

    share: float = 0.2

    def __post_init__(self) -> None:
        if not 0 < self.share < 1:
            raise InputError(
                f"A hold-out share lies between 0 and 1, unlike {self.share}. "
                "For k-fold cross-validation give a whole number, such as risk=10."
            )

    def describe(self, count: int) -> str:
        return f"{self.share:.0%} hold-out"

    def splits(self, sample: Sample) -> list[Split]:
        if sample.time is not None:
            return _forward(sample, np.array([1 - self.share]))
        units, rng = _units(sample), np.random.default_rng(sample.seed)
        if sample.crossed:
            return crossed_hold_out(sample.crossed, self.share, rng)
        count = int(units.max()) + 1
        order = _shuffled(sample, rng) if sample.blocks is None else rng.permutation(count)
        held = min(max(round(self.share * count), 1), count - 1)
        # Even steps through an order that is sorted by class keep the classes' shares.
        picked = order[((np.arange(held) + 0.5) * count / held).astype(np.intp)]
        return [_holding_out(np.isin(units, picked))]


@dataclass(frozen=True)
class LeavePOut(Resampling, Plain):
    """Hold out every set of ``p`` rows (or groups), or a random ``draws`` of those sets."""

    p: int = 2
    draws: int | None = None

    def describe(self, count: int) -> str:
        return f"leave-{self.p}-out over {count:,} splits"

    def splits(self, sample: Sample) -> list[Split]:
        if sample.time is not None:
            raise InputError("Leaving rows out would train on later rows. With time, use risk=10.")
        refuse_crossed(sample)
        units = _units(sample)
        count = int(units.max()) + 1
        if not 0 < self.p < count or (self.draws is not None and self.draws < 1):
            raise InputError(f"{self} needs p from 1 to {count - 1}, and at least one draw.")
        # Past 64 the exact count is slow to compute, and far over the limit in any case.
        every = comb(count, min(self.p, count - self.p, 64))
        total = min(every, self.draws or every)
        _limit(total, len(sample), f"Use a sample of them: LeavePOut({self.p}, draws=200).")
        rng = np.random.default_rng(sample.seed)
        sets: Iterable[Any] = combinations(range(count), self.p)
        if total < every:
            sets = (rng.choice(count, self.p, replace=False) for _ in range(total))
        return [_holding_out(np.isin(units, held)) for held in sets]


@dataclass(frozen=True, eq=False)
class Given(Resampling):
    """A scikit-learn splitter, or (train, test) pairs.

    Pairs number the user's rows, and ``units`` tells which of those are the sample's.
    """

    source: Any
    units: Units | None = None

    def describe(self, count: int) -> str:
        return f"cross-validation on {count:,} given split{'s' * (count > 1)}"

    def splits(self, sample: Sample) -> list[Split]:
        pairs, splitter = self.source, hasattr(self.source, "split")
        if splitter:
            y = sample.y.astype(np.intp) if sample.loss.classes else sample.y
            pairs = self.source.split(sample.x, y, sample.groups)
        splits = []
        for pair in pairs:
            if not hasattr(pair, "__len__") or len(pair) != 2:
                raise InputError("Each split in risk must be a pair: (train rows, test rows).")
            splits.append(Split(*map(_positions, pair)))
            _limit(len(splits), len(sample), "Use fewer splits.")
        last = max((rows.max(initial=0) for split in splits for rows in split), default=0)
        # A splitter numbers the rows that it was shown, unless its folds were fixed beforehand.
        fixed = not splitter or hasattr(self.source, "test_fold") or last >= len(sample)
        if fixed and last >= (self.units.total if self.units else len(sample)):
            raise InputError(f"A split in risk names row {last}, which X does not have.")
        if fixed and self.units and not isinstance(self.units.selection, slice):
            splits = [_of_units(split, self.units) for split in splits]
        splits = [split for split in splits if len(split.train) and len(split.test)]
        if not splits:
            why = f" {self.units.caution}" if self.units and self.units.copied else ""
            raise InputError(f"risk gives no split with both training and held-out rows.{why}")
        for split in splits:
            _check(split, sample)
        return splits


def _of_units(split: Split, units: Units) -> Split:
    """A row with a copy among the held-out rows is not trained on."""
    rows = units.copied.units.rows if units.copied else units.rows
    train, test = (np.flatnonzero(np.isin(rows, part)) for part in split)
    if not units.copied:
        return Split(train, test)
    codes = units.copied.codes
    return Split(np.setdiff1d(codes[train], codes[test]), np.unique(codes[test]))


def _positions(rows: Any) -> IntArray:
    rows = np.asarray(rows)
    if rows.dtype == bool:
        return np.flatnonzero(rows)
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0):
        raise InputError("The splits in risk must hold row numbers, counted from 0.")
    return rows.astype(np.intp, copy=False)


def _check(split: Split, sample: Sample) -> None:
    remedy = "Use risk=10, which sees to that."
    unit = "row" if sample.groups is None else "group"
    lone = np.arange(len(sample)) if sample.groups is None else sample.groups
    for codes in sample.crossed or [lone]:
        train, test = (codes[rows] for rows in split)
        trained = np.zeros(codes.max() + 1, bool)
        trained[train] = True
        if trained[test].any():
            raise InputError(
                f"A split has a {unit} in both its training and held-out rows. {remedy}"
            )
    if sample.time is not None and sample.time[split.train].max() >= sample.time[split.test].min():
        raise InputError(f"A split trains on rows that are not earlier in time. {remedy}")


def refuse_crossed(sample: Sample) -> None:
    if sample.crossed:
        raise InputError(
            "These splits hold out the groups of one column, and would train on those of the "
            "column that crosses it. Use risk=10, which holds out both."
        )


def _limit(splits: int, rows: int, remedy: str) -> None:
    limit = min(MAX_SPLITS, max(int(2e8 // rows), 100))
    if splits > limit:
        raise InputError(
            f"That is more than {limit:,} splits, the limit for {rows:,} rows. {remedy}"
        )


def _holding_out(held: BoolArray) -> Split:
    return Split(np.flatnonzero(~held), np.flatnonzero(held))


def _units(sample: Sample) -> IntArray:
    """What is held out whole, numbered from 0: a row, or its block."""
    if sample.blocks is None:
        return np.arange(len(sample))
    units = np.unique(sample.blocks, return_inverse=True)[1]
    if not units.any():
        raise InputError("All rows are in one group, so none can be held out. Leave groups out.")
    return units


def _shuffled(sample: Sample, rng: np.random.Generator) -> IntArray:
    """The rows in random order, but class by class."""
    order = rng.permutation(len(sample))
    if sample.follow_up is not None:
        # An early event has a large risk set, and so adds more to its fold's risk than a late one.
        duration = sample.follow_up["duration"]
        periods = np.searchsorted(np.sort(duration), duration) * _PERIODS // len(sample)
        return order[np.lexsort((periods[order], sample.y[order]))]
    if not sample.loss.classes:
        return order
    # Classes go in order of appearance, so that renaming them leaves the folds alone.
    _, first, codes = np.unique(sample.y, return_index=True, return_inverse=True)
    return order[np.argsort(first[codes][order], kind="stable")]


def _deal_groups(sample: Sample, units: IntArray, folds: int, rng: np.random.Generator) -> IntArray:
    """Give each group, largest first, to the fold that has least of its classes."""
    classes = 2 if sample.loss.censored else sample.loss.classes
    counts = np.zeros((units.max() + 1, max(classes, 1)))
    cells: Any = units, sample.y.astype(np.intp) if classes else 0
    np.add.at(counts, cells, 1)
    order = rng.permutation(len(counts))
    order = order[np.argsort(-counts.sum(axis=1)[order], kind="stable")]
    # The constant breaks ties in favour of the smaller fold.
    needs = counts / np.maximum(counts.sum(axis=0), 1) ** 2 + 1e-6 / len(sample) ** 2
    filled = np.zeros((folds, counts.shape[1]))
    labels = np.empty(len(counts), dtype=np.intp)
    for group in order.tolist():
        labels[group] = fold = (filled @ needs[group]).argmin()
        filled[fold] += counts[group]
    return labels[units]


def _forward(sample: Sample, shares: np.ndarray[Any, Any]) -> list[Split]:
    """Cut time after these shares of the rows, and predict each period from all before it."""
    time, groups = sample.time, sample.groups
    assert time is not None
    ordered = np.sort(time)
    cuts = np.unique(np.maximum(ordered[(shares * len(time)).astype(np.intp)], ordered[0] + 1))
    splits = []
    for start, stop in zip(cuts, [*cuts[1:], ordered[-1] + 1], strict=True):
        train, test = time < start, (time >= start) & (time < stop)
        for codes in sample.crossed or ([] if groups is None else [groups]):
            train &= ~np.isin(codes, codes[test])
        if train.any() and test.any():
            splits.append(Split(np.flatnonzero(train), np.flatnonzero(test)))
    if not splits:
        cause = "all rows have one time" if groups is None else "no later rows are of a new group"
        raise InputError(
            f"No split can train on earlier rows only: {cause}. Leave time or groups out."
        )
    return splits
