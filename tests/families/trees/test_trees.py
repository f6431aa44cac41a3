"""Boosted trees, against a plain walk down them and against scikit-learn's own booster."""

import subprocess
import sys
from io import StringIO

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
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.families.trees.boosting import Limits
from tikhon.families.trees.folds import Boosting
from tikhon.families.trees.model import NO_SPLIT, Trees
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
