"""Categories that stay sparse, against the same fits on dense indicators."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import tikhon as tk
from tikhon.bases import coded
from tikhon.bases.design import Design
from tikhon.data.layout import UNSEEN, Category, Layout
from tikhon.data.table import as_table
from tikhon.families.linear import family

ALPHAS = [0.1, 0.01]


def table(rows=240, levels=(4, 30), seed=0):
    """One level has most of its category's rows, and one column lies far from zero."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "two": rng.choice(["a", "b"], rows)})
    link = 0.5 * frame["x"].to_numpy()
    frame["x"] += 1e4
    for count, power in zip(levels, (2, 0.5), strict=True):
        shares = 1 / np.arange(1, count + 1) ** power
        codes = rng.choice(count, rows, p=shares / shares.sum())
        frame[f"c{count}"] = [f"L{code}" for code in codes]
        link += rng.normal(0, 0.7, count)[codes]
    return frame, link + rng.normal(size=rows)


def new_rows(x):
    new = x.iloc[:12].copy()
    new.iloc[:4, -1], new.iloc[2:6, -2] = "new", "new"
    return new


@pytest.fixture
def both(monkeypatch):
    """Fits a model on dense indicators, and then on sparse ones."""

    def fit(model, *data, **roles):
        dense = clone(model).fit(*data, **roles)
        assert not dense.fitted_.model.coded
        monkeypatch.setattr(coded, "_FEW_INDICATORS", 0)
        monkeypatch.setattr(coded, "_INDICATORS_PER_COLUMN", 0)
        sparse = clone(model).fit(*data, **roles)
        assert sparse.fitted_.model.coded
        return dense, sparse

    return fit


def assert_same(dense, sparse, x, tolerance=1e-5):
    for name in "alpha_", "risk_", "dof_", "coef_":
        expected = getattr(dense, name)
        assert_allclose(getattr(sparse, name), expected, tolerance, tolerance, err_msg=name)
    encoded = dense.fitted_.encoder.encode(as_table(new_rows(x)))
    ours, theirs = sparse.fitted_.model, dense.fitted_.model
    assert_allclose(ours.predict(encoded), theirs.predict(encoded), tolerance, tolerance)
    if (variance := theirs.variance(encoded)) is not None:
        assert_allclose(ours.variance(encoded), variance, 10 * tolerance)
        means = encoded.reshape(2, 6, -1), np.tile(np.arange(1, 7) / 21, (2, 1))
        expected = theirs.variance_of_means(*means)
        assert_allclose(ours.variance_of_means(*means), expected, 10 * tolerance)


pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


@pytest.mark.parametrize(
    "given",
    [
        *({"risk": risk} for risk in ("loo", "reml", "gcv", "aic", 3)),
        {"keep": ["x", "c4"]},
        {"keep": "c30", "risk": 3},
        {"standardize": False},
        {"basis": "polynomial"},
        {"alpha": 0, "risk": "gcv"},
    ],
    ids=str,
)
def test_ridge_is_the_same(both, given):
    x, y = table()
    dense, sparse = both(tk.LinearRegressor(**{"alpha": ALPHAS} | given), x, y)
    assert_same(dense, sparse, x)
    assert_allclose(sparse.curve_.risk, dense.curve_.risk, 1e-6)
    assert_allclose(sparse.leverage_, dense.leverage_, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "gamma"])
@pytest.mark.parametrize("alias", ["nested", "copy", "number"])
def test_aliased_columns_leave_a_new_level_its_interval(both, alias, loss):
    x, y = table(600)
    codes = x["c30"].str[1:].astype(int)
    x["alias"] = {"nested": (codes % 3).astype(str) + "r", "copy": x["c30"] + "z"}.get(alias, codes)
    dense, sparse = both(tk.LinearRegressor(0, loss=loss), x, np.exp(y / 3))
    assert_allclose(sparse.dof_, dense.dof_, atol=1e-2)
    assert_allclose(sparse.predict(x), dense.predict(x), 1e-5)
    new = x.iloc[:5].assign(c30="new")
    seen, unseen = (np.ptp(sparse.predict_interval(rows), axis=0) for rows in (x.iloc[:5], new))
    assert (unseen / sparse.predict(new) < 5 * seen / sparse.predict(x.iloc[:5])).all()


@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-7])
def test_least_squares_keeps_a_nearly_collinear_column(both, gap):
    (x, y), duration = table(), np.random.default_rng(1).normal(size=240)
    x.insert(0, "end", x["x"] + gap * duration)
    x.insert(0, "region", x["c30"].str[-1] + "r")
    dense, sparse = both(tk.LinearRegressor(0, risk="gcv"), x, y + duration)
    assert_allclose([sparse.dof_, sparse.risk_], [dense.dof_, dense.risk_], 1e-4)
    assert_allclose(sparse.predict(x), dense.predict(x), atol=1e-3)
    assert_allclose(sparse.leverage_, dense.leverage_, atol=1e-3)


def test_least_squares_does_not_shrink_a_level_of_tiny_weight(both):
    x, y = table()
    dense, sparse = both(tk.LinearRegressor(0), x, y, np.where(x["c30"] == "L1", 1e-11, 1))
    assert_allclose(sparse.predict(x), dense.predict(x), atol=1e-4)


@pytest.mark.parametrize("unit", [1, 1e9])
def test_the_automatic_ladder_reaches_the_levels_whatever_a_columns_unit(both, unit):
    x, y = table()
    plain = tk.LinearRegressor(standardize=False).fit(x, y)
    for model in both(tk.LinearRegressor(standardize=False), x.assign(x=x["x"] * unit), y):
        assert_allclose(model.risk_, plain.risk_, 0.01)


