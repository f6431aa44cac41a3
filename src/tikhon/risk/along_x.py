"""Whether the noise about a curve in one column is correlated along that column.

A rough curve can pass for correlated noise, and to smooth it away would be the worse mistake. So
the correlation must show twice: in the spectrum, and in most stretches of x.

References
----------
Gasser, Sroka and Jennen-Steinmetz (1986), Residual variance and residual pattern in nonlinear
regression, Biometrika 73: the pseudo-residuals.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tikhon.data.sample import Sample
from tikhon.numerics.ties import Ties, merge_ties
from tikhon.plain import FloatArray
from tikhon.risk.whittle import LEAST_VALUES, NoiseSpectrum, noise_spectrum, without_waves

# Of a large table, so many rows in the middle of x are looked at first, which spares a sort.
_GLANCE_ROWS = 2000
# Pseudo-residuals are taken at these lags, and compared within stretches of so many points.
_LAGS, _STRETCH = (1, 2, 4), 8
# The log of their squares' rise over those lags is 0.2 at a correlation of 0.13, and errs by about
# this much over the root of the number of points.
_LEAST_RISE, _ERROR = 0.2, 1.5
# The usual stretch has at least these shares of the variance and the rise that the spectrum says.
_USUAL_VARIANCE, _USUAL_RISE = 0.45, 0.6
# AR(1) rises by about 1.5 times its correlation. Far less is a curve that is rough in places.
_RISE_PER_CORRELATION = 0.6
# Doubling the lag at most doubles an AR(1)'s squared pseudo-residuals, and a curve's grow 16-fold.
_MOST_GROWTH = 3.3
_MEDIAN_SQUARE = 0.455  # Of a standard normal variable.
# Rows of one time share their noise if their mean varies this many times too much.
_SHARED = 1.5


class _Proof(NamedTuple):
    """What it takes: distinct points, the spectrum's log Bayes factor, and errors of the rise."""

    points: int
    evidence: float
    errors: float


_WITH_TIME, _WITHOUT_TIME = _Proof(LEAST_VALUES, -0.5, 1), _Proof(75, 1.0, 2)


@dataclass(frozen=True, eq=False)
class NoiseAlongX:
    """The ``spectrum`` of the noise in the means of y at the distinct values of x, each of which
    has about this ``weight``."""

    spectrum: NoiseSpectrum
    weight: float

    def covariance_penalty(self, dof: FloatArray) -> FloatArray:
        """``trace(S @ covariance)``, for a smoother that passes the ``dof`` slowest cosines."""
        totals = np.cumsum(self.spectrum.density[: int(np.nanmax(dof)) + 1])
        return self.weight * np.interp(dof, np.arange(len(totals) + 1), np.append(0, totals))

    def whitened(self, sample: Sample) -> Sample:
        """The sample with a curve as rough as its own, and noise that is white at the level that a
        smoother meets (Cochrane and Orcutt's transform). Widths can be learned from it."""
        if sample.layout.flags:
            y, known = sample.y.copy(), np.flatnonzero(sample.x[:, 1] == 0)
            y[known] = self._whitened(sample.take(known))
            return replace(sample, y=y)
        return replace(sample, y=self._whitened(sample))

    def _whitened(self, sample: Sample) -> FloatArray:
        density, ties = self.spectrum.density, _ties(sample)
        memory = density[0] / density.mean()
        rho = (memory - 1) / (memory + 1)
        steps = np.diff(ties.means, prepend=ties.means[0])
        return sample.y + (rho / (1 - rho) * steps)[ties.owners]


def is_one_curve(sample: Sample) -> bool:
    """Whether the rows are independent observations of one numeric column, but for their order."""
    layout = sample.layout
    one_column = not layout.categories and layout.width == 1 + (layout.flags == {1: 0})
    single = sample.y.ndim == 1 and sample.blocks is None and not sample.loss.classes
    single = single and not sample.loss.censored
    return one_column and single and (sample.time is None or sample.clock is not None)


def may_be_serial(sample: Sample) -> bool:
    """Whether there is a time, and the rows are not just a rough curve in it."""
    return sample.time is not None and not (is_one_curve(sample) and not noise_along_x(sample))


