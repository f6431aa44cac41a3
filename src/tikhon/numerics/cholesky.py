"""In-place LAPACK routines that release the GIL, which SciPy's Python wrappers hold."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numba.extending import get_cython_function_address

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray

T = TypeVar("T")

_TILE = 32  # The columns that are mirrored at a time, so that the rows read stay in the cache.
# Among entries of about 1, a smaller pivot has under three right digits in single precision.
_LEAST_SINGLE_PIVOT = 2e-3


@cache
def _routine(name: str, arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _call(name: str, flags: list[bytes], matrix: FloatArray) -> None:
    assert matrix.flags.c_contiguous
    name = {"float64": "d", "float32": "s"}[matrix.dtype.name] + name
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    _routine(name, len(flags) + 4)(*flags, size, matrix.ctypes.data, size, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")


def factorize(matrix: FloatArray) -> float:
    """Replace the upper triangle by R, where ``matrix = R'R``. Returns the log determinant."""
    # LAPACK's lower triangle is NumPy's upper one.
    _call("potrf", [b"L"], matrix)
    if matrix.dtype == np.float32 and not matrix.diagonal().min() ** 2 > _LEAST_SINGLE_PIVOT:
        raise np.linalg.LinAlgError("The matrix is too near singular for single precision.")
    return 2 * float(np.log(matrix.diagonal()).sum(dtype=np.float64))


def in_least_precision(solve: Callable[[type], T], single: bool) -> T:
    """``solve(dtype)``: in single precision if that is allowed, and ``factorize`` finds it safe."""
    if single:
        with suppress(np.linalg.LinAlgError):
            return solve(np.float32)
    return solve(np.float64)


def inverse_root(factor: FloatArray, count: int) -> FloatArray:
    """U, where ``U U'`` is the inverse's last rows and columns. It needs only that corner."""
    corner = np.triu(factor[len(factor) - count :, len(factor) - count :])
    _call("trtri", [b"L", b"N"], corner)
    return corner


def invert(matrix: FloatArray) -> float:
    """Replace a positive definite matrix by its inverse, and return its log determinant."""
    log_determinant = factorize(matrix)
    _call("potri", [b"L"], matrix)
    _mirror(matrix)
    return log_determinant


@jit
def _mirror(matrix: FloatArray) -> None:
    for start in range(0, len(matrix), _TILE):
        for i in range(start, len(matrix)):
            for j in range(start, min(start + _TILE, i)):
                matrix[i, j] = matrix[j, i]
