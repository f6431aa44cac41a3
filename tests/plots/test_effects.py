"""Effect plots against plain means of predictions."""

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import sparse

import tikhon as tk
from tikhon.data.table import as_table
from tikhon.inference.partial_dependence import averaged_rows, partial_dependence

GRADES = ["low", "middle", "high"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def loans(rows=500):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"debt": rng.gamma(2, size=rows), "age": rng.uniform(20, 70, rows)})
    x = x.assign(prior=1 * (rng.random(rows) < 0.2), idle=rng.normal(size=rows))
    x["grade"] = pd.Categorical.from_codes(rng.integers(3, size=rows), GRADES, ordered=True)
    link = 2 * x.debt - x.age / 15 + 1.5 * x.prior + 2 * (x.grade == "middle") - 5
    x.loc[::9, "age"] = np.nan
    return x, np.where(link + rng.logistic(size=rows) > 0, "bad", "good"), link


X, Y, LINK = loans()


def panels(model, *rows, **options):
    return {ax.get_title(loc="left"): ax for ax in model.plot(*rows, **options).axes}


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(("rows", "tolerance"), [((X,), 0.01), ((), 0.03)])
def test_chances_are_the_events_and_averaged_over_rows(rows, tolerance, tmp_path):
    tk.save(tk.LinearClassifier(1e-3).fit(X, Y), tmp_path / "model")
    model = tk.load(tmp_path / "model")
    axes = panels(model, *rows)

    def means(name, values):
        return [model.predict_proba(X.assign(**{name: value}))[:, 0].mean() for value in values]

    ages, chances = axes["age"].lines[0].get_data()
    assert_allclose(chances, means("age", ages), atol=tolerance)
    assert_allclose(axes["prior"].lines[0].get_xdata(), means("prior", [0, 1]), atol=tolerance)
    assert_allclose(axes["grade"].lines[0].get_xdata(), means("grade", GRADES), atol=tolerance)
    assert axes["age"].get_ylabel() == "chance of y = bad"


@pytest.mark.parametrize("model", [tk.LinearClassifier(1e-3), tk.AdditiveClassifier()])
def test_levels_points_and_rugs(model):
    axes = panels(model.fit(X, Y), X)
    assert ticks(axes["grade"]) == GRADES
    assert ticks(axes["prior"]) == ["0 (false)", "1 (true)"]
    assert axes["prior"].texts[-1].get_text() == f"{X.prior.mean():.0%}"
    curve, rug = axes["age"].lines[:2]
    assert np.isin(rug.get_xdata(), X.age).all()
    assert curve.get_ydata()[0] > curve.get_ydata()[-1]


@pytest.mark.parametrize("kind", [tk.LinearRegressor, tk.AdditiveRegressor])
def test_kept_and_chosen_columns_are_drawn_however_weak(kind):
    noise = np.random.default_rng(1).normal(size=500)
    y = 100 * (X.debt + 3 * X.prior) + noise
    model = kind(keep=["idle"]).fit(X, y)
    assert {"idle", "age"} & set(panels(model)) == {"idle"}
    assert {"idle", "age", "grade"} <= set(panels(model, columns=["age", 4]))
    with pytest.raises(tk.InputError, match="columns names 'agee'"):
        model.plot(columns="agee")


def test_a_chosen_column_is_drawn_from_a_surface_or_a_wide_table():
    model = tk.AdditiveRegressor(effects={("debt", "idle"): "smooth"}).fit(X, LINK)
    assert "idle" in panels(model, X, columns="idle")
    x = sparse.random_array((60, 2500), density=0.1, rng=0, format="csr")
    model = tk.LinearRegressor(1.0).fit(x, x[:, :30].sum(axis=1))
    for rows in (x,), ():
        along, means = panels(model, *rows, columns=7)["x7"].lines[0].get_data()
        assert_allclose(np.diff(means), np.diff(along) * model.coef_[7], atol=1e-12)


def test_a_time_of_day_is_drawn_whole():
    hours = np.arange(500) % 24
    x = X[["idle"]].assign(at=[f"{hour:02}:{k % 60:02}" for k, hour in enumerate(hours)])
    axes = panels(tk.AdditiveRegressor().fit(x, 3 * np.sin(hours * np.pi / 12) + X.debt), x)
    along, means = axes["at"].lines[0].get_data()
    assert "sin(at)" not in axes
    assert along[means.argmax()] == pytest.approx(6.5, abs=1.5)


def test_a_linear_models_band_is_that_of_its_mean_row():
    x = X[["debt", "idle", "prior"]].to_numpy()[:60]
    model, grid = tk.LinearRegressor(0.1).fit(x, LINK[:60]), np.array([0.0, 2, 5])
    rows = np.column_stack([grid, np.tile(x[:, 1:].mean(axis=0), (3, 1))])
    band = partial_dependence(model.fitted_, x, 0, grid).band
    assert_allclose(band, model.predict_interval(rows, kind="confidence"))


