"""How often 95% intervals of the spline and the local smoother cover, averaged over x and samples.

python benchmarks/smoother_bands.py
"""

import numpy as np

import tikhon as tk

SAMPLES = 400
CURVES = {
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: np.sin(4 * x - 2) + 2 * np.exp(-120 * (x - 0.5) ** 2),
    "line": lambda x: 2 * x,
}
MODELS = [
    tk.SplineRegressor(),
    tk.SplineRegressor(risk="gcv"),
    tk.SplineRegressor(order=3),
    tk.SplineRegressor(adaptive=True),
    tk.LocalRegressor(),
    tk.LocalRegressor(degree=0),
    tk.LocalRegressor(window="box"),
    tk.LocalRegressor(window="tricube", neighbors=True),
]


def coverage(model, curve, rows):
    """The shares of the true curve within its band, and of new rows within their intervals."""
    shares = []
    for seed in range(SAMPLES):
        rng = np.random.default_rng(seed)
        x, new = rng.uniform(size=(2, rows))
        y, unseen = curve(np.stack([x, new])) + 0.3 * rng.normal(size=(2, rows))
        model.fit(x[:, None], y)
        for kind, target in ("confidence", curve(new)), ("prediction", unseen):
            lower, upper = model.predict_interval(new[:, None], kind=kind)
            shares.append(np.mean((lower <= target) & (target <= upper)))
    return np.reshape(shares, (-1, 2)).mean(axis=0)


def main():
    cases = [(name, rows) for name in CURVES for rows in (100, 500)]
    print("| Band, prediction |", " | ".join(f"{name}, {rows}" for name, rows in cases), "|")
    print("|---" * (len(cases) + 1) + "|")
    for model in MODELS:
        cells = ["{:.1%}, {:.1%}".format(*coverage(model, CURVES[c], rows)) for c, rows in cases]
        print(f"| `{model}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
