"""What held-out rows teach about new ones. It is kept as quantiles and means, never as rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tikhon.contracts import Choice, HeldOut, Model
from tikhon.contracts.model import WILD_LINK
from tikhon.data.drawn import Drawn
from tikhon.data.row_keys import row_keys
from tikhon.inference.cover import Cover, learn_cover
from tikhon.inference.quantiles import at_level, residual_ends
from tikhon.inference.scale import (
    FIT,
    OFFSET,
    STRETCH,
    TRIALS,
    WEIGHT,
    Covariates,
    Source,
    mean_squares,
)
from tikhon.inference.serial_errors import dependent_blocks
from tikhon.inference.shares import ShareSpread, learn_share_spread
from tikhon.inference.spread import Residuals, Spread, learn_spread
from tikhon.inference.uneven_noise import MOST_ROWS, NoisyRows, UnevenNoise, learn_uneven_noise
from tikhon.losses import Loss
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import BoolArray, FloatArray, IntArray, Matrix, Plain, Rows, dense

# So many rows, shared among the targets, settle an interval. Each target gets the second count.
_MOST_ROWS, _LEAST_ROWS = 5000, 1000
# Of a wider table, only the columns that go most with the residuals' size are kept.
_MOST_COLUMNS = 64
# The model's own variance is averaged over so many rows.
_VARIANCE_ROWS = 500
# A mass is this share of the rows at least, and nearly all of its rows have one target.
_MASS_SHARE, _MASS_ROWS, _MASS_PURITY = 0.05, 20, 0.95
# However many rows are masses, a 90% interval covers 87.5% of the others.
_MOST_SLACK = 1.25


class NewRows(NamedTuple):
    """Encoded rows, their links with any offset, and the model's variance of those."""

    x: Matrix
    link: FloatArray
    variance: FloatArray | None
    offset: FloatArray | None
    weights: FloatArray | None
    stretch: FloatArray | None = None
    trials: FloatArray | None = None

    def take(self, rows: BoolArray) -> "NewRows":
        return NewRows._make(None if field is None else field[rows] for field in self)


class Backtested(NamedTuple):
    """Of held-out rows that were forecast along ``clock``: what is known of their errors' sizes,
    the ``blocks`` of time in which those errors are alike, and how many they are ``worth``."""

    clock: int
    stretch: FloatArray
    blocks: IntArray
    worth: float


@dataclass(frozen=True, eq=False)
class Target(Plain):
    """One target's ``spread`` over rows of any weight, and ``by_weight`` if the weight matters.

    ``masses`` has the ends for rows that are always the same, such as dormant ones, by their hash.
    Those are always covered, so the other rows may miss ``slack`` times as often as the level says.
    """

    spread: Spread
    by_weight: Spread | None
    masses: dict[int, FloatArray]
    slack: float
    by_trials: ShareSpread | None = None
    uneven: UnevenNoise | None = None


@dataclass(frozen=True, eq=False)
class Calibration(Plain):
    """A target is None if no held-out row had a prediction. ``columns`` are those studied."""

    columns: IntArray
    targets: tuple[Target | None, ...]
    covers: tuple[Cover, ...]

    @property
    def follows_weight(self) -> bool:
        return any(target and target.by_weight for target in self.targets)

    @property
    def follows_trials(self) -> bool:
        return any(target and target.by_trials for target in self.targets)

    @property
    def is_uneven(self) -> bool:
        return any(target and target.uneven for target in self.targets)

    @property
    def effect_factors(self) -> dict[str, FloatArray]:
        first = self.targets[0]
        return first.uneven.effects if first and first.uneven else {}

    def band_factors(self, x: FloatArray, link: FloatArray) -> FloatArray:
        """What uneven noise multiplies the variances of these links by. They have no offset."""
        factors = np.ones((len(x), len(self.targets)))
        for k, target in enumerate(self.targets):
            if target and target.uneven:
                factors[:, k] = target.uneven.at(x, link.reshape(factors.shape)[:, k])
        return factors

    def interval(self, loss: Loss, rows: NewRows, level: float) -> FloatArray:
        """The two ends, along a first axis."""
        means = loss.mean(rows.link).reshape(len(rows.link), -1)
        cells = dense(rows.x[:, self.columns])
        covariates = _covariates(self.columns, cells, rows.offset, rows.weights, rows.stretch)
        far = sum((cover.variance(rows.x) for cover in self.covers), np.zeros(len(means)))
        ends = np.multiply.outer([-np.inf, np.inf], np.ones(means.shape))
        for k, target in enumerate(self.targets):
            if target is None:
                continue
            spread = (rows.weights is not None and target.by_weight) or target.spread
            own = None if rows.variance is None else rows.variance.reshape(means.shape)[:, k]
            mean, aim = means[:, k], max(1 - (1 - level) * target.slack, level / 2)
            if rows.trials is not None and target.by_trials:
                known = covariates | {FIT: mean, TRIALS: rows.trials}
                ends[..., k] = target.by_trials.interval(known, own, far, level)
                continue
            ends[..., k] = spread.interval(loss, covariates | {FIT: mean}, own, far, aim)
            keys = row_keys(cells) if target.masses else np.empty(0)
            for key, table in target.masses.items():
                same, (low, high) = keys == key, at_level(table, level)
                ends[:, same, k] = np.minimum(low, mean[same]), np.maximum(high, mean[same])
        return ends.reshape(2, *rows.link.shape)


