"""A quadratic as coordinate descent reads and moves it, one coefficient at a time."""

from typing import NamedTuple

import numpy as np

from tikhon.numerics.jit import inner
from tikhon.plain import FloatArray, IntArray, Matrix, is_sparse

GRAM, DENSE, SPARSE = range(3)


class Columns(NamedTuple):
    """A Gram matrix, a design with a row per column, or a CSC design with data ``matrix[0]``.

    With several ``targets`` under squared loss, each column's coefficients lie side by side.
    """

    kind: int
    matrix: FloatArray
    indptr: IntArray = np.zeros(0, np.uint64)
    indices: IntArray = np.zeros(0, np.uint32)
    targets: int = 1


def columns_of(matrix: Matrix) -> Columns:
    """From a row per column, as an array or in CSR form."""
    if not is_sparse(matrix):
        return Columns(DENSE, np.ascontiguousarray(matrix))
    indptr, indices = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32)
    return Columns(SPARSE, matrix.data[None], indptr, indices)


class Quadratic(NamedTuple):
    """A quadratic in the coefficients, whose ``gradient`` follows them as they move.

    With a Gram matrix, that is ``gradient[0]``. With a design, ``gradient[k]`` is in each row's
    output k, and a row's Hessian is ``diag(hessian) - outer(coupling, coupling)``. The second part
    of that is summed in ``coupled``, which is empty if there is only one output.
    """

    columns: Columns
    width: int
    gradient: FloatArray
    hessian: FloatArray
    coupling: FloatArray
    coupled: FloatArray


@inner
def _output_and_column(q: Quadratic, j: int) -> tuple[int, int]:
    targets = q.columns.targets
    if targets > 1:
        return j % targets, j // targets
    # Most fits have one output, and a division costs as much as a short column.
    return (0, j) if j < q.width else (j // q.width, j % q.width)


@inner
def gradient_in(q: Quadratic, j: int) -> float:
    """This and ``move`` are kept short, so that the compiler inlines them."""
    return float(q.gradient[0, j]) if q.columns.kind == GRAM else _gradient_from_rows(q, j)


@inner
def _gradient_from_rows(q: Quadratic, j: int) -> float:
    kind, matrix, indptr, indices, _ = q.columns
    k, j = _output_and_column(q, j)
    total = matrix.dtype.type(0)
    if kind == SPARSE:
        for at in range(indptr[j], indptr[j + 1]):
            i = indices[at]
            cross = q.coupling[k, i] * q.coupled[i] if len(q.coupled) else matrix.dtype.type(0)
            total += matrix[0, at] * (q.gradient[k, i] - cross)
    else:
        for i in range(matrix.shape[1]):
            total += matrix[j, i] * q.gradient[k, i]
        for i in range(len(q.coupled)):
            total -= matrix[j, i] * q.coupling[k, i] * q.coupled[i]
    return float(total)


@inner
def hessian_diagonal(q: Quadratic, j: int) -> float:
    kind, matrix, indptr, indices, targets = q.columns
    if kind == GRAM:
        return float(matrix[j // targets, j // targets])
    k, j = _output_and_column(q, j)
    total = matrix.dtype.type(0)
    if kind == SPARSE:
        for at in range(indptr[j], indptr[j + 1]):
            cross = q.coupling[k, indices[at]] ** 2 if len(q.coupled) else matrix.dtype.type(0)
            total += matrix[0, at] ** 2 * (q.hessian[k, indices[at]] - cross)
    elif len(q.coupled):
        for i in range(matrix.shape[1]):
            total += matrix[j, i] ** 2 * (q.hessian[k, i] - q.coupling[k, i] ** 2)
    else:
        for i in range(matrix.shape[1]):
            total += matrix[j, i] * matrix[j, i] * q.hessian[k, i]
    return float(total)


@inner
def move(q: Quadratic, j: int, step: float) -> None:
    if q.columns.kind == GRAM and q.columns.targets == 1:
        _add_row(q.gradient, q.columns.matrix, j, step)
    else:
        _move_output(q, j, step)


@inner
def _add_row(gradient: FloatArray, matrix: FloatArray, j: int, step: float) -> None:
    delta = matrix.dtype.type(step)
    for i in range(matrix.shape[1]):
        gradient[0, i] += delta * matrix[j, i]


@inner
def _move_output(q: Quadratic, j: int, step: float) -> None:
    kind, matrix, indptr, indices, targets = q.columns
    delta = matrix.dtype.type(step)
    k, j = _output_and_column(q, j)
    if kind == GRAM:
        for i in range(matrix.shape[1]):
            q.gradient[0, i * targets + k] += delta * matrix[j, i]
    elif kind == SPARSE:
        for at in range(indptr[j], indptr[j + 1]):
            i = indices[at]
            q.gradient[k, i] += delta * matrix[0, at] * q.hessian[k, i]
            if len(q.coupled):
                q.coupled[i] += delta * matrix[0, at] * q.coupling[k, i]
    else:
        for i in range(matrix.shape[1]):
            q.gradient[k, i] += delta * matrix[j, i] * q.hessian[k, i]
        for i in range(len(q.coupled)):
            q.coupled[i] += delta * matrix[j, i] * q.coupling[k, i]


@inner
def add_hessian(probe: Quadratic, active: IntArray, hessian: FloatArray) -> None:
    """Add the quadratic's own Hessian, as the gradients after a unit move from none."""
    for i in range(len(active)):
        for k in range(len(probe.gradient)):
            for row in range(probe.gradient.shape[1]):
                probe.gradient[k, row] = 0
        for row in range(len(probe.coupled)):
            probe.coupled[row] = 0
        move(probe, active[i], 1.0)
        for j in range(i + 1):
            hessian[i, j] += gradient_in(probe, active[j])
