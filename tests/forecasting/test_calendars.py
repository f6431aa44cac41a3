"""Cycles keep the local clock, and may run through the days of the month."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commandline import tikhon
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import tikhon as tk
from tikhon.data.findings import learn_encoding
from tikhon.data.table import as_table, days
from tikhon.data.zones import Zone, learn_zone
from tikhon.io.tables import ReadOptions, open_source

ZONES = ["Europe/Berlin", "America/Denver", "Australia/Lord_Howe", "Asia/Kathmandu"]


def in_days(times):
    return days(times.tz_localize(None).to_numpy())


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.sampled_from(ZONES), st.integers(1950, 2080))
def test_local_times_are_those_of_pandas(zone, year):
    times = pd.date_range(str(year), periods=12_000, freq="45min", tz="UTC")
    expected = in_days(times.tz_convert(zone))
    np.testing.assert_allclose(Zone(zone).local(in_days(times)), expected, rtol=0, atol=1e-9)


def office(zone, clock=None, start="2024-02-12"):
    """Ten weeks about the spring's change of the clocks."""
    times = pd.date_range(start, periods=1700, freq="h", tz=zone)
    mean = 5.0 * np.isin(times.tz_convert(clock or zone).hour, range(9, 17))
    return times, mean, np.random.default_rng(0).normal(mean)


def error(model, X, mean):
    return np.sqrt(np.mean((model.predict(X) - mean) ** 2))


def test_a_zoned_day_follows_daylight_saving_that_training_never_saw(tmp_path):
    times, mean, y = office("Europe/Berlin")
    X = pd.DataFrame({"at": times})
    model = tk.AdditiveRegressor().fit(X[:1100], y[:1100])
    assert error(model, X[1200:], mean[1200:]) < 0.3
    cycle = model.partial_effects()["at daily cycle"]
    assert (np.interp(range(24), cycle["x"], cycle["effect"]) > 1).nonzero()[0].tolist() == [
        *range(9, 17)
    ]
    tk.save(model, tmp_path / "model.tikhon")
    elsewhere = X.assign(at=times.tz_convert("Asia/Tokyo"))
    assert (tk.load(tmp_path / "model.tikhon").predict(elsewhere) == model.predict(X)).all()


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.table, lambda X: X.convert_dtypes(dtype_backend="pyarrow")]
)
def test_every_frame_tells_its_zone(convert):
    times, _, y = office("America/Denver")
    table = as_table(convert(pd.DataFrame({"at": times})))
    assert learn_encoding(table, np.ones(len(y)), y)[0].layout.zones == {0: Zone("America/Denver")}


@pytest.mark.parametrize(
    ("kind", "zone"), [("csv", Zone("America/New_York", 5)), ("parquet", Zone("America/Chicago"))]
)
def test_a_file_s_hours_follow_daylight_saving(kind, zone, tmp_path):
    times, _, y = office("America/Chicago")
    getattr(pd.DataFrame({"at": times}), f"to_{kind}")(data := tmp_path / f"x.{kind}", index=False)
    with open_source(str(data), ReadOptions()) as source:
        table = source.read(source.settle([0]))
    assert learn_encoding(table, np.ones(len(y)), y)[0].layout.zones == {0: zone}


def test_the_rows_tell_which_clock_they_keep():
    def learned(times, y, declared=None):
        return learn_zone(in_days(times.tz_convert("UTC")), declared, y)

    times, _, by_the_sun = office("Europe/Berlin", "Etc/GMT-1")
    assert learned(times, by_the_sun, "Europe/Berlin") == Zone(None, 1)
    assert learned(times, by_the_sun) == Zone()
    noise = np.random.default_rng(0).normal(size=len(times)).cumsum()
    assert learned(times, noise) == Zone()
    assert learned(times, noise, "Europe/Berlin") == Zone("Europe/Berlin")
    assert learned(times, noise, "-03:30") == Zone(None, -3.5)
    assert learned(times, noise, "No/Where") == Zone()
    assert learned(*office("Australia/Adelaide", start="2024-03")[::2]).name == "Australia/Sydney"
    midnights = pd.date_range("2024", periods=300, tz="Europe/Rome")
    assert learned(midnights, None).name == "Europe/London"


