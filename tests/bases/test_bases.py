import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plainly import folds, linear_data, refitted_risk
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures

import tikhon as tk
from tikhon.bases import BASES, Polynomial, Trigonometric
from tikhon.bases.radial import Sites


@dataclass(frozen=True)
class Hinges(tk.bases.Basis):
    knot: float

    def columns(self, x):
        return np.hstack([x, np.maximum(x - self.knot, 0)])

    def names(self, inputs):
        return [*inputs, *(f"max({name} - {self.knot}, 0)" for name in inputs)]


def by_hand(model, frame, title=None):
    """What a reader gets by typing the table's formulas."""
    tables = model.summary().tables
    table = tables[title] if title else tables.get("Formula", tables["Coefficients"])
    known = {"sin": np.sin, "cos": np.cos, "exp": np.exp, "pi": np.pi, "frame": frame, **frame}

    def value(term):
        if "=" in term:
            return frame[term.split("=")[0]] == term.split("=")[1]
        return eval(re.sub(r"\[(.*?)\]", r"frame['\1']", term).replace("^", "**"), known)

    terms = zip(table["term"][1:], table["coefficient"][1:], strict=True)
    return table["coefficient"][0] + sum(weight * value(term) for term, weight in terms)


def shop(rows=150):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.uniform(-3, 1, rows),
            "kind": rng.choice(["p", "q", "r"], rows),
            "unit cost": rng.uniform(2, 9, rows),
            "open": rng.integers(2, size=rows),
        }
    )
    return frame, np.sin(frame["a"]) * frame["unit cost"] + (frame["kind"] == "q") + rng.normal(
        size=rows
    )


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("estimator", [tk.LinearRegressor, tk.SubsetRegressor])
def test_the_table_reproduces_a_linear_model(basis, estimator):
    frame, y = shop()
    model = estimator(0.01 if estimator is tk.LinearRegressor else 4, basis=basis).fit(frame, y)
    assert_allclose(by_hand(model, frame, "Coefficients"), model.predict(frame), atol=1e-9)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("alpha", [0, None])
def test_the_table_reproduces_a_series(basis, alpha):
    frame, y = shop()
    model = tk.SeriesRegressor(basis=basis, alpha=alpha).fit(frame[["a"]], y)
    assert_allclose(by_hand(model, frame), model.predict(frame[["a"]]), atol=1e-8)


@pytest.mark.parametrize(
    "model", [tk.SeriesRegressor(7), tk.LinearRegressor(0, basis=Polynomial(6))]
)
def test_years_get_a_centred_formula(model):
    frame = pd.DataFrame({"x": np.arange(1990.0, 2026)})
    tables = model.fit(frame, np.sin(frame["x"] / 4)).summary().tables
    assert tables["Coefficients"]["term"][3] == "x^3"
    assert tables["Formula"]["term"][3] == "((x - 2007.5)/17.5)^3"
    assert_allclose(by_hand(model, frame), model.predict(frame), atol=1e-12)
    assert "Formula" not in model.fit(frame - 2000, np.sin(frame["x"] / 4)).summary().tables


def test_polynomial_weights_are_those_of_raw_monomials():
    x, y = linear_data(80, 3)
    features = PolynomialFeatures(3, include_bias=False).fit(x)
    plain = LinearRegression(tol=0).fit(features.transform(x), y)
    model = tk.LinearRegressor(0, basis=Polynomial(3)).fit(x, y)
    names = [name.replace(" ", "*") for name in features.get_feature_names_out()]
    assert list(model.summary().tables["Coefficients"]["term"][1:]) == names
    assert_allclose([model.intercept_, *model.coef_], [plain.intercept_, *plain.coef_], rtol=1e-7)
    assert_allclose(model.coef_path_[0], model.coef_)
    raw = tk.LinearRegressor(0).fit(features.transform(x), y)
    assert_allclose(model.coef_se_, raw.coef_se_)
    model = tk.LinearRegressor(0.1, basis=Polynomial(3), standardize=False).fit(x, y)
    assert_allclose(model.coef_, Ridge(8).fit(features.transform(x), y).coef_, rtol=1e-6)


