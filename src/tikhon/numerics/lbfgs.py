"""Limited-memory BFGS: the inverse Hessian times a gradient, in single or double precision.

A solver calls ``first_loop``, applies its first guess at the inverse Hessian (``rescale``, if it
has no better one), and calls ``second_loop``. The line search is its own.

References
----------
Nocedal and Wright (2006), Numerical Optimization, 2nd edition, algorithm 7.4.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray, IntArray


class Memory(NamedTuple):
    """A ring of the last of ``taken[0]`` steps, their changes in gradient, and the dot products."""

    steps: FloatArray
    changes: FloatArray
    products: FloatArray
    taken: IntArray

    @classmethod
    def empty(cls, length: int, size: int, dtype: DTypeLike = np.float64) -> "Memory":
        steps, changes = np.zeros((2, length, size), dtype)
        return cls(steps, changes, np.zeros(length), np.zeros(1, np.int64))


@jit
def dot(a: FloatArray, b: FloatArray) -> float:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return np.float64(total)


@jit
def axpy(target: FloatArray, factor: float, values: FloatArray) -> None:
    rounded = target.dtype.type(factor)
    for i in range(len(target)):
        target[i] += rounded * values[i]


@jit
def remember(memory: Memory, step: FloatArray, change: FloatArray, product: float) -> None:
    """``product`` is ``step @ change``, and must be positive."""
    k = memory.taken[0] % len(memory.steps)
    memory.taken[0] += 1
    memory.products[k] = product
    for p in range(len(step)):
        memory.steps[k, p], memory.changes[k, p] = step[p], change[p]


@jit
def first_loop(memory: Memory, vector: FloatArray) -> FloatArray:
    """In place, like the next two. Returns the multipliers that ``second_loop`` takes."""
    multipliers = np.empty(min(memory.taken[0], len(memory.steps)))
    for age in range(len(multipliers)):
        k = (memory.taken[0] - 1 - age) % len(memory.steps)
        multipliers[age] = dot(memory.steps[k], vector) / memory.products[k]
        axpy(vector, -multipliers[age], memory.changes[k])
    return multipliers


@jit
def rescale(memory: Memory, vector: FloatArray) -> None:
    if memory.taken[0]:
        k = (memory.taken[0] - 1) % len(memory.steps)
        scale = vector.dtype.type(memory.products[k] / dot(memory.changes[k], memory.changes[k]))
        for p in range(len(vector)):
            vector[p] *= scale


@jit
def second_loop(memory: Memory, multipliers: FloatArray, vector: FloatArray) -> None:
    steps, changes, products, taken = memory
    for age in range(len(multipliers) - 1, -1, -1):
        k = (taken[0] - 1 - age) % len(steps)
        axpy(vector, multipliers[age] - dot(changes[k], vector) / products[k], steps[k])
