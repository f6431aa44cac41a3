"""What the model is good for, in the target's units: the lead of the report and of the terminal."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tikhon.inference.fitted import Fitted
from tikhon.plain import Columns
from tikhon.report import flagging
from tikhon.report.rates import error_of_total, rate_bands
from tikhon.report.wording import Finding, less, part, percent, rough
from tikhon.studies.assessed import Assessment
from tikhon.studies.metrics import of_numbers
from tikhon.studies.survival import SurvivalAssessment
from tikhon.summary import show

# Below this ratio of the highest band's rate to the lowest's, a sentence says "only".
_SLIGHT_RATIO = 1.25


def finding(
    fitted: Fitted, assessment: Assessment, roles: Mapping[str, str], offset: Any = None
) -> Finding:
    """``roles`` names the "target" column and any "event", and ``offset`` is the training rows'."""
    target, bands = roles["target"], rate_bands(assessment, offset)
    if not (np.any(assessment.beats_baseline) or (offset is None and _ranks(assessment))):
        headline = f"There is no evidence that this model can predict {target}."
        found = flagging.of_event(assessment, target) if assessment.ranking else Finding("")
        told = [assessment.verdict()]
        return replace(found, headline=headline, sentences=told, useful=False, bands=bands)
    if np.ndim(assessment.risk):
        return Finding(assessment.verdict())
    if assessment.ranking:
        found = flagging.of_event(assessment, target)
    elif assessment.classes is not None:
        found = flagging.of_classes(assessment, target)
    elif assessment.loss.censored:
        found = _of_survival(assessment, target, roles.get("event"))
    elif assessment.loss.levels:
        found = _of_quantiles(assessment, target)
    elif bands and len(bands["share"]) > 1:
        found = _of_rates(assessment, target, bands, offset is not None)
    else:
        found = _of_numbers(assessment, target, offset is not None)
    if assessment.loss.has_mean and not assessment.beats_baseline:
        caveat = "Use it to rank rows only: its chances are not clearly better than the base rate."
        found = replace(found, sentences=[*found.sentences, caveat])
    return _with_forecasts(found, fitted, assessment, target)


def _ranks(assessment: Assessment) -> bool:
    """A few wild chances can spoil the deviance of a good ranking, and an error rate ignores it."""
    return assessment.intervals().get("auc", (0, 0))[0] > 0.5


def _of_numbers(assessment: Assessment, target: str, has_offset: bool) -> Finding:
    held, metrics = assessment.held_out, assessment.metrics
    guessed = of_numbers(held.y, held.baseline, held.weights)
    guess = f"guessing {assessment.guess}" + " from the offset" * has_offset
    # A gain that lies in a few large rows shows only in squared errors, so both are always told.
    gains = {key: less(metrics[key], guessed[key]) for key in ("mae", "rmse")}
    misses = np.abs(held.model - held.y)
    half, most = np.quantile(misses, [0.5, 0.9], weights=held.weights, method="inverted_cdf")
    headline = (
        f"{'Forecasts' if assessment.forward else 'Predictions'} of {target} miss by "
        f"{rough(metrics['mae'])} on average, {gains['mae']} than {guess}; the RMSE is "
        f"{gains['rmse']}."
    )
    mean = float(np.average(held.y, weights=held.weights))
    sentence = (
        f"Half of the misses are under {rough(half)}, and nine in ten under {rough(most)}. "
        f"For scale, {target} averages {rough(mean)}, and {guess} misses by "
        f"{rough(guessed['mae'])}."
    )
    return Finding(headline, [sentence])


def _of_rates(assessment: Assessment, target: str, bands: Columns, has_offset: bool) -> Finding:
    trials, observed = assessment.loss.takes_trials, bands["observed"]
    whole = "trials" if trials else "exposure" if has_offset else "rows"
    unit = "per trial" if trials else "per unit of exposure" if has_offset else "per row"
    low, high, share = observed[0], observed[-1], bands["share"]
    subject = f"The rate of {target} {unit}" if trials or has_offset else f"The mean of {target}"
    headline = (
        f"{subject} runs from {rough(low)} in the {part(share[0])} rated lowest "
        f"to {rough(high)} in the {part(share[-1])} rated highest."
    )
    only = "only " * bool(high < _SLIGHT_RATIO * low)
    ratio = f"That is {only}{high / low:.2g} times as much. " if high > 1.05 * low > 0 else ""
    predicted = share @ bands["predicted"]
    # The bands of a streamed table hold only a sample of its held-out rows.
    sentence = (
        f"{ratio}In all bands together it was {rough(share @ observed)}, give or take "
        f"{_margin(predicted * error_of_total(assessment))}, and the model predicted "
        f"{rough(predicted)}. A single row is mostly luck, so judge the model by bands of "
        "like rows."
    )
    ends = {0: "lowest", len(share) - 1: "highest"}
    table = {
        "band": [ends.get(k, str(k + 1)) for k in range(len(share))],
        f"share of {whole}": list(map(percent, share)),
        "predicted": list(map(rough, bands["predicted"])),
        "actual": list(map(rough, observed)),
        "give or take": list(map(_margin, bands["se"])),
    }
    note = "Luck alone moves an actual rate by up to the last column (two standard errors)."
    title = f"Held-out {target} {unit}, by predicted rate"
    return Finding(headline, [sentence], title, table, note, bands=bands)


