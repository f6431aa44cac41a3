"""Predictions beside what happened: residuals, calibration, and the folds' errors."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tikhon.inference.importance import some_rows
from tikhon.plain import BoolArray, Columns, FloatArray, IntArray
from tikhon.plots import style
from tikhon.plots.style import Panel

_MAX_CLASSES = 12
_MAX_COLUMNS = 14


def of_numbers(y: FloatArray, predicted: FloatArray, target: str) -> list[Panel]:
    """With many targets, the first stands for all."""
    if y.ndim > 1:
        y, predicted, target = y[:, 0], predicted[:, 0], "target 0"
    fit = agreement(y, predicted, target, "Held-out predictions")
    return [fit, _residuals(y, predicted, target)]


def agreement(y: FloatArray, predicted: FloatArray, target: str, title: str) -> Panel:
    rows = some_rows(len(y), style.MAX_POINTS)

    def draw(ax: Axes) -> None:
        style.points(ax, predicted[rows], y[rows], style.BLUE)
        ax.axline((predicted[rows[0]],) * 2, slope=1, color=style.GREY, lw=1, linestyle="--")
        name = style.literal(target, 28)
        ax.set(xlabel=f"predicted {name}", ylabel=f"actual {name}")

    dots = "a row" if len(rows) == len(y) else f"one of {len(rows):,} rows picked at random"
    return Panel(title, draw, f"Each dot is {dots}. The nearer the dashed line, the better.")


def _residuals(y: FloatArray, predicted: FloatArray, target: str) -> Panel:
    errors, rows = y - predicted, some_rows(len(y), style.MAX_POINTS)

    def draw(ax: Axes) -> None:
        style.points(ax, predicted[rows], errors[rows], style.BLUE)
        ax.axhline(0, color=style.GREY, lw=1, linestyle="--")
        means = binned(predicted, errors, np.ones(len(y)))
        ax.plot(*means[:2], color=style.RED, label="average")
        ax.set(xlabel=f"predicted {style.literal(target, 28)}", ylabel="actual minus predicted")
        style.add_legend(ax, loc="upper left")

    caption = (
        "The errors should form an even band about zero. A bend means a missed pattern, "
        "and a funnel means that some predictions are less sure than others."
    )
    return Panel("Held-out residuals", draw, caption)


def binned(
    x: FloatArray, y: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The means of both in up to ten equally full bins of x, and each bin's effective rows."""
    count = int(np.clip(len(x) // 15, 2, 10))
    edges = np.quantile(x[some_rows(len(x), 20_000)], np.arange(1, count) / count)
    bins = np.searchsorted(edges, x)
    sums = np.array([np.bincount(bins, weights * part) for part in (1, x, y, weights)])
    total, x, y, squares = sums[:, sums[0] > 0]
    return x / total, y / total, total**2 / squares


def of_likeliest(y: IntArray, chances: FloatArray, weights: FloatArray) -> Panel:
    """``chances`` has a column per class."""
    right = y == chances.argmax(axis=1)
    return calibration(chances.max(axis=1), right, weights, "the likeliest class")


def calibration(stated: FloatArray, happened: BoolArray, weights: FloatArray, event: str) -> Panel:
    def draw(ax: Axes) -> None:
        said, seen, rows = binned(stated, happened * 1.0, weights)
        # Wilson's interval keeps a width where a bin holds one class only.
        centre = (seen + 2 / rows) / (1 + 4 / rows)
        reach = 2 * np.sqrt(seen * (1 - seen) / rows + 1 / rows**2) / (1 + 4 / rows)
        ax.vlines(said, centre - reach, centre + reach, color=style.BLUE, alpha=0.4)
        ax.plot(said, seen, "o-", color=style.BLUE, markersize=4)
        _unit_square(ax, min(1.1 * max(said.max(), (centre + reach).max()), 1))
        ax.set(xlabel=f"predicted chance of {event}", ylabel="how often it happened")

    caption = (
        "Rows are grouped by their predicted chance. On the dashed line, what was given a 30% "
        "chance happened 30% of the time. The bars show how far luck alone can move a dot."
    )
    return Panel("Calibration", draw, caption)


def of_flagging(curve: Columns, rate: float, event: str) -> Panel:
    """``curve`` has the share "flagged", the "precision" and the "recall" at many thresholds."""

    def draw(ax: Axes) -> None:
        for name, colour in ("recall", style.BLUE), ("precision", style.RED):
            ax.plot(curve["flagged"], curve[name], color=colour, label=name)
        ax.axhline(rate, color=style.RED, lw=1, linestyle=":")
        _unit_square(ax, 1)
        ax.set(xlabel=f"share of rows flagged as {event}")
        style.add_legend(ax, loc="center right")

    caption = (
        "Flagging more rows finds more of the cases (recall), but a smaller share of those flagged "
        "are cases (precision). The broken lines are what flagging at random gives."
    )
    return Panel("Precision and recall", draw, caption)


def of_rates(bands: Columns, target: str) -> Panel:
    """``bands`` has each one's "predicted" and "observed" rate, and the latter's "se"."""

    def draw(ax: Axes) -> None:
        said, seen, reach = bands["predicted"], bands["observed"], 2 * bands["se"]
        ax.vlines(said, np.maximum(seen - reach, 0), seen + reach, color=style.BLUE, alpha=0.4)
        ax.plot(said, seen, "o-", color=style.BLUE, markersize=4)
        ax.axline((said[0],) * 2, slope=1, color=style.GREY, lw=1, linestyle="--")
        ax.set(xlabel=f"predicted rate of {style.literal(target, 22)}", ylabel="actual rate")

    caption = (
        "Held-out rows are grouped by their predicted rate. On the dashed line, the rates are "
        "right. The bars show how far luck alone can move a dot."
    )
    return Panel("Predicted and actual rates", draw, caption)


def _unit_square(ax: Axes, top: float) -> None:
    ax.plot([0, top], [0, top], "--", color=style.GREY, lw=1, zorder=1)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")


def confusion(y: IntArray, predicted: IntArray, weights: FloatArray, classes: Any) -> Panel:
    count = len(classes)
    cells = np.bincount(y * count + predicted, weights, count**2).reshape(count, count)
    totals = cells.sum(axis=1, keepdims=True)
    shown = np.sort(np.argsort(-totals[:, 0], kind="stable")[:_MAX_CLASSES])
    shares = (cells / np.where(totals > 0, totals, 1))[np.ix_(shown, shown)]

    def draw(ax: Axes) -> None:
        steps = np.arange(len(shown))
        size = 7 if len(shown) > 6 else 9
        ax.pcolormesh(steps, steps, shares, cmap="Blues", vmin=0, vmax=1.1, edgecolors="white")
        for row, column in np.argwhere(shares >= (0.05 if len(shown) > 5 else 0)).tolist():
            share = shares[row, column]
            colour = "white" if share > 0.6 else style.INK
            ax.text(column, row, f"{share:.0%}", color=colour, size=size, ha="center", va="center")
        style.name_rows(ax, classes[shown].tolist())
        names = [style.literal(name, 12) for name in classes[shown].tolist()]
        slanted = max(map(len, names)) * len(names) > 36
        ax.set_xticks(steps, names, rotation=45 * slanted, ha="right" if slanted else "center")
        ax.spines[:].set_visible(False)
        ax.set(xlabel="predicted", ylabel="actual")

    caption = "Each row shows what was predicted for one actual class. The diagonal is right."
    note = style.some(len(shown), count, "commonest", "classes")
    return Panel("Right and wrong classes", draw, caption, note=note)


def of_folds(risks: FloatArray, baselines: FloatArray, label: str) -> Panel:
    def draw(ax: Axes) -> None:
        folds = np.arange(len(risks)) + 1
        model, guess = (part.reshape(len(part), -1).mean(axis=1) for part in (risks, baselines))
        size = 6 if len(folds) <= 30 else 2
        ax.vlines(folds, model, guess, color=style.FAINT)
        ax.plot(folds, guess, "s", color=style.GREY, markersize=size, label="baseline")
        ax.plot(folds, model, "o", color=style.BLUE, markersize=size, label="model")
        style.whole_ticks(ax)
        ax.set(xlabel="fold", ylabel=label, ylim=(0, 1.25 * max(model.max(), guess.max()) or 1))
        style.add_legend(ax, ncols=2, loc="upper right")

    caption = (
        "Each fold is a separate trial on different held-out rows. The baseline ignores all "
        "columns. A useful model lies below it every time."
    )
    return Panel("Error in each fold", draw, caption)


def of_selection(shares: dict[str, float]) -> Panel:
    """Where bars are short of room, the columns that every fit used share one."""
    used = sorted((item for item in shares.items() if item[1]), key=lambda item: -item[1])
    if len(used) > _MAX_COLUMNS and (always := sum(share == 1 for _, share in used)) > 1:
        used[:always] = [(f"{always:,} columns", 1)]
    never, hidden = sum(not share for share in shares.values()), len(used) - _MAX_COLUMNS
    note = f" Some fits used {hidden:,} more." * (hidden > 0)
    note += f" No fit used {never:,} of the {len(shares):,} columns." * (never > 0)

    def draw(ax: Axes) -> None:
        style.bars(ax, *zip(*used[:_MAX_COLUMNS], strict=True))
        ax.set(xlim=(0, 1), xlabel="share of the folds' fits that used it")
        ax.xaxis.set_major_formatter(PercentFormatter(1))

    caption = "A column that only some fits used may be there by luck, or stand in for another."
    return Panel("How often columns were selected", draw, caption, note=note)
