"""Kernel models: a penalty on roughness, whose minimizer is a sum of kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from tikhon.contracts import (
    Axis,
    FamilyWithLoss,
    HeldOut,
    KnobValues,
    Model,
    Path,
    Split,
    Validation,
    grid,
    shortcuts,
)
from tikhon.contracts.shortcuts import Digest
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.kernel.clock import with_steady_clock
from tikhon.families.kernel.fits import ExactPath, FeatureFit
from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.model import KernelExpansion
from tikhon.families.kernel.widths import Likelihood, Widths, standard_metric
from tikhon.families.shared.few_events import has_few_events
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.families.shared.order import canonical_order
from tikhon.kernels import Kernel, kernel_named
from tikhon.losses import Loss
from tikhon.plain import FloatArray, IntArray, Knobs, former_classes
from tikhon.risk.along_x import NoiseAlongX
from tikhon.risk.serial_estimates import SmoothsAlongX

T = TypeVar("T")

# The most rows that get an exact fit by default. Other losses take many factorizations.
EXACT_ROWS = 3000
EXACT_ROWS_ITERATED = 1000
# Approximate leave-one-out inverts a Hessian for each alpha. With more weights, folds cost less.
_ALO_WEIGHTS = 1500
_KEPT_VALUES = 2**27  # 1 GB of factorizations.
# A band's mean variance is in proportion to the degrees of freedom. A learned width adds one for
# its own error, and as much again for the detail that it smooths away.
_DOF_PER_WIDTH = 2


@dataclass(frozen=True, eq=False)
class KernelMachine(FamilyWithLoss):
    alpha: KnobValues = None
    width: KnobValues | Mapping[str | int, float] = None
    kernel: str | Kernel = "gaussian"
    rank: int | None = None

    name = "kernel"
    default_folds = 5

    def path(self, sample: Sample) -> "KernelPath":
        return KernelPath(self, sample)


class KernelPath(Path):
    """Sets the widths and centres, and hands each candidate to the fit for its width."""

    family: KernelMachine

    def __init__(self, family: KernelMachine, sample: Sample) -> None:
        if sample.loss.levels:
            raise InputError("A kernel model can't fit quantiles. Use an additive or linear model.")
        super().__init__(family, sample)
        self.kernel = kernel_named(family.kernel).in_dimensions(sample.layout.width)
        self.standard = standard_metric(sample, self.kernel.power)
        self.learns = family.width is None and self.kernel.has_width
        self.squared = sample.loss.quadratic
        self.rank = self._rank()
        self._fits: dict[float | None, ExactPath | FeatureFit] = {}
        large = self.rank * sample.loss.outputs > _ALO_WEIGHTS
        if not sample.loss.smooth or (not self.squared and (large or has_few_events(sample))):
            self.default_risk = family.default_folds
        else:
            # With many rows to a centre, GCV is leave-one-out without a pass over the rows.
            many = len(sample) > 20 * self.rank
            self.default_risk = ("gcv" if many else "loo") if self.squared else "alo"

    def shortcut(self, protocol: type[T]) -> T | None:
        if protocol in (shortcuts.HasReml, shortcuts.HasLeverage, SmoothsAlongX):
            valid = self.squared
        else:
            valid = self.sample.loss.smooth or protocol is shortcuts.LeavesOneOut
        return super().shortcut(protocol) if valid else None

    def _rank(self) -> int:
        count, rank = len(self.sample), self.family.rank
        if rank is not None:
            return min(int(Axis.given("rank", rank, counts=True, least=1).values[0]), count)
        # Every class has its own weight at each centre.
        classes = max(self.sample.loss.classes - 1, 1) ** 0.5
        if count <= (EXACT_ROWS if self.squared else EXACT_ROWS_ITERATED / classes):
            return count
        # The cost is rows * rank**2, and other losses than the squared hold rows * rank numbers.
        if self.squared:
            return int(np.clip(np.sqrt(2.5e11 / count), 500, 1500))
        return min(int(np.clip(1e8 / count, 100, max(500 / classes, 100))), count)

    @cached_property
    def order(self) -> IntArray:
        return canonical_order(self.sample)

    @cached_property
    def learned(self) -> Widths:
        sample = self.sample
        y = sample.loss.stabilized(sample.y, sample.offset)
        likelihood = Likelihood(self.kernel, sample.x, y, sample.weights, self.standard)
        return with_steady_clock(likelihood.learn(self.order), self.kernel, sample)

    def under(self, noise: NoiseAlongX) -> Path:
        if self.learns:
            self.learned = KernelPath(self.family, noise.whitened(self.sample)).learned
        return self

    def with_loss(self, loss: Loss) -> "KernelPath":
        path = KernelPath(self.family, replace(self.sample, loss=loss))
        if self.learns:
            path.learned = self.learned
        return path

    def learned_dof(self) -> float:
        return self.learned.dof if self.learns else 0.0

    def _metric(self, width: float | None) -> Metric:
        if self.learns:
            return self.learned.metric
        layout, given = self.sample.layout, self.family.width
        widths = np.full(layout.width, 1.0 if width is None else width)
        if isinstance(given, Mapping):
            widths[:] = np.nan
            widths[layout.positions(given, "width")] = list(given.values())
        if not (widths > 0).all():
            name = layout.names[int(np.argmin(widths > 0))]
            raise InputError(f"Every column needs a width above 0, but {name!r} has none.")
        return replace(self.standard, inverse_length_scale=1 / widths)

    def fit(self, knobs: Knobs) -> ExactPath | FeatureFit:
        """The fit at the width that these candidates share."""
        width = float(np.ravel(knobs["width"])[0]) if "width" in knobs.dtype.names else None
        if width not in self._fits:
            metric, sample = self._metric(width), self.sample
            whole = self.rank == len(sample)
            centres = metric.place(sample.x if whole else sample.x[self.order[: self.rank]])
            expansion = KernelExpansion(self.kernel, metric, np.asfortranarray(centres))
            # Each factorization is large, so only the latest few are kept.
            self._fits = dict(list(self._fits.items())[-int(_KEPT_VALUES / 3 / self.rank**2 + 1) :])
            self._fits[width] = (
                ExactPath(self.family, sample, expansion)
                if whole and self.squared
                else FeatureFit(sample, expansion)
            )
        return self._fits[width]

    def forget_fits(self) -> None:
        self._fits.clear()

    def _by_width(self, knobs: Knobs) -> list[Knobs]:
        if "width" not in knobs.dtype.names:
            return [knobs]
        return np.split(knobs, np.flatnonzero(np.diff(knobs["width"])) + 1)

    def _each(self, knobs: Knobs, measure: Callable[[Any, Knobs], FloatArray]) -> FloatArray:
        return np.concatenate([measure(self.fit(p).linear, p) for p in self._by_width(knobs)])

    def axes(self) -> list[Axis]:
        alpha, width = self.family.alpha, self.family.width
        axes = [] if width is None or isinstance(width, Mapping) else [Axis.given("width", width)]
        if alpha is not None:
            return [*axes, Axis.given("alpha", alpha)]
        middle = grid(**{axis.name: axis.values[len(axis.values) // 2] for axis in axes}, alpha=1.0)
        return [*axes, *self.fit(middle).linear.axes()]

    def model(self, knob: Knobs) -> Model:
        model = self.fit(knob).model(knob)
        if not self.learns or model.band is None:
            return model
        dof = self.dof(np.atleast_1d(knob)).item()
        return replace(model, inflation=1 + _DOF_PER_WIDTH * self.learned.dof / dof)

    def predict(self, knobs: Knobs, x: FloatArray) -> FloatArray:
        return np.concatenate([self.fit(p).predict(p, x) for p in self._by_width(knobs)], axis=1)

    def train(self, knobs: Knobs) -> FloatArray:
        return self._each(knobs, lambda path, own: path.train(own))

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self._each(knobs, lambda path, own: shortcuts.dof(path, own, squared))

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return self._each(knobs, shortcuts.rough_dof)

    def reml(self, knobs: Knobs) -> FloatArray:
        return self._each(knobs, lambda path, own: path.reml(own))

    def leverage(self, knob: Knobs) -> FloatArray:
        return self._each(np.atleast_1d(knob), lambda path, _: path.leverage(knob))

    def held_out(self, knob: Knobs) -> HeldOut | None:
        return shortcuts.held_out(self.fit(knob).linear, knob)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return self._left_out(shortcuts.leave_one_out, knobs, digest)

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return self._left_out(
            lambda path, *rest: path.approximate_leave_one_out(*rest), knobs, digest
        )

    def _left_out(
        self, method: Callable[..., list[Any]], knobs: Knobs, digest: Digest[T]
    ) -> list[T]:
        parts = self._by_width(knobs)
        if len(parts) == 1:
            return method(self.fit(knobs).linear, knobs, digest)
        blocks = [method(self.fit(p).linear, p, lambda _, block: block) for p in parts]
        return [digest(slice(None), np.concatenate([np.concatenate(b) for b in blocks], axis=1))]

    def validation(self, splits: Sequence[Split]) -> Validation:
        return KernelValidation(self, splits)


class KernelValidation(KeptFolds):
    """Each fold learns its own widths, once. Its factorizations are kept while they are small."""

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        path = cast(KernelPath, self.fold(split))
        predictions = path.predict(knobs, self.sample.x[self.splits[split].test])
        if 3 * len(self.splits) * len(path.sample) * path.rank > _KEPT_VALUES:
            path.forget_fits()
        return predictions


__getattr__ = former_classes(__name__)
