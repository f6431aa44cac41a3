import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds, linear_data
from scipy import sparse
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import tikhon as tk
from tikhon.data.table import as_table
from tikhon.fitting import Dataset
from tikhon.studies.assessed import Assessment, Predicted
from tikhon.studies.assessment import assess_recipe
from tikhon.studies.metrics import auc, calibration_slope

X, Y = linear_data(90, 5)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, 90)
SPLITS = folds(90)


def labels(classes):
    noisy = Y + 2 * np.random.default_rng(2).normal(size=len(Y))
    return np.array(list("abc"))[np.argsort(np.argsort(noisy)) * classes // len(Y)]


class Spy(RegressorMixin, BaseEstimator):
    """Predicts 1 for a row whose only column it has been trained on, or on anything larger."""

    def fit(self, X, y, groups=None, time=None):
        self.seen_, self.given_ = X[:, 0], groups is not None or time is not None
        self.ordered_ = time is not None
        return self

    def predict(self, X):
        assert self.given_
        return 1.0 * (
            X[:, 0] <= self.seen_.max() if self.ordered_ else np.isin(X[:, 0], self.seen_)
        )


@pytest.mark.parametrize("estimator", [tk.LinearRegressor(), Ridge(30)])
def test_equals_a_plain_loop(estimator):
    predicted, baseline = np.empty(90), np.empty(90)
    for train, test in SPLITS:
        model = clone(estimator).fit(X[train], Y[train], sample_weight=WEIGHTS[train])
        predicted[test] = model.predict(X[test])
        baseline[test] = np.average(Y[train], weights=WEIGHTS[train])
    result = tk.assess(estimator, X, Y, cv=SPLITS, sample_weight=WEIGHTS)
    errors = (predicted - Y) ** 2
    each = np.array([np.average(errors[test], weights=WEIGHTS[test]) for _, test in SPLITS])
    totals = [WEIGHTS[test].sum() for _, test in SPLITS]
    assert_allclose(result.predictions, predicted)
    assert_allclose(result.folds, each)
    assert_allclose(result.risk, np.average(errors, weights=WEIGHTS))
    by_folds = np.average((each - result.risk) ** 2, weights=totals) / 4
    by_rows = np.sum((WEIGHTS * (errors - result.risk)) ** 2) / WEIGHTS.sum() ** 2 * 90 / 89
    assert_allclose(result.se**2, max(by_folds, by_rows))
    assert_allclose(result.baseline_risk, np.average((baseline - Y) ** 2, weights=WEIGHTS))
    assert_allclose(result.metrics["rmse"] ** 2, result.risk)
    assert_allclose(result.metrics["bias"], np.average(predicted - Y, weights=WEIGHTS))
    assert result.beats_baseline
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize("classes", [2, 3])
def test_class_metrics_match_scikit_learn(classes):
    y, model = labels(classes), make_pipeline(StandardScaler(), LogisticRegression())
    result = tk.assess(model, X, y, cv=SPLITS)
    chances = cross_val_predict(model, X, y, cv=SPLITS, method="predict_proba")
    assert_allclose(result.probabilities, chances)
    assert_allclose(result.risk, 2 * metrics.log_loss(y, chances))
    assert_allclose(result.metrics["accuracy"], np.mean(result.predictions == y))
    scores = chances[:, 1] if classes == 2 else chances
    brier = metrics.brier_score_loss(y == "b", scores) if classes == 2 else None
    brier = brier or np.sum((chances - (y[:, None] == result.classes)) ** 2) / 90
    assert_allclose(result.metrics["brier"], brier)
    train, test = SPLITS[0]
    once = tk.assess(model, X[train], y[train], X_test=X[test], y_test=y[test])
    area = metrics.roc_auc_score(y[test], scores[test], multi_class="ovr")
    assert_allclose(once.metrics["auc"], area)


@given(st.integers(0, 1000))
def test_auc_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    positive, scores = np.arange(30) % 3 == 0, rng.integers(0, 5, 30) * 1.0
    expected = metrics.roc_auc_score(positive, scores, sample_weight=WEIGHTS[:30])
    assert_allclose(auc(positive, scores, WEIGHTS[:30], np.zeros(30, int)), expected)
    assert_allclose(auc(positive, scores, WEIGHTS[:30], np.arange(30)), expected)


def test_calibration_slope():
    rng = np.random.default_rng(0)
    link = rng.normal(size=90)
    y = (rng.logistic(size=90) < 0.6 * link - 0.5).astype(int)
    chances = 1 / (1 + np.exp(np.column_stack([link, -link])))
    plain = LogisticRegression(C=1e12, tol=1e-10).fit(link[:, None], y, WEIGHTS)
    assert_allclose(calibration_slope(y, chances, WEIGHTS), plain.coef_.item(), rtol=1e-5)
    assert np.isnan(calibration_slope((link > 0) * 1, chances, WEIGHTS))
    logs = rng.normal(size=(20_000, 3))
    y = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
    bold = np.exp(2 * logs) / np.exp(2 * logs).sum(axis=1, keepdims=True)
    assert calibration_slope(y, bold, np.ones(len(y))) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    "estimator",
    [tk.LinearRegressor(), make_pipeline(SelectKBest(f_regression, k=3), LinearRegression())],
)
def test_no_skill_on_pure_noise(estimator):
    results = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        results.append(tk.assess(estimator, rng.normal(size=(50, 200)), rng.normal(size=50)))
    assert np.mean([result.skill for result in results]) < 0
    assert sum(result.verdict().startswith("No") for result in results) >= 19


