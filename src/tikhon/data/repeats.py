"""Why rows repeat: as copies, by chance, or as the lines of a table of counts.

A *cell* is a set of rows with the same predictors. Separate observations in a cell differ in their
target as often as chance has it. Copies differ less often, and a table's lines more often.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tikhon.data.layout import Layout
from tikhon.data.row_keys import has_ties, row_keys, tied_keys
from tikhon.data.sample import Sample
from tikhon.plain import BoolArray, FloatArray, IntArray, dense, is_sparse

# Rows are only merged on evidence that chance gives less often than this.
_SIGNIFICANCE = 1e-3
# Agreement counts as total while the exceptions stay below this share of what is expected.
_EXCEPTIONS = 0.1
_RELABELLED, _FAR_MORE = 0.33, 100
# Fewer distinct rows are a design with replicates, and so are fewer than the second count if they
# lie on a grid and repeat often. New rows will repeat them too.
_LEAST_DISTINCT, _LEAST_ON_GRID = 10, 30
_FEW_PASTINGS = 4
# Rows fill a grid if it has at most this many points for each cell.
_GRID_ROOM = 4
# Fewer copies than this share of the rows can't move a fit.
_LEAST_SHARE = 1e-3
# A row stands out as a mass when it repeats this many times as often as the median row.
_MASS = 5
# The columns' own rates of ties are measured on this many rows and columns.
_PROBE_ROWS, _PROBE_COLUMNS = 2000, 50
# A glance takes so many first rows, and this many random ones for the square root of the count,
# which hold 200 of a pasted table's pairs.
_GLANCE_ROWS, _GLANCE_ROOTS = 5000, 20
# A column that near copies share is sought among so many first rows and columns.
_SHARED_ROWS, _SHARED_COLUMNS = 5000, 12


def may_repeat(sample: Sample, weighted: bool) -> bool:
    """Whether a glance at a large table shows any cause to sort all of its rows.

    Its first rows show copies that lie together, or a table's lines. Random rows show the rest.
    """
    if len(sample) <= 4 * _GLANCE_ROWS or sample.pieces:
        return True
    count = int(_GLANCE_ROOTS * np.sqrt(len(sample)))
    drawn = np.unique(np.random.default_rng(0).integers(len(sample), size=count))
    for rows in slice(_GLANCE_ROWS), drawn:
        repeats = find_repeats(sample.take(rows))
        if repeats and (repeats.copies() or (weighted and repeats.is_table_of_counts())):
            return True
    return False


def find_repeats(sample: Sample) -> "Repeats | None":
    """None if no two rows share their predictors, or no two their target."""
    y = sample.y.reshape(len(sample), -1)
    if not (sample.loss.classes or has_ties(y[:, 0])) or (keys := tied_keys(sample.x)) is None:
        return None
    # The same values at another time, or in another group, are another observation.
    apart = sample.offset, sample.group_codes, sample.time, sample.trials
    if roles := [one for one in apart if one is not None]:
        keys = keys + row_keys(np.column_stack(roles), sample.layout.width)
    return Repeats(sample, _codes(keys), _codes(row_keys(y)))


def near_copies(sample: Sample) -> IntArray | None:
    """Codes of rows that share their target and a fine column, but differ in others.

    A join to a table of many rows for each leaves these. They can't be merged, but are not separate
    observations either.
    """
    layout, y = sample.layout, sample.y.reshape(len(sample), -1)[:, 0]
    free = sample.blocks is None and sample.time is None and not is_sparse(sample.x)
    y = y[:_SHARED_ROWS]
    if not (free and layout.width > 1 and (sample.loss.classes or has_ties(y))):
        return None
    first = range(min(layout.width, _SHARED_COLUMNS))
    columns = [j for j in first if j not in layout.categories]
    x = sample.x[:_SHARED_ROWS, columns]
    order = np.argsort(x, axis=0)
    tied = np.diff(np.take_along_axis(x, order, axis=0), axis=0) == 0
    ties, differing = tied.sum(axis=0), np.sum(tied & (np.diff(y[order], axis=0) != 0), axis=0)
    fine = (ties >= _EXCEPTIONS * len(x)) & (len(x) - ties >= _LEAST_ON_GRID)
    for k in np.flatnonzero(fine & (differing < _EXCEPTIONS * ties)).tolist():
        alone = replace(sample, x=sample.x[:, [columns[k]]], layout=Layout(1), offset=None)
        if (repeats := find_repeats(alone)) and (found := repeats.copies()):
            return found[0]
    return None


class Repeats:
    """The distinct rows of a sample: the ``first`` of each, and its ``size`` in observations."""

    def __init__(self, sample: Sample, cells: IntArray, targets: IntArray) -> None:
        self.sample = sample
        _, self.first, self.owners, self.size = np.unique(
            cells * (targets.max() + 1) + targets, True, True, True
        )
        if sample.pieces:
            self.size = np.bincount(self.owners, sample.pieces.sizes).astype(np.int64)
        self.cell, self.target = cells[self.first], targets[self.first]
        self.y = sample.y.reshape(len(sample), -1)[self.first, 0]

    def copies(self) -> tuple[IntArray, BoolArray] | None:
        """A code for each row that only its copies share, in order of appearance; and which rows
        have nothing but copies for equals."""
        if len(self.first) < _LEAST_DISTINCT or self._is_design():
            return None
        # A table that was pasted whole has rows that occur once in each pasting. Counts that are
        # round tens share a factor too, so a large factor needs many such rows.
        pasted = int(np.gcd.reduce(self.size))
        once = np.sum(self.size == pasted)
        few = once and pasted <= _FEW_PASTINGS and len(self.size) >= 2 * _LEAST_DISTINCT
        if self.sample.pieces or not (few or once >= len(self.size) / 4):
            pasted = 1
        size = self.size // pasted
        ordinary = ~self._masses(size)
        copied = (size > 1) & ordinary & (self._neighbours(size) == 0)
        if copied.any() and (self._fills_grid or not self._predictors_fix_target(size, ordinary)):
            copied &= self._improbable_targets(size, ordinary)
        run = np.where(copied, self.size, pasted)
        if np.sum(self.size - self.size // run) <= _LEAST_SHARE * self.size.sum():
            return None
        order = np.argsort(self.owners, kind="stable")
        owners = self.owners[order]
        place = np.arange(len(order)) - np.searchsorted(owners, owners)
        codes = np.empty_like(order)
        codes[order] = order[np.arange(len(order)) - place % run[owners]]
        return _codes(codes), copied[self.owners]

    def is_table_of_counts(self) -> bool:
        """Whether cells list each outcome once, so that only the weights say which is common."""
        outcomes, rows = np.bincount(self.cell), np.bincount(self.cell, self.size)
        if len(outcomes) < 2 or rows[outcomes > 1].sum() < rows.sum() / 4:
            return False
        if (outcomes == self.target.max() + 1).all() and (self.size == self.size[0]).all():
            return True
        chance = _agreement(np.bincount(self.target, self.size))
        pairs, agreeing = rows @ (rows - 1) / 2, self.size @ (self.size - 1) / 2
        # No agreeing pair at all is the very mark of such a table, and needs less evidence.
        deviations = 3 if agreeing else 2
        return bool(agreeing < pairs * chance - deviations * np.sqrt(pairs * chance * (1 - chance)))

    @property
    def cells(self) -> IntArray:
        return self.cell[self.owners]

    @cached_property
    def _numeric(self) -> list[int]:
        layout = self.sample.layout
        return [j for j in range(layout.width - len(layout.flags)) if j not in layout.categories]

    @cached_property
    def _values(self) -> list[tuple[FloatArray, IntArray]]:
        """For each column, its values among the distinct rows, and how many have each."""
        x = self.sample.x[self.first[:: len(self.first) // _PROBE_ROWS + 1]]
        varied = np.unique(x.indices) if is_sparse(x) else np.flatnonzero(np.ptp(x, axis=0))
        x = x[:, varied[:_PROBE_COLUMNS]]
        return [np.unique(one, return_counts=True) for one in dense(x).T]

    @cached_property
    def _fills_grid(self) -> bool:
        """Whether the predictors can take so few values that rows had to repeat."""
        varied = [values for values, _ in self._values if len(values) > 1]
        points = np.prod([float(len(values)) for values in varied])
        if len(varied) == 1:
            points = np.ptp(varied[0]) / np.diff(varied[0]).min()
        return bool(points <= _GRID_ROOM * (self.cell.max() + 1))

    def _is_design(self) -> bool:
        """Whether rows repeat often, and are a small grid, or the levels of one category."""
        if np.median(self.size) < _MASS:
            return False
        levels = [len(category.levels) for category in self.sample.layout.categories.values()]
        if not self._numeric and max(levels) >= len(self.first):
            return True
        return len(self.first) < _LEAST_ON_GRID and self._fills_grid

    def _masses(self, size: IntArray) -> BoolArray:
        """Dormant rows, which agree because nothing happened: the target is a round number or its
        least, and either so is every number in the row, or the row is a large part of the table."""
        resting = (self.y == np.round(self.y)) | (self.y == self.y.min())
        suspects = np.flatnonzero(resting & (size > 1) & (size >= _MASS * np.median(size)))
        x, layout = self.sample.x[self.first[suspects]], self.sample.layout
        if is_sparse(x):
            idle = abs(x).sum(axis=1) == 0
        else:
            absent = np.zeros(x.shape, bool)
            absent[:, list(layout.flags.values())] = x[:, list(layout.flags)] > 0
            idle = ((x == 0) | absent)[:, self._numeric].all(axis=1) & bool(self._numeric)
        masses = np.zeros(len(size), bool)
        # Where all targets are counts, being round sets none apart.
        counts = not self.sample.loss.classes and (self.y == np.round(self.y)).all()
        special = np.isin(self.y[suspects], [0, self.y.min()]) | (not counts)
        masses[suspects] = idle | (special & (size[suspects] >= size.sum() / _LEAST_DISTINCT))
        return masses

    def _neighbours(self, size: IntArray) -> IntArray:
        """The rows of each one's cell whose target is the next that could have been recorded."""
        if self.sample.loss.classes:
            return np.bincount(self.cell, size)[self.cell] - size
        order = np.lexsort((self.y, self.cell))
        step = np.diff(np.unique(self.y)).min(initial=np.inf)
        beside = (np.diff(self.cell[order]) == 0) & (np.diff(self.y[order]) < 1.5 * step)
        neighbours = np.zeros_like(size)
        neighbours[order[1:]] += beside * size[order[:-1]]
        neighbours[order[:-1]] += beside * size[order[1:]]
        return neighbours

    def _predictors_fix_target(self, size: IntArray, ordinary: BoolArray) -> bool:
        """Whether rows of one cell seldom differ, as separate observations would."""
        size, targets = size[ordinary], self.target[ordinary]
        cells, surplus = self.cell[ordinary], int(np.sum(size - 1))
        mates = np.bincount(cells, size)[cells] - 1
        differing = np.average(
            (mates + 1 - size) / np.maximum(mates, 1), weights=size * (mates > 0)
        )
        chance = max(_agreement(np.bincount(targets, each)) for each in (None, size))
        ties = self._chance_ties()
        # Copies may have been labelled afresh. That is allowed for where the predictors alone
        # could hardly have tied.
        if differing >= (_RELABELLED if surplus > _FAR_MORE * ties else _EXCEPTIONS) * (1 - chance):
            return False
        return bool(chance**surplus < _SIGNIFICANCE) or _improbable(surplus, ties)

    def _chance_ties(self) -> float:
        """How many pairs of rows would share their predictors if the columns were independent."""
        rates = [_agreement(counts) for _, counts in self._values]
        return float(len(self.first) ** 2 / 2 * np.prod(rates))

    def _improbable_targets(self, size: IntArray, ordinary: BoolArray) -> BoolArray:
        """The rows with a rare target, if those repeat far more often than chance explains.

        How often chance repeats a value shows in the other cells, and in the values beside it.
        """
        in_cell = np.bincount(self.cell, size)[self.cell]
        elsewhere = np.bincount(self.target, size)[self.target] - size
        share = elsewhere / np.maximum(size.sum() - in_cell, 1)
        rare = ordinary & (share < _EXCEPTIONS)
        expected = np.maximum((in_cell - 1) * share, self._neighbours(size) / 2)[rare].sum()
        surplus = int(np.sum(size[rare] - 1))
        return rare & (expected < 2 * _EXCEPTIONS * surplus and _improbable(surplus, expected + 1))


def _codes(keys: IntArray) -> IntArray:
    return np.unique(keys, return_inverse=True)[1]


def _agreement(sizes: FloatArray | IntArray) -> float:
    """The chance that two different rows fall in the same one of classes of these sizes."""
    total = float(sizes.sum())
    return float(sizes @ (sizes - 1.0) / max(total * (total - 1), 1))


def _improbable(count: float, expected: float) -> bool:
    """Whether a Poisson count is significantly above its mean, by Chernoff's bound."""
    if count <= expected:
        return False
    exponent = count - expected + count * np.log(max(expected, 1e-300) / count)
    return bool(exponent < np.log(_SIGNIFICANCE))
