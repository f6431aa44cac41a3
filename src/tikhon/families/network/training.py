"""Training one network for many penalties, or for many numbers of steps."""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.families.network.backpropagation import WINDOW, descend, objective
from tikhon.families.shared.training_rows import Blocks, TrainingRows
from tikhon.numerics.lbfgs import Memory
from tikhon.penalties import Penalty
from tikhon.plain import FloatArray

MAX_STEPS = 20_000
RUNGS = 10 ** (-np.arange(3, 19) / 2)
"""The strengths of penalty through which every fit is led, down to its own."""

_TOLERANCE = 1e-3  # A share of the objective, well below the risk's sampling error.
# An objective far below this, of a target with variance 1, is not worth polishing.
_FLOOR = 1e-4
_FEWEST_ROWS = 2048
_REWEIGHTINGS = 30
# A network of more units escapes poor minima by itself. The smaller it is, the more rivals it has.
_FEW_UNITS = 12
_RIVAL_ROWS, _RIVAL_STEPS = 512, 100
_IDLE = 0.01  # A unit that moves a standardized output by less does nothing.
_JITTER = 0.03  # Enough for twin units to part, and too little to leave a minimum.


class Layers(NamedTuple):
    """Tanh units and outputs, a row each with the bias last."""

    inner: FloatArray
    outer: FloatArray
    converged: bool


@dataclass(frozen=True, eq=False)
class WeightDecay:
    """A penalty on ``gain`` times the weights that are not biases."""

    penalty: Penalty
    gain: float

    @property
    def strength(self) -> float:
        """The ridge that costs as much as ``alpha = 1`` does, at weights of size 1."""
        return 2 * float(self.penalty.value(np.ones(1)).sum())

    def value(self, weights: FloatArray) -> FloatArray:
        return self.penalty.value(self.gain * weights.astype(np.float64))

    def ridge(self, weights: FloatArray) -> FloatArray:
        """The ridge with the penalty's gradient at these weights.

        It lies above any penalty that is concave in the squared weight, so descent on it is
        descent on the penalty.
        """
        sizes = np.maximum(np.abs(weights, dtype=np.float64) * self.gain, 1e-6)
        return self.gain**2 * self.penalty.gradient(sizes) / sizes


