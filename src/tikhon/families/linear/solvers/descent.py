"""Coordinate descent on a quadratic plus a penalty, with extrapolation and Newton's method
where it crawls. It is one file, since Numba's cache would miss an edit to a second.

The penalty of a unit (one weight, or a category's) is ``size * factor * value(r)``, where r is the
root mean square of ``scale * weight``. A weight whose scale is 0 stays at zero.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tikhon.families.linear.solvers.compiled_penalty import Addresses, addresses, call
from tikhon.families.linear.solvers.warm_starts import GroupPenalty
from tikhon.numerics.jit import allocating_inner, inner, jit
from tikhon.plain import FloatArray, IntArray

GRAM, DENSE, SPARSE = range(3)
MAX_SWEEPS = 20_000
# The sweeps that an extrapolation looks back on.
_DEPTH = 4


class Columns(NamedTuple):
    """A Gram matrix, a design with a row per column, or a CSC design with data ``matrix[0]``."""

    kind: int
    matrix: FloatArray
    starts: IntArray = np.zeros(0, np.uint64)
    rows: IntArray = np.zeros(0, np.uint32)


class Quadratic(NamedTuple):
    """A quadratic in the weights, whose ``slope`` follows them as they move.

    With a Gram matrix, ``slope[0]`` is the gradient. With a design, ``slope[k]`` is the gradient
    in each row's link k, and a row's Hessian is ``diag(curvature) - outer(coupling, coupling)``.
    The second part of that is summed in ``shared``, which is empty if there is only one link.
    """

    columns: Columns
    width: int
    slope: FloatArray
    curvature: FloatArray
    coupling: FloatArray
    shared: FloatArray


class Units(NamedTuple):
    """Unit u has the weights from ``bounds[u]`` to ``bounds[u + 1]``."""

    bounds: IntArray
    factors: FloatArray
    penalty: Addresses


@lru_cache(maxsize=1)  # Every fold asks for the same.
def units_of(penalty: GroupPenalty) -> Units:
    return Units(
        penalty.group_ptr, penalty.factors[penalty.group_ptr[:-1]], addresses(penalty.base)
    )


@inner
def _slope(q: Quadratic, j: int) -> float:
    kind, matrix, starts, rows = q.columns
    if kind == GRAM:
        return float(q.slope[0, j])
    k, j = j // q.width, j % q.width
    total = matrix.dtype.type(0)
    if kind == SPARSE:
        for at in range(starts[j], starts[j + 1]):
            i = rows[at]
            tied = q.coupling[k, i] * q.shared[i] if len(q.shared) else matrix.dtype.type(0)
            total += matrix[0, at] * (q.slope[k, i] - tied)
    else:
        for i in range(matrix.shape[1]):
            total += matrix[j, i] * q.slope[k, i]
        for i in range(len(q.shared)):
            total -= matrix[j, i] * q.coupling[k, i] * q.shared[i]
    return float(total)


@inner
def _move(q: Quadratic, j: int, distance: float) -> None:
    kind, matrix, starts, rows = q.columns
    by = matrix.dtype.type(distance)
    if kind == GRAM:
        for i in range(matrix.shape[1]):
            q.slope[0, i] += by * matrix[j, i]
        return
    k, j = j // q.width, j % q.width
    if kind == SPARSE:
        for at in range(starts[j], starts[j + 1]):
            i = rows[at]
            q.slope[k, i] += by * matrix[0, at] * q.curvature[k, i]
            if len(q.shared):
                q.shared[i] += by * matrix[0, at] * q.coupling[k, i]
    else:
        for i in range(matrix.shape[1]):
            q.slope[k, i] += by * matrix[j, i] * q.curvature[k, i]
        for i in range(len(q.shared)):
            q.shared[i] += by * matrix[j, i] * q.coupling[k, i]


@inner
def _radius(scales: FloatArray, b: FloatArray, first: int, end: int) -> float:
    total = 0.0
    for j in range(first, end):
        total += (scales[j] * b[j]) ** 2
    return np.sqrt(total / (end - first))


@inner
def _penalty(units: Units, scales: FloatArray, b: FloatArray) -> float:
    value, _, own = units.penalty
    total = 0.0
    for u in range(len(units.bounds) - 1):
        first, end = units.bounds[u], units.bounds[u + 1]
        radius = _radius(scales, b, first, end) if end > first + 1 or b[first] else 0.0
        if radius:
            total += (end - first) * units.factors[u] * call(value, own, (radius,))
    return total


@inner
def _shrunk(units: Units, z: float, step: float) -> float:
    return call(units.penalty[1], units.penalty[2], (z, step)) if z and step else z


@inner
def _step_category(q: Any, units: Any, u: int, alpha: float, scales: Any, b: Any, work: Any) -> Any:
    """A proximal gradient step for one unit. Its bound on the curvature grows until it holds."""
    first, end = units.bounds[u], units.bounds[u + 1]
    diagonal, before, moves = work
    bound = 0.0
    for j in range(first, end):
        if scales[j]:
            before[j] = _slope(q, j)
            bound = max(bound, diagonal[j] / scales[j] ** 2)
    for _ in range(60 if bound else 0):
        for j in range(first, end):
            moves[j] = b[j] - before[j] / (bound * scales[j] ** 2) if scales[j] else 0.0
        radius = _radius(scales, moves, first, end)
        kept = _shrunk(units, radius, alpha * units.factors[u] / bound) / radius if radius else 0.0
        length = bend = 0.0
        for j in range(first, end):
            moves[j] = kept * moves[j] - b[j]
            if moves[j]:
                _move(q, j, moves[j])
        for j in range(first, end):
            if moves[j]:
                length += (scales[j] * moves[j]) ** 2
                bend += moves[j] * (_slope(q, j) - before[j])
        if bend <= 1.001 * bound * length:
            for j in range(first, end):
                b[j] += moves[j]
            return bound * length
        for j in range(first, end):
            _move(q, j, -moves[j])
        bound *= 1.5
    return 0.0


@inner
def _sweep(q: Any, units: Any, alpha: float, scales: Any, b: Any, work: Any, every: bool) -> Any:
    """Step each unit (or each nonzero one). Gives twice the least gain, and the nonzero weights."""
    gain, active, room = 0.0, 0, len(b)
    if every and q.columns.kind == DENSE:
        # Near-collinear columns would all enter at once, only for a costly step to remove them.
        room = 8
        for j in range(len(b)):
            room += b[j] != 0
    for u in range(len(units.bounds) - 1):
        j, end = units.bounds[u], units.bounds[u + 1]
        if end > j + 1:
            if every or _radius(scales, b, j, end):
                gain += _step_category(q, units, u, alpha, scales, b, work)
                active += (end - j) * (_radius(scales, b, j, end) > 0)
        elif (b[j] or (every and room)) and scales[j] and work[0][j] > 0:
            reach, scale = 1 / work[0][j], scales[j]
            z = b[j] - _slope(q, j) * reach
            size = _shrunk(units, abs(z) * scale, alpha * units.factors[u] * scale**2 * reach)
            new = np.copysign(size / scale, z)
            if new != b[j]:
                _move(q, j, new - b[j])
                gain += work[0][j] * (new - b[j]) ** 2
                room, b[j] = room - (b[j] == 0), new
            active += new != 0
    return gain if room else np.inf, active


@inner
def _factorize(matrix: FloatArray, rounding: float) -> None:
    """Cholesky in place, in the lower triangle. A singular matrix gets a tiny ridge."""
    for i in range(len(matrix)):
        least = rounding * matrix[i, i]
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = total / matrix[j, j] if j < i else np.sqrt(max(total + least, least))


@inner
def _solve(lower: FloatArray, x: FloatArray) -> None:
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
def _expand_penalty(units: Any, alpha: float, scales: Any, b: Any, newton: Any) -> int:
    """List the nonzero weights, with the penalty's slope and Hessian in them. Gives the count."""
    which, hessian, slope, kinked = newton
    value, _, own = units.penalty
    count = 0
    for u in range(len(units.bounds) - 1):
        first, end = units.bounds[u], units.bounds[u + 1]
        r, start, strength = _radius(scales, b, first, end), count, alpha * units.factors[u]
        if not r:
            continue
        below, above = call(value, own, (0.9999 * r,)), call(value, own, (1.0001 * r,))
        second = below + above - 2 * call(value, own, (r,))
        across = strength * (above - below) / (2e-4 * r * r)
        # Ignoring a concave bend, or one within rounding, leaves an upper bound.
        along = strength * second / (1e-4 * r) ** 2 if second > 1e-14 * above else 0.0
        for j in range(first, end):
            if scales[j]:
                which[count], slope[count] = j, across * scales[j] ** 2 * b[j]
                kinked[count] = end == first + 1 and along < 0.99 * across
                for i in range(start, count + 1):
                    pair = scales[j] ** 2 * b[j] * scales[which[i]] ** 2 * b[which[i]]
                    hessian[count, i] = (along - across) * pair / (r * r * (end - first))
                hessian[count, count] += across * scales[j] ** 2
                if end == first + 1:
                    hessian[count, count] = along * scales[j] ** 2
                count += 1
    return count


