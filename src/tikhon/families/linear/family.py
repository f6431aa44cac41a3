"""Penalized linear models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import FamilyWithLoss, KnobValues, Selector, Summing
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.linear.path import LinearPath, PenalizedDesign
from tikhon.families.linear.ridge import RidgePath
from tikhon.families.shared.designs import design_for
from tikhon.families.shared.least_squares_sums import LeastSquaresSums
from tikhon.penalties import ElasticNet, Ridge, penalty_named
from tikhon.plain import FloatArray, is_sparse

# Sparse ridge is factorized exactly while its rows or its columns number no more than this.
_MAX_SPARSE_SIDE = 3000


@dataclass(frozen=True, eq=False)
class Linear(FamilyWithLoss):
    alpha: KnobValues = None
    penalty: Any = "ridge"
    basis: Any = None
    penalty_factor: Any = None
    keep: Any = None
    standardize: bool = True

    name = "linear"
    takes_sparse = True
    many_targets = True

    def path(self, sample: Sample) -> LinearPath:
        penalty = penalty_named(self.penalty)
        penalty = Ridge() if penalty == ElasticNet(0) else penalty
        design = design_for(sample, self.basis, self.standardize)
        factors = self._factors(design)
        scale = None if self.standardize else np.ones_like(factors)
        terms = PenalizedDesign(design, factors, self.alpha, scale, penalty)
        return _path_type(sample, terms)(self, sample, terms)

    def summing(self, sample: Sample, selector: Selector) -> Summing:
        terms = self.path(sample).terms
        return LeastSquaresSums(
            sample, terms.design, lambda rows: _path_type(rows, terms)(self, rows, terms)
        )

    def _factors(self, design: Design) -> FloatArray:
        """One per design column, summing to their number as in glmnet."""
        layout, given = design.layout, self.penalty_factor
        factors: FloatArray = np.ones(layout.width)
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
        factors = design.factors(factors)
        return factors / (factors.mean() or 1)


def _path_type(sample: Sample, terms: PenalizedDesign) -> type[LinearPath]:
    """The method that suits a loss, a penalty and a shape. Each is imported only if needed."""
    rows, columns = len(sample), len(terms.factors)
    ridge, squared = terms.penalty == Ridge(), sample.loss.quadratic
    sparse = is_sparse(sample.x) and type(terms.design) is Design
    many = sample.y.ndim == 2
    if ridge and squared and (many or not sparse or min(rows, columns) <= _MAX_SPARSE_SIDE):
        return RidgePath
    if many:
        raise InputError(
            "Only ridge with squared loss fits many targets at once. Give y one column, or wrap "
            "the estimator in scikit-learn's MultiOutputRegressor."
        )
    if not sample.loss.smooth and not ridge:
        raise InputError(
            'loss="hinge" goes with penalty="ridge" only. For other penalties use loss="logistic".'
        )
    if ridge and rows <= (500 if sparse else 3000) and columns > rows * (1 if rows < 500 else 2):
        from tikhon.families.linear.rotated import RotatedPath

        return RotatedPath
    if not sample.loss.smooth:
        from tikhon.families.linear.hinge import HingePath

        return HingePath
    if squared and not ridge and columns <= (300 if sparse else min(max(rows, 64), 2000)):
        from tikhon.families.linear.lasso import MomentPath

        return MomentPath
    from tikhon.families.linear.glm import GlmPath

    return GlmPath
