"""The risk of each candidate, with its error band and the choice."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tikhon.contracts import Curve
from tikhon.plain import FloatArray, IntArray, Knobs
from tikhon.plots import style
from tikhon.summary import show

_MAX_LINES = 5
_MAX_TARGETS = 24
_MAX_NAMED = 14


def draw_curve(
    ax: Axes, curve: Curve, index: int | IntArray, label: str = "risk", train: bool = True
) -> None:
    """Draw risk against the knob with most values, and a line for each setting of the others.

    ``index`` is the chosen row, or one per target. ``label`` names the risk. Turn ``train`` off
    where the training loss is on another scale, as it is under REML.
    """
    along = main_knob(curve.knob)
    if curve.risk.ndim > 1 and along is not None:
        _draw_targets(ax, curve, np.broadcast_to(index, curve.risk.shape[1:]), along, label)
    elif along is None:
        _draw_named(ax, curve, index, label)
    else:
        _draw_lines(ax, curve, int(index), along, label, train)


def main_knob(knobs: Knobs) -> str | None:
    """The numeric knob with most values, or None if no such knob varies."""
    numeric = [name for name in knobs.dtype.names if _is_numeric(knobs[name])]
    counts = {name: len(np.unique(knobs[name].astype(np.float64))) for name in numeric}
    return max(counts, key=counts.__getitem__) if max(counts.values(), default=0) > 1 else None


def line_through(knobs: Knobs, along: str, index: int) -> IntArray:
    """The candidates that differ from one in the knob ``along`` alone, in that knob's order."""
    settings = _settings(knobs, along)
    rows = np.flatnonzero(settings == settings[index])
    return rows[np.argsort(knobs[along][rows], kind="stable")]


def knob_axis(ax: Axes, knobs: Knobs, along: str) -> None:
    """Scale and label the horizontal axis, with the simplest candidates on the left."""
    values = knobs[along].astype(np.float64)
    distinct = np.unique(values)
    positive, gaps = distinct[distinct > 0], np.diff(distinct)
    geometric = distinct[0] >= 0 and positive[-1] > 8 * positive[0] and gaps[-1] > 3 * gaps[0]
    if geometric:
        style.log_scale(ax, "x", distinct)
    elif (distinct == np.round(distinct)).all():
        style.whole_ticks(ax)
    ax.xaxis.set_inverted(bool(values[0] > values[-1]))
    ax.set_xlabel(f"{style.literal(along, 24)}  (simpler ← → more flexible)")


def _is_numeric(values: np.ndarray[Any, Any]) -> bool:
    if values.dtype == object:
        if not all(isinstance(v, Real) and not isinstance(v, bool) for v in values):
            return False
    elif values.dtype.kind not in "iuf":
        return False
    return bool(np.isfinite(values.astype(np.float64)).all())


def _settings(knobs: Knobs, along: str | None) -> np.ndarray[Any, Any]:
    """Each candidate's other varying knobs, in words."""
    parts = []
    for name in knobs.dtype.names:
        if name != along:
            texts = [show(value) or str(value) for value in knobs[name].tolist()]
            if len(set(texts)) > 1 or (along is None and len(knobs) == 1):
                bare = along is None and all(isinstance(value, str) for value in knobs[name])
                parts.append(texts if bare else [f"{name} {text}" for text in texts])
    return np.array([", ".join(row) for row in zip(*parts, strict=True)] or [""] * len(knobs))


def _finite(values: FloatArray) -> FloatArray:
    return np.where(np.isfinite(values), values, np.nan)


def _draw_lines(ax: Axes, curve: Curve, index: int, along: str, label: str, train: bool) -> None:
    x, risk, se = curve.knob[along].astype(np.float64), _finite(curve.risk), _finite(curve.se)
    settings = _settings(curve.knob, along)
    rows = line_through(curve.knob, along, index)
    name = style.literal(settings[index], 34) or ("estimated for new rows" if train else label)
    marker = "." if len(rows) <= 30 else ""
    ax.plot(x[rows], risk[rows], marker=marker, color=style.BLUE, label=name)
    band = (risk - se)[rows], (risk + se)[rows]
    ax.fill_between(x[rows], *band, color=style.BLUE, alpha=0.16, linewidth=0)
    rivals = _rivals(settings, curve.risk, index)
    for rival, colour in zip(rivals, style.COLOURS[2:], strict=False):
        line = line_through(curve.knob, along, rival)
        name, marker = style.literal(settings[rival], 34), "." if len(line) <= 10 else ""
        ax.plot(x[line], risk[line], marker=marker, color=colour, lw=1, zorder=1.5, label=name)
    trained = _finite(curve.train[rows]) if train else np.full(len(rows), np.nan)
    if not np.isnan(trained).all():
        ax.plot(x[rows], trained, "--", color=style.GREY, lw=1, label="on the training rows")
    ax.axvline(x[index], color=style.RED, lw=0.8, linestyle=":")
    ax.plot(x[index], risk[index], "o", color=style.RED, label=f"chosen: {show(x[index])}")
    knob_axis(ax, curve.knob, along)
    ax.set_ylabel(label)
    if not np.isnan(risk[rows]).all():
        shown = np.append(risk[np.sort(rows)], risk[rivals])
        _frame(ax, shown, np.nan_to_num(se[index]), trained, risk[index], 0.45 if rivals else 0.1)
    if len(lost := rows[np.isnan(risk[rows])]):
        top: Any = {"transform": ax.get_xaxis_transform(), "clip_on": False, "markersize": 4}
        ax.plot(x[lost], np.ones(len(lost)), "^", color=style.GREY, label="infinite", **top)
    style.add_legend(ax, **{"loc": "upper center", "ncols": 2, "fontsize": 7} if rivals else {})


