import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds
from scipy.interpolate import BSpline
from scipy.optimize import approx_fprime
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

import tikhon as tk
from tikhon.bases.bsplines import Splines
from tikhon.contracts import Path, grid
from tikhon.contracts.shortcuts import refit_each_row
from tikhon.data.table import as_table
from tikhon.errors import InputError
from tikhon.families.additive.family import Additive
from tikhon.fitting import Dataset, Recipe
from tikhon.selection import Selection

ONE = grid(alpha=1.0)


def data(rows, columns=3, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, columns))
    truth = np.sin(2 * np.pi * x[:, 0]) + 2 * x[:, 1]
    return x, truth + noise * rng.normal(size=rows), truth


def mixed(rows, levels=45, seed=0):
    """Every kind of column, with enough levels in one category for them to be eliminated."""
    rng = np.random.default_rng(seed)
    x, y, _ = data(rows, seed=seed)
    town, colour = rng.integers(levels, size=rows), rng.integers(3, size=rows)
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(
        town=pd.Categorical(town), colour=pd.Categorical(colour), flag=rng.random(rows) < 0.3
    )
    return frame, y + rng.normal(size=levels)[town] + colour


def path_of(x, y, classify=False, weights=None, groups=None, **arguments):
    family = Additive(**arguments)
    return family.path(
        Recipe(family, classify).prepare(Dataset(as_table(x), y, weights, groups)).sample
    )


def left_out(method, knobs=ONE):
    return np.concatenate(method(knobs, lambda _, block: block))


