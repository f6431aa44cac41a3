"""Streamed fits under smooth losses equal fits to all rows at once."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from streams import FOLDS, in_chunks, mixed

import tikhon as tk
from tikhon.cli import streamed
from tikhon.data.table import as_table
from tikhon.errors import InputError
from tikhon.fitting import Dataset
from tikhon.inference.coefficient_tables import CoefficientTables
from tikhon.inference.unshrinking import ASKED
from tikhon.io.tables import delimited, parquet
from tikhon.risk.hashed import PERIOD_ROWS, periods
from tikhon.streaming import survey
from tikhon.streaming.assessment import assess_summed

ROWS = 6000
X = mixed(ROWS)[0][["a", "b", "c", "d", "city"]]
LINK = 0.7 * (np.sin(3 * X.a) + X.b.fillna(5) - 5 + (X.city == "Oslo")).to_numpy(float)
RARE_LEVEL = (X.city == "Bern").to_numpy(float)
OFFSET, TRIALS = np.cos(np.arange(ROWS)), np.arange(ROWS) % 6


@dataclass(frozen=True)
class LogCosh(tk.losses.Loss):
    def deviance(self, y, link):
        return 2 * (np.logaddexp(link - y, y - link) - np.log(2))

    def derivatives(self, y, link):
        slope = np.tanh(link - y)
        return slope, 1 - slope**2


def events(link, seed=0):
    return np.where(np.random.default_rng(seed).logistic(size=ROWS) < link, "yes", "no")


def case(name):
    """An estimator, a target and other columns."""
    rng, regressor = np.random.default_rng(0), tk.LinearRegressor
    claims = rng.poisson(np.exp(LINK / 2 - 1))
    counted = rng.poisson(np.exp(LINK + OFFSET)) * 1.0
    return {
        "lasso": (tk.LinearClassifier(penalty="lasso"), events(LINK), {}),
        "weights": (tk.LinearClassifier(), events(LINK), {"weights": TRIALS}),
        "poisson": (regressor(loss="poisson", penalty="elastic-net"), counted, {"offset": OFFSET}),
        "gamma": (regressor(loss="gamma"), rng.gamma(2, np.exp(LINK - 6 * RARE_LEVEL)), {}),
        "tweedie": (regressor(loss="tweedie"), rng.gamma(claims, np.exp(LINK / 2)), {}),
        "trials": (
            regressor(loss="binomial"),
            rng.binomial(TRIALS, 1 / (1 + np.exp(-LINK))),
            {"trials": TRIALS},
        ),
        "offset": (regressor(), LINK + OFFSET + rng.normal(size=ROWS), {"offset": OFFSET}),
        "own loss": (regressor(loss=LogCosh()), LINK + 9 * RARE_LEVEL + rng.normal(size=ROWS), {}),
        "additive classes": (tk.AdditiveClassifier(), events(LINK), {}),
        "additive counts": (tk.AdditiveRegressor(loss="poisson"), counted, {"offset": OFFSET}),
    }[name]


@pytest.fixture(autouse=True, scope="module")
def few_drawn():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(survey, "DRAWN_ROWS", 1000)
        yield


def both(estimator, y, x=X, **columns):
    estimator = clone(estimator).set_params(risk=FOLDS)
    sums, passes = in_chunks(estimator, x, y, 2500, **columns)
    return sums.fit()[0], estimator.recipe().fit(Dataset(as_table(x), y, **columns)), len(passes)


def links(fitted):
    return fitted.model.predict(fitted.encoder.encode(as_table(X)))


LINEAR = ["lasso", "weights", "poisson", "gamma", "tweedie", "trials", "offset", "own loss"]


@pytest.mark.parametrize("name", LINEAR)
def test_a_given_alpha_gives_the_fit_in_memory(name):
    estimator, y, columns = case(name)
    found, expected, _ = both(estimator.set_params(alpha=0.002), y, **columns)
    assert_allclose(links(found), links(expected), atol=3e-3)
    assert np.median(np.abs(links(found) - links(expected))) < 1e-4
    assert found.dof == pytest.approx(expected.dof, rel=0.01)
    assert found.rows == expected.rows


@pytest.mark.parametrize("name", [*LINEAR[:3], "tweedie", "additive classes", "additive counts"])
def test_tuning_gives_the_risk_and_bands_of_all_rows(name):
    estimator, y, columns = case(name)
    found, expected, passes = both(estimator, y, **columns)
    mine, other = found.choice, expected.choice
    se = other.curve.se[other.index]
    assert passes <= 6
    assert mine.risk == pytest.approx(other.risk, abs=se / 20)
    assert mine.curve.se[mine.index] == pytest.approx(se, rel=0.03)
    assert np.median(np.abs(links(found) - links(expected))) < 0.01
    # The far end of a path is traced on drawn rows.
    along = np.interp(*(-np.log(one.curve.knob.alpha) for one in (mine, other)), other.curve.risk)
    assert np.median(np.abs(mine.curve.risk / along - 1)) < 2e-3
    assert_allclose(mine.curve.risk, along, rtol=0.1)
    x = found.encoder.encode(as_table(X))
    if (variance := expected.model.variance(x)) is not None:
        assert np.median(found.model.variance(x) / variance) == pytest.approx(1, abs=0.05)


def uneven(name):
    """A table whose folds' fits are more than a Newton step apart, its counts and other columns."""
    rng, x, columns = np.random.default_rng(0), X[["a", "c"]], {}
    if name == "rare levels":
        codes = np.minimum(rng.zipf(1.5, ROWS), 40)
        x, link = x.assign(shop=[f"s{k}" for k in codes]), rng.normal(size=41)[codes] - 2
    elif name == "few groups":
        codes = columns["groups"] = rng.integers(0, 12, ROWS)
        x, link = x.assign(shop=[f"s{k}" for k in codes]), rng.normal(size=12)[codes]
    elif name == "drift":
        time = columns["time"] = np.arange(ROWS) / ROWS
        x, link = x.assign(t=time), 4 * time**2
    else:
        link = rng.normal(0, 0.45, ROWS)
        x = x.assign(size=np.exp(link / 0.3))
    return x, rng.poisson(np.exp(X.a.to_numpy() + link)), columns


