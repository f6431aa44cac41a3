"""The automatic model's kernel members: one fit each, at the likeliest widths and noise."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from tikhon.auto.blending import calibrate
from tikhon.auto.model import Averaged, Scale
from tikhon.contracts import Axis, Family, Model, Path
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.data.row_keys import row_keys
from tikhon.data.sample import Sample
from tikhon.families.kernel.division import Divider
from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.oblique import turned_widths
from tikhon.families.kernel.patches import PatchFit, Patching
from tikhon.families.kernel.widths import (
    Likelihood,
    Widths,
    standard_metric,
)
from tikhon.families.shared.order import canonical_order
from tikhon.kernels import Kernel
from tikhon.numerics.threads import cached_alone, map_threads
from tikhon.plain import FloatArray, IntArray, Knobs

T = TypeVar("T")

# Up to this many rows, widths are cross-fitted. Beyond, charging for them is accurate enough.
CROSS_FITTED_ROWS = 700
_NEIGHBOURS = 350
_WIDTH_ROWS = 2000, 12_000  # The fewest and the most that widths are learned from.
_CROSS_FOLDS, _ROWS_PER_WIDTH = 4, 100
# Patches overlap, so on up to this many rows a single one is cheaper.
ONE_PATCH_ROWS = 2400
# A row costs the square of its patch's rows, so a very large table gets smaller patches.
_PATCH_ROWS, _FULL_PATCHES_ROWS = 1400, 150_000
# Near rows often share a class, and with less noise the likelihood would drop columns to join them.
_LEAST_CLASS_NOISE = 0.01
# Keeps a row that the base model is sure of, and wrong about, from becoming a huge residual.
_LEAST_CURVATURE = 0.08


@dataclass(frozen=True, eq=False)
class PatchKernel(Family):
    """Least squares with a kernel on warped columns, whatever the loss.

    It is fitted to the target, to its logarithm, or by one Newton step to what another member's
    leave-one-out links, ``base``, leave. Fits to class indicators become log odds by calibration.
    With ``close_up``, a large table's widths are learned from neighbouring rows. ``variety`` is
    the ``prior_sd`` of ``Likelihood``. One member whose search ``restarts`` is enough for a blend.
    An ``oblique`` one turns its axes too.
    """

    kernel: Kernel
    variety: float = 0.8
    close_up: bool = False
    logarithm: bool = False
    base: FloatArray | None = None
    restarts: bool = False
    oblique: bool = False

    name = "kernel"

    def path(self, sample: Sample) -> Path:
        return PatchKernelPath(self, sample)


class Fits(NamedTuple):
    """Fits to be averaged, and leave-one-out predictions that owe nothing to their widths."""

    each: tuple[PatchFit, ...]
    left_out: FloatArray


class _Fit(NamedTuple):
    model: Averaged
    left_out: FloatArray
    dof: float


class PatchKernelPath(ClosedFormLeaveOneOut, Path):
    family: PatchKernel
    default_risk = "alo"

    def axes(self) -> list[Axis]:
        return [Axis("fit", np.zeros(1))]

    def model(self, knob: Knobs) -> Model:
        return self._fit.model

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return np.full(len(knobs), self._fit.dof)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        return [digest(slice(None), self._fit.left_out[:, None])]

    def preview(self, share: float) -> FloatArray:
        """From cells that are spread over the table, at the widths of all rows."""
        if self.family.oblique and self._cross_fits and len(self.sample) <= ONE_PATCH_ROWS:
            # No charge could tell what so many directions give away.
            return self._fit.left_out
        cells = self._whole.cells
        count = int(np.ceil(min(share, 1) * len(cells)))
        some = [cells[k] for k in ((np.arange(count) + 0.5) * len(cells) / count).astype(int)]
        return self._links(self._charged(self._whole.fit(some)))[1]

    @cached_alone
    def _fit(self) -> _Fit:
        scale, links = self._links(self.fits.left_out)
        fits = self.fits.each
        model = Averaged(tuple(fit.model for fit in fits), scale, self.clusters is not None)
        return _Fit(model, links, float(np.mean([fit.leverage.sum() for fit in fits])))

    def _links(self, left_out: FloatArray) -> tuple[Scale, FloatArray]:
        scores, known = flat(left_out), np.flatnonzero(~np.isnan(left_out[:, 0]))
        scale = self.scale(self.sample.without_columns().take(known), scores[known])
        links = np.full_like(scores, np.nan)
        links[known] = scale.apply(scores[known])
        return scale, links if self.family.base is None else links + self.family.base

    @cached_alone
    def fits(self) -> Fits:
        """Where the widths are many for the rows, each row's prediction comes from widths learned
        without its fold, and the folds' fits are averaged. Elsewhere they are charged for."""
        count, order = len(self.sample), self.order
        if not self._cross_fits:
            return self.charged_fit()
        folds = np.array_split(np.arange(count), _CROSS_FOLDS if count <= CROSS_FITTED_ROWS else 2)
        widths = map_threads(lambda fold: self.learn(np.delete(order, fold)), folds, 1e3 * count**2)
        return self.cross_fit(widths, [order[fold] for fold in folds])

    @property
    def _cross_fits(self) -> bool:
        count = len(self.sample)
        if self.family.oblique:
            return count < _ROWS_PER_WIDTH * self.sample.layout.width**2 / 4
        return (
            4 * _CROSS_FOLDS <= count <= min(CROSS_FITTED_ROWS, _ROWS_PER_WIDTH * self.widths.dof)
        )

    def charged_fit(self, folds: IntArray | None = None) -> Fits:
        patching = self._whole if folds is None else self._patching(self.widths, folds)
        whole = patching.fit(patching.cells)
        return Fits((whole,), self._charged(whole))

    def _charged(self, fit: PatchFit) -> FloatArray:
        y = self.likelihood.y
        return fit.left_out + (fit.left_out - y) * self.widths.dof / len(y)

    def cross_fit(self, widths: list[Widths], folds: list[IntArray]) -> Fits:
        """Each of ``widths`` was learned without the rows of its fold."""
        patchings, work = [self._patching(own) for own in widths], 1e2 * len(self.sample) ** 2
        fits = map_threads(lambda patching: patching.fit(patching.cells), patchings, work)
        left_out = np.empty_like(self.likelihood.y)
        for rows, fit in zip(folds, fits, strict=True):
            left_out[rows] = fit.left_out[rows]
        return Fits(tuple(fits), left_out)

    @cached_alone
    def widths(self) -> Widths:
        """As all rows teach them."""
        return self.learn(self.order)

    def learn(self, rows: IntArray, most: int | None = None) -> Widths:
        """From these rows alone, which are in the path's ``order``."""
        likelihood = self.likelihood
        most = most or int(np.clip(len(rows) / 8, *_WIDTH_ROWS))
        close_up = self.family.close_up and len(rows) > ONE_PATCH_ROWS
        widths = likelihood.learn(rows, most // 2 if close_up else most)
        if self.family.oblique:
            return turned_widths(likelihood, widths, rows)
        if close_up:
            return likelihood.maximize(widths, _neighbourhoods(likelihood, widths, rows, most))
        return widths

    @cached_alone
    def _whole(self) -> Patching:
        return self._patching(self.widths)

    def _patching(self, widths: Widths, folds: IntArray | None = None) -> Patching:
        count, likelihood = len(self.sample), self.likelihood
        reach = int(_PATCH_ROWS * min(_FULL_PATCHES_ROWS / count, 1) ** 0.25)
        reach = count if count <= ONE_PATCH_ROWS else max(reach, _PATCH_ROWS // 2)
        return Patching(
            likelihood.kernel,
            widths.metric,
            widths.noise,
            likelihood.x,
            likelihood.y,
            likelihood.weights,
            size=reach // 2,
            reach=reach,
            grouped=self.clusters is not None,
            folds=folds,
            single=folds is None,
            order=self.order,
        )

    @cached_alone
    def clusters(self) -> IntArray | None:
        return clusters_of(self.sample)

    @property
    def likelihood(self) -> Likelihood:
        return self._problem[0]

    @property
    def order(self) -> IntArray:
        return self._problem[1]

    @cached_alone
    def _problem(self) -> tuple[Likelihood, IntArray]:
        """The widths' likelihood, and the order in which it is to read the rows."""
        family, sample = self.family, self.sample
        standard = standard_metric(sample, family.kernel.power)
        # The warp has scaled the numbers, and rare values of a 0/1 column must stay near.
        inverse_length_scale = np.where(
            standard.categorical, standard.inverse_length_scale, standard.inverse_length_scale > 0
        )
        standard = replace(standard, inverse_length_scale=inverse_length_scale)
        x, order = sample.x, canonical_order(sample)
        if (groups := self.clusters) is not None:
            # With its group as a column, a row's neighbours in that group don't pass for signal.
            x = np.column_stack([x, groups])
            standard = Metric(
                np.append(standard.origin, 0),
                np.append(standard.inverse_length_scale, np.sqrt(len(inverse_length_scale) + 1)),
                np.append(standard.categorical, True),
                standard.power,
            )
            order = _together(order, groups)
        y, weights = self._response()
        likelihood = Likelihood(
            family.kernel, x, y, weights, standard, family.variety, family.restarts, rough=True
        )
        if sample.loss.classes:
            likelihood = replace(likelihood, least_noise=_LEAST_CLASS_NOISE)
        return likelihood, order

    def _response(self) -> tuple[FloatArray, FloatArray]:
        sample = self.sample
        if self.family.logarithm:
            return np.log(sample.y - floor(sample))[:, None], sample.weights
        if self.family.base is None:
            return sample.loss.stabilized(sample.y, sample.offset), sample.weights
        slope, curvature = sample.scores(slice(None), self.family.base)
        curvature = curvature.reshape(len(sample), -1).max(axis=1)
        usual = 0.25 if sample.loss.classes else curvature.mean()
        curvature += _LEAST_CURVATURE * usual * (not sample.loss.quadratic)
        weights = sample.weights * curvature
        return -slope.reshape(len(sample), -1) / curvature[:, None], weights / weights.mean()

    def scale(self, sample: Sample, left_out: FloatArray) -> Scale:
        """As learned from ``sample``, which is some or all of the path's rows."""
        if self.family.logarithm:
            bottom = floor(self.sample)
            raw = Scale(1.0, np.zeros(()), float(np.log(2 * (sample.y.max() - bottom))))
            # The mean of a logarithm understates the mean, by about a constant factor.
            slope = sample.weights @ (sample.y - bottom) / (sample.weights @ raw.apply(left_out))
            return replace(raw, slope=float(slope), shift=np.asarray(bottom))
        if sample.loss.classes and self.family.base is None:
            return calibrate(sample, left_out)
        return Scale(1.0, np.zeros(()))


def floor(sample: Sample) -> float:
    """Where a skewed target's logarithm is counted from: a little below its least value."""
    least = float(sample.y.min())
    # Many rows at the least value, such as counts of zero, must not be left far behind.
    share = 1.0 if np.mean(sample.y == least) > 0.05 else 0.1
    return least - share * (float(np.average(sample.y, weights=sample.weights)) - least)


def flat(scores: FloatArray) -> FloatArray:
    """Scores with a column per output, in the shape of links."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _neighbourhoods(
    likelihood: Likelihood, widths: Widths, order: IntArray, most: int
) -> list[IntArray]:
    """Blocks of rows that lie close together, and so show detail that random rows miss."""
    rows, size = order[:50_000], _NEIGHBOURS
    rows = rows[np.sort(np.unique(row_keys(likelihood.x[rows]), return_index=True)[1])]
    _, cells = Divider(likelihood.x[rows], widths.metric, size, size).cells()
    count = min(2 * most // size, len(cells))
    return [rows[cells[k * len(cells) // count].rows] for k in range(count)] + likelihood.blocks(
        order, most
    )[:2]


def clusters_of(sample: Sample) -> IntArray | None:
    """Rows that may be alike for reasons that a new row won't share: a group, or a short period."""
    if sample.clusters is not None or sample.time is None:
        return sample.clusters
    rank = np.searchsorted(np.sort(sample.time), sample.time)
    return rank // int(np.sqrt(len(sample)))


def _together(order: IntArray, groups: IntArray) -> IntArray:
    """The same random order, but in runs from one group, so that a block has pairs from it."""
    _, first, codes = np.unique(groups[order], return_index=True, return_inverse=True)
    by_group = np.argsort(codes, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(codes[by_group], codes[by_group])
    return order[by_group[np.lexsort((first[codes[by_group]], place // 10))]]
