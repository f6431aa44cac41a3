"""The coefficients as a reader acts on them: for the event, and for a step worth speaking of."""

import numpy as np

from tikhon.data.table import label
from tikhon.inference.coefficients import Coefficients
from tikhon.inference.event_coefficients import for_event
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import usual_range
from tikhon.losses.links import ratios
from tikhon.plain import Columns, FloatArray
from tikhon.report.tables import Listing, of_text
from tikhon.report.wording import rough

_MOST_LISTED = 12
_UNSHRUNK = "They are estimated without the penalty, so the saved model's own are mostly smaller."


def coefficient_listing(fitted: Fitted, target: str) -> Listing | None:
    """The clearest effects first. None without coefficients, or with several for each term."""
    found = for_event(fitted.coefficients_unasked(), fitted)
    if found is None or len(set(found.columns["term"])) < len(found.own):
        return None
    columns, (steps, spans) = found.columns, _steps(fitted, found.columns)
    # A reference level has no effect, nor has a term that a sparse model left out.
    sizes = np.abs(columns["estimate"]) * spans
    listed = np.flatnonzero((sizes > 0) & [name is not None for name in columns["column"]])
    if not len(listed):
        return None
    rows = listed[np.lexsort((-sizes[listed], columns["p_value"][listed]))][:_MOST_LISTED]
    values = steps * [columns[key] for key in ("estimate", "lower", "upper")]
    values = ratios(values) if found.ratio else values
    word = _ratio if found.ratio else rough
    table: Columns = {
        "change": [_change(fitted, found, row, steps[row]) for row in rows],
        found.ratio or "effect": [word(values[0, row]) for row in rows],
    }
    if found.errors:
        ends = (map(word, sorted(values[1:, row])) for row in rows)
        table["95% interval"] = [" to ".join(filter(None, pair)) for pair in ends]
    notes = [f"What each change does to {_subject(fitted, target)}, if the other columns stay."]
    if found.ratio:
        notes.append(f"A ratio of 2 doubles the {scaled_by_effects(fitted)}, and 1 is no change.")
    if len(rows) < len(listed):
        which = "clearest" if found.errors else "largest"
        notes.append(f"These are the {len(rows)} {which} of {len(listed):,} effects.")
    notes += [_UNSHRUNK if note == found.lifted else note for note in found.notes]
    return of_text("Effects in numbers", table, " ".join(notes))


def scaled_by_effects(fitted: Fitted) -> str:
    """What an effect multiplies if it is a logarithm: the odds, hazard, rate or mean."""
    return (fitted.loss.ratio_name or "").replace("ratio of means", "mean").removesuffix(" ratio")


def _subject(fitted: Fitted, target: str) -> str:
    if fitted.event is not None:
        return (
            "the margin for " * (not fitted.has_probabilities) + f"{target} = {label(fitted.event)}"
        )
    if fitted.loss.censored:
        return "the risk of the event"
    return "the quantile of " * bool(fitted.loss.levels) + target


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else rough(ratio)


def _steps(fitted: Fitted, columns: Columns) -> tuple[FloatArray, FloatArray]:
    """For each term: the largest power of ten within its column's usual range, and that range."""
    low, high = usual_range(fitted)
    ranges = dict(zip(fitted.encoder.layout.names, (high - low).tolist(), strict=True))
    spans = np.array([ranges.get(term) or 1.0 for term in columns["term"]])
    return 10 ** np.floor(np.log10(spans) + 1e-9), spans


def _change(fitted: Fitted, found: Coefficients, row: int, step: float) -> str:
    term, column, level = (found.columns[key][row] for key in ("term", "column", "level"))
    if level is not None:
        return f"{column}: {level} vs {found.references[column]}"
    layout = fitted.encoder.layout
    if term not in layout.names or (j := layout.names.index(term)) in layout.flags:
        return str(term)
    if (fitted.support.lowest[j], fitted.support.highest[j], step) == (0, 1, 1):
        return f"{term}: 1 vs 0"
    return f"{term} + {rough(step)}" + " days" * (j in layout.dates)