@pytest.mark.parametrize("name", ["rare levels", "few groups", "drift", "long tail"])
def test_folds_whose_fits_differ_are_refitted(name, monkeypatch):
    monkeypatch.setattr(survey, "DRAWN_ROWS", PERIOD_ROWS)
    x, y, columns = uneven(name)
    estimator = tk.LinearRegressor(np.logspace(1, -6, 8), loss="poisson")
    found, expected, passes = both(estimator, y, x, **columns)
    assert passes < 15
    assert found.choice.risk == pytest.approx(expected.choice.risk, rel=3e-4)
    assert_allclose(*(one.link(as_table(x)) for one in (found, expected)), atol=0.01)


def test_one_far_row_that_is_not_drawn_decides_the_choice():
    rng = np.random.default_rng(0)
    x = X[["a"]].assign(balance=rng.pareto(0.8, ROWS))
    y = rng.poisson(np.exp(x.a + 0.3 * np.log1p(x.balance)))
    found, expected, _ = both(tk.LinearRegressor(np.logspace(3, -3, 7), loss="poisson"), y, x)
    assert found.choice.knob == expected.choice.knob
    assert found.choice.risk == pytest.approx(expected.choice.risk, rel=1e-3)


def test_a_drifting_table_is_assessed_against_each_periods_own_constant():
    x, y, columns = uneven("drift")
    sums = in_chunks(tk.LinearRegressor(0, loss="poisson", risk=FOLDS), x, y, 2500, **columns)[0]
    cells, loss = periods(columns["time"], sums.rows.dealer.cuts), sums.rows.loss
    expected = [loss.risk(y[cells == k], np.log(y[cells < k].mean())).mean() for k in (3, 4, 5)]
    assert_allclose(assess_summed(sums).baseline_folds, expected, rtol=1e-6)


def test_a_rare_levels_estimate_keeps_none_of_its_shrinkage():
    x, y, _ = uneven("rare levels")
    fits = both(tk.LinearRegressor(loss="poisson"), y, x)[:2]
    tables = (CoefficientTables(one, one.inference.learned(ASKED), 0.95, "model") for one in fits)
    found, expected = (one.coefficients().to_frame() for one in tables)
    finite = expected.se.notna()
    assert_allclose(found.estimate[finite], expected.estimate[finite], atol=0.01)
    assert_allclose(found.se[finite], expected.se[finite], rtol=0.02)


