"""Penalized linear models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tikhon.bases.coded import Coded
from tikhon.bases.design import Design
from tikhon.contracts import (
    Choice,
    FamilyWithLoss,
    KnobValues,
    Model,
    Path,
    Selector,
    Summing,
    grid,
)
from tikhon.contracts.expanding import Expansion
from tikhon.contracts.regressors import RandomEffect, Unshrunk
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.linear.arguments import own_intercepts, penalty_factors, read_bounds
from tikhon.families.linear.levels import Levels
from tikhon.families.linear.model import LinearModel
from tikhon.families.linear.path import LinearPath, PenalizedDesign
from tikhon.families.linear.quantile_model import LinearQuantiles
from tikhon.families.linear.regressors import LinearRegressors
from tikhon.families.linear.ridge import RidgePath, SummedRidge
from tikhon.families.shared.designs import design_for
from tikhon.families.shared.least_squares_sums import summing_moments
from tikhon.families.shared.levels import LevelsPath
from tikhon.penalties import ElasticNet, Ridge, penalty_named
from tikhon.plain import FloatArray, Matrix, is_sparse

# Sparse ridge is factorized exactly while its rows or its columns number no more than this.
_MAX_SPARSE_SIDE = 3000
# Products of the rows, or of the columns, are dense: they pay up to so many, and less if x is not.
_ROTATED_ROWS, _ROTATED_SPARSE_ROWS = 3000, 500
_GRAM_COLUMNS, _GRAM_SPARSE_COLUMNS = 2000, 300
# Below these counts, rotating or a Gram matrix costs next to nothing.
_FEW_ROWS, _FEW_COLUMNS = 500, 64
# With more columns beside the largest category, a factorization for each alpha outcosts ten folds.
_BESIDE_LEVELS = 1000
# Intervals for more levels than this would take a dense fit of minutes, and each say little.
_MOST_FREED_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class Linear(FamilyWithLoss):
    alpha: KnobValues = None
    penalty: Any = "ridge"
    basis: Any = None
    penalty_factor: Any = None
    keep: Any = None
    standardize: bool = True
    fit_intercept: bool = True
    bounds: Any = None

    name = "linear"
    takes_sparse = takes_survival = has_coefficients = True
    many_targets = True

    def path(self, sample: Sample) -> Path:
        if len(sample.loss.levels) > 1:
            return LevelsPath(self, sample, self.path, LinearQuantiles.of)
        terms = self._terms(Drawn.whole(sample))
        kind = _path_type(sample, terms)
        if terms.constrained and not kind.takes_constraints:
            raise InputError(
                f"The {sample.loss.name} loss takes neither bounds nor fit_intercept=False. Drop "
                'them, or use a smooth loss such as "logistic" or "squared".'
            )
        return kind(self, sample, terms)

    @property
    def needs_calibration(self) -> bool:
        """An alpha of 0, or one in the columns' own units, states quantreg's problem."""
        stated = self.alpha is not None and not (self.standardize and np.any(self.alpha))
        return bool(self.fit_intercept) and not stated

    def untuned(self) -> "Linear":
        return replace(self, alpha=None)

    def unpenalized(self, sample: Sample, choice: Choice) -> Sequence[int]:
        """A column that is bounded on both sides is held back as well."""
        design, everywhere = Design(sample.layout), np.all(choice.knob["alpha"] == 0)
        if not everywhere and self.keep is None and self.penalty_factor is None:
            return ()
        free = (penalty_factors(design, self.penalty_factor, self.keep) == 0) | everywhere
        if bounds := read_bounds(design, self.bounds):
            free &= np.isinf(bounds.upper - bounds.lower)
        return np.unique(design.sources[free]).tolist()

    def sums_columns(self) -> bool:
        return self.basis is None

    def refits_for_bands(self, model: Model, choice: Choice) -> bool:
        """A ridge's posterior misses the means at which one coefficient stands out. The terms of a
        basis make one curve, over which it holds, and levels too many to free keep theirs."""
        assert isinstance(model, LinearModel)
        freed = model.design.is_affine and not _too_many_to_free(model.design)
        return freed and bool(np.any(choice.knob["alpha"]))

    def unshrunk(self, sample: Sample, model: Model, choice: Choice) -> Unshrunk:
        assert isinstance(model, LinearModel)
        loss, design = sample.loss, model.design
        unpenalized = not (
            np.any(choice.knob["alpha"])
            and penalty_factors(design, self.penalty_factor, self.keep).any()
        )
        if not (loss.smooth or loss.levels):
            raise InputError(f'The {loss.name} loss is no likelihood. Use loss="logistic".')
        if not unpenalized and penalty_named(self.penalty).selects:
            raise InputError(
                "The penalty selected the terms, and no valid interval is known after selection. "
                "For intervals, use ridge or alpha=0 (--model linear)."
            )
        if (bounds := read_bounds(design, self.bounds)) and bounds.binds(model.coef.T).any():
            raise InputError(
                "A coefficient is at its bound, where no valid interval is known. Drop the bounds."
            )

        def start(x: Matrix) -> FloatArray:
            """Newton's method can't solve a quantile's problem, so this family's solver does."""
            if not loss.levels:
                return model.predict(x)
            best = replace(self, alpha=0, penalty="ridge").path(sample).model(grid(alpha=0.0)[0])
            assert isinstance(best, LinearModel)
            return LinearModel.predict(best, x)  # Unsorted, so that each stays a plane.

        random = None if unpenalized else self._random_effect(sample, design, choice)
        shrunken = () if random is None or random.column is None else (random.column,)
        regressors = LinearRegressors(design, shrunken)
        free, intercept = np.zeros(regressors.width), bool(self.fit_intercept) or loss.censored
        return Unshrunk(
            regressors, start, free, {}, random, intercept, not loss.smooth, unpenalized
        )

    def _random_effect(self, sample: Sample, design: Design, choice: Choice) -> RandomEffect | None:
        """The largest category, if its levels are too many to be freed, under the fit's ridge."""
        loss, coded = sample.loss, _too_many_to_free(design)
        if not coded or not loss.smooth or loss.censored or loss.outputs > 1:
            return None
        if penalty_named(self.penalty) not in (Ridge(), ElasticNet(0)):
            return None
        span = coded.spans[column := coded.categories[0]]
        path = self.path(sample.absorbing_offset())
        assert isinstance(path, LinearPath)
        ridges = path.terms.factors * path.terms.scales(path.scaling[1]) ** 2
        ridge = float(ridges[span].max() * np.median(choice.knob["alpha"]) * len(sample))
        return RandomEffect(sample.x[:, column].astype(np.intp), ridge, column) if ridge else None

    def summing(self, drawn: Drawn, selector: Selector) -> Summing:
        terms, y = self._terms(drawn), drawn.sample.y
        if terms.penalty == Ridge() and not terms.constrained:
            ridge = partial(SummedRidge, self, terms, y.ndim == 2)
            return summing_moments(terms.design, ridge, y[0].size)
        from tikhon.families.linear.lasso import SummedLasso
        from tikhon.families.linear.many_targets import SummedSharedColumns

        kind = SummedSharedColumns if y.ndim == 2 else SummedLasso
        return summing_moments(terms.design, partial(kind, self, terms), y[0].size)

    def expansion(self, drawn: Drawn, pilot: Sample, selector: Selector) -> Expansion:
        from tikhon.families.linear.working import linear_expansion

        return linear_expansion(self, self._terms(drawn), pilot, selector)

    def _terms(self, drawn: Drawn) -> PenalizedDesign:
        penalty = penalty_named(self.penalty)
        penalty = Ridge() if penalty == ElasticNet(0) else penalty
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise InputError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        # A partial likelihood is the same with any intercept, and its solver relies on having one.
        intercept = bool(self.fit_intercept) or drawn.sample.loss.censored
        # Constraints are on the user's own terms, which centred monomials would mix.
        free = intercept and self.bounds is None
        design = design_for(drawn, self.basis, self.standardize and free)
        factors = penalty_factors(design, self.penalty_factor, self.keep)
        if self.standardize and not intercept:
            factors[own_intercepts(design, drawn)] = 0
        if drawn.sample.y.ndim == 2 and not (penalty.convex and drawn.sample.loss.quadratic):
            raise InputError(
                "Many targets need squared loss, and ridge, the lasso or another convex penalty. "
                "Give y one column, or wrap the estimator in scikit-learn's MultiOutputRegressor."
            )
        scale = None if self.standardize else np.ones_like(factors)
        constraints = intercept, read_bounds(design, self.bounds)
        pooled = self.standardize and penalty.ridge_share and design.layout.categories
        levels = Levels(design) if pooled else None
        return PenalizedDesign(design, factors, self.alpha, scale, penalty, *constraints, levels)


