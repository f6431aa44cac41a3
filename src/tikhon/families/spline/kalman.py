"""A smoothing spline of any order, natural or periodic, by two square-root information filters.

The state is the value and its first ``order - 1`` derivatives. A periodic spline adds a copy of
the state at the first knot, from which both filters start. What is known of a state s is
``sum(d[k] * (u[k] @ [s, 1]) ** 2)``, with u unit upper triangular. One square array holds both, d
on its diagonal, so that its corner is the least objective. Only rotations without square roots
(Gentleman, 1973) change it, and they keep their digits however unequal the weights.

``gaps[i]`` and ``diffusions[i]`` (one over the penalty) belong to the stretch after knot i.
"""

import numpy as np

from tikhon.numerics.jit import inline, jit
from tikhon.plain import FloatArray

# The weight that ties a state to its copy.
_RIGID = 1e80


@inline
def _rotate_in(known: FloatArray, row: FloatArray, weight: float, first: int) -> None:
    """Add ``weight * (row @ [s, 1]) ** 2``. The row is zero before ``first``, and is used up."""
    for k in range(first, len(row)):
        lead = row[k]
        total = known[k, k] + weight * lead * lead
        if total == 0 or lead == 0:
            continue
        cosine, sine = known[k, k] / total, weight * lead / total
        known[k, k], weight = total, weight * cosine
        for j in range(k + 1, len(row)):
            known[k, j], row[j] = cosine * known[k, j] + sine * row[j], row[j] - lead * known[k, j]


@inline
def _update(known: FloatArray, row: FloatArray, weight: float, y: float) -> None:
    for j in range(len(row)):
        row[j] = 0
    row[0], row[len(row) - 1] = 1, -y
    _rotate_in(known, row, weight, 0)


@inline
def _predict(
    known: FloatArray, row: FloatArray, rule: FloatArray, gap: float, diffusion: float
) -> float:
    """Move by a gap of either sign. Returns the log of the factor by which the determinant fell.

    The noise of the move is a sum of one impulse to the top derivative at each node of ``rule``.
    """
    order, log_ratio = len(rule), 0.0
    for k in range(order - 1):
        for j in range(order - 1, k, -1):
            term = 1.0
            for i in range(j - 1, k - 1, -1):
                term *= -gap / (j - i)
                known[k, j] += term * (known[k, i] if i > k else 1.0)
    for node in range(order):
        time, variance = gap * rule[node, 0], abs(gap) * rule[node, 1] * diffusion
        for j in range(len(row)):
            row[j] = 0
        pivot = 1.0
        for k in range(order - 1, -1, -1):
            lead = 1.0
            for j in range(k + 1, order):
                lead = lead * time / (order - j) + known[k, j]
            term = variance * known[k, k] * lead
            total = pivot + term * lead
            cosine, sine = pivot / total, term / total
            known[k, k], row[k], pivot = known[k, k] * cosine, sine, total
            for j in range(k + 1, len(row)):
                old = known[k, j]
                known[k, j], row[j] = old - lead * row[j], cosine * row[j] + sine * old
        log_ratio += np.log(pivot)
    return log_ratio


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
def _derivatives(right: FloatArray, state: FloatArray, diffusion: float, out: FloatArray) -> None:
    """The lower derivatives are the state; the higher follow from the right side's gradient."""
    order = len(out) // 2 - 1
    for k in range(order):
        out[k], out[2 * order - 1 - k] = state[k], 0
    for k in range(order):
        residual = state[k]
        for j in range(k + 1, len(state)):
            residual += right[k, j] * state[j]
        for j in range(k, order):
            term = diffusion * right[k, k] * residual * (right[k, j] if j > k else 1.0)
            out[2 * order - 1 - j] += term if (order - j) % 2 == 0 else -term


@jit
def smooth(
    gaps: FloatArray,
    diffusions: FloatArray,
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
        _update(left, row, weights[i], y[i])
        _predict(left, row, rule, gaps[i], diffusions[i])
    log_det = 0.0
    for i in range(count - 1, -1, -1):
        log_det += _predict(right, row, rule, -gaps[i], diffusions[i])
        both = lefts[i]
        for k in range(size):
            for j in range(k, size):
                row[j] = right[k, j] if j > k else 1.0
            _rotate_in(both, row, right[k, k], k)
        _solve(both, state)
        table[i, 2 * order], table[i, 2 * order + 1] = _precision(both, row), state[0]
        _update(both, row, weights[i], y[i])
        _solve(both, state)
        _derivatives(right, state, diffusions[i], table[i])
        _update(right, row, weights[i], y[i])
    for k in range(size - 1):
        log_det += np.log(lefts[0, k, k])
    return table, lefts[0, size - 1, size - 1], log_det
