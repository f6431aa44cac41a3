"""Each solver against the conditions for a minimum, and each shortcut against refitting."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, linear_data, splits_from
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor
from sklearn.model_selection import TimeSeriesSplit

import tikhon as tk
from tikhon.contracts import grid
from tikhon.contracts.shortcuts import refit_each_row
from tikhon.data.table import as_table
from tikhon.families.linear.solvers import newton
from tikhon.fitting import Dataset
from tikhon.penalties import Bridge, ElasticNet, WeightElimination

LOSSES = ["squared", "poisson", "gamma", "binomial", "multinomial"]
# Each shape is solved by another method, and the large ones partly in single precision.
SHAPES = {
    "small": (80, 6),
    "short": (30, 70),
    "tall": (2500, 36),
    "wide": (150, 500),
    "square": (400, 150),
}


def problem(loss, shape, empty=0.0, **arguments):
    rng = np.random.default_rng(1)
    x, y = linear_data(*shape)
    x[:, 3:] *= rng.random(x[:, 3:].shape) >= empty
    link = (y - y.mean()) / y.std()
    if loss in ("binomial", "multinomial"):
        classes = np.digitize(
            link + rng.normal(size=len(y)) / 2, [0.3] if loss == "binomial" else [-0.5, 0.5]
        )
        return tk.LinearClassifier(**arguments), x, classes
    targets = {
        "squared": 50 + link,
        "poisson": rng.poisson(np.exp(link)),
        "gamma": rng.gamma(3, np.exp(link)),
    }
    return tk.LinearRegressor(loss=loss, **arguments), x, targets[loss]


def weights_for(rows):
    return np.random.default_rng(2).uniform(0.2, 3, rows)


def slopes(loss, link, y):
    if loss == "multinomial":
        return softmax(link, axis=1) - np.eye(3)[y]
    link = link[:, 0]
    if loss == "gamma":
        return (1 - y / np.exp(link))[:, None]
    return ({"squared": np.asarray, "poisson": np.exp, "binomial": expit}[loss](link) - y)[:, None]


def path_of(model, x, y, weights=None):
    recipe = model.recipe()
    return recipe.family.path(recipe.prepare(Dataset(as_table(x), y, weights)).sample)


def refitted_risk(model, x, y, splits, weights):
    sample, knobs = path_of(model, x, y, weights).sample, model.curve_.knob
    total = np.zeros(len(knobs))
    for train, test in splits:
        path = model.recipe_.family.path(sample.take(train))
        links = np.stack([path.model(knob).predict(sample.x[test]) for knob in knobs], axis=1)
        total += sample.total_loss(test, links)
    return total / sum(sample.weights[test].sum() for _, test in splits)


@pytest.mark.parametrize("l1", [0, 0.5, 1])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("shape", "form"),
    [
        *((shape, np.asarray) for shape in SHAPES),
        ("small", sparse.csr_array),
        ("wide", sparse.csr_array),
    ],
)
def test_the_fit_is_a_minimum(shape, form, loss, l1):
    model, x, y = problem(
        loss, SHAPES[shape], 0.7, alpha=0.02, penalty=ElasticNet(l1), keep=[1], risk=0.2
    )
    w = weights_for(len(y))
    model.fit(form(x), y, w)
    coef = np.atleast_2d(model.coef_).T
    slope = slopes(loss, x @ coef + model.intercept_, y) * w[:, None] / w.sum()
    spread = np.sqrt(np.diag(np.cov(x.T, aweights=w, bias=True)))[:, None]
    price = 0.02 * (np.arange(len(coef)) != 1)[:, None] * len(coef) / (len(coef) - 1)
    gradient = x.T @ slope / spread + price * (1 - l1) * coef * spread
    excess = np.where(
        coef != 0, np.abs(gradient + price * l1 * np.sign(coef)), np.abs(gradient) - price * l1
    )
    assert excess.max() < 1e-6
    assert np.abs(slope.sum(axis=0)).max() < 1e-6


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("loss", ["squared", "poisson", "binomial", "multinomial"])
@pytest.mark.parametrize("shape", SHAPES)
def test_cross_validation_equals_refitting(shape, loss, penalty):
    rows = SHAPES[shape][0]
    splits, w = folds(rows, 3), weights_for(rows)
    alphas = [0.1, 0.09, 0.08, 0.03]
    model, x, y = problem(loss, SHAPES[shape], alpha=alphas, penalty=penalty, risk=splits)
    model.fit(x, y, w)
    tolerance = 1e-5 if shape == "small" else 1e-3
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, splits, w), rtol=tolerance)


@pytest.mark.parametrize("loss", ["squared", "binomial"])
@pytest.mark.parametrize("shape", ["small", "tall", "square"])
@pytest.mark.parametrize("in_time", [False, True])
def test_folds_cope_with_a_huge_cell_and_a_column_that_is_constant_in_one(shape, loss, in_time):
    model, x, y = problem(loss, SHAPES[shape], alpha=[0.1, 0.03], penalty="lasso")
    x[-1, 0], x[:, 4], x[:, 5] = 999999999, np.arange(len(y)) == len(y) - 1, 0.1
    splits = list(TimeSeriesSplit(2).split(x)) if in_time else folds(len(y), 3)
    splits = [(train, test[test < len(y) - 1]) for train, test in splits]
    w = weights_for(len(y))
    model.set_params(risk=splits).fit(x, y, w)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, splits, w), rtol=1e-3)
    assert model.coef_[5] == 0


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        ("poisson", PoissonRegressor(alpha=0.05)),
        ("gamma", GammaRegressor(alpha=0.05)),
        ("binomial", LogisticRegression(C=1 / (0.05 * 80))),
        ("multinomial", LogisticRegression(C=1 / (0.05 * 80))),
    ],
)
def test_ridge_matches_scikit_learn(loss, peer):
    model, x, y = problem(loss, (80, 6), alpha=0.05, standardize=False)
    peer.set_params(solver="newton-cholesky", tol=1e-12).fit(x, y)
    assert_allclose(model.fit(x, y).coef_, peer.coef_.squeeze(), atol=1e-7)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_an_offset_is_an_exposure(penalty):
    model, x, y = problem("poisson", (80, 6), alpha=0.05, penalty=penalty, standardize=False)
    exposure = weights_for(80) / weights_for(80).mean()
    counts = clone(model).fit(x, y, offset=np.log(exposure))
    rates = model.fit(x, y / exposure, exposure)
    assert_allclose(counts.coef_, rates.coef_, atol=1e-8)
    assert_allclose(counts.predict(x, offset=np.log(exposure)), rates.predict(x) * exposure, 1e-7)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("loss", LOSSES)
def test_leaving_one_out_exactly_and_approximately(loss, penalty):
    model, x, y = problem(loss, (50, 4), penalty=penalty)
    path, knobs = path_of(model, x, y, weights_for(50)), grid(alpha=[0.1])
    plain, quick, rough = (
        np.concatenate(method(path, knobs, lambda _, block: path.sample.loss.mean(block)))
        for method in (
            refit_each_row,
            type(path).leave_one_out,
            type(path).approximate_leave_one_out,
        )
    )
    assert_allclose(quick, plain, rtol=1e-5, atol=1e-5)
    assert np.median(np.abs(rough - plain)) < 0.05 * np.median(
        np.abs(path.sample.loss.mean(path.predict(knobs, x)) - plain)
    )


@pytest.mark.parametrize("shape", [(60, 6), (30, 70)])
@pytest.mark.parametrize("penalty", ["lasso", "elastic-net", Bridge(1.5)])
def test_degrees_of_freedom_are_the_fits_response_to_y(shape, penalty):
    model, x, y = problem("squared", shape, alpha=0.1, penalty=penalty, risk="aic")
    nudged = [
        path_of(model, x, y + 1e-4 * unit).model(grid(alpha=0.1)[0]) for unit in np.eye(len(y))
    ]
    trace = np.trace([fit.predict(x) for fit in nudged] - model.fit(x, y).predict(x)) / 1e-4
    assert_allclose(model.dof_, trace, rtol=2e-3)


def test_an_unpenalized_logistic_fit_has_the_textbook_criteria_and_errors():
    model, x, y = problem("binomial", (200, 4), alpha=0, risk="aic")
    chance = model.fit(x, y).predict_proba(x)[:, 1]
    deviance = -2 * np.log(np.where(y, chance, 1 - chance)).sum()
    assert_allclose(200 * model.risk_, deviance + 2 * 5, rtol=1e-7)
    assert_allclose(
        200 * clone(model).set_params(risk="bic").fit(x, y).risk_,
        deviance + np.log(200) * 5,
        rtol=1e-7,
    )
    design = np.column_stack([np.ones(200), x])
    errors = np.sqrt(np.diag(np.linalg.inv(design.T * chance * (1 - chance) @ design)))
    assert_allclose([model.intercept_se_, *model.coef_se_], errors, rtol=1e-6)
    assert_allclose(model.summary().to_frame()["odds ratio"][1:], np.exp(model.coef_))


@pytest.mark.parametrize("rows", [150, 6000])
@pytest.mark.parametrize("classify", [False, True])
def test_a_category_enters_whole_whatever_its_levels_are_called(rows, classify):
    rng = np.random.default_rng(0)
    codes = rng.choice(5, (2, rows), p=[0.5, 0.2, 0.15, 0.1, 0.05])
    numbers = rng.normal(size=rows)
    y = np.array([0, 1, -1, 2, 0])[codes[0]] + numbers + rng.normal(size=rows)
    y = y > 0 if classify else y
    model = (tk.LinearClassifier if classify else tk.LinearRegressor)(penalty="lasso", risk=3)
    frames = [
        pd.DataFrame({"a": names[codes[0]], "b": names[codes[1]], "c": numbers})
        for names in (np.array(list("vwxyz")), np.array(list("zxvwy")))
    ]
    first, second = (clone(model).fit(frame, y) for frame in frames)
    assert_allclose(np.sort(first.coef_), np.sort(second.coef_), atol=1e-6)
    for unit in (first.coef_path_[:, :5], first.coef_path_[:, 5:10]):
        assert set(np.count_nonzero(unit, axis=1)) <= {0, 5}
    fit = model.set_params(alpha=0.05).fit(frames[0], y)
    z = np.column_stack([np.eye(5)[codes[0]], np.eye(5)[codes[1]], numbers])
    slope = slopes(
        "binomial" if classify else "squared", (z @ fit.coef_ + fit.intercept_)[:, None], y
    )
    gradient, own = (slope[:, 0] @ z / z.std(axis=0))[:5] / rows, (fit.coef_ * z.std(axis=0))[:5]
    assert_allclose(gradient, -0.05 * own / np.sqrt(np.mean(own**2)), atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "binomial"])
def test_large_sparse_ridge_equals_dense(loss, monkeypatch):
    monkeypatch.setattr("tikhon.families.linear.family._MAX_SPARSE_SIDE", 100)
    model, x, y = problem(loss, (600, 200), 0.95, alpha=[1, 0.1], risk=3)
    x[:, 2] += 1e6
    dense = clone(model).fit(x, y, weights_for(600))
    model.fit(sparse.csc_array(x), y, weights_for(600))
    assert_allclose(model.coef_, dense.coef_, atol=1e-6)
    assert_allclose(model.curve_.risk, dense.curve_.risk, rtol=1e-3)
    assert_allclose(model.dof_, dense.dof_, rtol=1e-5)


@pytest.mark.parametrize("alpha", [None, [0, 1e-15, 1e-8, 1]])
@pytest.mark.parametrize("shape", [(60, 5), (400, 100)])
def test_noise_free_data_gets_least_squares(alpha, shape):
    x, y = linear_data(*shape, noise=0)
    model = tk.LinearRegressor(alpha, penalty="lasso").fit(x, y)
    assert_allclose(model.predict(x), y, atol=1e-7)


@pytest.mark.parametrize("alpha", [None, 0])
@pytest.mark.parametrize("penalty", ["ridge", "lasso", Bridge(0.5)])
@pytest.mark.parametrize("classes", [2, 3])
def test_separable_classes_stay_finite(classes, penalty, alpha):
    y = np.arange(45) % classes
    x = np.random.default_rng(0).normal(size=(45, 3)) + 10 * np.eye(3)[y]
    model = tk.LinearClassifier(alpha, penalty=penalty, risk=3).fit(x, y)
    assert np.isfinite(model.coef_).all()
    assert model.predict_proba(x)[np.arange(45), y].min() > 0.9


@pytest.mark.parametrize("arguments", [{}, {"penalty": "lasso"}, {"loss": "hinge"}])
@pytest.mark.parametrize("sizes", [[30, 30, 1], [20, 10]])
def test_a_class_may_be_missing_from_a_fold(arguments, sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None]
    model = tk.LinearClassifier(risk=splits_from(np.arange(len(y)) // 20), **arguments).fit(x, y)
    assert np.isfinite(model.curve_.risk).all()
    assert np.isfinite(model.decision_function(x)).all()


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("shape", [(300, 10), (100, 300)])
def test_random_labels_score_like_the_base_rate(penalty, shape):
    rng = np.random.default_rng(0)
    model = tk.LinearClassifier(penalty=penalty).fit(
        rng.normal(size=shape), rng.random(shape[0]) < 0.5
    )
    assert_allclose(model.risk_, 2 * np.log(2), rtol=0.05)


def test_a_fit_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(newton, "MAX_ROUNDS", 1)
    model, x, y = problem("binomial", (80, 6))
    with pytest.warns(tk.ConvergenceWarning, match="limit of steps"):
        model.fit(x, y)


@given(st.integers(6, 40), st.integers(1, 90), st.integers(0, 99), st.booleans())
def test_the_lasso_path_starts_empty_and_fits_ever_better(rows, columns, seed, classify):
    x, y = linear_data(rows, columns, seed)
    x = np.column_stack([x, x[:, 0]])
    kind, y = (tk.LinearClassifier, y > np.median(y)) if classify else (tk.LinearRegressor, y)
    model = kind(penalty="lasso", risk=3).fit(x, y)
    assert not model.coef_path_[0].any()
    assert model.coef_path_[1].any()
    assert (np.diff(model.curve_.train) <= 1e-7 * model.curve_.train[0]).all()


@pytest.mark.parametrize("penalty", [Bridge(0.5), WeightElimination(0.3)], ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_nonconvex_fits_settle_where_the_loss_is_flat(penalty, seed):
    """There the loss's expansion keeps proposing jumps that the loss itself refuses."""
    x, y = linear_data(30, 40, seed)
    model = tk.LinearClassifier(1e-4, penalty=penalty, risk=2).fit(x, y > np.median(y))
    assert model.score(x, y > np.median(y)) == 1


@pytest.mark.parametrize("loss", ["squared", "binomial", "multinomial"])
def test_approximate_leave_one_out_drops_a_column_with_its_only_row(loss):
    model, x, y = problem(loss, (120, 8), alpha=0.003, penalty="lasso")
    x[:, 4:] = np.eye(120, 4)
    exact, rough = (clone(model).set_params(risk=risk).fit(x, y) for risk in ("loo", "alo"))
    assert exact.coef_[..., 4:].any()
    assert_allclose(rough.risk_, exact.risk_, rtol=0.03)
