"""Penalized linear models."""

from typing import Any

from tikhon.contracts import KnobValues
from tikhon.estimators.base import Regression
from tikhon.families.linear import Linear


class LinearRegressor(Regression):
    """A linear model that chooses its own penalty strength."""

    family_type = Linear

    def __init__(
        self,
        alpha: KnobValues = None,
        *,
        penalty: Any = "ridge",
        basis: Any = None,
        loss: str = "squared",
        penalty_factor: Any = None,
        keep: Any = None,
        standardize: bool = True,
        risk: Any = "auto",
        rule: str = "min",
        random_state: Any = 0,
    ) -> None:
        self.alpha = alpha
        self.penalty = penalty
        self.basis = basis
        self.loss = loss
        self.penalty_factor = penalty_factor
        self.keep = keep
        self.standardize = standardize
        self.risk = risk
        self.rule = rule
        self.random_state = random_state
