"""What the report and the terminal lead with."""

import json
import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from commandline import tikhon
from numpy.testing import assert_allclose
from scipy.special import expit

import tikhon as tk
from tikhon.cli import terminal
from tikhon.data.survival import survival_target
from tikhon.data.table import as_table
from tikhon.fitting import Dataset
from tikhon.report import page
from tikhon.report.finding import finding
from tikhon.report.wording import less, percent
from tikhon.studies.assessment import assess_recipe
from tikhon.summary import show

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 2))
LOANS = np.where(RNG.random(1000) < expit(1.2 * X[:, 0] - 3.6), "bad", "good")
EXPOSURE = RNG.uniform(0.05, 2, 1000)
CLAIMS = RNG.poisson(EXPOSURE * np.exp(0.5 * X[:, 0] - 1))


def found(estimator, y, **roles):
    recipe, data = estimator.recipe(), Dataset(as_table(X), y, **roles)
    assessment = assess_recipe(recipe, data)
    return finding(recipe.fit(data), assessment, {"target": "y"}, data.offset), assessment


def regressor(loss):
    return tk.LinearRegressor(0.001, loss=loss, risk=2)


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"debt": X[:, 0], "loan": LOANS}).to_csv("loans.csv", index=False)
    return lambda *more: tikhon("fit", "loans.csv", "--target", "loan", "--model", "ridge", *more)


def test_a_rare_event_is_told_by_precision_and_recall_and_never_by_accuracy(fit, tmp_path):
    out = fit().out
    assert "cases of loan = bad" in out.splitlines()[2]
    for text in out, (tmp_path / "tikhon-model/report.html").read_text(encoding="utf-8"):
        assert text.index("precision") < text.index("lift") < text.index("AUC")
        assert "--costs bad=" in text
        assert not re.search("accuracy|rightly|could not be drawn", text)


def test_costs_and_the_positive_class_change_the_finding(fit, monkeypatch):
    monkeypatch.setattr(page, "render", lambda *_: "")
    assert re.search(r"\n  10%\* ", fit("--costs", "bad=9").out)
    record = json.loads(fit("--positive", "good", "--json").out)
    assert record["positive"] == "good" and "loan = good" in record["finding"]
    assert "10% of rows rated least likely" in record["finding"]
    assert record["thresholds"]["precision"][0] > 0.95
    assert record["intervals"]["auc"][0] < record["metrics"]["auc"]


@pytest.mark.parametrize("model", ["ridge", "additive"])
def test_the_terminal_s_and_the_file_s_coefficients_are_the_event_s(model, fit, monkeypatch):
    monkeypatch.setattr(page, "render", lambda *_: "")
    pd.DataFrame({"prior": 1 * (X[:, 0] > 0), "loan": LOANS}).to_csv("loans.csv", index=False)
    ratios = []
    for event, options in ("bad", []), ("good", ["--positive", "good"]):
        out = fit("--model", model, *options).out
        written = pd.read_csv("tikhon-model/coefficients.csv").set_index("term")
        row = written.loc["prior"]
        assert f"Coefficients, for '{event}' against" in out
        assert show(row.ratio) in out.split("Coefficients, for")[1].splitlines()[3].split()
        assert row["estimates for"] == event
        assert row.lower < row.estimate < row.upper
        ratios.append(row[["ratio_lower", "ratio", "ratio_upper"]].astype(float).to_numpy())
    assert ratios[0][0] > 1
    assert_allclose(ratios[0], 1 / ratios[1][::-1])


def test_rates_are_per_unit_of_exposure_which_earns_no_credit():
    told, assessment = found(regressor("poisson"), CLAIMS, offset=np.log(EXPOSURE))
    rates, bands = assessment.predictions / EXPOSURE, told.bands
    top = np.argsort(-rates)[np.cumsum(EXPOSURE[np.argsort(-rates)]) <= 0.2 * EXPOSURE.sum()]
    assert_allclose(bands["observed"][-1], CLAIMS[top].sum() / EXPOSURE[top].sum())
    assert_allclose(bands["share"] @ bands["observed"], CLAIMS.sum() / EXPOSURE.sum())
    assert "per unit of exposure" in told.headline
    flat = tk.assess(regressor("poisson"), X[:, 1:], CLAIMS, offset=np.log(EXPOSURE))
    assert abs(flat.metrics["gini"]) < 0.1


