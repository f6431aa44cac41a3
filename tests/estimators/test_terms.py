"""``coef_`` and its kin follow the columns of X, and ``get_feature_names_out`` names them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tikhon as tk

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.errors.DataWarning")

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 6)), columns=["empty", "a", "gappy", "b", "blank", "c"])
Y = 3 * X.b - 2 * X.gappy + rng.normal(size=300)
X[["empty", "blank"]] = np.nan
X.loc[::7, "gappy"] = np.nan
X.loc[::11, "c"] = np.nan

CASES = {
    "ridge": (tk.LinearRegressor(), Y),
    "least squares": (tk.LinearRegressor(0), Y),
    "lasso": (tk.LinearRegressor(penalty="lasso"), Y),
    "poisson": (tk.LinearRegressor(loss="poisson"), np.round(np.exp(Y / 5))),
    "many targets": (tk.LinearRegressor(), np.column_stack([Y, -Y + rng.normal(size=300)])),
    "subset": (tk.SubsetRegressor(), Y),
    "two classes": (tk.LinearClassifier(), Y > 0),
    "three classes": (tk.LinearClassifier(), np.digitize(Y, [-2, 2])),
    "hinge": (tk.LinearClassifier(loss="hinge"), Y > 0),
}


@pytest.mark.parametrize("x", [X, X.to_numpy()], ids=["frame", "array"])
@pytest.mark.parametrize("name", CASES)
def test_selectors_pick_the_right_columns(name, x):
    model, y = CASES[name]
    best = SelectFromModel(model, max_features=2, threshold=-np.inf)
    for selector in (best, RFE(model, n_features_to_select=2)):
        assert selector.fit(x, y).get_support(indices=True).tolist() == [2, 3]


@pytest.mark.parametrize("name", CASES)
def test_the_weights_give_the_link(name, tmp_path):
    model, y = clone(CASES[name][0]), CASES[name][1]
    model.fit(X, y)
    assert model.get_feature_names_out().tolist() == list(X)
    assert model.coef_path_.shape[-1] == model.missing_coef_path_.shape[-1] == X.shape[1]
    filled = X.fillna(X.mean()).fillna(0).to_numpy()
    link = filled @ model.coef_.T + X.isna().to_numpy() @ model.missing_coef_.T + model.intercept_
    found = model.decision_function(X) if is_classifier(model) else model.predict(X)
    assert_allclose(np.log(found) if name == "poisson" else found, link, atol=1e-9)
    tk.save(model, tmp_path / "model")
    for copy in (tk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.coef_, model.coef_)
        assert_array_equal(copy.missing_coef_, model.missing_coef_)


def test_errors_paths_and_support_follow():
    exact = tk.LinearRegressor(0).fit(X, Y)
    table = exact.coefficients(errors="model").to_frame().set_index("term")["se"]
    assert_allclose(exact.coef_se_, table.reindex(X.columns))
    assert_allclose(exact.missing_coef_se_, table.reindex(X.columns + " missing"))
    subset = tk.SubsetRegressor().fit(X, Y + 5 * X.c.isna())
    assert_array_equal(subset.support_, subset.coef_ != 0)
    assert subset.missing_support_[-1] and subset.missing_coef_[-1] > 3
    assert_allclose(subset.coef_path_[subset.size_], subset.coef_)


def test_networks_and_projections_follow():
    network = tk.NetworkRegressor(0.01, units=2).fit(X, Y)
    assert network.hidden_coef_.shape == network.missing_hidden_coef_.shape == (2, 6)
    assert set(np.argsort(network.importance_)[-2:]) == {2, 3}
    assert np.abs(tk.ProjectionPursuitRegressor(1).fit(X, Y).directions_).argmax() == 3


def test_levels_and_terms_are_named():
    x = X[["empty", "gappy"]].assign(town=list("xyz") * 100, sex=list("fm") * 150, b=X.b)
    model = tk.LinearRegressor().fit(x, Y)
    names = ["empty", "gappy", "town=x", "town=y", "town=z", "sex=m", "b"]
    assert model.get_feature_names_out().tolist() == names
    assert np.flatnonzero(model.missing_coef_).tolist() == [1]
    for one, rows in (
        (model, x),
        (tk.LinearRegressor(basis="polynomial"), x),
        (tk.SubsetRegressor(3, basis="polynomial"), x),
        (tk.SeriesRegressor(3), x[["gappy"]]),
    ):
        one.fit(rows, Y)
        table = one.fitted_.model.design_weights()
        weights = dict(zip(table.terms, table.weights[1:], strict=True))
        assert_allclose(one.coef_, [weights.get(name, 0) for name in one.get_feature_names_out()])


def test_a_pipeline_names_the_columns_of_an_array():
    x = X[["gappy", "b"]]
    model = tk.LinearRegressor(basis=tk.bases.Polynomial(1))
    names = make_pipeline(StandardScaler(), model).fit(x, Y).get_feature_names_out()
    assert names.tolist() == ["gappy missing", "gappy", "b"]
    tuned = tk.Tuned(tk.LinearRegressor(), {"alpha": [1]}).fit(x, Y)
    assert tuned.get_feature_names_out().tolist() == list(x)
    with pytest.raises(tk.InputError, match="input_features"):
        tuned.get_feature_names_out(["b", "gappy"])
