"""Numbers as people write them: 1,234.5 and 1 234,5 and (12) and $3 and 40%."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

OTHER_MARK = {".": ",", ",": "."}
TRUTHS = {"true": 1.0, "false": 0.0}
GROUPED = {
    decimal: rf"[1-9][0-9]{{0,2}}(?:(?:[{mark}][0-9]{{3}})+|(?:[{mark}][0-9]{{2}})+[{mark}][0-9]{{3}})"
    for decimal, mark in OTHER_MARK.items()
}
"""For each decimal mark, a whole number with the other mark between its thousands or lakhs."""

_DIGITS = {
    decimal: re.compile(
        rf"(?=[{decimal}]?\d)(\d*|{grouped}|[1-9]\d{{0,2}}(?:[ ']\d{{3}})+)"
        rf"(?:[{decimal}](\d*))?(?:[eE]([+-]?\d{{1,4}}))?"
    )
    for decimal, grouped in GROUPED.items()
}
_CURRENCY = "[$€£¥₹₩₽₺₪]"
_DRESSED = re.compile(
    rf"([+-]?) ?(?:{_CURRENCY} ?)?([+-]?)([\d.,][\d.,' ]*?(?:[eE][+-]?\d+)?) ?(%|{_CURRENCY})?(-?)"
)
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_SEPARATORS = str.maketrans("", "", ".,' ")
_LONGEST = 400


def read_number(cell: str, decimal: str) -> float | None:
    """The value of an unpadded cell, or None if it is no number under this decimal mark."""
    # Python reads 2020_01 as a number, which nobody means.
    if "_" in cell or len(cell) > _LONGEST:
        return None
    if OTHER_MARK[decimal] not in cell:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            pass
    if (truth := TRUTHS.get(cell.lower())) is not None:
        return truth
    if not cell.isascii():
        # Folding would also turn the power in 10² into a digit.
        if any(unicodedata.category(character) == "No" for character in cell):
            return None
        cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    if not (dressed := _DRESSED.fullmatch(cell)):
        return None
    before, after, body, unit, trailing = dressed.groups()
    sign, digits = before + after + trailing, _DIGITS[decimal].fullmatch(body)
    if not digits or len(sign) > 1:
        return None
    whole, fraction, exponent = digits.groups("")
    power = int(exponent or 0) - 2 * (unit == "%")
    return float(f"{sign}{whole.translate(_SEPARATORS)}.{fraction}e{power}")


def read_numbers(cells: Sequence[str], decimal: str) -> Sequence[float | None]:
    """``read_number`` of each cell, in one call where all of them are written plainly."""
    joined = "".join(cells)
    if OTHER_MARK[decimal] not in joined and "_" not in joined:
        with suppress(ValueError):
            pointed = cells if decimal == "." else [cell.replace(",", ".") for cell in cells]
            return np.array(pointed, dtype=np.float64).tolist()
    return [read_number(cell, decimal) for cell in cells]


def any_number(cell: str) -> float | None:
    """The value under whichever decimal mark gives one, the point being tried first."""
    value = read_number(cell, ".")
    return read_number(cell, ",") if value is None else value
