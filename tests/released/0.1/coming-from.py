import numpy as np
import tikhon as tk
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

X, y = load_diabetes(return_X_y=True)
n = len(y)

ridge = tk.LinearRegressor(0.5 / n, standardize=False).fit(X, y)
assert np.allclose(ridge.coef_, Ridge(0.5).fit(X, y).coef_)

lasso = tk.LinearRegressor(0.5, penalty="lasso", standardize=False).fit(X, y)
assert np.allclose(lasso.coef_, Lasso(0.5, tol=1e-12).fit(X, y).coef_)

logistic = tk.LinearClassifier(1 / (2 * n), standardize=False).fit(X, y > 140)
theirs = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12).fit(X, y > 140)
assert np.allclose(logistic.coef_, theirs.coef_[0])
