"""Cox models, against R and against the partial likelihood written out plainly."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import reference
from commandline import refusal, tikhon
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize

import tikhon as tk
from tikhon.data.survival import concordance, risk_sets, survival_target
from tikhon.data.table import as_table
from tikhon.fitting import Dataset


def cohort(rows=200, columns=4, seed=0, ties=True):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    waits = rng.exponential(size=rows) * np.exp(x[:, 1] / 2 - x[:, 0])
    ends = rng.exponential(2, rows)
    duration = np.minimum(waits, ends)
    return x, np.ceil(duration * 10) if ties else duration, waits < ends


def follow_ups(rows, seed):
    rng = np.random.default_rng(seed)
    duration = rng.integers(1, 8, rows) * 1.0
    entry = np.where(rng.random(rows) < 0.5, 0, duration - rng.integers(1, 4, rows))
    return survival_target(duration, rng.random(rows) < 0.7, entry, rng.integers(0, 3, rows))


def at_risk(y, i):
    fields, time = y.dtype.names, y["duration"][i]
    entered = y["entry"] < time if "entry" in fields else True
    alike = y["strata"] == y["strata"][i] if "strata" in fields else True
    return (y["duration"] >= time) & entered & alike


def plain_loss(y, link, weights=None):
    """Efron's negative log likelihood, each risk set measured in its events' mean weight."""
    weights = np.ones(len(y)) if weights is None else weights
    hazards, total = weights * np.exp(link), 0.0
    for i in np.flatnonzero(y["event"]):
        risky = at_risk(y, i)
        tied = risky & y["event"] & (y["duration"] == y["duration"][i])
        share, each = tied[:i].sum() / tied.sum(), weights[tied].mean()
        size = hazards[risky].sum() - share * hazards[tied].sum()
        total += each * np.log(size / each) - weights[i] * link[i]
    return total


def cox(alpha=None, **arguments):
    return tk.LinearRegressor(alpha, loss="cox", **arguments)


def reference_case(name):
    expected, x, duration = reference.case("losses", name)
    rows = reference.table(expected["data"])
    rows = rows.dropna(subset=[name.partition("=")[0] for name in expected["predictors"]])
    roles = {"event": "event", "entry": "start", "strata": "strata"}
    given = {role: rows[expected[key]] for role, key in roles.items() if key in expected}
    return expected, x, duration, given


@pytest.mark.parametrize(
    "name", ["mgus2_cox", "veteran_cox", "veteran_cox_stratified", "stanford_heart_cox_start_stop"]
)
def test_unpenalized_fits_match_coxph(name):
    expected, x, duration, given = reference_case(name)
    model = cox(0).fit(x, duration, **given)
    np.testing.assert_allclose(model.coef_, expected["coef"], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(model.coef_se_, expected["se"], rtol=1e-6)
    assert model.score(x, duration, **given) == pytest.approx(expected["concordance"], rel=1e-9)
    assert -model.curve_.train[0] * len(x) / 2 == pytest.approx(expected["loglik"], rel=1e-9)
    strata = given["strata"][:3] if "strata" in given else None
    curves = model.predict_survival(x[:3], expected["times"], strata=strata)
    np.testing.assert_allclose(curves, expected["survival"], rtol=1e-6)
    assert model.dof_ == pytest.approx(x.shape[1])


@pytest.mark.parametrize("name", ["veteran_cox_lasso", "pbc_cox_lasso"])
def test_lasso_matches_glmnet(name):
    expected, x, duration, given = reference_case(name)
    path = cox(expected["lambda"], penalty="lasso").fit(x, duration, **given).coef_path_
    spread = x.std(ddof=0).to_numpy()
    np.testing.assert_allclose(path * spread, expected["coef"] * spread, atol=2e-5)
    last = cox(expected["lambda"][-2], penalty="lasso").fit(x, duration, **given)
    np.testing.assert_allclose(last.coef_ * spread, expected["coef"][-2] * spread, atol=1e-7)


def test_a_category_is_measured_from_its_first_level():
    expected = reference.case("losses", "veteran_cox")[0]
    rows = reference.table("veteran.csv")
    x = rows[["trt", "celltype", "karno", "diagtime", "age", "prior"]]
    x = x.astype({"celltype": "category"})
    table = cox(0).fit(x, rows["time"], event=rows["status"]).summary().to_frame().set_index("term")
    assert table.loc["celltype=adeno", "hazard ratio"] == 1
    squamous = table.loc["celltype=squamous"]
    assert squamous["hazard ratio"] == pytest.approx(np.exp(-expected["coef"][2]))
    assert squamous["standard error"] == pytest.approx(expected["se"][2])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 30), st.integers(0, 1000))
def test_risk_sets_agree_with_their_definitions(rows, seed):
    y, rng = follow_ups(rows, seed), np.random.default_rng(seed)
    link, weights, v = rng.normal(size=rows).round(1), rng.uniform(0.2, 2, rows), rng.random(rows)
    sets, step = risk_sets(y), 1e-5
    local, up, down = (sets.at(weights, (link + k * step * v)[None]) for k in (0, 1, -1))
    assert local.losses[0] == pytest.approx(plain_loss(y, link, weights), abs=1e-10)
    assert local.gradient[0] @ v == pytest.approx((up.losses - down.losses)[0] / 2 / step, abs=1e-7)
    curved = (up.gradient - down.gradient) / (2 * step)
    np.testing.assert_allclose(local.times_hessian(v[None]), curved, atol=1e-7)
    assert local.score_residuals(v[None]).sum() == pytest.approx(-local.gradient[0] @ v, abs=1e-10)
    kept = rng.random(rows) < 0.7
    without = sets.losses(weights * kept, link[None])[0]
    assert without == pytest.approx(plain_loss(y[kept], link[kept], weights[kept]), abs=1e-10)
    ordered = pairs = 0
    for i in np.flatnonzero(y["event"]):
        others = at_risk(y, i) & ~(y["event"] & (y["duration"] == y["duration"][i]))
        ordered += weights[i] * weights[others] @ (np.sign(link[i] - link[others]) + 1) / 2
        pairs += weights[i] * weights[others].sum()
    np.testing.assert_allclose(concordance(y, link, weights), ordered / pairs if pairs else np.nan)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "penalty", [tk.penalties.Ridge(), tk.penalties.ElasticNet(0.5), tk.penalties.Bridge(1.5)]
)
def test_penalized_fits_match_a_general_solver(penalty, form):
    y, rng = follow_ups(40, 1), np.random.default_rng(1)
    x, weights, offset = rng.normal(size=(40, 2)), rng.uniform(0.5, 2, 40), rng.normal(size=40)
    x[:, 0] -= y["duration"]

    def objective(coef):
        loss = plain_loss(y, x @ coef + offset, weights) / weights.sum()
        return loss + 0.05 * sum(map(penalty.value, coef))

    model = cox(0.05, penalty=penalty, standardize=False)
    model.fit(form(x), y, weights, offset=offset)
    best = minimize(objective, np.zeros(2), method="Nelder-Mead", tol=1e-7)
    np.testing.assert_allclose(model.coef_, best.x, atol=1e-5)


@pytest.mark.parametrize("shape", [(700, 80), (80, 700)])
@pytest.mark.parametrize("ratio", [0, 1])
def test_large_fits_are_optimal_and_their_paths_close(shape, ratio):
    x, duration, event = cohort(*shape)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    model = cox(penalty=tk.penalties.ElasticNet(ratio), risk=3).fit(x, duration, event=event)
    sets = risk_sets(survival_target(duration, event))
    gradient = sets.at(np.ones(len(x)), model.predict(x)[None]).gradient[0] @ x / len(x)
    used, slope = model.coef_ != 0, np.sign(model.coef_) if ratio else model.coef_
    np.testing.assert_allclose(-gradient[used], model.alpha_ * slope[used], atol=2e-6)
    assert (np.abs(gradient[~used]) <= model.alpha_).all()
    alpha = model.curve_.knob["alpha"][-1]
    last = cox(alpha, penalty=model.penalty, risk=0.2).fit(x, duration, event=event)
    # Only the final fit is solved exactly, so its own likelihood is the reference.
    exact = 2 * plain_loss(survival_target(duration, event), last.predict(x)) / len(x)
    assert model.curve_.train[-1] == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda **more: cox(0.03, penalty="lasso", **more),
        lambda **more: cox(0.03, penalty=tk.penalties.Bridge(0.5), **more),
        lambda **more: tk.AdditiveRegressor(1, loss="cox", **more),
    ],
)
def test_risk_is_verweij_and_van_houwelingens(make):
    x, duration, event = cohort(90, 2)
    y, folds = survival_target(duration, event, strata=np.arange(90) % 2), np.arange(90) % 3
    splits, total = [(folds != k, folds == k) for k in range(3)], 0
    for train, _ in splits:
        link = make(risk="aic" if make().alpha == 1 else 0.3).fit(x[train], y[train]).predict(x)
        total += 2 * (plain_loss(y, link) - plain_loss(y[train], link[train]))
    assert make(risk=splits).fit(x, y).risk_ == pytest.approx(total / 90, rel=1e-5)


def test_folds_are_stratified_by_event():
    x, duration, _ = cohort()
    event = np.arange(200) < 10
    sample = cox().recipe().prepare(Dataset(as_table(x), survival_target(duration, event))).sample
    assert [event[test].sum() for _, test in tk.risk.KFold(10).splits(sample)] == [1] * 10


def test_counts_are_repeated_rows_and_groups_widen_errors():
    x, duration, event = cohort(100, 2)
    y = survival_target(duration, event)
    plain, twice = cox(0).fit(x, y), np.repeat(np.arange(100), 2)
    grouped = cox(0).fit(x[twice] + 1e-3 * cohort(200, 2, 1)[0], y[twice], groups=twice)
    np.testing.assert_allclose(grouped.coef_se_, plain.coef_se_, rtol=0.25)
    levels, counts = np.sign(x), 1 + np.arange(100) % 3
    rows = np.repeat(np.arange(100), counts)
    counted, repeated = cox(0).fit(levels, y, counts=counts), cox(0).fit(levels[rows], y[rows])
    np.testing.assert_allclose(counted.coef_, repeated.coef_)
    np.testing.assert_allclose(counted.coef_se_, repeated.coef_se_)


def test_additive_model_with_free_lines_is_the_linear_one():
    x, duration, event = cohort(300, 2)
    given = {"event": event, "strata": x[:, 0] > 0, "entry": duration // 3}
    linear = cox(0).fit(x, duration, **given)
    additive = tk.AdditiveRegressor(loss="cox", effects={0: "linear", 1: "linear"}, keep=[0, 1])
    additive.fit(x, duration, **given)
    for effect, coef, se in zip(
        additive.partial_effects().values(), linear.coef_, linear.coef_se_, strict=True
    ):
        assert np.ptp(effect["effect"]) / np.ptp(effect["x"]) == pytest.approx(abs(coef), rel=1e-3)
        assert effect["se"][0] / abs(effect["effect"][0]) == pytest.approx(se / abs(coef), rel=0.01)
    curves = (one.predict_survival(x, [3, 9], given["strata"]) for one in (additive, linear))
    np.testing.assert_allclose(*curves, atol=1e-3)


def test_additive_model_finds_a_curve_and_the_groups_spread():
    rng = np.random.default_rng(0)
    x, groups = rng.uniform(-2, 2, (1000, 2)), np.arange(1000) % 50
    truth = np.sin(2 * x[:, 0])
    waits = rng.exponential(size=1000) / np.exp(truth + 0.6 * rng.normal(size=50)[groups])
    model = tk.AdditiveRegressor(loss="cox")
    model.fit(x, np.minimum(waits, 2), event=waits < 2, groups=groups)
    assert np.std(model.predict(x) - truth) < 0.15
    assert model.group_sd_ == pytest.approx(0.6, abs=0.15)


@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_without_events_is_said(level):
    x, duration, event = cohort()
    frame = pd.DataFrame({"x": x[:, 0], "arm": np.resize(list("abc"), 200)})
    with pytest.warns(tk.DataWarning, match=f"for 'arm={level}': the partial likelihood is mono"):
        model = cox(0).fit(frame, duration, event=event & (frame["arm"] != level))
    table = model.summary().to_frame().set_index("term")
    assert table["hazard ratio"].isna().tolist() == (table.index == f"arm={level}").tolist()
    assert table.loc["x", "standard error"] < 0.2


def test_a_column_that_orders_the_events_is_said():
    x, duration, event = cohort(ties=False)
    x[:, 0] = -duration
    with warnings.catch_warnings(action="ignore"):
        model = cox(0, risk=0.2).fit(x, duration, event=event)
    assert "No finite hazard ratio exists for 'x0':" in str(model.summary())


def test_a_column_that_only_tells_the_strata_is_held_at_zero():
    (x, duration, event), sites = cohort(), np.arange(200) % 3
    with pytest.warns(tk.DataWarning, match="'x4', which does not vary"):
        model = cox(0).fit(np.column_stack([x, sites]), duration, event=event, strata=sites)
    without = cox(0).fit(x, duration, event=event, strata=sites)
    np.testing.assert_allclose(model.coef_se_, [*without.coef_se_, np.nan])


def test_a_vast_hazard_that_enters_late_leaves_earlier_risk_sets_alone():
    y, link = follow_ups(30, 0), np.zeros(30)
    link[np.argmax(y["entry"])] = 60
    assert risk_sets(y).losses(np.ones(30), link[None])[0] == pytest.approx(plain_loss(y, link))


def test_a_common_last_day_is_no_sign_of_copies_or_leaks():
    rng = np.random.default_rng(0)
    enrolled = rng.integers(0, 200, 2000)
    x = np.column_stack([enrolled, rng.integers(0, 2, 2000)])
    waits = np.ceil(rng.exponential(20_000, 2000))
    duration, event = np.minimum(waits, 999 - enrolled), waits < 999 - enrolled
    model = cox(0).fit(x, duration, event=event)
    assert not model.fitted_.notes and model.fitted_.rows == 2000


def test_copies_and_leaks_are_still_found():
    x, duration, event = cohort(ties=False)
    twice = np.tile(np.arange(200), 2)
    with pytest.warns(tk.DataWarning, match="200 rows are exact copies"):
        pasted = cox(0).fit(x[twice], duration[twice], event=event[twice])
    np.testing.assert_allclose(pasted.coef_se_, cox(0).fit(x, duration, event=event).coef_se_)
    with pytest.warns(tk.DataWarning, match="'x4' alone nearly determines"):
        cox(1).fit(np.column_stack([x, duration]), duration, event=event)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.arange(-1, 199)}, "can't be negative"),
        ({"event": np.zeros(200)}, "no events"),
        ({"event": 1 + np.arange(200) % 2}, "event must be 1"),
        ({"event": None}, "which durations ended"),
        ({"entry": np.ones(200)}, "entry must be before its exit"),
        ({"strata": [1, 2]}, "strata needs one value"),
        ({"model": tk.LinearRegressor()}, 'need loss="cox"'),
        ({"model": tk.KernelRegressor(loss="cox")}, "LinearRegressor or AdditiveRegressor"),
        ({"model": cox(risk="gcv")}, "partial likelihood"),
    ],
)
def test_bad_input_is_named(change, message):
    x, duration, event = cohort()
    given = {"model": cox(), "y": duration, "event": event} | change
    with pytest.raises(tk.InputError, match=message):
        given.pop("model").fit(x, **given)


def test_assessment_of_a_true_model():
    x, duration, event = cohort(1500, ties=False)
    y = np.rec.fromarrays([event, duration], names="dead,days")
    found = tk.assess(cox(0), x, y, cv=3, horizon=0.5)
    whole = cox(0, risk=3).fit(x, y)
    assert found.beats_baseline and found.risk == pytest.approx(whole.risk_)
    assert found.metrics["concordance"] == pytest.approx(whole.score(x, y), abs=0.01)
    assert found.metrics["calibration_slope"] == pytest.approx(1, abs=0.05)
    truth = np.exp(-0.5 * np.exp(x[:, 0] - x[:, 1] / 2))
    assert np.abs(found.survival - truth).mean() < 0.03 > found.metrics["calibration_error"] / 2
    test = {"X_test": x[1000:], "y_test": duration[1000:], "test_event": event[1000:]}
    held = tk.assess(cox(0), x[:1000], y[:1000], **test).metrics["concordance"]
    assert held == pytest.approx(cox(0).fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]))
    assert tk.Tuned(cox(), {"alpha": [0.1]}, risk=2).fit(x, y).score(x, y) > 0.7
    assert not tk.assess(cox(0), x[:, 2:], y, cv=3).beats_baseline


def test_command_line(tmp_path):
    x, duration, event = cohort(120, 2)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "days": duration, "died": event})
    frame["site"], frame["start"] = np.arange(120) % 2, duration // 3
    frame.to_csv(data := tmp_path / "trial.csv", index=False)
    fit = "fit", data, "--target", "days", "--out", tmp_path
    roles = "--event", "died", "--entry", "start", "--strata", "site"
    record = json.loads(tikhon(*fit, *roles, "--json").out)
    assert record["loss"] == "cox" and record["metrics"]["concordance"] > 0.6
    page = (tmp_path / "report.html").read_text()
    assert "concordance" in page and "Calibration at time" in page and "not be drawn" not in page
    printed = tikhon("predict", tmp_path, data, "--times", "2,10").table()
    model = tk.load(tmp_path / "model.tikhon")
    curves = model.predict_survival(frame, [2, 10], strata=frame["site"])
    np.testing.assert_allclose(printed[["survival_2", "survival_10"]], curves)
    with pytest.raises(tk.InputError, match="no stratum '7'"):
        model.predict_survival(frame, 2, strata=7)
    assert "needs --event" in refusal(*fit, "--loss", "cox")
    assert "survival curve" in refusal("predict", tmp_path, data, "--interval", 0.9)
