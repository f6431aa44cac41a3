"""What the linear paths that are solved alpha by alpha share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from tikhon.contracts import Axis, Choice, Split, Validation, ladder
from tikhon.contracts.shortcuts import Digest
from tikhon.families.linear.level_uncertainty import LevelUncertainty
from tikhon.families.linear.model import LinearModel, Uncertainty
from tikhon.families.linear.path import LinearBase, LinearPath, PenalizedDesign
from tikhon.families.linear.solvers.glm_problem import GlmProblem
from tikhon.families.linear.solvers.lone_events import departures, further_moves
from tikhon.families.linear.solvers.newton import Datafit
from tikhon.families.linear.solvers.warm_starts import Fits, GroupPenalty
from tikhon.families.shared.kept_folds import KeptFolds
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix, Rows

T = TypeVar("T")

# The folds' own paths are kept between rounds of a search up to this many numbers.
_KEPT_VALUES = 2**26
_RIDGE_PER_DECADE = 8
# Smaller designs spend their time in Python, where threads only queue.
_THREADED_CELLS = 50_000


class IterativeBase(LinearBase):
    @abstractmethod
    def fits(self, alphas: FloatArray) -> Fits:
        """Fits to all rows that are exact enough to score."""

    @abstractmethod
    def solve_finally(self, alpha: float) -> Fits:
        """One fit, to full precision."""

    @abstractmethod
    def automatic_alphas(self) -> Axis: ...

    def uncertainty(self, alpha: float) -> Uncertainty | None:
        return None

    def level_uncertainty(self, alpha: float) -> LevelUncertainty | None:
        return None

    @property
    def group_penalty(self) -> GroupPenalty:
        return self.terms.group_penalty

    @cached_property
    def penalty_with_intercept(self) -> GroupPenalty:
        return self.group_penalty.standardized(self.scaling[1]).with_intercept()

    def scales(
        self, relative_spread: FloatArray | float = 1.0, terms: PenalizedDesign | None = None
    ) -> FloatArray:
        """What the penalty multiplies the intercept and standardized weights by, in some rows."""
        spread = self.scaling[1]
        scales = (terms or self.terms).scales(relative_spread * spread)
        return np.append(self.terms.intercept, scales / np.where(spread > 0, spread, 1))

    @cached_property
    def _finals(self) -> dict[float, Fits]:
        return {}

    def final(self, alpha: float) -> Fits:
        if alpha not in self._finals:
            self._finals[alpha] = self.solve_finally(alpha)
        return self._finals[alpha]

    def axes(self) -> list[Axis]:
        if self.terms.alpha is not None:
            return [Axis.given("alpha", self.terms.alpha)]
        penalized = self.terms.factors * self.scaling[1]
        return [self.automatic_alphas() if penalized.any() else Axis("alpha", np.ones(1))]

    def ridge_alphas(self, curvature: float) -> Axis:
        """A decade at a time across the columns' own curvatures, and then closer."""
        ridges = self.terms.factors * self.scales()[1:] ** 2
        own = curvature / ridges[ridges > 0]
        # Learned factors are meant to hold levels back. The columns' own units mean nothing.
        weakest = np.clip(np.median(own) / own.max(), 1e-5 * (self.terms.scale is None), 1e-3)
        values = ladder(1e5 * own.max(), 1e-10 * np.median(own), _RIDGE_PER_DECADE)
        decades = np.arange(4, 6 + np.round(-np.log10(weakest)), dtype=np.intp)
        return Axis("alpha", values, (decades * _RIDGE_PER_DECADE).tolist())

    def per_link(self, values: FloatArray) -> FloatArray:
        """Drop the last axis unless there is a link per class or target."""
        return values if values.shape[-1] > 1 else values[..., 0]

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return self.per_link(self.fits(knobs["alpha"]).link(self.terms.matrix(x)))

    def model(self, knob: Knobs) -> LinearModel:
        """With many targets, each has its own alpha."""
        alpha, *others = (alphas := np.ravel(knob["alpha"])).tolist()
        fit = self.final(alpha)
        coef, intercept = fit.dense(len(self.terms.factors))[:, 0], fit.intercept[0].copy()
        for other in set(others) - {alpha}:
            fit, own = self.final(other), alphas == other
            coef[:, own], intercept[own] = fit.dense(len(coef))[:, 0, own], fit.intercept[0, own]
        return LinearModel(
            self.terms.design,
            self.per_link(coef),
            np.asarray(self.per_link(intercept)),
            self.uncertainty(alpha),
            odds=self.loss.link.odds,
            level_uncertainty=self.level_uncertainty(alpha),
        )

    def describe(self, choice: Choice) -> Choice:
        width, alphas = len(self.terms.factors), choice.curve.knob["alpha"]
        path = self.fits(alphas).dense(width)
        for alpha in np.unique(choice.chosen["alpha"]).tolist():
            path[:, alphas == alpha] = self.final(alpha).dense(width)
        path = self.terms.design.restate_coef(self.per_link(path))
        return choice.with_attributes(coef_path=np.moveaxis(path, 0, -1))


