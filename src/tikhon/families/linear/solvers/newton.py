"""Damped Newton's method for a batch of penalized fits to one design.

The fits differ in alpha and in their rows' weights (a held-out row has none). Advancing them
together turns their matrix-vector products into one matrix product.

References
----------
Lee, Sun and Saunders (2014), Proximal Newton-type methods for minimizing composite functions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tikhon.families.linear.solvers.precision import Precision, unconverged
from tikhon.families.linear.solvers.standardized import Standardized
from tikhon.families.linear.solvers.warm_starts import GroupPenalty
from tikhon.losses import Loss
from tikhon.plain import FloatArray

MAX_ROUNDS = 200
_DAMPING_UP, _DAMPING_DOWN, _MAX_DAMPING = 4, 2, 1e30  # It rises faster, so that it can't cycle.
_LIPSCHITZ_UP, _MAX_LIPSCHITZ = 16, 1e12  # The factors must outgrow the damping to take effect.


class Batch(NamedTuple):
    """A row per fit. The penalty falls on ``scales * beta``; a zero scale holds it at 0.
    ``lipschitz_factors`` shorten a coordinate's step, so that it can't jump to a far minimum."""

    alphas: FloatArray
    row_weights: FloatArray
    scales: FloatArray
    beta: FloatArray
    lipschitz_factors: FloatArray

    def take(self, fits: Any) -> "Batch":
        return Batch(*(field[fits] for field in self))


class Derivatives(NamedTuple):
    """A loss's derivatives at ``link``. A row's Hessian is diag(hessian) - outer(coupling)."""

    link: FloatArray
    gradient: FloatArray
    hessian: FloatArray
    coupling: FloatArray

    def times_hessian(self, change: FloatArray) -> FloatArray:
        product = change * self.hessian
        if self.coupling.size:
            product -= self.coupling * (change * self.coupling).sum(axis=1, keepdims=True)
        return product

    def intercept_hessian(self) -> FloatArray:
        return self.hessian.sum(axis=2) - np.square(self.coupling).sum(axis=2)


@dataclass(frozen=True, eq=False)
class Datafit:
    """A loss on given rows. A link is shaped (fits, outputs, rows), and weights (fits, rows)."""

    loss: Loss
    y: FloatArray
    offset: FloatArray | None

    def deviances(self, link: FloatArray) -> FloatArray:
        predictor = self._shifted(link.swapaxes(1, 2) if self.loss.outputs > 1 else link[:, 0])
        return self.loss.deviance(self.y.astype(link.dtype)[None], predictor)

    def mean_loss(self, link: FloatArray, row_weights: FloatArray) -> FloatArray:
        deviance = self.deviances(link)
        # Summing in pairs keeps the digits of single precision.
        return np.multiply(deviance, row_weights, out=deviance).sum(axis=1).astype(np.float64) / 2

    def derivatives(self, link: FloatArray, row_weights: FloatArray) -> Derivatives:
        y, w = self.y.astype(link.dtype), row_weights[:, None]
        tiny = max(float(np.finfo(link.dtype).eps), 1e-13)
        if self.loss.outputs > 1:
            joint = self.loss.joint_derivatives(y, self._shifted(link.swapaxes(1, 2)))
            gradient, coupling = (np.ascontiguousarray(part.swapaxes(1, 2)) for part in joint)
            # The excess keeps the Hessian positive through rounding.
            hessian = coupling * (1 + 4 * tiny) + tiny
            return Derivatives(link, gradient * w, hessian * w, coupling * np.sqrt(w))
        gradient, hessian = self.loss.derivatives(y, self._shifted(link))
        if self.loss.link.odds:
            hessian += tiny
        return Derivatives(link, gradient * w, hessian * w, np.empty((len(link), 1, 0), link.dtype))

    def _shifted(self, link: FloatArray) -> FloatArray:
        return link if self.offset is None else link + self.offset.astype(link.dtype, copy=False)


class Stepper(ABC):
    """A way to minimize the loss's quadratic expansion plus the penalty."""

    in_one_step = False  # Whether a step solves the whole problem.
    gradients: FloatArray | None = None  # In the coefficients, if the last step worked them out.

    def __init__(self, design: Standardized, datafit: Datafit, penalty: GroupPenalty) -> None:
        self.design, self.datafit, self.penalty = design, datafit, penalty
        self.outputs = datafit.loss.outputs

    @abstractmethod
    def penalties(self, batch: Batch) -> FloatArray: ...

    @abstractmethod
    def step(self, batch: Batch, local: Derivatives, tols: FloatArray, n_iter: int) -> FloatArray:
        """The new beta. ``n_iter`` counts the steps that this batch has had."""

    def mean_hessian(self, batch: Batch, local: Derivatives) -> tuple[FloatArray, FloatArray]:
        """The rows' hessian and coupling that stand for the whole batch."""
        if not self.datafit.loss.smooth:
            # Its solver makes up the rows' hessians, which the links alone don't give.
            return local.hessian.mean(axis=0), local.coupling[0]
        row_weights = batch.row_weights.mean(axis=0)[None]
        local = self.datafit.derivatives(local.link.mean(axis=0)[None], row_weights)
        return local.hessian[0], local.coupling[0]


