"""Which rows are data and what a column holds, whatever the size or the form of the table."""

import gzip
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from tikhon.data.cells import Numbers
from tikhon.data.findings import learn_encoding
from tikhon.data.table import as_table
from tikhon.errors import InputError
from tikhon.io.tables import ReadOptions, delimited, open_source
from tikhon.io.tables.source import AS_TEXT

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "region": RNG.choice(["North", "South"], 400),
        "units": RNG.integers(1, 90, 400),
        "price": RNG.uniform(5, 50, 400).round(2),
        "y": RNG.uniform(30, 200, 400).round(2),
    }
)
HEADER, *LINES = SALES.to_csv(index=False).splitlines()
MODEL = {"region": {"North", "South"}, "units": (), "price": ()}


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 4000)


def saved(*lines):
    Path("data.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return "data.csv"


def csv(frame, **options):
    return saved(frame.to_csv(index=False, **options).rstrip("\n"))


def read(name, **options):
    with open_source(name, ReadOptions(**options)) as source:
        return source.read(source.settle(range(len(source.names))))


def learn(data):
    return learn_encoding(table := as_table(data), np.ones(len(table)))


def statistic(label, how):
    return ",".join([label, *(f"{v:.2f}" for v in SALES.iloc[:, 1:].agg(how))])


@pytest.mark.parametrize("rows", [12, 400, 1000])
@pytest.mark.parametrize("levels", [["Poor", "Good", "Average"], ["Good"] * 11 + ["Average"]])
def test_a_level_called_average_is_no_mean_of_steady_columns(rows, levels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal([47.5, -122.2, 50], [0.1, 0.1, 20], (rows, 3)).round(4))
    frame = frame.add_prefix("x").assign(state=np.resize(levels, rows))
    assert len(read(csv(frame), margins="keep")) == rows
    if frame.state.eq("Average").sum() > 1:
        assert len(read(csv(frame))) == rows


@pytest.mark.parametrize("first", [("Mean", "mean"), ("Total", "sum")])
def test_statistics_under_a_total_are_doubts(first):
    more = [statistic(how.title(), how) for how in ("median", "std", "min", "max", "count")]
    name = saved(HEADER, *LINES, "", statistic(*first), *more)
    with pytest.raises(InputError, match="line 404: the row may hold totals"):
        read(name)
    assert len(read(name, margins="drop")) == 400


def test_a_first_row_of_sums_is_a_total_and_a_last_brand_is_none():
    assert len(read(saved(HEADER, statistic("United States", "sum"), *LINES))) == 400
    assert len(read(saved(HEADER, *LINES, "Total Wine & More,12,20.5,44.3"))) == 401
    with pytest.raises(InputError, match="may hold totals"):
        read(saved(HEADER, *LINES, "Total for the year,9000,9000,9000"))


def test_many_subtotals_pass_their_trial():
    groups = [SALES[k : k + 4] for k in range(0, 400, 4)] * 3
    rows = [(*one.to_csv(index=False).split()[1:], f",{one.units.sum()},,") for one in groups]
    lines = [line for group in rows for line in (*group[:-1], "Subtotal" + group[-1])]
    assert len(read(saved(HEADER, *lines))) == 1200


@pytest.mark.parametrize("ending", [[",,,", "Paris,,,", "Lima,,,"], ["Note: x,,,", "Lima,,,"]])
def test_rows_to_predict_with_only_a_name_are_no_notes(ending):
    assert len(read(saved(HEADER, *LINES, *ending), model=MODEL)) == 400 + len(ending)


def test_a_sentence_that_could_be_a_row_to_predict_is_a_doubt():
    name = saved(HEADER, *LINES, ",,,", "Source: the club,,,")
    with pytest.raises(InputError, match="line 403: the row may hold a note"):
        read(name, model=MODEL)
    assert [len(read(name, model=MODEL, margins=way)) for way in ("drop", "keep")] == [400, 402]


@pytest.mark.parametrize("model", [None, {"units": (), "price": ()}])
@pytest.mark.parametrize("row", ["Ann,unknown,refused,1st", "Ann,lost,away,away", ",unknown,x,y"])
def test_a_first_row_with_excuses_is_a_doubt(row, model):
    with pytest.raises(InputError, match="line 2: the row may hold units"):
        read(saved(HEADER, row, *LINES), model=model)


@pytest.mark.parametrize("ending", ['"Source: ONS, 2024",,,\n', "\x1a", "\n\n"])
def test_what_follows_a_long_table(ending):
    Path("data.csv").write_text("\n".join([HEADER, *LINES, ending]))
    assert len(read("data.csv")) == 400


@pytest.mark.parametrize("cell", ['"one\ntwo"', '"a, b\n\n""c"""', '"\n"'])
def test_an_inch_mark_moves_no_boundary_and_arrow_reads_on(cell, monkeypatch):
    rows = [f"a,{cell},{k}.5" + "\n" * (k % 50 == 0) for k in range(1500)]
    rows[5], rows[-1] = '12" pipe,x,5.5', "a,x,1499.5"
    parsed, slowly = [], delimited.Delimited._rows
    monkeypatch.setattr(delimited.Delimited, "_rows", lambda *a: parsed.append(a) or slowly(*a))
    assert_array_equal(read(saved("a,b,y", *rows)).values[:, 2], np.arange(1500) + 0.5)
    assert [line for _, text, line in parsed if text] == [1]
    rows[1400] = "a,x,late"
    line = "\n".join(rows[:1400]).count("\n") + 3
    with pytest.raises(InputError, match=f"line {line}: column 'y'"):
        read(saved("a,b,y", *rows))


@pytest.mark.parametrize("gaps", [0.3, 1])
def test_gaps_and_empty_rows_take_no_growing_memory(gaps, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**15)
    empty = np.arange(400)[:, None] % 2 * (np.random.default_rng(0).random(SALES.shape) < gaps)
    lines, peaks = SALES.mask(empty > 0).to_csv(index=False).splitlines()[1:], []
    for repeats in (50, 50, 250):
        name = saved(HEADER, *lines * repeats, LINES[0])
        tracemalloc.start()
        with open_source(name, ReadOptions(streamed=True)) as source:
            source.settle(range(4))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_the_size_of_a_gzip_file_follows_its_compression():
    Path("data.gz").write_bytes(gzip.compress(b"a,b\n" + b"0,1\n" * 100_000))
    with open_source("data.gz", ReadOptions()) as source:
        assert source.cells(2) == pytest.approx(200_000, rel=0.1)


@pytest.mark.parametrize("title", ["Filters: North, South, East, West", "By,Jo,Team,Finance"])
def test_the_row_with_the_target_beats_a_wide_title(title):
    assert read(saved(title, "", HEADER, *LINES), target="y").names == tuple(SALES)


@pytest.mark.parametrize("rows", range(100, 140, 8))
def test_a_table_that_ends_soon_after_its_head(rows):
    with open_source(saved("Sales", "", HEADER, *LINES[:rows]), ReadOptions()) as source:
        assert len(source.read(source.settle(range(4)))) == rows and len(source.notes) == 1


def test_quoted_row_names_without_a_heading():
    rows = (f'"car {k}",{line}' for k, line in enumerate(LINES))
    assert read(saved('"region","units","price","y"', *rows)).names == ("Unnamed: 0", *SALES)


def test_parquet_with_bytes_and_lists():
    columns = {
        "bytes": [b"\xff\xfe", b"\x80a"] * 10,
        "key": pa.array([uuid.UUID(int=2**127 + k % 2).bytes for k in range(20)], pa.uuid()),
        "list": [[1, 2]] * 20,
    }
    pq.write_table(pa.table(columns), "data.parquet")
    for table in (read("data.parquet"), as_table(pa.table(columns).select([0, 1]))):
        assert [len(text.labels) for text in table.texts.values()] == [2, 2]


@pytest.mark.parametrize("unit", "YQMD")
def test_parquet_periods_are_dates(unit):
    frame = pd.DataFrame({"p": pd.period_range("1968", periods=9, freq=unit)}).shift()
    frame.to_parquet("data.parquet")
    table = read("data.parquet")
    assert table.dates == {0}
    assert_array_equal(table.values, as_table(frame).values)


def test_a_column_shows_the_style_of_another_in_a_file_and_in_a_frame():
    frame = pd.DataFrame(
        [(f"{k % 9 + 1}.{100 + k}", f"{k},5") for k in range(40)], None, ["a", "b"]
    )
    for data in (frame, read(csv(frame, sep=";"))):
        assert learn(data)[1][0].tolist() == [1100, 0.5]


def test_rare_words_are_counted_by_rows_in_a_file_and_in_a_frame():
    frame = pd.DataFrame({"a": [f"{k % 40}.5" for k in range(2000)] + list("uvwxyz"), "b": 1})
    for attempt in (lambda: learn(frame), lambda: read(csv(frame))):
        with pytest.raises(InputError, match="'u', which is not a number"):
            attempt()


@pytest.mark.parametrize(("last", "first"), [("2.500", 1250), ("2.5", 1.25), ("0.250", 1.25)])
def test_one_late_cell_proves_the_mark_of_plain_numbers(last, first):
    name = saved("a;b", *["1.250;0,5", "+12.500;1,5"] * 500, f"{last};2,5")
    assert read(name).values[0, 0] == first


@pytest.mark.parametrize("dtype", [int, float, str])
def test_whole_numbers_that_are_all_dates(dtype):
    dates = pd.DataFrame({"day": pd.date_range("2022-12-01", periods=60), "x": np.arange(60) % 7})
    frame = dates.assign(day=dates.day.dt.strftime("%Y%m%d").astype(dtype))
    frame.to_parquet("data.parquet")
    encoder, expected = learn(dates)
    for table in (read(csv(frame)), read("data.parquet")):
        assert_array_equal(table.values, expected)
    assert_array_equal(learn(frame)[1], expected)
    assert_array_equal(encoder.encode(as_table(frame[40:])), expected[40:])
    # One number that is no date makes numbers of all, and a model of numbers reads on so.
    numbers = learn(frame.astype(float).replace(20221231, 20221232))[0]
    assert numbers.encode(as_table(frame))[0, 0] == 20221201


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([" $-   ", " $1,262.00 ", " $(2.50)"], [0, 1262, -2.5]),
        (["02JAN1970:12:00:00", "1970/01/02 01:00:00 PM GMT+1", "Feb-70"], [1.5, 1.5, 31]),
    ],
)
def test_more_spellings(cells, values):
    assert learn(pd.DataFrame({"x": cells}))[1][:, 0].tolist() == values


