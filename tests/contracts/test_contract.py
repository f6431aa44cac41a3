"""The conventions that every estimator keeps, over the whole table of model names."""

import pickle
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plainly import folds
from sklearn.base import clone, is_classifier

import tikhon as tk
from tikhon.catalog import MODELS
from tikhon.risk.estimates import RISK_NAMES

ROWS = 60
NAMES = [*MODELS, *(f"{name} classes" for name, entry in MODELS.items() if entry.classifier)]
NAMES += ["ridge quantile", "lasso quantile", "additive quantile"]
# The target rises and then falls with the first column, so these constraints bind.
MONOTONE = {"spline monotone": -1, "additive monotone": {0: -1}}
NAMES += MONOTONE
NAMES += ["ridge bounded", "lasso bounded classes"]
every_estimator = pytest.mark.parametrize("name", NAMES)
# On so few rows, each fit of additive quantiles refits itself to calibrate.
quick_to_refit = pytest.mark.parametrize("name", [n for n in NAMES if n != "additive quantile"])


def estimator(name, **options):
    entry = MODELS[name.split()[0]]
    kind = entry.classifier if name.endswith("classes") else entry.regressor
    if name.endswith("quantile"):
        options["loss"] = tk.losses.Quantile([0.25, 0.75])
    options |= {"monotone": MONOTONE[name]} if name in MONOTONE else {}
    options |= {"bounds": {0: (None, 0)}} if "bounded" in name else {}
    return getattr(tk, kind)(**entry.arguments, **options)


def one_column(name):
    return name.split()[0] in ("polynomial", "trigonometric", "spline")


def data(name):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(ROWS, 1 if one_column(name) else 3))
    y = np.sin(4 * x[:, 0]) + x[:, -1] + 0.2 * rng.normal(size=ROWS)
    return x, (y + 0.3 * rng.normal(size=ROWS) > 1 if name.endswith("classes") else y)


def output(model, x):
    return model.predict_proba(x) if is_classifier(model) else model.predict(x)


@cache
def fitted(name):
    return estimator(name).fit(*data(name))


def knobs_of(model):
    return {knob: getattr(model, f"{knob}_") for knob in model.curve_.knob.dtype.names}


def assert_same(name, actual, expected):
    # Fits with several minima amplify rounding, and stop at a tolerance.
    loose = name.split()[0] in ("network", "projection-pursuit")
    assert_allclose(actual, expected, atol=5e-3 if loose else 1e-5)


@every_estimator
def test_learns_and_describes_itself(name):
    model, (x, y) = fitted(name), data(name)
    assert model.score(x, y) > (0.6 if is_classifier(model) else 0.01)
    curve = model.curve_
    assert {len(curve.knob), len(curve.se), len(curve.train), len(curve.dof), len(curve.folds)} == {
        len(curve.risk)
    }
    assert 0 < model.risk_ < np.inf
    assert "rows" in str(model.summary())
    assert len(model.summary().to_frame())
    assert not model.outside(x).any()
    assert model.outside(x + 100).all()


@every_estimator
def test_one_row_equals_the_batch(name):
    model, (x, _) = fitted(name), data(name)
    assert_allclose(output(model, x[7:8]), output(model, x)[7:8], rtol=1e-8)


@every_estimator
def test_saving_and_pickling_keep_everything(name, tmp_path):
    model, (x, _) = fitted(name), data(name)
    tk.save(model, tmp_path / "model")
    for copy in tk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert repr(copy) == repr(model)
        by_row = set() if model.fitted_.model.keeps_rows else {"leverage_"}
        assert vars(copy).keys() - by_row == vars(model).keys() - by_row
        assert str(copy.summary()) == str(model.summary())
        assert_allclose(output(copy, x), output(model, x), rtol=1e-12)
        if not is_classifier(model):
            level = 0.5 if name.endswith("quantile") else 0.95
            ends = (one.predict_interval(x, level) for one in (copy, model))
            assert_allclose(*ends, rtol=1e-12)


