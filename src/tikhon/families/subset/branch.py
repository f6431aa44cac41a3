"""Branch and bound for the best subset of each size.

A *group* is a run of columns that enter together. A node of the tree has some groups in, some out
and the rest free, and holds the products of the free columns and the target net of those that are
in. Its free groups are sorted by what each would explain alone, weakest first. Child i takes group
i in and leaves only the weaker ones free, so it can't do better than groups 0 to i together. One
Cholesky factorization gives that bound for every child. Nothing is inverted, so dependent columns
and more columns than rows need no special care.
"""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import lean
from tikhon.numerics.threads import map_threads
from tikhon.plain import BoolArray, FloatArray, IntArray

DEPENDENT = 1e-11
"""A standardized column with less variance left than this adds nothing."""
TIE = 1e-13
"""Errors that differ by less than this share of the target's variance count as equal."""

# The tree is dealt into lanes where this many groups are out. The number of lanes is fixed, and
# they share nothing, so that the result does not depend on the cores or on timing.
_LANES = 2
_DEALT_AT = 4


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
    group_ptr: IntArray
    bounds: FloatArray
    free: IntArray
    child: IntArray
    largest: IntArray
    codes: IntArray
    gains: FloatArray
    order: IntArray
    take: IntArray
    pivots: FloatArray
    rows: FloatArray


def _planted(products: FloatArray, group_ptr: IntArray, deepest: int) -> _Tree:
    side, total, levels = len(products), len(group_ptr) - 1, deepest + 2
    groups, starts = np.zeros((2, levels, total + 1), dtype=np.int64)
    free, child, largest, codes = np.zeros((4, levels), dtype=np.int64)
    matrices, bounds = np.empty((levels, side, side)), np.full((levels, total + 1), -1.0)
    matrices[0], groups[0], starts[0] = products, np.arange(total + 1), group_ptr
    free[0], child[0], largest[0] = total, total + 1, deepest
    (order, take), (pivots, rows) = np.empty((2, side), dtype=np.int64), np.empty((2, side, side))
    scratch = np.empty(total), order, take, pivots, rows
    return _Tree(matrices, groups, starts, bounds, free, child, largest, codes, *scratch)


def improve(
    products: FloatArray, group_ptr: IntArray, best: Incumbents, wanted: BoolArray, budget: float
) -> tuple[bool, float]:
    """Make the wanted sizes of ``best`` optimal, within a budget of arithmetic operations.

    ``products`` are those of the standardized columns and then the target, and group u has the
    columns ``group_ptr[u]:group_ptr[u + 1]``. Returns whether it finished, and what it spent.
    """
    lanes = _LANES if len(group_ptr) > 20 else 1

    def search(lane: int) -> tuple[float, Incumbents]:
        own = Incumbents(np.where(wanted, best.errors, -np.inf), best.members.copy())
        tree = _planted(products, group_ptr, int(np.flatnonzero(wanted).max()))
        return _search(tree, own, lane, lanes, budget / lanes), own

    results = map_threads(search, range(lanes), 0 if len(group_ptr) < 28 else budget)
    for _, own in results:
        better = wanted & (own.errors < best.errors - TIE)
        best.errors[better], best.members[better] = own.errors[better], own.members[better]
    spent = [work for work, _ in results]
    return max(spent) <= budget / lanes, sum(spent)


@lean
def _search(tree: _Tree, best: Incumbents, lane: int, lanes: int, budget: float) -> float:
    """Depth first. A child of ``level`` has that many groups in, and ``count`` weaker ones free."""
    errors, total = best.errors, tree.free[0]
    level, work = 0, 0.0
    while level >= 0 and work <= budget:
        tree.child[level] -= 1
        count = tree.child[level]
        largest = min(tree.largest[level], level + count)
        while largest > level and errors[largest] <= tree.bounds[level, count] + TIE:
            largest -= 1
        # The children still to come have fewer groups and higher bounds.
        if largest <= level or (level == 0 and count < total):
            level -= 1
            continue
        code = tree.codes[level + 1] = (
            tree.codes[level] * 31 + tree.groups[level, count]
        ) % 1_000_003
        out = total - level - count
        if out - (tree.free[level] - 1 - count) < _DEALT_AT <= out and code % lanes != lane:
            continue

        error, taken, cost = _enter(tree, level, count)
        work += cost
        strongest = 0
        for u in range(count):
            strongest = u if tree.gains[u] >= tree.gains[strongest] else strongest
        if error - tree.gains[strongest] < errors[level + 1] - TIE:
            errors[level + 1] = error - tree.gains[strongest]
            _mark(best.members[level + 1], tree.groups, tree.child, level)
            best.members[level + 1, tree.groups[level, strongest]] = True
        if largest > level + 1:
            level += 1
            tree.free[level], tree.child[level], tree.largest[level] = count, count, largest
            work += _arrange(tree, level, taken)
            work += _bound(tree, best, level, error, budget - work)
    return work


