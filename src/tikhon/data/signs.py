"""The direction that a user asks of a monotone fit."""

from numbers import Real
from typing import Any

from tikhon.errors import InputError


def read_sign(value: Any, what: str) -> int:
    """1 for a fit that never falls, -1 for one that never rises, and 0 for a free one."""
    if value is None:
        return 0
    if isinstance(value, bool) or not (isinstance(value, Real) and value in (-1, 0, 1)):
        raise InputError(f"{what} must be 1 (never falls) or -1 (never rises), not {value!r}.")
    return int(float(value))
