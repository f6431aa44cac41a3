"""Errors and warnings. A message says what failed, why, and what to type."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """The data or an argument can't be used as given."""


class DataWarning(UserWarning):
    """The rows were fitted, but something about them needs a look, such as copies or a leak."""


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
    """Refuse at once a job that needs more float64 values than this machine can hold."""
    needed = 8 * floats
    if needed < 2**29:
        return
    import psutil

    available = psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"{job} needs about {needed / 2**30:,.1f} GB of memory, and "
            f"{available / 2**30:,.1f} GB is free. {remedy}"
        )
