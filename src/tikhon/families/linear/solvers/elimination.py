"""A Hessian in which one category has many levels.

No row has two of its levels, so their part of the Hessian is diagonal, or has a small block for
each level if there are several outputs. Eliminating it leaves a dense matrix in the other
coefficients alone, and time and memory are linear in the levels.

References
----------
Henderson (1975), Best linear unbiased estimation and prediction under a selection model,
Biometrics 31: the mixed model equations, in which this is called absorption.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from tikhon.errors import require_memory
from tikhon.families.linear.solvers.ridge_steps import inverse_root
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Matrix

LEAST_RIDGE = 1e-10
"""A category's indicators add up to the intercept, and this share of a ridge tells them apart."""
# A direction is looked up in the rows if the least ridge is this share of its curvature, and is
# aliased if the rows then give it less than the second share.
_HELD_BACK, _ALIASED = 1e-4, 1e-7


class Partitioned:
    """A sparse Gram matrix. ``own`` has a row of coefficients for each level. Those that are
    neither there nor among the ``rest`` are left out."""

    def __init__(self, gram: Matrix, own: IntArray, rest: IntArray) -> None:
        require_memory(
            5 * len(rest) ** 2,
            f"The Hessian of {len(rest):,} weights beside the largest category's",
            "Use fewer columns or levels.",
        )
        self.own, self.rest, (levels, size) = own.ravel(), rest, own.shape
        top = gram[self.own]
        cells, self.blocks = top[:, self.own].tocoo(), np.zeros((levels, size, size))
        self.blocks[cells.row // size, cells.row % size, cells.col % size] = cells.data
        self.cross, self.corner = top[:, rest], gram[rest][:, rest].toarray()


class Eliminated:
    """The inverse of a Gram matrix plus a diagonal ``ridge``, raised to a positive ``least``.

    It is ``inverse`` in the levels, plus the square of ``root @ [-pull.T, identity]``.
    """

    def __init__(self, parts: Partitioned, ridge: FloatArray, least: FloatArray) -> None:
        self.own, self.rest, self.added = parts.own, parts.rest, np.maximum(least - ridge, 0)
        self.ridge = ridge = np.maximum(ridge, least)
        self.restored = self.aliased = slice(0)  # Rows of the root.
        levels, size, _ = parts.blocks.shape
        self.blocks = parts.blocks + ridge[self.own].reshape(levels, size, 1) * np.eye(size)
        inverses = 1 / self.blocks if size == 1 else np.linalg.inv(self.blocks)
        self.inverse = sparse.bsr_array(
            (inverses, np.arange(levels), np.arange(levels + 1))
        ).tocsr()
        self.pull = self.inverse @ parts.cross
        remainder = parts.corner + np.diag(ridge[self.rest]) - (parts.cross.T @ self.pull).toarray()
        self.root = inverse_root(remainder, 1e-6 * LEAST_RIDGE)
        self._pivots = self.root.diagonal() ** 2

    def resolve(self, rows: Matrix, weights: FloatArray) -> None:
        """Tell aliased columns from nearly collinear ones, and take the least ridge off those.

        The Gram matrix has too few digits for that, and the ``rows`` that it came from have twice
        as many.
        """
        if np.sum(self.root**2 @ self.added[self.rest]) < _HELD_BACK**1.5:
            return
        shares, axes = np.linalg.eigh(self._through_root(self.added))
        self.root, first = axes.T @ self.root, int(np.searchsorted(shares, _HELD_BACK))
        held = self.root[first:]
        directions = np.zeros((len(self.ridge), len(held)))
        directions[self.own], directions[self.rest] = -self.pull @ held.T, held.T
        self.aliased = slice(first, None)
        # The least ridge is in the pull too, so even an aliased direction moves the rows a little.
        slips = directions[self.own] * self.added[self.own, None]
        doubt = slips.T @ (self.inverse @ slips)
        # One mixture of them shows if all are aliased, as those of nested categories are.
        mix = np.cos(np.arange(len(held)))
        if weights @ (rows @ (directions @ mix)) ** 2 < _ALIASED + 1.01 * mix @ doubt @ mix:
            return
        gram = np.zeros((len(held),) * 2)
        for part in row_blocks(len(weights), len(held), 2**19):
            links = rows[part] @ directions
            gram += links.T * weights[part] @ links
        curvatures, axes = np.linalg.eigh(gram - 4 * doubt)
        middle = first + int(np.searchsorted(curvatures, _ALIASED))
        self.root[first:], seen = axes.T @ held, axes[:, middle - first :]
        self.aliased, self.restored = slice(first, middle), slice(middle, None)
        ridge = directions.T * (self.ridge - self.added) @ directions
        hessian = seen.T @ (gram + ridge) @ seen
        self.root[middle:] = inverse_root(hessian, 0) @ self.root[middle:]

    def solve(self, vectors: FloatArray) -> FloatArray:
        """The inverse times some columns."""
        own, solved = vectors[self.own], np.zeros_like(vectors)
        rest = self.root.T @ (self.root @ (vectors[self.rest] - self.pull.T @ own))
        solved[self.own], solved[self.rest] = self.inverse @ own - self.pull @ rest, rest
        return solved

    def log_determinant(self) -> float:
        """Over the ridge's own."""
        own = np.linalg.slogdet(self.blocks)[1].sum() - np.log(self.ridge[self.own]).sum()
        return float(own - np.log(self._pivots * self.ridge[self.rest]).sum())

    def dof(self, squared: bool = False) -> float:
        """The trace of the inverse times the Gram matrix, or of that product's square."""
        own, rest = self._shrinkage
        count, removed = len(self.own) + len(self.rest), own.trace() + np.trace(rest)
        if not squared:
            return float(count - removed)
        pulled = self.pull * self.ridge[self.own, None]
        mixed = np.vdot(self.root @ (pulled.T @ self.inverse @ pulled).toarray(), self.root)
        return float(count - 2 * removed + (own * own.T).sum() + 2 * mixed + np.vdot(rest, rest))

    @cached_property
    def _shrinkage(self) -> tuple[Matrix, FloatArray]:
        """The ridge, seen through each of the two parts of the inverse."""
        rest, restored = self._through_root(self.ridge), self.restored
        if rest[restored].size:
            rest[restored] = self._through_root(self.ridge - self.added)[restored]
            rest[:, restored] = rest[restored].T
        return self.inverse * self.ridge[self.own], rest

    def _through_root(self, ridge: FloatArray) -> FloatArray:
        pulled = (self.pull.T @ (self.pull * ridge[self.own, None])).toarray()
        return self.root @ (pulled + np.diag(ridge[self.rest])) @ self.root.T

    def variances(self, designs: list[Matrix]) -> FloatArray:
        """Shaped (rows, outputs, outputs), given each output's sparse rows in all coefficients."""
        owns, rests = ([one[:, part] for one in designs] for part in (self.own, self.rest))
        variances = np.empty((designs[0].shape[0], len(designs), len(designs)))
        for k, pulled in enumerate(one @ self.inverse for one in owns):
            variances[:, k] = np.column_stack([(pulled * other).sum(axis=1) for other in owns])
        # In the order of their levels, a block of rows needs few rows of the pull.
        order = np.argsort(sum((one != 0) @ np.arange(len(self.own)) for one in owns))
        owns, rests = ([one[order] for one in part] for part in (owns, rests))
        root = np.ascontiguousarray(self.root.T)
        for rows in row_blocks(len(order), len(root) * len(designs), 2**19):
            whitened = []
            for own, rest in zip(owns, rests, strict=True):
                used = np.unique((own := own[rows]).indices)
                whitened.append(rest[rows] @ root)
                whitened[-1] -= own[:, used] @ (self.pull[used] @ root)
            products = [[np.vecdot(one, other) for one in whitened] for other in whitened]
            variances[order[rows]] += np.transpose(products)
        return variances