def test_weighted_targets_each_keep_their_alpha(both):
    (x, y), rng = table(), np.random.default_rng(1)
    y = np.column_stack([y, rng.normal(size=len(y))])
    dense, sparse = both(tk.LinearRegressor([10, 0.01]), x, y, rng.uniform(0.5, 2, len(y)))
    assert len(set(sparse.alpha_)) == 2
    assert_same(dense, sparse, x)


def test_ridge_beside_another_large_category_still_leaves_one_out(both, monkeypatch):
    monkeypatch.setattr(family, "_BESIDE_LEVELS", 0)
    x, y = table()
    dense, sparse = both(tk.LinearRegressor(ALPHAS, risk="loo"), x, y)
    assert_allclose(sparse.curve_.risk, dense.curve_.risk, 1e-5)


def target(loss, y):
    if loss == "cox":
        return (np.exp(-y),), {"event": np.arange(len(y)) % 4 > 0}
    kinds = {"poisson": np.floor(np.exp(y / 2)), "gamma": np.exp(y / 2), "logistic": y > 0}
    kinds |= {"classes": np.digitize(y, [-0.5, 0.7]), "hinge": y > 0}
    return (kinds.get(loss, np.column_stack([y, np.roll(y, 1)]) if loss == "targets" else y),), {}


@pytest.mark.parametrize(
    ("loss", "given"),
    [
        *((loss, {"risk": "alo"}) for loss in ("poisson", "gamma", "logistic", "classes")),
        *((loss, {"penalty": "lasso", "risk": "alo"}) for loss in ("squared", "classes")),
        *((loss, {"penalty": "lasso"}) for loss in ("poisson", "cox", "quantile", "targets")),
        *((loss, {}) for loss in ("cox", "quantile", "hinge")),
        ("logistic", {"penalty": "elastic-net"}),
        ("squared", {"penalty": tk.penalties.Bridge(1.5)}),
        ("squared", {"bounds": {"c30": (-0.2, 0.3)}}),
        ("squared", {"penalty": "lasso", "bounds": {"c30": (0, None)}}),
    ],
    ids=str,
)
def test_other_losses_and_penalties_are_the_same(both, loss, given):
    (x, y), given = table(), {"risk": 2} | given
    if loss in ("logistic", "classes", "hinge"):
        model = tk.LinearClassifier([0.02], loss=loss.replace("classes", "logistic"), **given)
    else:
        model = tk.LinearRegressor([0.02], loss=loss.replace("targets", "squared"), **given)
    targets, roles = target(loss, y)
    assert_same(*both(model, x, *targets, **roles), x, 5e-3 if loss == "quantile" else 1e-3)


def test_a_cox_model_counts_its_freedom_from_a_bound(both, monkeypatch):
    monkeypatch.setattr(family, "_MOST_FREED_LEVELS", 0)
    x, y = table()
    targets, roles = target("cox", y)
    dense, sparse = both(tk.LinearRegressor(0.02, loss="cox", risk=2), x, *targets, **roles)
    assert_allclose(sparse.coef_, dense.coef_, atol=1e-5)
    assert dense.dof_ < sparse.dof_ < 1.05 * dense.dof_


def test_contributions_are_the_same(both):
    x, y = table()
    dense, sparse = both(tk.LinearRegressor(0.01), x, y)
    found = [model.contributions(new_rows(x)) for model in (sparse, dense)]
    assert_allclose(*(np.array(list(one.values()), float) for one in found), atol=1e-7)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=4), st.integers(0, 99))
def test_codes_stand_for_their_indicators(sizes, seed):
    """A size of 0 or 1 stands for a column of numbers."""
    rng, sizes = np.random.default_rng(seed), [*sizes, 3]
    categories = {
        j: Category(tuple("abcde"[:size]), rng.dirichlet(np.ones(size)))
        for j, size in enumerate(sizes)
        if size > 1
    }
    design = Design(Layout(len(sizes), categories=categories))
    x = np.column_stack([rng.integers(UNSEEN, max(size, 2), 9) for size in sizes]) * 1.0
    by_code = coded.Coded(design, tuple(j for j, size in enumerate(sizes) if size > 2))
    z, coef = design.matrix(x), rng.normal(size=(len(design.sources), 2))
    assert_allclose(by_code.sparse(x).toarray(), z)
    assert_allclose(by_code.times(x, coef), z @ coef, atol=1e-12)


def test_nothing_grows_as_the_square_of_the_levels(tmp_path):
    """Dense indicators would take 400 MB, and their Hessian 200."""
    x, y = table(10_000, (4, 8000))
    tracemalloc.start()
    model = tk.LinearRegressor(1e-3).fit(x, y)
    bands = model.predict_interval(new_rows(x), kind="confidence")
    found = model.coefficients()
    tk.save(model, path := tmp_path / "model.tikhon")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    assert path.stat().st_size < 2e6
    assert_allclose(tk.load(path).predict_interval(new_rows(x), kind="confidence"), bands)
    reaches = (
        1.96
        * model.fitted_.model.variance(model.fitted_.encoder.encode(as_table(new_rows(x)))) ** 0.5
    )
    assert_allclose(np.ptp(bands, axis=0)[6:] / 2, reaches[6:], 1e-2)
    assert found.columns["lower"][1] < 0.5 < found.columns["upper"][1]