def distance(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize("basis", ["tp", "cr"])
def test_matches_mgcv_on_ozone(basis):
    expected, x, y = reference.case("gam", f"airquality_{basis}_REML")
    model = tk.AdditiveRegressor().fit(x, y)
    assert distance(model.predict(x), expected["fitted"]) < 0.05 * y.std()
    assert model.dof_ == pytest.approx(expected["edf_total"], abs=1)
    assert model.dispersion_ == pytest.approx(expected["scale"], rel=0.05)


@pytest.mark.parametrize("basis", ["tp", "cr"])
def test_matches_mgcv_on_heart_disease(basis):
    expected, x, y = reference.case("gam", f"saheart_{basis}_REML")
    model = tk.AdditiveClassifier().fit(x, y)
    assert distance(model.predict_proba(x)[:, 1], expected["fitted"]) < 0.1 * y.std()


def test_gcv_sets_each_alpha_as_well_as_mgcv_does():
    expected, x, y = reference.case("gam", "airquality_tp_GCV.Cp")
    model, by_reml = tk.AdditiveRegressor(risk="gcv").fit(x, y), tk.AdditiveRegressor().fit(x, y)
    assert model.risk_ < 1.01 * expected["score"]
    assert model.risk_ < np.mean((by_reml.predict(x) - y) ** 2) / (1 - by_reml.dof_ / len(y)) ** 2


def test_splines_are_scipys():
    splines = Splines(np.array([2, 2.1, 2.5, 4, 9, 30]))
    x, coef = np.linspace(2, 30, 200), np.random.default_rng(0).normal(size=splines.size)
    assert_allclose(splines.combine(x, coef[None])[0], BSpline(splines.padded + 2, coef, 3)(x))


def test_equals_dense_algebra():
    frame, y = mixed(300)
    weights = np.random.default_rng(1).uniform(0.3, 3, 300)
    path = path_of(frame, y, weights=weights, effects={("b", "c"): "smooth"})
    prior, fit, x = path.problem.prior, path.learned.posterior, path.sample.x
    assert prior.basis.last.name == "town"
    raw = [np.ones((300, 1)), *(term.matrix(*term.select(x)) for term in prior.basis.spans)]
    z = np.column_stack(raw) @ prior.to_basis(np.eye(prior.edges[-1]))
    weighted = z.T * path.sample.weights
    inverse = np.linalg.inv(weighted @ z + np.diag(fit.factors[0].penalty))
    smoother, model = z @ inverse @ weighted, path.model(ONE[0])
    assert_allclose(model.predict(x), smoother @ y, atol=1e-7)
    assert_allclose(path.leverage(ONE[0]), smoother.diagonal(), atol=1e-8)
    assert_allclose(path.dof(ONE), np.trace(smoother))
    assert_allclose(path.dof(ONE, squared=True), np.trace(smoother @ smoother))
    assert_allclose(path.train(ONE), Path.train(path, ONE))
    loose = np.linalg.inv(weighted @ z + np.diag(fit.loosened().factors[0].penalty))
    drift = (loose - inverse) @ weighted @ (y - path.problem.base)
    covariance = fit.scale * loose + np.outer(drift, drift)
    assert_allclose(model.variance(x), np.sum(z @ covariance * z, axis=1), rtol=1e-6)
    town = slice(prior.dense, None)
    centring = np.eye(45) - path.problem.prior.shares[-45:]
    errors = np.sqrt(np.diag(centring @ covariance[town, town] @ centring.T))
    assert_allclose(model.effects()["town"]["se"], errors, rtol=1e-6)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_score_has_its_derivatives(classes):
    frame, y = mixed(200)
    y = np.digitize(y, [1.5, 2.5][: classes - 1]) if classes else y
    fit = path_of(frame, y, classify=classes > 0).learned.posterior
    fit = fit.at(np.random.default_rng(0).uniform(0, 3, len(fit.rho)))
    gradient = approx_fprime(fit.rho, lambda rho: fit.at(rho).score, 1e-6)
    assert_allclose(fit.gradient, gradient, atol=1e-4)
    hessian = approx_fprime(fit.rho, lambda rho: fit.at(rho).gradient, 1e-6)
    assert_allclose(fit.hessian, hessian, atol=1e-4)


def test_leave_one_out_equals_refitting():
    frame, y = mixed(50, levels=5)
    path = path_of(frame, y, weights=np.random.default_rng(1).uniform(0.3, 3, 50))
    knobs = grid(alpha=[10, 0.5])
    plain = left_out(lambda *arguments: refit_each_row(path, *arguments), knobs)
    assert_allclose(left_out(path.leave_one_out, knobs), plain, atol=1e-6)


def test_approximate_leave_one_out_counts_the_learning_of_alphas():
    x, y, _ = data(150, columns=8, noise=1)
    path = path_of(x, y)
    relearned = [
        path_of(np.delete(x, row, 0), np.delete(y, row)).predict(ONE, x[[row]])[0]
        for row in range(150)
    ]
    honest, counted, fixed = (
        np.mean((np.ravel(guess) - y) ** 2)
        for guess in (
            relearned,
            left_out(path.approximate_leave_one_out),
            left_out(path.leave_one_out),
        )
    )
    assert abs(counted - honest) < 0.5 * (honest - fixed)


@pytest.mark.parametrize("classes", [2, 3])
def test_approximate_leave_one_out_is_near_refitting_for_classes(classes):
    x, y, _ = data(120, columns=2, noise=0.8)
    path = path_of(x, np.digitize(y, [0.7, 1.5][: classes - 1]), True, term_alpha=0.003)
    exact, quick = (
        path.sample.total_loss(slice(None), left_out(method)) / 120
        for method in (path.leave_one_out, path.approximate_leave_one_out)
    )
    assert abs(quick - exact) < 0.15 * (exact - path.train(ONE))


def test_folds_learn_their_own_alphas():
    x, y, _ = data(100)
    splits = folds(100, 3)
    model = tk.AdditiveRegressor([4, 1], risk=splits).fit(x, y)
    for alpha, risk in zip([4, 1], model.curve_.risk, strict=True):
        fits = [tk.AdditiveRegressor(alpha).fit(x[train], y[train]) for train, _ in splits]
        errors = [
            fit.predict(x[test]) - y[test] for fit, (_, test) in zip(fits, splits, strict=True)
        ]
        assert risk == pytest.approx(np.mean(np.concatenate(errors) ** 2))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "binomial", "multinomial"])
