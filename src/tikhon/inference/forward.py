"""Checking forwards a model that leans on a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tikhon.contracts import Family, ForwardCheck, HeldOut, Model, Selected
from tikhon.contracts.model import WILD_LINK
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.forecasting.backtest import Backtest, Trials, backtest
from tikhon.forecasting.model import FARTHEST
from tikhon.forecasting.timeline import Timeline
from tikhon.inference.calibration import Backtested, Deferred
from tikhon.inference.forecast import Forecast, first_output
from tikhon.inference.permutation import shuffle_effects
from tikhon.inference.quantiles import design_effect
from tikhon.inference.widening import Misses, Widening, learn_widening, worth
from tikhon.plain import FloatArray, IntArray, is_sparse

# A date matters if it moves the link, or the errors' mean, by this share of a row's error.
_LEANING = 0.1
# Chance makes so many stretches' means vary by this factor more than they should once in 1,000.
_STRETCHES, _CLEARLY = 16, 2.4
# A jump lies within so many last periods, and is this many times the median miss.
_FRESH_PERIODS, _JUMP = 5, 6
_PROBED_ROWS, _ERROR_ROWS = 200, 5000


class Forward(NamedTuple):
    """``open_ended`` are the columns in which a later value is nothing unusual. What was
    ``tested`` is ``worth`` so many independent errors."""

    forecast: Forecast | None = None
    check: ForwardCheck | None = None
    open_ended: tuple[int, ...] = ()
    tested: Backtest | None = None
    worth: float = np.inf


def check_forwards(
    family: Family, drawn: Drawn, selected: Selected, given: FloatArray | None
) -> Forward:
    """``given`` are the rows' weights as the user gave them."""
    sample, dates = drawn.sample, drawn.sample.layout.dates
    # A forecast's errors are row by row. A fit that is given a time has been validated forwards.
    if sample.loss.censored:
        return Forward()
    if not is_dated(sample):
        return Forward()
    step = len(selected.held_out.rows) // _ERROR_ROWS + 1
    rows, links = selected.held_out.rows[::step], selected.held_out.predictions[::step]
    tame = np.abs(first_output(links)) < WILD_LINK
    errors, information = _pearson(sample, rows[tame], links[tame])
    noise, clock = float(np.sum(errors[:, 0] ** 2) / max(len(errors), 1)), sample.clock
    if clock is None:
        probes = sample.x[np.random.default_rng(0).permutation(len(sample))[:_PROBED_ROWS]]
        effects = shuffle_effects(selected.model, probes, sample.layout, np.array(dates))
        wandering = [_wandering(errors[:, 0], sample.x[rows[tame], j]) for j in dates]
        effects = np.fmax(effects * np.sqrt(information / (noise or 1e-300)), wandering)
        if not (
            matter := [j for j, effect in zip(dates, effects, strict=True) if effect > _LEANING]
        ):
            return Forward(open_ended=dates)
        # A birth or a due date is the time of the row plus a lag, and so is spread more widely.
        clock = min(matter, key=lambda j: np.ptp(np.quantile(sample.x[:, j], [0.1, 0.9])) or np.inf)
    if (line := Timeline.of(sample, clock)) is None:
        return Forward(open_ended=tuple(j for j in dates if j != clock))
    # A trend for each value of a monotone column could put those values out of order.
    line = replace(line, series=[j for j in line.series if j not in selected.model.monotone()])
    tested = backtest(line, family, selected)
    forecast, independent = _forecast(tested, noise, given)
    if drawn.ends is not None and line.periods.numbers(drawn.ends[1:, clock]) <= line.horizon:
        # Rows that were not drawn may be a little later. One that is far later is a placeholder.
        forecast = replace(forecast, end=float(drawn.ends[1, clock]))
    check = _check(tested, selected.model, forecast.widening)
    return Forward(forecast, check, tuple(sorted({*dates, clock})), tested, independent)


def is_dated(sample: Sample) -> bool:
    return not is_sparse(sample.x) and bool(sample.layout.dates or sample.clock is not None)


def _wandering(errors: FloatArray, times: FloatArray) -> float:
    """How far the errors' mean moves between stretches of time, as a share of their size."""
    blocks = np.searchsorted(np.sort(times), times) * _STRETCHES // max(len(times), 1)
    ratio = design_effect(errors, blocks) if len(errors) > 2 * _STRETCHES else 1
    return float(np.sqrt((ratio - 1) * _STRETCHES / len(errors))) if ratio > _CLEARLY else 0.0


def _pearson(sample: Sample, rows: IntArray, links: FloatArray) -> tuple[FloatArray, float]:
    """Residuals over the loss's own standard deviation, and the usual information about a link."""
    if not (sample.loss.smooth and len(rows)):
        return np.ones((len(rows), 1)), 1.0
    gradient, information = sample.scores(rows, links)
    return (gradient / np.sqrt(information)).reshape(len(rows), -1), float(information.mean())


