"""Fits from chunks equal fits to all rows at once."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from streams import FOLDS, assert_same_fit, in_chunks, mixed, numbers

import tikhon as tk
from tikhon.cli import streamed
from tikhon.data.table import Table, as_table
from tikhon.errors import InputError
from tikhon.families.additive.fit import AdditiveProblem
from tikhon.families.additive.rows import TermMatrix
from tikhon.fitting import Dataset
from tikhon.io.tables import delimited, parquet
from tikhon.numerics.moments import moments
from tikhon.streaming import survey
from tikhon.streaming.assessment import assess_summed
from tikhon.streaming.fit import summed
from tikhon.streaming.stream import LocalStream

LINEAR = {
    "ridge": tk.LinearRegressor(),
    "lasso": tk.LinearRegressor(penalty="lasso", rule="1se"),
    "elastic-net": tk.LinearRegressor(penalty="elastic-net", keep=["d"]),
    "subset": tk.SubsetRegressor(),
}
SERIES = {
    "polynomial": tk.SeriesRegressor(),
    "trigonometric": tk.SeriesRegressor(basis="trigonometric", period=2),
}


@pytest.fixture
def few_drawn(monkeypatch):
    """The sample is a small part of the table, as it is when streaming is called for."""
    monkeypatch.setattr(survey, "DRAWN_ROWS", 200)


def agree(estimator, x, y, risk=FOLDS, curve=True, bands=True, **columns):
    estimator = clone(estimator).set_params(risk=risk)
    sums, _ = in_chunks(estimator, x, y, **columns)
    expected = estimator.recipe().fit(Dataset(as_table(x), y, **columns))
    assert_same_fit(sums.fit()[0], expected, x, curve, bands)


@pytest.mark.parametrize("table", [numbers, mixed])
@pytest.mark.parametrize(
    ("name", "risk"), [*((name, FOLDS) for name in LINEAR), ("ridge", "gcv"), ("subset", "bic")]
)
def test_linear_models_agree_with_memory(name, table, risk, few_drawn):
    x, y = table()
    weights = np.random.default_rng(1).integers(0, 4, len(y)) * np.linspace(1, 9, len(y))
    weights[400:800] = 0
    # These weights are no precisions, and only the drawn rows can tell that to the bands.
    agree(LINEAR[name], x, y, risk, bands=False, weights=weights)


def test_bands_agree_with_memory(few_drawn):
    agree(LINEAR["ridge"], *mixed())


def test_weighted_bands_agree_where_all_rows_are_drawn():
    agree(LINEAR["ridge"], *numbers(), weights=np.random.default_rng(1).lognormal(size=1500))


def test_copies_are_warned_of():
    x, y = numbers(300)
    sums, _ = in_chunks(LINEAR["ridge"], pd.concat([x, x]), np.tile(y, 2))
    assert "copies of others" in str(sums.fit()[0].summary())


@pytest.mark.parametrize("counted", [False, True])
def test_copies_are_held_out_together(few_drawn, counted):
    """The target is noise, which a row's twins would seem to predict."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 100)), rng.normal(size=300)
    if counted:
        sums, _ = in_chunks(LINEAR["ridge"], x, y, counts=np.full(300, 8))
    else:
        sums, _ = in_chunks(LINEAR["ridge"], np.tile(x, (8, 1)), np.tile(y, 8))
    choice = sums.fit()[0].choice
    assert not sums.rows.is_whole
    assert choice.risk == pytest.approx(y.var(), rel=0.03)
    assert choice.dof < 20
    assert "copies of others" in choice.cautions[0]


@pytest.mark.parametrize("risk", [FOLDS, "gcv"])
def test_an_elastic_net_on_raw_weights_agrees_with_memory(risk):
    agree(tk.LinearRegressor(penalty="elastic-net", standardize=False), *numbers(), risk)


def test_only_real_rows_are_drawn_and_the_ends_are_the_tables(few_drawn):
    x, y = numbers()
    sums, _ = in_chunks(LINEAR["ridge"], x, y)
    rows, drawn = np.column_stack([x, y]), sums.drawn
    assert len(drawn.sample) < drawn.count == len(y)
    assert_array_equal(
        np.column_stack([drawn.sample.x, drawn.sample.y]), rows[sums.rows.raw.numbers]
    )
    assert_array_equal(drawn.ends, [rows.min(axis=0), rows.max(axis=0)])


