"""What the paths of penalized linear models share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tikhon.bases.coded import Coded
from tikhon.bases.design import Design
from tikhon.contracts import BasePath, Family, KnobValues, Path
from tikhon.contracts.regressors import Totals
from tikhon.data.sample import Sample
from tikhon.families.linear.levels import Levels
from tikhon.families.linear.model import LinearModel
from tikhon.families.linear.solvers.bounds import Bounds
from tikhon.families.linear.solvers.standardized import column_units, shifts
from tikhon.families.linear.solvers.warm_starts import GroupPenalty
from tikhon.families.shared.fold_moments import MomentValidation
from tikhon.families.shared.least_squares_sums import SummedLeastSquares
from tikhon.losses import Loss, Squared
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.penalties import Penalty, Ridge
from tikhon.plain import BoolArray, FloatArray, Knobs, Matrix, Rows

_RIDGE = Ridge()


@dataclass(frozen=True, eq=False)
class PenalizedDesign:
    """A design, and how hard each of its columns is penalized.

    The penalty falls on ``coefficient * scale``. With no ``scale`` given, each fit takes the
    spreads of its own training rows. A factor of 0 leaves a column unpenalized.
    With ``levels``, a category's indicators share a scale, and ``level_factors`` multiply its
    square.
    """

    design: Design
    factors: FloatArray
    alpha: KnobValues = None
    scale: FloatArray | None = None
    penalty: Penalty = _RIDGE
    intercept: bool = True
    bounds: Bounds | None = None
    levels: Levels | None = None
    level_factors: FloatArray | float = 1.0

    @property
    def constrained(self) -> bool:
        return bool(self.bounds) or not self.intercept

    @cached_property
    def coded(self) -> Coded | None:
        return Coded.of(self.design)

    def matrix(self, x: Matrix) -> Matrix:
        """The design, which is sparse if there are many levels."""
        return self.coded.sparse(x) if self.coded else self.design.matrix(x)

    @property
    def learning(self) -> Levels | None:
        """The ``levels``, if their factors are to be learned from the rows."""
        return self.levels if self.levels and self.levels.many and self.scale is None else None

    @cached_property
    def group_penalty(self) -> GroupPenalty:
        ridges, share = None, self.penalty.ridge_share
        if self.levels and share < 1:
            ridges = share * (self.levels.sizes - 1.0)
        penalty = GroupPenalty(self.penalty, self.factors, self.design.groups, self.bounds, ridges)
        # Under ridge a group's penalty is the sum of its columns' own.
        alone = np.arange(len(self.factors))
        return replace(penalty, groups=alone) if penalty.is_ridge else penalty

    def scales(self, spread: FloatArray) -> FloatArray:
        """What the penalty multiplies each coefficient by, in rows with these spreads."""
        if self.scale is not None:
            return self.scale * (spread > 0)
        if not self.levels:
            return spread
        variances = self.levels.variances(spread) * self.level_factors * (spread > 0)
        # A part that selects takes the levels' mean variance, and ``ridges`` make up the rest.
        return np.sqrt(variances / (self.levels.sizes if self.penalty.ridge_share < 1 else 1))

    def for_solver(self, spread: FloatArray, targets: int) -> tuple[GroupPenalty, FloatArray]:
        """The penalty and its scales, on standardized columns with a coefficient for each target.

        It falls on the length of a column's coefficients, as glmnet's "mgaussian" does.
        """
        penalty = self.group_penalty.standardized(spread)
        scales = self.scales(spread) * reciprocal(spread)
        if targets == 1:
            return penalty, scales
        columns = np.repeat(np.arange(len(spread)), targets)
        shared = penalty.regrouped(columns, penalty.groups[columns])
        return replace(shared, factors=shared.factors / targets), scales[columns] * targets**0.5

    def as_ridge(self, spread: FloatArray) -> tuple[FloatArray, BoolArray]:
        """The multipliers and the free columns, as the factorizations take them."""
        free = self.factors == 0
        penalized = reciprocal(self.scales(spread)) / np.sqrt(np.where(free, 1, self.factors))
        return np.where(free, reciprocal(spread), penalized), free


class LinearBase(BasePath):
    terms: PenalizedDesign
    loss: Loss
    tall: bool
    """Whether the rows outnumber the design's columns."""

    @cached_property
    @abstractmethod
    def moments(self) -> Moments: ...

    def with_intercept(self) -> Self:
        raise NotImplementedError

    def learned_dof(self) -> float:
        levels = self.terms.learning
        return float(len(levels.many)) if levels and self.loss.smooth else 0.0

    @cached_property
    def scaling(self) -> tuple[FloatArray, FloatArray]:
        """The mean of the design's columns, and the spread that standardizes them."""
        mean, spread = self._mean_and_spread()
        return mean, column_units(mean, spread, self.terms.intercept)

    def _mean_and_spread(self) -> tuple[FloatArray, FloatArray]:
        width = len(self.terms.factors)
        return self.moments.mean[:width], self.moments.spread[:width]


