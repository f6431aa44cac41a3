"""A linear model's sums, gathered in the first pass, before the table's encoding is known.

Every column of its design is a sum of the table's own columns and of indicators: of a label, or of
a missing cell. So the moments of those give the design's, by one linear map at the end.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from tikhon.data.encoding import Encoder, labelled
from tikhon.data.table import Table, Text
from tikhon.numerics.moments import Moments
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray
from tikhon.streaming.cells import Cell, Cells
from tikhon.streaming.stream import Chunk

Indicator = tuple[int, str | None]
"""A column, and the label that its cell has. None stands for a missing cell."""

# A column with more labels may prove to be an identifier, whose indicators would be wasted.
_MOST_LABELS = 256
# Memory is only checked after the first pass, so all folds' moments stay below so many numbers.
_MOST_VALUES = 2**24
# A block fits in the cache, but has enough rows to outweigh merging its moments.
_BLOCK_VALUES, _LEAST_ROWS = 2**20, 2**13


@dataclass(frozen=True, eq=False)
class PlainSums:
    """Each fold's moments of the table's columns, then the ``indicators``, then the targets.

    Missing cells stand at their column's ``fills``, which is NaN while it has no other cells.
    The ``crowded`` columns have too many labels for indicators.
    """

    cells: Cells
    indicators: list[Indicator]
    fills: FloatArray
    crowded: frozenset[int]

    @classmethod
    def of(
        cls, chunk: Chunk, folds: IntArray, gaps: list[int], fills: FloatArray
    ) -> "PlainSums | None":
        """``folds`` are the rows' own, and ``gaps`` the columns that have missing cells."""
        from tikhon.streaming.dealing import MISSING, VALUE

        texts = chunk.table.texts
        crowded = frozenset(j for j, text in texts.items() if len(text.labels) > _MOST_LABELS)
        wanted = [(j, VALUE) for j in range(len(fills))] + [(j, MISSING) for j in gaps]
        indicators: list[Indicator] = [(j, None) for j in gaps]
        for j in sorted(texts.keys() - crowded):
            wanted += [(j, code) for code in range(len(texts[j].labels))]
            indicators += [(j, label) for label in texts[j].labels]
        if (int(folds.max()) + 1) * len(wanted) ** 2 > _MOST_VALUES:
            return None
        blocks = _summed(chunk, folds, np.array(wanted), np.nan_to_num(fills))
        return cls(reduce(Cells.__add__, blocks), indicators, fills, crowded)

    def joined(self, other: "PlainSums") -> "PlainSums | None":
        """The sums of both sets of rows, unless they would grow too large."""
        crowded = self.crowded | other.crowded
        both = dict.fromkeys(self.indicators + other.indicators)
        indicators = [(j, label) for j, label in both if j not in crowded]
        if len(self.cells) * (len(self.fills) + len(indicators)) ** 2 > _MOST_VALUES:
            return None
        fills = np.where(np.isnan(self.fills), other.fills, self.fills)
        own, others = (one._restated(indicators, fills) for one in (self, other))
        return PlainSums(own + others, indicators, fills, crowded)

    def encoded(self, encoder: Encoder) -> Cells | None:
        """The moments of the encoded columns, with categories as indicators, if they follow."""
        layout, used = encoder.layout, encoder.used.tolist()
        if encoder.clocks or self.crowded.intersection(used):
            return None
        columns: list[dict[int, float]] = []
        for k, j in enumerate(used):
            if category := layout.categories.get(k):
                labels = [label for column, label in self.indicators if column == j]
                codes, names = labelled(one_of_each(labels), 0, encoder.readings[k])
                alike: dict[str, list[Indicator]] = {level: [] for level in category.levels}
                for label, code in zip(labels, codes, strict=True):
                    alike.get(names[code], []).append((j, label))
                columns += [self._sum(alike[level]) for level in category.levels[category.shown]]
            else:
                columns.append(self._filled(j, encoder.fills[k]))
        return self._mapped(columns + [self._sum([(used[k], None)]) for k in layout.flags.values()])

    def _restated(self, indicators: list[Indicator], fills: FloatArray) -> Cells:
        if not (indicators or self.indicators):
            return self.cells
        columns = [self._filled(j, fill) for j, fill in enumerate(np.nan_to_num(fills).tolist())]
        return self._mapped(columns + [self._sum([one]) for one in indicators])

    def _sum(self, indicators: Iterable[Indicator], factor: float = 1) -> dict[int, float]:
        """A new column, as a factor for each present one. An unseen indicator is all zero."""
        return {self._places[one]: factor for one in indicators if one in self._places}

    @cached_property
    def _places(self) -> dict[Indicator, int]:
        return {one: k for k, one in enumerate(self.indicators, len(self.fills))}

    def _filled(self, j: int, fill: float) -> dict[int, float]:
        shift = fill if np.isnan(self.fills[j]) else fill - self.fills[j]
        return {j: 1.0} | self._sum([(j, None)], shift)

    def _mapped(self, columns: list[dict[int, float]]) -> Cells:
        """The moments of these new columns, and of the targets."""
        width = len(next(iter(self.cells.values())).sums.mean)
        columns = columns + [{j: 1} for j in range(len(self.fills) + len(self.indicators), width)]
        if columns == [{j: 1} for j in range(width)]:
            return self.cells
        from scipy.sparse import csr_array

        entries = [(k, j, factor) for k, one in enumerate(columns) for j, factor in one.items()]
        new, old, factors = zip(*entries, strict=True)
        matrix = csr_array((factors, (new, old)), (len(columns), width), dtype=np.float64)

        def mapped(sums: Moments) -> Moments:
            return Moments(sums.weight, matrix @ sums.mean, matrix @ (matrix @ sums.cross).T)

        return Cells({k: replace(cell, sums=mapped(cell.sums)) for k, cell in self.cells.items()})


def _summed(chunk: Chunk, folds: IntArray, wanted: IntArray, fills: FloatArray) -> Iterator[Cells]:
    """The cells of each block of rows."""
    from tikhon.streaming.dealing import VALUE, Runs, deal, products

    # One layout means one compiled version.
    x, y = (
        np.require(one.reshape(len(chunk), -1).T, requirements=["C", "W"])
        for one in (chunk.table.values, chunk.y)
    )
    width, targets = len(wanted), np.array([(k, VALUE) for k in range(len(y))])
    for rows in row_blocks(len(chunk), width, max(_BLOCK_VALUES, _LEAST_ROWS * width)):
        runs, cells = Runs.of(rows, folds, chunk.weights), Cells()
        dealt, means = (np.empty((width + len(y), len(one))) for one in (runs.rows, runs.totals))
        deal(x, fills, wanted, runs, dealt[:width], means[:width])
        deal(y, np.zeros(len(y)), targets, runs, dealt[width:], means[width:])
        cross = products(dealt, runs.starts)
        for k, (start, end) in enumerate(pairwise(runs.starts.tolist())):
            sums = Moments(float(runs.totals[k]), means[:, k], cross[k])
            target = Moments(sums.weight, sums.mean[width:], sums.cross[width:, width:])
            cells[int(folds[runs.rows[start]])] = Cell(sums, target, end - start)
        yield cells


def one_of_each(labels: Sequence[str | None], order: tuple[str, ...] = ()) -> Table:
    """A column with a row for each label. None stands for a missing cell."""
    codes = np.where([label is None for label in labels], np.nan, range(len(labels)))
    text = Text(tuple(label or "" for label in labels), declared=True, order=order)
    return Table.of([(codes, text)], None)
