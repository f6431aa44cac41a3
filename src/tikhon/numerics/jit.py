"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorize, while infinities and NaNs keep their meaning.
_FAST = {"reassoc", "contract", "nsz", "arcp"}
_INNER_FAST = {"reassoc", "contract"}


def _private(**options: bool) -> dict[str, bool]:
    """Undocumented options, less any that this Numba would refuse. Code runs without them."""
    known = getattr(getattr(numba.njit(lambda: None), "targetdescr", None), "options", None)
    return {name: value for name, value in options.items() if hasattr(known, name)}


# Counting references to arrays would make a lasso 2 to 4 times as slow, and a subset search 25%.
_UNCOUNTED = _private(_nrt=False)
_UNWRAPPED = _private(no_cpython_wrapper=True)  # Saves a tenth of the lasso's time to compile.
# No quicker, but without it a local fit's last bits differ between fresh and cached code.
_INLINED = _private(forceinline=True)


def cached(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply a Numba decorator, with its disk cache where there is a place for one."""
    try:
        return compiler(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # No source file, or no writable folder.
        return compiler(error_model="numpy", **options)(function)


def jit(function: F) -> F:
    """Compile on first use, releasing the GIL. Numba's cache notices edits to one file only, so a
    compiled function calls no compiled function of another file."""
    return cast(F, cached(numba.njit, function, nogil=True, fastmath=_FAST))


def lean(function: F) -> F:
    """``jit`` for a function that allocates nothing."""
    return cast(F, cached(numba.njit, function, nogil=True, fastmath=_FAST, **_UNCOUNTED))


def inline(function: F) -> F:
    """``lean`` for a step that is compiled into each of its callers."""
    return cast(F, cached(numba.njit, function, fastmath=_FAST, **_UNCOUNTED, **_INLINED))


def inner(function: F) -> F:
    """``lean`` for a function that only compiled code calls."""
    return cast(F, cached(numba.njit, function, fastmath=_INNER_FAST, **_UNCOUNTED, **_UNWRAPPED))


def allocating_inner(function: F) -> F:
    return cast(F, cached(numba.njit, function, fastmath=_INNER_FAST, **_UNWRAPPED))
