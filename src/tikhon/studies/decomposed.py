"""Squared bias and variance of each candidate at each row, and their averages."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tikhon.plain import FloatArray, Knobs
from tikhon.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class BiasVariance:
    """The parts of squared error, with one value per candidate, simplest first.

    For classes the error is the Brier score. Many targets or classes add a last axis to
    ``mean_prediction`` and ``target``; everything else is summed over it.

    Attributes
    ----------
    method : {"exact", "simulation", "bootstrap"}
    knob : record array
    squared_bias, variance : ndarray
        Averages over the test rows. Under the bootstrap, ``squared_bias`` includes the noise.
    noise : float
        The variance of y about the truth; NaN under the bootstrap, which can't tell it from bias.
    error, risk : ndarray
        The mean squared error against ``target``, and that against new observations.
    se : ndarray
        The Monte Carlo standard error of ``error``; 0 where it is exact.
    mean_prediction, pointwise_squared_bias, pointwise_variance : ndarray of (rows, candidates)
        NaN for a row that fewer than two bootstrap samples left out.
    target : ndarray
        The truth at the test rows, or under the bootstrap their y.
    x : ndarray or None
        The test rows, if they are one numeric column.
    """

    method: str
    resamples: int | None
    knob: Knobs
    target: FloatArray
    mean_prediction: FloatArray
    pointwise_squared_bias: FloatArray
    pointwise_variance: FloatArray
    noise: float
    se: FloatArray
    x: FloatArray | None = None

    @property
    def squared_bias(self) -> FloatArray:
        return np.nanmean(self.pointwise_squared_bias, axis=0)

    @property
    def variance(self) -> FloatArray:
        return np.nanmean(self.pointwise_variance, axis=0)

    @property
    def error(self) -> FloatArray:
        return self.squared_bias + self.variance

    @property
    def risk(self) -> FloatArray:
        return self.error + np.nan_to_num(self.noise)

    @property
    def best(self) -> int:
        """The candidate of least error."""
        return int(np.argmin(self.error))

    def summary(self) -> Summary:
        """The parts for each candidate. It prints well, and has ``to_frame()``."""
        knobs = {name: self.knob[name] for name in self.knob.dtype.names}
        parts = {self._bias_name: self.squared_bias, "variance": self.variance, "risk": self.risk}
        facts = {"resamples": self.resamples, "test rows": len(self.target), "noise": self.noise}
        facts |= {f"best {name}": values[self.best] for name, values in knobs.items()}
        facts |= {f"{name} there": values[self.best] for name, values in parts.items()}
        notes = []
        if self.method == "bootstrap":
            notes.append("Without the true function, bias and noise can't be told apart.")
        how = "exactly" if self.method == "exact" else f"by {self.method}"
        table = knobs | parts | ({} if self.method == "exact" else {"se": self.se})
        return Summary(f"Bias and variance, {how}", facts, {"Candidates": table}, notes)

    def plot(self) -> "Figure":
        """A Matplotlib figure of the parts along the path, and for one column along x."""
        from tikhon.plots import tradeoff
        from tikhon.plots.style import figure_of

        parts = {self._bias_name: self.squared_bias, "variance": self.variance, "sum": self.error}
        panels = tradeoff.along_path(self.knob, parts, self.noise, self.best)
        if self.x is not None and self.target.ndim == 1:
            fits = self.mean_prediction, np.sqrt(self.pointwise_variance)
            known = self.method != "bootstrap"
            panels += tradeoff.along_x(self.knob, self.error, self.x, self.target, *fits, known)
        return figure_of(panels)

    def __repr__(self) -> str:
        return repr(self.summary())

    @property
    def _bias_name(self) -> str:
        return "squared bias + noise" if self.method == "bootstrap" else "squared bias"
