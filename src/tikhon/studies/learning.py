"""Risk against rows, and the power law that extends it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tikhon.plain import FloatArray, IntArray
from tikhon.studies.assessed import Assessment
from tikhon.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Parametric models have the rate 1, or more just past interpolation; smoothers have less.
_RATES = np.linspace(0.05, 3, 296)
_WORTH_HAVING = 0.02


class PowerLaw(NamedTuple):
    """``floor + scale * rows ** -rate``, with nothing negative."""

    floor: float
    scale: float
    rate: float

    def __call__(self, rows: Any) -> Any:
        return self.floor + self.scale * np.asarray(rows, dtype=np.float64) ** -self.rate


def power_law(rows: IntArray, risk: FloatArray) -> PowerLaw:
    """The least-squares fit, in which a risk's variance goes as its square over the rows."""
    from scipy.optimize import nnls

    weights = np.sqrt(rows) / np.maximum(risk, 1e-12 * risk.max() or 1)
    fits = []
    for rate in _RATES:
        design = np.column_stack([np.ones(len(rows)), (rows / rows[-1]) ** -rate])
        (floor, scale), misfit = nnls(design * weights[:, None], risk * weights)
        fits.append((misfit, PowerLaw(floor, scale * float(rows[-1]) ** rate, float(rate))))
    return min(fits)[1]


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve:
    """Held-out risk at each number of training rows. Many targets are averaged.

    Attributes
    ----------
    rows, risk, se : ndarray
    folds : ndarray of shape (sizes, splits)
    baseline_risk : float
        The risk of predicting the mean or the base rate.
    law : PowerLaw
        The fitted curve; ``law(rows)`` extrapolates it.
    rate, floor : float
        Risk falls as ``rows ** -rate`` towards ``floor``. The rate is NaN if it does not fall.
    gain, gain_se : float
        The share of the risk that twice the ``available`` rows would remove, and its standard
        error from leaving each split out.
    """

    rows: IntArray
    risk: FloatArray
    se: FloatArray
    folds: FloatArray
    baseline_risk: float
    available: int
    law: PowerLaw
    gain_se: float
    risk_name: str
    method: str
    notes: list[str]

    @classmethod
    def of(cls, rows: IntArray, found: Sequence[Assessment], available: int) -> "LearningCurve":
        risk, se = np.array([(np.mean(one.risk), np.mean(one.se)) for one in found]).T
        folds = np.array([one.folds.reshape(len(one.folds), -1).mean(axis=1) for one in found])
        baseline = float(np.mean(found[-1].baseline_risk))
        sized = zip(rows, found, strict=True)
        notes = [f"At {n:,} rows: {one.notes[0]}" for n, one in sized if one.notes]
        # Until a model has learned something, its risk follows no power law.
        start = min(int(np.argmax(risk < 0.9 * baseline)), max(len(rows) - 4, 0))
        parts = np.array_split(np.arange(folds.shape[1]), min(folds.shape[1], 10))
        gain_se = np.nan
        if len(parts) > 2:
            without = (np.delete(folds[start:], part, axis=1).mean(axis=1) for part in parts)
            gains = [_gain(power_law(rows[start:], risks), available) for risks in without]
            gain_se = float(np.std(gains) * np.sqrt(len(gains) - 1))
        law, last = power_law(rows[start:], risk[start:]), found[-1]
        names = last.loss.risk_name, last.method
        return cls(rows, risk, se, folds, baseline, available, law, gain_se, *names, notes)

    @property
    def rate(self) -> float:
        return self.law.rate if self.law.scale else np.nan

    @property
    def floor(self) -> float:
        return self.law.floor

    @property
    def gain(self) -> float:
        return _gain(self.law, self.available)

    def verdict(self) -> str:
        """Whether more data would help, in one sentence."""
        if self.risk[-1] >= self.baseline_risk:
            return "It does no better than the baseline yet, so the curve can't be extended."
        if self.gain < _WORTH_HAVING:
            return "The curve has levelled out: more rows would help this model little."
        cut = f"twice as many would cut the {self.risk_name} by about {self.gain:.0%}"
        if self.gain < 2 * self.gain_se:
            return f"More rows may help: {cut}, but that is uncertain."
        return f"More rows would help: {cut}."

    def summary(self) -> Summary:
        """The risks and their fitted rate. It prints well, and has ``to_frame()``."""
        facts = {
            "rate": self.rate,
            "floor": self.floor,
            "baseline": self.baseline_risk,
            f"expected at {self.available:,} rows": self.law(self.available)[()],
            f"expected at {2 * self.available:,} rows": self.law(2 * self.available)[()],
        }
        table = {"rows": self.rows, self.risk_name: self.risk, "se": self.se}
        title = f"Learning curve by {self.method}"
        return Summary(title, facts, {"Sizes": table}, [self.verdict(), *self.notes])

    def plot(self) -> "Figure":
        """A Matplotlib figure of the curve, extended to twice the available rows."""
        from tikhon.plots import falling
        from tikhon.plots.style import figure_of

        further = np.geomspace(self.rows[0], 2 * self.available, 100)
        fitted = further, self.law(further)
        measured = self.rows, self.risk, self.se
        panel = falling.with_rows(measured, fitted, self.rate, self.available, self.risk_name)
        return figure_of([panel])

    def __repr__(self) -> str:
        return repr(self.summary())


def _gain(law: PowerLaw, rows: int) -> float:
    return float(1 - law(2 * rows) / law(rows)) if law.scale else 0.0
