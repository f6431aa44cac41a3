from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, refitted_risk
from scipy.interpolate import RBFInterpolator, make_smoothing_spline
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.datasets import make_friedman1, make_moons
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics import mean_poisson_deviance
from sklearn.svm import SVC

import tikhon as tk
from tikhon import kernels
from tikhon.contracts import grid
from tikhon.data.table import as_table
from tikhon.families.kernel.family import KernelMachine
from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.widths import Likelihood
from tikhon.families.linear.solvers.influence import Influence
from tikhon.fitting import Dataset, Recipe

INDEPENDENT = [
    ("gaussian", RBF(0.7)),
    ("laplace", Matern(0.7, nu=0.5)),
    ("matern", Matern(0.7, nu=2.5)),
    (kernels.Matern(1.5), Matern(0.7, nu=1.5)),
    (kernels.Matern(0.8), Matern(0.7, nu=0.8)),
    (kernels.Laplace(city_block=True), lambda a, b: np.exp(-cdist(a, b, "cityblock") / 0.7)),
]


def surface(rows, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(rows, columns))
    return (
        x,
        np.sin(5 * x[:, 0]) + x[:, -1] + 0.2 * rng.normal(size=rows),
        rng.uniform(0.5, 2, rows),
    )


def bordered(products, plane, penalty):
    return np.block(
        [[products + np.diag(penalty), plane], [plane.T, np.zeros((plane.shape[1],) * 2)]]
    )


@pytest.mark.parametrize(("kernel", "products"), INDEPENDENT)
@pytest.mark.usefixtures("even_noise")
def test_fit_and_band_are_universal_krigings(kernel, products):
    (x, y, w), new = surface(60), 1.5 * surface(9, seed=1)[0]
    model = tk.KernelRegressor(1e-3, width=0.7, kernel=kernel).fit(x, y, w)
    system = bordered(products(x, x), np.ones((60, 1)), 1e-3 * w.sum() / w)
    cross = np.column_stack([products(new, x), np.ones(9)])
    assert_allclose(model.predict(new), cross @ np.linalg.solve(system, np.append(y, 0)), rtol=1e-7)
    shape = 1 - np.sum(cross.T * np.linalg.solve(system, cross.T), axis=0)
    lower, upper = model.predict_interval(new, kind="confidence")
    ratio = (upper - lower) / np.sqrt(shape)
    assert_allclose(ratio, ratio[0], rtol=2e-3)


def test_thin_plate_matches_r():
    expected, x, y = reference.case("thin_plate", "topo")
    new = np.array(expected["new_points"], dtype=float)
    for fit in [*expected["fixed"], expected["gcv_refined"]]:
        model = tk.KernelRegressor(fit["lambda"] / 52, kernel="thin-plate", risk="gcv").fit(x, y)
        assert_allclose(model.predict(x), fit["fitted"], rtol=1e-8)
        assert_allclose(model.predict(new), fit["predicted"], rtol=1e-8)
        assert_allclose([model.dof_, model.risk_], [fit["df"], fit["gcv"]], rtol=1e-7)
    chosen = tk.KernelRegressor(kernel="thin-plate", risk="gcv").fit(x, y)
    assert_allclose(chosen.risk_, expected["gcv_refined"]["gcv"], rtol=1e-3)


def test_thin_plate_in_one_and_three_dimensions():
    x, y, _ = surface(50, 1)
    order = np.argsort(x[:, 0])
    spline = make_smoothing_spline(x[order, 0], y[order], lam=50 * 1e-4)
    assert_allclose(
        tk.KernelRegressor(1e-4, kernel="thin-plate").fit(x, y).predict(x), spline(x[:, 0]), 1e-6
    )
    x, y, _ = surface(50, 3)
    plate = RBFInterpolator(x, y, kernel="linear", degree=1, smoothing=8 * np.pi * 50 * 1e-4)
    assert_allclose(
        tk.KernelRegressor(1e-4, kernel="thin-plate").fit(x, y).predict(x + 0.1), plate(x + 0.1)
    )


