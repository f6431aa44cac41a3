"""Intervals: for the fitted function from its variance, for new rows from held-out residuals."""

from dataclasses import dataclass

import numpy as np

from tikhon.contracts import Choice, HeldOut
from tikhon.data.sample import Sample
from tikhon.losses import Loss
from tikhon.plain import FloatArray, Plain


@dataclass(frozen=True, eq=False)
class Spread(Plain):
    """The sorted held-out residuals."""

    residuals: FloatArray

    def interval(
        self, loss: Loss, link: FloatArray, variance: FloatArray | None, level: float
    ) -> tuple[FloatArray, FloatArray]:
        low, high = np.quantile(self.residuals, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return loss.mean(link) + low, loss.mean(link) + high


def learn_spread(sample: Sample, choice: Choice, held_out: HeldOut) -> Spread:
    rows, link = held_out
    if sample.offset is not None:
        link = link + sample.offset[rows]
    step = len(rows) // 5000 + 1
    return Spread(np.sort(sample.y[rows[::step]] - sample.loss.mean(link[::step]), axis=0))


def confidence_interval(
    loss: Loss, link: FloatArray, variance: FloatArray, spare: float | FloatArray, level: float
) -> tuple[FloatArray, FloatArray]:
    """A band for the mean, where ``spare`` degrees of freedom went into the variance."""
    from scipy.special import ndtri, stdtrit

    upper = (1 + level) / 2
    quantile = ndtri(upper) if loss.classes else stdtrit(np.maximum(spare, 1), upper)
    reach = quantile * np.sqrt(variance)
    return loss.mean(link - reach), loss.mean(link + reach)
