"""Prediction intervals for one target: a scale for each row, times quantiles of scaled residuals.

References
----------
Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018), Distribution-free predictive inference for
regression, JASA 113, section 5.2.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tikhon.inference.quantiles import SCORES, at_level, design_effect, residual_ends, tail_of
from tikhon.inference.scale import (
    FIT,
    STRETCH,
    Covariates,
    ScaleTerm,
    Source,
    learn_scale,
    parameters,
    scale_at,
)
from tikhon.losses import Loss
from tikhon.numerics.hats import hats, spaced
from tikhon.plain import BoolArray, FloatArray, IntArray, Plain

# With rows to spare, the residuals' shape may change with the fit as well as their size.
_ROWS_PER_BAND, _MOST_BANDS = 400, 8
# A band's own quantile is trusted fully once this many of its residuals lie beyond it.
BEYOND = 8
# Fewer targets can all be positive by luck.
_LEAST_ROWS_FOR_FLOOR = 20
# A target is near zero if some fit lies within so many typical errors of it.
_NEAR_ZERO = 3
# Leaving a row out moves its fit against its own target, so among equal predictors the held-out
# fit foretells the residual. Fits within this many standard errors of a mean count as the same.
_RESOLUTION = 3
# A positive target's spread follows a power of the mean, down to this share of the usual mean.
_LEAST_MEAN_SHARE = 0.1
# A fit that interpolates errs by the noise twice over: once itself, and once in the new row.
_MOST_FIT_SHARE = 0.5
_LONE = 3
# Under a robust loss, a residual of so many times the median size is an outlier.
_WILD = 10
_TINY = 1e-150


class Residuals(NamedTuple):
    """One target's held-out rows. The covariate ``FIT`` holds their predicted means.

    ``sources`` are the other covariates on offer, from a table of ``width`` columns. ``variance``
    is the model's, for the first rows. The fit spent ``dof`` of its ``observations``.
    """

    observed: FloatArray
    covariates: Covariates
    sources: list[Source]
    width: int
    groups: IntArray | None
    variance: FloatArray | None
    signed: bool
    dof: float
    observations: int
    most_independent: float = np.inf

    def independent(self, sizes: FloatArray) -> float:
        """How many separate rows would say as much about these sizes."""
        return min(len(sizes) / design_effect(sizes, self.groups), self.most_independent)


@dataclass(frozen=True, eq=False)
class Spread(Plain):
    """``ends`` is shaped (bands, 2, levels), and the bands lie at the fits ``centres``.

    ``error`` is the typical residual, and the share ``noise`` of its square is not due to the fit.
    ``typical`` is the same in units of a row's own size.
    Means are in ``unit``s. With ``whole``, intervals end on whole numbers.
    """

    terms: tuple[ScaleTerm, ...]
    centres: FloatArray
    ends: FloatArray
    unit: float
    floor: float
    whole: bool
    error: float = 0.0
    typical: float = 0.0
    noise: float = 1.0
    ceiling: float = np.inf

    def interval(
        self,
        loss: Loss,
        covariates: Covariates,
        variance: FloatArray | None,
        far: FloatArray,
        level: float,
    ) -> FloatArray:
        """``far`` is the least variance of the link that the rows' distance implies."""
        size = self.size(loss, covariates)
        if self.error > 0:
            own = 1 - self.noise if variance is None else self.fit_share(loss, covariates, variance)
            beyond = _relative(loss, covariates[FIT], far, self.typical * size)
            least = np.where(far > 0, 1 - self.noise + beyond, 0)
            size = size * np.sqrt(self.noise + np.maximum(own, least))
        return self.bounds(covariates[FIT], size, at_level(self.ends, level))

    def size(self, loss: Loss, covariates: Covariates) -> FloatArray:
        assumed = np.sqrt(loss.relative_variance(covariates[FIT], self.unit))
        return assumed * covariates.get(STRETCH, 1.0) * scale_at(self.terms, covariates)

    def fit_share(self, loss: Loss, covariates: Covariates, variance: FloatArray) -> FloatArray:
        """The variance of the fit, as a share of the typical squared residual."""
        error = self.error * (self.size(loss, covariates) if loss.variance_power else 1)
        return _relative(loss, covariates[FIT], variance, error)

    def bounds(self, mean: FloatArray, size: FloatArray, ends: FloatArray) -> FloatArray:
        """The interval, given each band's two ``ends``. It always holds the mean."""
        centre = np.maximum(mean, self.floor)
        lower, upper = (centre + size * np.interp(centre, self.centres, end) for end in ends.T)
        lower, upper = np.maximum(lower, self.floor), np.minimum(upper, self.ceiling)
        if self.whole:
            lower, upper = np.round(lower), np.round(upper)
            return np.array([np.minimum(lower, np.floor(mean)), np.maximum(upper, np.ceil(mean))])
        return np.array([np.minimum(lower, mean), np.maximum(upper, centre)])


