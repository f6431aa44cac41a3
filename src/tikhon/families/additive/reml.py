"""Choosing all smoothing parameters together, by Newton's method on ``rho = log(lambda)``.

References
----------
Wood (2011), Fast stable restricted maximum likelihood and marginal likelihood estimation of
semiparametric generalized linear models, JRSS B 73.
Wood, Pya and Säfken (2016), Smoothing parameter and model selection for general smooth models,
JASA 111: the correction for smoothing uncertainty.
"""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.errors import ConvergenceWarning
from tikhon.families.additive.block_ridge import Equations, Factor
from tikhon.families.additive.monotone import ConeFactor
from tikhon.plain import BoolArray, FloatArray, IntArray

_MAX_STEPS = 200
LONGEST_STEP = 4.0  # In rho. Beyond this the score is nothing like a quadratic.
# Cross-products can't resolve a smaller share of the response's sum of squares.
_RESOLUTION = 1e-12
# Where the score is nearly flat its Hessian says little, so rho's standard error stops at 10.
_LEAST_EIGENVALUE = 0.02
_VANISHING_DOF = 0.5  # A block with fewer degrees of freedom is on the score's flat tail.


@dataclass(frozen=True, eq=False)
class PenaltyBlocks:
    """Where the blocks of coefficients lie, and what is assumed of their rho.

    Each lies between ``low`` and ``high``, which are equal for one that is not to be learned.
    ``hyperprior`` is the matrix of a quadratic penalty on rho. ``unpenalized`` counts the
    coefficients whose lambda is as good as zero. An estimated dispersion stops at ``least_scale``.
    A ``cone`` has a row for each combination of the coefficients that may not be negative.
    """

    edges: IntArray
    low: FloatArray
    high: FloatArray
    hyperprior: FloatArray
    unpenalized: int
    known_dispersion: bool
    least_scale: float = 0.0
    cone: FloatArray | None = None

    def factor(self, equations: Equations, rho: FloatArray) -> Factor:
        if self.cone is None:
            return Factor(equations, self.edges, np.exp(rho))
        return ConeFactor(equations, self.edges, np.exp(rho), self.cone)


