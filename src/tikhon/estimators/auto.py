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
        The families to try, such as ``["ridge", "additive", "kernel", "network"]``. None takes
        those that suit the table's shape.
    blend : bool
        False keeps the single best model.
    risk : "auto", "loo", int, float, splitter or (train, test) pairs
        How the models are compared. "auto" is leave-one-out, or 5 folds given groups or time.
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
    """``Regressor`` for classes, with the same arguments. Its probabilities are calibrated on
    held-out rows.

    ``costs={label: the cost of missing it}`` makes ``predict`` minimize the expected cost.
    """

    def __init__(
        self,
        models: Sequence[str] | None = None,
        *,
        blend: bool = True,
        costs: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
