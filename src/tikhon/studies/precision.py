"""Confidence intervals for measures of held-out predictions.

References
----------
DeLong, DeLong and Clarke-Pearson (1988), Comparing the areas under two or more correlated receiver
operating characteristic curves, Biometrics 44.
Obuchowski (1997), Nonparametric analysis of clustered ROC curve data, Biometrics 53.
Bates, Hastie and Tibshirani (2024), Cross-validation: what does it estimate and how well does it
do it?, Journal of the American Statistical Association 119.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tikhon.inference.quantiles import student
from tikhon.losses.links import Logit
from tikhon.plain import FloatArray, IntArray

_ROUNDING = 1e-12


class Measure(NamedTuple):
    """A statistic, how far each row pulls it, and each row's share of the evidence for it."""

    value: float
    influence: FloatArray
    leverage: FloatArray

    @classmethod
    def unknown(cls, rows: int) -> "Measure":
        return cls(np.nan, np.zeros(rows), np.zeros(rows))

    @classmethod
    def of_pairs(cls, ordered: FloatArray, pairs: FloatArray) -> "Measure":
        """From the weight of the pairs that each row is in, and of those that are in order."""
        if not (total := float(pairs.sum()) / 2) > 0:
            return cls.unknown(len(pairs))
        share = float(np.clip(ordered.sum() / 2 / total, 0, 1))
        return cls(share, (ordered - share * pairs) / total, pairs / total)

    def summed(self, codes: IntArray) -> "Measure":
        """With the rows of one code as one."""
        sums: FloatArray = np.array([np.bincount(codes, part) for part in self[1:]])
        return Measure(self.value, *sums)


class Evidence(NamedTuple):
    """The code of each row's independent unit, and what shared fits multiply a variance by."""

    units: IntArray
    inflation: float

    def interval(self, measure: Measure, level: float) -> tuple[float, float]:
        reach = self._reach(measure, level)
        return measure.value - reach, measure.value + reach

    def interval_of_chance(self, measure: Measure, level: float) -> tuple[float, float]:
        """For a chance such as AUC. It is symmetric in the log odds, so it stays within 0 and 1."""
        chance, reach, logit = measure.value, self._reach(measure, level), Logit()
        if np.isnan(reach):
            return np.nan, np.nan
        if _ROUNDING < chance < 1 - _ROUNDING:
            ends = logit(np.array(chance)) + np.array([-reach, reach]) / (chance * (1 - chance))
            lower, upper = logit.inverse(ends).tolist()
            return lower, upper
        # With all pairs one way there is no spread to go by. A unit with a share h of the pairs
        # is one of 1 / h of its class, and so many successes give Clopper and Pearson's end.
        end = ((1 - level) / 2) ** float(measure.summed(self.units).leverage.max())
        return (end, 1.0) if chance > 0.5 else (0.0, 1 - end)

    def _reach(self, measure: Measure, level: float) -> float:
        """By the one-step jackknife over units. NaN if one unit holds all the evidence."""
        _, influence, leverage = measure.summed(self.units)
        kept = 1 - leverage
        if np.isnan(measure.value) or len(kept) < 2 or kept.min() < 1e-9:
            return np.nan
        squares = (influence / kept) ** 2
        if not (variance := squares.sum()):
            return 0.0
        # Satterthwaite's degrees of freedom are few where a few units make up the variance.
        unevenness = len(squares) * np.var(squares / variance)
        dof = min(2 / max(unevenness, _ROUNDING), len(squares) - 1)
        return float(student(dof, (1 - level) / 2) * np.sqrt(self.inflation * variance))


def noise_share(probed: Sequence[FloatArray], trained_per_held: float) -> float:
    """How much of the spread of a fit's predictions is the luck of its training rows.

    ``probed`` holds each split's predictions of the same rows. A row's luck enters cross-validation
    twice: where it is held out, and in the fits that predict its like. The two are the same term
    for the part of a fit that is noise, whose variance is therefore doubled. The fits share most
    rows, so as in the jackknife they disagree by only a known part of that noise.
    """
    if len(probed) < 2:
        return 0.0
    centred = np.array([(values - values.mean(axis=0)).ravel() for values in probed])
    sizes = np.linalg.norm(centred, axis=1, keepdims=True)
    total = (centred / np.where(sizes > _ROUNDING, sizes, np.inf)).sum(axis=0)
    correlation = (total @ total - np.sum(sizes > _ROUNDING)) / (len(probed) * (len(probed) - 1))
    return float(np.clip(trained_per_held * (1 - correlation), 0, 1))
