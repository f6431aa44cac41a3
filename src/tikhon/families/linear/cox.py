"""Linear Cox models under any penalty.

References
----------
Simon, Friedman, Hastie and Tibshirani (2011), Regularization paths for Cox's proportional hazards
model via coordinate descent, J. Statistical Software 39.
Lin and Wei (1989), The robust inference for the Cox proportional hazards model, JASA 84.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, Choice, Split, Validation, shortcuts
from tikhon.data.survival import strata
from tikhon.families.linear.cox_model import CoxModel
from tikhon.families.linear.glm import GlmPath, JointFolds
from tikhon.families.linear.many_levels import LevelsGlmPath
from tikhon.families.linear.model import Uncertainty
from tikhon.families.linear.path import PenalizedDesign
from tikhon.families.linear.solvers.cox_steps import CoxDatafit, CoxPaths, information
from tikhon.families.linear.solvers.glm_path import GlmPaths
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.influence import PenalizedHessian
from tikhon.families.linear.solvers.ridge_steps import MAX_FACTORIZED
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.families.shared.monotone_likelihood import (
    FLAT,
    INVOLVED,
    collapsed,
    inverse_root,
    named,
    no_finite_ratio,
)
from tikhon.numerics.meat import meat_of
from tikhon.numerics.risk_sets import Likelihood
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.plain import BoolArray, FloatArray, IntArray, Knobs, is_sparse
from tikhon.risk.partial_likelihood import PartialLikelihoodFolds, batches

T = TypeVar("T")

# Where the fit has used up the information of a direction, only rounding is dropped.
_ROUNDING = 1e-14


class CoxPath(GlmPath):
    solver_type = CoxPaths

    @cached_property
    def default_risk(self) -> Any:
        return self.family.default_folds

    @cached_property
    def problem(self) -> GlmProblem:
        sample = self.sample
        datafit = CoxDatafit(sample.loss, sample.y, sample.offset, sample.risk_sets)
        return replace(super().problem, datafit=datafit)

    def response(self, weights: FloatArray) -> FloatArray:
        """The martingale residuals of the fit without predictors."""
        links = self.sample.with_offset(np.zeros((1, len(weights))))
        return -(self.sample.risk_sets.at(weights, links).gradient * reciprocal(weights)).T

    def shortcut(self, protocol: type[T]) -> T | None:
        """Those that leave a row out need a loss for each row."""
        return super().shortcut(protocol) if protocol is shortcuts.CountsDof else None

    def ridge_alphas(self, curvature: float) -> Axis:
        """A weak ridge orders the events of wide data perfectly, and slowly. So the search goes
        there only if the risk leads it."""
        axis = super().ridge_alphas(curvature)
        wide = len(self.terms.factors) >= self.sample.y.sum()
        return replace(axis, start=axis.start[:2]) if wide and axis.start else axis

    def validation(self, splits: Sequence[Split]) -> Validation:
        return CoxFolds(self, splits, super().validation)

    def train(self, knobs: Knobs) -> FloatArray:
        links = (_links(*self.whole, some) for some in batches(knobs, len(self.sample)))
        totals = [self.sample.total_loss(slice(None), link.T) for link in links]
        return np.concatenate(totals) / len(self.sample)

    def hessian(self, alpha: float) -> PenalizedHessian:  # type: ignore[override]
        fit, design = self.fit_at(alpha), self.problem.design(np.float64)
        beta = np.append(0, fit.dense(len(self.terms.factors))[:, 0, 0] * self.scaling[1])
        local = self._likelihood(fit)
        return PenalizedHessian(
            self.problem.penalty,
            self.scales(),
            beta,
            alpha,
            lambda active: self._with_intercept(information(design, local, active)),
        )

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        """Without the intercept, which is no parameter here."""
        return np.maximum(super().dof(knobs, squared) - 1, 0)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return np.maximum(super().rough_dof(knobs) - self._counts_weights, 0)

    def solve_finally(self, alpha: float) -> Fits:
        """With each unpenalized category measured from its reference level."""
        coef = super().solve_finally(alpha).dense(len(self.terms.factors))
        groups = self.terms.design.groups
        for reference in self._references(alpha):
            coef[groups == groups[reference]] -= coef[reference].copy()
        return Fits(np.arange(len(coef)), coef, -np.tensordot(self.scaling[0], coef, 1))

    def model(self, knob: Knobs) -> CoxModel:
        fit = self.final(alpha := float(knob["alpha"]))
        return CoxModel(
            self.terms.design,
            fit.coef[:, 0, 0],
            np.asarray(fit.intercept[0, 0]),
            self.uncertainty(alpha),
            references=self._references(alpha),
            unbounded=tuple(j + 1 for j in self._unbounded(alpha)),
            robust=self._is_robust,
        )

    def describe(self, choice: Choice) -> Choice:
        choice = super().describe(choice)
        cautions, names = list(choice.cautions), self.terms.design.column_names
        if unbounded := self._unbounded(float(choice.chosen["alpha"])):
            cautions.append(no_finite_ratio(names, unbounded))
        if absorbed := np.flatnonzero(self._absorbed).tolist():
            cautions.append(
                f"The strata's baseline hazards take up any effect of {named(names, absorbed)}, "
                "which does not vary within a stratum. Its coefficient is held at 0."
            )
        return replace(choice, cautions=tuple(cautions))

    def scales(
        self, relative_spread: FloatArray | float = 1.0, terms: PenalizedDesign | None = None
    ) -> FloatArray:
        return super().scales(relative_spread, terms) * np.append(True, ~self._absorbed)

    @cached_property
    def _absorbed(self) -> BoolArray:
        """The columns that vary only between strata."""
        assert self.sample.follow_up is not None
        names, codes = strata(self.sample.follow_up)
        absorbed = (self.scaling[1] > 0) & (len(names) > 1)
        firsts = np.unique(codes, return_index=True)[1][codes]
        for rows in row_blocks(len(codes), 1 if is_sparse(self.z) else len(absorbed)):
            if absorbed.any():
                absorbed &= np.ravel((self.z[rows] != self.z[firsts[rows]]).sum(axis=0)) == 0
        return absorbed

    def uncertainty(self, alpha: float) -> Uncertainty | None:
        """The inverse of the observed information plus any ridge. Selection would upset it, and
        so would bounds."""
        if self.terms.bounds:
            return None
        rows, columns = self.z.shape
        ridge = self.group_penalty.is_ridge and not is_sparse(self.sample.x)
        if not (ridge or alpha == 0) or columns >= min(rows - 1, MAX_FACTORIZED):
            return None
        used, (mean, spread) = self._estimated(alpha), self.scaling
        design, local = self.problem.design(np.float64), self._likelihood(self.final(alpha))
        ridges = alpha * (self.terms.factors * self.scales()[1:] ** 2)[used]
        hessian = information(design, local, used + 1) + np.diag(ridges)
        least = _ROUNDING if self._unbounded(alpha) else FLAT
        root = inverse_root(hessian, least * self._event_share)
        full_rank = root.shape[1] == len(used)
        if self._is_robust:
            meat = root.T @ (self._meat(local, used) + np.diag(ridges)) @ root
            variances, axes = np.linalg.eigh(meat)
            root = root @ axes * np.sqrt(np.maximum(variances, 0))
        directions = np.zeros((columns, root.shape[1]))
        directions[used] = root * reciprocal(spread)[used, None]
        variances = np.full(root.shape[1], 1 / rows)
        return Uncertainty(mean, directions, variances, np.zeros(()), full_rank and not any(ridges))

    @cached_property
    def _is_robust(self) -> bool:
        """The information takes rows to be independent, and weights to be counts."""
        sample = self.sample
        weights = sample.weights / (sample.pieces.sizes if sample.pieces else 1)
        return sample.clusters is not None or not np.allclose(weights, weights[0])

    def _meat(self, local: Likelihood, used: IntArray) -> FloatArray:
        """The variance of the score, over rows or their groups, on the scale of a mean loss."""
        sample, design = self.sample, self.problem.design(np.float64)
        scores = local.score_residuals(design.block(used + 1, slice(None)))
        if sample.clusters is None and sample.pieces:
            scores /= np.sqrt(sample.pieces.sizes)
        return meat_of(scores.T, sample.clusters, sample.crossed) * sample.count

    def _likelihood(self, fit: Fits) -> Likelihood:
        link = self.sample.with_offset(fit.link(self.z)[..., 0].T)
        return self.sample.risk_sets.at(self.shares, link)

    def _with_intercept(self, hessian: FloatArray) -> FloatArray:
        """So that the intercept counts once, and a flat direction not at all."""
        hessian[0, 0] = 1
        return hessian

    @cached_property
    def _event_share(self) -> float:
        return float(self.shares @ self.sample.y)

    def _references(self, alpha: float) -> tuple[int, ...]:
        """An unpenalized category's reference level, or the next best if that has no events."""
        groups, free = self.terms.design.groups, alpha * self.terms.factors == 0
        free &= ~self._absorbed
        if self.terms.bounds:
            free &= ~self.terms.bounds.limited
        references = []
        for group in np.flatnonzero(np.bincount(groups[free], minlength=1) > 1).tolist():
            own = np.flatnonzero(groups == group)
            own = own[self.sample.layout.categories[group].references]
            references.append(int(own[np.argmax(self.sample.y @ self.z[:, own] > 0)]))
        return tuple(references)

    def _estimated(self, alpha: float) -> IntArray:
        return np.setdiff1d(np.flatnonzero(self.scales()[1:]), self._references(alpha))

    def _unbounded(self, alpha: float) -> tuple[int, ...]:
        """The unpenalized terms along which the fit has gone on until no information was left."""
        free = self._estimated(alpha)
        free = free[alpha * self.terms.factors[free] == 0]
        if bounds := self.terms.bounds:
            free = free[np.isinf(bounds.upper - bounds.lower)[free]]
        if not 0 < len(free) <= MAX_FACTORIZED:
            return ()
        design, fit = self.problem.design(np.float64), self.final(alpha)
        if self._likelihood(fit).saturated:
            sizes = np.abs(fit.coef[:, 0, 0]) * self.scaling[1]
            return tuple(free[sizes[free] > INVOLVED * sizes.max()].tolist())
        null, fitted = (
            information(design, self._likelihood(one), free + 1)
            for one in (fit._replace(coef=0 * fit.coef), fit)
        )
        return tuple(free[collapsed(null, fitted, self._event_share)].tolist())


