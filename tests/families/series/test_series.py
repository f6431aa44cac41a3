from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import Chebyshev
from numpy.testing import assert_allclose
from plainly import folds, refitted_risk, splits_from
from scipy import stats
from sklearn.model_selection import TimeSeriesSplit

import tikhon as tk
from tikhon.contracts import grid
from tikhon.contracts.shortcuts import refit_each_row
from tikhon.data.table import as_table
from tikhon.fitting import Dataset

SERIES = [
    {"basis": "polynomial"},
    {"basis": "polynomial", "standardize": False},
    {"basis": "trigonometric"},
    {"basis": "trigonometric", "period": 1.3, "standardize": False},
    {"basis": "rbf", "width": [0.1, 0.3]},
]
BASES = ["polynomial", "trigonometric", "rbf"]


def wave(rows=60, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=rows)
    return x, np.sin(2 * np.pi * x) + noise * rng.normal(size=rows)


def weights_for(rows):
    return np.random.default_rng(1).uniform(0.2, 3, rows)


@pytest.mark.parametrize("name", ["filip", "pontius", "wampler1", "wampler4", "wampler5"])
def test_nist_to_ten_digits(name):
    if name.startswith("wampler") and np.finfo(np.longdouble).eps > 1e-18:
        pytest.skip("Wampler's sets need extended precision, which this platform lacks")
    expected, x, y = reference.case("nist_strd", name)
    model = tk.SeriesRegressor(expected["degree"] + 1).fit(x, y)
    assert_allclose([model.intercept_, *model.coef_], expected["coef"], rtol=1e-10)
    errors = [model.intercept_se_, *model.coef_se_]
    assert_allclose(errors, expected["coef_sd"], rtol=1e-10, atol=1e-9 * (name == "wampler1"))


def test_leave_one_out_matches_r():
    expected, x, y = reference.case("polynomial_loo", "auto")
    curve = tk.SeriesRegressor(range(2, 12), risk="loo").fit(x, y).curve_
    assert_allclose(curve.risk, expected["loo"], rtol=1e-11)
    assert_allclose(curve.train * len(y), expected["rss"], rtol=1e-11)


@pytest.mark.parametrize("arguments", SERIES)
@pytest.mark.parametrize("missing", [False, True])
def test_leave_one_out_equals_refitting(arguments, missing):
    x, y = wave(30)
    x[0] = np.nan if missing else x[0]
    recipe = tk.SeriesRegressor(**arguments).recipe()
    path = recipe.family.path(recipe.prepare(Dataset(as_table(x), y, weights_for(30))).sample)
    widths = {"width": arguments["width"]} if "width" in arguments else {}
    knobs = grid(terms=[1, 2, 5, 7], **widths, alpha=[0.1, 1e-4, 0])
    quick = np.concatenate(path.leave_one_out(knobs, lambda _, block: block))
    plain = np.concatenate(refit_each_row(path, knobs, lambda _, block: block))
    assert_allclose(quick, plain, rtol=1e-7)


@pytest.mark.parametrize(
    ("terms", "arguments", "basis"),
    [
        (7, {}, tk.bases.Polynomial(6)),
        (7, {"basis": "trigonometric"}, tk.bases.Trigonometric(3)),
        (9, {"basis": "rbf", "width": 0.2}, tk.bases.Radial(8, 0.2)),
    ],
)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("risk", ["loo", "gcv", "reml", 4])
def test_a_penalized_series_is_ridge_on_its_basis(terms, arguments, basis, standardize, risk):
    x, y = wave()
    x[3] = np.nan
    shared = {"alpha": [1, 1e-2, 1e-5], "standardize": standardize, "risk": risk}
    series = tk.SeriesRegressor(terms, **arguments, **shared).fit(x, y, weights_for(60))
    linear = tk.LinearRegressor(basis=basis, **shared).fit(x[:, None], y, weights_for(60))
    assert_allclose(series.curve_.risk, linear.curve_.risk, rtol=1e-7)
    assert_allclose(series.curve_.dof, linear.curve_.dof, rtol=1e-7)
    assert_allclose(series.coef_path_, linear.coef_path_, rtol=1e-6)
    assert_allclose(series.leverage_, linear.leverage_, rtol=1e-7)


@pytest.mark.parametrize("arguments", SERIES)
@pytest.mark.parametrize("alpha", [0, [0, 1e-3]])
@pytest.mark.parametrize("splits", [folds(60, 3), list(TimeSeriesSplit(2).split(np.arange(60)))])
def test_resampling_equals_refitting(arguments, alpha, splits):
    x, y = wave()
    model = tk.SeriesRegressor([1, 4, 9], alpha=alpha, risk=splits, **arguments)
    model.fit(x, y, weights_for(60))
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, splits, weights_for(60)), 1e-7)


def test_folds_that_cover_part_of_the_range_keep_their_digits():
    x, y = wave(200)
    x, splits = np.sort(x), list(TimeSeriesSplit(4).split(x))
    model = tk.SeriesRegressor([2, 12], risk=splits).fit(x, y)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, splits), rtol=1e-7)