def test_no_skill_on_random_labels():
    results = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(80, 5)), rng.random(80) < 0.3
        results.append(tk.assess(LogisticRegression(), x, y))
    assert np.mean([result.skill for result in results]) < 0
    assert np.mean([result.metrics["auc"] for result in results]) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("dummy", "y"), [(DummyRegressor(), Y), (DummyClassifier(), labels(3))])
def test_the_baseline_is_a_dummy(dummy, y):
    result = tk.assess(dummy, X, y, sample_weight=WEIGHTS)
    assert_allclose(result.folds, result.baseline_folds)
    assert result.verdict().startswith("No skill")


def test_a_test_set():
    (train, test), model = SPLITS[0], tk.LinearRegressor()
    result = tk.assess(model, X[train], Y[train], X_test=X[test], y_test=Y[test])
    errors = (clone(model).fit(X[train], Y[train]).predict(X[test]) - Y[test]) ** 2
    assert_allclose([result.risk, result.se], [errors.mean(), errors.std(ddof=1) / 18**0.5])
    assert_allclose(result.baseline_risk, np.mean((Y[test] - Y[train].mean()) ** 2))
    assert_array_equal(result.rows, np.arange(18))


def test_one_hold_out_counts_groups_and_not_their_rows():
    x, y, groups = np.repeat(X, 10, axis=0), np.repeat(Y, 10), np.repeat(np.arange(90), 10)
    train, test = SPLITS[0]
    split = [(np.isin(groups, train), np.isin(groups, test))]
    repeated = tk.assess(LinearRegression(), x, y, cv=split, groups=groups)
    assert_allclose(repeated.se, tk.assess(LinearRegression(), X, Y, cv=SPLITS[:1]).se)


@pytest.mark.parametrize("cv", [5, 0.3])
@pytest.mark.parametrize("argument", ["groups", "time"])
def test_groups_and_time_never_leak(argument, cv):
    codes = np.random.default_rng(0).permutation(90) // 3
    result = tk.assess(Spy(), codes[:, None] * 1.0, Y, cv=cv, **{argument: codes})
    assert not result.predictions.any()
    assert argument == "groups" or codes[result.rows].min() >= 15


