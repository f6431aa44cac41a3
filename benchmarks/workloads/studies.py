"""Bias and variance along a ridge path."""

import datasets
import numpy as np
from harness import Race, clock, workload

import tikhon as tk


@workload("bias-variance", "bias and variance, 500 x 20, 30 ridge alphas, 200 resamples", goal=20)
def bias_variance():
    x, y = datasets.linear(700, 20)
    train, test, alphas = (x[:500], y[:500]), (x[500:], y[500:]), np.geomspace(1e2, 1e-4, 30)

    def ours():
        model = tk.LinearRegressor(alphas)
        return tk.bias_variance(model, *train, X_test=test[0], y_test=test[1]).risk.min()

    def mlxtend():
        from mlxtend.evaluate import bias_variance_decomp
        from sklearn.linear_model import Ridge

        def risk(alpha):
            ridge = Ridge(500 * alpha)
            return bias_variance_decomp(ridge, *train, *test, "mse", 200, random_seed=0)[0]

        return clock(lambda: min(map(risk, alphas)))

    # The two draw different resamples, so they agree only to Monte Carlo error.
    return Race(ours, {"mlxtend": mlxtend}, tolerance=0.01)
