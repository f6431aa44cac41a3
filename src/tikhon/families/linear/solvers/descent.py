"""Coordinate descent on a quadratic plus a penalty, with Anderson extrapolation and Newton's
method where it crawls.

References
----------
Friedman, Hastie and Tibshirani (2010), Regularization paths for GLMs via coordinate descent.
Bertrand and Massias (2021), Anderson acceleration of coordinate descent.
"""

from typing import NamedTuple

import numpy as np

from tikhon.families.linear.solvers import compiled_penalty as penalty
from tikhon.families.linear.solvers import quadratic
from tikhon.families.linear.solvers.compiled_penalty import ROUNDING, Expansion, Groups, group_norm
from tikhon.families.linear.solvers.quadratic import Columns, Quadratic, gradient_in, move
from tikhon.numerics.jit import allocating_inner, inner, jit
from tikhon.plain import BoolArray, FloatArray, IntArray

MAX_SWEEPS = 20_000  # A backstop: Newton steps end a fit long before.
_ANDERSON_DEPTH = 4  # The sweeps that an extrapolation looks back on.
_MAX_BACKTRACKS, _GROWTH = 60, 1.5  # Lets a Lipschitz constant grow by ten decades.
_MIN_ENTERING = 8  # A sweep may double the active set, and add this many.
_JITTER_64, _JITTER_32, _JITTER_ANDERSON = 1e-12, 2e-6, 1e-8  # Each above its matrix's rounding.
_REFRESH = 16  # A path's gradient is summed afresh this often, so that rounding can't build up.


class _Iterate(NamedTuple):
    """One fit on its way. A coefficient whose scale is 0 stays 0. The last two are scratch."""

    alpha: float
    scales: FloatArray
    beta: FloatArray
    lipschitz: FloatArray
    old_gradient: FloatArray
    proposal: FloatArray


class Limits(NamedTuple):
    sweeps: int = MAX_SWEEPS
    newton_steps: int = MAX_SWEEPS


class WarmStarts(NamedTuple):
    """Fit m starts at ``betas[near[m]] + beyond[m] * (betas[near[m]] - betas[far[m]])``."""

    near: IntArray
    far: IntArray
    beyond: FloatArray


@inner
def _level_step(q: Quadratic, groups: Groups, fit: _Iterate, g: int) -> float:
    """The exact step for a group of sparse columns, which are a category's and share no row."""
    alpha, scales, beta, diagonal, _, step = fit
    first, end, decrease = groups.ptr[g], groups.ptr[g + 1], 0.0
    for j in range(first, end):
        step[j] = beta[j] - gradient_in(q, j) / diagonal[j] if diagonal[j] else 0.0
    penalty.metric_prox(groups, g, scales, diagonal, step, alpha * groups.factors[g])
    for j in range(first, end):
        if step[j] != beta[j]:
            move(q, j, step[j] - beta[j])
            decrease += diagonal[j] * (step[j] - beta[j]) ** 2
            beta[j] = step[j]
    return decrease


@inner
def _block_step(q: Quadratic, groups: Groups, fit: _Iterate, g: int) -> float:
    """A proximal gradient step for one group, backtracking on its Lipschitz constant."""
    alpha, scales, beta, diagonal, old_gradient, step = fit
    first, end, lipschitz = groups.ptr[g], groups.ptr[g + 1], 0.0
    for j in range(first, end):
        if scales[j]:
            old_gradient[j] = gradient_in(q, j)
            lipschitz = max(lipschitz, diagonal[j] / scales[j] ** 2)
    for _ in range(_MAX_BACKTRACKS if lipschitz else 0):
        for j in range(first, end):
            step[j] = beta[j] - old_gradient[j] / (lipschitz * scales[j] ** 2) if scales[j] else 0.0
        penalty.group_prox(groups, g, scales, step, alpha * groups.factors[g] / lipschitz)
        squared_length = curvature = 0.0
        for j in range(first, end):
            if step[j] != beta[j]:
                move(q, j, step[j] - beta[j])
        for j in range(first, end):
            if step[j] != beta[j]:
                squared_length += (scales[j] * (step[j] - beta[j])) ** 2
                curvature += (step[j] - beta[j]) * (gradient_in(q, j) - old_gradient[j])
        if curvature <= 1.001 * lipschitz * squared_length:  # With slack for single precision.
            for j in range(first, end):
                beta[j] = step[j]
            return lipschitz * squared_length
        for j in range(first, end):
            move(q, j, beta[j] - step[j])
        lipschitz *= _GROWTH
    return 0.0


