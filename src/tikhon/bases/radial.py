"""Gaussian bumps about centres that follow the data: the local basis function network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tikhon.bases.basis import Basis, check_count, check_length, number, shifted
from tikhon.numerics.scaling import mean_and_spread
from tikhon.plain import FloatArray

# Centres are picked from at most this many rows.
MAX_CENTRES = 1024


@dataclass(frozen=True)
class Radial(Basis):
    """``exp(-|x - centre|**2 / (2 * width**2))`` for each of some centres.

    Parameters
    ----------
    centres : int, optional
        How many; fewer if there are not as many distinct rows. By default 20 per column, up to 200.
    width : float, optional
        For one column, in its units. For several, in standard deviations of each. By default
        it follows the spacing of the centres.
    """

    centres: int | None = None
    width: float | None = None

    def __post_init__(self) -> None:
        check_count("centres", self.centres)
        check_length("width", self.width)

    def adapt(self, x: FloatArray, weights: FloatArray) -> "Bumps":
        sites = Sites(x, weights)
        centres = sites.first(self.centres or min(20 * x.shape[1], 200))
        usual = 3 * sites.size * len(centres) ** (-1 / x.shape[1])
        return Bumps(centres, (self.width or usual) * sites.units)


@dataclass(frozen=True, eq=False)
class Bumps(Basis):
    """``centres`` has a row per term, and ``widths`` an entry per column."""

    centres: FloatArray
    widths: FloatArray

    def columns(self, x: FloatArray) -> FloatArray:
        if not len(self.centres):
            return np.empty((len(x), 0))
        origin = self.centres[0]
        exponent = _squared_distances(
            (x - origin) / self.widths, (self.centres - origin) / self.widths
        )
        exponent *= -0.5
        # The floor keeps products of far tails clear of slow subnormal numbers.
        return np.exp(np.maximum(exponent, -100, out=exponent), out=exponent)

    def names(self, inputs: Sequence[str]) -> list[str]:
        def square(name: str, centre: float, width: float) -> str:
            return f"({shifted(name, centre)}/{number(width)})^2" if width < np.inf else "0"

        sums = (" + ".join(map(square, inputs, centre, self.widths)) for centre in self.centres)
        return [f"exp(-({squares})/2)" for squares in sums]


class Sites:
    """Training rows in the order in which they become centres.

    Each is the row that most lowers the mean squared distance to the nearest centre, as in
    k-means, but earlier centres stay. So networks of all sizes share one factorization.
    Widths are measured in ``units``, as is ``size``, the rows' root mean square radius.
    """

    def __init__(self, x: FloatArray, weights: FloatArray) -> None:
        mean, spread = mean_and_spread(x, weights)
        # A constant column gets an infinite width, and so no say.
        scale = np.where(spread > 0, spread, np.inf)
        self.units = scale if len(scale) > 1 else np.ones(1)
        self.size = float(np.linalg.norm(spread / self.units)) or 1.0
        self.rows, self._shares = _representatives(x, weights)
        points = (self.rows - mean) / scale
        self._distances = _squared_distances(points, points)
        self._nearest = np.full(len(points), self._distances.max() + 1)
        self._gains = self._shares @ (self._nearest[:, None] - self._distances)
        self._order: list[int] = []

    def first(self, count: int) -> FloatArray:
        while len(self._order) < min(count, len(self.rows)):
            # Rounding must not settle the ties of a regular grid, or units would matter.
            site = int(np.argmax(self._gains >= self._gains.max() - 1e-11))
            moved = np.flatnonzero(self._distances[site] < self._nearest)
            before, after = self._nearest[moved, None], self._distances[site, moved, None]
            self._gains -= self._shares[moved] @ (
                before - self._distances[moved].clip(after, before)
            )
            self._gains[site], self._nearest[moved] = -np.inf, after[:, 0]
            self._order.append(site)
        return self.rows[self._order[:count]]


def _representatives(x: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Distinct rows and their shares of the weight, whatever the order of the rows."""
    order = np.lexsort(x.T[::-1])
    x = x[order]
    starts = np.flatnonzero(np.append(True, (x[1:] != x[:-1]).any(axis=1)))
    shares = np.add.reduceat(weights[order], starts) / weights.sum()
    if len(starts) <= MAX_CENTRES:
        return x[starts], shares
    # An irrational offset keeps the quantiles off the steps of equal weights.
    quantiles = (np.arange(MAX_CENTRES) + np.sqrt(0.2)) / MAX_CENTRES
    picked, counts = np.unique(np.searchsorted(np.cumsum(shares), quantiles), return_counts=True)
    return x[starts[picked]], counts / MAX_CENTRES


def _squared_distances(rows: FloatArray, centres: FloatArray) -> FloatArray:
    if rows.shape[1] == 1:
        return np.square(rows - centres.T)
    squares = rows @ (-2 * centres.T)
    squares += np.sum(rows**2, axis=1)[:, None]
    squares += np.sum(centres**2, axis=1)
    return squares
