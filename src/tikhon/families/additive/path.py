"""Additive models. Each term's alphas are learned, and the knob ``alpha`` multiplies them all."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import (
    Axis,
    Choice,
    Path,
    Split,
    Validation,
    grid,
    shortcuts,
)
from tikhon.contracts.shortcuts import Digest
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.additive import groupings, new_groups
from tikhon.families.additive.block_ridge import Factor
from tikhon.families.additive.cox_fit import problem_type
from tikhon.families.additive.fit import AdditiveFit, AdditiveProblem
from tikhon.families.additive.growth import fit_with_enough_knots
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.planning import plan_terms
from tikhon.families.additive.precisions import Reweighted, reweighted, under_precisions
from tikhon.families.additive.prior import choose_lambdas
from tikhon.families.additive.reml import Posterior
from tikhon.families.additive.rows import TermMatrix
from tikhon.families.additive.serial import SerialFit, under_serial_noise
from tikhon.families.additive.settings import AdditiveSettings
from tikhon.families.additive.terms import Surface, Term
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray, Knobs, Matrix, Rows
from tikhon.risk.along_x import may_be_serial
from tikhon.risk.serial import with_autocorrelation, with_none_found

T = TypeVar("T")

# With more groups than this, one fold of them hardly moves the alphas.
_GROUPS_PER_ALPHA = 50
# With so many rows, what the alphas add to each leverage is not worth a pass: its mean will do.
_ROWS_PER_DOF = 300
# A row that stands alone can't move the alphas as far as a tangent would have it.
_LEAST_RESIDUAL_SHARE = 0.7
# How far a surface may pass its range over the training rows, as a share of that range.
_SURFACE_MARGIN = 0.5
_RESOLVED_RSS = 1e-4  # Below this share of y'y, cross-products have lost the digits.


class AdditivePath(Path):
    """With ``gcv``, that criterion learns the terms' alphas in place of REML.

    A ``parent`` lends its terms and their alphas. The term named ``stiff`` gains no knots.
    """

    family: AdditiveSettings
    default_risk: Any = "reml"

    def __init__(
        self,
        family: AdditiveSettings,
        sample: Sample,
        gcv: bool = False,
        parent: "AdditivePath | None" = None,
        stiff: str | None = None,
    ) -> None:
        if not sample.loss.smooth:
            raise InputError(
                f'An additive model needs a likelihood, and loss="{sample.loss.name}" has none. '
                'Use loss="logistic".'
            )
        if parent is None:
            sample = groupings.renumbered(sample)
        super().__init__(family, sample)
        self.spec = family.spec(sample)
        self.gcv, self.parent, self.stiff = gcv, parent, stiff
        self._posteriors: dict[float, Posterior] = {}
        self._coefs: dict[float, FloatArray] = {}
        self._links: dict[float, FloatArray] = {}
        self._fits: dict[float, AdditiveFit] = {}
        self._left_out: dict[float, FloatArray] = {}
        self._last_variances: tuple[float, FloatArray] | None = None

    @cached_property
    def _in_series(self) -> bool:
        return may_be_serial(self.sample)

    @cached_property
    def _as_independent(self) -> tuple[AdditiveProblem, AdditiveFit]:
        sample = self.sample
        if self.parent:
            prior = self.parent.problem.prior
            problem = problem_type(sample)(prior.basis, sample, self.spec.kept, prior)
            alphas = np.exp(self.parent.learned.posterior.rho[1:]) / len(self.parent.sample)
            return problem, problem.learn(given=dict(enumerate(alphas)))
        terms = [*plan_terms(Drawn.whole(sample), self.spec), *groupings.intercepts(sample)]
        problem, fit = fit_with_enough_knots(
            terms, sample, self.spec.kept, self._in_series, self.stiff
        )
        given = self.family.given_alphas(problem.prior)
        return problem, problem.learn(self.gcv, given) if self.gcv or given else fit

    @cached_property
    def _pilot(self) -> "AdditivePath | None":
        """The path that learns the terms, where this one's weights are not precisions."""
        if self.parent or (sample := under_precisions(*self._as_independent)) is None:
            return None
        path = AdditivePath(self.family, sample, self.gcv, stiff=self.stiff)
        return path._pilot or path

    @cached_property
    def _reweighted(self) -> Reweighted | None:
        if not (pilot := self._pilot):
            return None
        first, levels = self._as_independent[1], pilot.serial and pilot.serial.levels
        return reweighted(self.sample, first, pilot.problem, pilot.learned, levels)

    @property
    def problem(self) -> AdditiveProblem:
        return (self._reweighted or self._as_independent)[0]

    @cached_property
    def serial(self) -> SerialFit | None:
        if self._pilot and (own := self._reweighted):
            serial = self._pilot.serial
            return serial and serial._replace(fit=own.fit, levels=own.levels)
        return under_serial_noise(*self._as_independent) if self._in_series else None

    @property
    def learned(self) -> AdditiveFit:
        """The fit at the terms' own alphas."""
        return own.fit if (own := self._noise) else self._as_independent[1]

    @property
    def _noise(self) -> SerialFit | Reweighted | None:
        """Where it is not as REML takes it. The alphas are then not at REML's own optimum."""
        return self.serial or self._reweighted

    def learned_dof(self) -> float:
        """A row's neighbours share its noise, so leaving it out alone hides too little."""
        return serial.hidden_dof if (serial := (self._pilot or self).serial) else 0.0

    def noise_along_time(self) -> SerialFit | None:
        return self.serial

    def describe(self, choice: Choice) -> Choice:
        if not (serial := self.serial):
            return choice if self.sample.time is None else with_none_found(choice)
        choice = replace(choice, noise_level=serial.level, noise_dof=serial.residual_dof)
        return with_autocorrelation(choice, serial.autocorrelation, "The smoothness and bands")

    @cached_property
    def rho_root(self) -> FloatArray:
        posterior = self.learned.posterior
        with single_threaded():
            return posterior.rho_root()

    @cached_property
    def grouped(self) -> bool:
        return self.sample.groups is not None and bool(self.sample.groups.any())

    def axes(self) -> list[Axis]:
        """A fit with more degrees of freedom than events can single out each of those rows, and
        the zeros around them don't hold it back. If the learned fit has, only stiffer ones run."""
        [axis], events = self.family.axes(), self.problem.events

        def spent(alpha: float) -> float:
            return float(total_dof([self._fit(alpha).posterior])[0])

        if axis.start is None or not events or spent(1) <= events:
            return [axis]
        # The intercept takes one event. Terms that the user keeps are not counted.
        stiffer, most = axis.values[axis.values >= 1], spent(axis.values[0]) + (events - 1)
        return [replace(axis, values=stiffer[: bisect(stiffer, most, key=spent)])]

    def model(self, knob: Knobs) -> AdditiveModel:
        fit, problem = self._fit(float(knob["alpha"])), self.problem
        with single_threaded():
            # Otherwise the sandwich allows for the weights.
            levels = self._noise.levels if self._noise and (self.serial or self.grouped) else None
            model = problem.prior.model(fit.posterior, fit.coef, problem.base, levels)
        if self.grouped and knob["alpha"] != 1:
            model = groupings.with_spreads(model, self.model(grid(alpha=1.0)[0]))
        if self._averages:
            model = new_groups.averaged_model(problem, fit.coef, model)
        parts = (replace(part, limits=self._limits(part.term, part.coef)) for part in model.parts)
        return replace(model, parts=tuple(parts))

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        coefs = [self._for_new_group(self._coef(alpha)) for alpha in knobs["alpha"]]
        links = self._new_links(np.concatenate(coefs), x)
        return self._shaped(links.reshape(len(knobs), -1, len(x)))

    @property
    def _averages(self) -> bool:
        """Whether the mean over groups differs from the mean of a group whose effect is zero."""
        return self.grouped and not self.problem.quadratic

    def _for_new_group(self, coef: FloatArray, rows: Rows = slice(None)) -> FloatArray:
        """The parts' coefficients for the mean over the groups of these training rows."""
        return new_groups.averaged_coef(self.problem, coef, rows) if self._averages else coef

    def _new_links(self, coef: FloatArray, x: Matrix) -> FloatArray:
        """What the terms add to the base in rows of no known group."""
        prior = self.problem.prior
        coef = prior.to_basis(coef.T).T
        links = TermMatrix(prior.basis, x).multiply(coef)
        for term, span in prior.basis.spans.items():
            if (limits := self._limits(term, coef[:, span])) is not None:
                values = term.combine(coef[:, span], *term.select(x))
                links += values.clip(*limits[..., None]) - values
        return links

    def _limits(self, term: Term, coef: FloatArray) -> FloatArray | None:
        """Knots keep a curve near its rows, but much of a surface can be far from any."""
        if not isinstance(term, Surface):
            return None
        seen = term.combine(coef, *term.select(self.sample.x))
        margin = _SURFACE_MARGIN * np.ptp(seen, axis=1)
        return np.stack([seen.min(axis=1) - margin, seen.max(axis=1) + margin])

    def train(self, knobs: Knobs) -> FloatArray:
        sample, problem = self.sample, self.problem
        if problem.quadratic:
            errors = np.array([self._posterior(alpha).rss for alpha in knobs["alpha"]])
            if errors.min() > _RESOLVED_RSS * problem.first.sums[0].total:
                return errors / len(sample)
        links = np.stack([self._link(alpha) for alpha in knobs["alpha"]])
        return sample.total_loss(slice(None), self._shaped(links)) / len(sample)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return total_dof([self._fit(alpha).posterior for alpha in knobs["alpha"]], squared)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return total_dof([self._posterior(alpha) for alpha in knobs["alpha"]])

    def reml(self, knobs: Knobs) -> FloatArray:
        posteriors = [self._posterior(alpha) for alpha in knobs["alpha"]]
        if self.problem.quadratic and not self._noise:
            return np.array([posterior.score for posterior in posteriors]) / len(self.sample)
        # Laplace's approximation, with the hessian and the dispersion of the learned fit.
        scale = self._noise.level if self._noise else self.learned.posterior.scale
        scores = [
            self.problem.objective(self._coef(alpha), self._link(alpha), posterior) / scale
            + posterior.complexity
            for alpha, posterior in zip(knobs["alpha"], posteriors, strict=True)
        ]
        return np.array(scores) / len(self.sample)

    def leverage(self, knob: Knobs) -> FloatArray:
        return self.sample.weights * self._variances(float(knob["alpha"]))[0]

    def shortcut(self, protocol: type[T]) -> T | None:
        # Leaving a row out can change which constraints bind.
        inexact = self.sample.groups is not None or bool(self.spec.signs)
        if protocol is shortcuts.LeavesOneOut and inexact:
            return None
        linear_only = protocol is shortcuts.LeavesOneOut or protocol is shortcuts.HasLeverage
        valid = self.sample.loss.quadratic or not linear_only
        return super().shortcut(protocol) if valid else None

    def fitted_links(self, knob: Knobs) -> FloatArray:
        return self._shaped(self._link(float(knob["alpha"]))[None])[:, 0]

    def same_design(self, sample: Sample) -> "AdditivePath":
        return AdditivePath(self.family, sample, parent=self)

    def validation(self, splits: Sequence[Split]) -> Validation:
        return KeptFolds(self, splits)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        """Exact, at the terms' alphas as they were learned from all rows."""
        links = [self._without_rows(alpha, relearn=False) for alpha in knobs["alpha"]]
        return [digest(slice(0, len(self.sample)), self._shaped(np.stack(links)))]

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        """This counts a row's pull on the terms' alphas too. With groups, its group is left out."""
        leave_out = self._without_groups if self.grouped else self._without_rows
        for alpha in set(knobs["alpha"]) - set(self._left_out):
            self._left_out[alpha] = leave_out(alpha)
        links = np.stack([self._left_out[alpha] for alpha in knobs["alpha"]])
        return [digest(slice(0, len(self.sample)), self._shaped(links))]

    def _without_rows(self, alpha: float, relearn: bool = True) -> FloatArray:
        """One Newton step from the fit, for each row."""
        fit, problem = self._fit(alpha), self.problem
        link, variances = self._link(alpha), self._variances(alpha)
        gradient = problem.derivatives(link)[0]
        residual_share = np.maximum(1 - fit.working.weights * variances, 1e-10)
        if relearn and not self._noise and self.rho_root.size:
            extra = map(partial(self._smoothing_uncertainty, fit), fit.posterior.factors, variances)
            damping = np.maximum(residual_share, _LEAST_RESIDUAL_SHARE)
            variances = variances + np.stack(list(extra)) / damping
        return link + gradient * variances / residual_share

    def _smoothing_uncertainty(
        self, fit: AdditiveFit, factor: Factor, variances: FloatArray
    ) -> FloatArray:
        """What learning the alphas adds to the rows' variances."""
        prior = self.problem.prior
        with single_threaded():
            if len(variances) > _ROWS_PER_DOF * factor.dof.sum():
                added = prior.smoothing_dof(fit.posterior, factor, self.rho_root)
                return variances * (added / factor.dof.sum())
            root = prior.smoothing_uncertainty(fit.posterior, factor, self.rho_root)
        return self.problem.design.variances(root)

    def _without_groups(self, alpha: float) -> FloatArray:
        """Refit the working problem, alphas included, without each fold of groups."""
        fit, problem, sample = self._fit(alpha), self.problem, self.sample
        prior, working, codes = problem.prior, fit.working, sample.group_codes
        assert sample.groups is not None and codes is not None
        start, links = self.learned.posterior, np.zeros_like(working.weights)
        for train, test in groupings.folds(sample):
            rows = np.delete(np.arange(len(sample)), train)
            design = TermMatrix(prior.basis, sample.x[rows], codes[rows])
            parts = map(design.equations, working.weights[:, rows], working.response[:, rows])
            rest = [sums - prior.reduce(own) for sums, own in zip(working.sums, parts, strict=True)]
            with single_threaded():
                refit = Posterior(rest, start.blocks, start.rho)
                if sample.groups.max() < _GROUPS_PER_ALPHA * len(start.rho) and not self._pilot:
                    refit = choose_lambdas(refit, tolerance=0.05)
                coef = self._for_new_group(prior.scaled(refit, alpha).coef, train)
            links[:, test] = self._new_links(coef, sample.x[test])
        return links

    def _variances(self, alpha: float) -> FloatArray:
        """Of each training row's link, at a scale of 1."""
        if self._last_variances is None or self._last_variances[0] != alpha:
            problem, factors = self.problem, self._fit(alpha).posterior.face.factors
            with single_threaded():
                covariances = [problem.prior.covariance(factor) for factor in factors]
            variances = np.stack([problem.design.variances(*each) for each in covariances])
            self._last_variances = alpha, variances
        return self._last_variances[1]

    def _posterior(self, alpha: float) -> Posterior:
        """The learned fit's working problem at another multiplier: exact for squared loss."""
        if alpha not in self._posteriors:
            self._posteriors[alpha] = self.problem.prior.scaled(self.learned.posterior, alpha)
        return self._posteriors[alpha]

    def _coef(self, alpha: float) -> FloatArray:
        if alpha not in self._coefs:
            coef = self.learned.coef
            self._coefs[alpha] = (
                coef if alpha == 1 else self.problem.coefficients(coef, self._posterior(alpha))
            )
        return self._coefs[alpha]

    def _link(self, alpha: float) -> FloatArray:
        if alpha not in self._links:
            self._links[alpha] = self.problem.fitted_link(self._coef(alpha))
        return self._links[alpha]

    def _fit(self, alpha: float) -> AdditiveFit:
        if alpha == 1:
            return self.learned
        if alpha not in self._fits:
            self._fits[alpha] = self.problem.fit_at(self._coef(alpha), self._posterior(alpha))
        return self._fits[alpha]

    def _shaped(self, links: FloatArray) -> FloatArray:
        """Links shaped (candidates, outputs, rows), as predictions."""
        predictions = links.transpose(2, 0, 1) + self.problem.base
        return predictions if links.shape[1] > 1 else predictions[..., 0]


def total_dof(fits: Sequence[Posterior], squared: bool = False) -> FloatArray:
    with single_threaded():
        dof = np.array([fit.spent_dof.sum() for fit in fits])
        if squared:
            faces = (fit.face for fit in fits)
            dof += [face.pair_traces.sum() - face.penalty_traces.sum() for face in faces]
    return dof