@inner
def _rise(groups: Groups, fit: _Iterate, g: int, gradient: float, new: float) -> float:
    """What a new coefficient for a group of one adds to the objective, beyond rounding."""
    j, strength = groups.ptr[g], fit.alpha * groups.factors[g]
    before = strength * penalty.group_value(groups, g, abs(fit.beta[j]) * fit.scales[j])
    after, step = (
        strength * penalty.group_value(groups, g, abs(new) * fit.scales[j]),
        new - fit.beta[j],
    )
    return after - (1 + ROUNDING) * before + step * (gradient + step * fit.lipschitz[j] / 2)


@inner
def _sweep(q: Quadratic, groups: Groups, fit: _Iterate, full: bool) -> tuple[float, int]:
    """Step all groups, or the active ones. Gives twice the least decrease, and the active count."""
    alpha, scales, beta, lipschitz, _, _ = fit
    decrease, n_active, may_enter = 0.0, 0, len(beta)
    if full and q.columns.kind == quadratic.DENSE:
        # Near-collinear columns would all enter at once, only for a costly step to remove them.
        may_enter = _MIN_ENTERING
        for j in range(len(beta)):
            may_enter += beta[j] != 0
    for g in range(len(groups.ptr) - 1):
        j, end = groups.ptr[g], groups.ptr[g + 1]
        if end > j + 1:
            if full or group_norm(scales, beta, j, end):
                exact = q.columns.kind == quadratic.SPARSE and groups.plain
                decrease += (
                    _level_step(q, groups, fit, g) if exact else _block_step(q, groups, fit, g)
                )
                n_active += (end - j) * (group_norm(scales, beta, j, end) > 0)
        elif (beta[j] or (full and may_enter)) and scales[j] and lipschitz[j] > 0:
            stepsize, scale, gradient = 1 / lipschitz[j], scales[j], gradient_in(q, j)
            while True:
                z = beta[j] - gradient * stepsize
                threshold = alpha * groups.factors[g] * scale**2 * stepsize
                new = np.copysign(penalty.prox(groups, g, abs(z) * scale, threshold) / scale, z)
                if new == beta[j] or not (new < groups.low[j] or new > groups.high[j]):
                    break
                # A nonconvex penalty may leap for a far minimum, and be stopped on a hill.
                new, stepsize = penalty.clip(groups, j, new), stepsize / _GROWTH
                if new == beta[j] or not _rise(groups, fit, g, gradient, new) > 0:
                    break
            if new != beta[j]:
                move(q, j, new - beta[j])
                decrease += lipschitz[j] * (new - beta[j]) ** 2
                may_enter, beta[j] = may_enter - (beta[j] == 0), new
            n_active += new != 0
    return decrease if may_enter else np.inf, n_active


@inner
def _cholesky(matrix: FloatArray, jitter: float) -> None:
    """In place, in the lower triangle, with the diagonal raised by the fraction ``jitter``."""
    for i in range(len(matrix)):
        least = jitter * matrix[i, i]
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = total / matrix[j, j] if j < i else np.sqrt(max(total + least, least))


@inner
def _cho_solve(lower: FloatArray, x: FloatArray) -> None:
    for i in range(len(x)):
        total = x[i]
        for k in range(i):
            total -= lower[i, k] * x[k]
        x[i] = total / lower[i, i]
    for i in range(len(x) - 1, -1, -1):
        known = x[i] = x[i] / lower[i, i]
        for k in range(i):
            x[k] -= lower[i, k] * known


@inner
def _project(newton: Expansion, step: FloatArray, x: FloatArray, store: FloatArray) -> None:
    """Take a Newton step from x, given a factorized Hessian. A coefficient that meets one of its
    walls stays there, and the others go on to their own optimum, with no new factorization.

    The first two rows of ``store`` hold the walls, and the rest is scratch.
    """
    low, high, basis = store[0], store[1], store[2:]
    for fixed in range(len(basis)):
        length, blocking, wall, direction = 1.0, -1, 0.0, basis[fixed]
        for i in range(len(x)):
            if low[i] < high[i] and not low[i] <= x[i] + length * step[i] <= high[i]:
                wall = low[i] if step[i] < 0 else high[i]
                length, blocking = (wall - x[i]) / step[i], i
        for i in range(len(x)):
            x[i] = min(max(x[i] + length * step[i], low[i]), high[i])
            direction[i] = i == blocking
        if blocking < 0:
            return
        x[blocking] = low[blocking] = high[blocking] = wall
        _cho_solve(newton.hessian, direction)
        for earlier in range(fixed):
            overlap = basis[earlier, blocking]
            for i in range(len(x)):
                direction[i] -= overlap * basis[earlier, i]
        if not direction[blocking] > 0:
            return
        norm, multiplier = np.sqrt(direction[blocking]), step[blocking] / direction[blocking]
        for i in range(len(x)):
            step[i] = (1 - length) * (step[i] - multiplier * direction[i])
            direction[i] /= norm


