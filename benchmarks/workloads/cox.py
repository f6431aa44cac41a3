"""The Cox lasso by 10-fold cross-validated partial likelihood."""

import datasets
import numpy as np
from harness import Race, Timed, clock, workload

import tikhon as tk
from tikhon.data.survival import risk_sets, survival_target


def cohort(rows, columns):
    """Log hazards have a variance of 1, and about a third of the rows are censored."""
    rng = np.random.default_rng(0)
    x = datasets.correlated(rows, columns, rng, correlation=0.7)
    waits = rng.exponential(size=rows) / np.exp(datasets.signal(x, rng))
    ends = rng.exponential(2.5, rows)
    return x, survival_target(np.minimum(waits, ends), waits < ends)


def alphas_for(x, y, share=1e-2):
    """From just below the largest useful alpha, since Coxnet stops if its first fits are empty."""
    gradient = risk_sets(y).at(np.ones(len(y)), np.zeros((1, len(y)))).gradient[0]
    return 0.9 * np.abs(gradient @ x).max() / len(y) * np.geomspace(1, share, 60)


def coxnet(x, y, alphas, splits):
    """Its time is that of the fits alone, on two threads. They are scored afterwards."""
    from joblib import Parallel, delayed
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    def path(rows):
        model = CoxnetSurvivalAnalysis(alphas=alphas, l1_ratio=1.0, normalize=False)
        return model.fit(x[rows], y[rows]).coef_

    paths, sets = [], [*(train for train, _ in splits), np.arange(len(y))]

    def job(jobs):
        paths[:] = Parallel(jobs, prefer="threads")(map(delayed(path), sets))
        return 0

    seconds = min(clock(lambda jobs=jobs: job(jobs)).seconds for jobs in (1, 2))
    count, risky, total = min(coef.shape[1] for coef in paths), risk_sets(y), 0
    for (train, _), coef in zip(splits, paths, strict=False):
        links, trained = (x @ coef[:, :count]).T, np.bincount(train, minlength=len(y))
        total += risky.losses(np.ones(len(y)), links) - risky.losses(trained, links)
    return Timed(seconds, 2 * total.min() / len(y))


def race(rows, columns, automatic=False):
    x, y = cohort(rows, columns)
    alphas, splits = alphas_for(x, y), datasets.splits(datasets.fold_labels(rows))
    model = tk.LinearRegressor(
        None if automatic else alphas, loss="cox", penalty="lasso", risk=splits
    )
    peers = {"Coxnet": lambda: coxnet(x, y, alphas, splits)}
    return Race(lambda: model.fit(x, y).risk_, peers, tolerance=1e-4)


@workload("cox-lasso", "Cox lasso, 2,500 x 250, 60 alphas to 1e-2", goal=3)
def lasso():
    return race(2500, 250)


@workload("cox-lasso-default", "Cox lasso, 2,500 x 250, alpha=None", goal=3)
def default():
    return race(2500, 250, automatic=True)


@workload("cox-lasso-tall", "Cox lasso, 25,000 x 250, 60 alphas to 1e-2")
def tall():
    return race(25_000, 250)
