"""How often 95% intervals and bands hold the truth: python benchmarks/intervals.py [NAME ...]"""

import sys

import numpy as np

import tikhon as tk

REGRESSORS = {
    "ridge": (lambda: tk.LinearRegressor(), 4),
    "lasso": (lambda: tk.LinearRegressor(penalty="lasso"), 4),
    "series": (lambda: tk.SeriesRegressor(), 1),
    "spline": (lambda: tk.SplineRegressor(), 1),
    "kernel": (lambda: tk.KernelRegressor(), 4),
    "additive": (lambda: tk.AdditiveRegressor(), 4),
}
NOISES = {
    "normal": lambda mean, rng: mean + rng.normal(size=len(mean)),
    "gamma": lambda mean, rng: rng.gamma(3, mean / 3),
    "lognormal": lambda mean, rng: mean * rng.lognormal(0, 0.7, len(mean)),
}


def prediction_intervals(repeats=30):
    print("Prediction intervals: coverage in all, and in each third of the fitted values")
    for name, (make, columns) in REGRESSORS.items():
        for noise, draw in NOISES.items():
            cells = []
            for rows in (100, 400):
                thirds = np.zeros(3)
                for seed in range(repeats):
                    rng = np.random.default_rng(seed)
                    x = rng.uniform(-1, 1, (rows + 900, columns))
                    y = draw(np.exp(1 + 1.2 * x[:, 0] + 0.5 * x[:, 1:2].sum(axis=1)), rng)
                    model = make().fit(x[:rows], y[:rows])
                    lower, upper = model.predict_interval(x[rows:])
                    inside = (lower <= y[rows:]) & (y[rows:] <= upper)
                    thirds += inside[np.argsort(model.predict(x[rows:]))].reshape(3, -1).mean(1)
                thirds *= 100 / repeats
                cells.append(f"{rows} rows {thirds.mean():.1f} {thirds.round(1)}")
            print(f"  {name:9}{noise:10}", *cells, sep="  ", flush=True)


def effects_of(x):
    """Three smooth effects and a useless one."""
    return np.stack([np.sin(2 * np.pi * x[:, 0]), np.exp(2 * x[:, 1]) / 4, x[:, 2], 0 * x[:, 3]])


def bands(repeats=100, rows=500):
    print("Additive bands: coverage of the mean, and of each partial effect (the last is useless)")
    draws = {
        "squared": lambda link, rng: (link, link + rng.normal(size=rows)),
        "logistic": lambda link, rng: (p := 1 / (1 + np.exp(-link)), rng.random(rows) < p),
        "poisson": lambda link, rng: (
            m := np.exp(link),
            rng.poisson(m * rng.gamma(2 * m, 0.5 / m)),
        ),
        "gamma": lambda link, rng: (m := np.exp(link), rng.gamma(3, m / 3)),
    }
    for loss, draw in draws.items():
        covered = np.zeros(5)
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            x = rng.random((rows, 4))
            centres = effects_of(x).mean(axis=1)
            mean, y = draw(effects_of(x).sum(axis=0) - centres.sum(), rng)
            kind = tk.AdditiveClassifier if loss == "logistic" else tk.AdditiveRegressor
            model = kind(loss=loss).fit(x, y)
            lower, upper = model.predict_interval(x, kind="confidence")
            covered[0] += np.mean((lower <= mean) & (mean <= upper))
            for j, shown in enumerate(model.partial_effects().values()):
                truth = effects_of(np.tile(shown["x"][:, None], 4))[j] - centres[j]
                covered[1 + j] += np.mean(np.abs(shown["effect"] - truth) <= 1.96 * shown["se"])
        print(f"  {loss:9}", (100 * covered / repeats).round(1), flush=True)


def clusters(repeats=50, groups=40, size=15):
    print("Clustered rows, with a useless column that is constant in each group")
    for label in ("ignored", "modelled"):
        results = []
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            group = np.repeat(np.arange(groups + 200), size)
            x = np.column_stack([rng.random(len(group)), rng.random(groups + 200)[group]])
            y = np.sin(2 * np.pi * x[:, 0]) + rng.normal(size=groups + 200)[group]
            y += 0.5 * rng.normal(size=len(y))
            old = group < groups
            model = tk.AdditiveRegressor()
            model.fit(x[old], y[old], groups=group[old] if label == "modelled" else None)
            useless = model.partial_effects()["x1"]
            lower, upper = model.predict_interval(x[~old])
            results.append(
                {
                    "its dof": model.term_dof_["x1"],
                    "its band covers": np.mean(np.abs(useless["effect"]) <= 1.96 * useless["se"]),
                    "risk_": model.risk_,
                    "new groups' error": np.mean((model.predict(x[~old]) - y[~old]) ** 2),
                    "intervals cover": np.mean((lower <= y[~old]) & (y[~old] <= upper)),
                }
            )
        means = (f"{key} {np.mean([one[key] for one in results]):.3f}" for key in results[0])
        print(f"  groups {label}:", ", ".join(means))


if __name__ == "__main__":
    STUDIES = {"bands": bands, "clusters": clusters, "intervals": prediction_intervals}
    for study in sys.argv[1:] or STUDIES:
        STUDIES[study]()