@pytest.mark.parametrize(("low", "high"), [(0, 100), (0, 0.01), (1990, 2025)])
def test_a_penalty_on_raw_weights_holds_at_any_scale(low, high):
    unit, y = wave(25)
    x = low + (high - low) * unit
    powers = np.array([[Fraction(value) ** k for k in range(9)] for value in x])
    system = powers.T @ np.column_stack([powers, [Fraction(value) for value in y]])
    system[range(1, 9), range(1, 9)] += Fraction(25e-6)
    for k in range(9):
        pivot = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot)
        system[k] = pivot
    model = tk.SeriesRegressor(9, alpha=1e-6, standardize=False).fit(x, y)
    assert_allclose(model.predict(x), (powers @ system[:, -1]).astype(float), atol=1e-8)


def test_trigonometric_weights_are_those_of_sines_and_cosines():
    x, y = wave()
    x = 6 * x + 1
    terms = np.column_stack([x**0, np.sin(x), np.cos(x), np.sin(2 * x)])
    model = tk.SeriesRegressor(4, basis="trigonometric", period=2 * np.pi).fit(x, y)
    assert_allclose([model.intercept_, *model.coef_], np.linalg.lstsq(terms, y)[0])


def test_months_get_their_period_and_no_aliases():
    months = np.tile(np.arange(1, 13), 8)
    y = np.random.default_rng(0).normal(size=12)[months - 1]
    model = tk.SeriesRegressor(basis="trigonometric").fit(months, y)
    assert (model.period_, model.terms_, model.dof_) == (12, 13, 12)
    assert_allclose(model.predict(months + 24), y)
    assert np.abs(model.predict(months + 0.5)).max() < 2 * np.abs(y).max()


def test_confidence_bands_are_the_classical_ones():
    x, y = wave()
    powers, new = np.vander(x, 4), np.linspace(-0.2, 1.2, 9)
    weights, rss = np.linalg.lstsq(powers, y)[:2]
    reach = np.einsum(
        "ij,ji->i", np.vander(new, 4), np.linalg.solve(powers.T @ powers, np.vander(new, 4).T)
    )
    half = stats.t.ppf(0.95, 56) * np.sqrt(rss / 56 * reach)
    band = tk.SeriesRegressor(4).fit(x, y).predict_interval(new, 0.9, kind="confidence")
    assert_allclose(band, np.polyval(weights, new) + np.outer([-1, 1], half))
    assert not hasattr(tk.SeriesRegressor(4, alpha=0.1).fit(x, y), "coef_se_")


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("alpha", [0, None])
def test_finds_a_sine_in_any_units_and_order(basis, alpha):
    x, y = wave(200)
    model = tk.SeriesRegressor(basis=basis, alpha=alpha)
    fitted = model.fit(x, y).predict(x)
    assert np.mean((fitted - np.sin(2 * np.pi * x)) ** 2) < 0.008
    again = tk.SeriesRegressor(basis=basis, **model.fitted_.choice.knob).fit(x, y)
    assert_allclose(again.predict(x), fitted, atol=1e-7)
    for other in (1.7e9 + 3.15e7 * x, 1e-6 * x):
        assert_allclose(
            model.fit(other[::-1], 1000 + y[::-1]).predict(other) - 1000, fitted, atol=1e-6
        )


@pytest.mark.parametrize("terms", [7, 25])
def test_years_equal_a_chebyshev_fit(terms):
    years = np.arange(1990, 2026)
    y = np.random.default_rng(0).normal(size=36)
    model = tk.SeriesRegressor(terms).fit(years, y)
    assert_allclose(model.predict(years), Chebyshev.fit(years, y, terms - 1)(years), atol=1e-9)


def test_integers_do_not_overflow():
    x = np.arange(0, 90_000, 1000, dtype=np.int32)
    model = tk.SeriesRegressor(4).fit(x, 2.0 * x.astype(float) ** 3)
    assert_allclose(model.coef_[-1], 2)


def test_many_rows_equal_a_chebyshev_fit():
    x, y = wave(20_000)
    model = tk.SeriesRegressor(12).fit(x.astype(np.float32), y)
    x = x.astype(np.float32).astype(float)
    assert_allclose(model.predict(x), Chebyshev.fit(x, y, 11)(x), atol=1e-10)


@pytest.mark.parametrize("risk", ["auto", "loo", "gcv", "bic", 5])
def test_noise_free_data_gets_its_own_degree(risk):
    x = wave()[0]
    model = tk.SeriesRegressor(risk=risk).fit(x, 1 - 2 * x + 3 * x**4)
    assert_allclose(model.coef_, [-2, 0, 0, 3], atol=1e-10)
    assert tk.SeriesRegressor(risk=risk).fit(x, np.full(60, 0.1)).terms_ == 1


