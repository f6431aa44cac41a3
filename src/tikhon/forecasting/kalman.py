"""A Kalman filter for a level, its slope, a passing deviation and a drifting season.

The season's covariances with the other states are left out, which makes a step's cost constant.

References
----------
Harvey (1989), Forecasting, Structural Time Series Models and the Kalman Filter, chapters 2 and 3.
Gelper, Fried and Croux (2010), Robust forecasting with exponential and Holt-Winters smoothing,
J. Forecasting 29.
Gardner and McKenzie (1985), Forecasting trends in time series, Management Science 31.
"""

import numpy as np

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray, IntArray

# The variance of a state that nothing is known of. An ordinary cell's noise has variance 1.
DIFFUSE = 1e9
# A squared surprise is wild at this multiple of the usual one, which is a mean of so many cells.
_WILD, _SETTLING, _MEMORY = 12.0, 16, 50


@jit
def run_filter(
    starts: IntArray,
    periods: IntArray,
    values: FloatArray,
    weights: FloatArray,
    dynamics: FloatArray,
    until: int,
    leads: IntArray,
    carried: FloatArray,
    states: FloatArray,
) -> FloatArray:
    """Filter each series' cells, from ``starts``, up to the period ``until``.

    A row of ``states`` gets the last period seen, the level, slope and deviation then, and the
    seasons. The result is the squared error of forecasts at each of ``leads`` cells ahead.
    ``carried`` has what a slope and a deviation of 1 add after each number of periods.
    """
    level_noise, slope_noise, first_slope, passing, persistence = dynamics[:5]
    season_noise, first_season, damping = dynamics[5:]
    slots, errors = states.shape[1] - 4, np.zeros(len(leads))
    variances = np.empty(slots)
    for series in range(len(states)):
        first, stop, seasons = starts[series], starts[series + 1], states[series, 4:]
        seasons[:], variances[:] = 0, first_season
        now, level, slope, deviation = periods[first], 0.0, 0.0, 0.0
        ll, ls, ld, ss, sd, dd = DIFFUSE, 0.0, 0.0, first_slope, 0.0, passing
        usual, was_wild = 0.0, False
        for i in range(first, stop):
            if periods[i] > until:
                break
            while now < periods[i]:
                now += 1
                slope, deviation = damping * slope, persistence * deviation
                level += slope
                ss, sd = damping**2 * ss + slope_noise, damping * persistence * sd
                ll, ls = ll + 2 * damping * ls + ss + level_noise, damping * ls + ss
                ld, dd = persistence * ld + sd, passing + persistence**2 * (dd - passing)
            slot = now % slots
            with_level, with_slope, with_deviation = ll + ld, ls + sd, ld + dd
            precision = 1 / (with_level + with_deviation + variances[slot] + 1 / weights[i])
            surprise = (values[i] - level - deviation - seasons[slot]) * precision
            # One wild cell moves the states little. A second in a row shows a real change.
            square, count = surprise**2 / precision, i - first
            wild = count > _SETTLING and square > _WILD * usual > 0 and not was_wild
            if wild:
                surprise, square = surprise * np.sqrt(_WILD * usual / square), _WILD * usual
            usual, was_wild = usual + (square - usual) / min(count + 1, _MEMORY), wild
            level, slope = level + with_level * surprise, slope + with_slope * surprise
            deviation += with_deviation * surprise
            seasons[slot] += variances[slot] * surprise
            variances[slot] += season_noise - variances[slot] ** 2 * precision
            ll, ls = ll - with_level**2 * precision, ls - with_level * with_slope * precision
            ss, sd = ss - with_slope**2 * precision, sd - with_slope * with_deviation * precision
            ld -= with_level * with_deviation * precision
            dd -= with_deviation**2 * precision
            for k, lead in enumerate(leads):
                # A forecast from the first few cells says more of the start than of the dynamics.
                if i >= first + 2 + (stop - first) // 8 and i + lead < stop:
                    then = periods[i + lead]
                    trend = level + slope * carried[then - now, 0]
                    rest = deviation * carried[then - now, 1] + seasons[then % slots]
                    errors[k] += weights[i + lead] * (values[i + lead] - trend - rest) ** 2
        states[series, 0], states[series, 1] = now, level
        states[series, 2], states[series, 3] = slope, deviation
    return errors
