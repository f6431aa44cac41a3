"""A Gaussian additive model from the cross-products of its basis alone."""

from functools import partial

import numpy as np

from tikhon.contracts import Axis, SummedPath, Summing
from tikhon.data.drawn import Drawn
from tikhon.errors import InputError
from tikhon.families.additive.block_ridge import Equations
from tikhon.families.additive.growth import fit_with_enough_knots
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.path import AdditiveSettings, total_dof
from tikhon.families.additive.planning import plan_terms
from tikhon.families.additive.prior import Prior, choose_lambdas
from tikhon.families.additive.reml import Posterior
from tikhon.families.additive.rows import TermBasis, TermMatrix
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix
from tikhon.risk.along_x import may_be_serial


def additive_summing(family: AdditiveSettings, drawn: Drawn, gcv: bool) -> Summing:
    """The knots are placed on the drawn rows. Every fit learns its own alphas."""
    sample = drawn.sample
    spec = family.spec(sample)
    if sample.groups is not None:
        raise InputError(
            "A streamed additive model can't give each group an intercept. Leave the groups "
            "out, make them a category column, or use a linear model."
        )
    terms = plan_terms(drawn, spec)
    basis = fit_with_enough_knots(terms, sample, spec.kept, may_be_serial(sample))[0].prior.basis
    base = np.atleast_1d(np.average(sample.y, weights=sample.weights))

    def path(sums: Equations, count: int) -> SummedAdditive:
        # The prior takes weights to have a mean of 1.
        scale = count / sums.gram[0, 0]
        sums = Equations(
            sums.gram * scale, sums.counts * scale, sums.moment * scale, sums.total * scale, count
        )
        return SummedAdditive(family, Prior(basis, sums, spec.kept), base, sums, gcv)

    return Summing(partial(_equations, basis, base), basis.size * basis.dense, path)


class SummedAdditive(SummedPath):
    """The ``sums`` are those of y less ``base``."""

    family: AdditiveSettings

    def __init__(
        self, family: AdditiveSettings, prior: Prior, base: FloatArray, sums: Equations, gcv: bool
    ) -> None:
        super().__init__(family, sums.rows)
        with single_threaded():
            reduced = prior.reduce(sums)
        self.prior, self.base = prior, base
        self.learned = choose_lambdas(prior.start([reduced], given=family.given_alphas(prior)), gcv)
        self._posteriors: dict[float, Posterior] = {}
        self._coefs: dict[float, FloatArray] = {}

    def axes(self) -> list[Axis]:
        return self.family.axes()

    def model(self, knob: Knobs) -> AdditiveModel:
        fit = self._posterior(float(knob["alpha"]))
        with single_threaded():
            return self.prior.model(fit, fit.coef, self.base)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return TermMatrix(self.prior.basis, x).multiply(self._basis_weights(knobs).T).T + self.base

    def train(self, knobs: Knobs) -> FloatArray:
        return np.array([self._posterior(alpha).rss for alpha in knobs["alpha"]]) / self.count

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return total_dof([self._posterior(alpha) for alpha in knobs["alpha"]], squared)

    def loss_on(self, knobs: Knobs, sums: Equations) -> FloatArray:
        coef, dense = self._basis_weights(knobs), self.prior.basis.dense
        head, tail = coef[:dense], coef[dense:]
        mixed = sums.gram @ head
        squares = np.sum(head * mixed[:dense], axis=0) + 2 * np.sum(tail * mixed[dense:], axis=0)
        return np.maximum(sums.total - 2 * sums.moment @ coef + squares + sums.counts @ tail**2, 0)

    def _posterior(self, alpha: float) -> Posterior:
        if alpha not in self._posteriors:
            self._posteriors[alpha] = self.prior.scaled(self.learned, alpha)
        return self._posteriors[alpha]

    def _basis_weights(self, knobs: Knobs) -> FloatArray:
        """A column for each candidate. Every fold's factorizations would outgrow the sums."""
        for alpha in set(knobs["alpha"]) - self._coefs.keys():
            self._coefs[alpha] = self.prior.scaled(self.learned, alpha).coef[0]
        return self.prior.to_basis(np.array([self._coefs[alpha] for alpha in knobs["alpha"]]).T)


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
