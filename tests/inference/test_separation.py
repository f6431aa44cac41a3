import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

import tikhon as tk

rng = np.random.default_rng(0)
X = pd.DataFrame({"age": rng.normal(size=120), "dose": rng.normal(size=120)})
X["ward"] = np.resize(["a", "b", "c"], 120)
COUNTS = rng.poisson(1, 120)


@pytest.mark.parametrize("loss", ["poisson", "negative-binomial", "tweedie", "binomial"])
def test_a_level_with_no_events_is_named(loss):
    roles = {"trials": 9} if loss == "binomial" else {}
    with pytest.warns(tk.DataWarning, match="Level 'c' of 'ward' has no events"):
        model = tk.LinearRegressor(0, loss=loss).fit(X, COUNTS * (X.ward != "c"), **roles)
    assert "separation" in repr(model.summary())


@pytest.mark.parametrize("kind", [tk.LinearRegressor, tk.AdditiveRegressor])
def test_a_kept_column_can_separate(kind):
    with pytest.warns(tk.DataWarning, match="Level 'c' of 'ward' has no events"):
        kind(keep=["ward"], loss="poisson").fit(X, COUNTS * (X.ward != "c"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_only_the_separated_weight_loses_its_odds_ratio(form):
    x = np.column_stack([X.age, X.ward == "c"])
    with pytest.warns(tk.DataWarning, match="Column 'x1' foretells the outcome of 40 rows"):
        model = tk.LinearClassifier(0).fit(form(x), (COUNTS > 0) & (X.ward != "c"))
    assert model.summary().to_frame()["odds ratio"].isna().tolist() == [False, False, True]


def test_columns_that_separate_together_are_named():
    with pytest.warns(tk.DataWarning, match="Together, 'age', 'dose' foretell"):
        tk.LinearClassifier(0).fit(X[["age", "dose"]], X.age + X.dose > 0)


def test_a_level_that_lacks_one_of_many_classes_is_named():
    y = np.where(X.ward == "c", COUNTS % 2, np.minimum(COUNTS, 2))
    with pytest.warns(tk.DataWarning, match="Level 'c' of 'ward' lacks a class"):
        tk.LinearClassifier(0).fit(X, y)


def test_a_steep_fit_or_a_penalized_one_is_not_separated():
    x = np.linspace(-40, 40, 400)[:, None]
    y = np.random.default_rng(0).random(400) < expit(x[:, 0])
    assert not tk.LinearClassifier(0).fit(x, y).fitted_.choice.cautions
    assert not tk.LinearClassifier(0.1).fit(x, x[:, 0] > 0).fitted_.choice.cautions
