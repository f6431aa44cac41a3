"""What a streamed table's sums tell of all its rows, in the terms of a fit to its drawn ones."""

from dataclasses import replace

import numpy as np

from tikhon.contracts.regressors import Totals
from tikhon.inference.estimates import Covariance
from tikhon.inference.refit import ALIASED, Influence, Refit
from tikhon.plain import FloatArray

Scaling = tuple[FloatArray, FloatArray]

# Fewer drawn rows than this say too little of a level's size and noise.
_LEAST_DRAWN = 20


class AllRows:
    """``fit`` is the ``drawn`` fit with one target's coefficients and information from all rows."""

    def __init__(
        self, drawn: Refit, totals: Totals, target: int, scaling: Scaling, intercept: bool
    ) -> None:
        (centre, spread), raw = scaling, totals.coef[:, target]
        self.dispersion = float(totals.dispersions[target])
        coef = raw * spread
        coef[0] += centre @ raw
        mean = np.append(intercept, totals.mean) - centre
        products = np.pad(totals.cross, (1, 0)) + totals.weight * np.outer(mean, mean)
        self._information = products * len(drawn.local.directions) / np.outer(spread, spread)
        # A column that no drawn row has is not yet standardized.
        sizes = np.sqrt(self._information.diagonal())
        sizes = np.where(sizes > 0, sizes, 1)
        values, axes = np.linalg.eigh(self._information / np.outer(sizes, sizes))
        seen, axes = values > ALIASED * values[-1], axes / sizes[:, None]
        influence = Influence(drawn.local.directions, axes[:, seen] / np.sqrt(values[seen]))
        self.fit = drawn._replace(coef=coef, influence=influence, aliased=axes[:, ~seen])

    def resized(self, drawn: Covariance) -> Covariance:
        """A sandwich of the drawn rows, as if each level had its true share of them."""
        root, whitened = self.fit.root, self.fit.influence.whitened[:, 0]
        values, axes = np.linalg.eigh(whitened.T @ whitened)
        half = (axes * np.sqrt(np.maximum(values, 0))) @ axes.T
        change = root @ half @ root.T @ self._information
        return replace(drawn, unscaled=change @ drawn.unscaled @ change.T)


def thinly_drawn(z: FloatArray, scaling: Scaling) -> FloatArray:
    """The directions of standardized coefficients that move only a few rows of the regressors."""
    (centre, spread), usual = scaling, np.median(z, axis=0)
    thin = 1 + np.flatnonzero(np.count_nonzero(z != usual, axis=0)[1:] < _LEAST_DRAWN)
    directions = np.diag(spread)[:, thin]
    directions[0] = (centre - usual)[thin]
    return directions
