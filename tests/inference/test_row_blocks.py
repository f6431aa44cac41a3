"""Intervals from sparse regressors in blocks of rows, against those from one dense matrix."""

import numpy as np
import pandas as pd
import pytest

import tikhon as tk
from tikhon.families.linear import family
from tikhon.inference import estimating, jackknife, refit

ROWS = 900


def table(case):
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=ROWS)
    x = pd.DataFrame({"year": rng.normal(2000, 3, ROWS), "shop": pd.Categorical(codes)})
    y = 0.1 * (x.year - 2000) + 0.3 * np.sin(codes) + rng.normal(size=ROWS) * (1 + (codes == 3))
    if case == "classes":
        return tk.LinearClassifier(0.01), x, np.digitize(y, [-0.4, 0.4]), {}
    if case == "random effect":
        x["buyer"] = pd.Categorical(rng.integers(310, size=ROWS))
    given = {
        "groups": {"groups": rng.integers(30, size=ROWS)},
        "counts": {"counts": rng.integers(1, 4, ROWS)},
    }
    return tk.LinearRegressor(0.01, fit_intercept=case != "origin"), x, y, given.get(case, {})


@pytest.mark.filterwarnings("ignore:The counts repeat rows")
@pytest.mark.parametrize("case", ["rows", "groups", "counts", "classes", "origin", "random effect"])
def test_sparse_blocks_give_the_dense_intervals(case, monkeypatch):
    model, x, y, given = table(case)
    monkeypatch.setattr(family, "_MOST_FREED_LEVELS", 100)

    def tables():
        model.fit(x, y, **given)
        return [model.coefficients(errors=errors) for errors in ("auto", "robust")]

    whole = tables()
    for module in estimating, jackknife, refit:
        monkeypatch.setattr(module, "BLOCK_VALUES", 5000)
    monkeypatch.setattr(refit, "_KEPT_VALUES", 0)
    monkeypatch.setattr(estimating, "_SPARSE_SHARE", 1)
    for expected, found in zip(whole, tables(), strict=True):
        assert found.errors == expected.errors
        pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-6)
        np.testing.assert_allclose(found.tests["p_value"], expected.tests["p_value"], rtol=1e-6)
