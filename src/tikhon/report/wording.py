"""What a finding consists of, and numbers as its sentences say them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tikhon.plain import Columns
from tikhon.summary import show

_PARTS = {"half": 1 / 2, "third": 1 / 3, "fifth": 1 / 5}


@dataclass(frozen=True, eq=False)
class Finding:
    """A headline, the sentences that back it, and a table of text to act on, with a note below.

    ``bands`` are those of ``rate_bands``, for a target that is judged by them.
    """

    headline: str
    sentences: Sequence[str] = ()
    title: str = ""
    table: Columns | None = None
    note: str = ""
    useful: bool = True
    bands: Columns | None = None


def rough(value: float) -> str:
    """To three digits, which is more than held-out rows can vouch for."""
    return show(float(f"{value:.3g}"))


def percent(share: float) -> str:
    """To about two digits. Rounding never claims all, nor none."""
    if np.isnan(share):
        return ""
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.0%}" if share >= 0.095 else f"{float(f'{100 * share:.2g}'):g}%"


def part(share: float) -> str:
    """A group of rows by its size: ties can make it another than was aimed at."""
    near = [name for name, size in _PARTS.items() if abs(share / size - 1) < 0.1]
    return near[0] if near else percent(share)


def less(error: float, baseline: float) -> str:
    """How an error compares with the baseline's, in words that suit the size of the gain."""
    gain = 1 - error / baseline if baseline > 0 else 0.0
    if gain < 0.005:
        return "no less"
    return f"only {gain:.0%} less" if gain < 0.095 else f"{percent(gain)} less"
