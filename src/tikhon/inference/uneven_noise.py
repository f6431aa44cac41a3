"""Confidence bands where the noise is larger in some rows than in others.

A model's variance takes one dispersion for all rows. The true variance of a link has the mean of
the rows' own, weighed by their squared influences on it. The ratio of the two is White's sandwich
over the classical variance, with a smooth estimate in place of each squared residual.

References
----------
White (1980), A heteroskedasticity-consistent covariance matrix estimator, Econometrica 48.
Ruppert, Wand and Carroll (2003), Semiparametric Regression, chapter 14.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tikhon.contracts import Model
from tikhon.inference.cover import Cover
from tikhon.inference.sandwich import TOLERATED
from tikhon.inference.scale import FIT, Covariates, ScaleTerm, Source, learn_scale, scale_at
from tikhon.plain import FloatArray, Plain

MOST_ROWS = 2000
_PROBES = 500


@dataclass(frozen=True, eq=False)
class UnevenNoise(Plain):
    """What a band's variance is multiplied by: ``level`` times a scale that follows the columns
    and the link. ``effects`` has the same for each partial effect, on its grid."""

    level: float
    terms: tuple[ScaleTerm, ...]
    effects: dict[str, FloatArray]

    def at(self, x: FloatArray, link: FloatArray) -> FloatArray:
        return self.level * scale_at(self.terms, _covariates(x, link))


class NoisyRows(NamedTuple):
    """Training rows in random order, and their links without any offset. ``dispersions`` are
    relative to the one that the model's variance takes."""

    x: FloatArray
    link: FloatArray
    information: FloatArray
    dispersions: FloatArray

    def ratios(self, influences: FloatArray) -> FloatArray:
        """For each row of ``influences``, the true variance over the model's."""
        largest = np.abs(influences).max(axis=1, keepdims=True)
        shares = (influences / np.where(largest, largest, 1)) ** 2 * self.information
        totals = shares.sum(axis=1)
        ratios = np.divide(
            shares @ self.dispersions, totals, out=np.ones(len(totals)), where=totals > 0
        )
        # A band also allows for bias, which does not fall with the noise.
        return np.maximum(ratios, (1 + ratios) / 2)


def learn_uneven_noise(
    model: Model, rows: NoisyRows, columns: list[Source], covers: Sequence[Cover], dof: float
) -> UnevenNoise | None:
    """None if the model's own variance will do."""
    probes, links = rows.x[:_PROBES], rows.link[:_PROBES]
    influences = model.influences(probes, rows.x)
    if influences is None and model.keeps_rows:
        influences = _neighbourhoods(rows, covers, dof)
    if influences is None:
        return None
    ratios = rows.ratios(influences)
    if ratios.max() < TOLERATED:
        return None
    covariates = _covariates(probes, links)
    terms = learn_scale(ratios, covariates, [Source(FIT), *columns], _PROBES, 1)
    level = float(np.mean(ratios / scale_at(terms, covariates)))
    return UnevenNoise(level, terms, model.map_effect_influences(rows.ratios, rows.x))


def _neighbourhoods(rows: NoisyRows, covers: Sequence[Cover], dof: float) -> FloatArray:
    """Influences for a smoother that does not give its own. Each degree of freedom stands for an
    equal share of the rows, which are near in the columns that matter and in the link."""
    from scipy.spatial.distance import cdist

    points = rows.x[:, :1]
    if covers and rows.x.shape[1] > 1:
        points = np.column_stack([rows.link, *(cover.points(rows.x) for cover in covers)])
    distances = cdist(points[:_PROBES], points, "cityblock")
    return 1.0 * (distances <= np.quantile(distances, 1 / dof, axis=1, keepdims=True))


def _covariates(x: FloatArray, link: FloatArray) -> Covariates:
    return {FIT: link, **dict(enumerate(x.T))}
