"""Binomial, negative binomial, Tweedie and Huber losses, against R and against plain fits."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit

import tikhon as tk
from tikhon.data.table import as_table
from tikhon.fitting import Dataset
from tikhon.losses import Binomial, Huber, NegativeBinomial, Tweedie
from tikhon.studies.refitting import as_one

NAMES = ["binomial", "negative-binomial", "tweedie", "huber"]


def drawn(name, rows=200, seed=0, bend=0.0):
    """x, y, the true means, and what else ``fit`` needs."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 3))
    link = 0.5 + x[:, 0] + bend * np.sin(3 * x[:, 1])
    if name == "binomial":
        trials = rng.integers(1, 30, rows)
        return x, rng.binomial(trials, expit(link)), expit(link), {"trials": trials}
    if name == "huber":
        return x, link + 0.2 * rng.normal(size=rows) + 1e6 * (rng.random(rows) < 0.1), link, {}
    mean = np.exp(link)
    if name == "tweedie":
        return x, rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2), mean, {}
    return x, rng.poisson(mean * rng.gamma(3, 1 / 3, rows)), mean, {}


@pytest.mark.parametrize(
    "name",
    [
        "ships_tweedie",
        "biochemists_tweedie",
        "biochemists_negative_binomial",
        "epil_negative_binomial",
        "esoph_binomial",
        "menarche_binomial",
    ],
)
def test_an_unpenalized_fit_is_r_s(name):
    expected, x, y = reference.case("losses", name)
    table, roles = reference.table(expected["data"]), {}
    for key, role in (
        ("weights", "sample_weight"),
        ("trials", "trials"),
        ("offset_log_of", "offset"),
    ):
        if key in expected:
            roles[role] = np.log(table[expected[key]]) if role == "offset" else table[expected[key]]
    model = tk.LinearRegressor(0, loss=expected["kind"].replace("_", "-")).fit(x, y, **roles)
    assert_allclose(
        [model.intercept_, *model.coef_], [expected["intercept"], *expected["coef"]], 1e-5
    )
    assert_allclose(
        [model.intercept_se_, *model.coef_se_], [expected["intercept_se"], *expected["se"]], 1e-5
    )
    if "theta" in expected:
        assert_allclose(model.theta_, expected["theta"], 1e-5)


@pytest.mark.parametrize(
    "loss", [Binomial(), NegativeBinomial(2), Tweedie(1.3), Huber(0.5)], ids=repr
)
@settings(max_examples=10)
@given(seed=st.integers(0, 99))
def test_gradients_and_constants_follow_the_deviance(loss, seed):
    rng = np.random.default_rng(seed)
    y, link, weights = np.arange(20) % 5 / 4, rng.normal(size=20), rng.uniform(1, 2, 20)
    below, above = (loss.deviance(y, link + shift) / 2 for shift in (-1e-6, 1e-6))
    assert_allclose(loss.derivatives(y, link)[0], (above - below) / 2e-6, 1e-5, 1e-6)
    assert_allclose(loss.deviance(y, loss.link(y)), 0, atol=1e-9)
    best = loss.constant(y, weights, link) + link
    assert weights @ loss.derivatives(y, best)[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", [tk.AdditiveRegressor, tk.KernelRegressor])
def test_a_curve_is_found_and_its_intervals_cover(name, kind):
    x, y, _, roles = drawn(name, 250, bend=1)
    model = kind(loss=name).fit(x, y, **roles)
    x, y, truth, roles = drawn(name, 1000, seed=1, bend=1)
    assert model.score(x, truth) > 0.8
    lower, upper = model.predict_interval(x, 0.7, **roles)
    y = y / roles.get("trials", 1)
    assert 0.62 < np.mean((lower <= y) & (y <= upper)) < 0.82


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_sparse_columns_give_the_dense_fit(name, penalty):
    x, y, truth, roles = drawn(name)
    fits = [
        tk.LinearRegressor(loss=name, penalty=penalty, risk=3).fit(one, y, **roles)
        for one in (x, sparse.csr_array(x))
    ]
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-3)
    assert fits[0].score(x, truth) > 0.85


def test_trials_are_the_expanded_table():
    x, y, _, roles = drawn("binomial", 40)
    trials = roles["trials"]
    outcomes = np.concatenate([np.arange(n) < k for k, n in zip(y, trials, strict=True)])
    plain = tk.LinearClassifier(0.02, penalty="lasso").fit(np.repeat(x, trials, axis=0), outcomes)
    model = tk.LinearRegressor(0.02, penalty="lasso", loss="binomial").fit(x, y, trials=trials)
    assert_allclose(model.predict(x), plain.predict_proba(x)[:, 1], 1e-6)


def test_replicates_at_the_edges_are_not_copies():
    dose = np.repeat(np.linspace(-6, 6, 60) + np.random.default_rng(0).uniform(0, 0.1, 60), 3)
    y = np.random.default_rng(0).binomial(10, expit(8 * dose))
    model = tk.LinearRegressor(0, loss="binomial").fit(dose[:, None], y, trials=10)
    assert model.fitted_.rows == 180


def test_a_pasted_table_of_trials_is_still_noticed():
    x, y, _, roles = drawn("binomial", 60)
    with pytest.warns(tk.DataWarning, match="exact copies"):
        model = tk.LinearRegressor(0, loss="binomial").fit(
            np.tile(x, (2, 1)), np.tile(y, 2), trials=np.tile(roles["trials"], 2)
        )
    assert_allclose(
        model.coef_se_, tk.LinearRegressor(0, loss="binomial").fit(x, y, **roles).coef_se_
    )


