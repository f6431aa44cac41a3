"""Penalized linear models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import Choice, FamilyWithLoss, KnobValues, Path, Selector, Summing
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.linear.path import LinearPath, PenalizedDesign
from tikhon.families.linear.quantile_model import LinearQuantiles
from tikhon.families.linear.ridge import RidgePath, SummedRidge
from tikhon.families.shared.designs import design_for
from tikhon.families.shared.least_squares_sums import summing_moments
from tikhon.families.shared.levels import LevelsPath
from tikhon.penalties import ElasticNet, Ridge, penalty_named
from tikhon.plain import FloatArray, is_sparse

# Sparse ridge is factorized exactly while its rows or its columns number no more than this.
_MAX_SPARSE_SIDE = 3000
# Products of the rows, or of the columns, are dense: they pay up to so many, and less if x is not.
_ROTATED_ROWS, _ROTATED_SPARSE_ROWS = 3000, 500
_GRAM_COLUMNS, _GRAM_SPARSE_COLUMNS = 2000, 300
# Below these counts, rotating or a Gram matrix costs next to nothing.
_FEW_ROWS, _FEW_COLUMNS = 500, 64


@dataclass(frozen=True, eq=False)
class Linear(FamilyWithLoss):
    alpha: KnobValues = None
    penalty: Any = "ridge"
    basis: Any = None
    penalty_factor: Any = None
    keep: Any = None
    standardize: bool = True

    name = "linear"
    takes_sparse = takes_survival = True
    many_targets = True

    def path(self, sample: Sample) -> Path:
        if len(sample.loss.levels) > 1:
            return LevelsPath(self, sample, self.path, LinearQuantiles.of)
        terms = self._terms(Drawn.whole(sample))
        return _path_type(sample, terms)(self, sample, terms)

    def unpenalized(self, sample: Sample, choice: Choice) -> Sequence[int]:
        layout = sample.layout
        if np.all(choice.knob["alpha"] == 0):
            return range(layout.width)
        if self.keep is None and self.penalty_factor is None:
            return ()
        design = Design(layout)
        return np.unique(design.sources[self._factors(design) == 0]).tolist()

    def summing(self, drawn: Drawn, selector: Selector) -> Summing:
        terms, y = self._terms(drawn), drawn.sample.y
        if terms.penalty == Ridge():
            ridge = partial(SummedRidge, self, terms, y.ndim == 2)
            return summing_moments(terms.design, ridge, y[0].size)
        from tikhon.families.linear.lasso import SummedLasso

        return summing_moments(terms.design, partial(SummedLasso, self, terms))

    def _terms(self, drawn: Drawn) -> PenalizedDesign:
        penalty = penalty_named(self.penalty)
        penalty = Ridge() if penalty == ElasticNet(0) else penalty
        design = design_for(drawn, self.basis, self.standardize)
        factors = self._factors(design)
        if drawn.sample.y.ndim == 2 and not (penalty == Ridge() and drawn.sample.loss.quadratic):
            raise InputError(
                "Only ridge with squared loss fits many targets at once. Give y one column, or "
                "wrap the estimator in scikit-learn's MultiOutputRegressor."
            )
        scale = None if self.standardize else np.ones_like(factors)
        return PenalizedDesign(design, factors, self.alpha, scale, penalty)

    def _factors(self, design: Design) -> FloatArray:
        """One per design column, summing to their number as in glmnet."""
        layout, given = design.layout, self.penalty_factor
        factors: FloatArray = np.ones(layout.width)
        if isinstance(given, Mapping):
            factors[layout.positions(given, "penalty_factor")] = list(given.values())
        elif given is not None:
            factors[: len(layout.in_table)] = layout.by_column(given, "penalty_factor")
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise InputError("Penalty factors must be finite and not negative.")
        if self.keep is not None:
            factors[layout.positions(self.keep, "keep")] = 0
        factors[list(layout.flags)] = factors[list(layout.flags.values())]
        factors = design.factors(factors)
        return factors / (factors.mean() or 1)


def _path_type(sample: Sample, terms: PenalizedDesign) -> type[LinearPath]:
    """The method that suits a loss, a penalty and a shape. Each is imported only if needed."""
    if sample.loss.censored:
        from tikhon.families.linear.cox import CoxPath

        return CoxPath
    rows, columns = len(sample), len(terms.factors)
    ridge, squared = terms.penalty == Ridge(), sample.loss.quadratic
    sparse = is_sparse(sample.x) and type(terms.design) is Design
    many = sample.y.ndim == 2
    if ridge and squared and (many or not sparse or min(rows, columns) <= _MAX_SPARSE_SIDE):
        return RidgePath
    if sample.loss.levels:
        from tikhon.families.linear.quantile import QuantilePath

        return QuantilePath
    if not sample.loss.smooth and not ridge:
        raise InputError(
            'loss="hinge" goes with penalty="ridge" only. For other penalties use loss="logistic".'
        )
    wide = columns > rows * (1 if rows < _FEW_ROWS else 2)
    if ridge and wide and rows <= (_ROTATED_SPARSE_ROWS if sparse else _ROTATED_ROWS):
        from tikhon.families.linear.rotated import RotatedPath

        return RotatedPath
    if not sample.loss.smooth:
        from tikhon.families.linear.hinge import HingePath

        return HingePath
    most = _GRAM_SPARSE_COLUMNS if sparse else min(max(rows, _FEW_COLUMNS), _GRAM_COLUMNS)
    if squared and not ridge and columns <= most:
        from tikhon.families.linear.lasso import LassoPath

        return LassoPath
    from tikhon.families.linear.glm import GlmPath

    return GlmPath