@pytest.mark.parametrize("name", ["weights", "gamma"])
def test_standard_errors_are_those_of_all_rows(name):
    estimator, y, _ = case(name)
    found, expected, _ = both(estimator.set_params(alpha=0), y, X[["a", "c", "d"]])
    assert_allclose(found.model.standard_errors(), expected.model.standard_errors(), rtol=0.1)


def test_an_additive_models_intervals_keep_its_curves_smooth():
    """Curves without a penalty would widen the other terms' errors."""
    estimator, y, columns = case("additive counts")
    fits = both(estimator, y, **columns)[:2]
    tables = (CoefficientTables(one, one.inference.learned(ASKED), 0.95, "model") for one in fits)
    found, expected = (one.coefficients().to_frame() for one in tables)
    known = found.se.notna()
    assert known.sum() >= 4
    assert_allclose(found.se[known], expected.se[known], rtol=0.03)


def test_coefficients_rest_on_all_rows_or_are_refused():
    x, y = X[["a", "c", "d"]], events(3 * X.a.to_numpy())
    found, expected, _ = both(tk.LinearClassifier(), y, x)
    mine, other = (one.inference.learned(ASKED) for one in (found, expected))
    assert_allclose(mine.tests["statistic"], other.tests["statistic"], rtol=0.2)
    far = both(tk.LinearClassifier(alpha=1), y, x)[0]
    assert "alpha=0" in far.inference.learned(ASKED).obstacle


def test_a_class_too_rare_to_be_drawn_in_a_table_sorted_by_it(monkeypatch):
    monkeypatch.setattr(survey, "DRAWN_ROWS", 300)
    y = events(3 * LINK - 10)
    x, y = X.iloc[np.argsort(y, kind="stable")], np.sort(y)
    estimator = tk.LinearClassifier(alpha=1e-3, risk=FOLDS)
    sums = in_chunks(estimator, x, y, 2500)[0]
    assert sums.drawn.sample.y.sum() < 3 < np.sum(y == "yes") == sums.rows.enriched.sample.y.sum()
    assert_allclose(links(sums.fit()[0]), links(estimator.fit(x, y).fitted_), atol=0.02)
    found = assess_summed(sums)
    expected = tk.assess(estimator, x, y, cv=PredefinedSplit(FOLDS.cells(np.arange(ROWS), 0)))
    assert found.risk == pytest.approx(expected.risk, abs=expected.se / 10)
    assert found.se == pytest.approx(expected.se, rel=0.1)
    assert found.metrics["auc"] == pytest.approx(expected.metrics["auc"], abs=0.03)


def test_assessment_equals_nested_cross_validation():
    estimator, y, columns = case("poisson")
    estimator.set_params(alpha=[0.1, 0.01, 0.001])
    splits = PredefinedSplit(FOLDS.cells(np.arange(ROWS), 0))
    found = assess_summed(in_chunks(estimator.set_params(risk=FOLDS), X, y, 2500, **columns)[0])
    expected = tk.assess(estimator.set_params(risk=splits), X, y, cv=splits, **columns)
    assert_allclose(found.folds, expected.folds, rtol=1e-3)
    assert_allclose(found.baseline_folds, expected.baseline_folds, rtol=1e-5)
    assert found.se == pytest.approx(expected.se, rel=0.2)


@settings(max_examples=4)
@given(st.integers(0, 1000), st.integers(700, ROWS), st.floats(1e-6, 1e6))
def test_counts_repeat_rows_whatever_the_chunks_and_the_weights_units(seed, size, unit):
    y, counts = events(LINK, seed), np.random.default_rng(seed).integers(0, 3, ROWS)
    estimator, rows = tk.LinearClassifier(alpha=0.01), np.repeat(np.arange(ROWS), counts)
    found = in_chunks(estimator, X, y, size, counts=counts, weights=np.full(ROWS, unit))[0].chosen
    expected = in_chunks(estimator, X.iloc[rows], y[rows], ROWS)[0].chosen
    assert_allclose(found.selected.model.coef, expected.selected.model.coef, rtol=1e-6)
    assert found.selected.choice.risk == pytest.approx(expected.selected.choice.risk)


