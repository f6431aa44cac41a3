"""What a user asks of an additive model's terms, checked and put by position."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tikhon.data.encoding import WAVES
from tikhon.data.layout import Layout
from tikhon.data.signs import read_sign
from tikhon.errors import InputError, look_up

MAX_COLUMNS = 2000
_KINDS = dict.fromkeys(("smooth", "linear", "periodic"))


class Request(NamedTuple):
    """What a user asked of a column. A period of None is taken from the data."""

    kind: str
    period: float | None = None


@dataclass(frozen=True, eq=False)
class TermSpec:
    """The checked ``effects``, ``keep`` and ``monotone``. ``by_level`` has (number, category)."""

    singles: dict[int, Request]
    pairs: list[tuple[int, int]]
    kept: frozenset[int]
    by_level: list[tuple[int, int]] = field(default_factory=list)
    signs: dict[int, int] = field(default_factory=dict)


def read_spec(layout: Layout, effects: Any, keep: Any, monotone: Any = None) -> TermSpec:
    if layout.width > MAX_COLUMNS:
        raise InputError(
            f"X has {layout.width:,} columns, and an additive model takes up to {MAX_COLUMNS:,}. "
            'Use a linear model with penalty="lasso".'
        )
    if not isinstance(effects, Mapping | None):
        raise InputError(f'effects must be a dict such as {{"age": "linear"}}, not {effects!r}.')
    singles, pairs, by_level = {}, [], []
    for key, value in (effects or {}).items():
        columns = tuple(layout.positions(key if isinstance(key, tuple) else [key], "effects"))
        request = _request(key, value)
        categories = [j for j in columns if j in layout.categories]
        if categories and len(categories) == len(columns):
            raise InputError(
                f"effects names {layout.names[categories[0]]!r}, a category, which always gets one "
                "shrunken effect for each level. Leave it out, make the column numeric, or pair it "
                "with a numeric column for a curve for each level."
            )
        if len(columns) == 1:
            singles[columns[0]] = request
        elif len(columns) != 2 or columns[0] == columns[1] or request.kind != "smooth":
            raise InputError(
                f"effects has {key!r}: {value!r}, but a joint effect is a smooth of two different "
                'columns, such as {("x", "y"): "smooth"}.'
            )
        elif categories:
            by_level.append((columns[columns[0] in categories], categories[0]))
        else:
            pairs.append(columns)
    kept = set(layout.positions(() if keep is None else keep, "keep"))
    kept |= {flag for flag, source in layout.flags.items() if source in kept}
    spec = TermSpec(singles, pairs, frozenset(kept), list(dict.fromkeys(by_level)))
    return replace(spec, signs=_signs(layout, monotone, spec))


def _request(key: Any, value: Any) -> Request:
    match value:
        case ("periodic", Real() as period) if 0 < float(period) < np.inf:
            return Request("periodic", float(period))
        case tuple() | list():
            raise InputError(
                f"effects has {value!r} for {key!r}. A period is a positive number, given as "
                '("periodic", 24).'
            )
    look_up("effect called", value, _KINDS)
    return Request(value)


def _signs(layout: Layout, monotone: Any, spec: TermSpec) -> dict[int, int]:
    if not isinstance(monotone, Mapping | None):
        raise InputError(
            f'monotone must be a dict such as {{"dose": 1}}, with -1 for an effect that never '
            f"rises, not {monotone!r}."
        )
    signs = {}
    for key, value in (monotone or {}).items():
        (j,) = layout.positions([key], "monotone")
        if sign := read_sign(value, f"monotone for {key!r}"):
            if reason := _against_order(layout, j, spec):
                raise InputError(f"monotone names {layout.names[j]!r}, {reason}")
            signs[j] = sign
    return signs


def _against_order(layout: Layout, j: int, spec: TermSpec) -> str | None:
    """Why a column's whole effect can't be held to one direction, if it can't."""
    if j in layout.categories:
        return "a category, whose levels have no order. Give it as numbers."
    if j in spec.singles and spec.singles[j].kind == "periodic":
        return "which effects makes periodic. A curve that repeats can't keep rising."
    if any(j in pair for pair in (*spec.pairs, *spec.by_level)):
        return (
            "which effects puts in a joint effect, where it could turn back. Leave it out of "
            "one of the two arguments."
        )
    if all(f"{wave}({layout.names[j]})" in layout.names for wave in WAVES):
        return "a time of day, which wraps round at midnight. Give it as a number of hours."
    return None