@pytest.mark.parametrize("name", SERIES)
def test_series_agree_with_memory(name):
    x, y = numbers()
    x.loc[::50, "a"] = np.nan
    agree(clone(SERIES[name]).set_params(terms=range(1, 16)), x[["a"]], y)


@pytest.mark.parametrize(
    "estimator",
    [
        *SERIES.values(),
        tk.SeriesRegressor(basis="rbf", alpha=None, width=0.2, terms=[4, 8]),
        tk.LinearRegressor(basis="polynomial"),
    ],
)
def test_bases_agree_with_memory_under_a_criterion(estimator):
    x, y = numbers()
    agree(estimator, x[["a"]], y, "gcv")


def test_a_polynomial_spans_the_whole_range_and_not_just_the_sample(few_drawn):
    x, y = numbers()
    agree(tk.SeriesRegressor(terms=8, alpha=None), x[["a"]], y, "gcv")


@pytest.mark.parametrize("risk", [FOLDS, "gcv"])
def test_additive_model_agrees_with_memory(risk):
    x, y = mixed()
    x["many"] = pd.Categorical(np.arange(len(y)) % 50)
    weights = np.linspace(1, 5, len(y))
    agree(tk.AdditiveRegressor(alpha=2), x, y, risk, curve=risk == "gcv", weights=weights)


def test_additive_folds_equal_refitting_rows_on_the_same_knots():
    x, y = mixed()
    x["many"] = pd.Categorical(np.arange(len(y)) % 50)
    sums, _ = in_chunks(tk.AdditiveRegressor(alpha=1, risk=FOLDS), x, y)
    fitted, path = sums.fit()
    sample, basis, expected = sums.drawn.sample, path.prior.basis, []
    for train, test in FOLDS.splits(sample):
        problem = AdditiveProblem(basis, sample.take(train), frozenset())
        coef = problem.prior.to_basis(problem.learn().coef.T).T
        predictions = problem.base + TermMatrix(basis, sample.x[test]).multiply(coef)[0]
        expected.append(np.mean((y[test] - predictions) ** 2))
    assert_allclose(fitted.choice.curve.folds[0], expected, rtol=1e-8)


@pytest.mark.parametrize(
    "estimator", [tk.AdditiveRegressor(), tk.SeriesRegressor(basis="rbf", alpha=None)]
)
def test_terms_from_a_sample_fit_all_rows(estimator, few_drawn):
    x = np.random.default_rng(0).uniform(-1, 1, (20_000, 1))
    truth = np.sin(4 * x[:, 0])
    y = truth + np.random.default_rng(1).normal(size=len(x))
    fitted = in_chunks(estimator, x, y, 7000)[0].fit()[0]
    # The 200 drawn rows alone would leave an error of about 0.04.
    assert np.mean((fitted.link(Table(x)) - truth) ** 2) < 0.002


@pytest.mark.parametrize("column", ["groups", "time"])
def test_groups_and_time_agree_with_memory(column):
    x, y = numbers(5000)
    codes = np.random.default_rng(0).integers(0, 60, len(y))
    values = (
        codes.astype("datetime64[D]") if column == "time" else np.char.add("g", codes.astype(str))
    )
    agree(LINEAR["lasso"], x, y, **{column: values})


def test_many_targets_agree_with_memory():
    x, y = numbers()
    agree(LINEAR["ridge"], x, np.column_stack([y, x.a**2 + y / 9]))


@given(st.integers(30, 700))
def test_nothing_depends_on_the_size_of_chunks(size):
    x, y = numbers(700)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(survey, "DRAWN_ROWS", 50)
        one, other = (in_chunks(LINEAR["ridge"], x, y, rows)[0] for rows in (size, 700))
    assert_array_equal(one.drawn.sample.x, other.drawn.sample.x)
    for number, cell in other.cells.items():
        assert one.cells[number].rows == cell.rows
        assert_allclose(one.cells[number].sums.cross, cell.sums.cross, rtol=1e-9, atol=1e-9)


