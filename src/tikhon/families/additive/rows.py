"""From rows to the cross-products of an additive model's basis, and other passes over them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tikhon.bases.bsplines import Run
from tikhon.errors import require_memory
from tikhon.families.additive.block_ridge import Equations
from tikhon.families.additive.terms import Levels, Term
from tikhon.numerics import runs as loops
from tikhon.numerics.threads import cores, map_threads, row_blocks, single_threaded
from tikhon.plain import FloatArray, IntArray, Matrix

T = TypeVar("T")

# Fewer levels than this are quicker left in the dense matrix.
_WORTH_ELIMINATING = 40
_WORTH_THREADS = 2e7  # Operations. Fewer cost less than starting threads.
_CACHED_VALUES = 2**25  # 256 MB.


class TermBasis:
    """Where each term's functions lie among the columns of the design.

    The intercept is first. The category with the most levels is last, beyond the ``dense``
    columns. A term without columns stands for one of the rows' groupings.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = terms
        sizes = [term.size * isinstance(term, Levels) for term in terms]
        self.last = terms[int(np.argmax(sizes))] if max(sizes) >= _WORTH_ELIMINATING else None
        self.ordered = sorted(terms, key=lambda term: term is self.last)
        edges = np.cumsum([1, *(term.size for term in self.ordered)]).tolist()
        self.spans = dict(zip(self.ordered, map(slice, edges, edges[1:]), strict=True))
        self.size: int = edges[-1]
        self.dense = self.size - (self.last.size if self.last else 0)
        self.groupings = [term for term in terms if not term.columns]

    def inputs(self, term: Term, x: Matrix, groups: IntArray | None) -> list[Any]:
        """What a term is a function of. Without ``groups``, the rows are of no known group."""
        if term.columns:
            return term.select(x)
        return [np.full(len(x), -1) if groups is None else groups[:, self.groupings.index(term)]]


class RowBlock(NamedTuple):
    """Some rows of the design, as the loops of ``numerics.runs`` take them."""

    starts: IntArray
    values: FloatArray
    slots: IntArray


