"""Kernels: functions of the distance between two rows, measured in widths."""

from collections.abc import Callable
from dataclasses import dataclass
from math import factorial, gamma, pi
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tikhon.errors import InputError, look_up
from tikhon.plain import FloatArray, Plain


@dataclass(frozen=True, eq=False)
class Kernel(Plain):
    """Subclass this and write ``profile``, a positive definite function of distance."""

    has_width: ClassVar[bool] = True
    """False for a kernel that has no scale of its own, and leaves planes unpenalized."""

    @property
    def power(self) -> int:
        """2 for Euclidean distance, 1 for city-block distance."""
        return 2

    def profile(self, distance: FloatArray) -> FloatArray:
        raise NotImplementedError

    def slope(self, distance: FloatArray, profile: FloatArray) -> FloatArray:
        """The derivative of ``profile``, given its values."""
        return (self.profile(distance + 1e-7) - profile) / 1e-7

    def in_dimensions(self, dimensions: int) -> "Kernel":
        """The kernel to use on so many columns."""
        return self


@dataclass(frozen=True)
class Gaussian(Kernel):
    """``exp(-r**2 / 2)``: the width is a standard deviation."""

    def profile(self, distance: FloatArray) -> FloatArray:
        exponent = np.square(distance)
        exponent *= -0.5
        return _exp(exponent)

    def slope(self, distance: FloatArray, profile: FloatArray) -> FloatArray:
        return -distance * profile


@dataclass(frozen=True)
class Laplace(Kernel):
    """``exp(-r)``. On city-block distance it favours effects that change along the columns."""

    city_block: bool = False

    @property
    def power(self) -> int:
        return 1 if self.city_block else 2

    def profile(self, distance: FloatArray) -> FloatArray:
        return _exp(-distance)

    def slope(self, distance: FloatArray, profile: FloatArray) -> FloatArray:
        return -profile


@dataclass(frozen=True)
class Matern(Kernel):
    """Matérn's kernel: Laplace at ``nu = 0.5``, and nearer the Gaussian as ``nu`` grows."""

    nu: float = 2.5

    def __post_init__(self) -> None:
        if not 0 < self.nu <= 20:
            raise InputError(f'Matern needs 0 < nu <= 20, not {self.nu}. Beyond, use "gaussian".')

    def profile(self, distance: FloatArray) -> FloatArray:
        scaled = distance * (2 * self.nu) ** 0.5
        if self.nu in (1.5, 2.5):
            # Or the polynomial would outgrow the exponential's floor.
            scaled = np.minimum(scaled, _farthest(scaled))
            return (1 + (scaled if self.nu == 1.5 else scaled + scaled**2 / 3)) * _exp(-scaled)
        from scipy.special import kv

        scaled = np.maximum(scaled, 1e-100 ** (1 / max(self.nu, 1)))
        return 2 ** (1 - self.nu) / gamma(self.nu) * scaled**self.nu * kv(self.nu, scaled)

    def slope(self, distance: FloatArray, profile: FloatArray) -> FloatArray:
        scaled = distance * (2 * self.nu) ** 0.5
        if self.nu == 1.5:
            return -3 * distance * profile / (1 + scaled)
        if self.nu == 2.5:
            return -5 * distance * (1 + scaled) * profile / (3 + scaled * (3 + scaled))
        return super().slope(distance, profile)


@dataclass(frozen=True)
class ThinPlate(Kernel):
    """The kernel whose penalty is the integral of the squared second derivatives.

    That integral bounds a function in up to three dimensions. In more, the form for two is kept.
    ``dimensions`` is set from the data.
    """

    dimensions: int = 2
    has_width = False

    def profile(self, distance: FloatArray) -> FloatArray:
        if self.dimensions == 1:
            return distance**3 / (2 * factorial(3))
        if self.dimensions == 3:
            return -distance / (8 * pi)
        return distance**2 * np.log(np.where(distance > 0, distance, 1)) / (8 * pi)

    def in_dimensions(self, dimensions: int) -> Kernel:
        return ThinPlate(dimensions)


