"""From a table's cells to a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts import Model, Selected, SummedPath
from tikhon.contracts.regressors import Totals
from tikhon.data.drawn import Drawn
from tikhon.data.encoding import Encoder
from tikhon.dominance import is_dominated
from tikhon.errors import InputError
from tikhon.fitting import Prepared, Recipe
from tikhon.inference.decisions import class_costs, event_code
from tikhon.inference.fitted import Fitted
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.risk.estimates import BaseEstimate, criterion_of
from tikhon.selection import Selection
from tikhon.streaming.baseline import Baseline
from tikhon.streaming.cells import Cells, Sums
from tikhon.streaming.estimates import CellCriterion, CellFolds
from tikhon.streaming.gross import Gross
from tikhon.streaming.surveyed import Surveyed

_REPEATS = (
    "Some rows are copies of others, or lines of a table of counts. A streamed fit takes each for "
    "one observation, so its intervals are off. Delete any copies, or fit the table in memory."
)


class Chosen(NamedTuple):
    path: SummedPath
    selected: Selected


def _unpenalized(path: SummedPath, knob: Knobs) -> tuple[Model, Totals | None]:
    return path.unpenalized(knob), path.totals(knob)


@dataclass(frozen=True, eq=False)
class Summed:
    """All that is kept of a table: some ``rows``, and its cells, unless it ``needs_rows``.

    ``path`` gives the fits to merged sums. If sums depend on a fit, ``by_split(held)`` gives those
    of the split that holds out a cell, and the choice was ``settled`` along with them. Any
    ``freed`` fits are about that of no penalty. ``gross`` are any rows whose targets were capped.
    """

    recipe: Recipe
    rows: Surveyed
    path: Callable[[Any, int], SummedPath] | None = None
    cells: Cells = field(default_factory=Cells)
    by_split: Callable[[int], Sums] | None = None
    settled: Chosen | None = None
    freed: SummedPath | None = None
    baseline: Baseline | None = None
    gross: Gross | None = None
    cautions: tuple[str, ...] = ()

    @property
    def drawn(self) -> Drawn:
        return self.rows.drawn

    @property
    def encoder(self) -> Encoder:
        return self.rows.encoder

    @cached_property
    def labels(self) -> IntArray:
        """The cells of the drawn rows."""
        return self.rows.dealer.labels(self.rows.raw)

    @property
    def needs_rows(self) -> bool:
        """Whether the drawn rows are all the rows, and would give a truer fit than sums."""
        rows = self.rows
        return rows.is_whole and (
            rows.expands or rows.counted or bool(rows.shown) or is_dominated(self.drawn.sample)
        )

    def check(self, cells: Cells) -> None:
        if sum(cell.rows for cell in cells.values()) != self.drawn.count:
            raise InputError("The table changed between two passes over it. Fit a copy of it.")

    def best_fit(self) -> Fitted:
        if self.needs_rows:
            return self.recipe.fit(self.rows.dataset(self.rows.raw))
        return self.fit()[0]

    def noting(self, **changes: Any) -> "Summed":
        """With changes that leave the choice as it is, so that it is not made again."""
        changed = replace(self, **changes)
        vars(changed).update({name: one for name, one in vars(self).items() if name == "chosen"})
        return changed

    def sums(self, held: int | None = None) -> Sums:
        """For a fit that holds out a cell, or none."""
        assert self.path is not None
        if held is None or self.by_split is None:
            return Sums(self.path, self.cells)
        return self.by_split(held)

    @cached_property
    def whole(self) -> SummedPath:
        """The fits to all rows."""
        return self.sums().fits(self.cells)

    @cached_property
    def chosen(self) -> Chosen:
        return self.settled or self.choose(self.whole, self.folds(self.cells))

    def folds(self, cells: Cells) -> CellFolds:
        labels = self.labels[np.isin(self.labels, list(cells))]
        return CellFolds(self.sums, list(cells), self._drawn(cells).sample, labels)

    def method(self, path: SummedPath, folds: CellFolds) -> BaseEstimate:
        criterion = criterion_of(self.recipe.risk)
        return CellCriterion(path, criterion, folds) if criterion else folds

    def choose(self, path: SummedPath, folds: CellFolds) -> Chosen:
        selection = Selection(self.recipe.risk, self.recipe.rule)
        return Chosen(path, selection.select_by(path, self.method(path, folds)))

    def _drawn(self, cells: Cells) -> Drawn:
        if len(cells) == len(self.cells):
            return self.drawn
        rows = np.flatnonzero(np.isin(self.labels, list(cells)))
        return self.drawn.take(rows, sum(cell.rows for cell in cells.values()))

    def prepared(self, cells: Cells) -> Prepared:
        rows, sample = self.rows, self._drawn(cells).sample
        units = rows.units(np.flatnonzero(np.isin(self.labels, list(cells))))
        if rows.classes is None:
            return Prepared(sample, rows.encoder, None, units)
        positive = event_code(self.recipe.positive, rows.classes, rows.enriched.sample)
        costs = class_costs(self.recipe.costs, rows.classes)
        return Prepared(sample, rows.encoder, rows.classes, units, costs, positive)

    def fit(
        self, numbers: list[int] | None = None, held: int | None = None
    ) -> tuple[Fitted, SummedPath]:
        """Choose and fit a model on all cells, or on the ``numbers`` that predict a ``held`` one.
        Its path comes too."""
        cells = Cells({k: self.cells[k] for k in numbers or self.cells})
        if numbers is None:
            path, selected = self.chosen
        else:
            path, selected = self.choose(self.sums(held).fits(numbers), self.folds(cells))
        choice, prepared = selected.choice, self.prepared(cells)
        if self.gross:
            # New rows may be as gross, so the risk counts these in full.
            links = selected.model.predict(self.encoder.encode(self.gross.rows.table))
            weight = sum(cell.target.weight for cell in cells.values())
            risk = choice.risk + self.excess(links, list(cells)) / weight
            choice = replace(choice, risk=risk if np.ndim(risk) else float(risk))
        if numbers is None:
            more = *self.cautions, *[_REPEATS] * bool(self.rows.shown)
            choice = replace(choice, cautions=(*choice.cautions, *more))
        freed = self.freed if self.freed and numbers is None else path
        unpenalized = partial(_unpenalized, freed, freed.lifted(choice.chosen))
        recipe = replace(self.recipe, forecasts=numbers is None)
        drawn = replace(self.drawn, sample=prepared.sample, count=path.count)
        return recipe.fitted(prepared, selected._replace(choice=choice), drawn, unpenalized), path

    def excess(self, links: FloatArray, numbers: list[int]) -> Any:
        """The loss that capping took from some cells, given links for all gross rows."""
        assert self.gross is not None
        among = np.isin(self.rows.dealer.labels(self.gross.rows), numbers)
        return self.gross.excess(self.rows.loss, links)[among].sum(axis=0)
