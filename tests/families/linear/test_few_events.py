"""Near separation, approximate leave-one-out would choose too little penalty."""

import numpy as np
import pytest

import tikhon as tk


@pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
@pytest.mark.parametrize("loss", ["tweedie", "poisson"])
def test_a_single_event_gives_no_wild_predictions(loss):
    x, y = np.random.default_rng(2).normal(size=(3400, 4)), (np.arange(400) < 1) * 1.0
    assert tk.LinearRegressor(loss=loss).fit(x[:400], y).predict(x[400:]).mean() < 4 * y.mean()
