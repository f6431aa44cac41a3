import tikhon as tk
from sklearn.datasets import make_friedman1

X, y = make_friedman1(300, 8, noise=1, random_state=0)
model = tk.Regressor().fit(X, y)
print(model.shares_, model.importance_)

simplest = tk.Regressor(rule="1se").fit(X, y)
readable = tk.Regressor(["ridge", "additive"], blend=False).fit(X, y)
print(simplest.model_, readable.model_)
