"""Python says what the command line says: once, and naming the column."""

import warnings

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tikhon as tk
from tikhon import fitting
from tikhon.data.table import as_table
from tikhon.inference.drift import Tally


def said(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments, **options)
    return [str(one.message) for one in caught if one.category is tk.DataWarning]


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "weight": rng.normal(75, 10, rows),
            "income": rng.lognormal(10, 1, rows),
            "score": np.where(rng.random(rows) < 0.4, np.nan, rng.random(rows)),
            "town": rng.choice(["Ayr", "Bath", "Cork"], rows),
            "street": [f"s{k}" for k in rng.zipf(1.5, rows)],
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 999, rows), "D"),
        }
    )
    return x, x.weight / 10 + (x.town == "Ayr") + rng.normal(size=rows)


X, Y = people(400)
FRESH = people(2000, seed=1)[0]


@pytest.fixture(scope="module")
def model():
    return tk.LinearRegressor().fit(X, Y)


def test_ignored_columns_are_named_once_at_the_callers_line():
    x = X.assign(empty=np.nan, name=[f"person {k}" for k in range(len(X))])
    with pytest.warns(tk.DataWarning) as caught:
        tk.LinearRegressor().fit(x, Y)
    assert [str(one.message).split(":")[0] for one in caught] == [
        "Ignored 'empty'",
        "Ignored 'name'",
    ]
    assert {one.filename for one in caught} == {__file__}
    assert said(tk.LinearRegressor().fit, X, Y) == []


def test_many_ignored_columns_share_a_short_warning():
    x = np.column_stack([X.weight, np.full((len(X), 300), np.nan)])
    [sentence] = said(tk.LinearRegressor().fit, x, Y)
    assert "'x1'" in sentence and "290 more" in sentence and len(sentence) < 200


def test_the_encoders_cautions_are_passed_on(monkeypatch):
    monkeypatch.setattr(fitting, "check_target", lambda *_: ["Look at 'town'."])
    assert said(tk.LinearRegressor().fit, X, Y) == ["Look at 'town'."]


CHANGES = {
    "all missing": ("weight", lambda x: np.nan, "is missing"),
    "all None": ("weight", lambda x: None, "is missing"),
    "often missing": ("weight", lambda x: x.weight.where(x.index % 2 == 0), "is missing"),
    "more missing": ("score", lambda x: np.nan, "is missing"),
    "no levels": ("town", lambda x: None, "is missing"),
    "no dates": ("joined", lambda x: pd.NaT, "is missing"),
    "new levels": ("town", lambda x: x.town + "shire", "never saw"),
    "mostly new": ("town", lambda x: x.town.replace({"Ayr": "A", "Bath": "B"}), "never saw"),
    "codes for levels": ("town", lambda x: x.index % 3, "never saw"),
    "pounds": ("weight", lambda x: x.weight * 2.2, "training range"),
    "thousands": ("income", lambda x: x.income / 1000, "training range"),
    "earlier": ("joined", lambda x: x.joined - pd.Timedelta(days=9000), "earlier"),
}


@pytest.mark.parametrize("rows", [40, 2000])
@pytest.mark.parametrize("change", CHANGES)
def test_drift_is_named(model, change, rows):
    column, changed, words = CHANGES[change]
    [sentence] = said(model.predict, FRESH[:rows].assign(**{column: changed}))
    assert sentence.startswith(f"Column {column!r}") and words in sentence


def test_every_method_tells_of_drift_once():
    x, y = X[["weight"]], Y
    gone = x.assign(weight=np.nan)
    classes = tk.LinearClassifier().fit(x, y > 8)
    additive, spline = tk.AdditiveRegressor().fit(x, y), tk.SplineRegressor().fit(x, y)
    methods = [classes.predict, classes.predict_proba, classes.decision_function]
    methods += [additive.predict_interval, additive.contributions, spline.derivative]
    assert [len(said(method, gone)) for method in methods] == [1] * len(methods)
    assert len(said(additive.score, gone, y)) == 1
    assert said(additive.outside, gone) == []


def test_fresh_rows_and_single_rows_are_quiet(model):
    for size in (1, 2, 5, 30, 2000):
        for start in range(0, min(60 * size, len(FRESH)), size):
            assert said(model.predict, FRESH[start : start + size]) == []
    assert said(model.predict, FRESH[:1].assign(weight=np.nan, town="Derry")) == []


