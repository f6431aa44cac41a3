"""A slice of ``benchmarks/calibration``, and checks that its scoring can tell good from bad."""

from dataclasses import replace

import numpy as np
import pytest

import tikhon as tk
from benchmarks.calibration.scoring import (
    EVERY_SITUATION,
    MODELS,
    Cell,
    Limits,
    deviance,
    grid,
    score,
)
from benchmarks.calibration.situations import SITUATIONS, draw

SEEDS = 4
# The suite's limits, moved out by about two standard errors of a mean of four seeds. One seed's
# coverage varies by 0.03 on 100 rows, a part's by 0.05 and a band's by 0.1. No seed may be wild.
LIMITS = Limits(
    least_coverage=0.82, most_coverage=0.98, part_coverage=0.75, risk_ratio=0.5, band_coverage=0.8
)
SLICE = {
    "clean": [name for _, name in grid(["clean"]) if not MODELS[name].curves_only],
    "pure-noise": ["lasso", "kernel", "additive-class"],
    "weak-curve": ["additive-class"],
    "bump-100": ["spline", "local"],
    "threshold": ["spline-monotone", "monotone", "monotone-poisson", "monotone-class"],
    "two-levels": ["ridge", "additive"],
    "categories": ["subset", "kernel", "linear-class"],
    "rounded-target": ["ridge", "local"],
    "replicates": ["series", "additive"],
    "pasted-twice": ["automatic", "kernel", "local", "network", "kernel-class"],
    "joined": ["lasso", "spline", "kernel", "additive-gamma"],
    "few-duplicates": ["kernel"],
    "oversampled": ["automatic-class"],
    "counts": ["linear-class", "additive-class"],
    "counts-as-weights": ["linear-class"],
    "claim-averages": ["linear-gamma"],
    "precision-weights": ["ridge", "spline"],
    "lognormal-weights": ["ridge", "additive"],
    "fanning-noise": ["ridge", "additive", "additive-quantile"],
    "heavy-tails": ["ridge"],
    "overdispersed": ["linear-poisson"],
    "cluster-columns": ["ridge", "additive"],
    "person-effect": ["additive-poisson"],
    "serial-curve": ["spline", "local", "additive"],
    "serial-columns": ["ridge", "linear-poisson"],
    "serial-trend": ["additive"],
    "serial-panel": ["ridge"],
    "missing-later": ["ridge", "additive"],
    "gross-target": ["additive"],
    "later-steady": ["additive"],
    "copies+groups": ["kernel"],
    "copies+weights": ["local"],
}


@pytest.mark.parametrize(
    ("situation", "model"), [(name, model) for name, models in SLICE.items() for model in models]
)
def test_the_cell_is_calibrated(situation, model):
    cell = score(situation, model, SEEDS)
    assert cell.failures(LIMITS) == [], str(cell)


@pytest.mark.parametrize("name", SITUATIONS)
def test_targets_are_drawn_about_the_stated_mean(name):
    for loss in SITUATIONS[name].targets:
        for one_column in False, True:
            sample = draw(SITUATIONS[name], loss, 0, one_column=one_column)
            errors = sample.replicates(10, np.random.default_rng(1)) - sample.true_mean()
            assert abs(errors.mean()) < 4.5 * errors.std() / np.sqrt(errors.size)


@pytest.mark.parametrize("model", ["ridge", "linear-poisson", "linear-gamma", "linear-class"])
def test_the_true_risk_is_on_the_scale_of_the_claimed_one(model):
    loss = MODELS[model].loss
    rows = draw(replace(SITUATIONS["clean"], rows=3000), loss, 0).train
    fitted = MODELS[model].make().fit(rows.x, rows.y)
    mean = fitted.predict_proba(rows.x)[:, 1] if loss == "logistic" else fitted.predict(rows.x)
    assert deviance(loss, rows.y, mean).mean() == pytest.approx(fitted.risk_, rel=0.02)


@pytest.mark.parametrize(
    "figures",
    [
        {"coverage": 0.84},
        {"coverage": 0.97, "oracle_coverage": 0.9},
        {"parts": {"one": 0.95, "other": 0.79}},
        {"risk_ratio": 0.59},
        {"risk_ratio": np.nan},
        {"worst_seed": 3.1},
        {"bands": {"the mean": 0.89}},
    ],
    ids=str,
)
def test_each_limit_fails_a_cell(figures):
    assert len(Cell("clean", "ridge", 0.0, **figures).failures()) == 1


def test_an_exception_fails_its_cell(monkeypatch):
    monkeypatch.setattr(tk.LinearRegressor, "fit", lambda *arguments: 1 / 0)
    assert "FAIL 2 raised, first ZeroDivisionError" in str(score("clean", "ridge", 2))


def test_every_situation_and_model_is_in_the_grid():
    situations, models = map(set, zip(*grid(), strict=True))
    assert (situations, models) == (set(EVERY_SITUATION), set(MODELS))
