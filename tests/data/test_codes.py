"""Codes for a missing value, and identifiers: judged by what a column holds."""

import json

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from numpy.testing import assert_allclose
from streams import in_chunks

import tikhon as tk
from tikhon.data.codes import codes_among, far_codes
from tikhon.errors import InputError
from tikhon.io.tables import delimited
from tikhon.report import page
from tikhon.streaming import survey

pytestmark = pytest.mark.filterwarnings("error::tikhon.errors.DataWarning")


def readings(rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(3, 1, (rows, 3))
    return x, x[:, 0] + rng.normal(0, 0.4, rows), rng


@pytest.mark.parametrize("code", [-200, -999.9, 9999, 99, 500, 1e20, np.float32(-9999.9)])
@pytest.mark.parametrize("share", [0.01, 0.18, 0.7])
@pytest.mark.parametrize("kind", [np.ascontiguousarray, np.asfortranarray, pd.DataFrame])
def test_a_code_in_a_predictor_is_a_missing_cell(code, share, kind):
    x, y, rng = readings()
    x[rows := rng.random(1000) < share, 0] = code
    with pytest.warns(tk.DataWarning, match="'x0' repeats"):
        model = tk.LinearRegressor().fit(kind(x), y)
    assert (x[rows, 0] == code).all()
    gappy = np.where(x == code, np.nan, x)
    assert_allclose(model.predict(x), tk.LinearRegressor().fit(gappy, y).predict(gappy))


@pytest.mark.parametrize("rows", [40, 3000])
@pytest.mark.parametrize(
    ("draw", "codes"),
    [
        (lambda rng, n: rng.integers(1, 6, n), [99]),
        (lambda rng, n: rng.integers(1, 6, n), [97, 98, 99]),
        (lambda rng, n: rng.integers(0, 2, n), [-9]),
        (lambda rng, n: rng.normal(size=n), [-999, 9999]),
        (lambda rng, n: rng.uniform(2, 1400, n).round(), [-200]),
    ],
)
def test_kinds_of_codes(draw, codes, rows):
    cells = np.append(draw(np.random.default_rng(0), rows), np.repeat(codes, 4)) * 1.0
    assert far_codes(cells[:, None]) == {0: codes}


def test_a_lone_slip_hides_no_code():
    cells = np.concatenate([readings()[1], [-200] * 100, [-54321]])
    assert far_codes(cells[:, None]) == {0: [-200]}


HONEST = {
    "zero-inflated": lambda rng, n: (rng.random(n) < 0.4) * rng.normal(1000, 20, n),
    "zero-inflated, standardized": lambda rng, n: (HONEST["zero-inflated"](rng, n) - 400) / 491.3,
    "top-coded": lambda rng, n: np.minimum(rng.lognormal(11, 1, n).round(), 999_999),
    "capped age": lambda rng, n: np.minimum(rng.integers(18, 110, n), 99),
    "floored": lambda rng, n: np.maximum(rng.normal(size=n), -1),
    "doses": lambda rng, n: rng.choice([0, 1, 10, 100, 1000], n),
    "rare flag": lambda rng, n: rng.random(n) < 0.05,
    "signs": lambda rng, n: rng.integers(-1, 2, n),
    "counts": lambda rng, n: rng.negative_binomial(0.2, 0.02, n),
    "two clusters": lambda rng, n: rng.normal(size=n) + 1000 * (rng.random(n) < 0.1),
    "copies in a long tail": lambda rng, n: np.repeat(rng.standard_cauchy(n // 5).round(2), 5),
}


@pytest.mark.parametrize("kind", HONEST)
@pytest.mark.parametrize("rows", [100, 5000])
def test_honest_columns_have_no_codes(kind, rows):
    for seed in range(20):
        assert not codes_among(HONEST[kind](np.random.default_rng(seed), rows) * 1.0)


def test_a_code_in_the_target_is_refused_or_pointed_out():
    x, y, rng = readings()
    rows = rng.random(1000) < 0.18
    with pytest.raises(InputError, match=r"repeats -200.*--missing=-200"):
        tk.LinearRegressor().fit(x, np.where(rows, -200, y))
    tk.LinearRegressor().fit(x, np.where(rows, -200, y) + 200)
    with pytest.warns(tk.DataWarning, match="repeats 500"):
        tk.LinearRegressor().fit(x, np.where(rows, 500, y))


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_a_code_that_first_appears_late_in_a_file(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "render", lambda *_: "")
    monkeypatch.setattr(survey, "DRAWN_ROWS", 300)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**18)
    x, y, _ = readings(32_000)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).round(4)
    frame.loc[30_000::200, "a"] = -200
    frame.loc[31_000::100, "y"] = -200
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    command = "fit", path, "--target=y", "--model=ridge", stream, "--json", f"--out={tmp_path}"
    assert "--missing=-200" in refusal(*command)
    frame[frame.y != -200].to_csv(path, index=False)
    record = json.loads(tikhon(*command).out)
    assert record["missing"] == {"a": 5} and record["test_risk"] < 0.17
    assert any("'a' repeats -200" in note for note in record["notes"])


def test_a_code_that_fills_whole_chunks():
    x, y, _ = readings(2000)
    x[400:800, 1] = -200
    assert in_chunks(tk.LinearRegressor(), x, y)[0].encoder.missing == {"x1": 400}


@pytest.mark.parametrize("name", ["lines_of_code", "votes_no", "week_no", "id"])
@pytest.mark.parametrize("shape", [lambda v: v / 3000, lambda v: np.sin(v / 300)])
def test_a_column_with_signal_is_used_whatever_its_name(name, shape):
    x, y, rng = readings(300)
    values = rng.choice(9000, 300, replace=False)
    frame = pd.DataFrame({"a": x[:, 0], name: values})
    y = 2 * x[:, 0] + y + shape(values)
    assert tk.LinearRegressor().fit(frame, y).fitted_.encoder.kinds[name] == "number"
    assert not in_chunks(tk.LinearRegressor(), frame, y)[0].encoder.ignored


def test_row_numbers_are_ignored_or_pointed_out():
    x, y, _ = readings(300)
    frame = pd.DataFrame({"a": x[:, 1], "id": range(300)})
    with pytest.warns(tk.DataWarning, match="'id'.*no signal"):
        tk.LinearRegressor().fit(frame, y)
    with pytest.warns(tk.DataWarning) as warned:
        tk.LinearRegressor().fit(frame, np.sort(y))
    assert any("how the rows were sorted" in str(one.message) for one in warned)
    with pytest.warns(tk.DataWarning, match="'Unnamed: 0'"):
        model = tk.LinearRegressor().fit(frame.rename(columns={"id": "Unnamed: 0"}), np.sort(y))
    assert list(model.fitted_.encoder.ignored) == ["Unnamed: 0"]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (np.arange(300) % 5 + 1, "category"),
        (np.arange(300) % 5 + 101, "category"),
        ([f"{k % 60:05}" for k in range(300)], "category"),
        (np.arange(300) % 60 + 18, "number"),
        (np.arange(300) % 5 / 2, "number"),
    ],
)
def test_a_few_whole_numbers_written_as_text_are_levels(cells, kind):
    frame = pd.DataFrame({"district": cells}).astype(str).assign(a=readings(300)[0][:, 1])
    model = tk.LinearRegressor().fit(frame, readings(300)[1])
    assert model.fitted_.encoder.kinds["district"] == kind


