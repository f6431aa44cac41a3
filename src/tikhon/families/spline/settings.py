"""The smoothing spline's arguments."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from tikhon.contracts import Family, KnobValues
from tikhon.errors import InputError

MAX_ORDER = 5


@dataclass(frozen=True, eq=False)
class SplineSettings(Family):
    name: ClassVar[str] = "spline"
    one_column: ClassVar[bool] = True

    alpha: KnobValues = None
    dof: KnobValues = None
    order: int = 2
    period: float | None = None
    adaptive: bool = False

    def check(self) -> None:
        if not (isinstance(self.order, Integral) and 1 <= self.order <= MAX_ORDER):
            raise InputError(
                f"order counts the derivative that is penalized, from 1 to {MAX_ORDER}, and can't "
                f"be {self.order!r}. Use order=2 for a cubic spline."
            )
        period = self.period
        if period is not None and not (isinstance(period, Real) and 0 < period < np.inf):
            raise InputError(
                f"period is a positive number in the units of x (days, for dates), not {period!r}."
            )
        if self.alpha is not None and self.dof is not None:
            raise InputError("alpha and dof both set the smoothness. Give one of them, or neither.")
