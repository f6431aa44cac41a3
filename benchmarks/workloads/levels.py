"""Categories with many levels. The error is that of the link, on new rows."""

from functools import partial

import numpy as np
from categories import glum_link, table, tikhon_link
from harness import Race, clock, workload


def race(loss, rows, levels, penalty="ridge", with_glum=False):
    x, link = table(2 * rows, (12, 250, levels), (0.3, 0.3, 0.3))
    rng = np.random.default_rng(1)
    y = rng.normal(link) if loss == "squared" else rng.poisson(np.exp(link))

    def error(fit):
        return np.mean((fit(loss, x[:rows], y[:rows], x[rows:]) - link[rows:]) ** 2)

    peers = {"glum": lambda: clock(partial(error, glum_link))} if with_glum else {}
    return Race(partial(error, partial(tikhon_link, penalty=penalty)), peers, "error")


for name, goal, loss, rows, levels, penalty in [
    ("levels-poisson", 3, "poisson", 40_000, 1200, "ridge"),
    ("levels-ridge", 3, "squared", 12_000, 3500, "ridge"),
    ("levels-ridge-8000", None, "squared", 30_000, 8000, "ridge"),
    ("levels-ridge-50000", None, "squared", 200_000, 50_000, "ridge"),
    ("levels-lasso", None, "squared", 30_000, 8000, "lasso"),
]:
    title = f"{penalty}, {loss} loss, {rows:,} rows, categories of 12, 250 and {levels:,} levels"
    workload(name, title, goal)(partial(race, loss, rows, levels, penalty, goal is not None))
