"""Whether ``assess`` claims skill on noise, and how often its interval covers the true error."""

import numpy as np

import tikhon as tk

SEEDS = 200
SHAPES = [(30, 300), (100, 10), (1000, 20)]


def on_noise(rows, columns):
    results = []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(rows, columns)), rng.normal(size=rows)
        results.append(tk.assess(tk.LinearRegressor(), x, y))
    return np.mean([r.skill for r in results]), np.mean([r.beats_baseline for r in results])


def coverage(rows, columns):
    """How often two standard errors reach the error of the fit to all rows, which is known."""
    weights, covered = np.zeros(columns), 0
    weights[:5] = 0.5
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, columns))
        y = x @ weights + rng.normal(size=rows)
        model, result = tk.LinearRegressor().fit(x, y), tk.assess(tk.LinearRegressor(), x, y)
        true = 1 + np.sum((model.coef_ - weights) ** 2) + model.intercept_**2
        covered += abs(result.risk - true) < 2 * result.se
    return covered / SEEDS


if __name__ == "__main__":
    for shape in SHAPES:
        skill, claims = on_noise(*shape)
        print(
            f"{shape[0]} x {shape[1]}: on noise, mean skill {skill:+.4f} and skill claimed "
            f"{claims:.1%} of the time; with signal, risk ± 2 se covers {coverage(*shape):.1%}"
        )
