"""Contributions against Shapley's definition, and the summary of rows that they rest on."""

import io
import pickle
import zipfile
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import saved_models
from commandline import refusal, tikhon
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_selection import RFE, SelectFromModel

import tikhon as tk
from tikhon.contracts import Background
from tikhon.inference.synthetic import _made_up_cells
from tikhon.plots.overview import effect_panels

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


def brute_force(predict, row, background):
    """The mean gain from each column over all orders, for a frame's row."""

    @cache
    def worth(columns):
        return predict(background.assign(**{name: row[name] for name in columns})).mean(axis=0)

    orders = list(permutations(background.columns))
    gains = dict.fromkeys(background.columns, 0)
    for order in orders:
        for k, name in enumerate(order):
            gains[name] += worth(frozenset(order[: k + 1])) - worth(frozenset(order[:k]))
    return {name: gain / len(orders) for name, gain in gains.items()}


def table(rows=150):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(rows, 3)) + np.array([0, 50, 0]), columns=["a", "b", "gaps"])
    x["kind"] = rng.choice(["p", "q", "r"], rows, p=[0.6, 0.3, 0.1])
    y = x.a * (x.b - 49) * (1 + (x.kind == "q")) + x.gaps + 0.3 * rng.normal(size=rows)
    x.loc[::5, "gaps"] = np.nan
    return x, y


def as_frame(model, rows):
    frame = pd.DataFrame(model.fitted_.encoder.as_read(rows), columns=X.columns)
    levels = np.array(model.fitted_.encoder.layout.categories[3].levels)
    return frame.assign(kind=levels[frame.kind.astype(int)])


def link_of(model):
    return getattr(model, "decision_function", model.predict)


def by_column(model, x, **given):
    how = {"by": "column"} if hasattr(model, "partial_effects") else {}
    return model.contributions(x, **given, **how)


X, Y = table()
IDS = [f"row {k}" for k in range(150)]
CLASSES = np.array(["low", "middle", "high"])[np.digitize(Y, [-0.7, 0.7])]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (tk.KernelRegressor(0.1, width=2.0), Y),
        (tk.KernelClassifier(0.1, width=2.0), CLASSES),
        (tk.LinearRegressor(0.1, basis=tk.bases.Polynomial(3)), Y),
        (tk.Classifier(["ridge", "additive"]), Y > 0),
    ],
)
def test_they_are_shapley_values_against_the_summary(model, y):
    parts = model.fit(X, y).contributions(X[:2])
    background = as_frame(model, model.fitted_.background.rows)
    for k in range(2):
        for name, value in brute_force(link_of(model), X.iloc[k], background).items():
            assert_allclose(parts[name][k], value, atol=1e-9)
    assert_allclose(model.intercept_ + sum(parts.values()), link_of(model)(X[:2]))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (tk.LinearRegressor(), Y),
        (tk.LinearRegressor(), np.column_stack([Y, X.a])),
        (tk.LinearClassifier(), CLASSES),
        (tk.AdditiveRegressor(), Y),
        (tk.AdditiveClassifier(), CLASSES),
    ],
)
def test_a_sum_over_columns_is_exact_against_all_training_rows(model, y):
    parts = by_column(model.fit(X, y), X[:1])
    for name, value in brute_force(link_of(model), X.iloc[0], X).items():
        assert_allclose(parts[name][0], value, atol=1e-9)
    assert list(parts) == [*X.columns, "(baseline)"]
    assert_allclose(model.intercept_ + sum(parts.values()), link_of(model)(X[:1]))


def test_a_surface_is_shared_between_its_columns():
    model = tk.AdditiveRegressor(effects={("a", "b"): "smooth"}).fit(X, Y)
    parts = model.contributions(X[:1], by="column")
    expected = brute_force(model.predict, X.iloc[0], as_frame(model, model.fitted_.background.rows))
    assert_allclose([parts["a"][0], parts["b"][0]], [expected["a"], expected["b"]])
    with pytest.raises(tk.InputError, match="column"):
        model.contributions(X, by="columns")


