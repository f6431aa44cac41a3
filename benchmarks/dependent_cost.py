"""What ``groups`` and ``time`` cost the automatic model: CPU time over the same fit's without.

Run it as ``python benchmarks/dependent_cost.py [ROWS ...]``. No column tells the group or the time.
"""

import sys
import time

import numpy as np

import tikhon as tk

ROWS = (300, 2000, 10_000)
GROUP_ROWS = 10


def table(rows, classes, seed=0):
    """Friedman's function, plus an effect that the neighbouring rows of a group share."""
    rng = np.random.default_rng(seed)
    groups = np.arange(rows) // GROUP_ROWS
    x = rng.uniform(size=(rows, 8))
    x[:, [3, 7]] = rng.uniform(size=(rows, 2))[groups]
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    y += rng.normal(size=rows)[groups] + rng.normal(size=rows)
    return x, (y > 14.4 if classes else y), groups


def seconds(estimator, x, y, **dependence):
    start = time.process_time()
    estimator().fit(x, y, **dependence)
    return time.process_time() - start


def costs(rows, estimator):
    """Seconds without, with groups and with time: medians over a few tables, fitted in turn."""
    rounds = []
    for seed in range(int(np.clip(4000 // rows, 1, 5))):
        x, y, groups = table(rows, estimator is tk.Classifier, seed)
        # A large lasso has compiled code of its own to load.
        estimator(["lasso"]).fit(x, y)
        ways = {}, {"groups": groups}, {"time": np.arange(rows)}
        rounds.append([seconds(estimator, x, y, **way) for way in ways])
    return np.median(rounds, axis=0)


if __name__ == "__main__":
    for estimator in (tk.Regressor, tk.Classifier):
        costs(300, estimator)  # Loads the compiled code.
        for rows in map(int, sys.argv[1:] or ROWS):
            plain, grouped, timed = costs(rows, estimator)
            print(
                f"{estimator.__name__}, {rows:,} rows: {plain:.2f} s; "
                f"with groups {grouped / plain:.2f} times, with time {timed / plain:.2f} times"
            )