class SummedLinear(LinearBase, SummedLeastSquares):
    def __init__(self, family: Family, terms: PenalizedDesign, sums: Moments, count: int) -> None:
        super().__init__(family, sums, count)
        self.terms, self.loss, self.tall = terms, Squared(), True
        if levels := terms.learning:
            factors = levels.factors_from_root(self.root, sums.spread, count)
            self.terms = replace(terms, level_factors=factors)

    @cached_property
    def moments(self) -> Moments:
        return self.sums

    def totals(self, knob: Knobs) -> Totals:
        sums, width = self.sums, len(self.terms.factors)
        model = self.model(knob)
        assert isinstance(model, LinearModel)
        coef, intercept = model.coef.reshape(width, -1), np.reshape(model.intercept, (1, -1))
        errors = self.root[:, :width] @ coef - self.root[:, width:]
        bias = sums.mean[:width] @ coef + intercept[0] - sums.mean[width:]
        stacked, noise = np.vstack([intercept, coef]), np.sum(errors**2, axis=0) + bias**2
        cross = sums.cross[:width, :width] / sums.weight
        return Totals(stacked, noise, 1.0, sums.mean[:width], cross)


class LinearPath(LinearBase, Path):
    folds: MomentValidation | None = None
    """The validation, if its folds' moments add up to the sample's."""
    takes_constraints: ClassVar[bool] = False
    """Whether it keeps to bounds, and can do without an intercept."""

    def __init__(self, family: Family, sample: Sample, terms: PenalizedDesign) -> None:
        super().__init__(family, sample)
        self.terms, self.loss, self.tall = terms, sample.loss, len(terms.factors) < len(sample)
        self.terms = self.terms_in(slice(None))

    def terms_in(self, rows: Rows) -> PenalizedDesign:
        """The terms as a fit to some of the rows would learn them."""
        if not (levels := self.terms.learning):
            return self.terms
        sample = self.sample
        taken = np.bincount(np.arange(len(sample))[rows], minlength=len(sample))
        count = float(np.sum(taken * (sample.pieces.sizes if sample.pieces else 1)))
        weights = taken * sample.weights
        factors = levels.factors_from_rows(self._blocks, self.response(weights), weights, count)
        return replace(self.terms, level_factors=factors)

    def response(self, weights: FloatArray) -> FloatArray:
        """Columns that stand for the target in a least-squares look at the weighted rows."""
        sample = self.sample
        return sample.loss.stabilized(sample.y, sample.offset).reshape(len(sample), -1)

    @cached_property
    def _blocks(self) -> list[Matrix]:
        assert self.terms.levels
        return self.terms.levels.matrices(self.z, self.sample.x)

    def with_intercept(self) -> Self:
        return type(self)(self.family, self.sample, replace(self.terms, intercept=True))

    def reads_moments(self) -> bool:
        """Whether the solver needs the moments, which then give the scaling too."""
        return False

    @cached_property
    def z(self) -> Matrix:
        return self.terms.matrix(self.sample.x)

    @cached_property
    def shift(self) -> FloatArray:
        """What the solvers subtract from each column. A category's levels stay disjoint."""
        shift = shifts(self.z, self.scaling[0] * self.terms.intercept)
        for span in self.terms.coded.spans.values() if self.terms.coded else ():
            shift[span] = 0
        return shift

    @cached_property
    def moments(self) -> Moments:
        if self.folds:
            return self.folds.moments.whole()
        return moments(self.z, self.sample.y, self.sample.weights)

    def _mean_and_spread(self) -> tuple[FloatArray, FloatArray]:
        if self.reads_moments():
            return super()._mean_and_spread()
        return mean_and_spread(self.z, self.sample.weights)

    def same_design(self, sample: Sample) -> Self:
        scale = self.terms.scales(self.scaling[1]) if self.terms.scale is None else self.terms.scale
        return type(self)(self.family, sample, replace(self.terms, scale=np.array(scale)))
