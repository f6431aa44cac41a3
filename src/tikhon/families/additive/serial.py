"""The terms' lambdas under serially correlated noise.

Noise that persists is large along a trend or a slow column, and no larger than usual along a column
that jumps about. So each part is smoothed against the variance that the noise has along it. The fit
stays the penalized likelihood's. Whitening the rows would learn each effect from changes between
neighbours, which misses slow responses and magnifies errors in the columns.

References
----------
Wood and Fasiolo (2017), A generalized Fellner-Schall method for smoothing parameter optimization,
Biometrics 73.
"""

from typing import NamedTuple

import numpy as np

from tikhon.families.additive.fit import AdditiveFit, AdditiveProblem
from tikhon.families.additive.reml import LONGEST_STEP, Posterior
from tikhon.families.additive.residuals import Residuals
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray
from tikhon.risk.serial import SerialNoise, stretches

# A smoother curve meets slower noise, so its level is measured again.
_ROUNDS, _MOST_STEPS, _SETTLED_DOF = 2, 25, 0.02
# So many random directions of a part stand in for all of them, in at most so many rows.
_PROBES, _MOST_ROWS = 4, 50_000


class SerialFit(NamedTuple):
    """``levels`` are the noise's variances along the intercept and along each part."""

    fit: AdditiveFit
    levels: FloatArray
    autocorrelation: float
    residual_dof: float

    @property
    def level(self) -> float:
        """The one dispersion at which REML would leave the lambdas' common multiplier alone."""
        posterior = self.fit.posterior
        shares = posterior.dof * (posterior.blocks.low < posterior.blocks.high) + 1e-9
        return float(np.average(self.levels, weights=shares))

    @property
    def hidden_dof(self) -> float:
        """What the fit's optimism has beyond that of independent rows, in degrees of freedom."""
        posterior, rows = self.fit.posterior, self.fit.working.weights.shape[1]
        excess = max(float(posterior.dof @ (self.levels / posterior.scale - 1)), 0)
        # A charge stretches the residuals, but Mallows' Cp adds to their squares.
        return rows * ((1 + 2 * excess / rows) ** 0.5 - 1)


def under_serial_noise(problem: AdditiveProblem, fit: AdditiveFit) -> SerialFit | None:
    """From a fit that took the rows to be independent; None if they are.

    The noise is estimated once, from this fit. The residuals of a smoother fit would hold its bias
    too, and call for a smoother one yet.
    """
    assert problem.sample.time is not None
    residuals = Residuals(problem, fit, stretches(problem.sample.time, _MOST_ROWS))
    if not (noise := residuals.noise):
        return None
    for _ in range(_ROUNDS):
        levels = _levels(residuals, noise, fit.posterior)
        with single_threaded():
            posterior = _smoothed(fit.posterior, levels)
        fit = problem.fit_at(problem.coefficients(fit.coef, posterior), posterior)
    levels = _levels(residuals, noise, fit.posterior.loosened())
    residual_dof = min(spectrum.residual_dof for _, spectrum in noise.components)
    return SerialFit(fit, levels, noise.autocorrelation, residual_dof)


def _levels(residuals: Residuals, noise: SerialNoise, posterior: Posterior) -> FloatArray:
    """Along draws of each part's error, given the other parts."""
    prior, factor = residuals.problem.prior, posterior.factors[residuals.output]
    rng, levels = np.random.default_rng(0), np.empty(len(prior.edges) - 1)
    roots = residuals.roots[residuals.output, :, None]
    levels[0] = noise.variances(roots).item() / np.sum(roots**2)
    for k, part in enumerate(prior.parts, 1):
        own = slice(prior.edges[k], prior.edges[k + 1])
        draws = rng.choice([-1.0, 1.0], (part.size, min(part.size, _PROBES)))
        if part.transform is not None:
            precisions = factor.equations.gram.diagonal()[own] + factor.penalty[own]
            draws = part.transform @ (draws / np.sqrt(precisions)[:, None])
        directions = residuals.directions(part.term, draws)
        directions -= roots * (roots.T @ directions / np.sum(roots**2))
        size = np.sum(directions**2)
        levels[k] = noise.variances(directions).sum() / size if size > 0 else levels[0]
    return levels


def _smoothed(posterior: Posterior, levels: FloatArray) -> Posterior:
    """At the lambdas where REML's gradient vanishes, if each part has its own dispersion."""
    blocks = posterior.blocks
    for _ in range(_MOST_STEPS):
        pooling = 2 * blocks.hyperprior @ posterior.rho
        up = posterior.dof + np.maximum(-pooling, 0) + 1e-12
        down = posterior.penalties / levels + np.maximum(pooling, 0) + 1e-12
        step = np.clip(np.log(up / down), -LONGEST_STEP, LONGEST_STEP)
        before, posterior = (
            posterior,
            posterior.at(np.clip(posterior.rho + step, blocks.low, blocks.high)),
        )
        if np.abs(posterior.dof - before.dof).max() < _SETTLED_DOF:
            break
    return posterior
