"""A linear model of the log hazard."""

from dataclasses import dataclass

import numpy as np

from tikhon.families.linear.model import LinearModel
from tikhon.losses.links import ratios
from tikhon.plain import Columns, FloatArray

_NORMAL_95 = 1.959963984540054


@dataclass(frozen=True, eq=False)
class CoxModel(LinearModel):
    """The intercept only makes the link zero at the mean of the training rows.

    ``references`` are the levels that their categories' others are measured from, by position in
    ``coef``. ``robust`` marks a sandwich's standard errors.
    """

    references: tuple[int, ...] = ()
    robust: bool = False

    def standard_errors(self) -> FloatArray | None:
        if (errors := super().standard_errors()) is not None:
            # Those of a reference level, or of a column that was held at zero.
            errors[errors == 0] = np.nan
        return errors

    def tables(self) -> dict[str, Columns]:
        weights = self.weights()
        weights[list(self.unbounded)] = np.nan
        values, logs = {"coefficient": weights}, {"hazard ratio": weights}
        if (errors := self.standard_errors()) is not None:
            values["robust standard error" if self.robust else "standard error"] = errors
            reach = _NORMAL_95 * errors
            logs |= {"lower 95%": weights - reach, "upper 95%": weights + reach}
        values |= {name: ratios(log) for name, log in logs.items()}
        table = self._table(self.design.names, values)
        return {"Coefficients": {heading: column[1:] for heading, column in table.items()}}

    def notes(self) -> list[str]:
        if not self.references:
            return []
        design, layout = self.design, self.design.layout
        named = {int(design.groups[j]): design.names[j] for j in self.references}
        for j, category in layout.categories.items():
            if len(category.levels) == 2:  # It has one indicator, so no reference was needed.
                named[j] = f"{layout.names[j]}={category.levels[category.references[0]]}"
        levels = ", ".join(named[j] for j in sorted(named))
        return [f"Hazard ratios of levels are against {levels}."]
