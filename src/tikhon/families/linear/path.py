"""What the paths of penalized linear models share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import BasePath, Family, KnobValues, Path
from tikhon.data.sample import Sample
from tikhon.families.shared.fold_moments import MomentValidation
from tikhon.families.shared.least_squares_sums import SummedLeastSquares
from tikhon.losses import Loss, Squared
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.penalties import Penalty, Ridge
from tikhon.plain import BoolArray, FloatArray, Matrix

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

    def as_ridge(self, spread: FloatArray) -> tuple[FloatArray, BoolArray]:
        """The multipliers and the free columns, as the factorizations take them."""
        free = self.factors == 0
        scale = spread if self.scale is None else self.scale * (spread > 0)
        penalized = reciprocal(scale) / np.sqrt(np.where(free, 1, self.factors))
        return np.where(free, reciprocal(spread), penalized), free


class LinearBase(BasePath):
    terms: PenalizedDesign
    loss: Loss
    tall: bool
    """Whether the rows outnumber the design's columns."""

    @cached_property
    @abstractmethod
    def moments(self) -> Moments: ...

    @cached_property
    def scaling(self) -> tuple[FloatArray, FloatArray]:
        """The mean and spread of the design's columns."""
        width = len(self.terms.factors)
        return self.moments.mean[:width], self.moments.spread[:width]


class SummedLinear(LinearBase, SummedLeastSquares):
    def __init__(self, family: Family, terms: PenalizedDesign, sums: Moments, count: int) -> None:
        super().__init__(family, sums, count)
        self.terms, self.loss, self.tall = terms, Squared(), True

    @cached_property
    def moments(self) -> Moments:
        return self.sums


class LinearPath(LinearBase, Path):
    folds: MomentValidation | None = None
    """The validation, if its folds' moments add up to the sample's."""

    def __init__(self, family: Family, sample: Sample, terms: PenalizedDesign) -> None:
        super().__init__(family, sample)
        self.terms, self.loss, self.tall = terms, sample.loss, len(terms.factors) < len(sample)

    def reads_moments(self) -> bool:
        """Whether the solver needs the moments, which then give the scaling too."""
        return False

    @cached_property
    def z(self) -> Matrix:
        return self.terms.design.matrix(self.sample.x)

    @cached_property
    def moments(self) -> Moments:
        if self.folds:
            return self.folds.moments.whole()
        return moments(self.z, self.sample.y, self.sample.weights)

    @cached_property
    def scaling(self) -> tuple[FloatArray, FloatArray]:
        if self.reads_moments():
            return super().scaling
        return mean_and_spread(self.z, self.sample.weights)

    def same_design(self, sample: Sample) -> Self:
        scale = self.scaling[1] if self.terms.scale is None else self.terms.scale
        return type(self)(self.family, sample, replace(self.terms, scale=np.array(scale)))
