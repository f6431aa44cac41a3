"""The automatic model."""

from collections.abc import Sequence
from typing import Any

from tikhon.auto.family import Automatic
from tikhon.estimators.base import Classification, Estimator, Regression


class _Automatic(Estimator):
    family_type = Automatic

    def __init__(
        self,
        models: Sequence[str] | None = None,
        *,
        blend: bool = True,
        loss: Any = None,
        monotone: Any = None,
        keep_rows: bool = True,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())


class Regressor(Regression, _Automatic):
    """A first model for any table: it tunes the families that suit it, and blends them.

    Parameters
    ----------
    models : sequence of str or None
        The families to try, from "ridge", "lasso", "elastic-net", "subset", "polynomial",
        "trigonometric", "rbf", "spline", "local", "kernel", "additive", "trees", "network" and
        "projection-pursuit". None takes those that suit the table.
    blend : bool
        False keeps the single best model.
    loss : str, Loss or None
        "squared" (the default), "poisson", "negative-binomial", "gamma", "tweedie", "binomial",
        "huber", "quantile", "cox", or an object from ``tk.losses``.
    monotone : dict or None
        ``{column: 1}`` for predictions that never fall as it rises, and -1 for never rising.
    keep_rows : bool
        False leaves out the members that hold training rows, so that a saved file has none.
    risk : "auto", "loo", int, float, splitter or (train, test) pairs
        How the models are compared. "auto" is leave-one-out, or 5 folds given groups or time, or
        under the quantile or Cox's loss.
    rule : {"min", "1se"}
        "1se" takes the simplest model that is within one standard error of the best.
    random_state : int

    Attributes
    ----------
    model_ : str
        The chosen model's name, or "blend".
    shares_ : dict
        Each model's share of the prediction.
    importance_ : dict
        How far each column moves the prediction, largest first.
    curve_, risk_, dof_
        ``risk_`` took part in the choice. For the error on new rows, use ``tk.assess``.
    """


class Classifier(Classification, _Automatic):
    """A first model for any table of classes. Its probabilities are calibrated on held-out rows.

    Parameters
    ----------
    models : sequence of str or None
        The families to try, from "ridge", "lasso", "elastic-net", "kernel", "additive", "trees"
        and "network". None takes those that suit the table.
    blend : bool
        False keeps the single best model.
    loss : "logistic", Loss or None
    monotone : dict or None
        For two classes, ``{column: 1}`` keeps the second's chance from falling as the column
        rises, and -1 from rising.
    keep_rows : bool
        False leaves out the members that hold training rows, so that a saved file has none.
    costs : dict or None
        ``{label: the cost of missing it}`` makes ``predict`` minimize the expected cost.
    risk : "auto", "loo", int, float, splitter or (train, test) pairs
        How the models are compared. "auto" is leave-one-out, or 5 folds given groups or time.
    rule : {"min", "1se"}
        "1se" takes the simplest model that is within one standard error of the best.
    random_state : int

    Attributes
    ----------
    classes_ : ndarray
    model_, shares_, importance_, curve_, risk_, dof_
        As for ``Regressor``.
    """

    def __init__(
        self,
        models: Sequence[str] | None = None,
        *,
        blend: bool = True,
        loss: Any = None,
        monotone: Any = None,
        keep_rows: bool = True,
        costs: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
