"""Risk from cells: every training set is a sum of cells, and every held-out set is one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tikhon.contracts import BasePath, HeldOut, SummedPath
from tikhon.contracts.path import gather_held_out
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.risk import Criterion, HashedFolds, estimates
from tikhon.risk.hashed import turns
from tikhon.streaming.cells import Cells


class CellFolds(estimates.BaseEstimate):
    """Cross-validation over all rows. Only the residuals for intervals are those of drawn rows.

    ``labels`` are the cells of the ``drawn`` rows.
    """

    def __init__(
        self, path: Callable[[Any, int], SummedPath], cells: Cells, drawn: Sample, labels: IntArray
    ) -> None:
        self.path, self.cells, self.drawn = path, cells, drawn
        self.turns = list(turns(list(cells), forward=drawn.time is not None))
        self.tests = [np.flatnonzero(labels == held) for _, held in self.turns]
        self.name = estimates.described(HashedFolds(), len(self.turns), drawn)
        self.has_se = len(self.turns) > 1
        self._paths: dict[int, SummedPath] = {}

    def score(self, knobs: Knobs) -> estimates.Scores:
        held = [self.cells[number] for _, number in self.turns]
        losses = [self._path(split).loss_on(knobs, cell.sums) for split, cell in enumerate(held)]
        return estimates.pool(np.stack(losses), np.array([cell.target.weight for cell in held]))

    def held_out(self, knob: Knobs) -> HeldOut:
        return gather_held_out(self._predict, self.tests, knob, estimates.ENOUGH_RESIDUALS)

    def _predict(self, split: int, knobs: Knobs) -> FloatArray:
        return self._path(split).predict(knobs, self.drawn.x[self.tests[split]])

    def _path(self, split: int) -> SummedPath:
        if split not in self._paths:
            trained = self.cells.union(self.turns[split][0])
            self._paths[split] = self.path(trained.sums, trained.rows)
        return self._paths[split]


class CellCriterion(estimates.BaseEstimate):
    """An analytic criterion, with the folds' residuals."""

    def __init__(self, path: BasePath, criterion: Criterion, folds: CellFolds) -> None:
        estimates.check_criterion(criterion, path, folds.drawn)
        self.path, self.criterion, self.name, self.folds = path, criterion, criterion.name, folds

    def score(self, knobs: Knobs) -> estimates.Scores:
        return estimates.criterion_scores(
            self.criterion, self.path, self.folds.drawn.loss, self.path.count, knobs
        )

    def held_out(self, knob: Knobs) -> HeldOut:
        return self.folds.held_out(knob)
