"""A penalty on groups of coefficients, as machine code that the solver calls by address.

So the solver is compiled once for all penalties, users' own included, and Numba's cache still
notices when a penalty is edited.
"""

from dataclasses import fields, is_dataclass
from functools import cache, lru_cache, partial
from numbers import Real
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from tikhon.errors import InputError
from tikhon.families.linear.solvers.warm_starts import GroupPenalty
from tikhon.numerics.jit import allocating_inner, cached, inner, jit
from tikhon.penalties import Penalty
from tikhon.plain import FloatArray, IntArray

_H = 1e-4  # The relative step of a second difference: the fourth root of the rounding error.
ROUNDING = 1e-14  # A smaller relative change of a sum is noise.


class Groups(NamedTuple):
    """Group g has the coefficients ``ptr[g]:ptr[g + 1]``. Its penalty is ``size * factors[g] *
    value(norm)``, where the norm is the root mean square of ``scales * beta``. The last three
    are the penalty's addresses in memory."""

    ptr: IntArray
    factors: FloatArray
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
    ptr = penalty.group_ptr
    return Groups(ptr, penalty.factors[ptr[:-1]], *_addresses(penalty.base))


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
        value = cached(partial(numba.cfunc, number(own, number)), kind.value)
        return value, cached(partial(numba.cfunc, number(own, number, number)), kind.prox)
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
def total(groups: Groups, scales: FloatArray, beta: FloatArray) -> float:
    summed = 0.0
    for g in range(len(groups.ptr) - 1):
        first, end = groups.ptr[g], groups.ptr[g + 1]
        norm = group_norm(scales, beta, first, end) if end > first + 1 or beta[first] else 0.0
        if norm:
            value = _call(groups.value, groups.record, (norm,))
            summed += (end - first) * groups.factors[g] * value
    return summed


@inner
def prox(groups: Groups, z: float, step: float) -> float:
    return _call(groups.prox, groups.record, (z, step)) if z and step else z


@allocating_inner
def expand(
    groups: Groups, alpha: float, scales: FloatArray, beta: FloatArray, most: int
) -> Expansion:
    """By finite differences, in the coefficients of the nonzero groups (``most`` at most)."""
    active, nonsmooth = np.empty(most, np.intp), np.empty(most, np.intp)
    hessian = np.zeros((most + 1, most))
    count, gradient, value, record = 0, hessian[most], groups.value, groups.record
    for g in range(len(groups.ptr) - 1):
        first, end = groups.ptr[g], groups.ptr[g + 1]
        r, start, strength = group_norm(scales, beta, first, end), count, alpha * groups.factors[g]
        if not r:
            continue
        below, above = _call(value, record, ((1 - _H) * r,)), _call(value, record, ((1 + _H) * r,))
        second = below + above - 2 * _call(value, record, (r,))
        tangential = strength * (above - below) / (2 * _H * r * r)
        # Ignoring a negative curvature, or one within rounding, leaves an upper bound.
        radial = strength * second / (_H * r) ** 2 if second > ROUNDING * above else 0.0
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


@jit
def penalties(groups: Groups, scales: FloatArray, betas: FloatArray) -> FloatArray:
    totals = np.empty(len(betas))
    for m in range(len(betas)):
        totals[m] = total(groups, scales[m], betas[m])
    return totals


@jit
def penalty_expansion(groups: Groups, scales: FloatArray, beta: FloatArray, most: int) -> Expansion:
    return expand(groups, 1.0, scales, beta, most)
