"""Cubic B-splines, of which a row touches only four."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tikhon.plain import FloatArray, IntArray, Plain

# Among few knots, counting has no branches to mispredict, and is several times faster than
# bisection. The count must fit a byte.
_MOST_COUNTED = 100
# Rising coefficients take three cells to pass from one flat stretch to another.
_CELLS_PER_STEP = 3


class Run(NamedTuple):
    """Each row's first basis function, and the values of the next few: (functions, rows)."""

    start: IntArray
    values: FloatArray


@dataclass(frozen=True, eq=False)
class Splines(Plain):
    """Cubic B-splines. Past the end knots they go straight on for a short way, and then level.

    If ``periodic``, the knots are evenly spaced over one period, and the last three splines
    stand for the first three.
    """

    knots: FloatArray
    periodic: bool = False

    @property
    def size(self) -> int:
        return len(self.knots) + 2

    @cached_property
    def edges(self) -> FloatArray:
        """The knots, and the ends of the two straight stretches."""
        knots = self.knots
        reach = np.minimum(2 * np.diff(knots)[[0, -1]], np.ptp(knots) / 8)
        return np.concatenate([[knots[0] - reach[0]], knots, [knots[-1] + reach[1]]])

    @cached_property
    def padded(self) -> FloatArray:
        """The knots with three more at each end, measured from the first."""
        knots, steps = self.knots - self.knots[0], np.arange(1, 4)
        after = knots[-1] + (knots[-1] - knots[-2]) * steps
        return np.concatenate([-knots[1] * steps[::-1], knots, after])

    @cached_property
    def pieces(self) -> FloatArray:
        """Polynomials in the position within a cell, from 0 to 1: (powers, splines, cells)."""
        inner, widths = _de_boor(self.padded), np.diff(self.edges)
        pieces = np.zeros((4, 4, len(widths)))
        pieces[:, :, 1:-1] = inner
        pieces[1, :, 0] = inner[1, :, 0] * (widths[0] / widths[1])
        pieces[0, :, 0] = inner[0, :, 0] - pieces[1, :, 0]
        pieces[0, :, -1] = inner[:, :, -1].sum(axis=0)
        pieces[1, :, -1] = np.arange(4) @ inner[:, :, -1] * (widths[-1] / widths[-2])
        return pieces

    @cached_property
    def firsts(self) -> IntArray:
        """The first of the four splines in each cell."""
        return np.clip(np.arange(-1, len(self.knots)), 0, len(self.knots) - 2)

    def run(self, x: FloatArray) -> Run:
        cell, values = self._evaluate(self.pieces, x)
        return Run(self.firsts.take(cell), values)

    def combine(self, x: FloatArray, coef: FloatArray, exact_flats: bool = False) -> FloatArray:
        """The splines weighted by each row of ``coef``: (outputs, rows).

        With ``exact_flats``, rounding leaves no ripple where neighbouring coefficients are equal.
        """
        return self._evaluate(self.polynomials(coef, exact_flats), x)[1]

    def polynomials(self, coef: FloatArray, exact_flats: bool = False) -> FloatArray:
        """Those of each cell, as ``pieces`` has them: (powers, outputs, cells)."""
        local = coef[:, self.firsts + np.arange(4)[:, None]]
        if not exact_flats:
            return np.einsum("psc,osc->poc", self.pieces, local)
        # The splines sum to 1, so any constant may be taken out and put back.
        level = local[:, 1].copy()
        level[:, -1] = local[:, 2, -1]
        rest = local - level[:, None]
        # A straight stretch owes nothing to the spline that is zero at its end knot.
        rest[:, 3, 0] = rest[:, 0, -1] = 0
        polynomials = np.einsum("psc,osc->poc", self.pieces, rest)
        polynomials[0] += level
        return polynomials

    def for_steps(self, most_cells: int) -> "Splines":
        """With cells cut finer, up to a limit, so that a monotone curve can step within one."""
        cells = len(self.knots) - 1
        return Splines(self.grid(cells * max(min(most_cells // cells, _CELLS_PER_STEP), 1) + 1))

    def curvatures(self, factors: FloatArray) -> FloatArray:
        """Two rows for each cell, times its factor: (2, cells, splines).

        Their squares sum to the integral of the squared second derivative, were the cell 1 wide.
        """
        square, cube = self.pieces[2:, :, 1:-1]
        roots, cells = np.stack([2 * square + 3 * cube, np.sqrt(3) * cube]), np.arange(len(factors))
        matrix = np.zeros((2, len(cells), self.size))
        matrix[:, cells, cells + np.arange(4)[:, None]] = roots * factors
        return matrix

    def grid(self, count: int) -> FloatArray:
        """Points that are denser where the knots are."""
        places = np.linspace(0, len(self.knots) - 1, count)
        return np.interp(places, np.arange(len(self.knots)), self.knots)

    def _evaluate(self, polynomials: FloatArray, x: FloatArray) -> tuple[IntArray, FloatArray]:
        knots, edges = self.knots, self.edges
        if self.periodic:
            x = knots[0] + np.mod(x - knots[0], knots[-1] - knots[0])
        place = np.minimum(np.maximum(x, edges[0]), edges[-1])
        if len(knots) > _MOST_COUNTED:
            cell = np.searchsorted(knots, place, side="right")
        else:
            passed = (place >= knots[:, None]).view(np.uint8)
            cell = passed.sum(axis=0, dtype=np.uint8).astype(np.intp)
        place -= edges.take(cell)
        place /= (edges[1:] - edges[:-1]).take(cell)
        values = polynomials[3].take(cell, axis=1, mode="clip")
        for power in (2, 1, 0):
            values *= place
            values += polynomials[power].take(cell, axis=1, mode="clip")
        return cell, values


def _de_boor(padded: FloatArray) -> FloatArray:
    """The Cox-de Boor recursion, on the polynomials of all cells at once."""
    cells = np.arange(3, len(padded) - 4)
    left, width = padded[cells], padded[cells + 1] - padded[cells]
    pieces = np.zeros((4, 1, len(cells)))
    pieces[0] = 1
    for degree in (1, 2, 3):
        first = cells + np.arange(1 - degree, 1)[:, None]
        span = padded[first + degree] - padded[first]
        rising = pieces * ((left - padded[first]) / span)
        rising[1:] += pieces[:-1] * (width / span)
        falling, pieces = pieces - rising, np.zeros((4, degree + 1, len(cells)))
        pieces[:, :-1] = falling
        pieces[:, 1:] += rising
    return pieces
