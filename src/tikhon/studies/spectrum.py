"""A function's complexity as seen in its Fourier transform."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tikhon.plain import FloatArray

_POINTS_PER_AXIS = {1: 2048, 2: 256, 3: 48, 4: 16, 5: 8}


@dataclass(frozen=True, eq=False)
class Frequencies:
    """The spectrum of a function on a box, which is taken as the unit cube.

    Attributes
    ----------
    beyond : ndarray
        The share of the variance at frequencies above 0, 1, 2, ... cycles across the box.
    bandwidth : int
        The cycles that hold 99% of the variance.
    barron_norm : float
        The transform's first moment, the sum of ``|w| * |F(w)|``. A network of m units can reach
        an error of that size over ``sqrt(m)``. It is an upper bound, as the norm is the least
        over all ways to continue the function, and infinite if it keeps growing with the grid.
    """

    beyond: FloatArray
    bandwidth: int
    barron_norm: float


def frequencies(function: Callable[[FloatArray], FloatArray], dimension: int) -> Frequencies | None:
    """Those of a function on the unit cube; None where a grid would be too large."""
    if dimension not in _POINTS_PER_AXIS:
        return None
    points = _POINTS_PER_AXIS[dimension]
    axes = np.meshgrid(*[np.linspace(0, 1, points + 1)] * dimension, indexing="ij")
    values = function(np.stack(axes, axis=-1).reshape(-1, dimension)).reshape(axes[0].shape)
    if not np.ptp(values):
        return Frequencies(np.zeros(1), 0, 0.0)
    values = values - values.mean()
    # A jump or kink at the box's faces is no part of the function: take whichever hides it best.
    periodic = values[(slice(-1),) * dimension]
    spectra = [_spectrum(continued, points) for continued in (periodic, _faded(values))]
    cycles, sizes = min(spectra, key=lambda spectrum: float(spectrum[0] @ spectrum[1]))
    energy = np.bincount(np.ceil(cycles - 1e-9).astype(np.intp), sizes**2)
    beyond = np.cumsum(energy[:0:-1])[::-1] / energy[1:].sum()
    # A convergent sum gains much less from the finest octave than from the one before it.
    moments = 2 * np.pi * cycles * sizes
    octaves = ((cycles > points / k) & (cycles <= 2 * points / k) for k in (8, 16))
    finest, before = (moments[octave].sum() for octave in octaves)
    diverges = points >= 256 and finest > 0.9 * before and finest > 0.01 * moments.sum()
    norm = np.inf if diverges else float(moments.sum())
    return Frequencies(beyond[: points // 2], int(np.sum(beyond > 0.01)), norm)


def _faded(values: FloatArray) -> FloatArray:
    """The function continued past each face with its slope unbroken, and faded out there."""
    margin = (len(values) - 1) // 2
    padded = np.pad(values, (margin, margin - 1), mode="reflect", reflect_type="odd")
    outside = np.maximum(np.abs(np.arange(len(padded)) / margin - 2) - 1, 0)
    for axis in range(values.ndim):
        np.moveaxis(padded, axis, -1)[...] *= np.cos(np.pi / 2 * outside) ** 2
    return padded


def _spectrum(values: FloatArray, points: int) -> tuple[FloatArray, FloatArray]:
    """Each Fourier coefficient's cycles across the unit cube, and its size."""
    squares = np.ix_(*[np.fft.fftfreq(len(values), 1 / points) ** 2] * values.ndim)
    cycles = np.sqrt(sum(squares, np.zeros(1)))
    return cycles.ravel(), np.abs(np.fft.fftn(values, norm="forward")).ravel()
