"""Nested cross-validation from the cells that the fit came from, with no further pass."""

import numpy as np

from tikhon.contracts import Split
from tikhon.errors import InputError
from tikhon.inference.importance import columns_in_use
from tikhon.risk.hashed import turns
from tikhon.streaming.fit import Summed
from tikhon.studies.assessed import Assessment
from tikhon.studies.folds import Fold
from tikhon.studies.procedures import Forecast
from tikhon.studies.scoring import scored, tell_split

# With this many independent rows, two held-out folds say as much as all would.
_PLENTY = 100_000


def assess_summed(summed: Summed) -> Assessment:
    """Each held-out cell is predicted by a model that was tuned and fitted on the others."""
    sample, cells = summed.drawn.sample, list(summed.cells)
    forward = sample.time is not None
    outer = list(turns(cells, forward))
    if len(cells) < 3:
        raise InputError("A held-out error needs at least three folds with rows. Use more folds.")
    if forward:
        # A fit to the first few rows says little about one to all.
        outer = outer[len(outer) // 2 :]
    elif summed.drawn.count >= _PLENTY and sample.groups is None:
        outer = outer[-2:]
    folds: list[Fold] = []
    for train, held in outer:
        tell_split(len(folds) + 1, len(outer))
        folds.append(_fold(summed, train, held))
    method = f"{len(cells)}-fold cross-validation" + ", by group" * (sample.groups is not None)
    if forward:
        method = f"{len(outer)}-fold cross-validation, forward in time"
    elif len(outer) < len(cells):
        method = f"{len(outer)} folds of {method}"
    return Assessment(method, sample.loss, folds, forward=forward)


def _fold(summed: Summed, train: list[int], held: int) -> Fold:
    """The losses cover all rows of the cell. The predictions to show are of its drawn rows."""
    fitted, path = summed.fit(train)
    trained, cell = summed.cells.union(train), summed.cells[held]
    loss = path.loss_on(fitted.choice.curve.knob[[fitted.choice.index]], cell.sums)[0]
    bias = (cell.target.mean - trained.target.mean).item()
    baseline = cell.target.cross.item() + cell.target.weight * bias**2
    if summed.gross:
        predictions = fitted.model.predict(summed.encoder.encode(summed.gross.rows.table))
        loss += summed.excess(predictions, [held])
        baseline += summed.excess(trained.target.mean, [held])
    sample, raw = summed.drawn.sample, summed.raw
    split = Split(
        np.flatnonzero(np.isin(summed.labels, train)), np.flatnonzero(summed.labels == held)
    )
    forecast = Forecast(fitted.model.predict(sample.x[split.test]))
    selected = columns_in_use(fitted, raw.table)
    shown = scored(sample, None, split, raw.numbers[split.test], forecast, selected).predicted
    shown = shown._replace(weights=raw.weights[split.test])
    return Fold(loss, baseline, cell.target.weight, shown, selected)
