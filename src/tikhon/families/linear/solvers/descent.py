"""Coordinate descent on a quadratic plus a penalty, with Anderson extrapolation and Newton's
method where it crawls. It is one file, since Numba's cache would miss an edit to a second.

References
----------
Friedman, Hastie and Tibshirani (2010), Regularization paths for GLMs via coordinate descent.
Bertrand and Massias (2021), Anderson acceleration of coordinate descent.
"""

from typing import NamedTuple

import numpy as np

from tikhon.families.linear.solvers.compiled_penalty import call
from tikhon.numerics.jit import allocating_inner, inner, jit
from tikhon.plain import FloatArray, IntArray

GRAM, DENSE, SPARSE = range(3)
MAX_SWEEPS = 20_000  # A backstop: Newton steps end a fit long before.
_ANDERSON_DEPTH = 4  # The sweeps that an extrapolation looks back on.
_MAX_BACKTRACKS, _GROWTH = 60, 1.5  # Lets a Lipschitz constant grow by ten decades.
_MIN_ENTERING = 8  # A sweep may double the active set, and add this many.
_H = 1e-4  # The relative step of a second difference: the fourth root of the rounding error.
_ROUNDING = 1e-14  # A smaller relative change of a sum is noise.
_JITTER_64, _JITTER_32, _JITTER_ANDERSON = 1e-12, 2e-6, 1e-8  # Each above its matrix's rounding.
_REFRESH = 16  # A path's gradient is summed afresh this often, so that rounding can't build up.


class Columns(NamedTuple):
    """A Gram matrix, a design with a row per column, or a CSC design with data ``matrix[0]``."""

    kind: int
    matrix: FloatArray
    indptr: IntArray = np.zeros(0, np.uint64)
    indices: IntArray = np.zeros(0, np.uint32)


class Quadratic(NamedTuple):
    """A quadratic in the coefficients, whose ``gradient`` follows them as they move.

    With a Gram matrix, that is ``gradient[0]``. With a design, ``gradient[k]`` is in each row's
    output k, and a row's Hessian is ``diag(hessian) - outer(coupling, coupling)``. The second part
    of that is summed in ``coupled``, which is empty if there is only one output.
    """

    columns: Columns
    width: int
    gradient: FloatArray
    hessian: FloatArray
    coupling: FloatArray
    coupled: FloatArray


class Groups(NamedTuple):
    """Group g has the coefficients ``ptr[g]:ptr[g + 1]``. Its penalty is ``size * factors[g] *
    value(norm)``, where the norm is the root mean square of ``scales * beta``. The last three
    are the penalty's addresses in memory."""

    ptr: IntArray
    factors: FloatArray
    value: int
    prox: int
    record: int


class _Iterate(NamedTuple):
    """One fit on its way. A coefficient whose scale is 0 stays 0. The last two are scratch."""

    alpha: float
    scales: FloatArray
    beta: FloatArray
    lipschitz: FloatArray
    old_gradient: FloatArray
    proposal: FloatArray


class WarmStarts(NamedTuple):
    """Fit m starts at ``betas[near[m]] + beyond[m] * (betas[near[m]] - betas[far[m]])``."""

    near: IntArray
    far: IntArray
    beyond: FloatArray


class Expansion(NamedTuple):
    """The penalty's derivatives in the ``active`` coefficients, the Hessian as a lower triangle."""

    active: IntArray
    gradient: FloatArray
    hessian: FloatArray
    nonsmooth: IntArray


@inner
def _gradient(q: Quadratic, j: int) -> float:
    kind, matrix, indptr, indices = q.columns
    if kind == GRAM:
        return float(q.gradient[0, j])
    k, j = j // q.width, j % q.width
    total = matrix.dtype.type(0)
    if kind == SPARSE:
        for at in range(indptr[j], indptr[j + 1]):
            i = indices[at]
            cross = q.coupling[k, i] * q.coupled[i] if len(q.coupled) else matrix.dtype.type(0)
            total += matrix[0, at] * (q.gradient[k, i] - cross)
    else:
        for i in range(matrix.shape[1]):
            total += matrix[j, i] * q.gradient[k, i]
        for i in range(len(q.coupled)):
            total -= matrix[j, i] * q.coupling[k, i] * q.coupled[i]
    return float(total)


