"""Near separation, approximate leave-one-out would choose too little penalty."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import tikhon as tk


@pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
@pytest.mark.parametrize("loss", ["tweedie", "poisson"])
def test_a_single_event_gives_no_wild_predictions(loss):
    x, y = np.random.default_rng(2).normal(size=(3400, 4)), (np.arange(400) < 1) * 1.0
    assert tk.LinearRegressor(loss=loss).fit(x[:400], y).predict(x[400:]).mean() < 4 * y.mean()


def rare_events(rows, levels):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(levels, size=rows), rng.normal(size=rows)
    chance = 1 / (1 + np.exp(3 - 0.3 * x - rng.normal(size=levels)[codes]))
    return pd.DataFrame({"x": x, "level": codes.astype(str).astype(object) + "a"}), rng.random(
        rows
    ) < chance


@pytest.mark.parametrize("dummies", [False, True])
def test_a_levels_lone_event_is_left_out_as_by_a_refit(dummies):
    x, y = rare_events(200, 20)
    x = pd.get_dummies(x).to_numpy(float) if dummies else x
    rough, exact = (
        tk.LinearRegressor([1e-2, 1e-4, 1e-6], loss="poisson", risk=risk).fit(x, 1 * y).curve_.risk
        for risk in ("alo", "loo")
    )
    assert exact[-1] > 1.5 * exact[0]
    assert_allclose(rough, exact, rtol=0.05)


@pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
@pytest.mark.parametrize(("rows", "levels"), [(480, 60), (5000, 500)])
def test_levels_without_events_do_not_lift_the_penalty(rows, levels):
    x, y = rare_events(20 * rows, levels)
    model = tk.LinearClassifier().fit(x[:rows], y[:rows])
    assert "approximate" in str(model.summary())
    flat = log_loss(y[rows:], np.full(19 * rows, y[:rows].mean()))
    assert log_loss(y[rows:], model.predict_proba(x[rows:])) < 1.01 * flat


@pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
@pytest.mark.parametrize("case", ["tweedie", "scaled dummies", "amounts", "three classes"])
def test_a_vanishing_penalty_is_not_flattered(case):
    x, y = rare_events(480, 40)
    model = tk.LinearClassifier([1e-2, 1e-7], risk="alo")
    if case == "tweedie":
        model, y = tk.LinearRegressor([1e-2, 1e-7], loss="tweedie", risk="alo"), 50.0 * y
    elif case == "three classes":
        y = y * (1 + np.arange(len(y)) % 2)
    elif case == "amounts":
        x = pd.get_dummies(x).to_numpy(float) * np.linspace(0.5, 2, len(y))[:, None]
    else:
        x = pd.get_dummies(x).to_numpy(float)
        x = (x - x.mean(axis=0)) / x.std(axis=0)
    strong, weak = model.fit(x, y).curve_.risk
    assert weak > 1.5 * strong
