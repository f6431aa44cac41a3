"""However a table was saved, it gives the clean file's model, or a message that says why not."""

import gzip
import io
import sys
import unicodedata
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commandline import people
from numpy.testing import assert_allclose, assert_array_equal

from tikhon.catalog import MODELS
from tikhon.cli.training import Roles, plan_training, read_training
from tikhon.data.table import as_table
from tikhon.errors import InputError
from tikhon.fitting import Dataset, Recipe
from tikhon.io.tables import ReadOptions, delimited, open_source, parquet
from tikhon.io.tables.source import AS_TEXT

PEOPLE = people(240)
CLEAN = PEOPLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()
RIDGE = Recipe(MODELS["ridge"].family(alpha=0.01))


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A file is "large" when most of it comes after the head, by way of Arrow."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 100)
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 4000)


@pytest.fixture
def write(tmp_path):
    def written(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return written


def fit(path, roles=None, **options):
    with open_source(str(path), ReadOptions(**options)) as source:
        training = read_training(source, plan_training(source, roles or Roles("y"), None))
    return RIDGE.fit(training.dataset), " ".join(source.notes)


def assert_same_model(path, frame=PEOPLE, roles=None, **options):
    """Compare with the model of the typed frame itself, and return the notes."""
    fitted, notes = fit(path, roles, **options)
    table = as_table(frame.drop(columns="y"))
    expected = RIDGE.fit(Dataset(table, frame.y))
    assert fitted.rows == len(frame)
    assert len(fitted.encoder.missing) == len(expected.encoder.missing)
    assert sorted(fitted.encoder.kinds.values()) == sorted(expected.encoder.kinds.values())
    assert_allclose(fitted.link(table), expected.link(table), rtol=1e-9)
    return notes


def lines(*rows):
    return "\n".join(rows) + "\n"


def respelled(sep=",", **formats):
    columns = {name: PEOPLE[name].map(spell) for name, spell in formats.items()}
    return PEOPLE.assign(**columns).to_csv(index=False, sep=sep)


def european(template, thousands="."):
    return lambda value: template.format(value).translate({ord(","): thousands, ord("."): ","})


def dated(pattern):
    return respelled(joined=lambda day: day.strftime(pattern))


def with_cell(row, column, text, frame=PEOPLE):
    frame = frame.astype({column: object})
    frame.loc[row, column] = text
    return frame.to_csv(index=False)


COMMAS = dict.fromkeys(["change", "y"], european("{}"))
TOTALS = ",{age},{income:.2f},,,{change:.3f},{y:.2f}".format(**PEOPLE.sum(numeric_only=True))
FORMS = {
    "clean": CLEAN,
    "tabs": PEOPLE.to_csv(index=False, sep="\t"),
    "pipes": PEOPLE.to_csv(index=False, sep="|"),
    "semicolons": PEOPLE.to_csv(index=False, sep=";"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": PEOPLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": PEOPLE.to_csv(index=False, decimal=","),
    "thousands commas": respelled(income="{:,.2f}".format),
    "thousands points": respelled(";", income=european("{:,.2f}"), **COMMAS),
    "thousands spaces": respelled(";", income=european("{:,.2f}", "\u202f"), **COMMAS),
    "thousands apostrophes": respelled(income=lambda value: f"{value:,.2f}".replace(",", "'")),
    "currency": respelled(income="${:,.2f}".format),
    "percent": respelled(change="{:.1%}".format),
    "accounting": respelled(y=lambda value: f"({-value})" if value < 0 else value),
    "typographic minus": respelled(y=lambda value: str(value).replace("-", "\N{MINUS SIGN}")),
    "exponents": respelled(income="{:.8E}".format),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 150),
    "no last line end": CLEAN.rstrip(),
    "all quoted": PEOPLE.to_csv(index=False, quoting=1),
    "space before quotes": PEOPLE.to_csv(index=False, quoting=1).replace('","', '", "'),
    "padded cells": CLEAN.replace(",", " , "),
    "separate accents": lines(
        HEADER, *LINES[:99], unicodedata.normalize("NFD", lines(*LINES[99:]))
    ),
    "title": lines("Members, by city", "", CLEAN),
    "padded title": lines("Members,,,,,,", ",,,,,,", CLEAN),
    "export details": lines("Exported,2024-01-31", "By,Ann", "Rows,240", CLEAN),
    "excel's separator line": lines("sep=;", PEOPLE.to_csv(index=False, sep=";")),
    "group headings": lines("Who,Who,Money,Club,Club,Money,Result", CLEAN),
    "units": lines(HEADER, ",years,EUR,date,,points,points", *LINES),
    "empty rows": lines(HEADER, "", *LINES[:150], "", ",,,,,,", *LINES[150:], ",,,,,,", ""),
    "line of spaces": lines(HEADER, *LINES[:150], "   ", *LINES[150:]),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows only": lines(HEADER, *(line + "," for line in LINES)),
    "repeated header": lines(HEADER, *LINES[:150], HEADER, *LINES[150:]),
    "totals": lines(HEADER, *LINES, "Total" + TOTALS),
    "totals without a label": lines(HEADER, *LINES, TOTALS),
    "footnote": lines(HEADER, *LINES, "", "Source: the club,,,,,,"),
    "code fence": lines("```csv", HEADER, *LINES, "```"),
    "capital names": lines(HEADER.upper(), *LINES),
    "reversed columns": PEOPLE.iloc[:, ::-1].to_csv(index=False),
    "capital booleans": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%Y"),
    "short years": dated("%m/%d/%y"),
    "dotted dates": dated("%d.%m.%Y"),
    "slashed dates": dated("%Y/%m/%d"),
    "month names": dated("%d-%b-%y"),
    "long dates": dated("%A, %B %d, %Y"),
    "twelve hours": dated("%m/%d/%Y 12:00:00 AM"),
    "time zones": dated("%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_model(form, write, size):
    assert_same_model(write(FORMS[form]))


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ("padded title", "Took line 3 for the column names"),
        ("units", "Skipped line 2"),
        ("empty rows", "Skipped line 154 and 1 more: the row is empty"),
        ("repeated header", "Skipped line 152"),
        ("totals", "Skipped line 242"),
        ("totals without a label", "Skipped line 242: a row of totals"),
    ],
)
def test_skipped_rows_are_reported(form, said, write, size):
    assert said in fit(write(FORMS[form]))[1]


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "NULL", "#DIV/0!", "?", "None", " "])
def test_marks_of_a_missing_number(mark, write, size):
    frame = PEOPLE.assign(income=PEOPLE.income.mask(PEOPLE.index == 200))
    assert_same_model(write(with_cell(200, "income", mark)), frame)


