"""Branch and bound for the best subset of each size.

A *unit* is a run of columns that enter together. A node of the tree has some units in, some out
and the rest free, and holds the products of the free columns and the target net of those that are
in. Its free units are sorted by what each would explain alone, weakest first. Child i takes unit i
in and leaves only the weaker ones free, so it can't do better than units 0 to i together; and one
Cholesky factorization gives that bound for every child. Nothing is inverted, so dependent columns
and more columns than rows need no special care.
"""

from typing import NamedTuple

import numpy as np

from tikhon.plain import BoolArray, FloatArray, IntArray
from tikhon.solvers.jit import jit
from tikhon.threads import map_threads

DEPENDENT = 1e-11
"""A standardized column with less variance left than this adds nothing."""
TIE = 1e-13
"""Errors that differ by less than this share of the target's variance count as equal."""

# The tree is dealt into lanes where this many units are out. The number of lanes is fixed, and
# they share nothing, so that the result does not depend on the cores or on timing.
_LANES = 2
_DEALT_AT = 4


class Incumbents(NamedTuple):
    """By size: the least error so far, and a row that marks the units which reach it."""

    errors: FloatArray
    members: BoolArray


def improve(
    products: FloatArray, edges: IntArray, best: Incumbents, wanted: BoolArray, budget: float
) -> tuple[bool, float]:
    """Make the wanted sizes of ``best`` optimal, within a budget of arithmetic operations.

    ``products`` are those of the standardized columns and then the target, and unit u has the
    columns ``edges[u]:edges[u + 1]``. Returns whether the search finished, and what it spent.
    """
    lanes = _LANES if len(edges) > 20 else 1

    def search(lane: int) -> tuple[float, Incumbents]:
        own = Incumbents(np.where(wanted, best.errors, -np.inf), best.members.copy())
        deepest = int(np.flatnonzero(wanted).max())
        return _search(products, edges, *own, deepest, lane, lanes, budget / lanes), own

    results = map_threads(search, range(lanes), 0 if len(edges) < 28 else budget)
    for _, own in results:
        better = wanted & (own.errors < best.errors - TIE)
        best.errors[better], best.members[better] = own.errors[better], own.members[better]
    spent = [work for work, _ in results]
    return max(spent) <= budget / lanes, sum(spent)


