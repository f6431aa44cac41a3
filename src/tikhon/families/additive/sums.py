"""An additive model from the cross-products of its basis alone."""

from dataclasses import replace
from functools import partial

import numpy as np

from tikhon.contracts import Axis, SummedPath, Summing
from tikhon.contracts.expanding import Expansion, Tangent, Working, WorkingPath
from tikhon.data.drawn import Drawn
from tikhon.data.sample import Sample
from tikhon.errors import InputError
from tikhon.families.additive.block_ridge import Equations
from tikhon.families.additive.fit import AdditiveFit, AdditiveProblem
from tikhon.families.additive.growth import fit_with_enough_knots
from tikhon.families.additive.model import AdditiveModel
from tikhon.families.additive.path import total_dof
from tikhon.families.additive.planning import plan_terms
from tikhon.families.additive.prior import Prior, choose_lambdas
from tikhon.families.additive.reml import PenaltyBlocks, Posterior
from tikhon.families.additive.rows import TermBasis, TermMatrix
from tikhon.families.additive.settings import AdditiveSettings
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray, IntArray, Knobs, Matrix
from tikhon.risk.along_x import may_be_serial


def additive_summing(family: AdditiveSettings, drawn: Drawn, gcv: bool) -> Summing:
    """The knots are placed on the drawn rows. Every fit learns its own alphas."""
    sample = drawn.sample
    basis, kept = _placed(family, drawn, sample)[0].prior.basis, family.spec(sample).kept
    base = np.atleast_1d(np.average(sample.y, weights=sample.weights))

    def path(sums: Equations, count: int) -> SummedAdditive:
        sums = _rescaled(sums, sums.gram[0, 0], count)
        return SummedAdditive(family, Prior(basis, sums, kept), base, sums, gcv)

    return Summing(partial(_equations, basis, base), basis.size * basis.dense, path)


def additive_expansion(
    family: AdditiveSettings, drawn: Drawn, pilot: Sample, gcv: bool
) -> Expansion:
    problem, fit = _placed(family, drawn, pilot)
    basis, kept, blocks = problem.prior.basis, family.spec(pilot).kept, fit.posterior.blocks
    start, base = problem.prior.to_basis(fit.coef[0]), np.zeros(1)
    start[0] += problem.base[0]

    def path(tangent: Tangent, sums: Working, count: int) -> WorkingAdditive:
        # REML finds the dispersion from Pearson's residuals, and not from the working ones.
        products = replace(sums.products, total=sums.products.total - sums.squares + sums.pearson)
        plain, products = (_rescaled(one, sums.weight, count) for one in (sums.plain, products))
        near = SummedAdditive(family, Prior(basis, plain, kept), base, products, gcv, blocks)
        return WorkingAdditive(near, tangent, sums)

    adders = partial(_equations, basis, base), partial(_plain_equations, basis)
    return Expansion(partial(_links, basis), *adders, 2 * basis.size * basis.dense, start, path)


def _placed(
    family: AdditiveSettings, drawn: Drawn, pilot: Sample
) -> tuple[AdditiveProblem, AdditiveFit]:
    spec = family.spec(drawn.sample)
    if drawn.sample.groups is not None:
        raise InputError(
            "A streamed additive model can't give each group an intercept. Leave the groups "
            "out, make them a category column, or use a linear model."
        )
    return fit_with_enough_knots(plan_terms(drawn, spec), pilot, spec.kept, may_be_serial(pilot))


def _rescaled(sums: Equations, weight: float, count: int) -> Equations:
    """The prior takes the rows' weights to have a mean of 1."""
    scale = count / weight
    return Equations(
        sums.gram * scale, sums.counts * scale, sums.moment * scale, sums.total * scale, count
    )


