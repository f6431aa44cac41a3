"""Coefficients as the command line tells them: for the event, and not for the second class."""

from dataclasses import replace

import numpy as np

from tikhon.inference.coefficients import Coefficients
from tikhon.inference.predictor import Predictor

_NEGATED = {"estimate": "estimate", "shrunken": "shrunken", "lower": "upper", "upper": "lower"}
_INVERTED = {"ratio": "ratio", "ratio_lower": "ratio_upper", "ratio_upper": "ratio_lower"}


def for_event(found: Coefficients | None, fitted: Predictor) -> Coefficients | None:
    if found is None or fitted.classes is None or fitted.event_sign > 0:
        return found
    old = found.columns
    # Subtracting from zero leaves a reference level at 0, and not at -0.
    new = {key: 0 - old[source] for key, source in _NEGATED.items() if key in old}
    with np.errstate(divide="ignore", over="ignore"):
        new |= {key: 1 / old[source] for key, source in _INVERTED.items() if key in old}
    facts = found.facts | {"modelled class": "{!r} against {!r}".format(*fitted.classes.tolist())}
    tables = {next(iter(found.tables)): old | new}
    return replace(found, facts=facts, tables=tables, own=0 - found.own)
