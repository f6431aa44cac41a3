import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from plainly import linear_data, splits_from
from sklearn.linear_model import LassoLars

import tikhon as tk
from tikhon.penalties import ElasticNet


@pytest.mark.parametrize(
    "name",
    [
        "prostate_lasso",
        "prostate_enet_textbook",
        "diabetes_lasso",
        "diabetes_enet_textbook",
        "prostate_lasso_weights_penalty_factor",
    ],
)
def test_matches_glmnet_paths(name):
    expected, x, y = reference.case("glmnet_paths", name)
    model = tk.LinearRegressor(
        expected["lambda"],
        penalty=ElasticNet(expected["alpha"]),
        penalty_factor=expected.get("penalty_factor"),
    ).fit(x, y, expected.get("weights"))
    spread = x.std().to_numpy()
    coef = np.array(expected["coef_tight"]) * spread
    assert_allclose(model.coef_path_ * spread, coef, atol=1e-6 * np.abs(coef).max())
    assert np.count_nonzero(model.coef_path_, axis=1).tolist() == expected["n_nonzero"]
    chosen = expected["lambda"].index(model.alpha_)
    assert_allclose(model.coef_ * spread, coef[chosen], atol=1e-8 * np.abs(coef).max())
    assert_allclose(model.intercept_, expected["intercept_tight"][chosen], rtol=1e-7)


@pytest.mark.parametrize("rule", ["min", "1se"])
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("prostate_gaussian", tk.LinearRegressor()),
        ("diabetes_gaussian", tk.LinearRegressor()),
        ("biochemists_poisson", tk.LinearRegressor(loss="poisson")),
        ("saheart_binomial", tk.LinearClassifier()),
        ("wine_multinomial", tk.LinearClassifier()),
    ],
)
def test_matches_cv_glmnet(name, model, rule):
    expected, x, y = reference.case("glmnet_cv", name)
    splits = splits_from(expected["foldid"])
    model.set_params(alpha=expected["lambda"], penalty="lasso", risk=splits, rule=rule).fit(x, y)
    # glmnet caps probabilities at 1 - 1e-5, which shows where the classes are separable.
    assert_allclose(model.curve_.risk, expected["cvm_tight"], rtol=1e-4 if "wine" in name else 1e-6)
    assert_allclose(model.curve_.se, expected["cvsd_tight"], rtol=1e-4)
    assert model.alpha_ == expected[f"lambda_{rule}"]
    fit, spread = expected[f"fit_{rule}"], x.std().to_numpy()
    coef = np.array(fit["coef"]) * spread
    assert_allclose(model.coef_ * spread, coef, atol=1e-4 * np.abs(coef).max())
    assert_allclose(model.intercept_, fit["intercept"], rtol=1e-3)


def test_a_long_summary_lists_the_terms_in_use():
    model = tk.LinearRegressor(0.5, penalty="lasso").fit(*linear_data(50, 200))
    used = np.flatnonzero(model.coef_)
    table = model.summary().to_frame()
    assert list(table["term"]) == ["(intercept)", *(f"x{j}" for j in used)]
    assert_allclose(table["coefficient"][1:], model.coef_[used])


@pytest.mark.parametrize("columns", [90, 500])
def test_spectra_are_scored_as_exactly_as_by_lars(columns):
    rng = np.random.default_rng(0)
    peaks = np.exp(
        -(np.subtract.outer(np.linspace(0, 1, 12), np.linspace(0, 1, columns)) ** 2) / 0.05
    )
    amounts = rng.normal(size=(120, 12))
    x = 10 * rng.normal(size=(120, 1)) + amounts @ peaks + 1e-3 * rng.normal(size=(120, columns))
    y, (train, test) = (
        amounts[:, 4] + 0.1 * rng.normal(size=120),
        splits_from(np.arange(120) % 4)[0],
    )
    alphas = np.geomspace(0.1, 1e-5, 9)
    model = tk.LinearRegressor(alphas, penalty="lasso", risk=[(train, test)]).fit(x, y)
    z = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    # LARS stops within an absolute 1e-7 of alpha, so it is given larger units.
    lars = [LassoLars(1e6 * alpha, max_iter=5000).fit(z[train], 1e6 * y[train]) for alpha in alphas]
    errors = [np.mean((fit.predict(z[test]) / 1e6 - y[test]) ** 2) for fit in lars]
    assert_allclose(model.curve_.risk, errors, rtol=1e-4)
