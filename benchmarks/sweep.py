"""Time every estimator with its defaults, on data that nothing was tuned to.

python benchmarks/sweep.py [MODEL ...] [--rows 100 2000] [--cases plain groups] [--cpu]
"""

import argparse
import signal
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import tikhon as tk
from tikhon.catalog import MODELS

VARIANTS = {name: (name, {}) for name in MODELS} | {
    "bridge": ("lasso", {"penalty": tk.penalties.Bridge(0.5)}),
    "periodic-spline": ("spline", {"period": np.pi}),
    "monotone-spline": ("spline", {"monotone": 1}),
    "adaptive-spline": ("spline", {"adaptive": True}),
    "monotone-additive": ("additive", {"monotone": {0: 1}}),
}
COLUMNS = {"polynomial": 1, "trigonometric": 1, "spline": 1, "rbf": 2, "local": 2}
LEVELS = 60
CLASSES = {"binary": 2, "hinge": 2, "multinomial": 5, "many-classes": 20}
# By loss: a target with this link, and the other arguments of ``fit``.
DRAWS = {
    "poisson": lambda rng, link: (rng.poisson(np.exp(link)), {}),
    "negative-binomial": lambda rng, link: (rng.poisson(rng.gamma(2, np.exp(link) / 2)), {}),
    "gamma": lambda rng, link: (rng.gamma(2, np.exp(link)), {}),
    "tweedie": lambda rng, link: (rng.gamma(rng.poisson(np.exp(link))), {}),
    "binomial": lambda rng, link: (rng.binomial(9, 1 / (1 + np.exp(-link))), {"trials": 9}),
    "huber": lambda rng, link: (link + 0.5 * rng.standard_t(2.5, len(link)), {}),
    "quantile": lambda rng, link: (link + rng.exponential(size=len(link)), {}),
    "cox": lambda rng, link: (
        rng.exponential(np.exp(-link)),
        {"event": rng.random(len(link)) < 0.7},
    ),
}
TABLES = ("plain", "correlated", "tails", "categories", "weights", "groups", "time")
CASES = (*TABLES, *CLASSES, *DRAWS)
FEW = 1000  # The rows that get intervals and contributions.


def simulate(case, rows, columns):
    """A frame, a target that is partly curved, and the other arguments of ``fit``."""
    rng = np.random.default_rng(rows)
    x = datasets.correlated(rows, columns, rng, 0.95 if case == "correlated" else 0.3)
    noise = rng.normal(size=rows)
    if case == "tails":
        x, noise = x * np.exp(rng.normal(size=x.shape)), rng.standard_t(2.5, rows)
    elif case == "time":
        noise = lfilter([0.7], [1, -0.7], noise)
    link = np.tanh(datasets.signal(x, rng, 5)) + np.sin(2 * x[:, 0])
    y, frame, given = link + 0.5 * noise, pd.DataFrame(x).add_prefix("x"), {}
    codes = rng.integers(LEVELS, size=rows)
    if case in ("categories", "groups"):
        y += 0.5 * rng.normal(size=LEVELS)[codes]
    if case == "categories":
        frame["shop"] = [f"shop {code}" for code in codes]
    elif case in ("groups", "time"):
        given[case] = codes if case == "groups" else np.arange(rows)
    elif case == "weights":
        given["sample_weight"] = rng.lognormal(size=rows)
    elif case in CLASSES:
        y = np.argsort(np.argsort(y)) * CLASSES[case] // rows
    elif case in DRAWS:
        y, given = DRAWS[case](rng, link)
    return frame, y, given


def estimator_for(name, case):
    """None where the model does not take such data."""
    base, arguments = VARIANTS[name]
    entry = MODELS[base]
    kind = entry.classifier if case in CLASSES else entry.regressor
    if kind is None or (case in ("correlated", "categories") and COLUMNS.get(base) == 1):
        return None
    model = getattr(tk, kind)(**entry.arguments | arguments)
    if case in DRAWS or case == "hinge":
        return model.set_params(loss=case) if "loss" in model.get_params() else None
    return model


def steps(model, frame, y, given, many, path):
    """A user's calls in turn. The first interval and the first table pay for deferred work."""
    few, new = (frame.sample(count, replace=True, random_state=0) for count in (FEW, many))
    return {
        "fit, array": "shop" not in frame and (lambda: model.fit(frame.to_numpy(), y, **given)),
        "fit, frame": lambda: model.fit(frame, y, **given),
        "predict many": lambda: model.predict(new),
        "predict one": lambda: model.predict(frame[:1]),
        "first interval": lambda: model.predict_interval(few),
        "interval": lambda: model.predict_interval(few),
        "first band": lambda: model.predict_interval(few, kind="confidence"),
        "band": lambda: model.predict_interval(few, kind="confidence"),
        "coefficients": getattr(model, "coefficients", None),
        "contributions": lambda: model.contributions(few),
        "summary": lambda: str(model.summary()),
        "save": lambda: tk.save(model, path),
        "load": lambda: tk.load(path),
    }


def give_up(*_):
    raise TimeoutError


def measure(model, data, options):
    """Each step's seconds: NaN if the model does not offer it, and infinite past the limit."""
    now, times = time.process_time if options.cpu else time.perf_counter, {}
    timer = signal.ITIMER_PROF if options.cpu else signal.ITIMER_REAL
    signal.signal(signal.SIGPROF if options.cpu else signal.SIGALRM, give_up)
    with TemporaryDirectory() as folder:
        for name, job in steps(model, *data, options.many, Path(folder, "model.tikhon")).items():
            times[name], start = np.nan, now()
            if not job:
                continue
            signal.setitimer(timer, options.limit)
            try:
                job()
                times[name] = now() - start
            except tk.InputError:
                pass
            except TimeoutError:
                times[name] = np.inf
            signal.setitimer(timer, 0)
            if name.startswith("fit") and not np.isfinite(times[name]):
                break
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(VARIANTS), help=", ".join(VARIANTS))
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 2000, 20_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--columns", type=int, help="by default 10, or 1 or 2 for a smoother")
    parser.add_argument("--many", type=int, default=1_000_000, help="rows to predict at once")
    parser.add_argument("--cpu", action="store_true", help="count processor time, not wall time")
    parser.add_argument("--limit", type=int, default=60, help="the seconds that a step may take")
    options = parser.parse_args()
    names = steps(None, *simulate("plain", 60, 1), 1, None)
    print("| Milliseconds | case | rows |", " | ".join(names), "|")
    print("|---" * 3 + "|--:" * len(names) + "|")
    for name in options.models:
        columns = options.columns or COLUMNS.get(VARIANTS[name][0], 10)
        for case in options.cases:
            if (model := estimator_for(name, case)) is None:
                continue
            # A first, small round loads what this model needs.
            if np.isnan([*measure(model, simulate(case, 60, columns), options).values()]).all():
                continue
            for rows in options.rows:
                times = measure(model, simulate(case, rows, columns), options)
                cells = ("" if np.isnan(t) else f"{1000 * t:,.1f}" for t in times.values())
                print(f"| {name} | {case} | {rows:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