@pytest.mark.parametrize("mark", ["unknown", "-999"])
def test_the_users_own_mark_is_missing_when_predicting_too(mark, write, size):
    frame = PEOPLE.assign(age=PEOPLE.age.mask(PEOPLE.index == 200))
    path = write(with_cell(200, "age", mark))
    assert_same_model(path, frame, missing=(mark,))
    fitted, _ = fit(path, missing=(mark,))
    marked = pd.read_csv(path)
    assert_allclose(fitted.link(as_table(marked)), fitted.link(as_table(frame)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_their_name(encoding, write):
    path = write(CLEAN.encode(encoding))
    with pytest.raises(InputError, match=r"table.csv, line \d+, is not UTF-8.*--encoding"):
        fit(path)
    assert_same_model(path, encoding=encoding)


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "table.xlsx") as book:
        pd.DataFrame({"Read me": ["Made by Ann"]}).to_excel(book, sheet_name="Cover", index=False)
        PEOPLE.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)
        book.sheets["Data"]["C1"] = "Members"
        book.sheets["Data"]["E5"] = "#N/A"
    frame = PEOPLE.assign(income=PEOPLE.income.mask(PEOPLE.index == 0))
    assert "Read the sheet 'Data'" in assert_same_model(path, frame)
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        fit(path, sheet="Dat")


def test_merged_cells_belong_to_each_of_their_rows(tmp_path):
    frame = PEOPLE.sort_values(["city", "age"])
    frame.set_index(["city", "age"]).to_excel(tmp_path / "table.xlsx")
    assert_same_model(tmp_path / "table.xlsx", frame)


