"""Squared bias, variance and noise along a whole path."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tikhon.data import targets
from tikhon.data.groupings import read_groups
from tikhon.data.table import Table, as_table
from tikhon.errors import InputError, look_up, require_memory
from tikhon.fitting import Dataset
from tikhon.plain import FloatArray, IntArray, Rows, is_sparse
from tikhon.studies.decomposed import BiasVariance
from tikhon.studies.procedures import procedure_of
from tikhon.studies.refitting import Refits, along_path, require_point_predictions

_METHODS = dict.fromkeys(("auto", "exact", "simulation", "bootstrap"))
# A sampler's test rows, unless they are given.
_TEST_ROWS = 1000
# The exact form takes a fit per row. Up to this many that is about as quick as a simulation.
_EXACT_FITS = 500


def bias_variance(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    noise_variance: float | None = None,
    candidates: Mapping[str, Any] | None = None,
    X_test: Any = None,
    y_test: Any = None,
    groups: Any = None,
    resamples: int = 200,
    method: str = "auto",
    random_state: int = 0,
) -> BiasVariance:
    """Split each candidate's squared error into squared bias, variance and noise.

    Parameters
    ----------
    estimator : scikit-learn regressor or classifier
        A tikhon estimator's candidates are those that it would score, and each resample costs
        one path. The estimator itself is not fitted.
    X : table, or callable
        Fixed rows, or a sampler: ``X(rng)`` returns fresh training rows.
    y : array, or callable
        Observations, to be bootstrapped. Or the true function: ``y(X)`` returns each row's mean,
        or for a classifier the probability of class 1 (or a column for each class).
    noise_variance : float
        The variance of the Gaussian noise to add to a true function.
    candidates : dict, optional
        Parameters and their values, simplest first, for any estimator: ``{"max_depth": [1, 2]}``.
        Knobs that it leaves open are tuned on each resample, so ``{}`` studies a whole procedure.
    X_test, y_test : optional
        Where to measure. By default at fixed X, at 1,000 rows from a sampler, or under the
        bootstrap at the rows that each resample left out. Only the bootstrap takes ``y_test``.
    groups : array, optional
        The bootstrap then draws whole groups.
    resamples : int
    method : {"auto", "exact", "simulation", "bootstrap"}
        "auto" is the bootstrap for observations, exact for a true function and a linear smoother
        on fixed rows that are few enough, and otherwise simulation.
    random_state : int

    Returns
    -------
    BiasVariance
    """
    from sklearn.base import is_classifier

    look_up("method", method, _METHODS)
    if resamples < 2:
        raise InputError(f"A variance needs at least 2 resamples, not {resamples}.")
    procedure_of(estimator)
    require_point_predictions(estimator)
    rng = np.random.default_rng(random_state)
    study = _Study(estimator, is_classifier(estimator), candidates, resamples, rng)
    if callable(y):
        if method == "bootstrap" or y_test is not None or groups is not None:
            raise InputError("The bootstrap, y_test and groups are for observed y, not a function.")
        if not study.classify and (noise_variance is None or not 0 <= noise_variance < np.inf):
            raise InputError("A true function needs its noise, such as noise_variance=0.1.")
        return _from_truth(study, X, y, noise_variance or 0.0, X_test, method)
    if callable(X) or noise_variance is not None or method in ("exact", "simulation"):
        raise InputError(
            "A sampler, noise_variance and any method but the bootstrap need the true function. "
            "Give it as y, such as lambda X: np.sin(X[:, 0])."
        )
    if (X_test is None) != (y_test is None):
        raise InputError("A test set needs both X_test and y_test.")
    return _bootstrap(study, X, np.asarray(y), X_test, y_test, groups)


@dataclass(frozen=True)
class _Study:
    estimator: Any
    classify: bool
    candidates: Mapping[str, Any] | None
    resamples: int
    rng: np.random.Generator

    def informative(self, outputs: FloatArray) -> FloatArray:
        """Of two classes, the second says everything."""
        return outputs[..., 1:] if self.classify and outputs.shape[-1] == 2 else outputs


def _from_truth(
    study: _Study, X: Any, truth: Callable[[Any], Any], noise: float, X_test: Any, method: str
) -> BiasVariance:
    procedure, rng = procedure_of(study.estimator), study.rng

    def means(x: Any) -> FloatArray:
        values = targets.numbers("y(X)", truth(x), np.shape(x)[0], many=True)
        values = values.reshape(len(values), -1)
        return _probabilities(values) if study.classify else values

    fixed = None if callable(X) else (procedure.read(X), means(X))

    def draw() -> Dataset:
        table, mean = fixed or (procedure.read(x := X(rng)), means(x))
        if study.classify:
            return Dataset(table, rng.multinomial(1, mean).argmax(axis=1))
        return Dataset(table, _narrow(mean + np.sqrt(noise) * rng.normal(size=mean.shape)))

    first = draw()
    refits = along_path(study.estimator, first, study.candidates)
    if X_test is None:
        X_test = X if fixed else _pooled_draws(X, rng)
    test, target = procedure.read(X_test), means(X_test)
    _check_memory(target, refits)
    classes = np.arange(target.shape[1]) if study.classify else None
    parts = None
    if fixed and not study.classify and method != "simulation" and target.shape[1] == 1:
        parts = _exact(refits, first, fixed[1][:, 0], test, target, noise, method == "exact", rng)
    if parts is None and method == "exact":
        raise InputError(
            "The exact form holds for one target, fixed X and predictions that are linear in y, "
            'unlike these. Use method="simulation".'
        )
    if study.classify:
        target = study.informative(target)
        noise = float(np.mean(np.sum(target * (1 - target), axis=1)))
    else:
        noise *= target.shape[1]
    if parts is not None:
        return _result("exact", None, refits, target, parts, noise, test)
    fits = (refits.predict(draw(), test, classes) for _ in range(study.resamples))
    each = ((slice(None), study.informative(fit)) for fit in fits)
    parts = _moments(each, target, len(refits.knobs))
    return _result("simulation", study.resamples, refits, target, parts, noise, test)


def _bootstrap(
    study: _Study, X: Any, y: Any, X_test: Any, y_test: Any, groups: Any
) -> BiasVariance:
    procedure, rows = procedure_of(study.estimator), np.shape(X)[0]
    test_rows = rows if X_test is None else np.shape(X_test)[0]
    y, y_test = _narrow(y), _narrow(y if y_test is None else np.asarray(y_test))
    classes, strata = None, np.zeros(rows, dtype=np.intp)
    if study.classify:
        classes, strata = targets.labels("y", y, rows)
        known, codes = targets.labels("y_test", y_test, test_rows)
        classes = np.union1d(classes, known)
        target = study.informative((known[codes, None] == classes).astype(np.float64))
    else:
        targets.numbers("y", y, rows, many=True)
        target = targets.numbers("y_test", y_test, test_rows, many=True).reshape(test_rows, -1)
    units, groupings = read_groups(groups, rows, slice(None))
    if groupings and groupings.crossed:
        raise InputError("Resampling draws whole groups, and these are crossed. Give one column.")
    data = Dataset(procedure.read(X), y, groups=units)
    refits = along_path(study.estimator, data, study.candidates)
    test = data.table if X_test is None else procedure.read(X_test)
    _check_memory(target, refits)

    def fits() -> Iterator[tuple[Rows, FloatArray]]:
        for _ in range(study.resamples):
            counts = _draw_counts(strata, units, study.rng)
            if X_test is None and counts.all():
                continue
            left = np.flatnonzero(counts == 0)
            x = procedure.take(test, left) if X_test is None else test
            fit = refits.predict(refits.resampled(data, counts), x, classes)
            yield left if X_test is None else slice(None), study.informative(fit)

    parts = _moments(fits(), target, len(refits.knobs))
    return _result("bootstrap", study.resamples, refits, target, parts, np.nan, test)


def _draw_counts(strata: IntArray, groups: IntArray | None, rng: np.random.Generator) -> IntArray:
    """How often each row is drawn: whole groups, or else rows within each class."""
    if groups is not None:
        count = int(groups.max()) + 1
        return np.bincount(rng.integers(count, size=count), minlength=count)[groups]
    order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
    drawn = (np.cumsum(sizes) - sizes)[strata] + (rng.random(len(strata)) * sizes[strata])
    return np.bincount(order[drawn.astype(np.intp)], minlength=len(strata))


def _moments(
    fits: Iterable[tuple[Rows, FloatArray]], target: FloatArray, candidates: int
) -> tuple[FloatArray, ...]:
    """The mean prediction, squared bias and variance at each row, and the error's own error."""
    sums = np.zeros((len(target), candidates, target.shape[1]))
    squares, counts, errors = np.zeros(sums.shape[:2]), np.zeros(len(target)), []
    for rows, fit in fits:
        fit -= target[rows, None]
        square = np.einsum("ijk,ijk->ij", fit, fit)
        sums[rows] += fit
        squares[rows] += square
        counts[rows] += 1
        errors.append(square.mean(axis=0))
    if counts.max() < 2:
        raise InputError("No row was left out twice. Use more resamples, or give a test set.")
    counts[counts < 2] = np.nan
    bias, error = sums / counts[:, None, None], squares / counts[:, None]
    seen = np.sum(bias**2, axis=2)
    # The mean of finitely many fits keeps a share of their variance, which is not bias.
    squared_bias = np.clip(seen - (error - seen) / (counts[:, None] - 1), 0, error)
    se = np.std(errors, axis=0, ddof=1) / np.sqrt(len(errors))
    return target[:, None] + bias, squared_bias, error - squared_bias, se


