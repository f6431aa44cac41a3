from math import comb

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds, linear_data, refitted_risk
from sklearn import model_selection

import tikhon as tk
from tikhon.data.table import as_table
from tikhon.families.linear.family import Linear
from tikhon.fitting import Dataset, Recipe
from tikhon.losses import Squared
from tikhon.risk import Criterion, HoldOut, KFold, LeavePOut

# Cherkassky and Mulier's choice of a polynomial: 25 points, 1 to 10 terms.
TRAINING_ERROR = np.array(
    [0.1892, 0.14, 0.123, 0.1063, 0.0531, 0.0486, 0.0485, 0.0418, 0.0417, 0.0406]
)
TERMS = np.arange(1.0, 11)


def sample_of(rows, y=None, **extras):
    data = Dataset(as_table(np.arange(rows)), np.arange(rows) if y is None else y, **extras)
    return Recipe(Linear(), classify=y is not None).prepare(data).sample


def test_the_published_fpe_table():
    factors = [1.0833, 1.1739, 1.2727, 1.381, 1.5, 1.6316, 1.7778, 1.9412, 2.125, 2.3333]
    risks = [0.2049, 0.1644, 0.1565, 0.1468, 0.0797, 0.0792, 0.0863, 0.0812, 0.0886, 0.0947]
    assert_allclose(tk.risk.CRITERIA["fpe"](TERMS / 25, 25), factors, atol=1e-4)
    assert_allclose(Criterion("fpe").risk(TRAINING_ERROR, TERMS, 25, Squared()), risks, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "terms"),
    [("fpe", 6), ("schwarz", 6), ("gcv", 5), ("bic", 5), ("vc", 5), ("shibata", 8)],
)
def test_the_published_choices(name, terms):
    assert TERMS[Criterion(name).risk(TRAINING_ERROR, TERMS, 25, Squared()).argmin()] == terms


@pytest.mark.parametrize("name", tk.risk.CRITERIA)
@given(n=st.integers(5, 10**6))
def test_factors_rise_from_one_to_infinity(name, n):
    factor = tk.risk.CRITERIA[name](np.linspace(1 / n, 1, 50), n)
    assert factor[0] > 1
    assert (factor[1:] >= factor[:-1]).all()
    assert factor[-1] == np.inf


def test_a_users_criterion_is_a_function():
    x, y = linear_data(40, 3)
    curve = tk.LinearRegressor([0.1, 1], risk=lambda ratio, n: 1 + 3 * ratio).fit(x, y).curve_
    assert_allclose(curve.risk, curve.train * (1 + 3 * curve.dof / 40))


@given(st.integers(2, 60), st.integers(2, 12), st.booleans())
def test_folds_divide_the_rows_evenly(rows, count, shuffle):
    splits = KFold(count, shuffle=shuffle).splits(sample_of(rows))
    assert len(splits) == min(count, rows)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(rows))
    assert np.ptp([len(test) for _, test in splits]) <= 1
    assert all(sorted([*train, *test]) == list(range(rows)) for train, test in splits)


@pytest.mark.parametrize("method", [KFold(5), HoldOut(0.2)])
def test_classes_keep_their_shares(method):
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [70, 20, 10]))
    for _, test in method.splits(sample_of(100, y)):
        assert np.bincount(y[test]).tolist() == [14, 4, 2]


@pytest.mark.parametrize(
    "method", [KFold(4), KFold(3, 2), KFold(3, shuffle=False), HoldOut(), LeavePOut(2)]
)
@given(
    groups=st.lists(st.sampled_from("abcdefg"), min_size=8, max_size=40).filter(
        lambda g: len(set(g)) > 2
    )
)
def test_groups_are_never_split(method, groups):
    groups = np.array(groups)
    for train, test in method.splits(sample_of(len(groups), groups=groups)):
        assert len(train) and len(test)
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("method", [KFold(4), HoldOut()])
@given(time=st.lists(st.integers(0, 9), min_size=4, max_size=40).filter(lambda t: len(set(t)) > 1))
def test_training_rows_come_earlier(method, time):
    time = np.array(time)
    for train, test in method.splits(sample_of(len(time), time=time)):
        assert time[train].max() < time[test].min()


def test_time_may_be_dates_or_their_text():
    x, y = linear_data(60, 3)
    days = np.random.default_rng(0).permutation(60)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    expected = tk.LinearRegressor().fit(x, y, time=days).curve_.risk
    for time in dates, dates.strftime("%Y-%m-%d"), days.astype(str):
        assert_allclose(tk.LinearRegressor().fit(x, y, time=time).curve_.risk, expected)


