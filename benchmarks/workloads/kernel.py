"""Kernel ridge regression, choosing widths and alpha."""

import numpy as np
from harness import Race, Timed, clock, workload
from sklearn.datasets import make_friedman1

import tikhon as tk


def friedman(rows, columns):
    """Training rows, and a function that gives a predictor's test error."""
    test_x, test_y = make_friedman1(2000, columns, noise=1, random_state=1)
    x, y = make_friedman1(rows, columns, noise=1, random_state=0)
    return x, y, lambda predict: np.mean((predict(test_x) - test_y) ** 2)


@workload("kernel", "kernel ridge, 2,000 x 5 (Friedman 1), widths and alpha", goal=80)
def exact():
    x, y, error = friedman(2000, 5)

    def himalaya():
        from himalaya.kernel_ridge import KernelRidgeCV

        fits = []

        def job():
            fits[:] = [
                KernelRidgeCV(
                    np.logspace(-6, 2, 20), kernel="rbf", kernel_params={"gamma": gamma}, cv=5
                ).fit(x, y - y.mean())
                for gamma in np.geomspace(0.1, 3, 5)
            ]
            return 0

        seconds = clock(job).seconds
        best = max(fits, key=lambda fit: fit.cv_scores_.max())
        return Timed(seconds, error(lambda new: best.predict(new) + y.mean()))

    return Race(
        lambda: error(tk.KernelRegressor().fit(x, y).predict), {"himalaya": himalaya}, "test MSE"
    )


@workload("kernel-large", "kernel ridge of low rank, 1,000,000 x 10 (Friedman 1)")
def low_rank():
    x, y, error = friedman(1_000_000, 10)
    return Race(lambda: error(tk.KernelRegressor().fit(x, y).predict), measure="test MSE")