@pytest.mark.parametrize("content", [CLEAN.encode(), FORMS["gzip"], PEOPLE.to_parquet()], ids=len)
def test_standard_input(content, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_same_model("-")


@pytest.mark.parametrize("column", ["age", "file_row_number", 'x"; DROP TABLE t; --'])
def test_parquet_in_chunks_under_any_name(column, write, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 7 * 70)
    frame = PEOPLE.rename(columns={"age": column})
    assert_same_model(write(frame.to_parquet(row_group_size=100), "table.parquet"), frame)


def test_parquet_that_holds_text(write):
    text = pd.read_csv(io.StringIO(FORMS["decimal commas"]), sep=";", dtype=str)
    assert_same_model(write(text.to_parquet(), "table.parquet"))


def test_a_folder_is_read_in_order_and_its_names_overwrite_no_column(write, tmp_path):
    write(PEOPLE[:100].to_parquet(), "y=2020/part-2.parquet")
    write(PEOPLE[100:].iloc[:, ::-1].to_parquet(), "y=2020/part-10.parquet")
    write("", "y=2020/_SUCCESS")
    assert_same_model(tmp_path)
    with open_source(str(tmp_path), ReadOptions()) as source:
        chunks = list(source.chunks(source.settle([source.find("y", "")])))
    assert [len(chunk) for chunk in chunks] == [100, 140]
    assert_array_equal(np.concatenate([chunk.values[:, 0] for chunk in chunks]), PEOPLE.y)


@pytest.mark.parametrize("name", ["data[1]", "data?", "d*", "y=2020/data", "it's; -- data"])
@pytest.mark.parametrize("save", [lambda f: f.to_csv(index=False), pd.DataFrame.to_parquet])
def test_a_file_name_is_only_a_name(name, save, write):
    write(save(people(50, seed=1)), "data1")
    assert_same_model(write(save(PEOPLE), name))


def test_a_path_that_looks_like_an_address_is_local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="only files are read"):
        fit("nothing://folder/table.parquet")
    Path("nothing:/folder").mkdir(parents=True)
    Path("nothing:/folder/table.parquet").write_bytes(PEOPLE.to_parquet())
    assert_same_model("nothing://folder/table.parquet")


def test_a_row_that_starts_with_a_hash_is_no_comment(write, size):
    frame = PEOPLE.assign(city=PEOPLE.city.mask(PEOPLE.index % 5 == 0))
    assert_same_model(write(frame.to_csv(index=False, na_rep="#N/A")), frame)


def test_a_late_fraction_is_not_rounded(write, size):
    frame = PEOPLE.assign(age=PEOPLE.age.astype(float).mask(PEOPLE.index == 200, 1.5))
    assert_same_model(write(with_cell(200, "age", "1.5")), frame)


def test_a_column_that_begins_empty_is_settled_by_its_later_rows(write, size):
    frame = PEOPLE.assign(city=PEOPLE.city.mask(PEOPLE.index < 150))
    assert_same_model(write(frame.to_csv(index=False)), frame)


def test_dates_that_only_late_rows_make_clear(write, size):
    frame = PEOPLE.assign(
        joined=pd.Timestamp("2024-02-01") + pd.to_timedelta(PEOPLE.index // 18, "D")
    )
    assert_same_model(write(frame.to_csv(index=False, date_format="%d/%m/%Y")), frame)


def test_cells_with_line_breaks_and_inch_marks(write, size):
    cities = {"Oslo": "Oslo,\nNorway", "New York": 'The "Big" Apple', "Zürich": '5" pipe'}
    frame = PEOPLE.assign(city=PEOPLE.city.map(cities))
    assert_same_model(write(frame.to_csv(index=False)), frame)
    inches = PEOPLE.assign(city=PEOPLE.city.replace("Oslo", '5" pipe'))
    assert_same_model(write(CLEAN.replace("Oslo", '5" pipe')), inches)


def test_ambiguous_dates_need_the_option(write, size):
    frame = PEOPLE.assign(joined=PEOPLE.joined.map(lambda day: day.replace(day=day.day % 12 + 1)))
    path = write(frame.to_csv(index=False, date_format="%m/%d/%Y"))
    with pytest.raises(
        InputError, match=r"table.csv, line \d+: column 'joined'.*--dates day-first"
    ):
        fit(path)
    assert_same_model(path, frame, dates="month-first")


def test_an_ambiguous_mark_is_settled_by_other_columns_or_the_option(write, size):
    frame = pd.DataFrame({"sold": PEOPLE.age * 100 + 1, "y": PEOPLE.y})
    dotted = frame.assign(sold=frame.sold.map(european("{:,}")))
    assert_same_model(write(dotted.to_csv(index=False, sep=";", decimal=",")), frame)
    assert_same_model(
        write(frame.assign(sold=frame.sold.map("{:,}".format)).to_csv(index=False)), frame
    )
    whole = frame.y.round().astype(int)
    path = write(dotted.assign(y=whole).to_csv(index=False, sep=";"))
    with pytest.raises(InputError, match=r"line 2: column 'sold'.*could be.*--decimal"):
        fit(path)
    assert_same_model(path, frame.assign(y=whole), decimal=",")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            with_cell(200, "income", "about 5"),
            r"line 202: column 'income' has 'about 5'.*--missing",
        ),
        (with_cell(3, "y", "pending"), "line 5: column 'y' has 'pending'"),
        (with_cell(200, "age", "1_000"), "line 202: column 'age' has '1_000'"),
        (with_cell(3, "age", "x", PEOPLE.assign(age=PEOPLE.age % 4)), "line 5.*--category age"),
        (with_cell(200, "joined", "soon"), "line 202: column 'joined'.*not a date"),
        (with_cell(200, "joined", "2023-02-30"), "line 202: column 'joined'.*not a date"),
        (with_cell(200, "income", "12,5"), "line 202.*another decimal mark"),
        (with_cell(200, "income", "inf"), "line 202: column 'income' has an infinite"),
        (lines(HEADER, *LINES[:200], LINES[200] + ",1", *LINES[201:]), "line 202.*8 cells"),
        (CLEAN[:-20], "line 241.*cut off"),
        (lines(HEADER, *LINES[:200], '"' + LINES[200], *LINES[201:]), "line 202.*quote"),
        (CLEAN.replace("income", "age"), "more than one column named 'age'"),
        (CLEAN.replace(",y\n", ",yy\n"), "Did you mean 'yy'"),
        (lines(*LINES), "--header"),
        (lines(HEADER), "no rows"),
        ("", "is empty"),
        (FORMS["gzip"][:-50], "cut-off gzip"),
        (PEOPLE.to_parquet()[:-50], "can't be read"),
        (b"PK\x03\x04 and no more", "can't be read as a spreadsheet"),
    ],
    ids=range(19),
)
def test_refusals_name_the_cause(content, message, write, size):
    with pytest.raises(InputError, match=message):
        fit(write(content))


