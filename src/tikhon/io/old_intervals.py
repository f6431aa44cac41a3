"""The prediction intervals of a model that release 0.1 fitted. They stay as they were."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.inference.calibration import NewRows
from tikhon.inference.quantiles import student
from tikhon.losses import Loss
from tikhon.plain import BoolArray, FloatArray, Plain

# Up to the first count residuals are taken as normal; from the second they speak for themselves.
_FEW, _MANY = 20, 80
_ROWS_PER_DEGREE = 30
_ROWS_PER_BAND = 400


@dataclass(frozen=True, eq=False)
class ResidualQuantiles(Plain):
    """Held-out predictions (``fitted``) beside what was ``observed``, a column for each target.

    Per target, ``signed`` tells if any training value was negative, ``residual_dof`` counts the
    degrees of freedom left by the fit, and ``noise`` is the share of a squared residual not due to
    the fit.
    """

    fitted: FloatArray
    observed: FloatArray
    weights: FloatArray
    power: float
    signed: BoolArray
    residual_dof: FloatArray
    noise: FloatArray

    covers = ()
    follows_weight = follows_trials = is_uneven = False

    @cached_property
    def _targets(self) -> list["_Residuals | None"]:
        return [
            _Residuals(self, target, known) if known.sum() > 1 else None
            for target, known in enumerate(np.abs(self.fitted.T) < 1e150)
        ]

    def interval(self, loss: Loss, rows: NewRows, level: float) -> FloatArray:
        link, variance = rows.link, rows.variance
        means = loss.mean(link).reshape(len(link), len(self.residual_dof))
        lower, upper = np.full_like(means, -np.inf), np.full_like(means, np.inf)
        for target, residuals in enumerate(self._targets):
            if residuals:
                own = None if variance is None else variance.reshape(means.shape)[:, target]
                ends = residuals.interval(means[:, target], own, (1 - level) / 2)
                lower[:, target], upper[:, target] = ends
        if self.power:
            lower = np.maximum(lower, 0)
        if loss.discrete and (self.observed == np.round(self.observed)).all():
            lower, upper = np.round(lower), np.maximum(np.round(upper), np.ceil(means))
            lower = np.minimum(lower, np.floor(means))
        return np.array([lower, upper]).reshape(2, *link.shape)


class _Residuals:
    """One target's residuals in order of their fitted values, divided by their local size."""

    def __init__(self, spread: ResidualQuantiles, target: int, known: BoolArray) -> None:
        rows = np.flatnonzero(known)
        rows = rows[np.argsort(spread.fitted[rows, target], kind="stable")]
        fitted, observed = spread.fitted[rows, target], spread.observed[rows, target]
        self.weights = spread.weights[rows] / spread.weights[rows].mean()
        self.power, self.noise = spread.power, spread.noise[target]
        self.residual_dof = min(spread.residual_dof[target], len(rows))
        # A target that merely happens to be positive, far from zero, is given no floor.
        near_zero = fitted[0] < 3 * _root_mean_square(observed - fitted, self.weights)
        floored = not spread.signed[target] and len(rows) >= _FEW and near_zero
        self.floor = 0.0 if floored or self.power else -np.inf
        self.fitted = np.maximum(fitted, self.floor)
        errors = observed - self.fitted
        # A fit this flat varies mostly by what was held out: it would seem to foretell its errors.
        if np.std(self.fitted) < np.std(errors) / np.sqrt(len(rows)):
            self.fitted = np.full(len(rows), self.fitted.mean())
        positive = self.floor == 0 or (self.fitted[0] > 0 and not spread.signed[target])
        self.size = _Size(self.fitted, np.abs(errors), self.weights, self.power, bool(positive))
        self.errors = errors / self.size(self.fitted)
        self.typical = _root_mean_square(self.errors, self.weights)
        self.overall = _root_mean_square(errors, self.weights)

    def interval(
        self, mean: FloatArray, variance: FloatArray | None, tail: float
    ) -> tuple[FloatArray, FloatArray]:
        mean = np.maximum(mean, self.floor)
        size = self.size(mean)
        if variance is not None and self.overall > 0:
            # Under a log link the variance is relative to the squared mean.
            unit = size * self.typical / np.maximum(mean, 1e-150) if self.power else self.overall
            size = size * np.sqrt(self.noise + variance / unit / unit)
        # With rows to spare, the residuals' shape may change with the fit as well as their size.
        count = len(self.errors)
        bands = int(np.clip(min(count / _ROWS_PER_BAND, count * tail / 4), 1, 8))
        parts = np.array_split(np.arange(count), bands if np.ptp(self.fitted) else 1)
        centres = [np.median(self.fitted[part]) for part in parts]
        ends = np.array([self._quantiles(self.errors[p], self.weights[p], tail) for p in parts])
        lower, upper = (mean + size * np.interp(mean, centres, end) for end in ends.T)
        return np.maximum(lower, self.floor), np.maximum(upper, self.floor)

    def _quantiles(self, errors: FloatArray, weights: FloatArray, tail: float) -> FloatArray:
        """The values that a further residual falls below, and above, with the chance ``tail``."""
        order = np.argsort(errors)
        errors, weights = errors[order], weights[order] / weights.mean()
        count = len(errors) / np.mean(weights**2)
        # A new residual is as likely to fall in any of the count + 1 gaps that these leave.
        ranks = (np.cumsum(weights) - weights / 2) * (count / len(errors)) + 0.5
        seen = min(max(tail, 1 / (count + 1)), 0.49)
        ends = np.interp([seen, 1 - seen], ranks / (count + 1), errors)
        if seen > tail:
            middle = np.median(errors)
            ends = middle + (ends - middle) * student(self.residual_dof, tail) / student(
                self.residual_dof, seen
            )
        trust = np.clip((count - _FEW) / (_MANY - _FEW), 0, 1)
        if trust < 1:
            normal = self.typical * student(self.residual_dof, tail) * np.array([-1, 1])
            ends = trust * ends + (1 - trust) * normal
        return ends * (1 + self.size.degree / count)