def test_kept_lines_are_the_plain_regression(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    link, plain = x @ [0.7, -0.4], {"effects": {0: "linear", 1: "linear"}, "keep": [0, 1]}
    if loss in ("poisson", "gamma"):
        y = rng.poisson(np.exp(link)) if loss == "poisson" else rng.gamma(2, np.exp(link))
        peer = (PoissonRegressor if loss == "poisson" else GammaRegressor)(alpha=0, tol=1e-10)
        ours = tk.AdditiveRegressor(loss=loss, **plain).fit(x, y)
        assert_allclose(ours.predict(x), peer.fit(x, y).predict(x), rtol=1e-4)
    else:
        y = np.digitize(link + rng.logistic(size=400), [0] if loss == "binomial" else [-1, 0, 1])
        peer = LogisticRegression(C=1e9, tol=1e-10).fit(x, y)
        ours = tk.AdditiveClassifier(**plain).fit(x, y)
        assert_allclose(ours.predict_proba(x), peer.predict_proba(x), atol=1e-4)


def test_useless_terms_shrink_and_effects_add_up():
    x, y, truth = data(2000, columns=8)
    model = tk.AdditiveRegressor().fit(x, y)
    dof = list(model.term_dof_.values())
    assert dof[0] > 5 and min(dof[2:]) < 0.05 and np.mean(dof[2:]) < 1
    assert model.dof_ == pytest.approx(1 + sum(dof))
    assert distance(model.predict(x), truth) < 0.04
    parts = model.contributions(x)
    assert_allclose(model.intercept_ + sum(parts.values()), model.predict(x), atol=1e-10)
    assert_allclose([part.mean() for part in parts.values()], 0, atol=1e-10)
    shown = model.partial_effects()["x1"]
    assert np.all(np.abs(shown["effect"] - 2 * (shown["x"] - x[:, 1].mean())) < 3 * shown["se"])
    again = tk.AdditiveRegressor(1, term_alpha=model.term_alpha_).fit(x, y)
    assert_allclose(again.predict(x), model.predict(x), atol=1e-8)


def test_overdispersed_counts_with_an_offset():
    rng = np.random.default_rng(0)
    x, _, link = data(3000)
    offset = rng.normal(size=3000)
    mean = np.exp(link + offset)
    model = tk.AdditiveRegressor(loss="poisson")
    model.fit(x, rng.poisson(rng.gamma(mean / 2, 2)), offset=offset)
    assert model.dispersion_ == pytest.approx(3, rel=0.15)
    assert distance(np.log(model.predict(x, offset=np.zeros(3000))), link) < 0.08


def test_periodic_and_joint_effects():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((1500, 2)), columns=["u", "v"])
    frame["hour"] = rng.integers(24, size=1500)
    truth = np.sin(5 * frame.u * frame.v) + np.cos(2 * np.pi * (frame.hour - 3) / 24)
    y = truth + 0.2 * rng.normal(size=1500)
    for hour in ("periodic", ("periodic", 24)):
        model = tk.AdditiveRegressor(effects={"hour": hour, ("u", "v"): "smooth"}).fit(frame, y)
        assert distance(model.predict(frame), truth) < 0.05
        assert_allclose(model.predict(frame.assign(hour=frame.hour - 48)), model.predict(frame))
    assert list(model.partial_effects()["u x v"]) == ["x", "x2", "effect", "se"]


def test_thousands_of_levels_are_shrunk():
    rng = np.random.default_rng(0)
    effects, level = rng.normal(size=5000), rng.integers(5000, size=20_000)
    frame = pd.DataFrame({"shop": pd.Categorical(level), "x": rng.random(20_000)})
    model = tk.AdditiveRegressor().fit(frame, effects[level] + rng.normal(size=20_000))
    assert model.term_alpha_["shop"]["levels"] * 20_000 == pytest.approx(1, rel=0.1)
    new = pd.DataFrame({"shop": ["new", str(level[0])], "x": 0.5})
    assert model.predict(new)[0] == pytest.approx(0, abs=0.06)
    assert np.diff(np.subtract(*model.predict_interval(new))) > 0


def test_the_rare_levels_of_a_second_large_category_share_an_effect(monkeypatch):
    monkeypatch.setattr("tikhon.families.additive.planning.MAX_DENSE_LEVELS", 20)
    frame, y = mixed(600)
    frame["street"] = pd.Categorical(np.arange(600) % 30)
    assert "rarest levels of 'street'" in str(tk.AdditiveRegressor().fit(frame, y).summary())


def test_groups_get_an_intercept_and_the_risk_is_for_new_ones():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 12)
    x = np.column_stack([rng.random(720), rng.random(60)[groups]])
    y = np.sin(6 * x[:, 0]) + rng.normal(size=60)[groups] + 0.3 * rng.normal(size=720)
    model = tk.AdditiveRegressor().fit(x, y, groups=groups)
    assert model.term_dof_["x1"] < 1.5 < 7 < tk.AdditiveRegressor().fit(x, y).term_dof_["x1"]
    assert model.group_sd_ == pytest.approx(1, abs=0.25)
    refitted = tk.AdditiveRegressor(1, risk=10).fit(x, y, groups=groups)
    assert model.risk_ == pytest.approx(refitted.risk_, rel=0.05)
    lower, upper = model.predict_interval(x)
    assert np.mean(upper - lower) > 3
    classes = tk.AdditiveClassifier().fit(x, y > 0, groups=groups)
    by_folds = tk.AdditiveClassifier(1, risk=10).fit(x, y > 0, groups=groups)
    assert classes.risk_ == pytest.approx(by_folds.risk_, rel=0.05)


