"""Branch and bound for the best subset of each size.

A *group* is a run of columns that enter together. A node of the tree has some groups in, some out
and the rest free, and holds the products of the free columns and the target net of those that are
in. Its free groups are sorted by what each would explain alone, weakest first. Child i takes group
i in and leaves only the weaker ones free, so it can't do better than groups 0 to i together. One
Cholesky factorization gives that bound for every child. Nothing is inverted, so dependent columns
and more columns than rows need no special care.

References
----------
Furnival and Wilson (1974), Regressions by leaps and bounds.
"""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import lean
from tikhon.numerics.threads import map_threads
from tikhon.plain import BoolArray, FloatArray, IntArray

DEPENDENT = 1e-11  # A standardized column with less variance left than this adds nothing.
TIE = 1e-13  # Errors that differ by less than this fraction of the target's variance are equal.
# The tree is split into parts where this many groups are out. The number of parts is fixed, and
# they share nothing, so that the result does not depend on the cores or on timing.
_PARTS, _SPLIT_DEPTH = 2, 4
_MIN_SPLIT, _MIN_THREADED = 20, 27  # The tree of fewer groups is too small to be worth it.
_MAX_PAIRS_BOUNDED = 64  # With more groups and two to add, trying every pair beats the bounds.


class Incumbents(NamedTuple):
    """By size: the least error so far, and a row that marks the groups which reach it."""

    errors: FloatArray
    members: BoolArray


class _Tree(NamedTuple):
    """The nodes on the way down from the root, a row of each array per level; then scratch space.

    Level 0 holds the input. The root is its one child, which takes in a group of no columns.
    """

    matrices: FloatArray
    groups: IntArray
    ptr: IntArray
    bounds: FloatArray
    free: IntArray
    child: IntArray
    largest: IntArray
    hashes: IntArray
    gains: FloatArray
    order: IntArray
    columns: IntArray
    pivots: FloatArray
    rows: FloatArray


def _root(products: FloatArray, ptr: IntArray, deepest: int) -> _Tree:
    side, total, levels = len(products), len(ptr) - 1, deepest + 2
    groups, starts = np.zeros((2, levels, total + 1), dtype=np.int64)
    free, child, largest, hashes = np.zeros((4, levels), dtype=np.int64)
    matrices, bounds = np.empty((levels, side, side)), np.full((levels, total + 1), -1.0)
    matrices[0], groups[0], starts[0] = products, np.arange(total + 1), ptr
    free[0], child[0], largest[0] = total, total + 1, deepest
    order, columns = np.empty((2, side), dtype=np.int64)
    scratch = np.empty(total), order, columns, np.empty((side, side)), np.empty((side, side))
    return _Tree(matrices, groups, starts, bounds, free, child, largest, hashes, *scratch)


def improve(
    products: FloatArray, ptr: IntArray, best: Incumbents, wanted: BoolArray, budget: float
) -> tuple[bool, float]:
    """Make the wanted sizes of ``best`` optimal, within a budget of arithmetic operations.

    ``products`` are those of the standardized columns and then the target, and group g has the
    columns ``ptr[g]:ptr[g + 1]``. Returns whether it finished, and what it spent.
    """
    n_parts = _PARTS if len(ptr) > _MIN_SPLIT else 1

    def search(part: int) -> tuple[float, Incumbents]:
        own = Incumbents(np.where(wanted, best.errors, -np.inf), best.members.copy())
        tree = _root(products, ptr, int(np.flatnonzero(wanted).max()))
        return _search(tree, own, part, n_parts, budget / n_parts), own

    results = map_threads(search, range(n_parts), 0 if len(ptr) <= _MIN_THREADED else budget)
    for _, own in results:
        better = wanted & (own.errors < best.errors - TIE)
        best.errors[better], best.members[better] = own.errors[better], own.members[better]
    spent = [flops for flops, _ in results]
    return max(spent) <= budget / n_parts, sum(spent)


@lean
def _search(tree: _Tree, best: Incumbents, part: int, n_parts: int, budget: float) -> float:
    """Depth first. A child of ``level`` has that many groups in, and ``count`` weaker ones free."""
    errors, total = best.errors, tree.free[0]
    level, flops = 0, 0.0
    while level >= 0 and flops <= budget:
        tree.child[level] -= 1
        count = tree.child[level]
        largest = min(tree.largest[level], level + count)
        while largest > level and errors[largest] <= tree.bounds[level, count] + TIE:
            largest -= 1
        # The children still to come have fewer groups and higher bounds.
        if largest <= level or (level == 0 and count < total):
            level -= 1
            continue
        path_hash = (tree.hashes[level] * 31 + tree.groups[level, count]) % 1_000_003
        tree.hashes[level + 1] = path_hash
        out = total - level - count
        splits_here = out - (tree.free[level] - 1 - count) < _SPLIT_DEPTH <= out
        if splits_here and path_hash % n_parts != part:
            continue

        error, n_pivots, cost = _enter(tree, level, count)
        flops += cost
        strongest = 0
        for g in range(count):
            strongest = g if tree.gains[g] >= tree.gains[strongest] else strongest
        if error - tree.gains[strongest] < errors[level + 1] - TIE:
            errors[level + 1] = error - tree.gains[strongest]
            _mark(best.members[level + 1], tree.groups, tree.child, level)
            best.members[level + 1, tree.groups[level, strongest]] = True
        if largest > level + 1:
            level += 1
            tree.free[level], tree.child[level], tree.largest[level] = count, count, largest
            flops += _preorder(tree, level, n_pivots)
            flops += _bound(tree, best, level, error, budget - flops)
    return flops


