"""A sum of splines of projections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.bases.bsplines import Splines
from tikhon.contracts import Model
from tikhon.data.layout import Layout
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import Columns, FloatArray, Matrix


@dataclass(frozen=True, eq=False)
class PursuitModel(Model):
    """``intercept`` plus, for each term, a spline of ``(x - mean) @ direction``.

    On the training rows a projection has variance 1, and a term has mean 0 and the standard
    deviation in ``sizes``, which fall.
    """

    layout: Layout
    mean: FloatArray
    input_sd: FloatArray
    directions: FloatArray
    splines: tuple[Splines, ...]
    coef: tuple[FloatArray, ...]
    sizes: FloatArray
    intercept: float

    def predict(self, x: Matrix) -> FloatArray:
        def of_block(rows: slice) -> FloatArray:
            projections = self.directions @ (self.layout.expand(x[rows]) - self.mean).T
            total = np.full(projections.shape[1], self.intercept)
            for splines, coef, projection in zip(self.splines, self.coef, projections, strict=True):
                total += splines.combine(projection, coef[None])[0]
            return total

        blocks = row_blocks(len(x), max(len(self.mean), 8))
        return np.concatenate(map_threads(of_block, blocks, 100 * len(x) * len(self.coef)))

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [range(width)]

    def attributes(self) -> dict[str, Any]:
        shown = {"directions": self.directions, "term_sizes": self.sizes}
        return shown | {"intercept": self.intercept}

    def tables(self) -> dict[str, Columns]:
        names = [f"term {j + 1}" for j in range(len(self.coef))]
        weights = dict(zip(names, self.directions * self.input_sd, strict=True))
        tables = {
            "Directions, on standardized inputs": {"input": self.layout.expanded_names, **weights},
            "Terms": {"term": names, "standard deviation": self.sizes},
        }
        return tables if names else {}
