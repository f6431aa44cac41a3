"""Fitting under any smooth loss from sums, by way of its quadratic expansion about one fit.

A row with gradient g and hessian h at the link c has the deviance of least squares with the weight
h and the response c - g / h, up to a constant and a remainder of third order. That is summed over
all rows, and the remainder is measured on drawn ones.

References
----------
Wood, Goude and Shaw (2015), Generalized additive models for large data sets, JRSS C 64.
Rad and Maleki (2020), A scalable estimate of the out-of-sample prediction error via approximate
leave-one-out cross-validation, JRSS B 82: one Newton step stands for a refit.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tikhon.contracts.model import Model
from tikhon.contracts.path import Family, Selector
from tikhon.contracts.summing import SummedPath
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix

# An estimate may be off by this share of its variance, and still get an interval.
_TOLERATED = 0.1

AddUp = Callable[[Matrix, FloatArray, FloatArray, IntArray], Any]
Links = Callable[[FloatArray, Matrix], FloatArray]
"""``links(coef, x)`` has a column for each of ``coef``."""


@dataclass(frozen=True, eq=False)
class Tangent:
    """Drawn rows, their ``centre`` of expansion, and their unweighted derivatives there.

    Links lack the offset, and have a column for each candidate.
    """

    sample: Sample
    centre: FloatArray
    gradient: FloatArray
    hessian: FloatArray

    def rise(
        self, rows: IntArray, predict: Callable[[Matrix], FloatArray], expected: FloatArray
    ) -> FloatArray:
        """The mean rise in risk from the centre, over all the rows that these were drawn from.

        The expansion has ``expected`` for that. The drawn rows' true rises are regressed on it, so
        it counts in full where it holds, and hardly at all where it fails.
        """
        sums = np.zeros((4, len(expected)))
        weights = self.sample.weights[rows] / self.sample.weights[rows].sum()
        for block in row_blocks(len(rows), len(expected)) if len(rows) else ():
            guess, true = self.rises(rows[block], predict)
            missed = true - guess
            sums += weights[block] @ np.array([guess, missed, guess * missed, guess**2])
        guess, missed, product, square = sums
        spread = np.maximum(square - guess**2, 1e-12 * square + 1e-300)
        slope = np.clip((product - guess * missed) / spread, -1, 0)
        return expected + missed + slope * (expected - guess)

    def rises(
        self, rows: IntArray, predict: Callable[[Matrix], FloatArray]
    ) -> tuple[FloatArray, FloatArray]:
        """Each row's rise in risk from the centre: by the expansion, and in truth."""
        links = predict(self.sample.x[rows])
        step = links - (centre := self.centre[rows, None])
        guess = step * (2 * self.gradient[rows, None] + self.hessian[rows, None] * step)
        return guess, self._risk(rows, links) - self._risk(rows, centre)

    def shortfall(self, rows: IntArray, weights: FloatArray, links: FloatArray) -> FloatArray:
        """The most mean deviance that one more Newton step could gain on the expansion's fits."""
        sample, hessian = self.sample, self.hessian[rows, None]
        gradient = sample.loss.derivatives(sample.y[rows, None], self._whole(rows, links))[0]
        missed = gradient - self.gradient[rows, None] - hessian * (links - self.centre[rows, None])
        return weights @ missed**2 / (weights @ hessian)

    def _risk(self, rows: IntArray, links: FloatArray) -> FloatArray:
        return self.sample.loss.risk(self.sample.y[rows, None], self._whole(rows, links))

    def _whole(self, rows: IntArray, links: FloatArray) -> FloatArray:
        return links if self.sample.offset is None else links + self.sample.offset[rows, None]


