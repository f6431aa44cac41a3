"""Local regression."""

from typing import Any

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Regression
from tikhon.families.local.family import Local


class LocalRegressor(Regression):
    """A weighted mean or line around each point, in a window whose width is chosen for it.

    Parameters
    ----------
    bandwidth : float, sequence of floats or None
        The window's radius (a Gaussian's standard deviation) in the units of x. None searches for
        it. Several columns get radii in proportion to their standard deviations, and this is the
        geometric mean of those radii.
    degree : {1, 0}
        Local linear, or local constant (Nadaraya-Watson).
    window : {"gaussian", "epanechnikov", "tricube", "box"}
    neighbors : bool
        If true, the radius reaches to the nearest rows, and ``bandwidth`` is their share of all
        rows (of the weight, given weights), like the span of loess.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "gcv", "aic", "bic", "fpe", "schwarz", "shibata" or "vc"; a number
        of folds; or a hold-out share. "auto" is exact leave-one-out, or Cp for one column along
        which the noise is correlated. It is 10 folds given ``groups``, or a ``time`` that a lone
        column does not follow.
    rule : {"min", "1se"}
        The least risk, or the widest window within one standard error of it.
    random_state : int
        Seeds the folds.

    Attributes
    ----------
    bandwidth_, dof_, risk_ : float
        The choice, its degrees of freedom, and its estimated mean squared error.
    column_bandwidths_ : ndarray
        A fixed window's radius along each column or indicator; infinite for a constant one.
    curve_ : Curve
        The risk of every candidate.
    leverage_ : ndarray
        The weight of each training row in its own fitted value.

    Examples
    --------
    >>> x = np.linspace(0, 6, 200)[:, None]
    >>> LocalRegressor().fit(x, np.sin(x[:, 0])).predict([[np.pi / 2]]).round(2)
    array([1.])
    """

    family_type = Local

    def __init__(
        self,
        bandwidth: KnobValues = None,
        *,
        degree: int = 1,
        window: str = "gaussian",
        neighbors: bool = False,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
