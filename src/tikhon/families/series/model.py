"""A fitted series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.bases.design import BasisDesign
from tikhon.bases.radial import Bumps
from tikhon.bases.trigonometric import Waves
from tikhon.contracts import Equation
from tikhon.families.linear.model import LinearModel
from tikhon.plain import FloatArray, Matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesModel(LinearModel):
    """``reported`` are the intercept and weights in the user's units, which can hold digits that
    restating ``coef`` would lose. ``dependent`` counts the terms that the rows could not weigh.
    x is brought within any ``limits``, and the prediction within any ``bounds``."""

    design: BasisDesign
    reported: FloatArray
    dependent: int = 0
    limits: FloatArray | None = None
    bounds: FloatArray | None = None

    def predict(self, x: Matrix) -> FloatArray:
        link = super().predict(x)
        return link if self.bounds is None else np.clip(link, *self.bounds)

    def matrix(self, x: Matrix) -> Matrix:
        if self.limits is not None:
            x = np.column_stack([np.clip(x[:, 0], *self.limits), x[:, 1:]])
        return super().matrix(x)

    def equation(self) -> Equation | None:
        return super().equation() if self.limits is None else None

    def interacting(self, width: int) -> list[Sequence[int]]:
        return [range(width)] if isinstance(self.design.basis, Bumps) else []

    def weights(self) -> FloatArray:
        return self.reported

    def attributes(self) -> dict[str, Any]:
        shown, basis = super().attributes(), self.design.basis
        if isinstance(basis, Waves):
            shown["period"] = float(basis.period[0])
        if isinstance(basis, Bumps):
            shown["centres"] = basis.centres
        return shown

    def notes(self) -> list[str]:
        notes = []
        if self.dependent:
            notes.append(
                f"{self.dependent} of the terms were left out: on these rows, they can't be told "
                "from those before them."
            )
        limits = [] if self.limits is None else self.limits.tolist()
        for side, limit in zip(("below", "above"), limits, strict=False):
            if np.isfinite(limit):
                notes.append(
                    f"Few rows lie {side} x = {limit:.4g}, and the curve stays level from there. "
                    "The logarithm of x may fit better."
                )
        return notes
