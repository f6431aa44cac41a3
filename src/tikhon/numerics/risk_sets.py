"""Who is at risk at each event time, and Cox's partial likelihood over those sets.

Weights and links are shaped (fits, rows). A row of weight zero is in no risk set, so the folds of
a cross-validation share one sort.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.numerics import risk_set_loops as loops
from tikhon.plain import BoolArray, FloatArray, IntArray

# Within this distance of the usual link, squares of sums of hazards stay in range.
_MAX_LINK = 150
_GLANCE_ROWS = 32
_NONE = np.empty((0, 0))


class RiskSets:
    """A row is at risk in its stratum while ``entry < t <= duration``.

    ``times`` and ``strata`` are those of the slots; one that opens a stratum has a time of -inf.
    """

    def __init__(
        self,
        duration: FloatArray,
        event: BoolArray,
        entry: FloatArray,
        strata: IntArray,
        sizes: FloatArray | None = None,
    ) -> None:
        self.event, events = event, np.flatnonzero(event)
        times = np.append(-np.inf, np.unique(duration[events]))
        start, end = (
            strata * len(times) + np.searchsorted(times, one, "right") - 1
            for one in (entry, duration)
        )
        keys = np.union1d(np.unique(strata) * len(times), end[events])
        self.strata, self.times = keys // len(times), times[keys % len(times)]
        first, last = (np.searchsorted(keys, one, "right") - 1 for one in (start, end))
        # A row that sees no event goes in a slot that counts for nothing.
        ends: Any = [np.where(first < last, one, 0).astype(np.uint32) for one in (first, last)]
        opens = np.isinf(self.times)
        sizes = np.ones(len(events)) if sizes is None else sizes[events]
        delayed = not opens[ends[0]].all()
        self.slots = loops.Slots(opens, ends[0], ends[1], events.astype(np.uint32), sizes, delayed)

    def losses(self, weights: FloatArray, links: FloatArray) -> FloatArray:
        """Each fit's negative log partial likelihood."""
        arrays, _ = _arrays(weights, links)
        return loops.likelihoods(self.slots, *arrays, np.empty((1, 5, len(self.times))), _NONE)

    def added_losses(self, weights: FloatArray, added: FloatArray, links: FloatArray) -> FloatArray:
        """What further weights add to each fit's loss."""
        (whole, centred, hazards), _ = _arrays(weights + added, links)
        terms = np.empty((1, 5, len(self.times)))
        losses = loops.likelihoods(self.slots, whole, centred, hazards, terms, _NONE)
        hazards *= np.divide(weights, whole[0], out=0.0 * weights, where=weights > 0)
        whole[:] = weights
        return losses - loops.likelihoods(self.slots, whole, centred, hazards, terms, _NONE)

    def at(self, weights: FloatArray, links: FloatArray) -> "Likelihood":
        arrays, centres = _arrays(weights, links)
        terms, expected = np.empty((len(links), 5, len(self.times))), np.empty(links.shape)
        losses = loops.likelihoods(self.slots, *arrays, terms, expected)
        return Likelihood(self, *arrays, centres, terms, expected, losses)

    def ordered_pairs(self, weights: FloatArray, links: FloatArray) -> tuple[float, float]:
        """The two sums of Harrell's concordance: each event is paired with the rows that are at
        risk then and have no event then, and the pair is in order if its link is the higher."""
        ordered, pairs = loops.ordered_pairs(*self._pairing(weights, links)[1:]).sum(axis=1)
        return float(ordered), float(pairs)

    def pairs_by_row(self, weights: FloatArray, links: FloatArray) -> FloatArray:
        """Those two sums over the pairs that each row is in, so that a pair counts twice."""
        rows, ranks, changes, asks = self._pairing(weights, links)
        as_event = loops.ordered_pairs(ranks, changes, asks)
        # The same steps in reverse, with the roles swapped, pair each row with the events it met.
        turned = (np.ascontiguousarray(part[::-1]) for part in (ranks.max() - ranks, asks, changes))
        sums = as_event + loops.ordered_pairs(*turned)[:, ::-1]
        return np.array([np.bincount(rows, part) for part in sums])

    def _pairing(
        self, weights: FloatArray, links: FloatArray
    ) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
        """The row, the rank, the change and the weight that asks, at each step."""
        slots, none = self.slots, np.zeros(len(links))
        last, first = slots.exit.astype(np.intp), slots.entry.astype(np.intp)
        # Backwards in time, a slot's steps are: censored rows come, events ask, events come, and
        # rows that had not yet entered go.
        steps = np.concatenate([4 * last + np.where(self.event, 1, 3), 4 * last + 2, 4 * first + 4])
        order = np.argsort(-steps, kind="stable")
        ranks = np.tile(np.unique(links, return_inverse=True)[1], 3)
        changes = np.concatenate([weights, none, -weights])
        asks = np.concatenate([none, weights * self.event, none])
        return order % len(links), ranks[order], changes[order], asks[order]

    def kaplan_meier(self, weights: FloatArray, times: FloatArray | float) -> FloatArray:
        """The share that survives each time, of rows in one stratum."""
        slots, count = self.slots, len(self.times)
        net = np.bincount(slots.exit, weights, count) - np.bincount(slots.entry, weights, count)
        at_risk, failing = np.cumsum(net[::-1])[::-1], self.event_weights(weights)
        lost = np.divide(failing, np.maximum(at_risk, failing), out=0 * failing, where=failing > 0)
        return np.cumprod(1 - lost)[np.searchsorted(self.times, times, "right") - 1]

    def event_weights(self, weights: FloatArray) -> FloatArray:
        """The total weight of each slot's events."""
        return np.bincount(self.slots.exit, weights * self.event, len(self.times)) * 1.0


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The negative log partial likelihood about some links, from which ``centres`` were taken.

    ``expected`` is each row's weighted expected events. As a diagonal, it bounds the Hessian.
    """

    sets: RiskSets
    weights: FloatArray
    links: FloatArray
    hazards: FloatArray
    centres: FloatArray
    terms: FloatArray
    expected: FloatArray
    losses: FloatArray

    @property
    def gradient(self) -> FloatArray:
        return self.expected - self.weights * self.sets.event

    @property
    def baseline_hazards(self) -> FloatArray:
        """What each slot adds to the cumulative hazard of a row whose link is the centre."""
        return self.terms[:, 0]

    @property
    def saturated(self) -> bool:
        """Whether events' links have run out of range. One alone may have a gross value."""
        return bool(np.sum(np.abs(self.links[:, self.sets.event]) >= _MAX_LINK) > 1)

    def times_hessian(self, vectors: FloatArray, means: FloatArray = _NONE) -> FloatArray:
        """There is a vector for each fit, or any number for a single fit."""
        vectors = np.ascontiguousarray(vectors, np.float64)
        parts = self.links, self.hazards, self.terms, self.expected
        return loops.hessian_products(self.sets.slots, *parts, vectors, means)

    def score_residuals(self, columns: FloatArray) -> FloatArray:
        """Each row's part in a single fit's score along these columns (Lin and Wei, 1989)."""
        sets, means = self.sets, np.empty((len(columns), len(self.sets.times)))
        residuals, events = -self.times_hessian(columns, means), sets.slots.events
        own = sets.slots.exit[events]
        centred = columns[:, events] - means[:, own] / sets.event_weights(self.weights[0])[own]
        residuals[:, events] += self.weights[0, events] * centred
        return residuals

    def row_losses(self) -> FloatArray:
        """To first order, what each row adds to the loss of all the others."""
        sets, events = self.sets, self.sets.slots.events
        losses, own = self.gradient, sets.slots.exit[events]
        for loss, weights, links, rates in zip(
            losses, self.weights, self.links, self.baseline_hazards, strict=True
        ):
            sizes = sets.event_weights(weights)[own] / rates[own]
            loss[events] += weights[events] * (np.log(sizes) - links[events])
        return losses


def _arrays(
    weights: FloatArray, links: FloatArray
) -> tuple[tuple[FloatArray, FloatArray, FloatArray], FloatArray]:
    """Weights, centred links and hazards as the loops take them; and the centres."""
    glance = np.sort(links[:, :: links.shape[1] // _GLANCE_ROWS + 1], axis=1)
    centres = glance[:, glance.shape[1] // 2].astype(np.float64)
    centred = np.subtract(links, centres[:, None], order="C")
    np.clip(centred, -_MAX_LINK, _MAX_LINK, out=centred)
    hazards, spread = np.exp(centred), np.empty(links.shape)
    spread[:] = weights
    hazards *= spread
    return (spread, centred, hazards), centres
