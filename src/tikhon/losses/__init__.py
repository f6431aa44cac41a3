"""Losses, to pass as ``loss=``. A subclass of ``Loss`` of your own works like these."""

from typing import Any

from tikhon.errors import InputError, look_up
from tikhon.losses.binomial import Binomial
from tikhon.losses.classes import ClassLoss, Hinge, Logistic, Multinomial
from tikhon.losses.cox import Cox
from tikhon.losses.gamma import Gamma
from tikhon.losses.huber import Huber
from tikhon.losses.links import Identity, Link, Log, Logit
from tikhon.losses.loss import Loss
from tikhon.losses.negative_binomial import NegativeBinomial
from tikhon.losses.poisson import Poisson
from tikhon.losses.quantile import Quantile
from tikhon.losses.squared import Squared
from tikhon.losses.tweedie import Tweedie

__all__ = [
    "Binomial",
    "Cox",
    "Gamma",
    "Hinge",
    "Huber",
    "Identity",
    "Link",
    "Log",
    "Logistic",
    "Logit",
    "Loss",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Quantile",
    "Squared",
    "Tweedie",
]

LOSSES: dict[str, Loss] = {
    loss.name: loss
    for loss in (
        Squared(),
        Poisson(),
        Gamma(),
        Binomial(),
        NegativeBinomial(),
        Tweedie(),
        Huber(),
        Quantile(),
        Cox(),
    )
}
CLASS_LOSSES: dict[str, ClassLoss] = {loss.name: loss for loss in (Logistic(), Hinge())}


def loss_named(loss: Any, classes: int) -> Loss:
    """What a user gave as ``loss``, for a target with so many classes (0 for numbers).

    None stands for squared or logistic loss.
    """
    if not isinstance(loss, Loss | str | None):
        raise InputError(
            f'{loss!r} is not a loss. Give a name such as "poisson", or an instance of a '
            "subclass of tk.losses.Loss."
        )
    if not isinstance(loss, Loss):
        if classes:
            loss = look_up("loss for classes called", loss or "logistic", CLASS_LOSSES)
        else:
            loss = look_up("loss for numbers called", loss or "squared", LOSSES)
    return loss.for_classes(classes)
