"""The commands, from arguments to what they print and write."""

import csv
import json
import logging
import os
import re
import subprocess
import sys
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import reference
from commandline import people, refusal, tikhon
from numpy.testing import assert_allclose, assert_array_equal

import tikhon as tk
from tikhon.catalog import MODELS
from tikhon.cli import terminal
from tikhon.io.tables import delimited
from tikhon.report import page

PEOPLE = people(80)
X = PEOPLE.drop(columns="y")
GAPPY = PEOPLE.assign(
    income=PEOPLE.income.mask(PEOPLE.index % 9 == 0), city=PEOPLE.city.mask(PEOPLE.index % 11 == 0)
)
RENDER = page.render


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty working folder. Drawing the report is slow, so only its own tests do."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "render", lambda fitted, *_: f"<p>{fitted.family}</p>")
    return tmp_path


def saved(frame, name="data.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def fit(frame, *options, model="ridge"):
    outcome = tikhon("fit", saved(frame), "--target", "y", "--model", model, "--json", *options)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out), outcome.err


def predict(frame, *options, **spelling):
    return tikhon("predict", "tikhon-model", saved(frame, "new.csv", **spelling), *options)


def test_the_command_line_and_python_fit_the_same_model():
    record, _ = fit(GAPPY)
    model = tk.LinearRegressor().fit(GAPPY.drop(columns="y"), GAPPY.y)
    assert record["columns"] == model.fitted_.encoder.kinds
    assert (record["model"], record["rows"]) == ("ridge", 80)
    assert_allclose([record["risk"], record["dof"]], [model.risk_, model.dof_])
    assert record["test_risk"] < record["baseline_risk"] / 2
    new = people(30, seed=1).assign(age=np.linspace(20, 200, 30))
    table = predict(new, "--interval", 0.9).table()
    assert list(table) == ["prediction", "lower", "upper", "outside"]
    assert_allclose(table.prediction, model.predict(new))
    assert_allclose(table[["lower", "upper"]].T, model.predict_interval(new, 0.9))
    assert_array_equal(table.outside, model.outside(new))
    assert table.outside.iloc[-1]
    assert_allclose(tk.load("tikhon-model/model.tikhon").predict(new), table.prediction)


def test_hitters_as_it_is(folder, monkeypatch):
    monkeypatch.setattr(page, "render", RENDER)
    data = reference.path("hitters.csv")
    outcome = tikhon("fit", data, "--target", "Salary", "--model", "lasso", "--out", "m")
    assert "Dropped 59 rows" in outcome.err
    assert "held-out mean squared error" in outcome.out
    assert "Dropped 59 rows" in (folder / "m/report.html").read_text(encoding="utf-8")
    assert len(tikhon("predict", "m/model.tikhon", data).table().prediction.dropna()) == 322


@pytest.mark.parametrize("model", MODELS)
def test_every_model_fits_and_predicts(model):
    entry = MODELS[model]
    family = entry.family()
    columns = ["change"] if family.one_column else ["change", "age", "city"]
    fit(PEOPLE, "--features", *columns, model=model)
    table = predict(PEOPLE, "--interval", 0.9).table()
    loaded = tk.load("tikhon-model/model.tikhon")
    assert type(loaded).__name__ == entry.regressor
    assert_allclose(table.prediction, loaded.predict(PEOPLE), rtol=1e-9)
    assert np.mean((table.prediction - PEOPLE.y) ** 2) <= PEOPLE.y.var()
    assert np.mean((table.lower <= PEOPLE.y) & (table.upper >= PEOPLE.y)) > 0.75


def test_demo(folder):
    outcome = tikhon("demo")
    assert outcome.status == 0
    assert "below that of predicting the mean" in outcome.out
    assert "prediction,lower,upper,outside" in outcome.out
    assert (folder / "tikhon-demo/report.html").exists()


def test_diagnose():
    outcome = tikhon("diagnose", saved(PEOPLE), "--drop", "y")
    assert outcome.out == f"{tk.diagnose(X).summary()}\n"