@allocating_inner
def _newton(q: Quadratic, groups: Groups, fit: _Iterate, most: int) -> IntArray:
    """Propose the end of a Newton step in the active coefficients, and list those."""
    newton = penalty.expand(groups, fit.alpha, fit.scales, fit.beta, most)
    active, step, hessian, nonsmooth = newton
    count, gradient, coupled = len(active), np.empty_like(q.gradient), np.empty_like(q.coupled)
    probe = Quadratic(q.columns, q.width, gradient, q.hessian, q.coupling, coupled)
    quadratic.add_hessian(probe, active, hessian)
    store = np.empty((count + 3, count))
    for i in range(count):
        j = active[i]
        fit.proposal[i], step[i] = fit.beta[j], -step[i] - gradient_in(q, j)
        store[0, i], store[1, i] = groups.low[j], groups.high[j]
        if nonsmooth[i]:  # Zero is a wall too, if it is the nearer.
            store[int(fit.beta[j] < 0), i] = penalty.clip(groups, j, 0.0)
    _cholesky(hessian, _JITTER_64 if q.gradient.itemsize == 8 else _JITTER_32)
    _cho_solve(hessian, step)
    _project(newton, step, fit.proposal[:count], store)
    return active


@inner
def _anderson(history: FloatArray, active: IntArray, out: FloatArray, gram: FloatArray) -> int:
    """List the active coefficients, and extrapolate where the sweeps take them. Gives the count."""
    count, depth, mix = 0, len(history) - 1, gram[-1]
    for j in range(history.shape[1]):
        if history[depth, j]:
            active[count] = j
            count += 1
    for k in range(depth):
        mix[k] = 1.0
        for other in range(k + 1):
            total = 0.0
            for j in range(history.shape[1]):
                last = history[other + 1, j] - history[other, j]
                total += (history[k + 1, j] - history[k, j]) * last
            gram[k, other] = total
    _cholesky(gram[:depth], _JITTER_ANDERSON)
    _cho_solve(gram, mix)
    for i in range(count):
        total = mass = 0.0
        for k in range(depth):
            total, mass = total + mix[k] * history[k + 1, active[i]], mass + mix[k]
        out[i] = total / mass if total * mass * history[depth, active[i]] > 0 else 0.0
    return count


@inner
def _line_search(
    q: Quadratic, groups: Groups, fit: _Iterate, active: IntArray, start: FloatArray, trials: int
) -> None:
    """Move to the proposal, or a quarter as far at each trial, unless the objective rises."""
    alpha, scales, beta, _, old_gradient, x = fit
    for i in range(len(active)):
        if not abs(x[i]) < 1e30:  # It would overflow single precision.
            return
        x[i] = penalty.clip(groups, active[i], x[i])
        old_gradient[i], start[i] = gradient_in(q, active[i]), beta[active[i]]
    old_penalty = alpha * penalty.total(groups, scales, beta)
    for trial in range(trials + 1):
        for i in range(len(active)):
            move(q, active[i], x[i] - beta[active[i]])
            beta[active[i]] = x[i]
        rise = alpha * penalty.total(groups, scales, beta) - old_penalty
        for i in range(len(active) if trial < trials else 0):
            rise += (x[i] - start[i]) * (old_gradient[i] + gradient_in(q, active[i])) / 2
            x[i] = start[i] + (x[i] - start[i]) * (0.25 if trial < trials - 1 else 0.0)
        if rise <= ROUNDING * old_penalty:
            return


