import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 15))
y = 2 * X[:, 1] - X[:, 4] + 0.5 * X[:, 9] + rng.normal(size=200)

model = tk.SubsetRegressor(rule="1se").fit(X, y)
print(model.size_, model.subsets_[model.size_], model.proven_.all())
print(model.summary())  # residual sum, risk, proof and members, by size

tk.SubsetRegressor(keep=[0], risk="bic").fit(X, y)
tk.SubsetRegressor(range(5), basis=tk.bases.Polynomial(2, rescale=False)).fit(X, y)
