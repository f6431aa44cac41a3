"""The best subset of each size, from rows or from their moments."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from tikhon.bases.coded import Coded
from tikhon.bases.design import Design
from tikhon.contracts import Axis, Choice, HeldOut, KnobValues
from tikhon.contracts.path import BasePath, Family, Path, Split, Validation
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.shared.fold_moments import FoldMoments
from tikhon.families.shared.least_squares_sums import SummedLeastSquares
from tikhon.families.subset.model import SubsetModel
from tikhon.families.subset.products import CrossProducts, HeldProducts, LazyProducts
from tikhon.families.subset.search import SubsetFit, Subsets
from tikhon.numerics.moments import Moments, moments
from tikhon.numerics.spectrum import GRAM_CONDITION, from_root, triangular_root
from tikhon.plain import BoolArray, FloatArray, IntArray, Knobs, Matrix, Rows
from tikhon.risk import KFold
from tikhon.risk.estimates import ENOUGH_RESIDUALS

# With more of either, only the products that the swap search asks for are computed.
_HELD_GROUPS, _HELD_COLUMNS = 1000, 3000
# Up to this many groups, every size is a candidate from the start; else the first few are.
_ALL_SIZES, _FIRST_SIZES = 50, 21
# With more splits than this, their searches together could outgrow the memory.
_KEPT_FOLDS = 32
_FEWEST_RESIDUALS = 100
# Squared errors below this share of the target's mean square are rounding, and must tie.
_ROUNDING = 1e-27
# With fewer columns and rows than these, a fold's search is over before a thread starts.
_THREADED_COLUMNS, _THREADED_ROWS = 28, 10_000

Root = Callable[[IntArray, FloatArray], FloatArray]
"""A root of the covariance of some columns and then the target, given their means."""


class SubsetTerms:
    """A design's groups of columns, those ``kept`` in every subset, and how to search them."""

    def __init__(self, design: Design, kept: BoolArray, sizes: KnobValues, effort: float) -> None:
        self.group_ptr = np.flatnonzero(np.diff(design.groups, prepend=-1, append=-1))
        self.design, self.kept, self.sizes = design, kept[self.group_ptr[:-1]], sizes
        self.held = len(self.kept) <= _HELD_GROUPS and self.group_ptr[-1] <= _HELD_COLUMNS
        # Effort buys proofs, which are out of reach among so many columns.
        self.effort = effort if self.held else 0
        self.coded = Coded.of(design)

    def matrix(self, x: Matrix) -> Matrix:
        """The design, which is sparse if there are many levels."""
        return self.coded.sparse(x) if self.coded else self.design.matrix(x)

    def search(self, products: CrossProducts) -> Subsets:
        return Subsets(products, self.group_ptr, self.kept, self.effort)

    def axis(self, most: int) -> Axis:
        least, groups = int(self.kept.sum()), len(self.kept)
        if self.sizes is None:
            start = None if groups - least <= _ALL_SIZES else range(_FIRST_SIZES)
            return Axis("size", np.arange(least, max(most, least) + 1), start, margin=8)
        sizes = Axis.given("size", self.sizes, counts=True)
        if sizes.values[0] < least or sizes.values[-1] > groups:
            raise InputError(
                f"size must lie between {least} (the kept columns count) and {groups} (all "
                f"{groups} feature(s); a category is one), unlike {self.sizes!r}."
            )
        return sizes

    def names(self) -> list[str]:
        names, layout = self.design.column_names, self.design.layout
        groups = [names[first] for first in self.group_ptr[:-1].tolist()]
        for group, label in enumerate(self.design.groups[self.group_ptr[:-1]].tolist()):
            if label in layout.categories:
                groups[group] = layout.names[label]
        return groups


class SubsetBase(BasePath):
    terms: SubsetTerms

    @cached_property
    @abstractmethod
    def subsets(self) -> Subsets: ...

    @abstractmethod
    def root_of(self, columns: IntArray, mean: FloatArray) -> FloatArray:
        """The ``Root`` of the training rows."""

    @abstractmethod
    def precise_train(self, knobs: Knobs) -> FloatArray:
        """``train``, for fits so close that cross-products have lost its digits."""

    def fits(self, knobs: Knobs) -> list[SubsetFit]:
        # A fold's own basis can have other terms than the whole sample's.
        return self.subsets.fits(np.clip(knobs["size"], self.subsets.n_kept, len(self.terms.kept)))

    def solve(self, knobs: Knobs) -> tuple[FloatArray, FloatArray]:
        """Every column's weights, shaped (columns, candidates), and the intercepts."""
        used, some, intercept = _least_squares(self.subsets, self.fits(knobs), self.root_of)
        coef = np.zeros((self.terms.group_ptr[-1], len(knobs)))
        coef[used] = some
        return coef, intercept

    def model(self, knob: Knobs) -> SubsetModel:
        knobs = np.atleast_1d(knob)
        coef, intercept = self.solve(knobs)
        support = np.repeat(self.fits(knobs)[0].members, np.diff(self.terms.group_ptr))
        return SubsetModel(self.terms.design, coef[:, 0], intercept[0], support=support)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        used, coef, intercept = _least_squares(self.subsets, self.fits(knobs), self.root_of)
        return self.terms.matrix(x)[:, used] @ coef + intercept

    def train(self, knobs: Knobs) -> FloatArray:
        shares = np.array([fit.error for fit in self.fits(knobs)])
        errors = shares * self.subsets.products.spread[-1] ** 2
        if (tiny := shares < 1 / GRAM_CONDITION).any():
            errors[tiny] = self.precise_train(knobs[tiny])
        return np.maximum(errors, self.rounding)

    @cached_property
    def rounding(self) -> float:
        products = self.subsets.products
        return _ROUNDING * float(products.mean[-1] ** 2 + products.spread[-1] ** 2)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        """The weights are counted, but not the search for them."""
        return np.array([1.0 + fit.rank for fit in self.fits(knobs)])

    def describe(self, choice: Choice) -> Choice:
        knobs = choice.curve.knob
        sizes, fits, names = np.array(knobs["size"]), self.fits(knobs), self.terms.names()
        members = [tuple(names[u] for u in np.flatnonzero(fit.members)) for fit in fits]
        proven = np.isin(sizes, list(self.subsets.proven))
        table = {
            "size": sizes,
            "residual sum of squares": self.train(knobs) * self.count,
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
            coef_path=self.terms.design.restate_coef(self.solve(knobs)[0]).T,
            proven=proven,
            subsets=dict(zip(sizes.tolist(), members, strict=True)),
        )


