"""``--monotone``."""

from collections.abc import Sequence

from tikhon.errors import InputError
from tikhon.io.tables import Source

_SIGNS = {"1": 1, "+1": 1, "-1": -1}


def read_monotone(source: Source, given: Sequence[str], predictors: list[int]) -> dict[str, int]:
    """Each column's sign. Commas separate, unless they are part of a name."""
    signs: dict[str, int] = {}
    for text in given:
        whole = source.spellings.find(text.rpartition("=")[0]) is not None
        for item in [text] if whole else text.split(","):
            name, _, value = item.rpartition("=")
            if not name or not (sign := _SIGNS.get(value.strip())):
                raise InputError(
                    f"--monotone takes COL=1 (never falls) or COL=-1 (never rises), not {item!r}."
                )
            name = source.names[j := source.find(name, "--monotone")]
            if j not in predictors:
                raise InputError(f"--monotone names {name!r}, which is not a predictor.")
            if signs.setdefault(name, sign) != sign:
                raise InputError(f"--monotone gives {name!r} both 1 and -1. Keep one of them.")
    return signs