@every_estimator
def test_runs_agree_whatever_the_memory_layout(name):
    x, y = data(name)
    assert_array_equal(output(estimator(name).fit(x, y), x), output(fitted(name), x))
    for view in np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2]:
        view.flags.writeable = y.flags.writeable = False
        assert_same(name, output(estimator(name).fit(view, y), view), output(fitted(name), x))


@every_estimator
@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 3.15e7), (0, 1e-6)])
def test_units_and_origins_change_nothing(name, origin, unit):
    x, y = data(name)
    expected, moved = output(fitted(name), x), origin + unit * x
    # The elastic net's mix of penalties depends on the target's units by definition.
    scale = 1 if name == "elastic-net" else 50
    if name.endswith("classes"):
        assert_same(
            name, output(estimator(name).fit(moved, np.where(y, "up", "down")), moved), expected
        )
    else:
        assert_same(
            name,
            (estimator(name).fit(moved, 1000 + scale * y).predict(moved) - 1000) / scale,
            expected,
        )


@every_estimator
def test_row_order_changes_nothing_given_the_folds(name):
    (x, y), order = data(name), np.random.default_rng(1).permutation(ROWS)
    splits, place = folds(ROWS, 3), np.argsort(order)
    shuffled = estimator(name, risk=[(place[a], place[b]) for a, b in splits]).fit(
        x[order], y[order]
    )
    assert_same(name, output(shuffled, x), output(estimator(name, risk=splits).fit(x, y), x))


@every_estimator
def test_weights_are_relative_and_zero_deletes(name):
    x, y = data(name)
    weights = np.random.default_rng(1).uniform(0.5, 2, ROWS) * (np.arange(ROWS) >= 12)
    expected = estimator(name).fit(x[12:], y[12:], weights[12:])
    x[:12] *= 100
    assert_same(
        name, output(estimator(name).fit(x, y, 1e3 * weights), x[12:]), output(expected, x[12:])
    )


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(("auto", "trees"))])
def test_refitting_at_the_reported_knob_gives_the_same_model(name):
    model, (x, y) = fitted(name), data(name)
    refit = clone(model).set_params(**knobs_of(model)).fit(x, y)
    if name in ("ridge quantile", "lasso quantile"):
        # The intercepts are calibrated on folds' fits, which are only as exact as scoring needs.
        assert_same(name, refit.coef_, model.coef_)
        assert_allclose(output(refit, x), output(model, x), atol=5e-3)
    else:
        assert_same(name, output(refit, x), output(model, x))


@quick_to_refit
@pytest.mark.parametrize("risk", [*RISK_NAMES[1:], 3, 0.3, tk.risk.KFold(2, repeats=2)], ids=str)
def test_each_risk_estimate_works_or_says_what_to_use(name, risk):
    x, y = (values[:24] for values in data(name))
    # Leave-one-out without a shortcut is a fit per row, so it gets one candidate.
    slow = risk == "loo" and name.split()[0] in ("network", "projection-pursuit")
    try:
        model = estimator(name, risk=risk, **knobs_of(fitted(name)) if slow else {}).fit(x, y)
    except tk.InputError as refusal:
        assert isinstance(risk, str) and risk != "loo"
        assert "risk=10" in str(refusal)
    else:
        assert 0 <= model.risk_ < np.inf
        assert np.isfinite(output(model, x)).all()


@quick_to_refit
@pytest.mark.parametrize("structure", ["groups", "time"])
def test_the_default_respects_groups_and_time(name, structure):
    """Each row has three copies, and y is noise: only a leak could predict it."""
    rng = np.random.default_rng(0)
    x, _ = data(name)
    copies, noise = np.repeat(np.arange(40), 3), rng.normal(size=40)
    y = (noise > 0 if name.endswith("classes") else noise)[copies]
    model = estimator(name).fit(
        x[copies] + 1e-4 * rng.normal(size=(120, 1)), y, **{structure: copies}
    )
    flat = 2 * np.log(2) if is_classifier(model) else y.var()
    if name.endswith("quantile"):
        flat = model.loss.risk(y, np.quantile(y, model.loss.levels)).mean()
    assert model.risk_ > 0.6 * flat


