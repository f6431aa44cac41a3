"""Positions in arguments count the columns of the user's X, ignored ones included."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tikhon as tk

rng = np.random.default_rng(0)
X = pd.DataFrame({"empty": np.nan} | {name: rng.normal(size=60) for name in "abc"})
Y = X["a"] + X["b"] ** 2 + X["b"] - X["c"] + rng.normal(size=60)

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


@pytest.mark.parametrize(
    ("kind", "fixed", "argument", "by_position", "by_name"),
    [
        (tk.LinearRegressor, {"alpha": 9}, "keep", [2], ["b"]),
        (tk.LinearRegressor, {"alpha": 9}, "penalty_factor", {3: 0.1}, {"c": 0.1}),
        (tk.LinearRegressor, {"alpha": 9}, "penalty_factor", [7, 1, 0.1, 1], {"b": 0.1}),
        (tk.LinearRegressor, {"alpha": 9}, "penalty_factor", [1, 0.1, 1], {"b": 0.1}),
        (tk.AdditiveRegressor, {}, "effects", {2: "linear"}, {"b": "linear"}),
        (tk.KernelRegressor, {}, "width", {1: 1, 2: 2, 3: 3}, {"a": 1, "b": 2, "c": 3}),
    ],
)
def test_a_position_means_what_the_name_does(kind, fixed, argument, by_position, by_name):
    expected = kind(**fixed, **{argument: by_name}).fit(X, Y).predict(X)
    for x in X, X.to_numpy():
        assert_allclose(kind(**fixed, **{argument: by_position}).fit(x, Y).predict(x), expected)


def test_a_position_that_is_not_in_use_is_refused():
    with pytest.raises(tk.InputError, match=r"keep names 0.*is ignored"):
        tk.LinearRegressor(keep=[0]).fit(X, Y)
    with pytest.raises(tk.InputError, match="keep names 4"):
        tk.LinearRegressor(keep=[4]).fit(X.assign(a=X["a"].where(X["a"] < 1)), Y)
    with pytest.raises(tk.InputError, match="each of the 4 columns of X"):
        tk.LinearRegressor(penalty_factor=[1, 2]).fit(X, Y)