def _too_many_to_free(design: Design) -> Coded | None:
    coded = Coded.of(design)
    return coded if coded and len(coded.spans[coded.categories[0]]) > _MOST_FREED_LEVELS else None


def _path_type(sample: Sample, terms: PenalizedDesign) -> type[LinearPath]:
    """The method that suits a loss, a penalty and a shape. Each is imported only if needed."""
    if sample.loss.censored:
        from tikhon.families.linear.cox import CoxPath, LevelsCoxPath

        return LevelsCoxPath if _too_many_to_free(terms.design) else CoxPath
    rows, columns = len(sample), len(terms.factors)
    ridge, squared = terms.penalty == Ridge(), sample.loss.quadratic
    sparse = is_sparse(sample.x) and type(terms.design) is Design
    many = sample.y.ndim == 2
    # The factorizations of a ridge centre the columns, and mix them.
    spectral = ridge and not terms.constrained
    if terms.coded and sample.loss.smooth:
        return _many_levels_type(terms.coded, spectral and squared, many)
    if spectral and squared and (many or not sparse or min(rows, columns) <= _MAX_SPARSE_SIDE):
        return RidgePath
    if not (sample.loss.smooth or sample.loss.levels or ridge):
        raise InputError(
            'loss="hinge" goes with penalty="ridge" only. For other penalties use loss="logistic".'
        )
    wide = columns > rows * (1 if rows < _FEW_ROWS else 2)
    if (
        spectral
        and wide
        and not terms.coded
        and rows <= (_ROTATED_SPARSE_ROWS if sparse else _ROTATED_ROWS)
    ):
        from tikhon.families.linear.rotated import RotatedPath

        return RotatedPath
    if sample.loss.levels:
        from tikhon.families.linear.quantile import QuantilePath

        return QuantilePath
    if not sample.loss.smooth:
        from tikhon.families.linear.hinge import HingePath

        return HingePath
    most = _GRAM_SPARSE_COLUMNS if sparse else min(max(rows, _FEW_COLUMNS), _GRAM_COLUMNS)
    if many:
        from tikhon.families.linear.many_targets import TallSharedColumns, WideSharedColumns

        return TallSharedColumns if columns <= most else WideSharedColumns
    if squared and not spectral and columns <= most:
        from tikhon.families.linear.lasso import LassoPath

        return LassoPath
    from tikhon.families.linear.glm import GlmPath

    return GlmPath


def _many_levels_type(coded: Coded, plain_ridge: bool, many_targets: bool) -> type[LinearPath]:
    from tikhon.families.linear.many_levels import LevelsGlmPath, LevelsRidgePath

    beside = len(coded.design.sources) - len(coded.spans[coded.categories[0]])
    if plain_ridge and (many_targets or beside <= _BESIDE_LEVELS):
        return LevelsRidgePath
    if not many_targets:
        return LevelsGlmPath
    from tikhon.families.linear.many_targets import WideSharedColumns

    return WideSharedColumns
