"""What to draw for a fitted model. It asks what the model has, and never what type it is."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tikhon.data import targets
from tikhon.data.table import Table
from tikhon.errors import InputError
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import NEGLIGIBLE, influence, some_rows
from tikhon.plain import Columns, FloatArray, dense
from tikhon.plots import centiles, coefficients, effects, held_out, style
from tikhon.plots.curve import draw_curve
from tikhon.plots.effects import Shown
from tikhon.plots.style import Panel
from tikhon.plots.timeline import along_time

_MAX_EFFECTS = 5
# Wider than this, a model is a sum of many small parts, and a profile needs a dense grid of them.
_MAX_PROFILED_WIDTH = 2000


def overview(
    fitted: Fitted, table: Table | None = None, y: Any = None, wanted: Sequence[int] = ()
) -> Figure:
    """The risk curve and the fit, with the rows of ``table`` and ``y`` if they are given."""
    if table is None and y is not None:
        raise InputError("To show y, plot needs its rows too: plot(X, y).")
    target = targets.name_of(y)
    shown = None if table is None else shown_rows(fitted, table, y)
    panels = choice_panels(fitted) + effect_panels(fitted, shown, target, wanted)
    if table is not None and (timeline := along_time(fitted, table, y, None, target)):
        panels.append(timeline)
    if shown and shown.y is not None and fitted.classes is None and len(fitted.encoder.used) > 1:
        predicted = fitted.predictions(fitted.encoded_link(shown.x))
        if levels := fitted.loss.levels:
            weights = np.ones(len(predicted))
            panels.append(centiles.coverage(shown.y, predicted, weights, levels, "The given rows"))
            return style.figure_of(panels)
        first = (values.reshape(len(values), -1)[:, 0] for values in (shown.y, predicted))
        target = target if predicted.size == len(predicted) else "target 0"
        panels.append(held_out.agreement(next(first), next(first), target, "The given rows"))
    return style.figure_of(panels)


def shown_rows(fitted: Fitted, table: Table, y: Any, offset: Any = None) -> Shown:
    """As many rows as a chart can use. A count is shown per unit of exposure, as the fit is."""
    rows = some_rows(len(table), min(style.MAX_POINTS, max(2**22 // fitted.encoder.width, 20)))
    x = fitted.encoder.encode(table.take(rows))
    x = dense(x)
    if y is None or fitted.loss.censored or (fitted.needs_offset and offset is None):
        return Shown(x, None)
    if fitted.classes is None:
        values = targets.numbers("y", y, len(table), many=True)[rows]
        if values.max() > fitted.loss.ceiling:
            # Successes are not on the scale of the fit, and their trials are not known here.
            return Shown(x, None)
        if offset is not None:
            shift = targets.offsets(np.asarray(offset)[rows], fitted.loss, values.shape)
            values = fitted.loss.link.without_offset(values, shift)
        return Shown(x, values)
    if len(y := np.asarray(y)) != len(table):
        raise InputError(f"y needs one value for each of the {len(table)} rows of X, not {len(y)}.")
    chances = fitted.has_probabilities and len(fitted.classes) == 2 and offset is None
    return Shown(x, (y[rows] == fitted.event) * 1.0 if chances else None)


def choice_panels(fitted: Fitted) -> list[Panel]:
    """The evidence for the chosen complexity."""
    choice, curve = fitted.choice, fitted.choice.curve
    same_scale = choice.method != "REML"
    label = fitted.loss.risk_name if same_scale else "REML score"
    draw = partial(draw_curve, curve=curve, index=choice.index, label=label, train=same_scale)
    caption = f"Each candidate's score by {choice.method}; lower is better, and red is the choice."
    if np.isfinite(curve.se).any():
        caption += " The band or bar reaches one standard error either way."
    panels = [Panel("Risk of the candidates", draw, caption), coefficients.paths(fitted)]
    return [panel for panel in panels if panel]


def effect_panels(
    fitted: Fitted,
    shown: Shown | None,
    target: str,
    wanted: Sequence[int] = (),
) -> list[Panel]:
    """What the model has learned: all of it for a column or two, or else its strongest parts.

    The effects of the ``wanted`` encoded columns are drawn however weak they are.
    """
    count, layout = len(fitted.encoder.used), fitted.encoder.layout
    if count == 1:
        return [effects.fit(fitted, shown, target)]
    measures = influence(fitted)
    strongest = _strongest(measures, count)
    panels = [] if measures is None else [coefficients.importance(fitted, measures)]
    if terms := own_effects(fitted):
        # A time of day is spread over terms for its hour, sine and cosine, which mean little apart.
        clocks, owners = fitted.encoder.clocks, fitted.encoder.owners
        waved = {layout.names[j] for j in range(count) if owners[j] in clocks}
        terms = {name: term for name, term in terms.items() if name not in waved}
        wanted = [*(j for j in strongest if owners[j] in clocks), *wanted]
        # A column may matter only by being missing, which is a term of its own.
        ranked = [layout.names[k] for j in strongest for k in np.flatnonzero(owners == j)]
        own = [layout.names[j] for j in wanted if layout.names[j] in terms]
        panels += effects.terms(fitted, terms, ranked, _MAX_EFFECTS, shown, target, own)
        # A column that acts only within a surface has no term of its own.
        wanted = [j for j in wanted if layout.names[j] not in terms]
    elif fitted.encoder.width <= _MAX_PROFILED_WIDTH:
        if count == 2 and not (layout.categories or layout.dates):
            panels = [effects.surface(fitted, shown, target)]
        wanted = [*strongest, *wanted]
    columns = list(dict.fromkeys(fitted.encoder.owners[list(wanted)].tolist()))
    panels += effects.profiles(fitted, columns, shown, target)
    return [panel for panel in panels if panel]


def own_effects(fitted: Fitted) -> dict[str, Columns]:
    """The terms of a model that sums them. With several outputs, profiles are easier to read."""
    return fitted.effects() if fitted.loss.outputs == 1 else {}


def _strongest(measures: FloatArray | None, count: int) -> list[int]:
    if measures is None:
        return list(range(min(count, _MAX_EFFECTS)))
    order = np.argsort(-measures, kind="stable")[:_MAX_EFFECTS].tolist()
    return [j for j in order if measures[j] > NEGLIGIBLE * measures.max()]
