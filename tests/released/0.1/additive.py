import numpy as np
import pandas as pd
import tikhon as tk

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": rng.uniform(18, 80, 1000),
        "hour": rng.integers(24, size=1000),
        "noise": rng.normal(size=1000),
        "town": rng.choice(["Ayr", "Bath", "Cork"], 1000),
    }
)
y = np.sin(X.age / 10) + np.cos(X.hour * np.pi / 12) + (X.town == "Cork") + rng.normal(size=1000)

model = tk.AdditiveRegressor(effects={"hour": ("periodic", 24)}).fit(X, y)
print(model.summary())
age = pd.DataFrame(model.partial_effects()["age"])  # x, effect, se

clinic = rng.integers(40, size=1000)
model = tk.AdditiveRegressor().fit(X, y + rng.normal(size=40)[clinic], groups=clinic)
print(model.group_sd_)