@allocating_inner
def _minimize(q: Quadratic, groups: Groups, fit: _Iterate, tol: float, limits: Limits) -> bool:
    """Whether a full sweep came to gain no more than ``tol``."""
    kind, size, period = q.columns.kind, len(fit.beta), _ANDERSON_DEPTH + 1
    # In dense multiplications: a sparse one costs about 4, and a coordinate's overhead 100.
    move_cost = q.columns.matrix.shape[1] * (4 / q.width if kind == quadratic.SPARSE else 1) + 100.0
    history, gram = np.empty((period, size)), np.empty((period, _ANDERSON_DEPTH))
    full, sweeps, nonzero = size > 0, 0, np.empty(size, np.intp)
    max_newton = limits.newton_steps
    for _ in range(limits.sweeps):
        decrease, n_active = _sweep(q, groups, fit, full)
        if full and not decrease > tol:
            return decrease <= tol
        full = kind == quadratic.GRAM or decrease <= tol
        if decrease <= tol:
            continue
        for j in range(size):
            history[sweeps % period, j] = fit.beta[j]
        sweeps += 1
        # Once the sweeps have cost as much as forming and factorizing a Hessian, that is done.
        forming = 0.0 if kind == quadratic.GRAM else 0.4
        if sweeps > 2 + n_active * (forming + n_active / (4 * move_cost)):
            active, trials = _newton(q, groups, fit, n_active), 8
            full, sweeps, max_newton = True, 0, max_newton - 1
        elif sweeps % period == 0:
            active, trials = nonzero[: _anderson(history, nonzero, fit.proposal, gram)], 1
        else:
            continue
        _line_search(q, groups, fit, active, history[0], trials)
        if not max_newton:
            break
    return False


@jit
def solve_batch(
    batch: Quadratic,
    groups: Groups,
    alphas: FloatArray,
    scales: FloatArray,
    betas: FloatArray,
    lipschitz_factors: FloatArray,
    tols: FloatArray,
    limits: Limits,
) -> BoolArray:
    """Minimize in place several problems, which lie along a first axis. Which converged?"""
    columns, width, gradients, hessians, couplings, coupled = batch
    store, converged = np.zeros((3, betas.shape[1])), np.empty(len(alphas), np.bool_)
    for m in range(len(alphas)):
        q = Quadratic(columns, width, gradients[m], hessians[m], couplings[m], coupled[m])
        fit = _Iterate(alphas[m], scales[m], betas[m], store[0], store[1], store[2])
        for j in range(betas.shape[1]):
            diagonal = quadratic.hessian_diagonal(q, j) if scales[m, j] else 0.0
            fit.lipschitz[j] = lipschitz_factors[m] * diagonal
        converged[m] = _minimize(q, groups, fit, tols[m], limits)
    return converged


@jit
def solve_path(
    gram: Columns,
    groups: Groups,
    xty: FloatArray,
    yty: float,
    scales: FloatArray,
    alphas: FloatArray,
    betas: FloatArray,
    starts: WarmStarts,
    relative_tol: float,
) -> bool:
    """Least squares from covariances, for the last rows of ``betas`` in turn. Did all converge?"""
    (near, far, beyond), width, dtype = starts, len(xty), gram.matrix.dtype
    store, gradient, converged = np.zeros((3, width)), np.empty((1, width), dtype), True
    q = Quadratic(gram, width, gradient, gradient, gradient, np.empty(0, dtype))
    earlier = np.empty(width, dtype)
    for j in range(width):
        store[0, j] = quadratic.hessian_diagonal(q, j)
    for m in range(len(alphas)):
        row = len(betas) - len(alphas) + m
        beta = betas[row]
        fit = _Iterate(alphas[m], scales, beta, store[0], store[1], store[2])
        # Gradients lie on the same line as the coefficients.
        carried = m % _REFRESH > 1 and near[m] == row - 1 and far[m] == row - 2
        for j in range(width):
            now = gradient[0, j]
            gradient[0, j] = now + beyond[m] * (now - earlier[j]) if carried else -xty[j]
            earlier[j] = now
        for j in range(width):
            last = betas[near[m], j]
            ahead = last + beyond[m] * (last - betas[far[m], j])
            beta[j] = penalty.clip(groups, j, ahead if ahead * last > 0 else 0.0)
            counted = ahead if carried else 0.0
            if beta[j] != counted:
                move(q, j, beta[j] - counted)
        error = yty
        for j in range(width):
            error += beta[j] * (gradient[0, j] - xty[j])
        # An error below this floor is the rounding of single precision.
        objective = max(error, 1e-5 * yty) / 2 + fit.alpha * penalty.total(groups, scales, beta)
        # Between a lasso's knots the start is already the answer, and one sweep shows it.
        if not _sweep(q, groups, fit, width > 0)[0] <= relative_tol * objective:
            converged &= _minimize(
                q, groups, fit, relative_tol * objective, Limits(MAX_SWEEPS, MAX_SWEEPS)
            )
    return converged
