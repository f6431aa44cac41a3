import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
x = rng.random(100)
y = np.sin(2 * np.pi * x) ** 2 + rng.normal(scale=0.3, size=100)

for risk in ("auto", "gcv", "loo", 10, tk.risk.KFold(5, repeats=3)):
    print(risk, tk.SeriesRegressor(risk=risk).fit(x, y).terms_)
print(tk.SeriesRegressor(rule="1se").fit(x, y).terms_)

tk.SplineRegressor(risk=tk.risk.Criterion("gcv", dof="squared")).fit(x, y)
tk.SeriesRegressor(risk=lambda p, n: (1 - p) ** -3).fit(x, y)

tk.SeriesRegressor().fit(x, y, groups=np.arange(100) // 5)
tk.SeriesRegressor().fit(x, y, time=np.arange(100), sample_weight=rng.uniform(1, 2, 100))
