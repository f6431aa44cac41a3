"""Tuning each candidate, and predicting the same held-out rows with all of them."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tikhon.auto.candidates import Candidate
from tikhon.auto.model import Member
from tikhon.auto.shared_widths import SharesWidths, sharing_work
from tikhon.contracts import Path, grid, shortcuts
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.plain import FloatArray, IntArray
from tikhon.risk import KFold, LeavePOut
from tikhon.risk.estimates import (
    ApproximateLeaveOneOut,
    Resampled,
    Scores,
    described,
    estimate,
    pool,
)
from tikhon.risk.splits import Given, Resampling
from tikhon.selection import lowest, progress, search
from tikhon.summary import show

_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Result:
    """A candidate's held-out links. Its fit is the sum of ``parts``, some perhaps another's."""

    name: str
    parts: tuple[Member, ...]
    links: FloatArray
    dof: float
    knob: str
    seconds: float


class Comparison:
    """Compares by leave-one-out where that is honest and cheap for all, or else on splits."""

    def __init__(self, sample: Sample, candidates: list[Candidate], risk: Any) -> None:
        self.sample, self.candidates = sample, candidates
        self.paths = {
            candidate: candidate.family.path(candidate.view.sample) for candidate in candidates
        }
        dependent = sample.groups is not None or sample.time is not None
        # Splits that the user has asked for are plain refits.
        shares_work = dependent and risk == "auto"
        if risk == "auto":
            cheap = all(
                path.shortcut(shortcuts.ApproximatesLeaveOneOut) for path in self.paths.values()
            )
            risk = "auto" if cheap and not (dependent or sample.pieces) else KFold(_FOLDS)
        elif risk == "loo" and sample.groups is not None:
            risk = LeavePOut(1)
        elif not isinstance(risk, Resampling):
            if dependent or risk not in ("loo", "alo"):
                raise InputError(
                    f"risk={risk!r} can't compare models of different families on these rows. "
                    'Use risk="auto", or risk=10 for 10-fold cross-validation.'
                )
            risk = "auto"
        self.splits = risk.splits(sample) if isinstance(risk, Resampling) else []
        self.rows: IntArray = np.arange(len(sample))
        self.method = "leave-one-out"
        if self.splits:
            self.rows = np.concatenate([test for _, test in self.splits])
            self.method = described(risk, len(self.splits), sample)
        if shares_work:
            self.paths = {key: sharing_work(path, self.splits) for key, path in self.paths.items()}
        self.held = sample.take(self.rows)

    def run(self) -> list[Result]:
        results: list[Result] = []
        bases: list[Result] = []
        for candidate in self.candidates:
            path, base = self.paths.pop(candidate), None
            if candidate.correction:
                if self.splits or not bases:
                    continue
                base = min(bases, key=lambda result: self.scores(result.links[:, None]).risk[0])
                path = replace(candidate.correction, base=base.links).path(path.sample)
            progress.info("trying %s", candidate.name)
            result = self._tuned(candidate, path)
            if base:
                result = replace(result, parts=base.parts + result.parts, dof=base.dof + result.dof)
            if np.isfinite(result.links).all():
                results.append(result)
                if candidate.can_be_base:
                    bases.append(result)
        return results

    def _tuned(self, candidate: Candidate, path: Path) -> Result:
        start = time.perf_counter()
        method = estimate(Given(self.splits) if self.splits else "auto", path)
        axes = path.axes()
        knobs = grid(**{axis.name: axis.first[0] for axis in axes})
        if searched := [axis.name for axis in axes if len(axis.values) > 1]:
            knobs, scores = search(path, method)
            knobs = knobs[[lowest(scores.risk, scores.se)]]
        if isinstance(method, Resampled):
            splits = method.validation.splits
            links = np.concatenate([method.validation.recall(k, knobs) for k in range(len(splits))])
            # Folds that a family chose for itself hold out each row once, in their own order.
            if not self.splits:
                links = links[np.argsort(np.concatenate([test for _, test in splits]))]
            if isinstance(path, SharesWidths):
                links = path.charged(self.rows, links)
        else:
            charged = partial(path.sample.charged, dof=shortcuts.learned_dof(path))
            links = np.concatenate(ApproximateLeaveOneOut(path).blocks(knobs, charged))
        member = Member(1.0, candidate.view.inputs, path.model(knobs[0]).without_variance())
        dof, seconds = float(shortcuts.dof(path, knobs)[0]), time.perf_counter() - start
        chosen = ", ".join(
            f"{name} {show(knobs[name][0])}" for name in searched if knobs[name][0] != 1
        )
        return Result(candidate.name, (member,), links[:, 0], dof, chosen, seconds)

    def constant_links(self) -> FloatArray:
        """Held-out predictions that ignore the columns."""
        sample, loss = self.sample, self.sample.loss
        if self.splits:
            means = [
                loss.constant(sample.y[train], sample.weights[train]) for train, _ in self.splits
            ]
            return np.repeat(means, [len(test) for _, test in self.splits], axis=0)
        whole = np.asarray(loss.constant(sample.y, sample.weights))
        links = np.full((len(sample), 1, *whole.shape), whole)
        return sample.charged(slice(None), links, 1)[:, 0]

    def scores(self, links: FloatArray) -> Scores:
        """Of links shaped (held-out rows, candidates[, classes])."""
        weights = self.held.weights
        losses = self.held.row_losses(slice(None), links) * weights[:, None]
        if not self.splits:
            return Scores.without_folds(*pool(losses, weights)[:2])
        starts = np.cumsum([0, *(len(test) for _, test in self.splits[:-1])])
        repeats = max(len(self.rows) / len(self.sample), 1)
        return pool(np.add.reduceat(losses, starts), np.add.reduceat(weights, starts), repeats)
