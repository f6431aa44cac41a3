"""How predictions change with one column or two."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from tikhon.data.table import Table, Text
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import NEGLIGIBLE, usual_range
from tikhon.plain import BoolArray, Columns, FloatArray, Matrix
from tikhon.plots import style
from tikhon.plots.style import Panel
from tikhon.summary import show

Band = tuple[FloatArray, FloatArray]

_MAX_LEVELS = 12
_MAX_OUTPUTS = 6
_CYCLE_NOTE = " A day runs in hours, a week in days from Monday, and a year in months."


class Shown(NamedTuple):
    """Some encoded rows to draw with a fit, and their targets on its scale if those are known."""

    x: Matrix
    y: FloatArray | None


@dataclass(frozen=True, eq=False)
class Profile:
    """``values`` has a row for each point of ``grid`` (numbers, dates or levels), and a column
    for each of ``outputs``. ``band`` is a 95% confidence band for the first."""

    name: str
    grid: np.ndarray[Any, Any]
    values: FloatArray
    band: Band | None
    label: str
    outputs: tuple[str, ...] = ("",)
    note: str = ""


def fit(fitted: Fitted, shown: Shown | None, target: str) -> Panel:
    """The whole model, where it has one column."""
    first, last = (end[0] for end in usual_range(fitted))
    grid = np.linspace(first, last, 400)
    effect = _profile(fitted, 0, grid, target)
    numeric = effect.grid.dtype != object
    spread = None
    if (
        numeric
        and fitted.classes is None
        and effect.values.shape[1] == 1
        and not (fitted.needs_offset or fitted.loss.levels)
    ):
        spread = fitted.interval(varying(fitted, {0: grid}))

    def draw(ax: Axes) -> None:
        if spread:
            low, high, name = spread[0].ravel(), spread[1].ravel(), "95% of new rows"
            ax.fill_between(effect.grid, low, high, color=style.BLUE, alpha=0.08, lw=0, label=name)
        if (
            numeric
            and shown
            and shown.y is not None
            and (effect.values.shape[1] == 1 or fitted.loss.levels)
        ):
            # A cell that was missing has no place on the axis.
            present = ~shown.x[:, 1:].any(axis=1) & ~_far(fitted, shown.x[:, 0])
            style.points(ax, on_axis(fitted, 0, shown.x[present, 0]), shown.y[present])
        _draw(ax, effect, band_label="95% confidence")

    caption = "The prediction for each value of the column."
    caption += " The darker band shows how sure that line is." * bool(effect.band and numeric)
    caption += " About 95% of new rows should fall in the pale band." * bool(spread)
    if numeric and shown and _far(fitted, shown.x[:, 0]).any():
        caption += " Rows far beyond the rest are not drawn."
    return Panel("The fit", draw, caption + effect.note)


def profiles(fitted: Fitted, columns: list[int], shown: Shown | None, target: str) -> list[Panel]:
    """Predictions along each column, with the others held at their mean or commonest level."""
    low, high = usual_range(fitted)
    effects = []
    for j in columns:
        # Nothing lies between true and false, so a line would be an invention.
        numeric = j not in fitted.encoder.layout.categories
        if shown and numeric and set(shown.x[:, j]) - {fitted.encoder.fills[j]} == {0, 1}:
            effect = _profile(fitted, j, np.array([0.0, 1.0]), target)
            effects.append(replace(effect, grid=np.array(["0 (false)", "1 (true)"], object)))
        else:
            effects.append(_profile(fitted, j, np.linspace(low[j], high[j], 60), target))
    return _on_one_scale(effects)


def terms(
    fitted: Fitted, tables: dict[str, Columns], ranked: list[str], most: int, target: str
) -> list[Panel]:
    """The largest terms of a model that is a sum of them. Those of ``ranked`` columns lead."""
    label = "effect on " + fitted.loss.link.scale.format(style.literal(target, 22))
    sizes = {name: np.ptp(table["effect"]) for name, table in tables.items()}
    least = NEGLIGIBLE * max(sizes.values(), default=0)
    names = sorted((name for name in tables if sizes[name] > least), key=lambda n: -sizes[n])
    surfaces = []
    for name in [name for name in names if "x2" in tables[name]][: most // 2]:
        table = tables[name]
        columns = dict(zip(_pair(name, fitted), (table["x"], table["x2"]), strict=True))
        places = map(fitted.encoder.layout.names.index, columns)
        outside = fitted.outside(varying(fitted, dict(zip(places, columns.values(), strict=True))))
        values = _masked(table["effect"], outside)
        draw = partial(_draw_surface, columns=columns, values=values, label=label)
        surfaces.append(Panel(name, draw, "The joint effect of two columns."))
    names = [name for name in names if "x2" not in tables[name]]
    names.sort(key=lambda name: ranked.index(name) if name in ranked else len(ranked))
    effects = [_term(fitted, name, tables[name], label) for name in names[: most - len(surfaces)]]
    return surfaces + _on_one_scale(effects)


def _pair(name: str, fitted: Fitted) -> tuple[str, str]:
    """The columns of the term "a x b", either of whose names may itself hold an " x "."""
    names = fitted.encoder.layout.names
    pairs = ((first, name[len(first) + 3 :]) for first in names if name.startswith(f"{first} x "))
    return next((pair for pair in pairs if pair[1] in names), ("first column", "second column"))


def _term(fitted: Fitted, name: str, table: Columns, label: str) -> Profile:
    values, layout, note = table["effect"], fitted.encoder.layout, ""
    if "level" in table and "x" in table:
        return _by_level(fitted, name, table, label)
    if "level" in table:
        rows = np.sort(np.argsort(-np.abs(values), kind="stable")[:_MAX_LEVELS])
        grid, note = np.array(table["level"], object)[rows], _some_levels(len(values), "strongest")
    elif name not in layout.names:
        rows, grid, note = np.arange(len(values)), table["x"], _CYCLE_NOTE
    elif (column := layout.names.index(name)) in layout.flags:
        rows, grid = np.array([0, -1]), np.array(["no", "yes"], object)
    else:
        # One point past each end of the usual range lets the line reach it.
        first, last = np.searchsorted(table["x"], [end[column] for end in usual_range(fitted)])
        rows = np.arange(max(first - 1, 0), min(last + 1, len(values)))
        grid = on_axis(fitted, column, table["x"][rows])
    values, reach = values[rows], 1.96 * table["se"][rows]
    return Profile(name, grid, values[:, None], (values - reach, values + reach), label, note=note)


def _by_level(fitted: Fitted, name: str, table: Columns, label: str) -> Profile:
    levels, names = list(dict.fromkeys(table["level"])), fitted.encoder.layout.names
    curves = table["effect"].reshape(len(levels), -1).T
    order, grid = np.argsort(-np.ptp(curves, axis=0))[:_MAX_OUTPUTS], table["x"][: len(curves)]
    owners = [j for j, column in enumerate(names) if name.startswith(f"{column} by ")]
    note = " How each level departs from the common curve." + _CYCLE_NOTE * (not owners)
    if len(levels) > _MAX_OUTPUTS:
        note += f" The {_MAX_OUTPUTS} strongest of {len(levels):,} levels."
    axis = on_axis(fitted, owners[0], grid) if owners else grid
    outputs = tuple(style.literal(levels[k], 16) for k in order)
    return Profile(name, axis, curves[:, order], None, label, outputs, note)


def surface(fitted: Fitted, shown: Shown | None, target: str) -> Panel:
    """The whole model, where it has two numeric columns; of many outputs, the first."""
    low, high = usual_range(fitted)
    across, up = (mesh.ravel() for mesh in np.meshgrid(*np.linspace(low[:2], high[:2], 32).T))
    values, label = _response(fitted, table := varying(fitted, {0: across, 1: up}), target)
    label = f"{label} {_outputs(fitted, values.shape[1])[0]}".strip()
    heights = _masked(values[:, 0], fitted.outside(table))
    columns = dict(zip(fitted.encoder.layout.names[:2], (across, up), strict=True))

    def draw(ax: Axes) -> None:
        _draw_surface(ax, columns, heights, label)
        if shown:
            ax.autoscale(False)
            ax.plot(*shown.x[:300, :2].T, ".", color="white", markersize=3, alpha=0.7, mew=0)

    dots = " White dots are rows." * bool(shown)
    return Panel("The fit", draw, f"The colour is the prediction, where rows are near.{dots}")


def _masked(values: FloatArray, outside: BoolArray) -> FloatArray:
    """A surface is left blank where no training row is near."""
    return values if outside.all() else np.where(outside, np.nan, values)


def _far(fitted: Fitted, cells: FloatArray) -> BoolArray:
    """Which cells of the first column would squeeze the others into a corner of the chart."""
    low, high = (end[0] for end in usual_range(fitted))
    return np.abs(cells - (low + high) / 2) > high - low


def varying(fitted: Fitted, columns: dict[int, FloatArray]) -> Table:
    """Typical rows that differ in some encoded columns, as a table that a user could give."""
    encoder, categories = fitted.encoder, fitted.encoder.layout.categories
    values = np.zeros((len(next(iter(columns.values()))), encoder.width))
    values[:, encoder.used[: encoder.distinct]] = encoder.fills[: encoder.distinct]
    commonest = {j: category.shares.argmax() for j, category in categories.items()}
    for j, column in (commonest | columns).items():
        values[:, encoder.used[j]] = column
    texts = {int(encoder.used[j]): Text(category.levels) for j, category in categories.items()}
    return Table(values, texts=texts)


def _offset(fitted: Fitted, table: Table) -> FloatArray | None:
    shape = (len(table), fitted.loss.outputs) if fitted.loss.outputs > 1 else len(table)
    return np.zeros(shape) if fitted.needs_offset else None


def _response(fitted: Fitted, table: Table, target: str) -> tuple[FloatArray, str]:
    """Predictions with a column per output, and what they are."""
    link = fitted.link(table, _offset(fitted, table))
    values = fitted.loss.mean(link).reshape(len(link), -1)
    if fitted.loss.censored:
        return values, "log relative hazard"
    if fitted.classes is None:
        without = f" {fitted.loss.link.at_no_offset}" * fitted.needs_offset
        return values, style.literal(target, 22) + without
    label = "chance of" if fitted.has_probabilities else "margin for"
    if link.ndim > 1:
        return values, f"{label} class"
    return values, f"{label} {style.outcome(target, fitted.classes[1])}"


def _outputs(fitted: Fitted, count: int) -> tuple[str, ...]:
    if count == 1:
        return ("",)
    if fitted.loss.levels:
        return tuple(f"quantile {level:g}" for level in fitted.loss.levels)
    names = [f"target {k}" for k in range(count)] if fitted.classes is None else fitted.classes
    return tuple(style.literal(name, 16) for name in names[:_MAX_OUTPUTS])


def _profile(fitted: Fitted, column: int, grid: FloatArray, target: str) -> Profile:
    layout = fitted.encoder.layout
    if category := layout.categories.get(column):
        grid = np.sort(np.argsort(-category.shares, kind="stable")[:_MAX_LEVELS]) * 1.0
    table = varying(fitted, {column: grid})
    values, label = _response(fitted, table, target)
    band, row = None, fitted.encoder.encode(table.take(slice(1)))
    if values.shape[1] == 1 and not fitted.loss.levels and fitted.model.variance(row) is not None:
        lower, upper = fitted.interval(table, kind="confidence", offset=_offset(fitted, table))
        band = lower.ravel(), upper.ravel()
    axis, outputs = on_axis(fitted, column, grid), _outputs(fitted, values.shape[1])
    note = _some_levels(len(category.levels), "commonest") if category else ""
    if values.shape[1] > _MAX_OUTPUTS:
        kind = "targets" if fitted.classes is None else "classes"
        note += f" The first {_MAX_OUTPUTS} of {values.shape[1]:,} {kind}."
    return Profile(layout.names[column], axis, values, band, label, outputs, note)


def on_axis(fitted: Fitted, column: int, values: FloatArray) -> np.ndarray[Any, Any]:
    """Encoded values as the levels, dates or numbers that they stand for."""
    layout = fitted.encoder.layout
    if category := layout.categories.get(column):
        return np.array([category.levels[int(code)] for code in values], dtype=object)
    return (values * 86_400e3).astype("datetime64[ms]") if column in layout.dates else values


def _some_levels(count: int, which: str) -> str:
    return f" The {_MAX_LEVELS} {which} of {count:,} levels." if count > _MAX_LEVELS else ""


def _on_one_scale(effects: list[Profile]) -> list[Panel]:
    """Equal scales keep a tiny effect from looking like a large one."""
    if not effects:
        return []
    values = np.concatenate([effect.values[:, :_MAX_OUTPUTS].ravel() for effect in effects])
    ends = np.concatenate([values, *(end for effect in effects for end in effect.band or ())])
    # A band that flares where rows are few may be cut off.
    room = np.ptp(values) / 2 or np.inf
    low, high = np.clip(
        [np.nanmin(ends), np.nanmax(ends)], values.min() - room, values.max() + room
    )
    margin = 0.05 * (high - low)
    limits = (low - margin, high + margin) if margin > 1e-12 * abs(high) else None
    return [
        Panel(effect.name, partial(_draw, effect=effect, limits=limits), effect.note.strip())
        for effect in effects
    ]


def _draw(
    ax: Axes, effect: Profile, limits: tuple[float, float] | None = None, band_label: str = ""
) -> None:
    grid, band, lines = effect.grid, effect.band, []
    if grid.dtype == object:
        order, heights = np.argsort(-effect.values[:, 0], kind="stable"), np.arange(len(grid))
        if band:
            ax.hlines(heights, band[0][order], band[1][order], color=style.BLUE, alpha=0.4, lw=2)
        lines = ax.plot(effect.values[order, :_MAX_OUTPUTS], heights, "o", markersize=5)
        style.name_rows(ax, grid[order].tolist())
        ax.grid(axis="y", color=style.FAINT)
        ax.set(xlabel=effect.label, xlim=limits or ax.get_xlim(), axisbelow=True)
    else:
        if band:
            ax.fill_between(grid, *band, color=style.BLUE, alpha=0.2, lw=0, label=band_label)
        lines = ax.plot(grid, effect.values[:, :_MAX_OUTPUTS])
        date_axis(ax, grid)
        ax.set(xlabel=style.literal(effect.name), ylabel=effect.label, ylim=limits or ax.get_ylim())
    if len(lines) > 1:
        style.add_legend(ax, handles=lines, labels=effect.outputs)
    else:
        style.add_legend(ax)


def date_axis(ax: Axes, grid: np.ndarray[Any, Any]) -> None:
    """Short labels along x, if it shows dates."""
    if grid.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _draw_surface(ax: Axes, columns: Columns, values: FloatArray, label: str) -> None:
    """``columns`` holds the two coordinates of every point of a rectangular grid."""
    (across, column), (up, row) = (np.unique(v, return_inverse=True) for v in columns.values())
    heights = np.full((len(up), len(across)), np.nan)
    heights[row, column] = values
    names = [style.literal(name, 28) for name in columns]
    ax.set(xlabel=names[0], ylabel=names[1])
    if min(heights.shape) < 2 or np.nanmin(values) == np.nanmax(values):
        ax.text(
            0.5, 0.5, f"{label}: {show(np.nanmean(values))}", ha="center", transform=ax.transAxes
        )
        return
    bar = ax.figure.colorbar(ax.contourf(across, up, heights, levels=12, cmap="viridis"), ax=ax)
    bar.set_label(label, color=style.INK, fontsize=9)
    bar.ax.tick_params(labelsize=8, labelcolor=style.INK)