@given(st.integers(1, 12), st.integers(0, 100))
def test_a_root_has_the_covariance_and_rank_of_the_rows(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4)) * [1e-6, 1, 1e6, 0] + [0, 3, 0, 7]
    sums = moments(x, x[:, 0] * 1e6 - x[:, 1], rng.uniform(1, 2, rows))
    scale = np.where(sums.spread > 0, sums.spread, 1)
    root = sums.root() / scale
    assert_allclose(root.T @ root, sums.cross / sums.weight / np.outer(scale, scale), atol=1e-12)
    assert np.linalg.matrix_rank(root, tol=1e-11) == min(rows - 1, 3)


def test_hashed_folds_are_even_keep_groups_whole_and_follow_the_seed():
    cells = FOLDS.cells(np.arange(100_000), 0)
    assert_allclose(np.bincount(cells), 20_000, rtol=0.03)
    assert np.mean(cells == FOLDS.cells(np.arange(100_000), 1)) == pytest.approx(0.2, abs=0.01)
    assert np.mean(cells[1:] == cells[:-1]) == pytest.approx(0.2, abs=0.01)
    x, y = numbers(300)
    groups = np.arange(300) % 40
    sample = LINEAR["ridge"].recipe().prepare(Dataset(as_table(x), y, groups=groups)).sample
    for train, test in FOLDS.splits(sample):
        assert set(groups[train]).isdisjoint(groups[test])


def test_a_linear_model_takes_one_pass_unless_it_needs_the_encoding_first():
    assert len(in_chunks(LINEAR["lasso"], *numbers())[1]) == 1
    x, y = mixed()
    assert len(in_chunks(LINEAR["lasso"], x, y)[1]) == 1
    assert len(in_chunks(tk.LinearRegressor(basis="polynomial"), x, y)[1]) == 2
    assert len(in_chunks(LINEAR["ridge"], x.assign(name=x.name.str[-3:]), y)[1]) == 2


@given(st.integers(0, 1000), st.integers(20, 300))
def test_the_sums_of_one_pass_are_those_of_the_encoded_rows(seed, size):
    """Labels and gaps come and go between chunks, and a column's spread is tiny beside its mean."""
    (x, y), rng = numbers(300, seed), np.random.default_rng(seed)
    x["c"] += 1e7
    x["city"] = np.sort(rng.choice(["Oslo", "Oslo ", "Rome", "n/a", "Lima"], 300))
    x["sex"] = rng.choice(["f", "m"], 300)
    x.loc[: rng.integers(200), "c"] = x.loc[rng.random(300) < 0.1, ["a", "city"]] = np.nan
    weights, y = rng.lognormal(size=300), np.column_stack([y, y**2])
    x = x.astype({"city": "category", "sex": "category"})
    sums, passes = in_chunks(LINEAR["ridge"], x, y, size, weights=weights)
    design = sums.encoder.layout.expand(sums.encoder.encode(as_table(x)))
    assert len(passes) == 1
    for fold, cell in sums.cells.items():
        expected = moments(design, y, weights, np.flatnonzero(sums.labels == fold))
        assert_allclose(cell.sums.mean, expected.mean, rtol=1e-11, atol=1e-12)
        assert_allclose(cell.sums.cross, expected.cross, rtol=1e-7, atol=1e-5)


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("fault", ["one", "shared", "explained", "fixed", "heavy tail"])
def test_gross_targets_are_treated_as_in_memory_though_few_rows_are_drawn(
    fault, targets, few_drawn
):
    x, y = numbers()
    if fault == "explained":
        x.loc[[700, 900], "b"] = 9000, 9500
        y[[700, 900]] += 9000, 9500
    elif fault == "heavy tail":
        y = np.random.default_rng(0).pareto(1.5, len(y))
    else:
        y[[700, 701, 900, 1300, 1499] if fault == "shared" else 700] = 54321.123456789
    y = y if targets == 1 else np.column_stack([x.a + np.sin(np.arange(len(y))), y])
    estimator = tk.LinearRegressor(alpha=0.1 if fault == "fixed" else None, risk=FOLDS)
    sums, expected = in_chunks(estimator, x, y)[0], estimator.recipe().fit(Dataset(as_table(x), y))
    assert_same_fit(fitted := sums.fit()[0], expected, x, bands=False)
    assert_allclose(fitted.choice.risk, expected.choice.risk, rtol=1e-8)
    named = [[s for s in one.choice.cautions if "Row 700" in s] for one in (fitted, expected)]
    assert named[0] == named[1]
    assert len(named[0]) == (fault in ("one", "shared", "fixed"))
    if sums.gross and targets == 1:
        found = assess_summed(sums)
        assert_allclose([found.risk, found.baseline_risk], y.var(), rtol=0.01)


