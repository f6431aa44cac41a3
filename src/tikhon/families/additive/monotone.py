"""Monotone terms. A spline rises everywhere if its coefficients do, and those form a cone.

References
----------
Wood (1994), Monotonic smoothing splines fitted by cross validation, SIAM J. Sci. Comput. 15.
Meyer and Woodroofe (2000), On the degrees of freedom in shape-restricted regression, Ann. Statist.
28: they are those of the linear fit on the cone's face.
"""

from copy import copy
from functools import cached_property

import numpy as np

from tikhon.families.additive.block_ridge import Equations, Factor
from tikhon.families.additive.terms import Term
from tikhon.numerics.cones import Projection, project
from tikhon.plain import FloatArray, IntArray

_ROUNDING = 1e-11  # A step below this share of the largest coefficient is held at zero.


def rises(term: Term, coef: FloatArray) -> FloatArray:
    """What must not be negative, from a monotone term's coefficients along the first axis."""
    return term.sign * (np.diff(coef, axis=0) if term.size > 1 else coef)


def without_rounding(term: Term, coef: FloatArray, size: float) -> FloatArray:
    """Coefficients that are equal to the last bit where flat. ``size`` is the model's largest."""
    steps = rises(term, coef)
    steps = term.sign * np.where(steps > _ROUNDING * size, steps, 0.0)
    return np.cumsum([coef[0], *steps]) if term.size > 1 else steps


class ConeFactor(Factor):
    """A factor whose coefficients obey ``cone @ coef[:dense] >= 0``.

    Its determinant and traces stay those of the free fit. So REML charges a term for all the
    freedom that its prior gives, and credits it only with what it explains under the constraint.
    """

    def __init__(
        self, equations: Equations, edges: IntArray, lambdas: FloatArray, cone: FloatArray
    ) -> None:
        super().__init__(equations, edges, lambdas)
        self.cone = cone

    @cached_property
    def coef(self) -> FloatArray:
        return self.root @ self._projection.point + self._own(self.equations.moment)

    def feasible(self, coef: FloatArray) -> FloatArray:
        whitened = self.lower.T @ coef[: self.dense]
        return coef + self.root @ (project(self._constraints, whitened).point - whitened)

    def response(self, right: FloatArray) -> FloatArray:
        held = self.root @ self._projection.normals
        return self.solve(right) - held @ (held.T @ right)

    @cached_property
    def face(self) -> Factor:
        normals, face = self._projection.normals, copy(self)
        vars(face).pop("dof", None)
        vars(face)["root"] = self.root - (self.root @ normals) @ normals.T
        return face

    @cached_property
    def held(self) -> FloatArray:
        normals = self._projection.normals
        shares = np.einsum("ij,ij->i", self.root[: self.dense] @ normals, self.lower @ normals)
        return self.by_block(np.pad(shares, (0, len(self.pivots))))

    @cached_property
    def _constraints(self) -> FloatArray:
        """The cone in the coordinates in which the penalized squared error is a plain distance."""
        return self.cone @ self.root[: self.dense]

    @cached_property
    def _projection(self) -> Projection:
        return project(self._constraints, self.root.T @ self.equations.moment)

    def _own(self, moment: FloatArray) -> FloatArray:
        """What the eliminated levels would be if all else were zero."""
        return np.pad(moment[self.dense :] / self.pivots, (self.dense, 0))