def test_a_blend_adds_up_its_members():
    x = X.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(150) * 37 % 150, "D"))
    model = tk.Regressor(["ridge", "additive", "kernel"]).fit(x, Y)
    fitted, parts = model.fitted_, model.contributions(x[:6])
    assert list(parts) == list(x.columns)
    assert_allclose(model.intercept_ + sum(parts.values()), model.predict(x[:6]))
    rows = fitted.background.rows[:5]
    own = fitted.model.shapley_values(rows, fitted.background).values
    plain = fitted.background.shapley(fitted.model.predict, rows).values
    # A member that is a sum is centred on the training rows, and not on their summary.
    assert_allclose(own - own[0], plain - plain[0], atol=1e-9)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(1, 5), st.integers(0, 99))
def test_pairs_are_exact_among_any_number_of_columns(width, games, seed):
    rng = np.random.default_rng(seed)
    pairs, (x, rows) = (
        rng.normal(size=(width, width)),
        np.split(rng.normal(size=(3 + games, width)), [3]),
    )
    pairs += pairs.T
    background = Background(rows, rows.mean(axis=0), np.arange(width))
    found = background.shapley(lambda z: np.vecdot(z @ pairs, z), x)
    gaps, sums = x[:, None] - rows, x[:, None] + rows
    assert_allclose(found.values, (gaps * (sums @ pairs)).mean(axis=1), atol=1e-9)


def test_a_row_depends_on_no_other_and_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 9))
    model = tk.KernelRegressor(0.1, width=2.0).fit(x, x[:, :3].prod(axis=1))
    together = pd.DataFrame(model.contributions(x[:7]))
    tk.save(model, tmp_path / "model")
    for copy in model, tk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(pd.DataFrame(copy.contributions(x[[5, 2]])), together.iloc[[5, 2]], 1e-9)


def test_weights_and_counts_set_the_typical_row():
    counts = 1 + 4 * (X.a > 0).to_numpy()
    for role in "sample_weight", "counts":
        model = tk.LinearRegressor(1.0).fit(X, Y, **{role: counts})
        means = np.average(pd.DataFrame(model.contributions(X))[X.columns], 0, counts)
        assert_allclose(means, 0, atol=1e-9)
        rows = model.fitted_.synthetic_rows.rows
        assert abs(rows[:, 0].mean() - np.average(X.a, weights=counts)) < 0.01


def test_ignored_columns_times_of_day_and_new_levels():
    x = X.assign(id=IDS, at=[f"{k % 24:02}:{k * 7 % 60:02}" for k in range(150)])
    model = tk.KernelRegressor(0.1, width=2.0).fit(x, Y)
    new = x[:4].assign(kind="new", a=np.nan)
    parts = model.contributions(new)
    assert list(parts) == [*x.columns, "(baseline)"]
    assert_array_equal(parts["id"], 0)
    assert_allclose(model.intercept_ + sum(parts.values()), model.predict(new))
    assert model.feature_importances_.shape == (6,)
    assert model.feature_importances_[4] == 0


def test_an_offset_has_its_own_entry():
    offset = np.log(np.arange(150) % 3 + 1)
    model = tk.LinearRegressor(1.0, loss="poisson").fit(X, np.round(np.abs(Y)), offset=offset)
    parts = model.contributions(X, offset)
    assert_array_equal(parts["(offset)"], offset)
    assert_allclose(model.intercept_ + sum(parts.values()), np.log(model.predict(X, offset)))
    assert "(offset)" not in model.contributions(X)
    with pytest.raises(tk.InputError, match="without an offset"):
        tk.LinearRegressor(1.0).fit(X, Y).contributions(X, offset)


def test_quantiles_that_cross_still_sum_to_the_prediction():
    x = np.linspace(0, 1, 60)[:, None] ** [1, 2]
    y = x[:, 0] * np.random.default_rng(0).normal(size=60)
    model = tk.LinearRegressor(1e-3, loss=tk.losses.Quantile([0.2, 0.8])).fit(x, y)
    new = np.array([[-9.0, -9], [9, 9]])
    assert (np.diff(new @ model.coef_.T + model.intercept_) < 0).any()
    assert_allclose(model.intercept_ + sum(model.contributions(new).values()), model.predict(new))


def test_a_later_rows_date_gets_what_the_forecast_adds():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=230), "a": rng.normal(size=230)})
    y = rng.normal(size=230).cumsum() + x.a
    model = tk.AdditiveRegressor().fit(x[:200], y[:200], time=x.day[:200])
    assert model.fitted_.forecast.model
    parts = model.contributions(x[190:], by="column")
    assert_allclose(model.intercept_ + sum(parts.values()), model.predict(x[190:]))
    assert_allclose(parts["a"], model.contributions(x[190:])["a"])


