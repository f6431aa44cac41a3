"""The smoothing spline on many unsorted points."""

import numpy as np
from harness import Race, in_r, workload

import tikhon as tk


def noisy_sine(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=rows)
    return x, np.sin(4 * np.pi * x) + 0.3 * rng.normal(size=rows)


def race(rows, risk):
    x, y = noisy_sine(rows)

    def ours():
        model = tk.SplineRegressor(risk=risk).fit(x, y)
        return np.mean((y - model.predict(x)) ** 2) / (1 - model.dof_ / rows) ** 2

    def smooth_spline():
        job = "fit <- smooth.spline(x, y); predict(fit, x)$y"
        return in_r(job, answer="mean((y - result)^2) / (1 - fit$df / length(y))^2", x=x, y=y)

    return Race(ours, {"smooth.spline": smooth_spline}, measure="GCV")


@workload("spline", "smoothing spline, 1,000,000 points, GCV, fit and predict", goal=12)
def by_gcv():
    return race(1_000_000, "gcv")


@workload("spline-reml", "smoothing spline, 1,000,000 points, REML, fit and predict")
def by_reml():
    return race(1_000_000, "reml")


@workload("spline-10x", "smoothing spline, 10,000,000 points, GCV, fit and predict")
def ten_times():
    return Race(race(10_000_000, "gcv").ours, measure="GCV")
