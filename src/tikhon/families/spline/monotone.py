"""The monotone smoothing spline: cubic B-splines whose coefficients step one way only.

The steps are the unknowns, so a fit is non-negative least squares. Where some are zero, it is the
linear fit in the others, which gives its degrees of freedom and its leave-one-out.

References
----------
Wood (1994), Monotonic smoothing splines fitted by cross validation, SIAM J. Sci. Comput. 15.
Meyer and Woodroofe (2000), On the degrees of freedom in shape-restricted regression, Ann. Statist.
28.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from tikhon.bases.bsplines import Splines
from tikhon.contracts import Axis, Path, Split, Validation, ladder
from tikhon.contracts.shortcuts import Digest
from tikhon.data.sample import Sample
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.families.spline.monotone_model import MonotoneSpline, extended_run, row_variances
from tikhon.families.spline.settings import SplineSettings
from tikhon.numerics.cones import non_negative
from tikhon.numerics.threads import single_threaded
from tikhon.plain import BoolArray, FloatArray, Knobs, Matrix
from tikhon.risk.along_x import NoiseAlongX

T = TypeVar("T")

_MOST_CELLS = 100
_NARROWEST = 1e-8  # As a share of the range. A narrower cell would cost the penalty its digits.
_PER_DECADE, _NOISELESS_DECADES = 8, 4
# Penalties as shares of the total weight: one leaves a line, and the other stands in for zero.
_STIFFEST, _LEAST = 10, 1e-28
_RESOLUTION = 1e-14  # Of sums of squares that come from cross-products.


class _Fit(NamedTuple):
    """``objective`` is the squared error plus the penalty. ``log_det`` is of the free fit."""

    steps: FloatArray
    rss: float
    objective: float
    log_det: float


class MonotoneSplinePath(Path):
    family: SplineSettings
    default_risk = "reml"

    def __init__(self, family: SplineSettings, sample: Sample) -> None:
        super().__init__(family, sample)
        self.splines = _splines(sample.x[:, 0])
        self.level = float(sample.weights @ sample.y / len(sample))
        self.scale = family.penalty_scale(len(sample), float(np.ptp(self.splines.knots)))
        self.run = self.splines.run(sample.x[:, 0])
        self._fits: dict[float, _Fit] = {}

    def under(self, noise: NoiseAlongX) -> Path:
        return self

    def axes(self) -> list[Axis]:
        if self.family.alpha is not None:
            return [Axis.given("alpha", self.family.alpha)]
        cells = np.diff(self.splines.knots) / np.ptp(self.splines.knots)
        top, decades = _STIFFEST * self.count / self.scale, int(5 - 3 * np.log10(np.median(cells)))
        values = ladder(top, top / 10.0 ** (decades + _NOISELESS_DECADES), _PER_DECADE)
        return [Axis("alpha", values, range(0, decades * _PER_DECADE + 1, _PER_DECADE))]

    def model(self, knob: Knobs) -> MonotoneSpline:
        alpha = float(knob["alpha"])
        residual_dof = self.count - self.dof(np.atleast_1d(knob))[0]
        noise = self._fit(alpha).rss / residual_dof if residual_dof > 1e-6 else np.inf
        covariance = self._covariance(alpha, np.ones(self.splines.size - 1, bool))
        coef, sign = self._coef(alpha), self.family.sign
        return MonotoneSpline(self.splines, coef, sign, covariance, self._penalty(alpha), noise)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        start, values = extended_run(self.splines, x[:, 0])
        coef = np.column_stack([self._coef(alpha) for alpha in knobs["alpha"]])
        return sum((coef[start + k] * one[:, None] for k, one in enumerate(values)), np.zeros(()))

    def train(self, knobs: Knobs) -> FloatArray:
        return np.array([self._fit(alpha).rss for alpha in knobs["alpha"]]) / self.count

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        counts = []
        for alpha in knobs["alpha"]:
            moving = self._fit(alpha).steps > 0
            with single_threaded():
                half = self._data[0][:, moving] @ self._root(alpha, moving)
                counts.append(1 + np.sum((half.T @ half if squared else half) ** 2))
        return np.array(counts)

    def reml(self, knobs: Knobs) -> FloatArray:
        """It charges for all the prior's freedom, and credits what the monotone fit explains."""
        fits = [self._fit(alpha) for alpha in knobs["alpha"]]
        scores = [(self.count - 2) * np.log(one.objective) + one.log_det for one in fits]
        return np.array(scores) / self.count

    def leverage(self, knob: Knobs) -> FloatArray:
        alpha = float(knob["alpha"])
        covariance = self._covariance(alpha, self._fit(alpha).steps > 0)
        return self.sample.weights * row_variances(self.run, covariance)

    def approximate_leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        """Exact for each row without which the same stretches would be flat."""
        y = self.sample.y[:, None]
        shares = np.maximum(1 - np.column_stack([self.leverage(knob) for knob in knobs]), 1e-10)
        return [digest(slice(None), y - (y - self.predict(knobs, self.sample.x)) / shares)]

    def validation(self, splits: Sequence[Split]) -> Validation:
        return KeptFolds(self, splits)

    @cached_property
    def _sums(self) -> tuple[FloatArray, FloatArray, float]:
        """The splines' products with each other and with y, and y's with itself, about its mean."""
        (start, values), size = self.run, self.splines.size
        weights, y = self.sample.weights, self.sample.y - self.level
        gram, moment = np.zeros(size * size), np.zeros(size)
        for j, value in enumerate(values * weights):
            moment += np.bincount(start + j, value * y, size)
            for k, other in enumerate(values):
                gram += np.bincount((start + j) * size + start + k, value * other, size * size)
        return gram.reshape(size, size), moment, float(weights @ y**2)

    @cached_property
    def _stairs(self) -> FloatArray:
        """What each step adds to the coefficients, leaving the mean fit as it is."""
        stairs = self.family.sign * np.tri(self.splines.size, self.splines.size - 1, -1)
        return stairs - self._sums[0].sum(axis=0) @ stairs / self.count

    @cached_property
    def _data(self) -> tuple[FloatArray, FloatArray, float]:
        """A few rows and targets with the squared error of all, but for the last number."""
        gram, moment, total = self._sums
        with single_threaded():
            values, vectors = np.linalg.eigh(gram)
        seen = values > _RESOLUTION * values[-1]
        roots, vectors = np.sqrt(values[seen]), vectors[:, seen]
        target = moment @ vectors / roots
        rest = max(total - float(target @ target), 0) + _RESOLUTION * total + 1e-300
        return (vectors * roots).T @ self._stairs, target, rest

    @cached_property
    def _roughness(self) -> FloatArray:
        """Rows whose squares sum to the integral of f''(x)**2, where the knots span 1."""
        widths = np.diff(self.splines.knots) / np.ptp(self.splines.knots)
        rows = self.splines.curvatures(widths**-1.5)
        # Each row sums to zero, and only three steps lie between the splines that it touches.
        local = np.cumsum(rows[..., :-1], axis=-1)
        return np.triu(np.tril(local, 2)).reshape(-1, self.splines.size - 1)

    def _penalty(self, alpha: float) -> float:
        return max(alpha * self.scale, _LEAST * self.count)

    def _stacked(self, alpha: float) -> FloatArray:
        """The rows of the data and the penalty. The last settles the slope if x has one value."""
        slope = np.full((1, self.splines.size - 1), np.sqrt(_LEAST * self.count) * 1e4)
        return np.vstack([self._data[0], np.sqrt(self._penalty(alpha)) * self._roughness, slope])

    def _fit(self, alpha: float) -> _Fit:
        if alpha not in self._fits:
            (rows, target, rest), stacked = self._data, self._stacked(alpha)
            padded = np.pad(target, (0, len(stacked) - len(target)))
            with single_threaded():
                upper = _triangle(np.column_stack([stacked, padded]))
                steps = non_negative(upper[:-1, :-1], upper[:-1, -1])
            log_det = 2 * np.log(np.abs(upper.diagonal()[:-1])).sum()
            self._fits[alpha] = _Fit(
                steps,
                rest + float(np.sum((rows @ steps - target) ** 2)),
                rest + float(np.sum((stacked @ steps - padded) ** 2)),
                log_det - (len(steps) - 1) * np.log(self._penalty(alpha)),
            )
        return self._fits[alpha]

    def _coef(self, alpha: float) -> FloatArray:
        steps = self._fit(alpha).steps
        return np.cumsum([self.level + self._stairs[0] @ steps, *(self.family.sign * steps)])

    def _root(self, alpha: float, moving: BoolArray) -> FloatArray:
        """Of the covariance of these steps, with the others held at zero."""
        return np.linalg.inv(_triangle(self._stacked(alpha)[:, moving]))

    def _covariance(self, alpha: float, moving: BoolArray) -> FloatArray:
        with single_threaded():
            root = self._stairs[:, moving] @ self._root(alpha, moving)
            return root @ root.T + 1 / self.count


def _triangle(rows: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _splines(x: FloatArray) -> Splines:
    """Knots at the values of x, and between them if few; if many, half by rank, half evenly."""
    values = np.unique(x)
    if len(values) == 1:
        return Splines(values[0] + np.array([0, 1 + abs(values[0])]))
    span = np.ptp(values)
    if len(values) > _MOST_CELLS + 1:
        blend = np.linspace(0, 1, len(values)) + (values - values[0]) / span
        values = np.interp(np.linspace(0, blend[-1], _MOST_CELLS + 1), blend, values)
    apart = np.minimum(np.diff(values)[:-1], values[-1] - values[1:-1]) > _NARROWEST * span
    return Splines(values[[True, *apart, True]]).for_steps(_MOST_CELLS)
