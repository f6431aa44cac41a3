"""The Poisson and the multinomial lasso, by 10-fold cross-validation."""

import datasets
import numpy as np
from harness import Race, workload
from workloads.lasso import alphas_for, cv_glmnet

import tikhon as tk


def race(estimator, x, y, alphas, family, automatic):
    """cv.glmnet always gets the 100 alphas."""
    labels = datasets.fold_labels(len(y))
    model = estimator.set_params(
        alpha=None if automatic else alphas, penalty="lasso", risk=datasets.splits(labels)
    )
    peers = cv_glmnet(x, y, alphas, labels, f', family = "{family}"')
    return Race(lambda: model.fit(x, y).risk_, peers)


def poisson(automatic):
    rng = np.random.default_rng(0)
    x = datasets.correlated(15_000, 120, rng, correlation=0.7)
    y = rng.poisson(np.exp(datasets.signal(x, rng) / 2))
    model = tk.LinearRegressor(loss="poisson")
    return race(model, x, y, alphas_for(x, y, 1e-3), "poisson", automatic)


def multinomial(automatic):
    rng = np.random.default_rng(0)
    x = datasets.correlated(3000, 80, rng, correlation=0.7)
    links = np.column_stack([1.5 * datasets.signal(x, rng, true=10) for _ in range(6)])
    y = np.argmax(links + rng.gumbel(size=links.shape), axis=1)
    alphas = np.max([alphas_for(x, 1.0 * (y == k), 1e-3) for k in range(6)], axis=0)
    return race(tk.LinearClassifier(), x, y, alphas, "multinomial", automatic)


for name, title, build in [
    ("poisson-lasso", "Poisson lasso, 15,000 x 120", poisson),
    ("multinomial-lasso", "multinomial lasso, 3,000 x 80, 6 classes", multinomial),
]:
    workload(name, f"{title}, to 1e-3", goal=6)(lambda build=build: build(False))
    workload(f"{name}-default", f"{title}, alpha=None", goal=6)(lambda build=build: build(True))
