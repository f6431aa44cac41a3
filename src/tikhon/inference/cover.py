"""Where the training rows lie in several columns at once, for a model that is local in them.

A row can be inside every column's range and yet in an empty corner, or a gap.
"""

from dataclasses import dataclass

import numpy as np

from tikhon.contracts import Model
from tikhon.data.row_keys import row_keys
from tikhon.inference.support import rarely_exceeded
from tikhon.numerics.threads import row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Plain, dense

_ROWS_PER_CENTRE, _MOST_CENTRES, _LLOYD_STEPS = 8, 128, 3
# The mean of fewer rows would give them away.
_LEAST_MEMBERS = 3
# Fewer rows can't show a gap.
_LEAST_ROWS = 60
# Slopes are measured on so many rows, by steps of this share of a column's standard deviation.
_SLOPE_ROWS, _STEP = 60, 0.25
# This share of new rows lies near enough to need no wider interval.
_USUAL = 0.9
# The ranges of single columns already spend the false alarms, so this limit keeps a margin.
_MARGIN = 1.25
# However far a row lies, it is taken to err by at most so many standard deviations of the fit.
_MOST_DEVIATIONS = 2


@dataclass(frozen=True, eq=False)
class Cover(Plain):
    """The means of clusters of training rows, with each column multiplied by the model's typical
    slope along it. A distance is then how far the link might have moved on the way.

    Most new rows lie within ``usual`` of a centre, and nearly all within ``limit``.
    """

    columns: IntArray
    origin: FloatArray
    slopes: FloatArray
    centres: FloatArray
    usual: float
    limit: float
    farthest: float

    def outside(self, x: Matrix) -> BoolArray:
        return self._distance(x) > self.limit

    def variance(self, x: Matrix) -> FloatArray:
        """Of the link, for lying further from the training rows than is usual."""
        return np.clip(self._distance(x) - self.usual, 0, self.farthest) ** 2

    def farthest_columns(self, x: Matrix) -> IntArray:
        """In which column each row lies furthest from its nearest centre."""
        points = self.points(x)
        gaps = points - self.centres[_nearest(points, self.centres)[0]]
        return self.columns[np.abs(gaps).argmax(axis=1)]

    def _distance(self, x: Matrix) -> FloatArray:
        return _nearest(self.points(x), self.centres)[1]

    def points(self, x: Matrix) -> FloatArray:
        return np.clip((dense(x[:, self.columns]) - self.origin) * self.slopes, -1e100, 1e100)


def learn_cover(model: Model, x: FloatArray, columns: IntArray) -> Cover | None:
    """``x`` holds training rows in random order."""
    # A mean of one row's repeats would be that row.
    x = x[np.sort(np.unique(row_keys(x[:, columns]), return_index=True)[1])]
    if len(x) < _LEAST_ROWS:
        return None
    origin, spread = x[:, columns].mean(axis=0), x[:, columns].std(axis=0)
    moved = np.tile(x[:_SLOPE_ROWS], (len(columns) + 1, 1, 1))
    # Stepping towards the middle keeps the probes among the rows.
    inwards = np.where(x[:_SLOPE_ROWS, columns] > origin, -_STEP, _STEP) * spread
    moved[np.arange(len(columns)), :, columns] += inwards.T
    links = model.predict(moved.reshape(-1, x.shape[1])).reshape(len(moved), _SLOPE_ROWS, -1)
    changes = np.sqrt(np.mean((links[:-1] - links[-1]) ** 2, axis=(1, 2)))
    if not changes.any():
        return None
    used = changes > 0.01 * changes.max()
    slopes = changes[used] / (_STEP * spread[used])
    points, third = (x[:, columns[used]] - origin[used]) * slopes, len(x) // 3
    centres = _centres(points[third:])
    fresh = _nearest(points[:third], centres)[1]
    usual, limit = float(np.quantile(fresh, _USUAL)), _MARGIN * rarely_exceeded(fresh)
    farthest = _MOST_DEVIATIONS * float(np.sqrt(links[-1].var(axis=0).mean()))
    # Where rows take few values they lie on the centres, and a step beside one is no gap.
    least = float(changes.max())
    return Cover(columns[used], origin[used], slopes, centres, usual, max(limit, least), farthest)


def _centres(points: FloatArray) -> FloatArray:
    """k-means from a farthest-first start, which leaves no sparse region without a centre."""
    picks, gaps = [0], np.full(len(points), np.inf)
    for _ in range(min(len(points) // _ROWS_PER_CENTRE, _MOST_CENTRES) - 1):
        gaps = np.minimum(gaps, np.sum((points - points[picks[-1]]) ** 2, axis=1))
        picks.append(int(gaps.argmax()))
    centres = points[picks]
    for _ in range(_LLOYD_STEPS):
        owners = _nearest(points, centres)[0]
        members = np.bincount(owners)
        sums = np.column_stack([np.bincount(owners, column) for column in points.T])
        centres = sums[members >= _LEAST_MEMBERS] / members[members >= _LEAST_MEMBERS, None]
    return centres


def _nearest(points: FloatArray, centres: FloatArray) -> tuple[IntArray, FloatArray]:
    """Each point's nearest centre, and the distance to it."""
    halves = np.sum(centres**2, axis=1) / 2
    blocks = row_blocks(len(points), len(centres))
    owners = np.concatenate([(halves - points[rows] @ centres.T).argmin(axis=1) for rows in blocks])
    return owners, np.linalg.norm(points - centres[owners], axis=1)
