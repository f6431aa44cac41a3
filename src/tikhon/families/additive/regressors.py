"""An additive model's terms, as inference takes them."""

from dataclasses import dataclass

import numpy as np

from tikhon.contracts.regressors import Entry, Regressors
from tikhon.families.additive.terms import Levels, Line, Term
from tikhon.plain import FloatArray, Matrix


def is_listed(term: Term) -> bool:
    return isinstance(term, Line | Levels)


@dataclass(frozen=True, eq=False)
class AdditiveRegressors(Regressors):
    """The ``listed`` lines and categories, and then the ``curves``.

    A curve's regressors are its basis times its one of the ``transforms``, less its ``means``.
    """

    listed: tuple[Term, ...]
    curves: tuple[Term, ...] = ()
    transforms: tuple[FloatArray, ...] = ()
    means: tuple[FloatArray, ...] = ()

    @property
    def _edges(self) -> list[int]:
        return np.cumsum([1, *(term.size for term in self.listed)]).tolist()

    @property
    def width(self) -> int:
        return self._edges[-1] + sum(map(len, self.means))

    @property
    def curved(self) -> list[int]:
        return sorted({j for term in self.curves for j in term.columns})

    def matrix(self, x: Matrix) -> FloatArray:
        listed = (term.matrix(*term.select(x)) for term in self.listed)
        curves = (
            term.matrix(*term.select(x)) @ transform - means
            for term, transform, means in zip(self.curves, self.transforms, self.means, strict=True)
        )
        return np.column_stack([np.ones(len(x)), *listed, *curves])

    def restate(self, coef: FloatArray) -> FloatArray:
        """The intercept is where each line's column is zero, and each curve at its mean."""
        weights = coef[: self._edges[-1]].copy()
        for term, place in zip(self.listed, self._edges, strict=False):
            if isinstance(term, Line):
                weights[place] /= term.high - term.low or 1
                weights[0] -= term.low * weights[place]
        return weights

    def entries(self) -> list[Entry]:
        return [
            Entry(
                term.name,
                term.columns[0],
                (first + term.places).tolist() if isinstance(term, Levels) else [first],
            )
            for term, first in zip(self.listed, self._edges, strict=False)
        ]
