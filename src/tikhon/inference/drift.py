"""How new rows differ from the training rows, column by column.

A cell is odd if it is missing, a new level, or beyond the training range. The training rows tell
how often a fresh row from the same source has such a cell. A column has drifted if the new rows
have them far more often, and too often for chance.
"""

from collections.abc import Iterator
from math import log
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tikhon.data.encoding import MISSING_LEVEL
from tikhon.data.layout import UNSEEN
from tikhon.data.sample import Sample
from tikhon.data.table import Table
from tikhon.inference.predictor import Predictor
from tikhon.inference.support import SHARES
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, is_sparse

# Drift makes at least this share of the cells odd that would have been ordinary.
_EXCESS = 0.25
# The chance that a table from the training rows' source is said to have drifted.
_FALSE_ALARMS = 1e-4
# Single precision may move a value that lies at an end of the range by less than this share.
_ROUNDING = 1e-6
# A glance takes about this many cells, but a number of rows within these bounds.
_GLANCE_CELLS, _GLANCE_ROWS = 2**14, (12, 256)
_GOLDEN = (5**0.5 - 1) / 2
_NAMED = 10
_MISSING, _NEW, _BEYOND = range(3)
_EXPECTATIONS: WeakKeyDictionary[Predictor, "Expectation"] = WeakKeyDictionary()


class Counts(NamedTuple):
    """``odd`` has a row for each kind of odd cell, and a column for each column in use."""

    rows: int
    odd: IntArray

    def plus(self, other: "Counts") -> "Counts":
        return Counts(self.rows + other.rows, self.odd + other.odd)


