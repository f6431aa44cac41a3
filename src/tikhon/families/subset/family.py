"""Best-subset regression.

References
----------
Miller (2002), Subset Selection in Regression, 2nd edition.
"""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from tikhon.contracts import Family, KnobValues, Selector, Summing
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.shared.designs import design_for
from tikhon.families.shared.least_squares_sums import summing_moments
from tikhon.families.subset.path import SubsetPath, SubsetTerms, SummedSubset

MAX_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class Subset(Family):
    size: KnobValues = None
    basis: Any = None
    keep: Any = None
    effort: float = 1.0

    name = "subset"
    takes_sparse = True

    def path(self, sample: Sample) -> SubsetPath:
        return SubsetPath(self, sample, self._terms(Drawn.whole(sample)))

    def sums_columns(self) -> bool:
        return self.basis is None

    def summing(self, drawn: Drawn, selector: Selector) -> Summing:
        terms = self._terms(drawn)
        return summing_moments(terms.design, partial(SummedSubset, self, terms))

    def _terms(self, drawn: Drawn) -> SubsetTerms:
        layout = drawn.sample.layout
        if not (isinstance(self.effort, Real) and 0 <= self.effort < np.inf):
            raise InputError(f"effort must be a finite number from 0 up, not {self.effort!r}.")
        for j, category in layout.categories.items():
            if len(category.levels) > MAX_LEVELS:
                raise InputError(
                    f"Column {layout.names[j]!r} has {len(category.levels):,} levels, and a "
                    f"subset search takes at most {MAX_LEVELS:,}. Drop it, merge its rare levels, "
                    'or use LinearRegressor(penalty="lasso").'
                )
        design, free = design_for(drawn, self.basis), np.ones(layout.width)
        if self.keep is not None:
            free[layout.positions(self.keep, "keep")] = 0
        free[list(layout.flags)] = free[list(layout.flags.values())]
        return SubsetTerms(design, design.factors(free) == 0, self.size, self.effort)