def _exact(
    refits: Refits,
    data: Dataset,
    truth: FloatArray,
    test: Any,
    target: FloatArray,
    noise: float,
    at_any_cost: bool,
    rng: np.random.Generator,
) -> tuple[FloatArray, ...] | None:
    """Bias ``S g - g`` and variance ``noise * diag(S S')``, or None if the fit is not ``S y``.

    Column i of S is the fit to a y that is 1 in row i and 0 elsewhere.
    """
    rows = len(truth)
    many = refits.takes_many_targets()
    block = int(np.clip(2**22 // (len(target) * len(refits.knobs)), 1, 256)) if many else 1
    if rows > _EXACT_FITS * min(block, 4) and not at_any_cost:
        return None

    def fit(y: FloatArray) -> FloatArray:
        return refits.predict(replace(data, y=_narrow(y)), test)

    def agree(first: FloatArray, second: FloatArray) -> bool:
        return bool(np.abs(first - second).max() <= 1e-7 * np.abs(first).max())

    mean, other = fit(truth), rng.normal(size=rows) * (truth.std() or 1)
    if not agree(fit(truth + other), mean + fit(other)):
        return None
    variance, rebuilt = np.zeros(mean.shape[:2]), np.zeros(mean.shape[:2])
    for start in range(0, rows, block):
        columns = fit(np.eye(rows, min(block, rows - start), -start))
        variance += noise * np.einsum("ijk,ijk->ij", columns, columns)
        rebuilt += columns @ truth[start : start + block]
    if not agree(mean[:, :, 0], rebuilt):
        return None
    return mean, (mean[:, :, 0] - target) ** 2, variance, np.zeros(len(refits.knobs))


def _result(
    method: str,
    resamples: int | None,
    refits: Refits,
    target: FloatArray,
    parts: tuple[FloatArray, ...],
    noise: float,
    test: Any,
) -> BiasVariance:
    mean, squared_bias, variance, se = parts
    if target.shape[1] == 1:
        target, mean = target[:, 0], mean[:, :, 0]
    x = None
    if isinstance(test, Table) or np.shape(test)[1:] in ((), (1,)):
        table = as_table(test)
        if table.values.shape[1] == 1 and not (table.texts or is_sparse(table.values)):
            x = table.values[:, 0].copy()
    return BiasVariance(
        method, resamples, refits.knobs, target, mean, squared_bias, variance, noise, se, x
    )


def _check_memory(target: FloatArray, refits: Refits) -> None:
    job = f"A study of {len(refits.knobs):,} candidates at {len(target):,} rows"
    require_memory(8 * target.size * len(refits.knobs), job, "Give fewer rows as X_test.")


def _pooled_draws(sampler: Callable[[Any], Any], rng: np.random.Generator) -> Any:
    draws = [sampler(rng)]
    if not isinstance(draws[0], np.ndarray):
        raise InputError("A sampler that does not return an array needs X_test: where to measure.")
    draws += [sampler(rng) for _ in range(_TEST_ROWS // len(draws[0]))]
    return np.concatenate(draws)[:_TEST_ROWS]


def _probabilities(values: FloatArray) -> FloatArray:
    """A column for each class."""
    values = np.column_stack([1 - values, values]) if values.shape[1] == 1 else values
    if values.min() < 0 or not np.allclose(values.sum(axis=1), 1):
        raise InputError("For a classifier, y(X) must return probabilities.")
    return values / values.sum(axis=1, keepdims=True)


def _narrow(y: Any) -> Any:
    return y[:, 0] if y.shape[1:] == (1,) else y
