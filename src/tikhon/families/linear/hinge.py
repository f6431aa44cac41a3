"""The linear support vector machine.

References
----------
Cortes and Vapnik (1995), Support-vector networks.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tikhon.contracts import Axis
from tikhon.errors import InputError
from tikhon.families.linear.iterative import IterativePath
from tikhon.families.linear.solvers import hinge
from tikhon.families.linear.solvers.standardized import standardize
from tikhon.families.linear.solvers.warm_starts import Fits
from tikhon.numerics.scaling import reciprocal
from tikhon.plain import FloatArray, is_sparse

# Duality gaps, as shares of the objective.
_TO_SCORE, _FINAL = 1e-4, 1e-9
# Up to this many cells, a sparse matrix's overhead outweighs its savings.
_NOT_WORTH_SPARSE = 50_000


class HingePath(IterativePath):
    @cached_property
    def column_scales(self) -> FloatArray:
        """What each standardized column is multiplied by, so that all have the same penalty."""
        factors = self.problem.penalty.factors
        return np.where(factors > 0, reciprocal(self.scales() * np.sqrt(factors)), 1)

    @cached_property
    def svm(self) -> hinge.SvmProblem:
        problem = self.problem
        design = standardize(self.z, problem.shift, problem.spread, np.float64)
        x = design.take(np.arange(design.width)).matrix.T
        if is_sparse(x) and x.shape[0] * x.shape[1] <= _NOT_WORTH_SPARSE:
            x = x.toarray()
        x = (
            (x * self.column_scales).tocsr()
            if is_sparse(x)
            else np.multiply(x, self.column_scales, order="C")
        )
        return hinge.SvmProblem(x, self.shares, problem.penalty.factors > 0)

    @cached_property
    def known(self) -> dict[float, list[hinge.PrimalDual]]:
        """For each alpha so far, a machine per link."""
        return {}

    def automatic_alphas(self) -> Axis:
        return self.ridge_alphas(1.0)

    def fits(self, alphas: FloatArray) -> Fits:
        for alpha in sorted(set(alphas.tolist()) - self.known.keys(), reverse=True):
            self.known[alpha] = self._machines(alpha, _TO_SCORE)
        return self._unstandardize([self.known[alpha] for alpha in alphas.tolist()])

    def solve_finally(self, alpha: float) -> Fits:
        self.fits(np.array([alpha]))
        return self._unstandardize([self._machines(alpha, _FINAL)])

    def _machines(self, alpha: float, tolerance: float) -> list[hinge.PrimalDual]:
        if alpha == 0:
            raise InputError('loss="hinge" needs a positive alpha: the penalty is its margin.')
        signs = 2 * self.sample.loss.stabilized(self.sample.y, None).T - 1
        flat = [
            hinge.PrimalDual(np.zeros(len(self.column_scales)), np.zeros(len(self.sample)))
        ] * len(signs)
        nearest = min(self.known, key=lambda known: abs(np.log(known / alpha)), default=0.0)
        problems = self._per_link if self.sample.offset is not None else [self.svm] * len(signs)
        return [
            svm.solve(sign, alpha, start, tolerance)
            for svm, sign, start in zip(problems, signs, self.known.get(nearest, flat), strict=True)
        ]

    @cached_property
    def _per_link(self) -> list[hinge.SvmProblem]:
        assert self.sample.offset is not None
        offsets = self.sample.offset.reshape(len(self.sample), -1).T
        return [replace(self.svm, offset=offset) for offset in offsets]

    def _unstandardize(self, machines: list[list[hinge.PrimalDual]]) -> Fits:
        weights = np.array([[machine.beta for machine in links] for links in machines])
        return self.problem.unstandardize(
            np.arange(len(self.column_scales)), weights * self.column_scales
        )
