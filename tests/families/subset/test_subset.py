from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds, linear_data, refitted_risk, splits_from
from scipy import sparse
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import tikhon as tk
from tikhon.numerics.threads import single_threaded


def residual_sum(x, y):
    design = np.column_stack([np.ones(len(y)), x - x.mean(axis=0)])
    return np.sum((y - design @ np.linalg.lstsq(design, y, rcond=1e-10)[0]) ** 2)


def unit_sum(units, chosen, y):
    return residual_sum(np.column_stack([np.empty((len(y), 0)), *(units[u] for u in chosen)]), y)


def brute_force(units, y, sizes, kept=()):
    free = [u for u in units if u not in kept]
    return [
        min(unit_sum(units, (*kept, *more), y) for more in combinations(free, size - len(kept)))
        for size in sizes
    ]


def every_size(x, y, sizes, **arguments):
    model = tk.SubsetRegressor(sizes, risk="gcv", **arguments).fit(x, y)
    return model, model.curve_.train * len(y)


def tangled(rows, columns, seed, collinear=False):
    """Strongly correlated columns with weights of both signs, where greedy choices go wrong."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns))
    x += 0.4 * rng.normal(size=x.shape)
    y = x @ rng.normal(size=columns) + rng.normal(size=rows)
    if collinear:
        x[:, 0], x[:, 1], x[:, 2] = x[:, -1], x[:, -2] - 2 * x[:, -3], 0.1
    return x, y


def mixed_frame(seed=0, rows=120):
    """Numbers and categories, one nested in another; and each one's columns."""
    x, y = tangled(rows, 5, seed)
    rng = np.random.default_rng(seed)
    town, shift = rng.integers(6, size=rows), np.digitize(x[:, 0], [-1, 0, 1])
    codes = {"town": town, "region": town // 2, "shift": shift, "sex": rng.integers(2, size=rows)}
    frame = pd.DataFrame(x, columns=list("abcde")).assign(
        **{name: [f"level {code}" for code in values] for name, values in codes.items()}
    )
    y = y + rng.normal(size=6)[town] + rng.normal(size=4)[shift]
    return (
        frame,
        y,
        {
            name: pd.get_dummies(frame[name]).to_numpy(float)
            if name in codes
            else frame[name].to_numpy()
            for name in frame
        },
    )


@pytest.mark.parametrize("name", ["prostate", "diabetes", "hitters"])
def test_matches_leaps(name):
    expected, x, y = reference.case("best_subset", name)
    model = tk.SubsetRegressor().fit(x, y)
    sums = [expected["rss_null"], *(subset["rss"] for subset in expected["subsets"])]
    assert_allclose(model.curve_.train * len(y), sums, rtol=1e-10)
    assert model.proven_.all()
    for subset in expected["subsets"]:
        assert list(model.subsets_[subset["size"]]) == subset["members"]


@pytest.mark.parametrize("collinear", [False, True])
def test_equals_brute_force_on_fourteen_columns(collinear):
    x, y = tangled(40, 14, 0, collinear)
    model, sums = every_size(x, y, range(15))
    assert_allclose(sums, brute_force(dict(enumerate(x.T)), y, range(15)), rtol=1e-9)
    assert model.proven_.all()


@settings(max_examples=60)
@given(st.integers(5, 30), st.integers(6, 9), st.booleans(), st.integers(0, 999), st.data())
def test_equals_brute_force(rows, columns, collinear, seed, data):
    x, y = tangled(rows, columns, seed, collinear)
    kept = sorted(data.draw(st.sets(st.integers(0, columns - 1), max_size=2)))
    sizes = sorted({len(kept)} | data.draw(st.sets(st.integers(len(kept), columns), min_size=1)))
    model, sums = every_size(x, y, sizes, keep=kept)
    expected = brute_force(dict(enumerate(x.T)), y, sizes, kept)
    assert_allclose(sums, expected, rtol=1e-8, atol=1e-9 * y.var())
    assert [len(members) for members in model.subsets_.values()] == sizes
    assert model.support_[kept].all()


@pytest.mark.parametrize("seed", range(3))
def test_a_tree_dealt_into_lanes_misses_nothing(seed):
    x, y = tangled(60, 24, seed)
    sizes = [2, 3, 21, 22]
    model, sums = every_size(x, y, range(25))
    assert model.proven_.all()
    assert_allclose(sums[sizes], brute_force(dict(enumerate(x.T)), y, sizes), rtol=1e-9)
    # Other columns' order makes other lanes.
    assert_allclose(every_size(x[:, ::-1], y, range(25))[1], sums, rtol=1e-9)


@pytest.mark.parametrize("keep", [(), ("region", "b")])
def test_a_category_is_one_unit(keep):
    frame, y, units = mixed_frame()
    sizes = range(len(keep), 10)
    model, sums = every_size(frame, y, sizes, keep=list(keep))
    assert_allclose(sums, brute_force(units, y, sizes, keep), rtol=1e-9)
    assert_allclose([unit_sum(units, names, y) for names in model.subsets_.values()], sums)
    relabelled = frame.replace("level 0", "level 9")
    other = every_size(relabelled, y, sizes, keep=list(keep))[0]
    assert_allclose(other.predict(relabelled), model.predict(frame))


@pytest.mark.parametrize("keep", [(), ("street",), ("b",)])
def test_categories_of_many_levels_equal_brute_force(keep):
    x, y = tangled(1500, 2, 0)
    rng = np.random.default_rng(0)
    street, shop = rng.integers(200, size=1500), rng.integers(60, size=1500)
    codes = {"street": street, "district": street // 4, "shop": shop}
    frame = pd.DataFrame(x, columns=list("ab")).assign(
        **{name: pd.Categorical(values) for name, values in codes.items()}
    )
    y = y + rng.normal(size=50)[street // 4] + rng.normal(size=60)[shop]
    units = {name: pd.get_dummies(frame[[name]]).to_numpy(float) for name in frame}
    model, sums = every_size(frame, y, range(1, 6), keep=list(keep) or None)
    assert_allclose(sums, brute_force(units, y, range(1, 6), keep), rtol=1e-8)
    assert model.proven_.all()
    chosen = unit_sum(units, model.subsets_[model.size_], y)
    assert_allclose(np.sum((y - model.predict(frame)) ** 2), chosen, rtol=1e-8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("categories", [False, True])
def test_no_single_exchange_improves_on_the_swap_search(seed, categories):
    if categories:
        x, y, units = mixed_frame(seed)
    else:
        x, y = tangled(50, 16, seed, collinear=seed > 1)
        units = {f"x{j}": column for j, column in enumerate(x.T)}
    kept = list(units)[4]
    model, sums = every_size(x, y, range(1, 8), effort=0, keep=[kept])
    assert model.proven_.tolist() == [True, True] + [False] * 5
    assert "not proven" in str(model.summary())
    for members, found in zip(model.subsets_.values(), sums, strict=True):
        assert_allclose(unit_sum(units, members, y), found)
        for leaving in set(members) - {kept}:
            for entering in set(units) - set(members):
                assert unit_sum(units, set(members) ^ {leaving, entering}, y) > found * (1 - 1e-9)


def test_what_is_called_proven_is_optimal_when_work_runs_out():
    x, y = tangled(80, 32, 1)
    exact, least = every_size(x, y, range(33))
    model, sums = every_size(x, y, range(33), effort=1e-3)
    assert exact.proven_.all()
    assert 4 < model.proven_.sum() < 33
    assert_allclose(sums[model.proven_], least[model.proven_])
    assert (sums >= least * (1 - 1e-9)).all()
    with single_threaded():
        again = every_size(x, y, range(33), effort=1e-3)[0]
    assert again.subsets_ == model.subsets_
    assert_array_equal(again.proven_, model.proven_)


def test_finds_the_truth_among_ten_thousand_columns():
    rng = np.random.default_rng(0)
    x, true = rng.normal(size=(150, 10_000)), [3, 500, 501, 9999]
    y = x[:, true] @ [2, -2, 1.5, 1] + 0.5 * rng.normal(size=150)
    model = tk.SubsetRegressor(risk=5, rule="1se").fit(x, y)
    assert np.flatnonzero(model.coef_).tolist() == true
    assert model.summary().tables["Coefficients"]["term"][1:] == ("x3", "x500", "x501", "x9999")


def test_the_range_of_sizes_widens():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 80))
    model = tk.SubsetRegressor(risk="bic").fit(x, x[:, :35].sum(axis=1) + rng.normal(size=400))
    assert model.support_[:35].all()
    assert model.size_ <= 37


@pytest.mark.parametrize("columns", [6, 1100])
@pytest.mark.parametrize("splitter", [None, TimeSeriesSplit(3), ShuffleSplit(2, random_state=0)])
def test_each_fold_repeats_the_search(columns, splitter):
    x, y = linear_data(60, columns)
    splits = list(splitter.split(x)) if splitter else folds(60)
    weights = np.random.default_rng(1).uniform(0.2, 3, 60)
    model = tk.SubsetRegressor([0, 2, 5], risk=splits).fit(x, y, weights)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, splits, weights), rtol=1e-8)


