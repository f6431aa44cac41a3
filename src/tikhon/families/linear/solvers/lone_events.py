"""What one Newton step misses when a row is left out of a level that has few events.

The step takes the level's other rows for a spring. But they can pull only so hard: if none of them
is an event, nothing except the penalty stops the level's fall. Their pull is taken as an
exponential with the right slope and limit, which for Poisson counts is exact.
"""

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


def indicators(z: Matrix) -> sparse.csc_array:
    """The design, with all columns emptied but those of zeros and ones."""
    if is_sparse(z):
        cells = sparse.coo_array(z)
        others = np.unique(cells.col[(cells.data != 0) & (cells.data != 1)])
        kept = (cells.data == 1) & ~np.isin(cells.col, others)
        members, columns = cells.row[kept], cells.col[kept]
    else:
        binary = np.arange(z.shape[1])
        for rows in row_blocks(*z.shape):
            binary = binary[np.isin(z[rows, binary], (0, 1)).all(axis=0)]
        members, places = np.nonzero((z == 1)[:, binary]) if len(binary) else (binary, binary)
        columns = binary[places]
    return sparse.csc_array((np.ones(len(members)), (members, columns)), z.shape)


def further_fall(
    datafit: Datafit, link: FloatArray, shares: FloatArray, levels: Matrix, ridges: FloatArray
) -> FloatArray:
    """What to add to each row's link after a Newton step. ``levels`` are the ``indicators``."""
    local = datafit.derivatives(link + np.array([0, -_FAR, _FAR])[:, None, None], shares[None])
    gradient, below, above = local.gradient[:, 0]
    own = np.column_stack([gradient - below, above - gradient, local.hessian[0, 0]])
    totals = levels.T @ own
    few = _STRAIGHT * totals[:, :2].min(axis=1) < np.abs(gradient).max()
    few = np.flatnonzero(few & (ridges > 0))
    rows, places = levels[:, few].nonzero()
    (down, up, slope), ridge = (totals[few[places]] - own[rows]).T, ridges[few[places]]
    pull, limit = np.abs(gradient[rows]), np.where(gradient[rows] < 0, down, up)
    bent = (pull > _STRAIGHT * limit) & (limit > 0) & (slope > 0)
    rows, pull, limit, slope, ridge = (one[bent] for one in (rows, pull, limit, slope, ridge))
    # The fall solves limit * (1 - exp(-fall * slope / limit)) + ridge * fall = pull.
    share, excess = ridge / slope, pull / limit - 1
    fall = (excess / share + wrightomega(-excess / share - np.log(share))) * limit / slope
    # Nested categories offer one way to fall, not several.
    further = np.zeros(len(gradient))
    np.maximum.at(further, rows, fall - pull / (slope + ridge))
    return np.sign(gradient) * further