@pytest.mark.parametrize("shape", [(5, 2), (12, 3), (30, 2000), (300, 10)])
def test_small_wide_and_heavy_tailed_tables_are_quiet(shape):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, fresh = rng.standard_t(2, shape), rng.standard_t(2, (500, shape[1]))
        fitted = tk.LinearRegressor(1).fit(x, rng.normal(size=len(x)))
        assert said(fitted.predict, fresh) == []


def test_rounding_to_single_precision_is_no_drift():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.choice([0.1, 0.3], 300), rng.normal(size=300)])
    assert (
        said(tk.LinearRegressor().fit(x, rng.normal(size=300)).predict, x.astype(np.float32)) == []
    )


def test_counted_rows_with_gaps_are_quiet():
    x = X[["weight", "score"]]
    fitted = tk.LinearRegressor(1).fit(x, Y, counts=np.full(len(x), 10_000))
    assert said(fitted.predict, x) == []


def test_later_times_are_no_drift(model, tmp_path):
    assert said(model.predict, FRESH.assign(joined=FRESH.joined + pd.Timedelta(days=9000))) == []
    x = X[["weight"]].assign(step=np.arange(400), year=2000 + np.arange(400) // 40)
    soon = FRESH[["weight"]][:100].assign(step=np.arange(400, 500), year=2010)
    distant = soon.assign(step=soon.step * 1000)
    in_order = tk.LinearRegressor().fit(x, Y)
    assert said(in_order.predict, soon) == []
    assert len(said(in_order.predict, distant)) == 1
    mixed = x.sample(frac=1, random_state=0)
    tk.save(tk.LinearRegressor().fit(mixed, Y[mixed.index], time=mixed.step), tmp_path / "m")
    assert said(tk.load(tmp_path / "m").predict, distant) == []


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_large_arrays_are_glanced_at_and_then_counted(form):
    rng = np.random.default_rng(0)
    x, fresh = rng.random((500, 40)), rng.random((25_600, 40))
    fitted = tk.LinearRegressor().fit(form(x), x[:, 0] + rng.normal(size=500))
    assert said(fitted.predict, form(fresh)) == []
    fresh[1::2, 7] += 10
    [sentence] = said(fitted.predict, form(fresh))
    assert "'x7'" in sentence and "of 25,600 rows" in sentence
    assert len(said(fitted.predict, form(fresh + 5))) == 11


def test_inner_fits_do_not_repeat_it():
    x = X[["weight", "town"]].assign(empty=np.nan, batch=np.repeat(list("abcde"), 80))
    pipeline = make_pipeline(FunctionTransformer(), tk.LinearRegressor())
    for estimator in (tk.LinearRegressor(), pipeline):
        assert said(tk.assess, estimator, x, Y, groups=x.batch) == []
        assert said(tk.learning_curve, estimator, x, Y) == []
        with parallel_config(backend="threading"):
            assert said(tk.assess, estimator, x, Y, groups=x.batch, n_jobs=2) == []
        test = {"X_test": x.assign(weight=np.nan), "y_test": Y}
        assert len(said(tk.assess, estimator, x, Y, **test)) == 2
    assert said(tk.bias_variance, pipeline, x, Y, resamples=5) == []
    tuned = tk.Tuned(tk.LinearRegressor(), {"alpha": [1, 0.1]}, risk=5)
    assert len(said(tuned.fit, x, Y, groups=x.batch)) == 1
    assert said(tk.assess, tuned, x, Y) == []


def test_a_tally_is_the_same_however_the_rows_are_cut(model):
    x = FRESH.assign(weight=np.nan, town=FRESH.town.where(FRESH.index >= 3, "Derry"))
    table, found = as_table(x), []
    for size in (2000, 7):
        tally = Tally(model.fitted_)
        for start in range(0, len(x), size):
            part = table.take(slice(start, start + size))
            tally.add(part, model.fitted_.outside(part))
        found.append(list(tally.sentences()))
    drift, filled, unseen, outside = found[0]
    assert found[1] == found[0] and [drift] == said(model.predict, x)
    assert f"2,000 in 'weight', {x.score.isna().sum()} in 'score'." in filled
    assert "3 in 'town'" in unseen
    assert outside.startswith(f"{model.outside(x).sum():,} of 2,000 rows")
