"""Scorers, thresholds, costs and intervals of an assessment."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import tikhon as tk
from tikhon.data import survival
from tikhon.losses import Multinomial
from tikhon.studies.metrics import measures
from tikhon.studies.precision import noise_share

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 2)), columns=["debt", "age"])
BAD = RNG.random(400) < expit(1.5 * X.debt.to_numpy() - 2.5)
LOANS, WEIGHTS = np.where(BAD, "bad", "good"), RNG.uniform(0.2, 3, 400)


def classifier(**arguments):
    return tk.LinearClassifier(0.01, risk=2, **arguments)


def caught(model, x, y):
    return np.sum(model.predict(x[["debt", "age"]])[y == "bad"] == "bad")


@pytest.mark.parametrize("model", [classifier(costs={"bad": 4}), LogisticRegression()])
@pytest.mark.parametrize(
    "scoring", ["roc_auc", caught, ["accuracy", "neg_log_loss"], {"n": caught, "f": "f1_macro"}]
)
def test_scores_are_scikit_learns(model, scoring):
    found = tk.assess(model, X, LOANS, cv=KFold(3), scoring=scoring)
    expected = cross_validate(model, X, LOANS, cv=KFold(3), scoring=scoring)
    assert_allclose(list(found.scores.values()), [v for k, v in expected.items() if "test_" in k])
    for name, each in found.scores.items():
        assert found.metrics["mean_accuracy" if name == "accuracy" else name] == each.mean()
    assert set(found.scores) <= set(found.summary().to_frame())


@pytest.mark.parametrize("model", [classifier(), classifier(loss="hinge"), GaussianNB()])
@pytest.mark.parametrize(
    ("labels", "positive"), [(["bad", "good"], None), ([0, 1], None), ([2, 1], None), ([1, 0], 0)]
)
def test_named_scorers_are_of_the_event(model, labels, positive):
    names = ["recall", "precision", "average_precision", "roc_auc"]
    names += ["neg_brier_score"] * hasattr(model, "predict_proba")
    y = np.where(X.debt + X.age[::-1].to_numpy() > 0.8, *labels)
    found = tk.assess(model, X, y, X_test=X, y_test=y, scoring=names, positive=positive).metrics
    for name in names[:3]:
        assert found[f"mean_{name}"] == pytest.approx(found[name])
    assert found["roc_auc"] == pytest.approx(found["auc"])
    assert found.get("neg_brier_score", 0) == pytest.approx(-found.get("brier", 0))


def test_a_scorer_s_name_does_not_displace_a_metric():
    found = tk.assess(classifier(), X, LOANS, cv=2, scoring={"auc": lambda *_: 7.0})
    assert found.metrics["auc"] < 1 < found.metrics["mean_auc"]


def test_scorers_get_weights_and_offsets():
    y, offset = np.random.default_rng(1).poisson(WEIGHTS), np.log(WEIGHTS)
    model, name = tk.LinearRegressor(0.1, loss="poisson", risk=2), "neg_mean_poisson_deviance"
    test = {"X_test": X, "y_test": y, "test_weight": WEIGHTS, "test_offset": offset}
    tested = tk.assess(model, X, y, offset=offset, scoring=name, **test)
    assert tested.metrics[name] == pytest.approx(-tested.risk)
    folded = tk.assess(model, X, y, cv=2, offset=offset, sample_weight=WEIGHTS, scoring=name)
    assert_allclose(folded.scores[name], -folded.folds)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scoring": "auc_roc"}, "no scorer"),
        ({"scoring": [caught]}, "scoring takes"),
        ({"scoring": metrics.f1_score}, "make_scorer"),
        ({"scoring": caught, "sample_weight": WEIGHTS}, "takes no sample_weight"),
        ({"positive": "late"}, "no class"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(tk.InputError, match=message):
        tk.assess(LogisticRegression(), X, LOANS, **arguments)


@pytest.mark.parametrize("positive", [None, "good"])
def test_thresholds_match_scikit_learn(positive):
    found = tk.assess(classifier(), X, LOANS, sample_weight=WEIGHTS, positive=positive)
    assert found.event == (positive or "bad")
    happened, chances = found.event == LOANS, found.probabilities[:, int(bool(positive))]
    table = pd.DataFrame(found.thresholds())
    assert 0.5 in set(table.threshold) and len(table) > 4
    for row in table.itertuples():
        given = happened, chances > row.threshold
        assert_allclose(row.precision, metrics.precision_score(*given, sample_weight=WEIGHTS))
        assert_allclose(row.recall, metrics.recall_score(*given, sample_weight=WEIGHTS))
        assert_allclose(row.lift * np.average(happened, weights=WEIGHTS), row.precision)
    expected = metrics.average_precision_score(happened, chances, sample_weight=WEIGHTS)
    assert_allclose(found.metrics["average_precision"], expected)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_held_out_predictions_and_their_cost_are_those_of_predict(loss, wrap):
    model = wrap(classifier(loss=loss, costs={"bad": 12}))
    found = tk.assess(model, X, LOANS, cv=KFold(3))
    predicted = cross_val_predict(model, X, LOANS, cv=KFold(3))
    assert_array_equal(found.predictions, predicted)
    cost = np.mean(np.where(BAD, 12, 1) * (predicted != LOANS))
    assert_allclose(
        [found.metrics["cost"], *found.thresholds([found.ranking.threshold])["cost"]], cost
    )
    assert_allclose(found.metrics["baseline_cost"], np.mean(~BAD))
    assert loss == "logistic" or found.risk == pytest.approx(cost)


def test_a_fold_may_lack_the_class_that_has_a_cost():
    y = np.where(np.arange(400) == 0, "fraud", LOANS)
    assert not tk.assess(classifier(costs={"fraud": 9}), X, y, cv=KFold(2)).notes
    with pytest.raises(tk.InputError, match="no class"):
        tk.assess(classifier(costs={"frauds": 9}), X, y)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 3))
def test_an_influence_is_the_derivative_in_a_rows_weight(seed, classes):
    rng, loss = np.random.default_rng(seed), Multinomial(classes)
    y, folds = np.arange(60.0) % classes, np.arange(60) // 30
    chances = loss.mean(rng.integers(0, 3, (60, classes)) + loss.indicators(y))
    weights, change = rng.uniform(0.5, 2, 60), 1e-4 * rng.normal(size=60)
    less, found, more = (
        measures(loss, y, chances, weights * (1 + k * change), folds) for k in (-1, 0, 1)
    )
    for name, measure in found.items():
        moved = (more[name].value - less[name].value) / 2
        assert_allclose(moved, measure.influence @ change, rtol=1e-3, atol=1e-10)


def test_a_rows_pairs_are_those_that_go_with_it():
    rng = np.random.default_rng(2)
    entry, links = rng.integers(0, 3, 40), rng.integers(0, 6, 40) * 1.0
    y = survival.survival_target(
        entry + rng.integers(1, 6, 40), rng.random(40) < 0.7, entry, entry % 2
    )
    sets, weights = survival.risk_sets(y), WEIGHTS[:40]
    without = [sets.ordered_pairs(weights * (np.arange(40) != row), links) for row in range(40)]
    lost = np.subtract(sets.ordered_pairs(weights, links), without)
    assert_allclose(sets.pairs_by_row(weights, links).T, lost, atol=1e-9)


def test_the_interval_of_auc_is_delongs_on_a_large_test_set():
    found = tk.assess(LogisticRegression(), X, BAD, X_test=X, y_test=BAD)
    scores = found.probabilities[:, 1]
    ordered = scores[BAD, None] > scores[~BAD]
    se = np.sqrt(sum(np.var(ordered.mean(k), ddof=1) / ordered.shape[1 - k] for k in (0, 1)))
    lower, upper = found.intervals(0.68)["auc"]
    assert (upper - lower) / 2 == pytest.approx(se, rel=0.05)


def test_copies_in_a_group_add_no_certainty_and_a_perfect_ranking_keeps_some_doubt():
    def widths(times):
        rows = np.repeat(np.arange(400), times)
        splits = [(np.flatnonzero(rows < 200), np.flatnonzero(rows >= 200))]
        found = tk.assess(
            LogisticRegression(C=1 / times), X.iloc[rows], BAD[rows], groups=rows, cv=splits
        )
        return np.ptp(list(found.intervals().values()), axis=1)

    assert_allclose(widths(4), widths(1), rtol=1e-3)
    perfect = tk.assess(LogisticRegression(), X[["debt"]][:30], X.debt[:30] > 0)
    assert 0.1 < perfect.intervals()["auc"][0] < 0.9


def test_fits_that_agree_hold_no_noise_and_fits_to_noise_hold_little_else():
    parts = np.random.default_rng(3).normal(size=(5, 2000))
    assert noise_share([parts[0]] * 5, 4) == pytest.approx(0, abs=1e-9)
    assert noise_share(list(parts.sum(axis=0) - parts), 4) > 0.9
