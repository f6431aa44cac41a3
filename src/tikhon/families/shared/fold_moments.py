"""Cross-validating least squares from the folds' moments, in one pass over the rows."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from tikhon.contracts import Path, Split, Validation
from tikhon.numerics.moments import Moments, merge, moments
from tikhon.numerics.threads import blas_for, map_threads
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix

# Moments of every fold are kept only up to this many numbers.
_KEPT_VALUES = 2**27
# So few held-out rows are quicker to predict than to score from their moments.
_FEW_ROWS = 100
LEAST_ERROR_SHARE = 1e-7
"""A squared error below this share of the moments that it comes from has under nine digits."""


class FoldMoments:
    """The moments of each split's training and held-out rows.

    Where the held-out sets are disjoint and each training set is the others, or those before it,
    every row is read once. Other splits are read one by one.
    """

    def __init__(
        self, z: Matrix, y: FloatArray, weights: FloatArray, splits: Sequence[Split]
    ) -> None:
        self.z, self.y, self.weights, self.splits = z, y, weights, splits
        self.cells: list[Moments] = []
        width = z.shape[1] + y.size // len(y)
        self.small = 3 * len(splits) * width**2 <= _KEPT_VALUES
        if self.small and (plan := _cells(splits, len(y))):
            cells, self.takes_later = plan
            self.cells = map_threads(self._of, cells, len(y) * width**2)
            self.before = list(accumulate(self.cells))
            if any(self.takes_later):
                self.after = list(accumulate(self.cells[:0:-1]))[::-1]

    def whole(self) -> Moments:
        return self.before[-1] if self.cells else self._of(None)

    def test(self, split: int) -> Moments:
        return (
            self.cells[split - len(self.splits)]
            if self.cells
            else self._of(self.splits[split].test)
        )

    def train(self, split: int) -> Moments:
        if not self.cells:
            return self._of(self.splits[split].train)
        cell = len(self.cells) - len(self.splits) + split
        earlier = self.before[cell - 1 : cell] if cell else []
        return merge(earlier + (self.after[cell : cell + 1] if self.takes_later[split] else []))

    def _of(self, rows: IntArray | None) -> Moments:
        return moments(self.z, self.y, self.weights, rows)


def _cells(splits: Sequence[Split], count: int) -> tuple[list[IntArray], list[bool]] | None:
    """The rows never held out, then each held-out set; and which splits train on later cells."""
    cell = np.zeros(count, dtype=np.intp)
    for number, (_, test) in enumerate(splits, 1):
        cell[test] = number
    sizes = np.bincount(cell, minlength=len(splits) + 1)
    takes_later = []
    for number, (train, test) in enumerate(splits, 1):
        later = len(train) > sizes[:number].sum()
        expected = cell != number if later else cell < number
        if len(test) != sizes[number] or (np.bincount(train, minlength=count) != expected).any():
            return None
        takes_later.append(bool(later))
    return [np.flatnonzero(cell == 0)] * bool(sizes[0]) + [test for _, test in splits], takes_later


class MomentValidation(Validation):
    """Validation for a least-squares family whose design ``z`` is the same in every fold."""

    def __init__(self, path: Path, splits: Sequence[Split], z: Matrix) -> None:
        super().__init__(path, splits)
        self.z = z

    @cached_property
    def moments(self) -> FoldMoments:
        return FoldMoments(self.z, self.sample.y, self.sample.weights, self.splits)

    @abstractmethod
    def solve(self, split: int, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        """One split's coefficients, shaped (columns, candidates, targets), and its intercepts.

        It is called from several threads at once, each with another split.
        """

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        return self._predict(split, *self.solve(split, knobs))

    def losses(self, knobs: Knobs) -> FloatArray:
        self.moments  # noqa: B018  (built here, where it has all cores to itself)
        return super().losses(knobs)

    def work(self, knobs: Knobs) -> float:
        return len(self.splits) * len(knobs) * 10 * self.z.shape[1] ** 2

    def split_loss(self, split: int, knobs: Knobs) -> FloatArray:
        rows = self.splits[split].test
        if not self.moments.cells or len(rows) <= max(self.z.shape[1], _FEW_ROWS):
            return super().split_loss(split, knobs)
        coef, intercept = self.solve(split, knobs)
        held = self.moments.test(split)
        errors = held.squared_error(coef, intercept)
        # What was summed to get there tells how many digits are left.
        size = np.tensordot(np.sqrt(held.cross.diagonal()[: len(coef)]), np.abs(coef), 1) ** 2
        if (errors >= LEAST_ERROR_SHARE * size).all():
            return errors if self.sample.y.ndim == 2 else errors[:, 0]
        return self.sample.total_loss(rows, self._predict(split, coef, intercept))

    def _predict(self, split: int, coef: FloatArray, intercept: FloatArray) -> FloatArray:
        rows = self.splits[split].test
        with blas_for(len(rows) * coef.size):
            flat = self.z[rows] @ coef.reshape(len(coef), -1)
        predictions = flat.reshape(-1, *intercept.shape) + intercept
        return predictions if self.sample.y.ndim == 2 else predictions[..., 0]
