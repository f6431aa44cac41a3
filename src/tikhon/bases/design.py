"""The columns that a linear model weighs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from tikhon.bases import Basis
from tikhon.bases.polynomial import Monomials
from tikhon.data.layout import Layout
from tikhon.errors import InputError, require_memory
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, Plain, dense

# Raw monomials that cancel by more than this leave a spreadsheet under eleven digits.
_CANCELLATION = 1e4


@dataclass(frozen=True, eq=False)
class Design(Plain):
    """Encoded columns with categories as indicators. A basis extends this."""

    layout: Layout

    is_affine: ClassVar[bool] = True
    """Whether each of its columns is an encoded column, or the indicator of a level."""

    @property
    def depends_on_rows(self) -> bool:
        """Whether other training rows would give other columns, so that each fold needs its own."""
        return False

    @property
    def names(self) -> tuple[str, ...]:
        """The terms that ``restate`` gives the weights of."""
        return self.layout.expanded_names

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns of ``matrix``."""
        return self.names

    @property
    def sources(self) -> IntArray:
        """For each design column, the (first) encoded column that it comes from."""
        return self.layout.sources

    @property
    def groups(self) -> IntArray:
        """A rising label per design column. Those that share one are a category's indicators,
        and enter or leave a sparse model together."""
        return self.layout.sources

    def matrix(self, x: Matrix) -> Matrix:
        return self.layout.expand(x)

    def factors(self, encoded: FloatArray) -> FloatArray:
        """A penalty factor for each design column, from one for each encoded column."""
        return encoded[self.sources]

    def restate(self, weights: FloatArray) -> FloatArray:
        """The intercept and then the columns' weights (first axis), in the user's units."""
        return weights

    def restate_coef(self, coef: FloatArray) -> FloatArray:
        """``restate`` without the intercept."""
        return coef

    def formula(self, weights: FloatArray) -> tuple[tuple[str, ...], FloatArray] | None:
        """Other names and weights for the same function, if the restated ones lose its digits."""
        return None


@dataclass(frozen=True, eq=False)
class BasisDesign(Design):
    """Indicators of categories and of missing cells, then ``count`` terms of the numeric columns.

    ``learned`` marks a basis that was adapted to the training rows.
    """

    basis: Basis
    count: int
    learned: bool = True

    is_affine = False

    @cached_property
    def numeric(self) -> IntArray:
        return numeric_columns(self.layout)

    @cached_property
    def indicators(self) -> IntArray:
        """Where the leading columns are in the layout's own expansion."""
        return np.flatnonzero(~np.isin(self.layout.sources, self.numeric))

    @property
    def width(self) -> int:
        return len(self.indicators) + self.count

    @property
    def depends_on_rows(self) -> bool:
        return self.learned

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._named(self.basis.raw if isinstance(self.basis, Monomials) else self.basis)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return self._named(self.basis)

    @cached_property
    def sources(self) -> IntArray:
        first = self.numeric[[inputs[0] for inputs in self._inputs]]
        return np.append(self.layout.sources[self.indicators], first)

    @property
    def groups(self) -> IntArray:
        terms = self.layout.width + np.arange(self.count)
        return np.append(self.layout.sources[self.indicators], terms)

    def matrix(self, x: Matrix) -> Matrix:
        rows, lead = x.shape[0], len(self.indicators)
        blocks, mixed = row_blocks(rows, self.count), len(self.numeric) < self.layout.width
        if len(blocks) == 1 and not mixed:
            return terms_at(self.basis, x)
        require_memory(
            rows * self.width,
            f"A basis of {self.count:,} terms on {rows:,} rows",
            "Use fewer terms or columns.",
        )
        z = np.empty((rows, self.width), dtype=x.dtype)
        for block in blocks:
            z[block, lead:] = terms_at(self.basis, x[block][:, self.numeric] if mixed else x[block])
            if lead:
                z[block, :lead] = self.layout.expand(x[block])[:, self.indicators]
        return z

    def factors(self, encoded: FloatArray) -> FloatArray:
        """A product is penalized as the hardest of its columns, and so is kept only if all are."""
        own = encoded[self.numeric]
        terms = np.array([own[inputs].max() for inputs in self._inputs])
        if terms.all() and not own.all():
            raise InputError(
                "Every term of this basis mixes all numeric columns, so it can't keep just some "
                'of them. Drop keep, or use basis="polynomial".'
            )
        return np.append(encoded[self.layout.sources[self.indicators]], terms)

    def restate(self, weights: FloatArray) -> FloatArray:
        if not isinstance(self.basis, Monomials):
            return weights
        return self._with_terms(weights, self.basis.uncentred(weights[self._own]))

    def restate_coef(self, coef: FloatArray) -> FloatArray:
        return self.restate(np.insert(coef, 0, 0, axis=0))[1:]

    def formula(self, weights: FloatArray) -> tuple[tuple[str, ...], FloatArray] | None:
        basis, own = self.basis, weights[self._own]
        if not isinstance(basis, Monomials) or basis.cancellation(own) < _CANCELLATION:
            return None
        powers, centred = basis.centred(own)
        return self._named(powers), self._with_terms(weights, centred)

    @property
    def _own(self) -> IntArray:
        """Where the constant and the basis's terms are among the weights."""
        return np.append(0, 1 + len(self.indicators) + np.arange(self.count))

    @property
    def _inputs(self) -> Sequence[Sequence[int]]:
        return self.basis.inputs() or [list(range(len(self.numeric)))] * self.count

    def _with_terms(self, weights: FloatArray, own: FloatArray) -> FloatArray:
        weights = weights.copy()
        weights[self._own] = own
        return weights

    def _named(self, basis: Basis) -> tuple[str, ...]:
        terms = basis.names([self.layout.names[j] for j in self.numeric])
        if terms is None:
            terms = [f"term {k + 1}" for k in range(self.count)]
        if len(terms) != self.count:
            raise InputError(f"The basis has {self.count} terms, but gives {len(terms)} names.")
        return (*(self.layout.expanded_names[j] for j in self.indicators), *terms)


def numeric_columns(layout: Layout) -> IntArray:
    """The encoded columns that a basis expands."""
    return np.delete(np.arange(layout.width), [*layout.categories, *layout.flags])


def terms_at(basis: Basis, x: Matrix) -> FloatArray:
    """A basis's columns, checked, since it may be the user's own."""
    x = dense(x)
    terms = np.asarray(basis.columns(x), dtype=x.dtype)
    if terms.ndim != 2 or len(terms) != len(x):
        raise InputError(
            f"A basis must return an array shaped (rows, terms), but for {len(x)} rows this one "
            f"gave the shape {terms.shape}."
        )
    if not np.isfinite(terms).all():
        raise InputError(
            "The basis gave NaN or infinity. Check that it is defined for every row, and that "
            "its terms do not overflow."
        )
    return terms