class Expectation:
    """What a model's training rows lead it to expect of each column that it uses."""

    def __init__(self, fitted: Predictor) -> None:
        encoder, support, rows = fitted.encoder, fitted.support, fitted.rows
        layout, width = encoder.layout, len(encoder.used)
        self.encoder, self.rows = encoder, rows
        # The log likelihood ratio that chance seldom reaches in any column.
        self.enough = log(width / _FALSE_ALARMS)
        self.ends = np.array([support.lowest[:width], support.highest[:width]])
        slack = _ROUNDING * np.abs(self.ends).max(axis=0)
        self.low, self.high = self.ends[0] - slack, self.ends[1] + slack
        self.high[list(fitted.horizons)] = list(fitted.horizons.values())
        self.high[list(layout.dates)] = np.inf
        # A fresh row is as likely as any of the others to be the lowest or the highest.
        self.odd = np.zeros((3, width))
        self.odd[_BEYOND] = 2
        for flag, j in layout.flags.items():
            self.odd[_MISSING, j] = encoder.missing.get(layout.names[j], 0)
            if support.quantiles is not None:
                # Where a row stands for many observations, the encoder counted it only once.
                share = np.max((1 - SHARES) * support.quantiles[:, flag])
                self.odd[_MISSING, j] = max(self.odd[_MISSING, j], (share - SHARES[1]) * rows)
        for j, category in layout.categories.items():
            self.low[j], self.high[j] = -np.inf, np.inf
            if MISSING_LEVEL in category.levels:
                weight = category.shares[category.levels.index(MISSING_LEVEL)] * rows
                self.odd[_MISSING, j] = max(weight, encoder.missing.get(layout.names[j], 0))
            # Good and Turing: a level is new as often as a training row was alone in its own.
            self.odd[_NEW, j] = np.sum(category.shares * rows < 1.5)

    @staticmethod
    def of(fitted: Predictor) -> "Expectation":
        """It is kept while the model lives, since making it takes longer than predicting a row."""
        if fitted not in _EXPECTATIONS:
            _EXPECTATIONS[fitted] = Expectation(fitted)
        return _EXPECTATIONS[fitted]

    @property
    def nothing(self) -> Counts:
        return Counts(0, np.zeros(self.odd.shape, np.intp))

    def count(self, table: Table) -> Counts:
        """The odd cells of a table that the model could predict."""
        encoder, layout = self.encoder, self.encoder.layout
        x, gaps = encoder.encode_with_gaps(table)
        odd = self.nothing.odd
        odd[_BEYOND] = self._beyond(x)
        for j, cells in gaps.items():
            odd[_MISSING, j] = cells.sum()
        for flag, j in layout.flags.items():
            odd[_MISSING, j] = x[:, flag].sum()
        if layout.categories:
            places = encoder.find(table.names, table.values.shape[1])
        for j, category in layout.categories.items():
            blank = np.isnan(table.values[:, places[j]])
            if MISSING_LEVEL in category.levels:
                blank |= x[:, j] == category.levels.index(MISSING_LEVEL)
            odd[_MISSING, j], odd[_NEW, j] = blank.sum(), np.sum((x[:, j] == UNSEEN) & ~blank)
        return Counts(len(table), odd)

    def drift(self, counts: Counts) -> list[str]:
        """A sentence for each column that has drifted, the worst first."""
        drifted = self._drifted(counts, _EXCESS)
        sentences = [self._sentence(kind, j, counts) for kind, j in drifted[:_NAMED]]
        if len(drifted) > _NAMED:
            sentences.append(f"{len(drifted) - _NAMED:,} more columns have drifted too.")
        return sentences

    def drift_in(self, table: Table) -> list[str]:
        """``drift``, at the cost of a glance at a table that shows none."""
        if len(table) * log(self.rows + 1) < self.enough:
            return []  # So few rows could all be odd by chance.
        rows = min(max(_GLANCE_CELLS // len(self.low), _GLANCE_ROWS[0]), _GLANCE_ROWS[1])
        # Text is read once for all rows that share it, so fewer rows would save little.
        if len(table) > rows and not table.texts:
            # These rows are spread evenly, and keep step with no period of the table.
            spread = (np.arange(rows) * _GOLDEN % 1 * len(table)).astype(np.intp)
            if not self._drifted(self.count(table.take(spread)), _EXCESS / 2):
                return []
        return self.drift(self.count(table))

    def _drifted(self, counts: Counts, excess: float) -> list[tuple[int, int]]:
        """The kinds of odd cell and the columns in which a likelihood ratio shows too many."""
        kinds, columns = np.nonzero(counts.odd > excess * counts.rows)
        if not len(columns):
            return []
        # One more odd row than was seen: none in a few rows does not mean never.
        new, old = counts.odd[kinds, columns], np.minimum(self.odd[kinds, columns] + 1, self.rows)
        share, usual = new / counts.rows, old / self.rows
        apart = _log_likelihood(new, counts.rows) + _log_likelihood(old, self.rows)
        surprise = apart - _log_likelihood(new + old, counts.rows + self.rows)
        found = np.flatnonzero((share - usual > excess * (1 - usual)) & (surprise > self.enough))
        found = found[np.argsort(-share[found], kind="stable")]
        return list(zip(kinds[found].tolist(), columns[found].tolist(), strict=True))

    def _beyond(self, x: Matrix) -> IntArray:
        low, high = self.low, self.high
        if not is_sparse(x):
            cells = x[:, : len(low)]
            return ((cells < low) | (cells > high)).sum(axis=0)
        x = x[:, : len(low)] if x.shape[1] > len(low) else x
        beyond = x.indices[(x.data < low[x.indices]) | (x.data > high[x.indices])]
        zeros = x.shape[0] - np.bincount(x.indices, minlength=len(low))
        return np.bincount(beyond, minlength=len(low)) + zeros * ((low > 0) | (high < 0))

    def _sentence(self, kind: int, j: int, counts: Counts) -> str:
        layout, count, rows = self.encoder.layout, counts.odd[kind, j], counts.rows
        column, where = f"Column {layout.names[j]!r}", f"in {count:,} of {rows:,} rows"
        if kind == _MISSING:
            usual = self.odd[_MISSING, j] / self.rows
            return f"{column} is missing {where}, against {usual:.0%} in training."
        if kind == _NEW:
            return f"{column} has a level that the model never saw {where}. Check its spelling."
        if j in layout.dates:
            return f"{column} is earlier than every training row {where}."
        low, high = self.ends[:, j]
        return (
            f"{column} is beyond its training range of {low:.4g} to {high:.4g} {where}. "
            "Check its units."
        )


class Tally:
    """What a model had to assume about new rows that come in chunks."""

    def __init__(self, fitted: Predictor) -> None:
        self.expected = Expectation.of(fitted)
        self.fitted, self.counts = fitted, self.expected.nothing
        self.outside, self.causes = 0, np.zeros(len(fitted.encoder.used), np.intp)

    @property
    def rows(self) -> int:
        return self.counts.rows

    def add(self, table: Table, outside: BoolArray) -> None:
        """Count a chunk, given which of its rows are extrapolations."""
        self.counts = self.counts.plus(self.expected.count(table))
        if len(rows := np.flatnonzero(outside)):
            self.outside += len(rows)
            self.causes += self.fitted.causes(table.take(rows)).sum(axis=0)

    def sentences(self) -> Iterator[str]:
        """Any drift, and then all that was filled in or extrapolated, however little."""
        counts, names = self.counts, self.expected.encoder.layout.names
        yield from self.expected.drift(counts)
        for what, odd in (
            ("Missing cells were filled", counts.odd[_MISSING]),
            ("Levels that the model never saw got the average effect", counts.odd[_NEW]),
        ):
            if odd.any():
                yield f"{what}: {_listed(odd, names)}."
        if self.outside:
            why = "their values don't go together"
            if self.causes.any():
                why = _listed(self.causes, names)
            yield (
                f"{self.outside:,} of {counts.rows:,} rows are unlike the training rows: {why}. "
                "The column 'outside' marks them. Trust their predictions less."
            )


def _listed(counts: IntArray, names: tuple[str, ...]) -> str:
    columns = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    listed = ", ".join(f"{counts[j]:,} in {names[j]!r}" for j in columns[:_NAMED])
    return listed + ", and others" * (len(columns) > _NAMED)


def horizons(sample: Sample) -> dict[int, float]:
    """How far new rows may go on in each column that rises with time, without having drifted.

    Where no time is given the rows' order stands for it. The table may then only have been sorted
    by the column, so that gets one more training span.
    """
    if is_sparse(x := sample.x):
        return {}
    order = np.arange(len(x)) if sample.time is None else np.argsort(sample.time, kind="stable")
    glance = x[order[np.linspace(0, len(x) - 1, _GLANCE_ROWS[0], dtype=np.intp)]]
    rising = (glance[1:] >= glance[:-1]).all(axis=0) & (glance[-1] > glance[0])
    rising[[*sample.layout.categories, *sample.layout.flags]] = False
    spans = 1 if sample.time is None else np.inf
    return {
        j: float(glance[-1, j] + spans * (glance[-1, j] - glance[0, j]))
        for j in np.flatnonzero(rising).tolist()
        if (np.diff(x[order, j]) >= 0).all()
    }


def _log_likelihood(odd: FloatArray | IntArray, rows: int) -> FloatArray:
    """That of so many odd rows, at the share of them that was seen."""
    counts = np.array([odd, rows - odd], dtype=np.float64)
    return np.sum(counts * np.log(np.maximum(counts, 1e-300) / rows), axis=0)