def test_leave_p_out_is_every_split_or_a_sample():
    x, y = linear_data(9, 2)
    model = tk.LinearRegressor([0.1, 1], risk=LeavePOut(2)).fit(x, y)
    assert model.curve_.folds.shape == (2, comb(9, 2))
    assert_allclose(
        model.curve_.risk, refitted_risk(model, x, y, list(model_selection.LeavePOut(2).split(x)))
    )
    assert model.set_params(risk=LeavePOut(3, draws=7)).fit(x, y).curve_.folds.shape == (2, 7)
    with pytest.raises(tk.InputError, match="draws=200"):
        model.set_params(risk=LeavePOut(10)).fit(*linear_data(100, 2))


def test_the_standard_error_is_the_spread_of_the_folds():
    x, y = linear_data(50, 3)
    curve = tk.LinearRegressor(0.1, risk=folds(50)).fit(x, y).curve_
    assert_allclose(curve.se[0], curve.folds[0].std(ddof=1) / np.sqrt(5))
    assert_allclose(tk.LinearRegressor(0.1, risk=folds(50) * 3).fit(x, y).curve_.se, curve.se)


@pytest.mark.parametrize("risk", ["loo", 5])
def test_one_standard_error_takes_the_simplest_good_fit(risk):
    model = tk.LinearRegressor(risk=risk, rule="1se").fit(*linear_data(50, 10))
    curve, best = model.curve_, model.curve_.risk.argmin()
    assert model.alpha_ == curve.knob.alpha[curve.risk <= curve.risk[best] + curve.se[best]].max()
    assert model.alpha_ > curve.knob.alpha[best]


def test_the_range_widens_until_the_best_point_is_inside():
    rng = np.random.default_rng(0)
    common = rng.normal(size=(200, 1))
    x = common + 1e-5 * rng.normal(size=(200, 30))
    model = tk.LinearRegressor().fit(x, 1e5 * (x[:, 0] - x[:, 1]) + rng.normal(size=200))
    assert model.curve_.knob.alpha.min() < model.alpha_ < 1e-9
    assert model.risk_ < 1.5


def test_given_candidates_are_all_scored_in_any_order():
    curve = tk.LinearRegressor([0.1, 1e3, 1e-3, 1e9]).fit(*linear_data(30, 3)).curve_
    assert_array_equal(curve.knob.alpha, [1e9, 1e3, 0.1, 1e-3])


def test_one_candidate_is_fitted_even_at_infinite_risk():
    x, y = linear_data(10, 8)
    assert tk.LinearRegressor(0, risk="fpe").fit(x, y).risk_ == np.inf
    with pytest.raises(tk.InputError, match="finite risk"):
        tk.LinearRegressor([0, 1e-6], risk="fpe").fit(x, y)


def test_splits_number_the_users_rows_despite_zero_weights():
    x, y = linear_data(50, 3)
    weights, labels = 1.0 * (np.arange(50) >= 10), np.arange(50) // 10
    fixed = model_selection.PredefinedSplit(labels)
    expected = tk.LinearRegressor(risk=model_selection.KFold(4)).fit(x[10:], y[10:]).curve_.risk
    for risk in fixed, fixed.split(), model_selection.KFold(4), KFold(4, shuffle=False):
        assert_allclose(tk.LinearRegressor(risk=risk).fit(x, y, weights).curve_.risk, expected)


@pytest.mark.parametrize(
    ("options", "extras", "message"),
    [
        ({"risk": "GCV"}, {}, "Did you mean 'gcv'"),
        ({"risk": 1}, {}, "at least 2 folds"),
        ({"risk": 1.5}, {}, "between 0 and 1"),
        ({"risk": None}, {}, "does not say how"),
        ({"risk": [([0, 1], [99])]}, {}, "row 99"),
        ({"risk": [([0, 1], [1])]}, {}, "a row in both"),
        ({"risk": "gcv", "rule": "1se"}, {}, "standard error"),
        ({"risk": 0.2, "rule": "1se"}, {}, "standard error"),
        ({"rule": "best"}, {}, "'min'"),
        ({"alpha": -1}, {}, "from 0 up"),
        ({"alpha": []}, {}, "one or more"),
        ({"alpha": np.arange(200_000)}, {}, "limit is 100,000"),
        ({"risk": "gcv"}, {"groups": np.arange(20) % 4}, "respect groups"),
        ({"risk": "loo"}, {"time": np.arange(20)}, "respect time"),
        ({"risk": folds(20)}, {"groups": np.arange(20) % 4}, "a group in both"),
        ({"risk": folds(20)}, {"time": np.arange(20)}, "not earlier"),
        ({}, {"groups": np.zeros(20)}, "one group"),
        ({}, {"time": np.zeros(20)}, "one time"),
        ({}, {"groups": np.arange(3)}, "each of the 20 rows"),
    ],
)
def test_refusals_name_the_cause(options, extras, message):
    with pytest.raises(tk.InputError, match=message):
        tk.LinearRegressor(**options).fit(*linear_data(20, 2), **extras)