def learn_spread(loss: Loss, held: Residuals) -> Spread:
    observed, raw = held.observed, held.covariates[FIT]
    count, floor = len(observed), _floor(loss, held)
    fitted = np.maximum(raw, floor)
    errors, unit = observed - fitted, float(np.mean(np.abs(fitted))) or 1.0
    whole = loss.discrete and bool((observed == np.round(observed)).all())
    spread = Spread((), np.zeros(1), np.zeros((1, 2, len(SCORES))), unit, floor, whole)
    spread = replace(spread, ceiling=loss.ceiling)
    sizes = np.abs(errors) / spread.size(loss, held.covariates)

    resolution = _RESOLUTION * _root_mean_square(errors) / np.sqrt(count)
    positive = floor == 0 or (fitted.min() > 0 and not held.signed)
    shift = _LEAST_MEAN_SHARE * unit if positive else None
    sources = [Source(FIT, shift=shift, resolution=resolution), *held.sources]
    independent = held.independent(sizes)
    terms = learn_scale(sizes, held.covariates, sources, independent, held.width)
    terms = tuple(
        term.with_growth(1 - loss.variance_power / 2) if positive and term.source == FIT else term
        for term in terms
    )
    spread = replace(spread, terms=terms)
    size = spread.size(loss, held.covariates)

    scaled = errors / size
    independent = held.independent(np.abs(scaled))
    residual_dof = min(max(held.observations - held.dof, 1), independent)
    wild = (_WILD * float(np.median(np.abs(scaled))) if loss.robust else 0) or np.inf
    latent = scaled if loss.discrete or loss.takes_negative else _uncensored(scaled, observed == 0)
    centres, ends = _bands(latent, fitted, resolution, independent, residual_dof, wild)
    spread = replace(
        spread,
        centres=centres,
        ends=ends * (1 + parameters(terms) / independent),
        typical=_root_mean_square(scaled),
        error=_root_mean_square(scaled if loss.variance_power else errors),
    )
    if whole or np.sum((observed == floor) | (observed == loss.ceiling)) > 1:
        spread = _without_excess(spread, raw, size, observed)
    share = held.dof / held.observations
    if held.variance is not None and spread.error > 0:
        first = {name: values[: len(held.variance)] for name, values in held.covariates.items()}
        shares = spread.fit_share(loss, first, held.variance)
        # A few lone rows must not narrow the intervals of all the others.
        share = float(np.mean(np.minimum(shares, _LONE * np.median(shares))))
    # However unsure the fit is, on average the held-out residuals have the last word.
    error = spread.error * np.sqrt(max(share / _MOST_FIT_SHARE, 1))
    return replace(spread, error=float(error), noise=1 - min(share, _MOST_FIT_SHARE))


def _relative(loss: Loss, mean: FloatArray, variance: FloatArray, error: Any) -> FloatArray:
    """A variance of the link, as a multiple of a squared error of the mean."""
    slope = loss.link.inverse_derivative(loss.link(mean))
    return variance * np.minimum(slope / error, 1 / _TINY) ** 2


def _floor(loss: Loss, held: Residuals) -> float:
    """A target that merely happens to be positive, far from zero, is given no floor."""
    fitted = held.covariates[FIT]
    near_zero = fitted.min() < _NEAR_ZERO * _root_mean_square(held.observed - fitted)
    floored = not held.signed and len(fitted) >= _LEAST_ROWS_FOR_FLOOR and near_zero
    return 0.0 if floored or not loss.takes_negative else -np.inf


def _bands(
    errors: FloatArray,
    fitted: FloatArray,
    resolution: float,
    independent: float,
    dof: float,
    wild: float,
) -> tuple[FloatArray, FloatArray]:
    """The fits at which the errors' quantiles are taken, and those quantiles."""
    count = int(np.clip(independent / _ROWS_PER_BAND, 1, _MOST_BANDS))
    centres = spaced(np.quantile(fitted, (np.arange(count) + 0.5) / count), resolution)
    pooled, ends = residual_ends(errors, np.ones(len(errors)), independent, dof, wild), []
    for weights in hats(fitted, centres).T:
        rows = np.flatnonzero(weights)
        worth = weights.sum() ** 2 / (weights @ weights) * independent / len(errors)
        trust = np.minimum(worth * tail_of(SCORES) / BEYOND, 1)
        own = residual_ends(errors[rows], weights[rows], worth, dof, wild)
        ends.append(pooled + trust * (own - pooled))
    outwards = np.array([[-1.0], [1.0]])
    return centres, outwards * np.maximum.accumulate(outwards * np.array(ends), axis=-1)


def _uncensored(errors: FloatArray, censored: BoolArray) -> FloatArray:
    """A zero says only that its error is at most so large, which is little where the mean is small.
    Each takes one of the lower errors, as in Efron's (1967) form of the Kaplan-Meier estimate."""
    order, errors = np.argsort(errors), errors.copy()
    places = np.flatnonzero(censored[order])
    for place, lower in zip(
        places, np.random.default_rng(0).integers(np.maximum(places, 1)), strict=True
    ):
        errors[order[place]] = errors[order[lower]]
    return errors


def _without_excess(
    spread: Spread, mean: FloatArray, size: FloatArray, observed: FloatArray
) -> Spread:
    """Many targets lie right on an end that is rounded or floored, so a level covers more than it
    says. Each level takes the narrowest ends that cover its share of the held-out rows."""
    bounds = np.array([spread.bounds(mean, size, ends) for ends in np.moveaxis(spread.ends, -1, 0)])
    inside = (bounds[:, 0] <= observed) & (observed <= bounds[:, 1])
    covered = np.maximum.accumulate(inside.sum(axis=1) / (len(observed) + 1))
    enough = np.searchsorted(covered, 1 - 2 * tail_of(SCORES))
    return replace(spread, ends=spread.ends[..., np.minimum(enough, np.arange(len(SCORES)))])


def _root_mean_square(values: FloatArray) -> float:
    largest = float(np.abs(values).max())
    return largest * float(np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0