class Descent:
    """Weights on their way down, and what has been learned of the Hessian."""

    def __init__(self, rows: TrainingRows, units: int, decay: WeightDecay, seed: int) -> None:
        self.units, self.decay, self.rng = units, decay, np.random.default_rng(seed)
        self.width, self.outputs = rows.x.shape[1] + 1, rows.y.shape[1]
        size = units * self.width + self.outputs * (units + 1 if units else self.width)
        self.axes = rows.axes
        self.weights = np.zeros(size, np.float32)
        self.penalized = np.ones(size)
        for layer in self.split(self.penalized):
            layer[:, -1] = 0
        # A long memory saves steps, and is worth it while it costs less than a pass over the rows.
        length = max(min(len(rows) // 8, 100, 2**20 // size), 16)
        self.memory = Memory.empty(length, size, np.float32)

    def split(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        inner, outer = np.split(weights, [self.units * self.width])
        return inner.reshape(self.units, self.width), outer.reshape(self.outputs, -1)

    def layers(self, converged: bool = True) -> Layers:
        layers = [*self.split(self.weights.astype(np.float64))]
        if self.axes is not None:
            first = layers[not self.units]
            layers[not self.units] = np.column_stack([first[:, :-1] @ self.axes.T, first[:, -1]])
        return Layers(layers[0], layers[1], converged)

    def copy(self) -> "Descent":
        return deepcopy(self, {id(self.axes): self.axes})

    def ridge(self, alpha: float) -> FloatArray:
        return (alpha * self.penalized * self.decay.ridge(self.weights)).astype(np.float32)

    def perturb(self) -> None:
        """Start idle units afresh, and nudge the others so that twins can part."""
        if not self.units:
            return
        inner, outer = self.split(self.weights)
        influence = np.linalg.norm(inner[:, :-1], axis=1) * np.linalg.norm(outer[:, :-1], axis=0)
        draws = self.rng.standard_normal(inner.shape)
        draws[:, :-1] /= np.sqrt(max(self.width - 1 if self.axes is None else len(self.axes), 1))
        idle = influence < _IDLE
        inner += _JITTER * draws
        inner[idle], outer[:, :-1][:, idle] = draws[idle], 0
        if idle.any():
            self.memory.taken[0] = 0

    def step(self, blocks: Blocks, ridge: FloatArray, limit: int, tolerance: float = 0.0) -> int:
        weights, memory = self.weights, self.memory
        return descend(blocks, self.units, ridge, weights, memory, limit, tolerance, _FLOOR)

    def value(self, blocks: Blocks, alpha: float) -> float:
        zeros = np.zeros_like(self.weights)
        loss = objective(blocks, self.units, zeros, self.weights, zeros.copy())
        return loss + alpha * float(self.penalized @ self.decay.value(self.weights))

    def rival(self, sample: Blocks, alpha: float) -> "Descent":
        """Where a short descent leads after a quarter of the units start afresh."""
        chosen = self.rng.permutation(self.units)[: max(self.units // 4, 1)]
        rival = self.copy()
        rival.split(rival.weights)[1][:, chosen] = 0
        rival.perturb()
        rival.step(sample, rival.ridge(alpha), _RIVAL_STEPS, 10 * _TOLERANCE)
        return rival

    def converge(self, blocks: Blocks, alpha: float, tolerance: float = _TOLERANCE) -> Layers:
        ridge = self.ridge(alpha)
        for _ in range(_REWEIGHTINGS):
            steps = self.step(blocks, ridge, MAX_STEPS, tolerance)
            last, ridge = ridge, self.ridge(alpha)
            if steps <= WINDOW or np.allclose(ridge, last):
                break
        return self.layers(steps < MAX_STEPS)


class Continuation:
    """Fits of one size at any alpha, each reached by way of all the stronger ``RUNGS``.

    A strong penalty leaves few minima, so the route forgets the random start, and a small
    network must also beat rivals at each rung. The route does not depend on the other alphas.
    """

    def __init__(self, rows: TrainingRows, start: Descent) -> None:
        self.rows, self.start = rows, start
        self.rungs = RUNGS / start.decay.strength
        self.fits: dict[float, Layers] = {}
        self._restart()

    def _restart(self) -> None:
        self.descent, self.passed = self.start.copy(), 0

    def at(self, alpha: float) -> Layers:
        if alpha in self.fits:
            return self.fits[alpha]
        if self.passed > np.count_nonzero(self.rungs >= alpha):
            self._restart()
        while self.passed < len(self.rungs) and self.rungs[self.passed] >= alpha:
            self._pass_rung()
        if alpha not in self.fits:
            branch = self.descent.copy()
            branch.perturb()
            self.fits[alpha] = branch.converge(self.rows.whole, alpha)
        return self.fits[alpha]

    def _pass_rung(self) -> None:
        rows, alpha, descent = self.rows, self.rungs[self.passed], self.descent
        # Under a strong penalty, a sample of the rows leads as well as all would.
        enough = max(int(3 / RUNGS[self.passed]), _FEWEST_ROWS)
        blocks = rows.blocks(enough) if 2 * enough < len(rows) else rows.whole
        tolerance = _TOLERANCE if blocks is rows.whole else _TOLERANCE / 10
        descent.perturb()
        layers = descent.converge(blocks, alpha, tolerance)
        for _ in range(min(_FEW_UNITS // descent.units, 3) if descent.units else 0):
            rival = descent.rival(rows.blocks(min(len(rows), _RIVAL_ROWS)), alpha)
            if rival.value(blocks, alpha) < descent.value(blocks, alpha):
                descent, layers = rival, rival.converge(blocks, alpha, tolerance)
        if blocks is rows.whole:
            self.fits[alpha] = layers
        self.descent = descent
        self.passed += 1


class EarlyStopping:
    """Fits of one size and alpha after any number of steps from one random start."""

    def __init__(self, rows: TrainingRows, start: Descent, alpha: float) -> None:
        self.whole, self.start, self.alpha = rows.whole, start, alpha
        start.perturb()
        self.fits: dict[float, Layers] = {}
        self._restart()

    def _restart(self) -> None:
        self.descent, self.taken = self.start.copy(), 0

    def at(self, steps: int) -> Layers:
        if steps not in self.fits:
            if steps < self.taken:
                self._restart()
            while self.taken < steps:
                if self.taken % WINDOW == 0:
                    self.ridge = self.descent.ridge(self.alpha)
                stride = min(steps - self.taken, WINDOW - self.taken % WINDOW)
                self.descent.step(self.whole, self.ridge, stride)
                self.taken += stride
            self.fits[steps] = self.descent.layers()
        return self.fits[steps]
