"""Held-out survival beside what was predicted."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tikhon.data import survival
from tikhon.plain import Columns, FloatArray
from tikhon.plots import style
from tikhon.plots.style import Panel
from tikhon.summary import show

_THIRDS = {"lowest": style.BLUE, "middle": style.GREY, "highest": style.RED}
_POINTS = 200


def calibration(groups: Columns, horizon: float) -> Panel:
    def draw(ax: Axes) -> None:
        ax.plot([0, 1], [0, 1], "--", color=style.GREY, lw=1)
        ax.plot(groups["predicted"], groups["observed"], "o-", color=style.BLUE, markersize=4)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        low = max(np.min([groups["predicted"], groups["observed"]]) - 0.05, 0)
        ax.set(xlim=(low, 1), ylim=(low, 1), ylabel="share that had none")
        ax.set(xlabel=f"predicted chance of no event by {show(horizon)}")

    caption = (
        "Rows are grouped by their predicted chance. On the dashed line, the chances are right. "
        "Censored rows count for as long as they were followed."
    )
    return Panel(f"Calibration at time {show(horizon)}", draw, caption)


def by_risk(
    follow_up: survival.FollowUp, links: FloatArray, weights: FloatArray, target: str
) -> Panel:
    def draw(ax: Axes) -> None:
        thirds = np.searchsorted(np.quantile(links, [1 / 3, 2 / 3]), links)
        sets = survival.risk_sets(follow_up, within=0 * thirds)
        for third, (name, colour) in enumerate(_THIRDS.items()):
            if (own := thirds == third).any():
                times = np.linspace(0, follow_up["duration"][own].max(), _POINTS)
                shares = sets.kaplan_meier(weights * own, times)
                ax.step(times, shares, where="post", color=colour, label=f"{name} risk")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        name = "time" if target == "y" else style.literal(target, 28)
        ax.set(xlabel=name, ylabel="share with no event yet", ylim=(0, 1.02))
        style.add_legend(ax)

    caption = (
        "Held-out rows in thirds by their predicted hazard, and what became of them (Kaplan and "
        "Meier's curves). The further apart, the better the model tells them apart."
    )
    return Panel("Survival by predicted risk", draw, caption)
