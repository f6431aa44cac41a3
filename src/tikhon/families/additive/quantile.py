"""An additive model of one quantile, by a smoothed pinball loss that REML can work with.

A pilot fit finds the centre of the rows and their spread about it. The loss is divided by that
spread, and smoothed over a share of it. Smoothing and overfitting both bias a quantile, so the
targets are then moved by the multiple of the spread that gives held-out rows the right coverage.

References
----------
Fasiolo, Wood, Zaffran, Nedellec and Goude (2021), Fast calibrated additive quantile regression,
JASA 116.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tikhon.contracts import Axis, Choice, Path, Split, Validation, grid, shortcuts
from tikhon.data.sample import Sample
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.path import AdditivePath
from tikhon.families.additive.quantile_model import AdditiveQuantiles, in_units
from tikhon.families.additive.settings import AdditiveSettings
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.families.shared.levels import LevelsPath
from tikhon.losses import Huber, Logit, Loss, Squared
from tikhon.losses.quantile import less_offset, typical_size, weighted_quantile
from tikhon.plain import BoolArray, FloatArray, Knobs, Matrix, Rows
from tikhon.risk.serial import with_autocorrelation
from tikhon.risk.splits import KFold

T = TypeVar("T")

_AS_LEARNED = grid(alpha=np.ones(1))
# The centre's residuals are clipped at this many typical sizes, until those stop shrinking.
_CLIP, _SHRINKING, _MAX_PASSES = 3, 0.8, 30
# In typical sizes: what keeps the logarithm of a residual finite, and the most that one counts.
_LEAST_RESIDUAL, _MOST_RESIDUAL = 0.1, 100
_LEAST_UNIT = 1e-6  # Of the target's own size, for a perfect fit.
_LEAST_BANDWIDTH = 0.02  # In spreads, where ties leave no width to a window.
_BANDWIDTHS_PER_WINDOW, _MOST_LOPSIDED = 4, 3
_ROWS_PER_DOF = 2  # With fewer beyond the level, leaving a row out moves a fit too far to guess.
_FEW = 0.02  # So small a share of gross targets does not pass for noise.
_FOLDS = 5
_MOST_DESIGN_EFFECT = 2  # Kish's: how many times fewer rows the weights may leave in effect.
# Rows whose spread is this share of the large ones, and that share one target, have no noise.
_STILL = 0.1
_WIDEST_WINDOW = 0.9  # As a share of the rows beyond the level.


class Pilot(NamedTuple):
    """``sample`` holds ``(y - offset - origin) / unit``. The rest is in those units."""

    sample: Sample
    origin: float
    unit: float
    centre: FloatArray
    spread: FloatArray
    dof: float
    serial_alphas: dict[str, dict[str, float]] | None
    """The centre's penalties, if it found serial noise."""
    shared: FloatArray
    """The part of each row's noise that the centre follows even without that row."""
    autocorrelation: float | None

    def describe(self, choice: Choice) -> Choice:
        if self.autocorrelation is None:
            return choice
        return with_autocorrelation(choice, self.autocorrelation, "The smoothness and levels")

    def noisy(self) -> BoolArray:
        """Every quantile passes through the others, so they say nothing of its coverage."""
        _, which, counts = np.unique(self.sample.y, return_inverse=True, return_counts=True)
        return (counts[which] < max(counts.max(), 2)) | (
            self.spread > _STILL * np.quantile(self.spread, 0.9)
        )


def _fenced(values: FloatArray, share: float) -> FloatArray:
    """Clipped far outside all but a share at each end. A curve that bent towards a lone gross
    target would look rough to REML, and be freed to go all the way."""
    low, high = np.quantile(values, [share, 1 - share], method="nearest")
    reach = _CLIP * (high - low) or np.inf
    return np.clip(values, low - reach, high + reach)


def _tempered(sample: Sample) -> FloatArray:
    """Weights for the curves' shapes. REML takes them for precisions, and so would chase a few
    heavy rows. Counts are precisions."""
    weights = sample.weights
    while sample.count == len(sample) and np.mean(weights**2) > _MOST_DESIGN_EFFECT:
        weights = weights**0.9 / np.mean(weights**0.9)
    return weights


def about_centre(sample: Sample) -> Sample:
    """For a look at the noise. The quantiles' own ranks would stretch it where rows are dense."""
    return replace(sample, y=less_offset(sample.y, sample.offset), offset=None, loss=Huber())


