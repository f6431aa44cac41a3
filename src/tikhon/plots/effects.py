"""How predictions change with one column or two."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from tikhon.data.encoding import SCORED
from tikhon.data.layout import Category
from tikhon.data.table import Table, Text
from tikhon.inference.fitted import Fitted
from tikhon.inference.importance import NEGLIGIBLE, usual_range
from tikhon.inference.partial_dependence import averaged_rows, partial_dependence
from tikhon.plain import BoolArray, Columns, FloatArray, IntArray, Matrix
from tikhon.plots import style
from tikhon.plots.profile import MAX_OUTPUTS, Profile, draw_profile, on_one_scale
from tikhon.plots.style import Panel
from tikhon.summary import show

_MAX_LEVELS = 12
_FIT_POINTS, _PROFILE_POINTS, _RUG_MARKS = 400, 30, 120
_TICKS = {
    " weekly cycle": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    " yearly cycle": tuple("JFMAMJJASOND"),
}


class Shown(NamedTuple):
    """Some encoded rows to draw with a fit, and their targets on its scale if those are known.

    ``weights`` are how much each counts in a mean, if they differ.
    """

    x: Matrix
    y: FloatArray | None
    weights: FloatArray | None = None


def fit(fitted: Fitted, shown: Shown | None, target: str) -> Panel:
    """The whole model, where it has one column."""
    grid = _grid(fitted, 0, shown, _FIT_POINTS)
    effect = _profile(fitted, 0, grid, fitted.synthetic_rows.rows[:1], shown, target)
    numeric = effect.grid.dtype != object
    spread = None
    if (
        numeric
        and fitted.classes is None
        and effect.values.shape[1] == 1
        and not (fitted.needs_offset or fitted.loss.levels)
    ):
        spread = fitted.interval(varying(fitted, {0: grid}))

    dots = numeric and (effect.values.shape[1] == 1 or fitted.loss.levels)

    def draw(ax: Axes) -> None:
        if spread:
            low, high, name = spread[0].ravel(), spread[1].ravel(), "95% of new rows"
            ax.fill_between(effect.grid, low, high, color=style.BLUE, alpha=0.08, lw=0, label=name)
        line = effect
        if dots and shown and shown.y is not None:
            # A cell that was missing has no place on the axis.
            present = ~shown.x[:, 1:].any(axis=1) & ~_far(fitted, shown.x[:, 0])
            style.points(ax, on_axis(fitted, 0, shown.x[present, 0]), shown.y[present])
            line = replace(effect, rug=None)
        draw_profile(ax, line, band_label="95% confidence")

    caption = "The prediction for each value of the column."
    caption += " The darker band shows how sure that line is." * bool(effect.band and numeric)
    caption += " About 95% of new rows should fall in the pale band." * bool(spread)
    cut = bool(numeric and shown and _far(fitted, shown.x[:, 0]).any())
    note = " Rows far beyond the rest are not drawn." * cut + effect.note
    return Panel("The fit", draw, caption, note=note)


def profiles(fitted: Fitted, columns: list[int], shown: Shown | None, target: str) -> list[Panel]:
    """The mean prediction along each column, over the shown rows or else the model's summary."""
    rows = averaged_rows(shown.x, shown.weights) if shown else fitted.synthetic_rows.rows
    effects = [
        _profile(fitted, j, _grid(fitted, j, shown, _PROFILE_POINTS), rows, shown, target)
        for j in columns
    ]
    if len(rows) == 1 and not shown:
        note = " The other columns are at their means. Give plot some rows to average over."
        effects = [replace(effect, note=effect.note + note) for effect in effects]
    return on_one_scale(effects)


