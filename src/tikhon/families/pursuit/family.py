"""Projection pursuit: a sum of splines of learned projections."""

from dataclasses import dataclass

import numpy as np

from tikhon.contracts import Axis, Family, KnobValues, grid
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.pursuit.model import PursuitModel
from tikhon.families.pursuit.ridge_functions import Points, PursuitFit
from tikhon.families.pursuit.search import add_term
from tikhon.families.shared.trained import TrainedPath, improvement
from tikhon.families.shared.training_rows import TrainingRows
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray, Knobs

MAX_TERMS = 20
_ROUNDING = 1e-8  # What is left below this share of the variance is not worth a term.


@dataclass(frozen=True, eq=False)
class ProjectionPursuit(Family):
    terms: KnobValues = None

    name = "projection pursuit"

    def path(self, sample: Sample) -> "PursuitPath":
        return PursuitPath(self, sample)


class PursuitPath(TrainedPath):
    family: ProjectionPursuit

    def __init__(self, family: ProjectionPursuit, sample: Sample) -> None:
        super().__init__(family, sample)
        self._models: list[PursuitModel] = []
        self._fit: PursuitFit | None = None
        self._rng = np.random.default_rng(sample.seed)

    def axes(self) -> list[Axis]:
        if self.family.terms is None:
            most = MAX_TERMS if self.width > 1 else 1
            # A product of two columns takes two terms, of which the first may gain little.
            return [Axis("terms", np.arange(most + 1), range(3), margin=2)]
        axis = Axis.given("terms", self.family.terms, counts=True)
        if axis.values[-1] > MAX_TERMS:
            raise InputError(f"terms goes up to {MAX_TERMS}. For more, use a network.")
        return [axis]

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        hopeful = improvement(risk, axes[0].margin) > 0 and risk.min() > _ROUNDING * risk[0]
        return grid(terms=axes[0].values[: len(scored) + hopeful])

    def memory(self, ends: Knobs) -> float:
        terms, rows = float(ends["terms"].max()), len(self.sample)
        return rows * (self.width + 12 * terms) + 2 * (terms * (min(self.width, rows) + 42)) ** 2

    def work(self, ends: Knobs) -> float:
        # With few rows, most of the time is Python's, and threads would only wait for each other.
        return 300.0 * len(self.sample) * self.width

    def model(self, knob: Knobs) -> PursuitModel:
        with single_threaded():
            while len(self._models) <= knob["terms"]:
                if not self._models:
                    self._rows = self.arranged.rows.in_row_space()
                    self._points = _points(self._rows, len(self.sample))
                elif self._points.x.any() and self._points.y.any():
                    self._fit = add_term(self._points, self._fit, self._rng)
                self._models.append(self._restored(self._fit))
        return self._models[knob["terms"]]

    def _restored(self, fit: PursuitFit | None) -> PursuitModel:
        """The fit in the user's units, with its terms centred and the largest first."""
        _, inputs, outputs = self.arranged
        frame = self.sample.layout, inputs.mean, reciprocal(np.abs(inputs.factor))
        if fit is None:
            nothing = np.empty((0, self.width))
            return PursuitModel(*frame, nothing, (), (), np.empty(0), float(outputs.mean[0]))
        shares = fit.points.weights / fit.points.count
        values = fit.values() / outputs.factor
        means = values @ shares
        sizes = np.sqrt((values - means[:, None]) ** 2 @ shares)
        order = np.argsort(-sizes, kind="stable")
        directions = fit.terms.directions[order]
        if self._rows.axes is not None:
            directions = directions @ self._rows.axes.T
        return PursuitModel(
            *frame,
            inputs.restore(directions).T,
            tuple(fit.terms.bases[j].splines for j in order),
            tuple(fit.coef[j] / outputs.factor - means[j] for j in order),
            sizes[order],
            float(outputs.mean[0] + means.sum()),
        )


def _points(rows: TrainingRows, given: int) -> Points:
    """Equal rows are copies, and count once, unless equal inputs also come with other targets."""
    x = rows.x.T.astype(np.float64, order="C")
    mixed = np.einsum("j,ji->i", np.random.default_rng(0).uniform(1, 2, len(x)), x)
    by_chance = len(rows) < given and len(np.unique(mixed)) < len(rows)
    count = given if by_chance else len(rows)
    return Points(x, rows.y[:, 0].astype(np.float64), rows.weights, count)
