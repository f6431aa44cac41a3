"""The posterior of a linear fit with many levels, in a size that is linear in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tikhon.bases.coded import Coded
from tikhon.bases.design import Design
from tikhon.data.layout import UNSEEN
from tikhon.plain import FloatArray, IntArray, Matrix, Plain


@dataclass(frozen=True, eq=False)
class LevelPosterior(Plain):
    """Given the other coefficients, the levels' are independent, with these ``variances``.

    A level's moves against the others' by its row of a CSR matrix: ``pull``, ``indices`` and
    ``indptr``. The others' covariance is ``root.T @ root``.
    """

    variances: FloatArray
    pull: FloatArray
    indices: IntArray
    indptr: IntArray
    root: FloatArray

    def at(
        self, others: FloatArray, seen: Matrix, unseen: FloatArray, shares: FloatArray
    ) -> FloatArray:
        """For rows whose indicators are ``seen + outer(unseen, shares)``."""
        shape = len(self.variances), len(self.root)
        pull = type(seen)((self.pull, self.indices, self.indptr), shape)
        own, others = seen**2 @ self.variances, others - (seen @ pull).toarray()
        if unseen.any():
            mean = shares * self.variances
            own += unseen * (2 * (seen @ mean) + unseen * (shares @ mean))
            others -= np.outer(unseen, shares @ pull)
        return own + np.square(others @ self.root.T).sum(axis=1)


@dataclass(frozen=True, eq=False)
class LevelUncertainty(Plain):
    """The levels are those of the encoded ``column``. The design's other columns, after a column
    of ones, count as ``(z - centre) * units``. Each target has its ``noise``, and its place among
    the ``posteriors``."""

    column: int
    centre: FloatArray
    units: FloatArray
    noise: FloatArray
    posteriors: tuple[LevelPosterior, ...]
    places: tuple[int, ...] = (0,)

    def scaled(self, factors: FloatArray) -> "LevelUncertainty":
        return replace(self, noise=self.noise * factors.reshape(np.shape(self.noise)))

    def of_means(self, design: Design, x: FloatArray, weights: FloatArray) -> FloatArray:
        """The variance of each mean, over rows shaped (means, rows, columns)."""
        coded, (count, size, _) = Coded(design, (self.column,)), x.shape
        step = max(2**19 // (size * len(self.units)), 1)
        parts = [self._at(coded, x[part], weights[part]) for part in _slices(count, step)]
        return np.concatenate(parts).reshape(count, *np.shape(self.noise)) * self.noise

    def _at(self, coded: Coded, x: FloatArray, weights: FloatArray) -> FloatArray:
        from scipy.sparse import csr_array

        (count, size, width), shares = x.shape, coded.design.layout.categories[self.column].shares
        others = coded.other_columns(x.reshape(-1, width)) - self.centre
        others = np.insert(others, 0, 1, axis=1).reshape(count, size, len(self.units))
        others = np.einsum("mi,mij->mj", weights, others) * self.units
        codes = x[..., self.column].astype(np.intp)
        means, rows = np.nonzero(codes != UNSEEN)
        seen = csr_array((weights[means, rows], (means, codes[means, rows])), (count, len(shares)))
        unseen = np.vecdot(weights, codes == UNSEEN)
        each = [one.at(others, seen, unseen, shares) for one in self.posteriors]
        return np.column_stack([each[place] for place in self.places])


def _slices(count: int, step: int) -> Sequence[slice]:
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]