@inner
def _hessian_diagonal(q: Quadratic, j: int) -> float:
    kind, matrix, indptr, indices = q.columns
    if kind == GRAM:
        return float(matrix[j, j])
    k, j = j // q.width, j % q.width
    total = matrix.dtype.type(0)
    if kind == SPARSE:
        for at in range(indptr[j], indptr[j + 1]):
            cross = q.coupling[k, indices[at]] ** 2 if len(q.coupled) else matrix.dtype.type(0)
            total += matrix[0, at] ** 2 * (q.hessian[k, indices[at]] - cross)
    elif len(q.coupled):
        for i in range(matrix.shape[1]):
            total += matrix[j, i] ** 2 * (q.hessian[k, i] - q.coupling[k, i] ** 2)
    else:
        for i in range(matrix.shape[1]):
            total += matrix[j, i] * matrix[j, i] * q.hessian[k, i]
    return float(total)


@inner
def _move(q: Quadratic, j: int, step: float) -> None:
    kind, matrix, indptr, indices = q.columns
    delta = matrix.dtype.type(step)
    if kind == GRAM:
        for i in range(matrix.shape[1]):
            q.gradient[0, i] += delta * matrix[j, i]
        return
    k, j = j // q.width, j % q.width
    if kind == SPARSE:
        for at in range(indptr[j], indptr[j + 1]):
            i = indices[at]
            q.gradient[k, i] += delta * matrix[0, at] * q.hessian[k, i]
            if len(q.coupled):
                q.coupled[i] += delta * matrix[0, at] * q.coupling[k, i]
    else:
        for i in range(matrix.shape[1]):
            q.gradient[k, i] += delta * matrix[j, i] * q.hessian[k, i]
        for i in range(len(q.coupled)):
            q.coupled[i] += delta * matrix[j, i] * q.coupling[k, i]


@inner
def _norm(scales: FloatArray, beta: FloatArray, first: int, end: int) -> float:
    total = 0.0
    for j in range(first, end):
        total += (scales[j] * beta[j]) ** 2
    return np.sqrt(total / (end - first))


@inner
def _penalty(groups: Groups, scales: FloatArray, beta: FloatArray) -> float:
    total = 0.0
    for g in range(len(groups.ptr) - 1):
        first, end = groups.ptr[g], groups.ptr[g + 1]
        norm = _norm(scales, beta, first, end) if end > first + 1 or beta[first] else 0.0
        if norm:
            total += (end - first) * groups.factors[g] * call(groups.value, groups.record, (norm,))
    return total


@inner
def _prox(groups: Groups, z: float, step: float) -> float:
    return call(groups.prox, groups.record, (z, step)) if z and step else z


@inner
def _block_step(q: Quadratic, groups: Groups, fit: _Iterate, g: int) -> float:
    """A proximal gradient step for one group, backtracking on its Lipschitz constant."""
    alpha, scales, beta, diagonal, old_gradient, step = fit
    first, end, lipschitz = groups.ptr[g], groups.ptr[g + 1], 0.0
    for j in range(first, end):
        if scales[j]:
            old_gradient[j] = _gradient(q, j)
            lipschitz = max(lipschitz, diagonal[j] / scales[j] ** 2)
    for _ in range(_MAX_BACKTRACKS if lipschitz else 0):
        for j in range(first, end):
            step[j] = beta[j] - old_gradient[j] / (lipschitz * scales[j] ** 2) if scales[j] else 0.0
        norm, threshold = _norm(scales, step, first, end), alpha * groups.factors[g] / lipschitz
        shrinkage = _prox(groups, norm, threshold) / norm if norm else 0.0
        squared_length = curvature = 0.0
        for j in range(first, end):
            step[j] = shrinkage * step[j] - beta[j]
            if step[j]:
                _move(q, j, step[j])
        for j in range(first, end):
            if step[j]:
                squared_length += (scales[j] * step[j]) ** 2
                curvature += step[j] * (_gradient(q, j) - old_gradient[j])
        if curvature <= 1.001 * lipschitz * squared_length:  # With slack for single precision.
            for j in range(first, end):
                beta[j] += step[j]
            return lipschitz * squared_length
        for j in range(first, end):
            _move(q, j, -step[j])
        lipschitz *= _GROWTH
    return 0.0


