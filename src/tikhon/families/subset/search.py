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
# Each group of so many columns doubles the searches that are spared them, so there may be few.
_WIDE, _MOST_WIDE = 50, 4
_WELL_CONDITIONED = 1e-3  # With no smaller pivot, a Cholesky factor tells the rank safely.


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
        self.products, self.group_ptr, self.kept, self.effort = products, group_ptr, kept, effort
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
        new = [size for size in new if size not in self._fits]
        if new and self._halves:
            self._search_halves(np.array(new))
        elif new:
            self._search(new)
        return [self._fits[size] for size in sizes.tolist()]

    def unstandardize(self, fit: SubsetFit) -> FloatArray:
        """A fit's coefficients for its columns as they were given."""
        return fit.coef * self.products.scale[fit.columns] * self.products.spread[-1]

    @cached_property
    def _halves(self) -> dict[bool, "Subsets"]:
        """Where a few categories make up most columns: the searches among the other groups, with
        the widest one in and with it out. Neither has to sweep its levels."""
        widths, products, wide = self._widths, self.products, self._widths >= _WIDE
        pays = 0 < wide.sum() <= _MOST_WIDE and widths[wide].mean() >= widths[~wide].sum()
        if not (pays and isinstance(products, HeldProducts)):
            return {}
        others = np.arange(len(widths)) != (widest := widths.argmax())
        rest = np.append(np.repeat(others, widths), True)
        terms = np.append(0, np.cumsum(widths[others])), self.kept[others], self.effort / 2
        return {
            taken: Subsets(
                products.net_of(np.flatnonzero(rest), np.flatnonzero(~rest & taken), DEPENDENT),
                *terms,
            )
            for taken in ([True] if self.kept[widest] else [False, True])
        }

    def _search_halves(self, sizes: IntArray) -> None:
        best, proven = dict[int, tuple[float, BoolArray]](), set(sizes.tolist())
        for taken, half in self._halves.items():
            own = sizes[(half.n_kept <= sizes - taken) & (sizes - taken <= len(half.kept))]
            for size, fit in zip(own.tolist(), half.fits(own - taken), strict=True):
                error = fit.error * half.products.spread[-1] ** 2
                if size not in best or error < best[size][0] - TIE:
                    best[size] = error, np.insert(fit.members, self._widths.argmax(), taken)
                if size - taken not in half.proven:
                    proven.discard(size)
        self._fits |= {size: self._fit(members) for size, (_, members) in best.items()}
        self.proven |= proven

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
        coef, least, rank = _least_norm(gram, xty) if len(gram) else (xty, 1.0, 0)
        error = max(float(products[-1, -1] - xty @ coef), 0.0)
        accurate = min(least, error) * GRAM_CONDITION > 1
        return SubsetFit(members, columns, coef, error, rank, accurate)


def _least_norm(gram: FloatArray, xty: FloatArray) -> tuple[FloatArray, float, int]:
    """The solution, about the least variance of any direction that counts, and their number."""
    from scipy.linalg import lapack

    rounding = 1e-14 * len(gram)
    upper, order, rank, _ = lapack.dpstrf(gram, tol=rounding)
    if (least := upper[rank - 1, rank - 1] ** 2) <= _WELL_CONDITIONED:
        values, axes = np.linalg.eigh(gram)
        clear = values > rounding
        coef = axes[:, clear] @ (xty @ axes[:, clear] / values[clear])
        return coef, values[clear][0], int(clear.sum())
    first, coef = np.asfortranarray(upper[:rank, :rank]), np.zeros(len(gram))
    coef[:rank] = lapack.dpotrs(first, xty[order[:rank] - 1])[0]
    if rank < len(gram):
        copied = lapack.dtrtrs(first, upper[:rank, rank:])[0]
        null = np.linalg.qr(np.vstack([copied, -np.eye(len(gram) - rank)])).Q
        coef -= null @ (coef @ null)
    return coef[np.argsort(order)], least, rank
