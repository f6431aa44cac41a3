"""Networks with one hidden layer."""

from typing import Any

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Classification, Estimator, Regression
from tikhon.families.network.family import Network

_ARGUMENTS = """

    Parameters
    ----------
    alpha : float, sequence or None
        The penalty's strength on the weights of both layers, between standardized inputs and a
        standardized target. None searches, or with ``early_stopping`` means 0.
    units : int, sequence or None
        The number of hidden units. None searches from 1 to 128; 0 is the linear model.
    penalty : "ridge", or ``tk.penalties.WeightElimination(q)``
    activation : {"sigmoid", "tanh"}
    early_stopping : bool, int or sequence
        True chooses the number of training steps. Numbers are the steps to choose among.
    input_noise : float, sequence or None
        The standard deviation of Gaussian noise added to the standardized inputs in training.
        None searches.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto" or "loo"; a number of folds; or a hold-out share. "auto" is 5 folds, or a 20%
        hold-out on a large table.
    rule : {"min", "1se"}
        The least risk, or the simplest fit within one standard error of it.
    random_state : int
        Seeds the folds, the starting weights and the noise.
"""

_COSTS = """\
    costs : dict, optional
        The cost of missing each class, by label; 1 for the others. ``predict`` minimizes its mean.
"""

_ATTRIBUTES = """
    Attributes
    ----------
    alpha_, units_ : float, int
        The choice; also ``steps_`` and ``input_noise_`` where those are in use.
    risk_ : float
        The estimated risk at the choice.
    curve_ : Curve
        Every candidate that was scored, simplest first.
    hidden_coef_, hidden_intercept_ : ndarray of shape (units, inputs) and (units,)
        The hidden layer, in the units of X. A category is an input per level.
    output_coef_, intercept_ : ndarray of shape ([classes,] units) and ([classes])
        The output layer. It has a row per class only for more than two.
    importance_ : ndarray of shape (inputs,)
        Each input's share of the standardized weight on all routes to the output.
    """


class NetworkEstimator(Estimator):
    family_type = Network

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        units: KnobValues = None,
        penalty: Any = "ridge",
        activation: str = "sigmoid",
        early_stopping: bool | KnobValues = False,
        input_noise: KnobValues = 0.0,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())


class NetworkRegressor(Regression, NetworkEstimator):
    __doc__ = "A one-layer network for numbers that chooses its size and penalty."
    __doc__ += _ARGUMENTS + _ATTRIBUTES


class NetworkClassifier(Classification, NetworkEstimator):
    __doc__ = "A one-layer network for classes that chooses its size and penalty."
    __doc__ += _ARGUMENTS + _COSTS + _ATTRIBUTES

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        units: KnobValues = None,
        penalty: Any = "ridge",
        activation: str = "sigmoid",
        early_stopping: bool | KnobValues = False,
        input_noise: KnobValues = 0.0,
        costs: Any = None,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