def by_hand(path, frame):
    """The sums of coefficients.csv, worked out as its columns say and without tikhon."""
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    values = {"(intercept)": 1.0}
    for row in rows:
        cells = frame.get(row["column"])
        if row["type"] in ("level", "any other level"):
            known = [r["level"] for r in rows if r["column"] == row["column"]]
            cells = cells.fillna("(missing)")
            value = cells == row["level"] if row["type"] == "level" else ~cells.isin(known)
        elif row["type"] == "1 if missing":
            value = cells.isna()
        elif row["type"].startswith("days since"):
            days = (cells - pd.Timestamp(row["type"].split()[-1])) / pd.Timedelta(days=1)
            value = days.fillna(float(row["if missing"]))
        elif row["type"] == "number":
            value = cells.fillna(float(row["if missing"]))
        elif row["type"] == "formula":
            formula = re.sub(r"\[(.*?)\]", r"values['\1']", row["term"]).replace("^", "**")
            value = eval(formula, vars(np) | values | {"values": values})
        else:
            continue
        values[row["term"]] = value * 1.0
    headings = [key for key in rows[0] if key.startswith("coefficient")]
    sums = [sum(float(row[key]) * values[row["term"]] for row in rows) for key in headings]
    return np.column_stack(np.broadcast_arrays(*sums, frame.y)[:-1]), rows[0]["link"]


NEW = people(40, seed=2).assign(
    city=["Oslo", "Lima", None, "Zürich"] * 10, age=[30, np.nan] * 20, income=[np.nan, 900] * 20
)


@pytest.mark.parametrize(
    ("model", "features"),
    [
        *((model, list(X)) for model in ("ridge", "lasso", "subset")),
        *((model, ["change"]) for model in ("polynomial", "trigonometric")),
        ("rbf", ["change", "income", "city", "joined"]),
    ],
)
def test_coefficients_reproduce_the_predictions(model, features):
    curved = GAPPY.assign(y=GAPPY.y + 3 * GAPPY.change**2)
    fit(curved, "--features", ",".join(features), model=model)
    sums, link = by_hand("tikhon-model/coefficients.csv", NEW)
    assert link == "prediction = sum"
    assert_allclose(sums[:, 0], predict(NEW).table().prediction, rtol=1e-7, atol=1e-7)


def test_coefficients_reproduce_probabilities():
    fit(GAPPY.assign(y=np.where(GAPPY.y > 1, "yes", "no")))
    sums, link = by_hand("tikhon-model/coefficients.csv", NEW)
    assert link == "probability of yes = 1 / (1 + exp(-sum))"
    assert_allclose(1 / (1 + np.exp(-sums[:, 0])), predict(NEW).table().probability_yes)

    fit(GAPPY.assign(y=pd.qcut(GAPPY.y, 3, ["a", "b", "c"])))
    odds = np.exp(by_hand("tikhon-model/coefficients.csv", NEW)[0])
    table = predict(NEW).table()
    chances = table[["probability_a", "probability_b", "probability_c"]]
    assert_allclose(odds / odds.sum(axis=1, keepdims=True), chances)
    assert_array_equal(table.prediction, np.array(list("abc"))[odds.argmax(axis=1)])


def test_counts_with_an_offset():
    rng = np.random.default_rng(0)
    exposure = rng.normal(2, 1, 80)
    frame = X.assign(exposure=exposure, y=rng.poisson(np.exp(exposure + X.change / 2)))
    record, _ = fit(frame, "--loss", "poisson", "--offset", "exposure")
    assert record["columns"]["exposure"] == "ignored"
    model = tk.LinearRegressor(loss="poisson").fit(X, frame.y, offset=exposure)
    assert_allclose(predict(frame).table().prediction, model.predict(X, offset=exposure))
    assert "'exposure', and there is no such column" in predict(X).err
    gap = frame.assign(exposure=frame.exposure.mask(frame.index == 7))
    assert "row 8 has no offset" in predict(gap).err


@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        (["no", "yes"], [], ["no", "yes"]),
        ([True, False], [], [False, True]),
        ([-1, 1], [], [-1, 1]),
        ([1, 2, 3], [], [1, 2, 3]),
        (["01", "02", "07"], [], ["01", "02", "07"]),
        ([10, 20, 35], [], None),
        ([10, 20, 35], ["--task", "class"], [10, 20, 35]),
        (["1", "2", "3+"], ["--task", "class"], ["1", "2", "3+"]),
        ([0, 1], ["--task", "number"], None),
        ([0, 1, 2], ["--loss", "poisson"], None),
    ],
)
def test_the_kind_of_target_is_said_and_can_be_overruled(values, options, classes):
    record, said = fit(X.assign(y=np.resize(values, 80)), *options)
    assert record["classes"] == classes
    assert f"Took 'y' to be {f'one of {len(classes)} classes' if classes else 'a number'}" in said
    header, *rows = csv.reader(predict(X).out.splitlines())
    labels = [str(label).lower() for label in classes or []]
    assert header == ["prediction", *(f"probability_{label}" for label in labels), "outside"]
    assert not classes or {row[0] for row in rows} <= set(labels)