@inner
def _walk(lower: Any, step: Any, kinked: Any, at: Any, pins: Any) -> None:
    """Take a Newton step from ``at``. A weight that meets its kink at zero is pinned there, and
    the others go on towards their own optimum, with no new factorization."""
    for pinned in range(len(pins)):
        share, first = 1.0, -1
        for i in range(len(at)):
            if kinked[i] and at[i] * (at[i] + share * step[i]) < 0:
                share, first = -at[i] / step[i], i
        pin = pins[pinned]
        for i in range(len(at)):
            if at[i] or not kinked[i]:
                at[i] += share * step[i]
            pin[i] = i == first
        if first < 0:
            return
        at[first] = 0.0
        _solve(lower, pin)
        for earlier in range(pinned):
            overlap = pins[earlier, first]
            for i in range(len(at)):
                pin[i] -= overlap * pins[earlier, i]
        if not pin[first] > 0:
            return
        norm, pull = np.sqrt(pin[first]), step[first] / pin[first]
        for i in range(len(at)):
            step[i] = (1 - share) * (step[i] - pull * pin[i])
            pin[i] /= norm


@inner
def _add_hessian(probe: Quadratic, which: IntArray, hessian: FloatArray) -> None:
    """Add the quadratic's own Hessian, as the slopes after a unit move from none."""
    for i in range(len(which)):
        for k in range(len(probe.slope)):
            for row in range(probe.slope.shape[1]):
                probe.slope[k, row] = 0
        for row in range(len(probe.shared)):
            probe.shared[row] = 0
        _move(probe, which[i], 1.0)
        for j in range(i + 1):
            hessian[i, j] += _slope(probe, which[j])


