"""Ridge is the most probable fit under a Gaussian prior, at alpha = noise / (rows * prior)."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import tikhon as tk

ROWS, NOISE, PRIOR = 12, 1.0, 0.3


def main():
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], ROWS)
    y = x @ [1.5, 0.5] + rng.normal(scale=np.sqrt(NOISE), size=ROWS)

    # Minus the logarithms of the densities. The intercept's flat prior amounts to centring.
    def likelihood(w):
        return np.sum((y - y.mean() - w @ (x - x.mean(axis=0)).T) ** 2, axis=-1) / (2 * NOISE)

    def prior(w):
        return np.sum(w**2, axis=-1) / (2 * PRIOR)

    def posterior(w):
        return likelihood(w) + prior(w)

    mode = minimize(posterior, np.zeros(2)).x
    ridge = tk.LinearRegressor(NOISE / (ROWS * PRIOR), standardize=False).fit(x, y).coef_
    print("posterior mode:", mode.round(5), " ridge:", ridge.round(5))

    figure, ax = plt.subplots(figsize=(5.5, 5), layout="constrained")
    plane = np.stack(np.meshgrid(*[np.linspace(-1.5, 3, 200)] * 2), axis=-1)
    for density, colour in (prior, "grey"), (likelihood, "C0"), (posterior, "C1"):
        height = density(plane)
        ax.contour(*np.moveaxis(plane, -1, 0), height - height.min(), [0.5, 2], colors=colour)
        ax.plot([], color=colour, label=density.__name__)
    path = tk.LinearRegressor(np.geomspace(1e3, 1e-4, 60), standardize=False).fit(x, y).coef_path_
    ax.plot(*path.T, "k:", label="ridge path")
    ax.plot(*ridge, "ko", label="ridge at noise / (rows * prior)")
    ax.set(xlabel="first weight", ylabel="second weight", aspect="equal")
    ax.legend()
    figure.savefig("ridge_as_map.png")
    return mode, ridge


if __name__ == "__main__":
    main()
