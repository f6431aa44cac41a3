"""The best subset of each size: proven where a fixed amount of work allows, searched elsewhere."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.families.subset.branch import DEPENDENT, TIE, Incumbents, improve
from tikhon.families.subset.products import CrossProducts, HeldProducts
from tikhon.families.subset.swap import Swaps
from tikhon.numerics.spectrum import GRAM_CONDITION
from tikhon.plain import BoolArray, FloatArray, IntArray

# Arithmetic operations for proofs: the most up to a number of groups, and ever less beyond it,
# where few sizes can be proven at any price.
_MAX_FLOPS, _FULL_GROUPS, _MIN_FLOPS = 4e9, 42, 4e7
_ALL_AT_ONCE = 72  # Up to this many groups, one tree for all sizes may finish, and is tried first.
_TREE_VALUES = 2**24  # Limits a tree's matrices to 128 MB.
# Of the budget: for all sizes at once, from the smallest up, and from the largest down.
_TOGETHER, _UPWARD, _DOWNWARD = 0.5, 0.45, 0.05


class SubsetFit(NamedTuple):
    """Least squares on some groups, in standardized terms. ``error`` is a fraction of the variance.

    ``accurate`` tells whether cross-products have left ten digits in both ``coef`` and ``error``.
    """

    members: BoolArray
    columns: IntArray
    coef: FloatArray
    error: float
    rank: int
    accurate: bool


class Subsets:
    """Needs only products. A size counts groups, the ``kept`` ones included."""

    def __init__(
        self, products: CrossProducts, group_ptr: IntArray, kept: BoolArray, effort: float
    ) -> None:
        self.products, self.group_ptr, self.kept = products, group_ptr, kept
        self.n_kept, self._widths = int(kept.sum()), np.diff(group_ptr)
        fraction = min(_FULL_GROUPS / max(len(kept) - self.n_kept, 1), 1) ** 5
        self._budget = effort * max(_MAX_FLOPS * fraction, _MIN_FLOPS)
        self.proven = {self.n_kept, len(kept)}
        self._fits: dict[int, SubsetFit] = {}
        self._swapped: dict[int, BoolArray] = {}
        self._least_unproven = len(kept)

    def fits(self, sizes: IntArray) -> list[SubsetFit]:
        new = sorted(set(sizes.tolist()) - self._fits.keys())
        for size in {self.n_kept, len(self.kept)}.intersection(new):
            self._fits[size] = self._fit(self.kept | (size > self.n_kept))
        if new := [size for size in new if size not in self._fits]:
            self._search(new)
        return [self._fits[size] for size in sizes.tolist()]

    def unstandardize(self, fit: SubsetFit) -> FloatArray:
        """A fit's coefficients for its columns as they were given."""
        return fit.coef * self.products.scale[fit.columns] * self.products.spread[-1]

    def _search(self, sizes: list[int]) -> None:
        if len(self.kept) - self.n_kept <= _ALL_AT_ONCE:
            self._prove(sizes, self._budget * _TOGETHER)
        sizes = [size for size in sizes if size not in self.proven]
        for size in sizes:
            while size not in self._swapped:
                self._swaps.grow()
                self._swapped[int(self._swaps.members.sum())] = self._swaps.members.copy()
            self._offer(size, self._swapped[size])
        # Adding the best group has tried every subset of the first size.
        self.proven.update({self.n_kept + 1}.intersection(sizes))
        hopeful = [size for size in sizes if size < self._least_unproven]
        self._prove_in_turn(hopeful, self._budget * _UPWARD)
        self._least_unproven = min([self._least_unproven, *(set(sizes) - self.proven)])
        nearly_all = [size for size in sizes[::-1] if size > 0.75 * len(self.kept)]
        self._prove_in_turn(nearly_all, self._budget * _DOWNWARD)

    def _prove_in_turn(self, sizes: list[int], budget: float) -> None:
        for size in sizes:
            if size not in self.proven:
                budget -= self._prove([size], budget)
            if size not in self.proven:
                return

    def _prove(self, sizes: list[int], budget: float) -> float:
        """Branch and bound for these sizes together. Returns the work spent."""
        free, added = ~self.kept, np.array(sizes) - self.n_kept
        values = (added.max() + 2) * len(self.products.mean) ** 2
        if budget <= 0 or values > _TREE_VALUES or not isinstance(self.products, HeldProducts):
            return 0
        count = int(free.sum())
        best = Incumbents(np.full(count + 1, np.inf), np.zeros((count + 1, count), dtype=bool))
        for size in self._fits.keys() & sizes:
            best.errors[size - self.n_kept] = self._fits[size].error
        before, group_ptr = best.errors.copy(), np.append(0, np.cumsum(self._widths[free]))
        wanted = np.isin(np.arange(count + 1), added)
        finished, spent = improve(self._net_of_kept, group_ptr, best, wanted, budget)
        for more in np.flatnonzero(best.errors < before).tolist():
            members = self.kept.copy()
            members[free] = best.members[more]
            self._offer(self.n_kept + more, members)
        if finished:
            self.proven.update(sizes)
        return spent

    def _offer(self, size: int, members: BoolArray) -> None:
        fit = self._fit(members)
        if size not in self._fits or fit.error < self._fits[size].error - TIE:
            self._fits[size] = fit

    @cached_property
    def _swaps(self) -> Swaps:
        return Swaps(self.products, self.group_ptr, self.kept)

    @cached_property
    def _net_of_kept(self) -> FloatArray:
        assert isinstance(self.products, HeldProducts)
        matrix, kept = self.products.matrix, np.append(np.repeat(self.kept, self._widths), False)
        for column in np.flatnonzero(kept):
            if matrix[column, column] > DEPENDENT:
                matrix = matrix - np.outer(matrix[column], matrix[column] / matrix[column, column])
        return matrix[np.ix_(~kept, ~kept)] if kept.any() else matrix

    def _fit(self, members: BoolArray) -> SubsetFit:
        """Dependent columns share their coefficient, in the way of least norm."""
        varying = np.repeat(members, self._widths) & (self.products.spread[:-1] > 0)
        columns = np.flatnonzero(varying)
        products = self.products.among(np.append(columns, len(varying)))
        gram, xty = products[:-1, :-1], products[-1, :-1]
        try:
            least = np.linalg.cholesky(gram).diagonal().min(initial=1) ** 2
        except np.linalg.LinAlgError:
            least = 0
        if least > 1e-3:  # Far from singular, so the quick way is safe.
            coef, rank = np.linalg.solve(gram, xty), len(gram)
        else:
            values, axes = np.linalg.eigh(gram)
            clear = values > 1e-14 * len(gram)
            coef = axes[:, clear] @ (xty @ axes[:, clear] / values[clear])
            least, rank = values[clear][0], int(clear.sum())
        error = max(float(products[-1, -1] - xty @ coef), 0.0)
        accurate = min(least, error) * GRAM_CONDITION > 1
        return SubsetFit(members, columns, coef, error, rank, accurate)
