"""Coefficients along the path, and the columns that matter most."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import PercentFormatter

from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import NEGLIGIBLE, coefficient_scales
from tikhon.plain import FloatArray
from tikhon.plots import style
from tikhon.plots.curve import knob_axis, line_through, main_knob
from tikhon.plots.style import Panel

_NAMED_PATHS = 6
_MAX_PATHS = 50
_MAX_BARS = 12


def paths(fitted: Fitted) -> Panel | None:
    """With many targets or classes, the first stands for all."""
    path, knobs = fitted.choice.attributes.get("coef_path"), fitted.choice.curve.knob
    if path is None or not path.size or (along := main_knob(knobs)) is None:
        return None
    index = int(np.ravel(fitted.choice.index)[0])
    rows, scales = line_through(knobs, along, index), coefficient_scales(fitted)
    names = design.terms if (design := fitted.model.design_weights()) else ()
    # The path of a series goes on past the terms that the chosen model can name.
    if len(names) != path.shape[-1]:
        scales = None
    output = "target 0" if fitted.classes is None else f"class {fitted.classes[0]}"
    first = "" if path.ndim == 2 else f", {output}"
    values = np.nan_to_num((path if path.ndim == 2 else path[:, 0])[rows])
    values = values if scales is None else values * scales
    chosen = np.abs(values[np.argmax(rows == index)])
    order = np.lexsort((-np.abs(values).max(axis=0), -chosen))[:_MAX_PATHS].tolist()
    named = [j for j in order[:_NAMED_PATHS] if j < len(names)]
    stepwise = knobs[along].dtype.kind in "iu"
    limit = _limit(values, chosen, stepwise)
    if stepwise:
        # Once off the scale, a line would come back only as strokes from top to bottom.
        left = (np.abs(values) > limit) & (knobs[along][rows] > knobs[along][index])[:, None]
        values = np.where(np.cumsum(left, axis=0) > left, np.nan, values)

    def draw(ax: Axes) -> None:
        x = knobs[along][rows].astype(np.float64)
        rest = [np.column_stack([x, values[:, j]]) for j in order if j not in named]
        ax.add_collection(LineCollection(rest, color=style.GREY, linewidth=0.6, alpha=0.4))
        lines = [ax.plot(x, values[:, j], lw=1.3)[0] for j in named]
        # A basis function's formula says nothing once it is shortened.
        if named and (scales is not None or all(len(names[j]) <= 20 for j in named)):
            style.add_legend(ax, handles=lines, labels=[style.literal(names[j], 20) for j in named])
        ax.autoscale_view()
        ax.axvline(knobs[along][index], color=style.RED, lw=0.8, linestyle=":")
        knob_axis(ax, knobs, along)
        ax.set_ylabel("coefficient" if scales is None else "effect over its usual range")
        ax.set_ylim(*np.clip(ax.get_ylim(), -limit, limit))

    caption = "Each line follows one term's weight. The dotted line marks the choice."
    note = style.some(len(order), values.shape[1], "largest", "terms")
    return Panel(f"Coefficient paths{first}", draw, caption, note=note)


def _limit(values: FloatArray, chosen: FloatArray, stepwise: bool) -> float:
    """How far the vertical axis may reach, since overfitted coefficients can dwarf the chosen."""
    sizes = np.abs(values).max(axis=1)
    if stepwise and sizes.any():
        # With each added term they can grow many times over, so the whole path is no guide.
        return float(4 * (chosen.max() or sizes[sizes > 0][0]))
    # A fit that is shrunk to almost nothing gives no scale.
    return float(limit) if (limit := 4 * chosen.max()) > 0.01 * np.median(sizes) else np.inf


def importance(fitted: Fitted, measures: FloatArray) -> Panel | None:
    least = NEGLIGIBLE * measures.max()
    order = [j for j in np.argsort(-measures, kind="stable")[:_MAX_BARS] if measures[j] > least]
    if len(measures) < 2 or not order:
        return None

    shares = {fitted.encoder.layout.names[j]: float(measures[j] / measures.max()) for j in order}

    def draw(ax: Axes) -> None:
        style.bars(ax, list(shares), list(shares.values()))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set_xlabel("influence, relative to the strongest")

    caption = (
        "The longer the bar, the more predictions depend on that column. The strongest is 100%."
    )
    note = style.some(len(order), int(np.sum(measures > least)), "strongest", "columns")
    return Panel("Columns that matter", draw, caption, shares, note)
