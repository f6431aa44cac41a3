from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds, linear_data, refitted_risk
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import scale

import tikhon as tk
from tikhon.contracts import Split, grid
from tikhon.data.table import as_table
from tikhon.families.network import training as network
from tikhon.families.network.backpropagation import objective
from tikhon.families.shared.training_rows import TrainingRows
from tikhon.fitting import Dataset
from tikhon.losses import loss_named
from tikhon.penalties import Ridge as RidgePenalty
from tikhon.penalties import WeightElimination


def curved(rows, columns=3, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] ** 2 / 2 + noise * rng.normal(size=rows)


def path_of(estimator, x, y):
    recipe = estimator.recipe()
    return recipe.family.path(recipe.prepare(Dataset(as_table(x), y)).sample)


@pytest.mark.parametrize("units", [0, 3])
@pytest.mark.parametrize("penalty", [RidgePenalty(), WeightElimination(0.7)])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_gradients_match_finite_differences(classes, penalty, units):
    rng, count, alpha = np.random.default_rng(0), 700, 0.05
    x, shares = rng.normal(size=(count, 4)), rng.dirichlet(np.ones(count))
    y = rng.integers(classes, size=count) * 1.0 if classes else rng.normal(size=count)
    targets = np.eye(classes)[y.astype(int)] if classes > 2 else y[:, None]
    rows = TrainingRows(x, targets, shares, classes > 0)
    descent = network.Descent(rows, units, network.WeightDecay(penalty, 2.0), 0)
    descent.weights[:] = rng.normal(size=len(descent.weights))

    def plain(weights):
        inner, outer = descent.split(weights)
        features = np.tanh(x @ inner[:, :-1].T + inner[:, -1]) if units else x
        link = np.squeeze(features @ outer[:, :-1].T + outer[:, -1])
        cost = sum(penalty.value(2 * layer[:, :-1]).sum() for layer in (inner, outer))
        return shares @ loss_named(None, classes).deviance(y, link) / 2 + alpha * cost

    at, gradient = descent.weights.astype(float), np.empty_like(descent.weights)
    objective(rows.whole, units, descent.ridge(alpha), descent.weights, gradient)
    differences = [(plain(at + h) - plain(at - h)) / 2e-6 for h in 1e-6 * np.eye(len(at))]
    assert_allclose(gradient, differences, atol=3e-6)
    assert_allclose(descent.value(rows.whole, alpha), plain(at), rtol=1e-6)


@pytest.mark.parametrize(("activation", "function"), [("sigmoid", expit), ("tanh", np.tanh)])
def test_the_attributes_are_a_minimum_of_the_stated_objective(activation, function):
    x, y = curved(150, noise=0.3)
    x, y, alpha = scale(x), scale(y), 1e-3
    model = tk.NetworkRegressor(alpha, units=3, activation=activation).fit(x, y)

    def predict(weights):
        return (
            function(x @ weights[:9].reshape(3, 3).T + weights[12:15]) @ weights[9:12] + weights[15]
        )

    def stated(weights):
        return np.mean((predict(weights) - y) ** 2) / 2 + alpha / 2 * np.sum(weights[:12] ** 2)

    parts = model.hidden_coef_, model.output_coef_, model.hidden_intercept_, model.intercept_
    found = np.concatenate(parts, axis=None)
    assert_allclose(predict(found), model.predict(x), atol=1e-12)
    assert stated(found) < 1.005 * minimize(stated, found).fun


@pytest.mark.parametrize("shape", [(80, 5), (20, 60)])
def test_no_units_is_ridge_regression(shape):
    x, y = linear_data(*shape)
    model = tk.NetworkRegressor(0.3, units=0).fit(x, y)
    expected = Ridge(0.3 * len(y)).fit(scale(x), y).coef_
    assert_allclose(model.output_coef_ * x.std(axis=0), expected, atol=2e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_no_units_is_logistic_regression(classes):
    x, y = linear_data(120, 4, noise=2)
    y = pd.qcut(y, classes, labels=False)
    model = tk.NetworkClassifier(0.05, units=0).fit(x, y)
    expected = LogisticRegression(C=1 / (0.05 * len(y)), tol=1e-9).fit(scale(x), y)
    assert_allclose(model.predict_proba(x), expected.predict_proba(scale(x)), atol=1e-3)


def test_input_noise_is_ridge_in_expectation():
    x, y = linear_data(100, 5)
    noisy = tk.NetworkRegressor(0, units=0, input_noise=0.7, risk=0.2)
    fits = [noisy.set_params(random_state=seed).fit(x, y).output_coef_ for seed in range(30)]
    fits = np.array(fits) * x.std(axis=0)
    ridge = Ridge(0.7**2 * len(y)).fit(scale(x), y).coef_
    error = fits.std(axis=0) / np.sqrt(len(fits))
    assert (np.abs(fits.mean(axis=0) - ridge) < 3.5 * error).all()
    assert np.abs(Ridge(0).fit(scale(x), y).coef_ - ridge).max() > 100 * error.max()


def test_early_stopping_tracks_the_ridge_path():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(30, 30)))[0]
    x = scale(rng.normal(size=(200, 30)) * np.geomspace(1, 0.02, 30) @ rotation)
    y = x @ rng.normal(size=30) + rng.normal(size=200)
    alphas = np.geomspace(1e2, 1e-6, 200)
    ridge = np.array([Ridge(alpha * len(y)).fit(x, y).coef_ for alpha in alphas])
    nearest = []
    for steps in (1, 3, 8, 20, 50):
        coef = tk.NetworkRegressor(units=0, early_stopping=steps).fit(x, y).output_coef_
        gaps = np.linalg.norm(ridge - coef, axis=1) / np.linalg.norm(ridge[-1])
        assert gaps.min() < 0.15
        nearest.append(alphas[gaps.argmin()])
    assert (np.diff(nearest) < 0).all() and nearest[0] > 300 * nearest[-1]


