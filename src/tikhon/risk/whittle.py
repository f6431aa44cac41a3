"""The spectrum of the noise in a series: the one estimate of serial correlation.

The cosine transform leaves stationary noise nearly independent, with a variance that depends on the
frequency. Noise is taken to be white, or autoregressive with perhaps a white part. A signal's
variance falls as a power of the frequency. Every pairing on a grid gets its likelihood, and the
estimate is their posterior mean, whose spread gives it degrees of freedom.

References
----------
Whittle (1953), Estimation and information in stationary time series, Arkiv för Matematik 2.
Opsomer, Wang and Yang (2001), Nonparametric regression with correlated errors, Stat. Science 16.
"""

from typing import NamedTuple

import numpy as np

from tikhon.plain import BoolArray, FloatArray, IntArray

LEAST_VALUES = 16
"""A shorter series says nothing of its correlation."""

# Neighbouring frequencies share a bin. None counts for more than so many, as no model on a grid
# is true to more digits.
_BIN_RATIO, _MOST_COUNT = 1.15, 300
# The grids' steps: in log((1 + rho) / (1 - rho)), and in the log of a signal's cutoff.
_MEMORY_STEP, _CUTOFF_STEP = 0.2, 0.3
# Beside AR(1), noise may have one of these white shares of its variance, or be filtered twice. Each
# of those can mimic a signal, and gets this much of AR(1)'s prior.
_WHITE_SHARES, _OTHER_PRIOR = (0.15, 0.35, 0.55, 0.75), 0.03
# Beside a signal, noise must forget its past so many times over, or it is signal itself.
_CYCLES = 8
# Signals: which derivative is white noise, the most that they rise to, and the prior. The first is
# a random walk or steps, and the last have a narrow band.
_SIGNALS = ((1, 1e100, 0.005), (2, 1e100, 0.25), (4, 1e4, 0.24), (6, 3e2, 0.24), (8, 15, 0.24))
_ROUGH_CUTOFF = np.pi / 3  # In radians a step: a cycle of six values.
# A wave stands out from so many frequencies around it, as noise does once in 2**bits series.
_AROUND, _PEAK_BITS = 21, 10
_MOST_WAVES, _LEAST_CYCLES, _PADDING = 8, 5, 4


class NoiseSpectrum(NamedTuple):
    """``density`` is the noise's variance along each cosine, and has ``residual_dof`` at the
    slowest. ``evidence`` is the log Bayes factor against white noise."""

    density: FloatArray
    residual_dof: float
    evidence: float

    def autocorrelation(self, lag: int = 1) -> float:
        waves = np.cos(np.arange(0.5, len(self.density)) * (lag * np.pi / len(self.density)))
        return float(np.average(waves, weights=self.density))


class _Signals(NamedTuple):
    """A row for each spectrum. A ``rough`` signal could not be told from correlated noise beside
    it, and is only weighed as a rival, with white noise."""

    spectra: FloatArray
    prior: FloatArray
    rough: BoolArray


_NO_SIGNAL = _Signals(np.zeros((1, 1)), np.ones(1), np.zeros(1, bool))


def cosines(series: FloatArray) -> FloatArray:
    """The orthonormal cosine transform, down the first axis."""
    from scipy.fft import dct

    return dct(series, norm="ortho", axis=0)


