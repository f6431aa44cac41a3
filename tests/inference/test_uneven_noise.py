"""Confidence bands where the noise changes from row to row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tikhon as tk
from tikhon.inference.partial_dependence import partial_dependence


def deviation(x):
    return 0.1 + x**2 / 2


def fanning(rows, seed, truth):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 2, (rows, 1))
    return x, rng.normal(truth(x[:, 0]), deviation(x[:, 0]))


def errors(model, x):
    lower, upper = model.predict_interval(x, kind="confidence")
    return (upper - lower) / (2 * 1.96)


def test_least_squares_has_the_true_error_where_the_noise_is_large():
    (x, y), at = fanning(3000, 0, lambda x: x), np.array([[1.6], [2.0]])
    influences = np.insert(at, 0, 1, axis=1) @ np.linalg.pinv(np.insert(x, 0, 1, axis=1))
    true = np.sqrt(influences**2 @ deviation(x[:, 0]) ** 2)
    model = tk.LinearRegressor(alpha=0).fit(x, y)
    assert_allclose(errors(model, at), true, rtol=0.08)
    lower, upper = partial_dependence(model.fitted_, x[:5], 0, at[:, 0]).band
    assert_allclose((upper - lower) / (2 * 1.96), errors(model, at), rtol=1e-6)


@pytest.mark.parametrize("kind", [tk.AdditiveRegressor, tk.SplineRegressor, tk.SeriesRegressor])
def test_a_smoother_covers_the_noisy_end(kind):
    at, inside = np.linspace(1.4, 2, 20), []
    for seed in range(20):
        model = kind().fit(*fanning(300, seed, lambda x: 2 * np.sin(4 * x)))
        inside.append(
            abs(model.predict(at[:, None]) - 2 * np.sin(4 * at)) < 1.96 * errors(model, at[:, None])
        )
    assert np.mean(inside) > 0.92


def test_each_level_has_its_own_error():
    rng = np.random.default_rng(0)
    codes, deviations = np.arange(1200) % 6, np.array([1, 1, 1, 1, 1, 4])
    frame = pd.DataFrame({"shop": np.array(list("abcdef"))[codes]})
    model = tk.AdditiveRegressor().fit(frame, rng.normal(5 * codes, deviations[codes]))
    assert_allclose(errors(model, frame[5:6]), 4 / np.sqrt(200), rtol=0.15)
    se = model.partial_effects()["shop"]["se"]
    assert se[5] > 2 * se[:5].max()


def test_weights_that_are_precisions_leave_nothing_to_correct():
    x, y = fanning(1000, 0, np.sin)
    model = tk.AdditiveRegressor().fit(x, y, sample_weight=deviation(x[:, 0]) ** -2)
    assert_allclose(errors(model, x), np.sqrt(model.fitted_.model.variance(x)), rtol=0.15)


def test_useless_columns_do_not_hide_it():
    x, y = fanning(1200, 0, lambda x: 2 * np.sin(4 * x))
    x = np.hstack([x, np.random.default_rng(1).integers(2, size=(len(x), 70))])
    found = errors(tk.AdditiveRegressor().fit(x, y), x)
    assert found[x[:, 0] > 1.7].mean() > 1.3 * found[x[:, 0] < 0.3].mean()