def test_weights_and_groups_reach_a_search_over_a_pipeline():
    pipeline, groups = make_pipeline(StandardScaler(), Ridge()), np.arange(90) % 15
    search = GridSearchCV(pipeline, {"ridge__alpha": [1, 100]}, cv=GroupKFold(2))
    split = train, test = np.flatnonzero(groups < 10), np.flatnonzero(groups >= 10)
    result = tk.assess(search, X, Y, cv=[split], groups=groups, sample_weight=WEIGHTS)
    search.fit(X[train], Y[train], groups=groups[train], ridge__sample_weight=WEIGHTS[train])
    assert_allclose(result.predictions, search.predict(X[test]))


def test_a_zero_weight_is_a_deleted_row():
    kept = np.arange(90) % 4 > 0
    weighted = tk.assess(tk.LinearRegressor(), X, Y, sample_weight=kept * 7.0)
    deleted = tk.assess(tk.LinearRegressor(), X[kept], Y[kept])
    assert_allclose(weighted.folds, deleted.folds)
    assert_array_equal(weighted.rows, np.flatnonzero(kept))


@pytest.mark.parametrize("given_as", [list, iter, PredefinedSplit])
@pytest.mark.parametrize("wrapped", [False, True])
def test_fixed_inner_splits_follow_their_rows(given_as, wrapped):
    fold = np.arange(90) // 30
    risk = given_as(fold if given_as is PredefinedSplit else PredefinedSplit(fold).split())
    model = tk.LinearRegressor(risk=risk)
    result = tk.assess(make_pipeline(model) if wrapped else model, X, Y, cv=SPLITS[:2])
    for train, test in SPLITS[:2]:
        plain = tk.LinearRegressor(risk=PredefinedSplit(fold[train])).fit(X[train], Y[train])
        assert_allclose(result.predictions[np.isin(result.rows, test)], plain.predict(X[test]))