@pytest.mark.parametrize("name", ["lasso", "subset"])
def test_assessment_equals_nested_cross_validation(name, few_drawn):
    x, y = numbers()
    weights = np.linspace(1, 5, len(y))
    splits = PredefinedSplit(FOLDS.cells(np.arange(len(y)), 0))
    estimator = clone(LINEAR[name]).set_params(risk=splits)
    expected = tk.assess(estimator, x, y, cv=splits, sample_weight=weights)
    found = assess_summed(in_chunks(estimator.set_params(risk=FOLDS), x, y, weights=weights)[0])
    assert_allclose(found.folds, expected.folds, rtol=1e-8)
    assert_allclose(
        [found.risk, found.baseline_risk], [expected.risk, expected.baseline_risk], rtol=1e-8
    )
    assert_allclose(found.predictions, expected.predictions[found.rows], rtol=1e-8)
    assert found.se == pytest.approx(expected.se, rel=0.3)
    assert found.selected == expected.selected


def test_intervals_and_range_hold_for_all_rows(monkeypatch):
    monkeypatch.setattr(survey, "DRAWN_ROWS", 2000)
    (x, y), (new, seen) = numbers(20_000), numbers(5000, seed=1)
    fitted = in_chunks(LINEAR["ridge"], x, y, 5000)[0].fit()[0]
    lower, upper = fitted.interval(as_table(new), 0.9)
    assert np.mean((lower < seen) & (seen < upper)) == pytest.approx(0.9, abs=0.02)
    assert_array_equal([fitted.support.lowest, fitted.support.highest], [x.min(), x.max()])
    assert not fitted.outside(as_table(x)).any()


def test_memory_does_not_grow_with_the_rows(few_drawn):
    def peak(chunks):
        def read():
            for k in range(chunks):
                x = np.random.default_rng(k).normal(size=(2000, 10))
                names = [f"{k}-{row}" for row in range(2000)]
                yield Dataset(as_table(pd.DataFrame(x).assign(name=names)), x[:, 0] + x[:, 1] ** 2)

        tracemalloc.start()
        summed(LINEAR["ridge"].recipe(), LocalStream(read))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(survey, "MAX_LEVELS", 3000)
        assert peak(30) < 1.5 * peak(5)


@pytest.mark.parametrize(
    ("estimator", "columns", "message"),
    [
        (tk.AdditiveRegressor(), {"groups": np.arange(900) % 9}, "category column"),
        (tk.LinearRegressor(), {"groups": np.arange(900), "time": np.arange(900)}, "or by time"),
        (tk.LinearRegressor(), {"groups": np.zeros(900)}, "too few rows, groups"),
        (tk.LinearRegressor(), {"weights": np.zeros(900)}, "no rows"),
        (tk.LinearRegressor(), {"weights": 800.0 - np.arange(900)}, "negative"),
        (tk.LinearRegressor(risk="gcv"), {"groups": np.arange(900) % 9}, "respect groups"),
        (tk.SeriesRegressor(), {}, "one numeric column"),
    ],
)
def test_refusals(estimator, columns, message):
    with pytest.raises(InputError, match=message):
        in_chunks(estimator, *numbers(900), **columns)[0].fit()


@pytest.fixture
def files(tmp_path, monkeypatch):
    """One table as a CSV file and as a folder of Parquet files, each read in many blocks."""
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 3000)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 20_000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 40_000)
    x, y = mixed()
    frame = x.assign(y=y, shop=np.arange(len(y)) % 70, w=np.arange(len(y)) % 4)
    frame.loc[[3, 1400], "y"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "parts").mkdir()
    for k, rows in enumerate([slice(700), slice(700, 701), slice(701, None)]):
        frame[rows].to_parquet(tmp_path / "parts" / f"{k}.parquet", index=False)
    monkeypatch.chdir(tmp_path)
    return frame.dropna(subset="y"), list(x)


def fit(*arguments):
    outcome = tikhon("fit", *arguments, "--target", "y", "--json", "--out", "out")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize("name", ["rows.csv", "parts"])
