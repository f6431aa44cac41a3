"""Coverage of ``Assessment.intervals``: python benchmarks/held_out_intervals.py [RUNS] [CASE...]

The truth is each measure of the splits' own fits on many fresh rows. The fit is a fixed ridge
regression of the outcome, scaled to log odds, which is quick and overfits a little.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin

import tikhon as tk
from tikhon.studies.metrics import auc, calibration_slope

COLUMNS, FRESH_ROWS = 5, 5000


class Discriminant(ClassifierMixin, BaseEstimator):
    fits = None

    def fit(self, X, y, sample_weight=None):
        shares = np.ones(len(y)) if sample_weight is None else sample_weight
        shares = shares / shares.sum()
        self.classes_, self.mean_, rate = np.array([0, 1]), shares @ X, shares @ y
        x = X - self.mean_
        slopes = np.linalg.solve((x.T * shares) @ x + 0.01 * np.eye(COLUMNS), (x.T * shares) @ y)
        self.slopes_, self.base_ = slopes / (rate * (1 - rate)), np.log(rate / (1 - rate))
        Discriminant.fits.append(self)
        return self

    def predict_proba(self, X):
        link = self.base_ + (X - self.mean_) @ self.slopes_
        return np.column_stack([expit(-link), expit(link)])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


@dataclass
class Case:
    rows: int = 300
    signal: float = 1.0
    intercept: float = -1.0
    group_size: int = 1
    weight_spread: float = 0.0
    counted: int = 0

    def draw(self, rows, rng):
        """Rows of a group share most of their columns' values, and a part of their log odds."""
        groups = np.arange(rows) // self.group_size
        x = rng.normal(size=(rows, COLUMNS))
        luck = 0.0
        if self.group_size > 1:
            x = 0.6 * x + 0.8 * rng.normal(size=(rows, COLUMNS))[groups]
            luck = 1.5 * rng.normal(size=rows)[groups]
        if self.counted:
            x = np.sign(x)
        y = (rng.random(rows) < expit(self.intercept + self.signal * x[:, 0] + luck)).astype(int)
        return x, y, groups

    def assessed(self, rng):
        x, y, groups = self.draw(self.counted or self.rows, rng)
        roles = {"groups": groups} if self.group_size > 1 else {}
        if self.weight_spread:
            roles["sample_weight"] = rng.lognormal(0, self.weight_spread, len(y))
        if self.counted:
            cells, roles["counts"] = np.unique(np.column_stack([x, y]), axis=0, return_counts=True)
            x, y = cells[:, :-1], cells[:, -1].astype(int)
        return tk.assess(Discriminant(), x, y, **roles)


CASES = {
    "plain": Case(),
    "small": Case(80),
    "strong": Case(signal=3),
    "weak": Case(signal=0.3),
    "noise": Case(signal=0),
    "rare": Case(600, intercept=-3.4),
    "weights": Case(weight_spread=1),
    "groups": Case(600, group_size=15),
    "counts": Case(counted=400),
}


def coverage(case, runs):
    rng, covered = np.random.default_rng(0), []
    x, y, _ = case.draw(FRESH_ROWS * min(case.group_size, 3), rng)
    for _ in range(runs):
        Discriminant.fits = []
        intervals = case.assessed(rng).intervals()
        chances = np.concatenate([fit.predict_proba(x) for fit in Discriminant.fits])
        folds, again = np.arange(len(chances)) // len(y), np.resize(y, len(chances))
        weights = np.ones(len(again))
        truths = {
            "auc": auc(again == 1, chances[:, 1], weights, folds),
            "calibration_slope": calibration_slope(again, chances, weights),
        }
        covered.append([low <= truths[name] <= high for name, (low, high) in intervals.items()])
    return np.mean(covered, axis=0)


if __name__ == "__main__":
    print("case        AUC  slope")
    for name in sys.argv[2:] or CASES:
        area, slope = coverage(CASES[name], int(sys.argv[1]) if sys.argv[1:] else 200)
        print(f"{name:8} {area:6.1%} {slope:6.1%}", flush=True)
