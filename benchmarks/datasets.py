"""Simulated data for the workloads."""

import numpy as np


def correlated(rows, columns, rng, correlation=0.5):
    """Standardized Gaussian columns with correlation ``correlation ** |i - j|``."""
    x = rng.normal(size=(columns, rows))
    for j in range(1, columns):
        x[j] = correlation * x[j - 1] + np.sqrt(1 - correlation**2) * x[j]
    return np.ascontiguousarray(((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)).T)


def signal(x, rng, true=20):
    """A standardized linear function of a few columns."""
    weights = np.zeros(x.shape[1])
    chosen = rng.choice(len(weights), min(true, len(weights)), replace=False)
    weights[chosen] = rng.normal(size=len(chosen))
    values = x @ weights
    return values / values.std()


def linear(rows, columns, seed=0, correlation=0.5, true=20):
    """A signal-to-noise ratio of 3."""
    rng = np.random.default_rng(seed)
    x = correlated(rows, columns, rng, correlation)
    return x, np.sqrt(3) * signal(x, rng, true) + rng.normal(size=rows)


def fold_labels(rows, count=10, seed=0):
    return np.random.default_rng(seed).permutation(rows) % count


def splits(labels):
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]
