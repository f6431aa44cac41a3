"""Categories under ridge-type penalties, against closed forms, refits and the truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plainly import folds
from scipy import optimize
from sklearn.base import clone
from streams import FOLDS, assert_same_fit, in_chunks

import tikhon as tk


def table(rows, levels, spreads, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows)})
    link = 0.5 * frame["x"].to_numpy()
    for count, spread in zip(levels, spreads, strict=True):
        shares = np.linspace(1, 8, count)
        codes = rng.choice(count, rows, p=shares / shares.sum())
        frame[f"c{count}"] = [f"L{code:03}" for code in codes]
        link += rng.normal(0, spread, count)[codes]
    return frame, link, link + rng.normal(size=rows)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_the_objective_is_as_documented(l1_ratio):
    x, _, y = table(100, [5], [1])
    z = pd.get_dummies(x).to_numpy(float)
    spread, total = z[:, 0].std(), z[:, 1:].var(axis=0).sum()

    def objective(coef):
        sizes = np.array([abs(coef[0]) * spread, np.sqrt(total) * np.linalg.norm(coef[1:])])
        penalty = l1_ratio * sizes.sum() + (1 - l1_ratio) * sizes @ sizes / 2
        return np.var(y - z @ coef) / 2 + 0.05 * penalty

    model = tk.LinearRegressor(0.05, penalty=tk.penalties.ElasticNet(l1_ratio)).fit(x, y)
    assert_allclose(model.coef_, optimize.minimize(objective, np.ones(6), tol=1e-9).x, atol=1e-5)


@pytest.mark.parametrize("penalty", ["ridge", "elastic-net"])
def test_rare_levels_shrink_more(penalty):
    levels = np.repeat(list("abcde"), [40, 40, 4, 4, 40])
    y = np.repeat([1.0, -1, 1, -1, 0], [40, 40, 4, 4, 40]) + np.tile([0.5, -0.5], 64)
    x = pd.DataFrame({"c": levels})
    common, _, rare, *_ = tk.LinearRegressor(0.1, penalty=penalty).fit(x, y).coef_
    assert 0 < rare < common / 2


@pytest.mark.parametrize("penalty", ["ridge", "elastic-net"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_category_of_noise_does_not_spoil_the_rest(penalty, loss):
    x, link, y = table(1200, [8, 30, 200], [0.5, 0.5, 0])
    y = np.random.default_rng(1).poisson(np.exp(link)) if loss == "poisson" else y
    errors = []
    for columns in x, x.drop(columns="c200"):
        model = tk.LinearRegressor(penalty=penalty, loss=loss, risk=3).fit(columns, y)
        errors.append(np.mean((model.fitted_.loss.link(model.predict(columns)) - link) ** 2))
    assert errors[0] < 1.25 * errors[1]


@pytest.mark.parametrize(
    "given",
    [{}, {"penalty": "elastic-net"}, {"loss": "poisson"}, {"fit_intercept": False}],
    ids=str,
)
def test_each_fold_learns_the_factors_again(given):
    """With rows enough for every fold to have every level."""
    (x, _, y), splits = table(900, [4, 25], [1, 0.3]), folds(900, 3)
    y, weights = np.abs(y), np.random.default_rng(0).uniform(0.5, 2, 900)
    model = tk.LinearRegressor([0.003], risk=splits, **given).fit(x, y, sample_weight=weights)
    losses = np.empty(900)
    for train, test in splits:
        refit = clone(model).set_params(risk=0.3).fit(x.iloc[train], y[train], weights[train])
        losses[test] = refit.fitted_.loss.risk_of_predictions(y[test], refit.predict(x.iloc[test]))
    assert_allclose(model.risk_, np.average(losses, weights=weights), rtol=1e-5)


def test_a_bridge_of_two_is_still_ridge_at_twice_the_alpha():
    x, _, y = table(200, [4, 25], [1, 0.3])
    bridge = tk.LinearRegressor(0.01, penalty=tk.penalties.Bridge(2), risk=0.3).fit(x, y)
    assert_allclose(bridge.coef_, tk.LinearRegressor(0.02).fit(x, y).coef_, atol=1e-6)


def test_the_targets_units_change_nothing():
    x, _, y = table(200, [25, 30], [1, 0])
    model = tk.LinearRegressor(0.01)
    assert_allclose(clone(model).fit(x, 1e6 * y + 5).coef_, 1e6 * model.fit(x, y).coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("given", "targets"),
    [
        ({}, 1),
        ({}, 2),
        ({"penalty": "elastic-net"}, 1),
        ({"penalty": "lasso"}, 2),
        ({"bounds": {"x": (0.7, None), "c4": (-0.1, 0.1)}}, 1),
        ({"penalty": "lasso", "fit_intercept": False}, 1),
    ],
    ids=str,
)
def test_a_streamed_fit_is_the_same(given, targets):
    x, link, y = table(600, [4, 25], [1, 0.2])
    y = y if targets == 1 else np.column_stack([y, np.roll(y - link, 1) - link])
    model = tk.LinearRegressor([0.1, 0.01, 0.001], risk=FOLDS, **given)
    streamed, expected = in_chunks(model, x, y)[0].fit()[0], model.fit(x, y).fitted_
    assert_same_fit(streamed, expected, x, curve=False)
    assert_allclose(streamed.choice.curve.risk, expected.choice.curve.risk, rtol=1e-6)