@pytest.mark.parametrize("cells", [["$100", "€100", "£100"], ["23:10", "45:30", "12:05"]])
def test_what_only_looks_like_values_is_a_category(cells):
    assert read(csv(SALES.assign(v=np.resize(cells, 400)))).readings[4].kind == "category"


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize(
    "late",
    [
        *(
            f"North,3,{cell},1.5"
            for cell in ("NA", " 7.5 ", '"7.5"', "(7.5)", "0x1A", "1e3", "inf")
        ),
        *(
            "",
            ",,,",
            "NA,NA,NA,NA",
            HEADER,
            '"North\nEast",3,,1.5',
            "North,3,soon,1.5",
            "a,1,2,3,4",
        ),
    ],
)
def test_parsing_straight_to_numbers_changes_nothing(late, separator, monkeypatch):
    def outcome(known):
        try:
            with open_source("data.csv", ReadOptions(streamed=True)) as source:
                table = source.read(source.settle(range(4), known))
        except InputError as error:
            return str(error)
        return table.values.tobytes(), table.texts, table.readings, source.notes

    rows = HEADER, *LINES * 4, late, *LINES
    saved(*(row.replace(",", ";").replace(".", ",") if separator == ";" else row for row in rows))
    ways, made, init = [{}, {2: AS_TEXT}], [], Numbers.__init__
    monkeypatch.setattr(Numbers, "__init__", lambda *given: made.append(init(*given)))
    found = list(map(outcome, ways))
    assert made
    monkeypatch.setattr(delimited.Delimited, "_marks", lambda self: {})
    assert found == list(map(outcome, ways))


