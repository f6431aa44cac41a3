from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import tikhon as tk
from tikhon.losses import Gamma, Logistic, Loss, Poisson, Squared


@dataclass(frozen=True)
class LogCosh(Loss):
    def deviance(self, y, link):
        return 2 * (np.logaddexp(link - y, y - link) - np.log(2))

    def derivatives(self, y, link):
        return np.tanh(link - y), 1 - np.tanh(link - y) ** 2


def targets(loss, rng):
    if loss.classes:
        return np.arange(20) % 2.0
    return rng.poisson(3, 20) * 1.0 if loss.discrete else rng.gamma(2, size=20)


@pytest.mark.parametrize("loss", [Squared(), Poisson(), Gamma(), Logistic(), LogCosh()], ids=repr)
@given(seed=st.integers(0, 99))
def test_the_parts_of_a_loss_agree(loss, seed):
    rng = np.random.default_rng(seed)
    y, link, weights, step = targets(loss, rng), rng.normal(size=20), rng.uniform(1, 2, 20), 1e-4
    below, at, above = (loss.deviance(y, link + shift) / 2 for shift in (-step, 0, step))
    gradient, hessian = loss.derivatives(y, link)
    assert_allclose(gradient, (above - below) / (2 * step), 1e-6, 1e-7)
    assert_allclose(hessian, (above - 2 * at + below) / step**2, 1e-4, 1e-5)
    assert_allclose(loss.link(loss.mean(link)), link)
    best = np.full(20, loss.constant(y, weights))
    assert weights @ loss.derivatives(y, best)[0] == pytest.approx(0, abs=1e-6)


def spoiled(unit):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 3))
    truth = unit * (2 * np.abs(x[:, 0]) + x[:, 1])
    return x, truth, truth + unit * (0.1 * rng.normal(size=300) + 8 * (rng.random(300) < 0.1))


def test_your_own_loss_is_minimized():
    x, _, y = spoiled(1)
    model = tk.LinearRegressor(0, loss=LogCosh()).fit(x, y)
    plain = minimize(
        lambda w: LogCosh().deviance(y, w[0] + x @ w[1:]).mean(), np.zeros(4), tol=1e-9
    )
    assert_allclose([model.intercept_, *model.coef_], plain.x, atol=1e-5)


@pytest.mark.parametrize("unit", [3, 100])
@pytest.mark.parametrize("estimator", [tk.AdditiveRegressor, tk.KernelRegressor])
def test_your_own_robust_loss_resists_outliers(estimator, unit):
    x, truth, y = spoiled(unit)
    assert (
        estimator(loss=LogCosh()).fit(x, y).score(x, truth)
        > 0.8
        > estimator().fit(x, y).score(x, truth)
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"derivatives": lambda _, y, link: (y - link, np.ones_like(y))}, "gradient must be"),
        ({"derivatives": lambda _, y, link: (np.tanh(link - y), 1.0)}, "for each row"),
        ({"derivatives": lambda _, y, link: (np.tanh(link - y), link - y)}, "expected value"),
        ({"derivatives": lambda _, y, link: (np.tanh(link - y), 0 * y)}, "is zero"),
        ({"link": "log"}, "link is an object"),
        ({"smooth": False}, "not smooth"),
    ],
)
def test_a_mistake_in_your_own_loss_is_named(mistake, message):
    x, _, y = spoiled(1)
    with pytest.raises(tk.InputError, match=message):
        tk.LinearRegressor(loss=type("Mistaken", (LogCosh,), mistake)()).fit(x, y)


def test_a_loss_that_holds_its_link_is_saved(tmp_path):
    class Holding(LogCosh):
        def __init__(self):
            vars(self)["link"] = tk.losses.Identity()

    x, _, y = spoiled(1)
    tk.save(model := tk.LinearRegressor(loss=Holding()).fit(x, y), tmp_path / "model")
    assert_allclose(tk.load(tmp_path / "model", parts=Holding).predict(x), model.predict(x))
