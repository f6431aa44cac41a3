"""How the errors of a forecast grow with its lead, its level and the length of its past.

A backtest holds only a few independent errors at long leads, so no one law is picked. Each of a
grid is weighed by its likelihood on as many errors as the backtest is worth.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tikhon.inference.quantiles import design_effect
from tikhon.plain import FloatArray, IntArray, Plain

# A squared error is 1 + growth * lead**power, with the lead in horizons: the powers are those of
# a deviation that passes, a random walk, a wrong slope, and a slope that wanders.
_GROWTHS, _POWERS = np.append(0, np.geomspace(0.003, 3000, 13)), np.array([0.5, 1, 2, 3])
_LEADS = np.append(0, np.geomspace(1e-3, 1e3, 61))
_BANDS = 4.0 ** np.arange(-3, 2)
_LEVEL_POWERS = np.linspace(0, 1, 5)
# A fit to the whole of a wandering series errs the more, the longer that series is.
_LENGTH_POWERS = (0, 0.5, 1)
# Errors shrink with the level down to this share of the usual one.
_LEAST_LEVEL = 0.05
_MOST_ERRORS = 3000


@dataclass(frozen=True, eq=False)
class Widening(Plain):
    """The root mean square ``errors`` at the ``leads``, for a forecast of the size ``unit``.

    The last rows made a ``jump``, which may last or not. It is a multiple of the first error.
    """

    leads: FloatArray
    errors: FloatArray
    unit: float
    level_power: float
    jump: float = 0.0

    def at(self, leads: FloatArray, means: FloatArray) -> FloatArray:
        """As a multiple of the error at no lead and the usual level."""
        growth = np.interp(leads, self.leads, self.errors) / self.errors[0]
        return np.hypot(growth * self.by_level(means), self.jump)

    def by_level(self, means: FloatArray) -> FloatArray:
        return _levels(means, self.unit) ** self.level_power

    def drift_worth(self, horizon: float, stretches: int) -> float:
        """Satterthwaite's count: each stretch of time shows the drift about once and a half, and
        the noise is well known."""
        share = 1 - (self.errors[0] / np.interp(horizon, self.leads, self.errors)) ** 2
        return float(1.5 * stretches / max(share, 1e-6) ** 2)


class Misses(NamedTuple):
    """Forecasts' ``errors`` and ``means``. ``ages`` and ``leads`` are in horizons, and ``lengths``
    are those of the training ranges, as shares of the whole."""

    errors: FloatArray
    means: FloatArray
    ages: FloatArray
    leads: FloatArray
    lengths: FloatArray


def learn_widening(
    all_misses: Misses, horizon: float, most_power: float
) -> tuple[Widening, FloatArray]:
    """The law, and what it says of each miss. Errors grow as at most ``most_power`` of the mean."""
    misses = Misses(*(one[:: len(one) // _MOST_ERRORS + 1] for one in all_misses))
    sizes, counts = np.abs(misses.errors), _independence(misses)
    sizes = np.maximum(sizes, 1e-6 * sizes.mean() + 1e-150)
    unit, laws = float(np.abs(misses.means).mean()) or 1.0, _laws(misses.leads)
    powers = np.array(list(product(most_power * _LEVEL_POWERS, _LENGTH_POWERS)))
    factors = np.exp(powers @ np.log([_levels(misses.means, unit), misses.lengths]))
    # Laplace's likelihood, with the scale profiled out, is little swayed by one wild error.
    scales = np.einsum("li,pi->lp", counts * sizes / laws, 1 / factors) / counts.sum()
    misfit = counts.sum() * np.log(scales)
    misfit += np.add.outer(np.log(laws) @ counts, np.log(factors) @ counts)
    weights = np.exp(misfit.min() - misfit)
    level_power, length_power = (weights.sum(axis=0) @ powers / weights.sum()).tolist()
    mixed = np.sqrt(np.sum(weights * scales**2, axis=1) @ _laws(_LEADS) ** 2)
    shape = Widening(_LEADS * horizon, mixed / mixed[0], unit, level_power)
    stretch = shape.at(all_misses.leads * horizon, all_misses.means)
    stretch *= all_misses.lengths**length_power
    scale = max(np.sqrt(np.mean((all_misses.errors / stretch) ** 2)), 1e-150)
    return replace(shape, errors=shape.errors * scale), stretch


def _independence(misses: Misses) -> FloatArray:
    """What each error is worth. Those at a short lead are alike for only a short time."""
    errors, ages = misses.errors, misses.ages
    bands, counts = np.searchsorted(_BANDS[:-1], misses.leads), np.ones(len(errors))
    for band in np.unique(bands):
        own = bands == band
        counts[own] = worth(errors[own], (ages[own] / _BANDS[band]).astype(np.intp)) / own.sum()
    return counts


def worth(errors: FloatArray, blocks: IntArray) -> float:
    """How many independent errors would say as much of their size as these.

    A few blocks' sizes can agree by luck. But the errors themselves should centre on zero, so any
    block shows how alike they are, and for normal errors the sizes' correlation is its square.
    """
    counts, squares = np.bincount(blocks), float(np.sum(errors**2))
    others = float(counts @ counts) / len(errors) - 1
    alike = np.sum(np.bincount(blocks, errors) ** 2) / squares - 1 if squares and others else 0.0
    by_signs = 1 + max(alike, 0) ** 2 / (others or 1)
    return len(errors) / max(float(by_signs), design_effect(np.abs(errors), blocks))


def _laws(leads: FloatArray) -> FloatArray:
    # No backtest can show that a drift will pass, or that a slope is right. So past the horizon
    # each law is at least between those of a random walk and of a wrong slope.
    shapes = np.where(
        leads > 1, leads ** np.maximum(_POWERS, 1.5)[:, None], leads ** _POWERS[:, None]
    )
    growths = _GROWTHS[:, None, None] * shapes
    return np.sqrt(1 + growths).reshape(-1, len(leads))


def _levels(means: FloatArray, unit: float) -> FloatArray:
    return np.maximum(means / unit, _LEAST_LEVEL)
