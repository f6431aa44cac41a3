"""Damped Newton's method for a batch of penalized fits to one design.

The fits differ in alpha and in their rows' shares (a held-out row has none). Advancing them
together turns their matrix-vector products into one matrix product.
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


class Batch(NamedTuple):
    """A row per fit. The penalty falls on ``scales * weights``; a zero scale pins its weight.

    ``caution`` shortens each coordinate's own step, which keeps it from jumping to another minimum.
    """

    alphas: FloatArray
    shares: FloatArray
    scales: FloatArray
    weights: FloatArray
    caution: FloatArray

    def take(self, fits: Any) -> "Batch":
        return Batch(*(field[fits] for field in self))


class Derivatives(NamedTuple):
    """A loss to second order in the links: a row's Hessian is diag(curvature) - outer(coupling)."""

    gradient: FloatArray
    curvature: FloatArray
    coupling: FloatArray


@dataclass(frozen=True, eq=False)
class Datafit:
    """A loss on given rows. Links are shaped (fits, links, rows), and shares (fits, rows)."""

    loss: Loss
    y: FloatArray
    offset: FloatArray | None

    @property
    def links(self) -> int:
        return self.loss.outputs

    def mean_loss(self, link: FloatArray, shares: FloatArray) -> FloatArray:
        deviance = self.loss.deviance(self.y.astype(link.dtype)[None], self._as_loss_takes(link))
        # Summing in pairs keeps the digits of single precision.
        return np.multiply(deviance, shares, out=deviance).sum(axis=1).astype(np.float64) / 2

    def derivatives(self, link: FloatArray, shares: FloatArray) -> Derivatives:
        shares, tiny = shares[:, None], max(float(np.finfo(link.dtype).eps), 1e-13)
        if self.links > 1:
            joint = self.loss.joint_derivatives(self.y.astype(link.dtype), link.swapaxes(1, 2))
            gradient, chances = (np.ascontiguousarray(part.swapaxes(1, 2)) for part in joint)
            # The excess keeps the Hessian positive through rounding.
            curvature = chances * (1 + 4 * tiny) + tiny
            return Derivatives(gradient * shares, curvature * shares, chances * np.sqrt(shares))
        gradient, curvature = self.loss.derivatives(self.y.astype(link.dtype), self._shifted(link))
        if self.loss.classes:
            curvature += tiny
        return Derivatives(
            gradient * shares, curvature * shares, np.empty((len(link), 1, 0), link.dtype)
        )

    def _shifted(self, link: FloatArray) -> FloatArray:
        return link if self.offset is None else link + self.offset

    def _as_loss_takes(self, link: FloatArray) -> FloatArray:
        return link.swapaxes(1, 2) if self.links > 1 else self._shifted(link[:, 0])


class Stepper(ABC):
    """A way to minimize the loss's quadratic expansion plus the penalty."""

    in_one_step = False
    """Whether a step solves the whole problem."""

    def __init__(self, design: Standardized, datafit: Datafit, penalty: GroupPenalty) -> None:
        self.design, self.datafit, self.penalty = design, datafit, penalty

    @abstractmethod
    def penalties(self, batch: Batch) -> FloatArray: ...

    @abstractmethod
    def step(
        self, batch: Batch, link: FloatArray, local: Derivatives, tolerances: FloatArray, tries: int
    ) -> FloatArray:
        """The new weights. ``tries`` counts the steps that this batch has had."""

    def typical(self, batch: Batch, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A curvature and a coupling that stand for the whole batch."""
        local = self.datafit.derivatives(link.mean(axis=0)[None], batch.shares.mean(axis=0)[None])
        return local.curvature[0], local.coupling[0]


def minimize(stepper: Stepper, batch: Batch, precision: Precision, floor: float) -> FloatArray:
    """The optimal weights, from the batch's own. ``floor`` is an objective that counts as small."""
    design, datafit = stepper.design, stepper.datafit
    solved, open_fits = batch.weights.copy(), np.arange(len(batch.alphas))
    link, charge = design.link(batch.weights), batch.alphas * stepper.penalties(batch)
    value = datafit.mean_loss(link, batch.shares) + charge
    damping = np.ones(len(value))
    for tries in range(MAX_ROUNDS):
        level = np.abs(value) + floor
        local = datafit.derivatives(link, batch.shares)
        damped, milder = batch, local
        if (damping > 1).any():
            # Unlike a shorter step, a stiffer model leaves zeros exact and suits any penalty.
            damped = batch._replace(alphas=batch.alphas / damping)
            milder = local._replace(
                gradient=local.gradient / damping.astype(link.dtype)[:, None, None]
            )
        moved = stepper.step(damped, link, milder, precision.inner * level / damping**2, tries)
        if stepper.in_one_step:
            return moved
        change = design.link(moved - batch.weights)
        new_charge = batch.alphas * stepper.penalties(batch._replace(weights=moved))
        flat = (len(link), -1)
        gain = charge - new_charge - np.vecdot(local.gradient.reshape(flat), change.reshape(flat))
        done = np.abs(gain) * damping <= precision.outer * level
        solved[open_fits[done]] = moved[done]
        if done.all():
            return solved
        left: Any = ~done if done.any() else slice(None)
        batch, open_fits, link = batch.take(left), open_fits[left], link[left]
        value, charge, damping = value[left], charge[left], damping[left]
        moved, new_link, new_charge = moved[left], link + change[left], new_charge[left]
        with np.errstate(over="ignore", invalid="ignore"):
            new_value = datafit.mean_loss(new_link, batch.shares) + new_charge
        # A gain too small to tell from rounding is made where the model is true.
        noise = 1e-8 * level + 8 * np.finfo(link.dtype).eps * (level + bool(datafit.loss.classes))
        better = (new_value <= value) | (np.abs(gain[left]) * damping < noise[left])
        weights = np.where(better[:, None], moved, batch.weights)
        caution = batch.caution * np.where(better | stepper.penalty.convex, 1, 16)
        batch = batch._replace(weights=weights, caution=np.minimum(caution, 1e12))
        new_link[~better] = link[~better]
        link, value = new_link, np.where(better, new_value, value)
        charge = np.where(better, new_charge, charge)
        damping = np.where(better, np.maximum(damping / 2, 1), np.minimum(damping * 4, 1e30))
    unconverged()
    solved[open_fits] = batch.weights
    return solved
