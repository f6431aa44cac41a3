"""One pass that sums a loss's expansion about a fit, and checks the step that led to that."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.contracts.expanding import AddUp, Links, Tangent, Working
from tikhon.data.encoding import Encoder
from tikhon.data.sample import Sample
from tikhon.losses import Loss
from tikhon.plain import FloatArray, IntArray, Matrix
from tikhon.streaming.cells import Cells, Dealer
from tikhon.streaming.stream import Chunk

LENGTHS = np.append(2 ** -np.arange(0, 12, 0.5), 2.0 ** -np.arange(12, 60, 2))
"""The shares of a step that are tried."""

# The least hessians add about the first share to the total, and the second keeps them positive.
_FLOOR, _TINY = 1e-4, 1e-30
# Where a row's remainder is below this share of its quadratic term, it goes with the step's cube.
_SLIGHT, _ROUNDING = 0.2, 1e-12


class Flat(NamedTuple):
    """The best ``constant`` link, and at it a row's usual ``hessian`` and squared gradient."""

    loss: Loss
    constant: float
    hessian: float
    square: float

    @classmethod
    def of(cls, sample: Sample) -> "Flat":
        loss, weights = sample.loss, sample.weights
        constant = float(loss.constant(sample.y, weights, sample.offset))
        link = sample.with_offset(np.full(len(sample), constant))
        gradient, hessian = loss.derivatives(sample.y, link)
        usual = (max(float(np.mean(weights * one)), 1e-100) for one in (hessian, gradient**2))
        return cls(loss, constant, *usual)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A row of no curvature would have an infinite working response."""
        gradient, hessian = self.loss.derivatives(y, link)
        least = np.clip(_FLOOR * gradient**2 / self.square, _TINY, 1) * self.hessian
        return gradient, np.maximum(hessian, least)

    def tangent(self, sample: Sample, link: FloatArray) -> Tangent:
        return Tangent(sample, link, *self.derivatives(sample.y, sample.with_offset(link)))


@dataclass(frozen=True, eq=False)
class Swept:
    """A pass's ``cells``, and the deviance that the last expansion ``missed`` at each length.

    In the first, ``flat`` has each cell's totals of risk, gradient and hessian at the constant.
    """

    cells: Cells
    missed: FloatArray
    flat: FloatArray

    def __add__(self, other: "Swept") -> "Swept":
        return Swept(self.cells + other.cells, self.missed + other.missed, self.flat + other.flat)


@dataclass(frozen=True, eq=False)
class Sweep:
    """A pass, as it is sent to workers. Only the first has ``add_plain``.

    ``fits`` has a column for the centre, and another for the last one if the step is to be checked.
    """

    dealer: Dealer
    encoder: Encoder
    flat: Flat
    size: int
    links: Links
    add_up: AddUp
    add_plain: AddUp | None
    fits: FloatArray

    def __call__(self, chunk: Chunk) -> Swept:
        slabs = (self._swept(*pair) for pair in self.dealer.slabs(self.size, self.encoder, chunk))
        # A step that overshoots may overflow, and its sums are then not used.
        with np.errstate(over="ignore", invalid="ignore"):
            return sum(slabs, next(slabs))

    def _swept(self, x: Matrix, slab: Chunk) -> Swept:
        loss, y, weights = self.flat.loss, slab.y, slab.weights
        link, *before = self.links(self.fits, x).T
        whole, none = slab.with_offset(link), np.zeros(())
        missed = self._missed(slab, slab.with_offset(before[0]), whole) if before else none
        gradient, hessian = self.flat.derivatives(y, whole)
        information = np.maximum(loss.information(hessian, whole), _TINY * hessian)
        response, working = link - gradient / hessian, weights * hessian
        amounts = np.ones(len(y)), loss.risk(y, whole), *gradient**2 / [hessian, information]
        totals = np.column_stack(amounts) * weights[:, None]
        responses, flat = self._at_constant(slab) if self.add_plain else (y, none)

        def add_up(rows: IntArray) -> Working:
            plain = self.add_plain and self.add_plain(x, responses, weights, rows)
            products = self.add_up(x, response, working, rows)
            return Working(products, plain, *totals[rows].sum(axis=0).tolist())

        return Swept(self.dealer.dealt(add_up, slab), missed, flat)

    def _missed(self, slab: Chunk, start: FloatArray, end: FloatArray) -> FloatArray:
        """Few rows stray far from the expansion, and only those are tried at every length."""
        deviance, y, step = self.flat.loss.deviance, slab.y, end - start
        gradient, hessian = self.flat.derivatives(y, start)
        terms = np.array([deviance(y, start), 2 * gradient * step, hessian * step**2])
        missed = deviance(y, end) - terms.sum(axis=0)
        rows = np.flatnonzero(missed > _SLIGHT * terms[2] + _ROUNDING * terms[0])
        missed[rows] = 0
        slight = np.sum(slab.weights * missed) * LENGTHS**3
        y, start, step, weights = y[rows], start[rows], step[rows], slab.weights[rows]
        exact = [weights @ deviance(y, start + length * step) for length in LENGTHS]
        return slight + exact - np.polyval((terms[:, rows] @ weights)[::-1], LENGTHS)

    def _at_constant(self, slab: Chunk) -> tuple[FloatArray, FloatArray]:
        """The responses of the plain sums, and ``Swept.flat``."""
        loss, y, labels = self.flat.loss, slab.y, self.dealer.labels(slab)
        link = slab.with_offset(np.full(len(y), self.flat.constant))
        gradient, hessian = self.flat.derivatives(y, link)
        # With log odds for an offset, stabilizing would fit a constant to this slab alone.
        stable = loss.stabilized(y, None if loss.link.odds else slab.offset)
        flat = [
            np.bincount(labels, slab.weights * one, self.dealer.folds.folds + 1)
            for one in (loss.risk(y, link), gradient, hessian)
        ]
        return np.column_stack([stable, -gradient]), np.array(flat)
