"""Linear models with any smooth loss and any penalty."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, Split, Validation, ladder, shortcuts
from tikhon.contracts.shortcuts import Digest
from tikhon.data.sample import Sample
from tikhon.families.linear.iterative import IterativePath, SeparateFolds
from tikhon.families.linear.model import Uncertainty
from tikhon.families.linear.solvers.glm_path import GlmPaths
from tikhon.families.linear.solvers.influence import Influence
from tikhon.families.linear.solvers.ridge_steps import MAX_FACTORIZED
from tikhon.families.linear.solvers.warm_starts import ALPHAS_PER_DECADE, Fits, alpha_grid
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import cores, map_threads, row_blocks
from tikhon.penalties import ElasticNet
from tikhon.plain import FloatArray, IntArray, Knobs, is_sparse

T = TypeVar("T")

_PER_DECADE = 24
_MAX_TOGETHER = 16
# A fold in which a column's spread shrinks below this share needs its own standardization.
_SHRUNK = 1e-2


def alo_is_reliable(sample: Sample) -> bool:
    """Where it chooses a ridge as well as ten folds do: see benchmarks/approximate_loo.py.

    It keeps the scaling fixed, which flatters a sparse column of one or two cells.
    """
    return len(sample) >= 100 and not is_sparse(sample.x)


class GlmPath(IterativePath):
    known_hessian: Callable[[IntArray], FloatArray] | None = None
    _last_influence: tuple[float, Influence] | None = None

    @cached_property
    def whole(self) -> tuple[GlmPaths, int]:
        """The solver that has all rows as one of its sets. A validation puts in its own."""
        return GlmPaths(self.problem, self.shares[None], self.scales()[None]), 0

    @cached_property
    def weight_count(self) -> int:
        classes = self.sample.loss.classes
        return (len(self.terms.factors) + 1) * (classes if classes > 2 else 1)

    @cached_property
    def has_hessian(self) -> bool:
        """Where weights jump as the data move, counting them understates the freedom."""
        count = self.weight_count
        active = min(count, len(self.sample)) if self.group_penalty.l1_strength else count
        return self.terms.penalty.convex and active <= MAX_FACTORIZED

    def shortcut(self, protocol: type[T]) -> T | None:
        valid = (
            self.terms.penalty.convex if protocol is shortcuts.LeavesOneOut else self.has_hessian
        )
        return super().shortcut(protocol) if valid else None

    @cached_property
    def default_risk(self) -> Any:
        """A Hessian for each alpha is cheaper than ten folds, if there are few weights or rows."""
        cheap = self.weight_count <= 64 or max(len(self.sample), self.weight_count) <= 500
        return (
            "alo" if self.group_penalty.is_ridge and cheap and alo_is_reliable(self.sample) else 10
        )

    def fits(self, alphas: FloatArray) -> Fits:
        solver, which = self.whole
        return solver.fits(alphas, which)

    def solve_finally(self, alpha: float) -> Fits:
        solver, which = self.whole
        return solver.final(alpha, which)

    @property
    def alpha_max(self) -> float:
        solver, which = self.whole
        return float(solver.alpha_maxes[which])

    def automatic_alphas(self) -> Axis:
        """Down from the flat fit, for as long as the risk goes on falling."""
        alpha_max, (rows, columns) = self.alpha_max, self.z.shape
        if self.group_penalty.is_ridge:
            return self.ridge_alphas(float(self.whole[0].null_hessians[self.whole[1]]))
        if not self.terms.penalty.convex:
            reach = 2 if self.terms.penalty.prox(1e-6, 1.0) == 0 else 4
            start = range(reach * ALPHAS_PER_DECADE)
            return Axis("alpha", alpha_grid(alpha_max, 0), start, margin=ALPHAS_PER_DECADE)
        # Without an L1 part, alpha_max is three decades above where the weights begin to grow.
        idle = 3 if self.group_penalty.l1_strength < 0.01 else 0
        values = ladder(alpha_max, alpha_max * 1e-4 / 10**idle, _PER_DECADE)
        if rows > columns:
            # Only data with next to no noise goes on from there.
            tail = 12 if self.sample.loss.quadratic else 4
            values = np.append(values, values[-1] * 10 ** -(np.arange(1, tail + 1) / 2))
        decades = idle + (1 if columns > 64 else 2 if self.known_hessian is None else 4)
        return Axis("alpha", values, range(decades * _PER_DECADE + 1), margin=_PER_DECADE // 3)

    def influence(self, alpha: float) -> Influence:
        if self._last_influence is None or self._last_influence[0] != alpha:
            fit = self._finals.get(alpha) or self.fits(np.array([alpha]))
            parts = self.problem, self.shares, self.scales(), alpha, fit, self.known_hessian
            self._last_influence = alpha, Influence(*parts)
        return self._last_influence[1]

    @cached_property
    def _dofs(self) -> dict[float, float]:
        return {}

    @cached_property
    def _counts_weights(self) -> bool:
        """Whether the degrees of freedom are the number of nonzero weights."""
        alone = len(self.group_penalty.group_ptr) > len(self.terms.factors)
        return alone and self.terms.penalty == ElasticNet(1)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        alphas = knobs["alpha"].tolist()
        if self._counts_weights:
            chosen = self._finals.get(alphas[0]) if len(alphas) == 1 else None
            return self._counted_dof(chosen or self.fits(knobs["alpha"]), knobs["alpha"])
        if not self.has_hessian and self._active(knobs["alpha"]).max() > MAX_FACTORIZED:
            return np.full(len(knobs), np.nan)
        if squared:
            return np.array([self.influence(alpha).dof(squared) for alpha in alphas])
        for alpha in set(alphas) - self._dofs.keys():
            self._dofs[alpha] = self.influence(alpha).dof()
        return np.array([self._dofs[alpha] for alpha in alphas])

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        """Exact at as many alphas as is cheap. Between those, a rough count is scaled to match."""
        alphas = knobs["alpha"]
        rough = self._counted_dof(self.fits(alphas), alphas)
        if self._counts_weights:
            return rough
        size = float(self._active(alphas).max())
        cost = (size if self.known_hessian else len(self.sample) + size) * size**2 + 3e7
        if count := int(min(5e8 // cost, len(alphas))):
            self.dof(knobs[np.linspace(len(alphas) - 1, 0, count).round().astype(np.intp)])
        exact = np.flatnonzero([alpha in self._dofs for alpha in alphas.tolist()])
        if not len(exact):
            return np.full(len(alphas), np.nan)
        ratios = self.dof(knobs[exact]) / rough[exact]
        return rough * np.interp(np.arange(len(alphas)), exact, ratios)

    def _active(self, alphas: FloatArray) -> IntArray:
        return np.count_nonzero(self.fits(alphas).coef, axis=(0, 2))

    def _counted_dof(self, fits: Fits, alphas: FloatArray) -> FloatArray:
        """The count of nonzero weights, less what a ridge would take from uncorrelated ones."""
        used, links = fits.coef != 0, fits.coef.shape[2]
        counts = used.sum(axis=2) - (links > 1) * used.all(axis=2)
        ridge = 1 - getattr(self.terms.penalty, "l1_ratio", not self.group_penalty.is_ridge)
        if ridge:
            ridges = ridge * (self.terms.factors * self.scales()[1:] ** 2)[fits.columns]
            counts = counts / (
                1 + np.outer(ridges, alphas) * (5 if self.sample.loss.classes else 1)
            )
        return np.minimum(counts.sum(axis=0) + 1.0 * max(links - 1, 1), links * len(self.sample))

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        self.fits(knobs["alpha"])
        links = []
        for alpha in knobs["alpha"].tolist():
            link, self._dofs[alpha] = self.influence(alpha).leave_one_out()
            links.append(self.per_link(link))
        blocks = row_blocks(len(self.sample), len(links))
        return [digest(rows, np.stack([link[rows] for link in links], axis=1)) for rows in blocks]

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        def of_block(rows: IntArray) -> T:
            # Leaving the other rows their shares keeps the total penalty.
            shares = np.tile(self.shares, (len(rows), 1))
            shares[np.arange(len(rows)), rows] = 0
            scales = [self.scales(1.0 * (r > 0)) for r in self.problem.relative_spreads(shares)]
            solver = GlmPaths(self.problem, shares, np.array(scales))
            links = [
                solver.fits(knobs["alpha"], k).link(self.z, rows[[k]]) for k in range(len(rows))
            ]
            return digest(rows, self.per_link(np.concatenate(links)))

        count = len(self.sample)
        blocks = np.array_split(np.arange(count), -(-count // _MAX_TOGETHER))
        return map_threads(of_block, blocks, 0 if self.problem.small else np.inf)

    def uncertainty(self, alpha: float) -> Uncertainty | None:
        """The Gaussian posterior at the fit, under a ridge prior. Selection would void it."""
        rows, columns = self.z.shape
        tall = columns < min(rows - 1, MAX_FACTORIZED) and not is_sparse(self.z)
        if not (tall and self.group_penalty.is_ridge) or self.sample.loss.classes > 2:
            return None
        self._last_influence = None
        influence, (mean, spread) = self.influence(alpha), self.scaling
        noise = 1.0 / rows
        if not self.sample.loss.known_dispersion:
            gradient = self.problem.datafit.derivatives(
                influence.link, np.ones((1, rows))
            ).gradient.ravel()
            noise = self.shares @ gradient**2 / max(rows - influence.dof(), 1)
        # The root is triangular, so only its first row is the intercept's alone.
        used, root, hessian = influence.active[1:] - 1, influence.root, influence.hessian
        directions, centre = np.zeros((columns, len(used))), mean.copy()
        directions[used] = root[1:, 1:].T * reciprocal(spread)[used, None]
        centre[used] += hessian[0, 1:] / hessian[0, 0] * spread[used]
        exact = alpha == 0 and abs(influence.dof() - columns - 1) < 1e-3
        base = np.asarray(noise / hessian[0, 0])
        return Uncertainty(centre, directions, np.full(len(used), noise), base, exact)

    def validation(self, splits: Sequence[Split]) -> Validation:
        # Which minimum a nonconvex fit finds depends on every step of the way there.
        if self.terms.design.depends_on_rows or not self.terms.penalty.convex:
            return SeparateFolds(self, splits)
        return JointFolds(self, splits)


class JointFolds(SeparateFolds):
    """Folds as sets of rows of the one design, solved a group to a core."""

    path: GlmPath

    def __init__(self, path: GlmPath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits)
        weights = path.sample.weights
        sets = [np.bincount(train, minlength=len(weights)) * weights for train, _ in splits]
        shares = np.array([*sets, weights])
        shares /= shares.sum(axis=1, keepdims=True)
        spreads = path.problem.relative_spreads(shares[:-1])
        scales = np.array([*map(path.scales, spreads), path.scales()])
        self.apart = np.flatnonzero(((spreads > 0) & (spreads < _SHRUNK)).any(axis=1))
        joint = np.setdiff1d(np.arange(len(shares)), self.apart)
        count = max(1 if path.problem.small else cores(), -(-len(joint) // _MAX_TOGETHER))
        self.groups = np.array_split(joint[::-1], min(count, len(joint)))
        self.places: dict[int, tuple[GlmPaths, int]] = {}
        for group in self.groups:
            solver = GlmPaths(path.problem, shares[group], scales[group])
            self.places |= {int(split): (solver, k) for k, split in enumerate(group)}
        vars(path).setdefault("whole", self.places[len(splits)])

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        if split not in self.places:
            return super().predict(split, knobs)
        link = self._fits(split, knobs).link(self.path.z, self.splits[split].test)
        return self.path.per_link(link)

    def losses(self, knobs: Knobs) -> FloatArray:
        losses = np.empty((len(self.splits), len(knobs)))

        def of_group(group: IntArray) -> None:
            for split in group[group < len(self.splits)].tolist():
                losses[split] = self.path.total_loss(
                    self._fits(split, knobs), self.splits[split].test
                )

        map_threads(of_group, self.groups, 0 if self.path.problem.small else np.inf)
        for split in self.apart.tolist():
            losses[split] = self.split_loss(split, knobs)
        return losses

    def _fits(self, split: int, knobs: Knobs) -> Fits:
        solver, which = self.places[split]
        return solver.fits(knobs["alpha"], which)
