"""Tuning each candidate, and predicting the same held-out rows with all of them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tikhon.auto.candidates import Candidate, TreesCandidate
from tikhon.auto.extras import with_extras
from tikhon.auto.race import Race
from tikhon.auto.trials import Plan, Result, Trial
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.shared.order import canonical_order
from tikhon.plain import FloatArray, IntArray, is_sparse
from tikhon.risk import KFold, LeavePOut
from tikhon.risk.estimates import Scores, described, pool
from tikhon.risk.partial_likelihood import added_deviance
from tikhon.risk.splits import Resampling
from tikhon.selection import progress

_FOLDS = 5
# Of a table with over five times as many rows, so many tell the candidates apart well enough.
_JUDGED_ROWS = 40_000
_SIDE_BY_SIDE_CELLS = 5e6


class Comparison:
    """Compares by leave-one-out where that is honest and cheap for all, or else on splits."""

    def __init__(self, sample: Sample, candidates: list[Candidate], risk: Any) -> None:
        self.sample, self.candidates = sample, candidates
        dependent = sample.groups is not None or sample.time is not None
        # Splits that the user has asked for are plain refits.
        shares_work = not isinstance(risk, Resampling)
        if risk == "auto":
            alone = not (dependent or sample.pieces)
            cheap = alone and all(one.races or one.leaves_one_out() for one in candidates)
            risk = "auto" if cheap and _has_row_losses(sample) else KFold(_FOLDS)
        elif risk == "loo" and sample.groups is not None:
            risk, shares_work = LeavePOut(1), False
        elif shares_work:
            if dependent or risk not in ("loo", "alo") or not _has_row_losses(sample):
                raise InputError(
                    f"risk={risk!r} can't compare models of different families on these rows. "
                    'Use risk="auto", or risk=10 for 10-fold cross-validation.'
                )
            risk = "auto"
        self.splits = risk.splits(sample) if isinstance(risk, Resampling) else []
        only_trees = all(isinstance(one, TreesCandidate) for one in candidates)
        self.method = "held-out folds" if only_trees else "leave-one-out"
        self.rows: IntArray
        if self.splits:
            self.rows = np.concatenate([test for _, test in self.splits])
            self.method = described(risk, len(self.splits), sample)
        elif is_sparse(sample.x):
            self.rows = np.arange(len(sample))
        else:
            order = canonical_order(sample)
            self.rows = order[:_JUDGED_ROWS] if len(order) > 5 * _JUDGED_ROWS else order
        self.plan = Plan(self.splits, self.rows, shares_work)
        self.held = sample.without_columns().take(self.rows)

    def run(self) -> list[Result]:
        """The results have links for the comparison's ``rows``."""
        plan, race = self.plan, Race(self.held, self.plan, self._finished)
        sure = [one for one in self.candidates if not one.races]
        first = [one for one in self.candidates if one.races and not one.after]
        # A large table keeps the cores busy with one fit, and has no room for several.
        large = self.sample.x.size > _SIDE_BY_SIDE_CELLS
        early = [one for one in first if not (one.needs_base or large)]
        race.enter(self._trials(sure, None), self._trials(early, None), not large)
        for one in sure:
            one.view.release()
        found = {result.name: plan.of_judged(result.links) for result in race.results}
        richer = (with_extras(one, self.rows, found[one.name]) for one in sure if one.name in found)
        race.enter(self._trials(filter(None, richer), None), [])
        base = self._base(race.results)
        race.enter([], self._trials((one for one in first if one not in early), base), not large)
        placed = race.run()
        later = [one for one in self.candidates if placed.intersection(one.after)]
        race.enter(
            [], self._trials((one for one in later if one.unexplained is None), base), not large
        )
        race.run()
        last = (one for one in later if race.unexplained() < (one.unexplained or 0))
        race.enter(self._trials(last, base), [])
        return [replace(result, links=plan.of_judged(result.links)) for result in race.results]

    def _base(self, results: list[Result]) -> Result | None:
        """The best of those that have a leave-one-out link for every row."""
        whole = [one for one in results if not self.splits and np.isfinite(one.links).all()]
        return min(whole, key=lambda one: self.held.deviance(one.links[self.rows]), default=None)

    def _trials(self, candidates: Iterable[Candidate], base: Result | None) -> list[Trial]:
        return [one.trial(self.plan, base) for one in candidates if base or not one.needs_base]

    def _finished(self, trial: Trial) -> list[Result]:
        """Its result, unless that leaves a row without a prediction."""
        progress.info("trying %s", trial.name)
        result = trial.finish()
        return [result] if np.isfinite(self.plan.of_judged(result.links)).all() else []

    def constant_links(self) -> FloatArray:
        """Held-out predictions that ignore the columns."""
        sample = self.sample
        if self.splits:
            bare = sample.without_columns()
            means = [bare.take(train).constant for train, _ in self.splits]
            return np.repeat(means, [len(test) for _, test in self.splits], axis=0)
        links = np.full((len(sample), 1, *sample.constant.shape), sample.constant)
        return sample.charged(slice(None), links, 1)[self.rows, 0]

    def scores(self, links: FloatArray, noise: FloatArray) -> Scores:
        """Of links shaped (held-out rows, candidates[, outputs]), less the fraction of each one's
        deviance that is ``noise`` of the links alone."""
        held, weights = self.held, self.held.weights
        if held.follow_up is None:
            losses: FloatArray = held.row_losses(slice(None), links) * weights[:, None]
        else:
            losses = self._partial_losses(links)
        for k in np.flatnonzero(noise):
            losses[:, k] -= weights * (noise[k] * held.deviance(links[:, k]) / len(held))
        if not self.splits:
            return Scores.without_folds(*pool(losses, weights)[:2])
        starts = np.cumsum([0, *(len(test) for _, test in self.splits[:-1])])
        repeats = max(len(self.rows) / len(self.sample), 1)
        return pool(np.add.reduceat(losses, starts), np.add.reduceat(weights, starts), repeats)

    def _partial_losses(self, links: FloatArray) -> FloatArray:
        """Each row's part in what the pooled links gain over none, taken from what its fold adds
        to the deviance with none. So the risk has the level of any other Cox model's."""
        held, weights, nothing = self.held, self.held.weights, np.zeros((1, len(self.sample)))
        pooled, unaided = (
            2 * held.risk_sets.at(weights, held.with_offset(own)).row_losses()
            for own in (links.T, np.zeros((1, len(held))))
        )
        sizes = [len(test) for _, test in self.splits]
        added = np.concatenate([added_deviance(self.sample, one, nothing) for one in self.splits])
        return (pooled - unaided + np.repeat(added / sizes, sizes)).T


def _has_row_losses(sample: Sample) -> bool:
    """Smooth ones, without which a Newton step can't stand for leaving a row out."""
    return sample.loss.smooth and not sample.loss.censored