@given(st.integers(0, 99), st.sampled_from([1e-6, 3.15e7]), st.sampled_from([1e-8, -1e6]))
def test_units_and_order_do_not_matter(seed, stretch, unit):
    x, y, _ = data(80, seed=seed)
    x[:, 2] = np.round(40 * x[:, 2])
    order, moved = np.random.default_rng(seed).permutation(80), (x + 54) * stretch
    other = tk.AdditiveRegressor().fit(moved[order], unit * (y[order] + 1000))
    expected = tk.AdditiveRegressor().fit(x, y).predict(x)
    assert_allclose(other.predict(moved) / unit - 1000, expected, atol=1e-5)


def test_weights_are_repeats_at_fixed_alphas():
    x, y, _ = data(60)
    times = np.random.default_rng(0).integers(4, size=60)
    model = tk.AdditiveRegressor(1, term_alpha=0.01)
    repeated = model.fit(x.repeat(times, axis=0), y.repeat(times)).predict(x)
    assert_allclose(model.fit(x, y, sample_weight=times).predict(x), repeated, atol=1e-8)


def test_awkward_columns():
    rng = np.random.default_rng(0)
    x, y, truth = data(500)
    skewed, few = np.exp(3 * rng.normal(size=500)), rng.integers(4, size=500)
    gain = np.log(skewed) / 3 + (few == 2)
    x = np.column_stack([x, x[:, 0], np.full(500, 0.1), skewed, few])
    x[0, 1] = 999_999_999
    model = tk.AdditiveRegressor().fit(x, y + gain, sample_weight=rng.uniform(0.5, 2, 500))
    assert distance(model.predict(x)[1:], (truth + gain)[1:]) < 0.15
    assert model.term_dof_["x4"] == 0 and model.term_dof_["x6"] <= 3
    assert np.abs(model.predict(np.outer([-1e12, 1e12], np.ones(7)))).max() < 15
    assert_allclose(model.predict(x[[7]]), model.predict(x)[[7]])


def test_no_noise_and_no_signal():
    x, _, _ = data(100)
    for y in (x @ [1, -2, 0], np.full(100, 3.3)):
        assert_allclose(tk.AdditiveRegressor().fit(x, y).predict(x), y, atol=1e-5)


@pytest.mark.parametrize("columns", [20, 100])
@pytest.mark.parametrize("risk", ["auto", "gcv"])
def test_noise_in_few_rows_is_not_interpolated(columns, risk):
    rng = np.random.default_rng(0)
    y = rng.normal(size=30)
    assert (
        tk.AdditiveRegressor(risk=risk).fit(rng.normal(size=(30, columns)), y).risk_ > y.var() / 2
    )


def test_awkward_classes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(480, 3))
    separable = tk.AdditiveClassifier().fit(x, x[:, 0] > 0)
    assert separable.score(x, x[:, 0] > 0) > 0.99 and separable.risk_ < 0.1
    ordered = np.clip((3 * x[:, 0] + 7 + 0.3 * x[:, 2]).astype(int), 0, 14)
    assert tk.AdditiveClassifier().fit(x[:, :2], ordered).risk_ < 1.3
    lone = tk.AdditiveClassifier().fit(x[:61], np.repeat([0, 1, 2], [30, 30, 1]))
    assert lone.predict_proba(x).shape == (480, 3) and np.isfinite(lone.risk_)
    assert lone.partial_effects()["x0"]["se"].shape == (101, 3)
    random = tk.AdditiveClassifier().fit(x, rng.random(480) < 0.5)
    assert random.risk_ == pytest.approx(2 * np.log(2), rel=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"effects": {"a": "linaer"}}, "Did you mean 'linear'"),
        ({"effects": {"z": "linear"}}, "not among the columns"),
        ({"effects": {"town": "smooth"}}, "a category"),
        ({"effects": {"a": ("periodic", -1)}}, "positive number"),
        ({"effects": {("a", "b", "c"): "smooth"}}, "two different"),
        ({"effects": ["a"]}, "must be a dict"),
        ({"term_alpha": {"a": -1}}, "term_alpha must be"),
        ({"term_alpha": {"a": {"curv": 1}}}, "Did you mean 'curve'"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        tk.AdditiveRegressor(**arguments).fit(*mixed(100))


def test_the_path_alone_selects_as_the_estimator_does():
    x, y, _ = data(100)
    _, choice, held_out = Selection().select(path_of(x, y))
    assert choice.risk == pytest.approx(np.mean((held_out.predictions - y) ** 2))
    assert choice.risk == tk.AdditiveRegressor().fit(x, y).risk_


@pytest.mark.parametrize("size", [1.0, 0.01, "varied"])
def test_rare_events_keep_their_dispersion(size):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(300, 3))
        unit = rng.gamma(5, 0.2, 300) if size == "varied" else size
        y = unit * rng.poisson(np.exp(-3.7 + 0.5 * x[:, 0]))
        model = tk.AdditiveRegressor(loss="poisson").fit(x, y)
        assert model.dispersion_ > 0.5 * np.mean(unit), seed
        assert model.predict(rng.normal(size=(1000, 3))).max() < 3 * np.mean(unit), seed


