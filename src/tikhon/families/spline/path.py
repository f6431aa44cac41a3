"""Every shortcut of the smoothing spline, from passes of its Kalman smoother."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from tikhon.contracts import Axis, HeldOut, Path, Split, Validation, grid, ladder, shortcuts
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.spline.cubic import LANES
from tikhon.families.spline.fine_axis import PER_DECADE, FineAxis, GeometricGrid
from tikhon.families.spline.model import SplineModel, wrapped
from tikhon.families.spline.settings import SplineSettings
from tikhon.families.spline.smoother import Cavity, StateSpace, Totals
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.numerics.ties import Ties, merge_ties
from tikhon.plain import FloatArray, Knobs, Matrix, Rows
from tikhon.risk.along_x import NoiseAlongX
from tikhon.risk.estimates import ENOUGH_RESIDUALS
from tikhon.risk.serial_estimates import SmoothsAlongX

T = TypeVar("T")

# Up to this many knots a pass is so quick that the search may be lavish.
_FEW_KNOTS = 30_000
# On few rows GCV often has a second minimum at a wiggly fit, and REML seldom does. On many, GCV is
# steady, while REML gives a very smooth curve ever more freedom than it needs.
_MANY_ROWS = 10_000
_NOISELESS_DECADES = 8  # How far the axis goes on past interpolation at the usual gap.


class SplinePath(ClosedFormLeaveOneOut, Path):
    family: SplineSettings

    def __init__(self, family: SplineSettings, sample: Sample) -> None:
        super().__init__(family, sample)
        self.default_risk = "gcv" if len(sample) > _MANY_ROWS else "reml"
        self.level = float(sample.weights @ sample.y / len(sample))
        self._totals: dict[float, FloatArray] = {}
        self._solved: dict[float, tuple[FloatArray, Cavity]] = {}

    def shortcut(self, protocol: type[T]) -> T | None:
        # A period brings together rows that are far apart in x.
        wraps = protocol is SmoothsAlongX and self.family.period is not None
        return None if wraps else super().shortcut(protocol)

    def under(self, noise: NoiseAlongX) -> Path:
        return self

    @cached_property
    def ties(self) -> Ties:
        sample = self.sample
        return merge_ties(self._placed(sample.x), sample.y - self.level, sample.weights)

    @cached_property
    def system(self) -> StateSpace:
        return self.even_system()

    def even_system(self) -> StateSpace:
        knots, weights, means = self.ties.points, self.ties.weights, self.ties.means
        period, order = self.family.period, int(self.family.order)
        unit = float(period or knots[-1] - knots[0] or 1)
        # Too few knots for the order are interpolated by the polynomial of least degree.
        order = order if period else min(order, len(knots))
        return StateSpace(knots, np.ones(len(knots)), weights, means, order, unit, bool(period))

    @cached_property
    def scale(self) -> float:
        """The system's penalty at ``alpha = 1``."""
        unit = self.family.period or np.ptp(self.ties.points[[0, -1]]) or 1
        return self.family.penalty_scale(len(self.sample), float(unit))

    def axes(self) -> list[Axis]:
        family = self.family
        if family.dof is not None:
            targets = Axis.given("dof", family.dof).values
            return [Axis.given("alpha", [self._alpha_for(target) for target in targets])]
        return [self.automatic() if family.alpha is None else Axis.given("alpha", family.alpha)]

    def automatic(self) -> Axis:
        """From a polynomial fit to one that interpolates knots at the usual gap, and on from there
        if the data have no noise. Stopping there keeps a few close knots from deciding the choice.
        """
        system, count = self.system, len(self.ties.points)
        if count <= system.unpenalized:
            return Axis("alpha", np.array([len(self.sample) / self.scale]))
        gap = np.median(system.gaps[: count - 1 : count // 4096 + 1])
        largest = 1e3 / np.pi ** (2 * system.order) * system.flex.max()
        least = 0.1 * gap ** (2 * system.order - 1) / 4**system.order / count * system.flex.min()
        least = min(max(least, 1e-55), largest / 1e3)
        top, decades = largest * len(self.sample) / self.scale, np.log10(largest / least)
        if system.in_lanes and count <= _FEW_KNOTS:
            rungs = GeometricGrid(top, int((decades + _NOISELESS_DECADES) * PER_DECADE))
            return FineAxis("alpha", rungs, range(0, int(decades * PER_DECADE), PER_DECADE // 4))
        per_decade = 16 / system.order
        last = int(decades * per_decade)
        values = ladder(top, top / 10 ** (decades + _NOISELESS_DECADES), per_decade)
        return Axis("alpha", values, range(0, last + 1, -(-last // (LANES - 1))))

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        """Where a pass has lanes, they are all spent between the best candidate's neighbours."""
        axis, alphas, best = axes[0], scored["alpha"], int(np.argmin(risk))
        wanted, beside = axis.wanted(alphas, risk), slice(max(best - 1, 0), best + 2)
        if not self.system.in_lanes or wanted.min() < alphas.min():
            return grid(alpha=wanted)
        if isinstance(axis, FineAxis):
            return grid(alpha=axis.between(alphas[beside], risk[beside], LANES))
        first, last = axis.positions(alphas[beside][[0, -1]])
        return grid(alpha=axis.values[np.linspace(first, last, LANES + 2).round().astype(int)])

    def model(self, knob: Knobs) -> SplineModel:
        system, knobs, count = self.system, np.atleast_1d(knob), len(self.sample)
        penalty = float(knob["alpha"] * self.scale)
        residual_dof = count - self.dof(knobs)[0] - shortcuts.learned_dof(self)
        return SplineModel(
            system.knots,
            np.ascontiguousarray(self._solve(penalty)[0]),
            self.level,
            system.unit,
            system.periodic,
            system.weights,
            system.flex if self.family.adaptive else None,
            penalty,
            # A curve through every row says nothing of the noise.
            float(self.train(knobs)[0] * count / residual_dof) if residual_dof > 1e-6 else np.inf,
        )

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return self.system.at(knobs["alpha"] * self.scale, self._placed(x)).mean + self.level

    def train(self, knobs: Knobs) -> FloatArray:
        return (self.totals(knobs["alpha"]).rss + self.ties.within) / len(self.sample)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        trace = self.totals(knobs["alpha"]).trace
        if not squared:
            return trace
        # An eigenvalue s of the smoother has the derivative s**2 - s in log alpha.
        step = 0.005
        nearby = knobs["alpha"][:, None] * np.exp(step * np.array([-2, -1, 1, 2]))
        traces = self.totals(nearby.ravel()).trace.reshape(-1, 4)
        return trace + traces @ np.array([1, -8, 8, -1]) / (12 * step)

    def reml(self, knobs: Knobs) -> FloatArray:
        totals = self.totals(knobs["alpha"])
        return restricted_likelihood(totals, self.ties.within, self.system, self.sample)

    def leverage(self, knob: Knobs) -> FloatArray:
        precision = self._solve(knob["alpha"] * self.scale)[1].precision + self.system.weights
        return self.sample.weights / precision[self.ties.owners]

    def validation(self, splits: Sequence[Split]) -> Validation:
        return SplineValidation(self, splits)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        cavity, count = self._cavity(knobs), len(self.sample)
        blocks, work = row_blocks(count, len(knobs)), 50 * count * len(knobs)
        return map_threads(lambda rows: digest(rows, self._left_out(cavity, rows)), blocks, work)

    def held_out(self, knob: Knobs) -> HeldOut:
        knobs = np.atleast_1d(knob)
        rows = self.ties.order[:: len(self.sample) // (4 * ENOUGH_RESIDUALS) + 1]
        return HeldOut(rows, self._left_out(self._cavity(knobs), rows)[:, 0])

    def _left_out(self, cavity: Cavity, rows: Rows) -> FloatArray:
        """What the other knots, and the other rows at its own knot, predict for each row."""
        ties, index = self.ties, self.ties.owners[rows]
        mean = cavity.mean[index]
        if len(ties.points) == len(self.sample):
            return mean + self.level
        own, tied = self.sample.weights[rows, None], ties.means[index, None]
        rest = ties.weights[index, None] - own
        correction = rest * (tied - mean) + own * (tied - (self.sample.y[rows, None] - self.level))
        total = cavity.precision[index] + rest
        shift = np.divide(correction, total, out=np.zeros_like(correction), where=rest > 0)
        return self.level + mean + shift

    def totals(self, alphas: FloatArray) -> Totals:
        fresh = np.array([alpha for alpha in alphas.tolist() if alpha not in self._totals])
        if len(fresh):
            found = np.transpose(self.system.totals(fresh * self.scale))
            self._totals.update(zip(fresh.tolist(), found, strict=True))
        return Totals(*np.transpose([self._totals[alpha] for alpha in alphas.tolist()]))

    def _placed(self, x: Matrix) -> FloatArray:
        return wrapped(x[:, 0], self.family.period or 1, self.family.period is not None)

    def _solve(self, penalty: float) -> tuple[FloatArray, Cavity]:
        if penalty not in self._solved:
            self._solved = {penalty: self.system.solve(penalty)}
        return self._solved[penalty]

    def _cavity(self, knobs: Knobs) -> Cavity:
        penalties = knobs["alpha"] * self.scale
        if len(knobs) == 1:
            return Cavity(*(column[:, None] for column in self._solve(penalties[0])[1]))
        return self.system.cavity(penalties, np.arange(len(self.ties.points)))

    def _alpha_for(self, target: float) -> float:
        from scipy.optimize import brentq

        def excess(log_alpha: float) -> float:
            return float(self.dof(grid(alpha=np.exp(log_alpha)))[0] - target)

        logs = np.log(np.geomspace(1e20, 1e-60, LANES) / self.scale)
        dofs = self.dof(grid(alpha=np.exp(logs)))
        if not dofs[0] - 1e-6 <= target <= dofs[-1] + 1e-6:
            raise InputError(
                f"dof={target:g} is out of reach: on {len(self.ties.points):,} distinct values of "
                f"x this spline has from {dofs[0]:.6g} to {dofs[-1]:.6g} degrees of freedom."
            )
        if not dofs[0] + 1e-9 < target < dofs[-1] - 1e-9:
            return float(np.exp(logs[0 if target <= dofs[0] + 1e-9 else -1]))
        past = int(np.argmax(dofs > target))
        return float(np.exp(brentq(excess, logs[past], logs[past - 1], xtol=1e-10)))


class SplineValidation(Validation):
    """A fold is the whole sample's system less the held-out weight, so it needs no sorting."""

    path: SplinePath

    def work(self, knobs: Knobs) -> float:
        return 200 * len(self.path.system.y) * len(knobs) * len(self.splits)

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        (train, test), path = self.splits[split], self.path
        owners, count = path.ties.owners, len(path.ties.points)
        knots, own = owners[train], self.sample.weights[train]
        weights = np.bincount(knots, own, count).astype(np.float64, copy=False)
        if np.count_nonzero(weights) <= path.system.unpenalized:
            return super().predict(split, knobs)
        sums = np.bincount(knots, own * (self.sample.y[train] - path.level), count)
        y = np.divide(sums, weights, out=np.zeros(count), where=weights > 0)
        penalties = knobs["alpha"] * (path.scale * own.sum() / len(self.sample))
        wanted, which = np.unique(owners[test], return_inverse=True)
        precision, mean = replace(path.system, weights=weights, y=y).cavity(penalties, wanted)
        # A held-out row's knot may have training rows too.
        tied = weights[wanted, None]
        return (mean + tied / (tied + precision) * (y[wanted, None] - mean))[which] + path.level


def restricted_likelihood(
    totals: Totals, within: float, system: StateSpace, sample: Sample
) -> FloatArray:
    """Minus twice its logarithm, per row, with the variance of the noise profiled out."""
    count = len(sample)
    # Below this floor the objective is rounding, and the simplest fit should win.
    floor = 1e-28 * float(sample.y @ sample.y) + 1e-300
    objective = np.maximum(totals.objective + within, floor) / count
    return ((count - system.unpenalized) * np.log(objective) + totals.log_det) / count
