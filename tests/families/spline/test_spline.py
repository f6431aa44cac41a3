import sys

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from plainly import folds, refitted_risk
from scipy.interpolate import BSpline, CubicSpline

import tikhon as tk
from tikhon.contracts import grid
from tikhon.contracts.shortcuts import refit_each_row
from tikhon.data.table import as_table
from tikhon.fitting import Dataset

FORMS = [(1, None), (2, None), (3, None), (4, None), (1, 5.0), (2, 5.0), (3, 5.0)]
every_form = pytest.mark.parametrize(("order", "period"), FORMS)


def sine(rows, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=rows)
    return x, np.sin(2 * np.pi * x) + noise * rng.normal(size=rows)


def tied(rows=30):
    """Unsorted, weighted rows on an uneven grid in [0, 5), some alone and some tied."""
    rng = np.random.default_rng(0)
    x = rng.choice(np.arange(20) / 4 + rng.uniform(0, 0.1, 20), rows)
    weights = rng.uniform(0.3, 3, rows)
    return x, 3 + np.sin(1.25 * x) + 0.3 * rng.normal(size=rows), weights / weights.mean()


def doppler(x):
    return np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))


def path_of(model, x, y, weights=None):
    recipe = model.recipe()
    return recipe.family.path(recipe.prepare(Dataset(as_table(x[:, None]), y, weights)).sample)


def b_splines(points, order, period):
    """A basis with knots at the points, and a square root of its penalty matrix."""
    points, degree = np.unique(points), 2 * order - 1
    if period:
        count = len(points)
        knots = np.concatenate([points + turn * period for turn in (-1, 0, 1)])
        basis = BSpline(knots, np.eye(count)[np.arange(3 * count - degree - 1) % count], degree)
        points = np.append(points, points[0] + period)
    else:
        knots = np.pad(points, degree, mode="edge")
        basis = BSpline(knots, np.eye(len(knots) - degree - 1), degree)
    nodes, shares = np.polynomial.legendre.leggauss(order)
    gaps = np.diff(points)[:, None]
    bends = basis((points[:-1, None] + gaps * (nodes + 1) / 2).ravel(), order)
    return basis, bends * np.sqrt(gaps * shares / 2).reshape(-1, 1)


def test_matches_the_exact_reference():
    expected, x, y = reference.case("smoothing_spline", "mcycle")
    for fit in [expected["gcv_choice"], *expected["fixed_df"]]:
        exact = fit["exact"]
        for given_knob in {"alpha": exact["lambda"] / len(y)}, {"dof": exact["df"]}:
            model = tk.SplineRegressor(risk="gcv", **given_knob).fit(x, y)
            assert_allclose(model.predict(x), exact["fitted"], rtol=1e-8)
            found = [model.alpha_ * len(y), model.dof_, model.risk_]
            assert_allclose(found, [exact["lambda"], exact["df"], exact["gcv"]], rtol=1e-8)


def test_finds_the_reference_minimum_of_gcv():
    expected, x, y = reference.case("smoothing_spline", "mcycle")
    exact, model = expected["gcv_choice"]["exact"], tk.SplineRegressor(risk="gcv").fit(x, y)
    assert_allclose([model.risk_, model.dof_], [exact["gcv"], exact["df"]], rtol=1e-6)
    assert_allclose(model.predict(x), exact["fitted"], atol=1e-6 * np.abs(exact["fitted"]).max())


def test_four_points_by_hand():
    x = [0, 1, 3, 7]
    fitted = tk.SplineRegressor(1 / 4).fit(x, [1, 2, 0, 4]).predict(x)
    assert_allclose(fitted, [1.33846, 1.19109, 0.62107, 3.84939], atol=5e-6)


