"""The filter against Gaussian conditioning, and what is read from a column of times."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from tikhon.data.calendar import Periods, cycles_of, duration, series_columns, usual_times
from tikhon.data.layout import Category, Layout
from tikhon.data.table import days
from tikhon.forecasting.kalman import DIFFUSE, run_filter
from tikhon.forecasting.model import Track, carried
from tikhon.forecasting.stacking import shares_of

NONE = np.empty(0, np.intp)


def covariance(count, level, slope, first_slope, passing, persistence, damping):
    """Of the signal at periods 0 to count - 1, less its diffuse first level, by plain recursion."""
    step = np.array([[1, damping, 0], [0, damping, 0], [0, 0, persistence]])
    shocks = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 1]])
    shocks = shocks * np.sqrt([level, slope, passing * (1 - persistence**2)])
    state, rows = np.zeros((3, 3 * count)), []
    state[:, :3] = np.diag(np.sqrt([0, first_slope, passing]))
    for t in range(count):
        if t:
            state = step @ state
            state[:, 3 * t : 3 * t + 3] = shocks
        rows.append(state[0] + state[2])
    return np.array(rows) @ np.array(rows).T


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from([1.0, 0.9]))
def test_forecasts_equal_gaussian_conditioning(seed, damping):
    rng = np.random.default_rng(seed)
    variances, persistence = np.exp(rng.normal(-2, 1.5, 4)), rng.random()
    seen = np.sort(np.append(0, rng.choice(np.arange(1, 30), 15, replace=False)))
    values, weights = rng.normal(size=16).cumsum(), rng.uniform(0.3, 3, 16)
    states, dynamics = np.empty((1, 5)), np.array([*variances, persistence, 0, 0, damping])
    run_filter(
        np.array([0, 16]), seen, values, weights, dynamics, 99, NONE, np.empty((0, 2)), states
    )
    track = Track(NONE, np.zeros(1, np.uint64), states[None], damping, persistence)
    later = np.arange(30, 40)
    prior = covariance(40, *variances, persistence, damping)
    solved = np.linalg.inv(prior[np.ix_(seen, seen)] + np.diag(1 / weights))
    mean = solved.sum(axis=0) @ values / (solved.sum() + 1 / DIFFUSE)
    expected = mean + prior[np.ix_(later, seen)] @ solved @ (values - mean)
    assert_allclose(track.at(np.zeros((10, 1)), later, 99)[:, 0], expected, atol=1e-4)


def test_the_filters_own_errors_are_those_of_its_tracks():
    rng = np.random.default_rng(0)
    periods, values = np.arange(24), rng.normal(size=24).cumsum()
    dynamics, given = np.array([0.3, 0.01, 1, 0.5, 0.6, 0.1, 0.5, 0.95]), np.array([0, 24])
    table, states = carried(periods, 0.95, 0.6), np.empty((1, 8))
    cells = given, periods, values, np.ones(24), dynamics
    errors, expected = run_filter(*cells, 99, np.array([3]), table, states), 0
    for origin in range(5, 21):
        run_filter(*cells, origin, NONE, table, states)
        track = Track(NONE, np.zeros(1, np.uint64), states[None], 0.95, 0.6)
        forecast = track.at(np.zeros((1, 1)), periods[[origin + 3]], 99).item()
        expected += (values[origin + 3] - forecast) ** 2
    assert_allclose(errors, expected)


def test_shares_equal_a_general_solvers():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=200) + rng.normal(size=(4, 200)) * [[0.5], [0.7], [0.9], [30]]
    products = errors @ errors.T + 0.1 * np.diag(np.sum(errors**2, axis=1))
    total = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    best = minimize(
        lambda s: s @ products @ s / 1e3,
        [0.25] * 4,
        bounds=[(0, 1)] * 4,
        constraints=total,
        tol=1e-12,
    )
    assert_allclose(shares_of(errors[..., None]), best.x, atol=2e-3)


def dates(count, step, start="2001-03-01"):
    return days(pd.date_range(start, periods=count, freq=step).to_numpy())


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("MS", 60, {"yearly": 12}),
        ("ME", 60, {"yearly": 12}),
        ("MS", 15, {}),
        ("QS", 40, {"yearly": 4}),
        ("YS", 40, {}),
        ("W", 200, {"yearly": 48}),
        ("D", 100, {"weekly": 7}),
        ("B", 600, {"weekly": 7, "yearly": 48}),
        ("h", 100, {"daily": 24}),
        ("30min", 2000, {"daily": 24, "weekly": 168}),
    ],
)
def test_cycles_and_periods_follow_the_calendar(step, count, cycles):
    times = dates(count + 20, step)
    assert cycles_of(times[:count]) == cycles
    numbers = Periods.of(times[:count], dated=True).numbers(times)
    assert numbers[count - 1] == 0
    assert set(np.diff(numbers)) == ({1, 3} if step == "B" else {1})


def test_many_times_are_merged_into_whole_days():
    times = dates(60_000, "h")
    assert Periods.of(times, dated=True).width == 1


def test_a_placeholder_is_no_usual_time():
    times = np.append(dates(100, "D"), [2_932_896, -25_567])
    assert_array_equal(usual_times(times), np.arange(102) < 100)


def test_series_are_columns_that_run_side_by_side():
    rng = np.random.default_rng(0)
    period, store, item = np.indices((30, 4, 5)).reshape(3, -1)
    x = np.column_stack(
        [period % 2, store, rng.normal(size=600), rng.integers(300, size=600), item]
    )
    levels = {j: Category(tuple("abcd")[:n], np.full(n, 1 / n)) for j, n in ((0, 2), (1, 4))}
    assert series_columns(x, Layout(5, categories=levels), period) == [1, 4]
    assert series_columns(x, Layout(5, categories=levels), np.arange(600)) == []


def test_durations_read_naturally():
    spans = [1 / 2880, 0.5, 15, 92, 1400]
    assert list(map(duration, spans)) == [
        "30 seconds",
        "12 hours",
        "15 days",
        "3 months",
        "4 years",
    ]