class Posterior:
    """The fit at a given rho, to one set of equations or to one for each class.

    K classes have only K - 1 free directions, which ``class_factor`` allows for.
    """

    def __init__(
        self, equations: Sequence[Equations], blocks: PenaltyBlocks, rho: FloatArray
    ) -> None:
        self.equations, self.blocks, self.rho = equations, blocks, rho
        self.factors = [blocks.factor(one, rho) for one in equations]
        self.class_factor = max(len(equations) - 1, 1) / len(equations)
        self.residual_dof = max(equations[0].rows - blocks.unpenalized, 1)

    def at(self, rho: FloatArray) -> "Posterior":
        return Posterior(self.equations, self.blocks, rho)

    @cached_property
    def coef(self) -> FloatArray:
        return np.stack([factor.coef for factor in self.factors])

    @cached_property
    def dof(self) -> FloatArray:
        return self.class_factor * np.sum([factor.dof for factor in self.factors], axis=0)

    @property
    def face(self) -> "Posterior":
        """This fit with the traces of the cone's face, on which it is linear in the response."""
        if self.blocks.cone is None:
            return self
        face = copy(self)
        face.factors = [factor.face for factor in self.factors]
        for name in ("dof", "pair_traces"):
            vars(face).pop(name, None)
        return face

    @property
    def spent_dof(self) -> FloatArray:
        """Each block's degrees of freedom, less those that its constraints take back."""
        return self.face.dof - self.factors[0].held

    @cached_property
    def penalties(self) -> FloatArray:
        first = self.factors[0]
        return first.by_block(first.penalty * np.sum(self.coef**2, axis=0))

    @cached_property
    def objective(self) -> float:
        floor = _RESOLUTION * sum(one.total for one in self.equations) + 1e-300
        return max(sum(factor.objective for factor in self.factors), 0) + floor

    @property
    def rss(self) -> float:
        """The residual sum of squares."""
        return max(self.objective - float(self.penalties.sum()), _RESOLUTION * self.objective)

    @property
    def scale(self) -> float:
        """The variance of the noise, or the dispersion."""
        if self.blocks.known_dispersion:
            return 1.0
        return max(self.objective / self.residual_dof, self.blocks.least_scale)

    @cached_property
    def score(self) -> float:
        """Minus twice the restricted log likelihood, with the hyperprior's penalty."""
        if self.blocks.known_dispersion:
            return self.objective + self.complexity
        expected = self.residual_dof * self.scale
        misfit = np.log(expected) + (self.objective / expected - 1)
        return float(self.residual_dof * misfit) + self.complexity

    @property
    def complexity(self) -> float:
        """The part of the score that does not depend on the response."""
        log_det = self.class_factor * sum(factor.log_det for factor in self.factors)
        return float(log_det + self.rho @ self.blocks.hyperprior @ self.rho)

    @cached_property
    def gradient(self) -> FloatArray:
        return self.penalties / self.scale - self.dof + 2 * self.blocks.hyperprior @ self.rho

    @cached_property
    def pair_traces(self) -> FloatArray:
        return self.class_factor * np.sum([factor.pair_traces() for factor in self.factors], axis=0)

    @cached_property
    def pair_products(self) -> FloatArray:
        return np.sum([factor.pair_products() for factor in self.factors], axis=0)

    @property
    def penalty_traces(self) -> FloatArray:
        """``trace(V @ S_j)``: the degrees of freedom that the penalty takes from each block."""
        return self.class_factor * len(self.factors) * np.diff(self.blocks.edges) - self.dof

    @cached_property
    def hessian(self) -> FloatArray:
        sizes = self.penalties / self.scale
        hessian = np.diag(sizes + self.penalty_traces) - self.pair_traces
        hessian -= 2 * self.pair_products / self.scale
        if not self.blocks.known_dispersion and self.scale > self.blocks.least_scale:
            hessian -= np.outer(sizes, sizes) / self.residual_dof
        return hessian + 2 * self.blocks.hyperprior

    @property
    def movable(self) -> BoolArray:
        """The lambdas that are not held at a bound."""
        falling, blocks = self.gradient > 0, self.blocks
        return np.where(falling, self.rho > blocks.low, self.rho < blocks.high)

    def rho_root(self) -> FloatArray:
        """A square root of the covariance of the learned rho."""
        inside = (self.rho > self.blocks.low) & (self.rho < self.blocks.high)
        values, vectors = np.linalg.eigh(self.hessian[np.ix_(inside, inside)])
        root = np.zeros((len(inside), len(values)))
        root[inside] = vectors * np.sqrt(2 / np.maximum(values, _LEAST_EIGENVALUE))
        return root

    def loosened(self) -> "Posterior":
        """The fit with each learned block's variance, 1 / lambda, raised by its standard error.

        That hardly changes a block which the rows determine. One that has vanished comes back as
        large as it could be and go unseen: less, if many have, as their mean is better known.
        """
        learned = self.blocks.low < self.blocks.high
        squared_dof = self.dof - self.penalty_traces + self.pair_traces.diagonal()
        error = np.where(learned, np.sqrt(2 / np.maximum(squared_dof, _RESOLUTION)), 0)
        vanished = learned * np.maximum(1 - self.dof, 0)
        error /= max(vanished.sum(), 1) ** (vanished / 2)
        least = np.minimum(self.blocks.low, self.rho)
        return self.at(np.maximum(self.rho - np.log1p(error), least))