@inner
def _try(q: Any, units: Any, alpha: float, scales: Any, b: Any, trial: Any, attempts: int) -> None:
    """Move some weights to ``at``, or part of the way, unless that raises the objective."""
    which, at, before, start = trial
    for i in range(len(which)):
        if not abs(at[i]) < 1e30:
            return
        before[i], start[i] = _slope(q, which[i]), b[which[i]]
    old = alpha * _penalty(units, scales, b)
    for attempt in range(attempts + 1):
        for i in range(len(which)):
            _move(q, which[i], at[i] - b[which[i]])
            b[which[i]] = at[i]
        rise = alpha * _penalty(units, scales, b) - old
        for i in range(len(which) if attempt < attempts else 0):
            rise += (at[i] - start[i]) * (before[i] + _slope(q, which[i])) / 2
            at[i] = start[i] + (at[i] - start[i]) * (0.25 if attempt < attempts - 1 else 0.0)
        if rise <= 1e-14 * old:
            return


@inner
def _extrapolate(history: FloatArray, which: IntArray, at: FloatArray, small: FloatArray) -> int:
    """Anderson's guess at where the sweeps are taking the nonzero weights. Gives their count."""
    count, depth, mix = 0, len(history) - 1, small[-1]
    for j in range(history.shape[1]):
        if history[depth, j]:
            which[count] = j
            count += 1
    for k in range(depth):
        mix[k] = 1.0
        for other in range(k + 1):
            total = 0.0
            for j in range(history.shape[1]):
                last = history[other + 1, j] - history[other, j]
                total += (history[k + 1, j] - history[k, j]) * last
            small[k, other] = total
    _factorize(small[:depth], 1e-8)
    _solve(small, mix)
    for i in range(count):
        total = weight = 0.0
        for k in range(depth):
            total, weight = total + mix[k] * history[k + 1, which[i]], weight + mix[k]
        at[i] = total / weight if total * weight * history[depth, which[i]] > 0 else 0.0
    return count


