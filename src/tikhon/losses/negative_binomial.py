"""Counts that vary more than Poisson's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tikhon.losses.links import Log
from tikhon.losses.loss import Loss, require_positive
from tikhon.losses.poisson import Poisson
from tikhon.plain import FloatArray

_LEAST_THETA = 1e-6
# At so many times the mean count, theta adds nothing to the variance that data could show.
_MOST_THETA = 1e4
# Until theta is learned, the loss is Poisson's.
_POISSON_THETA = 1e12


@dataclass(frozen=True)
class NegativeBinomial(Loss):
    """The negative binomial deviance with a log link.

    Its risk is measured from a saturated Poisson fit, and not from its own. That makes it minus
    twice the log likelihood up to a term in y alone, so risks at different thetas compare.

    Parameters
    ----------
    theta : positive float, optional
        A row's variance is ``mean + mean**2 / theta``. By default it is learned, as ``theta_``.

    References
    ----------
    Lawless (1987), Negative binomial and mixed Poisson regression, Canadian J. Statistics 15.
    Cox and Reid (1987), Parameter orthogonality and approximate conditional inference, JRSS B 49.
    """

    theta: float | None = None
    learned: bool = field(default=False, kw_only=True, repr=False)

    judges_tuning = True
    name = "negative-binomial"
    link = Log()
    explanation = "The measure of error that suits widely varying counts."
    known_dispersion = discrete = True
    takes_negative = False
    variance_power = 2.0

    def __post_init__(self) -> None:
        require_positive("theta", self.theta)

    @property
    def learns(self) -> bool:
        return self.theta is None or self.learned

    @property
    def _theta(self) -> float:
        return float(self.theta or _POISSON_THETA)

    def attributes(self) -> dict[str, Any]:
        return {"theta": self.theta}

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        theta = self._theta
        gap = np.log1p(y / theta) - np.log1p(self.mean(link) / theta)
        return 2 * (y * (np.log(np.where(y > 0, y, 1)) - link) - (y + theta) * gap)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, theta = self.mean(link), self._theta
        share = theta / (mean + theta)
        return share * (mean - y), share * mean * ((y + theta) / (mean + theta))

    def information(self, hessian: FloatArray, link: FloatArray) -> FloatArray:
        mean = self.mean(link)
        return mean / (1 + mean / self._theta)

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 + mean / self._theta)

    def relative_variance(self, mean: FloatArray, unit: float) -> FloatArray:
        return self.variance(np.maximum(mean, 1e-8 * unit))

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return self.deviance(y, link) + self._saturated(y)

    def least_risk(self, y: FloatArray, weights: FloatArray) -> float:
        return float(np.average(self._saturated(y), weights=weights))

    def _saturated(self, y: FloatArray) -> FloatArray:
        """How far a perfect fit's deviance lies above a perfect Poisson fit's."""
        from scipy.special import gammaln

        if (theta := self.theta) is None:
            return np.zeros_like(y)
        rising = gammaln(y + theta) - gammaln(theta) - y * np.log(theta)
        return 2 * ((y + theta) * np.log1p(y / theta) - y - rising)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        if offset is None or not weights @ y:
            return Poisson().constant(y, weights, offset)
        return super().constant(y, weights, offset)

    def learn(
        self, y: FloatArray, link: FloatArray, weights: FloatArray, spent: float = 0.0
    ) -> "NegativeBinomial":
        """Maximum likelihood, with Cox and Reid's adjustment for what the fit has spent."""
        from scipy.optimize import brentq
        from scipy.special import digamma

        mean, (counts, which) = self.mean(link), np.unique(y, return_inverse=True)
        totals = np.bincount(which, weights)

        def score(log_theta: float) -> float:
            theta = np.exp(log_theta)
            rest = (mean * (1 - spent / (2 * theta)) - y) / (mean + theta) - np.log1p(mean / theta)
            return float(totals @ (digamma(counts + theta) - digamma(theta)) + weights @ rest)

        low, high = np.log([_LEAST_THETA, _MOST_THETA * max(float(weights @ y / weights.sum()), 1)])
        best = brentq(score, low, high, xtol=1e-10) if score(low) > 0 > score(high) else high
        return NegativeBinomial(float(np.exp(best)), learned=True)
