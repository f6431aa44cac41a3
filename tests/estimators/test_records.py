"""New rows as dicts."""

import json
from collections import OrderedDict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tikhon as tk

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": np.where(rng.random(120) < 0.2, np.nan, rng.normal(size=120)),
        "rooms": pd.array(rng.choice([1, 2, 3, None], 120), "Int64"),
        "town": rng.choice(["Ayr", "Bath", "Cork", None], 120),
        "lift": rng.random(120) < 0.5,
        "sold": pd.Categorical(rng.random(120) < 0.5),
        "zone": pd.Categorical(rng.choice([2**60 + 1, 2**60 + 2, 7], 120)),
        "built": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 9999, 120), "h"),
        "wait": pd.to_timedelta(rng.integers(0, 99, 120), "h"),
    }
)
Y = rng.normal(size=120)


@pytest.fixture(scope="module")
def model():
    return tk.LinearRegressor(0.1).fit(X, Y)


FORMS = {
    "records": lambda x: x.to_dict("records"),
    "tuple": lambda x: tuple(OrderedDict(reversed(row.items())) for row in x.to_dict("records")),
    "absent keys": lambda x: [row.dropna().to_dict() for _, row in x.iterrows()],
    "lists": lambda x: x.to_dict("list"),
    "series": lambda x: x.to_dict("series"),
    "arrays": lambda x: {name: x[name].to_numpy() for name in x},
    "NumPy's scalars": lambda x: {name: list(x[name].to_numpy()) for name in x},
    "arrow": lambda x: {name: pa.array(x[name]) for name in x},
    "polars": lambda x: (
        {name: pl.Series(x[name].to_numpy()) for name in x if name != "town"} | {"town": x.town}
    ),
    "extra keys": lambda x: [row | {"tags": ["a"], "to": {}} for row in x.to_dict("records")],
}


@pytest.mark.parametrize("form", FORMS)
def test_dicts_predict_as_the_frame_does(model, form):
    assert_allclose(model.predict(FORMS[form](X)), model.predict(X), atol=1e-12)


def test_one_row(model):
    rows = [model.predict(row) for row in X.to_dict("records")]
    assert_allclose(rows, model.predict(X)[:, None], atol=1e-12)
    varied = X.iloc[0].to_dict() | {"size": [0, 1, 2]}
    assert_allclose(model.predict(varied), model.predict(pd.DataFrame(varied).astype(X.dtypes)))


def test_every_method_takes_json():
    x = X[["size", "town", "built"]]
    rows = json.loads(x.to_json(orient="records", date_format="iso", double_precision=15))
    additive, classes = tk.AdditiveRegressor().fit(x, Y), tk.LinearClassifier().fit(x, Y > 0)
    spline = tk.SplineRegressor().fit(x[["size"]], Y)
    tuned = tk.Tuned(tk.LinearRegressor(), {"alpha": [1]}).fit(x, Y)
    methods = [additive.predict_interval, classes.predict_proba, classes.decision_function]
    for method in (*methods, spline.derivative, tuned.predict):
        assert_allclose(method(rows), method(x), atol=1e-9)
    assert_array_equal(additive.outside(rows), additive.outside(x))
    assert_allclose(additive.contributions(rows)["town"], additive.contributions(x)["town"])
    assert additive.score(rows, Y) == pytest.approx(additive.score(x, Y))


def test_a_model_without_names_does_not_go_by_the_order_of_keys():
    x = rng.normal(size=(120, 2))
    model, expected = tk.LinearRegressor(0.1).fit(x, Y), [[1.0, 2.0]]
    for row in ({"x1": 2, "x0": 1}, {1: 2, 0: 1}):
        assert_allclose(model.predict(row), model.predict(expected))
    with pytest.raises(tk.InputError, match="without column names"):
        model.predict({"b": 2, "a": 1})
    spline = tk.SplineRegressor().fit(x[:, 0], Y)
    assert_allclose(spline.predict({"any": 0.5}), spline.predict([0.5]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: {}, "needs the column 'size'"),
        (lambda row: {k.replace("town", "twon"): v for k, v in row.items()}, "mean 'twon'"),
        (lambda row: row | {"size": [1, 2], "rooms": [1, 2, 3]}, "'size' has 2 values"),
        (lambda row: row | {"size": "large"}, "'size' has 'large'"),
        (lambda row: row | {"size": {0: 1.5}}, "'size' is a dict"),
        (lambda row: row | {"size": np.ones((2, 2))}, "'size' has 2 dimensions"),
        (lambda row: [row | {"size": [1, 2]}], "'size' holds lists"),
        (lambda row: [row, [1, 2]], "Make each a dict"),
    ],
)
def test_refusals(model, change, message):
    with pytest.raises(tk.InputError, match=message):
        model.predict(change(X.iloc[0].to_dict()))
