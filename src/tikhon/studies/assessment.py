"""Measuring a whole procedure, its tuning included, on rows that it never saw.

scikit-learn is imported only for foreign estimators, so the command line does without it.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np

from tikhon.contracts import Split
from tikhon.data import targets
from tikhon.data.partitions import require_order
from tikhon.data.survival import joined, survival_target
from tikhon.errors import InputError, inner_fits, warn_of_data
from tikhon.fitting import Dataset, Prepared, Recipe
from tikhon.inference.cautions import cautions
from tikhon.inference.drift import Expectation
from tikhon.inference.fitted import Fitted
from tikhon.losses import Loss
from tikhon.plain import IntArray
from tikhon.risk.estimates import repeats_in, resampling
from tikhon.risk.splits import HoldOut, KFold, Resampling
from tikhon.studies.assessed import Assessment
from tikhon.studies.judges import (
    blank_table,
    checked_by,
    flat_target,
    judge_for,
    judge_of,
    row_count,
)
from tikhon.studies.procedures import (
    Forecast,
    Procedure,
    RecipeProcedure,
    procedure_of,
)
from tikhon.studies.scorers import Scorers, Trial
from tikhon.studies.scoring import Scoring, tell_split
from tikhon.studies.units import outer_units


def assess(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    offset: Any = None,
    counts: Any = None,
    trials: Any = None,
    event: Any = None,
    entry: Any = None,
    strata: Any = None,
    horizon: float | None = None,
    X_test: Any = None,
    y_test: Any = None,
    test_weight: Any = None,
    test_offset: Any = None,
    test_trials: Any = None,
    test_event: Any = None,
    test_entry: Any = None,
    test_strata: Any = None,
    loss: str | Loss | None = None,
    scoring: Any = None,
    positive: Any = None,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> Assessment:
    """The error on new rows of an estimator, together with all the tuning that it does.

    A fresh copy is fitted for each outer split, so an estimator that tunes itself gets nested
    cross-validation. The estimator itself is not fitted.

    Parameters
    ----------
    estimator : scikit-learn regressor or classifier
    X, y : whatever the estimator takes
    cv : int, float, splitter or iterable of (train, test)
        The outer splits: a number of folds, a hold-out share, an object of ``tk.risk``, a
        scikit-learn splitter, or row numbers.
    sample_weight, offset : array, optional
        They enter both the fits and the errors. A zero weight deletes its row.
    counts : array, optional
        How many observations each row stands for.
    trials : array, optional
        The trials in which each row had y successes, under ``loss="binomial"``.
    groups, time : array, optional
        The outer splits respect them, and ``fit`` is given them if it takes them.
    event, entry, strata : array, optional
        For ``loss="cox"``, as in ``fit``. The estimator must predict log relative hazards.
    horizon : float, optional
        The time at which a Cox model's calibration is measured; by default the median event's.
    X_test, y_test, test_weight, test_offset, test_trials : optional
        A test set, in place of ``cv``. The estimator is fitted once, to all of X.
    test_event, test_entry, test_strata : array, optional
        The test set's, for ``loss="cox"``.
    loss : str or object of ``tk.losses``, optional
        What to judge by: "squared", "huber", "poisson", "negative-binomial", "gamma", "tweedie",
        "binomial", "quantile" or "cox"; for classes "logistic", or "hinge" for the error rate. By
        default a tikhon estimator's own loss, and otherwise squared error or, for a classifier that
        gives probabilities, their deviance.
    scoring : str, callable, list or dict, optional
        scikit-learn's scorers, as ``cross_validate`` takes them. Each fold's score is in the
        result's ``scores``, and their mean in ``metrics``. They leave ``risk`` as it is.
    positive : label, optional
        Of two classes, the one that precision and recall are for. By default it is the rarer.
    n_jobs : int, optional
        How many splits to fit at once, on joblib's current backend.
    random_state : int
        The seed of the outer splits.

    Returns
    -------
    Assessment
    """
    procedure, judge = procedure_of(estimator), judge_of(estimator, loss, positive, random_state)
    if (X_test is None) != (y_test is None):
        raise InputError("A test set needs both X_test and y_test.")
    require_order(y=y, sample_weight=sample_weight, groups=groups, time=time, offset=offset)
    require_order(counts=counts, y_test=y_test, test_weight=test_weight, test_offset=test_offset)
    require_order(trials=trials, test_trials=test_trials)
    require_order(event=event, entry=entry, strata=strata)
    target, y = targets.name_of(y), survival_target(y, event, entry, strata)
    data = Dataset(
        procedure.read(X), flat_target(y), sample_weight, groups, time, offset, counts, trials
    )
    scorers = Scorers.of(estimator, scoring, X if X_test is None else X_test)
    if X_test is None:
        found = _cross_validate(procedure, judge, data, cv, n_jobs, horizon, scorers)
        return replace(found, target=target)
    y_test = survival_target(y_test, test_event, test_entry, test_strata)
    test = Dataset(
        procedure.read(X_test),
        flat_target(y_test),
        test_weight,
        offset=test_offset,
        trials=test_trials,
    )
    return replace(_on_test_set(procedure, judge, data, test, horizon, scorers), target=target)


def assess_recipe(recipe: Recipe, dataset: Dataset) -> Assessment:
    """``assess`` with as few outer splits as the table's size allows."""
    if isinstance(recipe.risk, Iterator):
        raise InputError("A generator of splits can be used only once. Give risk as a list.")
    # The more rows there are, the dearer a fit, and the less there is to gain from another.
    rows, cells = len(dataset.table), dataset.table.values.size
    cv = 5 if rows <= 3000 and cells <= 5e6 else 3 if rows < 10_000 else 0.2
    judge = judge_for(recipe.classify, recipe.family.loss_for(2 * recipe.classify), recipe.seed)
    judge = replace(judge, costs=recipe.costs, positive=recipe.positive)
    recipe = replace(recipe, forecasts=dataset.time is not None)
    return _cross_validate(RecipeProcedure(recipe), judge, dataset, cv, None)


