"""Quantiles cover what they say: on few rows, under weights and serial noise, and on later rows."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import ndtr

import tikhon as tk
from tikhon.families.linear.family import Linear

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
RANGE = tk.losses.Quantile([0.1, 0.9])


def uncalibrated():
    return patch.object(Linear, "needs_calibration", False)


def coverage(model, X, mean):
    """Of the range, under standard normal noise."""
    return np.diff(ndtr(model.predict(X) - mean[:, None])).mean()


@pytest.mark.parametrize(("rows", "columns", "unevenness"), [(60, 12, 0), (200, 6, 1.8)])
def test_a_linear_range_covers_new_rows(rows, columns, unevenness):
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rows + 300, columns))
        mean, weights = X.sum(axis=1), rng.lognormal(0, unevenness, rows)
        model = tk.LinearRegressor(loss=RANGE).fit(X[:rows], rng.normal(mean[:rows]), weights)
        plain = tk.LinearRegressor(loss=RANGE, alpha=model.alpha_)
        with uncalibrated():
            plain.fit(X[:rows], rng.normal(mean[:rows]), weights)
        covered.append([coverage(one, X[rows:], mean[rows:]) for one in (model, plain)])
    calibrated, plain = np.mean(covered, axis=0)
    assert plain < 0.72 < 0.76 < calibrated < 0.87


@pytest.mark.parametrize("level", [0.1, 0.5, 0.8])
def test_only_the_intercept_moves_and_only_outwards(level):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(50, 8)), rng.normal(0, 20, 50)
    y, loss = rng.normal(X.sum(axis=1) + offset), tk.losses.Quantile(level)
    model = tk.LinearRegressor(loss=loss).fit(X, y, offset=offset)
    pinned = tk.LinearRegressor(loss=loss, alpha=model.alpha_)
    assert pinned.fit(X, y, offset=offset).intercept_ == pytest.approx(model.intercept_, abs=0.05)
    with uncalibrated():
        plain = pinned.fit(X, y, offset=offset)
    np.testing.assert_allclose(model.coef_, plain.coef_, atol=1e-3)
    shift = model.intercept_ - plain.intercept_
    assert np.sign(shift.round(2)) == np.sign(level - 0.5)
    assert abs(shift) < 2
    assert tk.LinearRegressor(loss=loss, fit_intercept=False).fit(X, y).intercept_ == 0


def test_under_serial_noise_an_additive_range_covers_as_the_mean_s_interval_does():
    gaps, x = [], np.linspace(0, 1, 300)[:, None]
    for seed in range(5):
        mean, steps = 4 * np.cos(5 * x[:, 0]), np.random.default_rng(seed).normal(size=len(x))
        y = mean + lfilter([np.sqrt(1 - 0.75**2)], [1, -0.75], steps)
        model = tk.AdditiveRegressor(loss=RANGE).fit(x, y)
        lower, upper = tk.AdditiveRegressor().fit(x, y).predict_interval(x, 0.8)
        gaps.append(coverage(model, x, mean) - np.mean(ndtr(upper - mean) - ndtr(lower - mean)))
        assert model.autocorrelation_ > 0.5
    assert abs(np.mean(gaps)) < 0.03


def walk(seed, days=240):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"day": pd.date_range("2024", periods=days), "x": rng.random(days)})
    return X, rng.normal(size=days).cumsum() + rng.normal(5 * X.x, 0.5)


@pytest.mark.parametrize("estimator", [tk.AdditiveRegressor, tk.LinearRegressor])
def test_ranges_widen_on_later_rows_as_the_mean_s_intervals_do(estimator, tmp_path):
    widths = []
    for X, y in map(walk, range(3)):
        model, plain = (estimator(loss=one).fit(X[:200], y[:200]) for one in (RANGE, "squared"))
        later = X[200:].assign(x=0.5)
        widths.append([np.ptp(one.predict_interval(later, 0.8), axis=0) for one in (model, plain)])
        assert model.forward_risk_ > model.risk_
        assert not model.outside(later).any()
    own, usual = np.mean(widths, axis=0)
    assert own[-1] > 1.2 * own[0]
    np.testing.assert_allclose(own, usual, rtol=0.2)
    tk.save(model, tmp_path / "model.tikhon")
    assert (tk.load(tmp_path / "model.tikhon").predict(later) == model.predict(later)).all()


def test_a_later_median_is_the_equation_s_and_takes_the_offset():
    X, y = walk(1)
    offset = np.arange(len(y)) % 3 * 50.0
    model = tk.LinearRegressor(loss="quantile").fit(
        X[:200], (y + offset)[:200], offset=offset[:200]
    )
    predicted = model.predict(X.assign(x=0.5), offset=offset) - offset
    np.testing.assert_allclose(np.diff(predicted), predicted[1] - predicted[0], atol=1e-8)
    assert model.forward_risk_ < 10