def test_levels_in_another_case_are_reported_or_merged(write):
    path = write(with_cell(PEOPLE.city.tolist().index("Oslo"), "city", "OSLO"))
    assert "'OSLO' and 'Oslo' count as different. --ignore-case" in fit(path)[1]
    assert_same_model(path, roles=Roles("y", ignore_case=True))


def test_numbers_with_a_unit_are_pointed_out(write):
    assert "have a unit" in fit(write(respelled(age="{} years".format)))[1]


def test_two_stray_quotes_do_not_swallow_the_rows_between(write, size):
    rows = [f'"{line}' if k in (200, 205) else line for k, line in enumerate(LINES)]
    with pytest.raises(InputError, match="line 202: a quote is not closed"):
        fit(write(lines(HEADER, *rows)))


def test_parquet_types(write):
    frame = PEOPLE.assign(day=PEOPLE.joined[::-1].array.tz_localize("UTC").tz_convert("Asia/Tokyo"))
    stored = frame.astype({"city": "category", "age": "UInt8", "joined": "datetime64[ns]"}).assign(
        income=frame.income.map("{:.2f}".format).map(Decimal),
    )
    assert_same_model(write(stored.to_parquet()), frame)


def test_parquet_intervals_are_days():
    """Arrow can't write this type. DuckDB wrote the file, from INTERVAL 36 HOUR."""
    with open_source(str(Path(__file__).with_name("interval.parquet")), ReadOptions()) as source:
        assert source.read(source.settle([0])).values.tolist() == [[1.5]]


def test_a_pandas_index_is_ignored_and_reported(write):
    fitted, _ = fit(write(PEOPLE.to_csv()))
    assert list(fitted.encoder.ignored) == ["Unnamed: 0"]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("country,2019,2020\nNO,1,2\nSE,3,4\nDK,5,6\n", ("country", "2019", "2020"), 3),
        ("0,1,2\n1.5,2.5,3\n4,5,6\n", ("0", "1", "2"), 2),
        ("a,b\nx,u\ny,v\n", ("a", "b"), 2),
        ("By,Ann\nOn,2024-01-31\n\nx,y\n1,2\n3,4\n5,6\n", ("x", "y"), 3),
        ("By,Ann\nOn,2024-01-31\nx,y,z\n1,2,3\n3,4,5\n5,6,7\n", ("x", "y", "z"), 3),
        ("Sales,\nx,y\n1,2\n", ("x", "y"), 1),
        ("x,y\n(s),(m)\n1,2\n3,4\n", ("x", "y"), 2),
        ("x,y,z\nNA,NA,NA\n1,2,3\n4,5,6\n", ("x", "y", "z"), 3),
        ("x,y,\n1,2,seen\n3,4,\n5,6,\n", ("x", "y", "Unnamed: 2"), 3),
        ('x\n1\n""\n3\n\n', ("x",), 3),
        ("x\n1,5\n2,5\n3\n", ("x",), 3),
        ("kind,n\nTotal,1\nPart,2\nTotal,3\n", ("kind", "n"), 3),
        ("price, net;n\n1,5;2\n2,5;3\n", ("price, net", "n"), 2),
    ],
)
def test_finding_the_header(text, names, rows, write):
    with open_source(str(write(text)), ReadOptions()) as source:
        assert (source.names, len(source.read({0: AS_TEXT}))) == (names, rows)


