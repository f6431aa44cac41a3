"""The additive family, on rows in memory or on their sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tikhon.contracts import Baseline, Choice, Model, Path, Selected, Selector, Summing
from tikhon.contracts.expanding import Expansion
from tikhon.contracts.regressors import Unshrunk
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.additive.baseline import additive_baseline
from tikhon.families.additive.cox import AdditiveCoxPath
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.path import AdditivePath
from tikhon.families.additive.quantile import about_centre, quantile_path
from tikhon.families.additive.settings import AdditiveSettings
from tikhon.families.additive.sums import additive_expansion, additive_summing
from tikhon.families.additive.unshrunk import unshrunk
from tikhon.risk.along_x import is_one_curve, noise_along_x
from tikhon.risk.criteria import Criterion
from tikhon.risk.serial import with_none_found


class Additive(AdditiveSettings):
    name = "additive"
    models_groups = takes_survival = has_coefficients = True

    def path(self, sample: Sample, gcv: bool = False) -> Path:
        if sample.loss.levels:
            return quantile_path(self, sample)
        return _path_type(sample)(self, sample, gcv)

    def choose(self, sample: Sample, selector: Selector) -> Selected:
        by_default = isinstance(selector.risk, str) and selector.risk == "auto"
        # Between known dates, following noise that persists gives the sharper predictions.
        undated = sample.time is None and not sample.layout.dates
        if not (by_default and undated and is_one_curve(sample)):
            return selector.select(self.path(sample, _by_gcv(selector)))
        # Where the noise is correlated along x, x serves as the time.
        if noise_along_x(about_centre(sample) if sample.loss.levels else sample):
            sample = replace(sample, time=np.unique(sample.x[:, 0], return_inverse=True)[1])
        model, choice, held_out = selector.select(self.path(sample))
        return Selected(model, with_none_found(choice), held_out)

    @property
    def needs_calibration(self) -> bool:
        return True

    def untuned(self) -> "Additive":
        return replace(self, alpha=None, term_alpha=None)

    def unpenalized(self, sample: Sample, choice: Choice) -> Sequence[int]:
        if choice.knob["alpha"] == 0:
            return range(sample.layout.width)
        return () if self.keep is None else list(sample.layout.positions(self.keep, "keep"))

    def unshrunk(self, sample: Sample, model: Model, choice: Choice) -> Unshrunk:
        if sample.loss.levels:
            raise InputError("None is known for an additive quantile. A linear model has them.")
        assert isinstance(model, AdditiveModel)
        return unshrunk(model, sample)

    def baselines(self, sample: Sample, clock: int, series: list[int]) -> list[Baseline]:
        # A filter will follow the noise. A trend that did so too would rob the yearly cycle.
        # A cycle that copied persistent noise, as one of few turns can, would replay it.
        time = np.unique(sample.x[:, clock], return_inverse=True)[1]
        path = AdditivePath(self, replace(sample, time=time), stiff=sample.layout.names[clock])
        # A line, or a periodic or monotone curve, that the user asked for goes on as it is.
        request = path.spec.singles.get(clock)
        if (request and request.kind != "smooth") or clock in path.spec.signs:
            return []
        return [additive_baseline(self.name, path, clock)]

    def summing(self, drawn: Drawn, selector: Selector) -> Summing:
        return additive_summing(self, drawn, _by_gcv(selector))

    def expansion(self, drawn: Drawn, pilot: Sample, selector: Selector) -> Expansion:
        return additive_expansion(self, drawn, pilot, _by_gcv(selector))


def _path_type(sample: Sample) -> type[AdditivePath]:
    return AdditiveCoxPath if sample.loss.censored else AdditivePath


def _by_gcv(selector: Selector) -> bool:
    name = selector.risk.factor if isinstance(selector.risk, Criterion) else selector.risk
    return isinstance(name, str) and name == "gcv"
