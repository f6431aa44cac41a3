"""Does approximate leave-one-out choose a ridge's alpha as well as 10-fold cross-validation?

Prints the mean deviance on new rows, of each choice, over simulated samples.
"""

import datasets
import numpy as np
from scipy.special import softmax

import tikhon as tk

SHAPES = [(30, 5), (100, 10), (100, 60), (100, 600), (300, 150), (2000, 20)]
LOSSES = ["binomial", "rare", "separable", "multinomial", "poisson", "gamma"]
DRAWS, NEW_ROWS = 12, 3000


def targets(loss, x, rng):
    signal = datasets.signal(x, rng)
    if loss == "multinomial":
        links = 2 * np.column_stack([signal, datasets.signal(x, rng), -signal])
        return (softmax(links, axis=1).cumsum(axis=1) < rng.random((len(x), 1))).sum(axis=1)
    if loss in ("poisson", "gamma"):
        mean = np.exp(0.7 * signal)
        return rng.poisson(mean) if loss == "poisson" else rng.gamma(3, mean / 3)
    link = {"binomial": 2 * signal, "rare": 2 * signal - 3, "separable": 30 * signal}[loss]
    return link + rng.logistic(size=len(x)) > 0


def deviances(loss, rows, columns, seed):
    rng = np.random.default_rng(seed)
    x = datasets.correlated(rows + NEW_ROWS, columns, rng)
    y = targets(loss, x, rng)
    numeric = loss in ("poisson", "gamma")
    if not numeric and len(set(y[:rows])) < len(set(y)):
        return np.nan, np.nan
    model = tk.LinearRegressor(loss=loss) if numeric else tk.LinearClassifier()
    found = []
    for risk in ("alo", 10):
        fitted = model.set_params(risk=risk).fit(x[:rows], y[:rows]).fitted_
        found.append(fitted.loss.risk(1.0 * y[rows:], fitted.model.predict(x[rows:])).mean())
    return found


if __name__ == "__main__":
    print("New rows' deviance with risk='alo', over that with risk=10")
    print(f"{'':12}", *(f"{rows} x {columns}".rjust(10) for rows, columns in SHAPES))
    for loss in LOSSES:
        means = [
            np.nanmean([deviances(loss, *shape, seed) for seed in range(DRAWS)], axis=0)
            for shape in SHAPES
        ]
        print(f"{loss:12}", *(f"{alo / folds:10.3f}" for alo, folds in means), flush=True)
