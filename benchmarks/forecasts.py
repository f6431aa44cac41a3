"""Forecasts of the last stretch of real dated tables: python benchmarks/forecasts.py [--final]

Errors are RMSE, relative to seasonal naive, Holt-Winters and LightGBM with calendar columns. The
peers' errors are kept in the temporary folder. The exit status is 1 if a goal is missed.
"""

import argparse
import hashlib
import inspect
import itertools
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from dated_tables import DEVELOPMENT, KIND, MONTHS, SEASONS, SET_ASIDE, load, split
from joblib import Parallel, delayed

import tikhon as tk

CACHE = Path(tempfile.gettempdir()) / "tikhon-forecast-peers.json"
MODELS = {"auto": "Regressor", "additive": "AdditiveRegressor", "ridge": "LinearRegressor"}
RATIO_GOAL, COVERAGE_GOAL, FACTOR_GOAL = 0.95, (0.82, 0.95), 1.5


def periods(table):
    """Each row's period on the table's regular grid."""
    dates = table.X[table.date]
    if table.step in MONTHS:
        return ((12 * dates.dt.year + dates.dt.month - 1) // MONTHS[table.step]).to_numpy()
    return ((dates - pd.Timestamp(0)) // pd.Timedelta(table.step)).to_numpy()


def by_series(forecast, train, test):
    """Forecast each series from its period means, which are NaN for a period without rows."""
    past, future = periods(train), periods(test)
    old, new = (t.X[t.series].to_numpy() if t.series else np.zeros(len(t.y)) for t in (train, test))
    predictions = np.full(len(test.y), train.y.mean())
    for label in np.intersect1d(old, new):
        means = pd.Series(train.y[old == label]).groupby(past[old == label]).mean()
        first, last = means.index[[0, -1]]
        history = means.reindex(range(first, last + 1)).reset_index(drop=True)
        wanted = future[new == label] - first
        predictions[new == label] = forecast(history, SEASONS[train.step], wanted)
    return predictions


def seasonal_naive(history, season, wanted):
    latest = history.groupby(history.index % season).last().reindex(range(season))
    return latest.fillna(history.iloc[-1]).to_numpy()[wanted % season]


def holt_winters(history, season, wanted):
    """The best by AICc of a straight, damped or absent trend, and of the two kinds of season."""
    from statsmodels.tsa.holtwinters import ExponentialSmoothing

    scale = history.abs().mean()
    values = history.interpolate().to_numpy() / scale
    seasonal = season > 1 and len(values) >= 2 * season
    seasons = [None] if not seasonal else ["add", "mul"] if values.min() > 0 else ["add"]
    trends = [("add", False), ("add", True), (None, False)]
    fits = [
        ExponentialSmoothing(
            values,
            trend=trend,
            damped_trend=damped,
            seasonal=kind,
            seasonal_periods=season if seasonal else None,
            # A long season has too many initial states to optimize.
            initialization_method="heuristic" if seasonal and season > 12 else "estimated",
        ).fit()
        for (trend, damped), kind in itertools.product(trends, seasons)
    ]
    best = min(fits, key=lambda fit: np.inf if np.isnan(fit.aicc) else fit.aicc)
    ahead = best.forecast(max(wanted.max() + 1 - len(values), 1))
    return scale * np.concatenate([best.fittedvalues, ahead])[wanted]


def boosting(train, test):
    import lightgbm

    x = pd.concat([train.X, test.X], ignore_index=True)
    dates = x.pop(train.date)
    x = x.astype({c: "category" for c in x if not pd.api.types.is_numeric_dtype(x[c])})
    x = x.assign(
        days=(dates - dates.min()) / pd.Timedelta("1D"),
        year=dates.dt.year,
        month=dates.dt.month,
        day_of_year=dates.dt.dayofyear,
        weekday=dates.dt.weekday,
        hour=dates.dt.hour + dates.dt.minute / 60,
    )
    rows = len(train.y)
    return lightgbm.LGBMRegressor(n_jobs=1, verbose=-1).fit(x[:rows], train.y).predict(x[rows:])


PEERS = {
    "naive": lambda train, test: by_series(seasonal_naive, train, test),
    "holt_winters": lambda train, test: by_series(holt_winters, train, test),
    "lightgbm": boosting,
}
# Read here, because a worker process gets these functions without their source.
CODE = "".join(map(inspect.getsource, (periods, by_series, seasonal_naive, holt_winters, boosting)))


def rmse(predictions, y):
    return float(np.sqrt(np.mean((predictions - y) ** 2)))


def fingerprint(train, test):
    """Changes with the rows, the split or the peers' code, so that no stale error is used."""
    digest = hashlib.sha256(f"{CODE}{train.step}{SEASONS[train.step]}".encode())
    for part in train, test:
        digest.update(pd.util.hash_pandas_object(part.X).to_numpy().tobytes() + part.y.tobytes())
    return digest.hexdigest()[:16]


def kept():
    return json.loads(CACHE.read_text()) if CACHE.exists() else {}


def peer_errors(name):
    """Each peer's RMSE on the table's last stretch."""
    train, test = split(load(name))
    key = f"{name} {fingerprint(train, test)}"
    if (errors := kept().get(key)) is None:
        import statsmodels.tsa.holtwinters  # noqa: F401 (its import would reset the filter below)

        with warnings.catch_warnings(action="ignore"):
            errors = {peer: rmse(run(train, test), test.y) for peer, run in PEERS.items()}
        draft = CACHE.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(kept() | {key: errors}, indent=1))
        draft.replace(CACHE)
    return errors


def measure(name, model="auto", timed=False):
    """tikhon's figures on one table. Under a peer's name is tikhon's RMSE over that peer's."""
    train, test = split(load(name))
    estimator, start = getattr(tk, MODELS[model])(), time.perf_counter()
    estimator.fit(train.X, train.y, time=train.X[train.date] if timed else None)
    seconds = time.perf_counter() - start
    error = rmse(estimator.predict(test.X), test.y)
    lower, upper = estimator.predict_interval(test.X, level=0.9)
    forward = getattr(estimator, "forward_risk_", None)
    return {
        "table": name,
        "rows": len(train.y) + len(test.y),
        "rmse": error,
        **{peer: error / theirs for peer, theirs in peer_errors(name).items()},
        "coverage": np.mean((lower <= test.y) & (test.y <= upper)),
        "forward": np.nan if forward is None else np.sqrt(forward) / error,
        "outside": np.mean(estimator.outside(test.X)),
        "seconds": seconds,
    }


def summarize(results):
    """Print the summary of what ``measure`` gave, and return whether every goal is met."""
    frame = pd.DataFrame(results)
    logs = np.log(frame[list(PEERS)])
    ratios, coverage = np.exp(logs.mean(skipna=False)), frame["coverage"]
    # A table that reports no forward error counts against the goal.
    factor = np.maximum(frame["forward"], 1 / frame["forward"]).fillna(np.inf).median()
    forward = frame["forward"].dropna()
    print(f"\nGeometric mean of the RMSE ratio on {len(frame)} tables")
    for peer, ratio in ratios.items():
        print(f"  against {peer}: {ratio:.3f}")
    print(f"  against each table's best peer: {np.exp(logs.max(axis=1).mean()):.3f}")
    print(f"Coverage of 90% intervals: mean {coverage.mean():.1%}, median {coverage.median():.1%}")
    print(f"Forward error over real: median {forward.median():.2f} on {len(forward)} tables")
    worst, (low, high) = ratios.max(skipna=False), COVERAGE_GOAL
    goals = {
        f"against the best single peer {worst:.3f}, at most {RATIO_GOAL}": worst <= RATIO_GOAL,
        f"mean coverage {coverage.mean():.1%}, from {low:.0%} to {high:.0%}": (
            low <= coverage.mean() <= high
        ),
        f"median factor of the forward error {factor:.2f}, at most {FACTOR_GOAL}": (
            factor <= FACTOR_GOAL
        ),
    }
    for goal, met in goals.items():
        print(f"{'Met' if met else 'MISSED'}: {goal}")
    return all(goals.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="auto")
    parser.add_argument("--time", action="store_true", help="pass the date column as time=")
    parser.add_argument("--tables", help="names, separated by commas")
    parser.add_argument("--final", action="store_true", help="run the tables that are set aside")
    parser.add_argument("--jobs", type=int, default=1, help="tables to run at once")
    options = parser.parse_args()
    names = SET_ASIDE if options.final else DEVELOPMENT
    for name in (names := options.tables.split(",") if options.tables else names):
        if name not in KIND:
            parser.error(f"there is no table {name!r}; choose from {', '.join(KIND)}")
        if name in SET_ASIDE and not options.final:
            parser.error(f"{name} is set aside, and runs only with --final")
    print(
        "| Table | Kind | Rows | Over naive | Over Holt-Winters | Over LightGBM | Coverage "
        "| Forward / real | Outside | Fit |\n" + "|---" * 10 + "|"
    )
    results = []
    runs = (delayed(measure)(name, options.model, options.time) for name in names)
    for row in Parallel(options.jobs, return_as="generator")(runs):
        results.append(row)
        ratios = " | ".join(f"{row[peer]:.3f}" for peer in PEERS)
        print(
            f"| {row['table']} | {KIND[row['table']]} | {row['rows']:,} | {ratios} "
            f"| {row['coverage']:.0%} | {row['forward']:.2f} | {row['outside']:.0%} "
            f"| {row['seconds']:.1f} s |",
            flush=True,
        )
    return 0 if summarize(results) else 1


if __name__ == "__main__":
    sys.exit(main())
