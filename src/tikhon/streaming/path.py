"""A path whose fits and held-out losses come from cells, so that the usual search can run on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.contracts import (
    Axis,
    Choice,
    Family,
    Model,
    Path,
    Split,
    Summing,
    Validation,
    shortcuts,
)
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix
from tikhon.risk.estimates import Resampled
from tikhon.risk.hashed import HashedFolds, splits_of, turns
from tikhon.risk.splits import Resampling
from tikhon.streaming.cells import Cells


@dataclass(frozen=True, eq=False)
class CellFolds(Resampling):
    """The cells' splits, as they fall on sampled rows that lie in the cells ``labels``."""

    labels: IntArray
    cells: list[int]

    def splits(self, sample: Sample) -> list[Split]:
        return splits_of(self.labels, self.cells, forward=sample.time is not None)

    def describe(self, count: int) -> str:
        return HashedFolds().describe(count)


class CellPath(Path):
    """The fits to the cells of ``folds``. The sampled rows serve only to show residuals."""

    def __init__(
        self, family: Family, sample: Sample, summing: Summing, cells: Cells, folds: CellFolds
    ) -> None:
        super().__init__(family, sample)
        self.summing, self.cells, self.folds = summing, cells, folds
        self.whole = self.fitted_to(folds.cells)

    def fitted_to(self, numbers: list[int]) -> Path:
        union = self.cells.union(numbers)
        return self.summing.path(union.sums, union.rows)

    def axes(self) -> list[Axis]:
        return self.whole.axes()

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        return self.whole.more_candidates(axes, scored, risk)

    def model(self, knob: Knobs) -> Model:
        return self.whole.model(knob)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return self.whole.predict(knobs, x)

    def train(self, knobs: Knobs) -> FloatArray:
        return self.whole.train(knobs)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return shortcuts.dof(self.whole, knobs, squared)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return shortcuts.rough_dof(self.whole, knobs)

    def describe(self, choice: Choice) -> Choice:
        return self.whole.describe(choice)

    def shortcut(self, protocol: Any) -> Any:
        if protocol is shortcuts.CountsDof and not self.whole.shortcut(protocol):
            return None
        return super().shortcut(protocol)

    def validation(self, splits: Sequence[Split]) -> Validation:
        return _CellValidation(self, splits)

    def held_out(self, knob: Knobs) -> Any:
        return Resampled(self, self.folds).held_out(knob)


class _CellValidation(Validation):
    path: CellPath

    def __init__(self, path: CellPath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits)
        self.turns = list(turns(path.folds.cells, forward=path.sample.time is not None))
        self._paths: dict[int, Path] = {}

    def trained(self, split: int) -> Path:
        if split not in self._paths:
            self._paths[split] = self.path.fitted_to(self.turns[split][0])
        return self._paths[split]

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        rows = self.splits[split].test
        # A small cell may have no row in the sample, and not every path predicts for none.
        return self.trained(split).predict(knobs, self.sample.x[np.append(rows, 0)])[:-1]

    def split_loss(self, split: int, knobs: Knobs) -> FloatArray:
        held = self.path.cells[self.turns[split][1]]
        return self.path.summing.loss(self.trained(split), knobs, held.sums)

    @cached_property
    def test_weights(self) -> FloatArray:
        return np.array([self.path.cells[held].target.weight for _, held in self.turns])