def _margin(se: float) -> str:
    return f"{2 * se:.2g}" if se < 5 else rough(2 * se)


def _of_quantiles(assessment: Assessment, target: str) -> Finding:
    held, levels = assessment.held_out, assessment.loss.levels
    below = np.atleast_1d(assessment.metrics["coverage"])
    if len(levels) == 1:
        headline = (
            f"{below[0]:.0%} of held-out rows had {target} at or below its predicted quantile "
            f"{levels[0]:g}, whose loss is {less(assessment.risk, assessment.baseline_risk)} than "
            "that of one quantile for all."
        )
        return Finding(headline)
    width, baseline = (
        np.average(ends[:, -1] - ends[:, 0], weights=held.weights)
        for ends in (held.model, held.baseline)
    )
    headline = (
        f"The predicted range of {target} is {rough(width)} wide on average, "
        f"{less(width, baseline)} than one range for all rows."
    )
    sentence = (
        f"From quantile {levels[0]:g} to {levels[-1]:g}, it should hold "
        f"{levels[-1] - levels[0]:.0%} of new rows, and held {below[-1] - below[0]:.0%}."
    )
    return Finding(headline, [sentence])


def _of_survival(assessment: Assessment, target: str, event: str | None) -> Finding:
    assert isinstance(assessment, SurvivalAssessment)
    groups, event = assessment.grouped(3), "the event" + f" ({event})" * bool(event)
    when, share = f"the time {target} reached {show(assessment.horizon)}", groups["share"]
    had, expected = 1 - groups["observed"], 1 - groups["predicted"]
    headline = (
        f"By {when}, {event} had occurred in {percent(had[0])} of the {part(share[0])} rated "
        f"riskiest, and {percent(had[-1])} of the {part(share[-1])} rated safest."
    )
    sentence = (
        f"Of two rows, the model gives the higher risk to the one with the earlier event "
        f"{assessment.metrics['concordance']:.0%} of the time, where a coin toss gives 50%."
    )
    table = {
        "rated": ["riskiest", *["in between"] * (len(share) - 2), "safest"][: len(share)],
        "share of rows": list(map(percent, share)),
        "predicted": list(map(percent, expected)),
        "actual": list(map(percent, had)),
    }
    note = (
        "By that time, half of all the events seen had happened. Censored rows count for as long "
        "as they were followed. For other times, use tikhon predict --times."
    )
    return Finding(headline, [sentence], f"Held-out chance of {event} by then", table, note)


def _with_forecasts(found: Finding, fitted: Fitted, assessment: Assessment, target: str) -> Finding:
    """Who has a dated table wants later rows, and random folds flatter a model of those."""
    check = fitted.choice.forward
    if assessment.forward:
        sentence = "These errors are those of forecasts: each is of rows later than its fit's."
        return replace(found, sentences=[*found.sentences, sentence])
    if check is None:
        return found
    quadratic, name = assessment.loss.quadratic, fitted.encoder.layout.names[check.clock]
    measure = f"a {assessment.loss.risk_name} of"
    inside, ahead = (
        rough(float(risk) ** (0.5 if quadratic else 1)) for risk in (assessment.risk, check.risk)
    )
    error = f"{target} to be missed by about {ahead} (RMSE)" if quadratic else f"{measure} {ahead}"
    forecast = f"To forecast later rows, up to {fitted.horizon} ahead, expect {error}."
    known = ", with their other columns known" * (len(fitted.encoder.used) > 1)
    how = f"That is the error on the later half of the rows, forecast from the rows before{known}."
    filling = f"To fill in rows within the training range of {name!r}, expect {inside}."
    if not quadratic:
        # A deviance tells a reader nothing by itself, so it can't lead.
        scope = f"That is for rows within the training range of {name!r}."
        return replace(found, sentences=[scope, *found.sentences, f"{forecast} {how} {filling}"])
    mean = float(np.average(assessment.held_out.y, weights=assessment.held_out.weights))
    scale = (
        f"For scale, {target} averages {rough(mean)}, and guessing that misses by "
        f"{rough(assessment.baseline_risk**0.5)}."
    )
    return replace(found, headline=forecast, sentences=[f"{how} {scale}", filling])
