"""Numbers as people write them: 1,234.5 and 1 234,5 and (12) and $3 and 40%."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tikhon.data.arrow import Array, floats, holds, lengths, mask, matching, respelled
from tikhon.plain import BoolArray, FloatArray

MARKS = (".", ",")
STORED_MARK = "\N{DECIMAL SEPARATOR KEY SYMBOL}"
"""The decimal mark of a number that a workbook or frame stores, which says nothing of its text."""

_CURRENCIES = "$€£¥₹₩₽₺₪"
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


def read_numbers(cells: Array, decimal: str) -> FloatArray:
    """The values of unpadded cells; NaN for one that is no number under this decimal mark."""
    cells = respelled(cells, rf"[^\x00-\x7f{_CURRENCIES}{STORED_MARK}]", _folded)
    # An accounting format shows zero as a dash beside the currency.
    cells = respelled(cells, rf"^([{_CURRENCIES}] ?-|- ?[{_CURRENCIES}])$", lambda _: "0")
    thousands = "," if decimal == "." else "."
    valid, values = matching(cells, _grammar(decimal, thousands)), np.full(len(cells), np.nan)
    if valid.any():
        cells = cells.filter(mask(valid))
        digits = pc.ascii_lower(pc.utf8_trim(cells, f"+-() {_CURRENCIES}"))
        plain = {thousands: "", " ": "", "'": "", decimal: ".", STORED_MARK: ".", "%": "e-2"}
        for written, meant in (plain | {"true": "1", "false": "0"}).items():
            if holds(digits, written):
                digits = pc.replace_substring(digits, written, meant)
        values[valid] = np.where(matching(cells, r"^\D*[-(]|-$"), -1, 1) * floats(digits)
    return values


def plain_numbers(cells: Array) -> tuple[FloatArray, str | None] | None:
    """The values and their decimal mark, if all cells are written as a program writes numbers."""
    mark = next((mark for mark in MARKS if holds(cells, mark)), None)
    with suppress(pa.ArrowInvalid):
        return floats(pc.replace_substring(cells, ",", ".") if mark == "," else cells), mark
    return None


def proving(cells: Array, values: FloatArray, mark: str) -> BoolArray:
    """The plain numbers whose mark can't be one of thousands, as it can in 1.234."""
    digits, size = pc.ascii_trim(cells, "+- \t"), np.abs(values)
    at, length = floats(pc.find_substring(digits, mark)), lengths(digits)
    grouped = (size >= 1) & (size < 1000) & (at == 1.0 + (size >= 10) + (size >= 100))
    return (at >= 0) & np.isfinite(size) & ~(grouped & (length == at + 4))


def currencies(cells: list[str]) -> set[str]:
    return set(_CURRENCIES).intersection("".join(cells))


def _grammar(decimal: str, thousands: str) -> str:
    group, lakh, point = (
        rf"[{thousands}]\d{{3}}",
        rf"[{thousands}]\d\d",
        f"[{decimal}{STORED_MARK}]",
    )
    whole = rf"\d+|[1-9]\d?\d?(({group})+|({lakh})+{group}|([ ']\d{{3}})+)"
    digits, currency = rf"(({whole})({point}\d*)?|{point}\d+)", f"[{_CURRENCIES}]"
    amount = rf"{digits}( ?%|(e[+-]?\d+)?( ?{currency})?)"
    priced, after = f"({currency} ?)?{amount}", rf"{currency} ?([+-]{amount}|\({amount}\))"
    signed = rf"[+-]? ?{priced}|{after}|{priced}-|\({priced}\)"
    return f"^({signed}|[+-]?inf(inity)?|(?-i:[Tt]rue|TRUE|[Ff]alse|FALSE))$"


def _folded(cell: str) -> str:
    """The cell with ASCII's digits and signs."""
    # Folding would also turn the power in 10² into a digit.
    if any(unicodedata.category(character) == "No" for character in cell):
        return ""
    cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    return re.sub(r"\d", lambda digit: str(int(digit[0])), cell)
