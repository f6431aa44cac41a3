"""Conditional quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.errors import InputError
from tikhon.losses.loss import Loss
from tikhon.plain import BoolArray, FloatArray

# A fit through tied targets misses them by less than this share of the usual residual.
_TIED = 1e-5
_USUAL_ROWS = 2000


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss: ``level`` times a miss from below, and ``1 - level`` times one from above.

    Parameters
    ----------
    level : float or sequence of float
        Between 0 and 1; the default is the median. Several, in rising order, give a column of
        predictions each. Those never cross, and their risk is the mean over the levels.

    References
    ----------
    Koenker and Bassett (1978), Regression quantiles, Econometrica 46.
    """

    level: float | Sequence[float] = 0.5

    judges_tuning = True
    risk_name = "pinball loss"
    explanation = "The average miss, with misses on each side weighted to suit the quantile."
    robust = True
    smooth = False

    def __post_init__(self) -> None:
        given: Any = self.level
        try:
            levels = np.atleast_1d(np.asarray(given, dtype=np.float64))
        except (TypeError, ValueError):
            levels = np.empty(0)
        if levels.ndim > 1 or not (len(levels) and ((levels > 0) & (levels < 1)).all()):
            raise InputError(
                "A quantile's level lies between 0 and 1, as 0.9 does for the 90th percentile. "
                f"Give one or a list of them, not {given!r}."
            )
        if (np.diff(levels) <= 0).any():
            raise InputError(
                f"Give each quantile's level once, in rising order: {np.unique(levels).tolist()}."
            )
        plain = tuple(levels.tolist())
        object.__setattr__(self, "level", plain if len(plain) > 1 else plain[0])

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(np.atleast_1d(self.level).tolist())

    @property
    def outputs(self) -> int:
        return len(self.levels)

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return 2 * self.risk(y, link)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A subgradient, and no curvature."""
        gradient = (self._residuals(y, link) < 0) - np.asarray(self.level)
        return gradient, np.zeros_like(gradient)

    def majorizing(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """As in reweighted least squares. Near rows count as if at the usual distance, which makes
        the mean hessian about the residuals' density at zero."""
        sizes = np.abs(self._residuals(y, link))
        some = sizes[:: len(y) // _USUAL_ROWS + 1].ravel()
        gradient = self.derivatives(y, link)[0]
        hessian = np.abs(gradient) / np.maximum(sizes, typical_size(some, np.ones(len(some))))
        return gradient * (sizes > 0), hessian

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        residuals = self._residuals(y, link)
        losses = residuals * (np.asarray(self.level) - (residuals < 0))
        return losses.mean(axis=-1) if self.outputs > 1 else losses

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return weighted_quantile(less_offset(y, offset), weights, self.level)

    def stabilized(self, y: FloatArray, offset: FloatArray | None) -> FloatArray:
        """Ranks, in which no target is gross."""
        y = less_offset(y, offset)
        return np.searchsorted(np.sort(y), y)[:, None] / len(y)

    def check_offset(self, offset: FloatArray) -> None:
        if offset.ndim > 1 and np.ptp(offset, axis=1).any():
            raise InputError("All quantiles share a row's offset. Give one number for each row.")

    def skill(self, y: FloatArray, predictions: FloatArray, weights: FloatArray) -> float:
        """The share of the best constant's loss that the predictions remove."""
        own, flat = (
            weights @ self.risk(y, one) for one in (predictions, self.constant(y, weights))
        )
        return float(1 - own / flat) if flat else float(own == 0)

    def formula(self, labels: list[str]) -> str:
        if self.outputs == 1:
            return super().formula(labels)
        return "predictions = the levels' sums, sorted into rising order"

    def _residuals(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return (y[..., None] if self.outputs > 1 else y) - link


def less_offset(y: FloatArray, offset: FloatArray | None) -> FloatArray:
    """A row has one offset, which may be repeated for each level."""
    return y if offset is None else y - offset.reshape(len(y), -1)[:, 0]


def covered(y: FloatArray, predictions: FloatArray) -> BoolArray:
    """Whether each target is at or below each level's prediction, shaped (rows, levels)."""
    residuals = y[:, None] - predictions.reshape(len(y), -1)
    return residuals <= _TIED * np.minimum(np.abs(residuals), y.std()).mean(axis=0)


def weighted_quantile(values: FloatArray, weights: FloatArray, level: Any) -> FloatArray:
    """The least value with the share ``level`` of the weight at or below it."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return np.asarray(values[order[np.searchsorted(totals, np.asarray(level) * totals[-1])]])


def typical_size(residuals: FloatArray, weights: FloatArray) -> float:
    """The median size of those that are not zero, so that neither ties nor outliers decide it."""
    if not (differs := residuals != 0).any():
        return 1.0
    return float(weighted_quantile(np.abs(residuals[differs]), weights[differs], 0.5))
