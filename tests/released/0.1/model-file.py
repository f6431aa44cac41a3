import numpy as np
import tikhon as tk

x = np.random.default_rng(0).normal(size=(50, 3))
model = tk.LinearRegressor().fit(x, x @ [1, 2, 0])
tk.save(model, "model.tikhon")
assert (tk.load("model.tikhon").predict(x) == model.predict(x)).all()
