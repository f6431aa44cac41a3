import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds, linear_data
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KernelDensity, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import tikhon as tk

X, Y = linear_data(63, 4, noise=2)
LABELS = np.array(["low", "middle", "high"])[pd.qcut(Y, 3, labels=False)]
ALPHAS = {"alpha": [1000, 30, 1]}
MSE = "neg_mean_squared_error"


def fold_scores(search):
    return np.transpose(
        [search.cv_results_[f"split{k}_test_score"] for k in range(search.n_splits_)]
    )


@pytest.mark.parametrize(
    ("estimator", "candidates", "x", "y", "scoring", "splitter"),
    [
        (Ridge(), ALPHAS, X, Y, "r2", KFold(4)),
        (Ridge(), ALPHAS, sparse.coo_array(X), np.c_[Y, -Y], MSE, KFold(4)),
        (KernelRidge(kernel="precomputed"), ALPHAS, X @ X.T, Y, MSE, KFold(4)),
        (RidgeClassifier(), ALPHAS, X, Y > 3, "roc_auc", StratifiedKFold(4)),
        (RidgeClassifier(), ALPHAS, X.tolist(), list(LABELS), "f1_macro", StratifiedKFold(4)),
        (KernelDensity(), {"bandwidth": [9, 3, 1]}, X, None, None, KFold(4)),
        (
            make_pipeline(StandardScaler(), Ridge()),
            {"ridge__alpha": [30, 1], "ridge__fit_intercept": [False, True]},
            pd.DataFrame(X, index=np.arange(63)[::-1]),
            pd.Series(Y, index=np.arange(63)[::-1]),
            "neg_mean_absolute_error",
            KFold(4),
        ),
        (
            make_pipeline(StandardScaler(), Ridge()),
            {"ridge__alpha": [30, 1], "standardscaler": ["passthrough", StandardScaler()]},
            pl.DataFrame(X),
            Y,
            lambda fitted, x, y: -np.abs(fitted.predict(x) - y).max(),
            KFold(4),
        ),
    ],
)
def test_gives_the_scores_of_a_grid_search(estimator, candidates, x, y, scoring, splitter):
    tuned = tk.Tuned(estimator, candidates, scoring=scoring, risk=splitter).fit(x, y)
    search = GridSearchCV(estimator, candidates, scoring=scoring, cv=splitter).fit(x, y)
    assert_allclose(-tuned.curve_.folds, fold_scores(search), rtol=1e-12)
    assert_allclose(-tuned.curve_.risk, search.cv_results_["mean_test_score"], rtol=1e-12)
    assert tuned.best_params_ == search.best_params_
    assert_allclose(
        [tuned.best_score_, tuned.score(x, y)], [search.best_score_, search.score(x, y)]
    )
    assert len(tuned.summary().to_frame()) == len(tuned.curve_)
    pyplot.close(tuned.plot())


@pytest.mark.parametrize(
    ("estimator", "candidates", "y", "scoring", "risk_of"),
    [
        (Ridge(), ALPHAS, Y, MSE, np.negative),
        (LogisticRegression(), {"C": [0.001, 0.1]}, LABELS, "neg_log_loss", lambda s: -2 * s),
        (RidgeClassifier(), ALPHAS, LABELS, "accuracy", lambda score: 1 - score),
    ],
)
def test_the_default_risk_pools_weighted_rows(estimator, candidates, y, scoring, risk_of):
    splits, weights = folds(63, 4), np.random.default_rng(0).uniform(0.2, 3, 63)
    tuned = tk.Tuned(estimator, candidates, risk=splits).fit(X, y, sample_weight=weights)
    search = GridSearchCV(estimator, candidates, scoring=scoring, cv=splits)
    expected = risk_of(fold_scores(search.fit(X, y, sample_weight=weights)))
    assert_allclose(tuned.curve_.folds, expected, rtol=1e-9)
    totals = [weights[test].sum() for _, test in splits]
    assert_allclose(tuned.curve_.risk, np.average(expected, axis=1, weights=totals))
    assert is_classifier(tuned) == hasattr(tuned, "classes_") == is_classifier(estimator)
    assert hasattr(tuned, "predict_proba") == hasattr(estimator, "predict_proba")