def test_counts_are_judged_by_deviance():
    y = np.random.default_rng(0).poisson(np.exp(Y / 4))
    model = make_pipeline(StandardScaler(), PoissonRegressor())
    result = tk.assess(model, X, y, cv=SPLITS, loss="poisson")
    predicted = cross_val_predict(model, X, y, cv=SPLITS)
    assert_allclose(result.risk, metrics.mean_poisson_deviance(y, predicted))


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_an_offset_enters_the_fit_and_the_baseline(wrap):
    offset, (train, test) = np.log(WEIGHTS), SPLITS[0]
    y = np.random.default_rng(0).poisson(WEIGHTS * np.exp(Y / 4))
    model = tk.AdditiveRegressor(loss="poisson")
    result = tk.assess(wrap(model), X, y, cv=SPLITS[:1], offset=offset)
    predicted = model.fit(X[train], y[train], offset=offset[train]).predict(X[test], offset[test])
    guess = WEIGHTS[test] * y[train].sum() / WEIGHTS[train].sum()
    expected = [metrics.mean_poisson_deviance(y[test], means) for means in (predicted, guess)]
    assert_allclose([result.risk, result.baseline_risk], expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_without_probabilities_the_risk_is_the_error_rate(classes):
    y, model = labels(classes), make_pipeline(StandardScaler(), SVC())
    result = tk.assess(model, X, y, cv=SPLITS)
    assert_allclose(result.risk, np.mean(cross_val_predict(model, X, y, cv=SPLITS) != y))
    assert result.probabilities is None
    assert result.metrics["auc"] > 0.6


@pytest.mark.parametrize("model", [LogisticRegression(max_iter=1000), SVC()])
def test_a_class_that_a_fold_lacks(model):
    y = labels(2)
    y[0] = "A"
    result = tk.assess(model, X, y)
    assert result.predictions[0] != "A"
    assert result.probabilities is None or result.probabilities[0, 0] == 0
    assert np.isfinite([result.risk, result.se, result.baseline_risk]).all()
    lone = tk.assess(model, X, np.arange(90) == 0)
    assert "only one class" in lone.notes[0]
    assert np.isfinite(lone.risk)


def test_a_level_that_a_fold_lacks():
    frame = pd.DataFrame({"x": X[:, 0], "size": ["big", *map(str, np.arange(89) % 2)]})
    frame["size"] = frame["size"].replace({"1": "small"}).where(frame.index < 6, "0")
    result = tk.assess(tk.LinearRegressor(), frame, Y, cv=[(np.arange(6, 90), np.arange(6))])
    assert np.isfinite(result.predictions).all()
    assert not result.notes


@pytest.mark.parametrize("rows", [2, 3, 4, 7])
def test_tiny_tables(rows):
    result = assess_recipe(tk.LinearRegressor().recipe(), Dataset(as_table(X[:rows]), Y[:rows]))
    assert len(result.folds) == min(rows, 5)
    assert np.isfinite([result.risk, result.se]).all()
    assert "held-out rows" in repr(result.summary())


def test_two_groups_and_a_constant_target():
    result = tk.assess(tk.LinearRegressor(), X, np.full(90, 0.1), groups=np.arange(90) % 2)
    assert len(result.folds) == 2
    assert result.verdict().startswith("No skill")


def test_many_targets_are_assessed_each():
    y = np.column_stack([Y, np.random.default_rng(3).normal(size=90)])
    for cv in (5, 0.3):
        both = tk.assess(tk.LinearRegressor(), X, y, cv=cv)
        one = tk.assess(tk.LinearRegressor(), X, Y, cv=cv)
        assert_allclose(
            [both.risk[0], both.se[0], both.skill_se[0]], [one.risk, one.se, one.skill_se], 1e-3
        )
        assert "1 of 2 targets" in repr(both.summary())


def test_how_often_columns_were_selected():
    frame = pd.DataFrame(X / X.std(axis=0), columns=list("abcde")).assign(flat=1.0)
    for model in (Lasso(0.3), make_pipeline(SelectKBest(k=2, score_func=_covariance), Ridge())):
        result = tk.assess(model, frame, Y)
        assert (result.selected["a"], result.selected["flat"]) == (1, 0)
        assert result.summary().to_frame("Selected columns")["column"][0] == "a"
    ours = tk.assess(tk.LinearRegressor(), frame, Y).selected
    assert ours == dict.fromkeys("abcde", 1) | {"flat": 0}
    assert tk.assess(KNeighborsRegressor(), frame, Y).selected == {}


def _covariance(x, y):
    return np.abs((y - y.mean()) @ x)


@pytest.mark.parametrize("model", [tk.LinearRegressor(), Ridge(tol=1e-10)])
@pytest.mark.parametrize("container", [np.ndarray.tolist, pd.DataFrame, sparse.coo_array])
def test_containers_give_the_same_answer(model, container):
    assert_allclose(tk.assess(model, container(X), list(Y)).risk, tk.assess(model, X, Y).risk, 1e-6)


def test_a_precomputed_kernel_is_cut_both_ways():
    x, y = X / X.std(axis=0), labels(2)
    given = tk.assess(SVC(kernel="precomputed"), x @ x.T, y)
    assert_array_equal(given.predictions, tk.assess(SVC(kernel="linear"), x, y).predictions)


def test_a_category_or_a_column_with_gaps_is_selected_as_one():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"kind": rng.choice(list("uvw"), 90), "gaps": X[:, 0], "idle": X[:, 4]})
    frame.loc[:29, "gaps"] = np.nan
    y = 5 * (frame["kind"] == "v") + 5 * frame["gaps"].isna() + 0.1 * rng.normal(size=90)
    result = tk.assess(tk.LinearRegressor(0.5, penalty="lasso"), frame, y)
    assert result.selected == {"kind": 1, "gaps": 1, "idle": 0}


def test_selection_in_a_model_without_coefficients():
    x = np.random.default_rng(0).uniform(size=(200, 2))
    frame = pd.DataFrame({"wave": x[:, 0], "idle": x[:, 1], "rare": np.arange(200) % 25 == 0})
    y = np.sin(6 * frame["wave"]) + frame["rare"] + 1e-3 * np.cos(np.arange(200))
    assert tk.assess(tk.AdditiveRegressor(), frame, y).selected == {"wave": 1, "idle": 0, "rare": 1}


