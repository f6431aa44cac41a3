"""The nearest point of a polyhedral cone, which is what a monotone fit comes down to.

References
----------
Lawson and Hanson (1974), Solving Least Squares Problems, chapter 23.
"""

from typing import NamedTuple

import numpy as np

from tikhon.plain import FloatArray

_STEPS_PER_CONSTRAINT = 50


class Projection(NamedTuple):
    """``normals`` has orthonormal columns that span the constraints which hold ``point`` back."""

    point: FloatArray
    normals: FloatArray


def non_negative(matrix: FloatArray, target: FloatArray) -> FloatArray:
    """Non-negative least squares, with an answer that does not depend on any units."""
    from scipy.optimize import nnls

    lengths, size = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), np.abs(target).max() or 1
    limit = _STEPS_PER_CONSTRAINT * matrix.shape[1]
    return nnls(matrix / lengths, target / size, maxiter=limit)[0] * size / lengths


def project(constraints: FloatArray, point: FloatArray) -> Projection:
    """Onto the points u with ``constraints @ u >= 0``, by way of the dual problem."""
    if (constraints @ point >= 0).all():
        return Projection(point, np.zeros((len(point), 0)))
    multipliers = non_negative(constraints.T, -point)
    normals = np.linalg.qr(constraints[multipliers > 0].T)[0]
    # The multipliers can be vast where constraints are nearly parallel, so they are not summed.
    return Projection(point - normals @ (normals.T @ point), normals)