def test_terms_of_several_columns():
    def terms(basis, columns):
        model = tk.LinearRegressor(1, basis=basis).fit(shop()[0][columns], shop()[1])
        return model.summary().tables["Coefficients"]["term"][1:]

    assert terms("polynomial", ["a", "open"]) == ("a", "open", "a^2", "a*open")
    separate = terms(Polynomial(2, interactions=False), ["a", "unit cost"])
    assert separate == ("a", "[unit cost]", "a^2", "[unit cost]^2")
    waves = terms(Trigonometric(2, period=12), ["a", "unit cost"])
    assert len(waves) == 12
    assert {"cos(2*pi*2*a/12)", "sin(2*pi*a/12)*cos(2*pi*[unit cost]/12)"} < set(waves)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_folds_place_their_own_basis(basis, penalty):
    x, y = linear_data(50, 2)
    model = tk.LinearRegressor([0.03, 0.3], penalty=penalty, basis=basis, risk=folds(50, 3)).fit(
        x, y
    )
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, folds(50, 3)), rtol=1e-4)
    assert_allclose(model.coef_path_[model.fitted_.choice.index], model.coef_, atol=1e-6)


@pytest.mark.parametrize("basis", BASES)
def test_units_origins_and_sparsity_do_not_matter(basis):
    x, y = linear_data(60, 2)
    model = tk.LinearRegressor(basis=basis)
    fitted, other = model.fit(x, y).predict(x), x * [1e-6, 3.15e7] + [0, 1.7e9]
    assert_allclose(model.fit(other, y).predict(other), fitted, atol=1e-6)
    assert_allclose(model.fit(sparse.csr_array(x), y).predict(sparse.csr_array(x)), fitted)


def test_a_product_is_kept_only_if_all_its_columns_are():
    x, y = linear_data(60, 2)
    model = tk.LinearRegressor(1e12, basis="polynomial", keep=[0]).fit(x, y)
    assert (np.abs(model.coef_) > 1e-8).tolist() == [True, False, True, False, False]
    with pytest.raises(tk.InputError, match="mixes all numeric columns"):
        tk.LinearRegressor(basis="rbf", keep=[0]).fit(x, y)


def test_each_centre_is_the_row_that_helps_most():
    x, weights = linear_data(40, 2)[0], np.random.default_rng(0).uniform(0.2, 3, 40)
    scaled = x / np.sqrt(np.diag(np.cov(x.T, aweights=weights, bias=True)))
    distances, nearest = np.sum((scaled[:, None] - scaled) ** 2, axis=2), np.inf
    for centre in Sites(x, weights).first(8):
        best = np.argmin(np.minimum(distances, nearest) @ weights)
        nearest = np.minimum(nearest, distances[best])
        assert (centre == x[best]).all()


@pytest.mark.parametrize(("basis", "part"), [(Hinges(0.5), Hinges), (np.tanh, np.tanh)])
def test_your_own_basis_is_saved_by_name(basis, part, tmp_path):
    x, y = linear_data(60, 2)
    model = tk.LinearRegressor(basis=basis).fit(x, y)
    terms = basis.columns(x) if part is Hinges else basis(x)
    assert_allclose(model.coef_, tk.LinearRegressor().fit(terms, y).coef_)
    tk.save(model, tmp_path / "model")
    assert_allclose(tk.load(tmp_path / "model", parts=[part]).predict(x), model.predict(x))
    with pytest.raises(tk.InputError, match=part.__name__):
        tk.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        ("fourier", "no basis 'fourier'"),
        (Polynomial, "not a basis"),
        (Polynomial(40), "limit"),
        (lambda x: x[:, 0], "shaped"),
        (lambda x: np.where(x > 0, x, np.nan), "NaN"),
    ],
)
def test_bad_bases_are_refused(basis, message):
    with pytest.raises(tk.InputError, match=message):
        tk.LinearRegressor(basis=basis).fit(*linear_data(30, 8))
