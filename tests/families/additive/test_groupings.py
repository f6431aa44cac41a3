import json

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import Ridge

import tikhon as tk
from tikhon.catalog import MODELS
from tikhon.contracts import Validation, grid
from tikhon.data.table import as_table
from tikhon.fitting import Dataset, Recipe
from tikhon.risk import HoldOut, KFold

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
both_designs = pytest.mark.parametrize("nested", [True, False])


def data(nested, rows=300, seed=0):
    """A row of new groups has the variance 1 + 0.49 + 0.25 about ``x[:, 0]``."""
    rng = np.random.default_rng(seed)
    b = rng.integers(45, size=rows)
    a = b // 3 if nested else rng.integers(15, size=rows)
    x = np.column_stack([rng.normal(size=rows), rng.normal(size=15)[a], rng.normal(size=45)[b]])
    effects = rng.normal(size=15)[a] + 0.7 * rng.normal(size=45)[b]
    return x, x[:, 0] + effects + 0.5 * rng.normal(size=rows), pd.DataFrame({"b": b, "a": a})


def sample_of(family, x, y, groups):
    return Recipe(family).prepare(Dataset(as_table(x), y, groups=groups)).sample


@both_designs
def test_variances_match_a_dense_reml(nested):
    x, y, groups = data(nested, 150)
    fixed = np.column_stack([np.ones(150), x[:, 0]])
    same = [np.equal.outer(*[groups[name].to_numpy()] * 2) for name in "ab"]

    def score(logs):
        covariance = np.tensordot(np.exp(2 * logs), [*same, np.eye(150)], 1)
        solved = np.linalg.solve(covariance, np.column_stack([fixed, y]))
        products = np.column_stack([fixed, y]).T @ solved
        information, moment = products[:2, :2], products[:2, 2]
        misfit = products[2, 2] - moment @ np.linalg.solve(information, moment)
        return misfit + np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]

    expected = np.exp(minimize(score, np.zeros(3)).x)
    model = tk.AdditiveRegressor(1, effects={0: "linear"}, keep=[0]).fit(x[:, :1], y, groups=groups)
    found = [model.group_sd_["a"], model.group_sd_["b"], model.dispersion_**0.5]
    assert_allclose(found, expected, rtol=2e-3)
    assert ("are nested" if nested else "are crossed") in str(model.summary())
    assert "standard deviation" in str(model.summary())


@both_designs
@pytest.mark.parametrize("scheme", [KFold(), KFold(3, 2), KFold(4, shuffle=False), HoldOut()])
def test_held_out_rows_are_new_in_every_grouping(nested, scheme):
    x, y, groups = data(nested)
    splits = scheme.splits(sample_of(MODELS["ridge"].family(), x, y, groups))
    for train, test in splits:
        assert not any(set(groups[name][train]) & set(groups[name][test]) for name in groups)
    if isinstance(scheme, KFold):
        assert (np.bincount(np.concatenate([s.test for s in splits])) == scheme.repeats).all()


@pytest.mark.parametrize("name", ["ridge", "lasso", "subset", "polynomial", "spline", "local"])
def test_no_fold_shortcut_trains_on_the_rows_that_a_crossed_split_leaves_out(name):
    x, y, groups = data(False, 100)
    family = MODELS[name].family()
    x = x[:, :1] if name in ("polynomial", "spline") else x
    path = family.path(sample_of(family, x, y, groups))
    splits = KFold(2).splits(path.sample)
    knobs = grid(**{axis.name: axis.first[len(axis.first) // 3] for axis in path.axes()})
    assert_allclose(
        path.validation(splits).losses(knobs), Validation(path, splits).losses(knobs), rtol=1e-3
    )


@both_designs
@pytest.mark.parametrize("kind", [tk.AdditiveRegressor, tk.LinearRegressor])
def test_risk_and_intervals_are_for_new_groups(nested, kind):
    found = []
    for seed in range(12):
        x, y, groups = data(nested, seed=seed)
        model, (new, seen, _) = kind().fit(x, y, groups=groups), data(nested, seed=100 + seed)
        lower, upper = model.predict_interval(new, 0.9)
        low, high = model.predict_interval(new, kind="confidence")
        error = np.mean((model.predict(new) - new[:, 0]) ** 2) + 1.74
        inside = (lower < seen) & (seen < upper), (low < new[:, 0]) & (new[:, 0] < high)
        found.append([model.risk_ / error, *np.mean(inside, axis=1)])
    ratio, rows, bands = np.mean(found, axis=0)
    assert 0.8 < ratio < 1.25
    assert rows > 0.85
    assert bands > 0.9


@both_designs
def test_counts_are_predicted_for_the_mean_over_all_groupings(nested):
    x, link, groups = data(nested, 900)
    y = np.random.default_rng(0).poisson(np.exp(2 + (link - x[:, 0]) / 2))
    model = tk.AdditiveRegressor(loss="poisson").fit(x[:, :1], y, groups=groups.to_numpy())
    assert list(model.group_sd_) == ["group0", "group1"]
    assert model.predict(x[:, :1]).mean() == pytest.approx(y.mean(), rel=0.05)


@both_designs
def test_assess_and_tuned_take_several_columns(nested):
    x, y, groups = data(nested)
    for estimator in tk.AdditiveRegressor(1), Ridge():
        assert tk.assess(estimator, x, y, groups=groups, cv=3).risk > 1
    assert tk.Tuned(Ridge(), {"alpha": [1, 10]}, risk=3).fit(x, y, groups=groups).risk_ > 1


def test_one_column_keeps_a_number_and_a_constant_one_is_not_held_out():
    x, y, groups = data(True)
    lone = tk.AdditiveRegressor().fit(x, y, groups=groups[["a"]])
    assert isinstance(lone.group_sd_, float)
    model = tk.AdditiveRegressor().fit(x, y, groups=groups[["a"]].assign(land="Fiji"))
    assert model.group_sd_["a"] == pytest.approx(lone.group_sd_, rel=0.01)


def test_the_multiplier_leaves_the_variances_alone():
    x, y, groups = data(True)
    spreads = [tk.AdditiveRegressor(alpha).fit(x, y, groups=groups).group_sd_ for alpha in (1, 9)]
    assert spreads[0] == spreads[1]


def test_refusals():
    x, y, groups = data(False)
    with pytest.raises(tk.InputError, match="crosses it"):
        tk.LinearRegressor(risk="loo").fit(x, y, groups=groups)
    whole_groups = [(np.flatnonzero(groups.a > 3), np.flatnonzero(groups.a <= 3))]
    with pytest.raises(tk.InputError, match="group in both"):
        tk.LinearRegressor(risk=whole_groups).fit(x, y, groups=groups)
    with pytest.raises(tk.InputError, match="missing"):
        tk.LinearRegressor().fit(x, y, groups=groups.where(groups > 0))


def test_command_line(tmp_path, monkeypatch):
    monkeypatch.setattr("tikhon.report.page.render", lambda *facts: "")
    (x, y, groups), file = data(True), tmp_path / "rows.csv"
    groups.assign(x=x[:, 0], y=y).to_csv(file, index=False)
    fit = "fit", file, "--target", "y", "--model", "additive", "--out", tmp_path / "model"
    outcome = tikhon(*fit, "--group", "b", "--group", "a", "--json")
    assert any("each 'a' is held out whole" in note for note in json.loads(outcome.out)["notes"])
    assert list(tk.load(tmp_path / "model" / "model.tikhon").group_sd_) == ["b", "a"]
    assert "all rows at once" in refusal(*fit, "--group", "b", "--group", "a", "--stream")