def test_a_group_splitter_makes_the_folds_that_it_does_in_scikit_learn():
    groups = np.array(list("zbyaxcwdv"))[np.arange(63) % 9]
    tuned = tk.Tuned(Ridge(), ALPHAS, scoring=MSE, risk=GroupKFold(4)).fit(X, Y, groups=groups)
    search = GridSearchCV(Ridge(), ALPHAS, scoring=MSE, cv=GroupKFold(4)).fit(X, Y, groups=groups)
    assert_allclose(-tuned.curve_.folds, fold_scores(search))


class Leak(RegressorMixin, BaseEstimator):
    """Predicts 1 for a row whose one value it has trained on, or with ``order`` gone past."""

    def __init__(self, order=False):
        self.order = order

    def fit(self, x, y):
        self.seen_ = x[:, 0]
        return self

    def predict(self, x):
        return 1.0 * (x[:, 0] <= self.seen_.max() if self.order else np.isin(x[:, 0], self.seen_))


@pytest.mark.parametrize("structure", ["groups", "time"])
def test_splits_respect_groups_and_time(structure):
    values, tuned = np.arange(60) % 12, tk.Tuned(Leak(), [{"order": structure == "time"}])
    assert tuned.fit(values[:, None], np.zeros(60)).risk_ > 0.9
    assert tuned.fit(values[:, None], np.zeros(60), **{structure: values}).risk_ == 0


def test_groups_reach_an_inner_estimator_that_takes_them():
    pipeline = make_pipeline(StandardScaler(), tk.LinearRegressor())
    tuned = tk.Tuned(pipeline, {"linearregressor__rule": ["1se", "min"]}, risk=2)
    tuned.fit(X, Y, groups=np.arange(63) % 9)
    assert "by group" in str(tuned.best_estimator_[-1].summary())


@pytest.mark.parametrize("risk", [3, KFold(3)])
def test_a_zero_weight_deletes_its_row(risk):
    pipeline, weights = make_pipeline(StandardScaler(), Ridge()), np.arange(63) // 13
    tuned = tk.Tuned(pipeline, {"ridge__alpha": [100, 1]}, risk=risk)
    risks, predictions = tuned.fit(X, Y, weights).curve_.risk, tuned.predict(X)
    assert_allclose(tuned.fit(X[13:], Y[13:], weights[13:]).curve_.risk, risks)
    assert_allclose(tuned.predict(X), predictions)
    assert_allclose(
        tuned.fit(X[13:], Y[13:], ridge__sample_weight=weights[13:]).predict(X), predictions
    )
    with config_context(enable_metadata_routing=True):
        pipeline[0].set_fit_request(sample_weight=False)
        pipeline[1].set_fit_request(sample_weight=True)
        assert_allclose(tuned.fit(X, Y, weights).curve_.risk, risks)


def test_the_one_standard_error_rule_takes_the_first_that_is_near_enough():
    candidates = {"n_neighbors": [40, 25, 15, 10, 7, 5, 3, 1]}
    tuned = tk.Tuned(KNeighborsRegressor(), candidates, rule="1se").fit(X, Y)
    curve, best = tuned.curve_, tuned.curve_.risk.argmin()
    assert tuned.best_index_ == np.argmax(curve.risk <= curve.risk[best] + curve.se[best]) < best
    assert tuned.best_estimator_.n_neighbors == curve.knob.n_neighbors[tuned.best_index_]


def test_leave_one_out_is_exact():
    residuals = [
        Ridge().fit(np.delete(X, i, 0), np.delete(Y, i)).predict(X[[i]]) - Y[i] for i in range(63)
    ]
    assert_allclose(
        tk.Tuned(Ridge(), [{}], risk="loo").fit(X, Y).risk_, np.mean(np.square(residuals))
    )