def _cross_validate(
    procedure: Procedure,
    judge: Recipe,
    data: Dataset,
    cv: Any,
    n_jobs: int | None,
    horizon: float | None = None,
    scorers: Scorers | None = None,
) -> Assessment:
    declared = checked_by(judge, data)
    units, copied = outer_units(data.table, declared.units, declared.sample)
    checked = declared if units is declared.units else checked_by(judge, data, units)
    sample, rows, count = checked.sample, units.rows, units.total
    # Splits that the user has fixed are left as they are.
    judged, ours = checked, isinstance(cv, Real | Resampling)
    if copied and ours and sample.groups is None and sample.time is None:
        judged = replace(checked, sample=replace(sample, groups=copied.codes))
    method, splits = _outer_splits(cv, judged)
    scoring = Scoring(judged, splits, horizon)

    # scikit-learn's wrappers carry its settings to the workers. Until it is loaded there are none.
    parallel = import_module("sklearn.utils.parallel" if "sklearn" in sys.modules else "joblib")

    def asked(test: IntArray, train: IntArray) -> tuple[Any, Any]:
        offset = None if sample.offset is None else sample.offset[test]
        return procedure.take(data.table, rows[test], rows[train]), offset

    def trial(split: Split) -> Trial | None:
        if scorers is None:
            return None
        given = None if checked.units.given is None else checked.units.given[split.test]
        held = sample.take(split.test)
        return scorers.trial(rows[split.test], rows[split.train], held, checked, given)

    def jobs() -> Iterator[Any]:
        for number, split in enumerate(splits, 1):
            train = split.train
            tell_split(number, len(splits))
            yield parallel.delayed(_try_split)(
                procedure.within(rows[train], count),
                _training(
                    procedure.take(data.table, rows[train], rows[train]), data, checked, train
                ),
                [asked(test, train) for test in scoring.predicted_rows(split)],
                sample.loss,
                trial(split),
            )

    notes = []
    for split, result in zip(splits, parallel.Parallel(n_jobs)(jobs()), strict=True):
        if isinstance(result, InputError):
            notes.append(
                f"Fold {len(scoring.folds) + 1} could not be fitted, and counts as the baseline: "
                f"{result}"
            )
            result = [], None, {}
        scoring.add(split, rows[split.test], *result)
    if notes:
        # A fault of the data or the arguments, and not of a small fold, is raised by this fit.
        everything = np.arange(len(rows))
        whole = _training(procedure.take(data.table, rows, rows), data, checked, everything)
        with inner_fits():
            procedure.within(rows, count).fit(whole)
    if copied and ours:
        notes.append(f"{copied.sentence} Each was held out with its original.")
    elif copied:
        notes.append(f"{copied.sentence} cv may part them, and make the error look too small.")
    elif units.caution and ours:
        notes.append(units.caution)
    if sample.groupings:
        notes.append(sample.groupings.sentence)
    return scoring.assessment(method, notes, repeats_in(splits, sample))


def _outer_splits(cv: Any, checked: Prepared) -> tuple[str, list[Split]]:
    sample = checked.sample
    try:
        scheme = resampling(cv, checked.units)
        splits = scheme.splits(sample)
    except InputError as error:
        raise InputError(
            str(error).replace("risk=", "cv=").replace(" in risk", " in cv")
        ) from error
    if sample.time is not None and isinstance(cv, int | np.integer):
        # A fit to the first few rows says little about one to all, so train on half at least.
        splits = KFold(2 * int(cv) - 1).splits(sample)[-cv:]
    method = scheme.describe(len(splits))
    if sample.time is not None:
        method += " of the latest rows" if isinstance(scheme, HoldOut) else ", forward in time"
    elif sample.groups is not None:
        method += ", by group"
    return method, splits


