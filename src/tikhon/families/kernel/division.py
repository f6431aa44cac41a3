"""Cutting a table into cells of nearby rows, each with its neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.model import Cut
from tikhon.plain import BoolArray, FloatArray, IntArray

# A patch that keeps less than this of its due share of a split's training rows can't stand for it.
_LEAST_KEPT = 0.5
_CUT_ROWS = 500  # So many of a cell's rows show where to cut it.


class PatchCell(NamedTuple):
    """``rows`` end with the cell's ``own`` rows; those before are its neighbours."""

    node: int
    rows: IntArray
    own: int

    @property
    def own_rows(self) -> IntArray:
        return self.rows[len(self.rows) - self.own :]

    def keeps_enough(self, trained: BoolArray) -> bool:
        """False where a split holds out a whole region, as it may a large group or a period."""
        return bool(trained[self.rows].mean() >= _LEAST_KEPT * trained.mean())


@dataclass(eq=False)
class Divider:
    """Cuts distinct rows into cells of at most ``size`` rows, each padded to ``reach`` rows.

    No cut reads the target: a row's cell would then give its target away to a leave-one-out fit.
    With ``grouped``, the last column is the row's group, and is cut only where no other can be.
    """

    x: FloatArray
    metric: Metric
    size: int
    reach: int
    grouped: bool = False

    def cells(self) -> tuple[dict[int, Cut], list[PatchCell]]:
        cuts: dict[int, Cut] = {}
        every = np.arange(len(self.x))
        if len(every) <= self.reach:
            return cuts, [PatchCell(1, every, len(every))]
        return cuts, list(self._divide(1, every, np.zeros(len(every)), len(every), cuts))

    def _divide(
        self, node: int, rows: IntArray, away: FloatArray, own: int, cuts: dict[int, Cut]
    ) -> Iterator[PatchCell]:
        """``rows`` are those in and near the node, and ``away`` how far outside each one is."""
        order = np.argsort(away, kind="stable")[: max(4 * self.reach, 3 * own // 2)]
        rows, away = rows[order], away[order]
        if own <= self.size:
            yield PatchCell(node, rows[: max(self.reach, own)][::-1], own)
            return
        cut = cuts[node] = self._cut(rows[:own])
        above, values = cut.above(self.x, rows), self.x[rows, cut.column]
        gap = np.abs(values - cut.threshold) if cut.levels is None else 1
        gap = (gap * self.metric.inverse_length_scale[cut.column]) ** self.metric.power + 1e-30
        for side in (False, True):
            inside = int(np.sum(above[:own] == side))
            outside = away + gap * (above != side)
            yield from self._divide(2 * node + side, rows, outside, inside, cuts)

    def _cut(self, rows: IntArray) -> Cut:
        """The cut that puts most distance between the two sides, near the middle."""
        values = np.sort(self.x[rows[:: len(rows) // _CUT_ROWS + 1]], axis=0)
        # A thinned sample can miss the few rows that differ.
        if (values[0] == values[-1]).all():
            values = np.sort(self.x[rows], axis=0)
        count, columns = len(values), np.arange(values.shape[1])
        below = np.arange(1, count)[:, None] / count
        balance = np.where(values[1:] > values[:-1], below * (1 - below), 0)
        at, balance = balance.argmax(axis=0), balance.max(axis=0)
        sums = np.cumsum(values - values[0], axis=0)
        lower = sums[at, columns]
        gaps = (sums[-1] - lower) / (count - 1 - at) - lower / (at + 1)
        options = {}
        for j in np.flatnonzero(balance).tolist():
            if self.metric.categorical[j]:
                cut, gap = _between_levels(j, values[:, j])
            else:
                low, high = values[at[j] : at[j] + 2, j]
                cut = Cut(j, float(min((low + high) / 2, np.nextafter(high, -np.inf))))
                gap = gaps[j] * balance[j]
            options[cut] = gap * (self.metric.inverse_length_scale[j] + 1e-30)
        if self.grouped and len(options) > 1:
            options = {cut: gap for cut, gap in options.items() if cut.column < columns[-1]}
        return max(options, key=options.__getitem__)


def _between_levels(j: int, codes: FloatArray) -> tuple[Cut, float]:
    """The common levels against the rare ones, and how even that is."""
    levels, counts = np.unique(codes, return_counts=True)
    order = np.argsort(counts, kind="stable")
    below = np.cumsum(counts[order])[:-1] / len(codes)
    at = int(np.argmin(np.abs(below - 0.5)))
    return Cut(j, 0, levels[order][at + 1 :]), below[at] * (1 - below[at])
