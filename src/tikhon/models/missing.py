"""A curve in one column that has missing cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Model
from tikhon.plain import FloatArray, Matrix


@dataclass(frozen=True, eq=False)
class WithMissing(Model):
    """Rows whose flag (the second column) is set get ``level``, and the others get ``curve``."""

    curve: Model
    level: float
    level_variance: float

    def predict(self, x: Matrix) -> FloatArray:
        return np.where(x[:, 1], self.level, self.curve.predict(x[:, :1]))

    def variance(self, x: Matrix) -> FloatArray | None:
        variance = self.curve.variance(x[:, :1])
        return None if variance is None else np.where(x[:, 1], self.level_variance, variance)

    def attributes(self) -> dict[str, Any]:
        return self.curve.attributes()

    def notes(self) -> list[str]:
        return [*self.curve.notes(), f"Rows with no value get their own mean, {self.level:.4g}."]
