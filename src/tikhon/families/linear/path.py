"""What the paths of penalized linear models share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import Family, KnobValues, Path
from tikhon.data.sample import Sample
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.penalties import Penalty, Ridge
from tikhon.plain import FloatArray, Matrix

_RIDGE = Ridge()


@dataclass(frozen=True, eq=False)
class PenalizedDesign:
    """A design, and how hard each of its columns is penalized.

    The penalty falls on ``coefficient * scale``. With no ``scale`` given, each fit takes the
    spreads of its own training rows. A factor of 0 leaves a column unpenalized.
    """

    design: Design
    factors: FloatArray
    alpha: KnobValues = None
    scale: FloatArray | None = None
    penalty: Penalty = _RIDGE

    def multipliers(self, spread: FloatArray) -> FloatArray:
        """What to multiply each column by, before penalizing; 0 drops a constant one."""
        return reciprocal(spread if self.scale is None else self.scale * (spread > 0))


class LinearPath(Path):
    def __init__(self, family: Family, sample: Sample, terms: PenalizedDesign) -> None:
        super().__init__(family, sample)
        self.terms = terms

    @cached_property
    def z(self) -> Matrix:
        return self.terms.design.matrix(self.sample.x)

    @cached_property
    def scaling(self) -> tuple[FloatArray, FloatArray]:
        """The mean and spread of the design's columns."""
        return mean_and_spread(self.z, self.sample.weights)

    def same_design(self, sample: Sample) -> Self:
        scale = self.scaling[1] if self.terms.scale is None else self.terms.scale
        return type(self)(self.family, sample, replace(self.terms, scale=np.array(scale)))
