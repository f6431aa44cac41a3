"""The smoothing spline as a Kalman smoother: exact, and O(n) in time and memory.

The minimizer of ``sum(w * (y - f)**2) + penalty * integral(f^(m)**2 / flex)`` is the mean of an
integrated Wiener process that is seen with noise at the knots. One filter runs from each end.
Where they meet at a knot they give its value as the other knots see it, and so its leverage and
its leave-one-out prediction. The usual banded equations lose their digits when knots lie close.

References
----------
Wahba (1978), Improper priors, spline smoothing and the problem of guarding against model errors in
regression, JRSS B 40.
Wecker and Ansley (1983), The signal extraction approach to nonlinear regression and spline
smoothing, JASA 78.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tikhon.errors import require_memory
from tikhon.families.spline import cubic, kalman
from tikhon.families.spline.cubic_precision import diffusion_of
from tikhon.numerics.threads import cores, map_threads, row_blocks
from tikhon.plain import FloatArray, IntArray


class Totals(NamedTuple):
    """One value per penalty. ``rss`` is the weighted sum of squared residuals, ``objective``
    has the penalty added, and ``log_det`` is the log determinant in the restricted likelihood."""

    rss: FloatArray
    trace: FloatArray
    objective: FloatArray
    log_det: FloatArray


class Cavity(NamedTuple):
    """The value at a knot, given all other knots. The noise has unit variance at unit weight."""

    precision: FloatArray
    mean: FloatArray


@dataclass(frozen=True, eq=False)
class StateSpace:
    """Sorted knots. Those of zero weight are only looked at.

    Penalties and derivatives are on the scale where ``unit`` is 1. That is the knots' range, or
    the period, within which they then lie. ``flex[i]`` belongs to the stretch after knot i.
    """

    knots: FloatArray
    flex: FloatArray
    weights: FloatArray
    y: FloatArray
    order: int
    unit: float
    periodic: bool

    @cached_property
    def gaps(self) -> FloatArray:
        """The last leads back to the first knot if the spline is periodic, and is 0 if not."""
        gaps = np.empty(len(self.knots))
        np.subtract(self.knots[1:], self.knots[:-1], out=gaps[:-1])
        gaps[-1] = self.unit - (self.knots[-1] - self.knots[0]) if self.periodic else 0
        return np.divide(gaps, self.unit, out=gaps)

    @property
    def unpenalized(self) -> int:
        """The dimension of the polynomials that the penalty does not see."""
        return 1 if self.periodic else self.order

    @property
    def in_lanes(self) -> bool:
        """Whether many penalties cost no more than one."""
        return self.order == 2 and not self.periodic

    def solve(self, penalty: float) -> tuple[FloatArray, Cavity]:
        """The value and ``2 * order - 1`` derivatives just after each knot, and its cavity."""
        if self.in_lanes:
            table = cubic.solve(self._arrays, float(diffusion_of(penalty)))
        else:
            table = self._smooth(penalty)[0]
        return table[:, :-2], self._settled(Cavity(table[:, -2], table[:, -1]), slice(None))

    def totals(self, penalties: FloatArray) -> Totals:
        if self.in_lanes:
            parts = [self._lanes(batch, np.empty(0, np.intp))[0] for batch in _batches(penalties)]
            return Totals(*np.concatenate(parts, axis=1)[:, : len(penalties)])

        def at(penalty: float) -> FloatArray:
            table, objective, log_det = self._smooth(penalty)
            precision, total = table[:, -2], table[:, -2] + self.weights
            rss = self.weights @ ((self.y - table[:, -1]) * (precision / total)) ** 2
            # The prior is conditioned on the curve's closing, whose chance depends on the penalty.
            closing = -np.log(diffusion_of(penalty)) if self.periodic else 0
            return np.array([rss, np.sum(self.weights / total), objective, log_det + closing])

        return Totals(*np.transpose(map_threads(at, penalties, self._work * len(penalties))))

    def cavity(self, penalties: FloatArray, knots: IntArray) -> Cavity:
        """Arrays shaped (knots, penalties), for distinct knots."""
        require_memory(
            4 * len(knots) * max(len(penalties), cubic.LANES),
            f"Predicting {len(knots):,} rows at {len(penalties):,} alphas",
            'Give fewer alphas, or use risk="reml" or risk="gcv".',
        )
        if self.in_lanes:
            slots = np.full(len(self.y), -1)
            slots[knots] = np.arange(len(knots))
            parts = [self._lanes(batch, slots)[1] for batch in _batches(penalties)]
        else:
            work = self._work * len(penalties)
            parts = map_threads(lambda one: self._smooth(one)[0][knots, -2:, None], penalties, work)
        both = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        return self._settled(Cavity(*both[..., : len(penalties)].swapaxes(0, 1)), knots)

    def at(self, penalties: FloatArray, x: FloatArray) -> Cavity:
        """The value at new points, given all knots: arrays shaped (points, penalties)."""
        points, which = np.unique(x, return_inverse=True)
        places = np.searchsorted(self.knots, points)
        before = places - 1 if self.periodic else np.maximum(places - 1, 0)
        longer = replace(
            self,
            knots=np.insert(self.knots, places, points),
            flex=np.insert(self.flex, places, self.flex[before]),
            weights=np.insert(self.weights, places, 0),
            y=np.insert(self.y, places, 0),
        )
        precision, mean = longer.cavity(penalties, places + np.arange(len(points)))
        return Cavity(precision[which], mean[which])

    def _settled(self, cavity: Cavity, knots: IntArray | slice) -> Cavity:
        """Where the other knots are too few to fix a polynomial, take the one of least degree."""
        if len(self.y) > self.unpenalized:
            return cavity
        mean = self.y
        if len(self.y) > 1:
            mean = replace(self, order=self.order - 1).solve(np.inf)[1].mean
        nothing = np.zeros(cavity.mean.shape)
        return Cavity(nothing, (nothing.T + mean[knots]).T)

    @property
    def _arrays(self) -> cubic.Knots:
        return cubic.Knots(self.gaps, self.flex, self.weights, self.y)

    @property
    def _work(self) -> float:
        return 2000 * len(self.y)

    def _smooth(self, penalty: float) -> tuple[FloatArray, float, float]:
        require_memory(
            len(self.y) * (2 + self.order * (1 + self.periodic)) ** 2 * cores(),
            f"A spline of order {self.order} on {len(self.y):,} knots",
            "Round x to fewer distinct values, or use a lower order.",
        )
        diffusions, rule = self.flex * diffusion_of(penalty), gauss_rule(self.order)
        return kalman.smooth(self.gaps, diffusions, self.weights, self.y, rule, self.periodic)

    def _lanes(self, diffusions: FloatArray, slots: IntArray) -> tuple[FloatArray, FloatArray]:
        given, work = (self._arrays, diffusions), 400 * len(self.y)
        (left, objective, log_det), (right, _, _) = map_threads(
            lambda backward: cubic.run_filter(*given, backward), (False, True), work
        )
        cavity = np.empty((slots.max(initial=-1) + 1, 2 * cubic.LANES))
        sums = map_threads(
            lambda run: cubic.smooth(*given, left, right, run.start, run.stop, slots, cavity),
            row_blocks(len(left), cubic.BLOCK, 2**15),
            work,
        )
        rss, trace = np.sum(sums, axis=0).reshape(2, -1)
        return np.stack([rss, trace, objective, log_det]), cavity.reshape(-1, 2, cubic.LANES)


@cache
def gauss_rule(count: int) -> FloatArray:
    """Nodes and weights on [0, 1], as columns."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.column_stack([nodes + 1, weights]) / 2


def _batches(penalties: FloatArray) -> FloatArray:
    batches = -(-len(penalties) // cubic.LANES)
    return np.resize(diffusion_of(penalties), (batches, cubic.LANES))
