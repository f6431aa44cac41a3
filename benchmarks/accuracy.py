"""Held-out loss of the automatic model on real tables: python benchmarks/accuracy.py [TABLE ...]

Losses are mean squared error or log loss, relative to the best of three scikit-learn models at
their defaults on each table.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import tables
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import tikhon as tk

DEFAULT_PEERS = ("linear", "boosting", "forest")


def splits(y, classes):
    """All five folds of a small table, two of a middling one, and one of a large one."""
    folds = (StratifiedKFold if classes else KFold)(5, shuffle=True, random_state=0)
    return list(folds.split(y, y))[: 5 if len(y) < 1200 else 2 if len(y) < 5000 else 1]


def encoded(model):
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=150)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    categories = make_column_selector(dtype_include="category")
    return make_pipeline(make_column_transformer((levels, categories), remainder=numbers), model)


def boosting(x, classes):
    names = list(x.select_dtypes("category"))
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, max_categories=250)
    kind = (
        ensemble.HistGradientBoostingClassifier
        if classes
        else ensemble.HistGradientBoostingRegressor
    )
    model = kind(categorical_features=range(len(names)) or None, random_state=0)
    return make_pipeline(make_column_transformer((codes, names), remainder="passthrough"), model)


def contender(name, x, classes):
    if name == "tikhon":
        return tk.Classifier() if classes else tk.Regressor()
    if name == "linear":
        logistic = linear_model.LogisticRegressionCV(scoring="neg_log_loss")
        return encoded(logistic if classes else linear_model.RidgeCV())
    if name == "forest":
        kind = ensemble.RandomForestClassifier if classes else ensemble.RandomForestRegressor
        return encoded(kind(random_state=0))
    return boosting(x, classes)


def held_out_loss(name, table):
    (x, y), classes = tables.load(table), tables.DEVELOPMENT[table][1]
    losses, start = [], time.perf_counter()
    for train, test in splits(y, classes):
        with warnings.catch_warnings(action="default" if name == "tikhon" else "ignore"):
            model = contender(name, x, classes).fit(x.iloc[train], y[train])
        if classes:
            losses.append(
                log_loss(y[test], model.predict_proba(x.iloc[test]), labels=model.classes_)
            )
        else:
            losses.append(np.mean((model.predict(x.iloc[test]) - y[test]) ** 2))
    return float(np.mean(losses)), (time.perf_counter() - start) / len(losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables.DEVELOPMENT))
    parser.add_argument("--peers", type=Path, help="a JSON file that keeps the peers' losses")
    options = parser.parse_args()
    kept = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    print("| Table | Rows x columns | Target | Best default peer | tikhon | Fit |")
    print("|---|---|---|---|---|---|")
    ratios = {}
    for table in options.tables:
        peers = kept.setdefault(table, {})
        for name in set(DEFAULT_PEERS) - set(peers):
            peers[name] = held_out_loss(name, table)[0]
            if options.peers:
                options.peers.write_text(json.dumps(kept))
        best = min(DEFAULT_PEERS, key=peers.get)
        ours, seconds = held_out_loss("tikhon", table)
        ratios[table] = ours / peers[best]
        _, classes = tables.DEVELOPMENT[table]
        rows, columns = tables.load(table)[0].shape
        print(
            f"| {table} | {rows:,} x {columns} | {'class' if classes else 'number'} "
            f"| {best} | {ratios[table]:.3f} | {seconds:.1f} s |",
            flush=True,
        )
    each = list(ratios.values())
    print(f"\nGeometric mean {np.exp(np.log(each).mean()):.3f}, median {np.median(each):.3f}.")


if __name__ == "__main__":
    main()
