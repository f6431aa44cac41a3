"""Local constant and local linear regression.

References
----------
Loader (1999), Local Regression and Likelihood, chapter 2.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tikhon.contracts import Path, Selected, Selector
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.local.model import Placement
from tikhon.families.local.path import LocalPath, LocalSettings
from tikhon.families.local.sampled import SampledPath, is_worth_sampling
from tikhon.families.local.windows import WINDOWS
from tikhon.families.shared.missing import MissingPath, is_one_column_with_gaps
from tikhon.numerics.scaling import mean_and_spread, reciprocal


@dataclass(frozen=True, eq=False)
class Local(LocalSettings):
    name: ClassVar[str] = "local"

    def path(self, sample: Sample) -> Path:
        look_up("window", self.window, WINDOWS)
        if self.degree not in (0, 1):
            raise InputError(
                f"degree is 0 (local constant) or 1 (local linear), not {self.degree!r}."
            )
        if self.neighbors not in (False, True):
            raise InputError(
                f"neighbors is True or False, not {self.neighbors!r}. For the nearest fifth of "
                "the rows, use neighbors=True, bandwidth=0.2."
            )
        if is_one_column_with_gaps(sample):
            return MissingPath(self, sample)
        return LocalPath(self, sample, placement_of(sample))

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        path = self.path(sample)
        automatic = self.bandwidth is None and isinstance(selector.risk, str)
        if automatic and selector.risk == "auto" and is_worth_sampling(path):
            path = SampledPath(self, sample, placement_of(sample))
        return selector.select(path)


def placement_of(sample: Sample) -> Placement:
    """Every column gets the numeric ones' geometric mean spread; a lone one keeps its units."""
    layout = sample.layout
    mean, spread = mean_and_spread(layout.expand(sample.x), sample.weights)
    used = spread > 0
    if used.sum() < 2:
        return Placement(layout, np.zeros_like(mean), used.astype(np.float64))
    numeric = used & ~np.isin(layout.sources, [*layout.categories, *layout.flags])
    common = np.exp(np.log(spread[numeric]).mean()) if numeric.any() else 1
    return Placement(layout, mean, common * reciprocal(spread))
