"""scikit-learn's own checks, for every estimator."""

import joblib
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

import tikhon as tk
from tikhon.fitting import Recipe


class FirstColumn(RegressorMixin, BaseEstimator):
    """Lets the checks, which use several columns, reach an estimator that takes one."""

    def __init__(self, estimator):
        self.estimator = estimator

    def fit(self, X, y, sample_weight=None):
        X = validate_data(self, X)
        self.model_ = clone(self.estimator).fit(X[:, 0], y, sample_weight)
        return self

    def predict(self, X):
        check_is_fitted(self)
        return self.model_.predict(validate_data(self, X, reset=False)[:, 0])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


AT_FIXED_KNOBS = [
    tk.LinearRegressor(0.1),
    tk.LinearRegressor(0.1, penalty="lasso"),
    tk.LinearClassifier(0.1),
    tk.SubsetRegressor(2),
    FirstColumn(tk.SeriesRegressor(3)),
    FirstColumn(tk.SplineRegressor(0.01)),
    tk.KernelRegressor(0.1, width=2),
    tk.KernelClassifier(0.1, width=2),
    tk.LocalRegressor(2),
    tk.AdditiveRegressor(1, term_alpha=0.1),
    tk.AdditiveClassifier(1, term_alpha=0.1),
    tk.NetworkRegressor(0.1, units=2),
]
TUNING = [
    tk.Regressor(),
    tk.Classifier(),
    tk.LinearRegressor(),
    tk.LinearRegressor(penalty="lasso"),
    tk.LinearClassifier(),
    tk.LinearClassifier(loss="hinge"),
    tk.SubsetRegressor(),
    FirstColumn(tk.SeriesRegressor()),
    FirstColumn(tk.SplineRegressor()),
    tk.KernelRegressor(),
    tk.KernelClassifier(),
    tk.LocalRegressor(),
    tk.AdditiveRegressor(),
    tk.AdditiveClassifier(),
    tk.NetworkRegressor(),
    tk.NetworkClassifier(),
    tk.ProjectionPursuitRegressor(),
    tk.Tuned(Ridge(), {"alpha": [10, 0.1]}),
]


def repeats_rows(check):
    """A repeated row leaks into validation, so weights equal repeats only at a fixed knob."""
    return check.func.__name__.startswith("check_sample_weight_equivalence")


def cases(estimators, keep):
    mark = parametrize_with_checks(estimators)
    pairs = [pair for pair in mark.args[1] if keep(pair[1])]
    return pytest.mark.parametrize(mark.args[0], pairs, **mark.kwargs)


@pytest.fixture(scope="module")
def shared_search():
    """Most checks reuse a few tables, in forms that are encoded alike. Each is searched once."""
    search, done = Recipe._choose, {}

    def shared(recipe, rows, sample, selector):
        writable = sample.x.flags.writeable if hasattr(sample.x, "flags") else None
        key = joblib.hash((recipe, rows, sample, selector, writable, sample.y.flags.writeable))
        if key not in done:
            if len(done) > 100:
                done.clear()
            done[key] = search(recipe, rows, sample, selector)
        return done[key]

    return shared


@cases(TUNING, lambda check: not repeats_rows(check))
def test_scikit_learns_checks(estimator, check, shared_search, monkeypatch):
    if check.func.__name__ != "check_fit_idempotent":
        monkeypatch.setattr(Recipe, "_choose", shared_search)
    check(estimator)


@cases(AT_FIXED_KNOBS, repeats_rows)
def test_weights_equal_repeated_rows(estimator, check):
    check(estimator)
