"""Numbers as people write them: 1,234.5 and 1 234,5 and (12) and $3 and 40%."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tikhon.plain import FloatArray

_OTHER_MARK = {".": ",", ",": "."}
TRUTHS = {"true": 1.0, "false": 0.0}
GROUPED = {
    decimal: rf"[1-9][0-9]{{0,2}}(?:(?:[{mark}][0-9]{{3}})*|(?:[{mark}][0-9]{{2}})+)"
    rf"[{mark}][0-9]{{3}}"
    for decimal, mark in _OTHER_MARK.items()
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
    if _OTHER_MARK[decimal] not in cell:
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


def plain_numbers(cells: Sequence[str], decimal: str) -> FloatArray | None:
    """All the cells in one call, or None unless each is empty or a number written plainly."""
    joined = "".join(cells)
    if _OTHER_MARK[decimal] in joined or "_" in joined:
        return None
    try:
        return np.array([cell.replace(",", ".") or "nan" for cell in cells], dtype=np.float64)
    except ValueError:
        return None


def any_number(cell: str) -> float | None:
    """The value under whichever decimal mark gives one, the point being tried first."""
    value = read_number(cell, ".")
    return read_number(cell, ",") if value is None else value
