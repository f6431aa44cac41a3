"""Acting on predicted classes: what flagging the rows above a threshold finds, and costs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.errors import InputError
from tikhon.losses import Hinge
from tikhon.plain import BoolArray, Columns, FloatArray

_SHARES_FLAGGED = 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5
# The precision of fewer flagged rows is mostly luck.
_LEAST_FLAGGED = 20
# A threshold that flags within this share of what predict's does would only repeat its row.
_NEARLY = 0.05


@dataclass(frozen=True)
class CostOfMisses(Hinge):
    """What takes the place of the error rate when misses have costs."""

    costs: tuple[float, ...] = ()

    risk_name = "mean cost"

    def risk_of_predictions(self, y: FloatArray, predictions: FloatArray) -> FloatArray:
        missed = super().risk_of_predictions(y, predictions)
        return missed * np.array(self.costs)[y.astype(np.intp)]


@dataclass(frozen=True, eq=False)
class Ranking:
    """Held-out rows of two classes, with the event's chance or margin as their ``scores``.

    ``threshold`` is the one that ``predict`` uses, and ``costs`` are those of a false alarm and of
    a missed event.
    """

    happened: BoolArray
    scores: FloatArray
    weights: FloatArray
    threshold: float
    costs: FloatArray | None

    @cached_property
    def rate(self) -> float:
        return float(np.average(self.happened, weights=self.weights))

    def of_flags(self, flagged: BoolArray) -> dict[str, float]:
        """The measures of the rows that ``predict`` flags, and of the whole ranking."""
        shares = self.weights / self.weights.sum()
        caught = float(shares @ (flagged & self.happened))
        precision = caught / (float(shares @ flagged) or np.nan)
        return {
            "precision": precision,
            "recall": caught / (self.rate or np.nan),
            "lift": precision / (self.rate or np.nan),
            "average_precision": self.average_precision,
        }

    @cached_property
    def average_precision(self) -> float:
        """The mean, over the events, of the precision at each one's score."""
        if not self.rate:
            return np.nan
        flagged, caught = self._sums
        return float(np.diff(caught) @ (caught[1:] / flagged[1:]) / caught[-1])

    def at(self, thresholds: Any) -> Columns:
        """The result of flagging the rows whose score is above each threshold."""
        thresholds = np.asarray(thresholds, np.float64).ravel()
        if np.isnan(thresholds).any():
            raise InputError("A threshold must be a number, such as a chance of 0.2.")
        flagged, caught = self._sums[:, np.searchsorted(-self._levels[0], -thresholds)]
        with np.errstate(invalid="ignore"):
            precision, recall = caught / flagged, caught / self._sums[1, -1]
            table = {"threshold": thresholds, "flagged": flagged, "precision": precision}
            table |= {"recall": recall, "lift": precision / self.rate}
        if self.costs is None:
            return table
        return table | {"cost": self.costs @ [flagged - caught, self._sums[1, -1] - caught]}

    def flagging(self, shares: Any) -> FloatArray:
        """The lowest thresholds that flag at most these shares of the rows."""
        levels = self._levels[0]
        places = np.searchsorted(self._sums[0], np.add(shares, 1e-9), side="right") - 1
        return levels[np.minimum(places, len(levels) - 1)]

    def round_thresholds(self) -> FloatArray:
        """From high to low: that of ``predict``, and round ones that flag from 1% to half."""
        least = min(_LEAST_FLAGGED / len(self.scores), _SHARES_FLAGGED[-1])
        shares = [share for share in _SHARES_FLAGGED if share >= least]
        rounded = [_rounded(cut) for cut in self.flagging(shares)]
        thresholds = np.array([self.threshold, *rounded])
        # Of those that flag the same rows, the first stands for all.
        flagged, first = np.unique(self.at(thresholds)["flagged"], return_index=True)
        twin = np.abs(flagged - (own := flagged[first == 0])) <= _NEARLY * np.minimum(own, 1 - own)
        return thresholds[first[((flagged > 0) & ~twin) | (first == 0)]]

    @cached_property
    def _levels(self) -> tuple[FloatArray, Any]:
        """The distinct scores from the highest down, and each row's place among them."""
        negated, places = np.unique(-self.scores, return_inverse=True)
        return -negated, places

    @cached_property
    def _sums(self) -> FloatArray:
        """The shares of all rows that lie above each level, and that do so and are events."""
        places, shares = self._levels[1] + 1, self.weights / self.weights.sum()
        return np.cumsum([np.bincount(places, shares * part) for part in (1, self.happened)], 1)


def _rounded(cut: float) -> float:
    """To two digits. For a chance near 1, those are of what it lacks."""
    return round(1 - _rounded(1 - cut), 12) if 0.9 < cut <= 1 else float(f"{cut:.2g}")