class IterativePath(IterativeBase, LinearPath):
    @cached_property
    def problem(self) -> GlmProblem:
        sample, spread = self.sample, self.scaling[1]
        centred = self.terms.intercept
        origin = float(self.shares @ sample.y) if sample.loss.quadratic and centred else 0.0
        datafit = Datafit(sample.loss, sample.y - origin, sample.offset)
        shift, penalty = self.shift, self.penalty_with_intercept
        return GlmProblem(self.z, shift, spread, self.shares, datafit, origin, penalty, centred)

    @cached_property
    def shares(self) -> FloatArray:
        return self.sample.weights / len(self.sample)

    @cached_property
    def _departures(self) -> Matrix:
        return departures(self.z)

    def digested(
        self, knobs: Knobs, newton_left_out: Callable[[float], FloatArray], digest: Digest[T]
    ) -> list[T]:
        """Approximate leave-one-out, from the links that one Newton step leads to."""
        alphas = knobs["alpha"].tolist()
        links = [self._beyond_newton(newton_left_out(alpha), alpha) for alpha in alphas]
        blocks = row_blocks(len(self.sample), len(links))
        return [digest(rows, np.stack([link[rows] for link in links], axis=1)) for rows in blocks]

    def _beyond_newton(self, link: FloatArray, alpha: float) -> FloatArray:
        suits = self.group_penalty.is_ridge and not self.terms.bounds and self.loss.link.ratio
        if not (suits and self._departures.nnz):
            return link
        ridges = alpha * self.terms.factors * (self.scales()[1:] * self.scaling[1]) ** 2
        datafit, fitted = self.problem.datafit, self.fits(np.array([alpha])).link(self.z)[:, 0]
        moves = further_moves(datafit, fitted, self.shares, self._departures, ridges)
        return link + self.per_link(moves)

    def total_loss(self, fits: Fits, rows: IntArray | None = None) -> FloatArray:
        """Each fit's weighted loss, summed over some rows (by default all)."""
        count, total = len(self.sample if rows is None else rows), np.zeros(1)
        dense = isinstance(self.z, np.ndarray)
        for block in row_blocks(count, max(fits.intercept.size, len(fits.columns) * dense)):
            part: Rows = block if rows is None else rows[block]
            total = total + self.sample.total_loss(part, self.per_link(fits.link(self.z, part)))
        return total

    def train(self, knobs: Knobs) -> FloatArray:
        return self.total_loss(self.fits(knobs["alpha"])) / len(self.sample)

    def validation(self, splits: Sequence[Split]) -> Validation:
        return SeparateFolds(self, splits)


class SeparateFolds(KeptFolds):
    """Each fold has a path of its own, which keeps its warm starts if there is room."""

    def __init__(self, path: LinearPath, splits: Sequence[Split]) -> None:
        super().__init__(path, splits)
        self.cells = path.z.size

    def has_room(self) -> bool:
        return 3 * self.cells * len(self.splits) <= _KEPT_VALUES

    def work(self, knobs: Knobs) -> float:
        return np.inf if self.cells > _THREADED_CELLS else 0