@pytest.mark.parametrize("events", [1, 2])
def test_a_few_counts_at_the_edge_are_not_singled_out(events):
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(size=(200, 4)), np.zeros(200)
    y[np.argsort(-x.sum(axis=1))[:events]] = 3
    model = tk.AdditiveRegressor(loss="poisson").fit(x, y)
    assert model.dof_ < events + 0.5
    if events == 1:
        assert model.predict(np.vstack([x, rng.lognormal(size=(1000, 4))])).max() < 10 * y.mean()


def test_a_surface_is_bounded_far_from_its_rows():
    rng = np.random.default_rng(0)
    along, across = rng.random(500), rng.uniform(-0.1, 0.1, 500)
    x, corners = np.column_stack([along, along + across]), np.array([[0, 1.0], [1, 0]])
    y = 10 * across + 0.02 * rng.normal(size=500)
    path = path_of(x, y, effects={(0, 1): "smooth"})
    model = path.model(ONE[0])
    assert_allclose(model.predict(corners), [2, -2], atol=0.1)
    assert_allclose(path.predict(ONE, corners)[:, 0], model.predict(corners))
    assert np.abs(model.effects()["x0 x x1"]["effect"]).max() < 2.1


@pytest.mark.parametrize("loss", ["poisson", "gamma", "logistic", "multinomial"])
def test_a_new_group_gets_the_mean_over_groups(loss):
    rng = np.random.default_rng(0)
    groups, x = np.arange(3000) // 15, rng.random((3000, 2))
    link = 3 * x[:, 0] - 3 + rng.choice([-1.5, 1.5], 200)[groups]
    classify = loss in ("logistic", "multinomial")
    if not classify:
        y = rng.poisson(np.exp(link + 2)) if loss == "poisson" else rng.gamma(3, np.exp(link))
        model = tk.AdditiveRegressor(loss=loss).fit(x, y, groups=groups)
        predicted, actual = model.predict(x), y
        assert_allclose(model.intercept_ + sum(model.contributions(x).values()), np.log(predicted))
    else:
        y = np.digitize(link + rng.logistic(size=3000), [0] if loss == "logistic" else [-2, 0])
        model = tk.AdditiveClassifier().fit(x, y, groups=groups)
        predicted, actual = model.predict_proba(x)[:, -1], y == y.max()
    for half in (x[:, 0] < 0.5, x[:, 0] >= 0.5):
        assert predicted[half].sum() == pytest.approx(actual[half].sum(), rel=0.12)
    path = path_of(x, y, classify, groups=groups, loss="logistic" if classify else loss)
    assert_allclose(path.predict(ONE, x)[:, 0], path.model(ONE[0]).predict(x), atol=1e-9)
    refitted = model.__class__(**model.get_params() | {"alpha": 1, "risk": 10})
    assert model.risk_ == pytest.approx(refitted.fit(x, y, groups=groups).risk_, rel=0.03)


def test_the_band_of_a_weak_curve_covers():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.random((500, 3))
        y = rng.logistic(size=500) < np.sin(2 * np.pi * x[:, 0]) + np.exp(2 * x[:, 1]) / 4 - 0.8
        shown = tk.AdditiveClassifier().fit(x, y).partial_effects()["x1"]
        truth = (np.exp(2 * shown["x"]) - np.exp(2 * x[:, 1]).mean()) / 4
        covered.append(np.abs(shown["effect"] - truth) < 1.96 * shown["se"])
    assert 0.9 < np.mean(covered) < 0.99
