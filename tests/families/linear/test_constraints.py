"""Bounds and fits without an intercept, against glmnet, SciPy and plain refits."""

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds, linear_data
from scipy import optimize, sparse
from sklearn.base import clone

import tikhon as tk
from tikhon.contracts import Split, grid
from tikhon.contracts.shortcuts import refit_each_row
from tikhon.data.table import as_table
from tikhon.fitting import Dataset
from tikhon.penalties import Bridge, ElasticNet, Ridge, WeightElimination

# Signs, a box, a fixed value, and two that exclude zero.
LIMITS = {0: (0, 0.05), 1: (0, None), 2: (0.02, 0.02), 3: (0.03, None), 4: (-1, -0.01)}
SIGNS = {0: (None, 0.05), 1: (0, None), 3: (None, 0)}
pytestmark = pytest.mark.filterwarnings("error::tikhon.errors.ConvergenceWarning")


def problem(loss, rows=70, columns=6, seed=0, **arguments):
    rng, (x, y) = np.random.default_rng(seed), linear_data(rows, columns, seed)
    x[:, 3:] *= rng.random(x[:, 3:].shape) < 0.4
    link = (y - y.mean()) / y.std()
    if loss in ("logistic", "multinomial"):
        cuts = [0.3] if loss == "logistic" else [-0.5, 0.5]
        return tk.LinearClassifier(**arguments), x, np.digitize(link + rng.normal(size=rows), cuts)
    targets = {"poisson": rng.poisson(np.exp(link)), "gamma": rng.gamma(3, np.exp(link))}
    return tk.LinearRegressor(loss=loss, **arguments), x, targets.get(loss, 2 + link)


def path_of(model, x, y):
    recipe = model.recipe()
    return recipe.family.path(recipe.prepare(Dataset(as_table(x), y)).sample)


def ends(limits, width):
    pairs = np.array([(limits or {}).get(j, (None, None)) for j in range(width)], dtype=float)
    return np.nan_to_num(pairs[:, 0], nan=-np.inf), np.nan_to_num(pairs[:, 1], nan=np.inf)


