"""The linear support vector machine, by an augmented Lagrangian with Newton's method inside.

The objective is ``shares @ max(0, 1 - a b) + alpha / 2 * |b[held]|**2``, where a's rows carry
their class's sign. Only the rows near the margin enter a Newton step.
"""

from typing import NamedTuple

import numpy as np

from tikhon.plain import BoolArray, FloatArray, Matrix, is_sparse
from tikhon.solvers.precision import unconverged

_MAX_STEPS = 2000
_MAX_FACTORIZED = 1500


class Machine(NamedTuple):
    """The weights, and each row's multiplier: 0 beyond the margin and 1 inside it."""

    weights: FloatArray
    multipliers: FloatArray


def solve(
    x: Matrix,
    signs: FloatArray,
    shares: FloatArray,
    held: BoolArray,
    alpha: float,
    start: Machine,
    tolerance: float,
) -> Machine:
    """Go on from ``start`` until the duality gap is this share of the objective."""
    b, multipliers = start
    ridge, stiffness = alpha * held, 2.0 if tolerance > 1e-8 else 50.0
    shortfall = 1 - signs * (x @ b)
    for _ in range(_MAX_STEPS):
        trial = multipliers + stiffness * shortfall
        pull = np.clip(trial, 0, 1)
        gradient = ridge * b - (shares * signs * pull) @ x
        margin = np.flatnonzero(pull == trial)
        bends = stiffness * shares[margin]
        step = -_newton(x[margin], bends, np.where(held, alpha, 1e-6 * shares.mean()), gradient)
        change, fall = -signs * (x @ step), -gradient @ step
        rate = stiffness * change
        length = (
            _line_search(trial, rate, shares * change, -fall, ridge @ step**2) if fall > 0 else 0
        )
        b, shortfall = b + length * step, shortfall + length * change
        pull, loss = np.clip(trial + length * rate, 0, 1), shares @ np.maximum(shortfall, 0)
        gap, enough = (
            loss - shares @ (pull * shortfall),
            tolerance * (loss + ridge @ b**2 / 2) + 1e-14,
        )
        if max(gap, fall) <= enough:
            return Machine(b, pull)
        # A full step stays on one quadratic piece, and so lands on its minimum.
        if gap > enough and (fall <= gap or abs(length - 1) < 1e-4):
            multipliers, stiffness = pull, min(4 * stiffness, 1e6)
    unconverged()
    return Machine(b, multipliers)


def _newton(rows: Matrix, bends: FloatArray, ridge: FloatArray, gradient: FloatArray) -> FloatArray:
    """Solve with ``rows' diag(bends) rows + diag(ridge)``, in the smaller of its two sizes."""
    count, width = rows.shape
    if min(count, width) > (_MAX_FACTORIZED / 4 if is_sparse(rows) else _MAX_FACTORIZED):
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import LinearOperator, cg

        hessian = LinearOperator(
            (width, width), lambda v: (bends * (rows @ v)) @ rows + ridge * v, dtype=float
        )
        diagonal = diags_array(1 / (bends @ (rows * rows) + ridge))
        return cg(hessian, gradient, rtol=1e-2, maxiter=300, M=diagonal)[0]
    if count >= width:
        hessian = _products(rows.T, bends)
        hessian.flat[:: width + 1] = hessian.diagonal() * (1 + 1e-14) + ridge
        return np.linalg.solve(hessian, gradient)
    inner, plain = _products(rows, 1 / ridge), gradient / ridge
    inner.flat[:: count + 1] = inner.diagonal() * (1 + 1e-14) + 1 / bends
    return plain - np.linalg.solve(inner, rows @ plain) @ rows / ridge


def _products(matrix: Matrix, weights: FloatArray) -> FloatArray:
    scaled = matrix * np.sqrt(weights)
    return (scaled @ scaled.T).toarray() if is_sparse(matrix) else scaled @ scaled.T


def _line_search(
    trial: FloatArray, rate: FloatArray, effect: FloatArray, slope: float, bend: float
) -> float:
    """The root of ``slope + bend t + effect @ (clip(trial + t rate) - clip(trial))``.

    It rises in straight pieces, which meet where a row joins or leaves the margin.
    """
    moving = rate != 0
    trial, rate, steepness = trial[moving], rate[moving], (effect * rate)[moving]
    joins, leaves = np.maximum(((rate < 0) - trial) / rate, 0), ((rate > 0) - trial) / rate
    met = leaves > 0
    times = np.concatenate([[0], joins[met], leaves[met]])
    order = np.argsort(times)
    times, bends = times[order], np.cumsum(np.r_[bend, steepness[met], -steepness[met]][order])
    slopes = slope + np.append(0, np.cumsum(bends[:-1] * np.diff(times)))
    piece = max(int(np.searchsorted(slopes, 1e-12 * slope)) - 1, 0)
    if bends[piece] <= 0 or (piece == len(times) - 1 and not bend):
        return float(times[piece])
    return float(times[piece] - slopes[piece] / bends[piece])
