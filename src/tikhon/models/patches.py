"""Exact kernel fits on overlapping patches of a table."""

from dataclasses import dataclass

import numpy as np

from tikhon.contracts import Model
from tikhon.models.kernel import Expansion
from tikhon.plain import BoolArray, FloatArray, IntArray, Plain, Rows


@dataclass(frozen=True, eq=False)
class Patch(Plain):
    """The fit for one cell. ``centres`` are rows of the model's points, from in and around it."""

    centres: IntArray
    coef: FloatArray
    intercept: FloatArray


@dataclass(frozen=True, eq=False)
class Cut(Plain):
    """Divides rows by one column: at a threshold, or for a category by a set of level codes."""

    column: int
    threshold: float
    levels: FloatArray | None = None

    def above(self, x: FloatArray, rows: Rows) -> BoolArray:
        values = x[rows, self.column]
        return values > self.threshold if self.levels is None else np.isin(values, self.levels)


@dataclass(frozen=True, eq=False)
class Patches(Model):
    """A binary tree of cells, numbered as a heap: node k has the children 2k and 2k + 1."""

    expansion: Expansion
    cuts: dict[int, Cut]
    patches: dict[int, Patch]

    def predict(self, x: FloatArray) -> FloatArray:
        whole = self.expansion
        whole.metric.expect(x.size * max(len(patch.coef) for patch in self.patches.values()))
        predictions = np.empty((len(x), next(iter(self.patches.values())).coef.shape[1]))
        pending = [(1, np.arange(len(x)))]
        while pending:
            node, rows = pending.pop()
            if not len(rows):
                continue
            if node in self.cuts:
                above = self.cuts[node].above(x, rows)
                pending += [(2 * node, rows[~above]), (2 * node + 1, rows[above])]
                continue
            patch = self.patches[node]
            local = Expansion(whole.kernel, whole.metric, whole.centres.T.take(patch.centres, 1).T)
            predictions[rows] = local.times(x[rows], patch.coef) + patch.intercept
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions
