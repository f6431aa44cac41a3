"""Predicted quantiles beside what happened."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tikhon.losses.quantile import covered
from tikhon.plain import FloatArray
from tikhon.plots.held_out import binned
from tikhon.plots.style import Panel


def coverage(
    y: FloatArray, predicted: FloatArray, weights: FloatArray, levels: tuple[float, ...], title: str
) -> Panel:
    """Each level's coverage, among rows with low predictions and among those with high ones."""
    predicted = predicted.reshape(len(y), -1)
    middle, below = predicted.mean(axis=1), covered(y, predicted)

    def draw(ax: Axes) -> None:
        for level, column in zip(levels, below.T, strict=True):
            place, share, _ = binned(middle, column * 1.0, weights)
            [line] = ax.plot(place, share, "o-", markersize=3)
            ax.axhline(level, color=line.get_color(), lw=1, linestyle="--")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="prediction" + ", mean over the levels" * (len(levels) > 1))
        ax.set(ylabel="rows at or below the quantile", ylim=(-0.03, 1.03))

    caption = (
        "Rows are grouped by their prediction. Each quantile's dots should stay near the dashed "
        "line of its level."
    )
    return Panel(title, draw, caption)