def test_sparse_rows_are_explained_as_dense_ones():
    x = sparse.random_array((80, 1200), density=0.05, rng=0, format="csr")
    y = x[:, :40].sum(axis=1)
    model = tk.LinearRegressor(1.0).fit(x, y)
    found = pd.DataFrame(model.contributions(x[:3])).drop(columns="(baseline)")
    assert_allclose(found, (x[:3].toarray() - x.mean(axis=0)) * model.coef_, atol=1e-12)
    blend = tk.Classifier(["ridge"]).fit(x, y > 1)
    total = blend.intercept_ + sum(blend.contributions(x[:3]).values())
    assert_allclose(total, blend.decision_function(x[:3]))
    with pytest.raises(tk.InputError, match="1,200 columns"):
        model.fitted_.background.shapley(model.predict, x[:1])


# The earliest file of each case.
FILES = {p.stem: p for p in sorted(saved_models.FOLDER.glob("*/*.tikhon"), reverse=True)}


# Local models would have to compile their loops.
@pytest.mark.parametrize("name", [name for name in FILES if "local" not in name])
def test_every_released_file_explains_itself(name):
    model, case = saved_models.load(FILES[name]), saved_models.CASES[name]
    rows = saved_models.probe()[-2:]
    x, offset = case.x(rows), rows.offset if "offset" in case.roles else None
    total = model.intercept_ + sum(by_column(model, x, offset=offset).values())
    assert_allclose(total, model._link(x, offset), atol=1e-8, strict=True)


@pytest.mark.parametrize("name", [name for name in FILES if "local" not in name])
def test_a_released_linear_file_s_contributions_are_exact(name):
    model, case = saved_models.load(FILES[name]), saved_models.CASES[name]
    x = case.x(saved_models.probe()[:2])
    if (
        not (saved_models.is_linear(model) and isinstance(x, pd.DataFrame))
        or "offset" in case.roles
    ):
        return
    parts = model.contributions(x)
    for column in x:
        link = model._link(x.iloc[[0, 0]].assign(**{column: x[column].array}), None)
        assert_allclose(parts[column][1] - parts[column][0], link[1] - link[0], atol=1e-8)


def test_the_summary_keeps_each_column_and_their_correlations():
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 2000))
    x = pd.DataFrame({"a": a, "b": np.exp(0.6 * noise - 0.8 * a), "gaps": noise})
    x["kind"] = np.where(a > 0.7, "r", rng.choice(["p", "q"], 2000))
    x.loc[a < -0.7, "gaps"] = np.nan
    model = tk.LinearRegressor(1.0).fit(x, a + rng.normal(size=2000))
    made = as_frame(model, model.fitted_.synthetic_rows.rows)
    assert_allclose(made.describe().iloc[[1, 4, 5, 6]], x.describe().iloc[[1, 4, 5, 6]], atol=0.08)
    assert made.a.corr(made.b, "spearman") == pytest.approx(x.a.corr(x.b, "spearman"), abs=0.1)
    assert (made.kind == "r").mean() == pytest.approx((x.kind == "r").mean(), abs=0.02)
    assert made.a[made.kind == "r"].mean() > 0.7
    assert made.a[made.gaps.isna()].mean() < -0.7


