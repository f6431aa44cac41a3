"""What the automatic model finds, what it skips, and what it can be asked for."""

import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import tikhon as tk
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
