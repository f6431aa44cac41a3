"""Each class of functions matches a continuous target as closely as wished, given enough terms."""

import matplotlib.pyplot as plt
import numpy as np

import tikhon as tk

TERMS = [3, 6, 12, 24]


def bumpy(x):
    return np.sin(2 * np.pi * x[:, 0]) ** 2 + np.exp(-(((x[:, 0] - 0.55) / 0.1) ** 2))


def product(x):
    """No sum of a function of each column gives this, but a sum of functions of sums does."""
    return np.sin(3 * x[:, 0]) * np.cos(4 * x[:, 1])


CLASSES = {
    "algebraic polynomial": tk.SeriesRegressor(),
    "trigonometric polynomial": tk.SeriesRegressor(basis="trigonometric", period=1),
    "local basis functions": tk.SeriesRegressor(basis="rbf"),
    "spline": tk.SplineRegressor(),
    "network": tk.NetworkRegressor(alpha=1e-9),
}


def main():
    figure, axes = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
    x, errors = np.linspace(0, 1, 300)[:, None], {}
    for ax, (name, estimator) in zip(axes.flat, CLASSES.items(), strict=False):
        knob = next(knob for knob in ("terms", "dof", "units") if knob in estimator.get_params())
        errors[name] = tk.approximation_rate(estimator, bumpy, TERMS, rows=300).error
        for terms, error in zip(TERMS, errors[name], strict=True):
            fit = estimator.set_params(**{knob: terms}).fit(x, bumpy(x)).predict(x)
            ax.plot(x, fit, label=f"{knob} {terms}: error {error:.1g}")
        ax.plot(x, bumpy(x), "k:")
        ax.set(title=name, ylim=(-0.3, 2.2))
        ax.legend(fontsize=8, ncols=2, loc="upper center")

    pursuit = tk.ProjectionPursuitRegressor()
    found = tk.approximation_rate(pursuit, product, [1, 2, 3], bounds=[(0, 1)] * 2, rows=400)
    errors["superposition"] = found.error
    axes[-1, -1].semilogy(found.terms, found.error, "o-")
    axes[-1, -1].set(title="superposition, in two columns", xlabel="terms", ylabel="error")
    axes[-1, -1].set_xticks(found.terms)
    for name, error in errors.items():
        print(f"{name:25}", *(f"{value:8.1e}" for value in error))
    figure.savefig("universal_approximation.png")
    return errors


if __name__ == "__main__":
    main()
