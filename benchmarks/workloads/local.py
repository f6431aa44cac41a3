"""Local linear regression, with the bandwidth chosen by leave-one-out."""

import numpy as np
from harness import Race, Timed, clock, workload
from workloads.spline import noisy_sine

import tikhon as tk


def race(rows):
    x, y = noisy_sine(rows)

    def ours():
        model = tk.LocalRegressor().fit(x[:, None], y)
        model.predict(x[:, None])
        return model.risk_

    def kernel_reg():
        from statsmodels.nonparametric.kernel_regression import KernelReg

        def job():
            model = KernelReg(y, x, "c", reg_type="ll", bw="cv_ls")
            model.fit()
            return np.abs(model.bw[0])

        seconds, bandwidth = vars(clock(job)).values()
        return Timed(seconds, tk.LocalRegressor(bandwidth).fit(x[:, None], y).risk_)

    return Race(ours, {"KernelReg": kernel_reg} if rows <= 2000 else {})


@workload("local", "local linear, 2,000 points, leave-one-out bandwidth, fit and predict", goal=300)
def small():
    return race(2000)


@workload("local-10x", "local linear, 20,000 points, leave-one-out bandwidth, fit and predict")
def ten_times():
    return race(20_000)


@workload("local-million", "local linear, 1,000,000 points, leave-one-out, fit and predict")
def million():
    return race(1_000_000)
