import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import tikhon as tk
from tikhon.data.table import as_table
from tikhon.fitting import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.errors.DataWarning")

DOSE, OUTCOME = np.repeat(np.arange(6.0), 2)[:, None], np.tile([0, 1], 6)
SUBJECTS = np.array([69, 31, 64, 36, 60, 40, 54, 46, 50, 50, 45, 55])


def observations(x, y, classes=False, **roles):
    estimator = tk.LinearClassifier() if classes else tk.LinearRegressor()
    return estimator.recipe().prepare(Dataset(as_table(x), y, **roles)).sample.count


@given(st.integers(0, 999), st.integers(12, 200), st.integers(1, 40), st.booleans(), st.booleans())
def test_copies_of_continuous_rows_are_merged(seed, rows, most, classes, sparse):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(rows, 3)), np.arange(rows) % 2 if classes else rng.normal(size=rows)
    order = rng.permutation(np.repeat(np.arange(rows), rng.integers(1, most + 1, rows)))
    assert observations((csr_array if sparse else np.asarray)(x[order]), y[order], classes) == rows


@given(st.integers(0, 999), st.integers(2, 12), st.integers(1, 4), st.sampled_from([100, 3000]))
@pytest.mark.parametrize(
    "target", ["class", "steep class", "rare", "rounded", "count", "log count"]
)
def test_separate_observations_are_never_merged(target, seed, levels, columns, rows):
    rng = np.random.default_rng(seed)
    x = rng.integers(levels, size=(rows, columns)) * 1.0
    signal, noise = 2 * x[:, 0] / levels - 1, rng.normal(size=rows)
    y = {
        "class": signal + noise > 0,
        "steep class": 3 * signal + noise > 0,
        "rare": (noise > 2) | (np.arange(rows) == 0),
        "rounded": np.round(signal + noise, seed % 4),
        "count": rng.poisson(np.exp(2 + signal)),
        "log count": np.log1p(rng.poisson(np.exp(2 + signal))),
    }[target]
    assert observations(x, y * 1.0, y.dtype == bool) == rows


