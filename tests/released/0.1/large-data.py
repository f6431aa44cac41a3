import dask.array as da
import numpy as np

import tikhon as tk

rng = np.random.default_rng(0)
x = rng.normal(size=(20_000, 8))
y = x[:, 0] - 2 * x[:, 1] + rng.normal(size=len(x))

lazy_x, lazy_y = da.from_array(x, chunks=(5000, 8)), da.from_array(y, chunks=5000)
model = tk.LinearRegressor(penalty="lasso").fit(lazy_x, lazy_y)
predictions = model.predict(lazy_x)  # a Dask array, computed when you ask

same = tk.LinearRegressor(penalty="lasso", risk=tk.risk.HashedFolds(10)).fit(x, y)
assert np.allclose(same.coef_, model.coef_, rtol=1e-8)
assert np.allclose(same.curve_.risk, model.curve_.risk, rtol=1e-8)