@pytest.mark.parametrize("rows", [2, 7, 100, 3000])
def test_no_file_holds_a_training_row(rows, tmp_path):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    model = tk.LinearRegressor(1.0).fit(x, x[:, 0] ** 2)
    tk.save(model, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as file:
        held = [np.load(io.BytesIO(file.read(name))) for name in file.namelist() if "npy" in name]
    assert any(np.array_equal(one, model.fitted_.synthetic_rows.rows) for one in held)
    for copy in tk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert not np.isin(copy.fitted_.synthetic.rows, x).any()


def subjects(kind, rng):
    """Rows in which some subjects weigh far more than others, and what else ``fit`` is given."""
    x, few = rng.normal(size=(300, 4)), rng.integers(12, size=300)
    heavy = 1 + 200 * (np.arange(300) == 0)
    return {
        "weights": (x, {"sample_weight": rng.lognormal(0, 2, len(x))}),
        "drawn": (rng.normal(size=(3000, 4)), {"sample_weight": np.r_[1e8, np.ones(2999)]}),
        "counts": (x, {"counts": heavy}),
        "repeats": (np.repeat(x, heavy, axis=0), {}),
        "groups": (np.c_[x[few, :3], x[:, 3]], {"groups": few}),
        "two groups": (np.c_[x[few % 2, :3], x[:, 3]], {"groups": few % 2}),
        "crossed": (
            np.c_[x[few, :2], x[np.arange(300) % 9, 2:]],
            {"groups": np.c_[few, np.arange(300) % 9]},
        ),
        "mostly missing": (np.where(np.arange(300)[:, None] < [4, 9, 30, 300], x, np.nan), {}),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    ["weights", "drawn", "counts", "repeats", "groups", "two groups", "crossed", "mostly missing"],
)
def test_no_heavy_or_repeated_subject_can_be_read_back(kind):
    x, roles = subjects(kind, rng := np.random.default_rng(0))
    model = tk.LinearRegressor(1.0).fit(x, rng.normal(size=len(x)), **roles)
    rows = model.fitted_.synthetic_rows.rows[:, :4]
    assert not (np.abs(rows[:, None] - x) < 1e-9).any()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.integers(3, 200), st.floats(0, 5))
def test_no_row_has_over_a_third_of_a_made_up_cell(seed, rows, unevenness):
    rng = np.random.default_rng(seed)
    cells, weights = np.arange(rows) + 0.5, rng.lognormal(0, unevenness, rows)
    moved = cells + 0.1 * (np.arange(rows) == weights.argmax())
    before, after = (_made_up_cells(one, weights, 64, [np.arange(rows)]) for one in (cells, moved))
    assert np.abs(after - before).max() < 0.1 * 0.35


def test_a_rare_flag_is_never_a_fraction():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=600), rng.random(600) < 0.02, 1 + (rng.random(600) < 0.3)]
    fitted = tk.LinearRegressor(1.0).fit(x, x[:, 0]).fitted_
    for rows in fitted.synthetic_rows.rows, fitted.background.rows:
        assert set(rows[:, 1:].ravel()) == {0, 1, 2}


def test_the_summary_ignores_the_order_of_rows_and_later_edits():
    x = np.random.default_rng(0).normal(size=(90, 4))
    backwards = tk.LinearRegressor(1.0).fit(x[::-1].copy(), x[::-1, 0] ** 2)
    model = tk.LinearRegressor(1.0).fit(x, x[:, 0] ** 2)
    x[:] = 0
    assert_allclose(model.fitted_.synthetic_rows.rows, backwards.fitted_.synthetic_rows.rows)


def test_a_file_without_a_summary_uses_its_quantiles():
    model = tk.KernelRegressor(0.1, width=2.0).fit(X, Y)
    new = pd.DataFrame(model.contributions(X[:20]))
    model.fitted_ = replace(model.fitted_, synthetic=None)
    assert np.abs(pd.DataFrame(model.contributions(X[:20])) - new).to_numpy().mean() < 0.15


@pytest.mark.parametrize(
    "model", [tk.LinearRegressor(), tk.AdditiveRegressor(), tk.KernelRegressor(0.1, width=None)]
)
def test_importances_are_shares_of_the_effects_sizes(model):
    rng = np.random.default_rng(0)
    z = np.column_stack([rng.normal(size=(200, 4)), rng.random(200) < 0.1])
    x, y = z * [1e-3, 1, 1e3, 1, 1], z @ [3, 0, 1, 0, 6] + 0.1 * rng.normal(size=200)
    parts = model.fit(x, y).contributions(x)
    sizes = np.array([parts[f"x{j}"].std() for j in range(5)])
    assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.05)


