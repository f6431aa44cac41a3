"""Targets that share their columns, against scikit-learn and plain refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds, linear_data
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.linear_model import MultiTaskElasticNet

import tikhon as tk

SHAPES = [(80, 8), (30, 90)]


def data(rows, columns):
    rng, (x, _) = np.random.default_rng(0), linear_data(rows, columns)
    x[:, 3:] *= rng.random(x[:, 3:].shape) < 0.4
    return x, x[:, :3] / x[:, :3].std(axis=0) @ rng.normal(size=(3, 4)) + rng.normal(
        2, 1, (rows, 4)
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("l1_ratio", "intercept"), [(1, True), (0.4, True), (1, False)])
def test_matches_scikit_learn(shape, layout, l1_ratio, intercept):
    (x, y), penalty = data(*shape), tk.penalties.ElasticNet(l1_ratio)
    model = tk.LinearRegressor(0.3, penalty=penalty, fit_intercept=intercept, risk=0.3)
    peer = MultiTaskElasticNet(0.3, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-13)
    peer.set_params(max_iter=10**5).fit(x / x.std(axis=0), y)
    assert_allclose(model.fit(layout(x), y).coef_ * x.std(axis=0), peer.coef_, atol=1e-6)
    assert_array_equal(model.coef_ == 0, peer.coef_ == 0)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_one_alpha_is_chosen_by_the_total_risk_of_refits(shape):
    (x, y), splits = data(*shape), folds(shape[0], 3)
    model = tk.LinearRegressor(penalty="lasso", risk=splits).fit(x, y)
    assert model.alpha_ == model.curve_.knob.alpha[model.curve_.risk.sum(axis=1).argmin()]
    fixed = clone(model).set_params(alpha=model.alpha_, risk=0.3)
    errors = [fixed.fit(x[train], y[train]).predict(x[test]) - y[test] for train, test in splits]
    assert_allclose(model.risk_, np.mean(np.concatenate(errors) ** 2, axis=0), rtol=1e-3)
    assert model.coef_path_.shape == (len(model.curve_), 4, shape[1])
    assert not model.coef_path_[0].any()
    assert clone(model).set_params(rule="1se").fit(x, y).alpha_ > model.alpha_
    lower, upper = model.predict_interval(x)
    assert np.mean((lower < y) & (y < upper)) > 0.85


@pytest.mark.parametrize("shape", [(12, 5), (10, 70)])
def test_degrees_of_freedom_are_the_mean_divergence(shape):
    x, y = data(*shape)
    model = tk.LinearRegressor(0.5, penalty="lasso", risk=0.3)
    fit, units = model.fit(x, y).predict(x), np.eye(y.size).reshape(-1, *y.shape)
    moved = [np.vdot(clone(model).fit(x, y + 1e-4 * u).predict(x) - fit, u) for u in units]
    assert_allclose(model.dof_, sum(moved) / 4e-4, atol=1e-2)


@pytest.mark.parametrize("shape", SHAPES)
def test_ridge_within_bounds_fits_each_target_as_alone(shape):
    x, y = data(*shape)
    model = tk.LinearRegressor(0.5, bounds=(-0.01, 0.1), risk=0.3)
    alone = [clone(model).fit(x, target).coef_ for target in y.T]
    assert_allclose(model.fit(x, y).coef_, alone, atol=1e-6)


def test_the_lasso_within_bounds_matches_a_general_solver():
    x, y = data(40, 3)
    model = tk.LinearRegressor(0.2, penalty="lasso", bounds=(0.01, 0.2)).fit(x, y)

    def objective(flat):
        coef = flat.reshape(4, 3)
        penalty = np.linalg.norm(coef, axis=0) @ x.std(axis=0)
        return (y - x @ coef.T).var(axis=0).sum() / 2 + 0.2 * penalty

    found = optimize.minimize(objective, np.full(12, 0.1), bounds=[(0.01, 0.2)] * 12, tol=1e-14)
    assert_allclose(model.coef_.ravel(), found.x, atol=1e-5)


def test_one_column_of_targets_is_the_plain_lasso():
    x, y = data(50, 5)
    model = tk.LinearRegressor(penalty="lasso")
    assert_allclose(clone(model).fit(x, y[:, :1]).coef_[0], model.fit(x, y[:, 0]).coef_)


@pytest.mark.parametrize("given", [{"penalty": tk.penalties.Bridge()}, {"loss": "poisson"}])
def test_other_models_say_what_takes_many_targets(given):
    x, y = data(30, 4)
    with pytest.raises(tk.InputError, match="squared loss"):
        tk.LinearRegressor(**given).fit(x, abs(y))


@pytest.mark.parametrize(
    "given", [{"fit_intercept": False}, {"bounds": (-99, 99)}, {"bounds": (0, None)}]
)
@pytest.mark.parametrize("columns", [3, 90])
def test_a_constrained_ridge_has_an_alpha_for_each_target(given, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, columns))
    y = np.column_stack([x[:, :3].sum(axis=1), 50 * rng.normal(size=60)])
    model = tk.LinearRegressor([0.01, 1, 100], risk=3, **given)
    both = clone(model).fit(x, y)
    for k in range(2):
        alone = model.fit(x, y[:, k])
        assert both.alpha_[k] == alone.alpha_
        assert_allclose(both.coef_[k], alone.coef_, atol=1e-4)
    searched = tk.LinearRegressor(risk=3, **given).fit(x, y).alpha_
    assert searched[0] < searched[1]
