"""A fitted series."""

from dataclasses import dataclass
from typing import Any

from tikhon.bases.design import BasisDesign
from tikhon.bases.radial import Bumps
from tikhon.bases.trigonometric import Waves
from tikhon.families.linear.model import LinearModel
from tikhon.plain import FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesModel(LinearModel):
    """``reported`` are the intercept and weights in the user's units, which can hold digits that
    restating ``coef`` would lose. ``dependent`` counts the terms that the rows could not weigh."""

    design: BasisDesign
    reported: FloatArray
    dependent: int = 0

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
        if not self.dependent:
            return super().notes()
        return [
            f"{self.dependent} of the terms were left out: on these rows, they can't be told from "
            "those before them.",
            *super().notes(),
        ]