@lean
def _enter(tree: _Tree, level: int, group: int) -> tuple[float, int, float]:
    """Take a group in, and find the weaker ones' gains. Returns the error, pivots and flops."""
    matrix, ptr, pivots = tree.matrices[level], tree.ptr[level], tree.pivots
    target, n_pivots = ptr[tree.free[level]], ptr[group + 1] - ptr[group] if level else 0
    error, flops = matrix[target, target], 50.0 + n_pivots**2 * target
    for t in range(n_pivots):
        error -= _cholesky_row(matrix, ptr[group] + t, pivots, t, 0, target)
    for g in range(group):
        first, width = ptr[g], ptr[g + 1] - ptr[g]
        flops += width**2 * (10 + n_pivots + width / 6)
        if width == 1:
            variance, covariance = matrix[first, first], matrix[target, first]
            for t in range(n_pivots):
                variance -= pivots[t, first] ** 2
                covariance -= pivots[t, first] * pivots[t, target]
            tree.gains[g] = covariance**2 / variance if variance > DEPENDENT else 0.0
            continue
        for column in range(width):
            tree.columns[column] = first + column
        tree.columns[width], tree.gains[g], block = target, 0.0, tree.matrices[level + 1]
        _schur_complement(tree, level, n_pivots, width + 1)
        for column in range(width):
            tree.gains[g] += _cholesky_row(block, column, tree.rows, column, column, width)
    return error, n_pivots, flops


@lean
def _preorder(tree: _Tree, level: int, n_pivots: int) -> float:
    """Fill a new level with its free groups, weakest first, and their products. Returns flops."""
    count, above, width = tree.free[level], tree.ptr[level - 1], 0
    for g in range(count):  # An insertion sort, since a child's order is nearly its parent's.
        place = g
        while place and tree.gains[tree.order[place - 1]] > tree.gains[g]:
            tree.order[place] = tree.order[place - 1]
            place -= 1
        tree.order[place] = g
    for g in range(count):
        was = tree.order[g]
        tree.groups[level, g], tree.ptr[level, g] = tree.groups[level - 1, was], width
        for column in range(above[was], above[was + 1]):
            tree.columns[width] = column
            width += 1
    tree.ptr[level, count], tree.columns[width] = width, above[tree.free[level - 1]]
    _schur_complement(tree, level - 1, n_pivots, width + 1)
    return (2.0 + n_pivots) * width**2


@lean
def _bound(tree: _Tree, best: Incumbents, level: int, error: float, budget: float) -> float:
    """Bound each child by the error of all its groups, which is a subset too. Returns flops."""
    matrix, ptr, count = tree.matrices[level], tree.ptr[level], tree.free[level]
    largest, target, flops = tree.largest[level], ptr[count], 0.0
    skip_bounds = largest == level + 1 and count > _MAX_PAIRS_BOUNDED
    for g in range(count):
        size = level + g
        # Once no wanted size could be ruled out, a better bound is of no use.
        if skip_bounds or flops > budget or (size > largest and error < best.errors[largest] - TIE):
            tree.bounds[level, g] = 0.0
            continue
        for column in range(ptr[g], ptr[g + 1]):
            error -= _cholesky_row(matrix, column, tree.rows, column, column, target)
            flops += (column + 4) * (target - column + 4)
        tree.bounds[level, g] = error
        if error < best.errors[size] - TIE:
            best.errors[size] = error
            _mark(best.members[size], tree.groups, tree.child, level - 1)
            for weaker in range(g + 1):
                best.members[size, tree.groups[level, weaker]] = True
    return flops


@lean
def _cholesky_row(
    matrix: FloatArray, pivot: int, rows: FloatArray, row: int, first: int, target: int
) -> float:
    """Make a Cholesky row, from column ``first`` to the target. Returns what it explains."""
    # Unsigned positions spare the compiler a check for negative ones, and so let it vectorize.
    start, stop = np.uint64(first), np.uint64(target + 1)
    for b in range(start, stop):
        rows[row, b] = matrix[pivot, b]
    for earlier in range(row):
        overlap = rows[earlier, pivot]
        for b in range(start, stop):
            rows[row, b] -= overlap * rows[earlier, b]
    scale = 1 / np.sqrt(rows[row, pivot]) if rows[row, pivot] > DEPENDENT else 0.0
    for b in range(start, stop):
        rows[row, b] *= scale
    return rows[row, target] ** 2


@lean
def _schur_complement(tree: _Tree, level: int, n_pivots: int, count: int) -> None:
    """Fill the next level with the products of ``columns[:count]``, net of the first pivots."""
    matrix, out = tree.matrices[level], tree.matrices[level + 1]
    for a in range(count):
        row = np.uint64(tree.columns[a])
        for b in range(a, count):
            column = np.uint64(tree.columns[b])
            value = matrix[row, column]
            for t in range(n_pivots):
                value -= tree.pivots[t, row] * tree.pivots[t, column]
            out[a, b] = out[b, a] = value


@lean
def _mark(members: BoolArray, groups: IntArray, child: IntArray, level: int) -> None:
    """Mark just the groups that were taken in, down to a level."""
    for g in range(len(members)):
        members[g] = False
    for above in range(1, level + 1):
        members[groups[above, child[above]]] = True
