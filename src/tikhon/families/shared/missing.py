"""A smoother in one column, where some rows have no value.

Such rows have no place on the curve: filled in, they would pull a dent into it. They get their own
mean, at the cost of one degree of freedom.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from tikhon.contracts import Axis, Choice, Family, Model, Path, Split, Validation, shortcuts
from tikhon.contracts.shortcuts import Digest
from tikhon.data.layout import Layout
from tikhon.data.sample import Sample
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.plain import FloatArray, Knobs, Matrix
from tikhon.risk.along_x import NoiseAlongX

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class WithMissing(Model):
    """Rows whose flag (the second column) is set get ``level``, and the others get ``curve``."""

    curve: Model
    level: float
    level_variance: float

    keeps_rows = True

    def predict(self, x: Matrix) -> FloatArray:
        return np.where(x[:, 1], self.level, self.curve.predict(x[:, :1]))

    def variance(self, x: Matrix) -> FloatArray | None:
        variance = self.curve.variance(x[:, :1])
        return None if variance is None else np.where(x[:, 1], self.level_variance, variance)

    def scaled_variance(self, factors: FloatArray) -> "WithMissing":
        curve = self.curve.scaled_variance(factors)
        return WithMissing(curve, self.level, self.level_variance * factors.item())

    def monotone(self) -> dict[int, int]:
        return self.curve.monotone()

    def attributes(self) -> dict[str, Any]:
        return self.curve.attributes()

    def notes(self) -> list[str]:
        return [*self.curve.notes(), f"Rows with no value get their own mean, {self.level:.4g}."]


def is_one_column_with_gaps(sample: Sample) -> bool:
    return sample.layout.flags == {1: 0}


class MissingPath(Path):
    def __init__(self, family: Family, sample: Sample) -> None:
        super().__init__(family, sample)
        # Where either kind of row is too rare to fit, all rows stand in for it.
        self.lacks = (sample.x[:, 1] > 0) & (np.sum(sample.x[:, 1] == 0) > 1)
        self.present = np.flatnonzero(~self.lacks)
        self.absent = sample.take(np.flatnonzero(self.lacks)) if self.lacks.any() else sample
        self.level = float(np.average(self.absent.y, weights=self.absent.weights))
        known = sample.take(self.present)
        layout = Layout(1, sample.layout.names[:1], dates=sample.layout.dates)
        self.curve: Any = family.path(replace(known, x=known.x[:, :1], layout=layout))
        self.default_risk = self.curve.default_risk

    def shortcut(self, protocol: type[T]) -> T | None:
        return super().shortcut(protocol) if self.curve.shortcut(protocol) else None

    def under(self, noise: NoiseAlongX) -> Path:
        self.curve = self.curve.under(noise)
        return self

    def learned_dof(self) -> float:
        return shortcuts.learned_dof(self.curve)

    def axes(self) -> list[Axis]:
        return self.curve.axes()

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        return self.curve.more_candidates(axes, scored, risk)

    def model(self, knob: Knobs) -> WithMissing:
        few = len(self.absent) < 2
        spread = (self.sample if few else self.absent).y.var(ddof=len(self.sample) > 1)
        return WithMissing(self.curve.model(knob), self.level, float(spread / len(self.absent)))

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return np.where(x[:, 1:], self.level, self.curve.predict(knobs, x[:, :1]))

    def train(self, knobs: Knobs) -> FloatArray:
        weights, y = self.sample.weights, self.sample.y
        apart = weights[self.lacks] @ (y[self.lacks] - self.level) ** 2
        return (self.curve.train(knobs) * weights[self.present].sum() + apart) / len(y)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.curve.dof(knobs, squared) + self.lacks.any()

    def reml(self, knobs: Knobs) -> FloatArray:
        return self.curve.reml(knobs)

    def describe(self, choice: Choice) -> Choice:
        return self.curve.describe(choice)

    def leverage(self, knob: Knobs) -> FloatArray:
        leverage, weights = np.empty(len(self.sample)), self.sample.weights[self.lacks]
        leverage[self.present] = self.curve.leverage(knob)
        leverage[self.lacks] = weights / weights.sum()
        return leverage

    def validation(self, splits: Sequence[Split]) -> Validation:
        return KeptFolds(self, splits)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return [digest(slice(None), self._left_out(self.curve.leave_one_out, knobs))]

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return [digest(slice(None), self._left_out(self.curve.approximate_leave_one_out, knobs))]

    def _left_out(self, method: Callable[..., list[FloatArray]], knobs: Knobs) -> FloatArray:
        predictions = np.empty((len(self.sample), len(knobs)))
        predictions[self.present] = np.concatenate(method(knobs, lambda _, block: block))
        if not self.lacks.any():
            return predictions
        weights, y = self.absent.weights, self.absent.y
        if len(y) > 1:
            predictions[self.lacks] = ((weights @ y - weights * y) / (len(y) - weights))[:, None]
        else:
            known = self.curve.sample
            predictions[self.lacks] = np.average(known.y, weights=known.weights)
        return predictions
