"""Products with a design whose rows are a few short runs of nonzero values.

Run ``a`` of row ``i`` begins at column ``starts[a, i]`` and holds the values
``values[slots[a] : slots[a + 1], i]``: four for a cubic spline, or else one. Runs of four come
first. The loops take a pair of runs at a time, so the part of the matrix in use stays in cache.
"""

from tikhon.numerics.jit import jit
from tikhon.plain import FloatArray, IntArray


@jit
def multiply(
    starts: IntArray, values: FloatArray, slots: IntArray, coef: FloatArray, out: FloatArray
) -> None:
    """Add ``Z @ coef`` to ``out``."""
    for a in range(len(starts)):
        start, v = starts[a], values[slots[a] : slots[a + 1]]
        if len(v) == 1:
            for i in range(len(out)):
                out[i] += v[0, i] * coef[start[i]]
        else:
            for i in range(len(out)):
                total = 0.0
                for k in range(4):
                    total += v[k, i] * coef[start[i] + k]
                out[i] += total


@jit
def multiply_transposed(
    starts: IntArray, values: FloatArray, slots: IntArray, column: FloatArray, out: FloatArray
) -> None:
    """Add ``Z.T @ column`` to ``out``."""
    for a in range(len(starts)):
        start, v = starts[a], values[slots[a] : slots[a + 1]]
        if len(v) == 1:
            for i in range(len(column)):
                out[start[i]] += v[0, i] * column[i]
        else:
            for i in range(len(column)):
                at, factor = start[i], column[i]
                for k in range(4):
                    out[at + k] += v[k, i] * factor


@jit
def multiply_matrix_transposed(
    starts: IntArray, values: FloatArray, slots: IntArray, matrix: FloatArray, out: FloatArray
) -> None:
    """Add ``Z.T @ matrix`` to ``out``. The matrix's columns fill the SIMD lanes."""
    for i in range(len(matrix)):
        for a in range(len(starts)):
            for k in range(slots[a + 1] - slots[a]):
                value, row, target = values[slots[a] + k, i], matrix[i], out[starts[a, i] + k]
                for lane in range(len(row)):
                    target[lane] += value * row[lane]


@jit
def fill_columns(
    starts: IntArray, values: FloatArray, slots: IntArray, first: int, out: FloatArray
) -> None:
    """Add the columns of Z from ``first`` on to the rows of ``out``."""
    for a in range(len(starts)):
        for k in range(slots[a + 1] - slots[a]):
            for i in range(out.shape[1]):
                at = starts[a, i] + k - first
                if 0 <= at < len(out):
                    out[at, i] += values[slots[a] + k, i]


@jit
def add_products(
    starts: IntArray,
    values: FloatArray,
    slots: IntArray,
    weights: FloatArray,
    dense_runs: int,
    out: FloatArray,
) -> None:
    """Add half of ``Z.T @ W @ Z`` to ``out``: the rest is its transpose.

    Runs from ``dense_runs`` on have rows in ``out`` and no columns, and their products are whole.
    """
    for a in range(len(starts)):
        down, u = starts[a], values[slots[a] : slots[a + 1]]
        for b in range(min(a + 1, dense_runs)):
            across, v = starts[b], values[slots[b] : slots[b + 1]]
            share = 0.5 if a == b else 1.0
            if len(v) == 1:
                for i in range(len(weights)):
                    out[down[i], across[i]] += share * weights[i] * u[0, i] * v[0, i]
            elif len(u) == 1:
                for i in range(len(weights)):
                    row, column, factor = down[i], across[i], weights[i] * u[0, i]
                    for k in range(4):
                        out[row, column + k] += factor * v[k, i]
            else:
                for i in range(len(weights)):
                    row, column, weight = down[i], across[i], share * weights[i]
                    v0, v1, v2, v3 = v[0, i], v[1, i], v[2, i], v[3, i]
                    for k in range(4):
                        factor = weight * u[k, i]
                        out[row + k, column] += factor * v0
                        out[row + k, column + 1] += factor * v1
                        out[row + k, column + 2] += factor * v2
                        out[row + k, column + 3] += factor * v3


@jit
def add_quadratic(
    starts: IntArray,
    values: FloatArray,
    slots: IntArray,
    matrix: FloatArray,
    dense_runs: int,
    out: FloatArray,
) -> None:
    """Add ``z @ matrix @ z`` for each row z, but for the squares of runs from ``dense_runs`` on."""
    for a in range(len(starts)):
        down, u = starts[a], values[slots[a] : slots[a + 1]]
        for b in range(min(a + 1, dense_runs)):
            across, v = starts[b], values[slots[b] : slots[b + 1]]
            times = 1.0 if a == b else 2.0
            if len(v) == 1:
                for i in range(len(out)):
                    out[i] += times * u[0, i] * v[0, i] * matrix[down[i], across[i]]
            elif len(u) == 1:
                for i in range(len(out)):
                    total = 0.0
                    for k in range(4):
                        total += v[k, i] * matrix[down[i], across[i] + k]
                    out[i] += times * u[0, i] * total
            else:
                for i in range(len(out)):
                    row, column, total = down[i], across[i], 0.0
                    v0, v1, v2, v3 = v[0, i], v[1, i], v[2, i], v[3, i]
                    for k in range(4):
                        total += u[k, i] * (
                            matrix[row + k, column] * v0
                            + matrix[row + k, column + 1] * v1
                            + matrix[row + k, column + 2] * v2
                            + matrix[row + k, column + 3] * v3
                        )
                    out[i] += times * total
