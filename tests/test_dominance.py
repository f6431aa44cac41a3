"""Rows that deserve their say keep it. Those that don't are in inference/test_hard_rows.py."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tikhon as tk

pytestmark = pytest.mark.filterwarnings("error::tikhon.errors.DataWarning")


@pytest.mark.parametrize("limit", [None, 10_000])
def test_large_claims_of_a_risky_group_are_its_mean(limit):
    rng = np.random.default_rng(0)
    risky, large = rng.random(2000) < 0.1, limit or rng.uniform(5000, 15_000, 2000)
    y = rng.gamma(4, 25, 2000) + large * (rng.random(2000) < np.where(risky, 0.1, 0.002))
    x = np.column_stack([risky, rng.normal(size=2000)])
    predicted = tk.LinearRegressor().fit(x, y).predict(x)
    assert predicted[risky].mean() == pytest.approx(y[risky].mean(), rel=0.1)


def test_heavy_tailed_claims_keep_their_total():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1000, 3))
        y = (rng.random(1000) < 0.05) * rng.lognormal(7 + 0.3 * x[:, 0], 1.8)
        assert tk.LinearRegressor().fit(x, y).predict(x).sum() == pytest.approx(y.sum())


def test_a_far_row_on_the_line_is_not_gross():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=99), 300)[:, None]
    model = tk.LinearRegressor().fit(x, 2 * x[:, 0] + rng.normal(size=100))
    assert_allclose(model.coef_, 2, atol=0.02)


def test_vast_precisions_are_used_in_full():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 2)), rng.lognormal(0, 4, 300)
    y = x.sum(axis=1) + rng.normal(size=300) / np.sqrt(weights)
    model = tk.LinearRegressor().fit(x, y, weights)
    assert_allclose(model.coef_, tk.LinearRegressor(model.alpha_).fit(x, y, weights).coef_)


def test_a_fixed_fit_names_a_gross_row_and_keeps_it():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 2)), np.append(rng.normal(size=99), 9999)
    with pytest.warns(tk.DataWarning, match="Row 99 .* decides the fit"):
        model = tk.LinearRegressor(0).fit(x, y)
    assert model.predict(x).sum() == pytest.approx(y.sum())


def test_each_of_many_targets_is_fitted_as_it_would_be_alone():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = x + rng.normal(size=(200, 2))
    y[3, 1] = 9999
    with pytest.warns(tk.DataWarning, match="Row 3 "):
        both, alone = (tk.LinearRegressor([10, 1, 0.01]).fit(x, z) for z in (y, y[:, 1]))
    assert_allclose(both.predict(x)[:, 1], alone.predict(x))
    assert both.risk_[1] == pytest.approx(alone.risk_) and both.risk_[0] < 2 and y[3, 1] == 9999


def test_many_targets_share_capped_weights():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 2)), rng.lognormal(0, 5, 300)
    with pytest.warns(tk.DataWarning, match="largest were capped"):
        model = tk.LinearRegressor().fit(x, x + rng.normal(size=(300, 2)), weights)
    assert_allclose(model.coef_, np.eye(2), atol=0.5)
