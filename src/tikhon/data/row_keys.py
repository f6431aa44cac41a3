"""Telling equal rows by a 64-bit hash."""

from typing import Any

import numpy as np

from tikhon.numerics.threads import row_blocks
from tikhon.plain import IntArray, Matrix, is_sparse

# The odd number nearest to 2**64 over the golden ratio, which scatters neighbouring values.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


def row_keys(x: Matrix, first: int = 0) -> IntArray:
    """The sum of the cells' hashes, for columns numbered from ``first``. A zero adds nothing."""
    if is_sparse(x):
        sums = np.append(np.uint64(0), np.cumsum(_hashed(x.data, x.indices + first)))
        return np.diff(sums[x.indptr])
    columns = np.arange(first, first + x.shape[1])
    return np.concatenate([_hashed(x[rows], columns).sum(axis=1) for rows in row_blocks(*x.shape)])


def tied_keys(x: Matrix) -> IntArray | None:
    """Keys that only equal rows share, or None if all rows differ.

    In most tables the first columns already tell all rows apart, so no more are read.
    """
    if is_sparse(x):
        return whole if has_ties(whole := row_keys(x)) else None
    if not has_ties(x[:, 0]):
        return None
    rows, start = np.arange(len(x)), 0
    keys: IntArray = np.zeros(len(x), np.uint64)
    while len(rows) and start < x.shape[1]:
        stop = 4 * start + 4
        keys[rows] += row_keys(x[rows, start:stop], start)
        if not has_ties(keys[rows]):
            return None
        if (start := stop) < x.shape[1]:
            _, codes, sizes = np.unique(keys[rows], return_inverse=True, return_counts=True)
            rows = rows[sizes[codes] > 1]
    return keys


def has_ties(values: np.ndarray[Any, Any]) -> bool:
    ordered = np.sort(values)
    return bool(np.any(ordered[1:] == ordered[:-1]))


def _hashed(values: np.ndarray[Any, Any], columns: IntArray) -> IntArray:
    # Adding zero turns -0.0 into 0.0.
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    # The column comes in second: the raw bits of -2 are three times those of 2.
    for multiplier in (_SCATTER, (2 * columns + 1).astype(np.uint64) * _SCATTER):
        bits ^= bits >> np.uint64(32)
        bits *= multiplier
    return bits ^ (bits >> np.uint64(29))
