"""Copies that were rounded afresh, as when an export is appended to the table that it came from."""

from dataclasses import replace

import numpy as np

from tikhon.data.row_keys import row_keys
from tikhon.data.sample import Sample
from tikhon.plain import BoolArray, FloatArray, is_sparse

_DECIMALS = 9
# A glance takes so many rows, of the target and the first columns.
_GLANCE_ROWS, _GLANCE_COLUMNS = 200, 3
# A precision counts if so many more rows have it than chance allows, at so many standard errors.
_LEAST_ROWS, _DEVIATIONS = 5, 3
# Rounded rows must meet finer ones this many times as often as those meet each other.
_FAR_MORE = 10


def rounded_alike(sample: Sample) -> Sample | None:
    """The sample at its coarser precision, if that makes rounded rows equal to finer ones."""
    if is_sparse(sample.x):
        return None
    y, some = sample.y.reshape(len(sample), -1), slice(None, None, len(sample) // _GLANCE_ROWS + 1)
    if not _coarser(np.hstack([y[some, :1], sample.x[some, :_GLANCE_COLUMNS]])).any():
        return None
    values = np.hstack([y, sample.x])
    coarser, coarse = _coarser(values[some]), values.copy()
    for j in np.flatnonzero(coarser.any(axis=0)):
        coarse[:, j] = _roundings(values[:, j], int(coarser[:, j].argmax()))
    if not _have_twins(coarse, (coarse == values).all(axis=1)):
        return None
    targets, x = np.split(coarse, [y.shape[1]], axis=1)
    return replace(sample, x=x, y=targets.reshape(sample.y.shape))


def _roundings(values: FloatArray, precision: int) -> FloatArray:
    """To so many decimals or, after the last of those, to single precision."""
    with np.errstate(over="ignore"):
        if precision < _DECIMALS:
            return np.round(values, precision)
        return values.astype(np.float32).astype(np.float64)


def _coarser(values: FloatArray) -> BoolArray:
    """For each precision and column, whether some rows stop there while others go on.

    Of values that are written alike, each further digit is needed by nine times as many, or more.
    """
    values = np.sort(values, axis=0)
    # A heap at one value, such as zero, says nothing of how the others are written.
    distinct = np.diff(values, axis=0, prepend=-np.inf) > 0
    exact = np.array([_roundings(values, k) == values for k in range(_DECIMALS + 1)])
    totals = (np.logical_or.accumulate(exact) & distinct).sum(axis=1)
    counts = np.diff(totals, axis=0, prepend=0)
    expected = np.vstack([counts[1:], np.zeros_like(counts[0])]) / 9
    surplus = counts >= expected + _DEVIATIONS * np.sqrt(expected) + _LEAST_ROWS
    return surplus & (distinct.sum(axis=0) - totals >= _LEAST_ROWS)


def _have_twins(coarse: FloatArray, rounded: BoolArray) -> bool:
    keys = row_keys(coarse)
    distinct, sizes = np.unique(keys[~rounded], return_counts=True)
    twins, meetings = np.isin(keys[rounded], distinct).sum(), sizes @ (sizes - 1) + 1
    by_chance = meetings * rounded.sum() / max(sizes.sum(), 1)
    return bool(twins >= max(_FAR_MORE * by_chance, _LEAST_ROWS))
