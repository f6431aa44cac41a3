import numpy as np
import tikhon as tk
from sklearn.datasets import make_friedman1

X, y = make_friedman1(300, 8, noise=1, random_state=0)
model = tk.KernelRegressor().fit(X, y)
print(model.widths_.round(1))  # the last three columns are useless, and fade
lower, upper = model.predict_interval(X[:3], kind="confidence")

svm = tk.KernelClassifier(loss="hinge", width=2).fit(X, y > 14)

low_pass = tk.kernels.Filter(lambda s: np.exp(-(s**2) / 2))
filtered = tk.KernelRegressor(1e-3, width=2, kernel=low_pass).fit(X, y)
gaussian = tk.KernelRegressor(1e-3, width=2).fit(X, y)
assert np.allclose(filtered.predict(X), gaussian.predict(X))
