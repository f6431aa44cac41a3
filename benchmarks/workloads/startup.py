"""The command line: how soon it answers, and how fast it reads a large file."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import numpy as np
import pandas as pd
from harness import Race, clock, workload

import tikhon as tk
from tikhon.io.tables import ReadOptions, open_source


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True).returncode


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
        {"import numpy, duckdb": lambda: clock(lambda: python("-c", "import numpy, duckdb"))},
        measure="exit status",
    )


@workload("read-csv", "reading a CSV file of 1,000,000 x 21")
def read_csv():
    import polars as pl

    folder = TemporaryDirectory()

    def path():
        return str(Path(folder.name, "rows.csv"))

    def ours():
        with open_source(path(), ReadOptions()) as source:
            return source.read(source.settle(range(21))).values[:, 0].std()

    pl.from_pandas(table(1_000_000)[0]).write_csv(path())
    peers = {
        "pandas": lambda: clock(lambda: pd.read_csv(path())["x0"].std(ddof=0)),
        "Polars": lambda: clock(lambda: pl.read_csv(path())["x0"].std(ddof=0)),
    }
    return Race(ours, peers, measure="spread of a column")
