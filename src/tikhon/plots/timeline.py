"""A fit along time, with the forecasts that checked it."""

import numpy as np
from matplotlib.axes import Axes

from tikhon.data import targets
from tikhon.data.calendar import usual_times
from tikhon.data.table import Table
from tikhon.inference.fitted import Fitted
from tikhon.inference.forecast import first_output
from tikhon.inference.importance import some_rows
from tikhon.plain import FloatArray, dense
from tikhon.plots import style
from tikhon.plots.effects import on_axis, varying
from tikhon.plots.profile import date_axis
from tikhon.plots.style import Panel

_MOST_ROWS, _MOST_POINTS, _MERGED_POINTS = 20_000, 600, 120


def along_time(
    fitted: Fitted, table: Table, y: object, offset: object, target: str
) -> Panel | None:
    """Means over short stretches of time, since rows may be many or of several series."""
    check, forecast = fitted.choice.forward, fitted.forecast
    of_mean = fitted.loss.has_mean and not fitted.loss.levels
    if not (check and forecast and of_mean) or fitted.loss.classes > 2:
        return None
    rows = some_rows(len(table), min(_MOST_ROWS, max(2**22 // fitted.encoder.width, 20)))
    x = dense(fitted.encoder.encode(table.take(rows)))
    known = usual_times(x[:, check.clock]) & ~np.isnan(table.values[rows, _place(fitted, table)])
    rows, x = rows[known], x[known]
    if len(rows) < 2:
        return None
    times = x[:, check.clock]
    edges = np.unique(times)
    if merged := len(edges) > _MOST_POINTS:
        width = np.ptp(times) / _MERGED_POINTS
        if check.clock in fitted.encoder.layout.dates and width > 1 / 4:
            # Whole days or weeks, so that no cycle shows through as noise.
            width = 7 * np.ceil(width / 7) if width > 1 else 1
        edges = np.arange(edges[0], edges[-1], width)

    def means(when: FloatArray, values: FloatArray) -> FloatArray:
        bins = np.maximum(np.searchsorted(edges, when, side="right") - 1, 0)
        with np.errstate(invalid="ignore"):
            return np.bincount(bins, values, len(edges)) / np.bincount(bins, None, len(edges))

    axis = on_axis(fitted, check.clock, means(times, times))
    fit = means(times, first_output(fitted.loss.mean(fitted.encoded_link(x))))
    observed = _observed(fitted, y, offset, len(table))
    origins, when, gaps = check.departures
    alone = len(fitted.encoder.used) == 1 and not (
        merged or fitted.needs_offset or fitted.loss.classes
    )

    def draw(ax: Axes) -> None:
        if observed is not None:
            style.points(ax, axis, means(times, observed[rows]))
        ax.plot(axis, fit, color=style.BLUE, lw=1, label="fit")
        for k, origin in enumerate(np.unique(origins)):
            line = fit + means(when[origins == origin], gaps[origins == origin])
            seen = ~np.isnan(line)
            look = {"lw": 1.3, "marker": "." * int(seen.sum() < 3), "label": "forecasts" * (not k)}
            ax.plot(axis[seen], line[seen], color=style.RED, **look)  # type: ignore[arg-type]
        if alone:
            _draw_future(ax, fitted, float(np.median(np.diff(np.unique(times)))))
        date_axis(ax, axis)
        name = fitted.encoder.layout.names[check.clock]
        ax.set(xlabel=style.literal(name), ylabel=style.literal(target, 22))
        style.add_legend(ax)

    caption = "Each red forecast was fitted to the rows before it."
    caption += " Each point is a mean of several rows." * (len(edges) < len(times))
    caption += " The band should hold 90% of the rows still to come." * alone
    return Panel("Along time", draw, caption)


def _place(fitted: Fitted, table: Table) -> int:
    assert fitted.forecast
    return fitted.encoder.find(table.names, table.values.shape[1])[fitted.forecast.clock]


def _observed(fitted: Fitted, y: object, offset: object, rows: int) -> FloatArray | None:
    """On the scale of the fit: a count is per unit of exposure."""
    if y is None or (fitted.needs_offset and offset is None):
        return None
    if fitted.classes is not None:
        return (np.asarray(y) == fitted.classes[1]) * 1.0 if offset is None else None
    values = first_output(targets.numbers("y", y, rows, many=True))
    if offset is None:
        return values if values.max() <= fitted.loss.ceiling else None
    return fitted.loss.link.without_offset(values, targets.numbers("offset", offset, rows))


def _draw_future(ax: Axes, fitted: Fitted, step: float) -> None:
    check = fitted.choice.forward
    assert fitted.forecast and check
    steps = np.arange(1, max(round(check.horizon / step), 2) + 1)
    times = fitted.forecast.end + step * steps[:_MOST_POINTS]
    table, axis = varying(fitted, {check.clock: times}), on_axis(fitted, check.clock, times)
    lower, upper = map(first_output, fitted.interval(table, 0.9))
    ax.fill_between(axis, lower, upper, color=style.RED, alpha=0.15, lw=0)
    ax.plot(axis, first_output(fitted.predictions(fitted.link(table))), color=style.RED, lw=1.3)
