"""How exactly a penalized fit is solved."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from tikhon.errors import ConvergenceWarning
from tikhon.plain import FloatArray


class Precision(NamedTuple):
    """A fit ends with a Newton step that gains less than ``outer``, and the search for a step
    with a sweep that gains less than ``inner``. Both are shares of the objective."""

    dtype: Any
    outer: float
    inner: float

    def suits(self, alphas: Any, alpha_max: float, objective: float) -> Any:
        """Whether single precision has the range, and the penalty hides what it loses."""
        return (alphas > 5e-5 * alpha_max) & (1e-15 < objective < 1e15)


QUICK = Precision(np.float32, 1e-5, 2e-7)
"""For scoring candidates on large data, where far more than this is lost in the risk's noise."""
DOUBLE = Precision(np.float64, 1e-7, 1e-8)
"""The same, where single precision does not suit."""
TIGHT = Precision(np.float64, 1e-9, 1e-14)
"""For scoring candidates on small or collinear data."""
FINAL = Precision(np.float64, 1e-11, 1e-18)
"""For the chosen model."""


def collinear(correlations: FloatArray) -> bool:
    """Whether some columns are so alike, without being the same, that a sweep gains little even
    far from the answer. Only a tight tolerance is then safe."""
    sizes = np.abs(correlations)
    return bool(((sizes > 0.98) & (sizes < 1 - 1e-6)).any())


def unconverged() -> None:
    warnings.warn(
        "A linear fit stopped at its limit of steps, so its coefficients are not exact. The "
        "columns may be nearly collinear: try a larger alpha, or fewer columns in keep.",
        ConvergenceWarning,
        stacklevel=2,
    )