@inner
def _sweep(q: Quadratic, groups: Groups, fit: _Iterate, full: bool) -> tuple[float, int]:
    """Step all groups, or the active ones. Gives twice the least decrease, and the active count."""
    alpha, scales, beta, lipschitz, _, _ = fit
    decrease, n_active, may_enter = 0.0, 0, len(beta)
    if full and q.columns.kind == DENSE:
        # Near-collinear columns would all enter at once, only for a costly step to remove them.
        may_enter = _MIN_ENTERING
        for j in range(len(beta)):
            may_enter += beta[j] != 0
    for g in range(len(groups.ptr) - 1):
        j, end = groups.ptr[g], groups.ptr[g + 1]
        if end > j + 1:
            if full or _norm(scales, beta, j, end):
                decrease += _block_step(q, groups, fit, g)
                n_active += (end - j) * (_norm(scales, beta, j, end) > 0)
        elif (beta[j] or (full and may_enter)) and scales[j] and lipschitz[j] > 0:
            stepsize, scale = 1 / lipschitz[j], scales[j]
            z = beta[j] - _gradient(q, j) * stepsize
            threshold = alpha * groups.factors[g] * scale**2 * stepsize
            new = np.copysign(_prox(groups, abs(z) * scale, threshold) / scale, z)
            if new != beta[j]:
                _move(q, j, new - beta[j])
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


@allocating_inner
def _expand_penalty(
    groups: Groups, alpha: float, scales: FloatArray, beta: FloatArray, most: int
) -> Expansion:
    """By finite differences, in the coefficients of the nonzero groups (``most`` at most)."""
    active, nonsmooth = np.empty(most, np.intp), np.empty(most, np.intp)
    hessian = np.zeros((most + 1, most))
    count, gradient, value, record = 0, hessian[most], groups.value, groups.record
    for g in range(len(groups.ptr) - 1):
        first, end = groups.ptr[g], groups.ptr[g + 1]
        r, start, strength = _norm(scales, beta, first, end), count, alpha * groups.factors[g]
        if not r:
            continue
        below, above = call(value, record, ((1 - _H) * r,)), call(value, record, ((1 + _H) * r,))
        second = below + above - 2 * call(value, record, (r,))
        tangential = strength * (above - below) / (2 * _H * r * r)
        # Ignoring a negative curvature, or one within rounding, leaves an upper bound.
        radial = strength * second / (_H * r) ** 2 if second > _ROUNDING * above else 0.0
        for j in range(first, end):
            if scales[j]:
                active[count], gradient[count] = j, tangential * scales[j] ** 2 * beta[j]
                nonsmooth[count] = end == first + 1 and radial < 0.99 * tangential  # Not a ridge.
                for i in range(start, count + 1):
                    pair = scales[j] ** 2 * beta[j] * scales[active[i]] ** 2 * beta[active[i]]
                    hessian[count, i] = (radial - tangential) * pair / (r * r * (end - first))
                hessian[count, count] += tangential * scales[j] ** 2
                if end == first + 1:
                    hessian[count, count] = radial * scales[j] ** 2
                count += 1
    return Expansion(active[:count], gradient[:count], hessian[:count], nonsmooth)


@inner
def _project(newton: Expansion, step: FloatArray, x: FloatArray, basis: FloatArray) -> None:
    """Take a Newton step from x, given a factorized Hessian. A nonsmooth coefficient that meets
    zero stays there, and the others go on to their own optimum, with no new factorization."""
    for fixed in range(len(basis)):
        length, blocking, direction = 1.0, -1, basis[fixed]
        for i in range(len(x)):
            if newton.nonsmooth[i] and x[i] * (x[i] + length * step[i]) < 0:
                length, blocking = -x[i] / step[i], i
        for i in range(len(x)):
            if x[i] or not newton.nonsmooth[i]:
                x[i] += length * step[i]
            direction[i] = i == blocking
        if blocking < 0:
            return
        x[blocking] = 0.0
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


@inner
def _add_hessian(probe: Quadratic, active: IntArray, hessian: FloatArray) -> None:
    """Add the quadratic's own Hessian, as the gradients after a unit move from none."""
    for i in range(len(active)):
        for k in range(len(probe.gradient)):
            for row in range(probe.gradient.shape[1]):
                probe.gradient[k, row] = 0
        for row in range(len(probe.coupled)):
            probe.coupled[row] = 0
        _move(probe, active[i], 1.0)
        for j in range(i + 1):
            hessian[i, j] += _gradient(probe, active[j])


