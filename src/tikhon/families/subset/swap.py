"""Good subsets of any size: add the best group, then exchange groups while the error falls.

References
----------
Miller (2002), Subset Selection in Regression, 2nd edition, chapter 3: sequential replacement.
"""

import numpy as np

from tikhon.families.subset.products import CrossProducts
from tikhon.numerics.jit import jit
from tikhon.plain import BoolArray, FloatArray, IntArray

# Taking a column out again magnifies rounding by the inverse of the variance that it came in with.
_DEPENDENT = 1e-9
_PROGRESS, _MAX_SWAPS = 1e-12, 100  # Both keep swaps from cycling on gains that are rounding.


class Swaps:
    """A subset, and the regression of every column and the target on it (a sweep tableau).

    Group g has the columns ``group_ptr[g]:group_ptr[g + 1]``. A step costs one pass over the
    tableau, in which every exchange of one group for another is scored exactly.
    """

    def __init__(self, products: CrossProducts, group_ptr: IntArray, kept: BoolArray) -> None:
        self.products, self.group_ptr, self.kept = products, group_ptr, kept
        self.members = np.zeros_like(kept)
        side, widths = len(products.mean), np.diff(group_ptr)
        self._group = np.repeat(np.arange(len(kept)), widths)
        # The subset's independent columns, the tableau's row for each, and their inverse products.
        self._columns: list[int] = []
        self._tableau, self._inverse = np.empty((16, side)), np.empty((0, 0))
        # Net of the subset: each column's variance, its product with the target, and its products
        # with the rest of its group, for the groups of several columns.
        self._variances = (products.spread > 0).astype(np.float64)
        self._covariances = products.row(side - 1).copy()
        self._multicolumn = np.flatnonzero(widths > 1)
        spans = [np.arange(group_ptr[g], group_ptr[g + 1]) for g in self._multicolumn]
        self._blocks = np.concatenate([np.empty(0), *(products.among(s).ravel() for s in spans)])
        pairs = [np.stack(np.meshgrid(span, span)).reshape(2, -1) for span in spans]
        self._pairs = np.concatenate([np.empty((2, 0), dtype=np.intp), *pairs], axis=1)
        self._add(np.flatnonzero(kept))

    def grow(self) -> None:
        """Go on to the next size."""
        self._add(self._best_entries(self._tableau[:0], np.zeros(2, dtype=np.intp))[1])
        for _ in range(_MAX_SWAPS):
            before = self._covariances[-1]
            leaving, lost, starts = self._departures()
            errors, entering = self._best_entries(lost, starts)
            if errors.min(initial=np.inf) >= before - _PROGRESS:
                return
            best = np.argmin(errors)
            self._drop(leaving[best])
            self._add(entering[best : best + 1])

    def _best_entries(self, lost: FloatArray, starts: IntArray) -> tuple[FloatArray, IntArray]:
        net = self._variances, self._covariances, self._blocks
        return _score(lost, starts, *net, self.group_ptr, self._multicolumn, self.members)

    def _departures(self) -> tuple[IntArray, FloatArray, IntArray]:
        """The groups that may leave, and for each a run of orthonormal directions lost with it."""
        groups = self._group[self._columns]
        rows = np.argsort(groups, kind="stable")
        rows = rows[~self.kept[groups[rows]]]
        starts = np.flatnonzero(np.diff(groups[rows], prepend=-1, append=-1))
        lost = self._tableau[rows]
        lost *= np.maximum(self._inverse.diagonal()[rows], 1)[:, None] ** -0.5
        for run in np.flatnonzero(np.diff(starts) > 1):
            span = slice(starts[run], starts[run + 1])
            values, axes = np.linalg.eigh(self._inverse[np.ix_(rows[span], rows[span])])
            whitening = (axes / np.sqrt(np.maximum(values, _DEPENDENT))).T
            lost[span] = whitening @ self._tableau[rows[span]]
        return groups[rows[starts[:-1]]], lost, starts if len(rows) else np.zeros(1, dtype=np.intp)

    def _add(self, groups: IntArray) -> None:
        """Add groups, and any column of the others that a departure has made independent."""
        self.members[groups] = True
        waiting = self.members[self._group] & (self._variances[:-1] > _DEPENDENT)
        waiting[self._columns] = False
        for column in np.flatnonzero(waiting).tolist():
            count, row = len(self._columns), self.products.row(column, self._priorities)
            net = row - row[self._columns] @ self._tableau[:count]
            if net[column] <= _DEPENDENT:
                continue
            if count == len(self._tableau):
                self._tableau = np.concatenate([self._tableau, np.empty_like(self._tableau)])
            own = np.append(self._tableau[:count, column], -1)
            self._tableau[count] = 0
            _subtract_outer(self._tableau, own, net / net[column])
            inverse = np.outer(own, own / net[column])
            inverse[:count, :count] += self._inverse
            self._inverse = inverse
            self._columns.append(column)
            self._downdate(net, 1 / net[column])

    def _drop(self, group: int) -> None:
        self.members[group] = False
        for row in np.flatnonzero(self._group[self._columns] == group)[::-1]:
            coef, own = self._tableau[row].copy(), self._inverse[row].copy()
            self._downdate(coef, -1 / own[row])
            _subtract_outer(self._tableau, own / own[row], coef)
            rest = np.arange(len(own))
            rest[row], self._columns[row] = rest[-1], self._columns[-1]
            self._tableau[row] = self._tableau[rest[-1]]
            inverse = self._inverse - np.outer(own, own / own[row])
            self._inverse = inverse[np.ix_(rest[:-1], rest[:-1])]
            self._columns.pop()

    def _downdate(self, direction: FloatArray, weight: float) -> None:
        """Take ``weight * outer(direction, direction)`` from the net products."""
        scaled = weight * direction
        self._variances -= scaled * direction
        self._covariances -= scaled * direction[-1]
        self._blocks -= scaled[self._pairs[0]] * direction[self._pairs[1]]

    def _priorities(self) -> FloatArray:
        scores = self._covariances**2 / np.maximum(self._variances, _DEPENDENT)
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
    covariances: FloatArray,
    blocks: FloatArray,
    group_ptr: IntArray,
    multicolumn: IntArray,
    members: BoolArray,
) -> tuple[FloatArray, IntArray]:
    """For each run of ``lost`` directions, the best group to come in, and the error after that."""
    side, errors = len(covariances), np.empty(len(starts) - 1)
    entering = np.empty(len(errors), np.intp)
    variance, cross, gains = np.empty(side), np.empty(side), np.empty(side)
    for run in range(len(starts) - 1):
        for j in range(side):
            variance[j], cross[j] = variances[j], covariances[j]
        for t in range(starts[run], starts[run + 1]):
            target = lost[t, side - 1]
            for j in range(side):
                variance[j] += lost[t, j] ** 2
                cross[j] += lost[t, j] * target
        for j in range(side):
            gains[j] = cross[j] ** 2 / variance[j] if variance[j] > _DEPENDENT else 0.0
        offset = 0
        for g in multicolumn:
            first, last = group_ptr[g], group_ptr[g + 1]
            if not members[g]:
                freed = lost[starts[run] : starts[run + 1]]
                gains[first] = _block_gain(blocks[offset:], freed, cross, first, last - first)
            offset += (last - first) ** 2
        best, gain = 0, -1.0
        for g in range(len(members)):
            if gains[np.uint64(group_ptr[g])] > gain and not members[g]:
                best, gain = g, gains[group_ptr[g]] + 1e-14
        errors[run], entering[run] = cross[side - 1] - gain if gain >= 0 else np.inf, best
    return errors, entering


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