def fit_pilot(family: AdditiveSettings, sample: Sample) -> Pilot:
    """Huber's iteration for the centre, and then least squares on the residuals' logarithms."""
    y = less_offset(sample.y, sample.offset)
    sample = replace(sample, weights=_tempered(sample))
    weights, plain = sample.weights, type(family)(effects=family.effects)
    origin = float(weighted_quantile(y, weights, 0.5))
    y = y - origin

    def smooth(target: FloatArray) -> tuple[FloatArray, AdditivePath]:
        path = AdditivePath(plain, replace(sample, y=target, loss=Squared(), offset=None))
        return path.predict(_AS_LEARNED, sample.x)[:, 0], path

    target, unit, least = _fenced(y, _FEW), np.inf, _LEAST_UNIT * typical_size(y, weights)
    for _ in range(_MAX_PASSES):
        centre, path = smooth(target)
        before, unit = unit, max(typical_size(y - centre, weights), least)
        if unit > _SHRINKING * before:
            break
        target = centre + np.clip(y - centre, -_CLIP * unit, _CLIP * unit)
    # A fit to few rows can pass through them all. One to groups is for a new group already.
    residuals = y - (centre if path.grouped else _left_out(path, _AS_LEARNED)[:, 0])
    unit, dof = max(typical_size(residuals, weights), least), float(path.dof(_AS_LEARNED)[0])
    sizes = np.minimum(np.abs(residuals) / unit, _MOST_RESIDUAL) + _LEAST_RESIDUAL
    alphas = path.model(_AS_LEARNED[0]).attributes()["term_alpha"] if path.serial else None
    spread = np.exp(smooth(np.log(sizes))[0])
    shared = (y - centre) * path.learned_dof() / len(y)
    scaled = replace(sample, y=y / unit, offset=None)
    found = path.serial.autocorrelation if path.serial else None
    return Pilot(scaled, origin, unit, centre / unit, spread, dof, alphas, shared / unit, found)


@dataclass(frozen=True, eq=False)
class SmoothedPinball(Loss):
    """The pinball loss of residuals over their ``spread``, convolved with a logistic kernel.

    It is bound to its rows. ``start`` is a link near the answer, and ``density`` the mean hessian
    there at a spread of 1.
    """

    level: float
    bandwidth: float
    spread: FloatArray
    start: FloatArray
    density: float

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        """Less a constant for a gross target, which would take the other rows' digits."""
        spread, start = self._like(self.spread, y), self._like(self.start, y)
        above = y > start
        move, distance = (link - start) / spread, np.abs(y - start) / spread
        crossed = (np.where(above, move, -move) - distance) / self.bandwidth
        capped = np.where(above, 1, -1) * np.minimum(distance, _MOST_RESIDUAL)
        straight = (move - capped) * (~above - self.level)
        return 2 * (straight + self.bandwidth * np.logaddexp(0, crossed))

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        spread = self._like(self.spread, y)
        below = Logit().inverse((link - y) / (spread * self.bandwidth))
        return (below - self.level) / spread, below * (1 - below) / (self.bandwidth * spread**2)

    def information(self, hessian: FloatArray, link: FloatArray) -> FloatArray:
        """The floor keeps a poor link, which few rows are near, from calling for a vast step."""
        return max(float(np.mean(hessian * self.spread**2)), self.density / 2) / self.spread**2

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return np.asarray(np.average(self.start, weights=weights))

    def initial_link(self) -> FloatArray:
        return self.start

    def of_rows(self, rows: Rows) -> "SmoothedPinball":
        return replace(self, spread=self.spread[rows], start=self.start[rows])

    @staticmethod
    def _like(by_row: FloatArray, y: FloatArray) -> FloatArray:
        return by_row.reshape(y.shape)


def _left_out(path: AdditivePath, knobs: Knobs) -> FloatArray:
    def charged(rows: Rows, links: FloatArray) -> FloatArray:
        return path.sample.charged(rows, links, path.learned_dof())

    return np.concatenate(path.approximate_leave_one_out(knobs, charged))


def _refitted(path: AdditivePath, knobs: Knobs) -> FloatArray:
    """Each row's links from the other folds, which learn the terms' alphas afresh."""
    sample, loss = path.sample, cast(SmoothedPinball, path.sample.loss)
    links = np.empty((len(sample), len(knobs)))
    # Dealt by the targets' ranks, the folds don't depend on the order of the rows.
    order = np.argsort(sample.y) if sample.blocks is None else np.arange(len(sample))
    for split in KFold(_FOLDS).splits(sample):
        train, test = (order[rows] for rows in split)
        fold = replace(sample.take(train), loss=loss.of_rows(train))
        links[test] = AdditivePath(path.family, fold).predict(knobs, sample.x[test])
    return links