@every_form
def test_equals_penalized_b_splines(order, period):
    (x, y, w), alpha, new = tied(), 1e-3, np.array([-0.1, 0.4, 2.17, 4.2])
    model = tk.SplineRegressor(alpha, order=order, period=period, risk="gcv").fit(x, y, w)
    basis, root = b_splines(np.append(x, new), order, period)
    half = np.linalg.pinv(np.vstack([basis(x) * np.sqrt(w)[:, None], np.sqrt(30 * alpha) * root]))
    inverse = half @ half.T
    coef, hat = inverse @ basis(x).T @ (w * y), basis(x) @ inverse @ basis(x).T * w
    for k in range(2 * order):
        expected = basis(new, k) @ coef
        assert_allclose(model.derivative(new, k), expected, atol=1e-5 * np.abs(expected).max())
    assert_allclose(model.predict(x), hat @ y, rtol=1e-7)
    assert_allclose(model.leverage_, np.diag(hat), rtol=1e-6)
    error, spare = w @ (y - hat @ y) ** 2, len(y) - np.trace(hat)
    assert_allclose(model.risk_, error * len(y) / spare**2, rtol=1e-6)
    variance = np.diag(basis(new) @ inverse @ basis(new).T) * error / spare
    assert_allclose(model.fitted_.model.variance(new[:, None]), variance, rtol=1e-6)
    squared = path_of(model, x, y, w).dof(grid(alpha=alpha), squared=True)
    assert_allclose(squared, np.trace(hat @ hat), rtol=1e-6)


@every_form
def test_reml_is_the_restricted_likelihood(order, period):
    (x, y, w), free = tied(), 1 if period else order
    model = tk.SplineRegressor([1e-4, 1e-3, 1e-2], order=order, period=period).fit(x, y, w)
    basis, root = b_splines(x, order, period)
    expected = []
    for strength in len(y) * model.curve_.knob.alpha:
        system = basis(x).T * w @ basis(x) + strength * root.T @ root
        objective = w * y @ (y - basis(x) @ np.linalg.solve(system, basis(x).T @ (w * y)))
        volume = np.linalg.slogdet(system)[1] - (len(system) - free) * np.log(strength)
        expected.append(((len(y) - free) * np.log(objective) + volume) / len(y))
    assert_allclose(np.diff(model.curve_.risk), np.diff(expected), atol=1e-6)


@every_form
@pytest.mark.parametrize("rows", [2, 3, 30])
def test_leave_one_out_equals_refitting(order, period, rows):
    path = path_of(tk.SplineRegressor(order=order, period=period), *tied(rows))
    for knobs in grid(alpha=[10, 1e-2, 1e-7]), grid(alpha=0.1):
        quick = np.concatenate(path.leave_one_out(knobs, lambda _, block: block))
        plain = np.concatenate(refit_each_row(path, knobs, lambda _, block: block))
        assert_allclose(quick, plain, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"order": 3}, {"period": 0.7}, {"adaptive": True}])
def test_folds_equal_refitting(options):
    (x, y), w = sine(300), np.random.default_rng(1).uniform(0.3, 3, 300)
    x = x.round(3)
    model = tk.SplineRegressor([1e-2, 1e-5, 1e-8], risk=folds(300), **options).fit(x, y, w)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, folds(300), w), rtol=1e-8)


@pytest.mark.parametrize("rows", [3, 4, 6])
def test_folds_of_very_few_rows_equal_refitting(rows):
    x, y, w = tied(rows)
    model = tk.SplineRegressor([1, 1e-3], risk=folds(rows, 3)).fit(x, y, w)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, folds(rows, 3), w), rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"risk": "gcv"}, {"order": 3}, {"adaptive": True}])
@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 3.15e7), (0, 1e-6)])
def test_units_change_nothing(options, origin, unit):
    (x, y), model = sine(200), tk.SplineRegressor(**options)
    expected, moved = model.fit(x, y).predict(x), origin + unit * x
    assert_allclose(model.fit(moved, y).predict(moved), expected, atol=1e-6)


def test_ties_are_weights_and_gcv_counts_every_row():
    rng = np.random.default_rng(0)
    x = rng.integers(18, 60, 300)
    y = np.sin(x / 6) + rng.normal(size=300)
    model = tk.SplineRegressor(risk="gcv").fit(x, y)
    ages, counts = np.unique(x, return_counts=True)
    merged = tk.SplineRegressor(model.alpha_).fit(ages, [y[x == a].mean() for a in ages], counts)
    assert_allclose(model.predict(x), merged.predict(x))
    assert_allclose(model.risk_, np.mean((y - model.predict(x)) ** 2) / (1 - model.dof_ / 300) ** 2)