def _forecast(tested: Backtest, noise: float, given: FloatArray | None) -> tuple[Forecast, float]:
    """With the number of independent errors that it rests on."""
    line, (rows, origins, links) = tested.line, tested.trials
    sample, periods, loss = line.sample, line.periods, line.sample.loss
    bounds = _bounds(sample) if tested.as_fitted else np.array([-np.inf, np.inf])
    # A forecast that runs away is marked as outside. How far it ran says nothing of the others.
    links = np.clip(links, *bounds)
    errors = _pearson(sample, rows, links)[0]
    # Many targets share one law, in the units of the first.
    usual = np.abs(errors).mean(axis=0) + 1e-300
    errors = np.copysign(np.mean(np.abs(errors) / usual, axis=1) * usual[0], errors[:, 0])
    means = first_output(loss.mean(links if sample.offset is None else links + sample.offset[rows]))
    ages = (periods.end - sample.x[rows, line.clock]) / periods.width
    leads, lengths = np.maximum(-origins - ages, 0), 1 + origins / (1 - line.seen[0])
    misses = Misses(errors, means, ages / line.horizon, leads / line.horizon, lengths)
    positive = not loss.classes and sample.y.ndim == 1 and sample.y.min() >= 0
    most_power = (1 - loss.variance_power / 2) * positive
    widening, stretch = learn_widening(misses, line.horizon * periods.width, most_power)
    calibration, independent = None, np.inf
    if not loss.classes:
        blocks = line.stretches(rows)
        drifts = widening.drift_worth(line.horizon * periods.width, len(np.unique(blocks)))
        independent = min(worth(errors / stretch, blocks), drifts)
        forecasts = Backtested(line.clock, stretch, blocks, independent)
        given = None if given is None else given[line.rows]
        calibration = Deferred(None, Drawn.whole(sample), HeldOut(rows, links), given, forecasts)
    noise = min(noise, float(widening.errors[0] ** 2))
    jump = _jump(line, tested.trials, errors / stretch, stretch / widening.errors[0])
    forecast = Forecast(
        line.clock,
        periods.end,
        tested.model,
        replace(widening, jump=jump),
        noise,
        usual / usual[0],
        bounds,
        calibration,
    )
    return forecast, independent


def _jump(line: Timeline, trials: Trials, errors: FloatArray, units: FloatArray) -> float:
    """How far the last period's rows lay from their latest forecast, if that is out of the
    ordinary and they have only just moved. ``errors`` times ``units`` is in the jump's units."""
    periods = line.numbers[trials.rows]
    cells, which = np.unique([trials.origins, periods], axis=1, return_inverse=True)
    means = np.bincount(which, errors) / np.bincount(which)
    latest = cells[0] == cells[0].max()
    fresh = cells[1] >= line.seen[-_FRESH_PERIODS]
    limit = _JUMP * np.median(np.abs(means[~fresh])) if not fresh.all() else np.inf
    last, before = np.abs(means[latest][-1]), np.abs(means[latest & ~fresh][-1:])
    if not last > limit or (before > limit).any():
        return 0.0
    return float(last * units[which == len(means) - 1].mean())


def _bounds(sample: Sample) -> FloatArray:
    """The links that the steepest trend could reach, if the targets tell that."""
    if not sample.loss.quadratic or sample.offset is not None:
        return np.array([-np.inf, np.inf])
    y = sample.y.reshape(len(sample), -1)
    reach = FARTHEST * np.ptp(y, axis=0)
    return np.array([y.min(axis=0) - reach, y.max(axis=0) + reach])


def _check(tested: Backtest, model: Model, widening: Widening) -> ForwardCheck:
    line, sample = tested.line, tested.line.sample
    near = line.within_horizon(tested.trials.rows, tested.trials.origins)
    rows, origins, links = Trials._make(one[near] for one in tested.trials)
    risk = sample.total_loss(rows, links[:, None])[0] / sample.weights[rows].sum()
    risk *= growth_since(line, widening, rows, 2)
    return ForwardCheck(
        line.clock,
        line.horizon * line.periods.width,
        risk if risk.ndim else float(risk),
        tested.shares,
        _departures(line, rows, origins, links, model),
    )


def growth_since(line: Timeline, widening: Widening, rows: IntArray, power: int) -> float:
    """What restates this power of these rows' errors at the level of the latest rows."""
    if not widening.level_power:
        return 1.0
    sizes = widening.by_level(line.sample.y) ** power
    return float(sizes[line.numbers > -line.horizon].mean() / sizes[rows].mean())


def _departures(
    line: Timeline, rows: IntArray, origins: IntArray, links: FloatArray, model: Model
) -> FloatArray:
    """From origins a horizon apart: each origin, each time, and the forecast less the fit then."""
    sample, starts = line.sample, [int(origins.min())]
    for origin in np.unique(origins).tolist():
        if origin >= starts[-1] + 0.9 * line.horizon:
            starts.append(origin)
    shown = np.isin(origins, starts)
    x, mean = sample.x[rows[shown]], sample.loss.mean
    gaps = first_output(mean(links[shown]) - mean(model.predict(x)))
    ends = line.periods.end + origins[shown] * line.periods.width
    places, which = np.unique([ends, x[:, line.clock]], axis=1, return_inverse=True)
    return np.vstack([places, np.bincount(which, gaps) / np.bincount(which)])