def _on_test_set(
    procedure: Procedure,
    judge: Recipe,
    data: Dataset,
    test: Dataset,
    horizon: float | None,
    scorers: Scorers | None,
) -> Assessment:
    if (data.offset is None) != (test.offset is None):
        raise InputError("Give both offset and test_offset, or neither.")
    if (data.trials is None) != (test.trials is None):
        raise InputError("Give both trials and test_trials, or neither.")
    count, test_count = row_count(data.table), row_count(test.table)
    checked_by(judge, data)
    if test.y.shape != (test_count, *data.y.shape[1:]) or not test_count:
        raise InputError(
            f"y_test needs a value like y's for each of the {test_count} rows of X_test, "
            f"but its shape is {test.y.shape}."
        )
    if test.y.dtype.kind in "US" and data.y.dtype.kind in "biuf":
        raise InputError("y holds numbers and y_test holds text. Give them one type.")
    weights = (
        targets.row_weights(data.weights, count)
        * (1 if data.counts is None else targets.counts(data.counts, count)),
        targets.row_weights(test.weights, test_count),
    )
    trials = None
    if test.trials is not None:
        tried = (
            targets.trials(data.trials, count),
            targets.trials(test.trials, test_count, "test_trials"),
        )
        weights = weights[0] * (tried[0] > 0), weights[1] * (tried[1] > 0)
        trials = np.concatenate(tried)
    offset = None
    if test.offset is not None:
        later = targets.numbers("test_offset", test.offset, test_count, many=True)
        if later.size * count != np.size(data.offset) * test_count:
            raise InputError("test_offset needs as many columns as offset has.")
        offset = np.vstack([np.reshape(data.offset, (count, -1)), later.reshape(test_count, -1)])
    # Checked as one table, the two have the same codes even for a class that one of them lacks.
    y = joined(data.y, test.y)
    both = Dataset(blank_table(len(y)), y, np.concatenate(weights), offset=offset, trials=trials)
    checked = checked_by(judge, both)
    sample, trained, rows = checked.sample, np.count_nonzero(weights[0]), np.flatnonzero(weights[1])
    split = Split(np.arange(trained), np.arange(trained, len(sample)))
    model, x = procedure.fit(data), procedure.take(test.table, rows)
    offset = None if sample.offset is None else sample.offset[split.test]
    forecast = procedure.forecast(model, x, offset, not sample.loss.has_mean)
    scoring = Scoring(checked, [split], horizon)
    if sample.loss.censored:
        seen = procedure.take(data.table, np.flatnonzero(weights[0]))
        offset = None if sample.offset is None else sample.offset[split.train]
        links = procedure.forecast(model, seen, offset, True).values
        forecast = Forecast(np.append(links, forecast.values))
    if isinstance(model, Fitted):
        # An estimator has told of these itself.
        warn_of_data([*cautions(model), *Expectation.of(model).drift_in(x)])
    scores = {}
    if scorers:
        given = None if test.weights is None else np.asarray(test.weights, np.float64)[rows]
        trial = scorers.trial(rows, None, sample.take(split.test), checked, given)
        with inner_fits():
            scores = trial.scores(procedure, model)
    scoring.add(split, rows, [forecast], procedure.selected(model, data.table), scores)
    return scoring.assessment("a test set", [])


def _training(x: Any, data: Dataset, checked: Prepared, train: IntArray) -> Dataset:
    """What ``fit`` is given. A single group or time can't be split, so it is not passed on."""
    sample = checked.sample
    units, rows = checked.units, checked.units.rows[train]
    groups, time = (
        codes[train] if codes is not None and np.ptp(codes[train]) else None
        for codes in (sample.groups, sample.time)
    )
    grouped = sample.groupings[train] if sample.groupings and groups is not None else groups
    # Foreign estimators take weights at face value, so they get the user's own.
    weights = None if units.given is None else units.given[train]
    counts = sample.pieces.sizes[train] if sample.pieces and sample.count > len(sample) else None
    offset = None if sample.offset is None else sample.offset[train]
    trials = None if sample.trials is None else sample.trials[train]
    return Dataset(x, np.asarray(data.y)[rows], weights, grouped, time, offset, counts, trials)


@inner_fits()
def _try_split(
    procedure: Procedure,
    train: Dataset,
    asked: list[tuple[Any, Any]],
    loss: Loss,
    trial: Trial | None,
) -> tuple[list[Forecast], dict[str, bool] | None, dict[str, float]] | InputError:
    """Fit, and predict each (x, offset). A fold that is too small to fit is reported."""
    if len(train.y) < 2 or (loss.classes and (train.y == train.y[0]).all()):
        return InputError(f"It trains on only one {'class' if loss.classes else 'row'}.")
    try:
        model = procedure.fit(train)
    except InputError as error:
        return error
    forecasts = [procedure.forecast(model, x, offset, not loss.has_mean) for x, offset in asked]
    scores = trial.scores(procedure, model) if trial else {}
    return forecasts, procedure.selected(model, train.table), scores
