"""The figure of a table's geometry."""

import numpy as np
from matplotlib.figure import Figure

from tikhon.plain import FloatArray, IntArray
from tikhon.plots import style


def geometry(
    edges: tuple[FloatArray, FloatArray, FloatArray],
    neighbours: IntArray,
    dimensions: FloatArray,
    explained: FloatArray,
    columns: int,
) -> Figure:
    """``edges`` are shares of the rows, then the measured and closed-form edges that hold them."""
    figure, (cubes, local, linear) = style.new_figure(3)
    shares, measured, closed = edges
    cubes.plot(shares, measured, label="this table")
    cubes.plot(shares, closed, "--", color=style.GREY, label=f"{columns:,} independent columns")
    cubes.plot([0, 1], [0, 1], ":", color=style.GREY, lw=1, label="one column")
    cubes.set(xlabel="share of the rows in a central cube", ylabel="its edge, in ranks")
    style.set_title(cubes, "How local a neighbourhood is")
    style.add_legend(cubes, loc="lower right")

    if len(neighbours):
        local.plot(neighbours, dimensions, marker="." if len(neighbours) < 20 else "")
        style.log_scale(local, "x", neighbours)
        local.set_ylim(0, 1.25 * dimensions.max())
    local.set(xlabel="neighbours of each row", ylabel=f"dimensions, of {columns:,}")
    style.set_title(local, "Intrinsic dimension, by scale")

    components = np.arange(1, len(explained) + 1)
    linear.plot(components, explained, marker="." if len(explained) <= 30 else "")
    linear.axhline(0.95, color=style.GREY, linestyle=":", lw=1)
    linear.set(xlabel="principal components", ylabel="share of the variance", ylim=(0, 1.03))
    if len(explained) > 30:
        style.log_scale(linear, "x", components)
    else:
        style.whole_ticks(linear)
    style.set_title(linear, "Linear dimension")
    return figure
