"""Projection pursuit."""

from typing import Any

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Regression
from tikhon.families.pursuit.family import ProjectionPursuit


class ProjectionPursuitRegressor(Regression):
    """A sum of smooth functions of learned projections, which chooses how many it needs.

    Parameters
    ----------
    terms : int, sequence or None
        The number of projections, up to 20. None adds them until two in a row gain nothing.
        Each function's smoothness is learned with it.
    risk : str, int, float, object of ``tk.risk``, splitter or (train, test) pairs
        "auto" or "loo"; a number of folds; or a hold-out share. "auto" is 5 folds, or a 20%
        hold-out on a large table.
    rule : {"min", "1se"}
        The least risk, or the fewest terms within one standard error of it.
    random_state : int
        Seeds the folds, and some of the directions from which a new term may start.

    Attributes
    ----------
    terms_ : int
        The choice. A term that gains nothing is left out, so the model may have fewer.
    risk_ : float
        The estimated mean squared error at the choice.
    curve_ : Curve
        Every candidate that was scored, simplest first.
    directions_ : ndarray of shape (terms, inputs)
        In the units of X, and scaled so that each projection has variance 1. Signs are arbitrary.
    term_sizes_ : ndarray of shape (terms,)
        Each term's standard deviation over the training rows, largest first.
    intercept_ : float
    """

    family_type = ProjectionPursuit

    def __init__(
        self,
        terms: KnobValues = None,
        *,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())