def assert_no_solver_does_better(model, x, y, from_zero=True):
    """L-BFGS-B, on the positive and negative parts of the standardized coefficients."""
    loss, spread = model.fitted_.loss, x.std(axis=0)
    coef, (lower, upper) = np.atleast_2d(model.coef_), ends(model.bounds, x.shape[1])
    assert (coef >= lower).all()
    assert (coef <= upper).all()
    assert model.fit_intercept or not np.any(model.intercept_)
    value = np.vectorize(model.penalty.value)

    def objective(flat):
        plus, minus = flat[len(coef) :].reshape(2, *coef.shape)
        link = (x / spread) @ (plus - minus).T + flat[: len(coef)]
        deviance = loss.deviance(y * 1.0, link if len(coef) > 1 else link[:, 0])
        return deviance.mean() / 2 + model.alpha * value(plus + minus).sum()

    def parts(values):
        scaled = np.broadcast_to(values * spread, coef.shape)
        return np.maximum([scaled, -scaled], 0)

    low, high = np.sort([parts(lower), parts(upper)], axis=0).reshape(2, -1)
    intercepts = [(None, None) if model.fit_intercept else (0, 0)] * len(coef)
    ours = np.append(model.intercept_, parts(coef))
    start = np.append(np.zeros(len(coef)), low) if from_zero else ours
    limits, options = [*intercepts, *zip(low, high, strict=True)], {"ftol": 1e-14, "gtol": 1e-9}
    found = optimize.minimize(objective, start, bounds=limits, options=options)
    assert objective(ours) <= found.fun + 1e-9
    assert objective(ours) >= found.fun - 1e-5


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "name",
    [
        "diabetes_nonnegative",
        "prostate_nonnegative",
        "prostate_no_intercept",
        "prostate_no_intercept_unscaled",
    ],
)
def test_matches_glmnet(name, layout):
    case, x, y = reference.case("losses", name)
    given = {key: case[key] for key in ("fit_intercept", "standardize")}
    for alpha, coef, intercept in zip(case["lambda"], case["coef"], case["intercept"], strict=True):
        model = tk.LinearRegressor(alpha, penalty="lasso", bounds=(case["lower"], None), **given)
        model.fit(layout(x.to_numpy()), y)
        assert_allclose(model.coef_, coef, rtol=1e-6)
        assert_allclose(model.intercept_, intercept, rtol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma", "logistic", "multinomial"])
@pytest.mark.parametrize("penalty", [Ridge(), ElasticNet(1), ElasticNet(0.5), Bridge(1.5)], ids=str)
def test_matches_a_general_solver(loss, penalty):
    for bounds, intercept in (LIMITS, True), (SIGNS, False), (None, False):
        given = {"penalty": penalty, "bounds": bounds, "fit_intercept": intercept}
        model, x, y = problem(loss, alpha=0.05, risk=0.3, **given)
        assert_no_solver_does_better(model.fit(x, y), x, y)
        assert_allclose(clone(model).fit(sparse.csr_array(x), y).coef_, model.coef_, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("penalty", [Bridge(0.5), WeightElimination(0.3)], ids=str)
def test_a_nonconvex_fit_is_a_local_minimum(loss, penalty):
    model, x, y = problem(loss, alpha=0.02, penalty=penalty, bounds=LIMITS, risk=0.3)
    assert_no_solver_does_better(model.fit(x, y), x, y, from_zero=False)


@pytest.mark.parametrize(("loss", "shape"), [("squared", (150, 400)), ("logistic", (1700, 40))])
@pytest.mark.parametrize(("bounds", "intercept"), [((0, 0.1), True), ((0.001, None), False)])
def test_large_fits_meet_the_conditions_for_a_minimum(loss, shape, bounds, intercept):
    given = {"penalty": "lasso", "bounds": bounds, "fit_intercept": intercept}
    model, x, y = problem(loss, *shape, alpha=0.02, risk=0.3, **given)
    link = x @ model.fit(x, y).coef_ + model.intercept_
    slope = model.fitted_.loss.derivatives(y * 1.0, link)[0] @ x / len(y) / x.std(axis=0) + 0.02
    assert slope[model.coef_ > bounds[0]].max() < 1e-6
    assert slope[model.coef_ < (bounds[1] or np.inf)].min() > -1e-6


@settings(max_examples=15)
@given(st.integers(0, 999), st.lists(st.floats(-1, 1), min_size=2, max_size=2).map(sorted))
def test_least_squares_in_a_box_is_scipys(seed, box):
    x, y = linear_data(30, 5, seed)
    box = box[0], box[1] + 1e-3
    model = tk.LinearRegressor(0, bounds=box, fit_intercept=False, risk=0.3).fit(x, y)
    expected = optimize.lsq_linear(x, y, box, "bvls", tol=1e-14)
    assert_allclose(model.coef_, expected.x, atol=1e-7)
    assert_array_equal(np.isin(model.coef_, box), expected.active_mask != 0)
    assert_allclose(model.dof_, np.sum(expected.active_mask == 0), atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("given", [{"bounds": LIMITS}, {"fit_intercept": False}], ids=str)
def test_folds_and_leaving_one_out_equal_refits(loss, penalty, given):
    model, x, y = problem(loss, 25, penalty=penalty, **given)
    x[1:, 3] = 1  # Constant in some folds.
    path, knobs, splits = path_of(model, x, y), grid(alpha=[0.3, 0.01]), folds(25, 3)
    validation = path.validation([Split(*pair) for pair in splits])
    for k, (train, test) in enumerate(splits):
        expected = path_of(model, x[train], y[train]).predict(knobs, x[test])
        # A refit would take that column for the intercept that it lacks.
        if given.get("fit_intercept", True) or 0 in train:
            assert_allclose(validation.predict(k, knobs), expected, atol=1e-4)
    quick = np.concatenate(path.leave_one_out(knobs, lambda _, link: link))
    plain = np.concatenate(refit_each_row(path, knobs, lambda _, link: link))
    assert_allclose(quick, plain, atol=1e-4)


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "elastic-net"])
def test_degrees_of_freedom_are_the_divergence(penalty):
    given = {"penalty": penalty, "bounds": SIGNS, "fit_intercept": False, "risk": 0.3}
    model, x, y = problem("squared", 20, alpha=0.05, **given)
    fit = model.fit(x, y).predict(x)
    moved = [clone(model).fit(x, y + 1e-4 * unit).predict(x) @ unit for unit in np.eye(20)]
    assert_allclose(model.dof_, np.sum(moved - fit) / 1e-4, atol=1e-3)


def test_errors_through_the_origin_are_the_textbooks_and_bounds_have_none():
    x, y = linear_data(50, 3)
    model = tk.LinearRegressor(0, fit_intercept=False).fit(x, y)
    coef, (squares,), *_ = np.linalg.lstsq(x, y)
    assert_allclose(model.coef_, coef)
    assert_allclose(model.coef_se_, np.sqrt(np.linalg.inv(x.T @ x).diagonal() * squares / 47))
    assert_allclose(model.predict_interval(np.zeros((1, 3)), kind="confidence"), 0)
    bounded = tk.LinearRegressor(0, bounds=(0, None)).fit(x, y)
    assert not hasattr(bounded, "coef_se_")
    with pytest.raises(tk.InputError, match="confidence"):
        bounded.predict_interval(x, kind="confidence")


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_a_column_of_ones_is_an_intercept(loss, penalty):
    model, x, y = problem(loss, alpha=0.05, penalty=penalty)
    own = clone(model).set_params(fit_intercept=False).fit(np.insert(x, 0, 1, axis=1), y)
    assert_allclose(own.coef_, np.append(model.fit(x, y).intercept_, model.coef_), atol=1e-6)
    assert_allclose(own.dof_, model.dof_, atol=1e-5)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_the_search_goes_past_columns_that_stand_in_for_an_intercept(penalty):
    x = np.random.default_rng(0).normal(size=(200, 80))
    x[:, 0] += 300
    mean = x[:, :3] @ [1, 2, -2]
    y = mean + np.random.default_rng(1).normal(size=200)
    model = tk.LinearRegressor(penalty=penalty, fit_intercept=False).fit(x, y)
    assert np.mean((model.predict(x) - mean) ** 2) < 0.6


def test_a_bounded_category_under_the_lasso():
    rng = np.random.default_rng(0)
    codes = rng.choice(4, 90, p=[0.5, 0.3, 0.1, 0.1])
    y = np.array([0, 2, -1, 0.3])[codes] + rng.normal(size=90)
    z, frame = np.eye(4)[codes], pd.DataFrame({"c": np.array(list("abcd"))[codes]})

    def objective(flat):
        length = np.linalg.norm(flat[1:] * z.std(axis=0))
        return np.mean((y - flat[0] - z @ flat[1:]) ** 2) / 2 + 0.1 * 2 * length

    for box in (0, None), (-0.2, 0.7), (0.1, 1):
        model = tk.LinearRegressor(0.1, penalty="lasso", bounds={"c": box}).fit(frame, y)
        found = optimize.minimize(objective, np.full(5, 0.5), bounds=[(None, None), *[box] * 4])
        assert_allclose(model.coef_, found.x[1:], atol=1e-3)
        assert objective(np.append(model.intercept_, model.coef_)) <= found.fun + 1e-10


@pytest.mark.parametrize(("bounds", "intercept"), [(LIMITS, True), (SIGNS, False), (None, False)])
def test_a_constrained_quantile_matches_a_linear_program(bounds, intercept):
    given = {"bounds": bounds, "fit_intercept": intercept, "loss": tk.losses.Quantile(0.7)}
    (_, x, y), (lower, upper) = problem("squared"), ends(bounds, 6)
    model = tk.LinearRegressor(0, risk=0.3, **given).fit(x, 3 * y)
    costs = np.repeat([0, 0.7, 0.3], [7, 70, 70])
    sides = np.hstack([np.full((70, 1), intercept), x, np.eye(70), -np.eye(70)])
    limits = [(None, None), *zip(lower, upper, strict=True), *[(0, None)] * 140]
    found = optimize.linprog(costs, A_eq=sides, b_eq=3 * y, bounds=limits)
    assert_allclose(np.append(model.intercept_, model.coef_), found.x[:7], atol=1e-3)
    assert_array_equal(model.coef_, np.clip(model.coef_, lower, upper))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_bounded_cox_model_matches_a_general_solver(l1_ratio):
    (_, x, link), penalty = problem("squared"), ElasticNet(l1_ratio)
    duration, event = np.random.default_rng(0).exponential(np.exp(-link)), np.arange(70) % 5 > 0
    model = tk.LinearRegressor(0.05, loss="cox", penalty=penalty, bounds=LIMITS, risk=3)
    model.fit(x, duration, event=event)

    def objective(coef):
        at_risk = (duration >= duration[:, None]) @ np.exp(x @ coef)
        loss = event @ (np.log(at_risk) - x @ coef) / 70
        return loss + 0.05 * penalty.value(coef * x.std(axis=0)).sum()

    lower, upper = ends(LIMITS, 6)
    found = optimize.minimize(objective, np.zeros(6), bounds=np.transpose([lower, upper]))
    assert_array_equal(model.coef_, np.clip(model.coef_, lower, upper))
    assert found.fun - 1e-4 < objective(model.coef_) <= found.fun + 1e-10


def test_bounds_are_on_the_users_columns_and_terms():
    x, y = linear_data(60, 3)
    x = np.column_stack([np.full(60, np.nan), x, np.full(60, 5.0)])
    for bounds in {2: (0.3, 0.7), 4: (1, 2)}, ([None, None, 0.3, None, 1], None):
        with pytest.warns(tk.DataWarning):
            model = tk.LinearRegressor(bounds=bounds).fit(x, y)
        assert_array_equal(model.coef_[[0, 2, 4]], [0, 0.3, 1])
        assert_array_equal(model.coef_path_[:, 4], 1)
        assert_allclose(model.predict(x).mean(), y.mean())
    given = {"basis": "polynomial", "fit_intercept": False, "bounds": (0, None)}
    curve = tk.LinearRegressor(**given).fit(x[:, 1:3], y)
    assert curve.predict([[0, 0]]) == 0 <= curve.coef_.min()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bounds": {"b": (1, 0)}}, "column 'b' contradict"),
        ({"bounds": ([0, 0, 2], 1)}, "column 'c' contradict"),
        ({"bounds": (np.inf, None)}, "column 'a' contradict"),
        ({"bounds": {"b": (np.nan, 1)}}, "column 'b' must be numbers"),
        ({"bounds": {"b": 0}}, "column 'b' must be a pair"),
        ({"bounds": {"d": (0, 1)}}, "bounds names 'd'"),
        ({"bounds": 0}, "must be a pair"),
        ({"bounds": ([0, 0], None)}, "each of the 3 columns"),
        ({"bounds": {"a": (0, 1)}, "basis": "polynomial"}, "A basis replaces"),
        ({"bounds": (0, 1), "loss": "hinge"}, "hinge loss takes neither"),
        ({"fit_intercept": "no"}, "True or False"),
    ],
)
def test_bad_constraints_are_named(given, message):
    x, y = linear_data(30, 3)
    with pytest.raises(tk.InputError, match=message):
        tk.LinearClassifier(**given).fit(pd.DataFrame(x, columns=list("abc")), y > 3)
