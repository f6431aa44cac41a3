"""How the size of residuals varies from row to row.

Its logarithm is a sum of broken lines in the fit, the weight, the offset and the columns: as few as
the residuals warrant, and none if they show nothing.

References
----------
Koenker (1981), A note on studentizing a test for heteroscedasticity, J. Econometrics 17.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tikhon.numerics.hats import hats, spaced
from tikhon.plain import FloatArray, Plain

FIT, WEIGHT, OFFSET = "fit", "weight", "offset"
TRIALS = "trials"
STRETCH = "stretch"
"""Not a covariate to learn from, but a factor of the size that is already known."""

Covariates = dict[str | int, FloatArray]
"""What the size may follow: the three above, and encoded columns by position."""

_ROWS_PER_PARAMETER = 30
_KNOT_COUNTS = (2, 3, 5, 9)
# The outer knots stay this far inside the rows, which leaves no end to a single row.
_OUTER_SHARE = 0.02
# What a parameter must gain in chi-squared: a little more than Akaike's 2, as most are idle.
_PRICE = 3.0
# Residuals count for no more than this many times their usual size, nor for less than this.
_LARGEST, _SMALLEST = 5.0, 1e-3
# Each parameter is drawn towards zero as by this many rows.
_PRIOR_ROWS = 1.0
_LEAST_LEVEL_ROWS, _MOST_LEVELS = 10, 30
_TINY = 1e-300
_MOST_TERMS, _SCORING_STEPS = 6, 25


@dataclass(frozen=True, eq=False)
class ScaleTerm(Plain):
    """``values`` at the ``knots`` of one covariate, or with ``levels`` at just those codes.

    With a ``shift``, the covariate is taken as ``log(covariate + shift)``, and beyond the last
    knot the term goes on with the slope ``growth``.
    """

    source: str | int
    knots: FloatArray
    values: FloatArray
    levels: bool = False
    shift: float | None = None
    growth: float = 0.0

    def basis(self, covariates: Covariates) -> FloatArray:
        values = covariates[self.source]
        if self.levels:
            return (values[:, None] == self.knots) * 1.0
        return hats(self._placed(values), self._placed(self.knots))

    def at(self, covariates: Covariates) -> FloatArray:
        beyond = self._placed(covariates[self.source]) - self._placed(self.knots[-1:])
        return self.basis(covariates) @ self.values + self.growth * np.maximum(beyond, 0)

    def with_growth(self, most: float) -> "ScaleTerm":
        slope = (self.values[-1] - self.values[0]) / np.ptp(self._placed(self.knots))
        return replace(self, growth=float(np.clip(slope, 0, most)))

    def _placed(self, values: FloatArray) -> FloatArray:
        return values if self.shift is None else np.log(np.maximum(values, _TINY) + self.shift)


class Source(NamedTuple):
    """A covariate on offer. Values that lie within ``resolution`` must not be told apart."""

    name: str | int
    levels: bool = False
    shift: float | None = None
    resolution: float = 0.0


def scale_at(terms: tuple[ScaleTerm, ...], covariates: Covariates) -> FloatArray:
    return np.exp(sum((term.at(covariates) for term in terms), np.zeros(len(covariates[FIT]))))


def learn_scale(
    sizes: FloatArray,
    covariates: Covariates,
    sources: list[Source],
    independent: float,
    columns: int,
) -> tuple[ScaleTerm, ...]:
    """Add terms while a score test finds one, among rows worth ``independent`` separate ones.

    The columns among ``sources`` are the likeliest of so many ``columns``.
    """
    budget = int(independent // _ROWS_PER_PARAMETER)
    if not (budget and sizes.any()):
        return ()
    sizes = np.maximum(sizes / sizes.mean(), _SMALLEST * np.median(sizes / sizes.mean()))
    offers = [(term, _span(term.basis(covariates))) for term in _offers(covariates, sources)]
    chosen: list[ScaleTerm] = []
    while True:
        terms, ratios = _fitted(chosen, covariates, sizes)
        scores = (ratios - ratios.mean()) / (ratios.std() or 1) * np.sqrt(independent / len(sizes))
        best, gain = None, 0.0
        for term, span in offers:
            # A finer term for the same covariate takes the place of the coarser.
            held = sum(len(one.knots) - 1 for one in chosen if one.source == term.source)
            more = span.shape[1] - held
            # The best of many columns must pass what the best of so many idle ones would reach.
            search = 2 * np.log(columns) if isinstance(term.source, int) and not held else 0
            worth = np.sum((scores @ span) ** 2) - _PRICE * more - search
            if 0 < more <= budget - parameters(terms) and worth > gain:
                best, gain = term, worth
        if best is None or len(chosen) == _MOST_TERMS:
            return terms
        chosen = [*(one for one in chosen if one.source != best.source), best]
        offers = [offer for offer in offers if offer[0] is not best]


def mean_squares(
    residuals: FloatArray, covariates: Covariates, terms: tuple[ScaleTerm, ...]
) -> FloatArray:
    """Each residual's variance along these terms, up to a factor. Their values, which are for
    sizes, would not do: the variance is not their square where the residuals' shape changes."""
    squares = (residuals / np.abs(residuals).max()) ** 2
    fitted, _ = _fitted(list(terms), covariates, squares / squares.mean(), _LARGEST**2)
    return scale_at(fitted, covariates)


