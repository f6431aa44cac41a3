"""A network's objective, its gradient, and quasi-Newton descent on it, in single precision.

The weights are one vector: a row for each hidden tanh unit and then a row for each output, every
row ending in its bias. With no units the outputs read the inputs directly.
"""

from typing import NamedTuple

import numpy as np

# Numba's products use SciPy's BLAS, whose threads can only be limited once it is loaded.
import scipy.linalg  # noqa: F401

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray, IntArray

F = np.float32
# Progress is judged over this many steps, since single steps vary too much.
WINDOW = 10
_LINE_TRIALS = 24


class Blocks(NamedTuple):
    """Training rows in blocks that fit the cache, padded with rows of no weight.

    ``x`` is shaped (blocks, inputs + 1, rows) and ends in ones, ``y`` (blocks, outputs, rows), and
    ``shares``, which sum to 1, (blocks, rows). ``classify`` asks for cross-entropy.
    """

    x: FloatArray
    y: FloatArray
    shares: FloatArray
    classify: bool


class Memory(NamedTuple):
    """The last of ``taken[0]`` steps and the changes in gradient that they made, in a ring."""

    steps: FloatArray
    changes: FloatArray
    products: FloatArray
    taken: IntArray

    @classmethod
    def empty(cls, length: int, size: int) -> "Memory":
        steps, changes = np.zeros((2, length, size), F)
        return cls(steps, changes, np.zeros(length), np.zeros(1, np.int64))


@jit
def _tanh(values: FloatArray) -> None:
    """In place, to within rounding. Unlike the library's function, this one vectorizes."""
    for i in range(len(values)):
        # Lambert's continued fraction gives tanh of the half as p / q, which is then doubled.
        half = min(max(F(0.5) * values[i], F(-4.5)), F(4.5))
        square = half * half
        p = half * (F(135135) + square * (F(17325) + square * (F(378) + square)))
        q = F(135135) + square * (F(62370) + square * (F(3150) + square * F(28)))
        values[i] = F(2) * p * q / (p * p + q * q)


@jit
def _squared(link: FloatArray, y: FloatArray, shares: FloatArray) -> float:
    """Like the other losses, it returns its total and leaves its slopes in ``link``."""
    total = F(0)
    for i in range(len(shares)):
        error = link[0, i] - y[0, i]
        link[0, i] = shares[i] * error
        total += shares[i] * error * error
    return 0.5 * float(total)


@jit
def _logistic(link: FloatArray, y: FloatArray, shares: FloatArray) -> float:
    total = 0.0
    for i in range(len(shares)):
        sign = F(1) - F(2) * y[0, i]
        against = sign * link[0, i]
        odds = np.exp(max(-abs(against), F(-30)))
        total += shares[i] * (max(against, F(0)) + np.log(F(1) + odds))
        link[0, i] = shares[i] * sign * (F(1) if against > 0 else odds) / (F(1) + odds)
    return total


@jit
def _softmax(link: FloatArray, y: FloatArray, shares: FloatArray) -> float:
    total = 0.0
    for i in range(len(shares)):
        most, own, odds = link[0, i], F(0), F(0)
        for k in range(len(link)):
            most = max(most, link[k, i])
            own += y[k, i] * link[k, i]
        for k in range(len(link)):
            link[k, i] = np.exp(max(link[k, i] - most, F(-30)))
            odds += link[k, i]
        total += shares[i] * (np.log(odds) + (most - own))
        for k in range(len(link)):
            link[k, i] = shares[i] * (link[k, i] / odds - y[k, i])
    return total


@jit
def _product(outer: FloatArray, features: FloatArray, link: FloatArray) -> None:
    if len(outer) > 1:
        np.dot(outer, features, link)
        return
    # For one output, BLAS spends longer on packing than a loop does on the sums.
    for i in range(link.shape[1]):
        link[0, i] = 0
    for j in range(len(features)):
        _add(link[0], float(outer[0, j]), features[j])


@jit
def _back(
    outer: FloatArray, features: FloatArray, link: FloatArray, slopes: FloatArray, back: FloatArray
) -> None:
    """From the slopes at the outputs, those of the outer weights and of the units' sums."""
    if len(outer) > 1:
        np.dot(link, features.T, slopes)
        np.dot(outer[:, : len(back)].copy().T, link, back)
        for j in range(len(back)):
            for i in range(link.shape[1]):
                back[j, i] *= F(1) - features[j, i] * features[j, i]
        return
    for j in range(len(features)):
        slopes[0, j] = _dot(link[0], features[j])
    for j in range(len(back)):
        weight = outer[0, j]
        for i in range(link.shape[1]):
            back[j, i] = weight * link[0, i] * (F(1) - features[j, i] * features[j, i])


