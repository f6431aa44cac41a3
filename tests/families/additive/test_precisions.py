"""Weights that say how much a row matters, and not how precise it is."""

import numpy as np
import pytest
from scipy.signal import lfilter

import tikhon as tk
from tikhon.families.additive import path

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


def table(seed, rows=250):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 3))
    return rng, X, np.sin(4 * X[:, 0]) + X[:, 1], rng.pareto(0.8, rows) + 0.01


@pytest.mark.parametrize("loss", ["squared", "huber", "gamma", "tweedie"])
def test_curves_do_not_chase_the_heavy_rows(loss):
    errors = []
    for seed in range(4):
        rng, X, link, weights = table(seed)
        logged = loss in ("gamma", "tweedie")
        y = rng.gamma(3, np.exp(link) / 3) if logged else link + rng.normal(0, 0.6, len(X))
        model = tk.AdditiveRegressor(loss=loss).fit(X, y, sample_weight=weights)
        fitted = np.log(model.predict(X)) if logged else model.predict(X)
        errors.append(np.mean((fitted - link) ** 2) / link.var())
        assert model.dof_ < 12
    assert np.mean(errors) < 0.4


def test_precisions_are_left_to_reml(monkeypatch):
    rng, X, link, _ = table(0)
    weights = rng.lognormal(0, 1.2, len(X))
    y = rng.normal(link, weights**-0.5)
    own = tk.AdditiveRegressor().fit(X, y, sample_weight=weights).predict(X)
    monkeypatch.setattr(path, "under_precisions", lambda *_: None)
    assert (tk.AdditiveRegressor().fit(X, y, sample_weight=weights).predict(X) == own).all()


def test_the_fit_is_still_that_of_the_given_weights():
    rng, X, link, _ = table(1)
    weights, y = rng.lognormal(0, 1.2, len(X)), rng.normal(link, 0.5)
    model = tk.AdditiveRegressor(alpha=1).fit(X, y, sample_weight=weights)
    fixed = tk.AdditiveRegressor(alpha=1, term_alpha=model.term_alpha_)
    fixed.fit(X, y, sample_weight=weights)
    assert np.average(y - model.predict(X), weights=weights) == pytest.approx(0, abs=1e-8)
    np.testing.assert_allclose(fixed.predict(X), model.predict(X), atol=0.02)


def test_groups_and_serial_noise_are_measured_as_without_weights():
    rng, X, link, _ = table(2, 600)
    weights, order = rng.lognormal(0, 1.3, len(X)), np.arange(len(X))
    y = rng.normal(link + rng.normal(size=60)[order // 10], 0.5)
    grouped = [tk.AdditiveRegressor().fit(X, y, w, groups=order // 10) for w in (weights, None)]
    plain_sd = grouped[1].fitted_.model.groups.sd
    assert grouped[0].fitted_.model.groups.sd == pytest.approx(plain_sd, rel=0.15)
    y = link + lfilter([0.4], [1, -0.7], rng.normal(size=len(X)))
    timed = tk.AdditiveRegressor().fit(X, y, sample_weight=weights, time=order)
    assert timed.autocorrelation_ == pytest.approx(0.7, abs=0.15)


def test_a_slope_set_by_the_last_rows_of_a_skewed_column_stops_there():
    rng = np.random.default_rng(0)
    x = np.sort(rng.lognormal(0, 1.5, 200))
    y = rng.gamma(3, np.sqrt(x) / 3)
    y[-1] /= 100
    model, far = tk.AdditiveRegressor(loss="gamma").fit(x[:, None], y), x[-1] * np.c_[[1, 1.1, 5]]
    assert np.ptp(model.predict(far)) == 0
    total = model.intercept_ + sum(model.contributions(far).values())
    np.testing.assert_allclose(np.exp(total), model.predict(far))
