"""A spline's bands under AR(1) noise, and its false alarms under independent noise."""

from itertools import product

import numpy as np
from calibration.situations import bump, persistent, sine

import tikhon as tk

SEEDS, ROWS = 40, (100, 400, 1500)
SMOOTH = [sine, bump, np.zeros_like]
ROUGH = [
    lambda x: 3 * np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)),
    lambda x: np.floor(12 * x) % 3,
    lambda x: sum(4 / (1 + np.abs(x - at) / 0.01) ** 4 for at in (0.1, 0.15, 0.25, 0.4, 0.8)),
    lambda x: np.sin(30 * np.pi * x),
    lambda x: np.sin(60 * x**2),
    lambda x: x + np.sin(len(x) * np.pi / 6 * x),
]


def draw(curve, rows, sd, rho, seed):
    """Even seeds space x evenly, and odd ones at random."""
    rng = np.random.default_rng([seed, rows])
    x = np.sort(rng.random(rows)) if seed % 2 else np.linspace(0, 1, rows)
    return x, curve(x) + sd * persistent(rng, rows, rho), curve(x)


def coverage(risk, x, y, mean):
    lower, upper = tk.SplineRegressor(risk=risk).fit(x, y).predict_interval(x, kind="confidence")
    return np.mean((lower <= mean) & (mean <= upper))


def alarm(x, y, mean):
    """Whether correlation is found, and whether that raises the error on new rows by half."""
    found, plain = (tk.SplineRegressor(risk=risk).fit(x, y) for risk in ("auto", "reml"))
    errors = [np.mean((one.predict(x) - mean) ** 2 + (y - mean) ** 2) for one in (found, plain)]
    return found.autocorrelation_ > 0, errors[0] > 1.5 * errors[1] + 1e-4


def main():
    print("Rows:", *ROWS)
    for rho in 0, 0.3, 0.6, 0.9:
        shown = []
        for rows in ROWS:
            samples = [draw(sine, rows, 0.3, rho, seed) for seed in range(SEEDS)]
            own, plain = (np.mean([coverage(r, *one) for one in samples]) for r in ("auto", "reml"))
            shown.append(f"{own:.0%} ({plain:.0%})")
        print(f"Coverage (as if independent) at a correlation of {rho}:", *shown)
    for name, curves in ("smooth", SMOOTH), ("rough", ROUGH):
        shown = []
        for rows in ROWS:
            cases = product(curves, (0, 0.03, 0.1, 0.3, 1), range(8))
            draws = (draw(curve, rows, sd, 0, seed) for seed, (curve, sd, _) in enumerate(cases))
            shown.append("{:.1%} ({:.1%})".format(*np.mean([alarm(*one) for one in draws], axis=0)))
        print(f"False alarms (harmful) on {name} curves:", *shown)


if __name__ == "__main__":
    main()
