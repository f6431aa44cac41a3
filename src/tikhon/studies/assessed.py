"""The error of a whole procedure, pooled from rows that took no part in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tikhon.data.table import label
from tikhon.errors import InputError
from tikhon.inference.decisions import break_even, least_costly
from tikhon.losses import Loss
from tikhon.plain import Columns, FloatArray, IntArray
from tikhon.risk.estimates import pool
from tikhon.studies import metrics
from tikhon.studies.events import Ranking
from tikhon.studies.folds import Fold, Predicted
from tikhon.studies.precision import Evidence, Measure
from tikhon.summary import Summary, show

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tikhon.plots.style import Panel

# A fit that is shrunk to almost nothing differs from the baseline by a tiny but steady amount.
_NEGLIGIBLE_SKILL = 1e-3
_HEADINGS = {"rmse": "RMSE", "mae": "mean absolute error", "auc": "AUC", "brier": "Brier score"}


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """How well a procedure predicts new rows. With many targets, errors have a value for each.

    Attributes
    ----------
    risk, se : float
        The held-out error and its standard error: mean squared error, mean deviance, or the
        error rate of a classifier that gives no probabilities.
    baseline_risk : float
        The error of predicting the training rows' mean or base rate.
    skill, skill_se : float
        The share of the baseline's error that the procedure removes, and its standard error.
    folds, baseline_folds : ndarray
        The error of each outer fold.
    rows, observed, predictions : ndarray
        The held-out rows' numbers in order, their targets, and what was predicted for them.
    probabilities : ndarray or None
        A column for each of ``classes``.
    metrics : dict
        "rmse", "mae" and "bias"; or "accuracy", "auc", "brier" and "calibration_slope"; or
        each quantile's "pinball" and "coverage". Some losses add their own. Two classes add the
        "precision", "recall", "lift" and "average_precision" of ``event``, and costs add "cost"
        and "baseline_cost".
    scores : dict
        Each fold's value of each scorer in ``scoring``. Their means are in ``metrics``, as
        "mean_recall" and so on where a name is one of those above.
    event : label or None
        Of two classes, the positive one.
    selected : dict
        For each column, the share of the fits that used it. It is empty where that is not known.
    """

    method: str
    loss: Loss
    outcomes: Sequence[Fold]
    classes: np.ndarray[Any, Any] | None = None
    notes: Sequence[str] = ()
    repeats: float = 1
    forward: bool = False
    """Whether all held-out rows were later than the rows that predicted them."""
    noise_share: float = 0.0
    """How much of the spread of the predictions is the luck of rows that were also held out."""
    costs: FloatArray | None = None
    positive: int = 1
    target: str = "y"
    """What plots call the target."""

    @property
    def risk(self) -> Any:
        return self._pooled.risk[0]

    @property
    def baseline_risk(self) -> Any:
        return self._pooled.risk[1]

    @property
    def folds(self) -> FloatArray:
        return self._pooled.folds[0]

    @property
    def baseline_folds(self) -> FloatArray:
        return self._pooled.folds[1]

    @cached_property
    def se(self) -> Any:
        return self._standard_error()

    @cached_property
    def skill(self) -> Any:
        return self._of_baseline(self.baseline_risk - self.risk)

    @cached_property
    def skill_se(self) -> Any:
        # Both errors come from the same rows, so much of their noise cancels in the ratio.
        return self._of_baseline(self._standard_error(self.skill - 1))

    @cached_property
    def beats_baseline(self) -> Any:
        """Whether the skill is above zero, by a one-sided test at the 5% level."""
        return self.skill > np.maximum(self._chance_skill, _NEGLIGIBLE_SKILL)

    @cached_property
    def held_out(self) -> Predicted:
        parts = zip(*(fold.predicted for fold in self.outcomes), strict=True)
        return Predicted(*(np.concatenate(part)[self._order] for part in parts))

    @property
    def rows(self) -> IntArray:
        return self.held_out.rows

    @property
    def observed(self) -> np.ndarray[Any, Any]:
        y = self.held_out.y
        return y if self.classes is None else self.classes[y.astype(np.intp)]

    @property
    def predictions(self) -> np.ndarray[Any, Any]:
        model = self.held_out.model
        return model if self.classes is None else self.classes[self.decided(model)]

    @property
    def probabilities(self) -> FloatArray | None:
        return self.held_out.model if self.loss.classes and self.loss.has_mean else None

    @cached_property
    def metrics(self) -> dict[str, Any]:
        _, y, model, _, weights, _ = self.held_out
        if self.loss.levels:
            found = metrics.of_quantiles(y, model, weights, self.loss.levels)
        elif self.classes is None:
            found = metrics.of_numbers(y, model, weights)
            found |= metrics.of_loss(self.loss, self.held_out, self._fold_numbers)
            if self.loss.quadratic:
                # The risk covers every held-out row, even if only a sample of them was kept.
                found["rmse"] = np.sqrt(self.risk)
        else:
            found = self._class_metrics()
        found |= {name: measure.value for name, measure in self._measures.items()}
        found = {name: value if np.ndim(value) else float(value) for name, value in found.items()}
        means = self._mean_scores.items()
        return found | {f"mean_{name}" if name in found else name: mean for name, mean in means}

    @cached_property
    def scores(self) -> dict[str, FloatArray]:
        each = [fold.scores or {} for fold in self.outcomes]
        names = dict.fromkeys(name for scores in each for name in scores)
        return {name: np.array([scores.get(name, np.nan) for scores in each]) for name in names}

    def intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """``(lower, upper)`` for "auc" or "concordance", and for "calibration_slope".

        They are for the splits' fits on new rows. The ends are NaN if the rows can't tell.
        """
        if not 0 < level < 1:
            raise InputError(f"level lies between 0 and 1, as 0.95 does, not {level!r}.")
        evidence = Evidence(self._units, 1 + self.noise_share)
        return {
            name: evidence.interval(measure, level)
            if name == "calibration_slope"
            else evidence.interval_of_chance(measure, level)
            for name, measure in self._measures.items()
        }

    def thresholds(self, at: Any = None) -> Columns:
        """For two classes: what flagging the rows whose chance of ``event`` is above a threshold
        gives. A classifier without probabilities has thresholds of its margin.

        The columns are "threshold", the share "flagged", "precision", "recall", "lift" and, with
        costs, "cost". By default ``at`` is ``predict``'s threshold, and round ones that flag
        from 1% to half of the rows.
        """
        if self.ranking is None:
            raise InputError("Thresholds are for a classifier of two classes.")
        return self.ranking.at(self.ranking.round_thresholds() if at is None else at)

    @property
    def event(self) -> Any:
        if self.classes is None or len(self.classes) > 2:
            return None
        return self.classes.tolist()[self.positive]

    @cached_property
    def ranking(self) -> Ranking | None:
        if self.event is None:
            return None
        held, code = self.held_out, self.positive
        costs = None if self.costs is None else self.costs[[1 - code, code]]
        threshold = (0.5 if costs is None else break_even(costs)) * self.loss.has_mean
        return Ranking(held.y == code, held.model[:, code], held.weights, threshold, costs)

    def decided(self, scores: FloatArray) -> IntArray:
        """The codes of the classes that ``predict`` makes of these probabilities or margins."""
        if self.costs is not None and self.loss.has_mean:
            return least_costly(scores, self.costs)
        return np.argmax(scores, axis=1)

    @cached_property
    def selected(self) -> dict[str, float]:
        known = [fold.selected for fold in self.outcomes if fold.selected]
        names = dict.fromkeys(name for used in known for name in used)
        return {name: sum(int(used.get(name, 0)) for used in known) / len(known) for name in names}

    @property
    def guess(self) -> str:
        """What the baseline predicts, in words."""
        if self.loss.levels:
            return "the overall quantile" + "s" * (len(self.loss.levels) > 1)
        return self.loss.centre if self.classes is None else "the base rate"

    def verdict(self) -> str:
        """The result in one sentence."""
        guess = self.guess
        if not self.loss.has_mean:
            guess = "the commonest class"
        if np.ndim(self.risk):
            count = f"{np.sum(self.beats_baseline):,} of {len(self.risk):,} targets"
            return f"It does clearly better than predicting {guess} for {count}."
        if self.skill <= _NEGLIGIBLE_SKILL:
            return f"No skill: it does no better than predicting {guess}."
        # Rounding must not claim a perfect fit, nor none at all.
        share = "over 99%" if 0.995 <= self.skill < 1 else f"{self.skill:.0%}"
        share = "under 1%" if self.skill < 0.005 else share
        gain = f"{self.loss.risk_name} is {share} below that of predicting {guess}"
        if self.beats_baseline:
            return f"Its {gain}."
        return f"No clear skill: its {gain}, which could be chance."

    def summary(self) -> Summary:
        """The errors, each fold's, and how often columns were selected. It has ``to_frame()``."""
        intervals = self.intervals()
        facts = {
            "held-out rows": len(np.unique(self.rows)),
            self.loss.risk_name: self.risk,
            "standard error": self.se,
            "baseline": self.baseline_risk,
            "skill": self.skill,
            **({"quantile": np.array(self.loss.levels)} if self.loss.levels else {}),
            **({} if self.event is None else {"event": label(self.event)}),
        }
        for name, value in self.metrics.items():
            own = name not in self.scores or f"mean_{name}" in self.metrics
            heading = _HEADINGS.get(name, name.replace("_", " ")) if own else name
            facts[heading] = value
            if name in intervals and np.isfinite(intervals[name]).all():
                facts[f"  95% interval of {heading}"] = " to ".join(map(show, intervals[name]))
        folds: Columns = {"fold": np.arange(len(self.folds)) + 1}
        for heading, risks in (("risk", self.folds), ("baseline", self.baseline_folds)):
            if risks.ndim == 1:
                folds[heading] = risks
            else:
                folds |= {f"{heading} {k}": column for k, column in enumerate(risks.T)}
        tables = {"Folds": folds | self.scores}
        if self.ranking:
            tables["Thresholds"] = self.thresholds()
        if min(self.selected.values(), default=1) < 1:
            names = sorted(self.selected, key=self.selected.__getitem__, reverse=True)
            shares = np.array([self.selected[name] for name in names])
            tables["Selected columns"] = {"column": names, "share of fits": shares}
        return Summary(f"Assessment by {self.method}", facts, tables, [self.verdict(), *self.notes])

    def panels(self) -> list["Panel"]:
        from tikhon.plots import held_out

        panels = self.prediction_panels(self.target)
        if len(self.folds) > 1:
            panels.append(held_out.of_folds(self.folds, self.baseline_folds, self.loss.risk_name))
            if any(0 < share < 1 for share in self.selected.values()):
                panels.append(held_out.of_selection(self.selected))
        return panels

    def plot(self) -> "Figure":
        """A Matplotlib figure of the held-out residuals or calibration, and each fold's error."""
        from tikhon.plots.style import figure_of

        return figure_of(self.panels())

    def __repr__(self) -> str:
        risk, se, baseline = map(show, (self.risk, self.se, self.baseline_risk))
        return f"Assessment(risk={risk}, se={se}, baseline_risk={baseline}, method={self.method!r})"

    def prediction_panels(self, target: str) -> list["Panel"]:
        from tikhon.plots import centiles, held_out, style

        _, y, model, _, weights, _ = self.held_out
        if self.loss.levels:
            return [centiles.coverage(y, model, weights, self.loss.levels, "Held-out coverage")]
        if self.classes is None:
            return held_out.of_numbers(y, model, target)
        codes, calibrated = y.astype(np.intp), self.probabilities is not None
        if self.ranking is None:
            confusion = held_out.confusion(codes, self.decided(model), weights, self.classes)
            return [held_out.of_likeliest(codes, model, weights)] * calibrated + [confusion]
        event = style.outcome(target, self.event)
        happened, scores = self.ranking.happened, self.ranking.scores
        panels = [held_out.calibration(scores, happened, weights, event)] * calibrated
        if 0 < self.ranking.rate < 1:
            cuts = self.ranking.flagging(np.geomspace(0.01, 1, 100))
            panels.append(held_out.of_flagging(self.ranking.at(cuts), self.ranking.rate, event))
        return panels

    def _class_metrics(self) -> dict[str, Any]:
        held, codes = self.held_out, self.held_out.y.astype(np.intp)
        decided, guessed = self.decided(held.model), self.decided(held.baseline)
        found = metrics.of_decisions(codes, decided, guessed, held.weights, self.costs)
        if self.ranking:
            found = self.ranking.of_flags(decided == self.positive) | found
        if self.probabilities is not None:
            found["brier"] = metrics.brier(codes, held.model, held.weights)
        return found

    @property
    def _mean_scores(self) -> dict[str, float]:
        """Over the folds that have a score: AUC has none where a fold lacks a class."""
        known = {name: each[~np.isnan(each)] for name, each in self.scores.items()}
        return {name: float(each.mean()) if len(each) else np.nan for name, each in known.items()}

    @cached_property
    def _measures(self) -> dict[str, Measure]:
        """The metrics that have intervals."""
        _, y, model, _, weights, _ = self.held_out
        return metrics.measures(self.loss, y, model, weights, self._fold_numbers)

    @property
    def _chance_skill(self) -> Any:
        from scipy.special import stdtrit

        return stdtrit(max(self._units.max(), 1), 0.95) * self.skill_se

    @cached_property
    def _order(self) -> IntArray:
        rows = np.concatenate([fold.predicted.rows for fold in self.outcomes])
        return np.argsort(rows, kind="stable")

    @cached_property
    def _fold_numbers(self) -> IntArray:
        sizes = [len(fold.predicted.rows) for fold in self.outcomes]
        return np.repeat(np.arange(len(sizes)), sizes)[self._order]

    @cached_property
    def _sums(self) -> tuple[FloatArray, FloatArray]:
        losses = np.array([(fold.loss, fold.baseline_loss) for fold in self.outcomes])
        return losses, np.array([fold.weight for fold in self.outcomes])

    @cached_property
    def _pooled(self) -> Any:
        return pool(*self._sums)

    @cached_property
    def _row_losses(self) -> FloatArray:
        return self.held_out.losses(self.loss)

    @cached_property
    def _units(self) -> IntArray:
        return np.unique(self.held_out.units, return_inverse=True)[1]

    def _of_baseline(self, amount: Any) -> Any:
        """As a share of the baseline's error, of which a constant target has only rounding."""
        held = self.held_out
        guesses = held.baseline.T if self.loss.levels else held.baseline
        axis = None if self.loss.levels else 0
        exact = self.classes is None and np.isclose(guesses, held.y, 1e-13, 0).all(axis=axis)
        return amount / np.where(exact | (self.baseline_risk <= 0), np.inf, self.baseline_risk)

    def _standard_error(self, of_baseline: Any = 0) -> Any:
        """That of ``risk + of_baseline * baseline_risk``: from the folds or the rows, whichever
        is larger. A few folds can agree by luck, and rows don't show how much the fits differ."""
        sums, weights = self._sums
        by_folds = pool(sums[:, :1] + of_baseline * sums[:, 1:], weights, self.repeats).se[0]
        losses, held = self._row_losses, self.held_out.weights
        mixed = (losses[:, 0] + of_baseline * losses[:, 1]).reshape(len(losses), -1)
        gaps = mixed - np.outer(held, mixed.sum(axis=0) / held.sum())
        if shares := [fold.shares for fold in self.outcomes if fold.shares is not None]:
            # A row that stands for half as many has half their variance, and not a quarter.
            gaps /= np.sqrt(np.concatenate(shares)[self._order, None])
        squares = np.array([np.square(np.bincount(self._units, gap)).sum() for gap in gaps.T])
        spare = int(self._units.max())
        # Dividing by the folds' weight scales a sample of the held-out rows up to all of them.
        factor = (spare + 1) / (spare or np.nan) / held.sum() / weights.sum()
        return np.fmax(by_folds, np.sqrt(squares * factor).reshape(by_folds.shape))
