"""What the cells of a text column mean: numbers, dates or the levels of a category."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tikhon.data.table import days
from tikhon.errors import InputError
from tikhon.plain import FloatArray, Plain

Kind = Literal["number", "date", "category"]

_MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a"})
_BOOLEANS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Reading(Plain):
    """How to read a text column. It is settled when fitting, and reused when predicting."""

    kind: Kind

    def numbers(self, name: str, cells: Sequence[str]) -> FloatArray:
        """Numbers, or days since 1970, with NaN for missing cells."""
        cleaned = [clean(cell) for cell in cells]
        try:
            if self.kind == "date":
                return days(np.array(cleaned, dtype="datetime64[us]"))
            spelled = [_BOOLEANS.get(cell.lower(), cell) if cell else "nan" for cell in cleaned]
            return np.array(spelled, dtype=np.float64)
        except ValueError as error:
            raise InputError(f"Column {name!r} should hold {self.kind}s: {error}") from error


def clean(cell: str) -> str | None:
    """A cell without its padding, or None if it stands for a missing value."""
    cell = cell.strip()
    return None if cell.lower() in _MISSING else cell


def settle(name: str, cells: Sequence[str]) -> Reading:
    """The reading that fits all the distinct cells of a column."""
    for reading in (Reading("number"), Reading("date")):
        try:
            reading.numbers(name, cells)
        except InputError:
            continue
        return reading
    return Reading("category")
