"""Panels as SVG to put inside the page. No figure goes through pyplot, so none needs a screen."""

import io
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from tikhon.plots import style
from tikhon.plots.style import Panel

_INCHES = (4.2, 3.0)
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


class Chart(NamedTuple):
    title: str
    svg: Markup
    caption: str


def charts(section: str, panels: Iterable[Panel]) -> list[Chart]:
    """One drawing each, so that the page can set them side by side or one under another."""
    return [_chart(panel, f"{section}{number}") for number, panel in enumerate(panels)]


def _chart(panel: Panel, key: str) -> Chart:
    """A chart that fails, as one of dates past the year 9999 does, must not cost the others."""
    try:
        return Chart(panel.title, _svg(panel, key), panel.caption)
    except Exception as error:
        return Chart(panel.title, Markup(), f"This chart could not be drawn: {error}")


def _svg(panel: Panel, key: str) -> Markup:
    # Text stays text, which is smaller and lets the browser find a font for any script.
    settings = {"svg.fonttype": "none", "svg.hashsalt": key, "svg.image_inline": True}
    out = io.StringIO()
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(_INCHES)
        panel.draw(style.styled(figure.add_subplot()))
        # A figure that has its own layout engine is drawn twice in saving.
        TightLayoutEngine(pad=0.5).execute(figure)
        figure.savefig(out, format="svg", dpi=144, metadata=_NO_METADATA)
    # Matplotlib has escaped all text. Its group names would repeat within one page.
    svg = re.sub(r'<g id="[^"]*"', "<g", out.getvalue())
    svg = re.sub(r"^.*?<svg [^>]*(viewBox=\"[^\"]*\")[^>]*>", r"<svg \1>", svg, count=1, flags=re.S)
    svg = re.sub(r"(?<=[\"; ])font-family: 'DejaVu Sans'[^;\"<>]*;?", "", svg)
    return Markup(re.sub(r"\s*\n\s*", " ", svg))
