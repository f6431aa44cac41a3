"""Sines and cosines."""

from dataclasses import dataclass

import numpy as np

from tikhon.bases.basis import Basis, check_count, check_length, number, shifted
from tikhon.bases.products import Products, two_valued, up_to_degree
from tikhon.plain import FloatArray


@dataclass(frozen=True)
class Trigonometric(Basis):
    """The sine and cosine of each harmonic of the numeric columns, and their products.

    Parameters
    ----------
    degree : int, optional
        The highest harmonic, or sum of harmonics in a product. By default 8 for one column, and
        2 for several.
    period : float, optional
        In the columns' units, with phases counted from 0. By default each column's own range
        plus one average step, counted from its least value: months 1 to 12 get the period 12.
    interactions : bool
        Whether to include products of different columns.
    """

    degree: int | None = None
    period: float | None = None
    interactions: bool = True

    def __post_init__(self) -> None:
        check_count("degree", self.degree)
        check_length("period", self.period)

    def adapt(self, x: FloatArray, weights: FloatArray) -> "Waves":
        # Under a given period, the first sine need not tell two values apart.
        binary = two_valued(x) & (self.period is None)
        return Waves(up_to_degree(binary, self.degree, self.interactions, each=2), *self.cycles(x))

    def cycles(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Where each column's cycle starts, and how long it is."""
        if self.period is not None:
            return np.zeros(x.shape[1]), np.full(x.shape[1], float(self.period))
        steps = np.array([len(np.unique(column)) - 1 for column in x.T])
        span = np.ptp(x, axis=0)
        # A sine vanishes at both ends of half a cycle, so two values are set a quarter apart.
        period = np.where(steps > 1, span + span / np.maximum(steps, 1), 4 * span)
        return x.min(axis=0), np.where(steps > 0, period, 1)


@dataclass(frozen=True, eq=False)
class Waves(Products):
    """Function 2k - 1 of a column is the sine of harmonic k, and function 2k is its cosine."""

    origin: FloatArray
    period: FloatArray

    def functions(self, x: FloatArray, count: int) -> FloatArray:
        phase = np.fmod(x - self.origin, self.period) / self.period
        first = np.exp(2j * np.pi * phase.T)
        table = np.empty((count + 2, *first.shape), dtype=x.dtype)
        table[0] = 1
        wave = first.copy()
        for function in range(1, count + 1, 2):
            table[function], table[function + 1] = wave.imag, wave.real
            wave *= first
        # On a regular grid some sines are zero throughout; scaling must not blow up their rounding.
        used = table[: count + 1]
        used[np.abs(used) < 1e-10] = 0
        return table

    def spell(self, name: str, column: int, function: int) -> str:
        harmonic = f"{(function + 1) // 2}*" * (function > 2)
        angle = f"{harmonic}{shifted(name, self.origin[column])}/{number(self.period[column])}"
        return f"{'sin' if function % 2 else 'cos'}(2*pi*{angle})"
