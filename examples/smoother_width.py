"""A wide window has high bias and low variance, and a narrow one the reverse."""

import matplotlib.pyplot as plt
import numpy as np

import tikhon as tk

ROWS, NOISE = 50, 0.125


def truth(column):
    x = column[:, 0]
    return x + 20 * (x - 0.5) ** 3 + (x - 0.2) ** 2


def box(share):
    """The mean of the points in a window over this share of the range."""
    return tk.LocalRegressor(share / 2, degree=0, window="box")


def main():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, ROWS)[:, None]
    samples = truth(x) + rng.normal(scale=np.sqrt(NOISE), size=(5, ROWS))
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
    found = {}
    for ax, share in zip(axes, (0.8, 0.1), strict=False):
        for y in samples:
            model = box(share).fit(x, y)
            ax.plot(x, model.predict(x), linewidth=1)
        parts = tk.bias_variance(box(share), x, truth, noise_variance=NOISE)
        found[share] = model.dof_, parts.squared_bias[0], parts.variance[0]
        print(
            "{:.0%}: dof {:.1f}, squared bias {:.4f}, variance {:.4f}".format(share, *found[share])
        )
        ax.plot(x, truth(x), "k--", label="truth")
        ax.set(xlabel="x", title=f"Five samples, window {share:.0%}: {model.dof_:.1f} dof")
        ax.legend()

    shares = np.geomspace(0.8, 0.03, 25)
    path = tk.bias_variance(box(shares), x, truth, noise_variance=NOISE)
    axes[2].loglog(shares, np.c_[path.squared_bias, path.variance, path.error])
    axes[2].set(xlabel="window, as a share of the range", ylim=(1e-3, 1), title="Exact parts")
    axes[2].set_xticks([0.05, 0.1, 0.2, 0.4, 0.8], ["5%", "10%", "20%", "40%", "80%"])
    axes[2].minorticks_off()
    axes[2].legend(["squared bias", "variance", "sum"])
    figure.savefig("smoother_width.png")
    return found


if __name__ == "__main__":
    main()
