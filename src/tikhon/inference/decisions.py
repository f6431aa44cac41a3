"""Which class is the event, and which to predict when some misses cost more than others.

References
----------
Elkan (2001), The foundations of cost-sensitive learning, IJCAI 17.
Lin, Lee and Wahba (2002), Support vector machines for classification in nonstandard situations,
Machine Learning 46.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from tikhon.data.sample import Sample
from tikhon.errors import InputError, is_inner_fit
from tikhon.plain import FloatArray, IntArray

_MOST_LISTED = 20


def class_costs(costs: Any, classes: np.ndarray[Any, Any]) -> FloatArray | None:
    """The cost of missing each class: as given by label, or else 1. None if none is given."""
    if costs is None:
        return None
    if not isinstance(costs, Mapping):
        raise InputError(
            "costs takes a dict from a class to the cost of missing it, such as "
            f"{{{classes.tolist()[-1]!r}: 5}}, not {costs!r}."
        )
    each = np.ones(len(classes))
    for label, cost in costs.items():
        if not (isinstance(cost, Real) and 0 < float(cost) < np.inf):
            raise InputError(
                f"The cost of missing {label!r} must be a finite number above 0, not {cost!r}."
            )
        # A fold can lack a rare class. A mistyped label is caught on the whole table.
        if label in classes.tolist() or not is_inner_fit():
            each[_code("costs", label, classes)] = cost
    return each


def event_code(positive: Any, classes: np.ndarray[Any, Any], sample: Sample) -> int:
    """Of two classes, the one named, or else the rarer, or else the second."""
    if positive is None:
        return int(len(classes) > 2 or np.average(sample.y, weights=sample.weights) < 0.5 + 1e-9)
    if len(classes) > 2:
        raise InputError(
            f"The positive class is one of two, and there are {len(classes):,}. Leave it out, or "
            "merge the other classes into one."
        )
    return _code("positive", positive, classes)


def weighed_by_costs(sample: Sample, costs: FloatArray | None) -> Sample:
    """Margins hold only the best class and not its chance, so costs must enter their fit."""
    if costs is None or sample.loss.has_mean:
        return sample
    weights = sample.weights * costs[sample.y.astype(np.intp)]
    return replace(sample, weights=weights / weights.mean())


def shifted_by_costs(link: FloatArray, costs: FloatArray) -> FloatArray:
    """Log odds under which the likeliest class is that of least expected cost.

    Predicting a class saves its cost times its chance, so the largest such product wins. The
    ``link`` is the second class's, or has a column for each.
    """
    logs = np.log(costs)
    return link + (logs[1] - logs[0] if link.ndim == 1 else logs)


def least_costly(chances: FloatArray, costs: FloatArray) -> IntArray:
    with np.errstate(divide="ignore"):
        return shifted_by_costs(np.log(chances), costs).argmax(axis=1)


def break_even(costs: FloatArray) -> float:
    """The chance above which the second of two classes is predicted, less rounding errors."""
    return float(f"{1 / (1 + np.exp(shifted_by_costs(np.zeros(1), costs)[0])):.12g}")


def _code(argument: str, label: Any, classes: np.ndarray[Any, Any]) -> int:
    labels = classes.tolist()
    if label not in labels:
        listed = ", ".join(map(repr, labels[:_MOST_LISTED])) + ", .." * (len(labels) > _MOST_LISTED)
        raise InputError(f"{argument} names {label!r}, which is no class. Choose from {listed}.")
    return int(labels.index(label))
