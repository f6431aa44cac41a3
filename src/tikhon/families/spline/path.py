"""Every shortcut of the smoothing spline, from passes of its Kalman smoother."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tikhon.contracts import Axis, HeldOut, Path, Split, Validation, grid, ladder, shortcuts
from tikhon.contracts.shortcuts import ClosedFormLeaveOneOut, Digest
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.spline.cubic import LANES
from tikhon.families.spline.fine_axis import PER_DECADE, FineAxis, Rungs
from tikhon.families.spline.model import SplineModel, wrapped
from tikhon.families.spline.smoother import Chain, Others, Totals
from tikhon.numerics.threads import map_threads, row_blocks
from tikhon.numerics.ties import Ties, merge_ties
from tikhon.plain import FloatArray, Knobs, Matrix, Rows
from tikhon.risk.estimates import ENOUGH_RESIDUALS

if TYPE_CHECKING:
    from tikhon.families.spline.family import Spline

T = TypeVar("T")

# Up to this many knots a pass is so quick that the search may be lavish.
_FEW_KNOTS = 30_000
# On few rows GCV often has a second minimum at a wiggly fit, and REML seldom does. On many, GCV is
# steady, while REML gives a very smooth curve ever more freedom than it needs.
_MANY_ROWS = 10_000


class SplinePath(ClosedFormLeaveOneOut, Path):
    family: "Spline"

    def __init__(self, family: "Spline", sample: Sample) -> None:
        super().__init__(family, sample)
        self.default_risk = "gcv" if len(sample) > _MANY_ROWS else "reml"
        self.level = float(sample.weights @ sample.y / len(sample))
        self._totals: dict[float, FloatArray] = {}
        self._solved: dict[float, tuple[FloatArray, Others]] = {}

    @cached_property
    def ties(self) -> Ties:
        sample = self.sample
        return merge_ties(self._placed(sample.x), sample.y - self.level, sample.weights)

    @cached_property
    def chain(self) -> Chain:
        return self.even_chain()

    def even_chain(self) -> Chain:
        knots, weights, means = self.ties[:3]
        period, order = self.family.period, int(self.family.order)
        unit = float(period or knots[-1] - knots[0] or 1)
        # Too few knots for the order are interpolated by the polynomial of least degree.
        order = order if period else min(order, len(knots))
        return Chain(knots, np.ones(len(knots)), weights, means, order, unit, bool(period))

    @cached_property
    def scale(self) -> float:
        """The chain's penalty at ``alpha = 1``."""
        unit = self.family.period or np.ptp(self.ties.points[[0, -1]]) or 1
        power = 2 * int(self.family.order) - 1
        if abs(np.log10(unit)) * power > 200:
            raise InputError(f"x spans {unit:g}, which puts alpha out of range. Change its units.")
        return len(self.sample) / float(unit) ** power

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
        chain, count = self.chain, len(self.ties.points)
        if count <= chain.unpenalized:
            return Axis("alpha", np.array([len(self.sample) / self.scale]))
        gap = np.median(chain.gaps[: count - 1 : count // 4096 + 1])
        stiff = 1e3 / np.pi ** (2 * chain.order) * chain.flex.max()
        limp = 0.1 * gap ** (2 * chain.order - 1) / 4**chain.order / count * chain.flex.min()
        limp = min(max(limp, 1e-55), stiff / 1e3)
        top, decades = stiff * len(self.sample) / self.scale, np.log10(stiff / limp)
        if chain.in_lanes and count <= _FEW_KNOTS:
            rungs = Rungs(top, int((decades + 8) * PER_DECADE))
            return FineAxis("alpha", rungs, range(0, int(decades * PER_DECADE), PER_DECADE // 4))
        per_decade = 16 / chain.order
        last = int(decades * per_decade)
        values = ladder(top, top / 10 ** (decades + 8), per_decade)
        return Axis("alpha", values, range(0, last + 1, -(-last // (LANES - 1))))

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        """Where a pass has lanes, they are all spent between the best candidate's neighbours."""
        axis, alphas, best = axes[0], scored["alpha"], int(np.argmin(risk))
        wanted, beside = axis.wanted(alphas, risk), slice(max(best - 1, 0), best + 2)
        if not self.chain.in_lanes or wanted.min() < alphas.min():
            return grid(alpha=wanted)
        if isinstance(axis, FineAxis):
            return grid(alpha=axis.between(alphas[beside], risk[beside], LANES))
        first, last = axis.positions(alphas[beside][[0, -1]])
        return grid(alpha=axis.values[np.linspace(first, last, LANES + 2).round().astype(int)])

    def model(self, knob: Knobs) -> SplineModel:
        chain, knobs, count = self.chain, np.atleast_1d(knob), len(self.sample)
        penalty = float(knob["alpha"] * self.scale)
        spare = count - self.dof(knobs)[0] - shortcuts.learned_dof(self)
        return SplineModel(
            chain.knots,
            np.ascontiguousarray(self._solve(penalty)[0]),
            self.level,
            chain.unit,
            chain.periodic,
            chain.weights,
            chain.flex if self.family.adaptive else None,
            penalty,
            # A curve through every row says nothing of the noise.
            float(self.train(knobs)[0] * count / spare) if spare > 1e-6 else np.inf,
        )

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return self.chain.at(knobs["alpha"] * self.scale, self._placed(x)).mean + self.level

    def train(self, knobs: Knobs) -> FloatArray:
        return (self.totals(knobs["alpha"]).error + self.ties.within) / len(self.sample)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        trace = self.totals(knobs["alpha"]).trace
        if not squared:
            return trace
        # An eigenvalue s of the smoother has the slope s**2 - s in log alpha.
        step = 0.005
        nearby = knobs["alpha"][:, None] * np.exp(step * np.array([-2, -1, 1, 2]))
        traces = self.totals(nearby.ravel()).trace.reshape(-1, 4)
        return trace + traces @ np.array([1, -8, 8, -1]) / (12 * step)

    def reml(self, knobs: Knobs) -> FloatArray:
        totals = self.totals(knobs["alpha"])
        return restricted_likelihood(totals, self.ties.within, self.chain, self.sample)

    def leverage(self, knob: Knobs) -> FloatArray:
        precision = self._solve(knob["alpha"] * self.scale)[1].precision + self.chain.weights
        return self.sample.weights / precision[self.ties.owners]

    def validation(self, splits: Sequence[Split]) -> Validation:
        return SplineValidation(self, splits)

    def leave_one_out(self, knobs: Knobs, digest: Digest[T]) -> list[T]:
        others, count = self._others(knobs), len(self.sample)
        return map_threads(
            lambda rows: digest(rows, self._left_out(others, rows)),
            row_blocks(count, len(knobs)),
            50 * count * len(knobs),
        )

    def held_out(self, knob: Knobs) -> HeldOut:
        knobs = np.atleast_1d(knob)
        rows = self.ties.order[:: len(self.sample) // (4 * ENOUGH_RESIDUALS) + 1]
        return HeldOut(rows, self._left_out(self._others(knobs), rows)[:, 0])

    def _left_out(self, others: Others, rows: Rows) -> FloatArray:
        """What the other knots, and the other rows at its own knot, predict for each row."""
        ties, index = self.ties, self.ties.owners[rows]
        mean = others.mean[index]
        if len(ties.points) == len(self.sample):
            return mean + self.level
        own, tied = self.sample.weights[rows, None], ties.means[index, None]
        rest = ties.weights[index, None] - own
        pull = rest * (tied - mean) + own * (tied - (self.sample.y[rows, None] - self.level))
        total = others.precision[index] + rest
        return self.level + mean + np.divide(pull, total, out=np.zeros_like(pull), where=rest > 0)

    def totals(self, alphas: FloatArray) -> Totals:
        fresh = np.array([alpha for alpha in alphas.tolist() if alpha not in self._totals])
        if len(fresh):
            found = np.transpose(self.chain.totals(fresh * self.scale))
            self._totals.update(zip(fresh.tolist(), found, strict=True))
        return Totals(*np.transpose([self._totals[alpha] for alpha in alphas.tolist()]))

    def _placed(self, x: Matrix) -> FloatArray:
        return wrapped(x[:, 0], self.family.period or 1, self.family.period is not None)

    def _solve(self, penalty: float) -> tuple[FloatArray, Others]:
        if penalty not in self._solved:
            self._solved = {penalty: self.chain.solve(penalty)}
        return self._solved[penalty]

    def _others(self, knobs: Knobs) -> Others:
        penalties = knobs["alpha"] * self.scale
        if len(knobs) == 1:
            return Others(*(column[:, None] for column in self._solve(penalties[0])[1]))
        return self.chain.others(penalties, np.arange(len(self.ties.points)))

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
    """A fold is the whole sample's chain less the held-out weight, so it needs no sorting."""

    path: SplinePath

    def work(self, knobs: Knobs) -> float:
        return 200 * len(self.path.chain.y) * len(knobs) * len(self.splits)

    def predict(self, split: int, knobs: Knobs) -> FloatArray:
        (train, test), path = self.splits[split], self.path
        owners, count = path.ties.owners, len(path.ties.points)
        knots, own = owners[train], self.sample.weights[train]
        weights = np.bincount(knots, own, count).astype(np.float64, copy=False)
        if np.count_nonzero(weights) <= path.chain.unpenalized:
            return super().predict(split, knobs)
        sums = np.bincount(knots, own * (self.sample.y[train] - path.level), count)
        y = np.divide(sums, weights, out=np.zeros(count), where=weights > 0)
        penalties = knobs["alpha"] * (path.scale * own.sum() / len(self.sample))
        wanted, which = np.unique(owners[test], return_inverse=True)
        precision, mean = replace(path.chain, weights=weights, y=y).others(penalties, wanted)
        # A held-out row's knot may have training rows too.
        tied = weights[wanted, None]
        return (mean + tied / (tied + precision) * (y[wanted, None] - mean))[which] + path.level


def restricted_likelihood(
    totals: Totals, within: float, chain: Chain, sample: Sample
) -> FloatArray:
    """Minus twice its logarithm, per row, with the variance of the noise profiled out."""
    count = len(sample)
    # Below this floor the objective is rounding, and the simplest fit should win.
    floor = 1e-28 * float(sample.y @ sample.y) + 1e-300
    objective = np.maximum(totals.objective + within, floor) / count
    return ((count - chain.unpenalized) * np.log(objective) + totals.volume) / count
