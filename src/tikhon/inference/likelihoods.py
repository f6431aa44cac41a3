"""A sample's loss near some coefficients, in the form that standard errors are made from.

References
----------
Fuller and Battese (1973), Transformations for estimation of linear models with nested-error
structure, JASA 68: a random intercept as a partial demeaning.
Cordeiro and McCullagh (1991), Bias correction in generalized linear models, JRSS B 53.
Powell (1991), Estimation of monotonic regression models under quantile restrictions.
Hall and Sheather (1988), On the distribution of a studentized quantile, JRSS B 50.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.contracts.regressors import RandomEffect
from tikhon.data.sample import Sample
from tikhon.losses import Loss, Quantile
from tikhon.numerics.factored import Factored, RowProducts
from tikhon.plain import FloatArray

_TINY = 1e-200


class Local(NamedTuple):
    """The ``information`` and each row's part in it and in the score.

    ``directions`` is shaped (rows, outputs, coefficients), and a row's squares are its information.
    ``errors`` are Pearson's residuals, if a row has one. After a step, the random intercepts are
    ``intercepts - slopes @ step``.
    """

    information: FloatArray
    directions: RowProducts
    scores: RowProducts
    errors: FloatArray | None = None
    intercepts: FloatArray = np.zeros(0)
    slopes: Factored | None = None


@dataclass(frozen=True, eq=False)
class Likelihood:
    """That of a link ``z @ coef`` for each row, plus its ``random`` intercept."""

    sample: Sample
    z: Factored
    random: RandomEffect | None = None

    @property
    def outputs(self) -> int:
        """The sets of coefficients."""
        return 1

    @property
    def can_separate(self) -> bool:
        loss = self.sample.loss
        return bool(loss.classes) or loss.events(self.sample.y) is not None

    def usual_information(self) -> float:
        """That of all rows along a standardized column, roughly."""
        sample = self.sample
        constant = sample.loss.constant(sample.y, sample.weights, sample.offset)
        return float(sample.weights @ sample.scores(slice(None), np.full(len(sample), constant))[1])

    def free_links(self, links: FloatArray) -> FloatArray:
        """A model's links, with a column for each set of coefficients."""
        return links[:, None]

    def penalty(self, lambdas: FloatArray) -> FloatArray:
        return np.diag(lambdas)

    def deviance(self, coef: FloatArray, intercepts: FloatArray) -> float:
        """With the random intercepts' penalty."""
        sample, ridge = self.sample, self.random.penalty if self.random else 0.0
        deviances = sample.loss.deviance(sample.y, self._link(coef, intercepts))
        return float(sample.weights @ deviances + ridge * intercepts @ intercepts)

    def at(self, coef: FloatArray, intercepts: FloatArray, expected: bool) -> Local:
        sample, link = self.sample, self._link(coef, intercepts)
        gradient, hessian = sample.loss.derivatives(sample.y, link)
        hessian = np.maximum(sample.loss.information(hessian, link) if expected else hessian, _TINY)
        weights, residuals, z = sample.weights * hessian, -gradient / hessian, self.z
        after, slopes = intercepts, None
        if self.random:
            codes = self.random.codes
            residuals = residuals + intercepts[codes]
            totals = np.maximum(np.bincount(codes, weights), _TINY)
            shrinkage = self.random.penalty / (self.random.penalty + totals)
            kept, taken = (
                weights * (share / totals)[codes] for share in (1 - shrinkage, 1 - shrinkage**0.5)
            )
            after = np.bincount(codes, kept * residuals).astype(np.float64)
            slopes = z.sums_by(codes, kept)
            residuals = residuals - np.bincount(codes, taken * residuals)[codes]
            z = z.less(codes, z.sums_by(codes, taken))
        roots = np.sqrt(weights)
        directions, errors = RowProducts(roots[:, None, None], z), residuals * roots
        return Local(directions.gram, directions, directions.scaled(errors), errors, after, slopes)

    def bias_score(self, coef: FloatArray, leverages: FloatArray) -> FloatArray:
        """The information times the first-order bias of log odds."""
        chances = self.sample.loss.mean(self._link(coef, np.zeros(0)))
        return self.z.summed(leverages * (chances - 0.5))

    def _link(self, coef: FloatArray, intercepts: FloatArray) -> FloatArray:
        own = intercepts[self.random.codes] if self.random else 0.0
        return self.sample.with_offset(self.z @ coef + own)


