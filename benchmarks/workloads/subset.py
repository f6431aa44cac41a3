"""Best subsets: proofs beside leaps, and the swap search beside abess."""

import datasets
import numpy as np
from harness import Race, Timed, clock, in_r, workload

import tikhon as tk


@workload("subset-exact", "exact best subset of every size, 500 x 40, 8 true", goal=300)
def exact():
    x, y = datasets.linear(500, 40, true=8)

    def ours():
        model = tk.SubsetRegressor(range(1, 41), risk="bic").fit(x, y)
        return model.curve_.train.sum() * len(y) if model.proven_.all() else np.inf

    def leaps():
        job = "regsubsets(x, y, nvmax = 40, method = 'exhaustive', really.big = TRUE)"
        return in_r(job, "library(leaps)", "sum(summary(result)$rss)", x=x, y=y)

    return Race(ours, {"leaps": leaps}, measure="RSS over all sizes", tolerance=1e-9)


def beside_abess(correlation):
    """Both search every size up to 30 and choose one. The answer is the residual sum at size 20."""
    x, y = datasets.linear(500, 10_000, correlation=correlation)
    sizes = list(range(1, 31))

    def ours():
        return tk.SubsetRegressor(sizes, risk="bic").fit(x, y).curve_.train[19] * len(y)

    def abess():
        from abess import LinearRegression

        timed = clock(lambda: LinearRegression(support_size=sizes, thread=0).fit(x, y).train_loss_)
        at_twenty = LinearRegression(support_size=20).fit(x, y)
        return Timed(timed.seconds, np.sum((at_twenty.predict(x) - y) ** 2))

    return Race(ours, {"abess": abess}, measure="RSS at size 20")


@workload("subset-swap", "swap search, 500 x 10,000, sizes 1 to 30")
def swap():
    return beside_abess(0.5)


@workload("subset-swap-correlated", "swap search, 500 x 10,000, correlation 0.95, sizes 1 to 30")
def swap_correlated():
    return beside_abess(0.95)
