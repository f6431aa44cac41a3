"""In-place LAPACK routines that release the GIL, which SciPy's Python wrappers hold."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray

_TILE = 32  # The columns that are mirrored at a time, so that the rows read stay in the cache.


@cache
def _routine(name: str, arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _call(name: str, flags: list[bytes], matrix: FloatArray) -> None:
    assert matrix.flags.c_contiguous and matrix.dtype == np.float64
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    _routine(name, len(flags) + 4)(*flags, size, matrix.ctypes.data, size, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")


def factorize(matrix: FloatArray) -> float:
    """Replace the upper triangle by R, where ``matrix = R'R``. Returns the log determinant."""
    # LAPACK's lower triangle is NumPy's upper one.
    _call("dpotrf", [b"L"], matrix)
    return 2 * float(np.log(matrix.diagonal()).sum())


def inverse_root(factor: FloatArray, count: int) -> FloatArray:
    """U, where ``U U'`` is the inverse's last rows and columns. It needs only that corner."""
    corner = np.triu(factor[len(factor) - count :, len(factor) - count :])
    _call("dtrtri", [b"L", b"N"], corner)
    return corner


def invert(matrix: FloatArray) -> float:
    """Replace a positive definite matrix by its inverse, and return its log determinant."""
    log_determinant = factorize(matrix)
    _call("dpotri", [b"L"], matrix)
    _mirror(matrix)
    return log_determinant


@jit
def _mirror(matrix: FloatArray) -> None:
    for start in range(0, len(matrix), _TILE):
        for i in range(start, len(matrix)):
            for j in range(start, min(start + _TILE, i)):
                matrix[i, j] = matrix[j, i]
