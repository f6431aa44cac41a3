"""Boosted trees, against a plain walk down them and against scikit-learn's own booster."""

import subprocess
import sys
from io import StringIO
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor

import tikhon as tk
from tikhon.contracts import Split
from tikhon.data.layout import UNSEEN, Category, Layout
from tikhon.data.sample import Sample
from tikhon.families.trees.boosting import Limits
from tikhon.families.trees.features import fixed_features, target_features
from tikhon.families.trees.folds import Boosting, _mean_model
from tikhon.families.trees.model import NO_SPLIT, Feature, Trees, pair_keys
from tikhon.losses import loss_named


@given(st.integers(0, 1000), st.integers(0, 12))
def test_rows_reach_the_leaves_that_a_walk_reaches(seed, splits):
    rng = np.random.default_rng(seed)
    parent = rng.integers(0, np.arange(splits) + 1, (3, splits)).astype(np.uint8)
    threshold = rng.choice([0, 3, 7, NO_SPLIT], (3, splits)).astype(np.uint8)
    feature, values = rng.integers(0, 4, (3, splits)), rng.normal(size=(3, splits + 1))
    bins = rng.integers(0, 10, (4, 20)).astype(np.uint8)
    found = Trees(parent, feature, threshold, values, np.zeros(3, int)).each(bins)
    for tree, row in np.ndindex(3, 20):
        leaf = 0
        for k in range(splits):
            if leaf == parent[tree, k] and bins[feature[tree, k], row] > threshold[tree, k]:
                leaf = k + 1
        assert found[tree, row] == values[tree, leaf]


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_saved_trees_give_the_links_that_were_boosted(classes):
    x, y = make_friedman1(300, 5, noise=1, random_state=0)
    y = 1.0 * np.digitize(y, [12, 17][: classes - 1]) if classes else y
    sample = Sample(x, y, np.ones(300), Layout(5), loss_named(None, classes))
    boosting = Boosting(
        sample, [Split(np.arange(200), np.arange(200, 300))], Limits({}), averaged=True
    )
    [links], booster = boosting.held_out(), boosting._booster(0)
    assert_allclose(boosting.model().predict(x[200:]), links)
    assert_allclose(sample.total_loss(slice(200, 300), links[:, None]), booster.risks.min())
    boosting.rounds = booster.rounds
    trained = boosting.model().predict(x[boosting.splits[0].train])
    assert_allclose(trained.reshape(200, -1), booster.links.T)


def test_as_good_as_scikit_learns_booster_and_its_risk_is_the_error_on_new_rows():
    (x, y), (new_x, new_y) = (make_friedman1(n, 6, noise=1, random_state=n) for n in (1000, 5000))
    model = tk.Regressor(["trees"]).fit(x, y)
    ours, theirs = (
        np.mean((one.predict(new_x) - new_y) ** 2)
        for one in (model, HistGradientBoostingRegressor().fit(x, y))
    )
    assert ours < theirs
    assert 0.95 < model.risk_ / ours < 1.25


def test_a_category_of_rare_levels_does_not_give_its_targets_away():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": pd.Categorical(rng.integers(0, 300, 2000)), "x": rng.normal(size=2000)}
    )
    y = frame.x + rng.normal(size=2000)
    model = tk.Regressor(["trees"]).fit(frame[:1000], y[:1000])
    assert np.mean((model.predict(frame[1000:]) - frame.x[1000:]) ** 2) < 0.15


