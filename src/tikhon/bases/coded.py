"""A design whose categories stay as codes, so that their levels cost no dense columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tikhon.bases.design import Design
from tikhon.data.layout import UNSEEN, Category
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix

# Dense products are quicker while the indicators are few, or few beside the other columns.
_FEW_INDICATORS, _INDICATORS_PER_COLUMN = 300, 8
_NO_LEVELS = Category((), np.zeros(0))


@dataclass(frozen=True, eq=False)
class Coded:
    """``categories`` are encoded columns with an indicator for every level."""

    design: Design
    categories: tuple[int, ...]

    @classmethod
    def of(cls, design: Design) -> "Coded | None":
        """All such categories, the largest first, if they have too many levels to be dense."""
        sizes = {j: len(one.levels) for j, one in design.layout.categories.items()}
        sizes = {j: size for j, size in sizes.items() if size > 2}
        if (count := sum(sizes.values())) <= _FEW_INDICATORS:
            return None
        if count <= _INDICATORS_PER_COLUMN * (len(design.sources) - count):
            return None
        return cls(design, tuple(sorted(sizes, key=lambda j: -sizes[j])))

    @cached_property
    def spans(self) -> dict[int, IntArray]:
        """Each category's columns in the design."""
        return {j: np.flatnonzero(self.design.sources == j) for j in self.categories}

    @cached_property
    def others(self) -> IntArray:
        """The design's other columns."""
        return np.flatnonzero(~np.isin(self.design.sources, self.categories))

    @cached_property
    def narrow(self) -> Design:
        """The design of the other columns."""
        layout = self.design.layout
        categories = layout.categories | dict.fromkeys(self.categories, _NO_LEVELS)
        return replace(self.design, layout=replace(layout, categories=categories))

    def other_columns(self, x: FloatArray) -> FloatArray:
        x = x.copy()
        x[:, list(self.categories)] = UNSEEN
        return self.narrow.matrix(x)

    def effects(self, category: int, x: FloatArray, coef: FloatArray) -> FloatArray:
        """What one category adds to each row. An unseen level, the last here, adds the average."""
        own = coef[self.spans[category]]
        mean = np.tensordot(self.design.layout.categories[category].shares, own, 1)
        return np.concatenate([own, mean[None]])[x[:, category].astype(np.intp)]

    def times(self, x: FloatArray, coef: FloatArray) -> FloatArray:
        """``design.matrix(x) @ coef``."""
        blocks, weights = row_blocks(len(x), len(self.others), 2**21), coef[self.others]
        total = np.concatenate([self.other_columns(x[rows]) @ weights for rows in blocks])
        for j in self.categories:
            total += self.effects(j, x, coef)
        return total

    def sparse(self, x: FloatArray) -> Matrix:
        """``design.matrix(x)``, in CSR form."""
        from scipy.sparse import csr_array

        codes = x[:, list(self.categories)].astype(np.int32)
        values = np.hstack([self.other_columns(x), codes != UNSEEN])
        starts = [span[0] for span in self.spans.values()]
        columns = np.hstack([np.tile(self.others, (len(x), 1)), np.maximum(codes, 0) + starts])
        ends, width = np.arange(len(x) + 1) * values.shape[1], len(self.design.sources)
        z = csr_array((values.ravel(), columns.ravel(), ends), (len(x), width))
        z.eliminate_zeros()
        z.sort_indices()
        for (j, span), unseen in zip(self.spans.items(), codes.T == UNSEEN, strict=True):
            if unseen.any():
                shares = self.design.layout.categories[j].shares
                mean = csr_array((shares, span, [0, len(span)]), (1, width))
                z = z + csr_array(unseen[:, None] * 1.0) @ mean
        return z
