"""Kernel ridge regression, kernel logistic regression and the kernel SVM."""

from collections.abc import Mapping
from typing import Any

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Classification, Regression
from tikhon.families.kernel.family import KernelMachine
from tikhon.losses import Loss


class KernelRegressor(Regression):
    """A smooth function of all columns together, which learns how much each one matters.

    It minimizes ``mean loss + alpha / 2 * |f|**2`` in the kernel's norm. The intercept, and the
    thin plate's plane, are not penalized.

    Parameters
    ----------
    alpha : float, sequence of floats or None
        The penalty's strength. None searches a range that fits the data.
    width : float, sequence of floats, dict or None
        In the columns' own units: one for all columns, candidates for that, or a dict from each
        column to its own. None learns one for each column, so that useless columns fade.
    kernel : {"gaussian", "laplace", "matern", "thin-plate"} or an object of tk.kernels
    loss : {"squared", "poisson", "gamma"} or an object of ``tk.losses``
    rank : int or None
        The number of centres. None is every row (the exact fit) up to a few thousand rows.
    risk, rule, random_state
        How to estimate risk, how to choose by it, and the seed. See ``tk.risk``.

    Attributes
    ----------
    alpha_ : float
    width_ : float or dict
        The width, in a form that ``width`` takes.
    widths_ : ndarray
        Each column's width.
    rank_ : int
    curve_, risk_, dof_, leverage_
    """

    family_type = KernelMachine

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        width: KnobValues | Mapping[str | int, float] = None,
        kernel: Any = "gaussian",
        loss: str | Loss = "squared",
        rank: int | None = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())


class KernelClassifier(Classification):
    """``KernelRegressor`` for classes, with the same arguments.

    ``loss="logistic"`` gives probabilities, and ``loss="hinge"`` the support vector machine.
    ``costs={label: the cost of missing it}`` makes ``predict`` minimize the expected cost.
    """

    family_type = KernelMachine

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        width: KnobValues | Mapping[str | int, float] = None,
        kernel: Any = "gaussian",
        loss: str | Loss = "logistic",
        rank: int | None = None,
        costs: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
