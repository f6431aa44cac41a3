"""Logistic regression by 10-fold cross-validation over 100 alphas."""

import datasets
import numpy as np
from harness import Race, workload
from workloads.lasso import alphas_for, cv_glmnet

import tikhon as tk


def classes(rows, columns):
    """The signal's variance is three times that of the logistic noise."""
    rng = np.random.default_rng(0)
    x = datasets.correlated(rows, columns, rng)
    return x, 1.0 * (np.pi * datasets.signal(x, rng) + rng.logistic(size=rows) > 0)


def race(x, y, alphas, penalty):
    labels = datasets.fold_labels(len(y))
    model = tk.LinearClassifier(alphas, penalty=penalty, risk=datasets.splits(labels))
    options = f', family = "binomial", alpha = {int(penalty == "lasso")}'
    return Race(lambda: model.fit(x, y).risk_, cv_glmnet(x, y, alphas, labels, options))


@workload("logistic-tall", "logistic lasso, 5,000 x 200, to 1e-3", goal=8)
def tall():
    x, y = classes(5000, 200)
    return race(x, y, alphas_for(x, y, 1e-3), "lasso")


@workload("logistic-wide", "logistic lasso, 300 x 5,000, to 1e-2", goal=6)
def wide():
    x, y = classes(300, 5000)
    return race(x, y, alphas_for(x, y, 1e-2), "lasso")


@workload("logistic-ridge", "logistic ridge, 5,000 x 200, alpha from 10 to 1e-5", goal=10)
def ridge():
    return race(*classes(5000, 200), np.geomspace(10, 1e-5, 100), "ridge")