@pytest.mark.parametrize("codes", [[-9, -8], [-9, -8, -7]])
@pytest.mark.parametrize("top", [5, 9])
def test_several_codes_do_not_hide_each_other(codes, top):
    cells = np.array([*range(1, top + 1)] * 50 + codes * 22, dtype=float)
    assert far_codes(cells[:, None]) == {0: codes}


def test_a_slip_between_a_code_and_the_rest():
    cells = 18.0 + np.arange(50)
    cells[::7], cells[1] = 999, 450
    assert far_codes(cells[:, None]) == {0: [999]}


@pytest.mark.parametrize("prices", [[9, 19, 29, 99], [199, 249, 349, 999], [9.99, 14.99, 99.99]])
def test_one_of_a_few_prices_is_no_code(prices):
    assert not far_codes(np.repeat(prices, 50)[:, None] * 1.0)


def test_a_far_target_that_the_predictors_foresee_is_real():
    x, y, _ = readings()
    y = np.where(x[:, 1] > 4, 99, y)
    tk.LinearRegressor().fit(x, y)
    in_chunks(tk.LinearRegressor(), x, y)


def test_a_far_value_is_real_if_the_target_runs_on_to_it():
    x, y, rng = readings()
    x[:, 1] = np.where(rng.random(1000) < 0.1, 100, rng.integers(1, 13, 1000))
    y = y + x[:, 1]
    assert not tk.LinearRegressor().fit(x, y).fitted_.encoder.missing
    assert not in_chunks(tk.LinearRegressor(), x, y)[0].encoder.missing


@pytest.mark.parametrize("way", ["--stream", "--no-stream"])
@pytest.mark.parametrize("column", ["x1", "y"])
def test_the_user_can_say_that_a_far_value_is_real(column, way, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "render", lambda *_: "")
    x, y, _ = readings()
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    frame.loc[::10, column] = -99.9 if column == "x1" else 99
    frame.astype(np.float32).to_parquet(path := tmp_path / "rows.parquet")
    command = "fit", path, "--target=y", "--model=ridge", "--json", "--out", tmp_path, way
    assert "repeats" in tikhon(*command).err
    outcome = tikhon(*command, "--real=99", "--real=-99.9")
    assert not json.loads(outcome.out)["missing"]
    assert "far from" not in outcome.err
