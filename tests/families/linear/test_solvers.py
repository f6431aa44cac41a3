"""The solvers' quicker ways, against the conditions of an optimum and against plain fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tikhon as tk
from tikhon.families.linear.solvers.glm_path import GlmPaths


@pytest.mark.parametrize(("loss", "p"), [("poisson", 1.5), ("squared", 1.2), ("squared", 3)])
def test_a_wide_bridge_has_no_gradient_left(loss, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(15, 150))
    y = rng.poisson(np.exp(x[:, 0]))
    model = tk.LinearRegressor(
        0.1, loss=loss, penalty=tk.penalties.Bridge(p), standardize=False, risk=2
    ).fit(x, y)
    slopes = 0.1 * p * np.sign(model.coef_) * np.abs(model.coef_) ** (p - 1)
    assert_allclose((y - model.predict(x)) @ x / len(y), slopes, atol=1e-5)


def test_nested_categories_meet_the_group_lasso_conditions():
    rng = np.random.default_rng(0)
    shops = rng.integers(330, size=1500)
    x = pd.DataFrame({"shop": shops, "town": shops // 10, "noise": rng.integers(9, size=1500)})
    y = rng.normal(size=330)[shops] + rng.normal(size=33)[shops // 10] + rng.logistic(size=1500) > 0
    x = x.map("L{:03}".format)
    model = tk.LinearClassifier(0.005, penalty="lasso", risk=2).fit(x, y)
    residuals, first = y - model.predict_proba(x)[:, 1], 0
    for name in x:
        z = pd.get_dummies(x[name]).to_numpy(float)
        weights = model.coef_[first : (first := first + z.shape[1])] * z.std(axis=0)
        slopes = residuals @ z / z.std(axis=0) / len(y)
        assert weights.any() or np.sqrt(np.mean(slopes**2)) <= 0.005
        if weights.any():
            assert_allclose(slopes, 0.005 * weights / np.sqrt(np.mean(weights**2)), atol=1e-6)


@pytest.mark.parametrize("mean", [1e-2, 1, 1e3, 1e9])
def test_counts_are_scored_as_in_double_precision(mean, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 20))
    y = rng.poisson(mean * np.exp(x[:, 0] / max(mean, 1) ** 0.5))
    model = tk.LinearRegressor(loss="poisson", penalty="lasso", risk=3)
    curve = model.fit(x, y).curve_
    monkeypatch.setattr(GlmPaths, "_survives_single_precision", False)
    assert_allclose(
        curve.risk, model.set_params(alpha=curve.knob["alpha"]).fit(x, y).curve_.risk, 1e-3
    )
