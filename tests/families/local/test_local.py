import sys

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, refitted_risk

import tikhon as tk
from tikhon.contracts import grid
from tikhon.contracts.shortcuts import refit_each_row
from tikhon.data.table import as_table
from tikhon.families.local import sampled
from tikhon.families.local.clouds import GridCloud, PairCloud
from tikhon.families.local.fits import refits
from tikhon.families.local.windows import WINDOWS
from tikhon.fitting import Dataset

SHAPES = {
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "tricube": lambda u: np.maximum(1 - u**3, 0) ** 3,
    "box": lambda u: u <= 1,
}
every_window = pytest.mark.parametrize("window", WINDOWS)
both_widths = pytest.mark.parametrize("neighbors", [False, True])
one_and_several = pytest.mark.parametrize("columns", [1, 2])


def wave(rows, columns=1, seed=0):
    """Unsorted, weighted rows, a tenth of them tied."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(rows, columns))
    x[: rows // 10] = x[rows // 10 : 2 * (rows // 10)]
    weights = rng.uniform(0.3, 3, rows)
    y = truth(x) + 0.3 * rng.normal(size=rows)
    return x, y, weights / weights.mean()


def truth(x):
    return np.sin(2 * np.pi * x[:, 0]) + np.cos(3 * x[:, -1])


def path_of(model, x, y, weights=None):
    recipe = model.recipe()
    return recipe.family.path(recipe.prepare(Dataset(as_table(x), y, weights)).sample)


def smoother_matrix(model, x, weights, queries):
    """One weighted least-squares fit per query."""
    spread = np.sqrt(np.diag(np.atleast_2d(np.cov(x.T, aweights=weights))))
    rows = []
    for query in queries:
        steps = (x - query) / spread * np.exp(np.log(spread).mean())
        distances, radius = np.linalg.norm(steps, axis=1), model.bandwidth
        if model.neighbors:
            order = np.argsort(distances)
            radius = distances[order][np.argmax(weights[order].cumsum() >= radius * len(x))]
        design = np.column_stack([np.ones(len(x)), steps[:, : model.degree * x.shape[1]]])
        weighted = design.T * weights * SHAPES[model.window](distances / radius)
        rows.append(np.linalg.solve(weighted @ design, weighted)[0])
    return np.array(rows)


@pytest.mark.parametrize("name", ["mcycle_nadaraya_watson", "mcycle_local_linear"])
def test_matches_r(name):
    expected, x, y = reference.case("kernel_regression", name)
    new = np.array(expected["new_x"], dtype=float)[:, None]
    for fit in expected["fits"]:
        model = tk.LocalRegressor(fit["bandwidth"], degree=expected["degree"]).fit(x, y)
        assert_allclose(model.predict(x), fit["fitted"], rtol=1e-9)
        assert_allclose(model.predict(new), fit["predicted"], rtol=1e-9)
        assert_allclose([model.risk_, model.dof_], [fit["loo"], fit["trace_S"]], rtol=1e-9)
        assert_allclose(model.set_params(risk="gcv").fit(x, y).risk_, fit["gcv"], rtol=1e-9)
        squared = path_of(model, x, y).dof(grid(bandwidth=float(fit["bandwidth"])), squared=True)
        assert_allclose(squared, fit["trace_SSt"], rtol=1e-9)


@every_window
@both_widths
@one_and_several
@pytest.mark.parametrize("degree", [0, 1])
def test_equals_a_fit_at_each_point(window, neighbors, columns, degree):
    (x, y, w), new = wave(400, columns), wave(100, columns, seed=1)[0]
    bandwidth = 0.1 if columns == 1 or window == "gaussian" else 0.3
    model = tk.LocalRegressor(bandwidth, degree=degree, window=window, neighbors=neighbors)
    hat, beyond = smoother_matrix(model.fit(x, y, w), x, w, x), smoother_matrix(model, x, w, new)
    assert_allclose(model.predict(new), beyond @ y, atol=1e-9)
    assert_allclose(model.leverage_, np.diag(hat), rtol=1e-8)
    error = w @ (y - hat @ y) ** 2
    assert_allclose(model.curve_.train, error / len(y), rtol=1e-8)
    variance = error / (len(y) - np.trace(hat)) * (beyond**2 @ (1 / w))
    variance *= 1 + columns / (3 + degree)
    own = path_of(model, x, y, w).model(grid(bandwidth=bandwidth)[0])
    assert_allclose(own.variance(new), variance, rtol=1e-8)
    squared = path_of(model, x, y, w).dof(grid(bandwidth=bandwidth), squared=True)
    assert_allclose(squared, w @ hat**2 @ (1 / w), rtol=1e-8)


@every_window
@both_widths
@one_and_several
def test_leave_one_out_equals_refitting(window, neighbors, columns):
    path = path_of(tk.LocalRegressor(window=window, neighbors=neighbors), *wave(60, columns))
    knobs = grid(bandwidth=[1, 0.3, 0.1, 0.01])
    quick = np.concatenate(path.leave_one_out(knobs, lambda _, block: block))
    plain = np.concatenate(refit_each_row(path, knobs, lambda _, block: block))
    assert_allclose(quick, plain, atol=1e-6)


@both_widths
@one_and_several
def test_folds_equal_refitting(neighbors, columns):
    x, y, w = wave(100, columns)
    model = tk.LocalRegressor([0.05, 0.5], neighbors=neighbors, risk=folds(100)).fit(x, y, w)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, folds(100), w), rtol=1e-8)


@every_window
@both_widths
def test_many_skewed_points_keep_their_digits(window, neighbors):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(100_000, 1))
    y, new = np.sin(x[:, 0]) + rng.normal(size=len(x)), rng.uniform(0, 10, (20_000, 1))
    model = tk.LocalRegressor(0.1, window=window, neighbors=neighbors)
    expected = smoother_matrix(model, x, np.ones(len(x)) + 1e-12, new[:5]) @ y
    assert_allclose(model.fit(x, y).predict(new)[:5], expected, atol=1e-9)


@every_window
@both_widths
@one_and_several
def test_integer_weights_repeat_rows(window, neighbors, columns):
    (x, y, _), counts = wave(80, columns), np.random.default_rng(0).integers(0, 4, 80)
    model = tk.LocalRegressor(0.25, window=window, neighbors=neighbors)
    expected = model.fit(x.repeat(counts, axis=0), y.repeat(counts)).predict(x)
    assert_allclose(model.fit(x, y, counts).predict(x), expected, atol=1e-9)


@every_window
@both_widths
@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 3.15e7), (0, 1e-6)])
def test_units_change_nothing_on_a_grid(window, neighbors, origin, unit):
    x = np.linspace(0, 1, 201)[:, None]
    y = truth(x) + 0.3 * np.random.default_rng(0).normal(size=201)
    model, moved = tk.LocalRegressor(window=window, neighbors=neighbors), origin + unit * x
    expected = model.fit(x, y).predict(x)
    assert_allclose(model.fit(moved, y + 1000).predict(moved) - 1000, expected, atol=1e-7)


@every_window
@one_and_several
@pytest.mark.parametrize("degree", [0, 1])
def test_an_empty_window_follows_the_nearest_rows(window, columns, degree):
    rng = np.random.default_rng(0)
    side = np.arange(2000) % 2
    x = rng.uniform(size=(2000, columns)) + 9 * side[:, None]
    model = tk.LocalRegressor(0.2, window=window, degree=degree)
    model.fit(x, 10 * side + 0.1 * rng.normal(size=2000))
    places = np.linspace(-100, 100, 4001)
    predictions = model.predict(np.repeat(places[:, None], columns, axis=1))
    assert_allclose(predictions[abs(places - 0.5) < 1.5], 0, atol=0.5)
    assert_allclose(predictions[abs(places - 9.5) < 1.5], 10, atol=0.5)
    assert (abs(predictions[abs(places - 5) < 6] - 5) < 7).all()
    assert np.isfinite(predictions).all()


@pytest.mark.parametrize("risk", ["auto", *tk.risk.CRITERIA])
def test_noise_is_not_interpolated(risk):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 40)), rng.normal(size=30)
    assert tk.LocalRegressor(degree=0, risk=risk).fit(x, y).risk_ > 0.5 * y.var()
    assert tk.LocalRegressor(risk=risk).fit(x[:, :1], y).risk_ > 0.5 * y.var()


@pytest.mark.parametrize(
    "options", [{}, {"degree": 0}, {"window": "box"}, {"window": "tricube", "neighbors": True}]
)
def test_bands_cover_on_average(options):
    covered = []
    for seed in range(60):
        x, y, _ = wave(200, seed=seed)
        model = tk.LocalRegressor(**options).fit(x, y)
        lower, upper = model.predict_interval(x, kind="confidence")
        covered.append((lower <= truth(x)) & (truth(x) <= upper))
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"degree": 2}, "local linear"),
        ({"window": "tricubic"}, "tricube"),
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": 20, "neighbors": True}, "share"),
        ({"neighbors": 20}, "bandwidth=0.2"),
    ],
)
def test_bad_arguments_are_explained(options, cause):
    with pytest.raises(tk.InputError, match=cause):
        tk.LocalRegressor(**options).fit(*wave(20)[:2])


def test_intervals_cover_when_the_fit_nearly_interpolates():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2300, 3)), rng.normal(size=2300)
    model = tk.LocalRegressor(0.05).fit(x[:300], y[:300])
    lower, upper = model.predict_interval(x[300:])
    assert model.dof_ > 299
    assert 0.9 < np.mean((lower < y[300:]) & (y[300:] < upper)) < 0.99


def test_too_many_rows_in_several_columns_are_refused():
    with pytest.raises(tk.InputError, match="additive"):
        tk.LocalRegressor().fit(*wave(120_000, 3)[:2])


@pytest.mark.parametrize("bandwidth", [0.002, 0.03, 0.5, 20, 1e5])
@pytest.mark.parametrize("second", ["normal", "tails", "whole"])
def test_the_grid_equals_summing_over_pairs(second, bandwidth):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    x[:, 1] = {"normal": x[:, 1], "tails": x[:, 1] ** 5, "whole": x[:, 1].round()}[second]
    y, w = np.sin(3 * x[:, 0]) + rng.normal(size=len(x)), rng.lognormal(size=len(x))
    model = path_of(tk.LocalRegressor(), x, y, w).smoother
    assert isinstance(model.cloud, GridCloud)
    plain, every = PairCloud(model.points, model.weights, model.means), np.arange(len(x))
    given = np.array([bandwidth]), model.smoothing
    (quick,) = refits(model.cloud, every, model.weights, model.means, *given)
    (slow,) = refits(plain, every[::10], model.weights[::10], model.means[::10], *given)
    assert_allclose(np.array(quick)[:, ::10], slow, atol=1e-5)


@every_window
@both_widths
@one_and_several
def test_a_small_job_without_numba_predicts_alike(window, neighbors, columns, monkeypatch):
    (x, y, w), new = wave(200, columns), 1.2 * wave(50, columns, seed=1)[0]
    model = tk.LocalRegressor(0.2, window=window, neighbors=neighbors).fit(x, y, w)
    expected = model.predict_interval(new, kind="confidence")
    for name in (
        "numba",
        "scipy.spatial",
        "tikhon.families.local.sliding",
        "tikhon.families.local.gauss_grid",
    ):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "numba")
    assert_allclose(model.predict_interval(new, kind="confidence"), expected, atol=1e-7)


@given(st.integers(2, 150), st.integers(1, 3), st.sampled_from(list(WINDOWS)), st.booleans())
def test_a_local_mean_stays_within_the_data(rows, columns, window, neighbors):
    x, y, w = wave(rows, columns, seed=rows)
    model = tk.LocalRegressor(degree=0, window=window, neighbors=neighbors).fit(x**3, y, w)
    predictions = model.predict(3 * x - 1)
    assert y.min() - 1e-9 <= predictions.min() <= predictions.max() <= y.max() + 1e-9
    assert 1 - 1e-9 <= model.dof_ <= rows + 1e-9


def test_bands_cover_in_several_columns():
    covered = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.random((500, 4))
        mean = np.sin(2 * np.pi * x[:, 0]) + x[:, 1]
        model = tk.LocalRegressor().fit(x, mean + rng.normal(size=500))
        lower, upper = model.predict_interval(x, kind="confidence")
        covered.append((lower <= mean) & (mean <= upper))
    assert 0.9 < np.mean(covered) < 0.98


def test_predictions_stay_near_the_targets_range():
    x = np.linspace(0, 1, 50)[:, None]
    model = tk.LocalRegressor(1.0).fit(x, x[:, 0])
    assert_allclose(model.predict([[-2], [1.2], [3]]), [-0.5, 1.2, 1.5])


def test_a_search_on_some_rows_finds_a_bandwidth_as_good_as_on_all(monkeypatch):
    monkeypatch.setattr(sampled, "_SCORED_ROWS", 400)
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(size=(1200, 3)), rng.uniform(1, 3, 1200)
    y = np.sin(5 * x[:, 0]) + 4 * x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=1200)
    quick, full = (tk.LocalRegressor(risk=risk).fit(x, y, weights) for risk in ("auto", "loo"))
    given = tk.LocalRegressor(quick.bandwidth_).fit(x, y, weights)
    assert not np.isin(quick.curve_.dof, full.curve_.dof).all()
    assert quick.risk_ == pytest.approx(full.risk_, rel=0.02)
    assert_allclose([quick.risk_, quick.dof_], [given.risk_, given.dof_])
    assert quick.curve_.risk.min() == pytest.approx(quick.risk_)