@pytest.mark.parametrize("spread", [0, 0.7])
def test_overdispersion_reaches_errors_and_intervals(spread):
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=(4400, 1)), rng.choice([20, 200, 5000], 4400)
    y = rng.binomial(trials, expit(x[:, 0] - 1 + spread * rng.normal(size=4400)))
    model = tk.LinearRegressor(0, loss="binomial").fit(x[:400], y[:400], trials=trials[:400])
    assert (model.coef_se_[0] > 0.03) == bool(spread)
    lower, upper = model.predict_interval(x, 0.9, trials=trials)
    inside = (lower <= y / trials) & (y / trials <= upper)
    for count in 20, 200, 5000:
        assert 0.85 < inside[400:][trials[400:] == count].mean() < 0.95


def test_the_negative_binomial_risk_is_its_likelihood():
    y, mean = np.arange(6.0), np.linspace(0.5, 4, 6)
    for theta in 0.3, 50:
        likelihood = stats.nbinom.logpmf(y, theta, theta / (theta + mean))
        expected = 2 * (stats.poisson.logpmf(y, y) - likelihood)
        assert_allclose(NegativeBinomial(theta).risk(y, np.log(mean)), expected)


def test_counts_without_overdispersion_get_the_poisson_fit():
    x, _, mean, _ = drawn("negative-binomial")
    y = np.random.default_rng(0).binomial(10, mean / 10)
    model = tk.LinearRegressor(loss="negative-binomial").fit(x, y)
    assert model.theta_ > 1000
    assert_allclose(model.coef_, tk.LinearRegressor(loss="poisson").fit(x, y).coef_, atol=0.01)


def test_each_split_learns_its_own_theta():
    x, y, _, _ = drawn("negative-binomial", 80)
    train, test = np.arange(40), np.arange(40, 80)
    y[test] *= 1 + 5 * (test % 4 == 0)
    model = tk.LinearRegressor(0, loss="negative-binomial", risk=[(train, test)]).fit(x, y)
    plain = tk.LinearRegressor(0, loss="negative-binomial").fit(x[train], y[train])
    assert plain.theta_ > 2 * model.theta_
    risks = NegativeBinomial(model.theta_).risk_of_predictions(
        1.0 * y[test], plain.predict(x[test])
    )
    assert_allclose(model.risk_, risks.mean(), 1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_huber_is_reweighted_least_squares_with_a_median_scale(unit):
    x, y, _, _ = drawn("huber")
    z, weights = np.insert(x, 0, 1, axis=1), 1.0 * (y < 100)
    for _ in range(200):
        coef = np.linalg.solve(z.T * weights @ z, z.T * weights @ y)
        sizes = np.abs(y - z @ coef)
        threshold = 1.345 * np.median(sizes) / stats.norm.ppf(0.75)
        weights = np.minimum(threshold / sizes, 1)
    model = tk.LinearRegressor(0, loss="huber").fit(x, y * unit)
    assert_allclose(np.array([model.intercept_, *model.coef_]) / unit, coef, atol=1e-4)
    assert_allclose(model.threshold_ / unit, threshold, 1e-3)


def test_huber_leaves_a_gross_target_uncapped():
    x, _, truth, _ = drawn("huber")
    y = truth + np.random.default_rng(1).normal(0, 0.1, 200)
    y[::10] = 1e15 * np.arange(1, 21)
    model = tk.LinearRegressor(loss="huber").fit(x, y)
    assert not model.fitted_.choice.cautions and model.score(x, truth) > 0.99


@pytest.mark.parametrize("name", NAMES)
def test_it_is_assessed_and_saved(name, tmp_path):
    x, y, _, roles = drawn(name)
    model = tk.LinearRegressor(loss=name).fit(x, y, **roles)
    found = tk.assess(model, x, y, cv=3, **roles)
    assert found.beats_baseline and found.risk == pytest.approx(model.risk_, rel=0.15)
    tk.save(model, tmp_path / "model.tikhon")
    loaded = tk.load(tmp_path / "model.tikhon")
    assert_allclose(loaded.predict_interval(x, **roles), model.predict_interval(x, **roles))


@pytest.mark.parametrize(
    ("loss", "y", "trials", "said"),
    [
        ("binomial", 7, 5, "7 successes in 5 trials"),
        ("binomial", -1, 5, "-1 successes"),
        ("binomial", 0.4, 5, "multiply it by the trials"),
        ("binomial", 2, 2.5, "whole numbers"),
        ("binomial", 3, None, "give trials"),
        ("binomial", 0, 0, "no trials"),
        ("poisson", 1, 5, 'go with loss="binomial"'),
        ("tweedie", -1, None, "no negative target"),
    ],
)
def test_bad_targets_are_named(loss, y, trials, said):
    with pytest.raises(ValueError, match=said):
        tk.LinearRegressor(loss=loss).fit(np.eye(4), [0, 0, 0, y], trials=trials)


@pytest.mark.parametrize(("kind", "value"), [(Tweedie, 2), (NegativeBinomial, 0), (Huber, -1)])
def test_bad_parameters_are_named(kind, value):
    with pytest.raises(ValueError, match=f"not {value}"):
        kind(value)


def test_a_study_of_the_whole_path_learns_the_threshold_too():
    x, y, truth, _ = drawn("huber")
    model, data = tk.LinearRegressor(0.001, loss="huber"), Dataset(as_table(x), y)
    assert_allclose(as_one(model, data).predict(data, data.table).ravel(), truth, atol=0.2)


@pytest.mark.parametrize("loss", ["huber", "negative-binomial"])
def test_a_loss_that_learns_refuses_many_targets(loss):
    rng = np.random.default_rng(0)
    with pytest.raises(tk.InputError, match="takes one target"):
        tk.LinearRegressor(loss=loss).fit(rng.normal(size=(30, 2)), rng.poisson(3, (30, 2)))
