"""The lasso within bounds, and for targets that share their columns, with ten folds."""

import datasets
import numpy as np
from harness import Race, clock, workload

import tikhon as tk

ALPHAS = np.geomspace(1, 1e-3, 50)


def race(x, y, peer, peer_options, **options):
    splits, x = datasets.splits(datasets.fold_labels(len(y))), x / x.std(axis=0)
    model = tk.LinearRegressor(ALPHAS, penalty="lasso", risk=splits, **options)

    def scikit_learn():
        from sklearn import linear_model

        other = getattr(linear_model, peer)(alphas=ALPHAS, cv=splits, n_jobs=2, **peer_options)
        return clock(lambda: other.fit(x, y).mse_path_.mean(axis=1).min())

    return Race(lambda: np.mean(model.fit(x, y).risk_), {peer: scikit_learn})


@workload("lasso-bounded", "non-negative lasso, 10,000 x 200, 50 alphas", goal=2)
def bounded():
    return race(*datasets.linear(10_000, 200), "LassoCV", {"positive": True}, bounds=(0, None))


@workload("lasso-targets", "lasso, 2,000 x 100, 10 targets that share columns, 50 alphas", goal=2)
def targets():
    rng = np.random.default_rng(0)
    x = datasets.correlated(2000, 100, rng)
    y = x[:, :10] @ rng.normal(0, 0.3, (10, 10)) + rng.normal(size=(2000, 10))
    return race(x, y, "MultiTaskLassoCV", {})