class SummedSubset(SubsetBase, SummedLeastSquares):
    def __init__(self, family: Family, terms: SubsetTerms, sums: Moments, count: int) -> None:
        super().__init__(family, sums, count)
        self.terms = terms

    @cached_property
    def subsets(self) -> Subsets:
        return self.terms.search(HeldProducts(self.sums))

    def axes(self) -> list[Axis]:
        return [self.terms.axis(len(self.terms.kept))]

    def root_of(self, columns: IntArray, mean: FloatArray) -> FloatArray:
        return self.root[:, np.append(columns, -1)]

    def precise_train(self, knobs: Knobs) -> FloatArray:
        return SummedLeastSquares.train(self, knobs)


class SubsetPath(SubsetBase, Path):
    _folds: FoldMoments | None = None
    _z: Matrix = None

    def __init__(self, family: Family, sample: Sample, terms: SubsetTerms) -> None:
        super().__init__(family, sample)
        self.terms = terms

    @property
    def z(self) -> Matrix:
        if self._z is None:
            self._z = self.terms.matrix(self.sample.x)
        return self._z

    def forget_design(self) -> None:
        self._z = None

    @cached_property
    def subsets(self) -> Subsets:
        rows = self.z, self.sample.y, self.sample.weights
        if not self.terms.held:
            return self.terms.search(LazyProducts(*rows))
        sums = self._folds.whole() if self._folds else moments(*rows)
        return self.terms.search(HeldProducts(sums))

    def axes(self) -> list[Axis]:
        groups, rows = len(self.terms.kept), len(self.sample)
        return [self.terms.axis(min(groups, rows - 2 if groups < rows else rows // 2))]

    def root_of(self, columns: IntArray, mean: FloatArray, rows: Rows = slice(None)) -> FloatArray:
        y, weights = self.sample.y[rows], self.sample.weights[rows]
        return triangular_root(self.z[:, columns][rows], y, weights, mean)

    def precise_train(self, knobs: Knobs) -> FloatArray:
        return Path.train(self, knobs)

    def held_out(self, knob: Knobs) -> HeldOut:
        """Residuals of the chosen subset would flatter it, so a few folds search again."""
        searches = self.validation(KFold(5).splits(self.sample))
        # With very many columns each search costs as much as the fit, so just enough are made.
        return searches.held_out(knob, ENOUGH_RESIDUALS if self.terms.held else _FEWEST_RESIDUALS)

    def same_design(self, sample: Sample) -> Self:
        return type(self)(self.family, sample, self.terms)

    def validation(self, splits: Sequence[Split]) -> Validation:
        if self.terms.held and not self.terms.design.depends_on_rows:
            self._folds = FoldMoments(self.z, self.sample.y, self.sample.weights, splits)
        return _Searches(self, splits, self._folds)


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
        root_of = partial(self.path.root_of, rows=train)
        used, coef, intercept = _least_squares(search, search.fits(knobs["size"]), root_of)
        return self.path.z[test][:, used] @ coef + intercept

    def losses(self, knobs: Knobs) -> FloatArray:
        return np.maximum(super().losses(knobs), self.path.rounding * self.test_weights[:, None])

    def work(self, knobs: Knobs) -> float:
        columns = self.path.terms.group_ptr[-1]
        small = columns < _THREADED_COLUMNS and len(self.sample) < _THREADED_ROWS
        return 0 if small else np.inf

    def _search(self, split: int) -> Subsets | SubsetPath:
        path, train = self.path, self.splits[split].train
        if path.terms.design.depends_on_rows:
            fold = path.family.path(self.sample.take(train))
            assert isinstance(fold, SubsetPath)
            return fold
        if self.folds:
            return path.terms.search(HeldProducts(self.folds.train(split)))
        weights = self.sample.weights * np.bincount(train, minlength=len(self.sample))
        return path.terms.search(LazyProducts(path.z, self.sample.y, weights))


def _least_squares(
    subsets: Subsets, fits: list[SubsetFit], root_of: Root
) -> tuple[IntArray, FloatArray, FloatArray]:
    """The columns that these fits use, their weights, and the intercepts."""
    used = np.unique(np.concatenate([fit.columns for fit in fits]))
    mean, coef = subsets.products.mean[np.append(used, -1)], np.zeros((len(used), len(fits)))
    root = None
    for k, fit in enumerate(fits):
        own = np.searchsorted(used, fit.columns)
        if fit.accurate or not len(own):
            coef[own, k] = subsets.unstandardize(fit)
            continue
        if root is None:
            root = root_of(used, mean)
        scale, free = subsets.products.scale[fit.columns], np.zeros(len(own), dtype=bool)
        spectrum = from_root(root[:, np.append(own, -1)], scale, free)
        coef[own, k] = spectrum.solve(np.zeros(1))[:, 0, 0]
    return used, coef, mean[-1] - mean[:-1] @ coef
