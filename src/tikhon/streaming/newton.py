"""Newton's method over a stream: each pass sums the loss's expansion about the last fit.

Each split's fit takes its own steps alongside. The complexity is chosen again as they settle, so it
is that which suits all rows.
"""

import warnings
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from tikhon.contracts import Choice, Selected, shortcuts
from tikhon.contracts.expanding import Expansion, Tangent, WorkingPath
from tikhon.errors import ConvergenceWarning, InputError
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.streaming.baseline import Baseline
from tikhon.streaming.cells import Cells, Sums
from tikhon.streaming.stream import Stream
from tikhon.streaming.summed import Chosen, Summed
from tikhon.streaming.sweep import LENGTHS, Flat, Sweep, Swept

_MOST_PASSES = 40
# So many steps free a level of its shrinkage. One that has no events would take any number.
_FREEING_STEPS = 3
# A step is measured by its squared length in standard errors. What is left after one this short is
# of second order.
_SETTLED = 0.1
# A gain below this share of a constant's loss is rounding.
_ROUNDING = 1e-12


def settled(begun: Summed, expansion: Expansion, stream: Stream) -> Summed:
    """``begun``, with the cells of an expansion about the very fit that they lead to."""
    newton = _Newton(begun, expansion, stream)
    fits, chosen = _search(newton)
    if not fits.is_near(chosen.selected.choice.chosen):
        warnings.warn(
            f"The streamed fit had not settled after {newton.passes} passes. Try a larger alpha, "
            "or merge the rarest levels.",
            ConvergenceWarning,
            stacklevel=2,
        )
    baseline = Baseline(newton.sweep.flat, begun.rows.enriched.sample, newton.labels, newton.first)
    freed = _freed(newton, chosen) if newton.swept.moving[0] else None
    return replace(fits.found, settled=chosen, freed=freed, baseline=baseline)


def _freed(newton: "_Newton", chosen: Chosen) -> WorkingPath | None:
    """The fits about that of no penalty, if intervals will rest on it. One step would leave a rare
    level with some of its shrinkage, and too small an error."""
    begun, (model, choice, _) = newton.begun, chosen.selected
    try:
        problem = begun.recipe.family.unshrunk(begun.drawn.sample, model, choice)
    except InputError:
        return None
    if problem.random or not problem.regressors.entries():
        return None
    free = chosen.path.lifted(choice.chosen)
    return newton.settle(newton.fits(alone=True), free, _FREEING_STEPS).paths[0]


def _search(newton: "_Newton") -> tuple["_Fits", Chosen]:
    seen = list[Knobs]()
    while True:
        fits = newton.fits()
        # Far from the fit, the expansion would mislead the choice.
        if newton.is_spent or not seen or fits.is_near(seen[-1]):
            knob = (chosen := fits.choose()).selected.choice.chosen
            if newton.is_spent or fits.length(knob) < _SETTLED:
                return fits, chosen
            # Choices that the noise can't tell apart may each lead to another.
            if knob in seen[1:-1] and knob != seen[-1]:
                break
            seen.append(knob)
        newton.step(fits, seen[-1])
    fits = newton.settle(fits, knob)
    return fits, fits.keep(chosen.selected.choice)


class _Fits:
    """The paths that a pass leads to: that of all rows, ``alone`` or with each split's."""

    def __init__(self, found: Summed, newton: "_Newton", alone: bool) -> None:
        self.sweep, self.swept, self.rounding = newton.sweep, newton.swept, newton.rounding
        self.found, self.folds, self.alone = found, found.folds(found.cells), alone
        self.splits = [] if alone else self.folds.turns
        self._minima: dict[bytes, FloatArray] = {}

    @cached_property
    def paths(self) -> list[WorkingPath]:
        others = [] if self.alone else [path for path, _ in self.folds.splits]
        return cast(list[WorkingPath], [self.found.whole, *others])

    def choose(self) -> Chosen:
        return self.found.choose(self.paths[0], self.folds)

    def keep(self, choice: Choice) -> Chosen:
        """An earlier pass's choice, with this pass's fit and risk."""
        path, knob = self.paths[0], choice.chosen
        risk = self.found.method(path, self.folds).score(np.atleast_1d(knob)).risk.item()
        choice = path.describe(replace(choice, risk=risk, dof=self._dof(knob)))
        return Chosen(path, Selected(path.model(knob), choice, self.folds.held_out(knob)))

    def minima(self, knob: Knobs) -> FloatArray:
        if (key := knob.tobytes()) not in self._minima:
            self._minima[key] = np.column_stack([path.minimum(knob) for path in self.paths])
        return self._minima[key]

    def is_near(self, knob: Knobs) -> bool:
        """Whether the next step is shorter than the fit's own error."""
        return bool(self.length(knob) < np.fmax(self._dof(knob), 1))

    def _dof(self, knob: Knobs) -> float:
        return float(shortcuts.dof(self.paths[0], np.atleast_1d(knob))[0])

    def length(self, knob: Knobs) -> float:
        """That of the longest next step. A split's counts only in the rows that move."""
        if self.splits and not self.sweep.splits:
            return np.inf
        whole, ends, centres = self.paths[0], self.minima(knob).T, self.sweep.centres.T
        gains = [whole.distance(ends[0], centres[0])]
        for k, (train, _) in enumerate(self.splits, 1):
            if present := [number for number in train if number in self.swept.moving[k]]:
                sums = self.swept.moving[k].union(present).sums
                gains.append(whole.distance(ends[k], centres[k], sums))
        unit = whole.dispersion() * whole.sums.weight / whole.count or 1
        return (float(np.max(gains)) - self.rounding) / unit


