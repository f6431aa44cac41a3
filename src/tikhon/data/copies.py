"""Rows that are copies of others, as after pasting a table twice or oversampling it."""

import numpy as np

from tikhon.plain import FloatArray, IntArray, Matrix, is_sparse

# Fewer copies than this share of the rows can't flatter a fit by much.
_LEAST_SHARE = 0.02
# A table with fewer distinct rows is a design with replicates, and new rows will repeat them too.
_LEAST_DISTINCT, _LEAST_DISTINCT_SHARE = 30, 0.2
_MOST_DISAGREEMENT = 0.1
_FIRST_COLUMNS = 5


def copied_rows(x: Matrix, y: FloatArray) -> IntArray | None:
    """A code for each row that only its copies share, or None if rows agree merely by chance.

    Separate observations with the same predictors often differ in their target. Copies never do.
    """
    if is_sparse(x):
        return None
    rows = len(y)
    keys: IntArray = np.zeros(rows, np.uint64)
    # In most tables the first few columns already tell all rows apart.
    for columns in (x[:, :_FIRST_COLUMNS], x[:, _FIRST_COLUMNS:]):
        keys = _mixed_in(keys, columns)
        if (alike := rows - len(np.unique(keys))) < max(_LEAST_SHARE * rows, 2):
            return None
    keys = _mixed_in(keys, y.reshape(rows, -1))
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    # With a rare outcome, even separate observations mostly agree.
    shares = np.unique(y, return_counts=True, axis=0)[1] / rows
    allowed = _MOST_DISAGREEMENT * alike * (1 - shares @ shares)
    few = len(firsts) < max(_LEAST_DISTINCT, _LEAST_DISTINCT_SHARE * rows)
    if few or alike - (rows - len(firsts)) >= allowed:
        return None
    return np.argsort(np.argsort(firsts))[codes]


def _mixed_in(keys: IntArray, values: FloatArray) -> IntArray:
    """Each row's 64-bit hash, continued over more columns."""
    for column in values.T:
        # Adding zero turns -0.0 into 0.0.
        keys = keys ^ (column + 0.0).view(np.uint64)
        keys = (keys ^ keys >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys
