"""Good subsets of any size: add the best group, then exchange groups while the error falls."""

import numpy as np

from tikhon.families.subset.products import CrossProducts
from tikhon.numerics.jit import jit
from tikhon.plain import BoolArray, FloatArray, IntArray

# Taking a column out again magnifies rounding by the inverse of the variance that it came in with.
_DEPENDENT = 1e-9
_PROGRESS = 1e-12
_MAX_SWAPS = 100


class Swaps:
    """A subset, and the regression of every column and the target on it (a sweep tableau).

    Group u has the columns ``group_ptr[u]:group_ptr[u + 1]``. A step costs one pass over the
    tableau, in which every exchange of one group for another is scored exactly.
    """

    def __init__(self, products: CrossProducts, group_ptr: IntArray, kept: BoolArray) -> None:
        self.products, self.group_ptr, self.kept = products, group_ptr, kept
        self.members = np.zeros_like(kept)
        side, widths = len(products.mean), np.diff(group_ptr)
        self._group = np.repeat(np.arange(len(kept)), widths)
        # The subset's independent columns, the tableau's row for each, and their inverse products.
        self._columns: list[int] = []
        self._slopes, self._inverse = np.empty((16, side)), np.empty((0, 0))
        # Net of the subset: each column's variance, its product with the target, and its products
        # with the rest of its group, for the groups of several columns.
        self._variances = (products.spread > 0).astype(np.float64)
        self._shared = products.row(side - 1).copy()
        self._wide = np.flatnonzero(widths > 1)
        spans = [np.arange(group_ptr[u], group_ptr[u + 1]) for u in self._wide]
        self._blocks = np.concatenate([np.empty(0), *(products.among(s).ravel() for s in spans)])
        pairs = [np.stack(np.meshgrid(span, span)).reshape(2, -1) for span in spans]
        self._pairs = np.concatenate([np.empty((2, 0), dtype=np.intp), *pairs], axis=1)
        self._take(np.flatnonzero(kept))

    def grow(self) -> None:
        """Go on to the next size."""
        self._take(self._best_entries(self._slopes[:0], np.zeros(2, dtype=np.intp))[1])
        for _ in range(_MAX_SWAPS):
            before = self._shared[-1]
            leaving, lost, starts = self._losses()
            errors, entering = self._best_entries(lost, starts)
            if errors.min(initial=np.inf) >= before - _PROGRESS:
                return
            best = np.argmin(errors)
            self._drop(leaving[best])
            self._take(entering[best : best + 1])

    def _best_entries(self, lost: FloatArray, starts: IntArray) -> tuple[FloatArray, IntArray]:
        errors, entering = np.empty(len(starts) - 1), np.empty(len(starts) - 1, dtype=np.intp)
        state = self._variances, self._shared, self._blocks
        _score(lost, starts, *state, self.group_ptr, self._wide, self.members, errors, entering)
        return errors, entering

    def _losses(self) -> tuple[IntArray, FloatArray, IntArray]:
        """The groups that may leave, and for each a run of orthonormal directions lost with it."""
        groups = self._group[self._columns]
        rows = np.argsort(groups, kind="stable")
        rows = rows[~self.kept[groups[rows]]]
        starts = np.flatnonzero(np.diff(groups[rows], prepend=-1, append=-1))
        lost = self._slopes[rows]
        lost *= np.maximum(self._inverse.diagonal()[rows], 1)[:, None] ** -0.5
        for run in np.flatnonzero(np.diff(starts) > 1):
            span = slice(starts[run], starts[run + 1])
            values, axes = np.linalg.eigh(self._inverse[np.ix_(rows[span], rows[span])])
            lost[span] = (axes / np.sqrt(np.maximum(values, _DEPENDENT))).T @ self._slopes[
                rows[span]
            ]
        return groups[rows[starts[:-1]]], lost, starts if len(rows) else np.zeros(1, dtype=np.intp)

    def _take(self, groups: IntArray) -> None:
        """Add groups, and any column of the others that a departure has made independent."""
        self.members[groups] = True
        waiting = self.members[self._group] & (self._variances[:-1] > _DEPENDENT)
        waiting[self._columns] = False
        for column in np.flatnonzero(waiting).tolist():
            count, row = len(self._columns), self.products.row(column, self._promise)
            net = row - row[self._columns] @ self._slopes[:count]
            if net[column] <= _DEPENDENT:
                continue
            if count == len(self._slopes):
                self._slopes = np.concatenate([self._slopes, np.empty_like(self._slopes)])
            own = np.append(self._slopes[:count, column], -1)
            self._slopes[count] = 0
            _subtract_outer(self._slopes, own, net / net[column])
            inverse = np.outer(own, own / net[column])
            inverse[:count, :count] += self._inverse
            self._inverse = inverse
            self._columns.append(column)
            self._explain(net, 1 / net[column])

    def _drop(self, group: int) -> None:
        self.members[group] = False
        for row in np.flatnonzero(self._group[self._columns] == group)[::-1]:
            slopes, own = self._slopes[row].copy(), self._inverse[row].copy()
            self._explain(slopes, -1 / own[row])
            _subtract_outer(self._slopes, own / own[row], slopes)
            rest = np.arange(len(own))
            rest[row], self._columns[row] = rest[-1], self._columns[-1]
            self._slopes[row] = self._slopes[rest[-1]]
            self._inverse = (self._inverse - np.outer(own, own / own[row]))[
                np.ix_(rest[:-1], rest[:-1])
            ]
            self._columns.pop()

    def _explain(self, direction: FloatArray, weight: float) -> None:
        """Take ``weight * outer(direction, direction)`` from the net products."""
        scaled = weight * direction
        self._variances -= scaled * direction
        self._shared -= scaled * direction[-1]
        self._blocks -= scaled[self._pairs[0]] * direction[self._pairs[1]]

    def _promise(self) -> FloatArray:
        scores = self._shared**2 / np.maximum(self._variances, _DEPENDENT)
        # The rest of a group that is coming in will be wanted for certain.
        scores[:-1] += self.members[self._group]
        return scores


