"""Learning a kernel's width for each column, by the restricted likelihood.

Read as a Gaussian process, a kernel model gives each set of widths a likelihood. Blocks of a few
hundred rows are taken as independent, so the cost is linear in the rows. Newton's method with the
average information matrix needs about ten steps.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 5.4.
Gilmour, Thompson and Cullis (1995), Average information REML, Biometrics 51.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tikhon.data.sample import Sample
from tikhon.families.kernel.distances import column_sums
from tikhon.families.kernel.metric import Metric
from tikhon.families.kernel.waves import missed_wave
from tikhon.kernels import Kernel
from tikhon.numerics.cholesky import in_least_precision, invert
from tikhon.numerics.scaling import mean_and_spread, reciprocal
from tikhon.numerics.threads import map_threads, single_threaded
from tikhon.plain import FloatArray, IntArray

# With more columns than this, they share one width (in standard deviations).
MAX_WIDTHS = 300
_BLOCK_ROWS = 500
_LONGEST_STEP, _MOST_STEPS = 1.5, 15
# Starts from nearly linear to nearly interpolating, and a noise ratio that favours neither.
_FIRST_SCALES, _FIRST_NOISE = (0.15, 0.5, 1.5, 5, 15), 0.2
# A weak signal has a start of its own. Widths below the rows' spacing can pass for its noise, and
# no step leads away from there, so each start pays this much for a unit of its scale.
_WEAK_SIGNAL, _HANDICAP = (1.5, 5.0), 1.0
_MOST_RESTARTS, _PROBES = 3, 3


@dataclass(frozen=True, eq=False)
class Widths:
    """``noise`` is the noise variance over the signal's: the total penalty ``n * alpha``.

    ``determined`` is the share of each width that the target has set, as opposed to its prior.
    """

    metric: Metric
    noise: float
    determined: FloatArray = field(default_factory=lambda: np.zeros(1))

    @property
    def dof(self) -> float:
        return float(self.determined.sum())


class _Score(NamedTuple):
    """Minus twice a log likelihood, with derivatives in the logs of the scales and noise."""

    value: float
    gradient: FloatArray
    information: FloatArray
    residuals: FloatArray
    """Of the first block, in proportion to their weights."""


class _Block(NamedTuple):
    """An exact fit to some rows. ``inverse`` is of the covariance, with the mean projected out."""

    points: FloatArray
    y: FloatArray
    noise: FloatArray
    derivative: FloatArray
    inverse: FloatArray
    dual: FloatArray
    log_det: float


@dataclass(frozen=True, eq=False)
class Likelihood:
    """``y`` has a column per output. ``standard`` measures columns in standard deviations.

    ``prior_sd`` is the prior standard deviation of the log widths about their mean. With
    ``restarts``, the search starts again from any wave that it has missed. A ``rough`` one works
    in single precision where that is safe. The noise is at least ``least_noise`` of the signal.
    """

    kernel: Kernel
    x: FloatArray
    y: FloatArray
    weights: FloatArray
    standard: Metric
    prior_sd: float = 1.5
    restarts: bool = True
    rough: bool = False
    least_noise: float = 1e-8

    @property
    def tied(self) -> bool:
        return self.x.shape[1] > MAX_WIDTHS

    @cached_property
    def precisions(self) -> FloatArray:
        """The weights, if the heavier rows do vary less. Weights that only mark importance would
        have the widths shrink until the kernel explained the heavy rows' noise."""
        if not np.ptp(self.weights):
            return self.weights
        squares = np.sum((self.y - self.y.mean(axis=0)) ** 2, axis=1)
        light, heavy = np.array_split(squares[np.argsort(self.weights, kind="stable")], 2)
        return self.weights if heavy.mean() < light.mean() / 2 else np.ones(len(squares))

    def blocks(self, order: IntArray, most: int) -> list[IntArray]:
        """Of the first rows of this order: at ``most`` so many, and fewer on a wide table."""
        rows = order[: int(np.clip(50 * most / self.x.shape[1], _BLOCK_ROWS, most))]
        # A small table's rows tell far more together than in halves.
        whole = self.rough and len(rows) < 1.5 * _BLOCK_ROWS
        return np.array_split(rows, 1 if whole else -(-len(rows) // _BLOCK_ROWS))

    def learn(self, order: IntArray, most: int = 6000) -> Widths:
        blocks = self.blocks(order, most)
        widths, best = self._climb(self.start(order), blocks)
        points = self.standard.place(self.x[blocks[0]]) * ~self.standard.categorical
        # A column that has faded has no gradient to bring it back, but leaves a wave behind.
        for _ in range(_MOST_RESTARTS if self.restarts and not self.tied else 0):
            scales = np.exp(self._point(widths)[:-1])
            if (needed := missed_wave(points, best.residuals, scales)) is None:
                break
            point = np.append(np.maximum(needed, scales), min(widths.noise, _FIRST_NOISE))
            other, score = self._climb(self._widths(np.log(point)), blocks)
            if score.value + _HANDICAP * needed.max() >= best.value:
                break
            widths, best = other, score
        return widths

    def start(self, rows: IntArray) -> Widths:
        """The best of a few common widths, since the likelihood can have several peaks."""
        used = max(int(np.count_nonzero(self.standard.inverse_length_scale)), 1)
        diameter, size = used ** (1 / self.kernel.power), 1 if self.tied else self.x.shape[1]

        def trial(scale: float, noise: float) -> tuple[float, Widths]:
            widths = self._widths(np.log(np.append(np.full(size, scale / diameter), noise)))
            return self._score(
                widths, [rows[: _BLOCK_ROWS // 2]], False
            ).value + _HANDICAP * scale, widths

        with single_threaded():
            trials = [trial(*_WEAK_SIGNAL), *(trial(s, _FIRST_NOISE) for s in _FIRST_SCALES)]
        return min(trials, key=lambda each: each[0])[1]

    def maximize(self, start: Widths, blocks: list[IntArray]) -> Widths:
        return self._climb(start, blocks)[0]

    def _point(self, widths: Widths) -> FloatArray:
        scales, standard = widths.metric.inverse_length_scale, self.standard.inverse_length_scale
        used = standard > 0
        ratio = np.divide(scales, standard, out=np.ones(len(used)), where=used)
        logs = np.log(np.where(used, ratio, ratio[used].min(initial=1)))
        return np.append(logs[:1] if self.tied else logs, np.log(widths.noise))

    def _climb(self, start: Widths, blocks: list[IntArray]) -> tuple[Widths, _Score]:
        point = self._point(start)
        prior = self._prior(len(point) - 1)

        def posterior(point: FloatArray) -> _Score:
            value, gradient, information, residuals = self._score(self._widths(point), blocks)
            value += float(point @ prior @ point) / 2
            return _Score(value, gradient + prior @ point, information + prior, residuals)

        best, limit = posterior(point), _LONGEST_STEP
        # A gain below this is well within the likelihood's own sampling error.
        negligible = 0.3 + (1e-3 * self.y.shape[1] if self.rough else 1e-4) * sum(map(len, blocks))
        for _ in range(_MOST_STEPS):
            step = _bounded_step(best, limit)
            step[-1] = max(step[-1], np.log(self.least_noise) - point[-1])
            if -step @ (best.gradient + best.information @ step / 2) < negligible:
                break
            trial = posterior(point + step)
            if trial.value < best.value:
                point, best, limit = point + step, trial, min(2 * limit, _LONGEST_STEP)
            else:
                limit = float(np.abs(step).max()) / 3
        # The last parameter is the noise, which the path chooses again and counts itself.
        own = np.linalg.solve(best.information, best.information - prior).diagonal()[:-1]
        return replace(self._widths(point), determined=np.clip(own, 0, 1)), best

    def _prior(self, size: int) -> FloatArray:
        """Twice the precision: widths are pulled together, and only loosely to any value."""
        precision = np.eye(size + 1) / 1.5**2
        precision[:size, :size] = (np.eye(size) - 1 / size) / self.prior_sd**2 + 1 / (4 * size) ** 2
        # The classes of one target are no independent witnesses, and must not outvote the prior.
        return 2 * precision * (self.y.shape[1] if self.rough else 1)

    def _widths(self, point: FloatArray) -> Widths:
        scales = self.standard.inverse_length_scale * np.exp(point[:-1])
        return Widths(replace(self.standard, inverse_length_scale=scales), float(np.exp(point[-1])))

    def shear_gradient(self, widths: Widths, rows: IntArray) -> tuple[FloatArray, float]:
        """Of these rows' score under a Euclidean kernel: in S, where the placed points are
        multiplied by ``I + S``, and in the log of the noise."""
        points, y, noise, derivative, inverse, dual, _ = self._block(widths, rows, True)
        inverse -= dual @ dual.T * ((len(rows) - 1) / (np.vdot(y, dual) + 1e-30))
        of_noise, points = float(noise @ inverse.diagonal()), points - points.mean(axis=0)
        inverse *= derivative
        pulls = inverse.sum(axis=1)[:, None] * points - inverse @ points
        return 2 * y.shape[1] * (points.T @ pulls).astype(np.float64), y.shape[1] * of_noise

    def _score(self, widths: Widths, blocks: list[IntArray], derivatives: bool = True) -> _Score:
        with single_threaded() if len(blocks) == 1 and len(blocks[0]) < 400 else nullcontext():
            try:
                parts = map_threads(lambda rows: self._sums(widths, rows, derivatives), blocks)
            except np.linalg.LinAlgError:
                size = len(self._point(widths))
                return _Score(np.inf, np.zeros(size), np.zeros((size, size)), self.y[blocks[0]])
        duals, *sums = zip(*parts, strict=True)
        rss, log_det, traces, quadratics, products = (np.array(s, float).sum(axis=0) for s in sums)
        outputs, rss = self.y.shape[1], rss + 1e-300
        count = (sum(map(len, blocks)) - len(blocks)) * outputs
        # Of each of these, the first is for all outputs and the second for the probes.
        shares = quadratics / rss[:, None]
        return _Score(
            count * np.log(rss[0]) + outputs * log_det,
            outputs * traces - count * shares[0],
            count * (products / rss[1] - np.outer(shares[1], shares[1])),
            duals[0],
        )

    @cached_property
    def _unit(self) -> float:
        """Targets in this unit stay within single precision's range. A power of 2 rounds none."""
        return float(2.0 ** np.frexp(np.ptp(self.y))[1])

    def _block(self, widths: Widths, rows: IntArray, derivatives: bool) -> _Block:
        return in_least_precision(partial(self._solved, widths, rows, derivatives), self.rough)

    def _solved(self, widths: Widths, rows: IntArray, derivatives: bool, dtype: type) -> _Block:
        metric = widths.metric
        noise: FloatArray = (widths.noise / self.precisions[rows]).astype(dtype)
        points: FloatArray = metric.place(self.x[rows]).astype(dtype)
        y: FloatArray = ((self.y[rows] - self.y[rows[0]]) / self._unit).astype(dtype)
        distance = metric.distances(points, points)
        derivative = inverse = self.kernel.profile(distance)
        if derivatives:
            derivative = self.kernel.slope(distance, inverse)
            if metric.power == 2:
                derivative /= np.maximum(distance, 1e-9, out=distance)
        inverse[np.diag_indices(len(rows))] += noise
        log_det = invert(inverse)
        ones = inverse.sum(axis=0)
        inverse -= np.outer(ones, ones / ones.sum(), out=distance)
        return _Block(
            points, y, noise, derivative, inverse, inverse @ y, log_det + np.log(float(ones.sum()))
        )

    def _sums(self, widths: Widths, rows: IntArray, derivatives: bool) -> tuple[Any, ...]:
        """With P the inverse covariance, a = P y, and C each derivative of the covariance:
        a, y'a, the log determinant, trace(P C), a'C a and (C a)' P (C a).

        The last only guides the steps, so many outputs give it by a few probes.
        """
        points, y, noise, derivative, inverse, dual, log_det = self._block(
            widths, rows, derivatives
        )
        probes = _probes(y, dual)
        sums = dual, np.array([np.vdot(y, dual), np.vdot(y @ probes, dual @ probes)]), log_det
        if not derivatives:
            return *sums, np.zeros(1), np.zeros((2, 1)), np.zeros(1)
        metric, columns = widths.metric, np.ascontiguousarray(points.T)

        def by_parameter(first: FloatArray, second: FloatArray) -> FloatArray:
            caps = metric.caps.astype(points.dtype)
            found = column_sums(columns, caps, metric.power, first, second)
            return found.sum(axis=2, keepdims=True) if self.tied else found

        quadratics, products, traced = np.zeros(1), np.zeros(1), derivative * inverse
        for own in (dual @ probes).T:
            traces, variates = by_parameter(traced, derivative * own)
            variates = np.column_stack([variates, noise * own])
            quadratics = quadratics + own @ variates
            products = products + variates.T @ (inverse @ variates)
        whole = quadratics
        if probes.shape[1] < dual.shape[1]:
            pairs = derivative * (dual @ dual.T)
            whole = np.append(by_parameter(pairs, pairs)[0].sum(axis=0), np.sum(noise @ dual**2))
        traces = np.append(traces.sum(axis=0), noise @ inverse.diagonal())
        return *sums, traces, np.stack([whole, quadratics]), products


def _probes(y: FloatArray, dual: FloatArray) -> FloatArray:
    """Mixtures of the outputs: waves over them, in an order that their names have no say in."""
    if (count := y.shape[1]) <= _PROBES:
        return np.eye(count, dtype=y.dtype)
    ranks = np.argsort(np.argsort(np.einsum("ij,ij->j", y, dual)))
    return np.cos(np.pi * np.outer(ranks + 0.5, count - 1 - np.arange(_PROBES)) / count).astype(
        y.dtype
    )


def _bounded_step(score: _Score, limit: float) -> FloatArray:
    """Newton's step, with more damping on each parameter that would move farther than ``limit``."""
    damping = np.zeros(len(score.gradient))
    for _ in range(30):
        step = -np.linalg.solve(score.information + np.diag(damping), score.gradient)
        if not (far := np.abs(step) > limit).any():
            break
        damping[far] = 2 * damping[far] + 0.3 / limit
    return step * min(1, limit / (np.abs(step).max() + 1e-300))


def standard_metric(sample: Sample, power: int) -> Metric:
    """Columns in standard deviations. Two levels of a category are as far apart as two rows are
    on average."""
    mean, spread = mean_and_spread(sample.x, sample.weights)
    categorical = np.isin(np.arange(len(mean)), list(sample.layout.categories))
    inverse_length_scale = np.where(categorical, np.sqrt(2) * (spread > 0), reciprocal(spread))
    return Metric(np.where(categorical, 0, mean), inverse_length_scale, categorical, power)
