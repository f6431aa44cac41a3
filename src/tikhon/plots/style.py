"""The look that all figures share. It never changes Matplotlib's global settings."""

from collections.abc import Callable, Sequence
from textwrap import fill
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from tikhon.data.table import label
from tikhon.summary import show

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
COLOURS = (BLUE, RED, GREEN, PURPLE, "#e69f00", "#56b4e9", "#6b4c9a", "#333333")
GREY, FAINT, INK = "#7b848c", "#e4e7ea", "#30363b"
PANEL_INCHES = (4.6, 3.3)
MAX_POINTS = 2000
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Panel(NamedTuple):
    """One chart, not yet drawn. ``caption`` tells a non-specialist how to read it.

    A chart that is only bars gives their shares by name, which a page can show without drawing.
    ``note`` says what the chart leaves out or assumes, so it is shown even where captions are not.
    """

    title: str
    draw: Callable[[Axes], None]
    caption: str = ""
    bars: dict[str, float] | None = None
    note: str = ""


class _ShownOnce(Figure):
    def _repr_mimebundle_(self, **_: Any) -> None:
        """A notebook shows a cell's value and then each open figure, which would make it twice."""
        if "inline" in matplotlib.get_backend():
            from matplotlib import pyplot

            pyplot.close(self)


def new_figure(panels: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure that notebooks and ``plt.show()`` display, and its styled axes in reading order."""
    from matplotlib import pyplot

    columns = 2 if panels == 4 else min(panels, 3)
    rows = -(-panels // columns)
    size = columns * PANEL_INCHES[0], rows * PANEL_INCHES[1]
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=_ShownOnce)
    return figure, [styled(figure.add_subplot(rows, columns, k + 1)) for k in range(panels)]


def figure_of(panels: Sequence[Panel]) -> Figure:
    figure, axes = new_figure(len(panels))
    for ax, panel in zip(axes, panels, strict=True):
        panel.draw(ax)
        set_title(ax, panel.title)
        if note := panel.note.strip():
            look: Any = {"color": GREY, "fontsize": 8, "ha": "center", "va": "top"}
            below: Any = {"xycoords": ax.xaxis.label, "textcoords": "offset points"}
            ax.annotate(fill(note, 48), (0.5, 0), (0, -3), **below, **look)
    return figure


def styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9, length=3)
    ax.set_prop_cycle(color=COLOURS)
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set(color=INK, fontsize=9.5)
    return ax


def literal(name: object, longest: int = 40) -> str:
    """A user's text as a label: shortened, and with no ``$`` to be taken for mathematics."""
    text = show(label(name))
    if len(text) > longest:
        # Names that share a beginning mostly differ at the end.
        tail = longest // 3
        text = f"{text[: longest - tail - 1]}…{text[-tail:]}"
    return text.replace("$", r"\$")


def some(shown: int, count: int, which: str, things: str) -> str:
    """The note of a chart that has no room for all."""
    return f" The {shown} {which} of {count:,} {things}." if shown < count else ""


def outcome(target: str, value: object) -> str:
    return f"{literal(target, 14)} = {literal(value, 14)}"


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(literal(title, 46), loc="left", fontsize=10.5, fontweight="bold", color=INK)


def add_legend(ax: Axes, **options: Any) -> None:
    """A quiet legend of whatever has a label, or of ``handles`` and ``labels``."""
    if "handles" in options or ax.get_legend_handles_labels()[0]:
        quiet = {"fontsize": 8, "framealpha": 0.8, "edgecolor": "none", "labelcolor": INK}
        ax.legend(**quiet | options)


def log_scale(ax: Axes, which: str, values: Any) -> None:
    """Make the "x" or "y" axis logarithmic, with room for a zero among ``values``."""
    values = np.asarray(values, dtype=np.float64)
    axis, least = getattr(ax, f"{which}axis"), values[values > 0].min()
    if values.min() > 0:
        ax.set(**{f"{which}scale": "log"})
        steps = (1,) if values.max() > 200 * least else (1, 2, 5)
        axis.set_major_locator(LogLocator(subs=steps, numticks=7))
    else:
        decades = np.log10(values.max() / least)
        getattr(ax, f"set_{which}scale")("symlog", linthresh=least, linscale=max(decades / 6, 1))
        axis.get_major_locator().set_params(numticks=6)
    axis.set_major_formatter(FuncFormatter(_power))
    axis.set_minor_locator(NullLocator())


def _power(value: float, _: int) -> str:
    """Matplotlib's own labels are typeset as mathematics, which is slow and is not text in SVG."""
    if not value or 0.01 <= abs(value) <= 1000:
        return f"{value:g}"
    digit, exponent = f"{value:.2e}".split("e")
    power = "10" + str(int(exponent)).translate(_RAISED)
    return power if digit == "1.00" else f"{float(digit):g}·{power}"


def whole_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Label the heights 0, 1, ... from the top down, for a chart with one row per name."""
    ax.set_yticks(range(len(names)), [literal(name, 24) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=4)


def bars(ax: Axes, names: Sequence[object], values: Any) -> None:
    ax.barh(range(len(names)), values, height=min(0.6, 0.12 * len(names)), color=BLUE)
    name_rows(ax, names)


def points(ax: Axes, x: Any, y: Any, colour: str = GREY) -> None:
    """Rows as dots. Many are drawn fainter, and as pixels, which keeps vector files small."""
    size, alpha = (4, 0.6) if len(x) <= 300 else (2.6, 0.35)
    look: Any = {"markersize": size, "alpha": alpha, "markeredgewidth": 0, "zorder": 1.8}
    ax.plot(x, y, "o", color=colour, rasterized=len(x) > 300, **look)
