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


def project(constraints: FloatArray, point: FloatArray) -> Projection:
    """Onto the points u with ``constraints @ u >= 0``, by non-negative least squares on the dual."""
    from scipy.optimize import nnls

    if (constraints @ point >= 0).all():
        return Projection(point, np.zeros((len(point), 0)))
    units = constraints.T / np.maximum(np.linalg.norm(constraints, axis=1), 1e-300)
    target = -point / np.linalg.norm(point)
    multipliers = nnls(units, target, maxiter=_STEPS_PER_CONSTRAINT * len(constraints))[0]
    normals = np.linalg.qr(units[:, multipliers > 0])[0]
    # The multipliers can be vast where constraints are nearly parallel, so they are not summed.
    return Projection(point - normals @ (normals.T @ point), normals)