@pytest.mark.parametrize("row", [' "North",3,4.5,9', 'North,  "3",4.5,9', 'North,3,  "4.5",9'])
def test_a_late_quote_after_spaces_is_read_as_an_early_one(row):
    late, plain = (read(saved(HEADER, *LINES, one, *LINES)) for one in (row, "North,3,4.5,9"))
    assert_array_equal(late.values, plain.values)


@pytest.mark.parametrize("rows", [5, 400])
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_file_that_is_cut_off_inside_quotes_is_refused(rows, end):
    Path("data.csv").write_text("\n".join([HEADER, *LINES[:rows], 'North,3,4.5,"12']) + end)
    with pytest.raises(InputError, match=f"line {rows + 2}: a quote is not closed"):
        read("data.csv")


@pytest.mark.parametrize("model", [None, MODEL])
@pytest.mark.parametrize("row", ["North\t3\t4.5\t9", "Far North Isle;3;4.5;9"])
def test_last_rows_with_another_separator_are_no_notes(row, model):
    with pytest.raises(InputError, match=r"line 402: the row has"):
        read(saved(HEADER, *LINES, row, row), model=model)


@pytest.mark.parametrize("empty", [60, 3000])
def test_a_note_above_a_sheets_empty_rows(empty):
    assert len(read(saved(HEADER, *LINES, "Source: the club,,,", *[",,,"] * empty))) == 400


