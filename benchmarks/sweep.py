"""Time every estimator with its defaults, on data that nothing was tuned to.

python benchmarks/sweep.py [MODEL ...] [--rows 100 2000] [--cases plain groups] [--cpu]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import numpy as np
import pandas as pd

import tikhon as tk
from tikhon.catalog import MODELS

CASES = ("plain", "correlated", "tails", "categories", "weights", "groups", "binary", "multinomial")
CLASSES = {"binary": 2, "multinomial": 5}
COLUMNS = {"polynomial": 1, "trigonometric": 1, "spline": 1, "rbf": 2, "local": 2}
LEVELS = 60
STEPS = ("fit, array", "fit, frame", "predict one", "predict many", "save", "load")


def simulate(case, rows, columns):
    """A frame, a target that is partly curved, and the other arguments of ``fit``."""
    rng = np.random.default_rng(rows)
    x = datasets.correlated(rows, columns, rng, 0.95 if case == "correlated" else 0.3)
    noise = rng.normal(size=rows)
    if case == "tails":
        x, noise = x * np.exp(rng.normal(size=x.shape)), rng.standard_t(2.5, rows)
    y = np.tanh(datasets.signal(x, rng, 5)) + np.sin(2 * x[:, 0]) + 0.5 * noise
    frame, given = pd.DataFrame(x).add_prefix("x"), {}
    codes = rng.integers(LEVELS, size=rows)
    if case in ("categories", "groups"):
        y += 0.5 * rng.normal(size=LEVELS)[codes]
    if case == "categories":
        frame["shop"] = [f"shop {code}" for code in codes]
    elif case == "groups":
        given["groups"] = codes
    elif case == "weights":
        given["sample_weight"] = rng.lognormal(size=rows)
    elif case in CLASSES:
        y = np.argsort(np.argsort(y)) * CLASSES[case] // rows
    return frame, y, given


def estimator_for(name, case):
    """None where the model does not take such data."""
    entry = MODELS[name]
    kind = entry.classifier if case in CLASSES else entry.regressor
    if kind is None or (case in ("correlated", "categories") and COLUMNS.get(name) == 1):
        return None
    return getattr(tk, kind)(**entry.arguments)


def measure(model, frame, y, given, many, now):
    """The seconds of each of ``STEPS``. An array can't hold a category."""

    def seconds(job, repeats=1):
        start = now()
        for _ in range(repeats):
            job()
        return (now() - start) / repeats

    from_array = np.nan
    if "shop" not in frame:
        from_array = seconds(lambda: model.fit(frame.to_numpy(), y, **given))
    from_frame = seconds(lambda: model.fit(frame, y, **given))
    one, new = frame[:1], frame.sample(many, replace=True, random_state=0)
    model.predict(one)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.tikhon")
        return (
            from_array,
            from_frame,
            seconds(lambda: model.predict(one), 10),
            seconds(lambda: model.predict(new)),
            seconds(lambda: tk.save(model, path)),
            seconds(lambda: tk.load(path)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 2000, 20_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--columns", type=int, help="by default 10, or 1 or 2 for a smoother")
    parser.add_argument("--many", type=int, default=1_000_000, help="rows to predict at once")
    parser.add_argument("--cpu", action="store_true", help="count processor time, not wall time")
    options = parser.parse_args()
    now = time.process_time if options.cpu else time.perf_counter
    print("| Milliseconds | case | rows |", " | ".join(STEPS), "|")
    print("|---" * 3 + "|--:" * len(STEPS) + "|")
    for name in options.models:
        columns = options.columns or COLUMNS.get(name, 10)
        for case in options.cases:
            if (model := estimator_for(name, case)) is None:
                continue
            # A first, small round loads what this model needs.
            measure(model, *simulate(case, 60, columns), 10, now)
            for rows in options.rows:
                times = measure(model, *simulate(case, rows, columns), options.many, now)
                cells = " | ".join("" if np.isnan(t) else f"{1000 * t:,.1f}" for t in times)
                print(f"| {name} | {case} | {rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
