"""Risk from cells: every training set is a sum of cells, and every held-out set is one."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tikhon.contracts import BasePath, HeldOut, SummedPath
from tikhon.contracts.path import gather_held_out
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.risk import Criterion, HashedFolds, estimates
from tikhon.risk.hashed import turns
from tikhon.streaming.cells import Cell, Sums


class CellFolds(estimates.BaseEstimate):
    """Cross-validation over all rows. Only the residuals for intervals are those of drawn rows.

    ``sums(held)`` are those of the split that holds out a cell, of those with these ``numbers``.
    ``labels`` are the cells of the ``drawn`` rows.
    """

    def __init__(
        self, sums: Callable[[int], Sums], numbers: list[int], drawn: Sample, labels: IntArray
    ) -> None:
        self.sums, self.drawn = sums, drawn
        self.turns = list(turns(numbers, forward=drawn.time is not None))
        self.tests = [np.flatnonzero(labels == held) for _, held in self.turns]
        self.name = estimates.described(HashedFolds(), len(self.turns), drawn)
        self.has_se = len(self.turns) > 1

    @cached_property
    def splits(self) -> list[tuple[SummedPath, Cell]]:
        """Each one's fits, and the cell that it holds out."""
        each = ((self.sums(held), train, held) for train, held in self.turns)
        return [(sums.fits(train), sums.cells[held]) for sums, train, held in each]

    def score(self, knobs: Knobs) -> estimates.Scores:
        losses = [path.loss_on(knobs, cell.sums) for path, cell in self.splits]
        weights = [cell.target.weight for _, cell in self.splits]
        return estimates.pool(np.stack(losses), np.array(weights))

    def held_out(self, knob: Knobs) -> HeldOut:
        return gather_held_out(self._predict, self.tests, knob, estimates.ENOUGH_RESIDUALS)

    def _predict(self, split: int, knobs: Knobs) -> FloatArray:
        return self.splits[split][0].predict(knobs, self.drawn.x[self.tests[split]])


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
