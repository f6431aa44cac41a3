"""A linear model's arguments by column, as a number for each column of its design."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from tikhon.bases.design import BasisDesign, Design
from tikhon.data.drawn import Drawn
from tikhon.errors import InputError
from tikhon.families.linear.solvers.bounds import Bounds
from tikhon.plain import BoolArray, FloatArray, dense


def penalty_factors(design: Design, given: Any, keep: Any) -> FloatArray:
    """They sum to their number, as in glmnet."""
    layout = design.layout
    factors: FloatArray = np.ones(layout.width)
    if isinstance(given, Mapping):
        factors[layout.positions(given, "penalty_factor")] = list(given.values())
    elif given is not None:
        factors[: len(layout.in_table)] = layout.by_column(given, "penalty_factor")
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError("Penalty factors must be finite and not negative.")
    if keep is not None:
        factors[layout.positions(keep, "keep")] = 0
    factors[list(layout.flags)] = factors[list(layout.flags.values())]
    factors = design.factors(factors)
    return factors / (factors.mean() or 1)


def own_intercepts(design: Design, drawn: Drawn) -> BoolArray:
    """The design's columns that hold one number other than zero, such as a column of ones."""
    x = drawn.points()[0]
    low, high = dense(x.min(axis=0)).ravel(), dense(x.max(axis=0)).ravel()
    return ((low == high) & (low != 0))[design.sources] & (type(design) is Design)


def read_bounds(design: Design, given: Any) -> Bounds | None:
    """None if nothing is limited. What a missing cell adds is no slope, and has no limits."""
    if given is None:
        return None
    layout = design.layout
    pairs: dict[int, Any]
    if by_column := isinstance(given, Mapping):
        pairs = dict(zip(layout.positions(given, "bounds"), given.values(), strict=True))
    else:
        ends, count = _pair(given, "bounds"), len(layout.in_table)
        by_column = any(map(np.iterable, ends))
        sides = [layout.by_column(e, "bounds") if np.iterable(e) else [e] * count for e in ends]
        pairs = dict(enumerate(zip(*sides, strict=True)))
    if by_column and isinstance(design, BasisDesign):
        raise InputError(
            "A basis replaces the columns, so they can't have bounds of their own. Give one pair "
            "(lower, upper) for all terms, or put the terms in X."
        )
    limits = np.tile([-np.inf, np.inf], (layout.width, 1))
    for j, pair in pairs.items():
        limits[j] = _limits(pair, f"The bounds of column {layout.names[j]!r}")
    lower, upper = limits[design.sources].T
    bounds = Bounds(lower, upper, np.ones(len(lower)))
    return bounds if bounds.limited.any() else None


def _pair(given: Any, subject: str) -> tuple[Any, Any]:
    if isinstance(given, str) or not np.iterable(given) or len(ends := tuple(given)) != 2:
        raise InputError(
            f"{subject} must be a pair (lower, upper) with None for no limit, not {given!r}. For "
            'some columns alone, use a dict such as bounds={"price": (None, 0)}.'
        )
    return ends


def _limits(given: Any, subject: str) -> tuple[float, float]:
    ends = (None, None) if given is None else _pair(given, subject)
    if not all(end is None or (isinstance(end, Real) and end == end) for end in ends):
        raise InputError(f"{subject} must be numbers, or None for no limit, not {given!r}.")
    lower = -np.inf if ends[0] is None else float(ends[0])
    upper = np.inf if ends[1] is None else float(ends[1])
    if lower > upper or lower == np.inf or upper == -np.inf:
        raise InputError(
            f"{subject} contradict each other: no coefficient is at least {lower:g} and at most "
            f"{upper:g}. Give (lower, upper), with None for no limit."
        )
    return lower, upper
