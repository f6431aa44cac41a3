"""Copies that were rounded afresh, as when an export is appended to the table that it came from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tikhon.data.row_keys import row_keys
from tikhon.data.sample import Sample
from tikhon.plain import BoolArray, FloatArray, IntArray, is_sparse

Rounding = Callable[[FloatArray, int], FloatArray]

_DECIMALS, _DIGITS = 9, 9
# Few values that were never rounded stop at so many significant digits.
_MANY_DIGITS = 13
_POWERS = np.array([float(10**k) for k in range(309)])
_GLANCE_ROWS, _GLANCE_COLUMNS = 200, 32
_GOLDEN = (5**0.5 - 1) / 2
# A precision counts if so many more rows have it than chance allows, at so many standard errors.
_LEAST_ROWS, _DEVIATIONS = 5, 3
# Rounded rows must meet finer ones this many times as often as those meet each other.
_FAR_MORE = 10


@np.errstate(over="ignore", invalid="ignore")
def rounded_alike(sample: Sample) -> Sample | None:
    """The sample at its coarser precision, if that makes rounded rows equal to finer ones."""
    if is_sparse(sample.x):
        return None
    y, some = sample.y.reshape(len(sample), -1), _scattered_rows(len(sample))
    glance = np.hstack([y[some], sample.x[some]])
    probes, best, most = _telling_columns(glance), None, 0
    for rounding, coarser_in in (_to_decimals, _fewer_decimals), (_to_digits, _fewer_digits):
        if not (probes.size and coarser_in(probes).any()):
            continue
        values = np.hstack([y, sample.x])
        coarser, coarse = coarser_in(glance), values.copy()
        for j in np.flatnonzero(coarser.any(axis=0)):
            coarse[:, j] = rounding(values[:, j], int(coarser[:, j].argmax()))
        # Either way of rounding can pass for the other in some rows.
        if (twins := _twins(coarse, (coarse == values).all(axis=1))) > most:
            best, most = coarse, twins
    if best is None:
        return None
    targets, x = np.split(best, [y.shape[1]], axis=1)
    return replace(sample, x=x, y=targets.reshape(sample.y.shape))


def _scattered_rows(count: int) -> IntArray:
    """A fixed stride would miss copies that alternate with their sources."""
    if count <= _GLANCE_ROWS:
        return np.arange(count)
    return (np.arange(_GLANCE_ROWS) * _GOLDEN % 1 * count).astype(np.intp)


def _telling_columns(values: FloatArray) -> FloatArray:
    """Those that have some round cells. Of very many, a choice that their order has no part in."""
    if values.shape[1] > _GLANCE_COLUMNS:
        # This is as good as random, but for whole numbers, which come last.
        values = values[:, np.argsort(-(values.sum(axis=0) % 1))[:_GLANCE_COLUMNS]]
    short = (_to_digits(values, _MANY_DIGITS) == values) | (values.astype(np.float32) == values)
    return values[:, short.sum(axis=0) >= _LEAST_ROWS]


def _to_decimals(values: FloatArray, precision: int) -> FloatArray:
    """To so many decimals or, after the last of those, to single precision."""
    if precision < _DECIMALS:
        return np.round(values, precision)
    return values.astype(np.float32).astype(np.float64)


def _to_digits(values: FloatArray, digits: int | IntArray) -> FloatArray:
    decimals = np.clip(digits - _whole_digits(values), -300, 300)
    # Powers of ten are exact, and their reciprocals are not.
    up, down = _POWERS[np.maximum(decimals, 0)], _POWERS[np.maximum(-decimals, 0)]
    return np.round(values * up / down) * down / up


def _whole_digits(values: FloatArray) -> IntArray:
    """How many digits come before the decimal point; -1 for 0.05."""
    return np.floor(np.log10(np.abs(values) + (values == 0))).astype(np.intp) + 1


def _fewer_decimals(values: FloatArray) -> BoolArray:
    """For each precision and column, whether some rows stop there while others go on."""
    values, distinct = _sorted(values)
    exact = np.array([_to_decimals(values, k) == values for k in range(_DECIMALS + 1)])
    return _too_many_stop(exact, distinct)


def _fewer_digits(values: FloatArray) -> BoolArray:
    """The same for significant digits."""
    values, distinct = _sorted(values)
    digits, whole = np.arange(_DIGITS + 1)[:, None, None], _whole_digits(values)
    exact = (_to_digits(values, digits) == values) & (digits > 0)
    needed = np.where(exact[-1], exact.argmax(axis=0), 2 * _DIGITS)
    # Under a fixed number of decimals, a small value has no room for a further digit.
    room = whole + np.where(values != 0, needed - whole, 0).max(axis=0)
    return _too_many_stop(exact, distinct & (room > digits))


def _sorted(values: FloatArray) -> tuple[FloatArray, BoolArray]:
    """With the first of each value marked: a heap, as at zero, tells nothing of the others."""
    values = np.sort(values, axis=0)
    return values, np.diff(values, axis=0, prepend=-np.inf) > 0


def _too_many_stop(exact: BoolArray, counted: BoolArray) -> BoolArray:
    """Of values that are written alike, each further digit is needed by nine times as many.

    ``exact`` is shaped (precisions, rows, columns).
    """
    reached = np.logical_or.accumulate(exact)
    stops = np.diff(reached, axis=0, prepend=False)
    further = np.concatenate([stops[1:], np.zeros_like(stops[:1])])
    stopping, next_, finer = ((one & counted).sum(axis=1) for one in (stops, further, ~reached))
    least = next_ / 9 + _DEVIATIONS * np.sqrt(next_ / 9) + _LEAST_ROWS
    return (stopping >= least) & (finer >= _LEAST_ROWS)


def _twins(coarse: FloatArray, rounded: BoolArray) -> int:
    """How many rounded rows meet finer ones; 0 if chance could explain it."""
    keys = row_keys(coarse)
    distinct, sizes = np.unique(keys[~rounded], return_counts=True)
    twins, meetings = np.isin(keys[rounded], distinct).sum(), sizes @ (sizes - 1) + 1
    by_chance = meetings * rounded.sum() / max(sizes.sum(), 1)
    return int(twins) if twins >= max(_FAR_MORE * by_chance, _LEAST_ROWS) else 0
