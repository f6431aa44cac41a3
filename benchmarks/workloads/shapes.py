"""Monotone fits, curves by level and crossed groups, each also at ten times the rows."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Race, workload

import tikhon as tk


def race(model, rows, columns, grouped=False):
    """The answer is ``risk_``."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.random(rows), "age": rng.random(rows)})
    town, rater = rng.integers(50, size=rows), rng.integers(rows // 50, size=rows)
    frame["town"] = pd.Categorical(town)
    y = 4 * np.maximum(frame.dose - 0.5, 0) + np.sin(5 * frame.age + town / 50)
    y += rng.normal(size=rows) + grouped * rng.normal(size=rows // 50)[rater]
    groups = np.column_stack([town, rater]) if grouped else None
    return Race(lambda: model.fit(frame[columns], y, groups=groups).risk_)


JOBS = {
    "monotone-spline": (tk.SplineRegressor(monotone=1), ["dose"]),
    "monotone-additive": (tk.AdditiveRegressor(monotone={"dose": 1}), ["dose", "age"]),
    "by-level": (tk.AdditiveRegressor(effects={("age", "town"): "smooth"}), ["age", "town"]),
    "crossed-groups": (tk.AdditiveRegressor(), ["dose", "age"], True),
}
for name, (model, *rest) in JOBS.items():
    for suffix, rows in ("", 20_000), ("-10x", 200_000):
        workload(name + suffix, f"{name}, {rows:,} rows, fit")(partial(race, model, rows, *rest))
