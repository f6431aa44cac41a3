"""The additive family, on rows in memory or on their sums."""

from tikhon.contracts import Selected, Selector, Summing
from tikhon.data.sample import Sample
from tikhon.families.additive.path import AdditivePath, AdditiveSettings
from tikhon.families.additive.sums import AdditiveSums
from tikhon.risk.criteria import Criterion


class Additive(AdditiveSettings):
    name = "additive"
    models_groups = True

    def path(self, sample: Sample) -> AdditivePath:
        return AdditivePath(self, sample)

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        return selector.select(self._path_for(sample, selector))

    def summing(self, sample: Sample, selector: Selector) -> Summing:
        return AdditiveSums(self._path_for(sample, selector))

    def _path_for(self, sample: Sample, selector: Selector) -> AdditivePath:
        name = selector.risk.factor if isinstance(selector.risk, Criterion) else selector.risk
        return AdditivePath(self, sample, gcv=isinstance(name, str) and name == "gcv")
