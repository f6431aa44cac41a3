"""Quantile fits against linear programs, quantreg, plain refits and known populations."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import reference
from commandline import people, refusal, tikhon
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, linear_data
from scipy import sparse, stats
from scipy.optimize import linprog, minimize
from sklearn.metrics import d2_pinball_score, mean_pinball_loss

import tikhon as tk
from tikhon.families.linear.family import Linear
from tikhon.losses import Quantile

LEVELS = [0.1, 0.5, 0.9]
both_families = pytest.mark.parametrize("kind", [tk.LinearRegressor, tk.AdditiveRegressor])


def pinball(y, predicted, level, weights=None):
    return mean_pinball_loss(y, predicted, alpha=level, sample_weight=weights)


def least_objective(x, y, level, alpha, weights):
    """The dual linear program of the lasso on unstandardized columns."""
    shares, (rows, columns) = weights / weights.sum(), x.shape
    limits = np.vstack([x.T, -x.T]), np.full(2 * columns, alpha)
    bounds = np.outer(shares, [level - 1, level])
    return -linprog(-y, *limits, np.ones((1, rows)), [0], bounds).fun


def growth(rows, seed):
    """Ages, weights that are skewed and fan out, and their true distribution."""
    age = np.random.default_rng(seed).uniform(0, 1, rows)
    median = 3 + 20 * np.sqrt(age) + 30 / (1 + np.exp(8 - 12 * age))
    truth = stats.lognorm(0.5, loc=0.88 * median, scale=0.12 * median)
    return age[:, None], truth.rvs(random_state=seed), truth


@pytest.mark.parametrize("name", ["engel_quantile", "barro_quantile"])
def test_unpenalized_fits_match_quantreg(name):
    expected, x, y = reference.case("losses", name)
    model = tk.LinearRegressor(0, loss=Quantile(expected["quantiles"])).fit(x, y)
    assert_allclose(model.coef_, expected["coef"], rtol=2e-3)
    assert_allclose(model.intercept_, expected["intercept"], rtol=2e-3)
    lines = x.to_numpy() @ model.coef_.T + model.intercept_
    found = list(map(pinball, [y] * 3, lines.T, expected["quantiles"]))
    assert_allclose(found, expected["pinball"], rtol=1e-6)


@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(12, 2), (80, 6), (30, 50), (1200, 4)]),
    level=st.sampled_from([0.02, 0.25, 0.5, 0.9]),
    alpha=st.sampled_from([1e-4, 0.01, 0.1]),
    target=st.sampled_from(["plain", "discrete", "mostly zero"]),
    is_sparse=st.booleans(),
)
def test_the_lasso_solves_its_linear_program(seed, shape, level, alpha, target, is_sparse):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape) * (rng.random(shape) < 0.6)
    y, weights = x[:, 0] - x[:, 1] + rng.standard_t(2, len(x)), rng.uniform(0.5, 2, len(x))
    if target != "plain":
        x, y = np.round(x, 1), np.round(y) if target == "discrete" else np.maximum(y - 1, 0)
    model = tk.LinearRegressor(
        alpha, penalty="lasso", loss=Quantile(level), standardize=False, risk=2
    ).fit(sparse.csr_array(x) if is_sparse else x, y, weights)
    found = pinball(y, model.predict(x), level, weights) + alpha * np.abs(model.coef_).sum()
    assert found == pytest.approx(least_objective(x, y, level, alpha, weights), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    "penalty", [tk.penalties.Ridge(), tk.penalties.ElasticNet(0.5), tk.penalties.Bridge(1.5)]
)
def test_other_penalties_match_a_general_solver(penalty, monkeypatch):
    monkeypatch.setattr(Linear, "needs_calibration", False)
    x, y = linear_data(41, 2)
    unit = np.sort(np.abs(y - np.median(y)))[20]

    def objective(weights):
        fit = pinball(y, weights[0] + x @ weights[1:], 0.7)
        return fit / unit + 0.05 * penalty.value(weights[1:] * x.std(axis=0) / unit).sum()

    model = tk.LinearRegressor(0.05, penalty=penalty, loss=Quantile(0.7), risk=2).fit(x, y)
    ours = np.append(model.intercept_, model.coef_)
    polished = minimize(objective, ours, method="Nelder-Mead", options={"maxfev": 300})
    assert objective(ours) <= polished.fun * (1 + 1e-6)


@pytest.mark.parametrize(("rows", "penalty"), [(150, "lasso"), (150, "ridge"), (2000, "lasso")])
def test_the_curve_is_the_pinball_loss_of_plain_refits(rows, penalty, monkeypatch):
    monkeypatch.setattr(Linear, "needs_calibration", False)
    (x, y), splits = linear_data(rows, 8), folds(rows, 3)
    options = {"penalty": penalty, "loss": Quantile([0.1, 0.5])}
    curve = tk.LinearRegressor([0.05, 0.002], risk=splits, **options).fit(x, y).curve_
    for alpha, risk in zip(curve.knob["alpha"], curve.risk, strict=True):
        held = np.empty((rows, 2))
        for train, test in splits:
            refit = tk.LinearRegressor(alpha, risk=0.5, **options).fit(x[train], y[train])
            held[test] = refit.predict(x[test])
        plain = (pinball(y, held[:, 0], 0.1) + pinball(y, held[:, 1], 0.5)) / 2
        assert risk == pytest.approx(plain, rel=0.01)


def test_wide_ridge_is_the_same_in_the_span_of_the_rows():
    x, y = linear_data(20, 30)
    rotated, direct = (
        tk.LinearRegressor(0.5, loss=Quantile(0.7), risk=2, bounds=bounds).fit(x, y)
        for bounds in (None, (-1e6, 1e6))
    )
    assert_allclose(rotated.coef_, direct.coef_, atol=1e-4)


def test_monotone_centiles_never_fall():
    age, weight, _ = growth(400, 0)
    model = tk.AdditiveRegressor(loss=Quantile([0.2, 0.8]), monotone={0: 1}).fit(age, weight)
    assert (np.diff(model.predict(np.linspace(0, 1, 500)[:, None]), axis=0) >= -1e-9).all()


def test_a_penalty_that_is_not_convex_finds_the_columns():
    x, y = linear_data(200, 8, noise=0.3)
    model = tk.LinearRegressor(penalty=tk.penalties.Bridge(0.5), loss="quantile", rule="1se")
    assert np.flatnonzero(model.fit(x, y).coef_).tolist() == [0, 1, 2]


@both_families
def test_levels_never_cross(kind):
    x, y = linear_data(60, 3)
    model = kind(loss=Quantile([0.4, 0.45, 0.5])).fit(x, y)
    with warnings.catch_warnings(action="ignore"):
        predicted = model.predict(50 * np.random.default_rng(0).normal(size=(500, 3)))
    assert predicted.shape == (500, 3)
    assert (np.diff(predicted) >= 0).all()


@pytest.mark.parametrize("unit", [1e-9, 1e12])
@pytest.mark.parametrize(
    "model",
    [
        tk.LinearRegressor(loss=Quantile(0.8)),
        tk.LinearRegressor(penalty="elastic-net", loss=Quantile(0.8)),
        tk.AdditiveRegressor(loss=Quantile(0.8)),
    ],
)
def test_the_units_of_y_change_nothing(model, unit):
    x, y = linear_data(120, 3)
    expected, risk = model.fit(x, y).predict(x), model.risk_
    assert_allclose(model.fit(x, unit * (y + 7)).predict(x) / unit - 7, expected, atol=1e-3)
    assert model.risk_ == pytest.approx(unit * risk, rel=1e-3)


@both_families
def test_an_offset_is_taken_from_the_target(kind):
    x, y = linear_data(100, 3)
    offset = np.random.default_rng(1).normal(0, 5, 100)
    plain, model = kind(loss=Quantile(LEVELS)).fit(x, y), kind(loss=Quantile(LEVELS))
    model.fit(x, y + offset, offset=offset)
    assert_allclose(model.predict(x, offset), plain.predict(x) + offset[:, None], atol=1e-3)
    assert model.risk_ == pytest.approx(plain.risk_, rel=1e-3)
    assessed = tk.assess(model, x, y + offset, offset=offset, cv=2)
    assert assessed.risk < assessed.baseline_risk


@both_families
def test_gross_targets_are_neither_capped_nor_followed(kind):
    x, y = linear_data(300, 3)
    clean = kind(loss="quantile").fit(x, y).predict(x)
    y[:3] = 1e9
    with warnings.catch_warnings(action="error"):
        assert np.abs(kind(loss="quantile").fit(x, y).predict(x) - clean).mean() < 0.15


def test_growth_centiles_cover_as_they_say():
    levels, (new, _, truth) = [0.03, 0.5, 0.97], growth(2000, 99)
    for rows, margin in (300, 0.012), (3000, 0.005):
        models = (
            tk.AdditiveRegressor(loss=Quantile(levels)).fit(*growth(rows, seed)[:2])
            for seed in range(3)
        )
        chances = np.array([truth.cdf(model.predict(new).T) for model in models])
        assert_allclose(chances.mean(axis=(0, 2))[::2], levels[::2], atol=margin)
    # With enough rows, that holds at every age.
    assert (
        np.abs(chances.transpose(0, 2, 1) - levels).mean(axis=(0, 1)) < [0.02, 0.04, 0.01]
    ).all()


@pytest.mark.parametrize("trouble", ["a gross target", "uneven weights"])
def test_one_row_does_not_decide_outer_centiles(trouble):
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(size=(200, 3)), rng.lognormal(0, 3, 200)
    y = (signal := np.sin(5 * x[:, 0])) + 0.3 * rng.normal(size=200)
    if trouble == "a gross target":
        y[x[:, 1].argmax()], weights = 1e4, None
    model = tk.AdditiveRegressor(loss=Quantile(0.95)).fit(x, y, weights)
    assert np.abs(model.predict(x) - signal - 0.3 * 1.645).mean() < 0.3


def test_an_additive_quantile_is_that_of_a_new_group():
    rng = np.random.default_rng(0)
    x, groups = rng.uniform(size=(1500, 1)), np.arange(1500) // 5
    y = np.sin(5 * x[:, 0]) + rng.normal(size=300)[groups] + 0.3 * rng.normal(size=1500)
    model = tk.AdditiveRegressor(loss=Quantile([0.1, 0.9])).fit(x, y, groups=groups)
    chances = stats.norm(np.sin(5 * x), np.hypot(1, 0.3)).cdf(model.predict(x))
    assert_allclose(chances.mean(axis=0), [0.1, 0.9], atol=0.035)


@both_families
def test_score_intervals_and_files(kind, tmp_path):
    x, y = linear_data(100, 3)
    model = kind(loss=Quantile(LEVELS)).fit(x, y)
    predicted = model.predict(x)
    assert_allclose(model.predict_interval(x, 0.8), predicted.T[::2])
    with pytest.raises(tk.InputError, match=r"Quantile\(\[0.025, 0.975\]\).*level 0.8"):
        model.predict_interval(x)
    with pytest.raises(tk.InputError, match="confidence"):
        model.predict_interval(x, 0.8, kind="confidence")
    tk.save(model, tmp_path / "model")
    for copy in tk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.predict(x), predicted)
        assert str(copy.summary()) == str(model.summary())
    one = kind(loss=Quantile(0.9)).fit(x, y)
    assert one.score(x, y) == pytest.approx(d2_pinball_score(y, one.predict(x), alpha=0.9))


def test_assess_gives_each_level_its_loss_and_coverage():
    x, y = linear_data(300, 3)
    assessed = tk.assess(tk.LinearRegressor(loss=Quantile(LEVELS)), x, y, cv=3)
    held = assessed.predictions
    assert_allclose(assessed.metrics["pinball"], list(map(pinball, [y] * 3, held.T, LEVELS)))
    assert_allclose(assessed.metrics["coverage"], (y[:, None] <= held).mean(axis=0))
    assert assessed.risk == pytest.approx(assessed.metrics["pinball"].mean())
    assert "pinball loss" in assessed.verdict()
    assert "coverage" in str(assessed.summary())


@pytest.mark.parametrize("level", [0, 1, 90, np.nan, [], [0.9, 0.1], [0.5, 0.5], "high", [[0.5]]])
def test_bad_levels_are_refused(level):
    with pytest.raises(tk.InputError, match="level"):
        Quantile(level)


def test_what_cannot_take_quantiles_says_what_can():
    x, y = linear_data(40, 2)
    with pytest.raises(tk.InputError, match="additive or linear"):
        tk.KernelRegressor(loss="quantile").fit(x, y)
    with pytest.raises(tk.InputError, match="one column"):
        tk.LinearRegressor(loss=Quantile(LEVELS)).fit(x, np.column_stack([y, y]))


@pytest.mark.parametrize(("model", "time"), [("lasso", []), ("additive", ["--time", "joined"])])
def test_the_command_line(model, time, tmp_path):
    people(150).drop(columns=["income", "member"]).to_csv(data := tmp_path / "a.csv", index=False)
    fit = "fit", data, "--target", "y", "--model", model, "--out", tmp_path, *time
    assert "--loss quantile" in refusal(*fit, "--quantiles", "0.5")
    assert "0.1,0.5,0.9" in refusal(*fit, "--loss", "quantile", "--quantiles", "low")
    outcome = tikhon(*fit, "--loss", "quantile", "--quantiles", "0.1,0.9", "--json")
    record, page = json.loads(outcome.out), (tmp_path / "report.html").read_text()
    assert record["quantiles"] == [0.1, 0.9]
    assert len(record["metrics"]["coverage"]) == 2
    assert "coverage of quantile 0.9" in page
    assert "could not be drawn" not in page
    table = tikhon("predict", tmp_path, data, "--interval", 0.8).table()
    assert list(table) == ["quantile_0.1", "quantile_0.9", "lower", "upper", "outside"]
    assert_allclose(
        table["upper"], tk.load(tmp_path / "model.tikhon").predict(pd.read_csv(data))[:, 1]
    )
