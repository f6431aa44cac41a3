"""Whether a column has anything to say about the target, before any model is fitted."""

import numpy as np

from tikhon.plain import BoolArray, FloatArray

# A correlation is no accident if it is so many standard errors from zero.
_SIGNIFICANT = 3
_MOST_ROWS = 20_000
_ROWS_PER_COLUMN, _MOST_COLUMNS = 10, 100


def follows(y: FloatArray, x: FloatArray) -> BoolArray:
    """Which columns are correlated with y beyond chance."""
    rows = slice(None, None, len(y) // _MOST_ROWS + 1)
    y, x = y[rows] - y[rows].mean(), _centred(x[rows])
    spread = np.linalg.norm(x, axis=0) * np.linalg.norm(y)
    return np.abs(y @ x) * np.sqrt(len(y)) > _SIGNIFICANT * spread


def carries_signal(x: FloatArray, column: int, y: FloatArray) -> bool:
    """Whether y, or what the other columns leave of it, trends or drifts along a column.

    A drift is told by the likeness of neighbours, so it may have any shape.
    """
    order = np.argsort(x[:, column])[:: len(x) // _MOST_ROWS + 1]
    y = _centred(y[order].reshape(len(order), -1))
    left = unexplained(x[order, : _MOST_COLUMNS + 1], column, y)
    for target in np.hstack([y, left]).T:
        # Ranks keep one gross row from hiding the rest.
        ranks = np.searchsorted(np.sort(target), target) * 1.0
        if follows(ranks[1:], np.column_stack([np.arange(1, len(ranks)), ranks[:-1]])).any():
            return True
    return False


def unexplained(x: FloatArray, column: int, y: FloatArray) -> FloatArray:
    """What a linear fit to the first of the other columns leaves of y, apart from a constant."""
    most = min(len(x) // _ROWS_PER_COLUMN, _MOST_COLUMNS)
    others = _centred(np.delete(x[:, : most + 1], min(column, most, x.shape[1] - 1), axis=1))
    return y - others @ np.linalg.lstsq(others, y)[0]


def _centred(x: FloatArray) -> FloatArray:
    """A missing cell becomes the mean."""
    known = np.isfinite(x)
    means = np.where(known, x, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return np.where(known, x - means, 0)