def test_text_and_frames_arrive_untouched():
    words = [f"it was {label}" for label in LABELS]
    text = make_pipeline(CountVectorizer(), MultinomialNB())
    assert_array_equal(
        tk.Tuned(text, {"multinomialnb__alpha": [9, 1]}).fit(words, LABELS).predict(words), LABELS
    )
    frame = pd.DataFrame({"level": pd.Categorical(LABELS), "note": words})
    encode = make_column_transformer((OneHotEncoder(), ["level"]))
    tuned = tk.Tuned(make_pipeline(encode, Ridge()), {"ridge__alpha": [99, 1]}, risk=3).fit(
        frame, Y
    )
    assert list(tuned.feature_names_in_) == ["level", "note"] and tuned.score(frame, Y) > 0.6


def test_steps_that_candidates_share_are_fitted_once_a_split():
    calls = []
    first = FunctionTransformer(lambda x: calls.append(len(x)) or x)
    tk.Tuned(make_pipeline(first, Ridge()), {"ridge__alpha": range(1, 9)}, risk=3).fit(X, Y)
    assert calls == [42, 21] * 3 + [63]


def test_a_class_that_a_fold_lacks_costs_a_finite_risk():
    labels = np.where(np.arange(63) == 5, "alone", LABELS)
    tuned = tk.Tuned(LogisticRegression(), {"C": [0.01, 0.1]}, risk=3).fit(X, labels)
    assert np.isfinite(tuned.curve_.risk).all() and tuned.predict_proba(X).shape == (63, 4)


def test_a_list_may_name_different_parameters():
    candidates = [{"max_depth": 1}, {"max_depth": 3, "criterion": "absolute_error"}, {}]
    tuned = tk.Tuned(DecisionTreeRegressor(random_state=0), candidates, risk=3).fit(X, Y)
    assert tuned.curve_.knob.tolist() == [
        (1, "squared_error"),
        (3, "absolute_error"),
        (None, "squared_error"),
    ]
    assert "3-fold" in str(tuned.summary())
    pyplot.close(tuned.plot())


def test_workers_of_any_backend_give_the_same_curve():
    distributed = pytest.importorskip("distributed")
    tuned = tk.Tuned(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [99, 9, 1]}, risk=3)
    expected = tuned.fit(X, Y).curve_.folds
    with joblib.parallel_config(backend="threading"):
        assert_array_equal(tuned.set_params(n_jobs=8).fit(X, Y).curve_.folds, expected)
    cluster = {
        "processes": False,
        "dashboard_address": None,
        "host": "127.0.0.1",
        "protocol": "tcp",
    }
    with distributed.Client(**cluster), joblib.parallel_config(backend="dask"):
        assert_array_equal(tuned.set_params(n_jobs=-1).fit(X, Y).curve_.folds, expected)


def test_a_failing_candidate_is_ruled_out_and_all_failing_is_an_error():
    with pytest.warns(FitFailedWarning, match="n_neighbors': 500"):
        tuned = tk.Tuned(KNeighborsRegressor(), {"n_neighbors": [500, 5]}, risk=3).fit(X, Y)
    assert tuned.best_index_ == 1 and tuned.curve_.risk[0] == np.inf
    with pytest.raises(ValueError, match="n_neighbors"):
        tk.Tuned(KNeighborsRegressor(), {"n_neighbors": [500]}).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": {"alpha": 1}}, "dict of lists"),
        ({"candidates": {"solver": "svd"}}, "dict of lists"),
        ({"candidates": []}, "dict of lists"),
        ({"candidates": {"alfa": [1]}}, "Invalid parameter 'alfa'"),
        ({"candidates": {"alpha": range(1000), "tol": range(1000)}}, "the limit is"),
        ({"risk": "gcv"}, "Use risk=10"),
        ({"risk": 0.2, "rule": "1se"}, "needs a standard error"),
        ({"scoring": ["r2", MSE]}, "one scorer"),
        ({"scoring": lambda *_: np.nan}, "not a number"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(tk.InputError, match=message):
        tk.Tuned(Ridge(), **{"candidates": ALPHAS} | options).fit(X, Y)
