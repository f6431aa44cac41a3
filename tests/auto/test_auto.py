import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plainly import folds, linear_data
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor

import tikhon as tk
from tikhon.auto.blending import blend_shares, calibrate
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.losses import loss_named


def error(model, x, y):
    return np.mean((model.predict(x) - y) ** 2)


def friedman(rows, seed=0):
    return make_friedman1(rows, 8, noise=1, random_state=seed)


def test_beats_boosted_trees_and_says_why():
    (x, y), new = friedman(400), friedman(2000, 1)
    model = tk.Regressor().fit(x, y)
    assert error(model, *new) < 0.6 * error(HistGradientBoostingRegressor().fit(x, y), *new)
    assert_allclose(model.risk_, error(model, *new), rtol=0.25)
    assert set(list(model.importance_)[:5]) == {"x0", "x1", "x2", "x3", "x4"}
    board = model.summary().to_frame()
    assert {"model", "risk", "dof", "chosen", "share", "seconds"} <= set(board)
    assert board["risk"].is_monotonic_increasing
    assert_allclose(board["share"].sum(), 1, atol=0.05)
    lower, upper = model.predict_interval(new[0])
    assert 0.92 < np.mean((lower < new[1]) & (new[1] < upper)) < 0.98


def test_one_model_on_request():
    x, y = linear_data(120, 4)
    assert list(tk.Regressor(blend=False).fit(x, y).shares_.values()) == [1]
    assert tk.Regressor(rule="1se").fit(x, y).model_ == "ridge"
    assert_allclose(
        tk.Regressor(["ridge"]).fit(x, y).predict(x), tk.LinearRegressor().fit(x, y).predict(x)
    )
    named = tk.Regressor(["subset", "ridge"], risk=folds(120)).fit(x, y).curve_
    assert_allclose(named.risk[0], tk.LinearRegressor(risk=folds(120)).fit(x, y).risk_)
    assert named.knob.model[:2].tolist() == ["ridge", "subset"]
    for models, cause in (["ridg"], "'ridge'"), (["spline"], "one numeric column"), ([], "empty"):
        with pytest.raises(tk.InputError, match=cause):
            tk.Regressor(models).fit(x, y)


def test_no_skill_on_noise():
    draws = [np.random.default_rng(seed).normal(size=(60, 7)) for seed in range(6)]
    results = [tk.assess(tk.Regressor(), draw[:, 1:], draw[:, 0]) for draw in draws]
    assert np.mean([result.risk / result.baseline_risk for result in results]) > 0.98


def test_outliers_ids_and_far_rows():
    (x, y), (new_x, new_y) = friedman(300), friedman(1000, 1)
    clean = error(tk.Regressor().fit(x, y), new_x, new_y)
    x[5, 0] = 999999999
    frame, new = (
        pd.DataFrame(v).add_prefix("c").assign(id=[f"n{k}" for k in range(len(v))])
        for v in (x, new_x)
    )
    model = tk.Regressor().fit(frame, y)
    assert error(model, new, new_y) < 1.5 * clean
    assert "identifier" in str(model.summary())
    far = model.predict(new.assign(c1=1e12, c3=-1e12))
    assert np.abs(far - y.mean()).max() < 3 * np.ptp(y)


def test_dates_bring_their_cycles():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=900)})
    truth = 2.0 * (frame.day.dt.day_of_week >= 5) + np.sin(
        2 * np.pi * frame.day.dt.day_of_year / 365
    )
    model = tk.Regressor().fit(frame[:800], (truth + 0.3 * rng.normal(size=900))[:800])
    assert error(model, frame[800:], truth[800:]) < 0.05


def test_a_category_of_many_levels():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 300, 1500), rng.normal(size=300)
    frame = pd.DataFrame({"shop": pd.Categorical(codes), "x": rng.normal(size=1500)})
    model = tk.Regressor().fit(frame, effects[codes] + frame.x + 0.5 * rng.normal(size=1500))
    assert error(model, frame, effects[codes] + frame.x) < 0.08


