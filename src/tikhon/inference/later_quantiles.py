"""Quantiles of rows that are later than all training rows.

A backtest has too few independent errors to learn a tail from. So it follows the mean, and the
quantiles keep their fitted distances from that, widened by how far a forecast of it can drift.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tikhon.contracts import Family, HeldOut, Model, Selected
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.forecasting.backtest import Backtest
from tikhon.inference.forward import Forward, check_forwards, growth_since, is_dated
from tikhon.inference.quantiles import ranked_ends, student
from tikhon.inference.widening import Widening
from tikhon.losses import Squared
from tikhon.losses.quantile import less_offset
from tikhon.plain import FloatArray, Matrix


@dataclass(frozen=True, eq=False)
class LaterQuantiles(Model):
    """``ahead`` forecasts the ``mean`` past ``end``. Without it, the fits go on as they are.

    The ``quantiles`` lie about the mean as ``noise`` of that variance does, once their gaps from
    it are multiplied by ``shrinkage`` and moved by ``shifts``. The backtest that taught the
    ``widening`` was ``worth`` so many independent errors.
    """

    quantiles: Model
    mean: Model
    ahead: Model | None
    clock: int
    end: float
    widening: Widening
    noise: float
    levels: FloatArray
    worth: float
    shrinkage: float = 1.0
    shifts: FloatArray | float = 0.0

    def predict(self, x: Matrix) -> FloatArray:
        means = (self.ahead or self.mean).predict(x)
        return self.about(means, x, x[:, self.clock] - self.end)

    def gaps(self, x: Matrix) -> FloatArray:
        """Each level's distance from the mean, restated at the target's usual size."""
        if self.ahead:
            x = x.copy()
            x[:, self.clock] = self.end
        means = self.mean.predict(x)[:, None]
        gaps = self.quantiles.predict(x).reshape(len(x), -1) - means
        return self.shrinkage * gaps / self.widening.by_level(means) + self.shifts

    def about(self, means: FloatArray, x: Matrix, leads: FloatArray) -> FloatArray:
        """From forecasts of the mean, made so far ahead, and the spread that these rows have."""
        widening, sizes = self.widening, self.widening.by_level(means)
        gaps = self.gaps(x) * sizes[:, None]
        errors = widening.errors[0] * widening.at(leads, means)
        whole = np.outer(errors, student(self.worth, self.levels)) ** 2
        drift = np.maximum(
            whole - self.noise * np.outer(sizes, student(np.inf, self.levels)) ** 2, 0
        )
        gaps += np.sign(self.levels - 0.5) * (np.sqrt(gaps**2 + drift) - np.abs(gaps))
        ends = np.sort(means[:, None] + gaps, axis=1)
        return ends if len(self.levels) > 1 else ends[:, 0]


def check_quantiles(
    family: Family,
    sample: Sample,
    model: Model,
    choose: Callable[[Sample], tuple[Sample, Selected]],
) -> Forward:
    """``check_forwards`` for a model of quantiles. ``choose`` fits the family's mean."""
    # A difference of two monotone fits need not be monotone.
    if model.monotone() or not is_dated(sample):
        return Forward()
    y, levels = less_offset(sample.y, sample.offset), np.array(sample.loss.levels)
    plain, selected = choose(replace(sample, y=y, offset=None, loss=Squared()))
    forward = check_forwards(family, Drawn.whole(plain), selected, None)
    if not (forward.forecast and forward.check and (tested := forward.tested)):
        return forward
    forecast = forward.forecast
    later = LaterQuantiles(
        model.without_variance(),
        selected.model.without_variance(),
        forecast.model,
        forecast.clock,
        forecast.end,
        forecast.widening,
        forecast.noise,
        levels,
        forward.worth,
    )
    if later.ahead:
        later = _about_filter(later, plain, selected.held_out)
    check = replace(forward.check, risk=_pinball_risk(later, tested, replace(sample, y=y)))
    forecast = replace(forecast, model=later, calibration=None)
    return forward._replace(forecast=forecast, check=check)


def _about_filter(later: LaterQuantiles, sample: Sample, held: HeldOut) -> LaterQuantiles:
    """A filter follows wandering that the fits took for noise, and each level's own trend is least
    sure at its end. So the gaps keep their shape, and take their mean from the later residuals."""
    times, levels = sample.x[held.rows, later.clock], later.levels
    rows, means = (one[times >= np.median(times)] for one in held)
    errors, weights = (
        (sample.y[rows] - means) / later.widening.by_level(means),
        sample.weights[rows],
    )
    shrinkage = min(later.noise / (np.average(errors**2, weights=weights) or np.inf), 1) ** 0.5
    worth = weights.sum() ** 2 / (weights @ weights)
    wanted = ranked_ends(errors, weights, worth, worth, np.minimum(levels, 1 - levels))
    usual = np.average(later.gaps(sample.x[rows]), axis=0, weights=weights)
    shifts = shrinkage * (np.where(levels < 0.5, *wanted) - usual)
    return replace(later, shrinkage=float(shrinkage), shifts=shifts)


def _pinball_risk(later: LaterQuantiles, tested: Backtest, sample: Sample) -> float:
    """Of the backtest's forecasts within the horizon."""
    line, (rows, origins, means) = tested.line, tested.trials
    near = line.within_horizon(rows, origins)
    x, weights = line.sample.x[rows[near]], line.sample.weights[rows[near]]
    leads = (line.numbers[rows] - origins)[near] * line.periods.width
    losses = sample.loss.risk(sample.y[line.rows[rows[near]]], later.about(means[near], x, leads))
    return float(np.average(losses, weights=weights)) * growth_since(
        line, later.widening, rows[near], 1
    )
