"""Choosing the strengths of a block ridge together, by Newton's method on their logarithms."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.errors import ConvergenceWarning
from tikhon.families.additive.block_ridge import Equations, Factor
from tikhon.plain import BoolArray, FloatArray, IntArray

_MAX_STEPS = 200
_LONGEST_STEP = 4.0
# Cross-products can't resolve a smaller share of the response's sum of squares.
_RESOLUTION = 1e-12


@dataclass(frozen=True, eq=False)
class PenaltyBlocks:
    """Where the blocks of coefficients lie, and what is assumed of their log strengths.

    Each lies between ``low`` and ``high``, which are equal for one that is not to be learned.
    ``ties`` is the matrix of a quadratic penalty on them. ``free`` counts the coefficients that
    are as good as unpenalized.
    """

    edges: IntArray
    low: FloatArray
    high: FloatArray
    ties: FloatArray
    free: int
    known_dispersion: bool


class Posterior:
    """The fit at given log strengths, to one set of equations or to one for each class.

    K classes have only K - 1 free directions, and their ``share`` of the volume allows for that.
    """

    def __init__(
        self, equations: Sequence[Equations], blocks: PenaltyBlocks, logs: FloatArray
    ) -> None:
        self.equations, self.blocks, self.logs = equations, blocks, logs
        self.factors = [Factor(one, blocks.edges, np.exp(logs)) for one in equations]
        self.share = max(len(equations) - 1, 1) / len(equations)
        self.spare = max(equations[0].rows - blocks.free, 1)

    def at(self, logs: FloatArray) -> "Posterior":
        return Posterior(self.equations, self.blocks, logs)

    @cached_property
    def coef(self) -> FloatArray:
        return np.stack([factor.coef for factor in self.factors])

    @cached_property
    def dof(self) -> FloatArray:
        return self.share * np.sum([factor.dof for factor in self.factors], axis=0)

    @cached_property
    def penalties(self) -> FloatArray:
        first = self.factors[0]
        return first.by_block(first.penalty * np.sum(self.coef**2, axis=0))

    @cached_property
    def objective(self) -> float:
        floor = _RESOLUTION * sum(one.total for one in self.equations) + 1e-300
        return max(sum(factor.objective for factor in self.factors), 0) + floor

    @property
    def error(self) -> float:
        """The sum of squared errors."""
        return max(self.objective - float(self.penalties.sum()), _RESOLUTION * self.objective)

    @property
    def scale(self) -> float:
        """The variance of the noise, or the dispersion."""
        return 1.0 if self.blocks.known_dispersion else self.objective / self.spare

    @cached_property
    def score(self) -> float:
        """Minus twice the restricted log likelihood, with the ties' penalty."""
        fit = (
            self.objective if self.blocks.known_dispersion else self.spare * np.log(self.objective)
        )
        return float(fit) + self.complexity

    @property
    def complexity(self) -> float:
        """The part of the score that does not depend on the response."""
        volume = self.share * sum(factor.volume for factor in self.factors)
        return float(volume + self.logs @ self.blocks.ties @ self.logs)

    @cached_property
    def gradient(self) -> FloatArray:
        return self.penalties / self.scale - self.dof + 2 * self.blocks.ties @ self.logs

    @cached_property
    def overlap(self) -> FloatArray:
        return self.share * np.sum([factor.overlap() for factor in self.factors], axis=0)

    @cached_property
    def coupling(self) -> FloatArray:
        return np.sum([factor.coupling() for factor in self.factors], axis=0)

    @property
    def removed(self) -> FloatArray:
        """The degrees of freedom that the penalty takes from each block."""
        return self.share * len(self.factors) * np.diff(self.blocks.edges) - self.dof

    @cached_property
    def hessian(self) -> FloatArray:
        sizes = self.penalties / self.scale
        hessian = np.diag(sizes + self.removed) - self.overlap - 2 * self.coupling / self.scale
        if not self.blocks.known_dispersion:
            hessian -= np.outer(sizes, sizes) / self.spare
        return hessian + 2 * self.blocks.ties

    @property
    def movable(self) -> BoolArray:
        """The strengths that are not held at a bound."""
        falling, blocks = self.gradient > 0, self.blocks
        return np.where(falling, self.logs > blocks.low, self.logs < blocks.high)

    def doubt(self) -> FloatArray:
        """A square root of the covariance of the learned log strengths."""
        inside = (self.logs > self.blocks.low) & (self.logs < self.blocks.high)
        values, vectors = np.linalg.eigh(self.hessian[np.ix_(inside, inside)])
        root = np.zeros((len(inside), len(values)))
        # Where the score is nearly flat, its curvature says little about a finite move.
        root[inside] = vectors * np.sqrt(2 / np.maximum(values, 0.02))
        return root


