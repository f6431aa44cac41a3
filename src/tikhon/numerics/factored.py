"""Tall matrices that are kept as products, since multiplying them out would fill the memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix, Rows, dense, is_sparse


@dataclass(frozen=True, eq=False)
class Factored:
    """The product of ``first``, which has a row for each row, and the ``later`` matrices.

    That lets sparse columns be centred, or demeaned by level, and stay sparse.
    """

    first: Matrix
    later: tuple[Matrix, ...] = ()

    def __len__(self) -> int:
        return int(self.first.shape[0])

    def __matmul__(self, matrix: FloatArray) -> FloatArray:
        return self.first @ self.for_first(matrix)

    def for_first(self, matrix: FloatArray) -> FloatArray:
        """What ``first`` is multiplied by, to multiply the whole by ``matrix``."""
        return reduce(lambda product, factor: factor @ product, self.later[::-1], matrix)

    def summed(self, weights: FloatArray) -> FloatArray:
        """``weights @ self``."""
        return reduce(lambda product, factor: product @ factor, (self.first, *self.later), weights)

    def gram(self, weights: FloatArray) -> FloatArray:
        """``self.T @ diag(weights) @ self``."""
        first = self.first
        if is_sparse(first):
            gram = first.T @ (first * weights[:, None])
        else:
            blocks = row_blocks(len(first), first.shape[1], max(2**19, 2048 * first.shape[1]))
            gram = sum(_gram(first[rows], weights[rows]) for rows in blocks)
        for factor in self.later:
            gram = factor.T @ gram @ factor
        return dense(gram)

    def sums_by(self, codes: IntArray, weights: FloatArray) -> "Factored":
        """The weighted sum of the rows that have each code."""
        return Factored(_indicators(codes, weights).T.tocsr() @ self.first, self.later)

    def less(self, codes: IntArray, sums: "Factored") -> "Factored":
        """With the row of its code, from ``sums_by``, taken from each row."""
        from scipy import sparse

        if not is_sparse(self.first):
            return Factored(self.first - sums.first[codes], self.later)
        first = sparse.hstack([self.first, _indicators(codes, np.ones(len(codes)))], format="csr")
        second = sparse.vstack([sparse.eye_array(self.first.shape[1]), -sums.first], format="csr")
        return Factored(first, (second, *self.later))


@dataclass(frozen=True, eq=False)
class RowProducts:
    """For each row, the Kronecker product of its matrix in ``roots`` and its row of ``z``.

    It stands for an array shaped (rows, the roots' rows, the roots' columns * z's columns).
    """

    roots: FloatArray
    z: Factored

    def __len__(self) -> int:
        return len(self.roots)

    def __matmul__(self, matrix: FloatArray) -> FloatArray:
        [product] = self.times(matrix.reshape(len(matrix), -1), [slice(None)])
        return product.reshape(*product.shape[:2], *matrix.shape[1:])

    def times(self, matrix: FloatArray, blocks: Iterable[Rows]) -> Iterator[FloatArray]:
        """``self[rows] @ matrix`` for each block of rows."""
        parts = self.roots.shape[2]
        side_by_side = self.z.for_first(np.hstack(np.split(matrix, parts)))
        for rows in blocks:
            roots = self.roots[rows]
            product = (self.z.first[rows] @ side_by_side).reshape(len(roots), parts, -1)
            yield np.multiply(product, roots, out=product) if parts == 1 else roots @ product

    def total(self) -> FloatArray:
        """The sum over the first two axes."""
        return self.z.summed(self.roots.sum(axis=1).T).ravel()

    def scaled(self, factors: FloatArray) -> "RowProducts":
        return RowProducts(self.roots * factors[:, None, None], self.z)

    @cached_property
    def gram(self) -> FloatArray:
        """The products of the last axis, summed over the first two."""
        roots = np.ascontiguousarray(self.roots.T)
        lower = [
            [self.z.gram(np.einsum("ki,ki->i", one, other)) for other in roots[: a + 1]]
            for a, one in enumerate(roots)
        ]
        parts = range(len(roots))
        return np.block([[lower[max(a, b)][min(a, b)] for b in parts] for a in parts])


def _gram(block: FloatArray, weights: FloatArray) -> FloatArray:
    if weights.min() < 0:
        return block.T * weights @ block
    block = block * np.sqrt(weights)[:, None]  # BLAS then does half the work.
    return block.T @ block


def _indicators(codes: IntArray, values: FloatArray) -> Matrix:
    from scipy.sparse import csr_array

    return csr_array((values, codes, np.arange(len(codes) + 1)))