class Deferred:
    """Some held-out rows, which are only studied on first use: that keeps fitting quick.

    A pickle or a model file gets what is learned from them, and not the rows. Their predictions'
    ``origin`` is the choice of the model, or else a backtest.
    """

    def __init__(
        self,
        model: Model | None,
        drawn: Drawn,
        held: HeldOut,
        given: FloatArray | None,
        origin: Choice | Backtested,
    ) -> None:
        sample = drawn.sample
        y, (rows, link) = sample.y.reshape(len(sample), -1), held
        chosen: Rows = slice(None)
        if len(rows) > (most := max(_MOST_ROWS // y.shape[1], _LEAST_ROWS)):
            chosen = np.random.default_rng(0).choice(len(rows), most, replace=False)
            rows, link = rows[chosen], link[chosen]
        self.model, self.loss, self.layout, self.count = (
            model,
            sample.loss,
            sample.layout,
            drawn.count,
        )
        self.signed = drawn.lowest_targets() < 0
        self.offset = None if sample.offset is None else sample.offset[rows]
        self.dof, self.groups = np.ones(y.shape[1]), None
        self.stretch, self.clock, self.worth = None, None, np.inf
        if isinstance(origin, Backtested):
            self.clock, self.worth = origin.clock, origin.worth
            self.stretch, self.groups = origin.stretch[chosen], origin.blocks[chosen]
        else:
            self.dof, blocks = np.fmax(origin.dof, self.dof), dependent_blocks(sample, origin)
            self.groups = None if blocks is None else blocks[rows]
        self.weights = None if given is None else given[rows]
        self.trials = None if sample.trials is None else sample.trials[rows]
        self.sizes = sample.pieces.sizes[rows] if sample.pieces else None
        self.y, self.link = y[rows], link if self.offset is None else link + self.offset
        # Of a wide table, only some rows are kept in all their columns. Among more columns than
        # rows, none can be shown to matter.
        self.wide: tuple[IntArray, FloatArray] | None = None
        if not (self.whole or self.loss.classes or self.layout.width > len(rows)):
            some = np.random.default_rng(0).permutation(len(rows))[:_LEAST_ROWS]
            self.wide = some, dense(sample.x[rows[some]])
        self.columns = self._likely_columns()
        self.x = dense(sample.x[rows] if self.whole else sample.x[np.ix_(rows, self.columns)])

    @property
    def whole(self) -> bool:
        return self.layout.width <= _MOST_COLUMNS

    def _likely_columns(self) -> IntArray:
        if self.whole:
            return np.arange(self.layout.width)
        if self.wide is None:
            return np.empty(0, np.intp)
        rows, some = self.wide
        means = self.loss.mean(self.link[rows]).reshape(len(rows), -1)
        ranks = np.argsort(np.argsort(np.abs(self.y[rows, 0] - means[:, 0])))
        products = np.einsum("i,ij->j", ranks - ranks.mean(), some)
        strength = np.abs(products) * reciprocal(np.ptp(some, axis=0))
        strength[list(self.layout.categories)] = np.inf
        return np.sort(np.argsort(-strength, kind="stable")[: _MOST_COLUMNS // 4])

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.learned.__reduce_ex__(protocol)

    @cached_property
    def learned(self) -> Calibration:
        rng = np.random.default_rng(0)
        order = rng.permutation(len(self.y))
        if self.sizes is not None:
            order = rng.choice(len(self.y), _MOST_ROWS, p=self.sizes / self.sizes.sum())
        layout, covers = self.layout, []
        numeric = [j for j in range(layout.width - len(layout.flags)) if j not in layout.categories]
        variance = None
        if self.model and self.whole:
            for columns in self.model.interacting(layout.width):
                spanned = np.array([j for j in columns if j in numeric], np.intp)
                covers.append(learn_cover(self.model, self.x[order], spanned))
            if not self.loss.classes:
                variance = self.model.variance(self.x[order[:_VARIANCE_ROWS]])
        targets = range(0 if self.loss.classes or self.loss.levels else self.y.shape[1])
        found = [self._target(k, order, variance) for k in targets]
        spanning = tuple(filter(None, covers))
        if self.trials is None:
            found = [
                one and replace(one, uneven=self._uneven(k, one, order, spanning))
                for k, one in enumerate(found)
            ]
        return Calibration(self.columns, tuple(found), spanning)

    def _uneven(
        self, k: int, target: Target, order: IntArray, covers: tuple[Cover, ...]
    ) -> UnevenNoise | None:
        loss, spread = self.loss, target.by_weight or target.spread
        if not (self.model and spread.terms and (self.whole or self.wide)):
            return None
        rows, x = self.wide or (order, self.x[order])
        if self.model.variance(x[:1]) is None:
            return None
        link = self.link.reshape(len(self.y), -1)[:, k]
        known = np.abs(link[rows]) < WILD_LINK
        rows, x = rows[known], x[known][:MOST_ROWS]
        mean = loss.mean(link[rows])
        assumed = loss.relative_variance(mean, spread.unit)
        covariates = self._covariates(rows) | {FIT: mean}
        weights = covariates.get(WEIGHT, np.ones(len(rows)))
        residuals = (self.y[rows, k] - mean) / np.sqrt(assumed)
        dispersions = weights * mean_squares(residuals, covariates, spread.terms)
        dispersions /= np.average(dispersions, weights=weights)
        slopes = loss.link.inverse_derivative(link[rows])
        information = weights * (slopes / np.abs(slopes).max()) ** 2 / assumed
        fitted = self.model.predict(x).reshape(len(x), -1)[:, k]
        noisy = NoisyRows(x, fitted, information[: len(x)], dispersions[: len(x)])
        return learn_uneven_noise(self.model, noisy, self._sources(), covers, self.dof[k])

    def _covariates(self, rows: IntArray) -> Covariates:
        covariates = _covariates(self.columns, self.x, self.offset, self.weights, self.stretch)
        return {name: values[rows] for name, values in covariates.items()}

    def _sources(self) -> list[Source]:
        columns = [j for j in self.columns.tolist() if j != self.clock]
        return [Source(j, levels=j in self.layout.categories) for j in columns]

    def _target(self, k: int, order: IntArray, variance: FloatArray | None) -> Target | None:
        link = self.link.reshape(len(self.y), -1)[:, k]
        known = np.abs(link[order]) < WILD_LINK
        if known.sum() < 2:
            return None
        masses, ordinary = self._masses(k, order)
        used = known & ordinary if np.sum(known & ordinary) >= _MASS_ROWS else known
        rows, layout = order[used], self.layout
        if variance is not None:
            variance = variance.reshape(len(variance), -1)[used[: len(variance)], k]
        covariates, sources = self._covariates(rows), self._sources()
        held = Residuals(
            self.y[rows, k],
            covariates | {FIT: self.loss.mean(link[rows])},
            [*sources, Source(OFFSET)] if OFFSET in covariates else sources,
            layout.width,
            None if self.groups is None else self.groups[rows],
            variance if variance is not None and len(variance) else None,
            bool(self.signed[k]),
            float(self.dof[k]),
            self.count,
            self.worth,
        )
        slack = min(float(known.sum() / used.sum()), _MOST_SLACK)
        if self.trials is not None:
            tried = held._replace(covariates=held.covariates | {TRIALS: self.trials[rows]})
            return Target(
                learn_spread(self.loss, held), None, masses, slack, learn_share_spread(tried)
            )
        if self.weights is not None:
            sources = [Source(WEIGHT, shift=0.0), *held.sources]
            by_weight = learn_spread(self.loss, held._replace(sources=sources))
            if any(term.source == WEIGHT for term in by_weight.terms):
                return Target(learn_spread(self.loss, held), by_weight, masses, slack)
        return Target(learn_spread(self.loss, held), None, masses, slack)

    def _masses(self, k: int, rows: IntArray) -> tuple[dict[int, FloatArray], BoolArray]:
        """Their residuals are all one number, which would say nothing of any other row's."""
        masses, ordinary = {}, np.ones(len(rows), bool)
        if self.whole and self.offset is None and self.clock is None and self.trials is None:
            keys = row_keys(self.x)[rows]
            distinct, sizes = np.unique(keys, return_counts=True)
            for key in distinct[sizes >= max(_MASS_SHARE * len(rows), _MASS_ROWS)]:
                y = self.y[rows[keys == key], k]
                if np.mean(y == (usual := np.median(y))) >= _MASS_PURITY:
                    ends = residual_ends(y - usual, np.ones(len(y)), len(y), len(y))
                    masses[int(key)], ordinary = usual + ends, ordinary & (keys != key)
        return masses, ordinary


def learned(calibration: Calibration | Deferred | None) -> Calibration | None:
    return calibration.learned if isinstance(calibration, Deferred) else calibration


def _covariates(
    columns: IntArray,
    cells: FloatArray,
    offset: FloatArray | None,
    weights: FloatArray | None,
    stretch: FloatArray | None,
) -> Covariates:
    offset = None if offset is None else offset.reshape(len(offset), -1).mean(axis=1)
    roles = {OFFSET: offset, WEIGHT: weights, STRETCH: stretch}
    covariates: Covariates = dict(zip(columns.tolist(), cells.T, strict=True))
    return covariates | {name: values for name, values in roles.items() if values is not None}