@jit
def _subtract_outer(matrix: FloatArray, left: FloatArray, right: FloatArray) -> None:
    for a in range(len(left)):
        for b in range(len(right)):
            matrix[a, b] -= left[a] * right[b]


@jit
def _score(
    lost: FloatArray,
    starts: IntArray,
    variances: FloatArray,
    shared: FloatArray,
    blocks: FloatArray,
    group_ptr: IntArray,
    wide: IntArray,
    members: BoolArray,
    errors: FloatArray,
    entering: IntArray,
) -> None:
    """For each run of ``lost`` directions, the best group to come in, and the error after that."""
    side = len(shared)
    variance, cross, gains = np.empty(side), np.empty(side), np.empty(side)
    for run in range(len(starts) - 1):
        for j in range(side):
            variance[j], cross[j] = variances[j], shared[j]
        for t in range(starts[run], starts[run + 1]):
            target = lost[t, side - 1]
            for j in range(side):
                variance[j] += lost[t, j] ** 2
                cross[j] += lost[t, j] * target
        for j in range(side):
            gains[j] = cross[j] ** 2 / variance[j] if variance[j] > _DEPENDENT else 0.0
        offset = 0
        for u in wide:
            first, last = group_ptr[u], group_ptr[u + 1]
            if not members[u]:
                freed = lost[starts[run] : starts[run + 1]]
                gains[first] = _block_gain(blocks[offset:], freed, cross, first, last - first)
            offset += (last - first) ** 2
        best, gain = 0, -1.0
        for u in range(len(members)):
            if gains[np.uint64(group_ptr[u])] > gain and not members[u]:
                best, gain = u, gains[group_ptr[u]] + 1e-14
        errors[run], entering[run] = cross[side - 1] - gain if gain >= 0 else np.inf, best


@jit
def _block_gain(
    block: FloatArray, freed: FloatArray, cross: FloatArray, first: int, width: int
) -> float:
    """What a group of several columns would explain, by a Cholesky factor of its net products."""
    factor, scores, gain = np.empty((width, width)), np.empty(width), 0.0
    for a in range(width):
        score = cross[first + a]
        for b in range(a + 1):
            value = block[a * width + b]
            for t in range(len(freed)):
                value += freed[t, first + a] * freed[t, first + b]
            for t in range(b):
                value -= factor[a, t] * factor[b, t]
            if b < a:
                factor[a, b] = value * factor[b, b]
                score -= factor[a, b] * scores[b]
            else:
                factor[a, a] = 1 / np.sqrt(value) if value > _DEPENDENT else 0.0
        scores[a] = score * factor[a, a]
        gain += scores[a] ** 2
    return gain
