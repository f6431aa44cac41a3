import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 5))
y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * rng.normal(size=300)

network = tk.NetworkRegressor().fit(X, y)
print(network.units_, network.alpha_)
print(network.summary())

grid = tk.NetworkClassifier([1e-2, 1e-3, 1e-4], units=[4, 8], activation="tanh").fit(X, y > 0)
print(grid.predict_proba(X[:2]))

pruned = tk.NetworkRegressor(units=8, penalty=tk.penalties.WeightElimination()).fit(X, y)
print(pruned.importance_.round(2))

stopped = tk.NetworkRegressor(units=16, early_stopping=True).fit(X, y)
print(stopped.steps_, stopped.curve_.risk.round(2))

noisy = tk.NetworkRegressor(1e-5, units=8, input_noise=[0, 0.1, 0.3]).fit(X, y)
print(noisy.input_noise_)

y = (X[:, 0] + X[:, 1]) ** 2 + np.sin(2 * X[:, 2] - X[:, 3]) + 0.1 * rng.normal(size=300)

pursuit = tk.ProjectionPursuitRegressor(rule="1se").fit(X, y)
print(pursuit.terms_)
print(pursuit.directions_.round(2))