@every_form
def test_nearly_tied_points_act_as_ties(order, period):
    x, y, w = tied(300)
    model = tk.SplineRegressor(1e-3, order=order, period=period)
    expected, dof = model.fit(x, y, w).predict(x), model.dof_
    model.fit(x + 1e-13 * np.random.default_rng(1).normal(size=300), y, w)
    assert_allclose(model.predict(x), expected, rtol=1e-9)
    assert_allclose(model.dof_, dof, rtol=1e-9)


def test_a_million_points_meet_the_conditions_for_a_minimum():
    x, y = sine(1_000_000)
    model = tk.SplineRegressor(risk="gcv").fit(x, y)
    residuals, places = y - model.predict(x), np.linspace(0.1, 0.9, 5)
    # The third derivative jumps at each knot by its residual over the total penalty.
    pulls = [residuals[x <= place].sum() / (len(x) * model.alpha_) for place in places]
    assert_allclose(model.derivative(places, 3), pulls, rtol=1e-6)
    assert_allclose([residuals.mean(), residuals @ x / len(x)], 0, atol=1e-11)
    assert 15 < model.dof_ < 60
    assert np.std(model.predict(x) - np.sin(2 * np.pi * x)) < 0.003


@pytest.mark.parametrize("risk", ["auto", "gcv"])
def test_one_far_point_leaves_the_rest_alone(risk):
    x, y = sine(200)
    model = tk.SplineRegressor(risk=risk).fit(np.append(x, 1e6), np.append(y, 0))
    assert np.std(model.predict(x) - np.sin(2 * np.pi * x)) < 0.1


def test_the_default_passes_over_a_wiggly_minimum_of_gcv():
    found = 0
    for seed in range(40):
        x, y = sine(100, seed)
        if tk.SplineRegressor(risk="gcv").fit(x, y).dof_ > 15:
            found += 1
            assert 5 < tk.SplineRegressor().fit(x, y).dof_ < 10
    assert found


def test_the_ends_of_alpha_interpolate_and_fit_a_line():
    (x, y), new = sine(15), np.linspace(-0.5, 1.5, 41)
    inside = new.clip(x.min(), x.max())
    through = CubicSpline(np.sort(x), y[np.argsort(x)], bc_type="natural")
    expected = through(inside) + through(inside, 1) * (new - inside)
    for model in tk.SplineRegressor(0), tk.SplineRegressor(dof=15):
        assert_allclose(model.fit(x, y).predict(new), expected, rtol=1e-7)
    for model in tk.SplineRegressor(1e30), tk.SplineRegressor(dof=2):
        assert_allclose(model.fit(x, y).predict(new), np.polyval(np.polyfit(x, y, 1), new))


@pytest.mark.parametrize("risk", ["reml", "gcv", "loo", 5])
def test_noise_free_data_are_followed(risk):
    x, y = sine(100, noise=0)
    assert_allclose(tk.SplineRegressor(risk=risk).fit(x, y).predict(x), y, atol=1e-4)
    assert_allclose(tk.SplineRegressor(risk=risk).fit(x, 3 * x).derivative([-1, 0.5, 2]), 3)


@pytest.mark.parametrize("distinct", [1, 2, 3, 4])
@pytest.mark.parametrize("options", [{}, {"order": 4}, {"period": 9}, {"adaptive": True}])
def test_few_distinct_values(distinct, options):
    x = np.arange(40) % distinct
    y = x**2 + np.random.default_rng(0).normal(scale=0.01, size=40)
    model = tk.SplineRegressor(**options).fit(x, y)
    assert_allclose(model.predict(x), x**2, atol=0.02)
    assert model.dof_ <= distinct + 1e-9


def test_a_periodic_spline_repeats():
    x, y = sine(200)
    model = tk.SplineRegressor(period=1).fit(x + np.arange(200) % 7 - 3, y)
    assert_allclose(model.predict(x - 20), tk.SplineRegressor(period=1).fit(x, y).predict(x))


def test_adaptive_beats_the_global_spline_on_doppler():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(size=(2, 2000))
    y = doppler(x) + 0.1 * rng.normal(size=2000)
    even, adaptive = (tk.SplineRegressor(adaptive=flag).fit(x, y) for flag in (False, True))
    errors = [np.mean((model.predict(new) - doppler(new)) ** 2) for model in (even, adaptive)]
    assert errors[1] < 0.5 * errors[0]
    assert adaptive.local_alpha_[x > 0.8].min() > 100 * adaptive.local_alpha_[x < 0.1].max()


