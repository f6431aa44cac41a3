"""A sample as each member sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tikhon.auto.inputs import additive_levels, learn_inputs, learn_warps, prepared
from tikhon.auto.transform import Inputs
from tikhon.data.sample import Sample
from tikhon.plain import FloatArray, is_sparse


@dataclass(frozen=True, eq=False)
class View:
    """A sample as some members see it."""

    inputs: Inputs
    original: Sample

    @cached_property
    def sample(self) -> Sample:
        return prepared(self.original, self.inputs)

    def release(self) -> None:
        """Free the copy of the table, until it is wanted again."""
        vars(self).pop("sample", None)


class Views:
    """The ways in which members see a sample, each made when it is first wanted.

    With ``pool``, linear members get only the commonest levels, and leave the rest to others.
    """

    def __init__(self, sample: Sample, pool: bool = True) -> None:
        self.sample, self.pool = sample, pool

    @cached_property
    def plain(self) -> View:
        """For a straight line, which may be right far out and through what look like outliers."""
        return View(learn_inputs(self.sample, margin=3, fence=False, pool=self.pool), self.sample)

    @cached_property
    def clipped(self) -> View:
        return View(learn_inputs(self.sample, margin=0.5, fence=True, pool=self.pool), self.sample)

    @cached_property
    def unbent(self) -> View:
        return View(replace(self.clipped.inputs, levels={}), self.sample)

    @cached_property
    def raw(self) -> View:
        """For trees, which mind neither scale nor outliers."""
        inputs = replace(self.plain.inputs, levels={})
        return View(inputs if inputs.calendar else Inputs.none(), self.sample)

    @cached_property
    def additive(self) -> View:
        """It takes dates as they are, and finds their cycles by itself."""
        sample, layout = self.sample, self.sample.layout
        inputs = (self.ranked if sample.loss.classes else self.standardized).inputs
        undated = set(range(layout.width)).difference(layout.dates)
        warp = {j: line for j, line in inputs.warp.items() if j in undated}
        return View(replace(inputs, warp=warp, calendar=(), levels=additive_levels(sample)), sample)

    @cached_property
    def standardized(self) -> View:
        return self._warped(ranks=0)

    @cached_property
    def smooth(self) -> View:
        """Ranks would bend a smooth function, so only the long-tailed columns get them."""
        straight, ranked = self.standardized.inputs, self.ranked.inputs
        warp = {
            j: line if _is_straight(line) else ranked.warp[j] for j, line in straight.warp.items()
        }
        return View(replace(straight, warp=warp), self.sample)

    @cached_property
    def ranked(self) -> View:
        return self._warped(ranks=0.5)

    @property
    def has_outliers(self) -> bool:
        x, inputs = self.sample.x, self.clipped.inputs
        if is_sparse(x):
            return False
        return bool(np.any((x.min(axis=0) < inputs.lowest) | (x.max(axis=0) > inputs.highest)))

    def _warped(self, ranks: float) -> View:
        return View(replace(self.unbent.inputs, warp=self._warps[ranks]), self.sample)

    @cached_property
    def _warps(self) -> dict[float, dict[int, FloatArray]]:
        return learn_warps(prepared(self.sample, self.unbent.inputs), (0, 0.5))


def _is_straight(line: FloatArray) -> bool:
    knots, values = (line - line[:, :1]) / (np.ptp(line, axis=1, keepdims=True) + 1e-300)
    return bool(np.abs(knots - values).max() < 0.02)
