import pickle

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone

import tikhon as tk
from tikhon.catalog import MODELS
from tikhon.cli.decisions import read_costs
from tikhon.report import page

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
LOANS = np.where(RNG.random(300) < expit(1.5 * X[:, 0] - 2.5), "bad", "good")
GRADES = np.digitize(X[:, 0] + RNG.normal(size=300), [-1, 1])


def cheapest(model, costs):
    """By the whole table of costs, with a row for each truth and a column for each prediction."""
    each = np.array([costs.get(label, 1) for label in model.classes_])
    table = each[:, None] * (1 - np.eye(len(each)))
    return model.classes_[(model.predict_proba(X) @ table).argmin(axis=1)]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.dictionaries(st.integers(0, 1), st.floats(0.01, 100)), st.integers(1, 2))
def test_predictions_have_the_least_expected_cost(costs, highest):
    model = tk.LinearClassifier(0.01, costs=costs, risk=2).fit(X, np.minimum(GRADES, highest))
    assert_array_equal(model.predict(X), cheapest(model, costs))


@pytest.mark.parametrize("name", sorted({entry.classifier for entry in MODELS.values()} - {None}))
def test_every_classifier_takes_costs(name):
    assert clone(getattr(tk, name)(costs={"bad": 5})).recipe().costs == {"bad": 5}


def test_costs_leave_probabilities_alone_and_are_saved(tmp_path):
    plain = tk.LinearClassifier(0.01).fit(X, LOANS)
    model = tk.LinearClassifier(0.01, costs={"bad": 5}).fit(X, LOANS)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X))
    tk.save(model, tmp_path / "model")
    for copy in tk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.costs == copy.recipe_.costs == {"bad": 5}
        assert_array_equal(copy.predict(X) == "bad", plain.predict_proba(X)[:, 0] > 1 / 6)


def test_margins_are_fitted_with_the_costs_as_weights():
    machine = tk.LinearClassifier(0.01, loss="hinge", risk=2)
    weighted = clone(machine).fit(X, LOANS, sample_weight=np.where(LOANS == "bad", 5, 1))
    machine.set_params(costs={"bad": 5}).fit(X, LOANS)
    assert_array_equal(machine.predict(X), weighted.predict(X))
    assert machine.fitted_.event == "bad"


def test_the_event_is_the_rarer_class_by_weight():
    model = tk.LinearClassifier(0.01, risk=2)
    assert model.fit(X, LOANS).fitted_.event == "bad"
    assert model.fit(X, LOANS, np.where(LOANS == "bad", 20, 1)).fitted_.event == "good"
    assert model.fit(X, np.arange(300) % 2).fitted_.event == 1
    assert model.fit(X, GRADES).fitted_.event is None


@pytest.mark.parametrize(
    ("costs", "message"),
    [({"Bad": 5}, "Choose from 'bad', 'good'"), ({"bad": 0}, "above 0"), ([1, 5], "takes a dict")],
)
def test_bad_costs_are_refused(costs, message):
    with pytest.raises(tk.InputError, match=message):
        tk.LinearClassifier(costs=costs).fit(X, LOANS)


def test_typed_costs_may_have_commas_and_signs_in_their_labels():
    typed = ["a=2,b, c=3", "<=50K=0.5"]
    assert read_costs(typed) == {"a": 2, "b, c": 3, "<=50K": 0.5}


@pytest.mark.parametrize(
    ("y", "label", "other"),
    [(LOANS, "bad", "good"), (LOANS == "bad", "TRUE", "false"), (1.0 * (LOANS == "bad"), 1.0, 0)],
)
def test_the_command_line_saves_costs_and_the_event(y, label, other, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "render", lambda *_: "")
    pd.DataFrame({"x": X[:, 0], "y": y}).to_csv("loans.csv", index=False)
    fit = "fit", "loans.csv", "--target", "y", "--model", "ridge"
    assert tikhon(*fit, "--costs", f"{label}=5", "--positive", other).status == 0
    model, table = tk.load("tikhon-model/model.tikhon"), pd.read_csv("loans.csv")
    assert model.fitted_.event == y[LOANS == "good"][0]
    bad = model.classes_.tolist().index(y[LOANS == "bad"][0])
    flagged = (
        tikhon("predict", "tikhon-model", "loans.csv").table().prediction != model.fitted_.event
    )
    assert_array_equal(flagged, model.predict_proba(table)[:, bad] > 1 / 6)
    assert "no class" in refusal(*fit, "--positive", "maybe")
    assert "LABEL=COST" in refusal(*fit, "--costs", "5")
    assert "for classes" in refusal(*fit, "--costs", "bad=5", "--task", "number")
