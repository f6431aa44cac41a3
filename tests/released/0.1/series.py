import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
x = rng.uniform(size=200)
y = np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=200)

model = tk.SeriesRegressor().fit(x, y)
print(model.terms_, model.intercept_, model.coef_, model.coef_se_)
lower, upper = model.predict_interval(x, kind="confidence")

penalized = tk.SeriesRegressor(alpha=None).fit(x, y)  # terms and alpha together
waves = tk.SeriesRegressor(basis="trigonometric", period=1).fit(x, y)
network = tk.SeriesRegressor(basis="rbf", alpha=None).fit(x, y)  # centres, width and alpha

years = np.arange(1990, 2026)
model = tk.SeriesRegressor(7).fit(years, np.sin(years / 4))
print(model.summary().to_frame("Formula"))  # ((x0 - 2007.5)/17.5)^3 and so on

X = rng.uniform(-1, 1, size=(200, 3))
y = X[:, 0] * X[:, 1] + X[:, 2] ** 2 + 0.1 * rng.normal(size=200)
model = tk.LinearRegressor(basis=tk.bases.Polynomial(3)).fit(X, y)

from dataclasses import dataclass


@dataclass(frozen=True)
class Hinges(tk.bases.Basis):
    knot: float

    def columns(self, x):
        return np.hstack([x, np.maximum(x - self.knot, 0)])

    def names(self, inputs):
        return [*inputs, *(f"max({name} - {self.knot}, 0)" for name in inputs)]


model = tk.LinearRegressor(basis=Hinges(0.0)).fit(X, y)
tk.save(model, "hinges.tikhon")
model = tk.load("hinges.tikhon", parts=[Hinges])
