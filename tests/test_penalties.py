from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, linear_data, refitted_risk

import tikhon as tk
from tikhon.penalties import Bridge, ElasticNet, Penalty, Ridge, WeightElimination


@dataclass(frozen=True)
class Capped(Penalty):
    """The lasso, up to a cap."""

    cap: float = 1.0

    def value(self, w):
        return min(abs(w), self.cap)

    def prox(self, z, step):
        below, above = min(max(z - step, 0.0), self.cap), max(z, self.cap)
        lower = (below - z) ** 2 / 2 + step * below <= (above - z) ** 2 / 2 + step * self.cap
        return below if lower else above


@pytest.mark.parametrize(
    "penalty",
    [
        Ridge(),
        ElasticNet(0.3),
        *map(Bridge, [0.01, 0.5, 0.99, 1, 1.01, 1.5, 2, 6]),
        *map(WeightElimination, [0.01, 1, 30]),
    ],
    ids=repr,
)
@settings(max_examples=10)
@given(st.integers(0, 999))
def test_prox_is_no_worse_than_a_fine_grid(penalty, seed):
    for z, ratio in 10 ** np.random.default_rng(seed).uniform([-3, -2], [3, 1], (20, 2)):
        step = ratio * z * z / penalty.value(z)
        w = np.concatenate(
            [[penalty.prox(z, step)], np.linspace(0, z, 2001), z / 1.2 ** np.arange(99)]
        )
        height = (w - z) ** 2 / 2 + step * penalty.value(w)
        assert height[0] <= height.min() * (1 + 1e-12)


@pytest.mark.parametrize("penalty", [Ridge(), WeightElimination(0.7)])
def test_the_gradient_is_the_derivative(penalty):
    w = np.linspace(-3, 3, 25)
    differences = (penalty.value(w + 1e-5) - penalty.value(w - 1e-5)) / 2e-5
    assert_allclose(differences, penalty.gradient(w), atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 8), (30, 90)])
@pytest.mark.parametrize("estimator", [tk.LinearRegressor, tk.LinearClassifier])
@pytest.mark.parametrize(("p", "same", "times"), [(1, "lasso", 1), (2, "ridge", 2)])
def test_bridge_is_lasso_at_one_and_ridge_at_two(shape, estimator, p, same, times):
    x, y = linear_data(*shape)
    y = y > np.median(y) if estimator is tk.LinearClassifier else y
    bridge = estimator(0.03, penalty=Bridge(p), risk=2).fit(x, y)
    other = estimator(0.03 * times, penalty=same, risk=2).fit(x, y)
    assert_allclose(bridge.coef_, other.coef_, atol=1e-7)
    assert_allclose(bridge.dof_, other.dof_, rtol=1e-5)


@pytest.mark.parametrize("kind", [Bridge, WeightElimination])
def test_nonconvex_penalties_approach_subset_selection(kind):
    x = np.random.default_rng(0).normal(size=(64, 6))
    x = 8 * np.linalg.qr(x - x.mean(axis=0))[0]
    weights = np.array([3, -2, 1.2, 0.8, -0.4, 0.1])
    # A count at alpha = 1/2 keeps the weights above 1, and does not shrink them.
    subset = weights * (np.abs(weights) > 1)
    fits = [tk.LinearRegressor(0.5, penalty=kind(v)).fit(x, x @ weights) for v in (0.3, 0.03, 1e-4)]
    gaps = [np.abs(fit.coef_ - subset).max() for fit in fits]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 1e-4


def test_weight_elimination_approaches_ridge():
    x, y = linear_data(60, 8)
    model = tk.LinearRegressor(0.1 * 1e8, penalty=WeightElimination(1e4)).fit(x, y)
    assert_allclose(model.coef_, tk.LinearRegressor(0.2).fit(x, y).coef_, rtol=1e-5)


@pytest.mark.parametrize("shape", [(60, 12), (30, 80)])
@pytest.mark.parametrize("penalty", [Bridge(0.5), WeightElimination(0.2), Capped(0.5)], ids=repr)
def test_nonconvex_fits_do_not_depend_on_the_other_candidates(shape, penalty):
    x, y = linear_data(*shape)
    model = tk.LinearRegressor([1, 0.3, 0.04], penalty=penalty, risk=folds(len(y), 2)).fit(x, y)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, model.risk), rtol=1e-5)
    searched = tk.LinearRegressor(penalty=penalty, risk=2).fit(x, y)
    refitted = tk.LinearRegressor(searched.alpha_, penalty=penalty, risk=2).fit(x, y)
    assert_allclose(refitted.coef_, searched.coef_, atol=1e-8)


def test_a_users_penalty_fits_and_saves(tmp_path):
    x, y = linear_data(200, 8, noise=0.1)
    model = tk.LinearRegressor(0.2, penalty=Capped(0.3)).fit(x, y)
    assert_allclose(model.coef_, [*tk.LinearRegressor(0).fit(x[:, :3], y).coef_, 0, 0, 0, 0, 0])
    tk.save(model, tmp_path / "model")
    assert tk.load(tmp_path / "model", parts=[Capped]).penalty == Capped(0.3)


def test_bad_penalties_are_explained():
    class Uncompilable(Capped):
        def value(self, w):
            return float(np.polynomial.Polynomial([0, 1])(w))

    x, y = linear_data(20, 2)
    for penalty, message in [
        ("laso", "'lasso'"),
        (Bridge, "instance"),
        (Uncompilable(), "compile"),
    ]:
        with pytest.raises(tk.InputError, match=message):
            tk.LinearRegressor(penalty=penalty).fit(x, y)
    for kind, value in [(ElasticNet, 1.5), (Bridge, 0), (WeightElimination, np.nan)]:
        with pytest.raises(tk.InputError, match="must be"):
            kind(value)
    with pytest.raises(tk.InputError, match="risk=10"):
        tk.LinearRegressor(penalty=Bridge(0.5), risk="aic").fit(x, y)
