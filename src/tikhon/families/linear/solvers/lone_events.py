"""What one Newton step misses when a row is left out of a level that has few events.

The step takes the level's other rows for a spring. But they can pull only so hard: if none of them
is an event, nothing except the penalty stops the level's fall. Their pull is taken as an
exponential with the right slope and limit, which for Poisson counts in one category is exact.
Any column that mostly has one value, such as a word's count, is like a level of its other rows.
"""

import numpy as np
from scipy import sparse
from scipy.special import wrightomega

from tikhon.families.linear.solvers.newton import Datafit
from tikhon.plain import FloatArray, Matrix, is_sparse

# So far along a logarithmic link, a pull has reached its limit or is as good as boundless.
_FAR = 40.0
# A row that takes less than this share of the others' limit leaves their pull all but straight.
_STRAIGHT = 0.01
_GLANCED_ROWS = 200


def departures(z: Matrix) -> sparse.csc_array:
    """How far the cells are from their column's usual value. A column with none is left empty."""
    if is_sparse(z):
        return sparse.csc_array(z)
    some = z[:: len(z) // _GLANCED_ROWS + 1]
    usual = np.quantile(some, 0.5, axis=0, method="lower")
    used = np.flatnonzero(np.mean(some == usual, axis=0) >= 0.5)
    rows, places = np.nonzero((z != usual)[:, used]) if len(used) else (used, used)
    cells = rows, used[places]
    return sparse.csc_array((z[cells] - usual[cells[1]], cells), z.shape)


def further_moves(
    datafit: Datafit, link: FloatArray, shares: FloatArray, levels: Matrix, ridges: FloatArray
) -> FloatArray:
    """What to add to the links, shaped (rows, outputs), after a Newton step.

    ``levels`` are the design's ``departures``, and ``ridges`` are in its units.
    """
    outputs, moves = link.shape[1], np.empty_like(link)
    # One class falls against the others more cheaply if they all rise a little.
    ridges = ridges * (1 - 1 / outputs or 1)
    for k in range(outputs):
        shifts = np.outer([0, -_FAR, _FAR], np.arange(outputs) == k)[:, :, None]
        local = datafit.derivatives(link.T + shifts, shares[None])
        hessian = local.hessian[0, k] - (local.coupling[0, k] ** 2 if outputs > 1 else 0)
        moves[:, k] = _further(local.gradient[:, k], hessian, levels, ridges)
    # The rise of the other classes is the same move as the fall of the row's own.
    return np.minimum(moves, 0) if outputs > 1 else moves


def _further(
    gradients: FloatArray, hessian: FloatArray, levels: Matrix, ridges: FloatArray
) -> FloatArray:
    """``gradients`` are at the fit, far below it and far above it."""
    gradient, below, above = gradients
    boundless = np.abs(gradient).max() / _STRAIGHT
    down, up = np.minimum([gradient - below, above - gradient], boundless)
    # Most columns have so many events that no row matters. One row may be boundless: a lone event.
    pattern = sparse.csc_array((np.ones(levels.nnz), levels.indices, levels.indptr), levels.shape)
    few = (pattern.T @ np.column_stack([down, up])).min(axis=1) < 2 * boundless
    cells = levels[:, (few := np.flatnonzero(few & (ridges > 0)))].tocoo()
    rows, places, sizes, positive = cells.row, cells.col, np.abs(cells.data), cells.data > 0

    def of_others(values: FloatArray) -> FloatArray:
        return np.bincount(places, values)[places] - values

    # The limits as the weight falls and as it rises.
    limits = (sizes * np.where(side, down[rows], up[rows]) for side in (positive, ~positive))
    limit = np.where((gradient[rows] < 0) == positive, *map(of_others, limits))
    pull, slope = sizes * np.abs(gradient[rows]), of_others(sizes**2 * hessian[rows])
    bent = (pull > _STRAIGHT * limit) & (limit > 0) & (slope > 0)
    parts = rows, sizes, pull, limit, slope, ridges[few[places]]
    rows, sizes, pull, limit, slope, ridge = (one[bent] for one in parts)
    # The fall solves limit * (1 - exp(-fall * slope / limit)) + ridge * fall = pull.
    share, excess = ridge / slope, pull / limit - 1
    fall = (excess / share + wrightomega(-excess / share - np.log(share))) * limit / slope
    # Nested categories offer one way to fall, not several.
    further = np.zeros(len(gradient))
    np.maximum.at(further, rows, sizes * (fall - pull / (slope + ridge)))
    return np.sign(gradient) * further