def test_weights_groups_and_time_reach_the_fit():
    rng = np.random.default_rng(0)
    frame = PEOPLE.assign(w=rng.integers(0, 4, 80), family=[f"F{k // 4}" for k in range(80)])
    record, said = fit(
        frame, "--weights", "w", "--group", "family", "--keep", "age", "--rule", "1se"
    )
    model = tk.LinearRegressor(keep=["age"], rule="1se")
    assert_allclose(record["risk"], model.fit(X, frame.y, frame.w, frame.family).risk_)
    assert f"Dropped {sum(frame.w == 0)} rows of weight zero" in said
    record, _ = fit(PEOPLE, "--time", "joined", "--risk", 4)
    model = tk.LinearRegressor(risk=4).fit(X, PEOPLE.y, time=PEOPLE.joined)
    assert_allclose(record["risk"], model.risk_)
    record, _ = fit(PEOPLE, "--time", "joined", "--drop", "joined", "--risk", 4)
    model = tk.LinearRegressor(risk=4).fit(X.drop(columns="joined"), PEOPLE.y, time=PEOPLE.joined)
    assert_allclose(record["risk"], model.risk_)


def test_counts_reach_the_fit():
    table = pd.DataFrame({"dose": np.repeat(range(6), 2), "y": np.tile([0, 1], 6)})
    counts = [69, 31, 64, 36, 60, 40, 54, 46, 50, 50, 45, 55]
    record, _ = fit(table.assign(n=counts), "--counts", "n")
    expanded, _ = fit(table.loc[table.index.repeat(counts)])
    assert record["rows"] == 600 and record["risk"] == expanded["risk"]
    options = "--target", "y", "--counts", "n"
    assert "whole numbers" in refusal("fit", saved(table.assign(n=0.5)), *options)


def test_intervals_follow_the_weight_column():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=400), "w": rng.choice([1, 25], 400)})
    fit(rows.assign(y=rows.x + rng.normal(size=400) / np.sqrt(rows.w)), "--weights", "w")
    new = pd.DataFrame({"x": 0, "w": [1, 25, 0]})
    found = tikhon("predict", "tikhon-model", saved(new), "--interval", 0.9).table()
    assert_allclose(found.upper - found.lower, [3.29, 0.66, 3.29], rtol=0.2)
    assert (
        "any weight" in tikhon("predict", "tikhon-model", saved(new[["x"]]), "--interval", 0.9).err
    )


@pytest.mark.parametrize(
    "drop", [["--drop", "age", "city"], ["--drop", "AGE,city"], ["--drop", "age", "--drop", "city"]]
)
def test_lists_of_columns(drop):
    columns = fit(PEOPLE, *drop)[0]["columns"]
    assert [name for name, kind in columns.items() if kind == "ignored"] == ["city", "age"]


