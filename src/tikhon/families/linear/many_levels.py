"""Paths for categories with many levels, whose Hessians are never dense in the largest one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tikhon.bases.coded import Coded
from tikhon.contracts import Axis
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.families.linear.glm import GlmPath, alo_is_reliable
from tikhon.families.linear.iterative import IterativePath
from tikhon.families.linear.level_uncertainty import LevelPosterior, LevelUncertainty
from tikhon.families.linear.model import LinearModel
from tikhon.families.linear.solvers.elimination import LEAST_RIDGE, Eliminated, Partitioned
from tikhon.families.linear.solvers.influence import Influence
from tikhon.families.linear.solvers.level_influence import LevelInfluence
from tikhon.families.linear.solvers.ridge_steps import MAX_FACTORIZED
from tikhon.families.linear.solvers.standardized import standardize
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import FloatArray, Knobs, Matrix

T = TypeVar("T")

# With no more weights beside the largest category, a Hessian for each alpha beats ten folds.
_FEW_BESIDE = 500
_REFINEMENTS = 3
_FLAT_ALPHA = 1e100


class _ManyLevels(IterativePath):
    @cached_property
    def largest(self) -> Coded:
        assert self.terms.coded
        return Coded(self.terms.design, self.terms.coded.categories[:1])

    def _level_uncertainty(
        self, inverses: Sequence[Eliminated], noise: FloatArray, places: Sequence[int] = (0,)
    ) -> LevelUncertainty:
        """From inverses in the standardized columns, after the column of ones."""
        units = np.append(1, reciprocal(self.scaling[1])) * (self.scales() > 0)
        others, posteriors = np.append(0, self.largest.others + 1), []
        for one in inverses:
            pull = (one.pull * units[one.own, None]).tocsr()
            # Constant columns are in no Hessian.
            places_in_others, root = np.searchsorted(others, one.rest), np.zeros((len(others),) * 2)
            root[np.ix_(places_in_others, places_in_others)] = one.root
            # Only the least ridge bounds an aliased direction, which a dense fit leaves out too.
            root[places_in_others[one.aliased]] = 0
            parts = pull.data, places_in_others[pull.indices].astype(np.int32), pull.indptr
            posteriors.append(
                LevelPosterior(one.inverse.diagonal() * units[one.own] ** 2, *parts, root)
            )
        [column], centre = self.largest.categories, self.shift[self.largest.others]
        return LevelUncertainty(
            column, centre, units[others], noise, tuple(posteriors), tuple(places)
        )


class LevelsGlmPath(_ManyLevels, GlmPath):
    """Any smooth loss and any penalty."""

    @cached_property
    def default_risk(self) -> Any:
        """A fold lacks a tenth of each level's few rows, and so asks for too strong a ridge. But
        without a ridge, one Newton step can't leave out a row that has a level to itself."""
        alpha, [span] = self.terms.alpha, self.largest.spans.values()
        shrunk = (alpha is None or np.all(alpha)) and self.terms.factors[span].all()
        cheap = self.loss.outputs == 1 and self.dense_weights() <= _FEW_BESIDE
        return (
            "alo" if cheap and shrunk and self._is_gaussian and alo_is_reliable(self.sample) else 10
        )

    def dense_weights(self, fits: Fits | None = None) -> int:
        assert self.terms.coded
        if fits is None or self.group_penalty.is_ridge:
            return (len(self.largest.others) + 1) * self.loss.outputs
        counts = np.count_nonzero(fits.coef, axis=2)
        sources = self.terms.design.sources[fits.columns]
        each = [counts[sources == j].sum(axis=0) for j in self.terms.coded.categories]
        return int(np.max(counts.sum(axis=0) - np.max(each, axis=0)))

    @cached_property
    def has_hessian(self) -> bool:
        return self.terms.penalty.convex and self.dense_weights() <= MAX_FACTORIZED

    def influence(self, alpha: float, information: FloatArray | None = None) -> Influence:
        assert self.terms.coded
        spans = [span + 1 for span in self.terms.coded.spans.values()]
        parts = self.problem, self.shares, self.scales(), alpha, self.fit_at(alpha)
        return LevelInfluence(*parts, spans, information)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        # One Newton step is then the whole way.
        plain = self.loss.quadratic and self.group_penalty.is_ridge and not self.terms.bounds
        if plain and self.has_hessian:
            return self.approximate_leave_one_out(knobs, digest)
        return super().leave_one_out(knobs, digest)

    def level_uncertainty(self, alpha: float) -> LevelUncertainty | None:
        if not self._is_gaussian or self.dense_weights() >= min(self.count, MAX_FACTORIZED):
            return None
        influence, dispersion = self._expected(alpha)
        assert isinstance(influence, LevelInfluence)
        return self._level_uncertainty([influence.inverse], np.asarray(dispersion / self.count))