class MultinomialLikelihood(Likelihood):
    """Each class has its log odds against the first."""

    @property
    def outputs(self) -> int:
        return self.sample.loss.classes - 1

    def usual_information(self) -> float:
        return len(self.sample) / self.sample.loss.classes

    def free_links(self, links: FloatArray) -> FloatArray:
        return links[:, 1:] - links[:, :1]

    def penalty(self, lambdas: FloatArray) -> FloatArray:
        """It falls on each class's departure from the mean of all."""
        return np.kron(np.eye(self.outputs) - 1 / (self.outputs + 1), np.diag(lambdas))

    def at(self, coef: FloatArray, intercepts: FloatArray, expected: bool) -> Local:
        sample = self.sample
        gradient, chances = sample.loss.joint_derivatives(sample.y, self._link(coef, intercepts))
        roots = np.eye(self.outputs + 1)[:, 1:] - chances[:, None, 1:]
        roots *= np.sqrt(sample.weights[:, None] * chances)[..., None]
        directions = RowProducts(roots, self.z)
        scores = RowProducts(gradient[:, None, 1:], self.z).scaled(-sample.weights)
        return Local(directions.gram, directions, scores)

    def _link(self, coef: FloatArray, intercepts: FloatArray) -> FloatArray:
        links = self.z @ coef.reshape(self.outputs, -1).T
        return self.sample.with_offset(np.insert(links, 0, 0, axis=1))


class PartialLikelihood(Likelihood):
    """Cox's. A row's direction is how far it lies from the rows that were at risk with it."""

    @property
    def can_separate(self) -> bool:
        return True

    def usual_information(self) -> float:
        return float(self.sample.weights @ self.sample.y)

    def deviance(self, coef: FloatArray, intercepts: FloatArray) -> float:
        return float(self.sample.total_loss(slice(None), (self.z @ coef)[:, None])[0])

    def at(self, coef: FloatArray, intercepts: FloatArray, expected: bool) -> Local:
        local = self.sample.risk_sets.at(self.sample.weights, self._link(coef, intercepts)[None])
        columns = np.ascontiguousarray(self.z.first.T)
        products = local.times_hessian(columns)
        roots = np.maximum(local.expected, _TINY).reshape(-1, 1, 1) ** -0.5
        scores = RowProducts(np.ones_like(roots), Factored(local.score_residuals(columns).T))
        return Local(self.z.summed(products), RowProducts(roots, Factored(products.T)), scores)


def likelihood_type(loss: Loss) -> type[Likelihood]:
    if loss.censored:
        return PartialLikelihood
    return MultinomialLikelihood if loss.classes > 2 else Likelihood


class PinballWithDensity(Loss):
    """The pinball loss, with a kernel estimate of each row's density for its hessian."""

    robust = True

    def __init__(self, level: float, residuals: FloatArray) -> None:
        from scipy.special import ndtri

        score = ndtri(level)
        shape = 1.5 * np.exp(-(score**2)) / (2 * np.pi) / (2 * score**2 + 1)
        reach = (ndtri(0.975) ** 2 * shape / len(residuals)) ** (1 / 3)
        reach = min(reach, 0.9 * level, 0.9 * (1 - level))
        low, high = np.quantile(residuals, [level - reach, level + reach])
        # This normal kernel has the variance of an even one between those quantiles.
        self.level, self.bandwidth = level, float(high - low) / 12**0.5

    def deviance(self, y: FloatArray, link: FloatArray) -> FloatArray:
        return Quantile(self.level).deviance(y, link)

    def constant(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        return Quantile(self.level).constant(y, weights, offset)

    def derivatives(self, y: FloatArray, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        sizes = np.abs(y - link) / self.bandwidth
        # The rows that a fit passes through say nothing of the density, or of their own side.
        through = sizes < 1e-4
        gradient = np.where(
            through, np.sqrt(self.level * (1 - self.level)), (y < link) - self.level
        )
        density = np.exp(-(np.minimum(sizes, 6) ** 2) / 2) / (np.sqrt(2 * np.pi) * self.bandwidth)
        return gradient, np.where(through, density[~through].mean(), density)
