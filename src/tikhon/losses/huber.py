"""Numbers among which some are far off."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tikhon.losses.loss import Loss, require_positive
from tikhon.plain import FloatArray

# So many standard deviations keep 95% of least squares' efficiency under normal noise.
_DEVIATIONS = 1.345
# The median size of a standard normal variable.
_NORMAL_MAD = 0.6744897501960817
# Where most rows are fitted exactly, the threshold stops at this share of the target's own scale.
_LEAST_SHARE = 1e-4
# Beyond the threshold the loss is straight. This share of the reweighted least-squares hessian
# keeps Newton's step finite, and is too little to show in a standard error.
_OUTER_HESSIAN = 1e-2
# For a first look at the rows, targets are kept within so many scales of their median.
_FENCE = 3


@dataclass(frozen=True)
class Huber(Loss):
    """Squared error up to a threshold, and in proportion to the error beyond it.

    Parameters
    ----------
    threshold : positive float, optional
        In the target's units. By default it is 1.345 standard deviations of the residuals, as
        their median size tells that, and is learned with the fit, as ``threshold_``.

    References
    ----------
    Huber (1964), Robust estimation of a location parameter, Annals of Mathematical Statistics 35.
    Holland and Welsch (1977), Robust regression using iteratively reweighted least-squares,
    Communications in Statistics 6.
    """

    threshold: float | None = None
    learned: bool = field(default=False, kw_only=True, repr=False)

    risk_name = "mean Huber loss"
    explanation = "Like squared error, but a wild miss counts only in proportion to its size."
    robust = True

    def __post_init__(self) -> None:
        require_positive("threshold", self.threshold)

    @property
    def learns(self) -> bool:
        return self.threshold is None or self.learned

    def attributes(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        error = link - y
        pull = self._clipped(error)
        return pull * (2 * error - pull)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        error = link - y
        pull = self._clipped(error)
        return pull, np.divide(
            _OUTER_HESSIAN * pull, error, out=np.ones_like(error), where=pull != error
        )

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        """The median, until there is a threshold."""
        from scipy.optimize import brentq

        y = y if offset is None else y - offset
        median = _quantile(y, weights, 0.5)
        if (reach := self.threshold) is None:
            return np.asarray(median)
        # Half of the weight lies on either side of the median, so the answer is within its reach.
        errors = (median - y) / reach
        shift = brentq(lambda by: weights @ np.clip(errors + by, -1, 1), -2, 2, xtol=1e-14)
        return np.asarray(median + shift * reach)

    def stabilized(self, y: FloatArray, offset: FloatArray | None) -> FloatArray:
        y, weights = super().stabilized(y, offset)[:, 0], np.ones(len(y))
        median, reach = np.median(y), _FENCE * _own_scale(y, weights)
        return np.clip(y, median - reach, median + reach)[:, None]

    def learn(
        self, y: FloatArray, link: FloatArray, weights: FloatArray, spent: float = 0.0
    ) -> "Huber":
        """A fit can draw as many residuals to zero as it has parameters, so those are left out."""
        scale = _quantile(np.abs(y - link), weights, 0.5 + spent / 2) / _NORMAL_MAD
        return Huber(_DEVIATIONS * max(scale, _LEAST_SHARE * _own_scale(y, weights)), learned=True)

    def _clipped(self, error: FloatArray) -> FloatArray:
        reach = float(self.threshold or np.inf)
        return np.clip(error, -reach, reach)


def _own_scale(y: FloatArray, weights: FloatArray) -> float:
    """A robust standard deviation, which ties at the median don't bring to zero."""
    distances = np.abs(y - _quantile(y, weights, 0.5))
    apart = distances > 0
    return _quantile(distances[apart], weights[apart], 0.5) / _NORMAL_MAD if apart.any() else 1.0


def _quantile(values: FloatArray, weights: FloatArray, level: float) -> float:
    """Midway between two values if the level falls between them, as a median is."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    places = np.searchsorted(totals, level * totals[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[np.minimum(places, len(order) - 1)]].mean())
