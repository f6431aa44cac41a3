"""Prediction intervals for the share of successes in a given number of trials.

Successes are beta-binomial. The correlation between a row's trials is learned from held-out rows,
so it holds both overdispersion and the fit's own error. Where held-out rows are plentiful, they
also say which tail of that distribution gives each level.

References
----------
Williams (1982), Extra-binomial variation in logistic linear models, Applied Statistics 31.
Chernozhukov, Wüthrich and Zhu (2021), Distributional conformal prediction, PNAS 118.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tikhon.inference.quantiles import SCORES, at_level, student, tail_of
from tikhon.inference.scale import FIT, STRETCH, TRIALS, Covariates
from tikhon.inference.spread import BEYOND, Residuals
from tikhon.numerics.threads import row_blocks
from tikhon.plain import FloatArray, IntArray, Plain

# How the correlation may go with a row's chance and trials: as powers of p(1 - p) and of n - 1.
# These are a beta-binomial's, a random effect's on the log odds, and a quasi-binomial's.
_FORMS = ((0, 0), (1, 0), (0, -1))
_LEAST, _MOST = 1e-9, 0.99
_CORRELATIONS = np.geomspace(_LEAST, _MOST, 81)
# Chances are summed one by one up to this many successes, or failures. Beyond, a share is a beta.
_SUMMED, _DEVIATIONS = 256, 8


@dataclass(frozen=True, eq=False)
class ShareSpread(Plain):
    """A row's correlation is ``scale`` times the powers ``form`` of its variance and trials.

    ``scores`` has the normal score of the tail to leave out at each level. ``variance`` is the
    model's usual one, which the correlation already holds.
    """

    scale: float
    form: tuple[int, int]
    scores: FloatArray
    variance: float

    def correlations(self, covariates: Covariates) -> FloatArray:
        mean, trials = _chances(covariates), np.maximum(covariates[TRIALS] - 1, 1)
        shape = (mean * (1 - mean)) ** self.form[0] * trials ** float(self.form[1])
        return self.scale * shape * covariates.get(STRETCH, 1.0) ** 2

    def interval(
        self, covariates: Covariates, variance: FloatArray | None, far: FloatArray, level: float
    ) -> FloatArray:
        """``far`` is the least variance of the link that the rows' distance implies."""
        mean, trials = _chances(covariates), covariates[TRIALS]
        unusual = far if variance is None else np.maximum(variance - self.variance, far)
        correlations = self.correlations(covariates) + mean * (1 - mean) * unusual
        tail = float(tail_of(at_level(self.scores, level)))
        lower, upper = _Successes(trials, mean, correlations).central(tail)
        expected = trials * covariates[FIT]
        ends = np.minimum(lower, np.round(expected)), np.maximum(upper, np.round(expected))
        shares = np.minimum(np.array(ends) / trials, 1)
        return np.array(
            [np.minimum(shares[0], covariates[FIT]), np.maximum(shares[1], covariates[FIT])]
        )


def learn_share_spread(held: Residuals) -> ShareSpread:
    covariates, observed = held.covariates, held.observed
    mean, trials = _chances(covariates), covariates[TRIALS]
    usual = 0.0 if held.variance is None else float(np.median(held.variance))
    best, likeliest = ShareSpread(0.0, _FORMS[0], SCORES, usual), -np.inf
    for form in _FORMS:
        shape = replace(best, scale=1.0, form=form).correlations(covariates)
        for scale in (_CORRELATIONS / shape.mean()).tolist():
            likelihood = (
                _Successes(trials, mean, scale * shape).log_chances(observed * trials).sum()
            )
            # Single trials say nothing of it, and rounding must not choose for them.
            if likelihood > likeliest + 1e-3:
                best, likeliest = replace(best, scale=scale, form=form), likelihood
    ranks = _Successes(trials, mean, best.correlations(covariates)).mid_ranks(observed * trials)
    seen = student(np.inf, np.clip(np.minimum(ranks, 1 - ranks), 1e-12, 0.5))
    independent, tails = held.independent(seen), tail_of(SCORES)
    own = np.quantile(seen, np.minimum((1 - 2 * tails) * (1 + 1 / independent), 1), method="higher")
    assumed = student(min(max(held.observations - held.dof, 1), independent), tails)
    trust = np.minimum(independent * tails / BEYOND, 1)
    return replace(best, scores=np.maximum.accumulate(assumed + trust * (own - assumed)))


