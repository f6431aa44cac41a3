"""An unpenalized fit to dependent columns predicts as one to independent columns does."""

import numpy as np
import pandas as pd
import pytest

import tikhon as tk

pytestmark = pytest.mark.filterwarnings("error")


def _fit(loss, x, link, seed):
    rng, mean = np.random.default_rng(seed), np.exp(link)
    if loss in ("logistic", "multinomial"):
        cuts = [0.5] if loss == "logistic" else [0, 1]
        y = np.digitize(link + rng.logistic(size=len(x)), cuts)
        model = tk.LinearClassifier(alpha=0).fit(x, y)
        return model, model.predict_proba(x)
    if loss == "cox":
        times, events = rng.exponential(1 / mean), rng.random(len(x)) < 0.7
        y = np.rec.fromarrays([events, times], names="event,time")
    else:
        y = (
            rng.gamma(2, mean / 2)
            if loss == "gamma"
            else rng.poisson(mean * rng.gamma(2, 0.5, len(x)))
        )
    model = tk.LinearRegressor(loss=loss, alpha=0).fit(x, y)
    return model, model.predict(x)


@pytest.mark.parametrize("dependence", ["levels", "sum"])
@pytest.mark.parametrize(
    "loss", ["poisson", "gamma", "tweedie", "negative-binomial", "logistic", "multinomial", "cox"]
)
def test_dependent_columns_change_no_prediction(loss, dependence):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        age, zone = rng.integers(18, 80, 300), rng.choice(list("abc"), 300)
        plain = pd.DataFrame({"age": age, "a": 1.0 * (zone == "a"), "b": 1.0 * (zone == "b")})
        if dependence == "levels":
            dependent = pd.DataFrame({"age": age, "zone": zone})
        else:
            dependent = plain.assign(total=2000 + age / 7 + plain.a / 3)
        link = (1 + 0.4 * plain.a - 0.01 * age).to_numpy()
        model, found = _fit(loss, dependent, link, seed)
        np.testing.assert_allclose(found, _fit(loss, plain, link, seed)[1], rtol=1e-5, atol=1e-6)
        assert np.abs(model.coef_).max() < 3
