"""A penalty on groups of coefficients, as machine code that the solver calls by address.

So the solver is compiled once for all penalties, users' own included, and Numba's cache still
notices when a penalty is edited.
"""

from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from tikhon.errors import InputError
from tikhon.families.linear.solvers.warm_starts import GroupPenalty
from tikhon.numerics.jit import allocating_inner, callback, inner, jit
from tikhon.penalties import Penalty
from tikhon.plain import FloatArray, IntArray

_H = 1e-4  # The relative step of a second difference: the fourth root of the rounding error.
_BISECTIONS = 54  # One for each bit of a double.
_SECULAR_STEPS = 30  # A backstop: they converge quadratically.
ROUNDING = 1e-14  # A smaller relative change of a sum is noise.


class Groups(NamedTuple):
    """Group g has the coefficients ``ptr[g]:ptr[g + 1]``. Its penalty is ``size * factors[g] *
    (value(norm) + ridges[g] * norm**2 / 2)``, where the norm is the root mean square of ``scales *
    beta``. Each beta lies from ``low`` to ``high``. A ``plain`` penalty is convex and has no
    bounds. The last three are addresses in memory."""

    ptr: IntArray
    factors: FloatArray
    ridges: FloatArray
    low: FloatArray
    high: FloatArray
    plain: bool
    value: int
    prox: int
    record: int


class Expansion(NamedTuple):
    """The penalty's derivatives in the ``active`` coefficients, the Hessian as a lower triangle."""

    active: IntArray
    gradient: FloatArray
    hessian: FloatArray
    nonsmooth: IntArray


@lru_cache(maxsize=1)  # Every fold asks for the same.
def compiled(penalty: GroupPenalty) -> Groups:
    ptr, bounds, far = penalty.group_ptr, penalty.bounds, np.full(len(penalty.factors), np.inf)
    ridges = np.zeros(len(ptr) - 1) if penalty.ridges is None else penalty.ridges[ptr[:-1]]
    low, high = (bounds.low, bounds.high) if bounds else (-far, far)
    factors, plain = penalty.factors[ptr[:-1]], bool(penalty.base.convex) and not bounds
    return Groups(ptr, factors, ridges, low, high, plain, *_addresses(penalty.base))


def _addresses(penalty: Penalty) -> tuple[int, int, int]:
    """Where ``value``, ``prox`` and the record that stands for ``self`` lie in memory."""
    names = [field.name for field in fields(penalty)] if is_dataclass(penalty) else vars(penalty)
    numbers = {name: value for name in names if isinstance(value := getattr(penalty, name), Real)}
    kind: Any = type(penalty)
    value, prox = _compile(kind, tuple(numbers))
    return value.address, prox.address, _record(*map(float, numbers.values())).ctypes.data


@cache
def _record(*numbers: float) -> np.ndarray[Any, Any]:
    """The cache keeps the memory alive."""
    return np.array([*numbers, 0.0])


@cache
def _compile(kind: type[Penalty], names: tuple[str, ...]) -> tuple[Any, Any]:
    own = numba.from_dtype(np.dtype([(name, np.float64) for name in names or ("_",)]))
    number = numba.float64
    try:
        value = callback(kind.value, number(own, number))
        return value, callback(kind.prox, number(own, number, number))
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise InputError(
            f"Numba can't compile the penalty {kind.__name__}. Its value(self, w) and "
            "prox(self, z, step) may use only arithmetic, math and the numeric fields of self."
        ) from error


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, function: Any, record: Any, numbers: Any) -> Any:
    """In compiled code, ``_call(address, record, (z, step))`` calls one of those methods."""
    from llvmlite import ir  # type: ignore[import-untyped]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = numba.core.cgutils.unpack_tuple(builder, arguments[2])
        pointer = context.get_value_type(numba.types.voidptr)
        kind = ir.FunctionType(ir.DoubleType(), [pointer, *(value.type for value in values)])
        method = builder.inttoptr(arguments[0], ir.PointerType(kind))
        return builder.call(method, [builder.inttoptr(arguments[1], pointer), *values])

    doubles = numba.types.UniTuple(numba.float64, len(numbers))
    return numba.float64(function, record, doubles), generate


@inner
def group_norm(scales: FloatArray, beta: FloatArray, first: int, end: int) -> float:
    squares = 0.0
    for j in range(first, end):
        squares += (scales[j] * beta[j]) ** 2
    return np.sqrt(squares / (end - first))


@inner
def group_value(groups: Groups, g: int, norm: float) -> float:
    return _call(groups.value, groups.record, (norm,)) + groups.ridges[g] * norm * norm / 2


@inner
def total(groups: Groups, scales: FloatArray, beta: FloatArray) -> float:
    summed = 0.0
    for g in range(len(groups.ptr) - 1):
        first, end = groups.ptr[g], groups.ptr[g + 1]
        norm = group_norm(scales, beta, first, end) if end > first + 1 or beta[first] else 0.0
        if norm:
            summed += (end - first) * groups.factors[g] * group_value(groups, g, norm)
    return summed


@inner
def prox(groups: Groups, g: int, z: float, step: float) -> float:
    if groups.ridges[g]:
        z, step = z / (1 + step * groups.ridges[g]), step / (1 + step * groups.ridges[g])
    return _call(groups.prox, groups.record, (z, step)) if z and step else z