@allocating_inner
def _newton(q: Quadratic, groups: Groups, fit: _Iterate, most: int) -> IntArray:
    """Propose the end of a Newton step in the active coefficients, and list those."""
    newton = _expand_penalty(groups, fit.alpha, fit.scales, fit.beta, most)
    active, step, hessian, _ = newton
    count, gradient, coupled = len(active), np.empty_like(q.gradient), np.empty_like(q.coupled)
    probe = Quadratic(q.columns, q.width, gradient, q.hessian, q.coupling, coupled)
    _add_hessian(probe, active, hessian)
    for i in range(count):
        fit.proposal[i], step[i] = fit.beta[active[i]], -step[i] - _gradient(q, active[i])
    _cholesky(hessian, _JITTER_64 if q.gradient.itemsize == 8 else _JITTER_32)
    _cho_solve(hessian, step)
    _project(newton, step, fit.proposal[:count], np.empty((count + 1, count)))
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
        old_gradient[i], start[i] = _gradient(q, active[i]), beta[active[i]]
    old_penalty = alpha * _penalty(groups, scales, beta)
    for trial in range(trials + 1):
        for i in range(len(active)):
            _move(q, active[i], x[i] - beta[active[i]])
            beta[active[i]] = x[i]
        rise = alpha * _penalty(groups, scales, beta) - old_penalty
        for i in range(len(active) if trial < trials else 0):
            rise += (x[i] - start[i]) * (old_gradient[i] + _gradient(q, active[i])) / 2
            x[i] = start[i] + (x[i] - start[i]) * (0.25 if trial < trials - 1 else 0.0)
        if rise <= _ROUNDING * old_penalty:
            return


@allocating_inner
def _minimize(q: Quadratic, groups: Groups, fit: _Iterate, tol: float, max_newton: int) -> bool:
    """Whether a full sweep came to gain no more than ``tol``."""
    kind, size, period = q.columns.kind, len(fit.beta), _ANDERSON_DEPTH + 1
    # In dense multiplications: a sparse one costs about 4, and a coordinate's overhead 100.
    move_cost = q.columns.matrix.shape[1] * (4 / q.width if kind == SPARSE else 1) + 100.0
    history, gram = np.empty((period, size)), np.empty((period, _ANDERSON_DEPTH))
    full, sweeps, nonzero = size > 0, 0, np.empty(size, np.intp)
    for _ in range(MAX_SWEEPS):
        decrease, n_active = _sweep(q, groups, fit, full)
        if full and not decrease > tol:
            return decrease <= tol
        full = kind == GRAM or decrease <= tol
        if decrease <= tol:
            continue
        for j in range(size):
            history[sweeps % period, j] = fit.beta[j]
        sweeps += 1
        # Once the sweeps have cost as much as forming and factorizing a Hessian, that is done.
        if sweeps > 2 + n_active * (0.4 * (kind != GRAM) + n_active / (4 * move_cost)):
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
    max_newton: int,
) -> bool:
    """Minimize in place several problems, which lie along a first axis. Did all converge?"""
    columns, width, gradients, hessians, couplings, coupled = batch
    store, converged = np.zeros((3, betas.shape[1])), True
    for m in range(len(alphas)):
        q = Quadratic(columns, width, gradients[m], hessians[m], couplings[m], coupled[m])
        fit = _Iterate(alphas[m], scales[m], betas[m], store[0], store[1], store[2])
        for j in range(betas.shape[1]):
            fit.lipschitz[j] = lipschitz_factors[m] * _hessian_diagonal(q, j) if scales[m, j] else 0
        converged &= _minimize(q, groups, fit, tols[m], max_newton)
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
        store[0, j] = gram.matrix[j, j]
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
            beta[j] = ahead if ahead * last > 0 else 0.0
            counted = ahead if carried else 0.0
            if beta[j] != counted:
                _move(q, j, beta[j] - counted)
        error = yty
        for j in range(width):
            error += beta[j] * (gradient[0, j] - xty[j])
        # An error below this floor is the rounding of single precision.
        objective = max(error, 1e-5 * yty) / 2 + fit.alpha * _penalty(groups, scales, beta)
        # Between a lasso's knots the start is already the answer, and one sweep shows it.
        if not _sweep(q, groups, fit, width > 0)[0] <= relative_tol * objective:
            converged &= _minimize(q, groups, fit, relative_tol * objective, MAX_SWEEPS)
    return converged


@jit
def penalties(groups: Groups, scales: FloatArray, betas: FloatArray) -> FloatArray:
    totals = np.empty(len(betas))
    for m in range(len(betas)):
        totals[m] = _penalty(groups, scales[m], betas[m])
    return totals


@jit
def penalty_expansion(groups: Groups, scales: FloatArray, beta: FloatArray, most: int) -> Expansion:
    return _expand_penalty(groups, 1.0, scales, beta, most)
