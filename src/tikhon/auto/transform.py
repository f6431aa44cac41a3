"""How the automatic model prepares encoded columns for its members."""

from dataclasses import dataclass, field

import numpy as np

from tikhon.data.layout import UNSEEN
from tikhon.data.zones import Zone
from tikhon.plain import FloatArray, IntArray, Matrix, Plain, dense

CALENDAR = {
    "hour": lambda days: days % 1 * 24,
    # 1970 began on a Thursday.
    "weekday": lambda days: np.floor(days + 3) % 7,
    "day of year": lambda days: days % 365.2425,
}


@dataclass(frozen=True, eq=False)
class Inputs(Plain):
    """Clips numbers to ``lowest`` and ``highest``, renumbers levels, and adds parts of dates.
    With all fields empty, as for sparse rows, it passes them on as they are.

    ``levels`` gives a category's new codes, where rare levels share one. Each entry of
    ``calendar`` is a date column and the part of it to append. Last, ``warp`` bends a column by a
    rising broken line (a row of knots and a row of values), which is level beyond its ends.
    """

    lowest: FloatArray
    highest: FloatArray
    levels: dict[int, IntArray]
    calendar: tuple[tuple[int, str], ...]
    warp: dict[int, FloatArray] = field(default_factory=dict)
    zones: dict[int, Zone] = field(default_factory=dict)
    specials: dict[int, FloatArray] = field(default_factory=dict)
    """A column's rising special values. Each column appends a category: 0, or which one from 1."""

    @classmethod
    def none(cls) -> "Inputs":
        return cls(np.empty(0), np.empty(0), {}, ())

    @property
    def appended(self) -> list[int]:
        """The column that each new one is made from."""
        return [*(j for j, _ in self.calendar), *self.specials]

    def apply(self, x: Matrix) -> Matrix:
        if not len(self.lowest):
            return x
        x = dense(x)
        width = len(self.lowest)
        prepared = np.empty((len(x), width + len(self.appended)), order="F" if self.warp else "C")
        np.clip(x, self.lowest, self.highest, out=prepared[:, :width])
        for j, codes in self.levels.items():
            prepared[:, j] = np.append(codes, UNSEEN)[x[:, j].astype(np.intp)]
        for k, (j, part) in enumerate(self.calendar, width):
            prepared[:, k] = CALENDAR[part](self.zones.get(j, Zone()).local(x[:, j]))
        for k, (j, values) in enumerate(self.specials.items(), width + len(self.calendar)):
            places = np.searchsorted(values, x[:, j])
            prepared[:, k] = (places + 1) * (values.take(places, mode="clip") == x[:, j])
        for j, (knots, values) in self.warp.items():
            prepared[:, j] = np.interp(prepared[:, j], knots, values)
        return prepared
