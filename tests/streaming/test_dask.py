"""Dask arrays and frames, on a real cluster of two processes."""

import json
import os
import socket

import numpy as np
import pandas as pd
import pytest
from commandline import refusal, tikhon
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from streams import FOLDS, assert_same_fit, in_chunks, mixed, numbers

import tikhon as tk
from tikhon.errors import InputError
from tikhon.io.tables import parquet
from tikhon.streaming import survey

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

ESTIMATORS = {
    "ridge": tk.LinearRegressor(risk=FOLDS),
    "lasso": tk.LinearRegressor(penalty="lasso", risk=FOLDS),
    "elastic-net": tk.LinearRegressor(penalty="elastic-net", risk=FOLDS),
    "subset": tk.SubsetRegressor(risk=FOLDS),
    "series": tk.SeriesRegressor(terms=range(1, 12), risk=FOLDS),
    "additive": tk.AdditiveRegressor(alpha=1, risk=FOLDS),
}


@pytest.fixture(scope="module")
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_dask_streamed_and_in_memory_fits_agree(name, client):
    x, y = mixed()
    x, weights = x[["a"]] if name == "series" else x, np.arange(len(y)) % 4
    frame = dd.from_pandas(x.assign(y=y), npartitions=7)
    before, estimator = tasks_done(client), clone(ESTIMATORS[name])
    spread = estimator.fit(frame[list(x)], frame.y, da.from_array(weights, 333)).fitted_
    assert tasks_done(client) > before
    assert_same_fit(spread, in_chunks(estimator, x, y, weights=weights)[0].fit()[0], x)
    # In memory, each fold of an additive model places its own knots.
    assert_same_fit(spread, estimator.fit(x, y, weights).fitted_, x, curve=name != "additive")


def test_predictions_are_lazy(client):
    x, y = mixed()
    for model, target in (tk.LinearRegressor(), y), (tk.LinearClassifier(), x.a.gt(0).map(str)):
        lazy = model.fit(x, target).predict(dd.from_pandas(x, npartitions=3))
        assert isinstance(lazy, da.Array)
        pd.testing.assert_series_equal(pd.Series(lazy.compute()), pd.Series(model.predict(x)))


def test_partitions_may_be_empty_uneven_or_hold_no_text(client):
    x, y = numbers()
    x["late"] = pd.Series(["u", "v"] * 750, dtype=object).where(x.index > 900, None)
    x["numerals"], x["written"] = x.d.round(3).astype(str), ["2020-01-05", "2021-03-17"] * 750
    time = pd.Series(pd.date_range("2020", periods=len(y), freq="h", tz="Europe/Oslo"))
    frame = dd.from_pandas(x.assign(y=y, time=time, row=x.index), npartitions=5)
    frame, kept = frame[~frame.row.between(250, 700)], ~x.index.isin(range(250, 701))
    found = clone(ESTIMATORS["ridge"]).fit(frame[list(x)], frame.y, time=frame.time)
    expected = clone(ESTIMATORS["ridge"]).fit(x[kept], y[kept], time=time[kept])
    assert_same_fit(found.fitted_, expected.fitted_, x)


def test_command_line_on_a_cluster(client, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 3000)
    monkeypatch.chdir(tmp_path)
    x, y = mixed()
    y[[5, 900]] = np.nan
    x.assign(y=y, w=np.arange(len(y)) % 3).to_parquet("rows.parquet", row_group_size=100)
    common = "fit", "rows.parquet", "--target=y", "--weights=w", "--model=lasso", "--json"
    # This comes first, so that the workers find the solver compiled.
    local = json.loads(tikhon(*common, "--out=b", "--stream").out)
    before = tasks_done(client)
    spread = json.loads(tikhon(*common, "--out=a", "--scheduler", client.scheduler.address).out)
    assert tasks_done(client) > before
    assert spread["notes"] == local["notes"]
    assert spread["test_risk"] == pytest.approx(local["test_risk"], rel=1e-8)
    assert_same_fit(*(tk.load(f"{out}/model.tikhon").fitted_ for out in "ab"), x)


