from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, linear_data, refitted_risk
from scipy.optimize import minimize

import tikhon as tk
from tikhon.families.pursuit import search as pursuit_search
from tikhon.families.pursuit.ridge_functions import Points, PursuitFit
from tikhon.families.pursuit.search import add_term, converge

DIRECTIONS = np.array([[1, 1, 1, 0, 0, 0], [0, 1, -1, 1, 0, 0]]) / np.sqrt(3)


def two_directions(rows, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    first, second = DIRECTIONS @ x.T
    return x, first**2 + np.sin(2 * second) + noise * rng.normal(size=rows)


@pytest.mark.parametrize(("rows", "seed"), [(400, 0), (400, 1), (24_000, 2)])
def test_recovers_two_directions(rows, seed):
    model = tk.ProjectionPursuitRegressor(rule="1se" if rows < 1000 else "min")
    model.fit(*two_directions(rows, seed))
    assert model.terms_ == 2
    found = model.directions_ / np.linalg.norm(model.directions_, axis=1, keepdims=True)
    assert (np.abs(np.sum(found * DIRECTIONS, axis=1)) > 0.999).all()
    assert_allclose(model.term_sizes_, [np.sqrt(2), np.sqrt(0.5)], rtol=0.15)
    x, truth = two_directions(1000, seed=9, noise=0)
    assert np.median(np.abs(model.predict(x) - truth)) < 0.03


def test_a_product_takes_two_terms_and_noise_none():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(400, 5)), rng.normal(size=400)
    model = tk.ProjectionPursuitRegressor(rule="1se")
    assert model.fit(x, x[:, 0] * x[:, 1] + 0.1 * noise).terms_ == 2 and model.risk_ < 0.015
    assert model.fit(x, noise).terms_ == 0
    assert_allclose(model.predict(x), noise.mean())


def test_a_line_is_not_split_into_twins():
    x, y = linear_data(200, 5)
    assert len(tk.ProjectionPursuitRegressor(4).fit(x, y).directions_) == 1


def test_the_directions_minimize_the_objective():
    x, y = two_directions(200, noise=0.3)
    points = Points(x.T.copy(), y - y.mean(), np.ones(200), 200)
    rng = np.random.default_rng(0)
    fit = converge(points, add_term(points, add_term(points, None, rng), rng).terms)

    def objective(flat):
        directions = points.normalized(flat.reshape(2, 6))
        return PursuitFit(points, replace(fit.terms, directions=directions)).objective

    assert fit.objective < 1.002 * minimize(objective, fit.terms.directions.ravel()).fun
    assert_allclose(fit.rss, np.sum((points.y - fit.values().sum(axis=0)) ** 2), rtol=1e-8)


def test_the_curve_equals_a_plain_loop_of_refits():
    x, y = two_directions(90)
    splits, weights = folds(90, 3), np.random.default_rng(1).uniform(0.2, 3, 90)
    model = tk.ProjectionPursuitRegressor([3, 0, 1], risk=splits).fit(x, y, sample_weight=weights)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, splits, weights), rtol=1e-9)


def test_one_column_is_a_smoother():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 1))
    truth = np.sin(25 * x[:, 0])
    model = tk.ProjectionPursuitRegressor().fit(x, truth + rng.normal(0, 0.1, 300))
    assert model.terms_ == 1 and np.mean((model.predict(x) - truth) ** 2) < 0.002


def test_more_columns_than_rows_do_about_as_well_as_ridge():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(540, 3))
    x = factors @ rng.normal(size=(3, 100)) + rng.normal(size=(540, 100))
    y = factors.sum(axis=1) + 0.5 * rng.normal(size=540)
    models = tk.ProjectionPursuitRegressor(), tk.LinearRegressor()
    ours, ridge = (model.fit(x[:40], y[:40]).score(x[40:], y[40:]) for model in models)
    assert ours > ridge - 0.05


def test_rows_that_are_equal_by_chance_all_count():
    rng = np.random.default_rng(0)
    x = rng.integers(12, size=(3000, 1))
    chance = 0.5 + 0.3 * np.sin(x[:, 0])
    model = tk.ProjectionPursuitRegressor(1).fit(x, rng.uniform(size=3000) < chance)
    assert np.abs(model.predict(x) - chance).max() < 0.07


@pytest.mark.parametrize("seed", range(8))
def test_extreme_tails_and_weights_give_a_finite_fit(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_cauchy((12, 1 + seed)) ** 3, rng.normal(size=12)
    model = tk.ProjectionPursuitRegressor(2).fit(x, y, sample_weight=rng.uniform(size=12) ** 8)
    assert np.isfinite(model.predict(x)).all()


def test_a_noise_free_line_is_exact():
    x, y = linear_data(60, 4, noise=0)
    assert_allclose(tk.ProjectionPursuitRegressor().fit(x, y).predict(x), y, atol=1e-3)


@settings(max_examples=10)
@given(st.integers(0, 2**16))
def test_how_the_table_is_written_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    x, y = two_directions(60, seed)
    counts = rng.integers(1, 4, 60)
    first = tk.ProjectionPursuitRegressor(2, risk=0.2).fit(x, y, sample_weight=counts)
    other = (x * rng.choice([-1e-6, 3, 1e5], 6) + 0.1)[:, rng.permutation(6)]
    rows = rng.permutation(np.repeat(np.arange(60), counts))
    second = tk.ProjectionPursuitRegressor(2, risk=0.2).fit(other[rows], (1000 - 7 * y)[rows])
    assert_allclose((1000 - second.predict(other)) / 7, first.predict(x), atol=1e-5)


def test_a_fit_cut_short_warns(monkeypatch):
    monkeypatch.setattr(pursuit_search, "_MAX_STEPS", 1)
    with pytest.warns(tk.ConvergenceWarning, match="still improving"):
        tk.ProjectionPursuitRegressor(2).fit(*two_directions(100))


@pytest.mark.parametrize(("terms", "message"), [(1.5, "whole numbers"), (21, "goes up to 20")])
def test_bad_terms_are_refused(terms, message):
    with pytest.raises(tk.InputError, match=message):
        tk.ProjectionPursuitRegressor(terms).fit(*two_directions(30))
