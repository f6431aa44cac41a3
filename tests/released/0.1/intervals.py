import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
x = rng.uniform(0, 2, (500, 1))
y = rng.gamma(3, np.exp(x[:, 0]) / 3)

model = tk.AdditiveRegressor().fit(x, y)
print(model.predict_interval([[0.2], [1.8]]))  # a new observation: skewed, and wider at 1.8
print(model.predict_interval([[0.2], [1.8]], kind="confidence"))  # its mean
