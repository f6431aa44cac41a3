"""A smoothing spline of any order, natural or periodic, by two square-root information filters.

The state is the value and its first ``order - 1`` derivatives. A periodic spline adds a copy of
the state at the first knot, from which both filters start. What is known of a state s is
``sum(d[k] * (u[k] @ [s, 1]) ** 2)``, with u unit upper triangular. One square array holds both, d
on its diagonal, so that its corner is the least objective. Only rotations without square roots
change it, and they keep their digits however unequal the weights.

``gaps[i]`` and ``gives[i]`` (one over the penalty) belong to the stretch after knot i.
"""

import numpy as np

from tikhon.numerics.jit import inline, jit
from tikhon.plain import FloatArray

# The weight that ties a state to its copy.
_RIGID = 1e80


@inline
def _absorb(known: FloatArray, row: FloatArray, weight: float, first: int) -> None:
    """Add ``weight * (row @ [s, 1]) ** 2``. The row is zero before ``first``, and is used up."""
    for k in range(first, len(row)):
        lead = row[k]
        total = known[k, k] + weight * lead * lead
        if total == 0 or lead == 0:
            continue
        keep, take = known[k, k] / total, weight * lead / total
        known[k, k], weight = total, weight * keep
        for j in range(k + 1, len(row)):
            known[k, j], row[j] = keep * known[k, j] + take * row[j], row[j] - lead * known[k, j]


@inline
def _observe(known: FloatArray, row: FloatArray, weight: float, y: float) -> None:
    for j in range(len(row)):
        row[j] = 0
    row[0], row[len(row) - 1] = 1, -y
    _absorb(known, row, weight, 0)


@inline
def _cross(known: FloatArray, row: FloatArray, rule: FloatArray, gap: float, give: float) -> float:
    """Move by a gap of either sign. Returns the log of the factor by which the determinant fell.

    The noise of the move is a sum of one kick to the top derivative at each node of ``rule``.
    """
    order, fall = len(rule), 0.0
    for k in range(order - 1):
        for j in range(order - 1, k, -1):
            term = 1.0
            for i in range(j - 1, k - 1, -1):
                term *= -gap / (j - i)
                known[k, j] += term * (known[k, i] if i > k else 1.0)
    for node in range(order):
        lever, variance = gap * rule[node, 0], abs(gap) * rule[node, 1] * give
        for j in range(len(row)):
            row[j] = 0
        pivot = 1.0
        for k in range(order - 1, -1, -1):
            lead = 1.0
            for j in range(k + 1, order):
                lead = lead * lever / (order - j) + known[k, j]
            pull = variance * known[k, k] * lead
            total = pivot + pull * lead
            keep, take = pivot / total, pull / total
            known[k, k], row[k], pivot = known[k, k] * keep, take, total
            for j in range(k + 1, len(row)):
                known[k, j], row[j] = (
                    known[k, j] - lead * row[j],
                    keep * row[j] + take * known[k, j],
                )
        fall += np.log(pivot)
    return fall


@inline
def _solve(known: FloatArray, state: FloatArray) -> None:
    """Set ``state`` to the likeliest [s, 1]."""
    state[len(state) - 1] = 1
    for k in range(len(state) - 2, -1, -1):
        total = 0.0
        for j in range(k + 1, len(state)):
            total -= known[k, j] * state[j]
        state[k] = total


@inline
def _precision(known: FloatArray, row: FloatArray) -> float:
    """That of the value."""
    variance = 0.0
    for k in range(len(row) - 1):
        total = 1.0 if k == 0 else 0.0
        for j in range(k):
            total -= row[j] * known[j, k]
        row[k] = total
        if total != 0:
            variance += total * total / known[k, k]
    return 1 / variance


@inline
def _derivatives(right: FloatArray, state: FloatArray, give: float, out: FloatArray) -> None:
    """The lower derivatives are the state; the higher follow from the pull of the right side."""
    order = len(out) // 2 - 1
    for k in range(order):
        out[k], out[2 * order - 1 - k] = state[k], 0
    for k in range(order):
        miss = state[k]
        for j in range(k + 1, len(state)):
            miss += right[k, j] * state[j]
        for j in range(k, order):
            pull = give * right[k, k] * miss * (right[k, j] if j > k else 1.0)
            out[2 * order - 1 - j] += pull if (order - j) % 2 == 0 else -pull


@jit
def smooth(
    gaps: FloatArray,
    gives: FloatArray,
    weights: FloatArray,
    y: FloatArray,
    rule: FloatArray,
    periodic: bool,
) -> tuple[FloatArray, float, float]:
    """A table, the least objective, and the log determinant.

    For each knot the table has the value and ``2 * order - 1`` derivatives just after it, and then
    the precision and the mean of its value given the other knots. ``rule`` has the nodes and
    weights of Gauss's quadrature on [0, 1], with ``order`` rows.
    """
    count, order = len(y), len(rule)
    size = (2 * order if periodic else order) + 1
    left, right = np.zeros((size, size)), np.zeros((size, size))
    row, state = np.zeros(size), np.zeros(size)
    for k in range(order if periodic else 0):
        left[k, k] = right[k, k] = _RIGID
        left[k, order + k] = right[k, order + k] = -1
    lefts, table = np.empty((count, size, size)), np.empty((count, 2 * order + 2))
    for i in range(count):
        for k in range(size):
            for j in range(size):
                lefts[i, k, j] = left[k, j]
        _observe(left, row, weights[i], y[i])
        _cross(left, row, rule, gaps[i], gives[i])
    volume = 0.0
    for i in range(count - 1, -1, -1):
        volume += _cross(right, row, rule, -gaps[i], gives[i])
        both = lefts[i]
        for k in range(size):
            for j in range(k, size):
                row[j] = right[k, j] if j > k else 1.0
            _absorb(both, row, right[k, k], k)
        _solve(both, state)
        table[i, 2 * order], table[i, 2 * order + 1] = _precision(both, row), state[0]
        _observe(both, row, weights[i], y[i])
        _solve(both, state)
        _derivatives(right, state, gives[i], table[i])
        _observe(right, row, weights[i], y[i])
    for k in range(size - 1):
        volume += np.log(lefts[0, k, k])
    return table, lefts[0, size - 1, size - 1], volume