@lean
def _enter(tree: _Tree, level: int, group: int) -> tuple[float, int, float]:
    """Take a group in, and find the weaker ones' gains. Return the error, its columns, the work."""
    matrix, group_ptr, pivots = tree.matrices[level], tree.group_ptr[level], tree.pivots
    target, taken = (
        group_ptr[tree.free[level]],
        group_ptr[group + 1] - group_ptr[group] if level else 0,
    )
    error, work = matrix[target, target], 50.0 + taken**2 * target
    for t in range(taken):
        error -= _whiten(matrix, group_ptr[group] + t, pivots, t, 0, target)
    for u in range(group):
        first, width = group_ptr[u], group_ptr[u + 1] - group_ptr[u]
        work += width**2 * (10 + taken + width / 6)
        if width == 1:
            variance, shared = matrix[first, first], matrix[target, first]
            for t in range(taken):
                variance -= pivots[t, first] ** 2
                shared -= pivots[t, first] * pivots[t, target]
            tree.gains[u] = shared**2 / variance if variance > DEPENDENT else 0.0
            continue
        for column in range(width):
            tree.take[column] = first + column
        tree.take[width], tree.gains[u], block = target, 0.0, tree.matrices[level + 1]
        _net(matrix, pivots, taken, tree.take, width + 1, block)
        for column in range(width):
            tree.gains[u] += _whiten(block, column, tree.rows, column, column, width)
    return error, taken, work


@lean
def _arrange(tree: _Tree, level: int, taken: int) -> float:
    """Fill a new level with its free groups, weakest first, and their products. Return the work."""
    count, above, width = tree.free[level], tree.group_ptr[level - 1], 0
    _sort(tree.gains, count, tree.order)
    for u in range(count):
        was = tree.order[u]
        tree.groups[level, u], tree.group_ptr[level, u] = tree.groups[level - 1, was], width
        for column in range(above[was], above[was + 1]):
            tree.take[width] = column
            width += 1
    tree.group_ptr[level, count], tree.take[width] = width, above[tree.free[level - 1]]
    _net(tree.matrices[level - 1], tree.pivots, taken, tree.take, width + 1, tree.matrices[level])
    return (2.0 + taken) * width**2


@lean
def _bound(tree: _Tree, best: Incumbents, level: int, error: float, budget: float) -> float:
    """Bound each child by the error of all its groups, which is a subset too. Return the work."""
    matrix, group_ptr, count = tree.matrices[level], tree.group_ptr[level], tree.free[level]
    largest, target, work = tree.largest[level], group_ptr[count], 0.0
    # With many groups and only two to add, trying every pair costs less than the bounds.
    hasty = largest == level + 1 and count > 64
    for u in range(count):
        size = level + u
        # Once no wanted size could be ruled out, a better bound is of no use.
        if hasty or work > budget or (size > largest and error < best.errors[largest] - TIE):
            tree.bounds[level, u] = 0.0
            continue
        for column in range(group_ptr[u], group_ptr[u + 1]):
            error -= _whiten(matrix, column, tree.rows, column, column, target)
            work += (column + 4) * (target - column + 4)
        tree.bounds[level, u] = error
        if error < best.errors[size] - TIE:
            best.errors[size] = error
            _mark(best.members[size], tree.groups, tree.child, level - 1)
            for weaker in range(u + 1):
                best.members[size, tree.groups[level, weaker]] = True
    return work


@lean
def _whiten(
    matrix: FloatArray, pivot: int, rows: FloatArray, row: int, first: int, target: int
) -> float:
    """Make a Cholesky row, from column ``first`` to the target. Return what it explains."""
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
def _net(
    matrix: FloatArray, pivots: FloatArray, taken: int, take: IntArray, count: int, out: FloatArray
) -> None:
    """The products of the columns ``take[:count]``, net of the first ``taken`` pivots."""
    for a in range(count):
        row = np.uint64(take[a])
        for b in range(a, count):
            column = np.uint64(take[b])
            value = matrix[row, column]
            for t in range(taken):
                value -= pivots[t, row] * pivots[t, column]
            out[a, b] = out[b, a] = value


@lean
def _sort(keys: FloatArray, count: int, order: IntArray) -> None:
    """By insertion, since a child's order is nearly its parent's."""
    for u in range(count):
        place = u
        while place and keys[order[place - 1]] > keys[u]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = u


@lean
def _mark(members: BoolArray, groups: IntArray, child: IntArray, level: int) -> None:
    """Mark just the groups that were taken in, down to a level."""
    for u in range(len(members)):
        members[u] = False
    for above in range(1, level + 1):
        members[groups[above, child[above]]] = True