class LevelsCoxPath(CoxPath, LevelsGlmPath):
    """The risk sets tie all levels together, so their Hessian is dense. Its diagonal bound in the
    links counts the degrees of freedom nearly as well, but would make bands too narrow."""

    def hessian(self, alpha: float) -> PenalizedHessian:  # type: ignore[override]
        return self.influence(alpha)

    def uncertainty(self, alpha: float) -> Uncertainty | None:
        return super().uncertainty(alpha) if alpha == 0 else None

    def level_uncertainty(self, alpha: float) -> None:
        return None


def _links(solver: GlmPaths, which: int, knobs: Knobs) -> FloatArray:
    assert isinstance(solver, CoxPaths)
    return solver.links(knobs["alpha"], which)


class CoxFolds(PartialLikelihoodFolds):
    def links(self, split: int, knobs: Knobs) -> FloatArray:
        if isinstance(self.folds, JointFolds) and split in self.folds.places:
            return _links(*self.folds.places[split], knobs)
        return super().links(split, knobs)

    def losses(self, knobs: Knobs) -> FloatArray:
        if not isinstance(folds := self.folds, JointFolds):
            return super().losses(knobs)
        losses = np.empty((len(self.splits), len(knobs)))

        # A solver serves a group of folds, and only one thread at a time.
        def of_group(group: IntArray) -> None:
            for split in group[group < len(self.splits)].tolist():
                losses[split] = self.split_loss(split, knobs)

        map_threads(of_group, folds.groups, 0 if folds.path.problem.small else np.inf)
        of_group(folds.apart)
        return losses
