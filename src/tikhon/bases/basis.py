"""What a basis is, and how its terms are spelled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import FloatArray, Plain


class Basis(Plain):
    """A list of terms, the constant not among them. Only ``columns`` must be written.

    Make your own a dataclass: a model file then holds its name and fields.
    """

    def columns(self, x: FloatArray) -> FloatArray:
        """The terms' values, shaped (rows, terms), at rows of the numeric columns."""
        raise NotImplementedError

    def names(self, inputs: Sequence[str]) -> Sequence[str] | None:
        """A formula for each term, given the columns' names. By default terms are numbered."""
        return None

    def adapt(self, x: FloatArray, weights: FloatArray) -> "Basis":
        """The basis to use for these training rows, if it learns a range or centres from them."""
        return self

    def inputs(self) -> Sequence[Sequence[int]] | None:
        """The columns that each term depends on. By default, all."""
        return None


@dataclass(frozen=True, eq=False)
class Function(Basis):
    """A user's function of the columns."""

    function: Callable[[FloatArray], FloatArray]

    def columns(self, x: FloatArray) -> FloatArray:
        return self.function(x)


def variable(name: str) -> str:
    """A column's name in a formula: in brackets if it could be misread, as spreadsheets do."""
    return name if name.isidentifier() else f"[{name}]"


def number(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value)).removesuffix(".0")


def shifted(name: str, origin: float) -> str:
    if not origin:
        return variable(name)
    return f"({variable(name)} {'-' if origin > 0 else '+'} {number(abs(origin))})"


def check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= 1):
        raise InputError(f"{name} must be None or a whole number from 1 up, not {value!r}.")


def check_length(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise InputError(f"{name} must be None or a positive number, not {value!r}.")
