"""``--costs`` and ``--positive``, whose labels are typed as text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from tikhon.cli.writing import spelled
from tikhon.errors import InputError, suggest
from tikhon.fitting import Recipe


def read_costs(given: Sequence[str]) -> dict[str, float]:
    """Each typed label's cost. A comma separates only after a cost, so labels can hold commas."""
    costs: dict[str, float] = {}
    for text in given:
        item = ""
        for part in text.split(","):
            item = f"{item},{part}" if item else part
            label, _, value = item.rpartition("=")
            if not label or (cost := _number(value)) is None:
                continue
            if not 0 < cost < inf:
                raise InputError(f"--costs takes finite costs above 0, not {item!r}.")
            if costs.setdefault(label.strip(), cost) != cost:
                raise InputError(f"--costs gives {label!r} two costs. Keep one of them.")
            item = ""
        if item or not text:
            raise InputError(
                f"--costs takes LABEL=COST, the cost of missing a class, as bad=5, not {text!r}."
            )
    return costs


def deciding(recipe: Recipe, y: Any, costs: dict[str, float], positive: str | None) -> Recipe:
    """The recipe with these options, in the labels that ``y`` holds."""
    if not costs and positive is None:
        return recipe
    classes = sorted(set(np.asarray(y).tolist()))
    by_class = {_class("--costs", text, classes): cost for text, cost in costs.items()}
    event = None if positive is None else _class("--positive", positive, classes)
    return replace(recipe, costs=by_class or None, positive=event)


def _class(option: str, text: str, classes: list[Any]) -> Any:
    names = {spelled(label): label for label in classes}
    if text in names:
        return names[text]
    # The file may have spelled a truth as TRUE, or a number as 1.0.
    for name, label in names.items():
        if not isinstance(label, str) and (name == text.casefold() or label == _number(text)):
            return label
    raise InputError(f"{option} names {text!r}, which is no class. {suggest(text, names)}")


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None