@pytest.mark.parametrize("basis", BASES)
def test_few_distinct_values_get_a_smaller_basis(basis):
    x = np.arange(40) % 4
    y = np.array([0, 5, -3, 2])[x] + wave(40)[1]
    means = pd.Series(y).groupby(x).transform("mean")
    for terms in (None, 9):
        model = tk.SeriesRegressor(terms, basis=basis).fit(x, y)
        assert_allclose(model.predict(x), means, atol=1e-7)
    assert "left out" in str(model.summary())
    assert_allclose(tk.SeriesRegressor(basis=basis).fit(0 * x + 0.1, y).predict(x), y.mean())


def test_the_default_risk_is_leave_one_out_or_its_expectation():
    x, y = wave(25)
    guarded, exact = (tk.SeriesRegressor(risk=risk).fit(x, y).curve_ for risk in ("auto", "loo"))
    leverages = np.cumsum(np.linalg.qr(np.vander(2 * x - 1, 12, increasing=True))[0] ** 2, axis=1)
    expected = exact.train / (1 - exact.dof / 25) * np.mean(1 / (1 - leverages), axis=0)
    assert 0 < np.sum(expected > exact.risk) < 12
    assert_allclose(guarded.risk, np.maximum(exact.risk, expected), rtol=1e-6)


def test_a_far_row_does_not_pass_a_wild_polynomial():
    x, y = wave(100)
    x[0] = 30
    curve = tk.SeriesRegressor(risk="loo").fit(x, y).curve_
    assert (curve.risk[3:] > 100 * y.var()).all()


@pytest.mark.parametrize("basis", BASES)
def test_weights_are_repeats_and_deletions(basis):
    x, y = wave()
    counts, labels = np.random.default_rng(0).integers(0, 4, 60), np.arange(60) % 4
    rows = np.repeat(np.arange(60), counts)
    model = tk.SeriesRegressor([3, 6], alpha=[0, 0.01], basis=basis)
    weighted = model.set_params(risk=splits_from(labels)).fit(x, y, counts).curve_.risk
    repeated = model.set_params(risk=splits_from(labels[rows])).fit(x[rows], y[rows]).curve_.risk
    assert_allclose(weighted, repeated, rtol=1e-6)


def test_the_range_of_terms_widens():
    x = np.linspace(0, 1, 1000)
    y = (x < 0.5) + 0.02 * np.random.default_rng(0).normal(size=1000)
    assert tk.SeriesRegressor(basis="trigonometric").fit(x, y).terms_ > 100


@pytest.mark.parametrize("alpha", [0, None])
def test_a_network_fits_a_surface_whatever_the_columns_units(alpha):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, size=(900, 2))
    truth = np.sin(2 * x[:, 0]) * np.cos(x[:, 1])
    y, x = truth[:400] + 0.1 * rng.normal(size=400), x * [1000, 0.001]
    model = tk.SeriesRegressor(basis="rbf", alpha=alpha).fit(x[:400], y)
    assert np.mean((model.predict(x[400:]) - truth[400:]) ** 2) < 0.003
    assert model.centres_.shape == (model.terms_ - 1, 2)


def test_weight_decay_trades_training_error_for_test_error():
    rng = np.random.default_rng(0)
    new, errors = np.linspace(0, 1, 100), []
    for _ in range(20):
        x = rng.uniform(size=15)
        y = 2 * (x - 0.4) ** 2 + 0.1 * rng.normal(size=15)
        fits = [tk.SeriesRegressor(9, alpha=a, standardize=False).fit(x, y) for a in (0, 1e-4, 1)]
        assert np.all(np.diff([fit.curve_.train[0] for fit in fits]) > 0)
        tests = [np.mean((fit.predict(new) - 2 * (new - 0.4) ** 2) ** 2) for fit in fits]
        errors.append([*tests, np.abs(fits[0].coef_).max()])
    none, little, heavy, largest = np.median(errors, axis=0)
    assert little < min(none, heavy) / 3
    assert largest > 1000


@given(st.integers(2, 40), st.sampled_from(BASES[:2]), st.integers(0, 99))
def test_training_error_falls_with_each_term(rows, basis, seed):
    x, y = wave(rows, seed)
    model = tk.SeriesRegressor(basis=basis).fit(x, y)
    assert (np.diff(model.curve_.train) <= 1e-12).all()
    assert_allclose(model.leverage_.sum(), model.dof_)
    assert_allclose(
        np.mean((model.predict(x) - y) ** 2), model.curve_.train[model.fitted_.choice.index]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"basis": "polynomal"}, "Did you mean 'polynomial'"),
        ({"terms": 0}, "from 1 up"),
        ({"terms": 10**6}, "at most 200"),
        ({"period": 12}, "trigonometric"),
        ({"basis": "trigonometric", "period": 0}, "positive"),
        ({"basis": "rbf", "width": [0, 1]}, "positive"),
        ({"risk": "reml"}, "risk=10"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(tk.InputError, match=message):
        tk.SeriesRegressor(**arguments).fit(*wave())
