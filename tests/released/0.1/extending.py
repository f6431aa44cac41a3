from dataclasses import dataclass

import numpy as np
import tikhon as tk

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, size=(200, 5))
y = 2 * np.abs(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=200)

@dataclass(frozen=True)
class Capped(tk.penalties.Penalty):
    cap: float = 0.1

    def value(self, w):
        return min(abs(w), self.cap)

    def prox(self, z, step):
        w = min(max(z - step, 0.0), self.cap)
        return z if step * min(z, self.cap) < (w - z) ** 2 / 2 + step * w else w


sparse = tk.LinearRegressor(penalty=Capped(), rule="1se").fit(
    X, X[:, 1] + 0.1 * rng.normal(size=200)
)
assert np.flatnonzero(sparse.coef_).tolist() == [1]

@dataclass(frozen=True)
class Hinges(tk.bases.Basis):
    knot: float = 0.0

    def columns(self, x):
        return np.hstack([x, np.maximum(x - self.knot, 0)])


bent = tk.LinearRegressor(basis=Hinges()).fit(X, y)
assert bent.score(X, y) > 0.95

class Cauchy(tk.kernels.Kernel):
    def profile(self, distance):
        return 1 / (1 + distance**2)


assert tk.KernelRegressor(kernel=Cauchy()).fit(X, y).score(X, y) > 0.95

def hannan_quinn(ratio, n):
    return np.exp(2 * ratio * np.log(np.log(n)))


print(tk.LinearRegressor(basis=Hinges(), risk=hannan_quinn).fit(X, y).alpha_)

tk.save(bent, "bent.tikhon")
assert tk.load("bent.tikhon", parts=[Hinges]).score(X, y) > 0.95