@pytest.mark.parametrize("zone", ["America/Denver", "dateutil/America/Denver"])
def test_new_times_without_a_zone_are_in_that_of_training(zone, tmp_path):
    times, _, y = office(zone)
    model = tk.LinearRegressor(0).fit(pd.DataFrame({"at": times}), y + np.arange(len(y)))
    assert model.fitted_.encoder.layout.zones == {0: Zone("America/Denver")}
    tk.save(model, tmp_path / "model")
    times = times[620:700]
    expected, wall = model.predict(pd.DataFrame({"at": times})), times.tz_localize(None)
    utc = times.tz_convert("UTC")
    spelled = wall.astype(str), wall.strftime("%d %b %Y %H:%M"), utc.strftime("%d %b %Y %H:%M UTC")
    mixed = [*wall[:40].astype(str), *times[40:].astype(str)]
    for column in wall, utc, times.astype(str), mixed, *spelled:
        new = pd.DataFrame({"at": column})
        np.testing.assert_allclose(model.predict(new), expected, atol=1e-6)
        for kind in "csv", "parquet":
            getattr(new, f"to_{kind}")(data := tmp_path / f"new.{kind}", index=False)
            found = tikhon("predict", tmp_path / "model", data).table().prediction
            np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("zone", ZONES)
def test_a_wall_clock_is_read_as_pandas_reads_it(zone):
    wall = pd.date_range("2023", "2024", freq="30min")
    times = wall.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent="NaT")
    found, real = Zone(zone).utc(in_days(wall)), times.notna()
    np.testing.assert_allclose(found[real], in_days(times[real].tz_convert("UTC")), 0, 1e-9)


@pytest.mark.parametrize("seconds", [0, 60])
def test_rows_that_share_their_times_invent_no_clock(seconds):
    for rng in map(np.random.default_rng, range(10)):
        times = np.repeat(19_000 + 730 * rng.random(300), 30) + rng.random(9000) * seconds / 86_400
        assert learn_zone(times, None, np.repeat(rng.normal(size=300), 30)) == Zone()


def test_a_clock_that_was_guessed_is_told():
    times, _, y = office("Europe/Berlin")
    for zone, told in ("UTC", True), ("Europe/Berlin", False):
        model = tk.LinearRegressor().fit(pd.DataFrame({"at": times.tz_convert(zone)}), y)
        assert ("daylight saving of Europe/London" in str(model.summary())) == told


def test_dask_and_parquet_keep_a_column_s_zone_and_order(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    times, _, y = office("Europe/Berlin")
    size = pd.Categorical(np.resize(["hi", "hi", "mid", "lo"], len(y)), ["lo", "mid", "hi"], True)
    frame = pd.DataFrame({"at": times, "size": size, "y": y})
    frame.to_parquet(data := tmp_path / "x.parquet", row_group_size=500)
    spread = dd.from_pandas(frame, npartitions=3)
    model = tk.LinearRegressor(1.0).fit(spread[["at", "size"]], spread.y)
    with open_source(str(data), ReadOptions()) as source:
        read = learn_encoding(source.read(source.settle([0, 1])), np.ones(len(y)), y)[0]
    for layout in model.fitted_.encoder.layout, read.layout:
        assert layout.zones == {0: Zone("Europe/Berlin")}
        category = layout.categories[1]
        assert [category.levels[code] for code in category.order] == ["lo", "mid", "hi"]


def test_paydays_and_month_ends_are_foreseen():
    day = pd.date_range("2023", periods=520)
    mean = 3.0 * (day.day == 15) + 5.0 * day.is_month_end + (day.day_of_week < 5)
    X, y = pd.DataFrame({"day": day}), np.random.default_rng(0).normal(mean, 0.5)
    model = tk.AdditiveRegressor().fit(X[:400], y[:400])
    assert np.abs(model.predict(X[400:]) - mean[400:]).max() < 0.8
    cycle = model.partial_effects()["day monthly cycle"]
    assert cycle["x"][np.argsort(cycle["effect"])[-2:]].tolist() == [14, 30]


@pytest.mark.parametrize("persistence", [0, 0.8, 1])
def test_noise_makes_no_monthly_cycle(persistence):
    X = pd.DataFrame({"day": pd.date_range("2023", periods=300)})
    y = lfilter([1], [1, -persistence], np.random.default_rng(0).normal(size=len(X)))
    assert "day monthly cycle" not in tk.AdditiveRegressor().fit(X, y).term_dof_


def test_a_year_that_has_barely_repeated_does_not_replay_persistent_noise():
    X, errors = pd.DataFrame({"day": pd.date_range("2021", periods=640)}), []
    for rng in map(np.random.default_rng, range(3)):
        mean = 0.05 * X.index + 25 * np.sin(2 * np.pi * (X.index / 365 + rng.random()))
        y = mean + lfilter([1], [1, -0.9], rng.normal(0, 4.4, len(X)))
        errors.append(error(tk.AdditiveRegressor().fit(X[:560], y[:560]), X[560:], mean[560:]))
    # The noise has a standard deviation of 10.
    assert np.mean(errors) < 10
