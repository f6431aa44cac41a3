import numpy as np
import tikhon as tk


def truth(X):
    return np.sin(2 * np.pi * X[:, 0]) ** 2


rng = np.random.default_rng(0)
X = rng.random((60, 1))
y = truth(X) + rng.normal(scale=0.3, size=60)
series = tk.SeriesRegressor(range(1, 11))

exact = tk.bias_variance(series, X, truth, noise_variance=0.09)
simulated = tk.bias_variance(series, lambda rng: rng.random((60, 1)), truth, noise_variance=0.09)
bootstrapped = tk.bias_variance(series, X, y)
print(exact.summary())
exact.plot()

from sklearn.tree import DecisionTreeRegressor

depths = {"max_depth": [1, 3, 6]}
print(tk.bias_variance(DecisionTreeRegressor(), X, y, candidates=depths, resamples=30))

curve = tk.learning_curve(tk.SeriesRegressor(), X, y)
print(curve.verdict())

spline = tk.SplineRegressor(order=2, period=1)
print(tk.approximation_rate(spline, truth, [12, 16, 24, 32], smoothness=4))

print(tk.vc_dimension(tk.LinearClassifier(alpha=0), 5).dimension)

print(tk.diagnose(rng.normal(size=(200, 3)) @ rng.normal(size=(3, 10))))

model = tk.SeriesRegressor().fit(X, y)
assert model.outside([[0.5], [1.5]]).tolist() == [False, True]