def test_leave_one_out_repeats_the_search():
    x, y = linear_data(20, 5)
    model = tk.SubsetRegressor([1, 3], risk="loo").fit(x, y)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, list(LeaveOneOut().split(x))))


def test_bic_counts_the_weights():
    x, y = linear_data(100, 6)
    curve = tk.SubsetRegressor(risk="bic").fit(x, y).curve_
    assert_allclose(curve.risk, curve.train * 100 ** (np.arange(1, 8) / 100))


def test_chooses_among_the_terms_of_a_basis():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, size=(100, 3))
    y = 2 * x[:, 0] * x[:, 2] - x[:, 1] ** 2
    model = tk.SubsetRegressor(basis=tk.bases.Polynomial(2, rescale=False)).fit(x, y)
    assert model.subsets_[model.size_] == ("x0*x2", "x1^2")
    y += rng.normal(size=100)
    model = tk.SubsetRegressor([2, 4], basis="polynomial", risk=folds(100)).fit(x, y)
    assert_allclose(model.curve_.risk, refitted_risk(model, x, y, folds(100)))


@pytest.mark.parametrize("columns", [12, 1100])
def test_sparse_equals_dense(columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, columns)) * (rng.random((150, columns)) < 0.2)
    y, weights = 50 + x[:, :3] @ [3, 2, -2] + rng.normal(size=150), rng.uniform(0.2, 3, 150)
    dense = tk.SubsetRegressor(range(7), risk=3).fit(x, y, weights)
    model = tk.SubsetRegressor(range(7), risk=3).fit(sparse.csr_array(x), y, weights)
    assert_allclose(model.curve_.risk, dense.curve_.risk)
    assert_allclose(model.predict(sparse.csr_array(x)), dense.predict(x))


