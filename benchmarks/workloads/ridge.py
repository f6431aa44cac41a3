"""Ridge by leave-one-out."""

import datasets
import numpy as np
from harness import Race, clock, workload

import tikhon as tk


def race(x, y, alphas):
    def ridge_cv():
        from sklearn.linear_model import RidgeCV

        model = RidgeCV(alphas * len(x), alpha_per_target=y.ndim == 2)
        return clock(lambda: -np.mean(model.fit(x, y).best_score_))

    def fastridge():
        from fastridge import RidgeLOOCV

        model = RidgeLOOCV(alphas=alphas * len(x))
        return clock(lambda: model.fit(x, y).loo_mse_.min() * y.var())

    peers = {"RidgeCV": ridge_cv} | ({"fastridge": fastridge} if y.ndim == 1 else {})
    return Race(lambda: np.mean(tk.LinearRegressor(alphas, risk="loo").fit(x, y).risk_), peers)


@workload("ridge-tall", "ridge, 100,000 x 200, leave-one-out, 100 alphas", goal=12)
def tall():
    return race(*datasets.linear(100_000, 200), np.geomspace(1e2, 1e-6, 100))


@workload("ridge-wide", "ridge, 1,000 x 20,000, leave-one-out, 100 alphas", goal=3)
def wide():
    return race(*datasets.linear(1000, 20_000), np.geomspace(1e4, 1e-2, 100))


@workload("ridge-targets", "ridge, 5,000 x 500, 500 targets, 20 alphas, one choice each", goal=2)
def targets():
    rng = np.random.default_rng(0)
    x = datasets.correlated(5000, 500, rng)
    y = np.column_stack([np.sqrt(3) * datasets.signal(x, rng) for _ in range(500)])
    return race(x, y + rng.normal(size=y.shape), np.geomspace(1e2, 1e-4, 20))