def test_a_saved_file_predicts_without_scikit_learn(tmp_path):
    x, y = make_friedman1(100, 5, random_state=0)
    frame = pd.DataFrame(x).add_prefix("c")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    tk.save(model := tk.Regressor(["trees"]).fit(frame, y), tmp_path / "model.tikhon")
    script = "import sys; sys.modules['sklearn'] = None; from tikhon.cli import main; main()"
    command = [sys.executable, "-c", script, "predict", "model.tikhon", "rows.csv"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert_allclose(pd.read_csv(StringIO(printed.stdout)).iloc[:, 0], model.predict(frame))


@pytest.mark.parametrize("end", [-1, 1])
def test_one_split_sends_missing_cells_to_either_end(end):
    rng = np.random.default_rng(0)
    x = rng.integers(-5, 6, (400, 1)).astype(float)
    x[rng.random(400) < 0.2] = np.nan
    like_missing = np.isnan(x[:, 0]) | (end * x[:, 0] > 2)
    filled = np.column_stack([np.nan_to_num(x), np.isnan(x)])
    layout, loss = Layout(2, flags={1: 0}), loss_named(None, 0)
    sample = Sample(filled, 1.0 * like_missing, np.ones(400), layout, loss)
    sides = [
        feature.bins(filled) > threshold
        for feature in fixed_features(sample, np.arange(400), ())
        for threshold in range(13)
    ]
    assert any(np.array_equal(side, like_missing == (end > 0)) for side in sides)


def test_a_monotone_column_with_missing_cells_stays_monotone():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    y = x[:, 0] + np.sin(4 * x[:, 0]) + rng.normal(size=600)
    gaps = rng.random(600) < 0.2
    x[gaps, 0], y[gaps] = np.nan, y[gaps] + 8
    model = tk.Regressor(["trees"], monotone={0: 1}).fit(x, y)
    along = model.predict(np.column_stack([np.linspace(-3, 3, 200), np.zeros(200)]))
    assert np.diff(along).min() >= 0
    assert model.predict([[np.nan, 0]])[0] > along.max()


def crossed(rows, joint):
    """Three categories with effects of their own, and a joint one for the first two."""
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 25, (3, rows))
    truth = sum(rng.normal(size=25)[own] for own in codes)
    truth += joint * rng.normal(size=(25, 25))[codes[0], codes[1]]
    frame = pd.DataFrame(codes.T, columns=list("abc")).astype(str).add_prefix("kind ")
    return "level " + frame, truth + rng.normal(size=rows) / 2


@pytest.mark.parametrize("unit", [1e-90, 1, 1e90])
@pytest.mark.parametrize("joint", [0, 1])
def test_only_categories_with_a_joint_effect_are_paired(joint, unit):
    frame, y = crossed(4000, joint)
    x = np.column_stack([pd.factorize(frame[name])[0] for name in frame]).astype(float)
    category = Category(tuple(map(str, range(25))), np.full(25, 1 / 25))
    layout = Layout(3, categories=dict.fromkeys(range(3), category))
    sample = Sample(x, unit * y, np.ones(4000), layout, loss_named(None, 0))
    found = target_features(sample.without_columns(), sample, np.arange(4000), paired=True)
    pairs = [(one.column, one.partner) for one, _ in found if one.pairs is not None]
    assert pairs == [(0, 1)] * joint


def test_pairs_of_levels_are_looked_up_as_in_a_dict():
    known = {(0, 0): 4, (0, 2): 1, (1, 0): 3, (70_000, 1): 5}
    pairs, levels = pair_keys(*np.transpose(list(known))), np.array([*known.values(), 2])
    rows = list(product([UNSEEN, 0, 1, 2, 70_000, 70_001], repeat=2))
    found = Feature(0, levels=levels, partner=1, pairs=pairs).bins(np.array(rows, float))
    assert found.tolist() == [known.get(row, 2) for row in rows]


def test_paired_categories_predict_are_saved_and_count_as_rows(tmp_path):
    frame, y = crossed(6000, joint=1)
    paired, bare = (
        tk.Regressor(["trees"], keep_rows=keep).fit(frame[:4000], y[:4000])
        for keep in (True, False)
    )
    errors = [np.mean((one.predict(frame[4000:]) - y[4000:]) ** 2) for one in (paired, bare)]
    assert errors[0] < 0.8 * errors[1]
    assert 0.9 < paired.risk_ / errors[0] < 1.2
    assert [one.fitted_.model.keeps_rows for one in (paired, bare)] == [True, False]
    tk.save(paired, tmp_path / "model.tikhon")
    new = frame[-20:].copy()
    new.iloc[:5, 0] = new.iloc[3:8, 1] = "never seen"
    assert_allclose(tk.load(tmp_path / "model.tikhon").predict(new), paired.predict(new))
    parts = paired.contributions(frame[-20:])
    typical = paired.predict(frame[-20:]) - sum(parts[name] for name in frame)
    assert_allclose(typical, typical[0])


@pytest.mark.parametrize("classes", [0, 2])
def test_ambiguity_is_what_averaging_gains_on_new_rows(classes):
    x, y = make_friedman1(6000, 6, noise=0.5, random_state=0)
    y = 1.0 * (y > 14) if classes else y
    whole = Sample(x, y, np.ones(6000), Layout(6), loss_named(None, classes))
    sample, new, folds = whole.take(slice(800)), whole.take(slice(800, None)), np.arange(800) % 4
    splits = [Split(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(4)]
    boosting = Boosting(sample, splits, Limits({}), averaged=True)
    each = [_mean_model([one], boosting.rounds, 0).predict(new.x) for one in boosting._all]
    gain = np.mean([new.deviance(own) for own in each]) - new.deviance(np.mean(each, axis=0))
    assert 0.7 < boosting.ambiguity() / (gain / len(new)) < 1.3
