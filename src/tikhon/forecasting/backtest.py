"""Forecasting the later half of the rows from a moving origin, and blending what did well.

References
----------
Tashman (2000), Out-of-sample tests of forecasting accuracy, Int. J. Forecasting 16.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tikhon.contracts import Family, Selected
from tikhon.forecasting.contenders import Contender, as_fitted, tracked
from tikhon.forecasting.model import Forecaster
from tikhon.forecasting.stacking import deviance_residuals, shares_of
from tikhon.forecasting.timeline import Timeline
from tikhon.plain import FloatArray, IntArray

# Refits, and the origins that share each. A filter moves its origin at no cost.
_TRACKED, _UNTRACKED = (4, 6), (8, 1)
# From each origin so many rows are forecast within the horizon, and a third as many beyond it.
_ROWS_PER_ORIGIN = 300
_MOST_ROWS = 30_000


class Trials(NamedTuple):
    """Rows that were forecast, each perhaps several times, and the origin of each forecast."""

    rows: IntArray
    origins: IntArray
    links: FloatArray


class Backtest(NamedTuple):
    """``model`` is None if the fit itself is the forecast. ``shares`` are by baseline and trend.

    The ``trials`` number the rows of ``line``, which may have been thinned.
    """

    model: Forecaster | None
    line: Timeline
    trials: Trials
    shares: dict[tuple[str, str], float]


def backtest(whole: Timeline, family: Family, selected: Selected) -> Backtest:
    if (absorbed := whole.sample.absorbing_offset()) is not whole.sample:
        tested = backtest(replace(whole, sample=absorbed), family, selected)
        return tested._replace(line=whole.thinned(_MOST_ROWS))
    line, floor = whole.thinned(_MOST_ROWS), -np.inf
    if contenders := tracked(line, family):
        floor = 0.0 if line.sample.loss.quadratic and whole.sample.y.min() >= 0 else floor
        trials = _trials(line, contenders, line.origins(*_TRACKED))
    else:
        refit = partial(family.refit, choice=selected.choice)
        contenders = as_fitted(line, selected.model, refit)
        trials = _trials(line, contenders, line.origins(*_UNTRACKED))
    shares, links = _blended(line, trials._replace(links=np.maximum(trials.links, floor)))
    trials = trials._replace(links=links)
    names = [(one.name, trend) for one in contenders for trend in one.trends]
    named = {name: share for name, share in zip(names, shares.tolist(), strict=True) if share}
    if contenders[0].tracker is None:
        if shares[0] == 1:
            return Backtest(None, line, trials, named)
        contenders = as_fitted(whole, selected.model, refit)
    elif line is not whole:
        contenders = tracked(whole, family)
    by_name = {one.name: [named.get((one.name, t), 0.0) for t in one.trends] for one in contenders}
    outlooks = (one.final(np.array(own)) for one in contenders if any(own := by_name[one.name]))
    model = Forecaster(whole.clock, whole.periods, whole.farthest, tuple(outlooks), floor)
    return Backtest(model, line, trials, named)


def _trials(line: Timeline, contenders: list[Contender], runs: list[IntArray]) -> Trials:
    """With a link for each contender's each trend, along a second axis."""
    rng, rows, origins, links = np.random.default_rng(line.sample.seed), [], [], []
    for run in runs:
        tests = [_tests(line, origin, rng) for origin in run.tolist()]
        links.append(np.concatenate([one.forecasts(run, tests) for one in contenders]))
        rows += tests
        origins.append(np.repeat(run, [len(test) for test in tests]))
    each = np.concatenate(links, axis=1).swapaxes(0, 1)
    return Trials(np.concatenate(rows), np.concatenate(origins), each)


def _tests(line: Timeline, origin: int, rng: np.random.Generator) -> IntArray:
    later = np.flatnonzero(line.numbers > origin)
    near = line.within_horizon(later, np.array(origin))
    wanted = (later[near], _ROWS_PER_ORIGIN), (later[~near], _ROWS_PER_ORIGIN // 3)
    return np.concatenate([rng.permutation(rows)[:most] for rows, most in wanted])


def _blended(line: Timeline, trials: Trials) -> tuple[FloatArray, FloatArray]:
    """The shares, and each trial's blend under shares that its stretch of time took no part in."""
    near = line.within_horizon(trials.rows, trials.origins)
    residuals = deviance_residuals(line.sample, trials.rows, trials.links)
    stretches, links = line.stretches(trials.rows), np.empty_like(trials.links[:, 0])
    for stretch in np.unique(stretches):
        own = stretches == stretch
        shares = shares_of(residuals[:, near & ~own])
        links[own] = np.einsum("k,ik...->i...", shares, trials.links[own])
    return shares_of(residuals[:, near]), links
