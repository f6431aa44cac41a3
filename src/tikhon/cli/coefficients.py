"""A model's coefficients as one table. A linear model's predictions can be worked out from it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tikhon.cli.writing import spelled
from tikhon.inference.coefficients import Coefficients
from tikhon.inference.estimates import Limits
from tikhon.inference.event_coefficients import for_event
from tikhon.inference.fitted import Fitted
from tikhon.plain import Columns

_DESCRIPTIONS = ("column", "type", "level", "if missing", "link")
_INTERVALS = (*Limits._fields, "ratio", "ratio_lower", "ratio_upper")
_TYPES = {"number": "number", "date": "days since 1970-01-01", "time": "hours since midnight"}


def coefficient_table(fitted: Fitted) -> Columns | None:
    """The equation with its intervals, or either alone; None if the model has neither.

    Of two classes, estimates are the event's. The equation stays the second class's, or a
    spreadsheet would be turned round whenever the other class became the rarer.
    """
    equation, found = _equation(fitted), for_event(fitted.coefficients_unasked(), fitted)
    if found is None or (equation and not found.errors):
        return equation
    if equation is None:
        listed = any(column is not None for column in found.columns["column"])
        columns = found.columns | {"errors": [found.errors] * len(found.own)}
        return _with_blanks(columns | _event(fitted, len(found.own))) if listed else None
    terms = equation["term"]
    return equation | _event(fitted, len(terms)) | _with_blanks(_intervals(found, terms))


def _event(fitted: Fitted, rows: int) -> Columns:
    return {} if fitted.event is None else {"estimates for": [spelled(fitted.event)] * rows}


def _with_blanks(columns: Columns) -> Columns:
    """What is not known is an empty cell."""
    return {key: [None if one != one else one for one in values] for key, values in columns.items()}


def _intervals(found: Coefficients, terms: list[str]) -> Columns:
    """For these terms. With several links, each heading ends in a class or a quantile."""
    every = found.columns
    labels = every.get("class") or every.get("quantile") or [""] * len(found.own)
    places = {pair: k for k, pair in enumerate(zip(labels, every["term"], strict=True))}
    against = dict(zip(every["term"], map(found.references.get, every["column"]), strict=True))
    columns: Columns = {"reference": [against.get(term) for term in terms]}
    for label in dict.fromkeys(labels):
        rows = [places.get((label, term)) for term in terms]
        for key in filter(every.__contains__, _INTERVALS):
            heading = f"{key} {spelled(label)}".strip()
            columns[heading] = [None if k is None else every[key][k] for k in rows]
    return columns | {"errors": [found.errors] + [None] * (len(terms) - 1)}


def _equation(fitted: Fitted) -> Columns | None:
    """The terms, with a row for each column and level that they refer to; None if not linear."""
    if (equation := fitted.model.equation()) is None:
        return None
    weights = equation.weights.reshape(len(equation.weights), -1)
    intercept, zero = weights[0], np.zeros(weights.shape[1])
    terms = dict(zip(equation.terms, weights[1:], strict=True))
    plain = set(fitted.encoder.layout.expanded_names)
    formulas = [term for term in terms if term not in plain]

    rows: list[tuple[str, Any, dict[str, Any]]] = [
        ("(intercept)", intercept, {"type": "intercept", "link": _link(fitted)})
    ]
    unseen = zero
    for term, facts in _variables(fitted):
        weight = terms.get(term, zero)
        if facts["type"] == "level":
            unseen = unseen + facts["share"] * weight
        elif facts["type"] == "any other level":
            weight, unseen = unseen, zero
        rows.append((term, weight, facts))
    rows += [(term, terms[term], {"type": "formula"}) for term in formulas]
    if fitted.needs_offset:
        rows.append(("(offset)", zero + 1, {"type": "offset"}))

    columns: Columns = {"term": [term for term, _, _ in rows]}
    columns |= zip(_headings(fitted, len(zero)), np.array([w for _, w, _ in rows]).T, strict=True)
    return columns | {key: [facts.get(key) for _, _, facts in rows] for key in _DESCRIPTIONS}


def _variables(fitted: Fitted) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each name that a term can use, and how its value comes from a row of the user's table."""
    encoder, layout = fitted.encoder, fitted.encoder.layout
    kinds = encoder.kinds
    for j, name in enumerate(layout.names):
        if j in layout.flags:
            yield name, {"column": layout.names[layout.flags[j]], "type": "1 if missing"}
        elif category := layout.categories.get(j):
            for level, share in zip(category.levels, category.shares.tolist(), strict=True):
                facts = {"column": name, "type": "level", "level": level, "share": share}
                yield f"{name}={level}", facts
            yield f"{name}=(other)", {"column": name, "type": "any other level"}
        elif (clock := encoder.origin(j)) != j:
            yield name, {"column": layout.names[clock], "type": f"{name[:3]}(pi * hours / 12)"}
        else:
            kind = _TYPES[kinds[name]]
            yield name, {"column": name, "type": kind, "if missing": float(encoder.fills[j])}


def _headings(fitted: Fitted, outputs: int) -> list[str]:
    if outputs == 1:
        return ["coefficient"]
    numbers = fitted.loss.levels or range(outputs)
    labels = numbers if fitted.classes is None else fitted.classes.tolist()
    return [f"coefficient {spelled(label)}" for label in labels]


def _link(fitted: Fitted) -> str:
    """How the sum of the terms becomes the prediction."""
    labels = [] if fitted.classes is None else fitted.classes.tolist()
    return fitted.loss.formula([spelled(label) for label in labels])
