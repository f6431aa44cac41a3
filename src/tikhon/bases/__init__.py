"""Bases: functions of the numeric columns, which a linear model then weighs."""

from typing import Any

from tikhon.bases.basis import Basis, Function
from tikhon.bases.polynomial import Polynomial
from tikhon.bases.radial import Radial
from tikhon.bases.trigonometric import Trigonometric
from tikhon.errors import InputError, look_up

__all__ = ["BASES", "Basis", "Polynomial", "Radial", "Trigonometric"]

BASES: dict[str, type[Basis]] = {
    "polynomial": Polynomial,
    "trigonometric": Trigonometric,
    "rbf": Radial,
}


def basis_named(basis: Any) -> Basis:
    """What a user gave as ``basis``: a name, an object, or a function of the columns."""
    if isinstance(basis, Basis):
        return basis
    if isinstance(basis, str):
        return look_up("basis", basis, BASES)()
    if callable(basis) and not isinstance(basis, type):
        return Function(basis)
    raise InputError(
        f'{basis!r} is not a basis. Give a name such as "polynomial", an object such as '
        "tk.bases.Polynomial(2), or a function from an array of rows to an array of terms."
    )
