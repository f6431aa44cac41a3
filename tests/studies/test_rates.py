import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from plainly import folds, linear_data
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures, SplineTransformer

import tikhon as tk
from tikhon.studies.capacity import largest_deviation
from tikhon.studies.learning import PowerLaw, power_law
from tikhon.studies.spectrum import frequencies


def wave(x):
    return np.exp(np.sin(2 * np.pi * x[:, 0]))


def test_a_power_law_is_recovered():
    rows = np.array([20, 40, 80, 160, 320])
    risk = 2 + 30 * rows**-0.8
    available = (30 / 2 * 9) ** (1 / 0.8)  # A tenth of the risk is above the floor there.
    law, gain_se = power_law(rows, np.outer(risk, [0.9, 1.1]), available)
    assert_allclose(law, [2, 30, 0.8])
    assert gain_se < 1e-6


def test_the_gain_is_within_its_error_on_noisy_curves():
    rng, rows = np.random.default_rng(0), np.array([20, 30, 45, 70, 100, 160])
    truth = PowerLaw(1, 40, 1)
    gain, covered = 1 - truth(400) / truth(200), []
    for _ in range(40):
        noise = rng.normal(size=(6, 5)) * 2 / np.sqrt(rows)[:, None]
        law, gain_se = power_law(rows, truth(rows)[:, None] * np.exp(noise), 200)
        covered.append(abs(1 - law(400) / law(200) - gain) < 2 * gain_se < 0.3)
    assert np.mean(covered) >= 0.9


def test_least_squares_learns_as_theory_says():
    x, y = linear_data(1000, 40)
    found = tk.learning_curve(tk.LinearRegressor(0), x, y, sizes=[100, 200, 400, 800], cv=10)
    assert_allclose(found.risk, 1 + 41 / (found.rows - 42), rtol=0.15)
    assert_allclose(found.floor, 1, rtol=0.1)
    assert 0.8 < found.rate < 1.7
    pyplot.close(found.plot())


def test_the_last_point_is_cross_validation():
    (x, y), splits = linear_data(100, 3), folds(100)
    plain = -cross_val_score(LinearRegression(), x, y, cv=splits, scoring="neg_mean_squared_error")
    assert_allclose(tk.learning_curve(LinearRegression(), x, y, cv=splits).folds[-1], plain)


def test_the_verdict_follows_the_need_for_rows():
    def verdict(x, y):
        return tk.learning_curve(tk.LinearRegressor(), x, y).verdict()

    assert "levelled out" in verdict(*linear_data(2000, 3))
    assert "would help:" in verdict(*linear_data(150, 60))
    assert "no better" in verdict(linear_data(100, 3)[0], np.ones(100))


def training_sets(**arguments):
    seen = []

    class Recorded(RegressorMixin, BaseEstimator):
        def fit(self, x, y):
            seen.append(x[:, 0].astype(int))
            return self

        def predict(self, x):
            return np.zeros(len(x))

    rows = np.arange(120.0)
    tk.learning_curve(Recorded(), rows[:, None], rows, sizes=[10, 20, 40], cv=0.25, **arguments)
    return seen


def test_training_sets_are_nested_and_respect_groups_and_time():
    large, middle, small = map(set, training_sets())
    assert small < middle < large
    for rows in training_sets(groups=np.arange(120) // 6):
        assert set(np.bincount(rows // 6)) == {0, 6}
    assert training_sets(time=np.arange(120))[-1].tolist() == list(range(80, 90))


def test_a_rare_class_is_in_every_training_set():
    x, y = linear_data(200, 3)
    found = tk.learning_curve(LogisticRegression(), x, y > np.quantile(y, 0.95), sizes=[5, 20, 80])
    assert not found.notes
    with pytest.raises(tk.InputError, match="160 rows"):
        tk.learning_curve(LinearRegression(), x, y, sizes=[10, 20, 500])


@pytest.mark.parametrize("order", [1, 2])
def test_smoothing_splines_show_their_rates(order):
    spline = tk.SplineRegressor(order=order, period=1)
    found = tk.approximation_rate(spline, wave, [16, 24, 32, 48, 64], smoothness=2 * order)
    assert_allclose(found.rate, found.theory, rtol=0.06)


@pytest.mark.parametrize("degree", [1, 3])
def test_regression_splines_show_their_rates(degree):
    def spline(terms):
        return make_pipeline(SplineTransformer(terms - degree + 1, degree), LinearRegression())

    found = tk.approximation_rate(spline, wave, [32, 64, 128], smoothness=degree + 1)
    assert_allclose(found.rate, found.theory, rtol=0.1)
    pyplot.close(found.plot())


def test_two_dimensions_halve_the_rate():
    def cells(terms):
        bins = KBinsDiscretizer(round(terms**0.5), encode="onehot-dense", strategy="uniform")
        return make_pipeline(bins, PolynomialFeatures(interaction_only=True), LinearRegression())

    found = tk.approximation_rate(
        cells, lambda x: x[:, 0] * x[:, 1], [9, 16, 36, 64], bounds=[(0, 1), (2, 5)], smoothness=1
    )
    assert_allclose([found.rate, found.theory], 0.5, rtol=0.1)


def test_an_exact_fit_has_no_rate():
    found = tk.approximation_rate(tk.SeriesRegressor(), lambda x: x**2, [3, 4, 5])
    assert np.isnan(found.rate)
    assert "rounding" in str(found.summary())
    pyplot.close(found.plot())
    with pytest.raises(tk.InputError, match="no parameter terms"):
        tk.approximation_rate(LinearRegression(), wave)


def test_frequencies_of_known_functions():
    plane_wave = frequencies(lambda x: 2 * np.sin(2 * np.pi * x @ [3, 4]), 2)
    assert plane_wave.bandwidth == 5
    assert_allclose(plane_wave.barron_norm, 2 * 2 * np.pi * 5)
    assert frequencies(lambda x: abs(x[:, 0] - 0.4), 1).barron_norm == np.inf
    # The norm bounds the slope.
    assert 2 <= frequencies(lambda x: x[:, 0] ** 2, 1).barron_norm < 6


def test_the_law_of_deviations_starts_from_one():
    assert_allclose(largest_deviation(np.array([0.1, 0.5, 0.5001])), 1, atol=1e-3)


@pytest.mark.parametrize("columns", [5, 10, 20])
def test_a_hyperplane_has_one_dimension_more_than_its_space(columns):
    found = tk.vc_dimension(tk.LinearClassifier(alpha=0), columns)
    assert_allclose(found.dimension, columns + 1, rtol=0.2)


def test_capacity_follows_the_rows_and_not_their_width():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 4)) @ rng.normal(size=(4, 30))
    found = tk.vc_dimension(LogisticRegression(C=100), x, repeats=10)
    assert_allclose(found.dimension, 5, rtol=0.25)
    pyplot.close(found.plot())


def test_one_neighbour_has_no_limit():
    found = tk.vc_dimension(KNeighborsClassifier(1), 2, max_rows=100, repeats=2)
    assert found.dimension == np.inf
    pyplot.close(found.plot())
    with pytest.raises(tk.InputError, match="not a classifier"):
        tk.vc_dimension(LinearRegression(), 2)
