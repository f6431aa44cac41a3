"""The error of ridge on categories with many levels, beside glum's: categories.py [SHARE].

SHARE scales the rows and the levels of the finest category. The error is the mean squared
distance from the true link, on new rows.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import tikhon as tk

# Each has a loss, rows, the finest category's levels, and the spread of their effects.
CASES = [
    ("squared", 12_000, 3500, 0.3),
    ("squared", 12_000, 3500, 0.0),
    ("poisson", 40_000, 1200, 0.3),
    ("poisson", 40_000, 1200, 0.0),
]


def table(rows, levels, spreads, seed=0):
    """Five numbers, and categories whose commonest level is about 20 times their rarest."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcde"))
    link = frame.to_numpy() @ rng.normal(0, 0.2, 5)
    for count, spread in zip(levels, spreads, strict=True):
        shares = 1 / (np.arange(count) + count / 20)
        codes = rng.choice(count, rows, p=shares / shares.sum())
        frame[f"of {count}"] = pd.Categorical(codes)
        link += rng.normal(0, spread, count)[codes]
    return frame, link


def tikhon_link(loss, x, y, new, penalty="ridge"):
    model = tk.LinearRegressor(loss=loss, penalty=penalty).fit(x, y)
    return model.fitted_.loss.link(model.predict(new))


def glum_link(loss, x, y, new):
    from glum import GeneralizedLinearRegressorCV

    family = "normal" if loss == "squared" else loss
    model = GeneralizedLinearRegressorCV(
        family=family, l1_ratio=0, alphas=np.geomspace(1e-1, 1e-5, 20), cv=5
    )
    return model.fit(x, y).linear_predictor(new)


def main(share):
    warnings.simplefilter("ignore", tk.DataWarning)
    for loss, rows, levels, spread in CASES:
        rows, counts = int(share * rows), (12, int(250 * share), int(share * levels))
        x, link = table(2 * rows, counts, (0.3, 0.3, spread))
        rng = np.random.default_rng(1)
        y = rng.normal(link) if loss == "squared" else rng.poisson(np.exp(link))
        print(f"{loss}, {rows:,} rows, levels {counts}, the last of spread {spread}")
        for name, fit in ("tikhon", tikhon_link), ("glum", glum_link):
            start = time.process_time()
            error = np.mean((fit(loss, x[:rows], y[:rows], x[rows:]) - link[rows:]) ** 2)
            print(f"  {name:7} error {error:.4f} in {time.process_time() - start:.1f} s of CPU")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
