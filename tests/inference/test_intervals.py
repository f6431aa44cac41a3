import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import tikhon as tk


def skewed(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 1))
    return x, np.exp(1 + 1.5 * x[:, 0]) * rng.lognormal(0, 0.6, rows)


def coverage_by_third(model, x, y, level=0.95, **offset):
    lower, upper = model.predict_interval(x, level, **offset)
    inside = (lower <= y) & (y <= upper)
    order = np.argsort(model.predict(x, **offset))
    return np.array([part.mean() for part in np.array_split(inside[order], 3)])


@pytest.mark.parametrize(
    "model",
    [
        tk.LinearRegressor(),
        tk.LinearRegressor(penalty="lasso"),
        tk.SeriesRegressor(),
        tk.SplineRegressor(),
        tk.KernelRegressor(),
        tk.AdditiveRegressor(),
        tk.AdditiveRegressor(loss="gamma"),
    ],
    ids=repr,
)
def test_intervals_cover_skewed_data_at_every_height(model):
    new = skewed(3000, seed=99)
    thirds = np.mean([coverage_by_third(model.fit(*skewed(200, s)), *new) for s in range(8)], 0)
    assert 0.92 < thirds.mean() < 0.98 and thirds.min() > 0.9


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_many_rows_give_each_level_and_each_tail_its_share(level):
    model, (x, y) = tk.LinearRegressor().fit(*skewed(8000)), skewed(20_000, seed=1)
    lower, upper = model.predict_interval(x, level)
    assert_allclose([np.mean(y < lower), np.mean(y > upper)], (1 - level) / 2, 0.1, 0.003)


def test_ozone_intervals_are_positive_and_widen():
    _, x, y = reference.case("gam", "airquality_tp_REML")
    for model in (tk.LinearRegressor().fit(x, y), tk.AdditiveRegressor().fit(x, y)):
        lower, upper = model.predict_interval(x)
        widths = (upper - lower)[np.argsort(model.predict(x))]
        assert (lower >= np.minimum(model.predict(x), 0)).all()
        assert widths[-37:].mean() > 1.5 * widths[:37].mean()
        assert coverage_by_third(model, x, y).min() > 0.9


def test_few_rows_give_nearly_the_classical_interval():
    ratios, new = [], np.array([[0.0], [1.0], [6.0]])
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(10, 1))
        y = x[:, 0] + rng.normal(size=10)
        design, ahead = np.insert(x, 0, 1, axis=1), np.insert(new, 0, 1, axis=1)
        leverage = np.sum(ahead @ np.linalg.inv(design.T @ design) * ahead, axis=1)
        variance = np.linalg.lstsq(design, y)[1] / 8 * (1 + leverage)
        lower, upper = tk.LinearRegressor(0).fit(x, y).predict_interval(new)
        ratios.append((upper - lower) / (2 * stats.t.ppf(0.975, 8) * np.sqrt(variance)))
    assert_allclose(np.mean(ratios, axis=0), 1, atol=0.05)


def test_counts_get_whole_numbers_that_follow_the_offset():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(4000, 1)), rng.uniform(0, 4, 4000)
    y = rng.poisson(np.exp(0.5 * x[:, 0] + offset))
    model = tk.AdditiveRegressor(loss="poisson").fit(x[:1000], y[:1000], offset=offset[:1000])
    ends = np.array(model.predict_interval(x, offset=offset))
    assert ends.min() == 0 and (ends == ends.round()).all()
    thirds = coverage_by_third(model, x[1000:], y[1000:], offset=offset[1000:])
    assert 0.92 < thirds.min() < thirds.max() < 0.995


@pytest.mark.parametrize("rows", [200, 3000])
def test_a_flat_fit_does_not_foretell_its_errors(rows):
    x, y = np.ones((rows, 2)), np.random.default_rng(0).normal(size=rows)
    lower, upper = tk.LinearRegressor().fit(x, y).predict_interval(x[:1])
    assert 0.92 < stats.norm.cdf(upper[0]) - stats.norm.cdf(lower[0]) < 0.98


def test_each_target_has_its_own_spread():
    x, y = skewed(300)
    targets = np.column_stack([y, 100 * np.log(y)])
    both = tk.LinearRegressor(0.1).fit(x, targets).predict_interval(x)
    for k, target in enumerate(targets.T):
        alone = tk.LinearRegressor(0.1).fit(x, target).predict_interval(x)
        assert_allclose(np.array(both)[..., k], alone, atol=1e-8)


def test_rows_without_a_prediction_are_passed_over():
    x, y = skewed(200)
    for holes, finite in (([np.nan, np.inf, -np.inf], True), ([np.nan] * 200, False)):
        model = tk.LinearRegressor().fit(x, y)
        model.fitted_.calibration.link[: len(holes)] = holes
        assert (np.isfinite(model.predict_interval(x)) == finite).all()


@given(st.integers(2, 150), st.sampled_from([0, 1e-9, 1e9]))
def test_intervals_nest_and_follow_the_units(rows, unit):
    x, y = skewed(rows, seed=rows)
    model = tk.LinearRegressor(0.1).fit(x, y)
    (low, high), (lower, higher) = (model.predict_interval(x, level) for level in (0.8, 0.999))
    assert (lower <= low).all() and (low <= high).all() and (high <= higher).all()
    scaled = model.fit(x, unit * y).predict_interval(x, 0.8)
    assert_allclose(scaled, unit * np.array([low, high]), rtol=1e-6, atol=1e-9 * unit)
