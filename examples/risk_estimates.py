"""Which risk estimate chooses best? Every one, on many samples of sin^2(2 pi x) plus noise.

A choice is scored by its true risk, over that of the best candidate for the same sample.
Usage: python examples/risk_estimates.py [SAMPLES]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone

import tikhon as tk

NOISE = 0.1
GRID = (np.arange(500) + 0.5) / 500
METHODS = {
    "default": {},
    **{name: {"risk": name} for name in (*tk.risk.CRITERIA, "reml", "loo")},
    "loo, 1se": {"risk": "loo", "rule": "1se"},
    "5-fold": {"risk": 5},
    "10-fold": {"risk": 10},
    "10-fold, 1se": {"risk": 10, "rule": "1se"},
    "leave-5-out, 20 draws": {"risk": tk.risk.LeavePOut(5, draws=20)},
    "20% hold-out": {"risk": 0.2},
}
# A title, the rows, the estimator, its knob, and the values among which the best is found.
PROBLEMS = [
    ("Polynomial, 25 rows", 25, tk.SeriesRegressor(range(1, 11)), "terms", range(1, 11)),
    ("Polynomial, 100 rows", 100, tk.SeriesRegressor(range(1, 21)), "terms", range(1, 21)),
    ("Spline, 25 rows", 25, tk.SplineRegressor(), "alpha", np.geomspace(1e-2, 1e-7, 21)),
]


def truth(x):
    return np.sin(2 * np.pi * x) ** 2


def relative_risks(samples, rows, estimator, knob, values):
    """For each method that is valid for the estimator, its relative risk on each sample."""
    rng = np.random.default_rng(0)

    def true_risk(x, y, **arguments):
        model = clone(estimator).set_params(**arguments).fit(x, y)
        return NOISE + np.mean((model.predict(GRID) - truth(GRID)) ** 2)

    # REML needs a penalty to read as a prior.
    methods = {name: how for name, how in METHODS.items() if name != "reml" or knob == "alpha"}
    ratios = []
    for _ in range(samples):
        x = rng.random(rows)
        y = truth(x) + rng.normal(scale=np.sqrt(NOISE), size=rows)
        chosen = np.array([true_risk(x, y, **how) for how in methods.values()])
        best = min(true_risk(x, y, risk="gcv", **{knob: value}) for value in values)
        ratios.append(chosen / min(best, chosen.min()))
    return dict(zip(methods, np.transpose(ratios), strict=True))


def main(samples=1000):
    results = {title: relative_risks(samples, *problem) for title, *problem in PROBLEMS}
    print("| Estimate |", " | ".join(results), "|\n|---|" + "---|" * len(results))
    for name in METHODS:
        cells = [
            "{:.2f} / {:,.2f} / {:,.1f}".format(*np.percentile(ratios[name], [50, 95, 99]))
            if name in ratios
            else ""
            for ratios in results.values()
        ]
        print(f"| {name} |", " | ".join(cells), "|")

    figure, axes = plt.subplots(
        1, len(results), figsize=(11, 4.6), sharey=True, layout="constrained"
    )
    for ax, (title, ratios) in zip(axes, results.items(), strict=True):
        heights = [list(METHODS).index(name) for name in ratios]
        median, worst = np.percentile(list(ratios.values()), [50, 95], axis=1)
        ax.hlines(heights, median, worst, color="lightgrey", zorder=1)
        ax.scatter(median, heights, label="median")
        ax.scatter(worst, heights, label="95th percentile")
        ax.set(title=title, xscale="log")
        steps = (1, 1.5, 2, 3, 5) if worst.max() < 12 else (1, 3)
        ax.xaxis.set(major_locator=plt.LogLocator(subs=steps), minor_locator=plt.NullLocator())
        ax.xaxis.set_major_formatter("{x:g}")
    axes[1].legend()
    axes[0].set(yticks=range(len(METHODS)), yticklabels=METHODS, ylim=(len(METHODS) - 0.5, -0.5))
    figure.supxlabel("risk over the best candidate's")
    figure.savefig("risk_estimates.png", dpi=90)
    return results


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
