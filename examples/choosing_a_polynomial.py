"""Choose a polynomial's number of terms for 25 noisy points of sin^2(2 pi x).

Training error only falls with more terms. Each criterion inflates it by a factor, and
cross-validation measures the error on held-out rows instead.
"""

import matplotlib.pyplot as plt
import numpy as np

import tikhon as tk
from tikhon.risk import CRITERIA, KFold

ROWS, TERMS = 25, np.arange(1, 11)
# Cherkassky and Mulier publish their sample's training errors, though not the sample.
PUBLISHED = np.array([1892, 1400, 1230, 1063, 531, 486, 485, 418, 417, 406]) / 1e4


def truth(x):
    return np.sin(2 * np.pi * x) ** 2


def main():
    risks = {name: factor(TERMS / ROWS, ROWS) * PUBLISHED for name, factor in CRITERIA.items()}
    print("From the published training errors, the fpe risks are", risks["fpe"].round(4))
    print("and the choices:", {name: int(TERMS[risk.argmin()]) for name, risk in risks.items()})

    rng = np.random.default_rng(0)
    x, grid = rng.random(ROWS), np.linspace(0, 1, 200)
    y = truth(x) + rng.normal(scale=np.sqrt(0.1), size=ROWS)
    figure, (curves, fits) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    estimates = {"fpe": "fpe", "gcv": "gcv", "vc": "vc", "5-fold": KFold(5, shuffle=False)}
    for name, risk in estimates.items():
        model = tk.SeriesRegressor(TERMS, risk=risk).fit(x, y)
        curves.plot(TERMS, model.curve_.risk, ".-", label=f"{name} chooses {model.terms_}")
    curves.plot(TERMS, model.curve_.train, "k--", label="training error")
    curves.set(xlabel="terms", ylabel="estimated risk", ylim=(0, 0.8), title="A new sample")
    curves.legend()

    for terms in (2, model.terms_, 10):
        fits.plot(grid, tk.SeriesRegressor(terms).fit(x, y).predict(grid), label=f"{terms} terms")
    fits.plot(grid, truth(grid), "k--", label="truth")
    fits.scatter(x, y, color="grey", s=15)
    fits.set(xlabel="x", ylim=(-1, 2.3), title="Too few, chosen, too many")
    fits.legend(ncols=2)
    figure.savefig("choosing_a_polynomial.png")
    return risks


if __name__ == "__main__":
    main()
