"""Penalized linear models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Family, KnobValues, Path
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.designs import design_for
from tikhon.families.linear_path import Terms
from tikhon.families.ridge import RidgePath
from tikhon.models.design import Design
from tikhon.plain import FloatArray


@dataclass(frozen=True, eq=False)
class Linear(Family):
    alpha: KnobValues = None
    penalty: Any = "ridge"
    basis: Any = None
    loss: str | None = None
    penalty_factor: Any = None
    keep: Any = None
    standardize: bool = True

    name = "linear"
    takes_sparse = True
    many_targets = True

    def path(self, sample: Sample) -> Path:
        design = design_for(sample, self.basis)
        factors = self._factors(design)
        terms = Terms(
            design, factors, self.alpha, None if self.standardize else np.ones_like(factors)
        )
        return RidgePath(self, sample, terms)

    def _factors(self, design: Design) -> FloatArray:
        """One per design column, summing to their number as in glmnet."""
        layout, given = design.layout, self.penalty_factor
        factors = np.ones(layout.width)
        if isinstance(given, Mapping):
            factors[layout.positions(given, "penalty_factor")] = list(given.values())
        elif given is not None:
            count = layout.width - len(layout.flags)
            if np.shape(given) != (count,):
                raise InputError(
                    f"penalty_factor needs a number for each of the {count} columns in use, "
                    "or a dict from their names to numbers."
                )
            factors[:count] = given
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise InputError("Penalty factors must be finite and not negative.")
        if self.keep is not None:
            factors[layout.positions(self.keep, "keep")] = 0
        factors[list(layout.flags)] = factors[list(layout.flags.values())]
        factors = factors[design.sources]
        return factors / (factors.mean() or 1)
