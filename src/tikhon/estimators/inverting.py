"""What the estimators that can be monotone share."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from tikhon.estimators.base import Regression
from tikhon.inference.inverse import invert
from tikhon.plain import FloatArray


class Invertible(Regression):
    def inverse(self, y: Any, level: float = 0.95) -> tuple[FloatArray, FloatArray, FloatArray]:
        """``(x, lower, upper)`` for each new observation y, from a monotone fit of one column.

        The curve is read within the training range only, and dates are days since 1970.

        Returns
        -------
        x : ndarray
            Where the curve equals y: the middle of a flat stretch that does, and NaN, with a
            ``DataWarning``, for a y that it never reaches.
        lower, upper : ndarray
            They span every x whose prediction interval at ``level`` holds y. An end is infinite
            if the data can't rule out an x beyond the training range on that side.
        """
        check_is_fitted(self)
        return invert(self.fitted_, y, level)
