"""Rows stay paired under any Dask graph, and partitions are read as one frame is."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from streams import FOLDS, assert_same_fit

import tikhon as tk
from tikhon.data import census

distributed = pytest.importorskip("distributed")
dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")

rng, ROWS = np.random.default_rng(0), 600
TABLE = pd.DataFrame({"key": np.arange(ROWS), "x": rng.normal(size=ROWS), "z": rng.random(ROWS)})
TABLE = TABLE.assign(w=rng.integers(0, 4, ROWS), g=rng.integers(0, 60, ROWS))
TABLE["y"] = 3 * TABLE.x + TABLE.w + rng.normal(size=ROWS)
RIDGE = tk.LinearRegressor(risk=FOLDS)


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield
        return
    with distributed.Client(request.getfixturevalue("cluster")):
        yield


def whole():
    return dd.from_pandas(TABLE, npartitions=4)


def merged(**options):
    left = dd.from_pandas(TABLE[["key", "x", "z"]], npartitions=4)
    right = dd.from_pandas(TABLE[["key", "w", "g", "y"]][::-1], npartitions=3, sort=False)
    return left.merge(right, on="key", **options)


def filtered(frame):
    return frame[frame.z > 0.3]


SHUFFLED = {
    "merge": merged,
    "broadcast merge": lambda: merged(broadcast=True),
    "merge by tasks": lambda: merged(shuffle_method="tasks"),
    "merge and filter": lambda: filtered(merged()),
    "merge and repartition": lambda: merged().repartition(npartitions=2),
    "sort with ties": lambda: whole().sort_values("w"),
    "set_index": lambda: whole().set_index("g", drop=False),
    "shuffle": lambda: whole().shuffle("g"),
    "groupby": lambda: whole().groupby("key").mean(split_out=3),
}
GRAPHS = SHUFFLED | {
    "filter": lambda: filtered(whole()).repartition(npartitions=5),
    # Which rows fall in which half of a partition varies, so their number may not.
    "merge and split": lambda: merged().repartition(npartitions=7).assign(w=lambda t: t.w + 1),
    "random order": lambda: whole().map_partitions(lambda part: part.sample(frac=1)),
}


# A cluster is slow, and differs only in how it carries out a merge, a sort and a shuffle.
ON_CLUSTER = ["merge", "sort with ties", "shuffle"]


def each_of(graphs):
    pairs = [*((one, "threads") for one in graphs), *((one, "cluster") for one in ON_CLUSTER)]
    return pytest.mark.parametrize(("graph", "scheduler"), pairs, indirect=["scheduler"])


@each_of(GRAPHS)
def test_rows_stay_paired(graph, scheduler):
    frame = GRAPHS[graph]()
    rows = frame.compute()
    # Folds that go by group don't depend on the rows' order.
    found, expected = (
        clone(RIDGE).fit(one[["x", "z"]] * 2, one.y + 1, one.w, groups=one.g)
        for one in (frame, rows)
    )
    assert_allclose(found.coef_, expected.coef_, rtol=1e-8)
    assert_allclose(found.curve_.risk, expected.curve_.risk, rtol=1e-8)
    scores = (found.score(one[["x", "z"]] * 2, one.y, one.w) for one in (frame, rows))
    assert_allclose(*scores)


def test_time_and_many_targets_stay_paired_and_fits_repeat(scheduler):
    frame = merged()
    found = clone(RIDGE).fit(frame[["x"]], frame[["y", "z"]], time=frame.key)
    expected = clone(RIDGE).fit(TABLE[["x"]], TABLE[["y", "z"]], time=TABLE.key)
    assert_allclose(found.curve_.risk, expected.curve_.risk, rtol=1e-8)
    assert_allclose(*(clone(RIDGE).fit(frame[["x"]], frame.y).curve_.risk for _ in range(2)))


def test_one_shuffle_may_be_cut_in_different_ways(scheduler):
    frame, kept, exact = merged(), merged().persist(), tk.LinearRegressor(0.01)
    array = frame[["x", "y"]].to_dask_array(lengths=True)
    expected = clone(exact).fit(TABLE[["x"]], TABLE.y).coef_
    for x, y in (
        (frame[["x"]].repartition(npartitions=2), frame.y),
        (array[:, :1], array[:, 1]),
        (kept[["x"]], kept.y.compute()),
        (kept[["x"]].values, kept.y.values),
    ):
        assert_allclose(exact.fit(x, y).coef_, expected)


def test_a_file_whose_partitions_depend_on_the_columns_read(tmp_path):
    wide = TABLE.assign(**{f"c{j}": TABLE.z + j for j in range(8)})
    dd.from_pandas(wide, npartitions=12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path).sample(frac=1, random_state=0)
    x = frame[["x", "c0", "c1", "c2", "c3", "c4"]]
    assert tk.LinearRegressor(0.01).fit(x, frame.y).coef_[0] == pytest.approx(3, abs=0.2)


@each_of(SHUFFLED)
def test_what_cannot_be_paired_is_refused(graph, scheduler):
    frame = SHUFFLED[graph]()
    x, y, model = frame[["x"]], frame.y, clone(RIDGE).fit(TABLE[["x"]], TABLE.y)
    for call in (
        lambda: model.fit(x, np.ones(ROWS)),
        lambda: model.fit(x, whole().y),
        lambda: model.fit(whole()[["x"]], y),
        lambda: model.fit(TABLE[["x"]], y),
        lambda: model.fit(x, y, np.ones(ROWS)),
        lambda: model.fit(x.values, np.ones(ROWS)),
        lambda: model.score(x, TABLE.y),
        lambda: model.predict_interval(x),
        lambda: tk.assess(model, x.values, y.values),
        lambda: tk.Tuned(model, {"alpha": [1]}).fit(TABLE[["x"]], y),
    ):
        with pytest.raises(tk.InputError, match=r"no set order.*persist"):
            call()


def test_arrays_of_separate_shuffles_and_unequal_filters_are_refused(scheduler):
    frame = merged()
    with pytest.raises(tk.InputError, match="can't be paired"):
        clone(RIDGE).fit(frame[["x"]].values, frame.y.values)
    with pytest.raises(tk.InputError, match="one value for each"):
        clone(RIDGE).fit(filtered(frame)[["x"]], frame.y)


def test_partitions_that_change_are_refused():
    frame = whole().map_partitions(
        lambda part: part[np.random.default_rng().random(len(part)) < 0.5]
    )
    with pytest.raises(tk.InputError, match="other rows each time"):
        clone(RIDGE).fit(frame[["x"]], frame.y)


@each_of(SHUFFLED)
def test_lazy_predictions_stay_beside_their_rows(graph, scheduler):
    frame, model = SHUFFLED[graph](), clone(RIDGE).fit(TABLE[["x"]], TABLE.y)
    with pytest.warns(tk.DataWarning, match="computed together"):
        lazy = model.predict(frame[["x"]])
    rows = frame.assign(prediction=lazy).compute()
    assert_allclose(rows.prediction, model.predict(rows))
    predicted, x = dask.compute(lazy, frame.x)
    assert_allclose(predicted, model.predict(x.to_frame()))


def test_a_lazy_frames_drift_is_told_once():
    model = clone(RIDGE).fit(TABLE[["x"]], TABLE.y)
    with pytest.warns(tk.DataWarning, match="'x' is missing in 600 of 600") as caught:
        model.predict(whole().assign(x=np.nan)).compute()
    assert len(caught) == 1


def columns():
    early, some = TABLE.key < 300, TABLE.z.round(3)
    days = pd.Timestamp("2021") + pd.to_timedelta(TABLE.key % 12, "D")
    return {
        "numbers": some.astype(str),
        "late numbers": some.astype(str).where(~early),
        "late dates": days.dt.strftime("%Y-%m-%d").where(~early),
        "late words": TABLE.w.astype(str).where(early, TABLE.w.map("type {}".format)),
        "late order": days.where(TABLE.key != 599, days.max() + pd.Timedelta(days=9)).dt.strftime(
            "%d/%m/%Y"
        ),
        "late comma": some.map("{:.3f}".format)
        .str.replace("0.", "1,")
        .where(TABLE.key < 599, "1,5"),
        "objects": some.astype(object).where(early, some.astype(str)),
        "nothing": pd.Series([None] * ROWS, dtype=object),
        "category": TABLE.w.astype("category"),
        "long integers": (TABLE.g * 2**54 + 1).astype("int64[pyarrow]"),
        "long integers with gaps": (TABLE.g * 2**54 + 1).astype("int64[pyarrow]").where(~early),
    }


@pytest.mark.filterwarnings("ignore::tikhon.errors.DataWarning")
@pytest.mark.parametrize("first", [0, 150], ids=["full", "empty"])
@pytest.mark.parametrize("name", columns())
def test_columns_mean_what_they_do_in_pandas(name, first, monkeypatch):
    monkeypatch.setattr(census, "_EXAMPLES", 30)
    table = TABLE.assign(c=columns()[name])
    with dask.config.set({"dataframe.convert-string": name != "objects"}):
        frame = dd.from_pandas(table, npartitions=4)
        found, expected = (
            clone(RIDGE).fit(rows[["x", "c"]], rows.y)
            for rows in (one[one.key >= first] for one in (frame, table))
        )
        assert found.fitted_.encoder.kinds == expected.fitted_.encoder.kinds
        assert_same_fit(found.fitted_, expected.fitted_, table[["x", "c"]])
        assert_allclose(found.predict(frame[["x", "c"]]), expected.predict(table))


def test_long_integers_as_groups_time_and_target():
    table = TABLE.assign(long=(TABLE.g + 2**60).astype("int64[pyarrow]"))
    table["wide"] = (TABLE.g * 2**54 + 1).astype("int64[pyarrow]")
    frame = dd.from_pandas(table, npartitions=4)
    for roles in ({"y": "y", "groups": "long"}, {"y": "y", "time": "wide"}, {"y": "wide"}):
        found, expected = (
            clone(RIDGE).fit(one[["x"]], **{role: one[name] for role, name in roles.items()})
            for one in (frame, table)
        )
        assert_allclose(found.curve_.risk, expected.curve_.risk, rtol=1e-8)


def test_a_series_as_x():
    frame, series = whole(), tk.SeriesRegressor(terms=3, risk=FOLDS)
    for column in (lambda one: one.x, lambda one: one.x.astype(str)):
        found, expected = (clone(series).fit(column(one), one.y) for one in (frame, TABLE))
        assert_allclose(found.coef_, expected.coef_)
        assert_allclose(found.predict(column(frame)), expected.predict(column(TABLE)))
    for one in (frame, TABLE):
        with pytest.raises(ValueError, match="2-dimensional"):
            clone(RIDGE).fit(one.x, one.y)


@pytest.mark.parametrize("last", [20230115, 20231315])
def test_whole_numbers_are_dates_if_those_of_all_partitions_are(last):
    days = pd.date_range("2021-01-01", periods=ROWS).strftime("%Y%m%d").astype(float)
    x = TABLE[["x"]].assign(day=[*[np.nan] * 250, *days[250:-1], last])
    spread = clone(RIDGE).fit(dd.from_pandas(x, npartitions=3), TABLE.y).fitted_
    assert spread.encoder.kinds["day"] == ("date" if last == 20230115 else "number")
    assert_same_fit(spread, clone(RIDGE).fit(x, TABLE.y).fitted_, x)
