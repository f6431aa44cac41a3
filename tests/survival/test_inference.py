"""Cox models under crossed groupings, and with a monotone likelihood."""

import numpy as np
import pandas as pd
import pytest

import tikhon as tk


def test_crossed_groupings_each_widen_the_errors():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 30, 1200), rng.integers(0, 40, 1200)
    x, duration = rng.normal(size=(40, 1))[b], rng.exponential(np.exp(rng.normal(size=40)[b]))
    model = tk.LinearRegressor(0, loss="cox", risk=2)
    one, both = (
        model.fit(x, duration, event=np.ones(1200), groups=groups).coef_se_[0]
        for groups in (b, np.column_stack([a, b]))
    )
    assert 0.99 * one < both < 1.2 * one


@pytest.mark.parametrize("given", [{"keep": ["flag"]}, {"alpha": 0}])
@pytest.mark.parametrize("text", [False, True])
def test_an_additive_model_names_an_unpenalized_term_without_events(given, text):
    rng = np.random.default_rng(0)
    x, event = rng.normal(size=200), rng.random(200) < 0.7
    duration, chosen = rng.exponential(np.exp(-x)), rng.random(200) < 0.5
    model = tk.AdditiveRegressor(loss="cox", **given)

    def cautions(flag):
        frame = pd.DataFrame({"x": x, "flag": np.where(flag, "a", "b") if text else flag * 1.0})
        return " ".join(model.fit(frame, duration, event=event).fitted_.choice.cautions)

    assert "No finite" not in cautions(chosen)
    with pytest.warns(tk.DataWarning, match="No finite hazard ratio exists for 'flag"):
        cautions(chosen & ~event)
