"""Losses for classes. ``y`` holds their codes. Two classes share a link; more have one each."""

from dataclasses import dataclass

import numpy as np

from tikhon.errors import InputError, require_memory
from tikhon.losses.links import Logit, Softmax
from tikhon.losses.loss import Loss
from tikhon.plain import FloatArray

# As in glmnet, one confident mistake can't outweigh all other held-out rows.
_MAX_DEVIANCE = -2 * np.log(1e-5)
# Keeps the link finite where a class is absent.
_LEAST_SHARE = 1e-9
# The hinge term is too small to show in an error rate: it only breaks ties.
_TIE_BREAK = 1e-11
_MAX_SCALINGS = 1000


@dataclass(frozen=True)
class ClassLoss(Loss):
    classes: int = 2

    known_dispersion = canonical = True

    def indicators(self, y: FloatArray) -> FloatArray:
        return (y[..., None] == np.arange(self.classes)).astype(y.dtype)

    def stabilized(self, y: FloatArray, offset: FloatArray | None) -> FloatArray:
        columns = np.ascontiguousarray(self.indicators(y)[:, -self.outputs :])
        if offset is None or not self.has_mean:
            return columns
        return columns - expected_by_offset(self, y, offset).reshape(columns.shape)

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def for_classes(self, classes: int) -> Loss:
        if not classes:
            raise InputError(f"The {self.name} loss is for classes. Use a classifier.")
        return type(self)(classes)


@dataclass(frozen=True)
class Logistic(ClassLoss):
    """The binomial deviance of the second class's log odds."""

    link = Logit()
    explanation = "How surprising the outcomes were, given the predicted chances."

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        against = link * (1 - 2 * y)
        return 2 * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        chance = self.mean(link)
        return chance - y, chance * (1 - chance)

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return np.minimum(self.deviance(y, link), _MAX_DEVIANCE)

    def risk_of_predictions(self, y: FloatArray, predictions: FloatArray) -> FloatArray:
        logs = Multinomial.link(predictions)
        return self.risk(y, logs[..., 1] - logs[..., 0])

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return constant_log_odds(self, y, weights, offset)

    def formula(self, labels: list[str]) -> str:
        return f"probability of {labels[1]} = {self.link.formula.format('sum')}"

    def for_classes(self, classes: int) -> Loss:
        return Multinomial(classes) if classes > 2 else super().for_classes(classes)


def require_room_for_classes(floats: float, classes: int) -> None:
    require_memory(floats, f"A fit to {classes:,} classes", "Merge rare ones, or use fewer rows.")


@dataclass(frozen=True)
class Multinomial(ClassLoss):
    """What ``Logistic`` becomes with more than two classes."""

    name = "logistic"
    link = Softmax()
    explanation = Logistic.explanation

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        require_room_for_classes(2 * link.nbytes / 8, self.classes)
        link = link - link.max(axis=-1, keepdims=True)
        own = np.take_along_axis(link, y.astype(np.intp)[..., None], axis=-1)[..., 0]
        return 2 * (np.log(np.exp(link).sum(axis=-1)) - own)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        gradient, chances = self.joint_derivatives(y, link)
        return gradient, self.variance(chances)

    def joint_derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        # A Newton step makes four more arrays from these two, for all its folds at once.
        require_room_for_classes(6 * link.nbytes / 8, self.classes)
        chances = self.mean(link)
        # Both keep the link's memory order, on which the solvers' speed depends.
        return np.subtract(chances, self.indicators(y), out=np.empty_like(chances)), chances

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return np.minimum(self.deviance(y, link), _MAX_DEVIANCE)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        shares = weights / weights.sum()
        link = wanted = np.log(np.maximum(shares @ self.indicators(y), _LEAST_SHARE))
        # Iterative scaling: each class's predicted share is matched to its observed one.
        for _ in range(0 if offset is None else _MAX_SCALINGS):
            step = wanted - self.link(shares @ self.mean(link + offset))
            link = link + step
            if np.abs(step).max() < 1e-12:
                break
        return link - link.mean()

    def formula(self, labels: list[str]) -> str:
        return "probability of a class = exp(its sum) / total of exp(sum) over the classes"

    def for_classes(self, classes: int) -> Loss:
        return Logistic().for_classes(classes)


@dataclass(frozen=True)
class Hinge(ClassLoss):
    """The support vector machine's loss; with more than two classes, each against the rest."""

    risk_name = "error rate"
    smooth = has_mean = False

    def signs(self, y: FloatArray) -> FloatArray:
        return 2.0 * (y if self.classes == 2 else self.indicators(y)) - 1

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        shortfall = 2 * np.maximum(1 - self.signs(y) * link, 0)
        return shortfall if self.classes == 2 else shortfall.sum(axis=-1)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A subgradient, and no curvature."""
        signs = self.signs(y)
        return -signs * (signs * link < 1), np.zeros_like(link)

    def risk(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return (decide(link, self.classes) != y) + _TIE_BREAK * self.deviance(y, link)

    def risk_of_predictions(self, y: FloatArray, predictions: FloatArray) -> FloatArray:
        return 1.0 * (predictions.argmax(axis=-1) != y)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return np.sign(weights @ self.signs(y))

    def formula(self, labels: list[str]) -> str:
        if self.classes == 2:
            return f"prediction = {labels[1]} if sum > 0, else {labels[0]}"
        return "prediction = the class with the largest sum"


def constant_log_odds(
    loss: Loss, y: FloatArray, weights: FloatArray, offset: FloatArray | None
) -> FloatArray:
    """The best constant for targets from 0 to 1. It stays finite if all are at one end."""
    share = np.asarray(weights @ y / weights.sum())
    if offset is not None and _LEAST_SHARE < share < 1 - _LEAST_SHARE:
        return Loss.constant(loss, y, weights, offset)
    link = loss.link(np.clip(share, _LEAST_SHARE, 1 - _LEAST_SHARE))
    return link if offset is None else link - np.average(offset, weights=weights)


def expected_by_offset(loss: Loss, y: FloatArray, offset: FloatArray) -> FloatArray:
    """What the offset and a constant predict."""
    return loss.mean(loss.constant(y, np.ones(len(y)), offset) + offset)


def decide(link: FloatArray, classes: int) -> FloatArray:
    """The code of the likeliest class."""
    return (link > 0) * 1.0 if classes == 2 else link.argmax(axis=-1) * 1.0
