"""An additive model for each of several quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.contracts import Attribution, Background, Model
from tikhon.contracts.regressors import Listing
from tikhon.families.additive.model import AdditiveModel
from tikhon.plain import Columns, FloatArray, Matrix


@dataclass(frozen=True, eq=False)
class AdditiveQuantiles(Model):
    """Each level has its own knots and smoothness. Where curves cross, predictions are sorted."""

    levels: tuple[float, ...]
    models: Sequence[AdditiveModel]

    def predict(self, x: Matrix) -> FloatArray:
        return np.sort(np.column_stack([model.predict(x) for model in self.models]), axis=-1)

    def shifted(self, shifts: FloatArray) -> "AdditiveQuantiles":
        pairs = zip(self.models, shifts, strict=True)
        return replace(self, models=[model.shifted(shift) for model, shift in pairs])

    def without_variance(self) -> "AdditiveQuantiles":
        return replace(self, models=[model.without_variance() for model in self.models])

    def interacting(self, width: int) -> list[Sequence[int]]:
        return self.models[0].interacting(width)

    def listing(self) -> Listing:
        each = [model.listing() for model in self.models]
        return Listing(each[0].entries, np.hstack([one.weights for one in each]))

    def monotone(self) -> dict[int, int]:
        return self.models[0].monotone()

    def effects(self) -> dict[str, Columns]:
        """As an additive model's, with a column of "effect" and of "se" for each level."""
        each = [model.effects() for model in self.models]
        return {name: _side_by_side([one[name] for one in each]) for name in each[0]}

    def contributions(self, x: Matrix) -> dict[str, FloatArray]:
        """With the intercepts they sum to the predictions, before those are sorted."""
        each = [model.contributions(x) for model in self.models]
        return {name: _columns(one[name] for one in each) for name in each[0]}

    def shapley_values(self, x: Matrix, background: Background) -> Attribution:
        each = (model.shapley_values(x, background) for model in self.models)
        stacked = Attribution(*(np.stack(part, axis=-1) for part in zip(*each, strict=True)))
        return stacked.summing_to(self.predict(x))

    def attributes(self) -> dict[str, Any]:
        return _merged([model.attributes() for model in self.models])

    def tables(self) -> dict[str, Columns]:
        each = [model.tables()["Terms"] for model in self.models]
        columns = {key: each[0][key] for key in ("term", "kind")}
        for level, table in zip(self.levels, each, strict=True):
            columns[f"degrees of freedom {level:g}"] = table["degrees of freedom"]
        return self.models[len(self.models) // 2].tables() | {"Terms": columns}

    def notes(self) -> list[str]:
        return self.models[len(self.models) // 2].notes()


def in_units(model: AdditiveModel, origin: float, unit: float) -> AdditiveModel:
    """The model of ``origin + unit * y``, from that of y under a loss without a dispersion."""
    parts = tuple(
        replace(
            part,
            coef=unit * part.coef,
            unseen_variance=unit**2 * part.unseen_variance,
            limits=None if part.limits is None else unit * part.limits,
        )
        for part in model.parts
    )
    groups = model.groups and replace(model.groups, sd=unit * model.groups.sd)
    groupings = {name: replace(one, sd=unit * one.sd) for name, one in model.groupings.items()}
    intercept = origin + unit * model.intercept
    model = replace(model, parts=parts, intercept=intercept, dispersion=None, groups=groups)
    return replace(model, groupings=groupings).scaled_variance(np.array(unit**2))


def _side_by_side(tables: list[Columns]) -> Columns:
    """On the first's grid. A curve that gained knots has another."""
    first = tables[0]

    def regridded(table: Columns, key: str) -> FloatArray:
        same = "x" not in first or np.array_equal(first["x"], table["x"])
        return np.asarray(table[key] if same else np.interp(first["x"], table["x"], table[key]))

    return first | {key: _columns(regridded(t, key) for t in tables) for key in ("effect", "se")}


def _columns(values: Any) -> FloatArray:
    return np.column_stack(list(values))


def _merged(each: list[Any]) -> Any:
    """Dicts with the same keys, as one whose numbers are arrays."""
    if isinstance(each[0], dict):
        shared = [key for key in each[0] if all(key in one for one in each)]
        return {key: _merged([one[key] for one in each]) for key in shared}
    return np.array(each)
