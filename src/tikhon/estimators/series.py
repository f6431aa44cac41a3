"""Series of polynomial, trigonometric or local terms."""

from typing import Any

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Regression
from tikhon.families.series.family import Series


class SeriesRegressor(Regression):
    """A sum of the first terms of a series, which chooses how many to take.

    Parameters
    ----------
    terms : int, sequence or None
        How many terms, the constant among them: a cubic has 4. None searches.
    alpha : float, sequence or None
        The strength of a ridge penalty. None chooses it together with ``terms``.
    basis : {"polynomial", "trigonometric", "rbf"}
        Powers of one column; its sine and cosine at each harmonic in turn; or Gaussian bumps
        about centres among the rows, in any number of columns.
    period : float, optional
        Of the trigonometric basis. By default the range of x plus one average step.
    width : float, sequence or None
        Of the bumps: in the units of a single column, or in standard deviations of several.
        None searches.
    standardize : bool
        Whether the penalty falls on standardized terms (for a polynomial, the powers of x mapped
        to [-1, 1]), or on the weights as they are reported.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "reml", "gcv", "aic", "bic", "fpe", "schwarz", "shibata" or "vc"; a
        number of folds; or a hold-out share. "reml" needs a penalty. "auto" is leave-one-out,
        raised to its expected value where it falls below; "loo" is the exact estimate.
    rule : {"min", "1se"}
        The fit of least risk, or the simplest within one standard error of it.
    random_state : int
        Seeds the folds.

    Attributes
    ----------
    terms_, alpha_, width_ : int, float, float
        The choice. Only "rbf" has a width.
    intercept_, coef_ : float, ndarray
        The weights in the user's units: for a polynomial, of ``1`` and of ``x, x**2, ...``.
    intercept_se_, coef_se_ : float, ndarray
        Standard errors of an unpenalized fit. They take the number of terms as given.
    period_, centres_ : float, ndarray
        Of the trigonometric basis and of the bumps.
    coef_path_ : ndarray
        The weights of every candidate.
    curve_, risk_, dof_, leverage_
        Every candidate's risk; and the risk, degrees of freedom and leverages of the choice.

    Examples
    --------
    >>> import numpy as np, tikhon as tk
    >>> x = np.linspace(0, 5, 30)
    >>> model = tk.SeriesRegressor().fit(x, 1 + 2 * x - x**2)
    >>> model.terms_, model.coef_.round(6).tolist()
    (3, [2.0, -1.0])
    """

    family_type = Series

    def __init__(
        self,
        terms: KnobValues = None,
        *,
        alpha: KnobValues = 0,
        basis: str = "polynomial",
        period: float | None = None,
        width: KnobValues = None,
        standardize: bool = True,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
