"""What a path may know without refitting. It has a shortcut by having the protocol's method.

Each function here takes the shortcut if there is one, and otherwise does without.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np

from tikhon.contracts.model import HeldOut
from tikhon.contracts.path import Path
from tikhon.plain import FloatArray, Knobs, Rows

T = TypeVar("T")

Digest = Callable[[Rows, FloatArray], T]
"""What is made of a block of rows and their predictions. Blocks bound the memory."""


@runtime_checkable
class CountsDof(Protocol):
    """Serves the analytic criteria."""

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        """``trace(S)``, or ``trace(S S')`` if ``squared``, with the intercept counted."""


@runtime_checkable
class EstimatesDof(Protocol):
    def rough_dof(self, knobs: Knobs) -> FloatArray:
        """For display only, where the exact count would outcost the fits."""


@runtime_checkable
class LearnsParameters(Protocol):
    def learned_dof(self) -> float:
        """Parameters learned from y that the other shortcuts keep fixed, such as a kernel's
        widths. The estimates that don't refit them charge for them."""


@runtime_checkable
class HasReml(Protocol):
    def reml(self, knobs: Knobs) -> FloatArray:
        """Minus twice the restricted log likelihood, per row."""


@runtime_checkable
class HasLeverage(Protocol):
    def leverage(self, knob: Knobs) -> FloatArray:
        """The diagonal of the smoother matrix, shaped (rows[, targets])."""


@runtime_checkable
class LeavesOneOut(Protocol):
    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        """What ``refit_each_row`` gives."""


@runtime_checkable
class ApproximatesLeaveOneOut(Protocol):
    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        """Leave-one-out at about the cost of the fit, as by one Newton step for each row."""


@runtime_checkable
class HoldsOutRows(Protocol):
    def held_out(self, knob: Knobs) -> HeldOut | None:
        """Held-out predictions of enough rows for an interval, if this candidate has them."""


@runtime_checkable
class Previews(Protocol):
    def preview(self, share: float) -> FloatArray:
        """A cheap look at the leave-one-out links, for at least this share of the rows. The others
        are NaN. The work counts towards the whole fit."""


class ClosedFormLeaveOneOut(ABC):
    """For a linear smoother, whose exact leave-one-out is as cheap as any approximation."""

    @abstractmethod
    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]: ...

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return self.leave_one_out(knobs, digest)


def dof(path: object, knobs: Knobs, squared: bool = False) -> FloatArray:
    """The count to show, even where it is too unreliable for a criterion; NaN if there is none."""
    return path.dof(knobs, squared) if isinstance(path, CountsDof) else np.full(len(knobs), np.nan)


def rough_dof(path: object, knobs: Knobs) -> FloatArray:
    return path.rough_dof(knobs) if isinstance(path, EstimatesDof) else dof(path, knobs)


def learned_dof(path: object) -> float:
    of_loss = isinstance(path, Path) and path.sample.loss.learns
    return of_loss + (path.learned_dof() if isinstance(path, LearnsParameters) else 0.0)


def leave_one_out(path: Path, knobs: Knobs, digest: Digest[T]) -> list[T]:
    if quick := path.shortcut(LeavesOneOut):
        return quick.leave_one_out(knobs, digest)
    return refit_each_row(path, knobs, digest)


def refit_each_row(path: Path, knobs: Knobs, digest: Digest[T]) -> list[T]:
    """``digest`` of each row's prediction by the others, at a fixed design and total penalty."""
    sample, count, digests = path.sample, len(path.sample), []
    for row in range(count):
        rest = path.same_design(sample.take(np.delete(np.arange(count), row)))
        scaled = knobs.copy()
        if "alpha" in knobs.dtype.names:
            scaled["alpha"] *= count / (count - sample.weights[row])
        rows = slice(row, row + 1)
        digests.append(digest(rows, rest.predict(scaled, sample.x[rows])))
    return digests


def held_out(path: Path, knob: Knobs) -> HeldOut | None:
    """Held-out predictions at one candidate, if they can be had without splits."""
    if own := path.shortcut(HoldsOutRows):
        return own.held_out(knob)
    if quick := path.shortcut(ApproximatesLeaveOneOut):
        blocks = quick.approximate_leave_one_out(np.atleast_1d(knob), lambda _, block: block[:, 0])
        return HeldOut(np.arange(len(path.sample)), np.concatenate(blocks))
    return None
