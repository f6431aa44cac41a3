"""How far to trust a finding: the held-out measures with their intervals, and what they mean."""

from typing import NamedTuple

import numpy as np

from tikhon.report.wording import percent, rough
from tikhon.studies.assessed import Assessment
from tikhon.studies.metrics import of_numbers
from tikhon.summary import show

_UNITS = {
    "median_error": ("median miss", "Half of the rows are missed by less. Outliers don't move it."),
    "bias": ("bias", "The average prediction minus the average outcome."),
}
_RATIOS = {
    "actual_over_expected": ("actual over expected", "The outcomes' total over the predictions'."),
    "gini": ("Gini index", "How far the outcomes lie in the rows predicted highest: 0 is chance."),
    "auc": ("AUC", "How well it ranks rows: 0.5 is a coin toss, and 1 is perfect."),
    "concordance": (
        "concordance",
        "How often the row with the earlier event was given the higher risk: 0.5 is chance.",
    ),
    "calibration_slope": (
        "calibration slope",
        "1 is right; below it the chances are too bold, and above it too timid.",
    ),
}


class Figure(NamedTuple):
    """``interval`` is a 95% one, where that is known."""

    value: str
    name: str
    meaning: str
    interval: str = ""


def figures(assessment: Assessment, by_row: bool) -> list[Figure]:
    """``by_row`` tells whether the misses of single rows say anything of this target."""
    metrics, intervals = assessment.metrics, assessment.intervals()
    found = _of_misses(assessment) if by_row and "mae" in metrics else []
    found += map(_of_quantile, assessment.loss.levels, np.atleast_1d(metrics.get("coverage", ())))
    for key, (name, meaning) in _RATIOS.items():
        if np.isfinite(value := metrics.get(key, np.nan)):
            ends = intervals.get(key, (np.nan,))
            interval = " to ".join(f"{end:.2f}" for end in ends) if np.isfinite(ends).all() else ""
            found.append(Figure(f"{value:.2f}", name, meaning, interval))
    if assessment.ranking and np.isfinite(precision := metrics["average_precision"]):
        meaning = f"Precision over all thresholds. Chance gives {percent(assessment.ranking.rate)}."
        found.append(Figure(percent(precision), "average precision", meaning))
    if "calibration_error" in metrics:
        found.append(_of_survival(metrics))
    return found


def risk_sentence(assessment: Assessment) -> str:
    """The error by which models are compared."""
    risk, margin = assessment.risk, ""
    if not np.ndim(risk) and risk > 0 and np.isfinite(assessment.se):
        margin = f", with a standard error of {100 * assessment.se / risk:.2g}% of that"
    meaning = assessment.loss.explanation.rstrip(".")
    name = assessment.loss.risk_name + f" ({meaning[:1].lower()}{meaning[1:]})" * bool(meaning)
    baseline = f"Ignoring the columns gives {show(assessment.baseline_risk)}."
    return f"Its held-out {name} is {show(risk)}{margin}. {baseline}"


def steadiness(assessment: Assessment, useful: bool) -> list[str]:
    """Whether the gain is steady, and whether chances can be taken at face value."""
    if np.ndim(assessment.risk):
        return []
    sentences, folds = [assessment.verdict()], len(assessment.folds)
    if folds > 1:
        won = int(np.sum(assessment.folds < assessment.baseline_folds))
        count = f"all {folds}" if won == folds else f"{won} of the {folds}"
        sentences.append(f"It did better than ignoring the columns in {count} folds.")
    if not useful:
        return sentences
    lower, upper = assessment.intervals().get("calibration_slope", (np.nan, np.nan))
    if upper < 1:
        sentences.append("Its chances are too bold: high ones are too high, and low ones too low.")
    elif lower > 1:
        sentences.append("Its chances are too timid: the rows differ by more than it says.")
    return sentences


def _of_misses(assessment: Assessment) -> list[Figure]:
    held, metrics = assessment.held_out, assessment.metrics
    guess = of_numbers(held.y, held.baseline, held.weights)
    mae, rmse = (f"Guessing {assessment.guess} gives {_amount(guess[k])}." for k in ("mae", "rmse"))
    return [
        Figure(_amount(metrics["mae"]), "average miss", mae),
        Figure(
            _amount(metrics["rmse"]),
            "RMSE",
            f"An average in which large misses count for more. {rmse}",
        ),
        *(Figure(_amount(metrics[key]), *words) for key, words in _UNITS.items() if key in metrics),
    ]


def _amount(value: float) -> str:
    return show(value) if np.ndim(value) else rough(value)


def _of_quantile(level: float, coverage: float) -> Figure:
    meaning = f"The share of outcomes at or below it, which should be near {100 * level:g}%."
    return Figure(f"{coverage:.1%}", f"coverage of quantile {level:g}", meaning)


def _of_survival(metrics: dict[str, float]) -> Figure:
    chances = (
        f"How far the chances of no event by then are off, over groups of like rows. It predicted "
        f"{metrics['predicted_survival']:.1%} in all, against {metrics['observed_survival']:.1%}."
    )
    error = f"{100 * metrics['calibration_error']:.1f} points"
    return Figure(error, f"calibration error at time {show(metrics['horizon'])}", chances)
