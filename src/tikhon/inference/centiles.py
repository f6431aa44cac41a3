"""Intervals from a model of quantiles, which needs no calibration: two of its levels are one."""

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import FloatArray


def between_levels(levels: tuple[float, ...], predictions: FloatArray, level: float) -> FloatArray:
    """The two columns that leave ``(1 - level) / 2`` of new rows on each side."""
    ends = (1 - level) / 2, (1 + level) / 2
    low, high = (_position(levels, end) for end in ends)
    if low is not None and high is not None:
        return predictions.T[[low, high]]
    paired = [one for one in levels if one < 0.5 and _position(levels, 1 - one) is not None]
    other = f", or ask for the level {1 - 2 * paired[0]:g}" if paired else ""
    raise InputError(
        f"An interval of level {level:g} lies between the quantiles {ends[0]:g} and {ends[1]:g}, "
        f"and this model has {', '.join(f'{one:g}' for one in levels)}. Fit it with "
        f"loss=tk.losses.Quantile([{ends[0]:g}, {ends[1]:g}]) or --quantiles "
        f"{ends[0]:g},{ends[1]:g}{other}."
    )


def _position(levels: tuple[float, ...], wanted: float) -> int | None:
    return next((k for k, one in enumerate(levels) if np.isclose(one, wanted, 0, 1e-9)), None)