def test_early_stopping_has_a_curve_that_turns_up():
    model = tk.NetworkRegressor(units=16, early_stopping=True).fit(*curved(80, 6, noise=0.5))
    curve = model.curve_
    assert model.alpha_ == 0 and curve.knob.steps[0] < model.steps_ < curve.knob.steps[-1]
    assert (np.diff(curve.train) < 0).all()


def test_weight_elimination_prunes_useless_inputs():
    """Rounding decides which minimum one fit finds, so this pools several tables."""
    tables = [curved(400, 8, seed, noise=0.3) for seed in range(5)]

    def pooled(**options):
        fits = [tk.NetworkRegressor(units=8, **options).fit(x, y) for x, y in tables]
        return np.mean([f.importance_ for f in fits], axis=0), np.mean([f.risk_ for f in fits])

    pruned, pruned_risk = pooled(penalty=WeightElimination(0.2))
    decayed, decayed_risk = pooled()
    assert pruned[2:].sum() < decayed[2:].sum() / 4
    assert pruned[2:].max() < pruned[:2].min() / 20
    assert pruned_risk < decayed_risk


def test_weight_elimination_spares_large_weights_of_a_linear_model():
    x, y = linear_data(200, 12, noise=0.3)
    fit = tk.NetworkRegressor(0.002, units=0, penalty=WeightElimination(0.02)).fit(x, y)
    plain = Ridge(0).fit(x, y).coef_
    assert_allclose(fit.output_coef_[:3], Ridge(0).fit(x[:, :3], y).coef_, rtol=0.02)
    assert np.abs(fit.output_coef_[3:]).sum() < np.abs(plain[3:]).sum() / 5


@pytest.mark.parametrize("classes", [2, 3])
def test_shuffled_labels_do_no_better_than_the_base_rate(classes):
    x, y = curved(300)
    y = np.random.default_rng(1).permutation(pd.qcut(y, classes, labels=False))
    model = tk.NetworkClassifier().fit(x, y)
    se = model.curve_.se[model.curve_.risk.argmin()]
    assert 2 * np.log(classes) - 2 * se - 1e-6 < model.risk_ < 1.01 * 2 * np.log(classes)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": [0, 2e-4, 1e-3, 0.5], "units": [2, 5]},
        {"alpha": [1e-4, 1e-2], "units": 4, "penalty": WeightElimination()},
    ],
)
def test_the_curve_equals_a_plain_loop_of_refits(options):
    x, y = curved(60)
    splits, weights = folds(60, 3), np.random.default_rng(1).uniform(0.2, 3, 60)
    model = tk.NetworkRegressor(risk=splits, **options).fit(x, y, sample_weight=weights)
    held_out = refitted_risk(model, x, y, splits, weights)
    # Under weight elimination, one fit to all rows ends in a far poorer minimum than its folds'.
    seen = refitted_risk(model, x, y, [(np.arange(60), np.arange(60))], weights)
    assert_allclose(model.curve_.risk, np.maximum(held_out, seen), rtol=1e-9)