class SummedAdditive(SummedPath):
    """The ``sums`` are those of y less ``base``. The dispersion is treated as in any ``like``."""

    family: AdditiveSettings

    def __init__(
        self,
        family: AdditiveSettings,
        prior: Prior,
        base: FloatArray,
        sums: Equations,
        gcv: bool,
        like: PenaltyBlocks | None = None,
    ) -> None:
        super().__init__(family, sums.rows)
        with single_threaded():
            reduced = prior.reduce(sums)
        self.prior, self.base = prior, base
        start = prior.start(
            [reduced], bool(like and like.known_dispersion), family.given_alphas(prior)
        )
        if like and like.least_scale:
            start = Posterior(
                [reduced], replace(start.blocks, least_scale=like.least_scale), start.rho
            )
        self.learned = choose_lambdas(start, gcv)
        self._posteriors: dict[float, Posterior] = {}
        self._coefs: dict[float, FloatArray] = {}

    def axes(self) -> list[Axis]:
        return self.family.axes()

    def model(self, knob: Knobs) -> AdditiveModel:
        fit = self._posterior(float(knob["alpha"]))
        with single_threaded():
            return self.prior.model(fit, fit.coef, self.base)

    def predict(self, knobs: Knobs, x: Matrix) -> FloatArray:
        return _links(self.prior.basis, self.basis_weights(knobs), x) + self.base

    def train(self, knobs: Knobs) -> FloatArray:
        return np.array([self._posterior(alpha).rss for alpha in knobs["alpha"]]) / self.count

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return total_dof([self._posterior(alpha) for alpha in knobs["alpha"]], squared)

    def loss_on(self, knobs: Knobs, sums: Equations) -> FloatArray:
        return _squares(self.basis_weights(knobs), sums)

    def lifted(self, chosen: Knobs) -> Knobs:
        """A negative alpha stands for that fit, with only its curves still penalized."""
        lifted = chosen.copy()
        lifted["alpha"] *= -1
        return lifted

    def _at(self, alpha: float) -> Posterior:
        fit = self.prior.scaled(self.learned, abs(alpha))
        return self.prior.lifted(fit) if alpha < 0 else fit

    def _posterior(self, alpha: float) -> Posterior:
        if alpha not in self._posteriors:
            self._posteriors[alpha] = self._at(alpha)
        return self._posteriors[alpha]

    def basis_weights(self, knobs: Knobs) -> FloatArray:
        """A column for each candidate. Every fold's factorizations would outgrow the sums."""
        for alpha in set(knobs["alpha"]) - self._coefs.keys():
            self._coefs[alpha] = self._at(alpha).coef[0]
        return self.prior.to_basis(np.array([self._coefs[alpha] for alpha in knobs["alpha"]]).T)


class WorkingAdditive(WorkingPath):
    def __init__(self, near: SummedAdditive, tangent: Tangent, sums: Working) -> None:
        super().__init__(near.family, partial(_links, near.prior.basis), tangent, sums, near.count)
        self.near = near

    def axes(self) -> list[Axis]:
        return self.near.axes()

    def model(self, knob: Knobs) -> AdditiveModel:
        return self.near.model(knob)

    def dof(self, knobs: Knobs, squared: bool = False) -> FloatArray:
        return self.near.dof(knobs, squared)

    def lifted(self, chosen: Knobs) -> Knobs:
        return self.near.lifted(chosen)

    def coefficients(self, knobs: Knobs) -> FloatArray:
        return self.near.basis_weights(knobs)

    def minimum(self, knob: Knobs) -> FloatArray:
        return self.coefficients(np.atleast_1d(knob))[:, 0]

    def squares(self, coef: FloatArray, products: Equations) -> FloatArray:
        return _squares(coef, products)


def _links(basis: TermBasis, coef: FloatArray, x: Matrix) -> FloatArray:
    design = TermMatrix(basis, x)
    design.caching = False
    return design.multiply(coef.T).T


def _squares(coef: FloatArray, sums: Equations) -> FloatArray:
    dense = sums.gram.shape[1]
    head, tail = coef[:dense], coef[dense:]
    mixed = sums.gram @ head
    squares = np.sum(head * mixed[:dense], axis=0) + 2 * np.sum(tail * mixed[dense:], axis=0)
    return np.maximum(sums.total - 2 * sums.moment @ coef + squares + sums.counts @ tail**2, 0)


def _plain_equations(
    basis: TermBasis, x: Matrix, y: FloatArray, weights: FloatArray, rows: IntArray
) -> Equations:
    return _equations(basis, np.zeros(1), x, y[:, 0], weights, rows)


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
