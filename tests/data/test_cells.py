"""What cells mean, and the same table from every kind of frame."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commandline import people
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tikhon as tk
from tikhon.data import targets
from tikhon.data.arrow import strings
from tikhon.data.cells import CellError, kinds_of
from tikhon.data.census import read_column, settle
from tikhon.data.dates import DAY_FIRST, MONTH_FIRST, Moments
from tikhon.data.findings import learn_encoding
from tikhon.data.layout import UNSEEN
from tikhon.data.numerals import plain_numbers, read_numbers
from tikhon.data.table import as_table, stack
from tikhon.errors import InputError

X = people(40).drop(columns="y")
GAPPY = X.convert_dtypes().mask(np.eye(*X.shape, dtype=bool))


def learn(data):
    table = as_table(data)
    return learn_encoding(table, np.ones(len(table)))


def read(*cells):
    return read_column("x", cells, settle(cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234", " 7 "], [1234.5, 1234, 7]),
        (["1.234,5", "1.234", "7"], [1234.5, 1234, 7]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["12,34,567", "1 234", "1'234"], [1234567, 1234, 1234]),
        (["(12)", "12-", "\N{MINUS SIGN}12", "-$12", "$-12", "($12)"], [-12] * 6),
        (["12,5 %", "3 €", "1,5E-3"], [0.125, 3, 0.0015]),
        (["\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH FULL STOP}5", "TRUE", "false"], [1.5, 1, 0]),
        (["1.5", "", "n/a", "#REF!", "?", "."], [1.5, *[np.nan] * 5]),
        (["1970-01-02", "3 Jan 1970", "Feb 1970", "1970-03"], [1, 2, 31, 59]),
        (["1970Q1", "1970-Q2", "Q3 1970", "1970 q4", "1970M02"], [0, 90, 181, 273, 31]),
        (["Fri Jan  2 12:00:00 1970", "Sat Jan 03 07:00:00 +0100 1970"], [1.5, 2.25]),
        (["13/01/1970 6:00 PM", "02/01/1970"], [12.75, 1]),
    ],
)
def test_spellings(cells, values):
    assert_array_equal(read(*cells), values)


@pytest.mark.parametrize("cell", ["1,2,3", "1 2", "10²", "½", "1_000", "--1", "1.2.3", "$", "e5"])
def test_what_is_no_number(cell):
    assert kinds_of([cell]) == [False]


@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_grouped_number_is_read_exactly(value, marks):
    cell = f"{value:,}".translate(str.maketrans(",.", marks))
    assert read_numbers(strings([cell]), marks[1])[0] == float(value)


@given(
    st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2199, 1, 1)),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%m-%d-%Y %I:%M:%S.%f %p", "%b %d, %Y %H:%M:%S.%f"]),
)
def test_any_moment_is_read_exactly(moment, pattern):
    days = (moment - dt.datetime(1970, 1, 1)) / dt.timedelta(days=1)
    order = DAY_FIRST if pattern.startswith("%d") else MONTH_FIRST
    assert Moments(strings([moment.strftime(pattern)])).days(order, 1969)[0] == days


def test_arrow_reads_no_number_otherwise_than_the_grammar():
    rng = np.random.default_rng(0)
    characters = list("0123456789" * 2 + "..,,--+eE_ xd")
    cells = ["".join(rng.choice(characters, size)) for size in rng.integers(1, 9, 20_000)]
    plain = [plain_numbers(strings([cell])) for cell in cells]
    for decimal in ".,":
        read = [k for k, found in enumerate(plain) if found and found[1] in (None, decimal)]
        assert len(read) > 2000
        expected = read_numbers(strings(cells), decimal)[read]
        assert_array_equal([plain[k][0][0] for k in read], expected)


@given(st.lists(st.text("0123456789.,/-: eE%(Ta٣", max_size=12), max_size=6))
def test_any_cells_are_read_or_refused(cells):
    reading = settle(cells)
    try:
        assert reading.kind == "category" or len(read_column("x", cells, reading)) == len(cells)
    except CellError as error:
        assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3+"],
        [*map(str, range(1, 23)), "X", "Y"],
        ["2010-11", "2011-12", "2012-13"],
        ["2020_01", "2020_02"],
        ["1.2.10", "1.3.11"],
        ["None", "Some"],
        [*map(str, range(1000, 1040)), *(f"PC {k}" for k in range(15))],
    ],
)
def test_categories(cells):
    assert settle(cells).kind == "category"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "about 3"], "'about 3', which is not a number"),
        (["1,234", "567"], "could be 1.234 or 1234|could be 1234 or 1.234"),
        (["01/02/2024", "03/04/2024"], "day or the month"),
        (["13/01/2024", "01/13/2024"], "swapped"),
        (["1.5", "2,5"], "another decimal mark"),
    ],
)
def test_doubts_are_errors(cells, message):
    with pytest.raises(InputError, match=message):
        read(*cells)


def zoned(frame):
    return frame.assign(joined=frame.joined.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))


FRAMES = {
    "objects": lambda: GAPPY.astype(object),
    "text": lambda: GAPPY.astype("string"),
    "decimals": lambda: GAPPY.assign(income=GAPPY.income.map(Decimal, na_action="ignore")),
    "categorical": lambda: GAPPY.astype({"city": "category"}),
    "periods": lambda: GAPPY.assign(joined=GAPPY.joined.dt.to_period("D")),
    "time zone": lambda: zoned(GAPPY),
    "arrow types": lambda: zoned(GAPPY).convert_dtypes(dtype_backend="pyarrow"),
    "arrow dates": lambda: GAPPY.astype({"joined": "date32[pyarrow]"}),
    "numbered": lambda: GAPPY.set_axis(range(6), axis=1),
    "mixed names": lambda: GAPPY.set_axis(["a", 1, 2.5, ("b", 1), None, "c"], axis=1),
    "object array": lambda: GAPPY.to_numpy(),
    "polars": lambda: pl.from_pandas(zoned(GAPPY)),
    "polars dates": lambda: pl.from_pandas(GAPPY).cast({"joined": pl.Date, "city": pl.Categorical}),
    "arrow": lambda: pa.table(zoned(GAPPY)),
    "arrow dictionary": lambda: pa.table(GAPPY.astype({"city": "category"})),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_frame_gives_the_same_matrix(kind):
    encoder, expected = learn(GAPPY)
    assert list(encoder.kinds.values()) == ["category", *["number"] * 2, "date", *["number"] * 2]
    assert encoder.missing == dict.fromkeys(X, 1)
    frame = FRAMES[kind]()
    own, x = learn(frame)
    assert_allclose(x, expected)
    for row in range(7):
        assert_allclose(own.encode(as_table(frame[row : row + 1])), expected[[row]])
    if kind != "mixed names":
        assert_allclose(encoder.encode(as_table(frame)), expected)


def test_durations_are_days():
    frame = pd.DataFrame({"wait": pd.to_timedelta([12, None, 48], "h")})
    for data in (frame, pl.from_pandas(frame), pa.table(frame), frame.to_numpy()):
        assert_array_equal(as_table(data).values[:, 0], [0.5, np.nan, 2])


def test_an_array_of_floats_is_not_copied():
    x = np.random.default_rng(0).normal(size=(20, 3))
    encoder, encoded = learn(x)
    assert encoded is x
    assert encoder.encode(as_table(x)) is x


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X.set_axis(list("abcdaf"), axis=1), "more than one column named 'a'"),
        (pd.DataFrame({"a": [[1], [2]]}), "'a' holds lists"),
        (pl.DataFrame({"a": [[1], [2]]}), "'a' holds lists"),
        (pl.LazyFrame({"a": [1, 2]}), "collect"),
        (pd.DataFrame({"a": [1j, 2]}), "Complex"),
        (pd.DataFrame(index=range(3)), "no column"),
    ],
)
def test_frames_that_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        learn(data)


def test_new_rows_in_another_spelling():
    encoder, _ = learn(pd.DataFrame({"x": ["1.234,5", "7"], "c": pd.Categorical([True, False])}))
    new = pd.DataFrame({"X ": ["1.234", "8"], "c": [False, True]})
    assert_array_equal(encoder.encode(as_table(new)), [[1234, 0], [8, 1]])
    assert_array_equal(
        encoder.encode(as_table(new.assign(**{"X ": ["1.234", "8.5"]})))[:, 0], [1.234, 8.5]
    )


def test_a_level_matches_in_another_case_only_if_that_leaves_no_doubt():
    encoder, _ = learn(pd.DataFrame({"c": ["AA", "Aa", "Bb"]}))
    new = as_table(pd.DataFrame({"c": ["Aa", "aa", "BB"]}))
    assert_array_equal(encoder.encode(new)[:, 0], [1, UNSEEN, 2])


def test_numbers_and_dates_are_not_taken_for_each_other():
    encoder, _ = learn(X)
    with pytest.raises(InputError, match="'joined' holds numbers, but was a date"):
        encoder.encode(as_table(X.assign(joined=45000)))
    with pytest.raises(InputError, match="'age' holds dates, but was a number"):
        encoder.encode(as_table(X.assign(age=X.joined)))


def test_every_split_reads_a_column_alike():
    table = as_table(pd.DataFrame({"children": ["1", "2", "1", "3+"]}))
    encoder, _ = learn_encoding(table.take(np.arange(3)), np.ones(3))
    assert encoder.encode(table)[3, 0] == UNSEEN


@pytest.mark.parametrize(
    ("name", "values", "ignored"),
    [
        ("name", [f"p{k}" for k in range(40)], True),
        ("remark", [f"p{k}" if k < 15 else None for k in range(40)], True),
        ("subject", [f"p{k % 20}" for k in range(40)], False),
        ("county", [f"p{k % 25}" for k in range(40)], False),
        ("PassengerId", range(40), True),
        ("row_id", range(100, 140), True),
        ("year", range(1980, 2020), False),
        ("acid", range(40), False),
        ("site_id", [k % 4 for k in range(40)], False),
    ],
)
def test_identifiers(name, values, ignored):
    assert (name in learn(X.assign(**{name: values}))[0].ignored) == ignored


def test_stacked_chunks_are_the_whole_table():
    chunks = [as_table(GAPPY[start : start + 3]) for start in range(0, 40, 3)]
    assert_allclose(learn(stack(chunks))[1], learn(GAPPY)[1])


def test_targets_and_times_are_read_as_predictors_are():
    assert_array_equal(targets.numbers("y", ["1,5", " 2 "], 2), [1.5, 2])
    for absent in (["1", "n/a"], pd.array([1, None]), pd.array([True, None]), pl.Series([1, None])):
        with pytest.raises(InputError, match="missing"):
            targets.numbers("y", absent, 2)
    with pytest.raises(InputError, match="use a classifier"):
        targets.numbers("y", ["a", "b"], 2)
    assert_array_equal(targets.time_codes(["1/13/2024", "12/1/2023", "2/1/2024"], 3), [1, 0, 2])
    assert_array_equal(targets.time_codes(zoned(X).joined, 40), X.joined.rank(method="dense") - 1)
    with pytest.raises(InputError, match="missing"):
        targets.time_codes(GAPPY.joined, 40)


def test_a_target_of_durations_is_in_days_and_one_of_dates_is_refused():
    hours = pd.Series(pd.to_timedelta([12, 36, None], "h"))
    assert_allclose(targets.numbers("y", hours[:2], 2), [0.5, 1.5])
    with pytest.raises(InputError, match="missing"):
        targets.numbers("y", hours, 3)
    with pytest.raises(InputError, match="y holds dates"):
        targets.numbers("y", pd.date_range("2024", periods=3), 3)


def test_masked_cells_are_missing():
    x = np.random.default_rng(0).normal(size=(40, 2))
    hidden, y = np.ma.masked_greater(x, 1), x.sum(axis=1)
    expected = tk.LinearRegressor().fit(hidden.filled(np.nan), y).coef_
    assert_allclose(tk.LinearRegressor().fit(hidden, y).coef_, expected)
    with pytest.raises(InputError, match="y has missing"):
        tk.LinearRegressor().fit(x, hidden[:, 0])


def test_weights_and_groups_can_be_frames_of_one_column():
    column = pd.DataFrame({"a": [2, 4, 2]})
    assert_allclose(targets.row_weights(column, 3), [0.5, 1, 0.5])
    assert_array_equal(targets.group_codes(column, 3), [0, 1, 0])


def test_common_slips_are_named(tmp_path):
    x = np.arange(20.0).reshape(10, 2)
    with pytest.raises(InputError, match="X is a dict"):
        tk.LinearRegressor().fit({"a": x[:, 0]}, x[:, 1])
    with pytest.raises(InputError, match="has 2 columns"):
        tk.Regressor().fit(x, x)
    with pytest.raises(InputError, match="model comes first"):
        tk.save(tmp_path / "model", tk.LinearRegressor().fit(x, x[:, 0]))


@pytest.mark.parametrize("remark", ["check this", 4.2])
def test_a_remark_beside_the_table_is_not_needed_to_predict(remark):
    frame = people().drop(columns="y")
    model = tk.LinearRegressor().fit(frame.assign(aside=pd.Series({3: remark})), people().y)
    assert model.fitted_.encoder.ignored == {"aside": "it has a value in only one row"}
    assert_allclose(
        model.predict(frame), tk.LinearRegressor().fit(frame, people().y).predict(frame)
    )


@pytest.mark.parametrize("name", ["No.", "S.No", "InvoiceNo", "order_nr", "#", "NO", "year"])
def test_serial_numbers_under_other_names(name):
    frame = people().assign(**{name: np.arange(60)})
    encoder, _ = learn_encoding(as_table(frame), np.ones(60))
    assert (name in encoder.ignored) == (name not in ("NO", "year"))


def test_a_limit_of_detection_is_no_code():
    assert settle(["<5", *map(str, range(30, 60))], name="code").kind == "number"


def test_an_exposure_is_not_taken_for_its_logarithm():
    days = np.linspace(1, 365, 60)
    with pytest.raises(InputError, match="no logarithm"):
        tk.LinearRegressor(loss="poisson").fit(people()[["change"]], people().age, offset=days)
