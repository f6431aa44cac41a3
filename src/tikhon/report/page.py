"""The report: one HTML page with no scripts, which loads nothing from anywhere else."""

from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from tikhon.data.table import label
from tikhon.data.targets import row_weights
from tikhon.fitting import Dataset
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import some_rows
from tikhon.inference.permutation import IMPORTANCE_TABLE
from tikhon.plots.overview import choice_panels, effect_panels, own_effects, shown_rows
from tikhon.plots.style import MAX_POINTS
from tikhon.plots.timeline import along_time
from tikhon.report import tables
from tikhon.report.charts import charts
from tikhon.report.verdict import uses, verdict
from tikhon.studies.assessed import Assessment
from tikhon.summary import show

_MAX_NOTES = 20


def render(
    fitted: Fitted,
    assessment: Assessment,
    dataset: Dataset,
    target: str,
    source: Any = "",
    notes: Iterable[str] = (),
) -> str:
    """The page, to be saved as UTF-8.

    ``dataset`` holds the training rows, or a sample of them. ``target`` and ``source`` name the
    predicted column and the data, and ``notes`` tell what was done to the data in reading it.
    """
    dataset = dataset.as_shares()
    data = _sampled(dataset)
    shown = shown_rows(fitted, data.table, data.y, data.offset)
    listings = tables.of_model(fitted)
    listings.pop(IMPORTANCE_TABLE, None)
    timeline = along_time(fitted, dataset.table, dataset.y, dataset.offset, target)
    kinds = list(fitted.encoder.kinds.values())
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files("tikhon.report").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        target=target,
        source=str(source or ""),
        rows=show(fitted.rows),
        used=len(kinds) - kinds.count("ignored"),
        model=fitted.summary().title,
        verdict=verdict(assessment, target),
        method=assessment.method,
        uses=uses(fitted, assessment),
        timeline=charts("time", [timeline] if timeline else []),
        warnings=_few(list(dict.fromkeys([*fitted.notes, *assessment.notes]))),
        notes=_few(list(notes)),
        leaderboard=listings.pop("Leaderboard", None),
        facts=_facts(fitted),
        curves=charts("curve", choice_panels(fitted)),
        effects=charts("effect", effect_panels(fitted, data.table, shown, target)),
        banded=fitted.model.variance(shown.x[:1]) is not None,
        sums_terms=bool(own_effects(fitted)),
        event=None if fitted.classes is None else f"{target} = {label(fitted.classes[1])}",
        listings=listings.values(),
        held_out=charts("held", assessment.panels(target)),
        columns=tables.of_columns(fitted, assessment.selected),
    )


def _sampled(data: Dataset) -> Dataset:
    """Enough of the rows that were fitted to draw from."""
    rows = np.flatnonzero(row_weights(data.weights, len(data.table)))
    rows = rows[some_rows(len(rows), min(MAX_POINTS, max(2**22 // data.table.values.shape[1], 20)))]
    y, offset = (None if v is None else np.asarray(v)[rows] for v in (data.y, data.offset))
    return replace(data, table=data.table.take(rows), y=y, offset=offset)


def _facts(fitted: Fitted) -> dict[str, str]:
    choice = fitted.choice
    facts = {
        "candidates tried": len(choice.curve),
        "compared by": choice.method,
        **{f"chosen {name}": value for name, value in choice.knob.items()},
        **fitted.loss.attributes(),
        "degrees of freedom": choice.dof,
    }
    return {name: text for name, fact in facts.items() if (text := show(fact))}


def _few(notes: list[str]) -> list[str]:
    if len(notes) <= _MAX_NOTES:
        return notes
    return [*notes[:_MAX_NOTES], f"And {len(notes) - _MAX_NOTES:,} more."]
