"""What one Newton step misses when a row is left out of a level that has few events.

The step takes the level's other rows for a spring. But they can pull only so hard: if none of them
is an event, nothing except the penalty stops the level's fall. Their pull is taken as an
exponential with the right slope and limit, which for Poisson counts is exact.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import wrightomega

from tikhon.families.linear.solvers.newton import Datafit
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, Matrix, is_sparse

# So far along a logarithmic link, a pull has reached its limit or is as good as boundless.
_FAR = 40.0
# A row that takes less than this share of the others' limit leaves their pull all but straight.
_STRAIGHT = 0.01


class Indicators(NamedTuple):
    """A design's columns of two values. ``members`` has ones at the rarer value, and is empty in
    the other columns. ``gaps`` are the differences of the two values."""

    members: sparse.csc_array
    gaps: FloatArray

    @classmethod
    def of(cls, z: Matrix) -> "Indicators":
        gaps = np.ones(z.shape[1])
        if is_sparse(z):
            rows, columns, values = sparse.find(z)
            gaps[columns] = values
            kept = ~np.isin(columns, columns[values != gaps[columns]])
            rows, columns = rows[kept], columns[kept]
        else:
            low, high, paired = z.min(axis=0), z.max(axis=0), np.arange(z.shape[1])
            for block in row_blocks(*z.shape):
                values = z[block, paired]
                paired = paired[((values == low[paired]) | (values == high[paired])).all(axis=0)]
            paired = paired[low[paired] < high[paired]]
            gaps[paired] = (high - low)[paired]
            above = (z == high)[:, paired] if len(paired) else np.zeros((1, 0), bool)
            rows, places = np.nonzero(above == (above.mean(axis=0) <= 0.5))
            columns = paired[places]
        return cls(sparse.csc_array((np.ones(len(rows)), (rows, columns)), z.shape), gaps)


def further_moves(
    datafit: Datafit, link: FloatArray, shares: FloatArray, levels: Indicators, ridges: FloatArray
) -> FloatArray:
    """What to add to the links, shaped (rows, outputs), after a Newton step."""
    outputs, moves = link.shape[1], np.empty_like(link)
    # One class falls against the others more cheaply if they all rise a little.
    ridges = ridges / levels.gaps**2 * (1 - 1 / outputs or 1)
    for k in range(outputs):
        shifts = np.outer([0, -_FAR, _FAR], np.arange(outputs) == k)[:, :, None]
        local = datafit.derivatives(link.T + shifts, shares[None])
        hessian = local.hessian[0, k] - (local.coupling[0, k] ** 2 if outputs > 1 else 0)
        moves[:, k] = _further(local.gradient[:, k], hessian, levels.members, ridges)
    # The rise of the other classes is the same move as the fall of the row's own.
    return np.minimum(moves, 0) if outputs > 1 else moves


def _further(
    gradients: FloatArray, hessian: FloatArray, members: Matrix, ridges: FloatArray
) -> FloatArray:
    gradient, below, above = gradients
    boundless = np.abs(gradient).max() / _STRAIGHT
    own = np.column_stack([*np.minimum([gradient - below, above - gradient], boundless), hessian])
    totals = members.T @ own
    # One row may be boundless: the lone event itself.
    few = np.flatnonzero((totals[:, :2].min(axis=1) < 2 * boundless) & (ridges > 0))
    rows, places = members[:, few].nonzero()
    (down, up, slope), ridge = (totals[few[places]] - own[rows]).T, ridges[few[places]]
    pull, limit = np.abs(gradient[rows]), np.where(gradient[rows] < 0, down, up)
    bent = (pull > _STRAIGHT * limit) & (limit > 0) & (limit < boundless) & (slope > 0)
    rows, pull, limit, slope, ridge = (one[bent] for one in (rows, pull, limit, slope, ridge))
    # The fall solves limit * (1 - exp(-fall * slope / limit)) + ridge * fall = pull.
    share, excess = ridge / slope, pull / limit - 1
    fall = (excess / share + wrightomega(-excess / share - np.log(share))) * limit / slope
    # Nested categories offer one way to fall, not several.
    further = np.zeros(len(gradient))
    np.maximum.at(further, rows, fall - pull / (slope + ridge))
    return np.sign(gradient) * further
