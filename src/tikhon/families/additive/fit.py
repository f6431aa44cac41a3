"""Fitting an additive model to rows under any loss, by penalized reweighted least squares.

Links are shaped (outputs, rows) and coefficients (outputs, parts' columns). There is one output,
or one for each of more than two classes.

References
----------
Wood (2017), Generalized Additive Models: An Introduction with R, 2nd edition, chapter 6.
Wood, Goude and Shaw (2015), Generalized additive models for large data sets, JRSS C 64:
choosing the lambdas on each working problem.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tikhon.data.sample import Sample
from tikhon.errors import ConvergenceWarning, require_memory
from tikhon.families.additive.block_ridge import Equations, Factor
from tikhon.families.additive.prior import Prior, choose_lambdas
from tikhon.families.additive.reml import LONGEST_STEP, Posterior
from tikhon.families.additive.rows import TermBasis, TermMatrix
from tikhon.numerics import lbfgs
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray

_MAX_ROUNDS = 40
_STEPS_PER_ROUND = 25
_MEMORY = 12  # The first guess at the Hessian is good, so a few steps' memory is enough.
# What a fit may have left to gain, as a share of one row's deviance. Few rows can afford more.
_TOLERANCE, _FINE_TOLERANCE, _FEW_ROWS = 1e-7, 1e-17, 100
_SETTLED_DOF = 0.02  # A round that moves no block's degrees of freedom by more is the last.
# Two working problems can each prefer the other's lambdas. After some rounds, ever shorter moves
# settle between them.
_FREE_ROUNDS, _DAMPING = 5, 0.7
# A confident mistake has next to no hessian, and would have a vast working residual.
_MAX_RESIDUAL = 200


@dataclass(frozen=True, eq=False)
class WorkingProblem:
    """The least-squares problem that has the loss's gradient and hessian at a link."""

    weights: FloatArray
    response: FloatArray
    sums: Sequence[Equations]


@dataclass(frozen=True, eq=False)
class AdditiveFit:
    """Coefficients, and the working problem at (or very near) them, factorized."""

    coef: FloatArray
    working: WorkingProblem
    posterior: Posterior