@dataclass(frozen=True, eq=False)
class Working:
    """The expansion of some rows' loss, of which ``drawn`` are in the ``Tangent``.

    ``products`` are the family's sums under the working weights, and ``plain`` under the rows' own.
    The others are weighted totals at the centre: ``squares`` of the working residuals, and
    ``pearson`` of Pearson's. ``strays`` are rows that no drawn ones could stand for, each with its
    place in a tangent that has their own weights.
    """

    products: Any
    plain: Any
    weight: float
    risk: float
    squares: float
    pearson: float
    drawn: IntArray = field(default_factory=lambda: np.empty(0, np.intp))
    strays: tuple[tuple[Tangent, IntArray], ...] = ()

    def __add__(self, other: "Working") -> "Working":
        return Working(
            self.products + other.products,
            self.plain and self.plain + other.plain,
            self.weight + other.weight,
            self.risk + other.risk,
            self.squares + other.squares,
            self.pearson + other.pearson,
            np.append(self.drawn, other.drawn),
            self.strays + other.strays,
        )


class WorkingPath(SummedPath):
    """The fits that minimize an expansion. Coefficients have a column for each candidate."""

    def __init__(
        self, family: Family, links: Links, tangent: Tangent, sums: Working, count: int
    ) -> None:
        super().__init__(family, count)
        self.links, self.tangent, self.sums, self.loss = links, tangent, sums, tangent.sample.loss

    @abstractmethod
    def coefficients(self, knobs: Knobs) -> FloatArray:
        """Exact enough to score."""

    @abstractmethod
    def minimum(self, knob: Knobs) -> FloatArray:
        """The coefficients of ``model``: one Newton step from the centre."""

    @abstractmethod
    def squares(self, coef: FloatArray, products: Any) -> FloatArray:
        """The weighted sums of squared working residuals."""

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return self.links(self.coefficients(knobs), x)

    def train(self, knobs: Knobs) -> FloatArray:
        return self.loss_on(knobs, self.sums) / self.sums.weight

    def loss_on(self, knobs: Knobs, sums: Working) -> FloatArray:
        coef = self.coefficients(knobs)
        expected = self.squares(coef, sums.products) - sums.squares
        predict, weight = partial(self.links, coef), sums.weight
        loss = np.full(len(knobs), sums.risk)
        for tangent, rows in sums.strays:
            weights, (guess, true) = tangent.sample.weights[rows], tangent.rises(rows, predict)
            loss, expected = loss + weights @ true, expected - weights @ guess
            weight -= weights.sum()
        if not len(sums.drawn):
            return loss + expected
        return loss + weight * self.tangent.rise(sums.drawn, predict, expected / weight)

    def dispersion(self, dof: float = 0.0) -> float:
        if self.loss.known_dispersion:
            return self.loss.dispersion
        return self.sums.pearson / self.sums.weight * self.count / max(self.count - dof, 1)

    def distance(self, one: FloatArray, other: FloatArray, sums: Working | None = None) -> float:
        """The squared difference of two fits' links, summed under the working weights: of this
        path's rows, or of those behind other ``sums``."""
        ends = np.column_stack([one, other, (one + other) / 2])
        return float(self.squares(ends, (sums or self.sums).products) @ [2, 2, -4])

    def unpenalized(self, knob: Knobs) -> Model:
        coef, rows, sample = self.minimum(knob), self.sums.drawn, self.tangent.sample
        links = self.links(coef[:, None], sample.x[rows])
        error = self.count * self.tangent.shortfall(rows, sample.weights[rows], links)[0]
        if not error <= _TOLERATED * self.dispersion() * len(coef):
            raise InputError(
                "The fit without a penalty is too far from this streamed one. For intervals, fit "
                "with alpha=0 (--model linear), or in memory."
            )
        return self.model(knob)


class Expansion(NamedTuple):
    """A family with its terms placed. Its first three functions are sent to workers."""

    links: Links
    add_up: AddUp
    """``add_up(x, response, weights, rows)`` gives the ``products``."""
    add_plain: AddUp
    """The same, for two responses: the stabilized target, and the residual of a constant."""
    size: int
    start: FloatArray
    """Coefficients that suit the drawn rows. The first is the intercept."""
    path: Callable[[Tangent, Working, int], WorkingPath]


@runtime_checkable
class Expandable(Protocol):
    """A family that can be fitted from the sums of an expansion."""

    def expansion(self, drawn: Drawn, pilot: Sample, selector: Selector) -> Expansion:
        """Place the terms on the drawn rows, and make a first fit to the ``pilot`` rows."""