def test_a_kernels_variance_of_a_mean_is_the_posteriors():
    rng = np.random.default_rng(0)
    x, new, weights = rng.normal(size=(40, 2)), rng.normal(size=(5, 2)), rng.dirichlet(np.ones(5))
    model = tk.KernelRegressor(0.01, width=1.0).fit(x, np.sin(x).sum(axis=1)).fitted_.model
    gram = model.expansion.matrix(x)
    across = model.expansion.matrix(new)
    own = np.exp(
        np.log(gram[0, 1]) / np.sum((x[0] - x[1]) ** 2) * ((new[:, None] - new) ** 2).sum(2)
    )
    # A huge prior variance stands for the free intercept.
    gram, across, own = gram + 1e6, across + 1e6, own + 1e6
    covariance = own - across @ np.linalg.solve(gram + 0.01 * 40 * np.eye(40), across.T)
    scale = model.variance(new) / np.diag(covariance)
    assert_allclose(scale, scale[0], 1e-3)
    found = model.variance_of_means(new[None], weights[None])
    assert_allclose(found, scale[0] * weights @ covariance @ weights, 1e-3)


def test_the_report_draws_kept_and_chosen_columns(tmp_path):
    y = np.where(X.debt + np.random.default_rng(1).normal(size=500) > 4, "bad", "good")
    wide = X.assign(**{f"echo{k}": X.debt + np.roll(X.idle, k + 1) for k in range(5)}, loan=y)
    wide.to_csv(tmp_path / "loans.csv", index=False)
    fit = "fit", tmp_path / "loans.csv", "--target", "loan", "--model", "lasso", "--out", tmp_path
    assert tikhon(*fit, "--keep", "idle", "--plot", "AGE,prior").status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    for label in "idle", "age", "1 (true)", "chance of loan = bad":
        assert f">{label}</text>" in page
    assert "not a predictor" in refusal(*fit, "--plot", "age", "--drop", "age")


def test_a_dates_curve_is_a_mean_over_the_week():
    days = pd.date_range("2024-01-01", periods=56).repeat(2)
    x = pd.DataFrame({"day": days, "idle": X.idle[:112]})
    y = 10.0 * (days.day_of_week > 4) + 0.1 * np.random.default_rng(0).normal(size=112)
    fitted = tk.AdditiveRegressor().fit(x, y).fitted_
    rows = fitted.encoder.encode(as_table(x))
    means = partial_dependence(fitted, rows, 0, np.linspace(*rows[[0, -1], 0], 30)).means
    assert_allclose(means, np.mean(y), atol=0.4)


def test_rows_are_averaged_by_their_weights():
    x, weights = np.arange(4.0)[:, None], np.array([1.0, 0, 3, 96])
    assert averaged_rows(x, weights).mean() == pytest.approx(weights @ x[:, 0] / 100, abs=0.01)


def test_an_additive_model_s_terms_are_drawn_as_the_event_s_chance():
    x = X.fillna(45)
    model = tk.AdditiveClassifier().fit(x, Y)
    axes = panels(model, x)
    for name, values in ("grade", GRADES), ("prior", [0, 1]):
        means = [model.predict_proba(x.assign(**{name: one}))[:, 0].mean() for one in values]
        assert_allclose(axes[name].lines[0].get_xdata(), means, atol=1e-6)
        lower, upper = np.array(axes[name].collections[0].get_segments())[..., 0].T
        assert ((lower > 0) & (lower < means) & (means < upper)).all()
    assert axes["debt"].get_ylabel() == "chance of y = bad"


def test_an_additive_rate_is_drawn_by_named_weekdays():
    x = pd.DataFrame({"day": pd.date_range("2024", periods=140), "idle": X.idle[:140]})
    y = np.random.default_rng(0).poisson(np.where(x.day.dt.day_of_week == 5, 60, 20))
    week = panels(tk.AdditiveRegressor(loss="poisson").fit(x, y), x)["day weekly cycle"]
    assert week.get_xticklabels()[5].get_text() == "Sat"
    assert_allclose(np.interp([2, 5], *week.lines[0].get_data()), [20, 60], rtol=0.1)


@pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
def test_a_missing_cell_has_its_own_line():
    model = tk.LinearClassifier(1e-3).fit(X, np.where(X.age.isna() | (LINK > 3), "bad", "good"))
    line = panels(model, X)["age"].lines[-1]
    assert line.get_label() == "if missing"
    assert_allclose(line.get_ydata(), model.predict_proba(X.assign(age=np.nan))[:, 0].mean())


def test_a_column_that_matters_by_being_missing_is_drawn_before_weaker_ones():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(300, 7)), columns=list("abcdefg"))
    x.loc[::2, "g"] = np.nan
    y = 0.5 * x.iloc[:, :6].sum(axis=1) + 1.5 * x.g.isna() + rng.normal(0, 0.1, 300)
    assert "g missing" in panels(tk.AdditiveRegressor().fit(x, y), x)