class _Solved(NamedTuple):
    """At one alpha. ``beta`` is shaped (columns, targets), and a row's ``slack`` is one less its
    leverage, if that was asked for."""

    beta: FloatArray
    dof: float
    log_determinant: float
    slack: FloatArray = np.zeros(0)


class LevelsRidgePath(_ManyLevels, ClosedFormLeaveOneOut):
    """Ridge with squared loss, by one exact elimination for each alpha."""

    default_risk: Any = "loo"
    _last: tuple[float, Eliminated] | None = None

    @cached_property
    def _columns(self) -> Matrix:
        """Standardized, after the ones, with a row for each."""
        design = standardize(self.z, self.shift, self.scaling[1], np.float64)
        return design.take(np.arange(design.width)).matrix

    @cached_property
    def _rows(self) -> Matrix:
        return self._columns.T.tocsr()

    @cached_property
    def _targets(self) -> tuple[FloatArray, FloatArray]:
        """Their means, and what those leave."""
        y = self.sample.y.reshape(self.count, -1)
        return self.shares @ y, y - self.shares @ y

    @cached_property
    def _equations(self) -> tuple[Matrix, FloatArray, Partitioned]:
        weighted = (self._columns * self.shares).tocsr()
        gram, [own] = weighted @ self._rows, self.largest.spans.values()
        parts = Partitioned(gram, own[:, None] + 1, np.append(0, self.largest.others + 1))
        return gram, weighted @ self._targets[1], parts

    @cached_property
    def _ridges(self) -> tuple[FloatArray, FloatArray]:
        """Each standardized column's for a unit of alpha, and the least that a factor is given."""
        spread, groups = self.scaling[1], self.terms.design.groups
        pooled = np.bincount(groups, spread**2)[groups] * reciprocal(spread**2)
        # Like any ridge, it spares the intercept, and so leaves the levels a sum of zero.
        least = LEAST_RIDGE * np.append(1e-9, np.clip(pooled * (self.terms.factors > 0), 1, 1e6))
        return np.append(0, self.terms.factors) * self.scales() ** 2, least

    @cached_property
    def _known(self) -> dict[float, _Solved]:
        return {}

    def _inverse(self, alpha: float) -> Eliminated:
        if (last := self._last) is None or last[0] != alpha:
            ridges, least = self._ridges
            inverse = Eliminated(self._equations[2], alpha * ridges, least)
            inverse.resolve(self._rows, self.shares)
            last = self._last = alpha, inverse
        return last[1]

    def _solve(self, alpha: float, with_slack: bool) -> _Solved:
        (gram, products, _), inverse = self._equations, self._inverse(alpha)
        beta, ridges = inverse.solve(products), alpha * self._ridges[0][:, None]
        # These take back what the least ridge added.
        for _ in range(_REFINEMENTS):
            if inverse.root[inverse.restored].size:
                errors = self._targets[1] - self._rows @ beta
                descent = self._columns @ (self.shares[:, None] * errors)
            else:
                descent = products - gram @ beta
            beta += inverse.solve(descent - ridges * beta)
        self._balance(beta, inverse.ridge)
        solved = _Solved(beta, inverse.dof(), inverse.log_determinant())
        if not with_slack:
            return solved
        return solved._replace(slack=1 - self.shares * inverse.variances([self._rows])[:, 0, 0])

    def _balance(self, beta: FloatArray, ridge: FloatArray) -> None:
        """In place, hand the intercept what a category's levels have in common. Only the ridge
        decides that amount, and a weak one would leave it to rounding."""
        assert self.terms.coded
        for span in self.terms.coded.spans.values():
            spread, own = self.scaling[1][span], span + 1
            common = (ridge[own] * spread) @ beta[own] / (ridge[own] @ spread**2 or 1)
            beta[own] -= np.outer(spread, common)
            beta[0] += common

    def _at(self, alphas: FloatArray, with_slack: bool = False) -> list[_Solved]:
        known, wanted = self._known, np.ravel(alphas).tolist()
        fresh = [
            a for a in set(wanted) if a not in known or (with_slack and not known[a].slack.size)
        ]
        work = len(fresh) * len(self._equations[2].rest) * self.count
        solved = map_threads(lambda alpha: self._solve(alpha, with_slack), fresh, 20 * work)
        known.update(zip(fresh, solved, strict=True))
        return [known[alpha] for alpha in wanted]

    def per_link(self, values: FloatArray) -> FloatArray:
        return values if self.sample.y.ndim == 2 else values[..., 0]

    def automatic_alphas(self) -> Axis:
        return self.ridge_alphas(1.0)

    def fits(self, alphas: FloatArray) -> Fits:
        beta = np.stack([one.beta for one in self._at(alphas)], axis=1)
        coef = beta[1:] * reciprocal(self.scaling[1])[:, None, None]
        intercept = self._targets[0] + beta[0] - np.tensordot(self.shift, coef, 1)
        return Fits(np.arange(len(coef)), coef, intercept)

    def solve_finally(self, alpha: float) -> Fits:
        return self.fits(np.array([alpha]))

    def model(self, knob: Knobs) -> LinearModel:
        model = super().model(knob)
        if len(self.largest.others) + 1 >= self.count:
            return model
        every = np.broadcast_to(knob["alpha"], len(self._targets[0]))
        alphas, places = np.unique(every, return_inverse=True)
        inverses = [self._inverse(alpha) for alpha in alphas.tolist()]
        left = np.array([self.count - 2 * one.dof() + one.dof(squared=True) for one in inverses])
        errors = self.total_loss(self.fits(alphas)).reshape(len(alphas), -1) / self.count
        noise = errors[places, np.arange(len(places))] / np.maximum(left[places], 1e-9)
        uncertainty = self._level_uncertainty(inverses, self.per_link(noise), places.tolist())
        return replace(model, level_uncertainty=uncertainty)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        if squared:
            return np.array([self._inverse(alpha).dof(squared) for alpha in knobs["alpha"]])
        return np.array([one.dof for one in self._at(knobs["alpha"])])

    def reml(self, knobs: Knobs) -> FloatArray:
        *solved, flat = self._at(np.append(knobs["alpha"], _FLAT_ALPHA))
        penalties = np.array([self._ridges[0] @ one.beta**2 for one in solved])
        errors = self.train(knobs).reshape(len(knobs), -1)
        logs = np.log(np.maximum(errors + knobs["alpha"][:, None] * penalties, 1e-300))
        volumes = np.array([one.log_determinant - flat.log_determinant for one in solved])
        volumes[knobs["alpha"] == 0] = np.inf
        return self.per_link(((self.count - flat.dof) * logs + volumes[:, None]) / self.count)

    def leverage(self, knob: Knobs) -> FloatArray:
        slacks = [one.slack for one in self._at(knob["alpha"], with_slack=True)]
        return self.per_link(1 - np.column_stack(slacks))

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        solved, (ridges, least) = self._at(knobs["alpha"], with_slack=True), self._ridges
        # A row that has a level to itself gives 0 / 0 without the least ridge, so it stays in.
        betas = [
            self._inverse(alpha).solve(self._equations[1])
            if (alpha * ridges < least)[self._equations[2].own].any()
            else one.beta
            for alpha, one in zip(knobs["alpha"].tolist(), solved, strict=True)
        ]
        beta, (mean, y) = np.hstack(betas), self._targets
        slacks = np.column_stack([one.slack for one in solved])

        def of_block(rows: slice) -> T:
            fitted = (self._rows[rows] @ beta).reshape(-1, len(solved), len(mean))
            errors = (y[rows, None] - fitted) / slacks[rows, :, None]
            return digest(rows, self.per_link(mean + y[rows, None] - errors))

        return list(map(of_block, row_blocks(self.count, beta.shape[1], 2**19)))
