"""The conventions again, over the losses that go row by row and the families that take them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plainly import folds

import tikhon as tk

ROWS = 48
pytestmark = [
    pytest.mark.parametrize("loss", ["binomial", "negative-binomial", "tweedie", "huber"]),
    pytest.mark.parametrize("family", ["lasso", "additive", "kernel"]),
]


def fit(family, loss, x, y, risk="auto", **roles):
    kind, arguments = {
        "lasso": (tk.LinearRegressor, {"alpha": [0.1, 0.01], "penalty": "lasso"}),
        "additive": (tk.AdditiveRegressor, {}),
        "kernel": (tk.KernelRegressor, {"alpha": [0.1, 0.01]}),
    }[family]
    risk = folds(len(y), 2) if family == "lasso" and risk == "auto" else risk
    trials = {"trials": 40} if loss == "binomial" else {}
    return kind(loss=loss, risk=risk, **arguments).fit(x, y, **roles, **trials)


def data():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(ROWS, 2))
    return x, rng.poisson(np.exp(2 * x[:, 0]) * rng.gamma(4, 1 / 4, ROWS))


def test_units_pickles_and_single_rows_change_nothing(family, loss):
    x, y = data()
    model, moved = fit(family, loss, x, y), 1e6 + 300 * x
    assert_allclose(fit(family, loss, moved, y).predict(moved), model.predict(x), 1e-4)
    copy = pickle.loads(pickle.dumps(model))
    assert str(copy.summary()) == str(model.summary())
    assert_allclose(copy.predict_interval(x[7:8]), np.array(model.predict_interval(x))[:, 7:8])


def test_weights_are_relative_and_zero_deletes(family, loss):
    x, y = data()
    weights = np.random.default_rng(1).uniform(0.5, 2, ROWS) * (np.arange(ROWS) >= 8)
    whole = fit(family, loss, x, y, 2, sample_weight=1e3 * weights)
    part = fit(family, loss, x[8:], y[8:], 2, sample_weight=weights[8:])
    assert_allclose(whole.predict(x), part.predict(x), 1e-5)


def test_a_constant_offset_moves_only_the_intercept(family, loss):
    x, y = data()
    offset = np.full(ROWS, 1.5)
    shifted = fit(family, loss, x, y, offset=offset)
    assert_allclose(shifted.predict(x, offset), fit(family, loss, x, y).predict(x), 1e-3)
