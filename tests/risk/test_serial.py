"""Serially correlated noise: its estimate, and the smoothers that allow for it along x."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz

import tikhon as tk
from benchmarks.calibration.situations import persistent
from tikhon.data.table import as_table
from tikhon.fitting import Dataset
from tikhon.risk.along_x import noise_along_x
from tikhon.risk.whittle import noise_spectrum, without_waves

SMOOTHERS = {
    "spline": tk.SplineRegressor,
    "adaptive": lambda **own: tk.SplineRegressor(adaptive=True, **own),
    "local": tk.LocalRegressor,
    "series": tk.SeriesRegressor,
    "kernel": tk.KernelRegressor,
    "additive": tk.AdditiveRegressor,
}
ROUGH = {
    "doppler": lambda x: 3 * np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)),
    "steps": lambda x: np.floor(6 * x) % 3,
    "peaks": lambda x: sum(4 / (1 + np.abs(x - at) / 0.01) ** 4 for at in (0.1, 0.25, 0.4, 0.8)),
    "fast wave": lambda x: np.sin(50 * np.pi * x),
    "monthly seasons": lambda x: (
        x + np.sin(len(x) * np.pi / 6 * x) + np.cos(len(x) * np.pi / 3 * x)
    ),
}


def curve(seed, rho=0.6, rows=400):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random((rows, 1)), axis=0)
    mean = np.sin(2 * np.pi * x[:, 0])
    return x, mean + 0.3 * persistent(rng, rows, rho), mean


def coverage(model, x, mean):
    lower, upper = model.predict_interval(x, kind="confidence")
    return np.mean((lower <= mean) & (mean <= upper))


@pytest.mark.parametrize("rho", [0.3, 0.6, 0.9])
def test_the_spectrum_is_that_of_the_exact_likelihood(rho):
    noise = persistent(np.random.default_rng(0), 4000, rho)
    slope = noise[1:] @ noise[:-1] / (noise[:-1] @ noise[:-1])
    long_run = np.var(noise[1:] - slope * noise[:-1]) / (1 - slope) ** 2
    trend = 5 * np.sin(np.linspace(0, 9, 4000))
    for found in noise_spectrum(noise), noise_spectrum(noise + trend, signal=True):
        assert found.autocorrelation() == pytest.approx(slope, abs=0.03)
        assert found.density[0] == pytest.approx(long_run, rel=0.2)


def test_seasons_are_taken_out_and_noise_is_left_alone():
    rng = np.random.default_rng(0)
    t, noise = np.sort(rng.choice(700, 600, replace=False)) * 1.0, rng.normal(size=600)
    assert without_waves(noise, t) is noise
    assert np.std(without_waves(noise + 20 * np.sin(t / 1.9), t) - noise) < 0.2


def test_the_penalty_is_the_trace_with_the_dense_covariance():
    x, y, _ = curve(0, rows=300)
    model = tk.SplineRegressor().fit(x, y)
    noise = noise_along_x(model.recipe_.prepare(Dataset(as_table(x), y)).sample)
    lags = [noise.spectrum.autocorrelation(lag) for lag in range(300)]
    fixed = tk.SplineRegressor(alpha=model.alpha_, risk="gcv")
    # The curve keeps a lone 1 from being capped as a gross target.
    smoother = [fixed.fit(x, y + unit).predict(x) - model.predict(x) for unit in np.eye(300)]
    dense = np.vdot(smoother, toeplitz(lags)) * noise.spectrum.density.mean()
    assert noise.covariance_penalty(np.array(model.dof_)) == pytest.approx(dense, rel=0.1)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", SMOOTHERS)
def test_a_curve_in_correlated_noise_is_smooth_and_covered(name, timed):
    found = []
    for seed in range(6):
        x, y, mean = curve(seed)
        model = SMOOTHERS[name]().fit(x, y, time=np.arange(len(y)) if timed else None)
        error = np.mean((model.predict(x) - mean) ** 2)
        found.append([model.autocorrelation_, coverage(model, x, mean), error, model.risk_])
        assert "serially correlated" in str(model.summary())
    rho, covered, error, risk = np.mean(found, axis=0)
    assert rho == pytest.approx(0.6, abs=0.08)
    assert covered > 0.9
    assert error < 0.012  # Taken as independent, a spline's is 0.04.
    assert risk == pytest.approx(0.09 + error, rel=0.2)


@pytest.mark.parametrize("name", SMOOTHERS)
def test_the_order_of_rows_units_and_gaps_in_x_do_not_matter(name):
    x, y, _ = curve(1)
    model, order = SMOOTHERS[name]().fit(x, y), np.random.default_rng(0).permutation(len(y))
    other = SMOOTHERS[name]().fit(7 * x[order], 1000 * y[order] + 5)
    assert_allclose((other.predict(7 * x) - 5) / 1000, model.predict(x), atol=1e-3)
    x[order[:20]] = np.nan
    assert SMOOTHERS[name]().fit(x, y).autocorrelation_ == pytest.approx(0.6, abs=0.12)


@pytest.mark.parametrize("sd", [0, 0.03, 0.2])
@pytest.mark.parametrize("name", ROUGH)
def test_a_rough_curve_in_independent_noise_keeps_its_fit(name, sd):
    rng = np.random.default_rng(0)
    for x in np.linspace(0, 1, 1000), np.sort(rng.random(1000)):
        y = ROUGH[name](x) + sd * rng.normal(size=1000)
        usual = tk.SplineRegressor(risk="reml").fit(x, y)
        for time in None, x:
            model = tk.SplineRegressor().fit(x, y, time=time)
            assert (model.autocorrelation_, model.alpha_) == (0, usual.alpha_)


def test_a_large_table_is_judged_by_its_middle_first():
    x, y, mean = curve(0, rows=30_000)
    assert tk.SplineRegressor().fit(x, y).autocorrelation_ == pytest.approx(0.6, abs=0.03)
    assert tk.SplineRegressor().fit(x, curve(0, 0, 30_000)[1]).autocorrelation_ == 0
    assert tk.SplineRegressor().fit(x, mean).autocorrelation_ == 0


def test_rows_of_one_time_may_share_their_noise():
    rng, time = np.random.default_rng(0), np.repeat(np.arange(100), 10)
    y = np.sin(time / 20) + 0.3 * rng.normal(size=100)[time] + 0.1 * rng.normal(size=1000)
    timed, plain = (tk.SplineRegressor().fit(time * 1.0, y, time=one) for one in (time, None))
    assert timed.dof_ < plain.dof_ / 4


def test_a_given_risk_and_a_time_apart_from_x_keep_their_folds():
    x, y, _ = curve(0)
    time = np.arange(len(y))
    assert not hasattr(tk.SplineRegressor(risk="loo").fit(x, y), "autocorrelation_")
    for model in (
        tk.SplineRegressor(risk=10).fit(x, y, time=time),
        tk.SplineRegressor().fit(x, y, time=time * 7 % 400),
        tk.SplineRegressor(period=1).fit(x, y, time=time),
    ):
        assert "forward in time" in model.fitted_.choice.method
    careful = tk.SplineRegressor(rule="1se").fit(x, y)
    assert careful.dof_ < tk.SplineRegressor().fit(x, y).dof_


def test_a_saved_model_keeps_its_band_and_autocorrelation(tmp_path):
    x, y, _ = curve(0)
    model = tk.SplineRegressor().fit(x, y)
    tk.save(model, tmp_path / "model.tk")
    loaded = tk.load(tmp_path / "model.tk")
    assert loaded.autocorrelation_ == model.autocorrelation_
    assert_allclose(*(one.predict_interval(x, kind="confidence") for one in (loaded, model)))
