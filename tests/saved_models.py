"""Add a file to tests/saved for each kind of model that has none: python tests/saved_models.py

Those files stand for what users have saved, so they are never rewritten.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import tikhon as tk
from tikhon.catalog import MODELS
from tikhon.storage import FORMAT

FOLDER = Path(__file__).parent / "saved"
VARIANTS = {
    "interactions": lambda: tk.LinearRegressor(
        basis="polynomial", penalty=tk.penalties.Bridge(0.5)
    ),
    "poisson": lambda: tk.LinearRegressor(loss="poisson", risk=tk.risk.KFold(3)),
    "hinge classes": lambda: tk.LinearClassifier(loss="hinge"),
    "low-rank": lambda: tk.KernelRegressor(kernel="matern", rank=8),
    "thin-plate": lambda: tk.KernelRegressor(kernel="thin-plate", risk=tk.risk.Criterion("gcv")),
    "spline periodic": lambda: tk.SplineRegressor(period=1),
    "spline adaptive": lambda: tk.SplineRegressor(adaptive=True),
    "local one-column": lambda: tk.LocalRegressor(neighbors=True),
    "additive surface": lambda: tk.AdditiveRegressor(effects={("x", "gaps"): "smooth"}),
}


def table(name):
    """Rows that need no random generator, whose streams may change."""
    k = np.arange(36)
    frame = pd.DataFrame(
        {
            "x": k * 0.618 % 1,
            "gaps": np.where(k % 9, k * 0.414 % 1, np.nan),
            "level": np.array(["a", "b", "c"])[k % 3],
            "day": np.datetime64("2020-01-01") + 40 * k,
        }
    )
    y = 3 + np.sin(5 * frame.x) + (k % 3 == 1) + 0.2 * np.sin(k * k)
    if name.startswith(("polynomial", "trigonometric", "spline", "local one")):
        frame = frame[["x"]]
    return frame, np.where(y > 4, "high", np.where(y > 3, "mid", "low")) if "classes" in name else y


def outputs(model, x):
    if hasattr(model, "classes_"):
        return model.decision_function(x)
    return np.column_stack([model.predict(x), *model.predict_interval(x), model.outside(x)])


def estimators():
    for name, entry in MODELS.items():
        yield name, getattr(tk, entry.regressor)(**entry.arguments)
        if entry.classifier:
            yield f"{name} classes", getattr(tk, entry.classifier)(**entry.arguments)
    for name, build in VARIANTS.items():
        yield name, build()


def file_of(name):
    return FOLDER / f"format-{FORMAT}" / f"{name.replace(' ', '_')}.tikhon"


if __name__ == "__main__":
    for name, model in estimators():
        if not (path := file_of(name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            x, y = table(name)
            tk.save(model.fit(x, y), path)
            np.savetxt(path.with_suffix(".txt"), outputs(model, x[:10]), "%.12g")
