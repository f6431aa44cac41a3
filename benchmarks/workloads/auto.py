"""The automatic model on the largest table, and from the command line.

against_catboost.py compares it with its peer, on real tables.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import numpy as np
import pandas as pd
from harness import Race, workload
from workloads.startup import printed

import tikhon as tk


def table(rows, columns):
    """Skewed and correlated columns, with smooth effects, a step and interactions."""
    rng = np.random.default_rng(0)
    x = datasets.correlated(rows + 5000, columns, rng)
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 3] + (x[:, 4] > 0.5) * np.abs(x[:, 6])
    y += datasets.signal(x, rng, 10) + 0.7 * rng.normal(size=len(x))
    x[:, ::3] = np.exp(x[:, ::3])
    y = np.exp(y / 4)
    return x[:rows], y[:rows], x[rows:], y[rows:]


@workload("auto-million", "automatic model, 1,000,000 x 50; fit, and predict 5,000")
def million():
    x, y, new_x, new_y = table(1_000_000, 50)
    return Race(lambda: np.mean((tk.Regressor().fit(x, y).predict(new_x) - new_y) ** 2), {}, "MSE")


@workload("auto-command", "`tikhon fit`, 1,000 x 20, with its assessment and report")
def command():
    folder, (x, y, _, _) = TemporaryDirectory(), table(1000, 20)
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(Path(folder.name, "rows.csv"), index=False)

    def ours():
        options = Path(folder.name, "rows.csv"), "--target=y", "--json", f"--out={folder.name}"
        return json.loads(printed("-m", "tikhon", "fit", *options))["risk"]

    return Race(ours)
