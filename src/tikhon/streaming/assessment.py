"""Nested cross-validation from the cells that the fit came from, with no further pass."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tikhon.contracts import Split
from tikhon.errors import InputError
from tikhon.inference.importance import columns_in_use
from tikhon.risk.hashed import turns
from tikhon.streaming.cells import Cells
from tikhon.streaming.summed import Summed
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
    prepared = summed.prepared(summed.cells)
    found = Assessment(method, sample.loss, folds, prepared.classes, forward=forward)
    return replace(found, costs=prepared.costs, positive=prepared.positive)


def _fold(summed: Summed, train: list[int], held: int) -> Fold:
    """The losses cover all rows of the cell. The predictions to show are of its drawn rows."""
    (fitted, path), cell = summed.fit(train, held), summed.sums(held).cells[held]
    (raw, sample, shares), encoder = summed.rows.enriched, summed.encoder
    labels = summed.rows.dealer.labels(raw)
    split = Split(np.flatnonzero(np.isin(labels, train)), test := np.flatnonzero(labels == held))
    loss = path.loss_on(fitted.choice.curve.knob[[fitted.choice.index]], cell.sums)[0]
    constant, baseline = (summed.baseline or partial(_mean, summed.cells))(train, held)
    if summed.gross:
        loss += summed.excess(fitted.model.predict(encoder.encode(summed.gross.rows.table)), [held])
        baseline += summed.excess(np.asarray(constant), [held])
    link, classes = raw.take(test).with_offset(fitted.model.predict(sample.x[test])), fitted.classes
    means = sample.loss.mean(link) if classes is None else fitted.probabilities(link)
    selected = columns_in_use(fitted, raw.table)
    shown = scored(sample, classes, split, raw.numbers[test], Forecast(means, classes), selected)
    predicted = shown.predicted._replace(weights=(raw.weights * shares)[test])
    return Fold(loss, baseline, cell.target.weight, predicted, selected, shares=shares[test])


def _mean(cells: Cells, train: list[int], held: int) -> tuple[Any, Any]:
    mean, own = cells.union(train).target.mean, cells[held].target
    return mean, own.cross.item() + own.weight * (own.mean - mean).item() ** 2
