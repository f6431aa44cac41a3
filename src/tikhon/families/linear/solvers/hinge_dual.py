"""Coordinate ascent on a support vector machine's dual, one row's multiplier at a time.

An unpenalized weight is penalized about its last value, which is renewed after each pass.
"""

import numpy as np

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray, IntArray

CsrParts = tuple[IntArray, IntArray, FloatArray]
"""Where each row starts, its columns (none if the rows are dense), and the values."""


@jit
def ascend(
    x: CsrParts,
    pulls: FloatArray,
    reach: FloatArray,
    free: IntArray,
    rows: IntArray,
    machine: tuple[FloatArray, FloatArray, FloatArray],
    passes: int,
) -> None:
    """Go through some rows in place, in random orders.

    ``pulls`` are the rows' shares times their signs, and ``reach`` the weights' inverse
    penalties. ``machine`` has the weights, the multipliers, and the free weights' centres.
    """
    starts, columns, values = x
    b, multipliers, centres = machine
    bends, state = np.zeros(len(pulls)), len(rows)
    for _ in range(passes):
        for turn in range(len(rows)):
            state = (state * 48271 + 1) % 2147483647
            other = turn + state % (len(rows) - turn)
            i, rows[other] = rows[other], rows[turn]
            rows[turn] = i
            row, where = values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
            link = 0.0
            if len(columns):
                for k in range(len(row)):
                    link += row[k] * b[where[k]]
            else:
                for k in range(len(row)):
                    link += row[k] * b[k]
            shortfall = 1 - np.sign(pulls[i]) * link
            if multipliers[i] == (shortfall > 0):
                continue
            if not bends[i]:
                for k in range(len(row)):
                    bends[i] += row[k] ** 2 * reach[np.intp(where[k]) if len(columns) else k]
            new = min(max(multipliers[i] + shortfall / (bends[i] * abs(pulls[i])), 0.0), 1.0)
            by, multipliers[i] = (new - multipliers[i]) * pulls[i], new
            if len(columns):
                for k in range(len(row)):
                    b[where[k]] += by * row[k] * reach[where[k]]
            else:
                for k in range(len(row)):
                    b[k] += by * row[k] * reach[k]
        for k, j in enumerate(free):
            b[j], centres[k] = 2 * b[j] - centres[k], b[j]