def test_the_overall_rate_has_the_margin_of_its_count():
    told = found(regressor("poisson"), CLAIMS, offset=np.log(EXPOSURE))[0]
    margin = float(re.search(r"give or take ([\d.]+),", told.sentences[0])[1])
    assert_allclose(margin, 2 * np.sqrt(CLAIMS.sum()) / EXPOSURE.sum(), rtol=0.1)


@pytest.mark.parametrize(
    ("estimator", "y", "roles", "said"),
    [
        (
            regressor("squared"),
            X[:, 0] + 3 * X[::-1, 1],
            {},
            r"on average, only \d% less .*; the RMSE is only \d% less",
        ),
        (regressor("squared"), X[:, 0] + X[::-1, 1], {"time": np.arange(1000)}, "^Forecasts of y"),
        (regressor("gamma"), np.exp(X[:, 0] + X[::-1, 1] / 9), {}, r"on average, \d\d% less"),
        (regressor("poisson"), CLAIMS, {}, "^The mean of y runs from"),
        (regressor("binomial"), RNG.binomial(9, expit(X[:, 0])), {"trials": 9}, "y per trial"),
        (regressor(tk.losses.Quantile([0.1, 0.9])), X[:, 0] + X[::-1, 1], {}, "wide on average"),
        (
            regressor("cox"),
            survival_target(np.exp(X[:, 0] + X[::-1, 1]), EXPOSURE > 0.5),
            {},
            "third rated riskiest",
        ),
        (
            tk.LinearClassifier(0.01, risk=2),
            np.digitize(X[:, 0] + X[::-1, 1], [0, 1]),
            {},
            "wrong in",
        ),
        (
            tk.LinearClassifier(0.01, loss="hinge", risk=2, costs={"bad": 20}),
            LOANS,
            {},
            "^Flagging",
        ),
    ],
)
def test_each_kind_of_target_has_its_own_finding(estimator, y, roles, said):
    told = found(estimator, y, **roles)[0]
    assert re.search(said, told.headline)
    assert "nan" not in repr(told.sentences) + repr(told.table)


def test_a_good_ranking_with_wild_chances_is_not_called_noise():
    recipe, data = tk.LinearClassifier(0.001, risk=2).recipe(), Dataset(as_table(X), LOANS)
    fair = assess_recipe(recipe, data)
    folds = []
    for fold in fair.outcomes:
        bold = fold.predicted.model**4
        held = fold.predicted._replace(model=bold / bold.sum(axis=1, keepdims=True))
        folds.append(fold._replace(predicted=held, loss=held.losses(fair.loss)[:, 0].sum()))
    told = finding(recipe.fit(data), replace(fair, outcomes=folds), {"target": "y"})
    assert told.useful and "rank rows only" in told.sentences[-1]


def test_words_claim_no_more_than_the_numbers():
    assert [percent(share) for share in (0, 0.0004, 0.048, 0.997, 1)] == [
        "0%",
        "0.04%",
        "4.8%",
        "over 99%",
        "100%",
    ]
    assert [less(error, 1) for error in (1.2, 0.97, 0.4)] == ["no less", "only 3% less", "60% less"]


def test_progress_does_not_repeat_itself_in_each_split(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0)
    log = logging.getLogger("tikhon")
    with terminal.progress():
        for split in range(1, 4):
            log.info("trying ridge")
            log.info("split %d", split, extra={"done": split / 4})
    assert capsys.readouterr().err.splitlines() == ["trying ridge", "split 1", "split 2", "split 3"]


def test_columns_that_every_fit_used_get_no_chart():
    assessment = tk.assess(tk.LinearRegressor(), X[:50], X[:50, 0] + X[50:100, 1])
    assert not [panel for panel in assessment.panels() if "selected" in panel.title]
