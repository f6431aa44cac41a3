"""The automatic model's kernel members: one fit each, at the likeliest widths and noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tikhon.auto.blending import calibrate
from tikhon.auto.model import Averaged, Scale
from tikhon.contracts import Axis, Family, Model, Path
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.data.sample import Sample
from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.patches import Divider, fit_patches
from tikhon.families.kernel.widths import (
    Likelihood,
    Widths,
    canonical_order,
    standard_metric,
)
from tikhon.kernels import Kernel
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray, IntArray, Knobs

T = TypeVar("T")

# Up to this many rows, widths are cross-fitted. Beyond, charging for them is accurate enough.
_CROSS_FITTED_ROWS = 700
_CROSS_FOLDS = 4
# Patches overlap, so on up to this many rows a single one is cheaper.
_ONE_PATCH_ROWS = 3600
_PATCH_ROWS = 1800
# Keeps a row that the base model is sure of, and wrong about, from becoming a huge residual.
_LEAST_CURVATURE = 0.02


@dataclass(frozen=True, eq=False)
class PatchKernel(Family):
    """Least squares with a kernel on warped columns, whatever the loss.

    It is fitted to the target, to its logarithm, or by one Newton step to what another member's
    leave-one-out links, ``base``, leave. Fits to class indicators become log odds by calibration.
    With ``close_up``, a large table's widths are learned from neighbouring rows. ``variety`` is
    the ``prior_sd`` of ``Likelihood``. One member whose search ``restarts`` is enough for a blend.
    """

    kernel: Kernel
    variety: float = 0.8
    close_up: bool = False
    logarithm: bool = False
    base: FloatArray | None = None
    restarts: bool = False

    name = "kernel"

    def path(self, sample: Sample) -> Path:
        return PatchKernelPath(self, sample)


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

    @cached_property
    def _fit(self) -> _Fit:
        family, sample = self.family, self.sample
        standard = standard_metric(sample, family.kernel.power)
        # The warp has scaled the numbers, and rare values of a 0/1 column must stay near.
        inverse_length_scale = np.where(
            standard.categorical, standard.inverse_length_scale, standard.inverse_length_scale > 0
        )
        standard = replace(standard, inverse_length_scale=inverse_length_scale)
        x, order = sample.x, canonical_order(sample, standard)
        if (groups := _clusters(sample)) is not None:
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
            family.kernel, x, y, weights, standard, family.variety, family.restarts
        )
        fits, left_out, dof = _fit_honestly(likelihood, order, family.close_up)
        left_out = left_out[:, 0] if y.shape[1] == 1 else left_out
        scale = self._scale(left_out)
        left_out, base = scale.apply(left_out), family.base
        model = Averaged(fits, scale, groups is not None)
        return _Fit(model, left_out if base is None else left_out + base, dof)

    def _response(self) -> tuple[FloatArray, FloatArray]:
        sample = self.sample
        if self.family.logarithm:
            return np.log(sample.y - floor(sample))[:, None], sample.weights
        if self.family.base is None:
            return sample.loss.stabilized(sample.y, sample.offset), sample.weights
        slope, curvature = sample.loss.derivatives(sample.y, self.family.base)
        curvature = curvature.reshape(len(sample), -1).max(axis=1)
        curvature += _LEAST_CURVATURE * (not sample.loss.quadratic)
        weights = sample.weights * curvature
        return -slope.reshape(len(sample), -1) / curvature[:, None], weights / weights.mean()

    def _scale(self, left_out: FloatArray) -> Scale:
        sample = self.sample
        if self.family.logarithm:
            bottom = floor(sample)
            raw = Scale(1.0, np.zeros(()), float(np.log(2 * (sample.y.max() - bottom))))
            # The mean of a logarithm understates the mean, by about a constant factor.
            slope = sample.weights @ (sample.y - bottom) / (sample.weights @ raw.apply(left_out))
            return replace(raw, slope=float(slope), shift=np.asarray(bottom))
        if sample.loss.classes and self.family.base is None:
            return Scale(*calibrate(sample, left_out))
        return Scale(1.0, np.zeros(()))


def floor(sample: Sample) -> float:
    """Where a skewed target's logarithm is counted from: a little below its least value."""
    least = float(sample.y.min())
    # Many rows at the least value, such as counts of zero, must not be left far behind.
    share = 1.0 if np.mean(sample.y == least) > 0.05 else 0.1
    return least - share * (float(np.average(sample.y, weights=sample.weights)) - least)


def _fit_honestly(
    likelihood: Likelihood, order: IntArray, close_up: bool
) -> tuple[tuple[Model, ...], FloatArray, float]:
    """Fits, leave-one-out predictions that owe nothing to the learned widths, and dof.

    On few rows, each row's prediction comes from widths that were learned without its fold, and
    the folds' fits are averaged. On many, the predictions are charged for the widths.
    """
    x, y = likelihood.x, likelihood.y
    count = len(y)
    reach = count if count <= _ONE_PATCH_ROWS else _PATCH_ROWS

    def fit(rows: IntArray) -> tuple[Widths, Any]:
        widths = likelihood.learn(rows, most=int(np.clip(count / 8, 6000, 12_000)))
        if close_up and count > reach:
            widths = likelihood.maximize(widths, _neighbourhoods(likelihood, widths, order))
        problem = x, y, likelihood.weights
        return widths, fit_patches(
            likelihood.kernel, widths.metric, widths.noise, *problem, reach // 2, reach
        )

    if not 4 * _CROSS_FOLDS <= count <= _CROSS_FITTED_ROWS:
        widths, whole = fit(order)
        charged = whole.left_out + (whole.left_out - y) * widths.dof / count
        return (whole.model,), charged, float(whole.leverage.sum())
    folds = np.array_split(np.arange(count), _CROSS_FOLDS)
    fits = [
        each
        for _, each in map_threads(lambda fold: fit(np.delete(order, fold)), folds, 1e3 * count**2)
    ]
    left_out = np.empty_like(y)
    for fold, each in zip(folds, fits, strict=True):
        left_out[order[fold]] = each.left_out[order[fold]]
    return (
        tuple(each.model for each in fits),
        left_out,
        float(np.mean([f.leverage.sum() for f in fits])),
    )


def _neighbourhoods(likelihood: Likelihood, widths: Widths, order: IntArray) -> list[IntArray]:
    """Blocks of rows that lie close together, and so show detail that random rows miss."""
    rows = order[:50_000]
    rows = rows[np.sort(np.unique(likelihood.x[rows], axis=0, return_index=True)[1])]
    _, cells = Divider(likelihood.x[rows], likelihood.y[rows, 0], widths.metric, 600, 600).cells()
    blocks = [rows[cell.rows] for cell in cells[:: len(cells) // 16 + 1]]
    return blocks if len(cells) > 1 else [order[:600]]


def _clusters(sample: Sample) -> IntArray | None:
    """Rows that may be alike for reasons that a new row won't share: a group, or a short period."""
    if sample.groups is not None or sample.time is None:
        return sample.groups
    rank = np.searchsorted(np.sort(sample.time), sample.time)
    return rank // int(np.sqrt(len(sample)))


def _together(order: IntArray, groups: IntArray) -> IntArray:
    """The same random order, but in runs from one group, so that a block has pairs from it."""
    _, first, codes = np.unique(groups[order], return_index=True, return_inverse=True)
    by_group = np.argsort(codes, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(codes[by_group], codes[by_group])
    return order[by_group[np.lexsort((first[codes[by_group]], place // 10))]]
