"""A candidate's fit in progress: first on a share of the rows, and then on all."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tikhon.auto.model import Member
from tikhon.auto.shared_widths import FoldsPatchPath, sharing_work
from tikhon.auto.views import View
from tikhon.contracts import Family, Model, Path, Split, grid, shortcuts
from tikhon.families.trees.boosting import Limits
from tikhon.families.trees.folds import Boosting
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.estimates import ApproximateLeaveOneOut, Resampled, estimate
from tikhon.risk.splits import Given
from tikhon.selection import lowest, search
from tikhon.summary import show

_TREE_FOLDS = 4


class Plan(NamedTuple):
    """How rows are held out: by ``splits``, or else one at a time. ``judged`` are the rows that
    decide. Unless it ``shares_work``, every split is a plain refit."""

    splits: list[Split]
    judged: IntArray
    shares_work: bool = True

    def of_judged(self, links: FloatArray) -> FloatArray:
        """A result's links for the ``judged`` rows, which are all that splits give."""
        return links if self.splits else links[self.judged]


@dataclass(frozen=True, eq=False)
class Result:
    """A candidate's held-out links. Its fit is the sum of ``parts``, some perhaps another's.

    The links' mean deviance is above the fit's by ``excess``, which is noise of their own.
    """

    name: str
    parts: tuple[Member, ...]
    links: FloatArray
    dof: float
    knob: str = ""
    seconds: float = 0.0
    excess: float = 0.0

    @property
    def dear(self) -> bool:
        """Whether it is slow to predict, as local fits and trees are."""
        return any(part.model.interacting(1) for part in self.parts)


class Trial(ABC):
    """With a ``base``, it is fitted to what that leaves."""

    def __init__(self, name: str, view: View, plan: Plan, base: Result | None = None) -> None:
        self.name, self.view, self.plan, self.base = name, view, plan, base
        self.seconds = 0.0

    def preview(self, share: float) -> FloatArray:
        """Leave-one-out links for at least this share of the rows, and NaN for the others."""
        with self._timed():
            return self._preview(share)

    def finish(self) -> Result:
        with self._timed():
            result = self._finish()
        result = replace(result, seconds=self.seconds)
        if not (base := self.base):
            return result
        return replace(result, parts=base.parts + result.parts, dof=base.dof + result.dof)

    @abstractmethod
    def _preview(self, share: float) -> FloatArray: ...

    @abstractmethod
    def _finish(self) -> Result: ...

    def _result(self, model: Model, links: FloatArray, dof: float, knob: str) -> Result:
        return Result(self.name, (Member(1.0, self.view.inputs, model),), links, dof, knob)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


class PathTrial(Trial):
    """Tunes any family. What it learned from y before its path did is charged as ``spent``."""

    def __init__(
        self,
        name: str,
        view: View,
        plan: Plan,
        family: Family,
        base: Result | None = None,
        spent: float = 0.0,
    ) -> None:
        super().__init__(name, view, plan, base)
        self.path: Path = family.path(view.sample)
        if plan.splits and plan.shares_work:
            self.path = sharing_work(self.path, plan.splits)
        self.spent = spent

    def _preview(self, share: float) -> FloatArray:
        quick = self.path.shortcut(shortcuts.Previews)
        assert quick, "only a family with previews can race"
        return quick.preview(share)

    def _finish(self) -> Result:
        path, splits = self.path, self.plan.splits
        method = estimate(Given(splits) if splits else "auto", path)
        axes = path.axes()
        knobs = grid(**{axis.name: axis.first[0] for axis in axes})
        if searched := [axis.name for axis in axes if len(axis.values) > 1]:
            knobs, scores = search(path, method)
            knobs = knobs[[lowest(scores.risk, scores.se)]]
        if isinstance(method, Resampled):
            own = method.validation.splits
            links = np.concatenate([method.validation.recall(k, knobs) for k in range(len(own))])
            rows = np.concatenate([test for _, test in own])
            if isinstance(path, FoldsPatchPath):
                links = path.charged(rows, links)
            links = path.sample.charged(rows, links, self.spent)
            # Folds that a family chose for itself hold out each row once, in their own order.
            links = links if splits else links[np.argsort(rows)]
        else:
            charged = partial(path.sample.charged, dof=shortcuts.learned_dof(path) + self.spent)
            links = np.concatenate(ApproximateLeaveOneOut(path).blocks(knobs, charged))
        chosen = (f"{name} {show(knobs[name][0])}" for name in searched if knobs[name][0] != 1)
        model, dof = path.model(knobs[0]).without_variance(), shortcuts.dof(path, knobs)
        return self._result(model, links[:, 0], float(dof[0]), ", ".join(chosen))


class TreesTrial(Trial):
    """Trees have no leave-one-out. They get folds, or hold out the judged rows if those are few."""

    def __init__(self, name: str, view: View, plan: Plan, limits: Limits) -> None:
        super().__init__(name, view, plan)
        sample, splits = view.sample, plan.splits
        if not splits and len(plan.judged) < len(sample):
            splits = [Split(np.delete(np.arange(len(sample)), plan.judged), plan.judged)]
        elif not splits:
            # Dealt class by class, in an order that owes nothing to the table's.
            order = plan.judged[
                np.argsort(sample.y[plan.judged] * bool(sample.loss.classes), kind="stable")
            ]
            folds = np.argsort(order) % _TREE_FOLDS
            splits = [
                Split(np.flatnonzero(folds != k), np.flatnonzero(folds == k))
                for k in np.unique(folds)
            ]
        least = min(len(train) for train, _ in splits)
        averaged = plan.shares_work and sample.time is None and least >= 0.45 * len(sample)
        self.boosting = Boosting(sample, splits, limits, averaged)

    def _preview(self, share: float) -> FloatArray:
        # A split's rows are a random sample, unlike a kernel's cells, so half as many will do.
        rows = share * len(self.plan.judged) / 2
        splits = int(np.ceil(rows / len(self.boosting.splits[0].test) - 1e-9))
        return self._by_row(self.boosting.preview(splits))

    def _finish(self) -> Result:
        boosting = self.boosting
        each = boosting.held_out()
        links = np.concatenate(each) if self.plan.splits else self._by_row(each)
        result = self._result(
            boosting.model(), links, boosting.rough_dof(), f"rounds {boosting.rounds}"
        )
        return replace(result, excess=boosting.ambiguity())

    def _by_row(self, each: list[FloatArray]) -> FloatArray:
        links = np.full((len(self.view.sample), *each[0].shape[1:]), np.nan)
        for (_, test), own in zip(self.boosting.splits, each, strict=False):
            links[test] = own
        return links
