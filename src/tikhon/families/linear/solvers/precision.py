"""How exactly a penalized fit is solved."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from tikhon.errors import ConvergenceWarning
from tikhon.plain import FloatArray

_COLLINEAR, _DUPLICATE = 0.98, 1 - 1e-6  # Correlations of columns nearly, and quite, the same.
_MIN_SINGLE = 5e-5  # Below this fraction of alpha_max, single precision's error would show.


class Precision(NamedTuple):
    """A fit ends with a Newton step that gains less than ``outer``, and the search for a step
    with a sweep that gains less than ``inner``. Both are fractions of the objective."""

    dtype: Any
    outer: float
    inner: float

    def suits(self, alphas: FloatArray | float, alpha_max: float, objective: float) -> Any:
        """Whether single precision has the range, and the penalty hides what it loses."""
        return (alphas > _MIN_SINGLE * alpha_max) & (1e-15 < objective < 1e15)


# For scoring candidates on large data, where far more than this is lost in the risk's noise.
QUICK = Precision(np.float32, 1e-5, 2e-7)
DOUBLE = Precision(np.float64, 1e-7, 1e-8)  # The same, where single precision does not suit.
TIGHT = Precision(np.float64, 1e-9, 1e-14)  # For scoring candidates on small or collinear data.
FINAL = Precision(np.float64, 1e-11, 1e-18)  # For the chosen model.


def collinear(correlations: FloatArray) -> bool:
    """Whether a sweep may gain little far from the answer, which calls for a tight tolerance."""
    sizes = np.abs(correlations)
    return bool(((sizes > _COLLINEAR) & (sizes < _DUPLICATE)).any())


def unconverged() -> None:
    warnings.warn(
        "A linear fit stopped at its limit of steps, so its coefficients are not exact. The "
        "columns may be nearly collinear: try a larger alpha, or fewer columns in keep.",
        ConvergenceWarning,
        stacklevel=2,
    )
