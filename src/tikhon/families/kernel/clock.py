"""The width along time, where the noise is serially correlated.

The likelihood of the widths takes the noise to be independent, so it would narrow the clock's
width until the kernel followed the noise.
"""

from dataclasses import replace

import numpy as np

from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.families.kernel.widths import Likelihood, Widths, standard_metric
from tikhon.families.shared.order import canonical_order
from tikhon.kernels import Kernel
from tikhon.losses import loss_named
from tikhon.risk.along_x import is_one_curve, noise_along_x

# One width is settled by so many rows.
_WIDTH_ROWS = 1500


def with_steady_clock(widths: Widths, kernel: Kernel, sample: Sample) -> Widths:
    """With the clock's width at least that of the whitened trend that lines in the other columns
    leave."""
    if (clock := sample.clock) is None or sample.loss.classes or is_one_curve(sample):
        return widths
    layout, y = sample.layout, sample.loss.stabilized(sample.y, sample.offset)[:, 0]
    others = np.delete(sample.x, [clock, *layout.categories], axis=1)
    others = others - others.mean(axis=0)
    rest = y - others @ np.linalg.lstsq(others, y)[0]
    alone = Sample(
        sample.x[:, [clock]], rest, sample.weights, Layout(1), loss_named(None, 0), time=sample.time
    )
    if not (noise := noise_along_x(alone)):
        return widths
    alone, standard = noise.whitened(alone), standard_metric(alone, kernel.power)
    likelihood = Likelihood(kernel, alone.x, alone.y[:, None], alone.weights, standard)
    own = likelihood.learn(canonical_order(alone), _WIDTH_ROWS).metric
    scales = widths.metric.inverse_length_scale.copy()
    scales[clock] = min(scales[clock], own.inverse_length_scale[0])
    return replace(widths, metric=replace(widths.metric, inverse_length_scale=scales))