def _chances(covariates: Covariates) -> FloatArray:
    return np.clip(covariates[FIT], 1e-12, 1 - 1e-12)


class _Successes:
    """Beta-binomial counts. Inside, each row counts the rarer of its two outcomes."""

    def __init__(self, trials: FloatArray, mean: FloatArray, correlations: FloatArray) -> None:
        self.trials, self.flipped = trials, mean > 0.5
        self.mean = np.minimum(mean, 1 - mean)
        self.correlations = np.clip(correlations, _LEAST, _MOST)

    def log_chances(self, successes: FloatArray) -> FloatArray:
        """Less the binomial coefficient."""
        from scipy.special import betaln

        counts, (a, b) = self._flip(successes), self._shapes(self.correlations)
        return betaln(counts + a, np.maximum(self.trials - counts, 0) + b) - betaln(a, b)

    def mid_ranks(self, successes: FloatArray) -> FloatArray:
        """The chance of a lower count, and half that of the same, for the rarer outcome."""
        from scipy.special import betainc

        counts = self._flip(successes)
        ranks = betainc(*self._shapes_of_share(), np.clip(counts / self.trials, 0, 1))
        for rows, table in self._tables():
            places = np.minimum(np.round(counts[rows]), table.shape[1] - 1).astype(np.intp)
            ranks[rows] = table[np.arange(len(rows)), places]
        return ranks

    def central(self, tail: float) -> FloatArray:
        """The least and the most successes whose mid-ranks are outside neither tail."""
        from scipy.special import betaincinv

        tails = np.array([[tail], [1 - tail]])
        ends = np.round(self.trials * betaincinv(*self._shapes_of_share(), tails))
        for rows, table in self._tables():
            ends[:, rows] = (table < tail).sum(axis=1), (table <= 1 - tail).sum(axis=1) - 1
        ends[1] = np.clip(ends[1], 0, self.trials)
        ends[0] = np.minimum(ends[0], ends[1])
        return np.sort(self._flip(ends), axis=0)

    def _flip(self, counts: FloatArray) -> FloatArray:
        return np.where(self.flipped, self.trials - counts, counts)

    def _shapes(self, correlations: FloatArray) -> tuple[FloatArray, FloatArray]:
        total = 1 / correlations - 1
        return self.mean * total, (1 - self.mean) * total

    def _inflation(self) -> FloatArray:
        return 1 + np.maximum(self.trials - 1, 0) * self.correlations

    def _shapes_of_share(self) -> tuple[FloatArray, FloatArray]:
        """Of the beta distribution that has the share's mean and variance."""
        return self._shapes(np.minimum(self._inflation() / self.trials, _MOST))

    def _tables(self) -> Iterator[tuple[IntArray, FloatArray]]:
        """Blocks of the rows whose counts are small, with the mid-rank of each count from 0."""
        expected, inflation = self.trials * self.mean, self._inflation()
        reach = expected + _DEVIATIONS * (np.sqrt(expected * inflation) + inflation)
        reach = np.minimum(reach, self.trials)
        small = np.flatnonzero(reach < _SUMMED)
        counts = np.arange(int(reach[small].max(initial=0)) + 1)
        shapes, none = self._shapes(self.correlations), self.log_chances(self._flip(0 * reach))
        for block in row_blocks(len(small), len(counts)):
            rows = small[block]
            a, b, trials = (one[rows, None] for one in (*shapes, self.trials))
            left = np.maximum(trials - counts, 0)
            ratios = left * (counts + a) / ((counts + 1) * (np.maximum(left - 1, 0) + b))
            chances = np.exp(none[rows, None]) * np.cumprod(np.insert(ratios, 0, 1, axis=1), axis=1)
            yield rows, np.cumsum(chances, axis=1) - chances / 2