def noise_along_x(sample: Sample) -> NoiseAlongX | None:
    """None if the noise may be taken as independent."""
    if sample.layout.flags:
        sample = sample.take(np.flatnonzero(sample.x[:, 1] == 0))
    proof = _WITHOUT_TIME if sample.time is None else _WITH_TIME
    if len(sample) < proof.points:
        return None
    if sample.time is None and len(sample) > 4 * _GLANCE_ROWS:
        middle = _ties(_middle(sample))
        if len(middle.points) >= _GLANCE_ROWS / 8 and not _rises(
            middle.points, middle.means, proof
        ):
            return None
    ties = _ties(sample)
    x, y, spectrum = ties.points, ties.means, None
    if len(x) < proof.points or not 1e-100 < np.ptp(y) < 1e100:
        return None
    if _rises(x, y, proof):
        y = without_waves(y, x)
        spectrum = _shown_spectrum(x, y, proof)
    if not spectrum and (sample.time is None or len(x) == len(sample)):
        return None
    squares = _pseudo_residuals(x, y, 1) ** 2
    weight = float(np.average(ties.weights[1:-1], weights=squares + 1e-300))
    if not spectrum:
        usual = np.median(squares) / _MEDIAN_SQUARE
        if weight * usual * (len(sample) - len(x)) <= _SHARED * ties.within:
            return None
        spectrum = NoiseSpectrum(np.full(len(x), usual), len(x) / 3, 0.0)
    return NoiseAlongX(spectrum, weight)


def _ties(sample: Sample) -> Ties:
    y = sample.loss.stabilized(sample.y, sample.offset)
    return merge_ties(sample.x[:, 0], y.reshape(len(sample)), sample.weights)


def _middle(sample: Sample) -> Sample:
    x, half = sample.x[:, 0], _GLANCE_ROWS / len(sample) / 2
    low, high = np.quantile(x[:: len(x) // (10 * _GLANCE_ROWS) + 1], [0.5 - half, 0.5 + half])
    return sample.take(np.flatnonzero((low <= x) & (x <= high)))


def _pseudo_residuals(x: FloatArray, y: FloatArray, lag: int) -> FloatArray:
    """Each point less the line through those ``lag`` places before and after it, scaled to have
    the variance of white noise."""
    before, own, after = slice(-2 * lag), slice(lag, -lag), slice(2 * lag, None)
    share = (x[own] - x[before]) / (x[after] - x[before])
    errors = y[own] - y[before] - share * (y[after] - y[before])
    return errors / np.sqrt(2 - 2 * share * (1 - share))


def _rise(x: FloatArray, y: FloatArray, near: int, far: int) -> float:
    """The log of how much the squared pseudo-residuals grow with the lag, in the median stretch."""
    count = (len(x) - 2 * far) // _STRETCH
    sums = np.empty((2, count))
    for out, lag in zip(sums, (near, far), strict=True):
        errors = _pseudo_residuals(x, y, lag)[far - lag :][: count * _STRETCH].reshape(count, -1)
        np.einsum("ij,ij->i", errors, errors, out=out)
    logs = np.log(sums + 1e-300)
    return float(np.sort(logs[1] - logs[0])[count // 2])


def _rises(x: FloatArray, y: FloatArray, proof: _Proof) -> bool:
    """Whether close points are more alike than white noise would leave them."""
    least = max(proof.errors * _ERROR / len(x) ** 0.5, _LEAST_RISE)
    return _rise(x, y, _LAGS[0], _LAGS[-1]) > least


def _shown_spectrum(x: FloatArray, y: FloatArray, proof: _Proof) -> NoiseSpectrum | None:
    """The noise's, if it is that of most stretches: not of a few steps, peaks or wide gaps."""
    if not _rises(x, y, proof) or _rise(x, y, *_LAGS[1:]) > np.log(_MOST_GROWTH):
        return None
    spectrum, error = noise_spectrum(y, signal=True), _ERROR / np.sqrt(len(x))
    correlations = np.array([[spectrum.autocorrelation(k * lag) for lag in _LAGS] for k in (1, 2)])
    expected = spectrum.density.mean() * (1 - np.array([4, -1]) @ correlations / 3)
    usual = [np.median(_pseudo_residuals(x, y, lag) ** 2) / _MEDIAN_SQUARE for lag in _LAGS]
    rises = [_rise(x, y, _LAGS[0], lag) for lag in _LAGS[1:]]
    as_large = np.all(usual > _USUAL_VARIANCE * np.exp(-error) * expected)
    as_steep = np.all(rises > _USUAL_RISE * np.log(expected[1:] / expected[0]) - error)
    as_close = rises[-1] > _RISE_PER_CORRELATION * correlations[0, 0]
    shown = spectrum.evidence > proof.evidence and as_large and as_steep and as_close
    return spectrum if shown else None
