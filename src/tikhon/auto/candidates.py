"""Which models suit a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tikhon.auto.kernels import ONE_PATCH_ROWS, PatchKernel
from tikhon.auto.trials import PathTrial, Plan, Result, TreesTrial, Trial
from tikhon.auto.views import View, Views
from tikhon.catalog import KEEPING_ROWS, MODELS
from tikhon.contracts import Family, shortcuts
from tikhon.data.sample import Sample
from tikhon.errors import InputError, look_up
from tikhon.families.trees.boosting import LEAST_ROWS, Limits
from tikhon.kernels import Gaussian, Laplace, Matern
from tikhon.plain import is_sparse

# Fewer rows than this can't tell a curve from a line.
_FEW_ROWS = 15
MAX_ADDITIVE_COLUMNS = 120
_MAX_ADDITIVE_CLASSES = 10
_MAX_LOCAL_COLUMNS = 2000
# With more rows to a weight than this, a lasso finds nothing that an additive model does not.
_LASSO_ROWS = 10
_MAX_OBLIQUE_COLUMNS = 100
# A likelihood's ridge takes many factorizations, and on more rows has nothing over an additive fit.
_RIDGE_ROWS = 2000
_NEARLY_EXACT = 1e-3
_ROUND = ("kernel, smooth", "kernel, close-up", "kernel, round")
_ANY = (*_ROUND, "kernel, even widths", "kernel on log target")
_MONOTONE = ("additive", "trees")


@dataclass(frozen=True, eq=False)
class Demands:
    """What the user asks of every member. ``signs`` are the directions of monotone columns."""

    models: Any = None
    signs: Mapping[str, int] = field(default_factory=dict)
    keep_rows: bool = True

    def obstacle(self, name: str, sample: Sample) -> str | None:
        """Why the model of this name can't be a member, if it can't."""
        loss, layout = sample.loss, sample.layout
        if name in KEEPING_ROWS and not self.keep_rows:
            return "keeps the training rows"
        if self.signs and name not in _MONOTONE:
            return "can't be held monotone"
        family = MODELS[name].family()
        if is_sparse(sample.x) and (name == "trees" or not family.takes_sparse):
            return "does not take sparse X"
        if loss.classes and MODELS[name].classifier is None:
            return "predicts numbers, not classes"
        if not (_is_plain(sample) or family.fits_offsets):
            return "takes no offset" if loss.classes else f"does not take the {loss.name} loss"
        if (loss.censored and not family.takes_survival) or (loss.levels and name == "kernel"):
            return f"does not take the {loss.name} loss"
        if family.one_column and (layout.width - len(layout.flags) > 1 or layout.categories):
            return "takes one numeric column"
        return None

    def allows(self, name: str, sample: Sample) -> bool:
        named = self.models is None or name in np.atleast_1d(self.models)
        return named and not self.obstacle(name, sample)

    def names(self, sample: Sample) -> list[str]:
        """The models that the user named, or else those that suit the table; simplest first."""
        if self.models is None:
            names = [name for name in _suitable(sample) if not self.obstacle(name, sample)]
            if not names and is_sparse(sample.x):
                raise InputError("No model that takes sparse X can be held monotone. Make X dense.")
            return names or ["additive"]
        known = {name: entry for name, entry in MODELS.items() if name != "auto"}
        names = [self.models] if isinstance(self.models, str) else list(self.models)
        if not names:
            raise InputError(
                'models is empty. Name some, such as ["ridge", "additive"], or give None.'
            )
        for name in names:
            look_up("model", name, known)
            if reason := self.obstacle(name, sample):
                raise InputError(f"The {name} model {reason}. Leave it out.")
        return [name for name in known if name in names]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A family and what it sees. One that ``races`` is finished only if it adds to the others."""

    name: str
    family: Family
    view: View
    races: bool = False
    after: tuple[str, ...] = ()
    """It is tried only if one of these candidates has earned a place."""
    unexplained: float | None = None
    """If given, it is fitted last, and only if less than this share of the deviance is left."""
    spent: float = 0.0

    @property
    def needs_base(self) -> bool:
        """Whether it waits for the leave-one-out links of the candidates that do not race."""
        return False

    def leaves_one_out(self) -> bool:
        return bool(self.family.path(self.view.sample).shortcut(shortcuts.ApproximatesLeaveOneOut))

    def trial(self, plan: Plan, base: Result | None) -> Trial:
        """``base`` is the best of the candidates that did not race."""
        return PathTrial(self.name, self.view, plan, self.family, spent=self.spent)


@dataclass(frozen=True, eq=False)
class KernelCandidate(Candidate):
    """With ``corrects``, it is fitted to what the base leaves. That takes leave-one-out links."""

    family: PatchKernel
    races: bool = True
    corrects: bool = False

    @property
    def needs_base(self) -> bool:
        return self.corrects or self.family.oblique

    def trial(self, plan: Plan, base: Result | None) -> Trial:
        if not (self.corrects and base):
            return super().trial(plan, base)
        return PathTrial(self.name, self.view, plan, replace(self.family, base=base.links), base)


@dataclass(frozen=True, eq=False)
class TreesCandidate(Candidate):
    limits: Limits = field(kw_only=True)

    def leaves_one_out(self) -> bool:
        return True

    def trial(self, plan: Plan, base: Result | None) -> Trial:
        return TreesTrial(self.name, self.view, plan, self.limits)


