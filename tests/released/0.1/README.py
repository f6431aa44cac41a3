import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 200)
y = np.sin(x) + 0.2 * x + rng.normal(scale=0.35, size=200)
tk.SplineRegressor().fit(x, y).plot(x, y).savefig("spline.png")
