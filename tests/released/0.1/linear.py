import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 30))
y = 2 * X[:, 0] - X[:, 1] + rng.normal(size=200)

lasso = tk.LinearRegressor(penalty="lasso", rule="1se").fit(X, y)
print(lasso.alpha_, np.flatnonzero(lasso.coef_))

classifier = tk.LinearClassifier().fit(X, np.where(y > 0, "yes", "no"))
print(classifier.predict_proba(X[:2]))
print(classifier.summary())  # with odds ratios

from dataclasses import dataclass


@dataclass(frozen=True)
class MinimaxConcave(tk.penalties.Penalty):
    reach: float = 1.0

    def value(self, w):
        w = min(abs(w), self.reach)
        return w - w * w / (2 * self.reach)

    def prox(self, z, step):
        """The w that minimizes (w - z)**2 / 2 + step * value(w), for z > 0."""
        if step >= self.reach:
            return z if z * z > step * self.reach else 0.0
        return min(z, max(z - step, 0.0) / (1 - step / self.reach))


print(tk.LinearRegressor(penalty=MinimaxConcave(0.5)).fit(X, y).coef_[:3])

years = rng.uniform(1, 5, size=200)
claims = rng.poisson(years * np.exp(0.5 * X[:, 0]))
counts = tk.LinearRegressor(loss="poisson", penalty="lasso").fit(X, claims, offset=np.log(years))
print(counts.predict(X[:2], offset=np.log(years[:2])))
