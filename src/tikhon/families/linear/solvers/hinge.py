"""The linear support vector machine.

The objective is ``shares @ max(0, 1 - signs * (x @ b)) + alpha / 2 * |b[held]|**2``. It is solved
by an augmented Lagrangian, with Newton steps in which only the rows near the margin take part.
Where those are costly, coordinate ascent on the dual goes first, for as long as it makes headway.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.families.linear.solvers.hinge_dual import CsrParts, ascend
from tikhon.families.linear.solvers.precision import unconverged
from tikhon.plain import BoolArray, FloatArray, Matrix, is_sparse

# With no more rows or columns than this, Newton steps alone are quicker.
_CHEAP_NEWTON = 300
# The ascent goes on while so many rounds, of so many passes each, halve the gap.
_PATIENCE, _PASSES = 6, 20
_MAX_STEPS = 2000
_MAX_FACTORIZED = 1500


class PrimalDual(NamedTuple):
    """The weights, and each row's multiplier: 0 beyond the margin and 1 inside it."""

    beta: FloatArray
    multipliers: FloatArray


@dataclass(frozen=True, eq=False)
class SvmProblem:
    """Rows (a C-ordered array or CSR), their shares, and which columns are penalized."""

    x: Matrix
    shares: FloatArray
    held: BoolArray

    @cached_property
    def parts(self) -> CsrParts:
        x = self.x
        if is_sparse(x):
            return x.indptr.astype(np.intp), x.indices.astype(np.uint32), x.data
        return np.arange(len(x) + 1) * x.shape[1], np.zeros(0, np.uint32), x.ravel()

    @cached_property
    def free_reach(self) -> float:
        """Lets an unpenalized weight move about as readily as the readiest of the others."""
        return float((self.shares @ (self.x * self.x))[self.held].max(initial=1e-6))

    def solve(
        self, signs: FloatArray, alpha: float, start: PrimalDual, tolerance: float
    ) -> PrimalDual:
        """Go on from ``start`` until the duality gap is this share of the objective."""
        stiffness = 2.0 if tolerance > 1e-8 else 50.0
        if min(self.x.shape) > _CHEAP_NEWTON:
            start, gap = self._by_dual(signs, alpha, start, tolerance)
            if gap <= tolerance:
                return start
            stiffness = float(np.clip(0.3 / np.sqrt(gap), 2, 100))
        return _by_lagrangian(self, signs, alpha, start, stiffness, tolerance)

    def _by_dual(
        self, signs: FloatArray, alpha: float, start: PrimalDual, tolerance: float
    ) -> tuple[PrimalDual, float]:
        x, held, free, pulls = self.x, self.held, np.flatnonzero(~self.held), self.shares * signs
        reach = np.where(held, 1, self.free_reach) / alpha
        b = (pulls * start.multipliers) @ x * reach
        # Multipliers found at a larger alpha would overshoot at this one.
        scale = np.clip((b * held) @ start.beta / ((b * held) @ b + 1e-300), 0, 1)
        b, multipliers, centres = scale * b, scale * start.multipliers, start.beta[free]
        b[free] += centres
        rows, gaps = np.arange(len(signs)), [np.inf] * (_PATIENCE + 1)
        while tolerance < min(gaps) <= min(gaps[:-_PATIENCE]) / 2:
            ascend(self.parts, pulls, reach, free, rows, (b, multipliers, centres), _PASSES)
            shortfall = 1 - signs * (x @ b)
            loss = self.shares @ np.maximum(shortfall, 0)
            imbalance = np.abs(b[free] - centres) / reach[free] @ (1 + np.abs(centres))
            gap = loss - self.shares @ (multipliers * shortfall) + imbalance
            gaps.append(gap / (loss + alpha * (b * held) @ b / 2 + 1e-14))
            # A row at a bound and well clear of the margin is left alone for a round.
            rows = np.flatnonzero((multipliers != (shortfall > 0)) | (np.abs(shortfall) < 0.2))
        return PrimalDual(b, multipliers), gaps[-1]


def _by_lagrangian(
    problem: SvmProblem,
    signs: FloatArray,
    alpha: float,
    start: PrimalDual,
    stiffness: float,
    tolerance: float,
) -> PrimalDual:
    x, shares, held, (b, multipliers) = problem.x, problem.shares, problem.held, start
    ridge, shortfall = alpha * held, 1 - signs * (x @ b)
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
            _line_search(trial, rate, shares * change, -fall, float(ridge @ step**2))
            if fall > 0
            else 0
        )
        b, shortfall = b + length * step, shortfall + length * change
        pull, loss = np.clip(trial + length * rate, 0, 1), shares @ np.maximum(shortfall, 0)
        gap, enough = (
            loss - shares @ (pull * shortfall),
            tolerance * (loss + ridge @ b**2 / 2) + 1e-14,
        )
        if max(gap, fall) <= enough:
            return PrimalDual(b, pull)
        # A full step stays on one quadratic piece, and so lands on its minimum.
        if gap > enough and (fall <= gap or abs(length - 1) < 1e-4):
            multipliers, stiffness = pull, min(4 * stiffness, 1e6)
    unconverged()
    return PrimalDual(b, multipliers)


def _newton(rows: Matrix, bends: FloatArray, ridge: FloatArray, gradient: FloatArray) -> FloatArray:
    """Solve with ``rows' diag(bends) rows + diag(ridge)``, in the smaller of its two sizes."""
    count, width = rows.shape
    if min(count, width) > (_MAX_FACTORIZED / 4 if is_sparse(rows) else _MAX_FACTORIZED):
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import LinearOperator, cg

        columns = rows.T
        hessian = LinearOperator(
            (width, width), lambda v: columns @ (bends * (rows @ v)) + ridge * v, dtype=float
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


def _products(matrix: Matrix, beta: FloatArray) -> FloatArray:
    scaled = matrix * np.sqrt(beta)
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
