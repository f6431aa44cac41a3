"""The first pass: what the columns hold, and a sample of the rows.

It also gathers a linear model's sums, which spares that the second pass.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tikhon.data.codes import Extremes, codes_among, extremes, far_codes, without_real
from tikhon.data.encoding import Encoder, columns_with_gaps
from tikhon.data.findings import MAX_LEVELS, Findings
from tikhon.data.table import Table, Text, spread
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.hashed import PERIOD_ROWS, drawn
from tikhon.streaming.cells import Dealer
from tikhon.streaming.gross import Ranges, Tails
from tikhon.streaming.plain_sums import PlainSums, one_of_each
from tikhon.streaming.stream import Chunk, joined

Codes = dict[int, list[float]]

DRAWN_ROWS = 50_000
_DRAWN_VALUES = 2**22
# However rare an outcome is, a pilot fit gets up to this share of the sample's size in rows of it.
_RARE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Tally:
    """The rows and the weight of each label of a text column. None stands for a missing cell."""

    rows: Counter[str | None]
    weights: Counter[str | None]

    @classmethod
    def of(cls, codes: FloatArray, text: Text, weights: FloatArray) -> "Tally":
        labels = (*text.labels, None)
        places = np.nan_to_num(codes, nan=len(text.labels)).astype(np.intp)
        sums = np.bincount(places).tolist(), np.bincount(places, weights).tolist()
        return cls(*(+Counter(dict(zip(labels, one, strict=False))) for one in sums))

    def __add__(self, other: "Tally") -> "Tally":
        # Past the limit the column is of no use, and counting on would fill the memory.
        if len(self.rows) > MAX_LEVELS + 1:
            return self
        return Tally(self.rows + other.rows, self.weights + other.weights)

    def column(self, order: tuple[str, ...]) -> tuple[Table, FloatArray, IntArray]:
        """A table with one row for each label, and those rows' weights and repeats."""
        weights = np.array([self.weights[label] for label in self.rows])
        return one_of_each(list(self.rows), order), weights, np.array(list(self.rows.values()))


