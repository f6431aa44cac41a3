"""The terms of an additive model. Each is a basis of which a row touches only a few functions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tikhon.bases.bsplines import Run, Splines
from tikhon.data.calendar import EVERY_CYCLE
from tikhon.data.zones import Zone
from tikhon.plain import Columns, FloatArray, IntArray, Matrix, Plain

_CURVE_POINTS = 101
_SURFACE_POINTS = 31


@dataclass(frozen=True, eq=False)
class Term(Plain, ABC):
    """A function of the encoded ``columns``. Its methods take those columns alone.

    With a ``sign`` of 1 it never falls, and with -1 it never rises.
    """

    name: str
    columns: tuple[int, ...]
    sign: int = field(default=0, kw_only=True)

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of basis functions."""

    @abstractmethod
    def runs(self, *x: FloatArray) -> list[Run]: ...

    @abstractmethod
    def grid(self) -> tuple[Columns, list[FloatArray]]:
        """Points at which to show the effect: as a reader sees them, and encoded."""

    def select(self, x: Matrix) -> list[FloatArray]:
        return [x[:, j] for j in self.columns]

    def combine(self, coef: FloatArray, *x: FloatArray) -> FloatArray:
        """The basis weighted by each row of ``coef``: (outputs, rows)."""
        parts = (
            coef.take(start + k, axis=1) * value
            for start, values in self.runs(*x)
            for k, value in enumerate(values)
        )
        return sum(parts, np.zeros(1))

    def matrix(self, *x: FloatArray) -> FloatArray:
        matrix, rows = np.zeros((len(x[0]), self.size)), np.arange(len(x[0]))
        for start, values in self.runs(*x):
            matrix[rows, start + np.arange(len(values))[:, None]] = values
        return matrix


@dataclass(frozen=True, eq=False)
class Line(Term):
    """A straight line that rises by 1 from ``low`` to ``high``, and levels ``reach`` beyond."""

    low: float
    high: float
    reach: float

    kind = "linear"
    size = 1

    def runs(self, *x: FloatArray) -> list[Run]:
        place = np.clip(x[0], self.low - self.reach, self.high + self.reach) - self.low
        place *= 1 / (self.high - self.low) if self.high > self.low else 0
        return [Run(np.zeros(len(place), np.intp), place[None])]

    def grid(self) -> tuple[Columns, list[FloatArray]]:
        points = np.linspace(self.low, self.high, _CURVE_POINTS if self.reach else 2)
        return {"x": points}, [points]


@dataclass(frozen=True, eq=False)
class Smooth(Term):
    """It is ``grown`` if the rows have shown that it needs this many knots."""

    splines: Splines
    grown: bool = field(default=False, kw_only=True)

    @property
    def kind(self) -> str:
        return "periodic" if self.splines.periodic else "smooth"

    @property
    def size(self) -> int:
        return self.splines.size

    def runs(self, *x: FloatArray) -> list[Run]:
        return [self.splines.run(x[0])]

    def combine(self, coef: FloatArray, *x: FloatArray) -> FloatArray:
        return self.splines.combine(x[0], coef, exact_flats=bool(self.sign))

    def grid(self) -> tuple[Columns, list[FloatArray]]:
        points = self.splines.grid(_CURVE_POINTS)
        return {"x": points}, [points]


@dataclass(frozen=True, eq=False)
class Season(Smooth):
    """A curve in where a date lies within a cycle of the calendar, by the clock of a ``zone``."""

    cycle: str
    zone: Zone = field(default_factory=Zone)

    def phase(self, days: FloatArray) -> FloatArray:
        return EVERY_CYCLE[self.cycle].phase(self.zone.local(days))

    def turn(self, start: float, length: float, count: int) -> tuple[Columns, list[FloatArray]]:
        """A grid of the times in one turn of the cycle."""
        days = start + np.linspace(0, length, count, endpoint=False)
        phases, first = np.unique(self.phase(days), return_index=True)
        return {"x": phases}, [days[first]]

    def runs(self, *x: FloatArray) -> list[Run]:
        return super().runs(self.phase(x[0]))

    def combine(self, coef: FloatArray, *x: FloatArray) -> FloatArray:
        return super().combine(coef, self.phase(x[0]))

    def grid(self) -> tuple[Columns, list[FloatArray]]:
        cycle, count = EVERY_CYCLE[self.cycle], max(_CURVE_POINTS, 2 * self.size)
        start = cycle.start - self.zone.offsets(np.array([cycle.start * 1.0]))[0]
        return self.turn(start, int(cycle.days), count)


