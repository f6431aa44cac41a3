"""A Gaussian additive model from the cross-products of its basis alone."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tikhon.contracts import Summing
from tikhon.errors import InputError
from tikhon.families.additive.block_ridge import Equations
from tikhon.families.additive.fit import AdditiveProblem, WorkingProblem
from tikhon.families.additive.path import AdditivePath
from tikhon.families.additive.planning import plan_terms
from tikhon.families.additive.prior import Prior
from tikhon.families.additive.rows import TermBasis, TermMatrix
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix


class AdditiveSums(Summing):
    """The knots are those of a path on drawn rows. Every fit learns its own alphas."""

    def __init__(self, drawn: AdditivePath) -> None:
        sample = drawn.sample
        if sample.groups is not None:
            raise InputError(
                "A streamed additive model can't give each group an intercept. Leave the groups "
                "out, make them a category column, or use a linear model."
            )
        self.drawn, self.basis = drawn, TermBasis(plan_terms(sample, drawn.spec, sample.count))
        self.base = np.atleast_1d(np.average(sample.y, weights=sample.weights))
        self.add_up = partial(_equations, self.basis, self.base)
        self.size = self.basis.size * self.basis.dense

    def path(self, sums: Equations, rows: int) -> "_SummedPath":
        # The prior takes weights to have a mean of 1.
        scale = rows / sums.gram[0, 0]
        sums = Equations(
            sums.gram * scale, sums.counts * scale, sums.moment * scale, sums.total * scale, rows
        )
        drawn = self.drawn
        path = _SummedPath(drawn.family, replace(drawn.sample, stands_for=rows), drawn.gcv)
        path.problem = _SummedProblem(self, sums)
        return path

    def loss(self, path: Any, knobs: Knobs, sums: Equations) -> FloatArray:
        coef, dense = path.basis_weights(knobs), self.basis.dense
        head, tail = coef[:dense], coef[dense:]
        mixed = sums.gram @ head
        squares = np.sum(head * mixed[:dense], axis=0) + 2 * np.sum(tail * mixed[dense:], axis=0)
        return np.maximum(sums.total - 2 * sums.moment @ coef + squares + sums.counts @ tail**2, 0)


class _SummedProblem(AdditiveProblem):
    """Under squared loss, nothing after the first cross-products reads a row."""

    def __init__(self, summing: AdditiveSums, sums: Equations) -> None:
        self.sample, self.quadratic, self.base = summing.drawn.sample, True, summing.base
        self.prior = Prior(summing.basis, sums, summing.drawn.spec.kept)
        self.first = self._reduced(WorkingProblem(np.empty(0), np.empty(0), [sums]))


class _SummedPath(AdditivePath):
    def basis_weights(self, knobs: Knobs) -> FloatArray:
        """The basis functions' weights, with a column for each candidate."""
        coef = np.concatenate([self._coef(alpha) for alpha in knobs["alpha"]])
        self._posteriors.clear()  # Every fold's factorizations together would outgrow the sums.
        return self.problem.prior.to_basis(coef.T)

    def train(self, knobs: Knobs) -> FloatArray:
        return (
            np.array([self._posterior(alpha).rss for alpha in knobs["alpha"]]) / self.sample.count
        )


def _equations(
    basis: TermBasis,
    base: FloatArray,
    x: Matrix,
    y: FloatArray,
    weights: FloatArray,
    rows: IntArray,
) -> Equations:
    design = TermMatrix(basis, x[rows])
    design.caching = False
    return design.equations(weights[rows], y[rows] - base)