def test_spreads_over_a_dask_cluster():
    from distributed import Client

    alone = tk.assess(tk.LinearRegressor(), X, Y)
    with Client(processes=False, n_workers=2, dashboard_address=None) as client:
        with joblib.parallel_config(backend="dask"):
            spread = tk.assess(tk.LinearRegressor(), X, Y)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_allclose(pickle.loads(pickle.dumps(spread)).predictions, alone.predictions)


def test_a_sample_of_the_held_out_rows_is_enough():
    x, y = linear_data(5000, 3)
    whole = tk.assess(tk.LinearRegressor(), x, y, cv=0.8)
    (fold,) = whole.outcomes
    thinned = fold._replace(predicted=Predicted(*(part[::4] for part in fold.predicted)))
    sampled = Assessment(whole.method, whole.loss, [thinned])
    assert (sampled.risk, sampled.metrics["rmse"]) == (whole.risk, whole.metrics["rmse"])
    assert sampled.se == pytest.approx(whole.se, rel=0.15)


@pytest.mark.parametrize(("rows", "count"), [(200, 5), (5000, 3), (20_000, 1)])
def test_a_recipe_takes_fewer_splits_on_more_rows(rows, count):
    x, y = linear_data(rows, 3)
    result = assess_recipe(tk.LinearRegressor().recipe(), Dataset(as_table(x), y))
    assert len(result.folds) == count
    assert abs(result.risk - 1) < 4 * result.se


def test_a_recipe_needs_neither_scikit_learn_nor_matplotlib():
    script = """
import sys, numpy as np
from tikhon.catalog import MODELS
from tikhon.data.table import as_table
from tikhon.fitting import Dataset, Recipe
from tikhon.studies.assessment import assess_recipe
x = np.random.default_rng(0).normal(size=(30, 2))
assess_recipe(Recipe(MODELS["ridge"].family()), Dataset(as_table(x), x[:, 0])).summary()
assert not {"sklearn", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (Ridge, {}, "not an estimator"),
        (Ridge(), {"cv": "loo"}, "number of folds"),
        (Ridge(), {"cv": [([0, 1], [1, 2])]}, "both its training and held-out rows. Use cv="),
        (Ridge(), {"X_test": X}, "both X_test and y_test"),
        (Ridge(), {"X_test": X, "y_test": Y[:5]}, "y_test needs"),
        (Ridge(), {"offset": Y, "loss": "poisson"}, "needs counts"),
        (KNeighborsRegressor(), {"sample_weight": WEIGHTS}, "can't be fitted with sample_weight"),
        (tk.LinearRegressor(rule="best"), {}, "no rule 'best'"),
        (tk.LinearRegressor(risk=[([0], [90])]), {}, "pairs of the 90 rows"),
    ],
)
def test_bad_input_is_explained(estimator, arguments, message):
    with pytest.raises(tk.InputError, match=message):
        tk.assess(estimator, X, Y, **arguments)


@pytest.mark.parametrize("classes", [False, True])
def test_copied_rows_are_held_out_together(classes):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 3)), rng.normal(size=100)
    x, y = np.tile(x, (2, 1)), np.tile((y > 0) * 1.0 if classes else y, 2)
    result = tk.assess(KNeighborsRegressor(1), x, y)
    assert result.skill < 0
    assert "100 rows are exact copies" in result.notes[0]


@pytest.mark.parametrize("chance", [0.5, 0.02])
@pytest.mark.parametrize("levels", [3, 12])
def test_rows_that_agree_by_chance_are_not_copies(chance, levels):
    rng = np.random.default_rng(0)
    x, y = rng.integers(levels, size=(400, 2)), (rng.random(400) < chance) * 1.0
    assert not tk.assess(DummyRegressor(), x, y).notes
