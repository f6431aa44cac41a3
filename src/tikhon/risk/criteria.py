"""Analytic criteria: ``risk = factor(dof / n, n) * training error``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tikhon.errors import InputError, look_up
from tikhon.losses import Loss
from tikhon.plain import FloatArray, Plain

Factor = Callable[[FloatArray, int], FloatArray]


def _while_few(ratio: FloatArray, factor: FloatArray) -> FloatArray:
    """Beyond half as many weights as rows these derivations fail, and would interpolate."""
    return np.where(ratio <= 0.5 + 1e-12, factor, np.inf)


def _inverse(room: FloatArray) -> FloatArray:
    """Where a formula has no room left, infinite risk keeps the fit from being chosen."""
    return np.divide(1, room, out=np.full_like(room, np.inf), where=room > 1e-12)


def fpe(ratio: FloatArray, n: int) -> FloatArray:
    """Akaike's final prediction error."""
    return _while_few(ratio, (1 + ratio) * _inverse(1 - ratio))


def schwarz(ratio: FloatArray, n: int) -> FloatArray:
    """Schwarz's criterion in Cherkassky and Mulier's form, with half of BIC's weight."""
    return _while_few(ratio, 1 + np.log(n) / 2 * ratio * _inverse(1 - ratio))


def gcv(ratio: FloatArray, n: int) -> FloatArray:
    """Generalized cross-validation."""
    return _inverse(1 - ratio) ** 2


def shibata(ratio: FloatArray, n: int) -> FloatArray:
    return _while_few(ratio, 1 + 2 * ratio)


def vc(ratio: FloatArray, n: int) -> FloatArray:
    """Vapnik's bound, with the degrees of freedom as the VC dimension."""
    ratio = np.clip(ratio, 1e-300, 1)
    return _inverse(1 - np.sqrt(ratio * (1 - np.log(ratio)) + np.log(n) / (2 * n)))


def aic(ratio: FloatArray, n: int) -> FloatArray:
    return _while_few(ratio, np.exp(2 * np.minimum(ratio, 1)))


def bic(ratio: FloatArray, n: int) -> FloatArray:
    return _while_few(ratio, float(n) ** np.minimum(ratio, 1))


CRITERIA: dict[str, Factor] = {f.__name__: f for f in (fpe, schwarz, gcv, shibata, vc, aic, bic)}


@dataclass(frozen=True)
class Criterion(Plain):
    """An analytic criterion, with a choice of how to count degrees of freedom.

    Parameters
    ----------
    factor : str or callable
        A name in ``CRITERIA``, or your own ``factor(dof / n, n)`` on the training error.
    dof : {"trace", "squared"}
        ``trace(S)`` or ``trace(S S')``, where ``fitted = S y``.
    """

    factor: str | Factor
    dof: Literal["trace", "squared"] = "trace"

    def __post_init__(self) -> None:
        look_up("count of degrees of freedom called", self.dof, {"trace": 1, "squared": 2})
        if not callable(self.factor):
            look_up("criterion", self.factor, CRITERIA)

    @property
    def name(self) -> str:
        return getattr(self.factor, "__name__", str(self.factor))

    def check(self, loss: Loss) -> None:
        if loss.censored and self.factor not in ("aic", "bic"):
            raise InputError(
                f'risk="{self.name}" does not hold for a partial likelihood. Use risk="aic", '
                'risk="bic" or risk=10 for 10-fold cross-validation.'
            )
        if not loss.quadratic and self.factor not in ("aic", "bic", "gcv"):
            raise InputError(
                f'risk="{self.name}" holds for squared loss only, not for {loss.name} loss. '
                'Use risk="aic", risk="bic" or risk=10 for 10-fold cross-validation.'
            )

    def risk(self, train: FloatArray, dof: FloatArray, n: int, loss: Loss) -> FloatArray:
        function = CRITERIA[self.factor] if isinstance(self.factor, str) else self.factor
        factor = function(dof / n, n)
        factor = factor.reshape(factor.shape + (1,) * (train.ndim - factor.ndim))
        if loss.known_dispersion and self.factor in ("aic", "bic"):
            # These are factors on a variance, whose logarithm is the deviance.
            return train + loss.dispersion * np.log(factor)
        return np.multiply(train, factor, out=np.full_like(train, np.inf), where=factor < np.inf)
