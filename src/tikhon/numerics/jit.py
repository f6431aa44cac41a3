"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorize, while infinities and NaNs keep their meaning.
_FAST = {"reassoc", "contract", "nsz", "arcp"}
_UNWRAPPED = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "fastmath": {"reassoc", "contract"},
}


def cached(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply a Numba decorator, with its disk cache where there is a place for one."""
    try:
        return compiler(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # No source file, or no writable folder.
        return compiler(error_model="numpy", **options)(function)


def jit(function: F) -> F:
    """Compile on first use, releasing the GIL.

    Numba's cache notices edits to one file only, so a compiled function calls no compiled
    function of another file.
    """
    return cast(F, cached(numba.njit, function, nogil=True, fastmath=_FAST))


def lean(function: F) -> F:
    """``jit`` for a function that allocates nothing, and so need not count its references to
    arrays. In a short step, that counting costs more than the arithmetic."""
    return cast(F, cached(numba.njit, function, nogil=True, fastmath=_FAST, _nrt=False))


def inline(function: F) -> F:
    """``lean`` for a step that is compiled into each of its callers."""
    return cast(F, cached(numba.njit, function, fastmath=_FAST, forceinline=True, _nrt=False))


def inner(function: F) -> F:
    """``lean`` for a function that only compiled code calls. It compiles sooner."""
    return cast(F, cached(numba.njit, function, **_UNWRAPPED, _nrt=False))


def allocating_inner(function: F) -> F:
    return cast(F, cached(numba.njit, function, **_UNWRAPPED))
