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
# The splits' scatter is the prior of the noise, with this weight. Their shared rows shrink it.
_NOISE_DOF, _NESTING = 4, 2
_WORTH_HAVING = 0.02


class PowerLaw(NamedTuple):
    """``floor + scale * rows ** -rate``, with nothing negative."""

    floor: float
    scale: float
    rate: float

    def __call__(self, rows: Any) -> Any:
        return self.floor + self.scale * np.asarray(rows, dtype=np.float64) ** -self.rate


def power_law(rows: IntArray, folds: FloatArray, available: int) -> tuple[PowerLaw, float]:
    """The law for the risks of these splits, and the standard error of its gain at ``available``.

    Laws with very different gains fit a short curve almost equally, so the best fit alone is wild.
    The gain is the posterior median, under a flat prior on the rate and on the share of the risk
    that is above the floor. The law is the best fit with that gain.
    """
    risk = np.maximum(folds.mean(axis=1), 1e-12 * folds.max() or 1e-300)
    weights = rows / rows.sum()  # The variance of a log risk falls with the rows.

    def scatter(logs: FloatArray) -> FloatArray:
        return (logs - (logs @ weights)[..., None]) ** 2 @ weights

    def log_levels(shares: FloatArray) -> FloatArray:
        """For each share, rate and size, the log risk at ``available`` that it implies."""
        falls = (rows / available) ** -_RATES[:, None]
        return np.log(risk / (1 + shares[..., None] * (falls - 1)))

    # What the splits have in common at every size moves the whole curve, and no gain.
    splits, degrees = folds.shape[1], len(rows) - 1
    noise = scatter(folds.T / risk).sum() / max(splits * (splits - 1) * degrees, 1)
    shares, reach = np.linspace(0, 1, 401)[:, None], 1 - 2**-_RATES
    misfits = scatter(log_levels(shares)) + _NOISE_DOF * _NESTING * noise + 1e-30
    chances = (misfits.min() / misfits) ** ((degrees + _NOISE_DOF) / 2)
    gains = shares * reach
    gain = np.quantile(gains, 0.5, weights=chances, method="inverted_cdf")
    gain_se = np.sqrt(np.average((gains - gain) ** 2, weights=chances))

    shares = np.minimum(gain / reach, 1)
    levels = log_levels(shares)
    best = np.argmin(np.where(gain <= reach, scatter(levels), np.inf))
    level, share, rate = np.exp(levels[best] @ weights), shares[best], _RATES[best]
    law = PowerLaw(*map(float, (level * (1 - share), level * share * available**rate, rate)))
    return law, float(gain_se)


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
        error.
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
        law, gain_se = power_law(rows[start:], folds[start:], available)
        last = found[-1]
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
