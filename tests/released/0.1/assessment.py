import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 6))
y = X[:, 0] - 2 * X[:, 1] + rng.normal(size=200)

result = tk.assess(tk.LinearRegressor(), X, y)
print(result.summary())
result.plot()

from sklearn.linear_model import LogisticRegression

high = y > 0
tested = tk.assess(LogisticRegression(), X[:150], high[:150], X_test=X[150:], y_test=high[150:])
print(tested.verdict(), tested.metrics["auc"])

figure = tk.LinearRegressor().fit(X, y).plot(X, y)
figure.savefig("model.png")
