"""`tikhon fit` on a folder of Parquet files, beside the least that any fit must do with them.

The files take 0.4 GB for each million rows, in the folder that TMPDIR names. Run as a script, this
shows how time and memory grow with the rows: for two classes, given the argument "logistic".
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import Race, Timed, workload

COLUMNS, ROWS_PER_FILE, ROWS_PER_GROUP = 50, 1_000_000, 122_880

READ_WITH_ARROW = """
import sys, pathlib, numpy as np, pyarrow.parquet as pq
for file in pathlib.Path(sys.argv[1]).iterdir():
    for batch in pq.ParquetFile(file).iter_batches():
        x = np.stack([column.to_numpy() for column in batch.columns])
        x @ x.T
"""
READERS = {"Arrow and a Gram product": READ_WITH_ARROW}


def add_file(folder, number, classes=False):
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = Path(folder, f"part-{number}.parquet")
    rng = np.random.default_rng(number)
    schema = pa.schema({name: pa.float64() for name in [*(f"x{j}" for j in range(COLUMNS)), "y"]})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, ROWS_PER_FILE, ROWS_PER_GROUP):
            rows = min(ROWS_PER_GROUP, ROWS_PER_FILE - start)
            x = rng.standard_normal((COLUMNS, rows)) + rng.standard_normal(rows)
            y = x[:10].sum(axis=0) / 10
            y = 1.0 * (y > rng.logistic(size=rows)) if classes else y + rng.standard_normal(rows)
            writer.write_table(pa.table([*x, y], schema=schema))


def python(*arguments):
    """A new process's seconds, peak megabytes and output."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return time.perf_counter() - start, kilobytes / 1024, output


def lasso(folder):
    with TemporaryDirectory() as out:
        options = "--target=y", "--model=lasso", "--risk=10", "--json", f"--out={out}"
        seconds, megabytes, output = python("-m", "tikhon", "fit", folder, *options)
    return seconds, megabytes, json.loads(output)["test_risk"]


def true_risk(classes):
    if not classes:
        return 1.0
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    chances = 1 / (1 + np.exp(-points * 1.1**0.5))
    return float(-4 * np.average(chances * np.log(chances), weights=weights))


@workload("streaming", "`tikhon fit`, 10-fold lasso, 20,000,000 x 50 in Parquet", goal=0.6)
def streaming():
    return race(classes=False)


# It reads the table four times, and the peer once.
@workload(
    "streaming-logistic",
    "`tikhon fit`, 10-fold logistic lasso, 20,000,000 x 50 in Parquet",
    goal=0.1,
)
def streaming_logistic():
    return race(classes=True)


def race(classes):
    folder = TemporaryDirectory()
    for number in range(20):
        add_file(folder.name, number, classes)
    # The peers fit nothing, so they stand for the true model.
    peers = {
        name: lambda code=code: Timed(python("-c", code, folder.name)[0], true_risk(classes))
        for name, code in READERS.items()
    }
    return Race(lambda: lasso(folder.name)[2], peers)


def growth(folder, millions):
    seconds, megabytes, risk = lasso(folder)
    peers = ", ".join(
        f"{name} {python('-c', code, folder)[0]:.1f} s" for name, code in READERS.items()
    )
    print(f"{millions} million: {seconds:.1f} s, {megabytes:.0f} MB, risk {risk:.4f}; {peers}")


if __name__ == "__main__":
    with TemporaryDirectory() as parts:
        for files in range(1, 21):
            add_file(parts, files - 1, classes="logistic" in sys.argv)
            if files in (2, 5, 10, 20):
                growth(parts, files)
