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
    kernel : {"gaussian", "laplace", "matern", "thin-plate"} or an object of ``tk.kernels``
    loss : str or object of ``tk.losses``
        "squared", "huber", "poisson", "negative-binomial", "gamma", "tweedie" or "binomial".
    rank : int or None
        The number of centres. None is every row (the exact fit) up to a few thousand rows.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "reml", "gcv", "aic", "bic", "fpe", "schwarz", "shibata" or "vc"; a
        number of folds; or a hold-out share. "reml" and the last four names need squared loss.
        "auto" is leave-one-out or a close stand-in, or 5 folds given groups, time or rare events.
    rule : {"min", "1se"}
        The least risk, or the simplest fit within one standard error of it.
    random_state : int
        Seeds the folds and the centres.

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
    """Kernel logistic regression or the support vector machine, with a width for each column.

    Parameters
    ----------
    alpha, width, rank
        As for :class:`KernelRegressor`.
    kernel : {"gaussian", "laplace", "matern", "thin-plate"} or an object of ``tk.kernels``
    loss : {"logistic", "hinge"} or an object of ``tk.losses``
        Hinge is the support vector machine, which gives no probabilities.
    costs : dict, optional
        The cost of missing each class, by label; 1 for the others. ``predict`` minimizes its mean.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "gcv", "aic" or "bic"; a number of folds; or a hold-out share.
        The hinge needs folds, a share or "loo". "auto" is "alo", or 5 folds under the hinge and
        given groups, time, a rare class or many classes.
    rule : {"min", "1se"}
        The least risk, or the simplest fit within one standard error of it.
    random_state : int
        Seeds the folds and the centres.

    Attributes
    ----------
    classes_ : ndarray
    alpha_, width_, widths_, rank_, curve_, risk_, dof_
        As for :class:`KernelRegressor`.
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
