"""Columns that nearly determine the target by themselves, as one that was made from it does."""

from dataclasses import replace

import numpy as np

from tikhon.data.calendar import series_columns
from tikhon.data.row_keys import row_keys
from tikhon.data.sample import Sample
from tikhon.data.survival import entries
from tikhon.plain import FloatArray, IntArray, is_sparse

# A column is suspect if it leaves less than this share of the target's variation.
_LEAK = 0.02
# A glance at so few rows clears the columns that leave more than this share, which is nearly all.
_GLANCE_ROWS, _GLANCE_SHARE = 30, 0.4
_MOST_ROWS, _MOST_SUSPECTS, _MOST_NAMED = 5000, 50, 5


def leaks(sample: Sample) -> list[str]:
    """A sentence on each."""
    if (follow_up := sample.follow_up) is None:
        return _leaks(sample)
    # The date of enrolment fixes when a row is censored, and the age at entry nearly its age at
    # exit. So the target is whether there was an event, and then how long that was in coming.
    waits = follow_up["duration"] - np.nan_to_num(entries(follow_up), neginf=0)
    events = replace(sample, y=waits).take(np.flatnonzero(sample.y))
    return list(dict.fromkeys([*_leaks(sample), *_leaks(events)]))


def _leaks(sample: Sample) -> list[str]:
    layout, count = sample.layout, len(sample)
    if layout.width - len(layout.flags) < 2 or count < _GLANCE_ROWS or is_sparse(sample.x):
        return []
    # Steps of the golden ratio scatter the rows, which hides any sorting by the target.
    rows = (np.arange(_GLANCE_ROWS) * 0.6180339887 % 1 * count).astype(np.intp)
    if sample.loss.classes:
        # A rare class would be missed.
        rows = np.append(rows, np.unique(sample.y, return_index=True)[1])
    left = _left(sample.x[rows], _ranked(sample, rows))
    # A category needs its levels to repeat, which takes more rows.
    left[list(layout.categories)] = 0
    # A time is known before the target is.
    left[[*layout.dates, *([] if sample.clock is None else [sample.clock])]] = np.inf
    suspects = np.flatnonzero(left < _GLANCE_SHARE * max(sample.loss.classes, 1))
    if not len(suspects := suspects[np.argsort(left[suspects], kind="stable")[:_MOST_SUSPECTS]]):
        return []
    rows = np.random.default_rng(0).choice(count, min(count, _MOST_ROWS), replace=False)
    left = _left(sample.x[np.ix_(rows, suspects)], _ranked(sample, rows))
    limit = _LEAK + 2 * sample.loss.classes / len(rows)
    named = [int(suspects[k]) for k in np.argsort(left)[:_MOST_NAMED] if left[k] < limit]
    if named and (clocks := layout.dates or ([] if sample.clock is None else [sample.clock])):
        # The name of a series is known before its rows are.
        times = np.unique(sample.x[:, clocks[0]], return_inverse=True)[1]
        series = series_columns(sample.x, layout, times)
        if len(np.unique(row_keys(sample.x[:, [clocks[0], *series]]))) == count:
            named = [j for j in named if j not in series]
    return [
        f"{layout.names[j]!r} alone nearly determines the target, so it is a likely leak. "
        "Drop it unless it is known before the target is."
        for j in dict.fromkeys(layout.flags.get(j, j) for j in named)
    ]


def _ranked(sample: Sample, rows: IntArray) -> FloatArray:
    """Class indicators, or the ranks of the (first) target."""
    if sample.loss.classes:
        return sample.loss.stabilized(sample.y[rows], None)
    y = sample.y[rows].reshape(len(rows), -1)[:, 0]
    return np.searchsorted(np.sort(y), y)[:, None] * 1.0


def _left(x: FloatArray, y: FloatArray) -> FloatArray:
    """The share of y's variance that each column leaves: neighbours in it differ by twice that."""
    if not (variation := y.var(axis=0).sum()):
        return np.full(x.shape[1], np.inf)
    order = np.argsort(x, axis=0, kind="stable")
    tied = np.diff(np.take_along_axis(x, order, axis=0), axis=0) == 0
    # Where most rows are tied, as in a category, only pairs within a level are neighbours.
    pairs = tied | (tied.mean(axis=0) < 0.5)
    squares = sum(np.sum(np.diff(output[order], axis=0) ** 2 * pairs, axis=0) for output in y.T)
    return squares / (2 * pairs.sum(axis=0) * variation)
