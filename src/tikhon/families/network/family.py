"""Networks with one hidden layer, regularized by a penalty, early stopping or input noise.

References
----------
Bishop (1995), Neural Networks for Pattern Recognition, chapter 9.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from tikhon.contracts import Axis, Family, KnobValues
from tikhon.data.sample import Sample
from tikhon.errors import ConvergenceWarning, InputError, look_up
from tikhon.families.network.model import ACTIVATIONS, NetworkModel
from tikhon.families.network.training import (
    MAX_STEPS,
    Continuation,
    Descent,
    EarlyStopping,
    WeightDecay,
)
from tikhon.families.shared.trained import WORTHWHILE, TrainedPath, improvement, runs_of
from tikhon.families.shared.training_rows import TrainingRows
from tikhon.numerics.scaling import reciprocal
from tikhon.numerics.threads import single_threaded
from tikhon.penalties import Penalty, Ridge, penalty_named
from tikhon.plain import FloatArray, Knobs

_UNITS = 2 ** np.arange(8)
_STRENGTHS = 10 ** (-np.arange(-2, 19) / 2)
_STEPS = np.unique(np.rint(2 ** (np.arange(25) / 2)).astype(np.int64))
_NOISES = np.array([1.6, 0.8, 0.4, 0.2, 0.1, 0.05, 0])


@dataclass(frozen=True, eq=False)
class Network(Family):
    alpha: KnobValues = None
    units: KnobValues = None
    penalty: str | Penalty = "ridge"
    activation: str = "sigmoid"
    early_stopping: bool | KnobValues = False
    input_noise: KnobValues = 0.0

    name = "network"

    def path(self, sample: Sample) -> "NetworkPath":
        return NetworkPath(self, sample)


class NetworkPath(TrainedPath):
    family: Network

    def __init__(self, family: Network, sample: Sample) -> None:
        super().__init__(family, sample)
        self.gain, self.middle = look_up("activation", family.activation, ACTIVATIONS)
        self.penalty = penalty_named(family.penalty)
        if not self.penalty.differentiable:
            raise InputError(
                f"A network needs a smooth penalty, unlike {family.penalty!r}. "
                'Use "ridge" or tk.penalties.WeightElimination().'
            )
        self._noisy: dict[float, TrainingRows] = {}
        self._runs: dict[tuple[float, ...], Continuation | EarlyStopping] = {}

    def axes(self) -> list[Axis]:
        """The last is the one along which a single run of training passes."""
        family, stopping = self.family, self.family.early_stopping
        axes = [Axis("units", _UNITS, [2, 3, 4])]
        if family.units is not None:
            axes = [Axis.given("units", family.units, counts=True)]
        if family.input_noise is None:
            axes.append(Axis("input_noise", _NOISES, [2, 3, 4]))
        elif (noise := Axis.given("input_noise", family.input_noise)).values.any():
            axes.append(noise)
        switch = isinstance(stopping, bool | np.bool_ | None)
        stops = not switch or bool(stopping)
        if family.alpha is not None or stops:
            axes.append(Axis.given("alpha", 0 if family.alpha is None else family.alpha))
        else:
            # A prior of fixed strength on each unit's sum is an alpha that goes as inputs / rows.
            first = int(np.searchsorted(-_STRENGTHS, -max(3, self.width / 4) / len(self.sample)))
            alphas = _STRENGTHS / WeightDecay(self.penalty, 1).strength
            axes.append(Axis("alpha", alphas, range(first, first + 4), margin=2))
        if stops and switch:
            axes.append(Axis("steps", _STEPS, range(12), margin=3))
        elif stops:
            steps = Axis.given("early_stopping", stopping, counts=True, least=1).values
            if steps[-1] > MAX_STEPS:
                raise InputError(f"early_stopping goes up to {MAX_STEPS:,} steps. Ask for fewer.")
            axes.append(Axis("steps", steps))
        return axes

    def more_candidates(self, axes: list[Axis], scored: Knobs, risk: FloatArray) -> Knobs:
        """Follow each run while it has hope, and only then try sizes or noises beside the best."""
        *others, along = axes
        runs, best = runs_of(scored), int(np.argmin(risk))
        more = [scored[:0]]
        for run in runs if along.start is not None else []:
            places = along.positions(scored[along.name][run])
            # A simpler run that trails the best is unlikely to find a sudden gain.
            gap = risk[run].min() - risk[best] if run[-1] < best else 0
            if improvement(risk[run][::-1], along.margin) > 0:
                more.append(_moved(scored[run[:1]], along, places[0] - 1))
            hopeful = improvement(risk[run], along.margin) > gap / 4
            if hopeful or self._on_plateau(scored[run], risk[run]):
                more.append(_moved(scored[run[-1:]], along, places[-1] + 1))
        if not any(map(len, more)):
            run = next(run for run in runs if best in run)
            for axis in others:
                places = axis.positions(scored[axis.name])
                rival = risk[places != places[best]].min(initial=np.inf)
                if axis.start is not None and risk[best] < (1 - self._risk_noise) * rival:
                    more += [_moved(scored[run], axis, places[best] + side) for side in (-1, 1)]
        return np.concatenate(more)

    @property
    def _risk_noise(self) -> float:
        """The share by which the risks of equally good networks differ."""
        return max(WORTHWHILE, len(self.sample) ** -0.5)

    def _on_plateau(self, run: Knobs, risk: FloatArray) -> bool:
        """Whether the curve is level where the penalty may still be holding a gain back."""
        if "steps" in run.dtype.names:
            return False
        strength = run["alpha"][-1] * WeightDecay(self.penalty, 1).strength
        # A fast wave or a parity shows no gain at all until about here.
        weakest = max(1e-3 / len(self.sample), 1e-6)
        return bool(strength > weakest and risk[-1] < (1 + self._risk_noise) * risk.min())

    def memory(self, ends: Knobs) -> float:
        width = self.width + self.sample.loss.classes + 2
        noises = len(np.unique(ends["input_noise"])) if "input_noise" in ends.dtype.names else 0
        units = ends["units"].sum(dtype=float)
        return width * (2 * noises * (len(self.sample) + 2048) + 64 * units)

    def work(self, ends: Knobs) -> float:
        return 500 * len(self.sample) * (self.width + 10) * (1 + ends["units"].sum(dtype=float))

    def run(self, knob: Knobs) -> Continuation | EarlyStopping:
        """The training that passes through this candidate."""
        key = knob.item()[:-1]
        if key not in self._runs:
            knobs = dict(zip(knob.dtype.names, knob.item(), strict=True))
            units, noise, seed = knobs["units"], knobs.get("input_noise", 0), self.sample.seed
            if noise not in self._noisy:
                rows = self.arranged.rows.with_noise(noise, seed)
                self._noisy[noise] = rows.in_row_space() if self.penalty == Ridge() else rows
            rows = self._noisy[noise]
            start = Descent(rows, units, WeightDecay(self.penalty, self.gain if units else 1), seed)
            if "steps" in knobs:
                self._runs[key] = EarlyStopping(rows, start, knobs["alpha"])
            else:
                self._runs[key] = Continuation(rows, start)
        return self._runs[key]

    def model(self, knob: Knobs) -> NetworkModel:
        with single_threaded():
            inner, outer, converged = self.run(knob).at(knob.item()[-1])
        if not converged:
            warnings.warn(
                f"The network was still improving after {MAX_STEPS:,} steps. Use a larger alpha.",
                ConvergenceWarning,
                stacklevel=2,
            )
        _, inputs, outputs = self.arranged
        first = inner * self.gain if len(inner) else outer
        hidden = inputs.restore(first[:, :-1])
        bias = first[:, -1] - inputs.mean @ hidden
        if len(inner):
            coef = outer[:, :-1].T * self.gain
            intercept = outer[:, -1] - self.middle * coef.sum(axis=0)
        else:
            coef, intercept, hidden, bias = hidden, bias, hidden[:, :0], bias[:0]
        back = np.argsort(outputs.order)
        scale = reciprocal(np.abs(outputs.factor)) * np.sign(outputs.factor)
        coef, intercept = coef[:, back] * scale, intercept[back] * scale
        if not self.sample.loss.classes:
            intercept += outputs.mean
        if len(back) == 1:
            coef, intercept = coef[:, 0], intercept.reshape(())
        spread = reciprocal(np.abs(inputs.factor))
        layout = self.sample.layout
        return NetworkModel(layout, self.family.activation, hidden, bias, coef, intercept, spread)


def _moved(knobs: Knobs, axis: Axis, place: int) -> Knobs:
    """These candidates at another place on one axis; none if that is past its end."""
    if not 0 <= place < len(axis.values):
        return knobs[:0]
    moved = knobs.copy()
    moved[axis.name] = axis.values[place]
    return moved