def test_command_line_streams_the_same_model(name, files, tmp_path, few_drawn):
    frame, columns = files
    record = fit(name, "--model=lasso", "--risk=5", "--weights=w", "--group=shop", "--stream")
    expected = tk.LinearRegressor(penalty="lasso", risk=FOLDS)
    expected.fit(frame[columns], frame.y, frame.w, frame.shop)
    assert_same_fit(tk.load("out/model.tikhon").fitted_, expected.fitted_, frame[columns])
    assert record["test_method"] == "5-fold cross-validation, by group"
    assert record["risk"] < record["test_risk"] < 1.02 * record["risk"]
    assert "Dropped 2 rows where 'y' (target) is missing." in record["notes"]
    assert "Dropped 374 rows of weight zero." in record["notes"]
    assert "1,124" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    predicted = tikhon("predict", "out", name).table().prediction
    assert_allclose(predicted[frame.index], expected.predict(frame[columns]), rtol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        ["--model=additive", "--time=day"],
        ["--model=polynomial", "--features=a"],
        ["--model=subset"],
    ],
)
def test_a_large_file_streams_by_itself(options, files, monkeypatch):
    monkeypatch.setattr(streamed, "LARGE", 1000)
    record = fit("parts", *options)
    assert any(note.startswith("Streamed 1,498 rows") for note in record["notes"])
    assert record["test_risk"] < record["baseline_risk"]


def test_a_row_of_totals_is_dropped_from_a_stream(files):
    x, y = numbers()
    frame = x.assign(y=y)
    pd.concat([frame, frame.sum().to_frame().T]).to_csv("totals.csv", index=False)
    assert fit("totals.csv", "--model=ridge", "--stream")["rows"] == len(y)


def test_a_target_sorted_into_few_values_at_first_is_still_a_number(files):
    x, y = numbers(3000)
    x.assign(y=np.where(np.arange(3000) < 2900, np.arange(3000) % 2, y)).to_csv(
        "s.csv", index=False
    )
    assert fit("s.csv", "--model=ridge", "--stream")["task"] == "number"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--target=y", "--stream", "--model=kernel"],
            "These stream: ridge, lasso, elastic-net, subset",
        ),
        (["--target=y", "--stream", "--model=ridge", "--risk=loo"], "number of folds"),
        (["--target=y", "--stream", "--model=ridge", "--loss=quantile"], "quantile loss"),
        (["--target=y", "--stream", "--model=ridge", "--risk=2"], "--risk 3"),
        (["--target=w", "--stream", "--model=ridge"], "--task number"),
        (["--target=y", "--stream", "--model=ridge", "--ignore-case"], "--ignore-case"),
        (["--target=y", "--stream", "--model=additive", "--group=shop"], "--model ridge or"),
        (["--target=y", "--model=ridge", "--scheduler=unused"], "Only Parquet"),
    ],
)
def test_command_line_names_the_way_out(options, message, files):
    assert message in refusal("fit", "rows.csv", *options)


def test_a_file_too_large_for_memory_is_refused_before_it_is_read(files, monkeypatch):
    monkeypatch.setattr(parquet.Parquet, "cells", lambda self, columns: 1e13)
    monkeypatch.setattr(parquet.Parquet, "read", None)
    message = refusal("fit", "parts", "--target=y", "--model=kernel")
    assert "GB of memory" in message
    assert "These stream: ridge, lasso" in message


@pytest.mark.parametrize("fault", ["copies", "gross"])
def test_a_small_table_that_sums_would_get_wrong_is_fitted_from_its_rows(fault, tmp_path):
    x, y = numbers(300)
    x, y = (pd.concat([x, x]), np.tile(y, 2)) if fault == "copies" else (x, np.append(y[1:], 9999))
    expected = LINEAR["ridge"].recipe().fit(Dataset(as_table(x), y))
    assert_same_fit(in_chunks(LINEAR["ridge"], x, y)[0].best_fit(), expected, x)
    x.assign(y=y).to_csv(path := tmp_path / "rows.csv", index=False)
    options = "--target", "y", "--model", "ridge", "--stream", "--json", "--out", tmp_path / "out"
    assert json.loads(tikhon("fit", path, *options).out)["risk"] == pytest.approx(
        expected.choice.risk
    )
