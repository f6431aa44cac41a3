"""The smoothing spline in one column."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from tikhon.contracts import Family, KnobValues, Path
from tikhon.data.sample import Sample
from tikhon.errors import InputError

MAX_ORDER = 5


@dataclass(frozen=True, eq=False)
class Spline(Family):
    name: ClassVar[str] = "spline"
    one_column: ClassVar[bool] = True

    alpha: KnobValues = None
    dof: KnobValues = None
    order: int = 2
    period: float | None = None
    adaptive: bool = False

    def path(self, sample: Sample) -> Path:
        # Loading a model file imports this module, and should not wait for Numba.
        from tikhon.families.shared.missing import MissingPath, is_one_column_with_gaps
        from tikhon.families.spline.adaptive import AdaptiveSplinePath
        from tikhon.families.spline.path import SplinePath

        self._check()
        if is_one_column_with_gaps(sample):
            return MissingPath(self, sample)
        return (AdaptiveSplinePath if self.adaptive else SplinePath)(self, sample)

    def _check(self) -> None:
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
