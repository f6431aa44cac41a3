"""The smoothing spline."""

from typing import Any

import numpy as np

from tikhon.contracts import KnobValues
from tikhon.estimators.inverting import Invertible
from tikhon.families.shared.missing import WithMissing
from tikhon.families.spline.family import Spline
from tikhon.families.spline.model import SplineModel
from tikhon.families.spline.monotone_model import MonotoneSpline
from tikhon.plain import FloatArray


class SplineRegressor(Invertible):
    """The exact smoothing spline in one column, which chooses its own smoothness.

    It minimizes ``RSS / (2n) + alpha / 2 * integral(f^(order)(x)**2)`` with a knot at every
    distinct x, in O(n) time and memory. X may be a vector.

    Parameters
    ----------
    alpha : float, sequence of floats or None
        The strength of the penalty, in the units of x. None searches for it; 0 interpolates.
    dof : float, sequence of floats or None
        The degrees of freedom to have, in place of ``alpha``.
    order : int
        The derivative that is penalized, from 1 to 5. The pieces have the degree
        ``2 * order - 1``: 1 gives a broken line, 2 a cubic spline and 3 a quintic one.
    period : float or None
        Makes the curve repeat, with this period in the units of x (days, for dates).
    adaptive : bool
        Whether the smoothness may vary along x. ``alpha`` then multiplies a learned profile.
    monotone : {1, -1} or None
        Makes the curve never fall (1) or never rise (-1), at any x. It is then cubic, on up to
        100 cells, and :meth:`inverse` reads it backwards.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "reml", "gcv", "aic", "bic", "fpe", "schwarz", "shibata" or "vc"; a
        number of folds; or a hold-out share. "auto" is REML, GCV on a large table, or Cp where
        the noise is correlated along x. It is 10 folds given ``groups``, or a ``time`` that x does
        not follow.
    rule : {"min", "1se"}
        The least risk, or the smoothest fit within one standard error of it.
    random_state : int
        Seeds the folds.

    Attributes
    ----------
    alpha_, dof_, risk_ : float
        The choice, its degrees of freedom, and its estimated mean squared error.
    curve_ : Curve
        The risk of every candidate.
    autocorrelation_ : float
        Under the default risk, that of the noise of neighbours in x; 0 if none was found.
    leverage_ : ndarray
        The weight of each training row in its own fitted value.
    local_alpha_ : ndarray
        With ``adaptive=True``, the strength of the penalty at each training row.

    Examples
    --------
    >>> x = np.linspace(0, 6, 200)
    >>> model = SplineRegressor().fit(x, np.sin(x))
    >>> model.derivative([np.pi]).round(3)
    array([-1.])
    """

    family_type = Spline

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        dof: KnobValues = None,
        order: int = 2,
        period: float | None = None,
        adaptive: bool = False,
        monotone: int | None = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())

    def derivative(self, X: Any, order: int = 1) -> FloatArray:
        """The fitted curve's derivative of this order at each row.

        It is NaN where x is missing, if the training rows had missing values too.
        """
        table = self._new_table(X)
        x, model = self.fitted_.encoder.encode(table), self.fitted_.model
        curve = model.curve if isinstance(model, WithMissing) else model
        assert isinstance(curve, SplineModel | MonotoneSpline)
        return np.where(x[:, 1:].any(axis=1), np.nan, curve.derivative(x, order))
