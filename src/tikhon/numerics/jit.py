"""Compiling loops with Numba."""

import os
from collections.abc import Callable
from contextlib import suppress
from inspect import getmodule
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorize, while infinities and NaNs keep their meaning.
_FAST = {"reassoc", "contract", "nsz", "arcp"}
_INNER_FAST = {"reassoc", "contract"}
_checksums: dict[str, int] = {}  # By the name of each module that has compiled functions.


def _private(**options: bool) -> dict[str, bool]:
    """Undocumented options, less any that this Numba would refuse. Code runs without them."""
    known = getattr(getattr(numba.njit(lambda: None), "targetdescr", None), "options", None)
    return {name: value for name, value in options.items() if hasattr(known, name)}


# Counting references to arrays would make a lasso 2 to 4 times as slow, and a subset search 25%.
_UNCOUNTED = _private(_nrt=False)
_UNWRAPPED = _private(no_cpython_wrapper=True)  # Saves a tenth of the lasso's time to compile.
# No quicker, but without it a local fit's last bits differ between fresh and cached code.
_INLINED = _private(forceinline=True)


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, in which whatever can't be read or written is only a miss."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            return self._forget()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            # The index is written first, and may now name a file of older code.
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            os.remove(self._cache_file._index_path)


def _with_cache(compiler: Any, function: Callable[..., Any]) -> Any:
    with suppress(RuntimeError, OSError):  # No source file, or no writable folder.
        compiler._cache = _OptionalCache(function)
    return compiler


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """``numba.cfunc``, which would read its cache before that could be replaced."""
    types = signature.args, signature.return_type
    compiled = _with_cache(CFunc(function, types, {}, {"error_model": "numpy"}), function)
    compiled.compile()
    return compiled


def _checksum(namespace: dict[str, Any]) -> int:
    """Of the tikhon files that a module imports from, and of what compiled ones import in turn."""
    total, sources = 0, {getmodule(value) for value in namespace.values()}
    for source in sorted(filter(None, sources), key=lambda module: module.__name__):
        if source.__name__.startswith("tikhon.") and vars(source) is not namespace:
            with suppress(OSError):  # In a frozen application no file can change.
                text = Path(source.__file__ or "").read_bytes()
                total = crc32(text, total ^ _checksums.get(source.__name__, 0))
    return total


def _compiled(function: F, **options: Any) -> F:
    """Numba's cache watches only a function's own file, so the name that it is cached under gets a
    checksum of the others. A module from which only constants are imported goes unseen."""
    if function.__module__ not in _checksums:
        _checksums[function.__module__] = _checksum(function.__globals__)
    function.__qualname__ += f"_{_checksums[function.__module__]:08x}"
    return cast(F, _with_cache(numba.njit(error_model="numpy", **options)(function), function))


def jit(function: F) -> F:
    """Compile on first use, releasing the GIL."""
    return _compiled(function, nogil=True, fastmath=_FAST)


def lean(function: F) -> F:
    """``jit`` for a function that allocates nothing."""
    return _compiled(function, nogil=True, fastmath=_FAST, **_UNCOUNTED)


def inline(function: F) -> F:
    """``lean`` for a step that is compiled into each of its callers."""
    return _compiled(function, fastmath=_FAST, **_UNCOUNTED, **_INLINED)


def inner(function: F) -> F:
    """``lean`` for a function that only compiled code calls."""
    return _compiled(function, fastmath=_INNER_FAST, **_UNCOUNTED, **_UNWRAPPED)


def allocating_inner(function: F) -> F:
    return _compiled(function, fastmath=_INNER_FAST, **_UNWRAPPED)
