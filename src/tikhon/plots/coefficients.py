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
    if len(names) != path.shape[-1]:
        # The path of a series has more terms than the chosen model can name.
        names, scales = (), None
    output = "target 0" if fitted.classes is None else f"class {fitted.classes[0]}"
    first = "" if path.ndim == 2 else f", {output}"
    values = np.nan_to_num((path if path.ndim == 2 else path[:, 0])[rows])
    values = values if scales is None else values * scales
    chosen = np.abs(values[np.argmax(rows == index)])
    order = np.lexsort((-np.abs(values).max(axis=0), -chosen))[:_MAX_PATHS]

    def draw(ax: Axes) -> None:
        x, named = knobs[along][rows].astype(np.float64), order[:_NAMED_PATHS].tolist()
        rest = [np.column_stack([x, values[:, j]]) for j in order[_NAMED_PATHS:]]
        ax.add_collection(LineCollection(rest, color=style.GREY, linewidth=0.6, alpha=0.4))
        lines = [ax.plot(x, values[:, j], lw=1.3)[0] for j in named]
        # A basis function's formula says nothing once it is shortened.
        if scales is not None or (names and all(len(names[j]) <= 20 for j in named)):
            style.add_legend(ax, handles=lines, labels=[style.literal(names[j], 20) for j in named])
        ax.axvline(knobs[along][index], color=style.RED, lw=0.8, linestyle=":")
        knob_axis(ax, knobs, along)
        ax.set_ylabel("coefficient" if scales is None else "effect over its usual range")
        # Unpenalized coefficients can dwarf the chosen ones.
        if (limit := 4 * chosen.max()) > 0.01 * np.median(np.abs(values).max(axis=1)):
            ax.set_ylim(*np.clip(ax.get_ylim(), -limit, limit))

    caption = "Each line follows one term's weight. The dotted line marks the choice."
    if len(order) < values.shape[1]:
        caption += f" These are the largest {len(order)} of {values.shape[1]:,}."
    return Panel(f"Coefficient paths{first}", draw, caption)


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
    if len(order) < (count := np.count_nonzero(measures > least)):
        caption += f" These are the first {len(order)} of {count:,}."
    return Panel("Columns that matter", draw, caption, shares)
