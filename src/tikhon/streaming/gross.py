"""Gross targets in a table that is never held whole, judged as ``dominance`` judges them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tikhon.dominance import HARM, gross_rows, is_explained, name_gross
from tikhon.inference.fitted import Fitted
from tikhon.losses import Loss
from tikhon.numerics.moments import Moments, moments_in_place
from tikhon.plain import FloatArray, IntArray
from tikhon.streaming.stream import Chunk, Stream, joined

Ranges = dict[int, tuple[float, float]]
"""For each target that has gross rows, the range of its other rows."""

# So many values at each end hold any gross ones, and the tail that they are measured against.
_OUTERMOST = 32
# The gross rows are held in memory. More of them share a value, which is warned of as a code.
_MOST_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Tails:
    """A target's unweighted ``moments``, and the number of rows of each of its outermost values."""

    moments: Moments
    rows: Counter[float]

    @classmethod
    def of(cls, y: FloatArray) -> "Tails":
        values, counts = (_outermost(one) for one in np.unique(y, return_counts=True))
        rows = Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        return cls(moments_in_place(y[:, None].copy(), np.ones(len(y))), rows)

    def __add__(self, other: "Tails") -> "Tails":
        rows = self.rows + other.rows
        kept = _outermost(np.sort(list(rows))).tolist()
        return Tails(self.moments + other.moments, Counter({value: rows[value] for value in kept}))

    def usual_range(self, drawn: FloatArray) -> tuple[float, float] | None:
        """The range of all but the gross rows, if there are any. ``drawn`` shows the middle."""
        values, counts = np.array(list(self.rows)), np.array(list(self.rows.values()))
        # The tails count in full, but a value that many rows share only as often as it is drawn.
        shown = np.maximum(
            np.minimum(counts, _OUTERMOST), counts * len(drawn) // self.moments.weight
        )
        y = np.append(np.repeat(values, shown.astype(np.intp)), drawn[~np.isin(drawn, values)])
        gross = np.isin(values, y[rows := gross_rows(y)])
        squares = counts[gross] @ (values[gross] - self.moments.mean) ** 2
        if 2 * squares <= self.moments.cross.item() or counts[gross].sum() > _MOST_ROWS:
            return None
        return np.delete(y, rows).min(), np.delete(y, rows).max()


def _outermost(ordered: Any) -> Any:
    return np.delete(ordered, slice(_OUTERMOST, -_OUTERMOST))


@dataclass(frozen=True, eq=False)
class Gross:
    """The ``rows`` that have a target outside its ``ranges``."""

    ranges: Ranges
    rows: Chunk

    @classmethod
    def among(cls, stream: Stream, ranges: Ranges) -> "Gross":
        return cls(ranges, joined(stream.total(partial(_outside, ranges)) or []))

    def unexplained(self, capped: Fitted, whole: Callable[[], Fitted], drawn: Chunk) -> Ranges:
        """The ranges of the targets whose gross rows the predictors don't explain."""
        usual = drawn.take(np.flatnonzero(~np.isin(drawn.numbers, self.rows.numbers)))
        own, others = (_columns(capped.link(one.table, one.offset)) for one in (self.rows, usual))

        def loss(fitted: Fitted) -> FloatArray:
            link = fitted.link(usual.table, usual.offset)
            return usual.weights @ _columns(fitted.loss.risk(usual.y, link))

        left = {}
        for k, (low, high) in self.ranges.items():
            rows = self._of_target(k)
            ranked, above = (
                np.append(own[rows, k], others[:, k]),
                _columns(self.rows.y)[rows, k] > high,
            )
            if not is_explained(ranked, np.arange(len(rows)), above) or (
                len(rows) == 1 and loss(whole())[k] > HARM * loss(capped)[k]
            ):
                left[k] = low, high
        return left

    def cautions(self, capped: bool) -> tuple[str, ...]:
        named, y = [], _columns(self.rows.y)
        for k in self.ranges:
            rows = self._of_target(k)
            sentence = name_gross(self.rows.numbers[rows], y[rows, k], capped)
            named.append(sentence if self.rows.y.ndim == 1 else f"Target {k}: {sentence}")
        return tuple(named)

    def excess(self, loss: Loss, links: FloatArray) -> FloatArray:
        """How much each row's weighted loss was lowered by capping it."""
        rows, links = self.rows, self.rows.with_offset(links)
        whole, capped = (
            loss.risk(one.y, links) for one in (rows, capped_targets(self.ranges, rows))
        )
        return ((whole - capped).T * rows.weights).T

    def _of_target(self, k: int) -> IntArray:
        y = _columns(self.rows.y)[:, k]
        return np.flatnonzero(y != np.clip(y, *self.ranges[k]))


def capped_targets(ranges: Ranges, chunk: Chunk) -> Chunk:
    y = _columns(chunk.y).copy()
    for k, (low, high) in ranges.items():
        y[:, k] = np.clip(y[:, k], low, high)
    return replace(chunk, y=y.reshape(chunk.y.shape))


def _outside(ranges: Ranges, chunk: Chunk) -> list[Chunk]:
    rows = np.flatnonzero(_columns(capped_targets(ranges, chunk).y != chunk.y).any(axis=1))
    return [chunk.take(rows)] if len(rows) else []


def _columns(y: FloatArray) -> FloatArray:
    return y.reshape(len(y), -1)