def test_numbers_can_be_declared_a_category():
    frame = PEOPLE.assign(age=PEOPLE.age // 10)
    assert fit(frame, "--category", "age")[0]["columns"]["age"] == "category"
    frame.astype({"age": float}).to_parquet("new.parquet")
    assert tikhon("predict", "tikhon-model", "new.parquet").out == predict(frame).out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "incme"], "Did you mean 'income'?"),
        (["--target", "y", "--model", "laso"], "Did you mean 'lasso'?"),
        (["--target", "y", "--risk", "gcvv"], "Did you mean 'gcv'?"),
        (["--target", "y", "--risk", "gcv", "--time", "joined"], "Use --risk 10"),
        (["--target", "y", "--features", "y"], "predict itself"),
        (["--target", "y", "--time", "city"], "--time needs numbers or dates"),
        (["--target", "y", "--weights", "change"], "negative"),
        (["--target", "y", "--task", "class"], "Classes must repeat"),
        (["--target", "y", "--loss", "poisson"], "--loss poisson needs counts"),
        (["--target", "y", "--model", "spline", "--keep", "age"], "takes no --keep"),
        (["--target", "y", "--out", "data.csv"], "takes a folder"),
        (["--target", "y", "--encoding", "hex"], "no encoding 'hex'"),
        (["--target", "city", "--model", "spline"], "holds text"),
        (["--target", "joined"], "holds dates"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(options, message, folder):
    assert message in refusal("fit", saved(PEOPLE), "--model", "ridge", *options)
    assert [path.name for path in folder.iterdir()] == ["data.csv"]


def test_predict_refusals(folder):
    fit(PEOPLE)
    model = "tikhon-model"
    assert "Did you mean 'data.csv'" in refusal("predict", model, "dat.csv")
    assert "No such file" in refusal("predict", "absent.tikhon", "data.csv")
    assert "not a tikhon model file" in refusal("predict", "data.csv", "data.csv")
    assert "between 0 and 1" in refusal("predict", model, "data.csv", "--interval", 95)
    assert "no folder" in refusal("predict", model, "data.csv", "--out", "absent/out.csv")
    assert "overwrite" in refusal("predict", model, "data.csv", "--out", "data.csv")
    assert "overwrite" in refusal("predict", model, "data.csv", "--out", f"{model}/model.tikhon")
    assert "needs the column 'age'" in predict(X.drop(columns="age")).err
    (folder / "out.csv").write_text("earlier")
    assert "line 2: column 'age'" in predict(X.assign(age="old"), "--out", "out.csv").err
    assert (folder / "out.csv").read_text() == "earlier"


def test_predict_reads_another_spelling_order_and_case():
    fit(PEOPLE)
    other = X.iloc[:, ::-1].assign(city=X.city.str.upper(), extra="x").rename(columns=str.title)
    assert predict(other, sep=";", decimal=",", date_format="%m/%d/%Y").out == predict(X).out


def test_predict_on_dates_that_could_be_read_two_ways():
    one = X[:1].assign(joined=pd.Timestamp("2023-02-01"))
    fit(PEOPLE)
    assert "--dates day-first" in predict(one, date_format="%d/%m/%Y").err
    assert predict(one, "--dates", "day-first", date_format="%d/%m/%Y").out == predict(one).out
    fit(PEOPLE.assign(joined=PEOPLE.joined.dt.strftime("%d/%m/%Y")))
    outcome = predict(one, date_format="%d/%m/%Y")
    assert outcome.out == predict(one).out
    assert "read day-first, as when fitting" in outcome.err
    assert predict(X, date_format="%m/%d/%Y").out == predict(X).out


def test_predict_says_what_it_assumed():
    fit(PEOPLE)
    said = predict(NEW).err
    assert "average effect: 10 in 'city'" in said
    assert "20 in 'age'" in said


def test_a_model_of_arrays_takes_columns_in_order():
    frame = X[["age", "change"]]
    model = tk.LinearRegressor().fit(frame.to_numpy(), PEOPLE.y)
    tk.save(model, "model.tikhon")
    table = tikhon("predict", "model.tikhon", saved(frame)).table()
    assert_allclose(table.prediction, model.predict(frame.to_numpy()))


def test_predict_holds_a_block_and_not_the_file(monkeypatch):
    fit(PEOPLE)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 2**12)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**16)
    peaks = []
    for repeats in (50, 50, 250):
        saved(pd.concat([X] * repeats), "long.csv")
        tracemalloc.start()
        tikhon("predict", "tikhon-model", "long.csv", "--out", "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
    assert_allclose(pd.read_csv("out.csv").prediction, np.tile(predict(X).table().prediction, 250))


def test_users_text_never_becomes_a_formula(folder):
    labels = ["=1+1", "@cell", "-a;=b", '+"c"']
    frame = X.rename(columns={"age": "=age()"}).assign(city=np.resize(labels, 80))
    fit(frame.assign(y=frame.city))
    predictions = list(csv.reader(predict(frame).out.splitlines()))
    assert [row[0] for row in predictions[1:5]] == [f"'{label}" for label in labels]
    coefficients = (folder / "tikhon-model/coefficients.csv").read_text().splitlines()
    for row in [*predictions, *csv.reader(coefficients)]:
        assert not any(re.match(r"[=+@]|-[^\d]", cell) for cell in row)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError(28, "No space left on device")])
@pytest.mark.parametrize("finished", [0, 1, 2])
def test_a_failed_fit_leaves_the_earlier_output_whole(fault, finished, folder, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in (folder / "tikhon-model").iterdir()}

    fit(PEOPLE)
    earlier = contents()
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None] * finished + [fault]))
    outcome = tikhon("fit", "data.csv", "--target", "y", "--model", "spline", "--features", "age")
    assert outcome.status == (130 if fault is KeyboardInterrupt else 2)
    assert contents() == earlier


