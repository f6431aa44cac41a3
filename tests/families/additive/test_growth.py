"""Knots grow while the residuals show structure."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.special import expit

import tikhon as tk
from benchmarks.calibration.situations import persistent
from tikhon.bases.bsplines import Splines

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")

WEEKS = np.arange(780.0)
TEMPERATURE = 10 + 10 * np.sin(2 * np.pi * WEEKS / 52.18) + WEEKS / 500


def sizes(model):
    return [part.term.size for part in model.fitted_.model.parts]


def error(model, x, mean):
    return np.sqrt(np.mean((model.predict(x) - mean) ** 2))


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("dated", [False, True])
def test_fifteen_years_of_weekly_temperatures(dated, timed):
    y = TEMPERATURE + 2 * np.random.default_rng(0).normal(size=780)
    x = pd.DataFrame(
        {"week": pd.date_range("2000-01-02", periods=780, freq="W") if dated else WEEKS}
    )
    model = tk.AdditiveRegressor().fit(x, y, time=WEEKS if timed else None)
    assert error(model, x, TEMPERATURE) < 1.05 * error(
        tk.SplineRegressor().fit(x, y), x, TEMPERATURE
    )


@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma", "logistic"])
def test_only_the_wiggly_column_grows_under_any_loss(loss):
    rng = np.random.default_rng(0)
    x = rng.random((3000, 5))
    link = np.sin(40 * np.pi * x[:, 2]) + x[:, 0]
    if loss == "logistic":
        model = tk.AdditiveClassifier().fit(x, rng.random(3000) < expit(link))
        found = model.decision_function(x)
    else:
        draw = {"poisson": rng.poisson, "gamma": lambda mean: rng.gamma(3, mean / 3)}
        y = draw[loss](np.exp(link)) if loss in draw else rng.normal(link)
        model = tk.AdditiveRegressor(loss=loss).fit(x, y)
        found = np.log(model.predict(x)) if loss in draw else model.predict(x)
    assert [size > 50 for size in sizes(model)] == [False, False, True, False, False]
    assert np.std(found - link) < 0.35  # A flat curve leaves 0.71.


def test_nothing_grows_on_noise_whether_uneven_heavy_tailed_or_serial():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(2000), rng.lognormal(size=2000), rng.integers(90, size=2000)])
    for noise in rng.normal(size=2000) * x[:, 1], rng.standard_t(2, 2000):
        assert max(sizes(tk.AdditiveRegressor().fit(x, noise))) < 40
    for rho in 0.5, 0.9:
        y = persistent(rng, 2000, rho)
        assert max(sizes(tk.AdditiveRegressor().fit(x, y, time=x[:, 0]))) < 40


def test_a_wave_is_found_in_serial_noise():
    y = TEMPERATURE + 2 * persistent(np.random.default_rng(0), 780, 0.6)
    model = tk.AdditiveRegressor().fit(x := WEEKS[:, None], y, time=WEEKS)
    assert error(model, x, TEMPERATURE) < 1.3
    assert model.autocorrelation_ == pytest.approx(0.6, abs=0.1)


def test_a_periodic_curve_grows_and_its_alphas_can_be_given_back(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, (3000, 1))
    y = rng.normal(mean := np.sin(60 * np.pi * x[:, 0]), 0.5)
    model = tk.AdditiveRegressor(effects={0: ("periodic", 1)}).fit(x, y)
    assert error(model, x + 3, mean) < 0.15
    again = tk.AdditiveRegressor(effects={0: ("periodic", 1)}, term_alpha=model.term_alpha_)
    assert_allclose(again.fit(x, y).predict(x), model.predict(x), atol=1e-6)
    tk.save(model, tmp_path / "model.tk")
    assert_allclose(tk.load(tmp_path / "model.tk").predict(x), model.predict(x))


def test_a_streamed_fit_grows_the_same_knots():
    da = pytest.importorskip("dask.array")
    x, y = WEEKS[:, None], TEMPERATURE + 2 * np.random.default_rng(0).normal(size=780)
    streamed = tk.AdditiveRegressor(alpha=1).fit(da.from_array(x, 200), da.from_array(y, 200))
    assert_allclose(
        streamed.predict(x), tk.AdditiveRegressor(alpha=1).fit(x, y).predict(x), 1e-4, 1e-4
    )


def test_more_knots_than_a_byte_can_count():
    rng = np.random.default_rng(0)
    splines, x = Splines(np.linspace(0, 1, 400)), rng.random(1000)
    coef = rng.normal(size=splines.size)
    assert_allclose(
        splines.combine(x, coef[None])[0], BSpline(splines.padded, coef, 3)(x), atol=1e-9
    )