def candidates(sample: Sample, demands: Demands) -> list[Candidate]:
    views, found, names = (
        Views(sample, demands.models is None),
        list[Candidate](),
        sample.layout.names,
    )
    signs = {j: demands.signs[name] for j, name in enumerate(names) if name in demands.signs}
    for name in demands.names(sample):
        family = MODELS[name].family()
        if name == "kernel" and demands.models is not None and not _is_plain(sample):
            # A correction might have nothing to correct.
            found.append(Candidate(name, family, views.ranked))
        elif name == "kernel":
            found += _kernels(views)
        elif name == "trees":
            view = View(replace(views.raw.inputs, calendar=_free(views.raw, signs)), sample)
            # A leaf of one row would show its class.
            least_rows = 1 if sample.loss.classes and demands.keep_rows else LEAST_ROWS
            limits = Limits(signs, least_rows, paired=demands.keep_rows)
            found.append(TreesCandidate(name, family, view, demands.models is None, limits=limits))
        elif name == "additive":
            by_name = {names[j]: sign for j, sign in signs.items()}
            found.append(
                Candidate(name, MODELS[name].family(monotone=by_name, alpha=1.0), views.additive)
            )
        elif family.one_column:
            view = View(replace(views.clipped.inputs, calendar=()), sample)
            found.append(Candidate(name, family, view))
        else:
            found.append(Candidate(name, family, views.plain))
        if name == "ridge" and sample.loss.quadratic and views.has_outliers:
            found.append(Candidate("ridge, outliers clipped", family, views.clipped))
    return found


def _free(view: View, signs: Mapping[int, int]) -> tuple[tuple[int, str], ...]:
    """A monotone date has no cycles."""
    return tuple(part for part in view.inputs.calendar if part[0] not in signs)


def _is_plain(sample: Sample) -> bool:
    """Whether least squares on the target, or on its classes' indicators, makes sense."""
    return sample.offset is None and bool(sample.loss.quadratic or sample.loss.classes)


def _suitable(sample: Sample) -> list[str]:
    layout, count = sample.layout, len(sample)
    curves = not is_sparse(sample.x) and count >= _FEW_ROWS
    additive = curves and layout.width <= min(MAX_ADDITIVE_COLUMNS, count)
    additive &= sample.loss.classes <= _MAX_ADDITIVE_CLASSES
    sparing = (
        layout.width > MAX_ADDITIVE_COLUMNS or count < _LASSO_ROWS * layout.width or not curves
    )
    wanted = {
        "lasso": layout.width >= 8 and sparing,
        "ridge": sample.loss.quadratic or count < _RIDGE_ROWS or not additive,
        "spline": curves and layout.width == 1,
        "additive": additive,
        "kernel": curves and layout.width <= _MAX_LOCAL_COLUMNS,
        "trees": curves and layout.width <= _MAX_LOCAL_COLUMNS,
    }
    return [name for name, suits in wanted.items() if suits]


def _kernels(views: Views) -> Iterator[Candidate]:
    """Two unlike kernels show whether any pays. The others wait for that."""
    sample, ranked, blocks = views.sample, views.ranked, Laplace(city_block=True)
    classes, large = sample.loss.classes, len(sample) > ONE_PATCH_ROWS
    close = PatchKernel(Laplace(), variety=0.5, close_up=True)
    if not _is_plain(sample):
        yield KernelCandidate("kernel on residuals", close, ranked, corrects=True)
        family, name = PatchKernel(blocks), "kernel on residuals, city-block"
        yield KernelCandidate(name, family, ranked, corrects=True)
        return
    waits = _ANY if large else ()
    smooth = PatchKernel(Gaussian(), 0.6, restarts=not classes)
    yield KernelCandidate("kernel, smooth", smooth, views.smooth, after=waits)
    if large:
        # Among many classes, each column serves a few, and widths by column lose those.
        round_waits, close_waits = ((), waits) if classes > 2 else (waits, ())
        yield KernelCandidate("kernel, close-up", close, ranked, after=close_waits)
        family = PatchKernel(Laplace(), variety=0.1)
        yield KernelCandidate("kernel, round", family, views.smooth, after=round_waits)
    yield KernelCandidate("kernel, even widths", PatchKernel(blocks, variety=0.1), ranked)
    if not classes and _skewness(sample) > 0.8:
        yield KernelCandidate(
            "kernel on log target", PatchKernel(blocks, 0.5, close_up=True, logarithm=True), ranked
        )
    correction = PatchKernel(blocks if classes or large else Matern(1.5))
    yield KernelCandidate("kernel on residuals", correction, ranked, after=waits, corrects=True)
    if 2 <= sample.layout.width - len(sample.layout.categories) <= _MAX_OBLIQUE_COLUMNS:
        family = PatchKernel(Matern(1.5), variety=0.3, oblique=True)
        yield KernelCandidate("kernel, oblique", family, views.smooth, after=_ROUND)
    if not classes:
        # Patches need some noise to be solved, and warps cost digits.
        exact = MODELS["kernel"].family()
        yield Candidate(
            "kernel, exact",
            exact,
            views.unbent,
            races=True,
            after=_ROUND,
            unexplained=_NEARLY_EXACT,
        )


def _skewness(sample: Sample) -> float:
    centred = sample.y - np.average(sample.y, weights=sample.weights)
    second, third = (np.average(centred**power, weights=sample.weights) for power in (2, 3))
    return float(third / second**1.5) if np.ptp(sample.y) else 0.0
