"""Best-subset regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from tikhon.bases.design import Design
from tikhon.contracts import (
    Axis,
    Choice,
    Family,
    HeldOut,
    KnobValues,
    Path,
    Selector,
    Split,
    Summing,
    Validation,
)
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.shared.designs import design_for
from tikhon.families.shared.fold_moments import FoldMoments
from tikhon.families.shared.least_squares_sums import LeastSquaresSums
from tikhon.families.subset.model import SubsetModel
from tikhon.families.subset.products import CrossProducts, HeldProducts, LazyProducts
from tikhon.families.subset.search import SubsetFit, Subsets
from tikhon.numerics.moments import moments
from tikhon.numerics.spectrum import from_root, triangular_root
from tikhon.plain import BoolArray, FloatArray, IntArray, Knobs, Matrix
from tikhon.risk import KFold
from tikhon.risk.estimates import ENOUGH_RESIDUALS

MAX_LEVELS = 1000
# With more columns, only the products that the swap search asks for are computed.
_HELD_COLUMNS = 1000
# Up to this many groups, every size is a candidate from the start.
_ALL_SIZES = 50
_KEPT_FOLDS = 32
_FEWEST_RESIDUALS = 100
# Squared errors below this share of the target's mean square are rounding, and must tie.
_ROUNDING = 1e-27


@dataclass(frozen=True, eq=False)
class Subset(Family):
    size: KnobValues = None
    basis: Any = None
    keep: Any = None
    effort: float = 1.0

    name = "subset"
    takes_sparse = True

    def path(self, sample: Sample) -> "SubsetPath":
        if not (isinstance(self.effort, Real) and 0 <= self.effort < np.inf):
            raise InputError(f"effort must be a finite number from 0 up, not {self.effort!r}.")
        for j, category in sample.layout.categories.items():
            if len(category.levels) > MAX_LEVELS:
                raise InputError(
                    f"Column {sample.layout.names[j]!r} has {len(category.levels):,} levels, and a "
                    f"subset search takes at most {MAX_LEVELS:,}. Drop it, merge its rare levels, "
                    'or use LinearRegressor(penalty="lasso").'
                )
        return SubsetPath(self, sample, design_for(sample, self.basis))

    def summing(self, sample: Sample, selector: Selector) -> Summing:
        path = self.path(sample)
        return LeastSquaresSums(sample, path.design, path.same_design)


class SubsetPath(Path):
    family: Subset
    _folds: FoldMoments | None = None
    _z: Matrix = None

    def __init__(self, family: Subset, sample: Sample, design: Design) -> None:
        super().__init__(family, sample)
        self.design = design
        self.group_ptr = np.flatnonzero(np.diff(design.groups, prepend=-1, append=-1))
        self.held = self.group_ptr[-1] <= _HELD_COLUMNS

    @property
    def z(self) -> Matrix:
        if self._z is None:
            self._z = self.design.matrix(self.sample.x)
        return self._z

    def forget_design(self) -> None:
        self._z = None

    @cached_property
    def kept(self) -> BoolArray:
        """The groups that are in every subset."""
        layout = self.design.layout
        free = np.ones(layout.width)
        if self.family.keep is not None:
            free[layout.positions(self.family.keep, "keep")] = 0
        free[list(layout.flags)] = free[list(layout.flags.values())]
        return self.design.factors(free)[self.group_ptr[:-1]] == 0

    @cached_property
    def subsets(self) -> Subsets:
        rows = self.z, self.sample.y, self.sample.weights
        if not self.held:
            return self.search(LazyProducts(*rows))
        return self.search(HeldProducts(self._folds.whole() if self._folds else moments(*rows)))

    def search(self, products: CrossProducts) -> Subsets:
        return Subsets(products, self.group_ptr, self.kept, self.family.effort)

    def axes(self) -> list[Axis]:
        least, groups, rows = int(self.kept.sum()), len(self.kept), len(self.sample)
        if self.family.size is None:
            most = max(min(groups, rows - 2 if groups < rows else rows // 2), least)
            start = None if groups - least <= _ALL_SIZES else range(21)
            return [Axis("size", np.arange(least, most + 1), start, margin=8)]
        sizes = Axis.given("size", self.family.size, counts=True)
        if sizes.values[0] < least or sizes.values[-1] > groups:
            raise InputError(
                f"size must lie between {least} (the kept columns count) and {groups} (all "
                f"{groups} feature(s); a category is one), unlike {self.family.size!r}."
            )
        return [sizes]

    def fits(self, knobs: Knobs) -> list[SubsetFit]:
        # A fold's own basis can have other terms than the whole sample's.
        return self.subsets.fits(np.clip(knobs["size"], self.subsets.n_kept, len(self.kept)))

    def solve(
        self, subsets: Subsets, fits: list[SubsetFit], rows: IntArray | slice = slice(None)
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """The columns that these fits to ``rows`` use, their weights, and the intercepts."""
        used = np.unique(np.concatenate([fit.columns for fit in fits]))
        mean, coef = subsets.products.mean[np.append(used, -1)], np.zeros((len(used), len(fits)))
        root = None
        for k, fit in enumerate(fits):
            own = np.searchsorted(used, fit.columns)
            if fit.accurate or not len(own):
                coef[own, k] = subsets.unstandardize(fit)
                continue
            if root is None:
                y, weights = self.sample.y[rows], self.sample.weights[rows]
                root = triangular_root(self.z[:, used][rows], y, weights, mean)
            scale, free = subsets.products.scale[fit.columns], np.zeros(len(own), dtype=bool)
            spectrum = from_root(root[:, np.append(own, -1)], scale, free)
            coef[own, k] = spectrum.solve(np.zeros(1))[:, 0, 0]
        return used, coef, mean[-1] - mean[:-1] @ coef

    def model(self, knob: Knobs) -> SubsetModel:
        fits = self.fits(np.atleast_1d(knob))
        coef, intercept = self._weights(fits)
        support = np.repeat(fits[0].members, np.diff(self.group_ptr))
        return SubsetModel(self.design, coef[:, 0], intercept[0], support=support)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        used, coef, intercept = self.solve(self.subsets, self.fits(knobs))
        return self.design.matrix(x)[:, used] @ coef + intercept

    def train(self, knobs: Knobs) -> FloatArray:
        shares = np.array([fit.error for fit in self.fits(knobs)])
        errors = shares * self.subsets.products.spread[-1] ** 2
        if (tiny := shares < 1e-6).any():
            errors[tiny] = super().train(knobs[tiny])
        return np.maximum(errors, self.rounding)

    @cached_property
    def rounding(self) -> float:
        return _ROUNDING * float(np.mean(self.sample.y**2))

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        """The weights are counted, but not the search for them."""
        return np.array([1.0 + fit.rank for fit in self.fits(knobs)])

    def describe(self, choice: Choice) -> Choice:
        knobs = choice.curve.knob
        sizes, fits, names = np.array(knobs["size"]), self.fits(knobs), self._group_names()
        members = [tuple(names[u] for u in np.flatnonzero(fit.members)) for fit in fits]
        proven = np.isin(sizes, list(self.subsets.proven))
        table = {
            "size": sizes,
            "residual sum of squares": self.train(knobs) * self.sample.count,
            "risk": choice.curve.risk,
            "proven": proven,
            "members": [", ".join(subset) for subset in members],
        }
        note = (
            f"{np.sum(~proven)} of the {len(proven)} sizes are the best that were found, but are "
            "not proven to be the best there are."
        )
        choice = replace(choice, tables={"Subsets": table}, notes=() if proven.all() else (note,))
        return choice.with_attributes(
            coef_path=self.design.restate_coef(self._weights(fits)[0]).T,
            proven=proven,
            subsets=dict(zip(sizes.tolist(), members, strict=True)),
        )

    def _group_names(self) -> list[str]:
        names, layout = self.design.column_names, self.design.layout
        groups = [names[first] for first in self.group_ptr[:-1].tolist()]
        for group, label in enumerate(self.design.groups[self.group_ptr[:-1]].tolist()):
            if label in layout.categories:
                groups[group] = layout.names[label]
        return groups

    def held_out(self, knob: Knobs) -> HeldOut:
        """Residuals of the chosen subset would flatter it, so a few folds search again."""
        searches = self.validation(KFold(5).splits(self.sample))
        # With very many columns each search costs as much as the fit, so just enough are made.
        return searches.held_out(knob, ENOUGH_RESIDUALS if self.held else _FEWEST_RESIDUALS)

    def same_design(self, sample: Sample) -> Self:
        return type(self)(self.family, sample, self.design)

    def validation(self, splits: Sequence[Split]) -> Validation:
        if self.held and not self.design.depends_on_rows:
            self._folds = FoldMoments(self.z, self.sample.y, self.sample.weights, splits)
        return _Searches(self, splits, self._folds)

    def _weights(self, fits: list[SubsetFit]) -> tuple[FloatArray, FloatArray]:
        used, some, intercept = self.solve(self.subsets, fits)
        coef = np.zeros((self.group_ptr[-1], len(fits)))
        coef[used] = some
        return coef, intercept


class _Searches(Validation):
    """Each fold repeats the whole search on its own training rows."""

    path: SubsetPath

    def __init__(
        self, path: SubsetPath, splits: Sequence[Split], folds: FoldMoments | None
    ) -> None:
        super().__init__(path, splits)
        self.folds = folds
        self._known: dict[int, Subsets | SubsetPath] = {}

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        train, test = self.splits[split]
        search = self._known.get(split) or self._search(split)
        if len(self.splits) <= _KEPT_FOLDS:
            self._known[split] = search
        if isinstance(search, SubsetPath):
            predictions = search.predict(knobs, self.sample.x[test])
            search.forget_design()  # Ten designs at once could outgrow the memory.
            return predictions
        used, coef, intercept = self.path.solve(search, search.fits(knobs["size"]), train)
        return self.path.z[test][:, used] @ coef + intercept

    def losses(self, knobs: Knobs) -> FloatArray:
        return np.maximum(super().losses(knobs), self.path.rounding * self.test_weights[:, None])

    def work(self, knobs: Knobs) -> float:
        return 0 if len(self.path.kept) < 28 and len(self.sample) < 10_000 else np.inf

    def _search(self, split: int) -> Subsets | SubsetPath:
        path, train = self.path, self.splits[split].train
        if path.design.depends_on_rows:
            return path.family.path(self.sample.take(train))
        if self.folds:
            return path.search(HeldProducts(self.folds.train(split)))
        weights = self.sample.weights * np.bincount(train, minlength=len(self.sample))
        return path.search(LazyProducts(path.z, self.sample.y, weights))