def test_adaptive_is_charged_for_its_profile():
    x, y = sine(200)
    model = tk.SplineRegressor(adaptive=True, risk="gcv").fit(x, y)
    error = np.mean((y - model.predict(x)) ** 2)
    assert model.risk_ > 1.001 * error / (1 - model.leverage_.mean()) ** 2


@pytest.mark.parametrize("kind", [tk.SplineRegressor, tk.LocalRegressor])
@pytest.mark.parametrize("risk", ["loo", folds(100)], ids=["loo", "folds"])
def test_rows_with_no_x_get_their_own_mean(kind, risk, tmp_path):
    x, y = sine(100)
    x[::10], y[::10] = np.nan, y[::10] + 5
    x, known = x[:, None], ~np.isnan(x)
    tk.save(kind(risk=risk).fit(x, y), tmp_path / "model")
    model = tk.load(tmp_path / "model")
    knob = model.curve_.knob.dtype.names[0]
    alone = kind(getattr(model, f"{knob}_")).fit(x[known], y[known])
    assert_allclose(model.predict(x), np.where(known, alone.predict(x), y[::10].mean()))
    assert_allclose([model.dof_, model.leverage_.sum()], alone.dof_ + 1)
    if risk == "loo":
        assert_allclose(model.risk_, np.mean(((y - model.predict(x)) / (1 - model.leverage_)) ** 2))


@pytest.mark.parametrize("kind", [tk.SplineRegressor, tk.LocalRegressor])
def test_a_column_with_one_value_present_gives_the_mean(kind):
    x, y = np.append([0.5, 0.5], np.full(18, np.nan))[:, None], sine(20)[1]
    assert_allclose(kind().fit(x, y).predict(x), np.where(x[:, 0] > 0, y[:2].mean(), y[2:].mean()))
    with pytest.raises(tk.InputError, match="only one row"):
        kind().fit(x[1:], y[1:])


@pytest.mark.parametrize("options", [{}, {"risk": "gcv"}, {"period": 1}, {"adaptive": True}])
def test_bands_cover_on_average(options):
    covered = []
    for seed in range(60):
        x, y = sine(200, seed)
        model, truth = tk.SplineRegressor(**options).fit(x, y), np.sin(2 * np.pi * x)
        lower, upper = model.predict_interval(x, kind="confidence")
        covered.append((lower <= truth) & (truth <= upper))
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"order": 0}, "order=2"),
        ({"period": -1}, "positive"),
        ({"dof": 1.5}, "from 2 to 20"),
        ({"dof": 21}, "from 2 to 20"),
        ({"dof": 5, "alpha": 1}, "one of them"),
    ],
)
def test_bad_arguments_are_explained(options, cause):
    with pytest.raises(tk.InputError, match=cause):
        tk.SplineRegressor(**options).fit(*sine(20))


@given(st.integers(2, 300), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_training_error_falls_as_freedom_rises(rows, order, periodic, seed):
    x, y = sine(rows, seed)
    model = tk.SplineRegressor(order=order, period=1 if periodic else None).fit(x**3, y)
    assert (np.diff(model.curve_.train) <= 1e-9).all()
    assert (np.diff(model.curve_.dof) >= -1e-7).all()
    assert_allclose(model.leverage_.sum(), model.dof_)
    assert_allclose(model.predict(x**3).mean(), y.mean(), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"adaptive": True}, {"alpha": 1e-12}, {"alpha": 1e30}])
def test_bands_without_numba_are_the_same(options, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(300, 1)).round(2)
    y, weights = np.sin(8 / (x[:, 0] + 0.3)) + 0.1 * rng.normal(size=300), rng.uniform(1, 3, 300)
    model = tk.SplineRegressor(**options).fit(x, y, weights).fitted_.model
    new = np.vstack([x, rng.uniform(-5, 30, (100, 1))])
    expected = model.variance(new)
    monkeypatch.delitem(sys.modules, "numba")
    monkeypatch.setitem(sys.modules, "tikhon.families.spline.smoother", None)
    assert_allclose(model.variance(new), expected, rtol=1e-9)
