"""What a model's summary says, within about a screen."""

from collections import Counter
from typing import Any

import numpy as np

from tikhon.contracts import Choice
from tikhon.inference.coefficient_tables import INTERCEPT, modelled_class
from tikhon.inference.coefficients import Coefficients
from tikhon.inference.predictor import Predictor
from tikhon.plain import Columns

# The tables share the first count of rows, of which coefficients get the second at least.
_MOST_ROWS, _LEAST_ROWS = 40, 20
_MOST_NAMED = 6
_OUTPUTS = {"class", "quantile", "target"}


def chosen_by(choice: Choice) -> str:
    if (
        len(choice.curve) == 1
        and list(choice.knob) == ["alpha"]
        and not np.any(choice.knob["alpha"])
    ):
        return "nothing was chosen: there is no penalty"
    return choice.method


def summary_parts(
    fitted: Predictor, choice: Choice, found: Coefficients | None, dispersion: Any
) -> tuple[dict[str, Any], dict[str, Columns], list[str]]:
    """Its facts, tables and further notes."""
    loss = fitted.loss
    name, scaled = ("RMSE", np.sqrt) if loss.quadratic else (loss.risk_name, np.asarray)
    method = chosen_by(choice)
    how = "at the choice (optimistic)" if method == choice.method else f"by {choice.method}"
    facts = {
        "modelled class": modelled_class(fitted),
        **choice.knob,
        **loss.attributes(),
        "degrees of freedom": choice.dof,
        "chosen by": method,
        "dispersion": None if loss.classes or loss.censored else dispersion,
        f"{name} {how}": scaled(choice.risk)[()],
    }
    tables, notes = choice.tables | fitted.model.tables(), list[str]()
    if found:
        facts |= {key: found.facts[key] for key in ("errors", "reference levels")}
        tables, notes = _with_coefficients(tables, found)
    if choice.forward:
        facts[f"{name} on later rows"] = scaled(choice.forward.risk)[()]
    if counts := [f"{count:,} in {name!r}" for name, count in fitted.encoder.missing.items()]:
        more = len(counts) - _MOST_NAMED
        listed = ", ".join(counts[:_MOST_NAMED]) + f" and {more:,} more columns" * (more > 0)
        notes.append(f"Missing values: {listed}.")
    return {key: fact for key, fact in facts.items() if fact is not None}, tables, notes


def _with_coefficients(
    tables: dict[str, Columns], found: Coefficients
) -> tuple[dict[str, Columns], list[str]]:
    """The tests join a table of terms if there is one."""
    tests = {key.replace("_", " "): values for key, values in found.tests.items()}
    if tests and "Terms" in tables:
        values = dict(zip(tests["term"], tests["p value"], strict=True))
        column = np.array([values.get(term, np.nan) for term in tables["Terms"]["term"]])
        slopes = dict(zip(found.columns["term"], found.columns["p_value"], strict=True))
        if len(slopes) == len(found.own):
            lines = np.array([slopes.get(term, np.nan) for term in tables["Terms"]["term"]])
            column = np.where(np.isnan(column), lines, column)
        tables, tests = tables | {"Terms": tables["Terms"] | {"p value": column}}, {}
    others = len((tables.get("Terms") or tests).get("term", ()))
    rows, left_out = _shown(found, max(_MOST_ROWS - others, _LEAST_ROWS))
    notes = list(found.notes)
    title = "Coefficients"
    if title in tables and _OUTPUTS & found.columns.keys():
        # A table with the links side by side is the shorter. The model's own has centred weights,
        # whose exponentials are no odds ratios.
        if found.errors and len(found.own) == len(rows) <= _MOST_ROWS:
            title = title if found.ratio else "Intervals"
        else:
            tables, title = tables | ({title: _by_class(found)} if found.ratio else {}), ""
            notes += ["coefficients() gives the intervals."] * bool(found.errors)
        left_out = []
    if left_out:
        notes.append(f"coefficients() lists the levels of {', '.join(map(repr, left_out))}.")
    if title in tables or (title and set(found.columns["term"]) - {INTERCEPT}):
        columns = _columns(found).items()
        shown = {
            k: v[rows] if isinstance(v, np.ndarray) else tuple(v[j] for j in rows)
            for k, v in columns
        }
        tables = tables | {title: shown}
    elif found.errors:
        notes = [note for note in notes if note != found.lifted]
    return tables | ({"Tests of whole terms": tests} if tests else {}), notes


def _by_class(found: Coefficients) -> Columns:
    """Each class's coefficients and ratios. As in a model's tables, a heading ends in its code."""
    classes = len(set(found.columns["class"]))
    own, ratios = (one.reshape(classes, -1) for one in (found.own, found.columns["ratio"]))
    # Among many terms, a sparse model lists those in use.
    rows = np.flatnonzero(own.any(axis=0) | (own.shape[1] <= _MOST_ROWS))
    columns: Columns = {"term": tuple(found.columns["term"][k] for k in rows)}
    for heading, values in ("coefficient", own), (found.ratio, ratios):
        columns |= {f"{heading} {code}": one[rows] for code, one in enumerate(values, 1)}
    return columns


def _columns(found: Coefficients) -> Columns:
    every = found.columns
    columns: Columns = {key: every[key] for key in every if key == "term" or key in _OUTPUTS}
    columns["coefficient"] = found.own
    if "shrunken" in every:
        columns["unshrunk"] = every["estimate"]
    if found.errors:
        columns["standard error"] = every["se"]
    if found.ratio:
        columns[found.ratio] = every["ratio"]
    if found.errors:
        columns |= {
            f"{end} 95%": every.get(f"ratio_{end}", every[end]) for end in ("lower", "upper")
        }
        columns["p value"] = every["p_value"]
    return columns


def _shown(found: Coefficients, room: int) -> tuple[list[int], list[str]]:
    """The rows to list, and the categories left out to make ``room``, from the longest down.

    Among many terms, a sparse model lists those in use.
    """
    columns, rows, left_out = found.columns, list(range(len(found.own))), list[str]()
    if len(rows) > room:
        rows = [k for k in rows if found.errors or found.own[k] or columns["column"][k] is None]
    owners = {k: columns["column"][k] for k in rows if columns["level"][k] is not None}
    could_fit = len(rows) - len(owners) <= room
    for name, levels in Counter(owners.values()).most_common():
        if len(rows) > room and (could_fit or levels > room):
            rows = [k for k in rows if owners.get(k) != name]
            left_out.append(name)
    return rows, left_out
