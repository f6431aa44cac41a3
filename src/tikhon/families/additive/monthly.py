"""A cycle in the day of the month, as paydays and month ends make.

Few tables have one, so a date gets it only where a fit's residuals show it.
"""

from collections.abc import Sequence

import numpy as np

from tikhon.bases.bsplines import Splines
from tikhon.data.calendar import EVERY_CYCLE
from tikhon.families.additive.residuals import Residuals
from tikhon.families.additive.terms import Season, Term
from tikhon.plain import FloatArray

_CYCLE = EVERY_CYCLE["monthly"]
_CHANCE = 1e-3
# The usual day of the month must be seen so often, or the trend could as well have made it.
_LEAST_TURNS = 2.5


def monthly_cycles(terms: Sequence[Term], residuals: Residuals) -> list[Season]:
    """For the dates that have other cycles among the ``terms``."""
    sample, found = residuals.sample, []
    errors, roots = residuals.errors[residuals.output], residuals.roots[residuals.output]
    for j in sorted({term.columns[0] for term in terms if isinstance(term, Season)}):
        zone = sample.layout.zone(j)
        days, which = np.unique(np.floor(zone.local(sample.x[:, j])), return_inverse=True)
        daily = np.bincount(which, errors * roots) / np.sqrt(np.bincount(which, roots**2))
        if _differ_by_day(days, daily):
            splines = Splines(np.arange(_CYCLE.units + 1.0), True)
            name = f"{sample.layout.names[j]} monthly cycle"
            found.append(Season(name, (j,), splines, "monthly", zone))
    return found


def _differ_by_day(days: FloatArray, errors: FloatArray) -> bool:
    """The analysis of variance of each day's error, less what persists of the one before."""
    from scipy.special import fdtri

    cells, which = np.unique(_CYCLE.phase(days[1:]), return_inverse=True)
    if len(cells) < 2 or len(which) < _LEAST_TURNS * len(cells) or not errors.any():
        return False
    errors = errors / np.abs(errors).max()
    fresh = errors[1:] - errors[:-1] * (errors[1:] @ errors[:-1] / (errors @ errors))
    means = (np.bincount(which, fresh) / np.bincount(which))[which]
    between, within = np.var(means), np.var(fresh - means)
    counts = len(cells) - 1, len(which) - len(cells)
    return bool(between * counts[1] > fdtri(*counts, 1 - _CHANCE) * within * counts[0])
