"""Candidates, and the curve of their risks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tikhon.errors import InputError
from tikhon.plain import Columns, FloatArray, IntArray, Knobs, Plain

KnobValues: TypeAlias = float | Sequence[float] | np.ndarray[Any, Any] | None
"""What a user gives for a knob: nothing (search), one value, or the candidates."""

MAX_CANDIDATES = 100_000
# A curve that gains less than this share at its edge has levelled out.
_FLAT = 1e-7


@dataclass(frozen=True, eq=False)
class Axis:
    """Every value that one knob may take, simplest first, and how to search among them.

    The search scores the positions ``start`` (by default all). It then goes on past either end
    while the best point is among the last ``margin`` scored there, and halves the gaps beside
    the best point until there are none. A family with costly fits starts from a sparse few.
    """

    name: str
    values: np.ndarray[Any, Any]
    start: Sequence[int] | None = None
    margin: int = 1

    @classmethod
    def given(
        cls, name: str, values: KnobValues, *, counts: bool = False, least: float = 0
    ) -> "Axis":
        """A user's candidates. Fewer is simpler for ``counts``; more is for anything else."""
        try:
            array = np.unique(np.asarray(values, dtype=np.float64))
        except (TypeError, ValueError):
            array = np.empty(0)
        valid = np.isfinite(array) & (array >= least) & (not counts or array == np.round(array))
        if not (len(array) and valid.all()):
            kind = "whole numbers" if counts else "finite numbers"
            raise InputError(
                f"{name} must be None, or one or more {kind} from {least:g} up, not {values!r}."
            )
        return cls(name, array.astype(np.int64) if counts else array[::-1])

    @property
    def first(self) -> np.ndarray[Any, Any]:
        if self.start is None:
            return self.values
        return self.values[np.unique(np.clip(self.start, 0, len(self.values) - 1))]

    def positions(self, values: Any) -> IntArray:
        order = np.argsort(self.values, kind="stable")
        return order[np.searchsorted(self.values, values, sorter=order)]

    def wanted(self, scored: Any, risk: FloatArray) -> np.ndarray[Any, Any]:
        """The values to have scored next, given candidates' values and one target's risks."""
        done, which = np.unique(self.positions(scored), return_inverse=True)
        profile = np.full(len(done), np.inf)
        np.fmin.at(profile, which, risk)
        best = int(np.argmin(profile))
        beside = done[max(best - 1, 0) : best + 2]
        more = [done, (beside[1:] + beside[:-1]) // 2]
        for sign, ends, risks in ((1, done, profile), (-1, done[::-1], profile[::-1])):
            inner = risks[: -self.margin].min(initial=np.inf)
            if risks[-self.margin :].min() < inner - _FLAT * min(abs(inner), 1e300):
                stride = abs(ends[-1] - ends[-2]) if len(ends) > 1 else 1
                more.append(ends[-1] + sign * stride * np.arange(1, self.margin + 1))
        return self.values[np.unique(np.clip(np.concatenate(more), 0, len(self.values) - 1))]


def ladder(first: float, last: float, per_decade: float) -> FloatArray:
    """A geometric sequence from ``first`` to just past ``last``, for an automatic axis."""
    decades = np.log10(last / first)
    steps = np.arange(int(np.ceil(abs(decades) * per_decade - 1e-6)) + 1)
    return first * 10 ** (np.sign(decades) * steps / per_decade)


def grid(**values: Any) -> Knobs:
    """Every combination of the knobs' values; the last knob varies fastest."""
    arrays = {name: np.atleast_1d(value) for name, value in values.items()}
    shape = [len(array) for array in arrays.values()]
    if (count := np.prod(shape, dtype=float)) > MAX_CANDIDATES:
        raise InputError(
            f"There are {count:,.0f} candidates, and the limit is {MAX_CANDIDATES:,}. "
            "Give fewer, or None for an automatic search."
        )
    knobs = np.empty(shape, dtype=[(name, array.dtype) for name, array in arrays.items()])
    for name, spread in zip(arrays, np.ix_(*arrays.values()), strict=True):
        knobs[name] = spread
    return knobs.ravel()


@dataclass(frozen=True, eq=False)
class Curve(Plain):
    """One row per candidate, simplest first. Many targets add a last axis.

    Attributes
    ----------
    knob : record array
        One field per knob.
    risk, se : ndarray
        The estimate of prediction risk and its standard error (NaN where there is none).
    train, dof : ndarray
        The risk on the training rows, and the degrees of freedom (NaN where there are none).
    folds : ndarray of shape (candidates, folds)
        Each fold's risk. It has no columns unless the estimate resamples.
    """

    knob: Knobs
    risk: FloatArray
    se: FloatArray
    train: FloatArray
    dof: FloatArray
    folds: FloatArray

    def __len__(self) -> int:
        return len(self.knob)

    def columns(self) -> Columns:
        """The curve as a dict of columns, which any frame library takes."""
        knobs = {name: self.knob[name] for name in self.knob.dtype.names}
        return knobs | {"risk": self.risk, "se": self.se, "train": self.train, "dof": self.dof}
