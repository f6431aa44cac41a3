"""A network's objective, its gradient, and quasi-Newton descent on it, in single precision.

The weights are one vector: a row for each hidden tanh unit and then a row for each output, every
row ending in its bias. With no units the outputs read the inputs directly.

The losses here are half the deviances of ``Squared``, ``Logistic`` and ``Multinomial``, and a test
holds them to that. A step takes microseconds, and leaving compiled code to call a ``Loss`` in each
makes a fit up to four times slower.
"""

import numpy as np

# Numba's products use SciPy's BLAS, whose threads can only be limited once it is loaded.
import scipy.linalg  # noqa: F401

from tikhon.families.shared.training_rows import Blocks
from tikhon.numerics import lbfgs
from tikhon.numerics.jit import jit
from tikhon.numerics.lbfgs import Memory, axpy, dot
from tikhon.plain import FloatArray

F = np.float32
# Progress is judged over this many steps, since single steps vary too much.
WINDOW = 10
_LINE_TRIALS = 24
_ARMIJO, _WOLFE = 1e-4, 0.1  # The usual c1 and 1 - c2 of a quasi-Newton line search.
_LEAST_LOG = F(-30)  # Numbers near underflow are many times slower to multiply.
_LEAST_WEIGHT = F(1e-12)  # Likewise.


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
    """Like the other losses, it returns its total and leaves its gradient in ``link``."""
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
        odds = np.exp(max(-abs(against), _LEAST_LOG))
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
            link[k, i] = np.exp(max(link[k, i] - most, _LEAST_LOG))
            odds += link[k, i]
        total += shares[i] * (np.log(odds) + (most - own))
        for k in range(len(link)):
            link[k, i] = shares[i] * (link[k, i] / odds - y[k, i])
    return total


@jit
def _forward(outer: FloatArray, features: FloatArray, link: FloatArray) -> None:
    if len(outer) > 1:
        np.dot(outer, features, link)
        return
    # For one output, BLAS spends longer on packing than a loop does on the sums.
    for i in range(link.shape[1]):
        link[0, i] = 0
    for j in range(len(features)):
        axpy(link[0], float(outer[0, j]), features[j])


@jit
def _backward(
    outer: FloatArray, features: FloatArray, link: FloatArray, out: FloatArray, back: FloatArray
) -> None:
    """From the gradient in the outputs, that in the outer weights and in the units' sums."""
    if len(outer) > 1:
        np.dot(link, features.T, out)
        np.dot(outer[:, : len(back)].copy().T, link, back)
        for j in range(len(back)):
            for i in range(link.shape[1]):
                back[j, i] *= F(1) - features[j, i] * features[j, i]
        return
    for j in range(len(features)):
        out[0, j] = dot(link[0], features[j])
    for j in range(len(back)):
        weight = outer[0, j]
        for i in range(link.shape[1]):
            back[j, i] = weight * link[0, i] * (F(1) - features[j, i] * features[j, i])


@jit
def objective(
    rows: Blocks, units: int, ridge: FloatArray, weights: FloatArray, gradient: FloatArray
) -> float:
    """``mean loss + sum(ridge * weights**2) / 2``. It also fills ``gradient``."""
    _, width, length = rows.x.shape
    outputs, cut = rows.y.shape[1], units * width
    inner = weights[:cut].reshape(units, width)
    outer = weights[cut:].reshape(outputs, -1)
    of_block = np.empty(len(weights), F)
    by_inner, by_outer = of_block[:cut].reshape(inner.shape), of_block[cut:].reshape(outer.shape)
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
        _forward(outer, features, link)
        if not rows.classify:
            total += _squared(link, y, shares)
        else:
            total += _logistic(link, y, shares) if outputs == 1 else _softmax(link, y, shares)
        _backward(outer, features, link, by_outer, back)
        if units:
            np.dot(back, x.T, by_inner)
        axpy(gradient, 1.0, of_block)
    return total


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
    work = np.empty((6, len(weights)), F)
    gradient, ascent, trial, trial_gradient = work[0], work[1], work[2], work[3]
    taken, change = work[4], work[5]
    value = objective(rows, units, ridge, weights, gradient)
    recent = np.empty(WINDOW)
    for step in range(limit):
        if step >= WINDOW and recent[step % WINDOW] - value < tolerance * (value + floor):
            return step
        recent[step % WINDOW] = value
        for p in range(len(weights)):
            ascent[p] = gradient[p]
        multipliers = lbfgs.first_loop(memory, ascent)
        lbfgs.rescale(memory, ascent)
        lbfgs.second_loop(memory, multipliers, ascent)
        slope = dot(gradient, ascent)
        # Bisect for a length that gains enough and flattens the slope (the weak Wolfe conditions).
        length, short, long = 1.0, 0.0, np.inf
        for _ in range(_LINE_TRIALS):
            for p in range(len(weights)):
                moved = weights[p] - F(length) * ascent[p]
                trial[p] = moved if abs(moved) > _LEAST_WEIGHT else F(0)
            reached = objective(rows, units, ridge, trial, trial_gradient)
            flattening = slope - dot(trial_gradient, ascent)
            if not reached < value - _ARMIJO * length * slope:
                long = length
            elif flattening <= _WOLFE * slope:
                short = length
            else:
                break
            length = min(2 * length, (short + long) / 2)
            if not length * slope > 1e-9 * value + 1e-15:
                return step
        else:
            return step
        for p in range(len(weights)):
            taken[p], weights[p] = trial[p] - weights[p], trial[p]
            change[p], gradient[p] = trial_gradient[p] - gradient[p], trial_gradient[p]
        lbfgs.remember(memory, taken, change, length * flattening)
        value = reached
    return limit