def minimize(stepper: Stepper, batch: Batch, precision: Precision, floor: float) -> FloatArray:
    """The optimal beta, from the batch's own. ``floor`` is an objective that counts as small."""
    design, datafit, convex = stepper.design, stepper.datafit, stepper.penalty.base.convex
    solved, unsolved = batch.beta.copy(), np.arange(len(batch.alphas))
    link, penalty = design.link(batch.beta), batch.alphas * stepper.penalties(batch)
    objective = datafit.mean_loss(link, batch.row_weights) + penalty
    damping = np.ones(len(objective))
    for n_iter in range(MAX_ROUNDS):
        magnitude = np.abs(objective) + floor
        local = datafit.derivatives(link, batch.row_weights)
        damped, model = batch, local
        if (damping > 1).any():
            # Unlike a shorter step, a damped model leaves zeros exact and suits any penalty.
            damped, divisor = batch._replace(alphas=batch.alphas / damping), damping[:, None, None]
            model = local._replace(gradient=local.gradient / divisor.astype(link.dtype))
        proposal = stepper.step(damped, model, precision.inner * magnitude / damping**2, n_iter)
        if stepper.in_one_step:
            return proposal
        step, change = proposal - batch.beta, None
        new_penalty = batch.alphas * stepper.penalties(batch._replace(beta=proposal))
        if stepper.gradients is None:
            change = design.link(step)
            linear = np.vecdot(local.gradient.reshape(len(link), -1), change.reshape(len(link), -1))
        else:
            linear = np.vecdot(stepper.gradients, step) * damping
        decrease = penalty - new_penalty - linear
        done = np.abs(decrease) * damping <= precision.outer * magnitude
        solved[unsolved[done]] = proposal[done]
        if done.all():
            return solved
        left: Any = ~done if done.any() else slice(None)
        batch, unsolved, link = batch.take(left), unsolved[left], link[left]
        objective, penalty, damping = objective[left], penalty[left], damping[left]
        new_link = link + (design.link(step[left]) if change is None else change[left])
        proposal, new_penalty = proposal[left], new_penalty[left]
        with np.errstate(over="ignore", invalid="ignore"):
            new_objective = datafit.mean_loss(new_link, batch.row_weights) + new_penalty
        # A decrease too small to tell from rounding is made where the model is true.
        rounding = 8 * np.finfo(link.dtype).eps * (magnitude + bool(datafit.loss.classes))
        noise = (1e-8 * magnitude + rounding)[left]
        better = (new_objective <= objective) | (np.abs(decrease[left]) * damping < noise)
        beta = np.where(better[:, None], proposal, batch.beta)
        up = np.where(better | convex, 1, _LIPSCHITZ_UP) * batch.lipschitz_factors
        batch = batch._replace(beta=beta, lipschitz_factors=np.minimum(up, _MAX_LIPSCHITZ))
        new_link[~better] = link[~better]
        link, objective = new_link, np.where(better, new_objective, objective)
        penalty = np.where(better, new_penalty, penalty)
        raised = np.minimum(damping * _DAMPING_UP, _MAX_DAMPING)
        damping = np.where(better, np.maximum(damping / _DAMPING_DOWN, 1), raised)
    unconverged()
    solved[unsolved] = batch.beta
    return solved
