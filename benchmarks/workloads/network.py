"""Networks and projection pursuit, judged on rows that took no part, and Tuned."""

import warnings
from functools import partial

import datasets
import numpy as np
from harness import Race, clock, in_r, workload
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

import tikhon as tk

ROWS, TEST_ROWS = 2000, 10_000
UNITS = [4, 8, 16]
ALPHAS = np.geomspace(1e-2, 1e-6, 8)


def friedman(rows=ROWS, seed=0):
    x, y = make_friedman1(rows + TEST_ROWS, 10, noise=1, random_state=seed)
    return x[:rows], y[:rows], x[rows:], y[rows:]


def grid_search(kind, scoring, x, y, splits):
    """scikit-learn's search. It divides its alpha by the number of rows, and we don't."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import GridSearchCV

    network = kind(activation="logistic", solver="lbfgs", random_state=0)
    candidates = {"hidden_layer_sizes": UNITS, "alpha": ALPHAS * len(y)}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GridSearchCV(network, candidates, scoring=scoring, cv=splits, n_jobs=2).fit(x, y)


def standardized(values, like):
    return (values - like.mean(axis=0)) / like.std(axis=0)


def regression_race(estimator):
    x, y, new_x, new_y = friedman()
    splits = datasets.splits(datasets.fold_labels(ROWS, 5))

    def scikit_learn():
        from sklearn.neural_network import MLPRegressor

        scaled = standardized(x, x), standardized(y, y)
        search = grid_search(MLPRegressor, "neg_mean_squared_error", *scaled, splits)
        return np.mean((search.predict(standardized(new_x, x)) * y.std() + y.mean() - new_y) ** 2)

    estimator.set_params(risk=splits)
    return Race(
        lambda: np.mean((estimator.fit(x, y).predict(new_x) - new_y) ** 2),
        {"GridSearchCV(MLPRegressor)": lambda: clock(scikit_learn, budget=8)},
        "test error",
    )


@workload("network", "network, 2,000 x 10, 4, 8, 16 units x 8 alphas, 5-fold", goal=20)
def regression():
    return regression_race(tk.NetworkRegressor(ALPHAS, units=UNITS))


@workload("network-default", "network, 2,000 x 10, our own search beside that grid", goal=20)
def default():
    return regression_race(tk.NetworkRegressor())


NNET = """{
  fit <- function(k, rows) { set.seed(k)
    nnet(x[rows, ], y[rows], size = grid$size[k], decay = grid$alpha[k] * sum(rows) / 2,
         entropy = TRUE, trace = FALSE) }
  deviance <- function(model, x, y) { p <- predict(model, x)
    -2 * mean(log(pmax(ifelse(y == 1, p, 1 - p), 1e-15))) }
  grid <- expand.grid(size = units, alpha = alphas)
  risks <- parallel::mclapply(seq_len(nrow(grid)), mc.cores = 2, function(k) mean(sapply(0:4,
    function(f) deviance(fit(k, folds != f), x[folds == f, ], y[folds == f]))))
  deviance(fit(which.min(risks), folds >= 0), new_x, new_y) }"""


@workload("network-classes", "network, 2,000 x 10, two classes, 3 sizes x 8 alphas, 5-fold")
def classification():
    x, y, new_x, new_y = friedman()
    y, new_y = y > np.median(y), new_y > np.median(y)
    labels = datasets.fold_labels(ROWS, 5)
    splits = datasets.splits(labels)
    x, new_x = standardized(x, x), standardized(new_x, x)

    def deviance(model):
        return 2 * log_loss(new_y, model.predict_proba(new_x))

    def scikit_learn():
        from sklearn.neural_network import MLPClassifier

        return deviance(grid_search(MLPClassifier, "neg_log_loss", x, y, splits))

    def nnet():
        arrays = {"x": x, "y": y, "new_x": new_x, "new_y": new_y, "folds": labels}
        return in_r(NNET, "library(nnet)", blas_threads=1, units=UNITS, alphas=ALPHAS, **arrays)

    return Race(
        lambda: deviance(tk.NetworkClassifier(ALPHAS, units=UNITS, risk=splits).fit(x, y)),
        {"GridSearchCV(MLPClassifier)": lambda: clock(scikit_learn, budget=8), "nnet": nnet},
        "test deviance",
    )


PPR = """{
  fit <- function(terms, rows)
    ppr(x[rows, ], y[rows], nterms = terms, max.terms = terms + 2, sm.method = "METHOD")
  error <- function(model, x, y) mean((predict(model, x) - y)^2)
  risks <- parallel::mclapply(1:6, mc.cores = 2, function(terms) mean(sapply(0:4,
    function(f) error(fit(terms, folds != f), x[folds == f, ], y[folds == f]))))
  error(fit(which.min(risks), folds >= 0), new_x, new_y) }"""


def pursuit_race(x, y, new_x, new_y):
    labels = datasets.fold_labels(len(y), 5)
    model = tk.ProjectionPursuitRegressor(range(1, 7), risk=datasets.splits(labels))
    arrays = {"x": x, "y": y, "new_x": new_x, "new_y": new_y, "folds": labels}
    peers = {
        f"ppr({method})": partial(in_r, PPR.replace("METHOD", method), blas_threads=1, **arrays)
        for method in ("supsmu", "gcvspline")
    }
    return Race(lambda: np.mean((model.fit(x, y).predict(new_x) - new_y) ** 2), peers, "test error")


@workload("pursuit", "projection pursuit, 2,000 x 10 (Friedman 1), 1 to 6 terms, 5-fold")
def pursuit():
    return pursuit_race(*friedman())


@workload("pursuit-two", "projection pursuit, 2,000 x 10, two true directions, 1 to 6 terms")
def two_directions():
    rng = np.random.default_rng(0)
    x = datasets.correlated(ROWS + TEST_ROWS, 10, rng)
    first, second = datasets.signal(x, rng), datasets.signal(x, rng)
    y = np.sin(2 * first) + second**2 / 2 + 0.3 * rng.normal(size=len(x))
    return pursuit_race(x[:ROWS], y[:ROWS], x[ROWS:], y[ROWS:])


@workload("tuned", "Tuned, a spline and ridge pipeline, 20,000 x 10, 8 alphas, 5-fold, 2 jobs")
def tuned():
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import SplineTransformer

    x, y, _, _ = friedman(20_000)
    splits = datasets.splits(datasets.fold_labels(len(y), 5))
    pipeline = make_pipeline(SplineTransformer(), Ridge())
    arguments = pipeline, {"ridge__alpha": np.geomspace(1e3, 1e-4, 8)}
    options = {"scoring": "neg_mean_squared_error", "n_jobs": 2}
    search = GridSearchCV(*arguments, cv=splits, **options)
    return Race(
        lambda: tk.Tuned(*arguments, risk=splits, **options).fit(x, y).risk_,
        {"GridSearchCV": lambda: clock(lambda: -search.fit(x, y).best_score_)},
    )
