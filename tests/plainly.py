"""Slow, plain loops that the shortcuts are held against, and data to run them on."""

import numpy as np
from sklearn.base import clone


def linear_data(rows, columns, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    y = x[:, :3] @ [2.0, -1.0, 0.5][:columns] + 3 + noise * rng.normal(size=rows)
    return x * rng.uniform(0.1, 10, columns) + rng.normal(size=columns), y


def folds(rows, count=5, seed=0):
    labels = np.random.default_rng(seed).permutation(rows) % count
    return splits_from(labels)


def splits_from(labels):
    labels = np.asarray(labels)
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


def refitted_risk(fitted, x, y, splits, weights=None):
    """The curve's squared error again, from a fresh estimator per candidate and split."""
    weights = np.ones(len(y)) if weights is None else weights
    risks = []
    for knob in fitted.curve_.knob:
        fixed = {name: knob[name].item() for name in knob.dtype.names}
        single = clone(fitted).set_params(risk=0.5, rule="min", **fixed)
        total = 0.0
        for train, test in splits:
            single.fit(x[train], y[train], sample_weight=weights[train])
            total += weights[test] @ (single.predict(x[test]) - y[test]) ** 2
        risks.append(total / sum(weights[test].sum() for _, test in splits))
    return np.array(risks)


def fitted_patches(*problem, **options):
    from tikhon.families.kernel.patches import Patching

    patching = Patching(*problem, **options)
    return patching.fit(patching.cells)
