"""An axis so fine that the search finds a smooth risk's true minimum."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tikhon.contracts import Axis
from tikhon.plain import FloatArray, IntArray

PER_DECADE = 2**20
# Over a bracket this narrow, in decades, a smooth risk is nearly a parabola; and then quite.
_NEARLY, _QUITE = 0.1, 0.01


@dataclass(frozen=True)
class GeometricGrid:
    """A falling geometric sequence, too long to store."""

    top: float
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, positions: IntArray) -> FloatArray:
        # Python's power gives a value the same bits every time, wherever it stands in an array.
        return np.array([self.top * 0.1 ** (place / PER_DECADE) for place in positions.tolist()])


@dataclass(frozen=True, eq=False)
class FineAxis(Axis):
    values: Any

    def positions(self, values: Any) -> IntArray:
        return np.rint(np.log10(self.values.top / values) * PER_DECADE).astype(np.intp)

    def between(self, values: FloatArray, risk: FloatArray, count: int) -> FloatArray:
        """What to score next, given the best value and its neighbours: ``count`` values across a
        wide bracket, and the vertex of their parabola in a narrow one."""
        places = self.positions(values)
        width = places[-1] - places[0]
        if width > _NEARLY * PER_DECADE:
            return self.values[np.linspace(places[0], places[-1], count + 2).round().astype(int)]
        if len(places) < 3 or not np.isfinite(risk).all():
            return values
        falls, rises = np.diff(risk) / np.diff(places)
        if not rises > falls or min(np.diff(places)) < _QUITE**2 * PER_DECADE:
            return values
        vertex = (places[0] + places[1] + width * falls / (falls - rises)) / 2
        around = width / 32 * np.array([-1, 0, 1] if width > _QUITE * PER_DECADE else [0])
        return self.values[np.rint(vertex + around).astype(int).clip(places[0], places[-1])]