@jit
def objective(
    rows: Blocks, units: int, ridge: FloatArray, weights: FloatArray, gradient: FloatArray
) -> float:
    """``mean loss + sum(ridge * weights**2) / 2``. Its slopes are written to ``gradient``."""
    _, width, length = rows.x.shape
    outputs, cut = rows.y.shape[1], units * width
    inner = weights[:cut].reshape(units, width)
    outer = weights[cut:].reshape(outputs, -1)
    slopes = np.empty(len(weights), F)
    inner_slopes, outer_slopes = (
        slopes[:cut].reshape(inner.shape),
        slopes[cut:].reshape(outer.shape),
    )
    work = np.empty((2 * units + 1 + outputs, length), F)
    hidden, back, link = work[: units + 1], work[units + 1 : -outputs], work[-outputs:]
    for i in range(length):
        hidden[units, i] = 1
    total = 0.0
    for p in range(len(weights)):
        gradient[p] = ridge[p] * weights[p]
        total += 0.5 * gradient[p] * weights[p]
    for block in range(len(rows.x)):
        x, y, shares = rows.x[block], rows.y[block], rows.shares[block]
        if units:
            np.dot(inner, x, hidden[:units])
            _tanh(hidden[:units].reshape(-1))
        features = hidden if units else x
        _product(outer, features, link)
        if not rows.classify:
            total += _squared(link, y, shares)
        else:
            total += _logistic(link, y, shares) if outputs == 1 else _softmax(link, y, shares)
        _back(outer, features, link, outer_slopes, back)
        if units:
            np.dot(back, x.T, inner_slopes)
        _add(gradient, 1.0, slopes)
    return total


@jit
def _dot(a: FloatArray, b: FloatArray) -> float:
    total = F(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return np.float64(total)


@jit
def _add(target: FloatArray, factor: float, values: FloatArray) -> None:
    single = F(factor)
    for i in range(len(target)):
        target[i] += single * values[i]


@jit
def _ascent(memory: Memory, gradient: FloatArray, result: FloatArray) -> None:
    """The inverse Hessian times the gradient, by the two loops of limited-memory BFGS."""
    steps, changes, products, taken = memory
    kept = min(taken[0], len(steps))
    parts = np.empty(kept)
    for p in range(len(result)):
        result[p] = gradient[p]
    for age in range(kept):
        k = (taken[0] - 1 - age) % len(steps)
        parts[age] = _dot(steps[k], result) / products[k]
        _add(result, -parts[age], changes[k])
    if kept:
        k = (taken[0] - 1) % len(steps)
        scale = F(products[k] / _dot(changes[k], changes[k]))
        for p in range(len(result)):
            result[p] *= scale
    for age in range(kept - 1, -1, -1):
        k = (taken[0] - 1 - age) % len(steps)
        _add(result, parts[age] - _dot(changes[k], result) / products[k], steps[k])


@jit
def descend(
    rows: Blocks,
    units: int,
    ridge: FloatArray,
    weights: FloatArray,
    memory: Memory,
    limit: int,
    tolerance: float,
    floor: float,
) -> int:
    """Improve ``weights`` in place, and return the number of steps taken, at most ``limit``.

    It stops once ``WINDOW`` steps gain less than ``tolerance * (objective + floor)``, or when
    rounding hides all gain. Two calls take the same steps as one.
    """
    work = np.empty((4, len(weights)), F)
    gradient, ascent, trial, trial_gradient = work[0], work[1], work[2], work[3]
    value = objective(rows, units, ridge, weights, gradient)
    recent = np.empty(WINDOW)
    for step in range(limit):
        if step >= WINDOW and recent[step % WINDOW] - value < tolerance * (value + floor):
            return step
        recent[step % WINDOW] = value
        _ascent(memory, gradient, ascent)
        slope = _dot(gradient, ascent)
        # Bisect for a length that gains enough and flattens the slope (the weak Wolfe conditions).
        length, short, long = 1.0, 0.0, np.inf
        for _ in range(_LINE_TRIALS):
            for p in range(len(weights)):
                moved = weights[p] - F(length) * ascent[p]
                # Numbers near underflow are many times slower to multiply.
                trial[p] = moved if abs(moved) > F(1e-12) else F(0)
            reached = objective(rows, units, ridge, trial, trial_gradient)
            flattening = slope - _dot(trial_gradient, ascent)
            if not reached < value - 1e-4 * length * slope:
                long = length
            elif flattening <= 0.1 * slope:
                short = length
            else:
                break
            length = min(2 * length, (short + long) / 2)
            if not length * slope > 1e-9 * value + 1e-15:
                return step
        else:
            return step
        k = memory.taken[0] % len(memory.steps)
        memory.taken[0] += 1
        memory.products[k], value = length * flattening, reached
        for p in range(len(weights)):
            memory.steps[k, p], weights[p] = trial[p] - weights[p], trial[p]
            memory.changes[k, p], gradient[p] = trial_gradient[p] - gradient[p], trial_gradient[p]
    return limit
