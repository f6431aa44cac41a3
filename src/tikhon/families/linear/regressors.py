"""A linear model's design, as inference takes it."""

from dataclasses import dataclass

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts.regressors import Entry, Regressors
from tikhon.plain import FloatArray, Matrix, dense


@dataclass(frozen=True, eq=False)
class LinearRegressors(Regressors):
    design: Design

    @property
    def width(self) -> int:
        return len(self.design.sources) + 1

    def matrix(self, x: Matrix) -> FloatArray:
        return np.column_stack([np.ones(x.shape[0]), dense(self.design.matrix(x))])

    def restate(self, coef: FloatArray) -> FloatArray:
        return self.design.restate(coef)

    def entries(self) -> list[Entry]:
        design, layout, entries = self.design, self.design.layout, list[Entry]()
        for place, (name, j) in enumerate(
            zip(design.names, design.sources.tolist(), strict=True), 1
        ):
            if (category := layout.categories.get(j)) is None:
                entries.append(Entry(name, j, [place]))
            elif entries and entries[-1].column == j:
                entries[-1].places.append(place)
            else:
                entries.append(Entry(layout.names[j], j, [*[-1] * category.shown.start, place]))
        return entries