def test_longley_to_ten_digits():
    expected, x, y = reference.case("nist_strd", "longley")
    model = tk.SubsetRegressor(6).fit(x, y)
    assert_allclose([model.intercept_, *model.coef_], expected["coef"], rtol=1e-10)


@pytest.mark.parametrize("risk", [10, "bic"])
@pytest.mark.parametrize("columns", [8, 90])
def test_noise_free_data_gets_just_its_columns(risk, columns):
    x, y = linear_data(120, columns, noise=0)
    model = tk.SubsetRegressor(risk=risk).fit(x, y)
    assert model.size_ == 3
    assert_allclose(model.predict(x), y, atol=1e-10)


def test_wide_noise_gets_a_small_model():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 300)), rng.normal(size=30)
    model = tk.SubsetRegressor().fit(x, y)
    assert model.size_ <= 2
    assert model.risk_ > 0.5 * y.var()


def test_weights_are_repeats_and_deletions():
    x, y = linear_data(60, 6)
    counts, labels = np.random.default_rng(0).integers(0, 4, 60), np.arange(60) % 4
    weighted = tk.SubsetRegressor(risk=splits_from(labels)).fit(x, y, counts)
    rows = np.repeat(np.arange(60), counts)
    repeated = tk.SubsetRegressor(risk=splits_from(labels[rows])).fit(x[rows], y[rows])
    assert_allclose(weighted.curve_.risk, repeated.curve_.risk)


def test_units_and_constant_columns_do_not_matter():
    x, y = linear_data(80, 5)
    weights = np.random.default_rng(0).uniform(0.2, 3, 80)
    plain = tk.SubsetRegressor().fit(x, y, weights)
    odd = np.column_stack([x * [1e-12, 1e9, 1, 1, 1] + [0, 0, 1e6, 0, 0], np.full(80, 0.1)])
    model = tk.SubsetRegressor().fit(odd, y, weights)
    assert_allclose(model.predict(odd), plain.predict(x), atol=1e-7)
    assert not model.coef_path_[:, -1].any()
    assert tk.SubsetRegressor().fit(x, np.full(80, 0.1)).size_ == 0


def test_the_summary_begins_with_the_table_by_size():
    frame, y, _ = mixed_frame()
    model = tk.SubsetRegressor().fit(frame, y)
    table = model.summary().to_frame()
    assert list(table) == ["size", "residual sum of squares", "risk", "proven", "members"]
    assert table["members"].iloc[-1] == ", ".join(frame)
    with pytest.raises(tk.InputError, match="No valid confidence interval"):
        model.predict_interval(frame, kind="confidence")


def test_a_category_of_very_many_levels_is_refused():
    frame = pd.DataFrame({"town": [f"town {row % 1001}" for row in range(4000)]})
    with pytest.raises(tk.InputError, match="1,001 levels"):
        tk.SubsetRegressor().fit(frame, np.arange(4000.0))


def test_intervals_after_bic_allow_for_the_search():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1200, 1100)), rng.normal(size=1200)
    lower, upper = (
        tk.SubsetRegressor(20, risk="bic").fit(x[:200], y[:200]).predict_interval(x[200:])
    )
    assert 0.9 < np.mean((lower < y[200:]) & (y[200:] < upper)) < 0.99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 5}, "between 0"),
        ({"size": 1, "keep": [0, 1]}, "between 2"),
        ({"size": 1.5}, "whole numbers"),
        ({"keep": ["z"]}, "keep names 'z'"),
        ({"effort": -1}, "effort"),
        ({"risk": "reml"}, "risk=10"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(tk.InputError, match=message):
        tk.SubsetRegressor(**arguments).fit(*linear_data(30, 4))