class _Newton:
    """The ``first`` pass, and the last: what its ``sweep`` has ``swept``."""

    def __init__(self, begun: Summed, expansion: Expansion, stream: Stream) -> None:
        self.begun, self.expansion, self.stream, self.passes = begun, expansion, stream, 0
        rows, (links, add_up, add_plain, size, start, _) = begun.rows, expansion
        parts = Flat.of(rows.enriched.sample), size, links, add_up, add_plain, start[:, None]
        self.first = self._expand(Sweep(rows.dealer, rows.encoder, *parts))
        flat = self.first.flat[0].sum()
        reached = sum(cell.sums.risk for cell in self.first.steady.values())
        # A fit to the drawn rows can explode on a long tail, and each step would regain but little.
        if not reached - flat <= abs(flat):
            constant = np.zeros_like(self.sweep.centres)
            constant[0] = self.sweep.flat.constant
            self.first = self._expand(replace(self.sweep, centres=constant))
        self.labels = rows.dealer.labels(rows.enriched.raw)
        self.rounding = _ROUNDING * abs(flat)

    @property
    def is_spent(self) -> bool:
        return self.passes >= _MOST_PASSES

    def fits(self, alone: bool = False) -> _Fits:
        first, swept, (raw, sample, _) = self.first, self.swept, self.begun.rows.enriched
        tangents, labels = list(self.sweep.tangents(sample)), self.labels
        at_fits, in_cells = self._strays()
        places = {held: k for k, (_, held) in enumerate(self.sweep.splits, 1)}
        if swept.strays:
            labels = np.where(np.isin(raw.numbers, swept.strays.rows.numbers), -1, labels)

        def sums(held: int | None) -> Sums:
            place = 0 if held is None else places.get(held, 0)
            cells = swept.steady + swept.moving[place]
            for k, cell in cells.items():
                own = {"plain": first.steady[k].sums.plain, "drawn": np.flatnonzero(labels == k)}
                own["strays"] = ((at_fits[place], in_cells[k]),) if k in in_cells else ()
                cells[k] = replace(cell, sums=replace(cell.sums, **own))
            return Sums(partial(self.expansion.path, tangents[place]), cells)

        path, cells = sums(None)
        return _Fits(replace(self.begun, path=path, cells=cells, by_split=sums), self, alone)

    def _strays(self) -> tuple[list[Tangent], dict[int, IntArray]]:
        """Their tangent at each fit, and their places in it by cell."""
        if self.swept.strays is None:
            return [], {}
        rows, raw = self.begun.rows, self.swept.strays.rows
        sample = replace(rows.encoded(raw, raw.weights), weights=raw.weights)
        labels = rows.dealer.labels(raw)
        tangents, cells = list(self.sweep.tangents(sample)), np.unique(labels).tolist()
        return tangents, {k: np.flatnonzero(labels == k) for k in cells}

    def settle(self, fits: _Fits, knob: Knobs, steps: int = _MOST_PASSES) -> _Fits:
        for _ in range(steps):
            if self.is_spent or fits.length(knob) < _SETTLED:
                break
            self.step(fits, knob)
            fits = self.fits(fits.alone)
        return fits

    def step(self, fits: _Fits, knob: Knobs) -> None:
        """A whole step is taken unless a shorter one is sure to gain twice as much."""
        ends = fits.minima(knob)
        starts = np.broadcast_to(self.sweep.centres[:, : ends.shape[1]], ends.shape)
        sweep = replace(self.sweep, add_plain=None, splits=fits.splits)
        distances = list(map(WorkingPath.distance, fits.paths, ends.T, starts.T))
        gains = np.outer(distances, LENGTHS * (2 - LENGTHS)) + self.rounding
        gains -= self._expand(replace(sweep, centres=ends, starts=starts)).missed
        gains = np.nan_to_num(gains, nan=-np.inf)
        whole = (2 * gains[:, 0] >= gains.max(axis=1)) & (gains[:, 0] > 0)
        if not whole.all():
            # A split's step has been checked on the moving rows alone.
            lengths = np.where(whole, 1, LENGTHS[gains.argmax(axis=1)])
            centres = starts + np.minimum(lengths, lengths[0]) * (ends - starts)
            self._expand(replace(sweep, centres=centres, starts=None))

    def _expand(self, sweep: Sweep) -> Swept:
        swept = self.stream.total(sweep)
        self.begun.check(swept.steady + swept.moving[0] if swept else Cells())
        assert swept is not None
        self.sweep, self.swept, self.passes = sweep, swept, self.passes + 1
        return swept
