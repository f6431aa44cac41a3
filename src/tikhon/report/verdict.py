"""An assessment in words and a few figures, for a reader who is no statistician."""

from typing import NamedTuple

import numpy as np

from tikhon.inference.fitted import Fitted
from tikhon.studies.assessed import Assessment
from tikhon.studies.metrics import of_numbers
from tikhon.summary import show

_RANKS = "How well it ranks rows: 0.5 is a coin toss, and 1 is perfect."
_SLOPE = "1 is right; below it the chances are too bold, and above it too timid."
_OWN_MEASURES = {
    "median_error": ("median miss", "Half of the rows are missed by less. Outliers don't move it."),
    "actual_over_expected": ("actual over expected", "The outcomes' total over the predictions'."),
    "gini": ("Gini index", "How far the outcomes lie in the rows predicted highest: 0 is chance."),
    "auc": ("AUC", _RANKS),
    "calibration_slope": ("calibration slope", _SLOPE),
}


class Figure(NamedTuple):
    value: str
    name: str
    meaning: str


class Verdict(NamedTuple):
    useful: bool
    headline: str
    sentence: str
    figures: list[Figure]


def verdict(assessment: Assessment, target: str) -> Verdict:
    useful = bool(np.any(assessment.beats_baseline))
    if useful:
        # What counts as good depends on the field, so the headline claims only the comparison.
        how = "a little " if _is_slight(assessment) else ""
        headline = f"The model predicts {target} {how}better than a guess that ignores the columns."
    else:
        headline = f"There is no evidence that this model can predict {target}."
    if assessment.loss.censored:
        figures = _of_survival(assessment)
    else:
        figures = _of_numbers(assessment) if assessment.classes is None else _of_classes(assessment)
    margin = ""
    if not np.ndim(assessment.risk) and np.isfinite(assessment.se):
        margin = f" ± {show(float(f'{assessment.se:.2g}'))}"
    baseline = f"Ignoring the columns gives {show(assessment.baseline_risk)}."
    meaning = f"{assessment.loss.explanation} {baseline}".lstrip()
    meaning += " The ± is a standard error." * bool(margin)
    risk = Figure(show(assessment.risk) + margin, assessment.loss.risk_name, meaning)
    return Verdict(useful, headline, assessment.verdict(), [*figures, risk])


def _is_slight(assessment: Assessment) -> bool:
    if assessment.loss.censored:
        return bool(assessment.metrics["concordance"] < 0.6)
    return bool(np.max(assessment.skill) < 0.05)


def uses(fitted: Fitted, assessment: Assessment) -> list[str]:
    """Which error to expect of which rows, for a model that leans on a time."""
    check = fitted.choice.forward
    if check is None:
        return []
    if assessment.forward:
        return ["These errors are those of forecasts: each is of rows later than its fit's."]
    quadratic, name = assessment.loss.quadratic, fitted.encoder.layout.names[check.clock]
    measure = "an RMSE" if quadratic else f"a {assessment.loss.risk_name}"
    inside, ahead = (
        show(risk ** (0.5 if quadratic else 1)) for risk in (assessment.risk, check.risk)
    )
    return [
        f"To fill in rows within the training range of {name!r}, expect {measure} of {inside}.",
        f"To forecast later rows, up to {fitted.horizon} ahead, expect {ahead}: that is the error "
        "of forecasts of the later half of the rows, each refitted to the rows before it.",
    ]


def _of_numbers(assessment: Assessment) -> list[Figure]:
    held, metrics = assessment.held_out, assessment.metrics
    if levels := assessment.loss.levels:
        return list(map(_of_quantile, levels, np.atleast_1d(metrics["coverage"])))
    guess = of_numbers(held.y, held.baseline, held.weights)
    mae, rmse = (
        f"Always predicting {assessment.guess} gives {show(guess[key])}." for key in ("mae", "rmse")
    )
    large = "Large misses count for more."
    return [
        Figure(show(metrics["mae"]), "average miss", mae),
        Figure(show(metrics["rmse"]), "root mean squared error", f"{large} {rmse}"),
        Figure(show(metrics["bias"]), "bias", "The average prediction minus the average outcome."),
        *(
            Figure(show(metrics[key]), *words)
            for key, words in _OWN_MEASURES.items()
            if np.isfinite(metrics.get(key, np.nan))
        ),
    ]


def _of_quantile(level: float, coverage: float) -> Figure:
    meaning = f"The share of outcomes at or below it, which should be near {100 * level:g}%."
    return Figure(f"{coverage:.1%}", f"coverage of quantile {level:g}", meaning)


def _of_survival(assessment: Assessment) -> list[Figure]:
    metrics = assessment.metrics
    ranks = "How often the row with the earlier event was given the higher risk: 0.5 is chance."
    chances = (
        f"How far the chances of no event by then are off, over groups of like rows. It predicted "
        f"{metrics['predicted_survival']:.1%} in all, against {metrics['observed_survival']:.1%}."
    )
    error = f"{100 * metrics['calibration_error']:.1f} points"
    return [
        Figure(f"{metrics['concordance']:.3f}", "concordance", ranks),
        Figure(error, f"calibration error at time {show(metrics['horizon'])}", chances),
    ]


def _of_classes(assessment: Assessment) -> list[Figure]:
    held, metrics = assessment.held_out, assessment.metrics
    guess = np.average(held.baseline.argmax(axis=1) == held.y, weights=held.weights)
    meaning = f"Always predicting the commonest class gives {guess:.1%}."
    figures = [Figure(f"{metrics['accuracy']:.1%}", "classified rightly", meaning)]
    if np.isfinite(metrics["auc"]):
        figures.append(Figure(f"{metrics['auc']:.3f}", "AUC", _RANKS))
    if np.isfinite(slope := metrics.get("calibration_slope", np.nan)):
        figures.append(Figure(f"{slope:.2f}", "calibration slope", _SLOPE))
    return figures
