"""Errors and warnings. A message says what failed, why, and what to type."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_inner = ContextVar("inner", default=False)


class InputError(ValueError):
    """The data or an argument can't be used as given."""


class DataWarning(UserWarning):
    """The rows were used, but need a look, as for an ignored column, copies, a leak or drift."""


class ConvergenceWarning(UserWarning):
    """A solver stopped at its limit of steps, short of its tolerance."""


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped name, or else lists the first few."""
    from difflib import get_close_matches

    spelled = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(str(name).casefold(), spelled, n=1):
        return f"Did you mean {spelled[near[0]]!r}?"
    listed = ", ".join(repr(choice) for choice in list(spelled.values())[:20])
    return f"Choose from {listed}{', ...' if len(spelled) > 20 else '.'}"


def look_up(kind: str, name: object, table: Mapping[str, T]) -> T:
    """The entry of a table of names, such as a loss or a kernel."""
    if isinstance(name, str) and name in table:
        return table[name]
    raise InputError(f"There is no {kind} {name!r}. {suggest(name, table)}")


def require_memory(floats: float, job: str, remedy: str) -> None:
    """Refuse at once a job that needs more float64 values than this process may hold."""
    needed = 8 * floats
    if needed < 2**29:
        return
    from tikhon.memory import free_bytes

    available = free_bytes()
    if needed > available:
        raise InputError(
            f"{job} needs about {needed / 2**30:,.1f} GB of memory, and "
            f"{available / 2**30:,.1f} GB is free. {remedy}"
        )


def within_memory(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse, as ``require_memory`` does, a job whose need was not foreseen."""

    @wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except MemoryError as error:
            detail = f" ({error})" if str(error) else ""
        # Raised out here, it lets go of the failed job's arrays.
        raise InputError(f"There is not enough memory{detail}. Use fewer rows, columns or classes.")

    return guarded


def warn_of_data(sentences: Iterable[str]) -> None:
    """Give a ``DataWarning`` for each, at the line that called into tikhon."""
    if _inner.get():
        return
    for sentence in sentences:
        level, frame = 1, inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").startswith("tikhon."):
            level, frame = level + 1, frame.f_back
        warnings.warn(sentence, DataWarning, stacklevel=level)


def is_inner_fit() -> bool:
    """Whether the fit under way is to a part of the user's rows."""
    return _inner.get()


@contextmanager
def inner_fits() -> Iterator[None]:
    """Keep fits to parts of the user's rows from each repeating what is odd about those.

    Unlike a filter of warnings, this holds for one thread only.
    """
    token = _inner.set(True)
    try:
        yield
    finally:
        _inner.reset(token)
