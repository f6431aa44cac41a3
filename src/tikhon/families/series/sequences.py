"""The orders in which a series takes its terms, and how many of them to try."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from tikhon.bases import Basis, Trigonometric
from tikhon.bases.polynomial import Chebyshev, middle_and_radius
from tikhon.bases.products import in_sequence
from tikhon.bases.radial import MAX_CENTRES, Bumps, Sites
from tikhon.bases.trigonometric import Waves
from tikhon.contracts import Axis
from tikhon.plain import FloatArray, IntArray


class Sequence(ABC):
    """Terms placed on some training rows. Counts of terms include the constant."""

    max_terms: int
    max_growth = 1e11
    """How much an unpenalized fit may magnify rounding before a term counts as dependent."""

    def __init__(self, x: FloatArray, weights: FloatArray, period: float | None) -> None:
        self.x, self.weights, self.period = x, weights, period

    @abstractmethod
    def basis(self, terms: int, width: float | None) -> Basis: ...

    @abstractmethod
    def automatic_terms(self) -> Axis: ...

    def available(self, terms: int) -> int:
        """How many of so many terms these rows can place."""
        return terms

    def same_on_any_rows(self, penalized: bool) -> bool:
        """Whether a fit to some of the rows would be the same with terms placed on just those."""
        return False

    def _axis(self, values: IntArray, distinct: int, first: int, margin: int) -> Axis:
        """Starts with the counts up to ``first``, and stays clear of interpolation."""
        values = values[values <= min(distinct, max(len(self.x) // 2, 3), len(self.x))]
        return Axis("terms", values, range(int(np.sum(values <= first))), margin)


class Powers(Sequence):
    max_terms = 200

    @cached_property
    def _range(self) -> tuple[FloatArray, FloatArray]:
        return middle_and_radius(self.x)

    def basis(self, terms: int, width: float | None) -> Chebyshev:
        return Chebyshev(in_sequence(terms - 1), *self._range)

    def automatic_terms(self) -> Axis:
        # Past 30 terms, even monomials of rescaled x can't state the fit.
        return self._axis(np.arange(1, 31), len(np.unique(self.x)), first=16, margin=7)

    def same_on_any_rows(self, penalized: bool) -> bool:
        return not penalized


class Harmonics(Sequence):
    max_terms = 2001

    @cached_property
    def _cycle(self) -> tuple[FloatArray, FloatArray]:
        return Trigonometric(period=self.period).cycles(self.x)

    def basis(self, terms: int, width: float | None) -> Waves:
        return Waves(in_sequence(terms - 1), *self._cycle)

    def automatic_terms(self) -> Axis:
        """Whole harmonics, so that the phase doesn't matter, short of those that are aliases."""
        origin, period = self._cycle
        phases = np.unique(np.round((self.x - origin) / period % 1, 10) % 1)
        harmonics = np.append(np.arange(25), np.round(np.geomspace(26, 256, 24))).astype(np.int64)
        return self._axis(2 * harmonics + 1, len(phases) | 1, first=49, margin=8)

    def same_on_any_rows(self, penalized: bool) -> bool:
        return self.period is not None


class Centres(Sequence):
    max_terms = MAX_CENTRES + 1
    # Wide bumps are nearly dependent, and narrower ones are always on offer.
    max_growth = 1e8

    @cached_property
    def _sites(self) -> Sites:
        return Sites(self.x, self.weights)

    def basis(self, terms: int, width: float | None) -> Bumps:
        assert width is not None
        return Bumps(self._sites.first(terms - 1), width * self._sites.units)

    def available(self, terms: int) -> int:
        return min(terms, len(self._sites.rows) + 1)

    def automatic_terms(self) -> Axis:
        centres = np.unique(np.round(2 ** np.arange(0, 8.1, 0.5))).astype(np.int64)
        values = self._axis(np.append(1, centres + 1), len(self._sites.rows), 1, 1).values
        return Axis("terms", values, [0, 2, 4, 6, 8, 10])

    def automatic_widths(self) -> Axis:
        return Axis("width", self._sites.size * 2 ** np.arange(3, -9.1, -0.5), [4, 7, 10, 13])


SEQUENCES: dict[str, type[Sequence]] = {
    "polynomial": Powers,
    "trigonometric": Harmonics,
    "rbf": Centres,
}
