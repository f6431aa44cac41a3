"""The held-out error of a procedure that predicts log relative hazards.

References
----------
Harrell, Lee and Mark (1996), Multivariable prognostic models, Statistics in Medicine 15.
van Houwelingen (2000), Validation, calibration, revision and combination of prognostic survival
models, Statistics in Medicine 19.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tikhon.contracts import Split
from tikhon.data import survival
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.inference.hazard import BaselineHazard
from tikhon.plain import Columns, FloatArray, IntArray
from tikhon.risk.partial_likelihood import added_deviance
from tikhon.studies.assessed import Assessment
from tikhon.studies.folds import Fold, Predicted
from tikhon.studies.precision import Measure
from tikhon.summary import Summary, show

if TYPE_CHECKING:
    from tikhon.plots.style import Panel

# Rows are grouped by their predicted survival, into at most so many groups of so many events.
_MOST_GROUPS, _EVENTS_PER_GROUP = 10, 25
_NEWTON_STEPS = 50
# A fit that is shrunk to almost nothing gains a tiny but steady amount of deviance for each event.
_NEGLIGIBLE_GAIN = 1e-3


class Followed(NamedTuple):
    """More about a fold's held-out rows. ``survival`` is predicted at the horizon, and ``losses``
    are what each row adds to the model's deviance and to the baseline's."""

    follow_up: survival.FollowUp
    survival: FloatArray
    losses: FloatArray


def calibration_time(sample: Sample, horizon: Any) -> float:
    """As given, or else the time by which half of the events had happened."""
    assert sample.follow_up is not None
    duration = sample.follow_up["duration"]
    if horizon is None:
        return float(np.quantile(duration[sample.y > 0], 0.5, method="lower"))
    if not (isinstance(horizon, Real) and 0 < float(horizon) <= duration.max()):
        raise InputError(
            f"horizon must be a time above 0, up to the longest duration ({duration.max():g}), "
            f"not {horizon!r}."
        )
    return float(horizon)


def scored_survival(
    sample: Sample,
    split: Split,
    rows: IntArray,
    links: FloatArray | None,
    selected: dict[str, bool] | None,
    horizon: float,
) -> tuple[Fold, Followed]:
    """``links`` are for the training rows and then the held-out ones, with any offset."""
    both, trained = sample.take(np.concatenate(split)), len(split.train)
    assert both.follow_up is not None
    offset = both.with_offset(np.zeros(len(both)))
    links = offset if links is None else np.asarray(links, np.float64).reshape(len(both))
    if not np.isfinite(links).all():
        raise InputError("The estimator predicted a missing or infinite value for a held-out row.")
    own = Split(np.arange(trained), np.arange(trained, len(both)))
    pair, test = np.stack([links, offset]), own.test
    weights = sample.weights[split.test]
    scale = weights.sum() / both.weights[test].sum()
    loss, baseline_loss = scale * added_deviance(both, own, pair - offset)
    losses = 2 * scale * both.risk_sets.at(both.weights, pair).row_losses()[:, test].T
    units = split.test if sample.blocks is None else sample.blocks[split.test]
    follow_up = both.follow_up[test]
    predicted = Predicted(rows, follow_up["duration"], links[test], offset[test], weights, units)
    # Held-out rows have no weight here, but a stratum that only they have gets a place.
    hazard = BaselineHazard.of(
        both, links - offset, both.weights * (np.arange(len(both)) < trained)
    )
    chances = hazard.survival(links[test], horizon, follow_up["strata"] if hazard.strata else None)
    fold = Fold(loss, baseline_loss, float(weights.sum()), predicted, selected)
    return fold, Followed(follow_up, chances[:, 0], losses)


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalAssessment(Assessment):
    """An ``Assessment`` whose risk is the cross-validated partial likelihood's deviance.

    Attributes
    ----------
    observed, events, predictions : ndarray
        The held-out rows' durations, which ended in the event, and their log relative hazards.
    horizon : float
        The time at which calibration is measured.
    survival : ndarray
        Each held-out row's predicted chance of no event up to then.
    calibration : dict of columns
        For groups of rows with like predictions: the mean "predicted" survival, the "observed"
        one by Kaplan and Meier's estimate, and the group's "share" of the rows.
    metrics : dict
        "concordance", "calibration_slope", "horizon", and at that time "predicted_survival",
        "observed_survival" and "calibration_error", the groups' mean absolute gap.
    """

    followed: Sequence[Followed] = ()
    horizon: float = np.nan

    @property
    def events(self) -> np.ndarray[Any, Any]:
        return self._followed.follow_up["event"]

    @property
    def survival(self) -> FloatArray:
        return self._followed.survival

    @property
    def guess(self) -> str:
        return "one hazard for all"

    @cached_property
    def beats_baseline(self) -> Any:
        """The skill is no guide to what is negligible: most of the deviance no model can remove."""
        rate = np.average(self.events, weights=self.held_out.weights)
        gain = self.baseline_risk - self.risk
        return self.skill > self._chance_skill and gain > _NEGLIGIBLE_GAIN * rate

    @cached_property
    def calibration(self) -> Columns:
        early = np.sum(self.events & (self.observed <= self.horizon))
        return self.grouped(int(np.clip(early // _EVENTS_PER_GROUP, 2, _MOST_GROUPS)))

    def grouped(self, count: int) -> Columns:
        """``calibration`` in up to so many groups, the riskiest first."""
        chances, weights = self.survival, self.held_out.weights
        groups = np.searchsorted(np.quantile(chances, np.arange(1, count) / count), chances)
        each = [weights * (groups == k) for k in np.unique(groups)]
        sets = survival.risk_sets(self._followed.follow_up, within=0 * groups)
        return {
            "predicted": np.array([np.average(chances, weights=own) for own in each]),
            "observed": np.array([sets.kaplan_meier(own, self.horizon) for own in each]),
            "share": np.sum(each, axis=1) / weights.sum(),
        }

    @cached_property
    def metrics(self) -> dict[str, Any]:
        predicted, observed, shares = map(np.asarray, self.calibration.values())
        return {
            **{name: measure.value for name, measure in self._measures.items()},
            "horizon": self.horizon,
            "predicted_survival": float(shares @ predicted),
            "observed_survival": float(shares @ observed),
            "calibration_error": float(shares @ np.abs(predicted - observed)),
            **self._mean_scores,
        }

    def verdict(self) -> str:
        found = self.metrics
        ranks = f"concordance is {found['concordance']:.2f}, where chance gives 0.5"
        if self.risk >= self.baseline_risk:
            return "No skill: it does no better than giving every row the same hazard."
        if not self.beats_baseline:
            return f"No clear skill: its {ranks}, and the gain could be luck."
        return (
            f"Its {ranks}. Its chances of no event by time {show(self.horizon)} are off by "
            f"{100 * found['calibration_error']:.1f} percentage points on average."
        )

    def summary(self) -> Summary:
        summary = super().summary()
        summary.tables[f"Survival at time {show(self.horizon)}"] = self.calibration
        return summary

    def prediction_panels(self, target: str) -> list["Panel"]:
        from tikhon.plots import survival as plots

        follow_up, held = self._followed.follow_up, self.held_out
        return [
            plots.calibration(self.calibration, self.horizon),
            plots.by_risk(follow_up, held.model, held.weights, target),
        ]

    @cached_property
    def _measures(self) -> dict[str, Measure]:
        follow_up, held = self._followed.follow_up, self.held_out
        strata = survival.strata(follow_up)[1]
        # Links of different fits don't compare. Only folds that have no pairs are pooled.
        for within in (strata * len(self.outcomes) + self._fold_numbers, strata):
            sets = survival.risk_sets(follow_up, within=within)
            if sets.ordered_pairs(held.weights, held.model)[1] > 0:
                break
        return {
            "concordance": Measure.of_pairs(*sets.pairs_by_row(held.weights, held.model)),
            "calibration_slope": _calibration_slope(sets, held),
        }

    @cached_property
    def _followed(self) -> Followed:
        parts = zip(*self.followed, strict=True)
        return Followed(*(np.concatenate(part)[self._order] for part in parts))

    @cached_property
    def _row_losses(self) -> FloatArray:
        return self._followed.losses


def _calibration_slope(sets: Any, held: Predicted) -> Measure:
    """The coefficient of a Cox model of the predictions: 1 if they are right, less if too bold."""
    scores, slope = (held.model - held.baseline)[None], 0.0
    for _ in range(_NEWTON_STEPS):
        local = sets.at(held.weights, held.baseline + slope * scores)
        curvature = np.vdot(scores, local.times_hessian(scores))
        if not curvature > 1e-12 * local.expected.sum():
            break
        step = -np.vdot(scores, local.gradient) / curvature
        if abs(step) < 1e-6 * max(abs(slope), 1):
            influence = local.score_residuals(scores).ravel() / curvature
            return Measure(float(slope + step), influence, held.weights / held.weights.sum())
        while sets.losses(held.weights, held.baseline + (slope + step) * scores) > local.losses:
            step /= 2
        slope += step
    return Measure.unknown(len(held.y))