def _rivals(settings: np.ndarray[Any, Any], risk: FloatArray, index: int) -> list[int]:
    """A candidate from each of the best few other lines, simplest line first."""
    best: dict[str, int] = {}
    for row in np.argsort(risk, kind="stable").tolist():
        best.setdefault(settings[row], row)
    del best[settings[index]]
    kept = list(best.values())[: _MAX_LINES - 1]
    return sorted(kept, key=lambda row: int(np.argmax(settings == settings[row])))


def _frame(
    ax: Axes, risk: FloatArray, se: float, train: FloatArray, chosen: float, headroom: float
) -> None:
    """Keep the valley readable: overfitted candidates can be worse by many powers of ten."""
    risk = risk[~np.isnan(risk)]
    best = risk.min()
    rise = max(1.3 * (risk[0] - best), 6 * se, abs(best))
    top = np.fmax(min(risk.max() + se, best + rise), chosen + se)
    if best > 0 and top > 30 * best:
        bottom = max(best - se, best / 2) / 1.5
        style.log_scale(ax, "y", [bottom, top])
        ax.set_ylim(bottom, top * (top / bottom) ** headroom)
    elif top > best:
        bottom = max(np.nanmin(train, initial=best - se), best - se - 0.5 * (top - best))
        ax.set_ylim(bottom - 0.05 * (top - bottom), top + headroom * (top - bottom))


def _draw_targets(ax: Axes, curve: Curve, index: IntArray, along: str, label: str) -> None:
    """Targets have their own units, so each one's risk is shown against its chosen risk."""
    x, count = curve.knob[along].astype(np.float64), len(index)
    for target, chosen in enumerate(index[:_MAX_TARGETS].tolist()):
        rows = line_through(curve.knob, along, chosen)
        risk = _finite(curve.risk[:, target])
        relative = risk / (abs(risk[chosen]) or 1)
        colour = style.COLOURS[target] if count <= _MAX_LINES else style.BLUE
        name = f"target {target}" if count <= _MAX_LINES else None
        ax.plot(x[rows], relative[rows], color=colour, lw=1, label=name)
        ax.plot(x[chosen], relative[chosen], "o", color=colour if name else style.RED, zorder=3)
    knob_axis(ax, curve.knob, along)
    low, high = ax.get_ylim()
    if high > 4:
        ax.set_ylim(max(low, 0.8), 4)
    shown = f"\n(the first {_MAX_TARGETS} of {count:,} targets)" if count > _MAX_TARGETS else ""
    ax.set_ylabel(f"relative {label}{shown}")
    style.add_legend(ax)


def _draw_named(ax: Axes, curve: Curve, index: int | IntArray, label: str) -> None:
    """One row per candidate, where no knob has a scale. Many targets are averaged."""
    risk = _finite(curve.risk).reshape(len(curve), -1).mean(axis=1)
    se = _finite(curve.se).reshape(len(curve), -1).mean(axis=1)
    chosen = np.isin(np.arange(len(curve)), index)
    rows = np.sort(np.lexsort((risk, ~chosen))[:_MAX_NAMED])
    for height, row in enumerate(rows.tolist()):
        colour = style.RED if chosen[row] else style.BLUE
        if np.isnan(risk[row]):
            at_edge: Any = {"transform": ax.get_yaxis_transform(), "ha": "right", "va": "center"}
            ax.text(1, height, "infinite", color=style.GREY, **at_edge)
        else:
            ax.errorbar(risk[row], height, xerr=np.nan_to_num(se[row]), fmt="o", color=colour)
    style.name_rows(ax, _settings(curve.knob, None)[rows].tolist())
    known = risk[rows][~np.isnan(risk[rows])]
    if len(known) and known.max() > 30 * known.min() > 0:
        style.log_scale(ax, "x", known)
    ax.grid(axis="y", color=style.FAINT)
    shown = f", best {_MAX_NAMED} of {len(curve):,}" if len(curve) > _MAX_NAMED else ""
    ax.set_xlabel(f"{label} (red: chosen{shown})")
