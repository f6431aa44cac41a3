"""The automatic model's held-out loss and times, over those of CatBoost at its defaults.

    python benchmarks/against_catboost.py [TABLE ...] [--folder DIR] [--recorded] [--no-keep-rows]

Without a folder it takes the FRESH tables of tables.py. A folder has NAME.csv.gz files and an
index.json that gives each one's name, task, target and categorical columns. With --recorded, the
index's catboost_loss stands in for running CatBoost.
"""

import argparse
import json
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tables

import tikhon as tk

POOLED_ROWS, TIMED_ROWS = 2500, 5000


class Outcome(NamedTuple):
    """The loss, the seconds for a fit, and the microseconds to predict a row."""

    loss: float
    fit: float = np.nan
    predict: float = np.nan


def from_folder(folder, entry):
    text = dict.fromkeys(entry["categorical"], "str")
    file = folder / f"{entry['name']}.csv.gz"
    x = pd.read_csv(file, keep_default_na=False, na_values=[""], dtype=text)
    return x, x.pop(entry["target"]).to_numpy(), entry["task"] != "regression"


def tested_rows(x):
    """Rows with equal predictors stay on one side. A small table pools all three folds."""
    _, twin = np.unique(pd.util.hash_pandas_object(x, index=False), return_inverse=True)
    fold = np.random.default_rng(0).permutation(twin.max() + 1)[twin] % 3
    return [fold == k for k in range(3 if len(x) < POOLED_ROWS else 1)]


def catboost(x, y, classes):
    """The model, and the table in the form that it needs."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]
    settings = {"cat_features": text, "verbose": False, "allow_writing_files": False}
    if classes and len(set(y)) > 2:
        # Without this, many classes take many minutes.
        settings["one_hot_max_size"] = 64
    x = x.assign(**{name: x[name].astype(object).fillna("").astype(str) for name in text})
    return (CatBoostClassifier if classes else CatBoostRegressor)(**settings), x


def automatic(x, y, classes, keep_rows):
    return (tk.Classifier if classes else tk.Regressor)(keep_rows=keep_rows), x


def measure(contender, x, y, classes):
    losses, fits = [], []
    for test in tested_rows(x):
        model, table = contender(x, y, classes)
        start = time.perf_counter()
        model.fit(table[~test], y[~test])
        fits.append(time.perf_counter() - start)
        predict = model.predict_proba if classes else model.predict
        predicted = predict(table[test])
        if classes:
            right = np.sum(predicted * (y[test, None] == model.classes_), axis=1)
            losses.append(-np.log(np.clip(right, 1e-4, 1)))
        else:
            losses.append((predicted - y[test]) ** 2)
    many, times = table[test].sample(TIMED_ROWS, replace=True, random_state=0), []
    for _ in range(3):
        start = time.perf_counter()
        predict(many)
        times.append(time.perf_counter() - start)
    return Outcome(np.concatenate(losses).mean(), np.mean(fits), 1e6 * min(times) / TIMED_ROWS)


def geometric_mean(ratios):
    return np.exp(np.mean(np.log(ratios)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--recorded", action="store_true")
    parser.add_argument("--no-keep-rows", dest="keep_rows", action="store_false")
    options = parser.parse_args()
    tikhon = partial(automatic, keep_rows=options.keep_rows)
    index = tables.FRESH
    if options.folder:
        index = {e["name"]: e for e in json.loads((options.folder / "index.json").read_text())}
    warnings.simplefilter("ignore", tk.DataWarning)
    print(
        "| Table | Rows x columns | Classes | Loss | Fit, s | CatBoost | Predict, µs | CatBoost |"
    )
    print("|---|---|---|---|---|---|---|---|")
    ratios, two_classes = [], []
    for name in options.tables or index:
        if options.folder:
            x, y, classes = from_folder(options.folder, index[name])
        else:
            (x, y), classes = tables.load(name), index[name][1]
        # The first fit of a kind loads compiled code.
        tikhon(x, y, classes)[0].fit(*(part[:: len(y) // 200] for part in (x, y)))
        ours = measure(tikhon, x, y, classes)
        if options.recorded:
            theirs = Outcome(index[name]["catboost_loss"])
        else:
            theirs = measure(catboost, x, y, classes)
        ratios.append(np.divide(ours, theirs))
        two_classes.append((count := len(set(y)) * classes) == 2)
        print(
            f"| {name} | {len(x):,} x {x.shape[1]} | {count or ''} | {ratios[-1][0]:.3f} "
            f"| {ours.fit:.2f} | {theirs.fit:.2f} | {ours.predict:.1f} | {theirs.predict:.1f} |",
            flush=True,
        )
    losses, fits, predictions = np.transpose(ratios)
    # The floor keeps one nearly deterministic table from carrying the mean.
    floored = np.maximum(losses, 0.5)
    print(
        f"\nLoss: geometric mean {geometric_mean(floored):.3f}, median {np.median(losses):.3f}, "
        f"worst {losses.max():.3f}; lower on {np.sum(losses < 1)} of {len(losses)}."
    )
    if any(two_classes):
        print(f"Two classes: geometric mean {geometric_mean(floored[two_classes]):.3f}.")
    fit, predict = (1 / geometric_mean(times) for times in (fits, predictions))
    print(f"Speed: fit {fit:.2f}x, predict {predict:.2f}x.")


if __name__ == "__main__":
    main()
