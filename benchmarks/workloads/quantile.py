"""The lasso of a median by cross-validation, and additive centiles."""

import datasets
import numpy as np
from harness import Race, clock, in_r, workload

import tikhon as tk

ALPHAS = np.geomspace(0.2, 0.001, 15)
# rq.fit.lasso penalizes by half its lambda, and sums the loss.
QUANTREG = """
risks <- sapply(alphas, function(alpha) sum(sapply(unique(labels), function(k) {
  held <- labels == k
  r <- y[held] - cbind(1, x[held, ]) %*% fit(!held, alpha)
  sum(abs(r)) / 2 }))) / length(y)
fit(labels >= 0, alphas[which.min(risks)])
min(risks)
"""
FIT = """library(quantreg)
fit <- function(rows, alpha) rq.fit.lasso(cbind(1, x[rows, ]), y[rows], 0.5,
  lambda = c(0, rep(2 * alpha * sum(rows), ncol(x))))$coefficients
"""


def race(rows, automatic=False, with_scikit_learn=False):
    """The peers always get the 15 alphas and five folds."""
    x, y = datasets.linear(rows, 40, correlation=0.7)
    labels = datasets.fold_labels(rows, 5)
    splits = datasets.splits(labels)

    def quantreg():
        return in_r(QUANTREG, FIT, x=x, y=y, alphas=ALPHAS, labels=labels)

    def quantile_regressor():
        from sklearn.linear_model import QuantileRegressor
        from sklearn.model_selection import GridSearchCV

        scoring = "neg_mean_absolute_error"
        model = GridSearchCV(
            QuantileRegressor(), {"alpha": ALPHAS}, scoring=scoring, cv=splits, n_jobs=2
        )
        return clock(lambda: -model.fit(x, y).best_score_ / 2)

    options = {} if automatic else {"alpha": ALPHAS, "risk": splits}
    model = tk.LinearRegressor(penalty="lasso", loss="quantile", **options)
    peers = {"quantreg": quantreg}
    if with_scikit_learn:
        peers["QuantileRegressor"] = quantile_regressor
    # Other folds give another risk.
    return Race(lambda: model.fit(x, y).risk_, peers, tolerance=0.01 if automatic else 0.002)


@workload("quantile", "quantile lasso, 4,000 x 40, 15 alphas, 5-fold", goal=5)
def given_alphas():
    return race(4000, with_scikit_learn=True)


@workload("quantile-default", "quantile lasso, 4,000 x 40, alpha=None, 10-fold", goal=5)
def default():
    return race(4000, automatic=True)


@workload("quantile-large", "quantile lasso, 40,000 x 40, 15 alphas, 5-fold")
def large():
    return race(40_000)


@workload("quantile-additive", "additive, 100,000 x 3, the centiles 3, 50 and 97")
def centiles():
    rng = np.random.default_rng(0)
    x = rng.random((100_000, 3))
    y = np.sin(5 * x[:, 0]) + x[:, 1] + (0.1 + x[:, 2]) * rng.gamma(2, size=len(x))
    model = tk.AdditiveRegressor(loss=tk.losses.Quantile([0.03, 0.5, 0.97]))
    return Race(lambda: model.fit(x, y).risk_)
