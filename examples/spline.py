"""The README's picture: a smoothing spline that chooses its own smoothness."""

import numpy as np

import tikhon as tk


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y = np.sin(x) + 0.2 * x + rng.normal(scale=0.35, size=200)
    model = tk.SplineRegressor().fit(x, y)
    model.plot(x, y).savefig("spline.png", dpi=100)
    return model


if __name__ == "__main__":
    main()
