"""Newton's method over a stream: each pass sums the loss's expansion about the last fit.

The complexity is chosen again from every pass's cells, so it is that which suits all rows.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tikhon.contracts.expanding import AddUp, Expansion, Links, Tangent, Working
from tikhon.data.encoding import Encoder
from tikhon.data.sample import Sample
from tikhon.errors import ConvergenceWarning
from tikhon.losses import Loss
from tikhon.plain import FloatArray, IntArray, Matrix
from tikhon.streaming.cells import Cells, Dealer
from tikhon.streaming.stream import Chunk, Stream
from tikhon.streaming.summed import Summed

_MOST_PASSES, _MOST_HALVINGS = 30, 60
# The last step moves no estimate by over a third of its standard error, of which this is about the
# square. What is left after it is of second order. Any gain below the second share is rounding.
_SETTLED, _ROUNDING = 0.1, 1e-12
# The least hessians add at most the first share to the total, and the second keeps them positive.
_FLOOR, _TINY = 1e-4, 1e-12
# A row's step is not held back for an error below this share of the noise's variance.
_HARMLESS = 0.01


class Scale(NamedTuple):
    """The usual ``hessian`` of a row, and its usual squared gradient."""

    hessian: float
    square: float


@dataclass(frozen=True, eq=False)
class Centre:
    """Where the loss is expanded: at the last column of ``fits``, as far as each row may follow.

    Any link will serve for a row. So where a step overshoots, as for a level that few rows have,
    only its own rows are held back, and no pass is spent on finding a shorter step.
    """

    loss: Loss
    links: Links
    fits: FloatArray
    scale: Scale

    def at(self, x: Matrix, y: FloatArray, offset: FloatArray | None) -> tuple[FloatArray, int]:
        """The rows' links, without their offset, and how many of them are held back."""
        shift = 0.0 if offset is None else offset
        (link, *later), held = self.links(self.fits, x).T + shift, 0
        for wanted in later:
            step, held = self._shortened(y, link, wanted - link)
            link = link + step
        return link - shift, held

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """A row of no curvature would have an infinite working response."""
        gradient, hessian = self.loss.derivatives(y, link)
        least = np.clip(_FLOOR * gradient**2 / self.scale.square, _TINY, 1) * self.scale.hessian
        return gradient, np.maximum(hessian, least)

    def tangent(self, sample: Sample) -> Tangent:
        link = self.at(sample.x, sample.y, sample.offset)[0]
        return Tangent(sample, link, *self.derivatives(sample.y, sample.with_offset(link)))

    def _shortened(self, y: FloatArray, link: FloatArray, step: FloatArray) -> tuple[Any, int]:
        """Halved until the curvature along each is at most twice that at its start."""
        gradient, hessian = self.derivatives(y, link)
        allowed = self.loss.deviance(y, link) + _HARMLESS * self.scale.square / self.scale.hessian

        def too_long(rows: Any) -> Any:
            rise = 2 * step[rows] * (gradient[rows] + hessian[rows] * step[rows])
            return self.loss.deviance(y[rows], link[rows] + step[rows]) > allowed[rows] + rise

        held = len(rows := np.flatnonzero(too_long(slice(None))))
        for _ in range(_MOST_HALVINGS):
            if not len(rows):
                break
            step[rows] /= 2
            rows = rows[too_long(rows)]
        return step, held


@dataclass(frozen=True, eq=False)
class Swept:
    """A pass's ``cells``, and the number of rows that were ``held`` back.

    In the first, ``flat`` has each cell's totals of risk, gradient and hessian at a constant.
    """

    cells: Cells
    flat: FloatArray
    held: int

    def __add__(self, other: "Swept") -> "Swept":
        return Swept(self.cells + other.cells, self.flat + other.flat, self.held + other.held)


