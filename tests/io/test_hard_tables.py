"""Tables as they are really published: nothing is lost or misread, or the cause is named."""

import datetime as dt
import json
import os
from decimal import Decimal
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commandline import people, refusal, tikhon
from numpy.testing import assert_allclose, assert_array_equal

import tikhon as tk
from tikhon.data.table import as_table
from tikhon.errors import InputError
from tikhon.io.tables import ReadOptions, delimited, open_source
from tikhon.report import charts, page

PEOPLE = people(240)
HEADER, *LINES = PEOPLE.to_csv(index=False).splitlines()
RENDER = page.render


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "render", lambda *_: "")
    return tmp_path


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 100)
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    return request.param


def saved(*lines, name="data.csv"):
    with open(name, "w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    return name


def csv(frame, name="data.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def fit(name, *options):
    outcome = tikhon("fit", name, "--target=y", "--model=ridge", "--json", *options)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def refused(name, *options):
    return refusal("fit", name, "--target=y", "--model=ridge", *options)


def predict(*lines, options=()):
    return tikhon("predict", "tikhon-model", saved(*lines, name="new.csv"), *options)


def model():
    return tk.load("tikhon-model/model.tikhon")


def read(name, **options):
    with open_source(str(name), ReadOptions(**options)) as source:
        return source.read(source.settle(range(len(source.names))))


def stations(rows=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "rooms": rng.choice(["1", "2", "3", "4+"], rows),
            "baths": rng.choice(["1", "2", "3+"], rows),
            "brand": rng.choice(["Esso", "Shell", "Total", "Average"], rows),
        }
    )
    return frame.assign(y=rng.normal(size=rows) + (frame.brand == "Total"))


@pytest.mark.parametrize(
    "rows",
    [
        ["4+,3+,Esso", "1,2,Shell", "2,1,Esso", "3,1,Esso"],
        ["5+,9+,Lukoil", "1,2,Shell", "2,1,Esso", "3,1,Esso"],
        ["1,1,Esso", "2,1,Shell", "3,2,Total"],
        ["1,1,Esso", "3,3,Shell", "2,2,Average"],
        ["1,2,Esso", ",,Total"],
        ["1,2,Esso", ",,Royal Dutch Shell: north"],
        ["1,2,Esso", "", "4+,,"],
        ["1,1,Esso"] * 3 + ["4+,3+,Total"],
    ],
)
def test_rows_of_trained_levels_are_all_predicted(rows):
    fit(csv(stations()))
    frame = pd.DataFrame([row.split(",") for row in rows if row], columns=list(stations())[:3])
    assert_allclose(predict("rooms,baths,brand", *rows).table().prediction, model().predict(frame))


def test_a_row_to_predict_is_never_taken_for_a_bare_sum():
    fit(csv(PEOPLE[["age", "income", "y"]]))
    assert len(predict("age,income", "10,100", "20,200", "30,300", "60,600").table()) == 4


def test_words_in_the_first_row_to_predict_are_units_only_if_that_is_plain():
    fit(csv(PEOPLE[["age", "income", "y"]]))
    assert len(predict("age,income", "years,EUR", "30,900", "40,800").table()) == 2
    doubt = predict("age,income", "unknown,unknown", "30,900", "40,800")
    assert doubt.status == 2 and "line 2" in doubt.err and "--margins" in doubt.err
    rows = "age,income", "unknown,unknown", "30,900", "40,800"
    assert len(predict(*rows, options=["--missing=unknown"]).table()) == 3


def test_a_file_without_names_does_not_lose_its_first_row():
    tk.save(tk.LinearRegressor().fit(PEOPLE[["age", "change"]].to_numpy(), PEOPLE.y), "m.tikhon")
    command = "predict", "m.tikhon", saved("30,1.5", "40,0.5", "50,2")
    assert "--header 0" in refusal(*command)
    assert len(tikhon(*command, "--header=0").table()) == 3


@pytest.mark.parametrize(
    ("mark", "sep", "cell", "value"),
    [(",", "\t", "1.250", 1250), (",", ";", "1,250", 1.25), (".", "\t", "1,250", 1250)],
)
def test_predict_takes_the_decimal_mark_from_training(mark, sep, cell, value):
    fit(csv(PEOPLE[["age", "income", "y"]], sep="\t", decimal=mark))
    outcome = predict(f"age{sep}income", f"30{sep}{cell}", f"40{sep}800")
    expected = model().predict(pd.DataFrame({"age": [30, 40], "income": [value, 800]}))
    assert_allclose(outcome.table().prediction, expected)
    assert "as when fitting" in outcome.err


@pytest.mark.parametrize(("mark", "sep", "cell"), [(",", ",", "1.250"), (".", ";", "1,250")])
def test_a_separator_that_contradicts_training_is_a_doubt(mark, sep, cell):
    fit(csv(PEOPLE[["age", "income", "y"]], sep="\t", decimal=mark))
    outcome = predict(f"age{sep}income", f"30{sep}{cell}")
    assert outcome.status == 2 and "--decimal" in outcome.err


def test_stored_numbers_say_nothing_of_a_workbooks_text():
    frame = PEOPLE[["change", "y"]].assign(sold=(1000 + PEOPLE.age).map("{:,}".format))
    frame.to_excel("data.xlsx", index=False)
    assert "could be" in refused("data.xlsx")
    assert_array_equal(read("data.xlsx", decimal=",").values[:, 2], (1000 + PEOPLE.age) / 1000)
    assert_array_equal(read("data.xlsx", decimal=",").values[:, 0], PEOPLE.change)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_the_first_visible_sheet_is_read(state):
    with pd.ExcelWriter("data.xlsx") as writer:
        PEOPLE[:50].to_excel(writer, sheet_name="Old", index=False)
        PEOPLE.to_excel(writer, sheet_name="New", index=False)
    book = openpyxl.load_workbook("data.xlsx")
    book["Old"].sheet_state, book.active = state, 1
    book.save("data.xlsx")
    assert (len(read("data.xlsx")), len(read("data.xlsx", sheet="Old"))) == (240, 50)


@pytest.mark.parametrize("columns", [(0, 0), (3, 3), (6, 6), (0, 3), (3, 0)])
@pytest.mark.parametrize("apart", [1, 30])
def test_ditto_marks_swallow_no_rows(columns, apart, blocks):
    rows = [line.split(",") for line in LINES]
    rows[150][columns[0]] = rows[150 + apart][columns[1]] = '"'
    assert "line 152" in refused(saved(HEADER, *map(",".join, rows)))


def test_two_ditto_marks_in_one_row_do_not_shift_it(blocks):
    rows = [*LINES[:150], '",",' + LINES[150].split(",", 2)[2], *LINES[151:]]
    assert "line 152: a quote" in refused(saved(HEADER, *rows))


def test_a_stray_quote_that_an_inch_mark_closes_is_refused(blocks):
    rows = [line.split(",") for line in LINES]
    rows[150][0], rows[160][0] = '"Oslo', 'pipe 5"'
    assert "line 152: a quote" in refused(saved(HEADER, *map(",".join, rows)))


def sums(label, rows=slice(None)):
    cells = PEOPLE[["age", "income", "change", "y"]][rows].sum().round(3)
    return f"{label},{cells.age},{cells.income},,,{cells.change},{cells.y}"


def subtotalled(label, above=False):
    groups = [(sums(label, slice(k, k + 40)), LINES[k : k + 40]) for k in range(0, 240, 40)]
    return [line for one, rows in groups for line in ([one, *rows] if above else [*rows, one])]


MARGINS = {
    "bare sum": [*LINES, f",,,,,,{PEOPLE.y.sum():.2f}"],
    "bare sum set apart": [*LINES, ",,,,,,", f",,,,,,{PEOPLE.y.sum():.2f}", "", "Source: us"],
    "sums under another word": [*LINES, sums("All members")],
    "sums above a note": [*LINES, sums("Everyone"), "Source: the club"],
    "subtotals": subtotalled("Subtotal"),
    "subtotals above their rows": subtotalled("North total", above=True),
    "subtotals without a label": [*subtotalled(""), sums("")],
    "subtotals and a total": [*subtotalled("Nord Ergebnis"), sums("Gesamtergebnis")],
    "a survey's questions": ["Where?,How old?,Income?,Since?,Member?,Change?,Score?", *LINES],
    "two more headings": ["a,b,c,d,e,f,g", ",".join(f"{{id {k}}}" for k in range(7)), *LINES],
    "omitted last cells": [line + ",seen" * (k % 3 == 0) for k, line in enumerate(LINES)],
}


@cache
def clean_fit(blocks, *options):
    """``blocks`` is only a key of the cache: its fixture has set the reader."""
    return fit(saved(HEADER, *LINES), *options)


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
@pytest.mark.parametrize("kind", MARGINS)
def test_margins_are_left_out_whether_streamed_or_not(kind, stream, blocks):
    options = stream, "--risk=gcv", "--features", ",".join(PEOPLE.columns[:-1])
    expected = clean_fit(blocks, *options)
    record = fit(saved(HEADER + ",note" * ("omitted" in kind), *MARGINS[kind]), *options)
    assert record["rows"] == 240 and record["risk"] == pytest.approx(expected["risk"], rel=1e-9)
    assert any(note.startswith(("Skipped line", "Took the absent")) for note in record["notes"])


def test_a_surveys_second_heading_among_words():
    frame = stations().assign(y=lambda rows: np.where(rows.y > 0, "yes", "no"))
    header, *lines = frame.to_csv(index=False).splitlines()
    name = saved(header, "How many rooms?,And baths?,Where do you fill up?,Happy?", *lines)
    assert fit(name)["rows"] == 300
    header, *lines = frame[["brand", "y"]].to_csv(index=False).splitlines()
    name = saved(header, "Where do you fill up?,Happy?", *lines)
    assert "line 2: the row may hold units or headings" in refused(name)
    assert fit(name, "--margins=drop")["rows"] == 300


def test_a_total_that_does_not_add_up_is_a_doubt(blocks):
    name = saved(HEADER, *LINES[:200], sums("Total"))
    assert "line 202: the row may hold totals" in refused(name)
    assert [fit(name, f"--margins={way}")["rows"] for way in ("drop", "keep")] == [200, 201]


def test_small_numbers_that_add_up_by_chance_are_data():
    rows = ["1,1", "-1,1", "1,-1", "1,1", "-1,-1", "1,1"]
    assert len(read(saved("x,y", *rows))) == 6


@pytest.mark.parametrize("every", [2, 100])
def test_a_brand_is_no_total_for_sharing_its_year_with_the_row_above(every):
    brands = np.where(np.arange(60) % every == 1, "Total", "Esso")
    frame = pd.DataFrame({"brand": brands, "year": 2020, "wave": 13, "y": PEOPLE.y[:60]})
    assert len(read(csv(frame))) == 60


def test_a_short_last_line_is_cut_off_unless_others_are_short(folder):
    (folder / "cut.csv").write_text("\n".join([HEADER, *LINES]).rsplit(",", 1)[0])
    assert "cut off" in refused("cut.csv")
    (folder / "short.csv").write_text("\n".join([HEADER + ",note", LINES[0] + ",seen", *LINES[1:]]))
    assert len(read("short.csv")) == 240


def test_a_repeated_name_matters_only_where_it_is_used():
    name = csv(pd.concat([PEOPLE, PEOPLE[["city", "city"]].set_axis(["note"] * 2, axis=1)], axis=1))
    assert "more than one column named 'note'" in refused(name)
    assert fit(name, "--drop=note")["risk"] == fit(csv(PEOPLE, "clean.csv"))["risk"]
    assert len(tikhon("predict", "tikhon-model", name).table()) == 240


def test_a_column_is_judged_on_all_its_rows(blocks):
    codes = [*(100 + PEOPLE.age[:130]).astype(str), *(f"A{k % 9}" for k in range(110))]
    table = read(csv(PEOPLE.assign(part=codes)))
    assert table.readings[7].kind == "category" and "A3" in table.texts[7].labels


@pytest.mark.parametrize(
    ("first", "last"), [(1930, 2005), (1940, 1960), (1925, 1999), (-10, 20), (-3, 0), (-2, 5)]
)
def test_two_digit_years_are_in_the_past_unless_they_run_on_from_it(first, last):
    if first < 0:
        first, last = dt.date.today().year + first, dt.date.today().year + last
    days = pd.date_range(f"{first}-01-01", f"{last}-01-01", periods=240).normalize()
    frame = PEOPLE[["y"]].assign(born=days)
    expected = as_table(frame).values
    assert_array_equal(read(csv(frame, date_format="%m/%d/%y")).values, expected)
    text = frame[["born"]].apply(lambda column: column.dt.strftime("%m/%d/%y"))
    for training in (text, frame[["born"]]):
        encoder = tk.LinearRegressor().fit(training, frame.y).fitted_.encoder
        assert_array_equal(encoder.encode(as_table(text))[:, 0], expected[:, 1])
    fit("data.csv")
    one = predict("born", text.born[0]).table().prediction
    assert_allclose(one, model().predict(frame[:1]))


@pytest.mark.parametrize("rows", [1, 60])
def test_no_end_is_fitted_and_drawn(rows, monkeypatch, folder):
    monkeypatch.setattr(page, "render", RENDER)
    ends = PEOPLE.joined.dt.strftime("%Y-%m-%d").mask(PEOPLE.index < rows, "9999-12-31")
    record = fit(csv(PEOPLE[["y"]].assign(end=ends)))
    assert record["missing"] == ({"end": 60} if rows > 1 else {})
    assert "<svg" in (folder / "tikhon-model/report.html").read_text(encoding="utf-8")


def test_a_failed_chart_costs_neither_the_model_nor_the_page(monkeypatch, folder):
    def broken(*_):
        assert model().n_features_in_ == 6
        raise OverflowError("no ink")

    monkeypatch.setattr(page, "render", RENDER)
    monkeypatch.setattr(charts, "_svg", broken)
    fit(csv(PEOPLE))
    assert "no ink" in (folder / "tikhon-model/report.html").read_text(encoding="utf-8")
    monkeypatch.setattr(page, "render", broken)
    assert "no ink" in " ".join(fit(csv(PEOPLE))["notes"])
    assert "not drawn" in (folder / "tikhon-model/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["coefficients.csv", "report.html", "model.tikhon"])
def test_no_output_replaces_an_input(name, folder):
    (folder / "d").mkdir()
    before = (folder / csv(PEOPLE, f"d/{name}")).read_bytes()
    os.link(f"d/{name}", "linked.csv")
    for data in (f"d/{name}", "linked.csv"):
        assert "overwrite" in refused(data, "--out=d")
    assert (folder / "d" / name).read_bytes() == before


def test_predictions_do_not_replace_a_part_of_their_folder(folder):
    fit(csv(PEOPLE))
    (folder / "parts").mkdir()
    PEOPLE.to_parquet("parts/0.pq")
    assert "overwrite" in refusal("predict", "tikhon-model", "parts", "--out=parts/0.pq")


def test_parquet_names_keep_their_case():
    pd.DataFrame({"t": PEOPLE.age, "T": PEOPLE.y, "x": PEOPLE.change}).to_parquet("data.parquet")
    outcome = tikhon("fit", "data.parquet", "--target=T", "--model=ridge", "--json")
    assert list(json.loads(outcome.out)["columns"]) == ["t", "x"]


def test_parquet_is_read_as_its_frame():
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta(PEOPLE.age, "h"),
            "wide": [Decimal(10**40 + k) / 100 for k in range(240)],
            "at": (PEOPLE.joined.astype("M8[ns]") + pd.Timedelta(1, "ns")).dt.tz_localize(
                "Asia/Tokyo"
            ),
            "day": PEOPLE.joined.dt.date,
            "clock": [dt.time(k % 24, k % 60) for k in range(240)],
            "huge": np.uint64(2**63) + np.arange(240, dtype=np.uint64) * np.uint64(2**40),
            "ward": pd.Categorical((101 + PEOPLE.age % 5).astype(str)),
            "district": (1 + PEOPLE.age % 5).astype(str),
        }
    )
    wide = pa.array(frame.wide, pa.decimal256(50, 2))
    pq.write_table(table := pa.table(frame).set_column(1, "wide", wide), "data.parquet")
    expected = tk.LinearRegressor().fit(frame, PEOPLE.y).fitted_.encoder
    assert list(expected.kinds.values())[-2:] == ["category"] * 2
    for given in (read("data.parquet"), table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        encoder = tk.LinearRegressor().fit(given, PEOPLE.y).fitted_.encoder
        assert encoder.kinds == expected.kinds
        assert_allclose(encoder.encode(as_table(given)), expected.encode(as_table(frame)))


def test_a_column_that_some_files_lack_is_missing_in_those(folder):
    (folder / "parts").mkdir()
    PEOPLE[:100].drop(columns=["income", "city"]).assign(age=None).to_parquet("parts/0.parquet")
    PEOPLE[100:].to_parquet("parts/1.parquet")
    record = fit("parts")
    assert record["missing"] == {"age": 100, "city": 100, "income": 100}
    assert any("Only some of the files have 'income'" in note for note in record["notes"])


def test_a_missing_mark_is_found_in_single_precision():
    frame = PEOPLE.assign(income=PEOPLE.income.mask(PEOPLE.index == 7, -999.9).astype("float32"))
    frame.to_parquet("data.parquet")
    assert fit("data.parquet", "--missing=-999.9")["missing"] == {"income": 1}
    assert_allclose(model().predict(frame[7:8]), model().predict(frame[7:8].assign(income=np.nan)))


def test_columns_named_by_years_are_matched_by_name():
    frame = PEOPLE[["age", "income", "change"]].set_axis([2019, 2020, 2021], axis=1)
    fitted = tk.LinearRegressor().fit(frame, PEOPLE.y)
    for same in (frame[[2021, 2019, 2020]], frame.rename(columns=str), frame.to_numpy()):
        assert_allclose(fitted.predict(same), fitted.predict(frame))
    numbered = frame.set_axis(range(3), axis=1)
    with pytest.raises(InputError, match="numbered in another order"):
        tk.LinearRegressor().fit(numbered, PEOPLE.y).predict(numbered[[2, 0, 1]])


@pytest.mark.parametrize("spelling", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
@pytest.mark.parametrize("options", [["--no-stream"], ["--stream"], ["--model=additive"]])
def test_a_time_of_day_is_a_periodic_number(spelling, options, monkeypatch):
    monkeypatch.setattr(page, "render", RENDER if spelling == "%H:%M" else page.render)
    rng = np.random.default_rng(0)
    minutes = rng.integers(0, 1440, 600)
    clock = pd.to_datetime(minutes, unit="m").strftime(spelling)
    y = np.cos((minutes - 200) * np.pi / 720) + rng.normal(0, 0.1, 600)
    record = fit(csv(pd.DataFrame({"at": clock, "y": y}).mask(np.eye(600, 2) > 0)[::-1]), *options)
    assert record["columns"] == {"at": "time"} and record["test_risk"] < 0.015
    assert not any("could not" in note for note in record["notes"])
    around = predict("at", "23:59", "0:01", "12:00").table().prediction
    assert_allclose(around, np.cos((np.array([0, 0, 720]) - 200) * np.pi / 720), atol=0.05)
    assert_allclose(model().predict(pd.DataFrame({"at": [dt.time(23, 59)]})), around[:1])


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_stored_durations_may_be_written_out_in_new_rows(name):
    waits = [dt.timedelta(hours=age - 17) for age in PEOPLE.age.tolist()]
    pd.DataFrame({"wait": waits, "y": PEOPLE.age - 17}).to_parquet("data.parquet")
    book = openpyxl.Workbook()
    book.active.append(["wait", "y"])
    for wait, age in zip(waits, PEOPLE.age.tolist(), strict=True):
        book.active.append([wait if wait.days else dt.time(age - 17), age - 17])
    book.save("data.xlsx")
    fit(name)
    found = predict("wait", "3:00:00", "27:30:00", "0.5").table()
    assert_allclose(found.prediction, [3, 27.5, 12], rtol=1e-3)
    assert "'27:30', which is not a number" in predict("wait", "27:30").err
