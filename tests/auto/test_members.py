"""What the automatic model finds, what it skips, and what it can be asked for."""

import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import tikhon as tk
from tikhon.auto import comparison
from tikhon.auto.race import Race
from tikhon.auto.trials import Plan, Result
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.losses import Quantile, loss_named
from tikhon.numerics.threads import single_threaded


def table(rows, seed=0):
    """A curve, a line that a threshold switches on, and a category."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    frame["kind"] = rng.choice(list("pqr"), rows)
    truth = 0.6 * np.sin(2 * frame.a) + 0.9 * frame.b * (frame.c > 0) + 0.4 * (frame.kind == "p")
    return frame, truth.to_numpy(), rng


def error(model, x, truth):
    return np.mean((model.predict(x) - truth) ** 2)


@dataclass(eq=False)
class Known:
    """A trial whose links are given, and which notes how much of it was asked for."""

    name: str
    links: np.ndarray
    asked: float = 0.0

    def preview(self, share):
        self.asked = share
        return np.where(np.arange(len(self.links)) < share * len(self.links), self.links, np.nan)

    def finish(self):
        self.asked = 1.0
        return [Result(self.name, (), self.links, 1.0)]


def test_a_race_finishes_only_what_adds_to_the_blend():
    first, second, noise = np.random.default_rng(0).normal(size=(3, rows := 40_000))
    y = first + second + noise
    held = Sample(np.zeros((rows, 0)), y, np.ones(rows), Layout(0), loss_named(None, 0))
    sure, useless = Known("sure", first), Known("useless", first + np.roll(noise, 1))
    good, twin = Known("good", first + second), Known("twin", first + 0.99 * second)
    race = Race(held, Plan([], np.arange(rows)), Known.finish)
    race.enter([sure], [useless, twin, good])
    assert race.run() <= {"good", "twin"}
    assert useless.asked < 0.2
    assert sorted(trial.asked == 1 for trial in (good, twin)) == [False, True]


def test_a_race_looks_again_where_few_events_leave_doubt():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, rows := 40_000))
    y = 1.0 * (rng.random(rows) < expit(first + second * (np.arange(rows) >= 2000) - 6))
    held = Sample(np.zeros((rows, 0)), y, np.ones(rows), Layout(0), loss_named(None, 2))
    race = Race(held, Plan([], np.arange(rows)), Known.finish)
    race.enter([Known("sure", first - 5.5)], [Known("unlucky", first + second / 2 - 5.6)])
    assert "unlucky" in race.run()


def test_an_exact_value_that_stands_apart_gets_its_own_effect():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(0, 200, 3000), rng.normal(size=3000)])
    truth = x[:, 0] / 100 + x[:, 1] + 3 * np.isin(x[:, 0], [40, 99, 150])
    model = tk.Regressor(["additive"]).fit(x, truth + 0.5 * rng.normal(size=3000))
    assert error(model, x, truth) < 0.01
    plain = tk.Regressor(["additive"]).fit(x, x[:, 0] / 100 + rng.normal(size=3000))
    assert plain.curve_.knob.model.tolist() == ["additive"]


@pytest.mark.parametrize("grouped", [False, True])
def test_the_additive_member_finds_a_pair(grouped):
    (x, truth, rng), new = table(600), table(1000, 1)[:2]
    y, groups = truth + 0.3 * rng.normal(size=600), np.arange(600) % 40 if grouped else None
    paired = tk.Regressor(["additive"]).fit(x, y, groups=groups)
    assert error(paired, *new) < 0.4 * error(tk.AdditiveRegressor().fit(x, y), *new)


def test_a_noise_free_smooth_function_is_fitted_as_well_as_by_a_kernel_alone():
    x = np.random.default_rng(0).uniform(-1, 1, (1300, 3))
    y = np.sin(2 * x[:, 0] * x[:, 1]) + np.exp(x[:, 2] * x[:, 0])
    auto, alone = (
        error(model.fit(x[:300], y[:300]), x[300:], y[300:]) ** 0.5
        for model in (tk.Regressor(), tk.KernelRegressor())
    )
    assert auto < 1.3 * alone


@pytest.mark.parametrize("classes", [False, True])
def test_constant_columns_the_order_of_rows_and_threads_change_nothing(classes):
    x, truth, rng = table(150)
    y = truth + 0.3 * rng.normal(size=150)
    kind, y = (tk.Classifier, y > 0) if classes else (tk.Regressor, y)

    def links(rows, target, new):
        model = kind().fit(rows, target)
        return model.decision_function(new) if classes else model.predict(new)

    plain, padded = links(x, y, x), x.assign(one=1.0, word="same")[["one", *x, "word"]]
    assert_allclose(links(padded, y, padded), plain, atol=1e-9)
    assert_allclose(links(x[::-1], y[::-1], x), plain, atol=1e-3)
    with single_threaded():
        assert_allclose(links(x, y, x), plain, atol=1e-3)


def outcome(loss, link, rng):
    """A target, what else ``fit`` needs, and the right prediction as a function of the link."""
    rows, mean = len(link), np.exp(link)
    if loss == "poisson":
        exposure = rng.uniform(0.5, 6, rows)
        return rng.poisson(mean * exposure), {"offset": np.log(exposure)}, np.log
    if loss == "gamma":
        return rng.gamma(6, mean / 6), {}, np.log
    if loss == "tweedie":
        return rng.gamma(2 * rng.poisson(5 * mean), 0.1), {}, np.log
    if loss == "negative-binomial":
        return rng.poisson(rng.gamma(8, mean)), {}, lambda means: np.log(means / 8)
    if loss == "binomial":
        trials = rng.integers(5, 40, rows)
        return rng.binomial(trials, expit(link)), {"trials": trials}, lambda p: np.log(p / (1 - p))
    if loss == "cox":
        death, end = rng.exponential(np.exp(-3 * link)), rng.exponential(20, rows)
        return np.minimum(death, end), {"event": death < end}, lambda h: (h - h.mean()) / 3 + 0.13
    return link + 0.2 * rng.standard_t(1.5, rows), {}, np.asarray


@pytest.mark.parametrize(
    "loss",
    ["poisson", "gamma", "tweedie", "negative-binomial", "binomial", "huber", "quantile", "cox"],
)
def test_each_loss_gains_on_the_additive_model(loss):
    (x, link, rng), (new_x, new_link, _) = table(500), table(1000, 1)
    y, given, to_link = outcome(loss, link, rng)
    offset = {"offset": np.zeros(1000)} if "offset" in given else {}
    models = [kind(loss=loss).fit(x, y, **given) for kind in (tk.Regressor, tk.AdditiveRegressor)]
    auto, additive = (
        np.mean((to_link(m.predict(new_x, **offset)) - new_link) ** 2) for m in models
    )
    assert auto < 0.75 * additive
    # Their risks can be compared, though that of a learned loss depends on its parameter.
    assert models[0].risk_ < models[1].risk_ or loss == "negative-binomial"
    assert models[0].risk_ > 0.4 * models[1].risk_


def test_quantiles_cover_and_never_cross():
    (x, link, rng), (new_x, new_link, _) = table(400), table(4000, 1)
    model = tk.Regressor(loss=Quantile([0.1, 0.5, 0.9])).fit(x, link + rng.normal(size=400))
    quantiles = model.predict(new_x)
    assert (np.diff(quantiles) >= 0).all()
    below = (new_link + rng.normal(size=4000))[:, None] < quantiles
    assert_allclose(below.mean(axis=0), [0.1, 0.5, 0.9], atol=0.05)


@pytest.mark.parametrize("classes", [False, True])
def test_monotone_holds_everywhere(classes):
    x, truth, rng = table(400)
    y, signs = truth + 0.3 * rng.normal(size=400), {"a": -1, "b": 1}
    x.loc[::9, "b"] = np.nan
    model = (tk.Classifier if classes else tk.Regressor)(monotone=signs).fit(
        x, y > 0 if classes else y
    )
    assert "trees" in model.shares_
    link, grid = model.decision_function if classes else model.predict, np.linspace(-9, 9, 200)
    for name, sign in signs.items():
        lines = link(x.iloc[np.arange(20).repeat(200)].assign(**{name: np.tile(grid, 20)}))
        assert (sign * np.diff(lines.reshape(20, 200)) >= -1e-12).all()


def test_members_that_cannot_honour_a_demand_are_refused_by_name():
    x, y, _ = table(50)
    for arguments, cause in (
        ({"keep_rows": False}, "keeps the training rows"),
        ({"monotone": {"a": 1}}, "can't be held monotone"),
        ({"loss": "quantile"}, "does not take the quantile loss"),
    ):
        with pytest.raises(tk.InputError, match=f"The kernel model {cause}"):
            tk.Regressor(["kernel"], **arguments).fit(x, y)


def test_without_rows_a_file_has_nothing_for_each_row(tmp_path):
    x, truth, rng = table(rows := 613)
    y, found = truth + 0.1 * rng.normal(size=rows), []
    for keep_rows in True, False:
        model = tk.Regressor(["kernel"] if keep_rows else None, keep_rows=keep_rows).fit(x, y)
        tk.save(model, path := tmp_path / "model.tikhon")
        assert_array_equal(tk.load(path).predict(x), model.predict(x))
        with zipfile.ZipFile(path) as archive:
            arrays = [np.load(archive.open(n)) for n in archive.namelist() if n.endswith(".npy")]
        found.append(any(rows in array.shape for array in arrays))
        assert not any(np.isin(y, array).sum() > 2 for array in arrays if array.dtype == float)
    assert found == [True, False]
    assert sum(np.isin(x.a, array).sum() for array in arrays if array.dtype == float) < 40


@pytest.mark.parametrize("loss", ["huber", "quantile"])
@pytest.mark.parametrize("noisy_floor", [False, True])
def test_robust_losses_reach_rows_that_are_all_far_off(loss, noisy_floor):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2600, 3)), 0.3 * rng.normal(size=2600)
    step = (x[:, 0] > 0) & (x[:, 2] > 0)
    y = 100 * step + noise * (step | noisy_floor)
    model = tk.Regressor(loss=loss).fit(x[:600], y[:600])
    assert np.mean(np.abs(model.predict(x[600:]) - y[600:])) < 4
    assert model.risk_ > 0 and np.isfinite(model.dof_)


def test_a_named_kernel_is_fitted_under_any_loss():
    (x, link, rng), (new_x, new_link, _) = table(300), table(500, 1)
    model = tk.Regressor(["kernel"], loss="poisson").fit(x, rng.poisson(np.exp(link + 1)))
    assert np.corrcoef(np.log(model.predict(new_x)), new_link)[0, 1] > 0.7


def test_the_effects_of_groups_are_no_special_values_or_pairs():
    for seed in range(4):
        rng, groups = np.random.default_rng(seed), np.arange(600) // 20
        x, y = rng.normal(size=(30, 4))[groups], rng.normal(size=30)[groups] + rng.normal(size=600)
        model = tk.Regressor(["additive"]).fit(x, y, groups=groups)
        assert model.curve_.knob.model.tolist() == ["additive"]


def test_a_balanced_design_in_another_order_gives_the_same_model():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(np.indices((4, 4, 3, 2)).reshape(4, -1).T).astype(str)
    y, order = rng.random(96) < 0.2 + 0.6 * (x[0] == x[1]), rng.permutation(96)
    first, second = (
        tk.Classifier(["trees"]).fit(x.iloc[k], y.iloc[k]) for k in (slice(None), order)
    )
    assert_allclose(first.predict_proba(x), second.predict_proba(x))


def test_a_large_table_is_judged_on_some_of_its_rows(monkeypatch):
    monkeypatch.setattr(comparison, "_JUDGED_ROWS", 500)
    (x, truth, rng), (new_x, new_truth, _) = table(3000), table(2000, 1)
    model = tk.Regressor().fit(x, truth + 0.3 * rng.normal(size=3000))
    assert error(model, new_x, new_truth) < 0.015
    assert_allclose(model.risk_, 0.1, rtol=0.2)


@pytest.mark.parametrize("grouped", [False, True])
def test_a_class_that_a_fold_lacks_does_no_harm(grouped):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2400, 2))
    y = 1 * ((x[:, 0] > 0) ^ (x[:, 1] > 0) ^ (rng.random(2400) < 0.15))
    y[0] = 2
    groups = np.arange(400) // 20 if grouped else None
    model = tk.Classifier(["ridge", "trees"]).fit(x[:400], y[:400], groups=groups)
    deviance = -2 * np.log(model.predict_proba(x[400:])[np.arange(2000), y[400:]]).mean()
    assert deviance < 1.1
    assert_allclose(model.risk_, deviance, rtol=0.2)


def test_a_pair_may_include_a_missing_cell_and_follow_an_ignored_column():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"id": [f"n{k}" for k in range(400)], "a": rng.normal(size=400)})
    x["b"] = np.where(missing := rng.random(400) < 0.3, np.nan, rng.normal(size=400))
    truth = x.a * np.where(missing, -1, 1)
    model = tk.Regressor(["additive"]).fit(x, truth + 0.3 * rng.normal(size=400))
    assert error(model, x, truth) < 0.02


def test_near_copies_in_a_table_too_large_for_refits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(250, 2))
    y, x = x[:, 0] + rng.normal(size=250), np.column_stack([x.repeat(3, 0), rng.normal(size=750)])
    assert 0.8 < tk.Regressor(["ridge", "kernel"]).fit(x, y.repeat(3)).risk_ < 1.3


def test_a_line_goes_on_along_a_long_tail():
    rng = np.random.default_rng(1)
    x = np.exp(2 * rng.normal(size=(2300, 3)))
    y = x @ [1, 2, 3.0] + rng.normal(size=2300)
    assert error(tk.Regressor().fit(x[:300], y[:300]), x[300:], y[300:]) < 1.5
