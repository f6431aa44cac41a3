"""Coefficients, contrasts and tests: against R, against plain refits, and through files."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import tikhon as tk
from tikhon.summary import Summary

pytestmark = pytest.mark.filterwarnings("ignore::tikhon.DataWarning")


def from_r(name):
    """A case of inference.json, with its factors as Categoricals."""
    reference.path("")
    case = json.loads((reference.FOLDER / "expected/inference.json").read_text())["cases"][name]
    rows = reference.table(case["data"])
    columns = list(dict.fromkeys(term.partition("=")[0] for term in case["predictors"]))
    rows = rows.dropna(subset=columns)
    x = rows[columns].astype({k: pd.CategoricalDtype(v) for k, v in case["categorical"].items()})
    return case, x, rows[case["response"]], rows


def assert_as_r(table, case, ours, theirs):
    found = table.to_frame().set_index("term").loc[["(intercept)", *case["predictors"]], ours]
    first = case["intercept" if theirs == "coef" else f"intercept_{theirs}"]
    assert_allclose(found, [first, *case[theirs]], rtol=1e-6)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("name", ["birthwt_logistic_factor", "pbc_logistic_factor"])
def test_a_logistic_factor_is_as_in_r_whatever_the_ridge(name, alpha):
    case, x, y, _ = from_r(name)
    table = tk.LinearClassifier(alpha).fit(x, y).coefficients()
    for pair in ("estimate", "coef"), ("se", "se"), ("p_value", "p_value"):
        assert_as_r(table, case, *pair)
    assert (table.errors, table.tests["term"]) == ("model", [case["factor"]])
    found = [table.tests[key][0] for key in ("statistic", "dof", "p_value")]
    assert_allclose(found, [case["wald_chi2"], case["wald_df"], case["wald_p_value"]], rtol=1e-6)


@pytest.mark.parametrize("name", ["ships_quasi_poisson", "insurance_quasi_poisson"])
def test_rates_and_their_dispersion_are_as_in_r(name):
    case, x, y, rows = from_r(name)
    model = tk.LinearRegressor(0, loss="poisson").fit(
        x, y, offset=np.log(rows[case["offset_log_of"]])
    )
    assert_as_r(model.coefficients(errors="model"), case, "estimate", "coef")
    assert_as_r(model.coefficients(errors="model"), case, "se", "se")
    assert model.dispersion_ == pytest.approx(case["dispersion"], rel=1e-5)
    assert model.coefficients().errors == ("robust" if case["dispersion"] > 1 else "model")
    assert "rate ratio" in str(model.summary()) and "dispersion" in str(model.summary())


@pytest.mark.parametrize("name", ["chickweight_cluster", "bacteria_cluster"])
def test_clustered_errors_are_as_in_r(name):
    case, x, y, rows = from_r(name)
    kind = tk.LinearClassifier if case["family"] == "binomial" else tk.LinearRegressor
    model = kind(0).fit(x, y, groups=rows[case["groups"]])
    assert_as_r(model.coefficients(), case, "estimate", "coef")
    assert_as_r(model.coefficients(), case, "se", "se_one_step")
    assert_as_r(model.coefficients(errors="model"), case, "se", "se")
    assert "50 groups" in str(model.coefficients())


@pytest.mark.parametrize("name", ["birthwt_gam_treatment", "saheart_gam_treatment"])
def test_an_additive_treatment_effect_is_near_mgcvs(name):
    case, x, y, _ = from_r(name)
    table = tk.AdditiveRegressor().fit(x, y).coefficients(errors="model").to_frame()
    row = table[table.column == case["treatment"]].iloc[-1]
    assert row.estimate == pytest.approx(case["estimate"], abs=0.15 * case["se"])
    assert row.se == pytest.approx(case["se"], rel=0.03)


def trial(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "age": rng.normal(size=rows),
            "treated": rng.integers(0, 2, rows),
            "dose": pd.Categorical(
                rng.choice(["low", "mid", "high"], rows), ["low", "mid", "high"]
            ),
        }
    )
    link = 0.5 * x.age + 0.4 * x.treated + 0.6 * (x.dose == "high")
    return x, link.to_numpy(), rng


def dummies(x):
    return np.column_stack([np.ones(len(x)), x.age, x.treated, x.dose == "mid", x.dose == "high"])


def estimated(table):
    return table.to_frame().query("level != 'low'")


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1, 3, 20]), st.booleans())
def test_the_jackknife_of_least_squares_is_that_of_plain_refits(seed, size, weighted):
    x, link, rng = trial(100, seed)
    y, z, groups = rng.normal(link), dummies(x), rng.permutation(100) // size
    weights = rng.lognormal(size=100) if weighted else np.ones(100)

    def fit(rows):
        roots = np.sqrt(weights[rows])
        return np.linalg.lstsq(z[rows] * roots[:, None], y[rows] * roots)[0]

    steps = np.array([fit(groups != k) - fit(groups >= 0) for k in np.unique(groups)])
    model = tk.LinearRegressor(1.0).fit(x, y, weights, groups=groups if size > 1 else None)
    table = estimated(model.coefficients(errors="robust"))
    assert_allclose(table.estimate, fit(groups >= 0), rtol=1e-8)
    assert_allclose(table.se, np.linalg.norm(steps, axis=0), rtol=1e-8)


def test_many_classes_have_the_errors_of_their_likelihood():
    from scipy.special import softmax

    x, link, rng = trial(300)
    y = np.argmax(np.outer(link, [0, 1, -1]) + rng.gumbel(size=(300, 3)), axis=1)
    table = estimated(tk.LinearClassifier(0.1).fit(x, np.array(list("abc"))[y]).coefficients())
    assert list(table["class"]) == ["b"] * 5 + ["c"] * 5
    z = dummies(x)
    chances = softmax(np.insert(z @ table.estimate.to_numpy().reshape(2, 5).T, 0, 0, 1), axis=1)
    assert_allclose(z.T @ (np.eye(3)[y] - chances), 0, atol=1e-6)
    each = (
        np.kron(np.diag(p) - np.outer(p, p), np.outer(r, r))
        for p, r in zip(chances[:, 1:], z, strict=True)
    )
    assert_allclose(table.se, np.sqrt(np.linalg.inv(sum(each)).diagonal()), rtol=1e-6)


@pytest.mark.parametrize("loss", ["gamma", "tweedie", "negative-binomial", "binomial", "cox"])
def test_a_ridge_has_the_errors_of_the_unpenalized_fit(loss):
    x, link, rng = trial()
    y, roles = rng.negative_binomial(3, 3 / (3 + np.exp(link))) + (loss == "gamma"), {}
    if loss == "binomial":
        y, roles = rng.binomial(5, 1 / (1 + np.exp(-link))), {"trials": 5}
    if loss == "cox":
        y, roles = rng.exponential(np.exp(-link)), {"event": rng.random(150) < 0.8}
    loss = tk.losses.NegativeBinomial(3) if loss == "negative-binomial" else loss
    plain = tk.LinearRegressor(0, loss=loss).fit(dummies(x)[:, 1:], y, **roles)
    model = tk.LinearRegressor(0.3, loss=loss).fit(x, y, **roles)
    table = estimated(model.coefficients(errors="model"))[-4:]
    assert_allclose(table.estimate, plain.coef_, rtol=1e-4)
    assert_allclose(table.se, plain.coef_se_, rtol=1e-4)
    assert_allclose(table.ratio_upper, np.exp(table.upper))
    assert 0 < model.dispersion_ < 3


def test_references_and_contrasts():
    x, link, rng = trial()
    model = tk.LinearRegressor().fit(x, rng.normal(link))
    table = model.coefficients(0.9, {"dose": "mid"}, "model").to_frame().set_index("term")
    assert list(table.level[-3:]) == ["low", "mid", "high"] and pd.isna(table.column.iloc[0])
    assert table.estimate["dose=mid"] == 0 and np.isnan(table.se["dose=mid"])
    high, mid = ({"age": 1, "treated": 0, "dose": dose} for dose in ("high", "mid"))
    row = model.contrast(high, mid, 0.9, "model").to_frame().iloc[0]
    keys = ["estimate", "se", "lower", "upper", "p_value"]
    assert_allclose(row[keys].astype(float), table.loc["dose=high", keys].astype(float))
    assert row.upper - row.estimate == pytest.approx(stats.t.ppf(0.95, 145) * row.se)
    assert row.shrunken == pytest.approx((model.predict(high) - model.predict(mid)).item())
    assert len(model.contrast(x[:7], mid).to_frame()) == 7
    assert model.contrast(mid | {"dose": "new"}, mid).to_frame().se.isna().all()
    for call, message in [
        (lambda: model.coefficients(95), "between 0 and 1"),
        (lambda: model.coefficients(errors="HC3"), "no kind of errors"),
        (lambda: model.coefficients(reference={"dose": "hihg"}), "no level 'hihg'.*high"),
        (lambda: model.coefficients(reference={"age": 1}), "no category"),
        (lambda: model.contrast(x[:2], x[:3]), "as many of each"),
    ]:
        with pytest.raises(tk.InputError, match=message):
            call()


@pytest.mark.parametrize("rows", [500, 110_000])
def test_counts_are_the_expanded_table(rows):
    x, link, rng = trial(rows)
    x = x.assign(age=np.sign(x.age), y=rng.logistic(link) > 0)
    cells = x.value_counts().reset_index()
    counted = tk.LinearClassifier(0).fit(cells.iloc[:, :3], cells.y, counts=cells["count"])
    expanded = tk.LinearClassifier(0, risk=0.2).fit(x.iloc[:, :3], x.y)
    for errors in "model", "robust":
        ours, plain = (estimated(one.coefficients(errors=errors)) for one in (counted, expanded))
        assert_allclose(ours[["estimate", "se", "lower"]], plain[["estimate", "se", "lower"]], 1e-6)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (tk.LinearRegressor(0.05, penalty="lasso"), "after selection"),
        (tk.SubsetRegressor(), "after selection"),
        (tk.LinearRegressor(0, bounds={"age": (None, 0)}), "at its bound"),
        (tk.LinearClassifier(0.1, loss="hinge"), "no likelihood"),
    ],
)
def test_where_no_interval_is_valid_the_table_says_why(model, reason):
    x, link, rng = trial()
    y = rng.normal(link)
    table = model.fit(x, y > 0.5 if hasattr(model, "decision_function") else y).coefficients()
    assert reason in str(table) and table.errors is None
    assert table.to_frame().se.isna().all() and table.to_frame().estimate[1] == model.coef_[0]


def test_only_what_the_rows_leave_open_has_no_estimate():
    x, link, rng = trial()
    y = (rng.logistic(link) > 0) & (x.dose != "low")
    table = tk.LinearClassifier().fit(x.assign(twin=2 * x.age), y).coefficients()
    frame = table.to_frame().set_index("term")
    assert list(frame.index[frame.estimate.isna()]) == ["age", "dose=low", "twin"]
    assert "'dose=low': that is separation" in str(table) and table.references == {"dose": "mid"}
    others = tk.LinearClassifier(0).fit(x[x.dose != "low"], y[x.dose != "low"])
    assert frame.se["treated"] == pytest.approx(others.coef_se_[1], rel=1e-4)
    wide = tk.LinearRegressor().fit(rng.normal(size=(20, 30)), link[:20])
    assert "20 rows can't determine" in str(wide.coefficients())


def test_one_treated_group_has_no_robust_error():
    x, link, rng = trial()
    groups = np.arange(150) % 10
    model = tk.LinearRegressor(0).fit(
        x.assign(treated=groups == 0), rng.normal(link), groups=groups
    )
    assert "No robust error for 'treated'" in str(model.coefficients())


@pytest.mark.parametrize("kind", [tk.LinearRegressor, tk.AdditiveRegressor])
def test_a_file_and_a_pickle_give_the_same_tables(kind, tmp_path):
    x, link, rng = trial()
    model = kind(loss="poisson").fit(x, rng.poisson(np.exp(link)), groups=np.arange(150) // 5)
    tk.save(model, tmp_path / "model.tikhon")
    for twin in tk.load(tmp_path / "model.tikhon"), pickle.loads(pickle.dumps(model)):
        for errors in "model", "auto":
            given = {"reference": {"dose": "high"}, "errors": errors}
            assert str(twin.coefficients(**given)) == str(model.coefficients(**given))
        assert str(twin.contrast(x[:3], x[3:6])) == str(model.contrast(x[:3], x[3:6]))
        assert twin.dispersion_ == model.dispersion_


def test_a_fit_does_no_inference_and_keeps_its_own_rows(monkeypatch):
    from tikhon.inference import unshrinking

    x, _, rng = trial()
    small, large = dummies(x)[:, 1:].copy(), rng.normal(size=(3000, 100))
    with monkeypatch.context() as patch:
        patch.setattr(unshrinking, "infer", None)
        models = [
            tk.LinearRegressor(0).fit(one, rng.normal(size=len(one))) for one in (small, large)
        ]
        copy.deepcopy(models[1].fitted_.inference)
    small *= 2
    large *= 2
    assert_allclose(models[0].coefficients().to_frame().estimate[1:], models[0].coef_)
    assert "X was changed in place" in str(models[1].coefficients())


def test_a_summary_names_the_class_and_references_and_is_short():
    x, link, rng = trial()
    x = x.assign(age=x.age.mask(x.index < 9), treated=x.treated.mask(x.index > 140))
    summary = (
        tk.AdditiveClassifier().fit(x, np.where(rng.logistic(link) > 0, "yes", "no")).summary()
    )
    assert summary.facts["modelled class"] == "'yes' against 'no'"
    assert summary.facts["reference levels"] == "dose=low"
    assert "Missing values: 9 in 'age', 9 in 'treated'." in summary.notes
    assert summary.to_frame("Terms").set_index("term")["p value"][["age", "dose"]].notna().all()
    assert len(str(summary).splitlines()) < 40
    kernel = tk.KernelRegressor().fit(x, 1000 * link)
    assert "Candidates" not in kernel.summary().tables
    assert kernel.summary().facts["RMSE at the choice (optimistic)"] == np.sqrt(kernel.risk_)


def test_the_command_line_writes_the_unpenalized_fit_with_its_intervals(tmp_path):
    from commandline import tikhon

    x, link, rng = trial()
    x = x.astype({"dose": str})
    x.assign(y=(y := rng.poisson(np.exp(link)))).to_csv(tmp_path / "trial.csv", index=False)
    options = "--target", "y", "--model", "linear", "--loss", "poisson", "--out", tmp_path
    assert "nothing was chosen" in tikhon("fit", tmp_path / "trial.csv", *options).out
    written = pd.read_csv(tmp_path / "coefficients.csv").set_index("term")
    table = tk.LinearRegressor(0, loss="poisson").fit(x, y).coefficients()
    keys, expected = ["estimate", "se", "p_value", "ratio_upper"], table.to_frame()
    assert_allclose(written.loc[expected.term, keys], expected[keys], rtol=1e-6)
    assert written.reference["dose=mid"] == table.references["dose"]


def test_a_streamed_fit_has_the_estimates_of_all_its_rows():
    import dask.array as da

    rng = np.random.default_rng(0)
    x = rng.normal(size=(120_000, 2))
    y = rng.normal(x @ [0.003, 0])
    model = tk.LinearRegressor(1.0).fit(da.from_array(x, (40_000, 2)), da.from_array(y, 40_000))
    plain = tk.LinearRegressor(0).fit(x, y)
    for errors in "model", "robust":
        table = model.coefficients(errors=errors).to_frame()[1:]
        assert_allclose(table.estimate, plain.coef_, rtol=1e-6)
        assert_allclose(table.se, plain.coef_se_, rtol=0.05)


def rare_levels(loss):
    rng = np.random.default_rng(0)
    codes = np.zeros(160_000, int)
    codes[rng.choice(len(codes), 2048, replace=False)] = [*np.repeat(range(2, 14), 4), *[1] * 2000]
    x = pd.DataFrame({"g": pd.Categorical(codes), "x": rng.normal(size=len(codes))})
    link = 1 + 0.2 * x.x + 2 * (codes > 0)
    return x, pd.Series(rng.normal(link) if loss == "squared" else rng.poisson(np.exp(link)))


def streamed(*frames):
    import dask.dataframe as dd

    return (dd.from_pandas(one, npartitions=2) for one in frames)


@pytest.mark.parametrize(("loss", "alpha"), [("squared", 0.1), ("poisson", 0)])
def test_a_streamed_fit_knows_the_levels_that_were_hardly_drawn(loss, alpha):
    x, y = rare_levels(loss)
    model = tk.LinearRegressor(alpha, loss=loss).fit(*streamed(x, y))
    plain = tk.LinearRegressor(0, loss=loss).fit(x, y)
    found, expected = (one.coefficients(errors="model").to_frame() for one in (model, plain))
    assert_allclose(found.estimate, expected.estimate, atol=2e-3)
    assert_allclose(found.se, expected.se, rtol=0.02)
    assert model.coefficients().errors == "model"
    robust = model.coefficients(errors="robust")
    errors, common = robust.to_frame().se, found.term.isin(["(intercept)", "g=1", "x"])
    assert_allclose(errors[common], expected.se[common], rtol=0.1)
    assert errors[~common].isna().all()
    assert "too few of its rows were drawn" in robust.notes[-1]


def test_numbers_near_one_and_large_ones_keep_their_digits():
    columns = {
        "p value": [0.002],
        "odds ratio": [1.0000021],
        "lower 95%": [0.99999987],
        "total": [1.721e9],
    }
    shown = repr(Summary("", {}, {"table": columns})).split()
    assert shown[-3:] == ["1.0000021", "0.99999987", "1,721,000,000"]


def test_the_note_on_hazard_ratios_names_every_reference():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {"arm": rng.choice(["drug", "placebo"], 90), "stage": rng.choice([*"abc"], 90)}
    )
    model = tk.LinearRegressor(0, loss="cox").fit(x, rng.exponential(size=90), event=np.ones(90))
    levels = ", ".join(map("=".join, model.coefficients().references.items()))
    assert f"Hazard ratios of levels are against {levels}." in model.summary().notes
