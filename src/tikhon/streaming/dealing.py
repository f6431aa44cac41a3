"""The moments of each fold's rows, by one pass over each column while it is in the cache."""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import inner, jit, lean
from tikhon.plain import FloatArray, IntArray

VALUE, MISSING = -2, -1
"""What may be taken of a column, other than the indicator of a level's code."""

# So many rows of a few columns stay in the fastest cache.
_TILE_ROWS = 512
# With fewer columns, BLAS is slower than a plain loop.
_WIDE = 64


class Runs(NamedTuple):
    """``rows`` in order of their folds, and the ``roots`` of their weights.

    Run k is ``starts[k]:starts[k + 1]`` of those. It has a total weight, and a heaviest row.
    """

    rows: IntArray
    roots: FloatArray
    starts: IntArray
    totals: FloatArray
    heaviest: IntArray

    @classmethod
    def of(cls, rows: slice, folds: IntArray, weights: FloatArray) -> "Runs":
        order, sizes = np.argsort(folds[rows], kind="stable"), np.bincount(folds[rows])
        starts, weights = np.append(0, sizes[sizes > 0].cumsum()), weights[rows][order]
        heaviest = np.array([run.argmax() for run in np.split(weights, starts[1:-1])])
        totals = np.add.reduceat(weights, starts[:-1])
        # Numba checks each signed index for being negative.
        return cls((order + rows.start).astype(np.uintp), weights**0.5, starts, totals, heaviest)


@lean
def deal(
    columns: FloatArray,
    fills: FloatArray,
    wanted: IntArray,
    runs: Runs,
    dealt: FloatArray,
    means: FloatArray,
) -> None:
    """Fill ``dealt`` so that each run's products are its moments about its ``means``.

    For each row of those two, ``wanted`` has a column's position and what to take of it.
    """
    for c in range(len(wanted)):
        column, fill, taken = columns[wanted[c, 0]], fills[wanted[c, 0]], wanted[c, 1]
        for k in range(len(runs.totals)):
            run = slice(runs.starts[k], runs.starts[k + 1])
            rows, roots, out = runs.rows[run], runs.roots[run], dealt[c, run]
            for i in range(len(rows)):
                out[i] = column[rows[i]]
            for i in range(len(rows)):
                missing = out[i] != out[i]
                if taken == VALUE:
                    out[i] = fill if missing else out[i]
                else:
                    out[i] = missing if taken == MISSING else out[i] == taken
            means[c, k] = _centre(out, roots, runs.totals[k], out[runs.heaviest[k]])


@inner
def _centre(cells: FloatArray, roots: FloatArray, total: float, origin: float) -> float:
    """Going by way of one of the cells leaves a constant column exactly zero."""
    shift = 0.0
    for i in range(len(cells)):
        cells[i] -= origin
        shift += roots[i] * roots[i] * cells[i]
    shift /= total
    for i in range(len(cells)):
        cells[i] = (cells[i] - shift) * roots[i]
    return origin + shift


def products(dealt: FloatArray, starts: IntArray) -> FloatArray:
    """Each run's ``block @ block.T``."""
    if len(dealt) < _WIDE:
        return _narrow_products(dealt, starts)
    cross = np.empty((len(starts) - 1, len(dealt), len(dealt)))
    for block, own in zip(np.split(dealt, starts[1:-1], axis=1), cross, strict=True):
        np.matmul(block, block.T, out=own)
    return cross


@jit
def _narrow_products(dealt: FloatArray, starts: IntArray) -> FloatArray:
    width = len(dealt)
    cross = np.zeros((len(starts) - 1, width, width))
    for k in range(len(cross)):
        for start in range(starts[k], starts[k + 1], _TILE_ROWS):
            end = min(start + _TILE_ROWS, starts[k + 1])
            for i in range(0, width, 4):
                for j in range(0, min(i + 4, width), 3):
                    _add_tile(dealt, start, end, i, j, cross[k])
        for i in range(width):
            for j in range(i):
                cross[k, j, i] = cross[k, i, j]
    return cross


@inner
def _add_tile(dealt: FloatArray, start: int, end: int, i: int, j: int, cross: FloatArray) -> None:
    """Four columns from i against three from j, which just fill AVX2's sixteen registers."""
    last, rows = len(dealt) - 1, slice(start, end)
    a, b = dealt[i, rows], dealt[min(i + 1, last), rows]
    c, d = dealt[min(i + 2, last), rows], dealt[min(i + 3, last), rows]
    p, q, r = dealt[j, rows], dealt[min(j + 1, last), rows], dealt[min(j + 2, last), rows]
    ap = aq = ar = bp = bq = br = cp = cq = cr = dp = dq = dr = 0.0
    for n in range(len(a)):
        ap, aq, ar = ap + a[n] * p[n], aq + a[n] * q[n], ar + a[n] * r[n]
        bp, bq, br = bp + b[n] * p[n], bq + b[n] * q[n], br + b[n] * r[n]
        cp, cq, cr = cp + c[n] * p[n], cq + c[n] * q[n], cr + c[n] * r[n]
        dp, dq, dr = dp + d[n] * p[n], dq + d[n] * q[n], dr + d[n] * r[n]
    sums = (ap, aq, ar), (bp, bq, br), (cp, cq, cr), (dp, dq, dr)
    for down in range(min(4, len(dealt) - i)):
        for across in range(min(3, len(dealt) - j)):
            cross[i + down, j + across] += sums[down][across]
