"""Bias against variance: along a path, and along one column."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from tikhon.plain import FloatArray, Knobs
from tikhon.plots import style
from tikhon.plots.curve import knob_axis, line_through, main_knob
from tikhon.summary import show

_COLOURS = style.RED, style.BLUE, style.INK
_MAX_BARS = 14


def along_path(
    knobs: Knobs, parts: dict[str, FloatArray], noise: float, best: int
) -> list[style.Panel]:
    """``parts`` are the squared bias, the variance and their sum, by name."""
    along, (bias, variance, total) = main_knob(knobs), parts.values()

    def lines(ax: Axes) -> None:
        assert along is not None
        rows = line_through(knobs, along, best)
        x = knobs[along].astype(np.float64)
        for (name, values), colour in zip(parts.items(), _COLOURS, strict=True):
            marker = "." if len(rows) <= 15 else ""
            ax.plot(x[rows], values[rows], color=colour, marker=marker, label=name)
        ax.plot(x[best], total[best], "o", color=style.INK, label=f"least at {show(x[best])}")
        # Overfitted candidates can be worse by many powers of ten.
        top = min(total[rows].max(), max(1.3 * total[rows.min()], 4 * total[best]))
        if 0 < noise < top:
            ax.axhline(noise, color=style.GREY, linestyle=":", lw=1, label="noise")
        if top > 0:
            ax.set_ylim(-0.02 * top, 1.08 * top)
        knob_axis(ax, knobs, along)
        ax.set_ylabel("mean squared error")
        style.add_legend(ax)

    def bars(ax: Axes) -> None:
        rows = np.sort(np.argsort(total)[:_MAX_BARS])
        heights, (first, second, _) = np.arange(len(rows)), parts
        ax.barh(heights, bias[rows], 0.5, color=style.RED, label=first)
        ax.barh(heights, variance[rows], 0.5, bias[rows], color=style.BLUE, label=second)
        style.name_rows(ax, [", ".join(map(show, knob)) for knob in knobs[rows].tolist()])
        ax.set_ylim(len(rows) - 0.4, -0.6 - 0.15 * len(rows))
        ax.set_xlabel("mean squared error")
        style.add_legend(ax, ncols=2, loc="upper right")

    def variance_alone(ax: Axes) -> None:
        assert along is not None
        rows = line_through(knobs, along, best)
        ax.plot(knobs[along][rows].astype(np.float64), variance[rows], color=style.BLUE)
        ax.set(ylabel="variance", ylim=(0, None))
        knob_axis(ax, knobs, along)

    panels = [style.Panel("Bias and variance", bars if along is None else lines)]
    if along is not None and variance.max() < 0.2 * bias.min():
        panels.append(style.Panel("Variance, on its own scale", variance_alone))
    return panels


def along_x(
    knobs: Knobs,
    error: FloatArray,
    x: FloatArray,
    target: FloatArray,
    mean: FloatArray,
    spread: FloatArray,
    known: bool,
) -> list[style.Panel]:
    """The average fit of the best candidate, and of a simpler and a more flexible one.

    ``known`` says that ``target`` is the true function, and not observations.
    """
    order = np.argsort(x)
    order = order[~np.isnan(mean[order, 0])]

    def draw(ax: Axes, row: int) -> None:
        middle, reach = mean[order, row], 2 * spread[order, row]
        if known:
            ax.plot(x[order], target[order], "--", color=style.INK, lw=1.2, label="truth")
        else:
            ax.plot(x, target, ".", color=style.GREY, markersize=3, label="observed")
        ax.plot(x[order], middle, color=style.RED, label="average fit")
        band = {"color": style.BLUE, "alpha": 0.2, "linewidth": 0, "label": "± 2 deviations"}
        ax.fill_between(x[order], middle - reach, middle + reach, **band)  # type: ignore[arg-type]
        room = max(0.4 * np.ptp(target), 3 * np.nanmedian(spread[:, max(shown.values())])) or 1
        ax.set(xlabel="x", ylim=(target.min() - room, target.max() + room))
        style.add_legend(ax, ncols=3, loc="upper center", columnspacing=1)

    shown, along = _telling(knobs, error), main_knob(knobs)
    panels = []
    for title, row in shown.items():
        setting = "" if along is None else f": {along} {show(knobs[along][row])}"
        panels.append(style.Panel(title + setting, partial(draw, row=row)))
    return panels


def _telling(knobs: Knobs, error: FloatArray) -> dict[str, int]:
    """The best candidate, and on each side of it the one nearest to three times its error."""
    best, along = int(np.argmin(error)), main_knob(knobs)
    if along is None:
        return {"Best" if len(knobs) > 1 else "Along x": best}
    line = line_through(knobs, along, best)
    middle = line[line == best]
    sides = {"Simpler": line[line < best], "Best": middle, "More flexible": line[line > best]}
    misses = np.abs(error - 3 * error[best])
    return {title: int(rows[np.argmin(misses[rows])]) for title, rows in sides.items() if len(rows)}