def noise_spectrum(series: FloatArray, absorbed: float = 1, signal: bool = False) -> NoiseSpectrum:
    """The slowest ``absorbed`` cosines are not used, as a fit has taken them. With ``signal``, the
    series may still hold a curve, which is not noise."""
    count, unit = len(series), float(np.abs(series).max())
    first = int(np.clip(round(absorbed), 1, count // 2))
    power = cosines(series / (unit or 1)) ** 2
    if count < LEAST_VALUES or not power[first:].mean() > 1e-28:
        return NoiseSpectrum(np.full(count, power[first:].mean() * unit**2), count - first, -np.inf)
    places, power, counts = _binned(power, np.arange(first, count))
    # The estimate is also wanted at the frequencies that were not used.
    shown = np.append(0, np.geomspace(1, count, int(5 * np.log(count))))
    noises, prior = _noises(count, np.append(places, shown), count / (_CYCLES if signal else 1))
    fitted, wanted = noises[:, : len(places)], np.log(noises[:, len(places) :])
    signals = _signals(count, places) if signal else _NO_SIGNAL

    models = fitted[:, None] + signals.spectra
    log_scales = np.log(np.reciprocal(models) @ (counts * power) / counts.sum())
    likelihood = -(counts.sum() * log_scales + np.log(models) @ counts) / 2
    log_posterior = likelihood + np.log(np.outer(prior, signals.prior))
    log_posterior[1:, signals.rough] = -np.inf
    white, correlated = (
        np.logaddexp.reduce(part, axis=None) for part in (log_posterior[:1], log_posterior[1:])
    )
    posterior = np.exp(log_posterior[1:] - correlated)
    log_density = posterior.sum(axis=1) @ wanted[1:] + np.sum(posterior * log_scales[1:])
    variance = np.sum(posterior * (wanted[1:, 1:2] + log_scales[1:] - log_density[1]) ** 2)
    density = np.exp(np.interp(np.arange(count), shown, log_density)) * unit**2
    # Student's t then has about the quantiles of a normal variable with this lognormal variance.
    residual_dof = 3 + 2 / (variance + 2 / counts.sum())
    return NoiseSpectrum(density, float(residual_dof), float(correlated - white))


def without_waves(series: FloatArray, positions: FloatArray) -> FloatArray:
    """The series less the sinusoids that stand out of its spectrum, such as seasons. ``positions``
    are in order. No power of the frequency describes a wave, so it would be taken for noise."""
    from scipy.fft import rfft
    from scipy.ndimage import maximum_filter1d, median_filter

    count = len(series)
    if count < 2 * _AROUND:
        return series
    t = (positions - positions[0]) / (positions[-1] - positions[0])
    slots, centred = np.rint(t * (count - 1)).astype(np.intp), t - t.mean()
    for _ in range(_MOST_WAVES):
        level = series - series.mean() - centred * np.sum(centred * series) / np.sum(centred**2)
        power = np.abs(rfft(np.bincount(slots, level), _PADDING * count)) ** 2
        usual = np.repeat(median_filter(power[::_PADDING], _AROUND, mode="mirror"), _PADDING)
        # Noise exceeds k times its median once in 2**k.
        stands_out = power > (np.log2(count) + _PEAK_BITS) * usual[: len(power)]
        # A side lobe has a higher one a cycle away.
        peaks = stands_out & (power == maximum_filter1d(power, 4 * _PADDING))
        peaks[: _LEAST_CYCLES * _PADDING] = False
        if not peaks.any():
            break
        angle = t * (2 * np.pi * np.argmax(power * peaks) / _PADDING * (count - 1) / count)
        # A drift in amplitude and phase takes up the error of the frequency.
        waves = np.vstack([centred**k * [np.cos(angle), np.sin(angle)] for k in range(3)])
        series = series - np.linalg.lstsq(waves @ waves.T, waves @ level)[0] @ waves
    return series


def _binned(power: FloatArray, used: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each bin's frequency, its mean power, and how many values that is worth."""
    bins = (np.log(used) / np.log(_BIN_RATIO)).astype(np.intp)
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    sizes = np.diff(starts, append=len(used))
    places, means = (np.add.reduceat(values, starts) / sizes for values in (used, power[used]))
    return places, means, 1 / (1 / sizes + 1 / _MOST_COUNT)


def _roughness(count: int, places: FloatArray) -> FloatArray:
    """What a first difference multiplies the variance by, at these frequencies."""
    return 4 * np.sin(places * (np.pi / 2 / count)) ** 2


def _noises(count: int, places: FloatArray, memory: float) -> tuple[FloatArray, FloatArray]:
    """A row for each spectrum of variance 1, white noise first, and their priors. That of
    AR(1)'s rho is Jeffreys', as far as a ``memory``: the long-run variance over the variance."""
    rho = np.tanh(np.arange(_MEMORY_STEP, np.log(memory), _MEMORY_STEP) / 2)[:, None]
    spectrum = (1 - rho**2) / ((1 - rho) ** 2 + rho * _roughness(count, places))
    others = [(1 - white) * spectrum + white for white in _WHITE_SHARES]
    others.append(spectrum**2 * (1 - rho**2) / (1 + rho**2))
    prior = np.concatenate([np.sqrt(1 - rho**2), *[_OTHER_PRIOR * (1 - rho**2)] * len(others)])
    return np.vstack([np.ones(len(places)), spectrum, *others]), np.append(1, prior / prior.sum())


def _signals(count: int, places: FloatArray) -> _Signals:
    """Each spectrum is about 1 at its cutoff."""
    cutoffs = np.exp(np.arange(-1, np.log(4 * count), _CUTOFF_STEP)) * (np.pi / count)
    ratios = cutoffs[:, None] ** 2 / _roughness(count, places)
    spectra = np.vstack([1 / (ratios**-order + 1 / most) for order, most, _ in _SIGNALS])
    rough = np.concatenate([(cutoffs > _ROUGH_CUTOFF) | (order == 1) for order, *_ in _SIGNALS])
    return _Signals(spectra, np.repeat([share for *_, share in _SIGNALS], len(cutoffs)), rough)