@pytest.mark.parametrize("fault", ["gross", "vast", "vast classes", "precise"])
def test_rows_that_would_decide_the_fit_are_treated_as_in_memory(fault):
    rng, estimator, columns = np.random.default_rng(0), tk.LinearRegressor(), {}
    weights = np.where(np.arange(ROWS) % 2100 == 7, 1e6, np.where(np.arange(ROWS) % 20, 1, 100))
    if fault == "gross":
        estimator, y = tk.LinearRegressor(loss="poisson"), rng.poisson(np.exp(LINK))
        y[700] = 54321
    elif fault == "vast classes":
        # The automatic ladder starts from the drawn rows, and so has other rungs.
        estimator = tk.LinearClassifier(np.logspace(1, -4, 6))
        y, columns = events(LINK), {"weights": weights}
    else:
        y = X.a.to_numpy() + rng.normal(size=ROWS) / weights ** (0.5 * (fault == "precise"))
        columns = {"weights": weights}
    found, expected, _ = both(estimator, y, **columns)
    se = expected.choice.curve.se[expected.choice.index]
    assert found.choice.cautions == expected.choice.cautions
    assert len(found.choice.cautions) == (fault != "precise")
    assert found.choice.risk == pytest.approx(expected.choice.risk, abs=se / 20)
    assert np.median(np.abs(links(found) - links(expected))) < 0.01


def test_a_table_that_is_all_drawn_is_fitted_from_its_rows():
    estimator, y, columns = case("trials")
    x, y, trials = X[:800], y[:800], columns["trials"][:800]
    sums, passes = in_chunks(estimator, x, y, trials=trials)
    assert len(passes) == 1
    assert_allclose(links(sums.best_fit()), links(estimator.fit(x, y, trials=trials).fitted_))


@pytest.mark.parametrize(
    ("estimator", "y", "columns", "message"),
    [
        (tk.LinearRegressor(loss="gamma"), np.arange(ROWS)[::-1], {}, "positive targets"),
        (tk.LinearClassifier(), TRIALS == 0, {"weights": TRIALS}, "only one class"),
        (tk.LinearRegressor(loss="poisson"), TRIALS, {"offset": np.arange(ROWS)}, "no logarithm"),
        (tk.LinearRegressor(), LINK, {"counts": TRIALS * 10**6}, "in memory"),
    ],
)
def test_refusals(estimator, y, columns, message):
    with pytest.raises(InputError, match=message):
        in_chunks(estimator, X, y, 2500, **columns)


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 12_000)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 20_000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100_000)
    monkeypatch.chdir(tmp_path)
    return X.assign(y=events(2 * LINK)).sort_values("y", ascending=False, ignore_index=True)


def fit(*arguments):
    outcome = tikhon("fit", *arguments, "--target=y", "--risk=5", "--json", "--out=out")
    assert outcome.status == 0, outcome.err
    record = json.loads(outcome.out)
    assert any(note.startswith("Streamed 6,000 rows") for note in record["notes"])
    assert not [note for note in record["notes"] if note.startswith("Warning")]
    return record


def test_command_line_streams_sorted_classes(frame):
    frame.to_csv("rows.csv", index=False)
    record = fit("rows.csv", "--model=lasso", "--stream", "--costs=no=3")
    expected = tk.LinearClassifier(penalty="lasso", risk=FOLDS, costs={"no": 3})
    expected.fit(x := frame[list(X)], frame.y)
    assert record["risk"] == pytest.approx(expected.risk_, rel=1e-3)
    assert np.mean(tk.load("out/model.tikhon").predict(x) == expected.predict(x)) > 0.99


def test_a_table_too_large_for_memory_gets_a_model_that_streams(frame, monkeypatch):
    pd.DataFrame(X.assign(y=case("poisson")[1], time=OFFSET)).to_parquet("rows.parquet")
    monkeypatch.setattr(streamed, "_COPIES", 1e12)
    record = fit("rows.parquet", "--loss=poisson", "--offset=time")
    assert record["model"] == "additive"
    assert record["test_risk"] < record["baseline_risk"] / 2
    assert "GB of memory" in refusal("fit", "rows.parquet", "--target=city")