@dataclass(frozen=True, eq=False)
class Tabulated(Kernel):
    """A kernel known at even steps of ``asinh(distance / unit)``, and zero beyond them."""

    unit: float
    step: float
    values: FloatArray

    def profile(self, distance: FloatArray) -> FloatArray:
        place = np.minimum(np.arcsinh(distance / self.unit) / self.step, len(self.values) + 1)
        cell = place.astype(np.intp)
        t = place - cell
        padded = np.concatenate([self.values[1:2], self.values, np.zeros(4)])
        a, b, c, d = (padded[cell + shift] for shift in range(4))
        # The cubic through the four nearest values.
        before = (t - 1) * (t - 2) * (3 * (t + 1) * b - t * a) / 6
        return before + (t + 1) * t * ((t - 1) * d - 3 * (t - 2) * c) / 6


@dataclass(frozen=True)
class Filter(Kernel):
    """The kernel for the penalty ``integral |F(s)|**2 / G(|s|) ds``, F the Fourier transform of f.

    Parameters
    ----------
    gain : callable
        G, a function of an array of angular frequencies that is not negative and has a finite
        integral. ``exp(-s**2 / 2)`` gives the Gaussian kernel, and ``(1 + s**2)**-k`` a Matérn
        kernel. Its scale does not matter: the kernel is 1 at distance 0.
    """

    gain: Callable[[FloatArray], FloatArray]

    def in_dimensions(self, dimensions: int) -> Kernel:
        from scipy.interpolate import CubicSpline
        from scipy.special import loggamma

        logs, spacing = np.linspace(-60, 60, 2**14, retstep=True)
        with np.errstate(all="ignore"):
            log_mass = np.log(self.gain(np.exp(logs))) + dimensions * logs
            mass = np.exp(log_mass - log_mass.max())
        if not max(mass[0], mass[-1]) < 1e-9:
            raise InputError(
                f"The filter must not be negative, and needs a finite integral in {dimensions} "
                'dimensions. For G = |s|^-4, which has none, use kernel="thin-plate".'
            )
        # On logarithmic grids the radial Fourier transform is a convolution. ``waves`` is the
        # Mellin transform of a plane wave averaged over all directions.
        z, half = 0.5 + 2j * pi * np.fft.rfftfreq(len(logs), spacing), dimensions / 2
        log_waves = loggamma(half) + (z - 1) * np.log(2) + loggamma(z / 2) - loggamma(half - z / 2)
        waves = np.exp(log_waves)
        damping = np.exp(-logs / 2)
        radial = np.fft.irfft(np.fft.rfft(mass * damping) * waves)[::-1] * damping
        radial /= mass.sum() * spacing
        unit, step = 0.05 / float(np.exp(np.average(logs, weights=mass))), 1 / 512
        distances = unit * np.sinh(step * np.arange(1, 6000))
        return Tabulated(unit, step, np.append(1, CubicSpline(logs, radial)(np.log(distances))))


def _exp(exponent: FloatArray) -> FloatArray:
    """In place. The floor keeps later products clear of subnormal numbers, which are very slow."""
    return np.exp(np.maximum(exponent, -_farthest(exponent), out=exponent), out=exponent)


def _farthest(values: FloatArray) -> int:
    return 40 if values.dtype == np.float64 else 18


class Decay(NamedTuple):
    """``(1 + linear * r + quadratic * r**2) * exp(-r)``, where r is ``rate`` times the distance
    or, if ``squared``, times its square."""

    rate: float
    linear: float = 0.0
    quadratic: float = 0.0
    squared: bool = False


_DECAYS: dict[Kernel, Decay] = {
    Gaussian(): Decay(0.5, squared=True),
    Laplace(): Decay(1.0),
    Laplace(city_block=True): Decay(1.0),
    Matern(1.5): Decay(3**0.5, 1.0),
    Matern(2.5): Decay(5**0.5, 1.0, 1 / 3),
}


def decay_of(kernel: Kernel) -> Decay | None:
    """The form in which compiled code takes this kernel, if it has one."""
    return next((decay for known, decay in _DECAYS.items() if known == kernel), None)


KERNELS: dict[str, Kernel] = {
    "gaussian": Gaussian(),
    "laplace": Laplace(),
    "matern": Matern(),
    "thin-plate": ThinPlate(),
}


def kernel_named(kernel: Any) -> Kernel:
    return kernel if isinstance(kernel, Kernel) else look_up("kernel", kernel, KERNELS)