def test_a_scheduler_that_does_not_answer(tmp_path):
    x, y = numbers(50)
    x.assign(y=y).to_parquet(path := tmp_path / "rows.parquet")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        options = "--target=y", "--model=ridge", "--out", tmp_path, "--scheduler", address
        assert "No Dask scheduler answers" in refusal("fit", path, *options)


def test_assess_and_tuned_spread_through_joblib(client):
    x, y = numbers(300)
    tuned = tk.Tuned(DecisionTreeRegressor(random_state=0), {"max_depth": [1, 2, 4]}, n_jobs=-1)
    jobs = (
        lambda n_jobs: tk.assess(tk.LinearRegressor(), x, y, n_jobs=n_jobs).folds,
        lambda n_jobs: clone(tuned).set_params(n_jobs=n_jobs).fit(x, y).curve_.risk,
    )
    for job in jobs:
        before = tasks_done(client)
        with parallel_config(backend="dask"):
            spread = job(-1)
        assert tasks_done(client) > before
        assert_allclose(spread, job(1), rtol=1e-10)


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (tk.KernelRegressor(), 100, r"These stream: .* call \.compute\(\)"),
        (tk.LinearClassifier(loss="hinge"), 100, "hinge loss"),
        (tk.LinearRegressor(risk=0.2), 100, "number of folds"),
        (tk.LinearRegressor(), 99, "each of the 100 rows"),
    ],
)
def test_refusals(estimator, rows, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(da.ones((100, 2), chunks=30), np.arange(rows) % 2)


def test_a_worker_is_killed_during_the_fit(client, tmp_path):
    x, y = (np.asarray(values) for values in numbers())
    marker = tmp_path / "killed"

    def fatal_once(block, block_id=None):
        if block_id[0] == 11 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), 9)
        return block

    workers = set(client.run(os.getpid).values())
    blocks = da.from_array(x, (100, 5)).map_blocks(fatal_once, meta=x[:0])
    found = clone(ESTIMATORS["lasso"]).fit(blocks, da.from_array(y, 400))
    assert int(marker.read_text()) in workers
    assert_same_fit(found.fitted_, clone(found).fit(x, y).fitted_, x)
    assert_same_fit(found.fitted_, in_chunks(found, x, y)[0].fit()[0], x)


def test_a_worker_is_killed_between_newton_steps(client, tmp_path, monkeypatch):
    x, y = (np.asarray(values) for values in numbers(4000))
    y, calls = np.where(y > np.median(y), "high", "low"), tmp_path / "calls"
    # The workers draw more rows than this, which are then thinned.
    monkeypatch.setattr(survey, "DRAWN_ROWS", 1000)

    def fatal_once(block, block_id=None):
        if block_id[0] == 5:
            with calls.open("a") as file:
                file.write(".")
            if calls.read_text() == "...":
                os.kill(os.getpid(), 9)
        return block

    client.wait_for_workers(2)
    blocks = da.from_array(x, (500, 5)).map_blocks(fatal_once, meta=x[:0])
    found = tk.LinearClassifier(penalty="lasso", risk=FOLDS).fit(blocks, da.from_array(y, 900))
    assert len(calls.read_text()) > 3
    assert found.classes_.tolist() == ["high", "low"]
    assert_allclose(found.coef_, in_chunks(found, x, y)[0].fit()[0].model.coef, rtol=1e-6)
    assert_allclose(
        found.coef_, clone(found).set_params(alpha=found.alpha_).fit(x, y).coef_, atol=1e-4
    )


def test_offsets_trials_and_counts_come_from_a_frame(monkeypatch):
    monkeypatch.setattr(survey, "DRAWN_ROWS", 500)
    x, y = numbers(3000)
    wins = np.random.default_rng(0).binomial(3, 1 / (1 + np.exp(y.mean() - y)))
    whole = x.assign(wins=wins, known=x.a / 2, times=np.arange(3000) % 3)
    estimator = tk.LinearRegressor(loss="binomial", alpha=0.01)
    found, expected = (
        clone(estimator).fit(one[list(x)], one.wins, offset=one.known, counts=one.times, trials=3)
        for one in (dd.from_pandas(whole, npartitions=4), whole)
    )
    assert_allclose(found.coef_, expected.coef_, atol=1e-4)