@dataclass(frozen=True, eq=False)
class Survey:
    """What some consecutive rows hold. The last of them is row number ``end - 1``.

    For each column, ``sums`` has three rows: the weighted sum of its known cells, their weight,
    and the number of its missing cells. ``low`` and ``high`` end with the targets' range.
    ``far`` counts the values that some chunk took for codes, by their column among those.
    ``outcomes`` counts the rows of each class, or those without and with an event. ``weights`` are
    the weights' total, that of their squares, and their total before trials multiplied them.
    """

    end: int
    sums: FloatArray
    low: FloatArray
    high: FloatArray
    tallies: dict[int, Tally]
    pieces: list[Chunk]
    plain: PlainSums | None
    seed: int
    far: Counter[tuple[int, float]]
    tails: list[Tails]
    outcomes: IntArray
    weights: FloatArray

    def __add__(self, later: "Survey") -> "Survey":
        pieces, outcomes = self.pieces + later.pieces, self.outcomes + later.outcomes
        if sum(map(len, pieces)) > 2 * _sample_size(pieces[0]):
            pieces = [_thinned(piece, later.end, self.seed, outcomes) for piece in pieces]
        return Survey(
            later.end,
            self.sums + later.sums,
            np.fmin(self.low, later.low),
            np.fmax(self.high, later.high),
            {j: tally + later.tallies[j] for j, tally in self.tallies.items()},
            pieces,
            self.plain and later.plain and self.plain.joined(later.plain),
            self.seed,
            self.far + later.far,
            list(map(Tails.__add__, self.tails, later.tails)),
            outcomes,
            self.weights + later.weights,
        )

    @cached_property
    def sample(self) -> Chunk:
        """The same rows however the table was cut into chunks: all, if it is small."""
        return joined([_thinned(piece, self.end, self.seed) for piece in self.pieces])

    def enriched(self) -> tuple[Chunk, FloatArray]:
        """The sample with more rows of any rare outcome, and how much each row should count."""
        if len(self.outcomes) == 1:
            return self.sample, np.ones(len(self.sample))
        rows = joined([_thinned(one, self.end, self.seed, self.outcomes) for one in self.pieces])
        kinds = _outcomes(rows.y, len(self.outcomes))
        return rows, self.outcomes[kinds] / np.bincount(kinds)[kinds] * len(self.sample) / self.end

    def codes(self) -> Codes:
        """The far codes of the whole table, which the drawn rows alone may have too seldom."""
        table, y = self.sample.table, self.sample.y.reshape(len(self.sample), -1)
        found = Counter(_far(table, y, extremes(table.values))) + self.far
        codes = {}
        for j in sorted({j for j, _ in found}):
            drawn = table.values[:, j] if j < table.values.shape[1] else y[:, j - len(self.low)]
            seen = [
                np.full(min(count, len(y) // 10), v) for (k, v), count in found.items() if k == j
            ]
            cells = np.concatenate([drawn, *seen, [self.low[j], self.high[j]]])
            codes[j] = codes_among(cells, j in table.dates, table.real)
        own = {j: codes.pop(j) for j in list(codes) if j < table.values.shape[1]}
        return without_real(own, table.values, y) | {j: one for j, one in codes.items() if one}

    def usual_ranges(self) -> Ranges:
        y = self.sample.y.reshape(len(self.sample), -1)
        found = {k: tails.usual_range(y[:, k]) for k, tails in enumerate(self.tails)}
        return {k: ends for k, ends in found.items() if ends}

    def encoder(self, codes: Codes, waves: bool) -> Encoder:
        findings = Findings(self.sample.table)
        findings.add_codes(codes)
        findings.add_values(self.sample.table.values, self.sample.y)
        for j, tally in self.tallies.items():
            findings.add_levels(j, *tally.column(self.sample.table.texts[j].order))
        totals, weights, gaps = self.sums
        for j in np.flatnonzero(gaps).tolist():
            if j not in self.tallies:
                findings.add_gaps(j, int(gaps[j]), self.end)
        return findings.encoder(totals / np.where(weights > 0, weights, 1), waves)


def survey(dealer: Dealer, linear: bool, kinds: int, codes: Codes, chunk: Chunk) -> Survey:
    """``codes`` are taken for missing cells. ``linear`` asks for the ``plain`` sums too.

    There are so many ``kinds`` of outcome, of which any may be rare.
    """
    if codes:
        values = chunk.table.values.copy(order="K")
        for j, marks in codes.items():
            # The code of a date is its whole day.
            day = np.floor if j in chunk.table.dates else np.asarray
            values[np.isin(day(values[:, j]), day(marks)), j] = np.nan
        chunk = replace(chunk, table=replace(chunk.table, values=values))
    table, weights = chunk.table, chunk.weights
    x, y = table.values, chunk.y.reshape(len(chunk), -1)
    ends, sums = extremes(x), np.zeros((3, x.shape[1]))
    sums[0], sums[1] = weights @ x, weights.sum()
    for j in (gaps := columns_with_gaps(x, sums[0], table.names)):
        known = x[:, j] == x[:, j]
        sums[:2, j] = weights @ np.where(known, x[:, j], 0), weights @ known
        sums[2, j] = len(known) - np.count_nonzero(known)
    plain, end = None, int(chunk.numbers[-1]) + 1
    clocks = any(reading.kind == "time" for reading in table.readings.values())
    if linear and not clocks and chunk.time is None and chunk.offset is None:
        means = sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
        plain = PlainSums.of(chunk, dealer.labels(chunk), gaps, means)
    outcomes = np.bincount(_outcomes(y, kinds), minlength=kinds)
    given = weights if chunk.trials is None else weights / chunk.trials
    return Survey(
        end,
        sums,
        np.append(np.fmin.reduce(ends.lows), y.min(axis=0)),
        np.append(np.fmax.reduce(ends.highs), y.max(axis=0)),
        {j: Tally.of(x[:, j], text, weights) for j, text in table.texts.items()},
        [_thinned(chunk, end, dealer.seed, outcomes)],
        plain,
        dealer.seed,
        Counter(_far(table, y, ends)),
        list(map(Tails.of, y.T)),
        outcomes,
        np.array([weights.sum(), np.sum(weights**2), given.sum()]),
    )


def _far(table: Table, y: FloatArray, ends: Extremes) -> dict[tuple[int, float], int]:
    """The number of rows of each far code. The targets are numbered after the table's columns."""
    x = table.values
    parts = (x, 0, far_codes(x, table.dates, table.texts, ends=ends)), (y, x.shape[1], far_codes(y))
    return {
        (first + j, code): int(np.sum(cells[:, j] == code))
        for cells, first, found in parts
        for j, codes in found.items()
        for code in codes
    }


def _sample_size(chunk: Chunk) -> int:
    return min(max(_DRAWN_VALUES // chunk.table.values.shape[1], PERIOD_ROWS), DRAWN_ROWS)


def _outcomes(y: FloatArray, kinds: int) -> IntArray:
    return np.ceil(np.clip(y[:, 0] if y.ndim > 1 else y, 0, kinds - 1)).astype(np.intp)


def _thinned(chunk: Chunk, rows: int, seed: int, outcomes: IntArray | None = None) -> Chunk:
    """The rows that a sample of a table of so many rows takes, with only their own labels.

    Given the numbers of rows of the ``outcomes``, it takes enough of each.
    """
    taken = drawn(chunk.numbers, size := _sample_size(chunk), rows, seed)
    if outcomes is not None and len(outcomes) > 1:
        kinds = _outcomes(chunk.y, len(outcomes))
        for kind, count in enumerate(outcomes.tolist()):
            own = np.flatnonzero(kinds == kind)
            taken[own] |= drawn(chunk.numbers[own], int(_RARE_SHARE * size), count, seed)
    chunk = chunk.take(np.flatnonzero(taken))
    values, texts = chunk.table.values, {}
    for j, text in chunk.table.texts.items():
        present = np.isin(np.arange(len(text.labels)), values[:, j])
        values[:, j] = spread(np.cumsum(present) - 1, values[:, j])
        texts[j] = replace(text, labels=tuple(text.labels[k] for k in np.flatnonzero(present)))
    return replace(chunk, table=replace(chunk.table, texts=texts))
