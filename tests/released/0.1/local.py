import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
X = rng.uniform(size=(500, 1))
y = np.sin(2 * np.pi * X[:, 0]) + 0.3 * rng.normal(size=500)

model = tk.LocalRegressor().fit(X, y)
print(model.bandwidth_, model.dof_, model.risk_)
lower, upper = model.predict_interval(X[:5], kind="confidence")

# Like loess: tricube weights over the nearest 30% of the rows.
tk.LocalRegressor(0.3, window="tricube", neighbors=True).fit(X, y)

X = rng.uniform(size=(300, 2)) * [1, 1000]
y = np.sin(4 * X[:, 0]) * X[:, 1] / 1000 + 0.1 * rng.normal(size=300)
print(tk.LocalRegressor().fit(X, y).column_bandwidths_)
