"""A penalty as machine code that the solver calls by address.

So the solver is compiled once for all penalties, users' own included, and Numba's cache still
notices when a penalty is edited.
"""

from dataclasses import fields, is_dataclass
from functools import cache, partial
from numbers import Real
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from tikhon.errors import InputError
from tikhon.numerics.jit import cached
from tikhon.penalties import Penalty


def addresses(penalty: Penalty) -> tuple[int, int, int]:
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
def call(_: Any, function: Any, record: Any, numbers: Any) -> Any:
    """In compiled code, ``call(address, record, (z, step))`` calls one of those methods."""
    from llvmlite import ir  # type: ignore[import-untyped]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = numba.core.cgutils.unpack_tuple(builder, arguments[2])
        pointer = context.get_value_type(numba.types.voidptr)
        kind = ir.FunctionType(ir.DoubleType(), [pointer, *(value.type for value in values)])
        datafit = builder.inttoptr(arguments[0], ir.PointerType(kind))
        return builder.call(datafit, [builder.inttoptr(arguments[1], pointer), *values])

    doubles = numba.types.UniTuple(numba.float64, len(numbers))
    return numba.float64(function, record, doubles), generate
