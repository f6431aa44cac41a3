"""What ``tikhon fit`` prints, for a person or for a program."""

from collections.abc import Sequence
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import numpy as np

from tikhon.catalog import KEEPING_ROWS
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import NEGLIGIBLE
from tikhon.inference.permutation import IMPORTANCE_TABLE
from tikhon.inference.summarizing import chosen_by
from tikhon.report.tables import heading
from tikhon.report.trust import figures
from tikhon.report.wording import Finding
from tikhon.summary import Summary, aligned, show

if TYPE_CHECKING:
    from tikhon.studies.assessed import Assessment

_MOST_NOTES = 10
_MOST_COLUMNS = 8


def summary(
    model: str, target: str, fitted: Fitted, assessment: "Assessment", found: Finding
) -> Summary:
    choice, error = fitted.choice, fitted.loss.risk_name
    facts = {
        **_plain_measures(assessment, found),
        f"held-out {error}": assessment.risk,
        "  its standard error": assessment.se,
        f"  predicting {assessment.guess}": assessment.baseline_risk,
        "  measured by": assessment.method,
    }
    if choice.forward and not assessment.forward:
        facts[f"forward {error}"] = choice.forward.risk
    facts |= {"rows": fitted.rows, "columns used": fitted.encoder.distinct, **choice.knob}
    facts |= {"degrees of freedom": choice.dof, "chosen by": chosen_by(choice)}
    own = fitted.summary(of_event=True)
    every, first = own.tables, list(choice.tables | fitted.model.tables())[:1]
    # An additive model's terms don't tell which way its levels and lines go.
    first += ["Coefficients"] * ("Coefficients" in every)
    tables = {heading(title, own): every[title] for title in first}
    notes = [assessment.verdict()] * found.useful + [*assessment.notes, *fitted.notes]
    if "Leaderboard" in tables:
        caveat = "its risks made the choice, so are optimistic"
        tables = {f"Leaderboard ({caveat})": every["Leaderboard"]}
    ranked = every.get(IMPORTANCE_TABLE, {})
    sizes = np.array(ranked.get("importance", ()))[:_MOST_COLUMNS]
    if count := np.count_nonzero(sizes > NEGLIGIBLE * sizes.max(initial=0)):
        tables[IMPORTANCE_TABLE] = {key: values[:count] for key, values in ranked.items()}
    title = f"{'Automatic' if model == 'auto' else model.capitalize()} model of {show(target)}"
    lead = [show(sentence) for sentence in (found.headline, *found.sentences)]
    if found.table:
        lead += [
            "",
            show(found.title),
            *aligned(found.table, worded=True),
            *map(show, wrap(found.note, 100)),
        ]
    notes = [show(note) for note in dict.fromkeys(notes) if note != found.headline]
    return Summary(title, facts, tables, notes, lead)


def _plain_measures(assessment: "Assessment", found: Finding) -> dict[str, str]:
    """The error in terms that need no statistics."""
    return {
        f"held-out {one.name}": one.value + f" (95% interval {one.interval})" * bool(one.interval)
        for one in figures(assessment, by_row=found.bands is None)
    }


def column_notes(fitted: Fitted) -> list[str]:
    """Every column that was ignored, and the missing cells of the others."""
    encoder = fitted.encoder
    notes = [f"Ignored {name!r}: {reason}." for name, reason in encoder.ignored.items()]
    if counts := [f"{count:,} in {name!r}" for name, count in encoder.missing.items()]:
        others = len(counts) - _MOST_NOTES
        listed = ", ".join(counts[:_MOST_NOTES]) + f" and {others:,} more columns" * (others > 0)
        notes.append(f"Missing cells were filled and flagged: {listed}.")
    return notes


def record(
    model: str, target: str, names: Sequence[str], fitted: Fitted, assessment: "Assessment"
) -> dict[str, Any]:
    choice, forward, kinds = fitted.choice, fitted.choice.forward, fitted.encoder.kinds
    facts = {
        "model": model,
        "target": target,
        "task": "number" if fitted.classes is None else "class",
        "classes": fitted.classes,
        "loss": fitted.loss.name,
        "rows": fitted.rows,
        "columns": {name: kinds.get(name, "ignored") for name in names if name != target},
        "missing": fitted.encoder.missing,
        "knob": choice.knob,
        "dof": choice.dof,
        "risk": choice.risk,
        "risk_method": choice.method,
        "test_risk": assessment.risk,
        "test_se": assessment.se,
        "test_method": assessment.method,
        "forward_risk": assessment.risk if assessment.forward else forward and forward.risk,
        "forward_column": forward and fitted.encoder.layout.names[forward.clock],
        "forward_horizon": forward and forward.horizon,
        "baseline_risk": assessment.baseline_risk,
        "metrics": assessment.metrics,
        "intervals": {name: list(ends) for name, ends in assessment.intervals().items()},
    }
    if assessment.ranking:
        facts |= {"positive": assessment.event, "thresholds": assessment.thresholds()}
    return _plain(facts | ({"quantiles": list(fitted.loss.levels)} if fitted.loss.levels else {}))


def _plain(value: Any) -> Any:
    """The value as JSON can hold it: without NumPy's types, NaN or infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def kept_rows(fitted: Fitted, model: str) -> list[str]:
    if not (fitted.model.keeps_rows or model in KEEPING_ROWS):
        return []
    remedy = "add --no-keep-rows" if model == "auto" else "use --model auto --no-keep-rows"
    return [
        "The model file holds training rows, and their outcomes can often be recovered too. "
        f"For a file that you can share without them, {remedy}."
    ]
