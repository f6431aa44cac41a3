"""One pass that sums a loss's expansion about a fit, and checks the step that led to that.

Most rows have much the same curvature under every split's fit, and are summed once for all. The
others *move*, as the rows of a rare level do, and are summed about each fit in turn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.contracts.expanding import AddUp, Links, Tangent, Working
from tikhon.data.encoding import Encoder
from tikhon.data.sample import Sample
from tikhon.losses import Loss
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Rows
from tikhon.streaming.cells import Cells, Dealer
from tikhon.streaming.stream import Chunk, joined, merged

LENGTHS = np.append(2 ** -np.arange(0, 12, 0.5), 2.0 ** -np.arange(12, 60, 2))
"""The shares of a step that are tried."""

# The least hessians add about the first share to the total, and the second keeps them positive.
_FLOOR, _TINY = 1e-4, 1e-30
# Where a row's remainder is below this share of its quadratic term, it goes with the step's cube.
_SLIGHT, _ROUNDING = 0.2, 1e-12
# A row moves if some split's fit changes its hessian by this share.
_MOVES = 0.1
_MOST_STRAYS = 500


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

    def moves(self, y: FloatArray, links: FloatArray) -> BoolArray:
        """For each row. ``links`` has a column for the fit to all rows, and then each split's."""
        ends = links[:, 0], links.min(axis=1), links.max(axis=1)
        own, low, high = (self.derivatives(y, link)[1] for link in ends)
        return np.maximum(np.abs(low - own), np.abs(high - own)) > _MOVES * own

    def tangent(self, sample: Sample, link: FloatArray) -> Tangent:
        return Tangent(sample, link, *self.derivatives(sample.y, sample.with_offset(link)))


@dataclass(frozen=True, eq=False)
class Strays:
    """The ``rows`` whose links have the widest ``spreads`` over the fits, as in a long tail. One of
    them can decide a candidate's held-out loss, and is unlikely to be drawn."""

    rows: Chunk
    spreads: FloatArray

    @classmethod
    def among(cls, rows: Chunk, spreads: FloatArray) -> "Strays":
        kept = np.sort(np.argsort(-spreads, kind="stable")[:_MOST_STRAYS])
        return cls(rows.take(kept), spreads[kept])

    def __add__(self, other: "Strays") -> "Strays":
        return Strays.among(joined([self.rows, other.rows]), np.append(self.spreads, other.spreads))


@dataclass(frozen=True, eq=False)
class Swept:
    """A pass's cells of ``steady`` rows. For each fit, it has those of the ``moving`` rows, and the
    deviance that the last expansion ``missed`` at each length.

    In the first, ``flat`` has each cell's totals of risk, gradient and hessian at the constant.
    """

    steady: Cells
    moving: list[Cells]
    missed: FloatArray
    flat: FloatArray
    strays: Strays | None

    def __add__(self, other: "Swept") -> "Swept":
        moving = list(map(Cells.__add__, self.moving, other.moving))
        totals = self.missed + other.missed, self.flat + other.flat
        return Swept(self.steady + other.steady, moving, *totals, merged(self.strays, other.strays))


