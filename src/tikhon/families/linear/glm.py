"""Linear models with any smooth loss and any penalty."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, Split, Validation
from tikhon.contracts.shortcuts import Digest
from tikhon.data.sample import Sample
from tikhon.families.linear.iterative import IterativePath, SeparateFolds
from tikhon.families.linear.model import Uncertainty
from tikhon.families.linear.smooth import FEW_WEIGHTS, SmoothBase
from tikhon.families.linear.solvers.glm_path import GlmPaths
from tikhon.families.linear.solvers.influence import Influence
from tikhon.families.linear.solvers.ridge_steps import MAX_FACTORIZED
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.families.shared.few_events import has_few_events
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import cores, map_threads
from tikhon.plain import FloatArray, IntArray, Knobs, is_sparse

T = TypeVar("T")

# A solver's arrays grow with its sets of rows, so it gets no more than this many.
_MAX_TOGETHER = 16
# Up to this many rows and weights, a Hessian for each alpha is cheap.
_SMALL_SIDE = 500
# A fold in which a column's spread shrinks below this share needs its own standardization.
_SHRUNK = 1e-2


def alo_is_reliable(sample: Sample) -> bool:
    """Where it chooses a ridge as well as ten folds do: see benchmarks/approximate_loo.py.

    It keeps the scaling fixed, which flatters a sparse column of one or two cells.
    """
    return len(sample) >= 100 and not is_sparse(sample.x) and not has_few_events(sample)


class GlmPath(SmoothBase, IterativePath):
    solver_type: type[GlmPaths] = GlmPaths
    takes_constraints = True
    _whole: tuple[GlmPaths, int] | None = None
    _last_influence: tuple[float, Influence] | None = None

    @property
    def whole(self) -> tuple[GlmPaths, int]:
        """A solver, and which of its sets is all the rows."""
        if self._whole is None:
            solver = self.solver_type(self.problem, self.shares[None], self.scales()[None])
            self._whole = solver, 0
        return self._whole

    @cached_property
    def default_risk(self) -> Any:
        """A Hessian for each alpha is cheaper than ten folds, if there are few weights or rows."""
        weights = self.weight_count
        cheap = weights <= FEW_WEIGHTS or max(len(self.sample), weights) <= _SMALL_SIDE
        suits = cheap and self.group_penalty.is_ridge and alo_is_reliable(self.sample)
        return "alo" if suits and not self.terms.bounds else 10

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
        if not self.group_penalty.is_ridge:
            return super().automatic_alphas()
        solver, which = self.whole
        solver.alpha_maxes  # noqa: B018  (fits the null model, whose Hessians are read next)
        return self.ridge_alphas(float(solver.null_hessians[which]))

    def hessian(self, alpha: float) -> Influence:
        if self._last_influence is None or self._last_influence[0] != alpha:
            self._last_influence = alpha, self.influence(alpha)
        return self._last_influence[1]

    def influence(self, alpha: float, information: FloatArray | None = None) -> Influence:
        parts = self.problem, self.shares, self.scales(), alpha, self.fit_at(alpha)
        return Influence(*parts, self.known_hessian, information)

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        self.fits(knobs["alpha"])
        return self.digested(knobs, self.newton_left_out, digest)

    def newton_left_out(self, alpha: float) -> FloatArray:
        link, self._dofs[alpha] = self.hessian(alpha).leave_one_out()
        return self.per_link(link)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        def of_block(rows: IntArray) -> T:
            # Leaving the other rows their shares keeps the total penalty.
            shares = np.tile(self.shares, (len(rows), 1))
            shares[np.arange(len(rows)), rows] = 0
            scales = self.scales() * np.insert(self.problem.relative_spreads(shares) > 0, 0, 1, 1)
            solver = self.solver_type(self.problem, shares, scales)
            links = [
                solver.fits(knobs["alpha"], k).link(self.z, rows[[k]]) for k in range(len(rows))
            ]
            return digest(rows, self.per_link(np.concatenate(links)))

        count = len(self.sample)
        blocks = np.array_split(np.arange(count), -(-count // _MAX_TOGETHER))
        return map_threads(of_block, blocks, 0 if self.problem.small else np.inf)

    @property
    def _is_gaussian(self) -> bool:
        """Whether the posterior is, under a ridge prior. Selection or bounds would upset it."""
        return self.group_penalty.is_ridge and not self.terms.bounds and self.loss.classes <= 2

    def uncertainty(self, alpha: float) -> Uncertainty | None:
        rows, columns = self.z.shape
        tall = columns < min(rows - 1, MAX_FACTORIZED) and not is_sparse(self.z)
        if not (tall and self._is_gaussian):
            return None
        (influence, dispersion), (mean, spread) = self._expected(alpha), self.scaling
        noise = dispersion / rows
        # The root is triangular, so only its first row is the intercept's alone.
        first, root, hessian = int(self.terms.intercept), influence.root, influence.hessian
        used = influence.active[first:] - 1
        directions, centre, base = np.zeros((columns, len(used))), mean * first, np.zeros(())
        directions[used] = root[first:, first:].T * reciprocal(spread)[used, None]
        if self.terms.intercept:
            centre[used] += hessian[0, 1:] / hessian[0, 0] * spread[used]
            base = np.asarray(noise / hessian[0, 0])
        exact = alpha == 0 and abs(influence.dof() - columns - first) < 1e-3
        return Uncertainty(centre, directions, np.full(len(used), noise), base, exact)

    def _expected(self, alpha: float) -> tuple[Influence, float]:
        """The expected Hessian, which is Fisher's information, and Pearson's dispersion."""
        self._last_influence = None
        influence, loss, rows = self.hessian(alpha), self.sample.loss, len(self.sample)
        if loss.canonical and loss.known_dispersion:
            return influence, loss.dispersion
        link, offset = influence.link, self.sample.offset
        local = self.problem.datafit.derivatives(link, np.ones((1, rows)))
        information = loss.information(
            local.hessian[0], link[0] + (0 if offset is None else offset)
        )
        if not loss.canonical:
            influence = self.influence(alpha, information * self.shares)
        if loss.known_dispersion:
            return influence, loss.dispersion
        pearson = self.sample.weights @ (local.gradient[0] ** 2 / (information + 1e-300))[0]
        return influence, float(pearson / max(rows - influence.dof(), 1))

    def validation(self, splits: Sequence[Split]) -> Validation:
        # Which minimum a nonconvex fit finds depends on every step of the way there.
        if self.terms.design.depends_on_rows or not self.terms.penalty.convex:
            return SeparateFolds(self, splits)
        folds = JointFolds(self, splits)
        # Beside the folds, all rows cost little more. A solver that has begun keeps its fits.
        self._whole = self._whole or folds.places[len(splits)]
        return folds


class JointFolds(SeparateFolds):
    """Folds as sets of rows of the one design, solved a group to a core. All rows come last."""

    path: GlmPath

    def __init__(self, path: GlmPath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits)
        weights = path.sample.weights
        sets = [np.bincount(train, minlength=len(weights)) * weights for train, _ in splits]
        shares = np.array([*sets, weights])
        shares /= shares.sum(axis=1, keepdims=True)
        spreads = path.problem.relative_spreads(shares[:-1])
        terms = [path.terms_in(train) for train, _ in splits]
        scales = np.array([*map(path.scales, spreads, terms), path.scales()])
        self.apart = np.flatnonzero(((spreads > 0) & (spreads < _SHRUNK)).any(axis=1))
        joint = np.setdiff1d(np.arange(len(shares)), self.apart)
        count = max(1 if path.problem.small else cores(), -(-len(joint) // _MAX_TOGETHER))
        self.groups = np.array_split(joint[::-1], min(count, len(joint)))
        self.places: dict[int, tuple[GlmPaths, int]] = {}
        for group in self.groups:
            solver = path.solver_type(path.problem, shares[group], scales[group])
            self.places |= {int(split): (solver, k) for k, split in enumerate(group)}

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