@pytest.mark.parametrize("start", ["", "\ufeff", "\f"])
def test_joined_files_repeat_their_names_and_units(start):
    head = start + '"region","units","price","y"', ",pieces,EUR,points"
    assert len(read(saved(*head, *LINES, *head, *LINES[:200]))) == 600


def test_dates_that_end_as_a_category_are_pointed_out():
    days = [f"2021-03-{k % 28 + 1:02}" if k < 300 else f"week {k % 9}" for k in range(400)]
    with open_source(csv(SALES.assign(day=days)), ReadOptions()) as source:
        assert source.settle([4])[4].kind == "category"
    assert "'day' mixes dates with words" in " ".join(source.notes)


def test_a_frames_stored_numbers_say_nothing_of_the_text_among_them():
    assert learn(pd.DataFrame({"a": [1.125, "2,5", 3.5]}))[1][:, 0].tolist() == [1.125, 2.5, 3.5]
    with pytest.raises(InputError, match=r"could be 1234 or 1\.234"):
        learn(pd.DataFrame({"a": [0.5, "1,234", 3.5]}))


def test_marks_of_the_writing_direction_are_padding():
    assert learn(pd.DataFrame({"a": ["\u200e1.5", "2.5\u200f"]}))[1][:, 0].tolist() == [1.5, 2.5]


def test_a_lone_count_of_the_rows_is_no_data():
    assert len(read(saved(HEADER, *LINES, "Count,400,400,400"))) == 400
    assert len(read(saved(HEADER, *LINES, "Count:,,,400"))) == 400
    assert len(read(saved(HEADER, *LINES, "Count,400,7.5,81.2"))) == 401


@pytest.mark.parametrize("row", [1, 390])
def test_a_cell_under_an_empty_last_heading_is_read_wherever_it_is(row):
    lines = [line + "," + "check" * (k == row) for k, line in enumerate(LINES)]
    table = read(saved(HEADER + ",", *lines))
    assert (len(table), table.names[-1]) == (400, "Unnamed: 4")
