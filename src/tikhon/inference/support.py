"""Where the training rows lie, to tell which new rows are extrapolations.

A fresh row passes the training range of some column with a chance of up to ``2 * columns / rows``,
and on wide data never lies in the training rows' subspace. So each limit is set by how far
training rows themselves stray from the others, which needs no assumption about their distribution.
"""

from dataclasses import dataclass, replace
from math import log

import numpy as np

from tikhon.data.drawn import Drawn
from tikhon.data.layout import UNSEEN, Layout
from tikhon.numerics.scaling import long_tails, reciprocal
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Plain, dense, is_sparse

FALSE_ALARMS = 0.01
"""The share of fresh rows from the same source that each of the two checks aims to flag."""

SHARES = np.array([0.0125, 0.05, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.95, 0.9875])

# Margins are in lengths of a column's tail. The least one lets a grid reach round end points.
_LEAST_MARGIN = 0.25
# Margins are calibrated on about this many cells, but on no fewer rows than this.
_PROBE_CELLS, _PROBE_ROWS = 2**16, 40
# These bound the time to learn a subspace, and its size in the model file.
_SPAN_ROWS, _SPAN_COLUMNS, _SPAN_PROBES = 64, 512, 200
# Standardized cells are cut off here: one wild cell is a matter for its column's range.
_WILD = 5.0
_SIDES = np.array([[-1.0], [1.0]])


@dataclass(frozen=True, eq=False)
class Subspace(Plain):
    """The span of some training rows in some standardized columns, and how far rows stray."""

    columns: IntArray
    centre: FloatArray
    multipliers: FloatArray
    directions: FloatArray
    limit: float = np.inf

    def distance(self, cells: FloatArray) -> FloatArray:
        """The squared length of what the directions leave of rows, given their ``columns``."""
        z = np.clip((cells - self.centre) * self.multipliers, -_WILD, _WILD)
        return np.vecdot(z, z) - np.sum((z @ self.directions) ** 2, axis=1)


