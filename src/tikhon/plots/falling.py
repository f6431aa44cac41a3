"""Quantities that fall as rows, terms or frequency rise, beside the laws that they follow."""

from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from tikhon.plain import FloatArray, IntArray
from tikhon.plots import style
from tikhon.plots.style import Panel

Measured: TypeAlias = tuple[IntArray, FloatArray, FloatArray]
"""Positions, values and standard errors."""
Line: TypeAlias = tuple[FloatArray, FloatArray]


def with_rows(measured: Measured, law: Line, rate: float, available: int, name: str) -> Panel:
    def draw(ax: Axes) -> None:
        label = "fitted: level" if np.isnan(rate) else f"fitted: rate {rate:.2g}"
        _beside_law(ax, measured, law, label)
        ax.axvline(available, color=style.GREY, linestyle=":", lw=1, label="rows available")
        risk = measured[1]
        if risk.max() > 10 * risk.min() > 0:
            style.log_scale(ax, "y", risk)
            ax.set_ylim(min(law[1].min(), risk.min()) / 1.5, 2 * risk.max())
        ax.set(xlabel="training rows", ylabel=f"held-out {name}")
        style.add_legend(ax)

    return Panel("Learning curve", draw)


def with_halves(measured: Measured, law: Line, dimension: float) -> Panel:
    def draw(ax: Axes) -> None:
        _beside_law(ax, measured, law, f"VC dimension {dimension:.1f}")
        ax.set(xlabel="rows in each half", ylabel="gap between the error rates", ylim=(0, 1.05))
        style.add_legend(ax)

    return Panel("Fitting random labels", draw)


def with_terms(terms: IntArray, error: FloatArray, rate: float, theory: float | None) -> Panel:
    def draw(ax: Axes) -> None:
        shown = np.maximum(error, 1e-17)
        label = "measured" if np.isnan(rate) else f"measured: rate {rate:.2f}"
        ax.plot(terms, shown, "o-", markersize=4, label=label)
        if theory is not None:
            law = shown[-1] * (terms / terms[-1]) ** -float(theory)
            ax.plot(terms, law, "--", color=style.RED, lw=1, label=f"theory: rate {theory:.3g}")
        style.log_scale(ax, "x", terms)
        style.log_scale(ax, "y", shown)
        ax.set(xlabel="terms", ylabel="root mean squared error")
        style.add_legend(ax)

    return Panel("Approximation error", draw)


def with_frequency(beyond: FloatArray, bandwidth: int) -> Panel:
    def draw(ax: Axes) -> None:
        shown: Any = np.maximum(beyond[: max(8 * bandwidth, 16)], 1e-12)
        ax.step(np.arange(len(shown)), shown, where="post")
        ax.axvline(bandwidth, color=style.RED, linestyle=":", lw=1, label=f"99% within {bandwidth}")
        style.log_scale(ax, "y", shown)
        style.whole_ticks(ax)
        ax.set(xlabel="cycles across the box", ylabel="share of the variance beyond")
        style.add_legend(ax)

    return Panel("The target's frequency content", draw)


def _beside_law(ax: Axes, measured: Measured, law: Line, label: str) -> None:
    x, y, se = measured
    ax.errorbar(x, y, np.nan_to_num(se), fmt="o", markersize=4, elinewidth=1, label="measured")
    ax.plot(*law, color=style.RED, lw=1.2, label=label)
    style.log_scale(ax, "x", law[0])
