"""The linear support vector machine.

It minimizes ``row_weights @ max(0, 1 - y * (x @ beta)) + alpha / 2 * |beta[penalized]|**2`` by an
augmented Lagrangian, with semismooth Newton steps in which only the rows near the margin take part.
Where those are costly, dual coordinate ascent goes first, for as long as it makes headway.

References
----------
Hsieh et al. (2008), A dual coordinate descent method for large-scale linear SVM.
Yan and Li (2020), An efficient augmented Lagrangian method for support vector machine.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.families.linear.solvers.precision import unconverged
from tikhon.numerics.jit import jit
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, is_sparse

_CHEAP_NEWTON = 300  # On tall data with no more columns than this, Newton steps alone are quicker.
# Ascent goes on while so many rounds, of so many passes, halve the gap.
_PATIENCE, _PASSES = 12, 10
_USEFUL_GAP = 0.3  # An ascent that ends with a wider one is no start for Newton steps.
_SHRINKING = 0.2  # A row at a bound and this far from the margin is left alone for a round.
_MAX_STEPS = 2000  # A backstop, with a warning.
_MAX_FACTORIZED = 1500  # Beyond this, conjugate gradients are quicker.
_SIGMA_GROWTH, _MAX_SIGMA = 4, 1e6  # The augmentation is capped, since it hurts the conditioning.
_TINY = 1e-14  # About the rounding error of a sum of order 1.


class PrimalDual(NamedTuple):
    """The coefficients, and each row's multiplier: 0 beyond the margin and 1 inside it."""

    beta: FloatArray
    dual: FloatArray


class _Csr(NamedTuple):
    """Dense rows have no ``indices``."""

    indptr: IntArray
    indices: IntArray
    data: FloatArray


@dataclass(frozen=True, eq=False)
class SvmProblem:
    """``x`` is a C-ordered array or CSR. A target ``y`` is -1 or 1."""

    x: Matrix
    row_weights: FloatArray
    penalized: BoolArray
    offset: FloatArray | float = 0.0

    @cached_property
    def csr(self) -> _Csr:
        x = self.x
        if is_sparse(x):
            return _Csr(x.indptr.astype(np.intp), x.indices.astype(np.uint32), x.data)
        return _Csr(np.arange(len(x) + 1) * x.shape[1], np.zeros(0, np.uint32), x.ravel())

    @cached_property
    def free_step(self) -> float:
        """Lets an unpenalized coefficient move about as readily as the readiest of the others."""
        return float((self.row_weights @ (self.x * self.x))[self.penalized].max(initial=1e-6))

    def solve(self, y: FloatArray, alpha: float, start: PrimalDual, tol: float) -> PrimalDual:
        """Go on from ``start`` until the duality gap is this fraction of the objective."""
        # The nearer the start is to the answer, the stronger the augmentation can be.
        sigma = 2.0 if tol > 1e-8 else 50.0
        if self.x.shape[1] > min(_CHEAP_NEWTON, len(y) / 2):
            ascended, gap = self._by_dual(y, alpha, start, tol)
            if gap <= tol:
                return ascended
            # Under a weak penalty, multipliers that are a little off give weights that are far off.
            if gap < _USEFUL_GAP:
                start, sigma = ascended, float(np.clip(0.3 / np.sqrt(gap), 2, 100))
        return self._by_lagrangian(y, alpha, start, sigma, tol)

    def _by_dual(
        self, y: FloatArray, alpha: float, start: PrimalDual, tol: float
    ) -> tuple[PrimalDual, float]:
        x, w, penalized = self.x, self.row_weights, self.penalized
        wy, free = w * y, np.flatnonzero(~penalized)
        steps = np.where(penalized, 1, self.free_step) / alpha
        beta = (wy * start.dual) @ x * steps
        # Multipliers found at a larger alpha would overshoot at this one.
        scale = (beta * penalized) @ start.beta / ((beta * penalized) @ beta + 1e-300)
        beta, dual = fit = PrimalDual(*(np.clip(scale, 0, 1) * v for v in (beta, start.dual)))
        beta[free] += (centres := start.beta[free])
        rows, gaps = np.arange(len(y)), [np.inf] * (_PATIENCE + 1)
        while tol < min(gaps) <= min(gaps[:-_PATIENCE]) / 2:
            _ascend(self.csr, wy, 1 - y * self.offset, steps, rows, fit, free, centres)
            slack = 1 - y * (x @ beta + self.offset)
            loss = w @ np.maximum(slack, 0)
            infeasibility = np.abs(beta[free] - centres) / steps[free] @ (1 + np.abs(centres))
            gap = loss - w @ (dual * slack) + infeasibility
            gaps.append(gap / (loss + alpha * (beta * penalized) @ beta / 2 + _TINY))
            rows = np.flatnonzero((dual != (slack > 0)) | (np.abs(slack) < _SHRINKING))
        return fit, gaps[-1]

    def _by_lagrangian(
        self, y: FloatArray, alpha: float, start: PrimalDual, sigma: float, tol: float
    ) -> PrimalDual:
        x, w, (beta, dual) = self.x, self.row_weights, start
        ridge, slack = alpha * self.penalized, 1 - y * (x @ beta + self.offset)
        definite_ridge = np.where(self.penalized, alpha, 1e-6 * w.mean())
        for _ in range(_MAX_STEPS):
            trial = dual + sigma * slack
            projected = np.clip(trial, 0, 1)
            gradient = ridge * beta - (w * y * projected) @ x
            margin = np.flatnonzero(projected == trial)
            step = -_newton(x[margin], sigma * w[margin], definite_ridge, gradient)
            change, decrement, length = -y * (x @ step), -gradient @ step, 0.0
            rate = sigma * change
            if decrement > 0:
                length = _line_search(trial, rate, w * change, -decrement, float(ridge @ step**2))
            beta, slack = beta + length * step, slack + length * change
            projected, loss = np.clip(trial + length * rate, 0, 1), w @ np.maximum(slack, 0)
            gap, goal = loss - w @ (projected * slack), tol * (loss + ridge @ beta**2 / 2) + _TINY
            if max(gap, decrement) <= goal:
                return PrimalDual(beta, projected)
            # A full step stays on one quadratic piece, and so lands on its minimum.
            if gap > goal and (decrement <= gap or abs(length - 1) < 1e-4):
                dual, sigma = projected, min(_SIGMA_GROWTH * sigma, _MAX_SIGMA)
        unconverged()
        return PrimalDual(beta, dual)