@dataclass(frozen=True, eq=False)
class Support(Plain):
    """Three ranges of each encoded column, and for wide data a subspace.

    ``lowest`` to ``highest`` is the training range. ``typical_low`` to ``typical_high`` is that
    range without far outliers, for plots. A cell beyond ``floor`` or ``ceiling`` is outside.
    ``quantiles`` has a row for each of ``SHARES``.
    """

    lowest: FloatArray
    highest: FloatArray
    typical_low: FloatArray
    typical_high: FloatArray
    floor: FloatArray
    ceiling: FloatArray
    subspace: Subspace | None = None
    quantiles: FloatArray | None = None

    def outside(self, x: Matrix) -> BoolArray:
        blocks = row_blocks(x.shape[0], _SPAN_COLUMNS if is_sparse(x) else x.shape[1])
        return np.concatenate([self._outside(x[rows]) for rows in blocks])

    def tail_ends(self, layout: Layout) -> FloatArray | None:
        """The last training value at each long-tailed end of a column, and elsewhere infinity."""
        if self.quantiles is None:
            return None
        ends = np.array([self.lowest, self.highest])
        long = long_tails(ends, *self.quantiles[[0, len(SHARES) // 2, -1]])
        long[:, [*layout.categories, *layout.dates]] = False
        return np.where(long, ends, _SIDES * np.inf) if long.any() else None

    def _outside(self, x: Matrix) -> BoolArray:
        if is_sparse(x):
            beyond = (x.data < self.floor[x.indices]) | (x.data > self.ceiling[x.indices])
            flagged = np.bincount(_row_numbers(x)[beyond], minlength=x.shape[0]) > 0
            # A cell that is not stored is a zero, which some columns rule out.
            never_zero = np.flatnonzero((self.floor > 0) | (self.ceiling < 0))
            flagged |= np.diff(x[:, never_zero].indptr) < len(never_zero)
        else:
            flagged = np.any((x < self.floor) | (x > self.ceiling), axis=1)
        if span := self.subspace:
            cells = x[:, span.columns]
            flagged |= span.distance(dense(cells)) > span.limit
        return flagged


def learn_support(drawn: Drawn) -> Support:
    x, categories = drawn.points()[0], list(drawn.sample.layout.categories)
    if is_sparse(x):
        return _of_sparse(x)
    rows, width = x.shape
    step = max(rows // max(_PROBE_CELLS // width, _PROBE_ROWS), 1)
    probes = x[::step].T.copy()
    probes.sort(axis=1)
    count = probes.shape[1]
    ranks = [0, 1, max(count // 10, min(10, count // 2)), count // 20]
    # Each has a row per side. The lower is negated, so that on both further out is larger.
    ends, runners_up, inner, central = probes.T[[[k, -1 - k] for k in ranks], :] * _SIDES
    if step > 1:
        others = _ends_between(x, step)
        ends, runners_up = np.maximum(ends, others), np.maximum(runners_up, others)
    with np.errstate(divide="ignore", invalid="ignore"):
        # How far each column's extreme row passes the range of all other rows.
        strays = (ends - runners_up) / _tail(runners_up, inner, ends)
    strays[:, categories] = 0
    margin, lone_cells = _margin(strays, x[::step], rows)
    limits = ends + margin * _tail(ends, inner, ends)
    if lone_cells:
        limits[:, ends[0] == -ends[1]] = np.inf
    typical = _without_outliers(ends, central)
    if categories:
        limits[:, categories] = [[-UNSEEN / 2], [np.inf]]
        typical[:, categories] = ends[:, categories]
    wide = width - len(categories) >= rows >= 10
    subspace = _learn_subspace(x, np.delete(np.arange(width), categories)) if wide else None
    ranges = -ends[0], ends[1], -typical[0], typical[1], -limits[0], limits[1]
    return Support(*ranges, subspace, probes.T[(SHARES * count).astype(np.intp)])


def _tail(ends: FloatArray, inner: FloatArray, whole: FloatArray) -> FloatArray:
    """The length of each tail; where ties leave none, a tenth of the range."""
    return np.where(ends > inner, ends - inner, (ends + whole[::-1]) / 10)


def _margin(strays: FloatArray, probes: FloatArray, rows: int) -> tuple[float, bool]:
    """The margin, and whether it is common for a row to be the only one to vary in a column."""
    count, lone = len(probes), np.isinf(strays)
    sides, columns = np.nonzero((strays > 0) & ~lone)
    extreme_rows = (probes[:, columns] * _SIDES[sides, 0]).argmax(axis=0)
    scores = np.zeros(count)
    np.maximum.at(scores, extreme_rows, strays[sides, columns])
    # This is enough for Cauchy tails, and keeps one absurd cell from blinding every column.
    most = strays.size / (FALSE_ALARMS * rows)
    margin = max(min(rarely_exceeded(scores), most), _LEAST_MARGIN)
    return margin, bool(np.count_nonzero(lone) > FALSE_ALARMS * count)


def rarely_exceeded(scores: FloatArray) -> float:
    """What a fresh score passes with the chance ``FALSE_ALARMS``."""
    ordered = np.sort(scores)[::-1]
    expected = FALSE_ALARMS * (len(scores) + 1)
    if expected >= 1:
        return float(ordered[int(expected) - 1])
    # Too few to reach that quantile: go on from the largest along an exponential tail.
    top = ordered[: max(len(scores) // 4, 4) + 1]
    return float(top[0] - log(expected) * (top[:-1].sum() / (len(top) - 1) - top[-1]))


def _without_outliers(ends: FloatArray, central: FloatArray) -> FloatArray:
    """The range, cut off half the central range's width beyond it."""
    width = central[0] + central[1]
    return np.where(width > 0, np.minimum(ends, central + width / 2), ends)


def _ends_between(x: FloatArray, step: int) -> FloatArray:
    """The ends of the rows that ``x[::step]`` skips.

    Memory is read once: each piece stays in cache between its minimum and its maximum.
    """
    rows, width = x.shape

    def of_columns(columns: slice) -> FloatArray:
        piece = x[:, columns].copy(order="F")
        piece[::step] = piece[1]
        return np.array([-piece.min(axis=0), piece.max(axis=0)])

    def of_runs(pieces: list[FloatArray]) -> FloatArray:
        # With narrow rows, going across the runs first keeps NumPy's inner loops long.
        first = 0 if width < 1024 else 1
        ends = np.array([-x[1], x[1]])
        for piece in pieces:
            if piece.size:
                np.maximum(ends, [-piece.min(first).min(0), piece.max(first).max(0)], out=ends)
        return ends

    if abs(x.strides[0]) < abs(x.strides[1]):
        some = max(2**17 // rows, 1)
        blocks = [slice(start, start + some) for start in range(0, width, some)]
        return np.concatenate(map_threads(of_columns, blocks, 4 * x.size), axis=1)
    whole = rows // step * step
    runs = x[:whole].reshape(-1, step, width)[:, 1:]
    pieces = [*np.array_split(runs, x.size // 2**19 + 1), x[None, whole + 1 :]]
    return np.max(map_threads(of_runs, [pieces[::2], pieces[1::2]], 4 * x.size), axis=0)


def _learn_subspace(x: FloatArray, columns: IntArray) -> Subspace:
    """Some rows span it, and others, which are as fresh to it as any, set its limit."""
    rng = np.random.default_rng(0)
    if len(columns) > _SPAN_COLUMNS:
        columns = np.sort(rng.choice(columns, _SPAN_COLUMNS, replace=False))
    rows = rng.permutation(len(x))[: _SPAN_ROWS + _SPAN_PROBES]
    spanning, probes = np.split(x[np.ix_(rows, columns)], [min(len(x) // 2, _SPAN_ROWS)])
    centre = spanning[0] + np.mean(spanning - spanning[0], axis=0)
    z = spanning - centre
    multipliers = reciprocal(np.sqrt(np.mean(z**2, axis=0)))
    z *= multipliers
    variances, axes = np.linalg.eigh(z @ z.T)
    # Directions far weaker than the rest count only in part, so that no rank has to be chosen.
    directions = z.T @ (axes / np.sqrt(variances + 1e-4 * max(variances.mean(), 1)))
    span = Subspace(columns, centre, multipliers, directions.astype(np.float32))
    distances = np.maximum(span.distance(probes), 1e-3)
    limit = np.exp(rarely_exceeded(np.log(distances)))
    return replace(span, limit=1.01 * float(limit))


def _of_sparse(x: Matrix) -> Support:
    """A column has few cells to show its tail, so the usual stored cell is its least length."""
    (rows, width), columns = x.shape, x.indices
    has_zero = np.bincount(columns, minlength=width) < rows
    ends, tails = np.empty((2, width)), np.empty((2, width))
    scores, row_numbers = np.zeros(rows), _row_numbers(x)
    for side, cells in enumerate(_SIDES * x.data):
        ends[side] = runners_up = np.where(has_zero, 0, -np.inf)
        np.maximum.at(ends[side], columns, cells)
        at_end = cells == ends[side][columns]
        alone = at_end & (np.bincount(columns[at_end], minlength=width) == 1)[columns]
        np.maximum.at(runners_up, columns[~alone], cells[~alone])
        usual = np.median(some) if len(some := cells[cells > 0][:_PROBE_CELLS]) else 0
        tails[side] = np.maximum(np.abs(ends[side]), usual)
        passed = runners_up[columns[alone]]
        strays = (cells[alone] - passed) * reciprocal(np.maximum(np.abs(passed), usual))
        np.maximum.at(scores, row_numbers[alone], strays)
    limits = ends + max(rarely_exceeded(scores), _LEAST_MARGIN) * tails
    return Support(-ends[0], ends[1], -ends[0], ends[1], -limits[0], limits[1])


def _row_numbers(x: Matrix) -> IntArray:
    return np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