def terms(
    fitted: Fitted,
    tables: dict[str, Columns],
    ranked: list[str],
    most: int,
    shown: Shown | None,
    target: str,
    wanted: Collection[str] = (),
) -> list[Panel]:
    """The largest terms of a model that is a sum of them, and any others that are ``wanted``.

    Those of ``ranked`` columns lead.
    """
    label = "effect on " + fitted.loss.link.scale.format(style.literal(target, 22))
    if fitted.event is not None:
        tables = {n: t | {"effect": fitted.event_sign * t["effect"]} for n, t in tables.items()}
    label, scaled = (
        _label(fitted, target) if shows_means(fitted) else label,
        _term_scale(fitted, shown),
    )
    sizes = {name: np.ptp(table["effect"]) for name, table in tables.items()}
    least = NEGLIGIBLE * max(sizes.values(), default=0)
    names = sorted((name for name in tables if sizes[name] > least), key=lambda n: -sizes[n])
    surfaces = []
    for name in [name for name in names if "x2" in tables[name]][: most // 2]:
        table = tables[name]
        columns = dict(zip(_pair(name, fitted), (table["x"], table["x2"]), strict=True))
        places = map(fitted.encoder.layout.names.index, columns)
        outside = fitted.outside(varying(fitted, dict(zip(places, columns.values(), strict=True))))
        values = _masked(scaled(name, table["effect"]), outside)
        draw = partial(_draw_surface, columns=columns, values=values, label=label)
        surfaces.append(Panel(name, draw, "The joint effect of two columns.", note=_blanks(values)))
    names = [name for name in names if "x2" not in tables[name]]
    names.sort(key=lambda name: ranked.index(name) if name in ranked else len(ranked))
    names = list(dict.fromkeys([*names[: most - len(surfaces)], *wanted]))
    drawn = (_term(fitted, n, tables[n], shown, label).through(partial(scaled, n)) for n in names)
    return surfaces + on_one_scale([_on_calendar(fitted, one) for one in drawn])


def shows_means(fitted: Fitted) -> bool:
    """Whether terms are drawn as chances or rates, since nobody can read their logarithms."""
    return bool(fitted.loss.ratio_name) and not fitted.loss.censored


def _term_scale(fitted: Fitted, shown: Shown | None) -> Callable[[str, FloatArray], FloatArray]:
    """For a term's values: the mean prediction if every row had one, and kept its other terms."""
    if not shows_means(fitted):
        return lambda _, values: values
    x = averaged_rows(shown.x, shown.weights) if shown else fitted.synthetic_rows.rows
    link, parts = fitted.model.predict(x := fitted.limited(x)), fitted.model.contributions(x)

    def mean(name: str, values: FloatArray) -> FloatArray:
        rest = fitted.event_sign * (link - parts[name])
        return fitted.loss.mean(values[..., None] + rest).mean(axis=-1)

    return mean


def _on_calendar(fitted: Fitted, effect: Profile) -> Profile:
    if effect.name in fitted.encoder.layout.names:
        return effect
    ticks = next((names for cycle, names in _TICKS.items() if cycle in effect.name), ())
    hours = " The day runs in hours." * (" daily cycle" in effect.name)
    return replace(effect, ticks=ticks, note=effect.note + hours)


def _pair(name: str, fitted: Fitted) -> tuple[str, str]:
    """The columns of the term "a x b", either of whose names may itself hold an " x "."""
    names = fitted.encoder.layout.names
    pairs = ((first, name[len(first) + 3 :]) for first in names if name.startswith(f"{first} x "))
    return next((pair for pair in pairs if pair[1] in names), ("first column", "second column"))


def _term(fitted: Fitted, name: str, table: Columns, shown: Shown | None, label: str) -> Profile:
    if "level" in table and "x" in table:
        return _by_level(fitted, name, table, shown, label)
    values, reach, layout = table["effect"], 1.96 * table["se"], fitted.encoder.layout
    grid = np.array(table["level"], object) if "level" in table else table["x"]
    whole = Profile(name, grid, values[:, None], (values - reach, values + reach), label)
    if name not in layout.names:
        return whole
    column = layout.names.index(name)
    if category := layout.categories.get(column):
        codes = np.argsort(-np.abs(values), kind="stable")[:_MAX_LEVELS]
        note = style.some(len(codes), len(values), "strongest", "levels")
        whole = replace(whole, note=note, rug=category.shares)
        return whole.take(codes[_reading_order(category, codes, values[codes])])
    if _has_two_values(fitted, column, shown):
        return _as_two_levels(fitted, column, whole.take(np.array([0, -1])))
    # One point past each end of the usual range lets the line reach it.
    first, last = np.searchsorted(grid, [end[column] for end in usual_range(fitted)])
    part = whole.take(np.arange(max(first - 1, 0), min(last + 1, len(values))))
    rug = _rug(fitted, column, part.grid, shown)
    return replace(part, grid=on_axis(fitted, column, part.grid), rug=rug)


def _by_level(
    fitted: Fitted, name: str, table: Columns, shown: Shown | None, label: str
) -> Profile:
    levels, names = list(dict.fromkeys(table["level"])), fitted.encoder.layout.names
    curves = table["effect"].reshape(len(levels), -1).T
    order, grid = np.argsort(-np.ptp(curves, axis=0))[:MAX_OUTPUTS], table["x"][: len(curves)]
    owners = [j for j, column in enumerate(names) if name.startswith(f"{column} by ")]
    note = " How each level departs from the common curve."
    note += style.some(len(order), len(levels), "strongest", "levels")
    axis = on_axis(fitted, owners[0], grid) if owners else grid
    outputs = tuple(style.literal(levels[k], 16) for k in order)
    rug = _rug(fitted, owners[0], grid, shown) if owners else None
    return Profile(name, axis, curves[:, order], None, label, outputs, note, rug)


def surface(fitted: Fitted, shown: Shown | None, target: str) -> Panel:
    """The whole model, where it has two numeric columns; of many outputs, the first."""
    low, high = usual_range(fitted)
    across, up = (mesh.ravel() for mesh in np.meshgrid(*np.linspace(low[:2], high[:2], 32).T))
    table = varying(fitted, {0: across, 1: up})
    link = fitted.encoded_link(fitted.limited(fitted.encoder.encode(table)))
    values = fitted.loss.mean(fitted.event_sign * link).reshape(len(link), -1)
    label = f"{_label(fitted, target)} {_outputs(fitted, values.shape[1])[0]}".strip()
    heights = _masked(values[:, 0], fitted.outside(table))
    columns = dict(zip(fitted.encoder.layout.names[:2], (across, up), strict=True))

    def draw(ax: Axes) -> None:
        _draw_surface(ax, columns, heights, label)
        if shown:
            ax.autoscale(False)
            ax.plot(*shown.x[:300, :2].T, ".", color="white", markersize=3, alpha=0.7, mew=0)

    dots = " White dots are rows." * bool(shown)
    return Panel("The fit", draw, f"The colour is the prediction.{dots}", note=_blanks(heights))


def _blanks(heights: FloatArray) -> str:
    return " Blank where no training row is near." * bool(np.isnan(heights).any())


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
    scored = {int(encoder.used[j]): SCORED for j in encoder.texts if j not in categories}
    return Table(values, texts=texts, readings=scored)


def _label(fitted: Fitted, target: str) -> str:
    """What the predictions are."""
    if fitted.loss.censored:
        return "log relative hazard"
    if fitted.classes is None:
        return style.literal(target, 22) + f" {fitted.loss.link.at_no_offset}" * fitted.needs_offset
    label = "chance of" if fitted.has_probabilities else "margin for"
    return f"{label} {'class' if fitted.event is None else style.outcome(target, fitted.event)}"


def _outputs(fitted: Fitted, count: int) -> tuple[str, ...]:
    if count == 1:
        return ("",)
    if fitted.loss.levels:
        return tuple(f"quantile {level:g}" for level in fitted.loss.levels)
    names = [f"target {k}" for k in range(count)] if fitted.classes is None else fitted.classes
    return tuple(style.literal(name, 16) for name in names[:MAX_OUTPUTS])


def _grid(fitted: Fitted, column: int, shown: Shown | None, points: int) -> FloatArray:
    if category := fitted.encoder.layout.categories.get(column):
        return np.argsort(-category.shares, kind="stable")[:_MAX_LEVELS] * 1.0
    # Nothing lies between two values, so a line would be an invention.
    if _has_two_values(fitted, column, shown):
        return np.array(_ends(fitted, column))
    low, high = (end[column] for end in usual_range(fitted))
    return np.linspace(low, high, points)


def _profile(
    fitted: Fitted, column: int, grid: FloatArray, rows: Matrix, shown: Shown | None, target: str
) -> Profile:
    """The mean prediction over these ``rows``."""
    layout, (values, band) = fitted.encoder.layout, partial_dependence(fitted, rows, column, grid)
    note, count = "", values.shape[1]
    if count > MAX_OUTPUTS:
        kind = "targets" if fitted.classes is None else "classes"
        note = f" The first {MAX_OUTPUTS} of {count:,} {kind}."
    axis, label = on_axis(fitted, column, grid), _label(fitted, target)
    effect = Profile(layout.names[column], axis, values, band, label, _outputs(fitted, count), note)
    if column in layout.flags.values() and count == 1:
        absent = partial_dependence(fitted, rows, column, np.array([np.nan])).means
        effect = replace(effect, missing=absent.item())
    if category := layout.categories.get(column):
        codes = grid.astype(np.intp)
        note = style.some(len(codes), len(category.levels), "commonest", "levels") + note
        effect = replace(effect, note=note, rug=category.shares[codes])
        return effect.take(_reading_order(category, codes, values[:, 0]))
    if _has_two_values(fitted, column, shown):
        return _as_two_levels(fitted, column, effect)
    return replace(effect, rug=_rug(fitted, column, grid, shown))


def _reading_order(category: Category, codes: IntArray, effects: FloatArray) -> IntArray:
    """Some levels in their own order if they have one, and otherwise from the largest effect."""
    keys = np.argsort(category.in_order)[codes] if category.is_ordered else -effects
    return np.argsort(keys, kind="stable")


def _ends(fitted: Fitted, column: int) -> tuple[float, float]:
    if column in fitted.encoder.layout.flags:
        return 0.0, 1.0
    return float(fitted.support.lowest[column]), float(fitted.support.highest[column])


def _has_two_values(fitted: Fitted, column: int, shown: Shown | None) -> bool:
    support, encoder = fitted.support, fitted.encoder
    if column in encoder.layout.flags:
        return True
    seen = [rows[:, column] for rows in (support.quantiles, shown and shown.x) if rows is not None]
    low, high = _ends(fitted, column)
    if low == high or not seen or column in encoder.layout.dates:
        return False
    return bool(np.isin(np.concatenate(seen), (low, high, encoder.fills[column])).all())


def _as_two_levels(fitted: Fitted, column: int, effect: Profile) -> Profile:
    low, high = _ends(fitted, column)
    names = ["0 (false)", "1 (true)"] if (low, high) == (0, 1) else [f"{low:.8g}", f"{high:.8g}"]
    names = ["no", "yes"] if column in fitted.encoder.layout.flags else names
    upper = (fitted.synthetic_rows.means[column] - low) / (high - low)
    return replace(effect, grid=np.array(names, object), rug=np.array([1 - upper, upper]))


def _rug(
    fitted: Fitted, column: int, grid: FloatArray, shown: Shown | None
) -> np.ndarray[Any, Any] | None:
    """Evenly spaced ranks of the cells that lie along the grid, and were not missing."""
    x = shown.x if shown else fitted.synthetic_rows.rows
    if len(x) < 2:
        return None
    cells = np.sort(fitted.encoder.as_read(x)[:, column])
    cells = cells[(cells >= grid[0]) & (cells <= grid[-1])]
    ranks = np.linspace(0, len(cells) - 1, min(len(cells), _RUG_MARKS)).astype(np.intp)
    return on_axis(fitted, column, cells[ranks])


def on_axis(fitted: Fitted, column: int, values: FloatArray) -> np.ndarray[Any, Any]:
    """Encoded values as the levels, dates or numbers that they stand for."""
    layout = fitted.encoder.layout
    if category := layout.categories.get(column):
        return np.array([category.levels[int(code)] for code in values], dtype=object)
    return (values * 86_400e3).astype("datetime64[ms]") if column in layout.dates else values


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
