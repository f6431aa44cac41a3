"""What an additive fit leaves unexplained, and its correlation in time."""

from functools import cached_property

import numpy as np

from tikhon.families.additive.fit import AdditiveFit, AdditiveProblem
from tikhon.families.additive.terms import Term
from tikhon.plain import FloatArray, IntArray
from tikhon.risk.serial import SerialNoise, serial_noise

# So many random directions stand in for all of a fit's.
_PROBES = 4


class Residuals:
    """Pearson's ``errors`` in some ``rows``, and the ``roots`` of their working weights. Both are
    shaped (outputs, rows). Of many classes, the commonest speaks for the noise."""

    def __init__(self, problem: AdditiveProblem, fit: AdditiveFit, rows: IntArray) -> None:
        self.problem, self.fit, self.rows = problem, fit, rows
        self.sample = problem.sample.take(rows)
        gradient = problem.derivatives(problem.fitted_link(fit.coef))[0][:, rows]
        self.roots = np.sqrt(fit.working.weights[:, rows])
        self.errors = -gradient / self.roots
        self.output = int(np.argmax(np.sum(self.roots**2, axis=1)))

    def directions(self, term: Term, coef: FloatArray) -> FloatArray:
        """A weighted column for each column of the term's ``coef``."""
        x = self.problem.prior.basis.inputs(term, self.sample.x, self.sample.group_codes)
        return (term.combine(coef.T, *x) * self.roots[self.output]).T

    @cached_property
    def noise(self) -> SerialNoise | None:
        errors = self.errors[self.output]
        return self.noise_about_trend or serial_noise(self.sample, errors, self._leverage(None))

    @cached_property
    def trend(self) -> Term | None:
        clock, terms = self.problem.sample.clock, self.problem.prior.basis.terms
        return next((t for t in terms if t.columns == (clock,) and t.kind == "smooth"), None)

    @cached_property
    def noise_about_trend(self) -> SerialNoise | None:
        """With the trend put back, to be told from the noise afresh: as fitted, it may hold some
        of the noise, or have left some of itself."""
        if not (trend := self.trend):
            return None
        span = self.problem.prior.basis.spans[trend]
        coef = self.problem.prior.to_basis(self.fit.coef[self.output])[span, None]
        errors = self.errors[self.output] + self.directions(trend, coef)[:, 0]
        return serial_noise(self.sample, errors, self._leverage(trend), signal=True)

    def _leverage(self, without: Term | None) -> FloatArray:
        """Draws of the fit's error, whose covariance is the smoother matrix."""
        prior, factor = self.problem.prior, self.fit.posterior.factors[self.output]
        rng = np.random.default_rng(0)
        draws = factor.root @ rng.choice([-1.0, 1.0], (factor.dense, _PROBES))
        draws[factor.dense :] += rng.normal(size=(len(factor.pivots), _PROBES)) * (
            factor.pivots[:, None] ** -0.5
        )
        draws[
            np.repeat([False, *(p.term is without for p in prior.parts)], np.diff(prior.edges))
        ] = 0
        links = self.problem.link(draws.T)[:, self.rows]
        return (links * self.roots[self.output]).T / np.sqrt(_PROBES)