class AdditiveProblem:
    """A basis, a sample and its loss. The prior is made from these rows, unless it is given."""

    known_dispersion = False
    """Whether even a target that is no class has no dispersion to estimate."""

    def __init__(
        self, basis: TermBasis, sample: Sample, kept: frozenset[int], prior: Prior | None = None
    ) -> None:
        self.sample, loss = sample, sample.loss
        self.quadratic, self.binary = loss.quadratic, loss.is_binary(sample.y)
        self.design = TermMatrix(basis, sample.x, sample.group_codes, reused=not self.quadratic)
        self.base = np.atleast_1d(loss.constant(sample.y, sample.weights, sample.offset))
        require_memory(
            len(self.base) * (20 * basis.size * basis.dense + 20 * len(sample)),
            f"An additive model of {len(sample):,} rows with {basis.size:,} basis functions",
            "Drop the categories with the most levels, or fit a sample of the rows.",
        )
        initial, flat = loss.initial_link(), np.zeros((len(self.base), len(sample)))
        self._first = self._linearize(flat if initial is None else initial[None] - self.base)
        self.prior = prior or Prior(basis, self._first.sums[0], kept)
        self._last_link: tuple[FloatArray, FloatArray] | None = None

    @cached_property
    def first(self) -> WorkingProblem:
        """The working problem at the best constant, which for squared loss is the only one."""
        return self._reduced(self._first)

    @cached_property
    def events(self) -> int | None:
        """How many targets are above zero, where the others could draw the link down for ever."""
        return None if self.binary else self.sample.loss.events(self.sample.y)

    def link(self, coef: FloatArray) -> FloatArray:
        """What the terms add to the base."""
        return self.design.multiply(self.prior.to_basis(coef.T).T)

    def fitted_link(self, coef: FloatArray) -> FloatArray:
        """``link`` for a finished fit, whose checks and scores then share one pass."""
        if (last := self._last_link) is None or last[0] is not coef:
            last = self._last_link = coef, self.link(coef)
        return last[1]

    def objective(self, coef: FloatArray, link: FloatArray, posterior: Posterior) -> float:
        """The deviance plus the posterior's penalty."""
        sample = self.sample
        deviance = np.sum(sample.weights * sample.loss.deviance(sample.y, self._predictor(link)))
        return float(deviance + np.sum(posterior.factors[0].penalty * coef**2))

    def derivatives(
        self, link: FloatArray, expected: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Of half of each row's weighted deviance."""
        sample, whole = self.sample, self._predictor(link)
        gradient, hessian = sample.loss.derivatives(sample.y, whole)
        if expected:
            hessian = sample.loss.information(hessian, whole)
        return np.atleast_2d(gradient.T) * sample.weights, np.atleast_2d(hessian.T) * sample.weights

    def learn(self, gcv: bool = False, given: Mapping[int, float] | None = None) -> AdditiveFit:
        """Choose the lambdas on the working problem, refit, and repeat until they settle."""
        known = self.binary or self.known_dispersion
        start = self.prior.start(self.first.sums, known, given, self.events)
        if self.quadratic:
            posterior = choose_lambdas(start, gcv)
            return AdditiveFit(posterior.coef, self.first, posterior)
        coef = np.zeros_like(start.coef)
        if self.sample.loss.initial_link() is not None:
            coef = (start := choose_lambdas(start, tolerance=1e-2)).coef
        fit = self._rebuilt(self._descend(coef, start, 1.0, 4)[0], start)
        for turn in range(_MAX_ROUNDS):
            before = fit.posterior
            after = choose_lambdas(before, gcv, 1e-2 if turn < 2 else 1e-4)
            reach = LONGEST_STEP * _DAMPING ** max(turn - _FREE_ROUNDS, 0)
            if np.abs(after.rho - before.rho).max() > reach:
                after = before.at(np.clip(after.rho, before.rho - reach, before.rho + reach))
            with single_threaded():
                moved = np.abs(after.dof - before.dof).max()
            if moved < _SETTLED_DOF * len(self.base):
                break
            fit = self._rebuilt(self._descend(fit.coef, after, 1e-2, 8)[0], after)
        return AdditiveFit(self.coefficients(fit.coef, after), fit.working, after)

    def coefficients(self, start: FloatArray, posterior: Posterior) -> FloatArray:
        """The best fit at the lambdas of ``posterior``, which need only be roughly right."""
        if self.quadratic:
            return posterior.coef
        coef, tolerance = start, _TOLERANCE if len(self.sample) > _FEW_ROWS else _FINE_TOLERANCE
        for _ in range(_MAX_ROUNDS):
            coef, converged = self._descend(coef, posterior, tolerance, _STEPS_PER_ROUND)
            if converged:
                return coef
            posterior = self._rebuilt(coef, posterior).posterior
        warnings.warn(
            "The additive fit stopped at its limit of steps. Try a larger alpha.",
            ConvergenceWarning,
            stacklevel=2,
        )
        return coef

    def fit_at(self, coef: FloatArray, posterior: Posterior) -> AdditiveFit:
        """Coefficients that are best at the lambdas of ``posterior``, with their own."""
        if self.quadratic:
            return AdditiveFit(coef, self.first, posterior)
        return self._rebuilt(coef, posterior)

    def _predictor(self, link: FloatArray) -> FloatArray:
        whole = link.T + self.base if len(link) > 1 else link[0] + self.base
        return whole if self.sample.offset is None else whole + self.sample.offset

    def _linearize(self, link: FloatArray) -> WorkingProblem:
        gradient, weights = self.derivatives(link, expected=True)
        if len(link) > 1:
            # Classes are factorized one by one. This makes that exact when they are equally likely.
            weights *= len(link) / (len(link) - 1)
        if self.sample.loss.link.odds:
            weights = np.maximum(weights, np.abs(gradient) / _MAX_RESIDUAL)
        if not self.quadratic:
            weights = np.maximum(weights, 1e-9 * max(weights.mean(), 1e-9) * self.sample.weights)
        weights = np.ascontiguousarray(weights)
        response = np.ascontiguousarray(link - gradient / weights)
        sums = list(map(self.design.equations, weights, response))
        return WorkingProblem(weights, response, sums)

    def _reduced(self, working: WorkingProblem) -> WorkingProblem:
        with single_threaded():
            sums = [self.prior.reduce(one) for one in working.sums]
        return WorkingProblem(working.weights, working.response, sums)

    def _rebuilt(self, coef: FloatArray, like: Posterior) -> AdditiveFit:
        link = self.link(coef)
        working = self._reduced(self._linearize(link))
        with single_threaded():
            blocks = replace(like.blocks, least_scale=self._least_scale(working, link, like))
            return AdditiveFit(coef, working, Posterior(working.sums, blocks, like.rho))

    def _least_scale(self, working: WorkingProblem, link: FloatArray, like: Posterior) -> float:
        """What the rows that expect less than one event add to the dispersion.

        Each nearly always has a residual near zero, and a vast one very rarely. Taken as they
        come, they would lower the dispersion, which frees the fit to lower them further. So they
        are credited with the ratio of squared errors to means, on the events' degrees of freedom.
        """
        if not self.events:
            return 0.0

        def ratio(problem: WorkingProblem, link: FloatArray | float) -> float:
            errors = problem.weights * (problem.response - link)
            return float(np.sum(errors**2) / problem.weights.sum())

        size, spare = ratio(self.first, 0), 1 - like.dof.sum() / self.events
        if spare > 0:
            size = min(size, ratio(working, link) / spare)
        return float(np.maximum(size - working.weights, 0).mean())

    def _descend(
        self, coef: FloatArray, posterior: Posterior, tolerance: float, steps: int
    ) -> tuple[FloatArray, bool]:
        """L-BFGS from the posterior's Hessian: a step is far cheaper than new cross-products."""
        penalty, link = posterior.factors[0].penalty, self.link(coef)
        value = self.objective(coef, link, posterior)
        memory = lbfgs.Memory.empty(_MEMORY, coef.size)
        last_step, last_gradient = np.zeros(coef.size), np.zeros_like(coef)
        rounding = 1e-14 * (value + len(self.sample))

        for _ in range(steps):
            sums = self.design.multiply_transposed(self.derivatives(link)[0])
            gradient = self.prior.to_parts(sums.T).T + penalty * coef
            difference = (gradient - last_gradient).ravel()
            if (product := lbfgs.dot(last_step, difference)) > 0:
                lbfgs.remember(memory, last_step, difference, product)
            step = _direction(memory, coef, gradient, posterior)
            gain = -np.sum(step * gradient)
            if gain < tolerance * (value / len(self.sample) + 1e-3):
                return coef, True
            change = self.link(step)
            # Where the loss is nearly flat, Newton's step can be absurdly long.
            longest = min((5 + np.abs(link).max()) / (np.abs(change).max() or 1), 1)
            for length in longest * 0.4 ** np.arange(30):
                trial, moved = coef + length * step, link + length * change
                lower = self.objective(trial, moved, posterior)
                if lower < value - 0.2 * length * gain + rounding:
                    break
            else:
                return coef, True  # Only rounding is left to gain.
            last_step, last_gradient = (trial - coef).ravel(), gradient
            coef, link, value = trial, moved, lower
        return coef, bool(gain < rounding)


def _direction(
    memory: lbfgs.Memory, coef: FloatArray, gradient: FloatArray, posterior: Posterior
) -> FloatArray:
    if posterior.blocks.cone is not None:
        # A projected step leads downhill only if it is projected in the metric that made it.
        factor = posterior.factors[0]
        return factor.feasible(coef[0] - factor.solve(gradient[0])) - coef
    vector = -gradient.ravel()
    multipliers = lbfgs.first_loop(memory, vector)
    step = np.stack(list(map(Factor.solve, posterior.factors, vector.reshape(gradient.shape))))
    if len(step) > 1:  # Adding the same to every class changes nothing but the penalty.
        step -= step.mean(axis=0)
    lbfgs.second_loop(memory, multipliers, step.reshape(-1))
    return step