@inner
def clip(groups: Groups, j: int, beta: float) -> float:
    return min(max(beta, groups.low[j]), groups.high[j])


@inner
def group_prox(groups: Groups, g: int, scales: FloatArray, z: FloatArray, step: float) -> None:
    """In place. Within bounds the answer is ``clip(t * z)``, for the t by which the prox would
    shrink a point of that answer's norm over t. Bisection finds it."""
    first, end = groups.ptr[g], groups.ptr[g + 1]
    norm = group_norm(scales, z, first, end)
    t, binds = prox(groups, g, norm, step) / norm if norm else 0.0, False
    for j in range(first, end):
        binds |= not groups.low[j] <= t * z[j] <= groups.high[j]
    below, above = 0.0, 1.0
    for _ in range(_BISECTIONS if binds else 0):
        middle, squares = (below + above) / 2, 0.0
        for j in range(first, end):
            squares += (scales[j] * clip(groups, j, middle * z[j])) ** 2
        norm = np.sqrt(squares / (end - first))
        if prox(groups, g, norm / middle, step) >= norm:
            below = middle
        else:
            above = middle
        t = below
    for j in range(first, end):
        z[j] = clip(groups, j, t * z[j])


@inner
def metric_prox(
    groups: Groups, g: int, scales: FloatArray, diagonal: FloatArray, z: FloatArray, step: float
) -> None:
    """In place, a convex penalty's prox where each coefficient's distance counts by ``diagonal``.

    The answer is a ridge's, whose strength Newton's method finds (Moré and Sorensen, 1983). Each
    of its steps is the plain prox, at the curvature that the group then has on the whole.
    """
    first, end = groups.ptr[g], groups.ptr[g + 1]
    kept, ridge = 0.0, 1.0  # Only their ratio counts.
    for _ in range(_SECULAR_STEPS):
        squares = cubes = curved = 0.0
        for j in range(first, end):
            if scales[j]:
                own = diagonal[j] / scales[j] ** 2
                weight = 1 / (kept * own + ridge) if own else 0.0
                square = (own * scales[j] * z[j] * weight) ** 2
                squares, cubes = squares + square, cubes + square * weight
                curved += square * weight * own
        if not curved:
            break
        curvature, before = curved / cubes, kept
        norm = np.sqrt(squares / (end - first)) * (kept + ridge / curvature)
        kept = min(prox(groups, g, norm, step / curvature) / norm, 1.0)
        ridge = curvature * (1 - kept)
        if abs(kept - before) <= 1e-6 * kept:
            break
    for j in range(first, end):
        own = kept * diagonal[j] / scales[j] ** 2 if scales[j] else 0.0
        z[j] *= own / (own + ridge) if own else 0.0


@inner
def _curvatures(groups: Groups, g: int, r: float, alpha: float) -> tuple[float, float]:
    """By finite differences at the norm r: across a group's direction, and along it."""
    below, above = group_value(groups, g, (1 - _H) * r), group_value(groups, g, (1 + _H) * r)
    second, strength = below + above - 2 * group_value(groups, g, r), alpha * groups.factors[g]
    # Ignoring a negative curvature, or one within rounding, leaves an upper bound.
    radial = strength * second / (_H * r) ** 2 if second > ROUNDING * above else 0.0
    return strength * (above - below) / (2 * _H * r * r), radial


@jit
def group_curvatures(groups: Groups, scales: FloatArray, beta: FloatArray) -> FloatArray:
    """Three rows: each group's norm, and its two curvatures if that is not zero."""
    found = np.zeros((3, len(groups.ptr) - 1))
    for g in range(found.shape[1]):
        found[0, g] = r = group_norm(scales, beta, groups.ptr[g], groups.ptr[g + 1])
        if r:
            found[1, g], found[2, g] = _curvatures(groups, g, r, 1.0)
    return found


@allocating_inner
def expand(
    groups: Groups, alpha: float, scales: FloatArray, beta: FloatArray, most: int
) -> Expansion:
    """By finite differences, in the coefficients of the nonzero groups that are not on a bound
    (``most`` at most)."""
    active, nonsmooth = np.empty(most, np.intp), np.empty(most, np.intp)
    hessian = np.zeros((most + 1, most))
    count, gradient = 0, hessian[most]
    for g in range(len(groups.ptr) - 1):
        first, end = groups.ptr[g], groups.ptr[g + 1]
        r, start = group_norm(scales, beta, first, end), count
        if not r:
            continue
        tangential, radial = _curvatures(groups, g, r, alpha)
        for j in range(first, end):
            if scales[j] and groups.low[j] < beta[j] < groups.high[j]:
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


@jit
def penalties(groups: Groups, scales: FloatArray, betas: FloatArray) -> FloatArray:
    totals = np.empty(len(betas))
    for m in range(len(betas)):
        totals[m] = total(groups, scales[m], betas[m])
    return totals


@jit
def penalty_expansion(groups: Groups, scales: FloatArray, beta: FloatArray, most: int) -> Expansion:
    return expand(groups, 1.0, scales, beta, most)