class QuantilePath(Path):
    """Its risks are pinball losses, of fits that ``inner`` makes under the smoothed loss."""

    family: AdditiveSettings
    default_risk: Any = "reml"

    def __init__(self, family: AdditiveSettings, sample: Sample, pilot: Pilot) -> None:
        super().__init__(family, sample)
        self.pilot, self.level, self.noisy = pilot, sample.loss.levels[0], pilot.noisy()

    @cached_property
    def _calibrated(self) -> tuple[AdditivePath, FloatArray]:
        """The path of the moved targets, and each row's held-out link at the learned alphas."""
        sample, centre, spread = self.pilot.sample, self.pilot.centre, self.pilot.spread
        start = centre + spread * self._quantile(centre, self.level)
        # Fences change no fit that stays within them.
        share = min(_FEW, self.level / 2, (1 - self.level) / 2)
        y = centre + spread * _fenced((sample.y - centre) / spread, share)
        first = self._smoothed(y, start)
        # A new row falls below the k-th of n residuals with the chance k / (n + 1).
        rank = np.clip(self.level + (self.level - 0.5) / sample.count, 0, 1)
        held = self._held_out(first, _AS_LEARNED)[:, 0]
        shift = spread * self._quantile(held, rank)
        return self._smoothed(y + shift, start + shift), held + shift

    @property
    def inner(self) -> AdditivePath:
        return self._calibrated[0]

    @cached_property
    def bandwidth(self) -> float:
        """The kernel spans a window of ranks that narrows as the cube root of the evidence."""
        pilot, tail = self.pilot, min(self.level, 1 - self.level)
        window = tail * min((pilot.dof / (tail * self.sample.count)) ** (1 / 3), _WIDEST_WINDOW)
        sides = np.diff(self._quantile(pilot.centre, self.level + window * np.arange(-1, 2)))
        # The outer side may end at a gross target.
        width = np.minimum(sides, _MOST_LOPSIDED * max(sides.min(), 1)).sum()
        return max(float(width) / _BANDWIDTHS_PER_WINDOW, _LEAST_BANDWIDTH)

    def _quantile(self, link: FloatArray, level: Any) -> FloatArray:
        """Of the residuals from a link, in spreads."""
        sample, rows = self.pilot.sample, self.noisy
        residuals = (sample.y - link) / self.pilot.spread
        return weighted_quantile(residuals[rows], self.sample.weights[rows], level)

    def _smoothed(self, y: FloatArray, start: FloatArray) -> AdditivePath:
        loss = SmoothedPinball(self.level, self.bandwidth, self.pilot.spread, start, 0.0)
        density = np.mean(loss.derivatives(y, start)[1] * loss.spread**2)
        loss = replace(loss, density=float(density))
        family, alphas = self.family, self.pilot.serial_alphas
        if alphas and family.term_alpha is None and family.monotone is None:
            # Which side of a curve the rows fall on shows too little of their serial correlation.
            weight = float(density * np.mean(loss.spread**-2))
            fixed = {term: {k: weight * v for k, v in own.items()} for term, own in alphas.items()}
            family = replace(family, term_alpha=fixed)
        return AdditivePath(family, replace(self.pilot.sample, y=y, loss=loss))

    def _held_out(self, path: AdditivePath, knobs: Knobs) -> FloatArray:
        """One Newton step stands for a refit only where many rows lie beyond the curve."""
        sample, beyond = path.sample, min(self.level, 1 - self.level) * self.sample.count
        independent = sample.groups is None and sample.time is None
        few = independent and beyond < _ROWS_PER_DOF * path.dof(_AS_LEARNED)[0]
        if self.pilot.serial_alphas:
            links = path.approximate_leave_one_out(knobs, lambda _, block: block)
            return np.concatenate(links) - self.pilot.shared[:, None]
        return _refitted(path, knobs) if few else _left_out(path, knobs)

    def axes(self) -> list[Axis]:
        return self.family.axes()

    def describe(self, choice: Choice) -> Choice:
        return self.pilot.describe(choice)

    def model(self, knob: Knobs) -> AdditiveModel:
        return in_units(self.inner.model(knob), self.pilot.origin, self.pilot.unit)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return self.pilot.origin + self.pilot.unit * self.inner.predict(knobs, x)

    def validation(self, splits: Sequence[Split]) -> Validation:
        return KeptFolds(self, splits)

    def shortcut(self, protocol: type[T]) -> T | None:
        """The criteria would take the pinball loss for a deviance."""
        return None if protocol is shortcuts.CountsDof else super().shortcut(protocol)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.inner.dof(knobs, squared)

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return self.inner.rough_dof(knobs)

    def reml(self, knobs: Knobs) -> FloatArray:
        return self.inner.reml(knobs)

    def noise_along_time(self) -> object:
        return self.inner.noise_along_time()

    def approximate_leave_one_out(self, knobs: Knobs, digest: shortcuts.Digest[T]) -> list[T]:
        inner, held = self._calibrated
        links = (
            held[:, None] if np.array_equal(knobs, _AS_LEARNED) else self._held_out(inner, knobs)
        )
        return [digest(slice(0, len(self.sample)), self.pilot.origin + self.pilot.unit * links)]


class _Levels(LevelsPath):
    def describe(self, choice: Choice) -> Choice:
        return self.paths[0].describe(choice)

    def validation(self, splits: Sequence[Split]) -> Validation:
        """A fold's levels then share its pilot."""
        return KeptFolds(self, splits)


def quantile_path(family: AdditiveSettings, sample: Sample) -> Path:
    pilot = fit_pilot(family, sample)
    if sample.loss.outputs == 1:
        return QuantilePath(family, sample, pilot)
    return _Levels(family, sample, lambda one: QuantilePath(family, one, pilot), AdditiveQuantiles)