def test_the_header_can_be_given(write):
    frame = PEOPLE.set_axis([*(f"column{j}" for j in range(1, 7)), "y"], axis=1)
    assert_same_model(write(lines(*LINES)), frame, Roles("column7"), header=0)
    assert_same_model(write(lines("a,b,c,d,e,f,g", CLEAN)), header=2)


@pytest.mark.parametrize("name", ["room_no", "StockCode", "zip", "patient ID"])
def test_letters_make_codes_a_category_if_the_name_agrees(name, write):
    frame = PEOPLE.assign(**{name: ["207a", *(200 + PEOPLE.age[1:]).astype(str)]})
    notes = assert_same_model(path := write(frame.to_csv(index=False)), frame)
    assert fit(path)[0].encoder.kinds[name] == "category"
    assert "'207a', and was read as a category" in notes
    with pytest.raises(InputError, match=r"'207a'.*--drop"):
        fit(write(frame.rename(columns={name: "casino"}).to_csv(index=False)))


@pytest.mark.parametrize("mark", ["#SPILL!", "#WERT!", "#¡DIV/0!", "#N/D", "#####", "Err:502"])
def test_more_spreadsheet_errors_are_missing(mark, write):
    frame = PEOPLE.assign(income=PEOPLE.income.mask(PEOPLE.index == 200))
    assert_same_model(write(with_cell(200, "income", mark)), frame)


def test_numbers_that_may_be_marks_or_codes_are_pointed_out(write):
    assert "--missing=-999" in fit(path := write(with_cell(7, "age", "-999")))[1]
    assert "--missing" not in fit(path, missing=("-999",))[1]
    assert "--missing" not in fit(write(with_cell(7, "income", "999")))[1]
    assert "'0042' looks like a code" in fit(write(with_cell(7, "age", "0042")))[1]


def test_row_numbers_without_a_heading(write, size):
    path = write(lines(HEADER, *(f'"{k}",{line}' for k, line in enumerate(LINES, 1))))
    with open_source(str(path), ReadOptions()) as source:
        assert source.names == ("Unnamed: 0", *PEOPLE)
    assert_allclose(fit(path)[0].choice.risk, fit(write(CLEAN))[0].choice.risk)


def test_cells_wrapped_for_a_spreadsheet(write, size):
    assert_same_model(write(PEOPLE.assign(age=PEOPLE.age.map('="{}"'.format)).to_csv(index=False)))


def summed(label, rows=slice(None), how="sum"):
    cells = PEOPLE[["age", "income", "change", "y"]][rows].agg(how).round(3)
    return f"{label},{cells.age},{cells.income},,,{cells.change},{cells.y}"


@pytest.mark.parametrize(
    "rows",
    [
        [summed("Total"), *LINES],
        [*LINES, summed("Total"), summed("Average", how="mean")],
        [*LINES, summed("Total"), "", "Source: the club,,,,,,", "Notes: none,,,,,,"],
        [
            *LINES[:100],
            summed("North Total", slice(100)),
            *LINES[100:],
            summed("Subtotal", slice(100, None)),
            summed("Grand total"),
        ],
    ],
)
def test_totals_among_the_data_are_dropped(rows, write, size):
    assert "of totals or averages" in assert_same_model(write(lines(HEADER, *rows)))


@pytest.mark.parametrize("level", ["Total", "Average", "Total loss"])
@pytest.mark.parametrize("step", [6, 1000])
def test_a_level_that_sounds_like_a_total_is_kept(level, step, write):
    frame = PEOPLE.assign(city=PEOPLE.city.mask(PEOPLE.index % step == 3, level))
    assert_same_model(write(frame.to_csv(index=False)), frame)