@jit
def _search(
    products: FloatArray,
    edges: IntArray,
    errors: FloatArray,
    members: BoolArray,
    deepest: int,
    lane: int,
    lanes: int,
    budget: float,
) -> float:
    """Depth first, with a row of each array per level. Level 0 is the input, and 1 the root."""
    side, total, levels = len(products), len(edges) - 1, deepest + 2
    matrices = np.empty((levels, side, side))
    units, starts = np.empty((levels, total + 1), np.int64), np.empty((levels, total + 1), np.int64)
    free, child, top = (
        np.empty(levels, np.int64),
        np.empty(levels, np.int64),
        np.empty(levels, np.int64),
    )
    codes, bounds = np.zeros(levels, np.int64), np.empty((levels, total + 1))
    pivots, rows, gains = np.empty((side, side)), np.empty((side, side)), np.empty(total)
    order, take = np.empty(total, np.int64), np.empty(side, np.int64)
    for a in range(side):
        for b in range(side):
            matrices[0, a, b] = products[a, b]
    # The root is the child that takes in a unit of no columns.
    for u in range(total + 1):
        units[0, u], starts[0, u] = u, edges[u]
    free[0], child[0], top[0], bounds[0, total] = total, total + 1, deepest, -1.0
    level, work = 0, 0.0
    while level >= 0 and work <= budget:
        child[level] -= 1
        count, size = child[level], level
        largest = min(top[level], size + count)
        while largest > size and errors[largest] <= bounds[level, count] + TIE:
            largest -= 1
        if largest <= size or (level == 0 and count < total):
            level -= 1
            continue
        codes[level + 1] = (codes[level] * 31 + units[level, count] + 1) % 1_000_003
        out = total - size - count
        if out - (free[level] - 1 - count) < _DEALT_AT <= out and codes[level + 1] % lanes != lane:
            continue

        parent, edge, target = matrices[level], starts[level], starts[level, free[level]]
        taken = edge[count + 1] - edge[count] if level else 0
        error = parent[target, target]
        for t in range(taken):
            error -= _whiten(parent, edge[count] + t, pivots, t, 0, target)
        work += _gains(
            parent, pivots, taken, edge, count, target, gains, take, matrices[level + 1], rows
        )
        strongest = 0
        for u in range(count):
            strongest = u if gains[u] >= gains[strongest] else strongest
        if error - gains[strongest] < errors[size + 1] - TIE:
            errors[size + 1] = error - gains[strongest]
            _mark(members[size + 1], units, child, level)
            members[size + 1, units[level, strongest]] = True
        if largest == size + 1:
            continue

        level += 1
        free[level], child[level], top[level] = count, count, largest
        _sort(gains, count, order)
        width = 0
        for u in range(count):
            units[level, u], starts[level, u] = units[level - 1, order[u]], width
            for column in range(edge[order[u]], edge[order[u] + 1]):
                take[width] = column
                width += 1
        starts[level, count], take[width] = width, target
        matrix = matrices[level]
        _net(parent, pivots, taken, take, width + 1, matrix)
        work += (2 + taken) * width**2
        # With many units and only two to add, trying every pair costs less than the bounds.
        hasty = largest == size + 2 and count > 64
        for u in range(count):
            # Once no wanted size could be ruled out, a better bound is of no use.
            if hasty or work > budget or (u + size >= largest and error < errors[largest] - TIE):
                bounds[level, u] = 0.0
                continue
            for column in range(starts[level, u], starts[level, u + 1]):
                error -= _whiten(matrix, column, rows, column, column, width)
                work += (column + 4) * (width - column + 4)
            bounds[level, u] = error
            if size + u < deepest and error < errors[size + u + 1] - TIE:
                errors[size + u + 1] = error
                _mark(members[size + u + 1], units, child, level - 1)
                for weaker in range(u + 1):
                    members[size + u + 1, units[level, weaker]] = True
    return work


@jit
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


@jit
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


@jit
def _gains(
    matrix: FloatArray,
    pivots: FloatArray,
    taken: int,
    edges: IntArray,
    count: int,
    target: int,
    gains: FloatArray,
    take: IntArray,
    block: FloatArray,
    rows: FloatArray,
) -> float:
    """What each of the first units would explain beyond the pivots. Return the work done."""
    work = 50.0 + taken**2 * target
    for u in range(count):
        first, width = edges[u], edges[u + 1] - edges[u]
        work += width**2 * (10 + taken + width / 6)
        if width == 1:
            variance, shared = matrix[first, first], matrix[target, first]
            for t in range(taken):
                variance -= pivots[t, first] ** 2
                shared -= pivots[t, first] * pivots[t, target]
            gains[u] = shared**2 / variance if variance > DEPENDENT else 0.0
            continue
        for column in range(width):
            take[column] = first + column
        take[width], gains[u] = target, 0.0
        _net(matrix, pivots, taken, take, width + 1, block)
        for column in range(width):
            gains[u] += _whiten(block, column, rows, column, column, width)
    return work


@jit
def _sort(keys: FloatArray, count: int, order: IntArray) -> None:
    """By insertion, since a child's order is nearly its parent's."""
    for u in range(count):
        place = u
        while place and keys[order[place - 1]] > keys[u]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = u


@jit
def _mark(members: BoolArray, units: IntArray, child: IntArray, level: int) -> None:
    """Mark just the units that were taken in, down to a level."""
    for u in range(len(members)):
        members[u] = False
    for above in range(1, level + 1):
        members[units[above, child[above]]] = True
