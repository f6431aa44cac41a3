"""The command line: how soon it answers, and how fast it reads and fits a large file."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import numpy as np
import pandas as pd
from harness import Race, clock, workload

import tikhon as tk
from tikhon.io.tables import ReadOptions, open_source

READER = "import numpy, pyarrow.csv, pyarrow.compute"
SCRIPT = """
import sys, pandas as pd
from sklearn.linear_model import LassoCV
frame = getattr(pd, "read_" + sys.argv[1].rpartition(".")[2])(sys.argv[1])
model = LassoCV(cv=10, n_jobs=2).fit(frame.drop(columns="y"), frame.y)
print(model.mse_path_.mean(axis=1).min())
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True).returncode


def printed(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout


def table(rows):
    x, y = datasets.linear(rows, 20)
    frame = pd.DataFrame(x.round(5)).add_prefix("x")
    frame["city"] = np.random.default_rng(0).choice(["Oslo", "Rome", "Lima"], rows)
    return frame, y


@workload("startup", "`tikhon predict` on 300 rows, as a new process", goal=1 / 3)
def startup():
    folder = TemporaryDirectory()
    frame, y = table(300)
    frame.to_csv(Path(folder.name, "rows.csv"), index=False)
    tk.save(tk.LinearRegressor().fit(frame, y), Path(folder.name, "model.tikhon"))
    return Race(
        lambda: python("-m", "tikhon", "predict", folder.name, Path(folder.name, "rows.csv")),
        {READER: lambda: clock(lambda: python("-c", READER))},
        measure="exit status",
    )


def read_csv(frame, **options):
    import polars as pl

    folder = TemporaryDirectory()

    def path():
        return str(Path(folder.name, "rows.csv"))

    def ours():
        with open_source(path(), ReadOptions()) as source:
            return source.read(source.settle(range(frame.shape[1]))).values[:, 0].std()

    pl.from_pandas(frame).write_csv(path(), **options)
    peers = {"pandas": lambda: clock(lambda: pd.read_csv(path())["x0"].std(ddof=0))}
    return Race(ours, peers, measure="spread of a column")


@workload("read-csv", "reading a CSV file of 1,000,000 x 21", goal=1 / 1.5)
def read_plain():
    return read_csv(table(1_000_000)[0])


@workload("read-csv-mixed", "the same with NA cells, quoted text, dates and whole numbers")
def read_mixed():
    frame, rng = table(1_000_000)[0], np.random.default_rng(0)
    gappy = frame.columns[5:15]
    frame[gappy] = frame[gappy].mask(rng.random((len(frame), len(gappy))) < 0.05)
    frame["x18"] = rng.integers(0, 900, len(frame))
    frame["x19"] = np.datetime64("2020-01-01") + rng.integers(0, 900, len(frame))
    return read_csv(frame, null_value="NA", quote_style="non_numeric", datetime_format="%F")


def fit_file(suffix):
    import polars as pl

    folder = TemporaryDirectory()
    x, y = datasets.linear(800_000, 25)
    frame = pl.DataFrame(x.round(5)).with_columns(y=y.round(5))
    getattr(frame, f"write_{suffix}")(path := Path(folder.name, f"rows.{suffix}"))

    def ours():
        options = "--target=y", "--model=lasso", "--json", f"--out={folder.name}"
        return json.loads(printed("-m", "tikhon", "fit", path, *options))["risk"]

    return Race(ours, {"pandas and LassoCV": lambda: clock(lambda: printed("-c", SCRIPT, path))})


for name in ("CSV", "Parquet"):
    title = f"`tikhon fit --model lasso`, 800,000 x 25 in {name}, report included"
    workload(f"fit-{name.lower()}", title, goal=2)(partial(fit_file, name.lower()))
