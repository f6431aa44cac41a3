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
from tikhon.forecasting.contenders import AsFitted, Contender, log_shift, tracked
from tikhon.forecasting.model import Forecaster
from tikhon.forecasting.stacking import deviance_residuals, shares_of
from tikhon.forecasting.timeline import Timeline
from tikhon.plain import FloatArray, IntArray

# Refits, and the origins that share each. A filter moves its origin at no cost, and a family
# without a path makes its whole selection again.
_MOVING, _REFITTED, _SELECTED = (4, 6), (8, 1), (3, 1)
# From each origin so many rows are forecast within the horizon, and a third as many beyond it.
_ROWS_PER_ORIGIN = 300
_MOST_ROWS = 30_000


class Trials(NamedTuple):
    """Rows that were forecast, each perhaps several times, and the origin of each forecast."""

    rows: IntArray
    origins: IntArray
    links: FloatArray


class Backtest(NamedTuple):
    """``model`` is None if the fit itself is the forecast. ``shares`` are by name.

    With ``as_fitted``, no filter holds the trend. The ``trials`` number the rows of ``line``,
    which may have been thinned.
    """

    model: Forecaster | None
    line: Timeline
    trials: Trials
    shares: dict[str, float]
    as_fitted: bool


def backtest(whole: Timeline, family: Family, selected: Selected) -> Backtest:
    if (absorbed := whole.sample.absorbing_offset()) is not whole.sample:
        tested = backtest(replace(whole, sample=absorbed), family, selected)
        return tested._replace(line=whole.thinned(_MOST_ROWS))
    line, shift = whole.thinned(_MOST_ROWS), log_shift(whole.sample)
    if has_trend := bool(contenders := tracked(line, family, shift)):
        runs = line.origins(*(_MOVING if line.sample.loss.quadratic else _REFITTED))
    else:
        contenders = [AsFitted(line, selected.model, partial(family.refit, choice=selected.choice))]
        runs = line.origins(*(_REFITTED if family.has_path else _SELECTED))
    floor = 0.0 if has_trend and shift is not None else -np.inf
    trials = _trials(line, contenders, runs)
    shares, links = _blended(line, trials._replace(links=np.maximum(trials.links, floor)))
    trials, names = trials._replace(links=links), [name for one in contenders for name in one.names]
    named = {name: share for name, share in zip(names, shares.tolist(), strict=True) if share}
    if not has_trend and shares[0] == 1:
        return Backtest(None, line, trials, named, True)
    if has_trend and line is not whole:
        contenders = tracked(whole, family, shift)
    parts = np.split(shares, np.cumsum([len(one.names) for one in contenders])[:-1])
    outlooks = (one.final(own) for one, own in zip(contenders, parts, strict=True) if own.any())
    model = Forecaster(whole.clock, whole.periods, whole.farthest, tuple(outlooks), floor)
    assert np.isclose(sum(outlook.shares.sum() for outlook in model.outlooks), 1)
    return Backtest(model, line, trials, named, not has_trend)


def _trials(line: Timeline, contenders: list[Contender], runs: list[IntArray]) -> Trials:
    """With a link for each contender's each name, along a second axis."""
    rng, rows, origins, links = np.random.default_rng(line.sample.seed), [], [], []
    for run in runs:
        tests = [_tests(line, origin, rng) for origin in run.tolist()]
        links.append(np.concatenate([one.forecasts(run, tests) for one in contenders]))
        rows += tests
        origins.append(np.repeat(run, [len(test) for test in tests]))
    each = np.concatenate(links, axis=1).swapaxes(0, 1)
    return Trials(np.concatenate(rows), np.concatenate(origins), each)


def _tests(line: Timeline, origin: int, rng: np.random.Generator) -> IntArray:
    # A series that had not yet begun says nothing of how well a known one is forecast.
    after, known = line.numbers > origin, line.first_periods <= origin
    later = np.flatnonzero(after & known if (after & known).any() else after)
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
        shares = shares_of(residuals[:, near & ~own if (near & ~own).any() else near])
        links[own] = np.einsum("k,ik...->i...", shares, trials.links[own])
    return shares_of(residuals[:, near]), links
