"""Polynomials: computed about the middle of each column's range, reported as plain monomials."""

from dataclasses import dataclass
from itertools import product
from math import comb, prod

import numpy as np

from tikhon.bases.basis import Basis, check_count, number, shifted
from tikhon.bases.products import Products, two_valued, up_to_degree
from tikhon.plain import FloatArray


@dataclass(frozen=True)
class Polynomial(Basis):
    """Powers of the numeric columns, and their products.

    Parameters
    ----------
    degree : int, optional
        The highest total degree. By default 8 for one column, and 2 for several.
    interactions : bool
        Whether to include products of different columns.
    rescale : bool
        Whether terms are monomials of columns mapped to [-1, 1], so that a penalty or a choice
        among them does not depend on the columns' origins. Reported weights are always those of
        the raw monomials.
    """

    degree: int | None = None
    interactions: bool = True
    rescale: bool = True

    def __post_init__(self) -> None:
        check_count("degree", self.degree)

    def adapt(self, x: FloatArray, weights: FloatArray) -> "Monomials":
        factors = up_to_degree(two_valued(x), self.degree, self.interactions, each=1)
        basis = Monomials(factors, *middle_and_radius(x))
        return basis if self.rescale else basis.raw


@dataclass(frozen=True, eq=False)
class Monomials(Products):
    """Products of powers of ``(x - middle) / radius``."""

    middle: FloatArray
    radius: FloatArray

    @property
    def raw(self) -> "Monomials":
        return Monomials(self.factors, np.zeros_like(self.middle), np.ones_like(self.radius))

    def functions(self, x: FloatArray, count: int) -> FloatArray:
        table = np.empty((count + 2, *x.T.shape), dtype=x.dtype)
        table[0], table[1] = 1, ((x - self.middle) / self.radius).T
        for power in range(2, count + 1):
            self._advance(table, power)
        return table

    def _advance(self, table: FloatArray, power: int) -> None:
        np.multiply(table[power - 1], table[1], out=table[power])

    def spell(self, name: str, column: int, function: int) -> str:
        base = shifted(name, self.middle[column])
        if self.radius[column] != 1:
            base = f"({base}/{number(self.radius[column])})"
        return base if function == 1 else f"{base}^{function}"

    def centred(self, weights: FloatArray) -> tuple["Monomials", FloatArray]:
        """The same function in powers of the rescaled columns. Row 0 weighs the constant."""
        return self, weights

    def uncentred(self, weights: FloatArray) -> FloatArray:
        """The same function in raw monomials, by the binomial theorem."""
        weights = self.centred(weights)[1]
        scale = 1 / self.radius.astype(weights.dtype)
        shift = -self.middle * scale
        position = {term: row for row, term in enumerate([(), *self.terms])}
        raw = np.zeros_like(weights)
        # Weights too large for a float are reported as such; predictions don't use them.
        with np.errstate(over="ignore", invalid="ignore"):
            for term, row in position.items():
                for powers in product(*(range(k + 1) for _, k in term)):
                    parts = [(j, k, i) for (j, k), i in zip(term, powers, strict=True)]
                    share = prod(
                        float(comb(k, i)) * scale[j] ** i * shift[j] ** (k - i) for j, k, i in parts
                    )
                    raw[position[tuple((j, i) for j, _, i in parts if i)]] += share * weights[row]
        return raw

    def cancellation(self, weights: FloatArray) -> float:
        """How many times larger the raw terms get than the rescaled ones, within the range."""
        with np.errstate(over="ignore", invalid="ignore"):
            largest = np.append(1, self.raw.columns((np.abs(self.middle) + self.radius)[None]))
            raw = np.tensordot(largest, np.abs(self.uncentred(weights)), 1)
            size = np.maximum(np.abs(weights).sum(axis=0), 1e-300)
            return float(np.nan_to_num(raw / size, nan=np.inf).max())


@dataclass(frozen=True, eq=False)
class Chebyshev(Monomials):
    """Chebyshev's polynomials of one column. They stay far from collinear at any degree."""

    def _advance(self, table: FloatArray, power: int) -> None:
        super()._advance(table, power)
        table[power] *= 2
        table[power] -= table[power - 2]

    def centred(self, weights: FloatArray) -> tuple[Monomials, FloatArray]:
        powers = np.eye(len(weights), dtype=weights.dtype)
        for k in range(2, len(powers)):
            powers[:, k] = 2 * np.roll(powers[:, k - 1], 1) - powers[:, k - 2]
        return Monomials(self.factors, self.middle, self.radius), np.tensordot(powers, weights, 1)

    def of_powers(self, raw: bool) -> FloatArray:
        """Column k weighs these terms into power k + 1 of raw or rescaled x, less a constant."""
        shift, scale = (self.middle[0], self.radius[0]) if raw else (0.0, 1.0)
        size = len(self.factors) + 1
        times_x = shift * np.eye(size) + scale / 2 * (np.eye(size, k=1) + np.eye(size, k=-1))
        times_x[1:2, 0] = scale
        powers = np.eye(size)
        for k in range(1, size):
            powers[:, k] = times_x @ powers[:, k - 1]
        return powers[1:, 1:]


def middle_and_radius(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    low, high = x.min(axis=0), x.max(axis=0)
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1)