def parameters(terms: tuple[ScaleTerm, ...]) -> int:
    return sum(len(term.knots) - 1 for term in terms)


def _offers(covariates: Covariates, sources: list[Source]) -> Iterator[ScaleTerm]:
    for name, levels, shift, resolution in sources:
        values = covariates[name]
        if levels:
            codes, counts = np.unique(values, return_counts=True)
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            knots = codes[common[counts[common] >= _LEAST_LEVEL_ROWS]]
            if len(knots) and len(codes) > 1:
                yield ScaleTerm(name, knots, np.zeros(len(knots)), levels=True)
            continue
        ordered, last = np.sort(values), 1
        for count in _KNOT_COUNTS:
            places = np.linspace(_OUTER_SHARE, 1 - _OUTER_SHARE, count) * len(values)
            knots = spaced(ordered[places.astype(np.intp)], resolution)
            if len(knots) > last:
                yield ScaleTerm(name, knots, np.zeros(last := len(knots)), shift=shift)


def _span(basis: FloatArray) -> FloatArray:
    """Orthonormal columns for what a basis adds to the constant."""
    centred = basis - basis.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    kept = variances > 1e-6
    return centred @ (axes[:, kept] / np.sqrt(variances[kept]))


def _fitted(
    terms: list[ScaleTerm], covariates: Covariates, sizes: FloatArray, largest: float = _LARGEST
) -> tuple[tuple[ScaleTerm, ...], FloatArray]:
    """Gamma regression with a log link and bounded scores; and each size over its fit."""
    basis = np.column_stack([np.ones(len(sizes)), *(term.basis(covariates) for term in terms)])
    prior = np.append(0, np.full(basis.shape[1] - 1, _PRIOR_ROWS))
    inverse = np.linalg.inv(basis.T @ basis + np.diag(prior))
    coef = inverse @ (np.log(np.maximum(sizes, _SMALLEST * np.median(sizes[sizes > 0]))) @ basis)
    for _ in range(_SCORING_STEPS):
        ratios = np.minimum(sizes * np.exp(-basis @ coef), largest)
        step = inverse @ ((ratios - 1) @ basis - prior * coef)
        coef += step / max(2 * np.abs(basis @ step).max(), 1)
    values = np.split(coef, np.cumsum([1, *(len(term.knots) for term in terms)]))[1:]
    return tuple(
        replace(term, values=own) for term, own in zip(terms, values, strict=False)
    ), ratios
