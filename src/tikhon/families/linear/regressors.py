"""A linear model's design, as inference takes it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.bases.coded import Coded
from tikhon.bases.design import Design
from tikhon.contracts.regressors import Entry, Regressors
from tikhon.plain import FloatArray, Matrix, dense


@dataclass(frozen=True, eq=False)
class LinearRegressors(Regressors):
    """The levels of any ``shrunken`` category are left out."""

    design: Design
    shrunken: tuple[int, ...] = ()

    @cached_property
    def _coded(self) -> Coded:
        return Coded(self.design, self.shrunken)

    @property
    def width(self) -> int:
        return len(self._coded.others) + 1

    def matrix(self, x: Matrix) -> FloatArray:
        z = self._coded.other_columns(x) if self.shrunken else self.design.matrix(x)
        return np.column_stack([np.ones(x.shape[0]), dense(z)])

    def restate(self, coef: FloatArray) -> FloatArray:
        return self._coded.narrow.restate(coef)

    def entries(self) -> list[Entry]:
        design, layout, entries = self._coded.narrow, self.design.layout, list[Entry]()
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