def test_the_same_values_in_another_group_or_time_are_no_copies():
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.normal(size=(50, 2)), (2, 1)), np.tile(rng.normal(size=50), 2)
    assert observations(x, y, time=np.arange(100)) == 100
    assert observations(x, y, groups=np.arange(100) // 5) == 100
    assert observations(x, y, groups=np.arange(100) % 50 // 5) == 50


def test_copies_keep_the_fit_and_leverages_of_least_squares():
    rng = np.random.default_rng(0)
    order = np.repeat(np.arange(40), rng.integers(1, 5, 40))
    x, y = rng.normal(size=(40, 2))[order], rng.normal(size=40)[order]
    model, design = tk.LinearRegressor(0).fit(x, y), np.insert(x, 0, 1, axis=1)
    hat = design @ np.linalg.pinv(design)
    assert_allclose(model.predict(x), hat @ y)
    assert_allclose(model.leverage_, hat.diagonal())


@pytest.mark.parametrize("risk", ["auto", "aic", "alo"])
@pytest.mark.parametrize("estimator", [tk.LinearClassifier, tk.AdditiveClassifier])
def test_vast_counts_are_as_precise_as_they_say(estimator, risk):
    counts = SUBJECTS * 10**7
    model = estimator(risk=risk).fit(
        pd.DataFrame({"dose": DOSE[:, 0]}).map("d{}".format), OUTCOME, counts=counts
    )
    new = pd.DataFrame({"dose": np.arange(6.0)}).map("d{}".format)
    chances, (lower, upper) = SUBJECTS[1::2] / 100, model.predict_interval(new, kind="confidence")
    assert_allclose(model.predict_proba(new)[:, 1], chances, atol=5e-5)
    assert_allclose((upper - lower) / 2, 1.96 * np.sqrt(chances * (1 - chances) / 1e9), rtol=0.3)


def test_counts_serve_assess_and_tuned():
    counts = SUBJECTS * 10
    rows = np.repeat(np.arange(12), counts)
    counted = tk.assess(LogisticRegression(), DOSE, OUTCOME, counts=counts)
    assert counted.risk == tk.assess(LogisticRegression(), DOSE[rows], OUTCOME[rows]).risk
    assert counted.risk == tk.assess(LogisticRegression(), DOSE, OUTCOME, sample_weight=counts).risk
    vast = tk.assess(tk.LinearClassifier(), DOSE, OUTCOME, counts=counts * 10**6)
    assert vast.risk == pytest.approx(counted.risk, rel=0.01) and vast.skill_se < 1e-4
    tuned = tk.Tuned(LogisticRegression(), {"C": [1e-7, 1]})
    assert tuned.fit(DOSE, OUTCOME, counts=counts).best_params_ == {"C": 1}
    assert tuned.fit(DOSE, OUTCOME, sample_weight=counts).best_params_ == {"C": 1}


def test_tuned_holds_copies_out_together():
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.normal(size=(60, 2)), (3, 1)), np.tile(rng.normal(size=60), 3)
    tuned = tk.Tuned(KNeighborsRegressor(), {"n_neighbors": [1, 40]}).fit(x, y)
    assert tuned.best_params_ == {"n_neighbors": 40}


@pytest.mark.parametrize(
    ("counts", "message"),
    [(0.5, "whole numbers"), (-1, "whole numbers"), (0, "no row"), (1e15, "limit"), ([1], "each")],
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(tk.InputError, match=message):
        tk.LinearClassifier().fit(DOSE, OUTCOME, counts=counts)


def test_vast_counts_of_copies_are_held_out_together():
    rng = np.random.default_rng(0)
    x, y, counts = rng.normal(size=(200, 2)), rng.normal(size=200), rng.integers(500, 1000, 200)
    assert tk.assess(DecisionTreeRegressor(), x, y, counts=counts).skill < 0
    assert tk.Tuned(DecisionTreeRegressor(), [{}]).fit(x, y, counts=counts).risk_ > 1
    assert tk.Tuned(KNeighborsRegressor(1), [{}]).fit(x, y, counts=counts // 250).risk_ > 1


def test_bands_by_group_do_not_jump_where_counts_are_dealt():
    rng = np.random.default_rng(0)
    x, chances = np.repeat(rng.normal(size=40), 2)[:, None], rng.uniform(0.2, 0.8, 40)
    shares, widths = np.column_stack([1 - chances, chances]).ravel(), []
    for subjects in 2000, 10**6:
        roles = {"counts": np.round(subjects * shares), "groups": np.arange(80) // 2}
        model = tk.LinearClassifier(0).fit(x, np.arange(80) % 2, **roles)
        widths.append(np.ptp(model.predict_interval([[0.0]], kind="confidence")))
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


def test_empty_first_columns_hide_no_copies():
    rng = np.random.default_rng(0)
    x = np.hstack([np.zeros((150, 60)), rng.normal(size=(150, 5))])
    order = np.repeat(np.arange(150), rng.integers(1, 6, 150))
    assert observations(csr_array(x[order]), order % 2, classes=True) == 150


def test_given_splits_keep_a_row_whose_copy_is_held_out():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 2)), rng.normal(size=100)
    twice = tk.LinearRegressor(risk=[(range(170), range(170, 200))]).fit([*x, *x], [*y, *y])
    once = tk.LinearRegressor(risk=[(range(70), range(70, 100))]).fit(x, y)
    assert twice.risk_ == pytest.approx(once.risk_)


@pytest.mark.parametrize("estimator", [tk.Regressor, tk.KernelRegressor, tk.AdditiveRegressor])
def test_near_copies_from_a_join_are_held_out_together(estimator):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2150, 3))
    y = x[:, 1] + rng.normal(size=2150)
    order = np.repeat(np.arange(150), rng.integers(1, 6, 150))
    joined = np.column_stack([rng.random(len(order)), x[order, 1:]])
    with pytest.warns(tk.DataWarning, match="near copies of 150"):
        model = estimator().fit(joined, y[order])
    x[:, 0] = rng.random(2150)
    lower, upper = model.predict_interval(x[150:], 0.9)
    assert model.risk_ > 0.6 and 0.82 < np.mean((lower < y[150:]) & (y[150:] < upper)) < 0.97
    assert tk.assess(KNeighborsRegressor(1), joined, y[order]).risk > 1.3


@pytest.mark.parametrize("replicates", [2, 20])
def test_replicates_at_scattered_settings_stay_real(replicates):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(80, 2)), replicates, axis=0)
    assert observations(x, 2 * x[:, 0] > rng.logistic(size=len(x)), classes=True) == len(x)


@pytest.mark.parametrize("arrange", [np.sort, np.random.default_rng(0).permutation, np.asarray])
@pytest.mark.parametrize("copies", [3000, 60_000])
def test_a_glance_at_a_large_table_finds_its_copies(arrange, copies):
    x = np.random.default_rng(0).normal(size=(60_000, 2))
    order = arrange(np.append(np.arange(60_000), np.arange(copies)))
    assert observations(x[order], order % 2, classes=True) == 60_000