@pytest.mark.parametrize("dimensions", [1, 2, 3, 10, 30])
def test_filters_give_their_kernels(dimensions):
    distance = np.append(0, np.geomspace(1e-4, 30, 500))
    gaussian = kernels.Filter(lambda s: 7 * np.exp(-(s**2) / 2)).in_dimensions(dimensions)
    assert_allclose(gaussian.profile(distance), np.exp(-(distance**2) / 2), atol=1e-9)
    matern = kernels.Filter(lambda s: (3 + s**2) ** -(1.5 + dimensions / 2)).in_dimensions(
        dimensions
    )
    assert_allclose(matern.profile(distance), kernels.Matern(1.5).profile(distance), atol=1e-8)


def test_a_gaussian_filter_fits_as_the_gaussian_kernel():
    x, y, _ = surface(80)
    filtered = tk.KernelRegressor(kernel=kernels.Filter(lambda s: np.exp(-(s**2) / 2))).fit(x, y)
    assert_allclose(filtered.predict(x), tk.KernelRegressor().fit(x, y).predict(x), atol=1e-4)
    with pytest.raises(tk.InputError, match="thin-plate"):
        tk.KernelRegressor(kernel=kernels.Filter(lambda s: s**-4)).fit(x, y)


@pytest.mark.parametrize("kernel", kernels.KERNELS)
def test_leave_one_out_equals_refitting(kernel):
    x, y, w = surface(25)
    model = tk.KernelRegressor([1e-4, 1e-2], width=[0.3, 1], kernel=kernel, risk="loo").fit(x, y, w)
    for knob, risk in zip(model.curve_.knob, model.curve_.risk, strict=True):
        errors = []
        for row in range(25):
            alpha = knob.alpha * w.sum() / (w.sum() - w[row])
            rest = tk.KernelRegressor(alpha, width=knob.width, kernel=kernel)
            rest.fit(x, y, w * (np.arange(25) != row))
            errors.append((rest.predict(x[[row]])[0] - y[row]) ** 2)
        assert_allclose(risk, np.average(errors, weights=w), rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"width": [0.3, 1]}, {"rank": 15}])
def test_folds_learn_their_own_widths_and_centres(options):
    x, y, w = surface(60)
    model = tk.KernelRegressor([1e-4, 1e-2], risk=folds(60, 3), **options).fit(x, y, w)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, folds(60, 3), w), rtol=1e-7)


@pytest.mark.parametrize("kernel", ["gaussian", "matern", "thin-plate"])
def test_low_rank_is_close_to_exact(kernel):
    x, y, w = surface(500)
    exact = tk.KernelRegressor(kernel=kernel).fit(x, y, w)
    low = tk.KernelRegressor(exact.alpha_, kernel=kernel, rank=200).fit(x, y, w)
    assert_allclose(low.predict(x), exact.predict(x), atol=0.05)
    assert_allclose(low.risk_, exact.risk_, rtol=0.02)
    assert_allclose(low.leverage_.sum(), low.dof_)


@pytest.mark.parametrize("kernel", [kernel for kernel, _ in INDEPENDENT])
def test_likelihood_gradient_matches_differences(kernel):
    x, y, w = surface(40, 3)
    x[:, 1] = np.arange(40) % 3
    kernel = kernels.kernel_named(kernel)
    standard = Metric(np.zeros(3), np.ones(3), np.arange(3) == 1, kernel.power)
    likelihood = Likelihood(kernel, x, np.column_stack([y, y**2]), w, standard)
    point, blocks = np.array([0.5, -1, 0.1, -2]), np.array_split(np.arange(40), 2)

    def score(point):
        return likelihood._score(likelihood._widths(point), blocks)

    slopes = [(score(point + h).value - score(point - h).value) / 2e-5 for h in 1e-5 * np.eye(4)]
    assert_allclose(score(point).gradient, slopes, rtol=1e-4)


