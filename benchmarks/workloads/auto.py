"""The automatic model, beside the boosted trees that it is meant to replace."""

import datasets
import numpy as np
from harness import Race, clock, workload
from sklearn.metrics import log_loss

import tikhon as tk


def table(rows, columns, classes):
    """Skewed and correlated columns, with smooth effects, a step and interactions."""
    rng = np.random.default_rng(0)
    x = datasets.correlated(rows + 5000, columns, rng)
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 3] + (x[:, 4] > 0.5) * np.abs(x[:, 6])
    y += datasets.signal(x, rng, 10) + 0.7 * rng.normal(size=len(x))
    x[:, ::3] = np.exp(x[:, ::3])
    y = (
        np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
        if classes
        else np.exp(y / 4)
    )
    return x[:rows], y[:rows], x[rows:], y[rows:]


def race(rows, columns, classes):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    x, y, new_x, new_y = table(rows, columns, classes)

    def loss(model):
        if classes:
            return log_loss(new_y, model.fit(x, y).predict_proba(new_x))
        return np.mean((model.fit(x, y).predict(new_x) - new_y) ** 2)

    ours = tk.Classifier() if classes else tk.Regressor()
    trees = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        random_state=0
    )
    peers = {"HistGradientBoosting": lambda: clock(lambda: loss(trees))}
    return Race(lambda: loss(ours), peers, "log loss" if classes else "test MSE")


for size, shape in {"small": (1000, 20), "medium": (10_000, 20), "large": (100_000, 50)}.items():
    for suffix, kind, count in ("", "numbers", 0), ("-classes", "two classes", 2):
        title = f"automatic model, {shape[0]:,} x {shape[1]}, {kind}; fit, and predict 5,000"
        workload(f"auto-{size}{suffix}", title)(
            lambda shape=shape, count=count: race(*shape, count)
        )
