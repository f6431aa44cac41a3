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
# A target pulls no harder from further away than so many scales, where it would only take the
# digits of the other rows' loss.
_FARTHEST = 1e6
# Beyond so many thresholds a miss is wild. The risk counts it as less than twice that size.
_WILD = 3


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

    judges_tuning = True
    risk_name = "mean Huber loss"
    explanation = "Like squared error, but large misses count for far less."
    centre = "the median"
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

    def majorizing(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """That of reweighted least squares, so that rows which are all far off are reached."""
        pull, hessian = self.derivatives(y, link)
        return pull, np.where(hessian < 1, hessian / _OUTER_HESSIAN, 1)

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        """The deviance, but for wild misses: no fit predicts those, and their sizes would swamp
        both the differences between fits and the standard error."""
        if self.threshold is None:
            return self.deviance(y, link)
        sizes, wild = np.abs(link - y), _WILD * self.threshold
        tamed = np.minimum(sizes, wild) + wild * (1 - wild / np.maximum(sizes, wild))
        return self.deviance(np.zeros(()), tamed)

    def within_reach(self, y: FloatArray) -> FloatArray:
        return _fenced(y, _FARTHEST)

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

        def pull(shift: float) -> float:
            return float(weights @ np.clip(errors + shift, -1, 1))

        # In a wide gap between two halves of the rows, any point will do.
        shift = brentq(pull, -2, 2, xtol=1e-14) if pull(-2) < 0 < pull(2) else 0.0
        return np.asarray(median + shift * reach)

    def stabilized(self, y: FloatArray, offset: FloatArray | None) -> FloatArray:
        return _fenced(super().stabilized(y, offset)[:, 0], _FENCE)[:, None]

    def learn(
        self, y: FloatArray, link: FloatArray, weights: FloatArray, spent: float = 0.0
    ) -> "Huber":
        """A fit can draw as many residuals to zero as it has parameters, so those are left out."""
        scale = _scale(y - link, weights, 0.5 + spent / 2)
        return Huber(_DEVIATIONS * max(scale, _LEAST_SHARE * _own_scale(y, weights)), learned=True)

    def _clipped(self, error: FloatArray) -> FloatArray:
        reach = float(self.threshold or np.inf)
        return np.clip(error, -reach, reach)


def _fenced(y: FloatArray, scales: float) -> FloatArray:
    """Kept within so many scales of the median. It is the same array if it already is."""
    median, reach = np.median(y), scales * _own_scale(y, np.ones(len(y)))
    return np.clip(y, median - reach, median + reach) if np.abs(y - median).max() > reach else y


def _own_scale(y: FloatArray, weights: FloatArray) -> float:
    return _scale(y - _quantile(y, weights, 0.5), weights, 0.5) or 1.0


def _scale(errors: FloatArray, weights: FloatArray, level: float) -> float:
    """A robust standard deviation, which exact ties don't bring to zero."""
    if not (apart := errors != 0).any():
        return 0.0
    return _quantile(np.abs(errors[apart]), weights[apart], level) / _NORMAL_MAD


def _quantile(values: FloatArray, weights: FloatArray, level: float) -> float:
    """Midway between two values if the level falls between them, as a median is."""
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    places = np.searchsorted(totals, level * totals[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[np.minimum(places, len(order) - 1)]].mean())