def test_useless_columns_fade_and_the_widths_refit():
    x, y = make_friedman1(400, 10, noise=1, random_state=0)
    model = tk.KernelRegressor().fit(x, y)
    assert model.widths_[5:].min() > 3 * model.widths_[:5].max()
    again = tk.KernelRegressor(model.alpha_, width=model.width_).fit(x, y)
    assert_allclose(again.predict(x), model.predict(x), rtol=1e-7)


def test_learned_widths_claim_no_skill_on_noise():
    draws = [np.random.default_rng(seed).normal(size=(80, 11)) for seed in range(12)]
    ratios = [tk.KernelRegressor().fit(d[:, 1:], d[:, 0]).risk_ / d[:, 0].var() for d in draws]
    assert np.mean(ratios) > 0.95


@given(st.floats(-1e3, 1e3), st.sampled_from([1e-6, 1, 3e7]))
def test_units_and_origins_change_nothing(shift, scale):
    x, y, _ = surface(50)
    moved = tk.KernelRegressor().fit((x + shift) * [scale, 1], y + shift)
    expected = tk.KernelRegressor().fit(x, y).predict(x)
    assert_allclose(moved.predict((x + shift) * [scale, 1]) - shift, expected, atol=1e-6)


def test_bands_cover():
    covered = []
    for seed in range(40):
        x, y, _ = surface(150, seed=seed)
        lower, upper = tk.KernelRegressor().fit(x, y).predict_interval(x, kind="confidence")
        truth = np.sin(5 * x[:, 0]) + x[:, -1]
        covered.append(np.mean((lower < truth) & (truth < upper)))
    assert 0.92 < np.mean(covered) < 0.98


def test_categories_interact_with_numbers():
    x, _, _ = surface(200)
    frame = pd.DataFrame({"x": x[:, 0], "side": np.where(x[:, 1] > 0.5, "up", "down")})
    y = np.sin(5 * x[:, 0]) * np.sign(x[:, 1] - 0.5)
    assert_allclose(tk.KernelRegressor().fit(frame, y).predict(frame), y, atol=0.01)


def test_hinge_is_the_support_vector_machine():
    x, y = make_moons(120, noise=0.3, random_state=0)
    ours = tk.KernelClassifier(0.005, width=0.5, loss="hinge").fit(x, y)
    theirs = SVC(C=1 / (120 * 0.005), gamma=2, tol=1e-9).fit(x, y)
    assert_allclose(ours.decision_function(x + 0.1), theirs.decision_function(x + 0.1), atol=1e-3)


def test_logistic_fit_is_stationary():
    x, y = make_moons(120, noise=0.3, random_state=0)
    model = tk.KernelClassifier(width=0.5).fit(x, y)
    dual = (y - model.predict_proba(x)[:, 1]) / (120 * model.alpha_)
    assert_allclose(model.decision_function(x), RBF(0.5)(x) @ dual + model.intercept_, atol=1e-4)
    assert model.score(*make_moons(500, noise=0.3, random_state=1)) > 0.85


def test_a_users_kernel_is_saved_by_name(tmp_path):
    @dataclass(frozen=True)
    class Cauchy(kernels.Kernel):
        power_of: float = 1.0

        def profile(self, distance):
            return (1 + distance**2) ** -self.power_of

    x, y, _ = surface(40)
    model = tk.KernelRegressor(kernel=Cauchy(2.0)).fit(x, y)
    tk.save(model, tmp_path / "m")
    with pytest.raises(tk.InputError, match=r"parts=\[Cauchy\]"):
        tk.load(tmp_path / "m")
    assert_allclose(tk.load(tmp_path / "m", parts=[Cauchy]).predict(x), model.predict(x))


