"""Terms that are products of functions of single columns."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tikhon.bases.basis import Basis
from tikhon.errors import InputError
from tikhon.plain import BoolArray, FloatArray, IntArray

MAX_TERMS = 200_000

Term = tuple[tuple[int, int], ...]
"""The factors of a product, each a column and the number (from 1) of one of its functions."""


@dataclass(frozen=True, eq=False)
class Products(Basis):
    """``factors`` is shaped (terms, factors, 2). Function 0, the constant, pads short terms."""

    factors: IntArray

    @abstractmethod
    def functions(self, x: FloatArray, count: int) -> FloatArray:
        """Functions 0 to ``count`` of each column, shaped (functions, columns, rows)."""

    @abstractmethod
    def spell(self, name: str, column: int, function: int) -> str: ...

    @cached_property
    def terms(self) -> list[Term]:
        return [tuple((j, k) for j, k in term if k) for term in self.factors.tolist()]

    def columns(self, x: FloatArray) -> FloatArray:
        column, function = self.factors.T
        table = self.functions(x, int(function.max(initial=0)))
        product = table[function[0], column[0]]
        for more in range(1, len(column)):
            product *= table[function[more], column[more]]
        return product.T

    def names(self, inputs: Sequence[str]) -> list[str]:
        return ["*".join(self.spell(inputs[j], j, k) for j, k in term) for term in self.terms]

    def inputs(self) -> list[list[int]]:
        return [[j for j, _ in term] for term in self.terms]


def in_sequence(count: int) -> IntArray:
    """The first functions of a single column, as ``factors``."""
    return np.column_stack([np.zeros(count, dtype=np.intp), np.arange(1, count + 1)])[:, None]


def two_valued(x: FloatArray) -> BoolArray:
    return ((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0)


def up_to_degree(binary: BoolArray, degree: int | None, interactions: bool, each: int) -> IntArray:
    """The ``factors`` of all products up to a total degree, with ``each`` functions per degree.

    A ``binary`` column gets one function, since any other would repeat it.
    """
    width = len(binary)
    degree = degree or (8 if width == 1 else 2)
    by_degree: list[list[Term]] = [[()]]
    room = MAX_TERMS
    for total in range(1, degree + 1):
        terms: list[Term] = []
        for own in range(total, 0 if interactions else total - 1, -1):
            for start in by_degree[total - own]:
                terms += [
                    (*start, (j, k))
                    for j in range(start[-1][0] + 1 if start else 0, width)
                    for k in range((own - 1) * each + 1, own * each + 1)
                    if k == 1 or not binary[j]
                ]
                if len(terms) > room:
                    raise InputError(
                        f"Degree {degree} in {width:,} columns makes over {MAX_TERMS:,} terms, "
                        "which is the limit. Lower the degree, or set interactions=False."
                    )
        room -= len(terms)
        by_degree.append(sorted(terms, key=lambda term: [(j, -k // each) for j, k in term]))
    terms = [term for same in by_degree[1:] for term in same]
    longest = max(map(len, terms))
    return np.array([term + ((0, 0),) * (longest - len(term)) for term in terms], dtype=np.intp)
