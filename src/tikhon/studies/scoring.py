"""From the forecasts of outer splits to an assessment."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tikhon.contracts import Split
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.fitting import Prepared
from tikhon.inference.decisions import weighed_by_costs
from tikhon.inference.importance import some_rows
from tikhon.losses import Loss, Multinomial
from tikhon.plain import FloatArray, IntArray
from tikhon.studies.assessed import Assessment
from tikhon.studies.events import CostOfMisses
from tikhon.studies.folds import Fold, Predicted
from tikhon.studies.precision import noise_share
from tikhon.studies.procedures import Forecast
from tikhon.studies.survival import Followed, SurvivalAssessment, calibration_time, scored_survival

# Errors that lie close in time are alike, so a standard error counts periods and not rows.
_PERIODS = 20
# So many rows are predicted by every split's fit.
_PROBES = 200


class Scoring:
    """Scores the splits one by one. A survival model is judged by its training rows' links too."""

    def __init__(self, checked: Prepared, splits: Sequence[Split], horizon: float | None) -> None:
        sample, loss = checked.sample, checked.sample.loss
        if horizon is not None and not loss.censored:
            raise InputError('horizon is a time at which to measure survival, for loss="cox".')
        if checked.costs is not None and not loss.has_mean:
            sample = replace(sample, loss=CostOfMisses(loss.classes, tuple(checked.costs)))
        self.sample, self.checked = sample, checked
        self.horizon = calibration_time(sample, horizon) if loss.censored else None
        self.folds: list[Fold] = []
        self.followed: list[Followed] = []
        # Intervals need to know how far fits differ, where rows both train and are held out.
        ranks = loss.classes or loss.takes_trials or loss.censored
        crosses = len(splits) > 1 and sample.time is None
        self.probes = some_rows(len(sample), _PROBES) if ranks and crosses else np.arange(0)
        self.probed: list[FloatArray] = []
        self.trained_per_held = float(np.mean([len(train) / len(test) for train, test in splits]))

    def predicted_rows(self, split: Split) -> list[IntArray]:
        """The rows to score, and then any probes."""
        rows = split.test if self.horizon is None else np.concatenate(split)
        return [rows, self.probes] if len(self.probes) else [rows]

    def add(
        self,
        split: Split,
        rows: IntArray,
        forecasts: Sequence[Forecast],
        selected: Any,
        scores: dict[str, float],
    ) -> None:
        """There is a forecast for each of ``predicted_rows``, or none if the fit failed."""
        classes, forecast = self.checked.classes, forecasts[0] if forecasts else None
        for probed in forecasts[1:]:
            shape = len(self.probes), -1 if classes is None else len(classes)
            # A class that a fit never saw has an infinite margin.
            aligned = _aligned(probed, self.sample.loss, classes, shape)
            self.probed.append(np.nan_to_num(aligned, neginf=0))
        if self.horizon is None:
            fold = scored(self.sample, classes, split, rows, forecast, selected, self.checked.costs)
        else:
            links = None if forecast is None else forecast.values
            fold, more = scored_survival(self.sample, split, rows, links, selected, self.horizon)
            self.followed.append(more)
        self.folds.append(fold._replace(scores=scores))

    def assessment(self, method: str, notes: list[str], repeats: float = 1) -> Assessment:
        forward, checked = self.sample.time is not None, self.checked
        loss, folds = _with_parameter(self.sample.loss, self.folds)
        noise = noise_share(self.probed, self.trained_per_held)
        facts = method, loss, folds, checked.classes, notes, repeats, forward, noise
        if self.horizon is None:
            return Assessment(*facts, checked.costs, checked.positive)
        return SurvivalAssessment(*facts, followed=self.followed, horizon=self.horizon)


def tell_split(number: int, splits: int) -> None:
    """Log progress. The share that is ``done`` counts a fit to all rows as one split more."""
    done = {"done": number / (splits + 1)}
    logging.getLogger("tikhon").info("assessing: split %d of %d", number, splits, extra=done)


def _with_parameter(loss: Loss, folds: list[Fold]) -> tuple[Loss, list[Fold]]:
    """A loss that learns judges all folds, and the baseline, under what the held-out rows show."""
    if not loss.learns:
        return loss, folds
    held = Predicted(*map(np.concatenate, zip(*(fold.predicted for fold in folds), strict=True)))
    loss = loss.learn(held.y, loss.link(held.model), held.weights)
    sums = (fold.predicted.losses(loss).sum(axis=0) for fold in folds)
    return loss, [Fold(own, base, *fold[2:]) for (own, base), fold in zip(sums, folds, strict=True)]


def scored(
    sample: Sample,
    classes: Any,
    split: Split,
    rows: IntArray,
    forecast: Forecast | None,
    selected: dict[str, bool] | None,
    costs: FloatArray | None = None,
) -> Fold:
    test, baseline = split.test, _baseline(weighed_by_costs(sample, costs), split)
    model = (
        baseline if forecast is None else _aligned(forecast, sample.loss, classes, baseline.shape)
    )
    units = test if sample.blocks is None else sample.blocks[test]
    if sample.time is not None and sample.groups is None:
        time = sample.time[test]
        units = _PERIODS * time.min() + _PERIODS * np.searchsorted(np.sort(time), time) // len(time)
    predicted = Predicted(rows, sample.y[test], model, baseline, sample.weights[test], units)
    loss, baseline_loss = predicted.losses(sample.loss).sum(axis=0)
    return Fold(loss, baseline_loss, float(predicted.weights.sum()), predicted, selected)


def _baseline(sample: Sample, split: Split) -> FloatArray:
    """The training rows' mean or base rates, for each held-out row."""
    loss, train = sample.loss, sample.take(split.train)
    if loss.classes:
        if loss.classes == 2 and sample.offset is not None:
            sample = replace(sample, offset=np.outer(sample.offset, [0, 1]))
        loss, train = Multinomial(loss.classes), sample.take(split.train)
    link = loss.constant(train.y, train.weights, train.offset)
    links = np.broadcast_to(link, (len(split.test), *np.shape(link)))
    return loss.mean(links if sample.offset is None else links + sample.offset[split.test])


def _aligned(forecast: Forecast, loss: Loss, classes: Any, shape: tuple[int, ...]) -> FloatArray:
    """A forecast as floats, in which a class that its fit never saw is ruled out."""
    values = np.asarray(forecast.values, dtype=np.float64)
    if not np.isfinite(values).all():
        raise InputError("The estimator predicted a missing or infinite value for a held-out row.")
    if classes is None:
        return values.reshape(shape)
    aligned = np.full(shape, 0.0 if loss.has_mean else -np.inf)
    # A class is unknown here if all its rows have zero weight.
    known = np.isin(forecast.classes, classes)
    aligned[:, np.searchsorted(classes, forecast.classes[known])] = values[:, known]
    return aligned
