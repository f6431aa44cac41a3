"""Standard errors and bands with a time, held to the dense covariance of the true noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz

import tikhon as tk
from benchmarks.calibration.situations import persistent
from tikhon.risk.serial import stretches


def panel(seed, series, times, own, shared=None):
    """Columns that are slow, quick and common to all series; their noise, and its covariance."""
    rng, time = np.random.default_rng(seed), np.tile(np.arange(times), series)
    slow, quick, noise = (persistent(rng, (times, series), rho).T.ravel() for rho in (0.9, 0, own))
    x = pd.DataFrame({"slow": slow, "quick": quick, "common": persistent(rng, times, 0.8)[time]})
    covariance = np.kron(np.eye(series), toeplitz(own ** np.arange(times)))
    if shared is not None:
        noise += persistent(rng, times, shared)[time]
        covariance += np.kron(np.ones((series, series)), toeplitz(shared ** np.arange(times)))
    return x, noise, time, covariance


def dense_errors(x, covariance):
    solver = np.linalg.pinv(np.column_stack([np.ones(len(x)), x]))
    return np.sqrt(np.diag(solver @ covariance @ solver.T))


@pytest.mark.parametrize(
    ("series", "own", "shared"),
    [(1, 0.0, None), (1, 0.3, None), (1, 0.9, None), (6, 0.8, None), (6, 0.0, 0.0), (6, 0.7, 0.6)],
)
def test_standard_errors_are_those_of_the_true_covariance(series, own, shared):
    ratios = []
    for seed in range(8):
        x, noise, time, covariance = panel(seed, series, 1200 // series, own, shared)
        model = tk.LinearRegressor(alpha=0).fit(x, x.slow + noise, time=time)
        ratios.append(np.append(model.intercept_se_, model.coef_se_) / dense_errors(x, covariance))
    assert_allclose(np.mean(ratios, axis=0), 1, atol=0.17)


@pytest.mark.parametrize("label", [str, int])
def test_series_are_found_in_shuffled_rows_by_their_column(label):
    x, noise, time, _ = panel(0, 6, 200, 0.8)
    series = np.repeat(np.arange(6), 200)
    names = [f"shop {k}" if label is str else k for k in series]
    order = np.random.default_rng(0).permutation(len(x))
    table, y = x.assign(shop=names).iloc[order], noise[order]
    model = tk.LinearRegressor(alpha=0).fit(table, y, time=time[order])
    assert model.autocorrelation_ == pytest.approx(0.8, abs=0.06)
    plain = tk.LinearRegressor(alpha=0).fit(table, y)
    timed, untimed = (
        np.ptp(m.predict_interval(table, kind="confidence"), 0) for m in (model, plain)
    )
    assert 2 < timed.mean() / untimed.mean() < 3.3


def test_series_that_nothing_names_still_widen_the_errors():
    x, noise, time, covariance = panel(0, 6, 300, 0.9)
    order = np.random.default_rng(0).permutation(len(x))
    model = tk.LinearRegressor(alpha=0).fit(x.iloc[order], noise[order], time=time[order])
    assert model.coef_se_[0] > 0.6 * dense_errors(x, covariance)[1]


def test_independent_noise_keeps_the_classical_errors():
    x, noise, time, _ = panel(0, 1, 500, 0.0)
    timed, plain = (tk.LinearRegressor(alpha=0).fit(x, noise, time=one) for one in (time, None))
    assert timed.autocorrelation_ == 0
    assert_allclose(timed.coef_se_, plain.coef_se_)


def test_each_of_many_targets_gets_its_own_factor():
    x, noise, time, _ = panel(0, 1, 600, 0.8)
    y = np.column_stack([noise, np.random.default_rng(5).normal(size=600)])
    timed, plain = (tk.LinearRegressor(alpha=0).fit(x, y, time=one) for one in (time, None))
    ratios = timed.intercept_se_ / plain.intercept_se_
    assert ratios[0] > 1.8
    assert ratios[1] == pytest.approx(1)


@pytest.mark.parametrize("make", [tk.AdditiveRegressor, tk.KernelRegressor])
def test_a_trend_among_columns_does_not_follow_the_noise(make):
    covered, errors = [], []
    for seed in range(6):
        x, noise, time, _ = panel(seed, 1, 300, 0.8)
        mean = x.slow + x.quick + time / 150
        model = make().fit(x := x.assign(day=time), mean + noise, time=time)
        lower, upper = model.predict_interval(x, kind="confidence")
        covered.append(np.mean((lower <= mean) & (mean <= upper)))
        errors.append(np.mean((model.predict(x) - mean) ** 2))
    assert np.mean(covered) > 0.9
    assert np.mean(errors) < 0.5  # A fit that follows the noise errs by nearly its variance, 1.


def test_an_additive_model_s_errors_and_risk_are_those_of_the_true_covariance():
    ratios = []
    for seed in range(6):
        x, noise, time, covariance = panel(seed, 1, 1000, 0.8)
        x = x.assign(day=time / 1000)
        model = tk.AdditiveRegressor(effects=dict.fromkeys(x, "linear"), keep=list(x))
        effects = model.fit(x, noise, time=time).partial_effects()
        errors = [effects[j]["se"][-1] / (effects[j]["x"][-1] - x[j].mean()) for j in x]
        ratios.append([*(errors / dense_errors(x, covariance)[1:]), model.risk_])
        assert model.fitted_.choice.method == "REML"
    assert_allclose(np.mean(ratios, axis=0), 1, atol=0.2)


def test_a_long_table_is_studied_in_runs_of_whole_times():
    time = np.repeat(np.arange(5000), 4)
    rows = stretches(time, 2000)
    assert len(rows) == pytest.approx(2000, rel=0.05)
    assert set(np.bincount(time[rows])) == {0, 4}
    assert np.sum(np.diff(rows) > 1) == 9