@every_estimator
def test_the_one_standard_error_rule_works_by_default(name):
    model = estimator(name, rule="1se").fit(*data(name))
    assert model.curve_.risk.min() <= model.risk_ <= np.nanmax(model.curve_.risk + model.curve_.se)


@pytest.mark.parametrize("name", [name for name in NAMES if not one_column(name)])
def test_awkward_columns(name):
    x, y = data(name)
    rare = 1.0 * (np.arange(ROWS) == 3)
    awkward = np.column_stack([x * 1e-12, x[:, 0], np.full(ROWS, 0.1), rare])
    weights = np.random.default_rng(1).uniform(0.5, 2, ROWS)
    with warnings.catch_warnings(action="error"):
        model = estimator(name).fit(awkward, y, weights)
    expected = output(model, awkward)
    assert np.isfinite(expected).all()
    awkward[:, 4] = 5
    assert_allclose(output(model, awkward), expected)


@pytest.mark.parametrize("name", [name for name in NAMES if not one_column(name)])
def test_frames_with_levels_and_gaps(name):
    x, y = data(name)
    levels = np.digitize(x[:, 2], [0.25, 0.6])
    x[::9, 1] = np.nan

    def frame(labels):
        return pd.DataFrame(
            {"a": x[:, 0], "b": x[:, 1], "c": pd.Categorical(np.array(labels)[levels])}
        )

    model = estimator(name).fit(frame([3, 4, 5]), y)
    expected = output(model, frame([3, 4, 5]))
    relabelled = frame(["z", "a", "m"])
    assert_same(name, output(estimator(name).fit(relabelled, y), relabelled), expected)
    assert_allclose(
        output(model, frame([3, 4, 5])[["c", "b", "a"]][9:10]), expected[9:10], rtol=1e-8
    )
    assert np.isfinite(output(model, relabelled)).all()


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("classes")])
def test_a_class_of_one_row_and_separable_classes(name):
    y = np.repeat(["a", "b", "c"], [30, 30, 1])
    x = np.random.default_rng(0).normal(size=(61, 2)) + 10 * (y == "b")[:, None]
    model = estimator(name).fit(x, y)
    assert model.predict_proba(x).shape == (61, 3)
    assert_allclose(model.predict_proba(x).sum(axis=1), 1)
    assert np.isfinite(model.risk_)
    assert_array_equal(model.predict(x)[:60], y[:60])


@pytest.mark.parametrize("name", MODELS)
def test_a_constant_target_and_two_rows(name):
    x, y = data(name)
    assert_allclose(estimator(name).fit(x, np.full(ROWS, 0.1)).predict(x), 0.1)
    assert np.isfinite(estimator(name).fit(x[:2], y[:2]).predict(x)).all()


@every_estimator
def test_hopeless_input_names_its_cause(name):
    x, y = data(name)
    infinite = np.where(x > 0.9, np.inf, x)
    cases = [
        ((x[:1], y[:1]), "one row"),
        ((infinite, y), "infinite"),
        ((x, y, np.zeros(ROWS)), "zero"),
    ]
    for arguments, cause in cases + [((x, np.ones(ROWS)), "one class")] * name.endswith("classes"):
        with pytest.raises(tk.InputError, match=cause):
            estimator(name).fit(*arguments)


@every_estimator
def test_a_first_period_of_one_row_and_one_class(name):
    x, y = data(name)
    order = np.argsort(y[:16], kind="stable")
    model = estimator(name).fit(x[order], y[order], time=np.r_[0, np.arange(15) // 3 + 1])
    assert np.isfinite(output(model, x)).all()