@dataclass(frozen=True, eq=False)
class Sweep:
    """One pass, as it is sent to workers. Only the first has ``add_plain``."""

    dealer: Dealer
    encoder: Encoder
    size: int
    add_up: AddUp
    add_plain: AddUp | None
    constant: float
    centre: Centre

    def __call__(self, chunk: Chunk) -> Swept:
        slabs = (self._swept(*pair) for pair in self.dealer.slabs(self.size, self.encoder, chunk))
        return sum(slabs, next(slabs))

    def _swept(self, x: Matrix, slab: Chunk) -> Swept:
        loss, y, weights = self.centre.loss, slab.y, slab.weights
        link, held = self.centre.at(x, y, slab.offset)
        whole = link if slab.offset is None else link + slab.offset
        gradient, hessian = self.centre.derivatives(y, whole)
        information = np.maximum(loss.information(hessian, whole), _TINY * hessian)
        response, working = link - gradient / hessian, weights * hessian
        amounts = np.ones(len(y)), loss.risk(y, whole), *gradient**2 / [hessian, information]
        totals = np.column_stack(amounts) * weights[:, None]
        responses, flat = self._at_constant(slab) if self.add_plain else (y, np.zeros(()))

        def add_up(rows: IntArray) -> Working:
            plain = self.add_plain and self.add_plain(x, responses, weights, rows)
            products = self.add_up(x, response, working, rows)
            return Working(products, plain, *totals[rows].sum(axis=0).tolist())

        return Swept(self.dealer.dealt(add_up, slab), flat, held)

    def _at_constant(self, slab: Chunk) -> tuple[FloatArray, FloatArray]:
        """The responses of the plain sums, and ``Swept.flat``."""
        loss, y, labels = self.centre.loss, slab.y, self.dealer.labels(slab)
        link = self.constant + (np.zeros(len(y)) if slab.offset is None else slab.offset)
        gradient, hessian = loss.derivatives(y, link)
        # With log odds for an offset, stabilizing would fit a constant to this slab alone.
        stable = loss.stabilized(y, None if loss.link.odds else slab.offset)
        flat = [
            np.bincount(labels, slab.weights * one, self.dealer.folds.folds + 1)
            for one in (loss.risk(y, link), gradient, hessian)
        ]
        return np.column_stack([stable, -gradient]), np.array(flat)


def settled(begun: Summed, expansion: Expansion, stream: Stream) -> Summed:
    """``begun``, with the cells of an expansion about the very fit that they lead to."""
    rows, sample = begun.rows, begun.rows.enriched.sample
    centre = _first_centre(expansion, sample)
    constant = float(sample.loss.constant(sample.y, sample.weights, sample.offset))
    adders = expansion.size, expansion.add_up, expansion.add_plain
    sweep, first, last = Sweep(rows.dealer, rows.encoder, *adders, constant, centre), None, np.inf
    for _ in range(_MOST_PASSES):
        swept = stream.total(replace(sweep, centre=centre))
        assert swept is not None
        first, sweep = first or swept, replace(sweep, add_plain=None)
        found = _summed(begun, partial(expansion.path, centre.tangent(sample)), swept, first)
        path, selected = found.chosen
        coef, unit = path.minimum(selected.choice.chosen), path.sums.weight / path.count
        gain = path.distance(coef, centre.fits[:, -1]) - _ROUNDING * abs(first.flat[0].sum())
        gain /= unit * path.dispersion() or 1
        # Two choices that the noise can't tell apart may each lead to the other.
        stalled = last / 2 < gain < min(np.nan_to_num(selected.choice.dof), 10 * _SETTLED)
        if not swept.held and (gain < _SETTLED or stalled):
            break
        before = centre.fits if swept.held else centre.fits[:, -1:]
        centre, last = replace(centre, fits=np.column_stack([before, coef])), gain
    else:
        warnings.warn(
            f"The streamed fit had not settled after {_MOST_PASSES} passes. Try a larger alpha, or "
            "merge the rarest levels.",
            ConvergenceWarning,
            stacklevel=2,
        )
    flat = Centre(sample.loss, _constant_links, np.array([[constant]]), centre.scale)
    return found.noting(baseline=partial(_baseline, flat.tangent(sample), first))


def _first_centre(expansion: Expansion, sample: Sample) -> Centre:
    fits = expansion.start[:, None]
    link = sample.with_offset(expansion.links(fits, sample.x)[:, 0])
    gradient, hessian = sample.loss.derivatives(sample.y, link)
    usual = (max(np.mean(sample.weights * one), 1e-100) for one in (hessian, gradient**2))
    return Centre(sample.loss, expansion.links, fits, Scale(*map(float, usual)))


def _summed(begun: Summed, path: Callable[..., Any], swept: Swept, first: Swept) -> Summed:
    begun.check(swept.cells)
    labels, cells = begun.rows.dealer.labels(begun.rows.enriched.raw), Cells()
    for k, cell in swept.cells.items():
        own = {"plain": first.cells[k].sums.plain, "drawn": np.flatnonzero(labels == k)}
        cells[k] = replace(cell, sums=replace(cell.sums, **own))
    return replace(begun, path=path, cells=cells)


def _constant_links(coef: FloatArray, x: Matrix) -> FloatArray:
    return np.tile(coef, (len(x), 1))


def _baseline(
    tangent: Tangent, first: Swept, train: list[int], held: int, rows: IntArray
) -> tuple[float, float]:
    """The constant of some cells, and its loss on another, of which ``rows`` were drawn."""
    (_, slope, curvature), own = first.flat[:, train].sum(axis=1), first.flat[:, held]
    link = tangent.centre[0] + (step := -slope / curvature)
    missed = tangent.remainder(rows, np.full((len(rows), 1), link))[0] if len(rows) else 0
    return link, own @ [1, 2 * step, step**2] + missed * first.cells[held].target.weight
