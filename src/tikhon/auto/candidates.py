"""Which models suit a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.auto.inputs import learn_inputs, learn_warp, prepared
from tikhon.auto.kernels import PatchKernel
from tikhon.auto.transform import Inputs
from tikhon.catalog import MODELS
from tikhon.contracts import Family
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.kernel.family import KernelMachine
from tikhon.kernels import Gaussian, Laplace, Matern
from tikhon.plain import is_sparse

# Fewer rows than this can't tell a curve from a line.
_FEW_ROWS = 15
MAX_ADDITIVE_COLUMNS = 120
_MAX_KERNEL_COLUMNS = 2000
# From here on a kernel's patches see only part of the table, so a low-rank fit sees the whole.
_MANY_ROWS = 4000
_MAX_LOGISTIC_CELLS = 8000


@dataclass(frozen=True, eq=False)
class View:
    """A sample as some members see it."""

    inputs: Inputs
    original: Sample

    @cached_property
    def sample(self) -> Sample:
        return prepared(self.original, self.inputs)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A family and what it sees.

    With ``correction``, it is fitted to what the best candidate that ``can_be_base`` leaves.
    """

    name: str
    family: Family
    view: View
    can_be_base: bool = True
    correction: PatchKernel | None = None


class Views:
    """The ways in which members see a sample, each made when it is first wanted."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @cached_property
    def plain(self) -> View:
        """For a straight line, which may be right far out and through what look like outliers."""
        return View(learn_inputs(self.sample, margin=3, fence=False, pool=True), self.sample)

    @cached_property
    def clipped(self) -> View:
        return View(learn_inputs(self.sample, margin=0.5, fence=True, pool=True), self.sample)

    @cached_property
    def standardized(self) -> View:
        return self._warped(ranks=0)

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
        inputs = replace(self.clipped.inputs, levels={})
        warp = learn_warp(prepared(self.sample, inputs), ranks)
        return View(replace(inputs, warp=warp), self.sample)


def candidates(sample: Sample, models: Any) -> list[Candidate]:
    """The models that the user named, or else those that suit the table; simplest first."""
    views, found = Views(sample), list[Candidate]()
    for name in _suitable(sample) if models is None else _checked(sample, models):
        if name == "kernel":
            found += _kernels(views)
            continue
        family = MODELS[name].family()
        if family.one_column:
            view = View(replace(views.clipped.inputs, calendar=()), sample)
        elif name == "additive":
            inputs = (views.ranked if sample.loss.classes else views.standardized).inputs
            # It takes dates as they are, and finds their cycles by itself.
            undated = set(range(sample.layout.width)).difference(sample.layout.dates)
            warp = {j: line for j, line in inputs.warp.items() if j in undated}
            view = View(replace(inputs, warp=warp, calendar=()), sample)
        else:
            view = views.plain
        found.append(Candidate(name, family, view))
        if name == "ridge" and views.has_outliers:
            found.append(Candidate("ridge, outliers clipped", family, views.clipped))
    return found


def _suitable(sample: Sample) -> list[str]:
    layout = sample.layout
    names = ["lasso", "ridge"] if layout.width >= 8 else ["ridge"]
    if is_sparse(sample.x) or len(sample) < _FEW_ROWS:
        return names
    if layout.width == 1 and not layout.categories and not sample.loss.classes:
        names.append("spline")
    if layout.width <= min(MAX_ADDITIVE_COLUMNS, len(sample)):
        names.append("additive")
    return names + ["kernel"] * (layout.width <= _MAX_KERNEL_COLUMNS)


def _checked(sample: Sample, models: str | Sequence[str]) -> list[str]:
    known = {name: entry for name, entry in MODELS.items() if name != "auto"}
    names = [models] if isinstance(models, str) else list(models)
    if not names:
        raise InputError('models is empty. Name some, such as ["ridge", "additive"], or give None.')
    for name in names:
        entry = look_up("model", name, known)
        family, layout = entry.family(), sample.layout
        if sample.loss.classes and entry.classifier is None:
            raise InputError(f"The {name} model predicts numbers, not classes. Leave it out.")
        if is_sparse(sample.x) and not family.takes_sparse:
            raise InputError(f"The {name} model does not take sparse X. Leave it out.")
        if family.one_column and (layout.width - len(layout.flags) > 1 or layout.categories):
            raise InputError(f"The {name} model takes one numeric column. Leave it out.")
    return [name for name in known if name in names]


def _kernels(views: Views) -> Iterator[Candidate]:
    sample, ranked, blocks = views.sample, views.ranked, Laplace(city_block=True)
    count, classes = len(sample), sample.loss.classes
    # With more classes, the rank that is affordable is too low to be of use.
    if count > _MANY_ROWS and classes <= 5:
        yield Candidate(
            "kernel, low rank", KernelMachine(rank=_low_rank(sample)), views.standardized
        )
    yield Candidate(
        "kernel, smooth",
        PatchKernel(Gaussian(), restarts=True),
        views.standardized,
        can_be_base=False,
    )
    if classes and count * classes <= _MAX_LOGISTIC_CELLS:
        # Least squares on indicators can't tell a sure row from a likely one, as this does.
        width = 1.5 * np.sqrt(max(int(np.count_nonzero(np.ptp(ranked.sample.x, axis=0))), 1))
        yield Candidate(
            "kernel, logistic",
            KernelMachine(width=width, kernel=Matern(1.5), rank=_low_rank(sample)),
            ranked,
        )
    yield Candidate(
        "kernel, even widths", PatchKernel(blocks, variety=0.1), ranked, can_be_base=False
    )
    yield Candidate("kernel, city-block", PatchKernel(blocks), ranked, can_be_base=False)
    if not classes or count > _MANY_ROWS:
        yield Candidate(
            "kernel, Matern", PatchKernel(Matern(1.5), close_up=True), ranked, can_be_base=False
        )
    if not classes and _skewness(sample) > 0.8:
        yield Candidate(
            "kernel on log target", PatchKernel(blocks, logarithm=True), ranked, can_be_base=False
        )
    correction = PatchKernel(blocks if classes or count > _MANY_ROWS else Matern(1.5))
    yield Candidate("kernel on residuals", correction, ranked, False, correction)


def _low_rank(sample: Sample) -> int:
    """Classes take many factorizations, each with a block for every pair of them."""
    if not sample.loss.classes:
        return int(np.clip(np.sqrt(1e11 / len(sample)), 400, 1200))
    return int(np.clip(np.sqrt(1e10 / len(sample)), 100, 400) / (sample.loss.classes - 1) + 10)


def _skewness(sample: Sample) -> float:
    centred = sample.y - np.average(sample.y, weights=sample.weights)
    second, third = (np.average(centred**power, weights=sample.weights) for power in (2, 3))
    return float(third / second**1.5) if np.ptp(sample.y) else 0.0
