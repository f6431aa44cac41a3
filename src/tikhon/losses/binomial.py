"""Successes out of trials, or proportions."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tikhon.errors import InputError
from tikhon.losses.classes import constant_log_odds, expected_by_offset
from tikhon.losses.links import Logit
from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray

_TINY = 1e-30


@dataclass(frozen=True)
class Binomial(Loss):
    """The binomial deviance of one trial, with a logit link. ``y`` is the share of successes.

    A row's trials multiply its weight. A fit records their mean, which fixes the dispersion.
    Proportions of unknown trials have an estimated one.

    References
    ----------
    McCullagh and Nelder (1989), Generalized Linear Models, 2nd edition, chapter 4.
    Papke and Wooldridge (1996), Econometric methods for fractional response variables,
    J. Applied Econometrics 11.
    """

    mean_trials: float | None = field(default=None, kw_only=True, repr=False)

    judges_tuning = True
    link = Logit()
    explanation = "How surprising the shares were, given the predicted chances, for each trial."
    canonical = robust = takes_trials = True
    takes_negative = False
    variance_power = ceiling = 1.0

    @cached_property
    def known_dispersion(self) -> bool:  # type: ignore[override]
        return self.mean_trials is not None

    @property
    def dispersion(self) -> float:
        return 1 / (self.mean_trials or 1)

    def for_trials(self, y: FloatArray, mean_trials: float | None) -> "Binomial":
        return Binomial(mean_trials=mean_trials or (1.0 if self.is_binary(y) else None))

    def is_binary(self, y: FloatArray) -> bool:
        return bool(((y == 0) | (y == 1)).all())

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        saturated = y * np.log(np.maximum(y, _TINY)) + (1 - y) * np.log(np.maximum(1 - y, _TINY))
        against = np.where(link > 0, 1 - y, -y) * link
        return 2 * (against + np.log1p(np.exp(-np.abs(link))) + saturated)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        chance, rest = self.mean(link), self.mean(-link)
        return chance * (1 - y) - rest * y, chance * rest

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def relative_variance(self, mean: FloatArray, unit: float) -> FloatArray:
        return self.variance(np.clip(mean, 1e-8 * unit, 1 - 1e-8))

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return constant_log_odds(self, y, weights, offset)

    def stabilized(self, y: FloatArray, offset: FloatArray | None) -> FloatArray:
        expected = 0.0 if offset is None else expected_by_offset(self, y, offset)
        return (np.arcsin(np.sqrt(y)) - np.arcsin(np.sqrt(expected)))[:, None]

    def check(self, y: FloatArray) -> None:
        if y.min() < 0 or y.max() > 1:
            raise InputError(
                f'loss="binomial" takes proportions from 0 to 1, but y runs from {y.min():g} to '
                f"{y.max():g}. For counts of successes, give trials (--trials)."
            )
