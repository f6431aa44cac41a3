import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import lsq_linear

import tikhon as tk

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


def data(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = 3 * rng.random(rows)
    return x, x + np.sin(4 * x) / 2 + 0.2 * rng.normal(size=rows)


@pytest.mark.parametrize("alpha", [1e-5, 1e-3])
def test_matches_a_general_solver(alpha):
    (x, y), weights = data(25), np.linspace(0.5, 1.5, 25)
    model = tk.SplineRegressor(alpha, monotone=1).fit(x, y, weights)
    splines = model.fitted_.model.splines
    basis = BSpline(splines.padded + splines.knots[0], np.tri(splines.size), 3)
    # Two Gauss points in each cell integrate the squared curvature exactly.
    halves = np.diff(splines.knots)[:, None] / 2
    points = splines.knots[:-1, None] + halves * (1 + np.array([-1, 1]) / 3**0.5)
    rough = basis(points.ravel(), 2) * np.sqrt(25 * alpha * np.repeat(halves, 2))[:, None]
    rows = np.vstack([basis(x) * np.sqrt(weights)[:, None], rough])
    target, lowest = np.append(y * np.sqrt(weights), np.zeros(len(rough))), np.zeros(splines.size)
    lowest[0] = -np.inf
    steps = lsq_linear(rows, target, (lowest, np.inf), "bvls", tol=1e-14).x
    assert (steps == 0).any()
    new = np.linspace(x.min(), x.max(), 200)[1:-1]
    for order in range(3):
        assert_allclose(model.derivative(new, order), basis(new, order) @ steps, atol=1e-5)


def test_is_the_smoothing_spline_where_that_is_monotone():
    x, y = data(30)
    held, free = (tk.SplineRegressor(0.01, monotone=sign).fit(x, y + x) for sign in (1, None))
    new = np.linspace(-1, 4, 50)
    assert_allclose(held.predict(new), free.predict(new), atol=1e-7)
    assert_allclose(held.derivative(new), free.derivative(new), atol=1e-7)
    assert_allclose([held.dof_, held.risk_], [free.dof_, free.risk_], rtol=1e-7)
    variances = [one.fitted_.model.variance(new[:, None]) for one in (held, free)]
    assert_allclose(*variances, rtol=0.01)


def test_leverage_is_the_fits_derivative():
    x, y = data(25)
    model, slopes = tk.SplineRegressor(1e-4, monotone=1).fit(x, y), []
    for nudge in 1e-6 * np.eye(25):
        moved = tk.SplineRegressor(1e-4, monotone=1).fit(x, y + nudge)
        slopes.append((moved.predict(x) - model.predict(x)) / 1e-6)
    assert_allclose(model.leverage_, np.diagonal(slopes), atol=1e-4)
    assert model.dof_ == pytest.approx(np.trace(slopes), rel=1e-4)


@settings(max_examples=25)
@given(
    st.integers(0, 1000),
    st.sampled_from([1, -1]),
    st.sampled_from([2, 3, 10, 150]),
    st.sampled_from([np.abs, np.round, lambda x: 10 ** (3 * x)]),
    st.sampled_from([None, 0]),
)
def test_holds_on_a_fine_grid_and_beyond(seed, sign, rows, spread, alpha):
    x, y = data(rows, seed)
    x[:2] = 0, 3
    model = tk.SplineRegressor(alpha, monotone=sign).fit(spread(x), y)
    new = np.linspace(-1, 2, 3001) * spread(3.0)
    assert (sign * np.diff(model.predict(new)) >= 0).all()


def test_missing_values_get_their_own_mean():
    x, y = data(80)
    x[:10] = np.nan
    model = tk.SplineRegressor(monotone=1).fit(x, y)
    assert model.predict([np.nan]) == pytest.approx(y[:10].mean())
    assert model.inverse(model.predict([1.6]))[0] == pytest.approx(1.6)


@pytest.mark.parametrize(
    "arguments",
    [{"monotone": 2}, {"monotone": {"x": 1}}, {"period": 1}, {"order": 3}, {"adaptive": True}],
)
def test_refusals(arguments):
    with pytest.raises(tk.InputError, match="monotone"):
        tk.SplineRegressor(**{"monotone": 1} | arguments).fit(*data(20))
