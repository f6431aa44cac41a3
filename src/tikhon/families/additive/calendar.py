"""What a date adds to its trend: cycles, their growth, and each series' own trend and cycles."""

import numpy as np

from tikhon.bases.bsplines import Splines
from tikhon.data.calendar import CYCLES, Periods, cycles_of, series_columns, usual_times
from tikhon.data.layout import Layout
from tikhon.data.zones import Zone
from tikhon.families.additive.terms import ByLevel, Growth, Season, Smooth, Term
from tikhon.plain import FloatArray

# A term gets a basis function for so many rows. The solver's time is the cube of their number.
_ROWS_PER_FUNCTION, _MOST_FUNCTIONS = 3, 400
_LEAST_KNOTS, _MOST_GROWING_KNOTS, _MOST_SERIES_KNOTS = 4, 48, 12
# In fewer turns, a cycle that grows could copy any wandering of the trend.
_TURNS_TO_GROW = 3.5


def seasons(name: str, column: int, times: FloatArray, zone: Zone) -> list[Season]:
    found, days = [], zone.local(times)
    for cycle, steps in cycles_of(days).items():
        count = max(min(steps, max(len(days) // _ROWS_PER_FUNCTION, 12)), _LEAST_KNOTS)
        # A curve can only take any values at evenly spaced dates if those lie on its knots.
        offset = CYCLES[cycle].phase(days.max(keepdims=True)) % (CYCLES[cycle].units / count)
        knots = offset + np.linspace(0, CYCLES[cycle].units, count + 1)
        found.append(Season(f"{name} {cycle} cycle", (column,), Splines(knots, True), cycle, zone))
    return found


def calendar_terms(x: FloatArray, layout: Layout, column: int) -> list[Term]:
    x = x[usual_times(x[:, column])]
    name, days = layout.names[column], x[:, column]
    first, last = float(days.min()), float(days.max())
    cycles = seasons(name, column, days, layout.zone(column))
    terms: list[Term] = [*cycles]
    terms += [
        Growth(f"{one.name} growth", one.columns, one, first, last)
        for one in cycles
        if len(one.splines.knots) <= _MOST_GROWING_KNOTS + 1
        and last - first > _TURNS_TO_GROW * CYCLES[one.cycle].days
    ]
    periods = Periods.of(days, dated=True).numbers(days)
    room = min(len(x) // _ROWS_PER_FUNCTION, _MOST_FUNCTIONS)
    for j in series_columns(x, layout, periods):
        if (category := layout.categories.get(j)) is None:
            continue
        each = room // len(category.levels)
        knots = np.linspace(first, last, np.clip(each - 2, 2, _MOST_SERIES_KNOTS))
        for curve in (Smooth(name, (column,), Splines(knots)), *cycles):
            if curve.size <= each:
                title = f"{curve.name} by {layout.names[j]}"
                terms.append(ByLevel(title, (column, j), curve, category.levels))
    return terms
