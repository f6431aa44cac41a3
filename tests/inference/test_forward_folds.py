"""Bands of a fit that is given a time, which none of its columns tells."""

import numpy as np
import pytest

import tikhon as tk


def timed(seed, columns, rows=300):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, columns))
    mean = 2 * X[:, 0] + 0.45 * np.cos(7 * X[:, 0])
    return X, rng.normal(mean, 0.8), mean


@pytest.mark.parametrize(
    ("estimator", "columns", "seeds"), [(tk.SeriesRegressor, 1, 20), (tk.LocalRegressor, 3, 6)]
)
def test_bands_count_the_bias_of_a_choice_by_forward_folds(estimator, columns, seeds):
    covered = []
    for seed in range(seeds):
        X, y, mean = timed(seed, columns)
        model = estimator().fit(X, y, time=np.arange(len(y)))
        lower, upper = model.predict_interval(X, kind="confidence")
        covered.append(np.mean((lower <= mean) & (mean <= upper)))
    assert np.mean(covered) > 0.9


def test_an_additive_model_is_smoothed_for_all_rows_and_judged_forwards():
    X, y, _ = timed(0, 2)
    time = np.arange(len(y))
    model = tk.AdditiveRegressor().fit(X, y, time=time)
    np.testing.assert_allclose(model.predict(X), tk.AdditiveRegressor().fit(X, y).predict(X))
    folds = tk.AdditiveRegressor(alpha=model.alpha_, risk=10).fit(X, y, time=time)
    assert model.risk_ == pytest.approx(folds.risk_)
    assert "forward in time" in model.fitted_.choice.method