@jit
def _ascend(
    x: _Csr,
    wy: FloatArray,
    margins: FloatArray,
    steps: FloatArray,
    rows: IntArray,
    fit: PrimalDual,
    free: IntArray,
    centres: FloatArray,
) -> None:
    """Update some rows' multipliers in place, in random orders. ``steps`` are inverse penalties:
    a ``free`` coefficient is penalized about its centre, which is renewed after each pass."""
    (indptr, indices, data), (beta, dual) = x, fit
    diagonal, state = np.zeros(len(wy)), len(rows)
    for _ in range(_PASSES):
        for turn in range(len(rows)):
            state = (state * 48271 + 1) % 2147483647  # A linear congruential generator.
            other = turn + state % (len(rows) - turn)
            i, rows[other] = rows[other], rows[turn]
            rows[turn] = i
            row, columns = data[indptr[i] : indptr[i + 1]], indices[indptr[i] : indptr[i + 1]]
            link = 0.0
            if len(indices):
                for k in range(len(row)):
                    link += row[k] * beta[columns[k]]
            else:
                for k in range(len(row)):
                    link += row[k] * beta[k]
            slack = margins[i] - np.sign(wy[i]) * link
            if dual[i] == (slack > 0):
                continue
            if not diagonal[i]:
                for k in range(len(row)):
                    diagonal[i] += row[k] ** 2 * steps[np.intp(columns[k]) if len(indices) else k]
            new = min(max(dual[i] + slack / (diagonal[i] * abs(wy[i])), 0.0), 1.0)
            delta, dual[i] = (new - dual[i]) * wy[i], new
            if len(indices):
                for k in range(len(row)):
                    beta[columns[k]] += delta * row[k] * steps[columns[k]]
            else:
                for k in range(len(row)):
                    beta[k] += delta * row[k] * steps[k]
        for k, j in enumerate(free):
            beta[j], centres[k] = 2 * beta[j] - centres[k], beta[j]


def _newton(rows: Matrix, w: FloatArray, ridge: FloatArray, gradient: FloatArray) -> FloatArray:
    """Solve with ``rows' diag(w) rows + diag(ridge)``, in the smaller of its two sizes."""
    count, width = rows.shape
    if min(count, width) > (_MAX_FACTORIZED / 4 if is_sparse(rows) else _MAX_FACTORIZED):
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import LinearOperator, cg

        columns = rows.T
        hessian = LinearOperator(
            (width, width), lambda v: columns @ (w * (rows @ v)) + ridge * v, dtype=float
        )
        diagonal = diags_array(1 / (w @ (rows * rows) + ridge))
        return cg(hessian, gradient, rtol=1e-2, maxiter=300, M=diagonal)[0]
    if count >= width:
        hessian = _gram(rows.T, w)
        hessian.flat[:: width + 1] = hessian.diagonal() * (1 + _TINY) + ridge
        return np.linalg.solve(hessian, gradient)
    kernel, plain = _gram(rows, 1 / ridge), gradient / ridge
    kernel.flat[:: count + 1] = kernel.diagonal() * (1 + _TINY) + 1 / w
    return plain - np.linalg.solve(kernel, rows @ plain) @ rows / ridge


def _gram(matrix: Matrix, w: FloatArray) -> FloatArray:
    scaled = matrix * np.sqrt(w)
    return (scaled @ scaled.T).toarray() if is_sparse(matrix) else scaled @ scaled.T


def _line_search(
    trial: FloatArray, rate: FloatArray, effect: FloatArray, gradient: float, hessian: float
) -> float:
    """The root of ``gradient + hessian t + effect @ (clip(trial + t rate) - clip(trial))``.

    It rises in straight pieces, which meet where a row joins or leaves the margin.
    """
    moving = rate != 0
    trial, rate, jumps = trial[moving], rate[moving], (effect * rate)[moving]
    joins, leaves = np.maximum(((rate < 0) - trial) / rate, 0), ((rate > 0) - trial) / rate
    met = leaves > 0
    knots = np.concatenate([[0], joins[met], leaves[met]])
    knots = knots[order := np.argsort(knots)]
    hessians = np.cumsum(np.r_[hessian, jumps[met], -jumps[met]][order])
    gradients = gradient + np.append(0, np.cumsum(hessians[:-1] * np.diff(knots)))
    piece = max(int(np.searchsorted(gradients, 1e-12 * gradient)) - 1, 0)
    if hessians[piece] <= 0 or (piece == len(knots) - 1 and not hessian):
        return float(knots[piece])
    return float(knots[piece] - gradients[piece] / hessians[piece])
