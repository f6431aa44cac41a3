"""Newton's method over a stream: each pass sums the loss's expansion about the last fit.

The complexity is chosen again as the fit settles, so it is that which suits all rows.
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tikhon.contracts import shortcuts
from tikhon.contracts.expanding import Expansion, Tangent, WorkingPath
from tikhon.errors import ConvergenceWarning
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.streaming.cells import Cells
from tikhon.streaming.stream import Stream
from tikhon.streaming.summed import Summed
from tikhon.streaming.sweep import LENGTHS, Flat, Sweep, Swept

_MOST_PASSES = 40
# A step is measured by its squared length in standard errors. What is left after one this short is
# of second order.
_SETTLED = 0.1
# A gain below this share of a constant's loss is rounding.
_ROUNDING = 1e-12


def settled(begun: Summed, expansion: Expansion, stream: Stream) -> Summed:
    """``begun``, with the cells of an expansion about the very fit that they lead to."""
    newton = _Newton(begun, expansion, stream)
    found, length, noise = _search(newton)
    if not length < noise:
        warnings.warn(
            f"The streamed fit had not settled after {newton.passes} passes. Try a larger alpha, "
            "or merge the rarest levels.",
            ConvergenceWarning,
            stacklevel=2,
        )
    sample, flat = begun.rows.enriched.sample, newton.sweep.flat
    tangent = flat.tangent(sample, np.full(len(sample), flat.constant))
    return found.noting(baseline=partial(_baseline, tangent, newton.first))


class _Reached(NamedTuple):
    """Cells, the ``length`` of the step to their chosen fit, and that of the fit's own error."""

    found: Summed
    length: float
    noise: float


def _search(newton: "_Newton") -> _Reached:
    best, seen = None, list[Knobs]()
    while True:
        (found, path), last = newton.summed(), newton.passes >= _MOST_PASSES
        # Far from the fit, the expansion would mislead the choice.
        if last or not seen or newton.length(path, seen[-1]) < _noise(path, seen[-1]):
            knob = found.chosen.selected.choice.chosen
            reached = _Reached(found, newton.length(path, knob), _noise(path, knob))
            best = reached if best is None or reached.length < best.length else best
            # Choices that the noise can't tell apart may each lead to another.
            circling = knob in seen[1:-1] and knob != seen[-1] and best.length < best.noise
            if last or circling or best.length < _SETTLED:
                return best
            seen.append(knob)
        newton.step(path, seen[-1])


def _noise(path: WorkingPath, knob: Knobs) -> float:
    return float(np.fmax(shortcuts.dof(path, np.atleast_1d(knob))[0], 1))


class _Newton:
    """The ``first`` pass, and the last, which was ``swept`` about the coefficients ``centre``."""

    def __init__(self, begun: Summed, expansion: Expansion, stream: Stream) -> None:
        self.begun, self.expansion, self.stream, self.passes = begun, expansion, stream, 0
        rows, (links, add_up, add_plain, size, start, _) = begun.rows, expansion
        parts = Flat.of(rows.enriched.sample), size, links, add_up, add_plain, start[:, None]
        self.sweep = Sweep(rows.dealer, rows.encoder, *parts)
        self.first = self._expand(start)
        self.sweep = replace(self.sweep, add_plain=None)
        self.rounding = _ROUNDING * abs(self.first.flat[0].sum())

    def summed(self) -> tuple[Summed, WorkingPath]:
        """The last pass's cells, and their fits to all rows."""
        raw, sample, _ = self.begun.rows.enriched
        labels, cells = self.begun.rows.dealer.labels(raw), Cells()
        for k, cell in self.swept.cells.items():
            own = {"plain": self.first.cells[k].sums.plain, "drawn": np.flatnonzero(labels == k)}
            cells[k] = replace(cell, sums=replace(cell.sums, **own))
        link = self.expansion.links(self.centre[:, None], sample.x)[:, 0]
        path = partial(self.expansion.path, self.sweep.flat.tangent(sample, link))
        found = replace(self.begun, path=path, cells=cells)
        assert isinstance(found.whole, WorkingPath)
        return found, found.whole

    def length(self, path: WorkingPath, knob: Knobs) -> float:
        """That of the next step."""
        gain = path.distance(path.minimum(knob), self.centre) - self.rounding
        return gain / (path.dispersion() * path.sums.weight / path.count or 1)

    def step(self, path: WorkingPath, knob: Knobs) -> None:
        """A whole step is taken unless a shorter one is sure to gain twice as much."""
        start, end = self.centre, path.minimum(knob)
        gains = path.distance(end, start) * LENGTHS * (2 - LENGTHS) + self.rounding
        gains = np.nan_to_num(gains - self._expand(end, start).missed, nan=-np.inf)
        if not 2 * gains[0] >= gains.max() > 0:
            self._expand(start + LENGTHS[gains.argmax()] * (end - start))

    def _expand(self, *fits: FloatArray) -> Swept:
        swept = self.stream.total(replace(self.sweep, fits=np.column_stack(fits)))
        self.begun.check(swept.cells if swept else Cells())
        assert swept is not None
        self.centre, self.swept, self.passes = fits[0], swept, self.passes + 1
        return swept


def _baseline(
    tangent: Tangent, first: Swept, train: list[int], held: int, rows: IntArray
) -> tuple[float, float]:
    """The constant of some cells, and its loss on another, of which ``rows`` were drawn."""
    (_, slope, curvature), own = first.flat[:, train].sum(axis=1), first.flat[:, held]
    link = tangent.centre[0] + (step := -slope / curvature)
    weight, expected = first.cells[held].target.weight, own[1:] @ [2 * step, step**2]
    rise = tangent.rise(rows, lambda x: np.full((len(x), 1), link), np.array([expected / weight]))
    return link, own[0] + weight * rise[0]
