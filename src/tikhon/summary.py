"""A description that prints well and converts to a frame."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tikhon.errors import look_up
from tikhon.plain import Columns

_MAX_ROWS = 40


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A title, a few facts, tables by title, and notes. Any ``lead`` comes before the facts."""

    title: str
    facts: dict[str, Any]
    tables: dict[str, Columns] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    lead: list[str] = field(default_factory=list)

    def to_frame(self, table: str | None = None, backend: Any = "pandas") -> Any:
        """A table (by default the first) as a "pandas", "polars" or "pyarrow" frame."""
        import narwhals as nw

        tables = self.tables or {self.title: {name: [fact] for name, fact in self.facts.items()}}
        columns = look_up("table", table or next(iter(tables)), tables)
        lists = {name: v if isinstance(v, np.ndarray) else list(v) for name, v in columns.items()}
        return nw.from_dict(lists, backend=backend).to_native()

    def __repr__(self) -> str:
        facts = {name: text for name, fact in self.facts.items() if (text := show(fact))}
        width = max(map(len, facts), default=0)
        lines = [self.title, "", *self.lead, ""] if self.lead else [self.title]
        lines += [f"  {name:<{width}}  {text}" for name, text in facts.items()]
        for title, columns in self.tables.items():
            lines += ["", title, *aligned(columns)]
        return "\n".join([*lines, "", *self.notes] if self.notes else lines)


def show(value: Any) -> str:
    """A value to four significant digits; nothing for a missing one."""
    if isinstance(value, np.ndarray) and value.ndim:
        return ", ".join(map(show, value[:6])) + (", ..." if len(value) > 6 else "")
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        return f"{value:,.0f}" if 1e3 <= abs(float(value)) < 1e15 else f"{value + 0.0:.4g}"
    # Users' names must not be able to move a terminal's cursor.
    return "" if value is None else "".join(c if c.isprintable() else " " for c in str(value))


def _show_ratio(value: Any) -> str:
    """A column in large units has a ratio near 1, of which the difference from 1 is what counts."""
    if isinstance(value, float) and 1e-13 < (gap := abs(value - 1)) < 1e-3:
        return f"{value:.{1 - int(np.floor(np.log10(gap)))}f}"
    return show(value)


def aligned(columns: Columns, worded: bool = False) -> list[str]:
    """A table's lines. In a ``worded`` one, the text after the first column stands for numbers."""
    padded, rows = list[list[str]](), 0
    # Files of earlier releases have no p values, and print as they did.
    tested = bool(columns.keys() & {"p value", "p_value"})
    has_ratios = tested and any(" ratio" in heading for heading in columns)
    for heading, values in columns.items():
        rows = len(values)
        is_ratio = has_ratios and (" ratio" in heading or heading.startswith(("lower", "upper")))
        cells = [show(heading), *map(_show_ratio if is_ratio else show, values[:_MAX_ROWS])]
        text = rows and isinstance(values[0], str) and not (worded and padded)
        pad = str.ljust if text else str.rjust
        padded.append([pad(cell, max(map(len, cells))) for cell in cells])
    lines = [("  " + "  ".join(row)).rstrip() for row in zip(*padded, strict=True)]
    return lines + [f"  ... and {rows - _MAX_ROWS:,} more rows"] * (rows > _MAX_ROWS)