def test_a_fold_never_sees_its_held_out_rows():
    x, y = curved(90)
    splits, knobs = folds(90, 3), grid(units=4, alpha=[1e-2, 1e-4])
    other = y.copy()
    other[splits[0][1]] += 5
    predictions = []
    for target in (y, other):
        validation = path_of(tk.NetworkRegressor(), x, target).validation(
            [Split(*pair) for pair in splits]
        )
        validation.losses(knobs)
        predictions.append(validation.predict(0, knobs))
    assert_array_equal(*predictions)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"early_stopping": True},
        {"early_stopping": [7, 25, 33], "alpha": 1e-3, "penalty": WeightElimination()},
        {"input_noise": None, "units": 8, "alpha": 1e-4, "risk": 3},
    ],
)
def test_refitting_at_the_choice_gives_the_same_model(options):
    x, y = curved(100)
    model = tk.NetworkRegressor(**options).fit(x, y)
    knobs = {name: getattr(model, f"{name}_") for name in model.curve_.knob.dtype.names}
    knobs["early_stopping"] = knobs.pop("steps", False)
    assert_array_equal(
        tk.NetworkRegressor(**options | knobs).fit(x, y).predict(x), model.predict(x)
    )
    assert model.risk_ < 0.3 * y.var()


def test_many_rows_give_the_same_fits_in_any_order_of_asking():
    x, y = curved(5000)
    knobs = grid(units=4, alpha=[1e-2, 3e-4, 1e-4])
    down = path_of(tk.NetworkRegressor(), x, y).train(knobs)
    assert_array_equal(path_of(tk.NetworkRegressor(), x, y).train(knobs[::-1])[::-1], down)
    assert (np.diff(down) < 0).all()


def test_the_random_start_does_not_decide():
    x, y = make_friedman1(500, 6, noise=1, random_state=0)
    sample = path_of(tk.NetworkRegressor(), x, y).sample
    family, knobs = tk.NetworkRegressor().recipe().family, grid(units=4, alpha=1e-5)
    errors = [family.path(replace(sample, seed=seed)).train(knobs)[0] for seed in range(12)]
    assert max(errors) < 1.25 * min(errors)


def test_the_search_outlasts_a_level_stretch():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 1))
    assert (
        tk.NetworkRegressor().fit(x, np.sin(25 * x[:, 0]) + rng.normal(0, 0.1, 300)).risk_ < 0.015
    )
    x = rng.choice([-1.0, 1.0], (400, 6)) + rng.normal(0, 0.1, (400, 6))
    assert tk.NetworkClassifier().fit(x, x[:, :4].prod(axis=1) > 0).risk_ < 0.05


def test_an_automatic_search_skips_hopeless_candidates_and_a_given_grid_does_not():
    x, y = linear_data(100, 3)
    knob = tk.NetworkRegressor().fit(x, y).curve_.knob
    assert knob.units.max() <= 32 and knob.alpha.min() > 1e-7
    assert len(tk.NetworkRegressor([1e-9, 1e-3, 50], units=[1, 20]).fit(x, y).curve_) == 6


@settings(max_examples=10)
@given(st.integers(0, 2**16), st.sampled_from([0, 2, 3]))
def test_how_the_table_is_written_changes_nothing(seed, classes):
    rng = np.random.default_rng(seed)
    x, y = curved(50, seed=seed)
    kind = tk.NetworkClassifier if classes else tk.NetworkRegressor
    y = pd.qcut(y, classes, labels=False) if classes else y
    counts = rng.integers(1, 4, 50)
    first = kind(1e-3, units=4, risk=0.2).fit(x, y, sample_weight=counts)
    other = (x * rng.choice([-1e-6, 3, 1e5], 3) + 0.1)[:, rng.permutation(3)]
    rows = rng.permutation(np.repeat(np.arange(50), counts))
    second = kind(1e-3, units=4, risk=0.2).fit(other[rows], (1000 - 7 * y)[rows])
    if classes:
        assert_allclose(second.predict_proba(other)[:, ::-1], first.predict_proba(x), atol=1e-7)
    else:
        assert_allclose((1000 - second.predict(other)) / 7, first.predict(x), atol=1e-7)


def test_constant_columns_get_no_weight_and_tiny_ones_are_used():
    x, y = curved(100)
    x = x * [1e-12, 1, 0] + [0, 0, 0.1]
    weights = np.random.default_rng(0).uniform(size=100)
    model = tk.NetworkRegressor(1e-4, units=6).fit(x, y, sample_weight=weights)
    assert not model.hidden_coef_[:, 2].any() and model.score(x, y) > 0.9


def test_a_fit_cut_short_warns(monkeypatch):
    monkeypatch.setattr(network, "MAX_STEPS", 3)
    with pytest.warns(tk.ConvergenceWarning, match="still improving"):
        tk.NetworkRegressor(1e-3, units=4).fit(*curved(50))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "relu"}, "no activation"),
        ({"penalty": "lasso"}, "smooth penalty"),
        ({"units": 2.5}, "whole numbers"),
        ({"units": 10**12}, "memory"),
        ({"input_noise": -1}, "input_noise must"),
        ({"early_stopping": "yes"}, "early_stopping must"),
        ({"early_stopping": 10**9}, "goes up to"),
        ({"risk": "gcv"}, "Use risk=10"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(tk.InputError, match=message):
        tk.NetworkRegressor(**options).fit(*curved(30))
