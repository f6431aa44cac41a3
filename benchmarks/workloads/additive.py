"""Additive models: fit, choose every term's smoothness, and predict."""

import numpy as np
from harness import Race, Timed, in_r, workload

import tikhon as tk

SHAPES = [
    lambda x: 2 * np.sin(np.pi * x),
    lambda x: np.exp(2 * x),
    lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10,
    lambda x: 0 * x,
    lambda x: np.sin(4 * np.pi * x),
    lambda x: 2 * x,
    lambda x: 3 * np.abs(x - 0.4),
    lambda x: np.log(x + 0.1),
]


def draw(rows, columns, classes, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, columns))
    link = sum(shape(column) for shape, column in zip(SHAPES, x.T, strict=False))
    link = (link - link.mean()) / 2
    y = link + (rng.logistic if classes else rng.normal)(size=rows)
    return x, 1.0 * (y > 0) if classes else y, link


def race(rows, columns, classes=False, draws=6):
    """The answer is the mean squared error against the true link, averaged over ``draws``.

    On one draw, the ratio of two equally good fits' errors has a standard deviation of 4%. The
    tolerance is three standard errors of the mean of six. Only the first draw is timed.
    """
    tables = [draw(rows, columns, classes, seed) for seed in range(draws)]

    def error(x, y, link):
        if classes:
            return np.mean((tk.AdditiveClassifier().fit(x, y).decision_function(x) - link) ** 2)
        return np.mean((tk.AdditiveRegressor().fit(x, y).predict(x) - link) ** 2)

    def in_bam(x, y, link):
        terms = " + ".join(f's(X{j + 1}, bs = "cr", k = 20)' for j in range(columns))
        family = "binomial" if classes else "gaussian"
        job = f"predict(bam(y ~ {terms}, {family}, d, discrete = TRUE, nthreads = 2), d)"
        setup = "library(mgcv); d <- data.frame(x, y = y)"
        return in_r(job, setup, "mean((result - link)^2)", blas_threads=1, x=x, y=y, link=link)

    def bam():
        runs = [in_bam(*table) for table in tables]
        return Timed(runs[0].seconds, np.mean([run.answer for run in runs]))

    untimed = [error(*table) for table in tables[1:]]
    return Race(lambda: np.mean([error(*tables[0]), *untimed]), {"bam": bam}, "error", 0.05)


@workload("additive", "additive, 200,000 x 8 smooth terms, fit and predict", goal=6)
def gaussian():
    return race(200_000, 8)


@workload("additive-logistic", "logistic additive, 200,000 x 8 smooth terms, fit and predict")
def logistic():
    return race(200_000, 8, classes=True)


@workload("additive-large", "additive, 2,000,000 x 8 smooth terms, fit and predict")
def large():
    return race(2_000_000, 8, draws=1)