@allocating_inner
def _newton(q: Any, units: Any, alpha: float, scales: Any, b: Any, which: Any, at: Any) -> int:
    """A Newton step's end, for the nonzero weights (``len(which)`` at most). Gives the count."""
    most = len(which)
    kinked, store = np.empty(most, np.intp), np.zeros((most + 1, most))
    count = _expand_penalty(units, alpha, scales, b, (which, store, store[most], kinked))
    lower, step = store[:count], store[most, :count]
    spare = np.empty_like(q.slope), np.empty_like(q.shared)
    probe = Quadratic(q.columns, q.width, spare[0], q.curvature, q.coupling, spare[1])
    _add_hessian(probe, which[:count], lower)
    for i in range(count):
        at[i], step[i] = b[which[i]], -step[i] - _slope(q, which[i])
    _factorize(lower, 1e-12 if q.slope.itemsize == 8 else 2e-6)
    _solve(lower, step)
    _walk(lower, step, kinked, at[:count], np.empty((count + 1, count)))
    return count


@allocating_inner
def _minimize(q: Any, units: Any, alpha: float, scales: Any, b: Any, work: Any, until: Any) -> bool:
    """``until`` is the gain of a sweep over all units that ends it, and the most Newton steps.
    ``work`` has the Hessian's diagonal and two spare vectors."""
    kind, matrix, (tol, steps) = q.columns.kind, q.columns.matrix, until
    length = matrix.shape[1] * (4 / q.width if kind == SPARSE else 1) + 100.0
    history, small = np.empty((_DEPTH + 1, len(b))), np.empty((_DEPTH + 1, _DEPTH))
    every, spent, which = len(b) > 0, 0, np.empty(len(b), np.intp)
    for _ in range(MAX_SWEEPS):
        gain, active = _sweep(q, units, alpha, scales, b, work, every)
        if every and not gain > tol:
            return gain <= tol
        every = kind == GRAM or gain <= tol
        if gain <= tol:
            continue
        for j in range(len(b)):
            history[spent % (_DEPTH + 1), j] = b[j]
        spent += 1
        at = work[2]
        # Once the sweeps have cost as much as a Newton step, one is taken.
        if spent > 2 + active * (0.4 * (kind != GRAM) + active / (4 * length)):
            count, attempts = _newton(q, units, alpha, scales, b, which[:active], at), 8
            every, spent, steps = True, 0, steps - 1
        elif spent % (_DEPTH + 1) == 0:
            count, attempts = _extrapolate(history, which, at, small), 1
        else:
            continue
        _try(q, units, alpha, scales, b, (which[:count], at, work[1], history[0]), attempts)
        if not steps:
            break
    return False


@inner
def _diagonal(q: Quadratic, j: int) -> float:
    kind, matrix, starts, rows = q.columns
    if kind == GRAM:
        return float(matrix[j, j])
    k, j = j // q.width, j % q.width
    total = matrix.dtype.type(0)
    if kind == SPARSE:
        for at in range(starts[j], starts[j + 1]):
            tied = q.coupling[k, rows[at]] ** 2 if len(q.shared) else matrix.dtype.type(0)
            total += matrix[0, at] ** 2 * (q.curvature[k, rows[at]] - tied)
    elif len(q.shared):
        for i in range(matrix.shape[1]):
            total += matrix[j, i] ** 2 * (q.curvature[k, i] - q.coupling[k, i] ** 2)
    else:
        for i in range(matrix.shape[1]):
            total += matrix[j, i] * matrix[j, i] * q.curvature[k, i]
    return float(total)


