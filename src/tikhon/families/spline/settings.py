"""The smoothing spline's arguments."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from tikhon.contracts import Family, KnobValues
from tikhon.data.signs import read_sign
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
    monotone: int | None = None

    @property
    def sign(self) -> int:
        return read_sign(self.monotone, "monotone")

    def penalty_scale(self, rows: int, unit: float) -> float:
        """The penalty at ``alpha = 1``, on a sum of squares and with x measured in ``unit``."""
        power = 2 * int(self.order) - 1
        if abs(np.log10(unit)) * power > 200:
            raise InputError(f"x spans {unit:g}, which puts alpha out of range. Change its units.")
        return rows / unit**power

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
        if self.sign and period is not None:
            raise InputError("A curve that repeats can't be monotone. Drop period or monotone.")
        if self.sign and (self.order != 2 or self.adaptive or self.dof is not None):
            raise InputError(
                "A monotone spline is cubic, with one smoothness that alpha sets. Leave out order, "
                "adaptive and dof, or monotone."
            )
