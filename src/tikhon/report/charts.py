"""Panels as SVG to put inside the page. No figure goes through pyplot, so none needs a screen."""

import io
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.textpath import text_to_path
from matplotlib.ticker import ScalarFormatter, StrMethodFormatter

from tikhon.plots import style
from tikhon.plots.style import Panel

_INCHES = (4.2, 3.0)
# In points: a line of text, a tick with its gap, and the room beyond the axes' top and right.
_LINE, _TICK, _TOP, _RIGHT = 13, 7, 12, 20
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


class Chart(NamedTuple):
    title: str
    svg: Markup
    caption: str
    bars: dict[str, float] | None = None


def charts(section: str, panels: Iterable[Panel]) -> list[Chart]:
    """One drawing each, so that the page can set them side by side or one under another."""
    return [_chart(panel, f"{section}{number}") for number, panel in enumerate(panels)]


def _chart(panel: Panel, key: str) -> Chart:
    """A chart that fails, as one of dates past the year 9999 does, must not cost the others."""
    caption = f"{panel.caption} {panel.note.strip()}".strip()
    if panel.bars:
        return Chart(panel.title, Markup(), caption, panel.bars)
    try:
        return Chart(panel.title, _svg(panel, key), caption)
    except Exception as error:
        return Chart(panel.title, Markup(), f"This chart could not be drawn: {error}")


def _svg(panel: Panel, key: str) -> Markup:
    # Text stays text, which is smaller and lets the browser find a font for any script.
    settings = {"svg.fonttype": "none", "svg.hashsalt": key, "svg.image_inline": True}
    # A title with a fixed place spares Matplotlib a measurement of all the ticks.
    settings |= {"axes.titley": 1.0}
    out = io.StringIO()
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(_INCHES)
        panel.draw(ax := style.styled(figure.add_subplot()))
        _group_thousands(ax)
        if len(figure.axes) == 1 and not ax.xaxis.majorTicks[0].label1.get_rotation():
            _set_margins(figure, ax)
        else:
            # A figure that has its own layout engine is drawn twice in saving.
            TightLayoutEngine(pad=0.5).execute(figure)
        figure.savefig(out, format="svg", dpi=144, metadata=_NO_METADATA)
    # Matplotlib has escaped all text. Its group names would repeat within one page.
    svg = re.sub(r'<g id="[^"]*"', "<g", out.getvalue())
    svg = re.sub(r"^.*?<svg [^>]*(viewBox=\"[^\"]*\")[^>]*>", r"<svg \1>", svg, count=1, flags=re.S)
    svg = re.sub(r"(?<=[\"; ])font-family: 'DejaVu Sans'[^;\"<>]*;?", "", svg)
    return Markup(re.sub(r"\s*\n\s*", " ", svg))


def _group_thousands(ax: Axes) -> None:
    """Prices are then written out, and not as 0.2 under a corner's 1e6. Years stay as they are."""
    for axis in ax.xaxis, ax.yaxis:
        low, high = sorted(axis.get_view_interval())
        large = 1e4 <= max(-low, high) < 1e8 and high - low > 100
        if large and isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _set_margins(figure: Figure, ax: Axes) -> None:
    """Only the left margin needs measuring. To measure all takes a third of a chart's time."""
    labels = ax.yaxis.get_major_formatter().format_ticks(list(ax.yaxis.get_majorticklocs()))
    font = ax.yaxis.majorTicks[0].label1.get_fontproperties()
    lines = sorted("\n".join(labels).split("\n"), key=len)[-2:]
    widest = max(text_to_path.get_text_width_height_descent(text, font, False)[0] for text in lines)
    to_title, below = _TICK + widest + 4, _TICK + _LINE
    left = to_title + _LINE * len(ax.get_ylabel().splitlines()) + 2
    bottom = below + _LINE * max(len(ax.get_xlabel().splitlines()), 1) + 2
    width, height = 72 * figure.get_size_inches()
    figure.subplots_adjust(left / width, bottom / height, 1 - _RIGHT / width, 1 - _TOP / height)
    inner_width, inner_height = width - left - _RIGHT, height - bottom - _TOP
    ax.yaxis.set_label_coords(-to_title / inner_width, 0.5)
    # Beside long names of levels, a label that was centred on the axes would run off the edge.
    centre = 0.5 if ax.get_ylabel() else (width / 2 - left) / inner_width
    ax.xaxis.set_label_coords(centre, -below / inner_height)
