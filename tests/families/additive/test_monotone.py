from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import tikhon as tk
from tikhon.contracts import grid, shortcuts
from tikhon.data.table import as_table
from tikhon.families.additive.family import Additive
from tikhon.fitting import Dataset, Recipe

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")
ONE = grid(alpha=1.0)
DRAWS = {
    "squared": lambda link, rng: link + 0.3 * rng.normal(size=len(link)),
    "poisson": lambda link, rng: rng.poisson(np.exp(link)),
    "gamma": lambda link, rng: rng.gamma(5, np.exp(link) / 5),
    "logistic": lambda link, rng: 2 * link + rng.logistic(size=len(link)) > 2,
}


def data(rows, loss="squared", seed=0):
    """The first column's effect has a dip, so that the constraint binds."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 2))
    return x, DRAWS[loss](2 * x[:, 0] + np.sin(9 * x[:, 0]) / 2 + np.sin(5 * x[:, 1]), rng)


def path_of(x, y, loss="squared", **arguments):
    family = Additive(loss, monotone={0: 1}, **arguments)
    return family.path(Recipe(family, loss == "logistic").prepare(Dataset(as_table(x), y)).sample)


@pytest.mark.parametrize("loss", DRAWS)
@pytest.mark.parametrize("levels", [0, 45])
def test_matches_a_general_solver(loss, levels):
    x, y = data(200, loss)
    x = pd.DataFrame(x).rename(columns=str)
    if levels:
        x["town"] = [f"t{k % levels}" for k in range(200)]
    path = path_of(x, y, loss, term_alpha=1e-3)
    problem, fit = path.problem, path.learned
    design = problem.link(np.eye(fit.coef.size)).T
    penalty, scale = fit.posterior.factors[0].penalty, np.linalg.norm(design, axis=0) + 1
    span = problem.prior.basis.spans[problem.prior.basis.terms[0]]
    steps = np.diff(problem.prior.to_basis(np.diag(1 / scale))[span], axis=0)

    def objective(scaled):
        link = (design @ (coef := scaled / scale))[None]
        gradient = 2 * (problem.derivatives(link)[0][0] @ design + penalty * coef)
        return problem.objective(coef[None], link, fit.posterior), gradient / scale

    best = minimize(
        objective,
        np.zeros(len(scale)),
        jac=True,
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda u: steps @ u, "jac": lambda u: steps},
        options={"ftol": 1e-10, "maxiter": 500},
    )
    assert fit.posterior.factors[0].held.sum() > 0.5
    assert objective(fit.coef[0] * scale)[0] == pytest.approx(best.fun, rel=1e-7)
    assert_allclose(design @ fit.coef[0], design @ (best.x / scale), atol=2e-3)


@settings(max_examples=30)
@given(
    st.integers(0, 1000),
    st.sampled_from([1, -1]),
    st.sampled_from(list(DRAWS)),
    st.sampled_from([2, 3, 6, 1000]),
    st.sampled_from([None, {0: "linear"}]),
    st.booleans(),
)
def test_holds_on_a_fine_grid_and_beyond(seed, sign, loss, values, effects, grouped):
    x, y = data(80, loss, seed)
    x[:, 0] = np.floor(x[:, 0] * values) / values
    kind = tk.AdditiveClassifier if loss == "logistic" else tk.AdditiveRegressor
    model = kind(loss=loss, monotone={0: sign}, effects=effects)
    model.fit(x, y, groups=np.arange(80) // 8 if grouped else None)
    new = np.column_stack([np.linspace(-1, 2, 3001), np.full(3001, 0.4)])
    values = model.decision_function(new) if loss == "logistic" else model.predict(new)
    assert (sign * np.diff(values) >= 0).all()


def test_leverage_and_dof_are_the_fits_derivatives():
    x, y = data(60)
    path = path_of(x, y, term_alpha=1e-3)
    fitted = path.predict(ONE, x)[:, 0]
    slopes = []
    for row in range(60):
        other = path.same_design(replace(path.sample, y=y + 1e-6 * (np.arange(60) == row)))
        slopes.append((other.predict(ONE, x)[:, 0] - fitted) / 1e-6)
    assert path.learned.posterior.factors[0].held.sum() > 0.5
    assert_allclose(path.leverage(ONE[0]), np.diagonal(slopes), atol=1e-5)
    assert_allclose(path.dof(ONE), np.trace(slopes), rtol=1e-5)
    assert_allclose(path.dof(ONE, squared=True), np.sum(np.square(slopes)), rtol=1e-5)
    assert path.shortcut(shortcuts.LeavesOneOut) is None


def test_a_term_that_goes_the_wrong_way_vanishes_and_leaves_the_others():
    x, y = data(400)
    model = tk.AdditiveRegressor(monotone={0: -1}, effects={0: "linear"}).fit(x, y)
    assert np.ptp(model.contributions(x)["x0"]) == 0
    assert model.term_dof_["x0"] == pytest.approx(0, abs=1e-6)
    assert_allclose(
        model.predict(x), tk.AdditiveRegressor().fit(x[:, 1:], y).predict(x[:, 1:]), atol=0.03
    )


def dated():
    """Four doses run side by side. The second does best, and ever more so."""
    rng, days, dose = np.random.default_rng(0), np.repeat(np.arange(150), 4), np.tile(range(4), 150)
    frame = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    y = 10 + dose + days / 30 * (1 + (dose == 1)) + (days % 7 == 0) + rng.normal(size=600) / 3
    return frame.assign(dose=dose), y


def test_holds_for_a_covariate_in_later_rows():
    model = tk.AdditiveRegressor(monotone={"dose": 1}).fit(*dated())
    later = pd.DataFrame({"day": pd.Timestamp("2020-06-10"), "dose": np.arange(-8, 40) / 8})
    assert model.fitted_.forecast.model
    assert (np.diff(model.predict(later)) >= 0).all()


@pytest.mark.parametrize("timed", [False, True])
def test_holds_for_the_date_itself(timed):
    frame, y = dated()
    model = tk.AdditiveRegressor(monotone={"day": 1})
    model.fit(frame, y, time=frame.day if timed else None)
    days = pd.DataFrame({"day": pd.date_range("2019-10-01", "2021-01-01", freq="6h"), "dose": 1})
    assert (np.diff(model.predict(days)) >= 0).all()
    assert model.forward_risk_ > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"monotone": 1}, "must be a dict"),
        ({"monotone": {"a": 2}}, "must be 1"),
        ({"monotone": {"c": 1}}, "not among the columns"),
        ({"monotone": {"town": 1}}, "no order"),
        ({"monotone": {"a": 1}, "effects": {"a": "periodic"}}, "periodic"),
        ({"monotone": {"a": 1}, "effects": {("b", "a"): "smooth"}}, "joint effect"),
        ({"monotone": {"a": 1}, "effects": {("town", "a"): "smooth"}}, "joint effect"),
    ],
)
def test_refusals(arguments, message):
    x, y = data(60)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "town": ["p", "q", "r"] * 20})
    with pytest.raises(tk.InputError, match=message):
        tk.AdditiveRegressor(**arguments).fit(frame, y)


def test_many_classes_are_refused():
    with pytest.raises(tk.InputError, match="3 classes"):
        tk.AdditiveClassifier(monotone={0: 1}).fit(data(60)[0], np.arange(60) % 3)


@pytest.mark.parametrize(
    "options", [["additive"], ["additive", "--stream"], ["spline", "--features", "dose"]]
)
def test_command_line(options, tmp_path, monkeypatch):
    monkeypatch.setattr("tikhon.report.page.render", lambda *facts: "")
    (x, y), file = data(1500), tmp_path / "rows.csv"
    pd.DataFrame({"dose": x[:, 0], "b": x[:, 1], "y": -y}).to_csv(file, index=False)
    fit = "fit", file, "--target", "y", "--out", tmp_path / "model", "--monotone"
    outcome = tikhon(*fit, "dose=-1", "--model", *options)
    assert outcome.status == 0, outcome.err
    new = pd.DataFrame({"dose": np.linspace(-1, 2, 500), "b": 0.5})
    assert (np.diff(tk.load(tmp_path / "model" / "model.tikhon").predict(new)) <= 0).all()
    assert "COL=1" in refusal(*fit, "dose", "--model", *options)
    assert "additive or spline" in refusal(*fit, "dose=1", "--model", "local")