def test_an_exact_fit_too_large_is_refused():
    x, y, _ = surface(200_000)
    with pytest.raises(tk.InputError, match="smaller rank"):
        tk.KernelRegressor(width=1, rank=200_000).fit(x, y)


@pytest.mark.parametrize(
    ("columns", "wave"),
    [
        (4, lambda x: np.sin(6 * np.pi * x[:, 0])),
        (3, lambda x: np.sin(24 * np.pi * x[:, 2])),
        (30, lambda x: np.sin(8 * np.pi * x[:, 17])),
        (5, lambda x: 0.3 * np.sin(8 * np.pi * x[:, 0]) + 5 * x[:, 1] ** 2),
        (6, lambda x: np.sin(6 * np.pi * x[:, 0]) + np.sin(4 * np.pi * x[:, 4])),
        (6, lambda x: np.sin(4 * np.pi * x[:, 0]) * np.sin(4 * np.pi * x[:, 4])),
    ],
)
def test_widths_find_a_fast_wave(columns, wave):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.random((900, columns))
        truth = wave(x) + x[:, 1]
        model = tk.KernelRegressor().fit(x[:400], truth[:400] + 0.1 * rng.normal(size=400))
        assert np.std(model.predict(x[400:]) - truth[400:]) < 0.12


def test_few_events_are_not_fenced_in():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1800, 3))
        y = rng.poisson(np.exp(-4.2 + 0.5 * x[:, 0]))
        model = tk.KernelRegressor(loss="poisson").fit(x[:300], y[:300])
        deviance = mean_poisson_deviance(y[300:], model.predict(x[300:]))
        assert deviance < 3 * mean_poisson_deviance(y[300:], np.full(1500, y.mean())), seed


def test_a_classifiers_band_allows_for_learned_widths():
    covered = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.random((300, 4))
        link = 3 * x[:, 0] + 0.6 * np.sin(2 * np.pi * x[:, 0]) + 2 * x[:, 1] - 2.5
        model = tk.KernelClassifier().fit(x, rng.logistic(size=300) < link)
        lower, upper = model.predict_interval(x, kind="confidence")
        covered.append((lower < expit(link)) & (expit(link) < upper))
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_band_with_a_feature_for_each_row_is_the_linear_models(loss):
    rng = np.random.default_rng(0)
    x, y, offset = rng.random((60, 2)), 1 + rng.poisson(3, 60), rng.normal(0, 0.1, 60)
    narrow = tk.KernelRegressor(0.01, width=0.05, loss=loss).fit(x, y, offset=offset)
    assert np.isfinite(narrow.predict_interval(x, kind="confidence", offset=offset)).all()
    family = KernelMachine(width=2.0, loss=loss)
    sample = Recipe(family, False).prepare(Dataset(as_table(x), y)).sample
    knob = grid(width=2.0, alpha=0.01)[0]
    fit = family.path(replace(sample, offset=offset)).fit(knob)
    linear, z = fit.linear.model(knob), fit.linear.sample.x
    assert_allclose(fit._wide_uncertainty(linear, knob).at(z), linear.variance(z), rtol=0.1)


def test_the_band_of_an_interpolating_fit_is_of_the_targets_size():
    x, y, _ = surface(60)
    model = tk.KernelRegressor(1e-12, width=0.05).fit(x, y).fitted_.model
    assert model.variance(x + 0.1).max() < 5 * y.var()


def test_many_classes_are_tuned_without_their_hessian(monkeypatch):
    monkeypatch.setattr(Influence, "leave_one_out", None)
    rng, y = np.random.default_rng(0), np.arange(1200) % 50
    centres = 3 * rng.normal(size=(50, 3))
    x = centres[y] + rng.normal(size=(1200, 3))
    model = tk.KernelClassifier().fit(x[:200], y[:200])
    nearest = np.linalg.norm(x[200:, None] - centres, axis=2).argmin(axis=1)
    assert model.score(x[200:], y[200:]) > 0.7 * np.mean(nearest == y[200:])
