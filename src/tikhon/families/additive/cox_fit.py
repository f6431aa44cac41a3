"""Fitting an additive model to Cox's partial likelihood.

With the baseline hazard held fixed the likelihood is Poisson's, whose cross-products are quick.
But those overstate the information, by what the baseline could take up, so they are corrected.

References
----------
Wood, Pya and Säfken (2016), Smoothing parameter and model selection for general smooth models,
JASA 111, supplement G.
"""

from dataclasses import replace

import numpy as np

from tikhon.data.sample import Sample
from tikhon.families.additive.fit import AdditiveFit, AdditiveProblem, WorkingProblem
from tikhon.families.additive.prior import Prior
from tikhon.families.additive.reml import Posterior
from tikhon.families.additive.rows import TermBasis
from tikhon.numerics.threads import single_threaded
from tikhon.plain import FloatArray

_AT_ONCE = 32  # Basis functions: enough to fill SIMD lanes, in about the design's own memory.


class CoxProblem(AdditiveProblem):
    known_dispersion = True

    def __init__(
        self, basis: TermBasis, sample: Sample, kept: frozenset[int], prior: Prior | None = None
    ) -> None:
        super().__init__(basis, sample, kept, prior)
        if prior is None:
            # Terms are centred on the rows, and the working weights favour the long survivors.
            self.prior = Prior(basis, self.design.equations(sample.weights, sample.y), kept)

    def objective(self, coef: FloatArray, link: FloatArray, posterior: Posterior) -> float:
        deviance = self.sample.total_loss(slice(None), link.T)[0]
        return float(deviance + np.sum(posterior.factors[0].penalty * coef**2))

    def derivatives(
        self, link: FloatArray, expected: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        local = self.sample.risk_sets.at(self.sample.weights, self.sample.with_offset(link))
        return local.gradient, local.expected

    def _linearize(self, link: FloatArray, coef: FloatArray | None = None) -> WorkingProblem:
        """``coef`` are the basis's coefficients that give this link, if it is not zero."""
        working, design, basis = super()._linearize(link), self.design, self.design.basis
        local = self.sample.risk_sets.at(self.sample.weights, self.sample.with_offset(link))
        sums = working.sums[0]
        # The likelihood is flat along the intercept, which keeps Poisson's curvature.
        gram = np.outer(sums.gram[:, 0], sums.gram[: basis.dense, 0]) / sums.gram[0, 0]
        for start in range(1, basis.dense, _AT_ONCE):
            columns = slice(start, min(start + _AT_ONCE, basis.dense))
            gram[:, columns] += design.sandwich(local.times_hessian, columns)
        moment, change = sums.moment.copy(), gram - sums.gram
        if coef is not None:
            moment += change @ coef[: basis.dense]
            moment[: basis.dense] += coef[basis.dense :] @ change[basis.dense :]
        return replace(working, sums=[replace(sums, gram=gram, moment=moment)])

    def _rebuilt(self, coef: FloatArray, like: Posterior) -> AdditiveFit:
        working = self._reduced(self._linearize(self.link(coef), self.prior.to_basis(coef[0])))
        with single_threaded():
            return AdditiveFit(coef, working, Posterior(working.sums, like.blocks, like.rho))


def problem_type(sample: Sample) -> type[AdditiveProblem]:
    return CoxProblem if sample.loss.censored else AdditiveProblem