@pytest.mark.parametrize(
    ("model", "error"), [(tk.LinearRegressor(0), 1e-6), (tk.AdditiveRegressor(), 0.02)]
)
def test_rare_and_skewed_columns_have_their_true_importance_everywhere(model, error):
    rng, n = np.random.default_rng(0), 3000
    x = pd.DataFrame({"half": rng.random(n) < 0.5, "rare": rng.random(n) < 0.003}) * 1.0
    x = x.assign(skewed=rng.lognormal(0, 2, n), far=rng.normal(1e9, 1, n))
    kind = rng.choice(list("pqr"), n)
    y = ((x - x.mean()) / x.std()) @ [4, 3, 2, 1] + 3 * (kind == "p") + rng.normal(0, 0.1, n)
    x["kind"], weights = kind, 1 + 2 * x.half
    parts = pd.DataFrame(model.fit(x, y, weights).contributions(x))[x.columns]
    sizes = np.sqrt(np.cov(parts.T, aweights=weights).diagonal())
    assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=error)
    charted = effect_panels(model.fitted_, None, "y")[0].bars
    assert_allclose(
        [charted[name] for name in x], model.feature_importances_ / model.feature_importances_.max()
    )


def test_a_sparse_column_s_importance_follows_how_often_it_is_filled():
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.random((500, 3)) < [0.5, 0.1, 0.01])
    model = tk.LinearRegressor(1e-3).fit(sparse.csr_array(x), x.sum(axis=1))
    sizes = model.coef_ * x.std(axis=0)
    assert_allclose(model.feature_importances_, sizes / sizes.sum())


def test_scikit_learns_selectors_use_them():
    x = np.random.default_rng(0).normal(size=(120, 4))
    y, model = x[:, 1] ** 2 + x[:, 3], tk.AdditiveRegressor()
    assert not hasattr(model, "feature_importances_")
    for selector in SelectFromModel(model), RFE(model, n_features_to_select=2):
        assert selector.fit(x, y).get_support(indices=True).tolist() == [1, 3]


def reasons_of(model, folder, count):
    tk.save(model, folder / "model")
    X.iloc[:20, ::-1].to_csv(folder / "new.csv", index=False)
    return tikhon("predict", folder / "model", folder / "new.csv", "--reasons", count).table()


def test_a_numbers_reasons_are_its_largest_contributions(tmp_path):
    model = tk.LinearRegressor(1.0).fit(X.assign(id=IDS).iloc[:, ::-1], Y)
    found = reasons_of(model, tmp_path, 9)
    parts = pd.DataFrame(model.contributions(X[:20]))[X.columns]
    assert list(found)[-2:] == ["reason_4", "effect_4"]
    assert found.reason_1.tolist() == parts.abs().idxmax(axis=1).tolist()
    assert_allclose(found.filter(like="effect").sum(axis=1), parts.sum(axis=1))
    assert "--reasons" in refusal("predict", tmp_path / "model", "-", "--reasons", 0)


@pytest.mark.parametrize("event", ["bad", "worse"])
def test_reasons_push_towards_the_event(event, tmp_path):
    model = tk.LinearClassifier(1.0).fit(X, np.where(Y > 1.5, event, "good"))
    found = reasons_of(model, tmp_path, 4)
    parts = pd.DataFrame(model.contributions(X[:20]))[X.columns] * (-1 if event == "bad" else 1)
    assert_allclose(found.filter(like="effect"), -np.sort(-parts.clip(0)), atol=1e-12)
    assert_array_equal(found.filter(like="reason").isna(), found.filter(like="effect") == 0)


def test_reasons_for_many_classes_and_targets(tmp_path):
    model = tk.LinearClassifier(1.0).fit(X, CLASSES)
    found, parts = reasons_of(model, tmp_path, 1), model.contributions(X[:20])
    for k, row in found.iterrows():
        own = model.classes_.tolist().index(row.prediction)
        gains = [parts[name][k, own] - parts[name][k].mean() for name in X]
        assert row.effect_1 == pytest.approx(max(*gains, 0))
    model = tk.LinearRegressor(1e-3).fit(X, np.column_stack([X.a, X.b]))
    found = reasons_of(model, tmp_path, 1)
    assert (set(found.reason_1_0), set(found.reason_1_1)) == ({"a"}, {"b"})


def test_a_reason_says_that_the_cell_is_missing(tmp_path):
    x = pd.DataFrame({"months": np.resize([1, 2, np.nan, 4], 40)})
    tk.save(tk.LinearRegressor(1e-3).fit(x, 5.0 * x.months.isna()), tmp_path / "model")
    x[:4].assign(id=range(4)).to_csv(tmp_path / "new.csv", index=False)
    found = tikhon("predict", tmp_path / "model", tmp_path / "new.csv", "--reasons", 1).table()
    assert found.reason_1.tolist() == ["months", "months", "months missing", "months"]
