"""Penalties on one standardized weight. Their strength, alpha, belongs to the path."""

from dataclasses import dataclass
from math import exp, inf
from numbers import Real
from typing import Any, ClassVar

from tikhon.errors import InputError, look_up
from tikhon.plain import Plain

__all__ = ["Bridge", "ElasticNet", "Penalty", "Ridge", "WeightElimination"]

_NEWTON_STEPS = 200  # A safeguard: the steps run straight to the root.


class Penalty(Plain):
    """An even function of a weight that rises from ``value(0) = 0``.

    To write your own, make a frozen dataclass with these two methods. Numba compiles them, so
    they may use arithmetic, ``math`` and the numeric fields of ``self``.
    """

    differentiable: ClassVar[bool] = False
    """Whether it has a ``gradient``, and takes arrays in that and ``value``, as networks need."""

    @property
    def convex(self) -> bool:
        """Saying so lets a fit start from anywhere, which is quicker."""
        return False

    @property
    def selects(self) -> bool:
        """Whether it sets small weights to exactly zero."""
        return bool(self.prox(1e-6, 1.0) == 0)

    @property
    def ridge_share(self) -> float:
        """How much of it shrinks a small weight without selecting it. That part falls on a
        category as on one column, and the rest as on so many columns as it has levels."""
        return 0.0

    def value(self, w: Any) -> Any:
        raise NotImplementedError

    def gradient(self, w: Any) -> Any:
        raise NotImplementedError

    def prox(self, z: float, step: float) -> float:
        """The global minimizer of ``(w - z)**2 / 2 + step * value(w)``, for positive arguments."""
        raise NotImplementedError


@dataclass(frozen=True)
class Ridge(Penalty):
    """``w**2 / 2`` (Hoerl and Kennard, 1970)."""

    differentiable = True
    convex = True
    ridge_share = 1.0

    def value(self, w: Any) -> Any:
        return w * w / 2

    def gradient(self, w: Any) -> Any:
        return w

    def prox(self, z: float, step: float) -> float:
        return z / (1 + step)


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """``l1_ratio * |w| + (1 - l1_ratio) * w**2 / 2``: the lasso at 1, and ridge at 0.

    References
    ----------
    Zou and Hastie (2005), Regularization and variable selection via the elastic net, JRSS B 67.
    """

    l1_ratio: float = 0.5
    convex = True

    def __post_init__(self) -> None:
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise InputError(f"l1_ratio must be a number from 0 to 1, not {self.l1_ratio!r}.")

    @property
    def ridge_share(self) -> float:
        return 1 - self.l1_ratio

    def value(self, w: Any) -> Any:
        return self.l1_ratio * abs(w) + (1 - self.l1_ratio) * w * w / 2

    def prox(self, z: float, step: float) -> float:
        return max(z - step * self.l1_ratio, 0.0) / (1 + step * (1 - self.l1_ratio))


@dataclass(frozen=True)
class Bridge(Penalty):
    """``|w|**p``: the lasso at 1, twice ridge at 2, subsets near 0 (Frank and Friedman, 1993)."""

    p: float = 0.5

    def __post_init__(self) -> None:
        _require_positive("p", self.p)

    @property
    def convex(self) -> bool:
        return self.p >= 1

    @property
    def ridge_share(self) -> float:
        return float(self.p > 1)

    def value(self, w: Any) -> Any:
        return abs(w) ** self.p

    def prox(self, z: float, step: float) -> float:
        p = self.p
        if p == 1:
            return max(z - step, 0.0)
        if p < 1:
            # The least nonzero answer, which ties with zero.
            least = (2 * step * (1 - p)) ** (1 / (2 - p))
            if z <= least * (2 - p) / (2 - 2 * p):
                return 0.0
        w = z if z >= step * p * z ** (p - 1) or p < 1 else (z / (step * p)) ** (1 / (p - 1))
        # w + shrinkage is convex in log(w), so Newton's steps there fall to the largest root.
        for _ in range(_NEWTON_STEPS):
            if w < 1e-300:
                return 0.0
            shrinkage = step * p * w ** (p - 1)
            newton = (w + shrinkage - z) / (w + (p - 1) * shrinkage)
            w *= exp(-newton)
            if newton < 1e-9:
                break
        return w


@dataclass(frozen=True)
class WeightElimination(Penalty):
    """``w**2 / (q**2 + w**2)``: like ridge for weights below q, and a count of those above it.

    References
    ----------
    Weigend, Rumelhart and Huberman (1991), Generalization by weight-elimination with application
    to forecasting, NIPS 3.
    """

    q: float = 1.0
    differentiable = True
    ridge_share = 1.0

    def __post_init__(self) -> None:
        _require_positive("q", self.q)

    def value(self, w: Any) -> Any:
        return w * w / (self.q**2 + w * w)

    def gradient(self, w: Any) -> Any:
        return 2 * self.q**2 * w / (self.q**2 + w * w) ** 2

    def prox(self, z: float, step: float) -> float:
        target, shrinkage = z / self.q, 2 * step / self.q**2
        best, lowest = 0.0, inf
        # In units of q the gradient is concave below 1 and convex above, so Newton's steps from 0
        # and from z each run straight to the one minimum on their side, if there is one.
        for start in (0.0, target):
            u = start
            for _ in range(_NEWTON_STEPS):
                denominator = 1 + u * u
                hessian = 1 + shrinkage * (1 - 3 * u * u) / denominator**3
                if hessian <= 0 or (u > 1) != (start > 1):
                    break
                newton = (u - target + shrinkage * u / denominator**2) / hessian
                u -= newton
                if abs(newton) <= 1e-10 * abs(u):
                    break
            objective = (u - target) ** 2 + shrinkage * u * u / (1 + u * u)
            if objective < lowest:
                best, lowest = u, objective
        return best * self.q


def _require_positive(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < inf):
        raise InputError(f"{name} must be a positive number, not {value!r}.")


PENALTIES: dict[str, Penalty] = {
    "ridge": Ridge(),
    "lasso": ElasticNet(1.0),
    "elastic-net": ElasticNet(0.5),
}


def penalty_named(penalty: Any) -> Penalty:
    """The penalty that a user's argument stands for: a name, or the object itself."""
    if isinstance(penalty, str):
        return look_up("penalty", penalty, PENALTIES)
    if isinstance(penalty, Penalty):
        return penalty
    raise InputError(
        f'{penalty!r} is not a penalty. Give a name such as "lasso", or an instance of a '
        "subclass of tk.penalties.Penalty, such as tk.penalties.ElasticNet(0.5)."
    )
