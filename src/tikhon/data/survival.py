"""Survival targets: how long each row was followed, and whether that ended in the event.

They travel as one structured array, so that whatever takes rows of y takes all of them.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tikhon.data import targets
from tikhon.data.table import label, unmasked
from tikhon.errors import InputError
from tikhon.plain import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from tikhon.numerics.risk_sets import RiskSets as RiskSets

FollowUp: TypeAlias = np.ndarray[Any, Any]
"""Has the fields "event" and "duration", and "entry" and "strata" if those were given."""

_FIELDS = "event", "duration", "entry", "strata"
_TRUTHS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}


def is_follow_up(y: Any) -> bool:
    return isinstance(y, np.ndarray) and y.dtype.names is not None


def survival_target(y: Any, event: Any = None, entry: Any = None, strata: Any = None) -> Any:
    """``y`` with the rest as a checked ``FollowUp``; or as it is, if it is no survival target."""
    if not is_follow_up(y) and event is None:
        if entry is not None or strata is not None:
            raise InputError('entry and strata go with loss="cox", which also needs event.')
        return y
    if is_follow_up(y):
        if event is not None:
            raise InputError("y is a structured array, which holds the events. Leave event out.")
        own = _unpacked(y)
        y, event = own["duration"], own["event"]
        entry = own.get("entry") if entry is None else entry
        strata = own.get("strata") if strata is None else strata
    rows = len(np.atleast_1d(unmasked(y)))
    duration = targets.numbers("The duration", y, rows)
    if len(wrong := np.flatnonzero(duration < 0)):
        raise InputError(
            f"A duration can't be negative, but row {wrong[0]} (counting from 0) has "
            f"{duration[wrong[0]]:g}. Correct or drop it."
        )
    columns: dict[str, Any] = {"event": _events(event, rows), "duration": duration}
    if entry is not None:
        columns["entry"] = _entries(entry, duration)
    if strata is not None:
        columns["strata"] = stratum_names(strata, rows)
    packed = np.empty(rows, [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        packed[name] = values
    return packed


def joined(y: Any, y_test: Any) -> Any:
    """Any targets of training and test rows, as one array."""
    if y.dtype.names != y_test.dtype.names:
        raise InputError(
            "The test set needs what the training rows have of event, entry and strata, and no "
            "more: give test_event, test_entry and test_strata to match."
        )
    return np.concatenate([y, y_test])


def stratum_names(strata: Any, rows: int) -> np.ndarray[Any, Any]:
    """Each row's stratum as text, so that 1, 1.0 and a file's "1" are the same."""
    labels, codes = targets.labels("strata", strata, rows)
    return np.array([label(one) for one in labels.tolist()], dtype=str)[codes]


def entries(follow_up: FollowUp) -> FloatArray:
    if "entry" in follow_up.dtype.names:
        return follow_up["entry"]
    return np.full(len(follow_up), -np.inf)


def strata(follow_up: FollowUp) -> tuple[tuple[str, ...], IntArray]:
    """The strata's sorted names (none if there are no strata), and each row's position."""
    if "strata" not in follow_up.dtype.names:
        return (), np.zeros(len(follow_up), np.intp)
    names, codes = np.unique(follow_up["strata"], return_inverse=True)
    return tuple(names.tolist()), codes


def risk_sets(
    follow_up: FollowUp, sizes: FloatArray | None = None, within: IntArray | None = None
) -> "RiskSets":
    """``within`` stands in for the strata. Numba is loaded only now, as no prediction needs it."""
    from tikhon.numerics.risk_sets import RiskSets

    codes = strata(follow_up)[1] if within is None else within
    return RiskSets(
        follow_up["duration"], follow_up["event"].copy(), entries(follow_up), codes, sizes
    )


def concordance(follow_up: Any, link: FloatArray, weights: Any = None) -> float:
    """Harrell's C, within strata. A pair of rows has the product of their weights."""
    if not is_follow_up(follow_up) or len(follow_up) != len(link):
        raise InputError(
            f"Concordance needs a duration and an event for each of the {len(link)} rows of X: "
            "give score(X, duration, event=...), or a structured y."
        )
    shares = targets.row_weights(weights, len(link))
    ordered, pairs = risk_sets(follow_up).ordered_pairs(shares, link)
    return ordered / pairs if pairs > 0 else np.nan


def as_columns(follow_up: FollowUp) -> FloatArray:
    """All that was recorded of the outcome as numbers, the duration first."""
    start = np.nan_to_num(entries(follow_up), neginf=0)
    return np.column_stack([follow_up["duration"], follow_up["event"], start, strata(follow_up)[1]])


def _unpacked(y: FollowUp) -> dict[str, Any]:
    names = y.dtype.names
    if names[:2] == _FIELDS[:2] and set(names) <= set(_FIELDS):
        return {name: y[name] for name in names}
    if len(names) != 2:
        raise InputError(
            "A structured y has two fields, as in scikit-survival: the event, and then the "
            f"duration. This one has {', '.join(names)}."
        )
    event, duration = names[::-1] if y.dtype[1].kind == "b" else names
    return {"event": y[event], "duration": y[duration]}


def _events(event: Any, rows: int) -> BoolArray:
    labels, codes = targets.labels("event", event, rows)
    values = np.array([_TRUTHS.get(str(label(one)).lower(), np.nan) for one in labels.tolist()])
    if np.isnan(values).any():
        shown = ", ".join(map(repr, labels[:4].tolist())) + ", ..." * (len(labels) > 4)
        raise InputError(
            "event must be 1 (or true) where the event happened and 0 (or false) where the row "
            f"was censored, but it holds {shown}. Recode it."
        )
    return values[codes] == 1


def _entries(entry: Any, duration: FloatArray) -> FloatArray:
    start = targets.numbers("entry", entry, len(duration))
    if len(wrong := np.flatnonzero(start >= duration)):
        row = wrong[0]
        raise InputError(
            f"A row's entry must be before its exit, but row {row} (counting from 0) enters at "
            f"{start[row]:g} and has a duration of {duration[row]:g}. Both count from one origin."
        )
    return start
