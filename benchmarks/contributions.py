"""The time of contributions, and how far they lie from Shapley values against the training rows.

Run as ``python benchmarks/contributions.py``.
"""

from time import process_time

import numpy as np
import pandas as pd

import tikhon as tk
from tikhon.contracts import Background
from tikhon.data.table import as_table

ROWS, COLUMNS, EXPLAINED, REFERENCE_ROWS = 1500, 20, 12, 500


def table():
    """Correlated columns, with curves, a category, and interactions of two and of three."""
    rng = np.random.default_rng(0)
    z = 0.8 * rng.normal(size=(ROWS, COLUMNS - 1)) + 0.6 * rng.normal(size=(ROWS, 1))
    x = pd.DataFrame(z).add_prefix("x").assign(kind=rng.choice(list("abcd"), ROWS))
    y = 2 * np.sin(x.x0) + x.x1**2 + x.x2 * x.x3 + x.x4 * np.tanh(x.x5 * x.x6) + (x.kind == "a")
    return x, y + 0.3 * rng.normal(size=ROWS)


def milliseconds(call, rows):
    start = process_time()
    call()
    return 1000 * (process_time() - start) / rows


def measure(model, x, y):
    fitted, new = model.fit(x, y).fitted_, x[-EXPLAINED:]
    found = pd.DataFrame(model.contributions(new))[x.columns].to_numpy()
    together = milliseconds(lambda: model.contributions(new), EXPLAINED)
    alone = milliseconds(lambda: [model.contributions(new[k : k + 1]) for k in range(5)], 5)
    rows = fitted.encoder.encode(as_table(x))
    real = Background(rows[:REFERENCE_ROWS], rows.mean(axis=0), fitted.encoder.owners)
    expected = real.shapley(fitted.model.predict, rows[-EXPLAINED:]).values
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(
        f"{type(model).__name__:18} {together:5.2f} ms a row, {alone:5.2f} ms for one row alone, "
        f"relative error {error:.1%}"
    )


if __name__ == "__main__":
    x, y = table()
    for model in tk.LinearRegressor(), tk.KernelRegressor(), tk.Regressor():
        measure(model, x, y)
    measure(tk.Classifier(), x, y > y.quantile(0.8))