def test_wide_and_sparse_tables():
    x, y = linear_data(160, 400, noise=0.3)
    for form in np.asarray, sparse.csr_array:
        model = tk.Regressor().fit(form(x[:80]), y[:80])
        assert error(model, form(x[80:]), y[80:]) < 0.3
        assert next(iter(model.importance_)) == "x0"


@pytest.mark.parametrize("classes", [False, True])
def test_a_leak_is_named(classes):
    x, y = friedman(200)
    x, y = x[np.argsort(y)], np.sort(y)
    frame = pd.DataFrame(x[:, :5]).add_prefix("c").assign(flag=x[:, 5] > 0.9)
    model, target = (tk.Classifier(["ridge"]), y > 14) if classes else (tk.Regressor(["ridge"]), y)
    assert "leak" not in str(model.fit(frame, target).summary())
    frame["later"] = np.where(target, "paid", "open") if classes else np.exp(y / 3)
    assert "'later' alone nearly determines" in str(model.fit(frame, target).summary())


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(22_000, 4))
    y = rng.random(len(x)) < expit(2 * x[:, 0] * x[:, 1] + x[:, 2])
    chance = tk.Classifier().fit(x[:2000], y[:2000]).predict_proba(x[2000:])[:, 1]
    for part in np.array_split(np.argsort(chance), 5):
        assert_allclose(chance[part].mean(), y[2000:][part].mean(), atol=0.06)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_shares_and_calibration_minimize_their_objectives(classes):
    rng, loss = np.random.default_rng(0), loss_named(None, classes)
    truth = rng.normal(size=(300, 3) if classes == 3 else 300)
    noisy = truth + rng.gumbel(size=truth.shape)
    y = 1.0 * (noisy.argmax(axis=1) if classes == 3 else noisy > 0.5 if classes else noisy)
    sample = Sample(np.zeros((300, 1)), y, np.ones(300), Layout(1), loss)
    links = np.stack(
        [truth + spread * rng.normal(size=truth.shape) for spread in (0.4, 0.6)], axis=1
    )
    constant = loss.constant(y, sample.weights)
    unit = 1 if classes else loss.deviance(y[:, None], links).mean(axis=0).min()

    def objective(shares, noise=0):
        link = constant + np.tensordot(links - constant, shares, (1, 0))
        return (
            loss.deviance(y, link).sum() / unit * (1 - noise * min(shares[1], 1) ** 2)
            + 10 * shares @ shares
            + 100 * (shares.sum() - 1) ** 2
        )

    assert_allclose(blend_shares(sample, links), minimize(objective, [0.5, 0.5]).x, atol=1e-5)
    # Half of what the second member's noise costs is credited to it.
    own = loss.deviance(y, links[:, 1]).mean()
    excess = [0, (own - loss.deviance(y, truth).mean()) / 2]
    # The credit is not in Newton's hessian, so the last step leaves more.
    credited = minimize(objective, [0.5, 0.5], args=(excess[1] / own,)).x
    assert_allclose(blend_shares(sample, links, excess), credited, atol=1e-4)
    if classes:
        slopes = loss.derivatives(y, calibrate(sample, truth).apply(truth))[0]
        assert np.abs([np.mean(slopes * truth), *np.atleast_1d(slopes.mean(axis=0))]).max() < 1e-3


def test_a_table_pasted_twice_is_the_table():
    x, y = friedman(80)
    twice = tk.Regressor().fit(np.tile(x, (2, 1)), np.tile(y, 2))
    assert_allclose(twice.predict(x + 0.1), tk.Regressor().fit(x, y).predict(x + 0.1))
    assert "leak" not in str(twice.summary())


def test_separable_classes_are_not_predicted_too_surely():
    x = np.random.default_rng(0).normal(size=(5200, 3))
    chances = tk.Classifier().fit(x[:200], x[:200, 0] > 0).predict_proba(x[200:])
    assert chances.min() > 1e-3
    assert -np.log(np.where(x[200:, 0] > 0, chances[:, 1], chances[:, 0])).mean() < 0.05
