"""Losses, as functions of the link: the prediction before a logistic or exponential is applied.

Arguments broadcast. With more than two classes the link has a last axis with one entry per class,
and ``y`` holds class codes.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tikhon.errors import InputError, look_up
from tikhon.plain import FloatArray, Plain

# exp of this is finite even when squared.
_MAX_LINK = 300.0
# As in glmnet, one confident mistake can't outweigh all other held-out rows.
_MAX_DEVIANCE = -2 * np.log(1e-5)


@dataclass(frozen=True)
class Loss(Plain):
    """``classes`` is 0 for a numeric target."""

    classes: int = 0

    name: ClassVar[str]
    risk_name: ClassVar[str] = "mean deviance"
    known_scale: ClassVar[bool] = True
    """Whether the deviance is a log likelihood as it stands, with no variance to estimate."""

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        """Twice the loss that a fit minimizes."""
        raise NotImplementedError

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The slope and curvature of half the deviance."""
        raise NotImplementedError

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        """What a prediction is judged by."""
        return self.deviance(y, link)

    def mean(self, link: FloatArray) -> FloatArray:
        """The prediction in the target's units, or as a probability."""
        return link

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        """The best link that ignores the predictors, kept finite when a class is absent."""
        return np.average(y, axis=0, weights=weights)

    def check(self, y: FloatArray) -> None:
        """Refuse targets that the loss is not defined for."""


@dataclass(frozen=True)
class Squared(Loss):
    name = "squared"
    risk_name = "mean squared error"
    known_scale = False

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        error = link - y
        return np.multiply(error, error, out=error)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        return link - y, np.ones_like(link)


@dataclass(frozen=True)
class Logistic(Loss):
    name = "logistic"

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        against = link * (1 - 2 * y)
        return 2 * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        chance = self.mean(link)
        return chance - y, chance * (1 - chance)

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return np.minimum(self.deviance(y, link), _MAX_DEVIANCE)

    def mean(self, link: FloatArray) -> FloatArray:
        return 1 / (1 + np.exp(-np.maximum(link, -80)))

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        share = np.clip(np.average(y, weights=weights), 1e-9, 1 - 1e-9)
        return np.log(share / (1 - share))


@dataclass(frozen=True)
class Multinomial(Loss):
    name = "logistic"

    def indicators(self, y: FloatArray) -> FloatArray:
        return (y[..., None] == np.arange(self.classes)).astype(y.dtype)

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        link = link - link.max(axis=-1, keepdims=True)
        own = np.take_along_axis(link, y.astype(np.intp)[..., None], axis=-1)[..., 0]
        return 2 * (np.log(np.exp(link).sum(axis=-1)) - own)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The curvature is the diagonal of ``diag(p) - p p'``."""
        chances = self.mean(link)
        return chances - self.indicators(y), chances * (1 - chances)

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return np.minimum(self.deviance(y, link), _MAX_DEVIANCE)

    def mean(self, link: FloatArray) -> FloatArray:
        odds = np.exp(link - link.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        link = np.log(np.maximum(weights @ self.indicators(y) / weights.sum(), 1e-9))
        return link - link.mean()


@dataclass(frozen=True)
class Poisson(Loss):
    name = "poisson"

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return 2 * (y * (np.log(np.where(y > 0, y, 1)) - link - 1) + self.mean(link))

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean = self.mean(link)
        return mean - y, mean

    def mean(self, link: FloatArray) -> FloatArray:
        return np.exp(np.minimum(link, _MAX_LINK))

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        exposure = weights.sum() if offset is None else weights @ self.mean(offset)
        return np.log(max(float(weights @ y), 1e-9) / exposure)

    def check(self, y: FloatArray) -> None:
        if y.min() < 0:
            raise InputError(f'loss="poisson" needs counts, but y goes down to {y.min():g}.')


@dataclass(frozen=True)
class Gamma(Loss):
    """The gamma deviance with a log link."""

    name = "gamma"
    known_scale = False

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return 2 * (y * self.mean(-link) + link - np.log(y) - 1)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        ratio = y * self.mean(-link)
        return 1 - ratio, ratio

    def mean(self, link: FloatArray) -> FloatArray:
        return np.exp(np.minimum(link, _MAX_LINK))

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return np.log(np.average(y if offset is None else y * self.mean(-offset), weights=weights))

    def check(self, y: FloatArray) -> None:
        if y.min() <= 0:
            raise InputError(
                f'loss="gamma" needs positive targets, but y goes down to {y.min():g}. '
                'loss="poisson" allows zeros.'
            )


@dataclass(frozen=True)
class Hinge(Loss):
    """The support vector machine's loss; with more than two classes, each against the rest."""

    name = "hinge"
    risk_name = "error rate"

    def signs(self, y: FloatArray) -> FloatArray:
        return 2.0 * (y if self.classes == 2 else y[..., None] == np.arange(self.classes)) - 1

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        shortfall = 2 * np.maximum(1 - self.signs(y) * link, 0)
        return shortfall if self.classes == 2 else shortfall.sum(axis=-1)

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        # The hinge term is too small to show in an error rate: it only breaks ties.
        return (decide(link, self.classes) != y) + 1e-11 * self.deviance(y, link)


def decide(link: FloatArray, classes: int) -> FloatArray:
    """The code of the likeliest class."""
    return (link > 0) * 1.0 if classes == 2 else link.argmax(axis=-1) * 1.0


LOSSES: dict[str, type[Loss]] = {"squared": Squared, "poisson": Poisson, "gamma": Gamma}
CLASS_LOSSES: dict[str, type[Loss]] = {"logistic": Logistic, "hinge": Hinge}


def loss_named(name: str | None, classes: int) -> Loss:
    """The loss for a target with so many classes; None stands for squared or logistic."""
    if not classes:
        return look_up("loss for numbers called", name or "squared", LOSSES)()
    kind = look_up("loss for classes called", name or "logistic", CLASS_LOSSES)
    return Multinomial(classes) if kind is Logistic and classes > 2 else kind(classes)
