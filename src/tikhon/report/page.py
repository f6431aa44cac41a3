"""The report: one HTML page with no scripts, which loads nothing from anywhere else."""

import re
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from tikhon.data.targets import row_weights
from tikhon.fitting import Dataset
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import some_rows
from tikhon.inference.permutation import IMPORTANCE_TABLE
from tikhon.inference.summarizing import chosen_by
from tikhon.plots.effects import shows_means
from tikhon.plots.held_out import of_rates
from tikhon.plots.overview import choice_panels, effect_panels, own_effects, shown_rows
from tikhon.plots.style import MAX_POINTS, Panel
from tikhon.plots.timeline import along_time
from tikhon.report import tables, trust
from tikhon.report.charts import charts
from tikhon.report.drivers import coefficient_listing, scaled_by_effects
from tikhon.report.finding import finding
from tikhon.report.wording import Finding
from tikhon.studies.assessed import Assessment
from tikhon.summary import show

_MAX_NOTES = 20
_COMMAND = re.compile(r"(tikhon predict(?: --\w+)?|--costs \S{1,20}=\S+)")


def render(
    fitted: Fitted,
    assessment: Assessment,
    dataset: Dataset,
    target: str,
    source: Any = "",
    notes: Iterable[str] = (),
    warnings: Iterable[str] = (),
    found: Finding | None = None,
    plotted: Iterable[str] = (),
) -> str:
    """The page, to be saved as UTF-8.

    ``dataset`` holds the training rows, or a sample of them. ``target`` and ``source`` name the
    predicted column and the data, and ``notes`` tell what was done to the data in reading it.
    ``warnings`` are shown beside the finding, which is worked out here unless it is given.
    The ``plotted`` columns' effects are drawn beside the strongest, if the model has them.
    """
    found = found or finding(fitted, assessment, {"target": target}, dataset.offset)
    doubts = dict.fromkeys([*fitted.notes, *assessment.notes])
    dataset = dataset.as_shares()
    data = _sampled(dataset)
    shown = shown_rows(fitted, data.table, data.y, data.offset)._replace(weights=data.weights)
    summary, coefficients = fitted.summary(of_event=True), coefficient_listing(fitted, target)
    listings = tables.of_model(fitted, summary)
    listings.pop(IMPORTANCE_TABLE, None)
    # Once the coefficients are told in a reader's terms, the model's own are a matter of method.
    titles = fitted.model.tables().keys() - (["Coefficients"] if coefficients else [])
    own = [listings.pop(title) for title in list(listings) if title in titles]
    timeline = along_time(fitted, dataset.table, dataset.y, dataset.offset, target)
    names = fitted.encoder.layout.names
    wanted = [names.index(name) for name in plotted if name in names]
    effects = charts("effect", effect_panels(fitted, shown, target, wanted))
    kinds = list(fitted.encoder.kinds.values())
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["commands"] = _with_commands
    template = files("tikhon.report").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        target=target,
        source=str(source or ""),
        rows=show(fitted.rows),
        used=len(kinds) - kinds.count("ignored"),
        model=summary.title,
        finding=found,
        actions=found.table and tables.of_text(found.title, found.table, found.note),
        warnings=_few(list(dict.fromkeys([*warnings, *fitted.choice.cautions]))),
        timeline=charts("time", [timeline] if timeline else []),
        effects=effects,
        strongest=next((list(chart.bars)[:3] for chart in effects if chart.bars), []),
        banded=fitted.model.variance(shown.x[:1]) is not None,
        sums_terms=bool(own_effects(fitted)) and not shows_means(fitted),
        multiplied=scaled_by_effects(fitted),
        censored=fitted.loss.censored,
        coefficients=coefficients,
        listings=own,
        method=assessment.method,
        steadiness=trust.steadiness(assessment, found.useful),
        fills_in=bool(fitted.choice.forward) and not assessment.forward,
        figures=trust.figures(assessment, by_row=found.bands is None),
        doubts=_few([note for note in doubts if note not in fitted.choice.cautions]),
        held_out=charts("held", _held_out_panels(assessment, found, target)),
        risk=trust.risk_sentence(assessment),
        leaderboard=listings.pop("Leaderboard", None),
        workings=listings.values(),
        blending=_blending(fitted),
        searched=len(fitted.choice.curve) > 1,
        facts=_facts(fitted),
        curves=charts("curve", _choice_panels(fitted)),
        notes=_few(list(notes)),
        columns=tables.of_columns(fitted, assessment.selected),
    )


def _held_out_panels(assessment: Assessment, found: Finding, target: str) -> list[Panel]:
    if found.bands is None:
        return assessment.prediction_panels(target)
    return [of_rates(found.bands, target)] if len(found.bands["share"]) > 1 else []


def _choice_panels(fitted: Fitted) -> list[Panel]:
    """One candidate makes no curve, and a leaderboard already lists its own."""
    told = len(fitted.choice.curve) < 2 or "Leaderboard" in fitted.choice.tables
    return [] if told else choice_panels(fitted)


def _blending(fitted: Fitted) -> str:
    """What the leaderboard's shares mean. They make an average only if they add up to 1."""
    shares = np.asarray(fitted.choice.tables.get("Leaderboard", {}).get("share", ()), np.float64)
    if np.count_nonzero(shares > 0) < 2:
        return ""
    if abs((total := np.nansum(shares)) - 1) < 0.01:
        return "The saved model is a weighted average of those that have a share."
    fault = "too timid" if total > 1 else "too bold"
    return (
        "The saved model adds up those that have a share, each multiplied by it. The shares add up "
        f"to {total:.2f} and not to 1, because on held-out rows the models together were {fault}."
    )


def _sampled(data: Dataset) -> Dataset:
    """Enough of the rows that were fitted to draw from."""
    weights = row_weights(data.weights, len(data.table)) * row_weights(data.counts, len(data.table))
    rows = np.flatnonzero(weights)
    rows = rows[some_rows(len(rows), min(MAX_POINTS, max(2**22 // data.table.values.shape[1], 20)))]
    y, offset = (None if v is None else np.asarray(v)[rows] for v in (data.y, data.offset))
    return replace(data, table=data.table.take(rows), y=y, offset=offset, weights=weights[rows])


def _facts(fitted: Fitted) -> dict[str, str]:
    choice = fitted.choice
    facts = {
        "candidates tried": len(choice.curve),
        "compared by": chosen_by(choice),
        **{f"chosen {name}": value for name, value in choice.knob.items()},
        **fitted.loss.attributes(),
        "degrees of freedom": choice.dof,
    }
    return {name: text for name, fact in facts.items() if (text := show(fact))}


def _with_commands(text: str) -> Markup:
    """What is to be typed stands out, and stays on one line. All of it is escaped."""
    parts = enumerate(_COMMAND.split(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if k % 2 else part for k, part in parts
    )


def _few(notes: list[str]) -> list[str]:
    if len(notes) <= _MAX_NOTES:
        return notes
    return [*notes[:_MAX_NOTES], f"And {len(notes) - _MAX_NOTES:,} more."]