@dataclass(frozen=True, eq=False)
class Sweep:
    """A pass, as it is sent to workers. Only the first has ``add_plain``, and it has no ``splits``.

    ``centres`` has a column for the fit to all rows, and one for each split's. With the ``starts``
    of the steps that led to them, those steps are checked.
    """

    dealer: Dealer
    encoder: Encoder
    flat: Flat
    size: int
    links: Links
    add_up: AddUp
    add_plain: AddUp | None
    centres: FloatArray
    splits: Sequence[tuple[list[int], int]] = ()
    starts: FloatArray | None = None

    def __call__(self, chunk: Chunk) -> Swept:
        slabs = (self._swept(*pair) for pair in self.dealer.slabs(self.size, self.encoder, chunk))
        # A step that overshoots may overflow, and its sums are then not used.
        with np.errstate(over="ignore", invalid="ignore"):
            return sum(slabs, next(slabs))

    def tangents(self, sample: Sample) -> Iterator[Tangent]:
        """For each fit, some rows as they are summed."""
        links = self.links(self.centres, sample.x)
        moves = self.flat.moves(sample.y, sample.with_offset(links.T).T)
        return (self.flat.tangent(sample, np.where(moves, own, links[:, 0])) for own in links.T)

    def _swept(self, x: Matrix, slab: Chunk) -> Swept:
        links = np.asfortranarray(self.links(self.centres, x))
        missed, moving = np.zeros((links.shape[1], len(LENGTHS))), [Cells()] * links.shape[1]
        responses, flat = self._at_constant(slab) if self.add_plain else (None, np.zeros(()))
        if self.starts is not None:
            missed[0] = self._missed(slab, self.links(self.starts[:, :1], x)[:, 0], links[:, 0])
        steady: Rows = slice(None)
        strays = None
        if self.splits and (moves := self.flat.moves(slab.y, slab.with_offset(links.T).T)).any():
            rows, steady = np.flatnonzero(moves), np.flatnonzero(~moves)
            moving, missed[1:] = self._by_fit(x[rows], some := slab.take(rows), links[rows])
            strays = Strays.among(some, np.ptp(links[rows], axis=1))
        cells = self._cells(x, slab, links[:, 0], steady, responses)
        return Swept(cells, moving, missed, flat, strays)

    def _by_fit(self, x: Matrix, slab: Chunk, links: FloatArray) -> tuple[list[Cells], FloatArray]:
        """Moving rows' cells for each fit, and what each split's step missed of them."""
        labels, cells = self.dealer.labels(slab), [self._cells(x, slab, links[:, 0], slice(None))]
        missed = np.zeros((len(self.splits), len(LENGTHS)))
        before = None if self.starts is None else self.links(self.starts, x)
        for k, (train, held) in enumerate(self.splits, 1):
            rows = np.flatnonzero(np.isin(labels, train))
            used = np.append(rows, np.flatnonzero(labels == held))
            cells.append(self._cells(x, slab, links[:, k], used))
            if before is not None:
                missed[k - 1] = self._missed(slab, before[:, k], links[:, k], rows)
        return cells, missed

    def _cells(
        self, x: Matrix, slab: Chunk, link: FloatArray, among: Rows, plain: FloatArray | None = None
    ) -> Cells:
        """``plain`` are the responses of the plain sums."""
        loss, y, weights, whole = self.flat.loss, slab.y, slab.weights, slab.with_offset(link)
        gradient, hessian = self.flat.derivatives(y, whole)
        information = np.maximum(loss.information(hessian, whole), _TINY * hessian)
        response, working = link - gradient / hessian, weights * hessian
        amounts = np.ones(len(y)), loss.risk(y, whole), *gradient**2 / [hessian, information]
        totals = np.column_stack(amounts) * weights[:, None]

        def add_up(rows: IntArray) -> Working:
            own = None
            if self.add_plain and plain is not None:
                own = self.add_plain(x, plain, weights, rows)
            products = self.add_up(x, response, working, rows)
            return Working(products, own, *totals[rows].sum(axis=0).tolist())

        return self.dealer.dealt(add_up, slab, among)

    def _missed(
        self, slab: Chunk, start: FloatArray, end: FloatArray, among: Rows = slice(None)
    ) -> FloatArray:
        """Few rows stray far from the expansion, and only those are tried at every length."""
        deviance, y, weights = self.flat.loss.deviance, slab.y[among], slab.weights[among]
        start, step = slab.with_offset(start)[among], (end - start)[among]
        gradient, hessian = self.flat.derivatives(y, start)
        terms = np.array([deviance(y, start), 2 * gradient * step, hessian * step**2])
        missed = deviance(y, start + step) - terms.sum(axis=0)
        rows = np.flatnonzero(missed > _SLIGHT * terms[2] + _ROUNDING * terms[0])
        missed[rows] = 0
        slight = np.sum(weights * missed) * LENGTHS**3
        if not len(rows):
            return slight
        y, start, step, weights = y[rows], start[rows], step[rows], weights[rows]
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
