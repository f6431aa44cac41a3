"""The lasso by 10-fold cross-validation over 100 alphas."""

import datasets
import numpy as np
from harness import Race, clock, in_r, workload
from scipy import sparse

import tikhon as tk


def alphas_for(x, y, share):
    """From the largest useful alpha down to a share of it."""
    spread = np.sqrt((x * x).mean(axis=0) - x.mean(axis=0) ** 2)
    largest = np.max(np.abs((y - y.mean()) @ x) / np.where(spread > 0, spread, np.inf)) / len(y)
    return np.geomspace(largest, share * largest, 100)


def cv_glmnet(x, y, alphas, labels, options=""):
    """cv.glmnet as it comes, and with its folds on two cores."""
    setup, arrays = "library(glmnet); library(doMC); registerDoMC(2)", {"x": x}
    if sparse.issparse(x):
        cells = x.tocoo()
        arrays = {"i": cells.row + 1, "j": cells.col + 1, "v": cells.data}
        setup += f"; x <- sparseMatrix(i, j, x = v, dims = c{x.shape})"
    arrays |= {"y": y, "alphas": alphas, "labels": labels + 1}

    def peer(parallel):
        job = f"cv.glmnet(x, y, lambda = alphas, foldid = labels, parallel = {parallel}{options})"
        return lambda: in_r(job, setup, "min(result$cvm)", blas_threads=1, **arrays)

    return {"cv.glmnet": peer("FALSE"), "cv.glmnet in parallel": peer("TRUE")}


def race(x, y, share, with_lasso_cv=True):
    alphas, labels = alphas_for(x, y, share), datasets.fold_labels(len(y))
    splits = datasets.splits(labels)

    def lasso_cv():
        from sklearn.linear_model import LassoCV

        model = LassoCV(alphas=alphas, cv=splits)
        return clock(lambda: model.fit(x, y).mse_path_.mean(axis=1).min())

    model = tk.LinearRegressor(alphas, penalty="lasso", risk=splits)
    peers = cv_glmnet(x, y, alphas, labels) | ({"LassoCV": lasso_cv} if with_lasso_cv else {})
    return Race(lambda: model.fit(x, y).risk_, peers)


@workload("lasso-small", "lasso, 442 x 10, to 1e-4", goal=8)
def small():
    return race(*datasets.linear(442, 10), 1e-4)


@workload("lasso-tall", "lasso, 50,000 x 300, to 1e-4", goal=20)
def tall():
    return race(*datasets.linear(50_000, 300), 1e-4)


@workload("lasso-square", "lasso, 2,000 x 1,000, to 1e-3", goal=8)
def square():
    return race(*datasets.linear(2000, 1000), 1e-3)


@workload("lasso-wide", "lasso, 500 x 10,000, to 1e-2", goal=10)
def wide():
    return race(*datasets.linear(500, 10_000), 1e-2)


@workload("lasso-sparse", "lasso, sparse 10,000 x 20,000, 0.2% filled, to 0.05", goal=6)
def mostly_empty():
    rng = np.random.default_rng(0)
    x = sparse.random_array((10_000, 20_000), density=0.002, rng=rng, data_sampler=rng.normal)
    x = x.tocsr()
    y = np.sqrt(3) * datasets.signal(x, rng) + rng.normal(size=x.shape[0])
    # LassoCV can't standardize sparse columns, so it would solve another problem.
    return race(x, y, 0.05, with_lasso_cv=False)


@workload("lasso-square-correlated", "lasso, 2,000 x 1,000, correlation 0.95, to 1e-3")
def square_correlated():
    return race(*datasets.linear(2000, 1000, 1, 0.95), 1e-3, with_lasso_cv=False)


@workload("lasso-wide-correlated", "lasso, 500 x 10,000, correlation 0.95, to 1e-2")
def wide_correlated():
    return race(*datasets.linear(500, 10_000, 1, 0.95), 1e-2, with_lasso_cv=False)
