"""The default risk of a smoother whose noise may be serially correlated.

References
----------
Efron (2004), The estimation of prediction error: covariance penalties and cross-validation,
JASA 99.
Altman (1990), Kernel smoothing of data with correlated errors, JASA 85.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from tikhon.contracts import HeldOut, Path, Selected, Split, Validation, shortcuts
from tikhon.plain import FloatArray, Knobs
from tikhon.risk.along_x import NoiseAlongX, is_one_curve, noise_along_x
from tikhon.risk.estimates import Estimate, Scores, default_estimate, independent_estimate
from tikhon.risk.serial import with_autocorrelation


@runtime_checkable
class SmoothsAlongX(Protocol):
    """A path that, in one column, keeps the slow part of the target and drops the fast."""

    def under(self, noise: NoiseAlongX) -> Path:
        """This path, with whatever it learns from y learned under that noise."""


@runtime_checkable
class ModelsSerialNoise(Protocol):
    """A path whose own fits and shortcuts allow for serial noise, given a time."""

    def noise_along_time(self) -> object: ...


class SerialCp(Estimate):
    """Mallows' Cp, in which each degree of freedom costs the noise's variance at its frequency."""

    name = "Cp for serial noise"
    has_se = True

    def __init__(self, path: Path, noise: NoiseAlongX) -> None:
        super().__init__(path)
        self.noise = noise

    def score(self, knobs: Knobs) -> Scores:
        path, density = self.path, self.noise.spectrum.density
        dof = shortcuts.dof(path, knobs) + shortcuts.learned_dof(path)
        risk = path.train(knobs) + 2 * self.noise.covariance_penalty(dof) / path.count
        independent = 1 / np.sum((density / density.sum()) ** 2)
        return Scores.without_folds(risk, risk * np.sqrt(2 / independent))

    def concluded(self, selected: Selected) -> Selected:
        (model, choice, (rows, links)), path = selected, self.path
        y, dof = path.sample.y[rows], float(choice.dof)
        train = float(choice.curve.train[choice.index])
        level = float(self.noise.covariance_penalty(np.array(dof))) / dof
        # A model takes its variance from its residuals, as if they were independent.
        factor = level * max(path.count - dof, 1) / (path.count * train) if train else 1.0
        # A row's neighbours share its noise, so leaving it out alone hides too little.
        seen = np.average((y - links) ** 2, weights=path.sample.weights[rows])
        links = y - (y - links) * np.sqrt(max(choice.risk / seen, 1) if seen else 1)
        spectrum = self.noise.spectrum
        choice = replace(choice, noise_level=level, noise_dof=spectrum.residual_dof)
        choice = with_autocorrelation(
            choice, spectrum.autocorrelation(), "The smoothness and bands"
        )
        return Selected(model.scaled_variance(np.array([factor])), choice, HeldOut(rows, links))


class CheckedForwards(Estimate):
    """The path's own estimate makes the choice, and forward folds measure its risk."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.own, self.forward = independent_estimate(path), default_estimate(path)
        self.name = f"{self.own.name}, with the risk from {self.forward.name}"

    def score(self, knobs: Knobs) -> Scores:
        return self.own.score(knobs)

    def refit_with(self, folds: Callable[[Path, Sequence[Split]], Validation]) -> None:
        self.forward.refit_with(folds)

    def final_risk(self, score: FloatArray, knob: Knobs) -> FloatArray:
        return np.asarray(self.forward.score(np.atleast_1d(knob)).risk[0])

    def held_out(self, knob: Knobs) -> HeldOut:
        return self.forward.held_out(knob)


def serial_estimate(path: Path, needs_se: bool) -> Estimate | None:
    """The default for a path that can allow for serial noise, or None for any other.

    It stands in for forward folds, which would choose the smoothness for a fraction of the rows,
    and by how a curve extrapolates. Without a clock there is no backtest, so they give the risk.
    """
    sample = path.sample
    if path.shortcut(ModelsSerialNoise) and sample.time is not None and sample.blocks is None:
        if sample.clock is not None:
            return independent_estimate(path, needs_se)
        return None if needs_se else CheckedForwards(path)
    if not (smoother := path.shortcut(SmoothsAlongX)) or not is_one_curve(sample):
        return None
    if noise := noise_along_x(sample):
        return SerialCp(smoother.under(noise), noise)
    return independent_estimate(path, needs_se)