class _Size:
    """How the size of residuals changes with the fit, up to a factor.

    It is the loss's own power of the mean, times the exponential of a polynomial whose degree is
    what the residuals show: none, if they show nothing.
    """

    def __init__(
        self,
        fitted: FloatArray,
        sizes: FloatArray,
        weights: FloatArray,
        power: float,
        positive: bool,
    ) -> None:
        self.power, self.positive = power, positive
        self.unit = float(np.mean(np.abs(fitted))) or 1.0
        self.low, self.high = np.quantile(self._scale(fitted), [0.02, 0.98])
        self.coef: FloatArray = np.zeros(1)
        self.growth = 0.0
        sizes = sizes / self._assumed(fitted)
        most = min(len(sizes) // _ROWS_PER_DEGREE, 3)
        if not (most and sizes.any() and self.high > self.low):
            return
        place = self._place(self._scale(fitted))
        sizes = np.maximum(sizes / sizes.mean(), 1e-3)
        bases = [np.vander(place, degree + 1) for degree in range(most + 1)]
        fits = [_log_linear(basis, sizes, weights) for basis in bases]
        ratios = [sizes * np.exp(-basis @ coef) for basis, coef in zip(bases, fits, strict=True)]
        deviances = np.array([2 * weights @ (ratio - np.log(ratio)) for ratio in ratios])
        dispersion = np.mean((weights * (ratios[-1] - 1)) ** 2)
        self.coef = fits[np.argmin(deviances + 3 * dispersion * np.arange(most + 1))]
        if self.degree and positive:
            self.growth = np.clip(2 * fits[1][0] / (self.high - self.low), 0, 1 - power)

    @property
    def degree(self) -> int:
        return len(self.coef) - 1

    def __call__(self, mean: FloatArray) -> FloatArray:
        scaled = self._scale(mean)
        beyond = self.growth * np.maximum(scaled - self.high, 0)
        return self._assumed(mean) * np.exp(np.polyval(self.coef, self._place(scaled)) + beyond)

    def _assumed(self, mean: FloatArray) -> FloatArray:
        return np.maximum(mean / self.unit, 1e-8) ** self.power

    def _scale(self, mean: FloatArray) -> FloatArray:
        """A positive target's spread tends to follow a power of its mean."""
        return np.log(np.maximum(mean / self.unit, 0) + 0.1) if self.positive else mean

    def _place(self, scaled: FloatArray) -> FloatArray:
        return np.interp(scaled, [self.low, self.high], [-1, 1])


def _log_linear(basis: FloatArray, sizes: FloatArray, weights: FloatArray) -> FloatArray:
    """Gamma regression with a log link, by a fixed number of damped scoring steps."""
    roots = np.sqrt(weights)
    project = np.linalg.pinv(basis * roots[:, None], 1e-6) * roots
    coef = project @ np.log(sizes)
    for _ in range(25):
        step = project @ (sizes * np.exp(-basis @ coef) - 1)
        coef += step / max(2 * np.abs(basis @ step).max(), 1)
    return coef


def _root_mean_square(values: FloatArray, weights: FloatArray) -> float:
    return float(np.sqrt(np.mean(weights * values**2)))
