"""Reading a calibration curve backwards, from an observed y to its x.

The interval spans every x whose prediction interval holds y. So it holds the true x at least as
often as that x's prediction interval holds y.

References
----------
Osborne (1991), Statistical calibration: a review, International Statistical Review 59.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tikhon.data import targets
from tikhon.data.table import Table
from tikhon.errors import InputError, warn_of_data
from tikhon.inference.predictor import Predictor
from tikhon.plain import FloatArray

_GRID, _HALVINGS = 512, 44

Curve = Callable[[FloatArray], FloatArray]


def invert(fitted: Predictor, y: Any, level: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each y's x within the training range, and the ends of its interval."""
    sign, encoder = _sign(fitted), fitted.encoder
    y = np.atleast_1d(y)
    y = sign * targets.numbers("y", y, len(y))

    def table(x: FloatArray) -> Table:
        values = np.zeros((len(x), encoder.width))
        values[:, encoder.used[0]] = x
        return Table(values)

    def mean(x: FloatArray) -> FloatArray:
        return sign * fitted.predictions(fitted.link(table(x)))

    def ends(x: FloatArray) -> FloatArray:
        return sign * np.array(fitted.interval(table(x), level))[::sign]

    grid = np.linspace(fitted.support.lowest[0], fitted.support.highest[0], _GRID + 1)
    if (values := mean(grid)).ndim > 1:
        raise InputError("inverse needs one curve, and this model predicts several. Fit just one.")
    reached = (values[0] <= y) & (y <= values[-1])
    first, last = _first(mean, grid, y), _first(lambda x: -mean(x), grid[::-1], -y)
    x = np.where(reached, (first + last) / 2, np.nan)
    lower = _first(lambda x: ends(x)[1], grid, y)
    upper = _first(lambda x: -ends(x)[0], grid[::-1], -y)
    lower, upper = np.fmin(np.minimum(lower, upper), x), np.fmax(np.maximum(lower, upper), x)
    if not reached.all():
        low, high = np.sort(sign * values[[0, -1]])
        warn_of_data(
            [
                f"Over the training rows the curve runs from {low:.4g} to {high:.4g}, so x is NaN "
                f"for the {np.sum(~reached):,} of {len(y):,} values of y beyond that."
            ]
        )
    return x, np.where(lower > grid[0], lower, -np.inf), np.where(upper < grid[-1], upper, np.inf)


def _sign(fitted: Predictor) -> int:
    if (columns := len(fitted.encoder.used)) > 1:
        raise InputError(f"inverse needs a fit to one column, and this one has {columns}.")
    if not (sign := fitted.model.monotone().get(0)):
        raise InputError(
            "inverse needs a monotone fit, as any other can reach one y at several x. Fit with "
            'monotone=1 or -1, or for an additive model with monotone={"column": 1}.'
        )
    if fitted.needs_offset:
        raise InputError("inverse can't tell x from y where y also depends on an offset.")
    return sign


def _first(curve: Curve, grid: FloatArray, y: FloatArray) -> FloatArray:
    """Where along the grid the curve first reaches each y; its last point if it never does."""
    after = np.searchsorted(np.maximum.accumulate(curve(grid)), y)
    short, far = grid[np.maximum(after - 1, 0)], grid[np.minimum(after, len(grid) - 1)]
    for _ in range(_HALVINGS if len(y) else 0):
        middle = (short + far) / 2
        reaches = curve(middle) >= y
        short, far = np.where(reaches, short, middle), np.where(reaches, middle, far)
    return far
