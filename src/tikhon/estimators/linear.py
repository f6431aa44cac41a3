"""Penalized linear models."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Classification, Regression
from tikhon.estimators.inferring import WithCoefficients
from tikhon.families.linear.family import Linear
from tikhon.losses import Loss


class LinearRegressor(WithCoefficients, Regression):
    """A linear model that chooses its own penalty strength.

    It minimizes ``mean deviance / 2 + alpha * penalty``, as glmnet does. The intercept is never
    penalized.

    Parameters
    ----------
    alpha : float, sequence or None
        The penalty's strength, the candidates for it, or None to search.
    penalty : {"ridge", "lasso", "elastic-net"} or an object of ``tk.penalties``
        A category's indicators enter or leave a sparse model together.
    basis : {"polynomial", "trigonometric", "rbf"}, object of ``tk.bases``, function or None
        Functions of the numeric columns to use in their place.
    loss : str or object of ``tk.losses``
        "squared", "huber", "poisson", "negative-binomial", "gamma", "tweedie", "binomial",
        "quantile" or "cox". Counts and amounts have a log link, and the logarithm of any exposure
        as their ``offset``.
    penalty_factor : sequence, dict or None
        Each column's multiple of the penalty, by position or name; rescaled to a mean of 1.
    keep : sequence or None
        Columns to leave unpenalized, by position or name.
    standardize : bool
        Whether the penalty falls on the weights of columns scaled to unit variance.
    fit_intercept : bool
        With False the intercept is 0, and nothing is centred.
    bounds : (lower, upper), dict or None
        Limits on ``coef_``, with None for no limit. Each end is one number, or has one for each
        column. A dict gives pairs for some columns, by position or name.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "reml", "gcv", "aic", "bic", "fpe", "schwarz", "shibata" or "vc"; a
        number of folds; or a hold-out share. The last four names need squared loss, and "reml"
        ridge as well. "auto" is leave-one-out for ridge with squared loss, and otherwise 10 folds
        or, where it is as good and cheaper, "alo".
    rule : {"min", "1se"}
        The least risk, or the simplest fit within one standard error of it.
    random_state : int, RandomState or None
        Seeds the folds.

    Attributes
    ----------
    alpha_, risk_, dof_ : float
        The chosen strength, its estimated risk and its degrees of freedom. Squared loss takes
        many targets, and then has one of each per target, except that under the lasso or elastic
        net they share ``alpha_`` and their columns.
    coef_, intercept_ : ndarray, float
        In the units of X and y, and in the order of ``get_feature_names_out()``.
    dispersion_ : float
        Pearson's: the variance of the noise, or its ratio to the likelihood's own.
    missing_coef_ : ndarray
        What a missing cell adds in each column, if any were missing in training.
    coef_path_ : ndarray of shape (candidates, columns)
    curve_ : Curve
        Every candidate's risk.
    leverage_ : ndarray
        For ridge with squared loss.
    """

    family_type = Linear

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        penalty: Any = "ridge",
        basis: Any = None,
        loss: str | Loss = "squared",
        penalty_factor: Any = None,
        keep: Any = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        bounds: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())

    @property
    def _many_targets(self) -> bool:
        named = isinstance(self.penalty, str)
        return self._loss.quadratic and (named or bool(getattr(self.penalty, "convex", False)))

    def _target(self, y: Any) -> Any:
        y = super()._target(y)
        lone = np.shape(y)[1:] == (1,) and not self._many_targets
        return column_or_1d(y, warn=True) if lone else y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._many_targets
        tags.target_tags.positive_only = not self._loss.takes_negative
        return tags


class LinearClassifier(WithCoefficients, Classification):
    """Logistic regression or a linear support vector machine that chooses its own penalty strength.

    Parameters
    ----------
    alpha : float, sequence or None
        The penalty's strength beside the mean loss, the candidates for it, or None to search.
    penalty : {"ridge", "lasso", "elastic-net"} or an object of ``tk.penalties``
        A category's indicators enter or leave a sparse model together.
    basis : {"polynomial", "trigonometric", "rbf"}, object of ``tk.bases``, function or None
        Functions of the numeric columns to use in their place.
    loss : {"logistic", "hinge"} or an object of ``tk.losses``
        With more than two classes, logistic is multinomial, and hinge sets each class against
        the rest. Hinge takes ridge only, gives no probabilities, and is judged by its error rate.
    penalty_factor : sequence, dict or None
        Each column's multiple of the penalty, by position or name; rescaled to a mean of 1.
    keep : sequence or None
        Columns to leave unpenalized, by position or name.
    standardize : bool
        Whether the penalty falls on the weights of columns scaled to unit variance.
    fit_intercept : bool
        With False the intercept is 0, and nothing is centred.
    bounds : (lower, upper), dict or None
        Limits on ``coef_``, with None for no limit. Each end is one number, or has one for each
        column. A dict gives pairs for some columns, by position or name.
    costs : dict, optional
        The cost of missing each class, by label; 1 for the others. ``predict`` minimizes its mean.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto", "loo", "alo", "gcv", "aic" or "bic"; a number of folds; or a hold-out share.
        The hinge needs folds, a share or "loo". "auto" is 10 stratified folds or, where it is as
        good and cheaper, "alo".
    rule : {"min", "1se"}
        The least risk, or the simplest fit within one standard error of it.
    random_state : int, RandomState or None
        Seeds the folds.

    Attributes
    ----------
    classes_ : ndarray
    alpha_, risk_, dof_ : float
        The chosen strength, its estimated risk and its degrees of freedom.
    coef_ : ndarray of shape (columns,) or (classes, columns)
        In the units of X. With two classes, it favours the second.
    missing_coef_ : ndarray
        What a missing cell adds in each column, if any were missing in training.
    intercept_ : float or ndarray of shape (classes,)
    coef_path_ : ndarray
        ``coef_`` for each candidate, along a first axis.
    curve_ : Curve
        Every candidate's risk.
    """

    family_type = Linear

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        penalty: Any = "ridge",
        basis: Any = None,
        loss: str | Loss = "logistic",
        penalty_factor: Any = None,
        keep: Any = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        bounds: Any = None,
        costs: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