def test_a_new_model_leaves_no_coefficients_of_the_old(folder):
    fit(PEOPLE)
    fit(PEOPLE, "--features", "age", model="spline")
    written = {path.name for path in (folder / "tikhon-model").iterdir()}
    assert written == {"model.tikhon", "report.html"}


def test_long_work_shows_progress_on_standard_error(monkeypatch):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0)
    assert "Fitting 80 rows" in fit(PEOPLE)[1]
    assert not logging.getLogger("tikhon").handlers


def test_predict_starts_without_the_heavy_libraries():
    fit(PEOPLE)
    command = [sys.executable, "-X", "importtime", "-m", "tikhon", "predict", "tikhon-model", "-"]
    done = subprocess.run(command, input=X.to_csv().encode(), capture_output=True, check=True)
    assert len(done.stdout.splitlines()) == 81
    imported = set(re.findall(r"\| +(\w+)", done.stderr.decode()))
    assert "numpy" in imported
    assert not imported & {"sklearn", "scipy", "numba", "matplotlib", "pandas", "rich"}


@pytest.mark.parametrize("head", [100, delimited.HEAD_CHARACTERS])
def test_empty_rows_get_predictions_too(head, monkeypatch):
    fit(GAPPY)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", head)
    new = X.astype(object)
    new.iloc[[0, 40, -1]] = None
    expected = tk.load("tikhon-model/model.tikhon").predict(new)
    assert_allclose(predict(new).table().prediction, expected)


@pytest.mark.parametrize(
    ("features", "text", "rows"),
    [
        ("age", "age\n30\n\n40\n\n", 3),
        ("age,change", "age,change\n30,1\n\n40,2\n\n", 2),
        ("age,change", "age,change\n30,1\n40,2\n,\nTotal,3\n", 2),
        ("age,change", "age,change\n?,?\n30,1\n40,2\n50,3\n", 4),
    ],
)
def test_which_lines_are_rows_to_predict(features, text, rows, folder):
    fit(PEOPLE, "--features", features)
    (folder / "new.csv").write_text(text)
    assert len(tikhon("predict", "tikhon-model", "new.csv").table()) == rows


def test_the_automatic_verdict_names_columns_and_gives_plain_measures():
    frame = PEOPLE[["age", "change"]].assign(y=np.where(PEOPLE.y > 2, "high", "low"))
    out = tikhon("fit", saved(frame), "--target", "y").out
    assert out.startswith("Automatic model of y")
    assert re.search(r"held-out AUC +0\.\d\d \(95% interval", out)
    assert re.search(r"Columns that matter\n.*\n  (age|change) ", out)
    assert "optimistic" in out
    assert "--risk gcv can't" in refusal("fit", "data.csv", "--target", "y", "--risk", "gcv")


def test_printed_coefficients_are_headed_by_their_classes():
    frame = PEOPLE.drop(columns="y").rename(columns={"city": "y"})
    out = tikhon("fit", saved(frame), "--target", "y", "--model", "ridge").out
    assert re.search(r"term +class +coefficient.*\n", out) and re.search(r"change +Zürich ", out)


def test_csv_is_not_written_under_another_format_s_name():
    assert "End it in .csv" in predict(X, "--out", "predictions.xlsx").err


def test_an_offset_names_the_options_that_it_needs():
    said = refusal("fit", saved(PEOPLE), "--target", "y", "--offset", "change")
    assert "For the log of an exposure, add --loss poisson or --loss gamma" in said


def test_trials_reach_the_fit_and_the_intervals():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(size=60), "n": rng.integers(5, 90, 60)})
    frame["y"] = rng.binomial(frame.n, 1 / (1 + np.exp(-frame.dose)))
    record, _ = fit(frame, "--trials", "n")
    assert record["loss"] == "binomial" and record["metrics"]["auc"] > 0.6
    model = tk.LinearRegressor(loss="binomial").fit(frame[["dose"]], frame.y, trials=frame.n)
    _, upper = model.predict_interval(frame[["dose"]], 0.9, trials=frame.n)
    assert_allclose(predict(frame, "--interval", "0.9").table().upper, upper)


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"], ["diagnose"], ["demo"]], ids=str)
def test_help_and_misuse_are_answered_in_words(command):
    helped = tikhon(*command, "--help")
    assert (helped.status, "Usage" in helped.out) == (0, True)
    assert "No such option" in refusal(*command, "--nonsense")
    if command in (["fit"], ["predict"]):
        assert "Missing" in refusal(*command)
