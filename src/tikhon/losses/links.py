"""Link functions. A model predicts on the scale of its link, and the inverse gives the mean."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import FloatArray, Plain

# exp of this is finite even when squared.
_MAX_LOG = 300.0
# exp of this is finite in single precision.
_MAX_LOG_ODDS = 80
_MAX_LOG_RATIO = 700
# Stands for a mean of zero, whose logarithm must stay finite.
_TINY = 1e-100
# No exposure is e**50 times another.
_WIDEST_OFFSET = 50


class Averaged(NamedTuple):
    """A mean's link, how fast it rises with the given one, and each effect's pull on it."""

    link: FloatArray
    slope: float
    pulls: FloatArray


class Link(Plain, ABC):
    """A rising function of the mean."""

    scale: ClassVar[str] = "the link of {}"
    """The link in words, with ``{}`` for the target's name."""

    formula: ClassVar[str] = "inverse link({})"
    """The inverse in a spreadsheet's terms, with ``{}`` for the link."""

    at_no_offset: ClassVar[str] = "at an offset of 0"
    """What a prediction without its offset is, in words."""

    ratio: ClassVar[str | None] = None
    """What the exponential of a difference of links is called, if it means anything."""

    in_target_units = False
    """Whether the link is the target's mean, or its quantile, as it is."""

    explosive = False
    """Whether the mean grows ever faster with the link, so that extrapolation runs away."""

    odds = False
    """Whether the exponential of a difference of links is an odds ratio."""

    relative = False
    """Whether only the differences between a row's links matter."""

    @abstractmethod
    def __call__(self, mean: FloatArray) -> FloatArray: ...

    @abstractmethod
    def inverse(self, link: FloatArray) -> FloatArray: ...

    @abstractmethod
    def inverse_derivative(self, link: FloatArray) -> FloatArray:
        """How fast the mean rises with the link."""

    def check_offset(self, offset: FloatArray) -> None:
        """Refuse an offset that is plainly not on this link's scale."""

    def without_offset(self, mean: FloatArray, offset: FloatArray) -> FloatArray:
        return self.inverse(self(mean) - offset)

    def averaged(self, link: FloatArray, effects: FloatArray) -> "Averaged":
        """The link of the mean over ``effects``, each a row that is added to ``link``."""
        means = self.inverse(link + effects)
        mean = means.mean(axis=0)
        value = self(mean)
        rate = np.maximum(self.inverse_derivative(value), _TINY)
        slope = self.inverse_derivative(link + effects).mean(axis=0).sum() / rate.sum()
        return Averaged(value, float(slope), (means - mean) / rate)


@dataclass(frozen=True)
class Identity(Link):
    in_target_units = True
    scale, formula = "{}", "{}"

    def __call__(self, mean: FloatArray) -> FloatArray:
        return mean

    def inverse(self, link: FloatArray) -> FloatArray:
        return link

    def inverse_derivative(self, link: FloatArray) -> FloatArray:
        return np.ones_like(link)


@dataclass(frozen=True)
class Log(Link):
    scale, formula = "the log of {}", "exp({})"
    at_no_offset = "per unit of exposure"
    ratio = "ratio of means"
    explosive = True

    def __call__(self, mean: FloatArray) -> FloatArray:
        return np.log(np.maximum(mean, _TINY))

    def inverse(self, link: FloatArray) -> FloatArray:
        return np.exp(np.minimum(link, _MAX_LOG))

    def inverse_derivative(self, link: FloatArray) -> FloatArray:
        return self.inverse(link)

    def check_offset(self, offset: FloatArray) -> None:
        if self.explosive and offset.size and np.ptp(offset) > _WIDEST_OFFSET:
            raise InputError(
                f"The offset runs from {offset.min():g} to {offset.max():g}, so it is no "
                "logarithm. Give the log of each row's exposure."
            )

    def without_offset(self, mean: FloatArray, offset: FloatArray) -> FloatArray:
        return mean * np.exp(-offset)


@dataclass(frozen=True)
class Logit(Link):
    scale, formula = "the log odds", "1 / (1 + exp(-{}))"
    ratio = "odds ratio"
    odds = True

    def __call__(self, mean: FloatArray) -> FloatArray:
        return np.log(np.maximum(mean, _TINY) / np.maximum(1 - mean, _TINY))

    def inverse(self, link: FloatArray) -> FloatArray:
        return 1 / (1 + np.exp(-np.maximum(link, -_MAX_LOG_ODDS)))

    def inverse_derivative(self, link: FloatArray) -> FloatArray:
        return self.inverse(link) * self.inverse(-link)


@dataclass(frozen=True)
class Softmax(Log):
    """Along a last axis of classes. Adding one amount to all their links changes nothing."""

    scale, at_no_offset, ratio = Logit.scale, Logit.at_no_offset, Logit.ratio
    relative, explosive, odds = True, False, True

    def inverse(self, link: FloatArray) -> FloatArray:
        odds = np.exp(link - link.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def inverse_derivative(self, link: FloatArray) -> FloatArray:
        chances = self.inverse(link)
        return chances * (1 - chances)


def ratios(logs: FloatArray) -> FloatArray:
    """Odds, rate or hazard ratios from effects on a link. They stay finite."""
    return np.exp(np.minimum(logs, _MAX_LOG_RATIO))