@dataclass(frozen=True, eq=False)
class Varying(Term, ABC):
    """A ``curve`` whose coefficients vary, as sums over one or more ``copies`` of its basis."""

    curve: Smooth

    @property
    def copies(self) -> int:
        return 1

    @property
    def size(self) -> int:
        return self.copies * self.curve.size


@dataclass(frozen=True, eq=False)
class Growth(Varying):
    """What a cycle has gained by the date ``last``, and lacked at ``first``. It stops there."""

    first: float
    last: float

    kind = "growth"

    def runs(self, *x: FloatArray) -> list[Run]:
        ramp = np.interp(x[0], [self.first, self.last], [-1, 1])
        return [Run(start, values * ramp) for start, values in self.curve.runs(*x)]

    def grid(self) -> tuple[Columns, list[FloatArray]]:
        assert isinstance(self.curve, Season)
        return self.curve.turn(self.last, EVERY_CYCLE[self.curve.cycle].days, _CURVE_POINTS)


@dataclass(frozen=True, eq=False)
class ByLevel(Varying):
    """How the curve of each of a category's ``levels`` departs from the common one.

    If only some levels have a curve, ``places`` gives each code's among ``levels``, or -1.
    """

    levels: Any
    places: IntArray | None = None

    kind = "by level"

    @property
    def copies(self) -> int:
        return len(self.levels)

    def runs(self, *x: FloatArray) -> list[Run]:
        codes = x[1].astype(np.intp)
        if self.places is not None:
            codes = np.where(codes >= 0, self.places[codes], -1)
        first = np.maximum(codes, 0) * self.curve.size
        return [
            Run(first + start, values * (codes >= 0)) for start, values in self.curve.runs(x[0])
        ]

    def grid(self) -> tuple[Columns, list[FloatArray]]:
        shown, (points,) = self.curve.grid()
        codes = np.repeat(np.arange(self.copies), len(points))
        table = {"x": np.tile(shown["x"], self.copies), "level": [self.levels[k] for k in codes]}
        if self.places is not None:
            codes = np.flatnonzero(self.places >= 0)[codes]
        return table, [np.tile(points, self.copies), codes * 1.0]


@dataclass(frozen=True, eq=False)
class Surface(Term):
    """The products of two columns' splines. The second's index varies faster."""

    first: Splines
    second: Splines

    kind = "surface"

    @property
    def size(self) -> int:
        return self.first.size * self.second.size

    def runs(self, *x: FloatArray) -> list[Run]:
        outer, inner = self.first.run(x[0]), self.second.run(x[1])
        return [
            Run((outer.start + k) * self.second.size + inner.start, value * inner.values)
            for k, value in enumerate(outer.values)
        ]

    def grid(self) -> tuple[Columns, list[FloatArray]]:
        sides = self.first.grid(_SURFACE_POINTS), self.second.grid(_SURFACE_POINTS)
        points = [side.ravel() for side in np.meshgrid(*sides, indexing="ij")]
        return {"x": points[0], "x2": points[1]}, points


@dataclass(frozen=True, eq=False)
class Levels(Term):
    """An effect for each of a category's ``levels``. One that was never seen has none.

    ``places`` gives each level's basis function: its own, unless rare levels had to share one.
    """

    levels: Any
    places: IntArray

    kind = "category"

    @cached_property
    def size(self) -> int:
        return int(self.places.max()) + 1

    def runs(self, *x: FloatArray) -> list[Run]:
        codes = x[0].astype(np.intp)
        return [Run(self.places[codes], (codes >= 0)[None] * 1.0)]

    def grid(self) -> tuple[Columns, list[FloatArray]]:
        return {"level": self.levels}, [np.arange(len(self.places), dtype=np.float64)]
