"""Penalized quantile regression, by a primal-dual Newton method with a shrinking bandwidth.

The pinball loss of a residual r is ``(level - 1/2) * r + |r| / 2``. Convolving it with a kernel of
bandwidth h turns ``|r|`` into ``hypot(r, h)``. Plain Newton steps would overshoot as h shrinks, so
each row's slope ``r / hypot(r, h)`` is a variable of its own, as in an interior point method. A
step is then penalized least squares, which the steppers of the smooth losses solve.

References
----------
He, Pan, Tan and Zhou (2023), Smoothed quantile regression with large-scale inference,
J. Econometrics 232.
Chan, Golub and Mulet (1999), A nonlinear primal-dual method for total variation-based image
restoration, SIAM J. Scientific Computing 20.
"""

from typing import NamedTuple

import numpy as np

from tikhon.families.linear.solvers.newton import Batch, Derivatives, Stepper
from tikhon.families.linear.solvers.precision import unconverged
from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray

# Bandwidths are shares of the residuals' size. At the first, nearby fits agree on a Hessian.
_WIDEST = 0.2
_SHRINKAGE = 0.2
_MAX_STEPS, _MAX_HALVINGS = 300, 30
_LEAST_SIZE = 1e-7  # Of the residuals of a perfect fit, where the target's own size is 1.
_SUFFICIENT = 1e-2  # The share of its promised decrease that a step must deliver.


class Accuracy(NamedTuple):
    """The last bandwidth, and what a step may have left to gain as a share of any bandwidth."""

    bandwidth: float
    gain: float


class Solved(NamedTuple):
    """A row for each fit: its coefficients, its rows' weighted gradients, and its bandwidth."""

    beta: FloatArray
    gradient: FloatArray
    bandwidth: FloatArray


def minimize_pinball(stepper: Stepper, batch: Batch, level: float, accuracy: Accuracy) -> Solved:
    """The optimal beta, from the batch's own. The target's typical size must be about 1."""
    design, count = stepper.design, len(batch.alphas)
    result = Solved(batch.beta.copy(), np.empty_like(batch.row_weights), np.empty(count))
    residuals = stepper.datafit.y - design.link(batch.beta)[:, 0]
    shares, unsolved = np.full(count, _WIDEST), np.arange(count)
    slopes = np.full_like(residuals, np.nan)
    # Few rows lie beyond an extreme level, and a kernel's tails must not outweigh them.
    narrowing = np.sqrt(4 * level * (1 - level))
    for n_iter in range(_MAX_STEPS):
        penalty = batch.alphas * stepper.penalties(batch)
        sizes = _capped_sizes(residuals, batch.row_weights) + np.minimum(penalty, 1) + _LEAST_SIZE
        h = shares * narrowing * sizes
        gradient, hessian = _linearized(residuals, slopes, batch.row_weights, level, h)
        none = np.empty((len(h), 1, 0))
        local = Derivatives(none, gradient[:, None], hessian[:, None], none)
        enough = accuracy.gain * narrowing * h
        step = stepper.step(batch, local, 1e-2 * enough * shares, n_iter) - batch.beta
        change = design.link(step)[:, 0]
        proposal = batch.beta + step
        new_penalty = batch.alphas * stepper.penalties(batch._replace(beta=proposal))
        gain = penalty - new_penalty - np.vecdot(gradient, change)
        gradient += hessian * change
        _update_slopes(slopes, gradient, batch.row_weights, level)
        lengths = _step_lengths(stepper, batch, step, residuals, change, level, h, gain - enough)
        batch = batch._replace(beta=batch.beta + lengths[:, None] * step)
        residuals -= lengths[:, None] * change
        # Under a penalty that is not convex, the way to a proposal may lead uphill.
        settled = (gain <= enough) | (lengths == 0)
        done = settled & (shares <= accuracy.bandwidth)
        shares = np.where(settled, np.maximum(shares * _SHRINKAGE, accuracy.bandwidth), shares)
        for whole, part in zip(result, (batch.beta, gradient, h), strict=True):
            whole[unsolved] = part
        if done.all():
            return result
        if done.any():
            batch, unsolved, shares = batch.take(~done), unsolved[~done], shares[~done]
            residuals, slopes = residuals[~done], slopes[~done]
    unconverged()
    return result


def _step_lengths(
    stepper: Stepper,
    batch: Batch,
    step: FloatArray,
    residuals: FloatArray,
    change: FloatArray,
    level: float,
    h: FloatArray,
    gain: FloatArray,
) -> FloatArray:
    """Halved until each fit's objective falls by enough of its ``gain``, or else 0."""
    lengths, before = np.ones(len(h)), stepper.penalties(batch)
    # A last step may lose a little, since only a whole one leaves zeros exact.
    wanted = np.minimum(gain, _SUFFICIENT * gain)
    for _ in range(_MAX_HALVINGS):
        after = stepper.penalties(batch._replace(beta=batch.beta + lengths[:, None] * step))
        rise = _loss_changes(residuals, change, lengths, batch.row_weights, level, h)
        falls = rise + batch.alphas * (after - before) <= -lengths * wanted
        if falls.all():
            break
        lengths[~falls] /= 2
    return lengths * falls


@jit
def _capped_sizes(residuals: FloatArray, weights: FloatArray) -> FloatArray:
    """Each fit's mean absolute residual, in which an outlier counts as 1."""
    sizes = np.zeros(len(residuals))
    for m in range(len(residuals)):
        total = 0.0
        for i in range(residuals.shape[1]):
            total += weights[m, i] * min(abs(residuals[m, i]), 1.0)
        sizes[m] = total
    return sizes


@jit
def _linearized(
    residuals: FloatArray, slopes: FloatArray, weights: FloatArray, level: float, h: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The rows' weighted gradients and Hessians. A slope of NaN stands for the true one."""
    gradient, hessian = np.empty_like(residuals), np.empty_like(residuals)
    for m in range(len(residuals)):
        squared = h[m] * h[m]
        for i in range(residuals.shape[1]):
            inverse = 1 / np.sqrt(residuals[m, i] ** 2 + squared)
            true = residuals[m, i] * inverse
            slope = true if np.isnan(slopes[m, i]) else slopes[m, i]
            gradient[m, i] = weights[m, i] * (0.5 - level - true / 2)
            hessian[m, i] = weights[m, i] * inverse * max(1 - slope * true, 1e-12) / 2
    return gradient, hessian


@jit
def _update_slopes(
    slopes: FloatArray, gradient: FloatArray, weights: FloatArray, level: float
) -> None:
    """From the gradients that a whole step is expected to leave."""
    for m in range(len(slopes)):
        for i in range(slopes.shape[1]):
            slope = 1 - 2 * level - 2 * gradient[m, i] / max(weights[m, i], 1e-300)
            slopes[m, i] = min(max(slope, -1.0), 1.0)


@jit
def _loss_changes(
    residuals: FloatArray,
    change: FloatArray,
    lengths: FloatArray,
    weights: FloatArray,
    level: float,
    h: FloatArray,
) -> FloatArray:
    """Not as a difference of losses, whose digits one gross target would take."""
    rises = np.zeros(len(residuals))
    for m in range(len(residuals)):
        total, squared, length = 0.0, h[m] * h[m], lengths[m]
        for i in range(residuals.shape[1]):
            move, old = length * change[m, i], residuals[m, i]
            new = old - move
            slope = (old + new) / (np.sqrt(old * old + squared) + np.sqrt(new * new + squared))
            total += weights[m, i] * move * (0.5 - level - slope / 2)
        rises[m] = total
    return rises
