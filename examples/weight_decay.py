"""A penalty on the weights of a degree-8 polynomial: training error rises while test error dips."""

import matplotlib.pyplot as plt
import numpy as np

import tikhon as tk

PENALTIES = {"none": 0, "a little": 1e-4, "heavy": 0.1}


def sample(rng, rows):
    x = (np.arange(rows) + rng.random(rows)) / rows
    return x, 0.2 + 3 * (x - 0.45) ** 2 + rng.normal(scale=0.09, size=rows)


def main():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 200)
    (x, y), (x_test, y_test) = sample(rng, 15), sample(rng, 1000)
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), sharey=True, layout="constrained")
    found = []
    for ax, (name, alpha) in zip(axes, PENALTIES.items(), strict=True):
        model = tk.SeriesRegressor(9, alpha=alpha, standardize=False).fit(x, y)
        train, test = model.curve_.train[0], np.mean((model.predict(x_test) - y_test) ** 2)
        found.append((train, test, np.abs(model.coef_).max()))
        print("{}: training {:.4f}, test {:.4f}, largest weight {:,.1f}".format(name, *found[-1]))
        ax.scatter(x, y, color="grey", s=15)
        ax.plot(grid, model.predict(grid))
        ax.set(xlabel="x", ylim=(-0.1, 1.4), title=f"Penalty: {name}")
        ax.text(0.5, 1.15, f"training error {train:.4f}\ntest error {test:.4f}", ha="center")
    figure.savefig("weight_decay.png")
    return np.transpose(found)


if __name__ == "__main__":
    main()