@jit
def descend(
    columns: Columns,
    units: Units,
    quadratics: tuple[FloatArray, FloatArray, FloatArray],
    alphas: FloatArray,
    scales: FloatArray,
    weights: FloatArray,
    caution: FloatArray,
    tolerances: FloatArray,
    width: int,
    steps: int,
) -> bool:
    """Minimize several problems in place, each a row of every array. Did all converge?

    ``quadratics`` are the slopes, curvatures and couplings at the given ``weights``. A
    coordinate steps as if its curvature were ``caution`` times as large.
    """
    slopes, curvatures, couplings = quadratics
    store, converged = np.zeros((3, weights.shape[1])), True
    work = store[0], store[1], store[2]
    for m in range(len(alphas)):
        shared = np.zeros(couplings.shape[2], slopes.dtype)
        q = Quadratic(columns, width, slopes[m], curvatures[m], couplings[m], shared)
        for j in range(weights.shape[1]):
            store[0, j] = caution[m] * _diagonal(q, j) if scales[m, j] else 0.0
        until = tolerances[m], steps
        converged &= _minimize(q, units, alphas[m], scales[m], weights[m], work, until)
    return converged


@jit
def follow(
    columns: Columns,
    units: Units,
    target: FloatArray,
    variance: float,
    scales: FloatArray,
    alphas: FloatArray,
    weights: FloatArray,
    plan: tuple[IntArray, IntArray, FloatArray],
    tolerance: float,
) -> bool:
    """Least squares on a Gram matrix, for the last rows of ``weights`` in turn.

    Each starts on the line through the two earlier rows that ``plan`` names. ``target`` holds the
    columns' covariances with y, and ``tolerance`` is relative to the objective.
    """
    near, far, beyond = plan
    width, gram = len(target), columns.matrix
    store, slope = np.zeros((3, width)), np.empty((1, width), gram.dtype)
    work, converged = (store[0], store[1], store[2]), True
    q = Quadratic(columns, width, slope, slope, slope, np.empty(0, gram.dtype))
    earlier = np.empty(width, gram.dtype)
    for j in range(width):
        store[0, j] = gram[j, j]
    for m in range(len(alphas)):
        row = len(weights) - len(alphas) + m
        b = weights[row]
        # Slopes lie on the same line as the weights. Now and then they are summed afresh, so that
        # rounding does not build up.
        carried = m % 16 > 1 and near[m] == row - 1 and far[m] == row - 2
        for j in range(width):
            now = slope[0, j]
            slope[0, j] = now + beyond[m] * (now - earlier[j]) if carried else -target[j]
            earlier[j] = now
        for j in range(width):
            last = weights[near[m], j]
            ahead = last + beyond[m] * (last - weights[far[m], j])
            b[j] = ahead if ahead * last > 0 else 0.0
            counted = ahead if carried else 0.0
            if b[j] != counted:
                _move(q, j, b[j] - counted)
        error = variance
        for j in range(width):
            error += b[j] * (slope[0, j] - target[j])
        level = max(error, 1e-5 * variance) / 2 + alphas[m] * _penalty(units, scales, b)
        until = tolerance * level, MAX_SWEEPS
        # Between a lasso's kinks the start is already the answer, and one sweep shows it.
        if not _sweep(q, units, alphas[m], scales, b, work, width > 0)[0] <= until[0]:
            converged &= _minimize(q, units, alphas[m], scales, b, work, until)
    return converged


@jit
def penalties(units: Units, scales: FloatArray, weights: FloatArray) -> FloatArray:
    totals = np.empty(len(weights))
    for m in range(len(weights)):
        totals[m] = _penalty(units, scales[m], weights[m])
    return totals


@jit
def penalty_hessian(units: Units, scales: FloatArray, b: FloatArray, most: int) -> Any:
    """The weights of the nonzero units (``most`` at most), and the lower triangle in them."""
    which, store = np.empty(most, np.intp), np.zeros((most + 1, most))
    count = _expand_penalty(units, 1.0, scales, b, (which, store, store[most], which.copy()))
    return which[:count], store[:count, :count]
