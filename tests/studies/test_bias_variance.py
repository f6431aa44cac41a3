import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from plainly import linear_data
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier, RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import tikhon as tk

ALPHAS = [10, 1, 0.1, 0.01]
X, Y = linear_data(40, 5)
LINE = np.linspace(0, 1, 40)[:, None]


def truth(x):
    return np.sin(5 * x[:, 0]) + x[:, -1]


def test_exact_form_equals_the_smoother_matrix():
    found = tk.bias_variance(tk.LinearRegressor(ALPHAS), X, truth, noise_variance=0.3)
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    assert found.method == "exact"
    for k, alpha in enumerate(ALPHAS):
        smoother = 1 / 40 + z @ np.linalg.solve(z.T @ z + 40 * alpha * np.eye(5), z.T)
        assert_allclose(found.pointwise_squared_bias[:, k], (smoother @ truth(X) - truth(X)) ** 2)
        assert_allclose(found.pointwise_variance[:, k], 0.3 * np.diag(smoother @ smoother.T))


@pytest.mark.parametrize(
    ("estimator", "x"),
    [
        (tk.LinearRegressor(ALPHAS), X),
        (tk.SeriesRegressor([2, 4, 8]), LINE),
        (tk.SplineRegressor([1e-2, 1e-4, 1e-6]), LINE),
        (tk.LocalRegressor([0.3, 0.1]), LINE),
    ],
)
def test_simulation_agrees_with_the_exact_form(estimator, x):
    exact = tk.bias_variance(estimator, x, truth, noise_variance=0.3, method="exact")
    simulated = tk.bias_variance(
        estimator, x, truth, noise_variance=0.3, method="simulation", resamples=400
    )
    for part in ("squared_bias", "variance", "error"):
        assert (abs(getattr(simulated, part) - getattr(exact, part)) < 4 * simulated.se).all()
    assert_allclose(simulated.risk, simulated.squared_bias + simulated.variance + 0.3)
    pyplot.close(exact.plot())


def test_the_parts_sum_to_the_mean_squared_error():
    errors = []

    class Recorded(RegressorMixin, BaseEstimator):
        def fit(self, x, y):
            self.tree_ = DecisionTreeRegressor(max_depth=2).fit(x, y)
            return self

        def predict(self, x):
            errors.append((self.tree_.predict(x) - truth(x)) ** 2)
            return self.tree_.predict(x)

    found = tk.bias_variance(
        Recorded(), lambda rng: rng.random((30, 1)), truth, noise_variance=0.1, resamples=20
    )
    pointwise = found.pointwise_squared_bias + found.pointwise_variance
    assert_allclose(pointwise[:, 0], np.mean(errors, axis=0))
    assert_allclose(found.error, np.mean(errors))
    pyplot.close(found.plot())


def test_nearest_neighbours_have_the_variance_of_a_mean():
    candidates = {"n_neighbors": [10, 2]}
    found = tk.bias_variance(
        KNeighborsRegressor(), X, truth, noise_variance=2, candidates=candidates
    )
    assert_allclose(found.variance, [0.2, 1])


@pytest.mark.parametrize("estimator", [DecisionTreeRegressor(max_depth=2), RidgeCV(ALPHAS)])
def test_nonlinear_fits_are_simulated(estimator):
    arguments = {"noise_variance": 1, "resamples": 5}
    assert tk.bias_variance(estimator, X, truth, **arguments).method == "simulation"
    with pytest.raises(tk.InputError, match="linear in y"):
        tk.bias_variance(estimator, X, truth, method="exact", **arguments)


@pytest.mark.parametrize("test", [{}, {"X_test": X[:9] + 1, "y_test": Y[:9]}])
def test_a_bootstrapped_path_equals_refitting_on_repeated_rows(test):
    ours = tk.bias_variance(tk.LinearRegressor(ALPHAS), X, Y, resamples=15, **test)
    pipeline = make_pipeline(StandardScaler(), Ridge())
    candidates = {"ridge__alpha": 40 * np.array(ALPHAS)}
    plain = tk.bias_variance(pipeline, X, Y, resamples=15, candidates=candidates, **test)
    assert_allclose([ours.squared_bias, ours.variance], [plain.squared_bias, plain.variance])
    assert np.isnan(ours.noise)
    assert "can't be told apart" in str(ours.summary())
    assert len(ours.summary().to_frame()) == 4
    pyplot.close(plain.plot())


def test_groups_are_drawn_whole():
    y, groups = np.repeat(Y[:20], 10), np.repeat(np.arange(20), 10)
    x = np.zeros((200, 1))
    found = tk.bias_variance(DummyRegressor(), x, y, groups=groups, X_test=x, y_test=y)
    assert_allclose(found.variance, y.var() / 20, rtol=0.3)


def test_frames_and_many_targets():
    frame = pd.DataFrame({"a": X[:, 0], "town": list("abcd") * 10})
    one = tk.bias_variance(tk.LinearRegressor(ALPHAS), frame, Y, resamples=10)
    two = tk.bias_variance(tk.LinearRegressor(ALPHAS), frame, np.c_[Y, 2 * Y], resamples=10)
    assert_allclose(two.variance, 5 * one.variance)
    column = tk.bias_variance(LinearRegression(), frame[["a"]], Y, resamples=10)
    assert_allclose(column.x, X[:, 0])
    pyplot.close(column.plot())


def test_a_base_rate_has_the_variance_of_a_proportion():
    found = tk.bias_variance(DummyClassifier(), X, lambda x: np.full(len(x), 0.3), resamples=400)
    assert_allclose([found.noise, found.variance[0]], [0.21, 0.21 / 40], rtol=0.2)
    assert found.squared_bias[0] < 1e-4


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_path_equals_its_single_fits(classes):
    labels = np.array(list("abc"))[np.argsort(np.argsort(Y)) * classes // 40]
    path = tk.bias_variance(tk.LinearClassifier([1, 0.1]), X, labels, resamples=6)
    single = tk.bias_variance(
        tk.LinearClassifier(), X, labels, resamples=6, candidates={"alpha": [1, 0.1]}
    )
    assert_allclose(
        [path.squared_bias, path.variance], [single.squared_bias, single.variance], 1e-3
    )


def test_without_probabilities_the_risk_is_the_error_rate():
    x = np.r_[-np.arange(5, 15), np.arange(5, 15)][:, None]
    test = {"X_test": [[-9], [-8], [8], [9]], "y_test": [False, True, True, True]}
    found = tk.bias_variance(RidgeClassifier(), x, x[:, 0] > 0, resamples=5, **test)
    assert_allclose([found.risk[0], found.variance[0]], [0.25, 0])


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (truth, {}, "needs its noise"),
        (Y, {"noise_variance": 1}, "need the true function"),
        (Y, {"X_test": X}, "both X_test and y_test"),
        (Y, {"candidates": {"alpah": [1]}}, "Did you mean 'alpha'"),
        (Y, {"candidates": {"alpha": 1}}, "a list"),
        (Y, {"resamples": 1}, "at least 2"),
        (Y[:5], {}, "each of the 40 rows"),
    ],
)
def test_bad_input(y, arguments, message):
    with pytest.raises(tk.InputError, match=message):
        tk.bias_variance(Ridge(), X, y, **arguments)
