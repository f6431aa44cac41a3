"""Turning a kernel's axes to the directions along which the target changes.

The numeric columns are multiplied by ``I + S``, where S has a normal prior about zero and maximizes
the likelihood. Its entries are too many for Newton's method, so Adam climbs on blocks of rows.

References
----------
Vivarelli and Williams (1999), Discovering hidden features with Gaussian processes regression,
NeurIPS 11.
Kingma and Ba (2015), Adam: a method for stochastic optimization, ICLR.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tikhon.families.kernel.widths import Likelihood, Widths
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray, IntArray

_STEPS, _RATE, _MOMENTUM, _MEMORY = 40, 0.25, 0.8, 0.95
_BLOCK_ROWS = 350
_PRIOR_SD = 1.5  # Of the length of a column of S.


def turned_widths(likelihood: Likelihood, start: Widths, rows: IntArray) -> Widths:
    """From widths along the columns. All of the free entries count as determined."""
    metric, rng = start.metric, np.random.default_rng(0)
    numeric = np.flatnonzero(~metric.categorical)
    inner, count = np.ix_(numeric, numeric), len(numeric)
    scales = np.where(metric.categorical, metric.inverse_length_scale, 1)
    determined = np.full(len(scales), count * (count + 1) / 2 / len(scales))
    shear, log_noise = np.zeros((count, count)), np.log(start.noise)

    def widths(shear: FloatArray, log_noise: float) -> Widths:
        rotation = np.eye(len(scales))
        rotation[inner] = metric.inverse_length_scale[numeric, None] * (np.eye(count) + shear)
        turned = replace(metric, inverse_length_scale=scales, rotation=rotation)
        return Widths(turned, float(np.exp(log_noise)), determined)

    mean, square = np.zeros((2, count**2 + 1))
    # A singular block ends the climb: there is no noise left to explain.
    with single_threaded(), suppress(np.linalg.LinAlgError):
        for step in range(1, _STEPS + 1):
            block = rng.choice(rows, min(_BLOCK_ROWS, len(rows)), replace=False)
            placed, of_noise = likelihood.shear_gradient(widths(shear, log_noise), block)
            of_shear = (
                np.linalg.solve(np.eye(count) + shear.T, placed[inner]) * len(rows) / len(block)
            )
            gradient = np.append(of_shear + 2 * count * shear / _PRIOR_SD**2, of_noise)
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient**2 - square)
            move = mean / (1 - _MOMENTUM**step) / np.sqrt(square / (1 - _MEMORY**step) + 1e-12)
            move *= _RATE * min(2 * (1 - (step - 1) / _STEPS), 1)
            shear = shear - move[:-1].reshape(count, count) / np.sqrt(count)
            log_noise = max(log_noise - move[-1], np.log(likelihood.least_noise))
    return widths(shear, log_noise)
