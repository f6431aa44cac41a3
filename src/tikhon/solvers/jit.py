"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorize, while infinities and NaNs keep their meaning.
_FAST = {"reassoc", "contract", "nsz", "arcp"}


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