def maximize_likelihood(fit: Posterior, tolerance: float = 1e-5) -> Posterior:
    """The fit at the lambdas that REML chooses, searched for from this one."""
    for _ in range(_MAX_STEPS):
        step = _newton_step(fit)
        # A block that has vanished has next to no gradient, even when it is on its way back.
        returning = (step < -0.5) & (fit.gradient > 0.05 * fit.dof + 1e-7)
        if -step @ fit.gradient < tolerance and not returning.any():
            return fit
        better = _line_search(fit, step)
        if better is None:
            return fit
        fit = better
    _warn("REML")
    return fit


def _newton_step(fit: Posterior) -> FloatArray:
    """Newton's step, with negative eigenvalues turned positive so that it leads downhill."""
    moving, step = fit.movable, np.zeros(len(fit.rho))
    hessian = fit.hessian[np.ix_(moving, moving)]
    scaling = 1 / np.sqrt(np.abs(hessian.diagonal()) + 0.2 * np.abs(fit.gradient[moving]) + 1e-9)
    values, vectors = np.linalg.eigh(hessian * np.outer(scaling, scaling))
    directions = scaling[:, None] * vectors
    along = fit.gradient[moving] @ directions
    # Along a direction that is nearly flat, go no further than the longest step.
    least = np.abs(along) * np.abs(directions).max(axis=0, initial=0) / LONGEST_STEP + 1e-12
    step[moving] = -directions @ (along / np.maximum(np.abs(values), least))
    return step


def _line_search(fit: Posterior, step: FloatArray) -> Posterior | None:
    """A better fit along the step, or None if only rounding is left to gain."""
    # As a block vanishes the score levels off like exp(-rho), where Newton's steps stay
    # at 1. Taking them in the block's variance instead gets it to the end at once.
    vanishing = (step > 0) & (fit.dof < _VANISHING_DOF)
    variance_step = -np.log(np.maximum(1 - step, np.exp(-LONGEST_STEP)))
    first = np.clip(np.where(vanishing, variance_step, step), -LONGEST_STEP, LONGEST_STEP)
    plain = step / max(np.abs(step).max() / LONGEST_STEP, 1)
    for move in (first, *(plain / 3**k for k in range(8))):
        trial = fit.at(np.clip(fit.rho + move, fit.blocks.low, fit.blocks.high))
        if trial.score < fit.score:
            return trial
    return None


def minimize_gcv(fit: Posterior) -> Posterior:
    """The fit at the nearest minimum of GCV, or of Mallows' Cp if the scale is known."""
    from scipy.optimize import minimize

    rows = fit.equations[0].rows

    def criterion(rho: FloatArray) -> tuple[float, FloatArray]:
        trial = fit.at(rho)
        dof, dof_gradient = trial.dof.sum(), trial.pair_traces.sum(axis=0) - trial.penalty_traces
        rss_gradient = 2 * trial.pair_products.sum(axis=0)
        if fit.blocks.known_dispersion:
            value, gradient = trial.rss + 2 * dof, rss_gradient + 2 * dof_gradient
        else:
            residual_dof = max(rows - dof, 1e-6)
            value = rows * np.log(trial.rss / fit.rss * (rows / residual_dof) ** 2)
            gradient = rows * (rss_gradient / trial.rss + 2 * dof_gradient / residual_dof)
        pooling = fit.blocks.hyperprior @ rho
        return value + rho @ pooling, gradient + 2 * pooling

    bounds = np.column_stack([fit.blocks.low, fit.blocks.high])
    options = {"maxiter": 5 * _MAX_STEPS, "ftol": 1e-10, "gtol": 1e-4}
    result = minimize(criterion, fit.rho, jac=True, bounds=bounds, options=options)
    if result.get("status") == 1:
        _warn("GCV")
    return fit.at(result.x)


def _warn(criterion: str) -> None:
    warnings.warn(
        f"The search for the terms' alphas by {criterion} stopped at its limit of steps. "
        "Drop columns that nearly repeat others.",
        ConvergenceWarning,
        stacklevel=3,
    )