class TermMatrix:
    """A basis on some rows. Unless it is small or ``reused``, blocks are made anew in each pass.

    ``groups`` has a column of codes for each grouping.
    """

    def __init__(
        self, basis: TermBasis, x: Matrix, groups: IntArray | None = None, reused: bool = False
    ) -> None:
        self.basis, self.x, self.groups = basis, x, groups
        tall = min(max(2**18 // len(basis.terms), 2048), 2**15)
        # An even number of equal blocks keeps two cores busy to the end.
        count = 2 * (len(x) // (2 * tall) + 1)
        self.blocks = row_blocks(len(x), 1, max(len(x) // count + 1, 1000))
        values = 5 * len(x) * len(basis.terms)
        self.caching = reused or values < _CACHED_VALUES
        if reused:
            require_memory(values, f"An additive model of {len(x):,} rows", "Fit a sample of them.")
        self._cache: dict[int, RowBlock] = {}

    def equations(self, weights: FloatArray, response: FloatArray) -> Equations:
        """The cross-products of these rows, which add to those of any others."""
        basis, weighted = self.basis, weights * response

        def of_batch(blocks: Iterator[tuple[slice, RowBlock]]) -> Equations:
            gram, moment = np.zeros((basis.size, basis.dense)), np.zeros(basis.size)
            for rows, block in blocks:
                loops.add_products(*block, weights[rows], self._dense_runs(block), gram)
                loops.multiply_transposed(*block, weighted[rows], moment)
            gram[: basis.dense] += gram[: basis.dense].T.copy()
            # An indicator's square is its product with the intercept.
            return Equations(gram, gram[basis.dense :, 0].copy(), moment, 0.0, 0)

        sums = reduce(operator.add, self._in_batches(of_batch, len(basis.terms)))
        total = float(np.sum(weighted * response))
        return Equations(sums.gram, sums.counts, sums.moment, total, len(weights))

    def multiply(self, coef: FloatArray) -> FloatArray:
        """The design times each row of ``coef``: (outputs, rows)."""
        coef, out = np.ascontiguousarray(coef), np.zeros((len(coef), len(self.x)))

        def of_batch(blocks: Iterator[tuple[slice, RowBlock]]) -> None:
            for rows, block in blocks:
                for one, result in zip(coef, out, strict=True):
                    loops.multiply(*block, one, result[rows])

        self._in_batches(of_batch, len(coef))
        return out

    def multiply_transposed(self, columns: FloatArray) -> FloatArray:
        """Each row of ``columns`` times the design: (outputs, basis functions)."""
        columns = np.ascontiguousarray(columns)

        def of_batch(blocks: Iterator[tuple[slice, RowBlock]]) -> FloatArray:
            out = np.zeros((len(columns), self.basis.size))
            for rows, block in blocks:
                for one, result in zip(columns, out, strict=True):
                    loops.multiply_transposed(*block, one[rows], result)
            return out

        return np.sum(self._in_batches(of_batch, len(columns)), axis=0)

    def sandwich(self, apply: Callable[[FloatArray], FloatArray], columns: slice) -> FloatArray:
        """``Z.T @ A @ Z[:, columns]``, where ``apply`` multiplies each row of a matrix by A."""
        chosen = np.zeros((columns.stop - columns.start, len(self.x)))
        for rows in self.blocks:
            loops.fill_columns(*self._block(rows), columns.start, chosen[:, rows])
        products = apply(chosen)

        def of_batch(blocks: Iterator[tuple[slice, RowBlock]]) -> FloatArray:
            out = np.zeros((self.basis.size, len(products)))
            for rows, block in blocks:
                loops.multiply_matrix_transposed(*block, products[:, rows].T.copy(), out)
            return out

        return np.sum(self._in_batches(of_batch, len(products) // 8), axis=0)

    def variances(self, root: FloatArray, own: FloatArray | float = 0.0) -> FloatArray:
        """Each row's variance under the covariance ``root @ root.T``, plus the eliminated
        levels' ``own`` variances."""
        dense, out = self.basis.dense, np.zeros(len(self.x))
        # BLAS's own threads would go on spinning, and take a core from the pass below.
        with single_threaded():
            matrix = root @ root[:dense].T
        diagonal = np.einsum("ij,ij->i", root[dense:], root[dense:]) + own

        def of_batch(blocks: Iterator[tuple[slice, RowBlock]]) -> None:
            for rows, block in blocks:
                loops.add_quadratic(*block, matrix, self._dense_runs(block), out[rows])
                if self.basis.last:
                    out[rows] += diagonal[block.starts[-1] - dense]

        self._in_batches(of_batch, len(self.basis.terms))
        return np.maximum(out, 0)

    def _dense_runs(self, block: RowBlock) -> int:
        return len(block.starts) - (self.basis.last is not None)

    def _in_batches(
        self, work: Callable[[Iterator[tuple[slice, RowBlock]]], T], cost: int
    ) -> list[T]:
        """Share out the blocks among the cores. ``cost`` is the work per row and term."""
        operations = 40 * cost * len(self.x) * len(self.basis.terms)
        count = min(cores(), len(self.blocks)) if operations > _WORTH_THREADS else 1
        batches = [self.blocks[first::count] for first in range(count)]
        return map_threads(lambda own: work((rows, self._block(rows)) for rows in own), batches)

    def _block(self, rows: slice) -> RowBlock:
        if rows.start in self._cache:
            return self._cache[rows.start]
        x = np.asfortranarray(self.x[rows])
        runs = [(0, Run(np.zeros(len(x), np.intp), np.ones((1, len(x)))))]
        groups = None if self.groups is None else self.groups[rows]
        for term, span in self.basis.spans.items():
            columns = self.basis.inputs(term, x, groups)
            runs += [(span.start, run) for run in term.runs(*columns)]
        runs.sort(key=lambda item: -len(item[1].values))
        # Unsigned, the loops need not check for an index from the end.
        starts = np.empty((len(runs), len(x)), np.uint32)
        for out, (first, run) in zip(starts, runs, strict=True):
            np.add(run.start, first, out=out, casting="unsafe")
        slots = np.cumsum([0, *(len(run.values) for _, run in runs)])
        block = RowBlock(starts, np.concatenate([run.values for _, run in runs]), slots)
        if self.caching:
            self._cache[rows.start] = block
        return block