def maximize_likelihood(fit: Posterior, tolerance: float = 1e-5) -> Posterior:
    """The fit at the strengths that REML chooses, searched for from this one."""
    for _ in range(_MAX_STEPS):
        step = _newton_step(fit)
        # A block that has faded has next to no slope, even when it is on its way back.
        reviving = (step < -0.5) & (fit.gradient > 0.05 * fit.dof + 1e-7)
        if -step @ fit.gradient < tolerance and not reviving.any():
            return fit
        better = _line_search(fit, step)
        if better is None:
            return fit
        fit = better
    _warn("REML")
    return fit


def _newton_step(fit: Posterior) -> FloatArray:
    """Newton's step, with negative curvature turned positive so that it leads downhill."""
    moving, step = fit.movable, np.zeros(len(fit.logs))
    hessian = fit.hessian[np.ix_(moving, moving)]
    units = 1 / np.sqrt(np.abs(hessian.diagonal()) + 0.2 * np.abs(fit.gradient[moving]) + 1e-9)
    values, vectors = np.linalg.eigh(hessian * np.outer(units, units))
    directions = units[:, None] * vectors
    along = fit.gradient[moving] @ directions
    # Along a direction that is nearly flat, go no further than the longest step.
    least = np.abs(along) * np.abs(directions).max(axis=0, initial=0) / _LONGEST_STEP + 1e-12
    step[moving] = -directions @ (along / np.maximum(np.abs(values), least))
    return step


def _line_search(fit: Posterior, step: FloatArray) -> Posterior | None:
    """A better fit along the step, or None if only rounding is left to gain."""
    # As a block fades the score levels off like exp(-log strength), where Newton's steps stay
    # at 1. Taking them in the block's variance instead gets it to the end at once.
    fading = (step > 0) & (fit.dof < 0.5)
    leap = -np.log(np.maximum(1 - step, np.exp(-_LONGEST_STEP)))
    first = np.clip(np.where(fading, leap, step), -_LONGEST_STEP, _LONGEST_STEP)
    plain = step / max(np.abs(step).max() / _LONGEST_STEP, 1)
    for move in (first, *(plain / 3**k for k in range(8))):
        trial = fit.at(np.clip(fit.logs + move, fit.blocks.low, fit.blocks.high))
        if trial.score < fit.score:
            return trial
    return None


def minimize_gcv(fit: Posterior) -> Posterior:
    """The fit at the nearest minimum of GCV, or of Mallows' Cp if the scale is known."""
    from scipy.optimize import minimize

    rows = fit.equations[0].rows

    def criterion(logs: FloatArray) -> tuple[float, FloatArray]:
        trial = fit.at(logs)
        dof, dof_slope = trial.dof.sum(), trial.overlap.sum(axis=0) - trial.removed
        error_slope = 2 * trial.coupling.sum(axis=0)
        tied = fit.blocks.ties @ logs
        if fit.blocks.known_dispersion:
            return trial.error + 2 * dof + logs @ tied, error_slope + 2 * dof_slope + 2 * tied
        room = max(rows - dof, 1e-6)
        value = rows * np.log(trial.error / fit.error * (rows / room) ** 2)
        slope = rows * (error_slope / trial.error + 2 * dof_slope / room)
        return value + logs @ tied, slope + 2 * tied

    bounds = np.column_stack([fit.blocks.low, fit.blocks.high])
    options = {"maxiter": 5 * _MAX_STEPS, "ftol": 1e-10, "gtol": 1e-4}
    result = minimize(criterion, fit.logs, jac=True, bounds=bounds, options=options)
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
