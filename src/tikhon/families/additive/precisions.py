"""The terms' lambdas under weights that are not precisions.

REML takes a row's variance to be the dispersion over its weight. Where heavy rows are as noisy as
light ones, their noise then passes for signal, and the curves chase it. So the terms are learned
under the power of the weights that the residuals bear out. A lambda is the noise's variance over
its part's, and rises by what the given weights add to the former.

References
----------
Harvey (1976), Estimating regression models with multiplicative heteroscedasticity, Econometrica 44.
Kish (1992), Weighting for unequal Pi, J. Official Statistics 8: the design effect.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tikhon.data.sample import Sample
from tikhon.families.additive.fit import AdditiveFit, AdditiveProblem
from tikhon.families.additive.reml import Posterior
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray

# A dispersion that is wrong by less than this factor hardly moves a curve.
_TOLERATED = 1.5
# The residuals must contradict precisions by so many standard errors.
_DEVIATIONS = 3
_MOST_ROWS = 20_000


class Reweighted(NamedTuple):
    """``levels`` are the weighted noise's variances along the intercept and along each part."""

    problem: AdditiveProblem
    fit: AdditiveFit
    levels: FloatArray

    @property
    def level(self) -> float:
        """Without serial noise they are all the same."""
        return float(self.levels[0])


def under_precisions(problem: AdditiveProblem, fit: AdditiveFit) -> Sample | None:
    """The sample with its rows' precisions for weights; None if it has those, or nearly."""
    sample, weights = problem.sample, problem.sample.weights
    # Counts are precisions, and a partial likelihood has no residual for each row.
    if sample.count > len(sample) or sample.loss.censored or np.mean(weights**2) < _TOLERATED:
        return None
    power, error = _power(problem, fit, weights)
    if 1 - power < _DEVIATIONS * error or _design_effect(fit, weights, power, weights) < _TOLERATED:
        return None
    return replace(sample, weights=weights**power / np.mean(weights**power))


def reweighted(
    sample: Sample,
    first: AdditiveFit,
    pilot: AdditiveProblem,
    learned: AdditiveFit,
    levels: FloatArray | None,
) -> Reweighted:
    """The fit to ``sample``, with the terms that were ``learned`` under its precisions.

    ``first`` took its weights for those. ``levels`` are those of any serial noise.
    """
    prior, posterior, weights = pilot.prior, learned.posterior, sample.weights
    effect = _design_effect(
        first, weights, _power(pilot, learned, weights)[0], pilot.sample.weights
    )
    before = np.full(len(posterior.rho), posterior.scale) if levels is None else levels
    # Weights leave the noise that rows share as it was.
    after = np.maximum(before + (effect - 1) * posterior.scale, min(effect, 1) * before)
    blocks = posterior.blocks
    rho = np.clip(posterior.rho + np.log(after / before), blocks.low, blocks.high)
    problem = AdditiveProblem(prior.basis, sample, frozenset(), prior)
    with single_threaded():
        start = Posterior(problem.first.sums, replace(blocks, least_scale=0.0), rho)
    coef = learned.coef + np.eye(1, learned.coef.shape[1]) * (pilot.base - problem.base)[:, None]
    start = problem.fit_at(coef, start).posterior
    return Reweighted(problem, problem.fit_at(problem.coefficients(coef, start), start), after)


def _power(problem: AdditiveProblem, fit: AdditiveFit, weights: FloatArray) -> tuple[float, float]:
    """That of the weights to which the residuals' precision is proportional, and its standard
    error. It is the slope of a gamma regression of their squares, kept between 0 and 1."""
    from scipy.optimize import brentq

    some = slice(None, None, len(weights) // _MOST_ROWS + 1)
    gradient, information = problem.derivatives(problem.link(fit.coef))[0], fit.working.weights
    squares = (np.sum(gradient**2, axis=0) / information.sum(axis=0) / problem.sample.weights)[some]
    logs = np.log(weights[some]) - np.log(weights[some]).mean()
    if not (squares.any() and logs.any()):
        return 1.0, 0.0

    def standardized(power: float) -> FloatArray:
        values = squares / squares.max() * np.exp(power * (logs - logs.max()))
        return values / (values.mean() or 1)

    def score(power: float) -> float:
        return float(np.sum(standardized(power) * logs))

    power = 1.0 if score(1) <= 0 else 0.0 if score(0) >= 0 else brentq(score, 0, 1, xtol=1e-10)
    return power, float(standardized(power).std() / np.sqrt(np.sum(logs**2)))


def _design_effect(
    fit: AdditiveFit, weights: FloatArray, power: float, assumed: FloatArray
) -> float:
    """The variance of the fit's weighted scores for each unit of their information, over the
    dispersion that REML finds under the ``assumed`` precisions."""
    variances, information = weights**-power, fit.working.weights.sum(axis=0)
    level = np.average(weights * variances, weights=information)
    return float(level / np.mean(assumed * variances))
