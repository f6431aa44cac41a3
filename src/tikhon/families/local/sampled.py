"""Searching for the bandwidth of a large table, where each fit compares all pairs of rows.

Bandwidths are compared on some of the rows, each predicted from all the others. So the search is
linear in the rows, and needs no rule for carrying a bandwidth over from a smaller table.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tikhon.contracts import Choice, Path
from tikhon.data.sample import Sample
from tikhon.families.local.model import Placement
from tikhon.families.local.path import LocalPath, LocalSettings
from tikhon.families.shared.order import canonical_order
from tikhon.numerics.threads import map_threads
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.risk.estimates import LeaveOneOut, Scores

# Choosing one parameter on so many rows adds about one part in as many to the risk.
_SCORED_ROWS = 2000


def is_worth_sampling(path: Path) -> bool:
    """With a time, the test for serial noise may need every row's residual."""
    large = len(path.sample) > 2 * _SCORED_ROWS and path.sample.time is None
    return large and isinstance(path, LocalPath) and path.every_pair


class SampledLeaveOneOut(LeaveOneOut):
    """The curve is of the scored rows, and the chosen candidate's risk of them all."""

    path: "SampledPath"

    def score(self, knobs: Knobs) -> Scores:
        _, _, risk, square = self.path.means(knobs["bandwidth"])
        # As all rows would have it, which is what the rule of one standard error goes by.
        se = np.sqrt(np.maximum(square - risk**2, 0) / (self.path.sample.count - 1))
        return Scores.without_folds(risk, se)

    def final_risk(self, score: FloatArray, knob: Knobs) -> FloatArray:
        return super().score(np.atleast_1d(knob)).risk[0]


class SampledPath(LocalPath):
    """What the curve shows of each candidate is estimated. The chosen one's figures are exact."""

    default_risk = SampledLeaveOneOut

    def __init__(self, family: LocalSettings, sample: Sample, placement: Placement) -> None:
        super().__init__(family, sample, placement)
        self._means: dict[float, FloatArray] = {}

    def train(self, knobs: Knobs) -> FloatArray:
        return self.means(knobs["bandwidth"])[0]

    def rough_dof(self, knobs: Knobs) -> FloatArray:
        return self.means(knobs["bandwidth"])[1]

    def describe(self, choice: Choice) -> Choice:
        """The scored rows' luck is much the same at every bandwidth, so one ratio takes it out."""
        curve, at = choice.curve, choice.index
        ratio = choice.risk / curve.risk[at] if curve.risk[at] else 1.0
        scaled = {name: ratio * getattr(curve, name) for name in ("risk", "se", "train")}
        return super().describe(replace(choice, curve=replace(curve, **scaled)))

    def means(self, bandwidths: FloatArray) -> FloatArray:
        """The training error, the trace, and the mean of the held-out loss and of its square."""
        if fresh := [value for value in bandwidths.tolist() if value not in self._means]:
            sums = map_threads(lambda rows: self._of_block(rows, np.array(fresh)), self._scored)
            self._means.update(zip(fresh, np.sum(sums, axis=0), strict=True))
        return np.transpose([self._means[value] for value in bandwidths.tolist()])

    def _of_block(self, rows: IntArray, bandwidths: FloatArray) -> FloatArray:
        y, scales = self.y[rows], len(self.sample) / self.sample.weights[rows]
        values = [
            [(y - fitted) ** 2, leverage * scales, (y - left_out) ** 2, (y - left_out) ** 4]
            for fitted, leverage, left_out in self._refits(rows, bandwidths)
        ]
        return np.array(values) @ self._shares[rows]

    def _searched(self) -> tuple[FloatArray, FloatArray]:
        searched = np.array(sorted({*self._means, *self._sums}))
        return searched, self.means(searched)[1]

    @cached_property
    def _shares(self) -> FloatArray:
        """Each row's share of a systematic sample, drawn in proportion to the weights."""
        order, count = canonical_order(self.sample), len(self.sample)
        marks = (np.arange(_SCORED_ROWS) + 0.5) * (count / _SCORED_ROWS)
        drawn = order[np.searchsorted(np.cumsum(self.sample.weights[order]), marks)]
        return np.bincount(drawn, minlength=count) / _SCORED_ROWS

    @cached_property
    def _scored(self) -> list[IntArray]:
        rows = np.flatnonzero(self._shares)
        return [rows[block] for block in self.smoother.cloud.blocks(self.x[rows])]
