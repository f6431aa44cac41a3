"""What the losses that go row by row cost, beside the Poisson loss on the same columns."""

from functools import partial

import datasets
import numpy as np
from harness import Race, clock, workload

import tikhon as tk


def race(loss, rows):
    rng = np.random.default_rng(0)
    x = datasets.correlated(rows, 50, rng, correlation=0.5)
    y = rng.poisson(np.exp(datasets.signal(x, rng) / 2) * rng.gamma(2, 1 / 2, rows))

    def fit(name):
        trials = {"trials": int(y.max())} if name == "binomial" else {}
        model = tk.LinearRegressor(loss=name, penalty="lasso").fit(x, y, **trials)
        means = model.predict(x) * trials.get("trials", 1)
        return float(np.mean(np.abs(y - means)))

    return Race(
        lambda: fit(loss),
        {"Poisson loss": lambda: clock(lambda: fit("poisson"))},
        "mean miss",
        0.05,
    )


for loss in "binomial", "negative-binomial", "tweedie", "huber":
    for suffix, rows in ("", 5000), ("-tall", 50_000):
        workload(f"{loss}-lasso{suffix}", f"Lasso, {loss} loss, {rows:,} x 50, 10 folds")(
            partial(race, loss, rows)
        )
