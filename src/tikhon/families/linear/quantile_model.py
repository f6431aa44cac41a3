"""A linear model for each of several quantiles."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tikhon.contracts import Attribution, Background
from tikhon.families.linear.model import LinearModel
from tikhon.plain import Columns, FloatArray, Matrix


@dataclass(frozen=True, eq=False)
class LinearQuantiles(LinearModel):
    """``coef`` has a column for each level. Where lines cross, the predictions are sorted."""

    levels: tuple[float, ...] = ()

    @classmethod
    def of(cls, levels: tuple[float, ...], models: list[LinearModel]) -> Self:
        coef = np.column_stack([model.coef for model in models])
        intercept = np.array([model.intercept for model in models])
        return cls(models[0].design, coef, intercept, levels=levels)

    def predict(self, x: Matrix) -> FloatArray:
        return np.sort(super().predict(x), axis=-1)

    def shapley_values(self, x: Matrix, background: Background) -> Attribution:
        return super().shapley_values(x, background).summing_to(self.predict(x))

    def _table(self, terms: tuple[str, ...], values: dict[str, FloatArray]) -> Columns:
        headings = ["term", *(f"coefficient {level:g}" for level in self.levels)]
        return dict(zip(headings, super()._table(terms, values).values(), strict=True))
