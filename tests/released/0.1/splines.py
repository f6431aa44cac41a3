import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
x = rng.uniform(size=500)
y = np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=500)

model = tk.SplineRegressor().fit(x, y)
print(model.alpha_, model.dof_, model.risk_)

new = np.linspace(0, 1, 5)
slopes = model.derivative(new, order=1)
lower, upper = model.predict_interval(new, kind="confidence")

tk.SplineRegressor(dof=6).fit(x, y)
tk.SplineRegressor(order=3, period=1).fit(x, y)

doppler = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
model = tk.SplineRegressor(adaptive=True).fit(x, doppler + 0.1 * rng.normal(size=500))
print(model.local_alpha_[[x.argmin(), x.argmax()]])
