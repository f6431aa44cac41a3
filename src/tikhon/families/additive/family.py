"""The additive family, on rows in memory or on their sums."""

from tikhon.contracts import Selected, Selector, Summing
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.families.additive.path import AdditivePath, AdditiveSettings
from tikhon.families.additive.sums import additive_summing
from tikhon.risk.criteria import Criterion


class Additive(AdditiveSettings):
    name = "additive"
    models_groups = True

    def path(self, sample: Sample) -> AdditivePath:
        return AdditivePath(self, sample)

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        return selector.select(AdditivePath(self, sample, _by_gcv(selector)))

    def summing(self, drawn: Drawn, selector: Selector) -> Summing:
        return additive_summing(self, drawn, _by_gcv(selector))


def _by_gcv(selector: Selector) -> bool:
    name = selector.risk.factor if isinstance(selector.risk, Criterion) else selector.risk
    return isinstance(name, str) and name == "gcv"
