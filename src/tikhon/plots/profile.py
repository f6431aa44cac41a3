"""Drawing one column's effect: a curve over a rug of the rows, or a point for each level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from tikhon.plain import FloatArray, IntArray
from tikhon.plots import style
from tikhon.plots.style import Panel

MAX_OUTPUTS = 6
_LABEL_LENGTH = 36


@dataclass(frozen=True, eq=False)
class Profile:
    """``values`` has a row for each point of ``grid`` (numbers, dates or levels), and a column
    for each of ``outputs``. ``band`` is a 95% confidence band for the first.

    ``rug`` tells where the rows lie: some of their values, or each level's share of them.
    ``missing`` is the first output's value where the cell is missing. ``ticks`` name the whole
    numbers from 0.
    """

    name: str
    grid: np.ndarray[Any, Any]
    values: FloatArray
    band: tuple[FloatArray, FloatArray] | None
    label: str
    outputs: tuple[str, ...] = ("",)
    note: str = ""
    rug: np.ndarray[Any, Any] | None = None
    missing: float | None = None
    ticks: tuple[str, ...] = ()

    def through(self, rising: Callable[[FloatArray], FloatArray]) -> "Profile":
        band = self.band and (rising(self.band[0]), rising(self.band[1]))
        return replace(self, values=rising(self.values), band=band)

    def take(self, points: IntArray) -> "Profile":
        """Some of its levels, in this order."""
        return replace(
            self,
            grid=self.grid[points],
            values=self.values[points],
            band=self.band and (self.band[0][points], self.band[1][points]),
            rug=None if self.rug is None else self.rug[points],
        )


def on_one_scale(effects: list[Profile]) -> list[Panel]:
    """Equal scales keep a tiny effect from looking like a large one."""
    if not effects:
        return []
    values = np.concatenate([effect.values[:, :MAX_OUTPUTS].ravel() for effect in effects])
    values = np.append(values, [one.missing for one in effects if one.missing is not None])
    ends = np.concatenate([values, *(end for effect in effects for end in effect.band or ())])
    # A band that flares where rows are few may be cut off.
    room = np.ptp(values) / 2 or np.inf
    low, high = np.clip(
        [np.nanmin(ends), np.nanmax(ends)], values.min() - room, values.max() + room
    )
    margin = 0.06 * (high - low)
    limits = (low - margin, high + margin) if margin > 1e-12 * abs(high) else None
    return [
        Panel(one.name, partial(draw_profile, effect=one, limits=limits), note=one.note)
        for one in effects
    ]


def draw_profile(
    ax: Axes, effect: Profile, limits: tuple[float, float] | None = None, band_label: str = ""
) -> None:
    grid, band, rug, values = effect.grid, effect.band, effect.rug, effect.values[:, :MAX_OUTPUTS]
    label = fill(effect.label, _LABEL_LENGTH, break_long_words=False)
    if grid.dtype == object:
        heights = np.arange(len(grid))
        if band:
            ax.hlines(heights, *band, color=style.BLUE, alpha=0.4, lw=2)
        lines = ax.plot(values, heights, "o", markersize=5)
        style.name_rows(ax, grid.tolist())
        ax.grid(axis="y", color=style.FAINT)
        ax.set(xlabel=label, xlim=limits or ax.get_xlim(), axisbelow=True)
        # A legend would cover them.
        if rug is not None and len(lines) == 1:
            _write_shares(ax, rug)
    else:
        if band:
            ax.fill_between(grid, *band, color=style.BLUE, alpha=0.2, lw=0, label=band_label)
        lines = ax.plot(grid, values)
        if rug is not None:
            look: Any = {"color": style.INK, "alpha": 0.35, "markersize": 5, "mew": 0.7}
            ax.plot(rug, np.full(len(rug), 0.018), "|", transform=ax.get_xaxis_transform(), **look)
        date_axis(ax, grid)
        if effect.ticks:
            ax.set_xticks(range(len(effect.ticks)), effect.ticks)
        ax.set(xlabel=style.literal(effect.name), ylabel=label, ylim=limits or ax.get_ylim())
    if effect.missing is not None:
        across = ax.axvline if grid.dtype == object else ax.axhline
        across(effect.missing, color=style.BLUE, ls="--", lw=1, label="if missing")
    if len(lines) > 1:
        style.add_legend(ax, handles=lines, labels=effect.outputs)
    else:
        style.add_legend(ax)


def _write_shares(ax: Axes, shares: FloatArray) -> None:
    """Inside the axes, above each level's line, since the report leaves no margin on the right."""
    look: Any = {"color": style.GREY, "fontsize": 8, "ha": "right", "va": "bottom"}
    for height, share in enumerate(shares):
        text = "<1%" if share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
        text += " of rows" * (not height)
        ax.text(1, height, text, transform=ax.get_yaxis_transform(), in_layout=False, **look)


def date_axis(ax: Axes, grid: np.ndarray[Any, Any]) -> None:
    """Short labels along x, if it shows dates."""
    if grid.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
