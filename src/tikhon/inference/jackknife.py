"""The one-step jackknife over rows or clusters, and the degrees of freedom that it is worth.

References
----------
MacKinnon, Nielsen and Webb (2023), Fast and reliable jackknife and bootstrap methods for
cluster-robust inference, J. Applied Econometrics 38.
Carter, Schnepel and Steigerwald (2017), Asymptotic behavior of a t-test robust to cluster
heterogeneity, Review of Economics and Statistics 99: the effective number of clusters.
Tipton and Pustejovsky (2015), Small-sample adjustments for tests of moderators and model fit using
robust variance estimation in meta-regression, J. Educational and Behavioral Statistics 40.
"""

from collections.abc import Iterator

import numpy as np

from tikhon.inference.estimates import Covariance
from tikhon.inference.refit import BLOCK_VALUES, Influence, Refit
from tikhon.numerics.factored import RowProducts
from tikhon.plain import FloatArray, IntArray

# A direction of which the other units see less than this share is one unit's alone.
_ALONE = 1e-8
_LEAST_DOF = 2.0


class Jackknife:
    """Over the clusters that ``codes`` give, or else over rows, which may stand for ``sizes``
    observations each."""

    def __init__(
        self, influence: Influence, codes: IntArray | None = None, sizes: FloatArray | None = None
    ) -> None:
        self.influence, self.root, rows = influence, influence.root, len(influence.directions)
        self.codes = np.arange(rows) if codes is None else np.unique(codes, return_inverse=True)[1]
        count = int(self.codes.max()) + 1
        self.copies = np.ones(count) if sizes is None or codes is not None else sizes
        self.least_dof = float(np.clip(self.copies.sum() - 1, 1, _LEAST_DOF))
        self.units, self.rows = zip(*self._blocks(), strict=True)
        # The model's own variances are near the totals, and keep the squares in range.
        scale = 1 / np.maximum(influence.inverse.diagonal(), 1e-300)
        totals, squares = np.zeros((2, len(scale)))
        for units, variances in zip(self.units, influence.variances(self.rows), strict=True):
            shares = variances.reshape(len(units), -1, len(scale)).sum(axis=1) * scale
            totals += shares.sum(axis=0)
            squares += (1 / self.copies[units]) @ shares**2
        effective_count = np.divide(totals**2, squares, out=totals + 1e300, where=squares > 0)
        self.dof = np.maximum(effective_count - 1, self.least_dof)

    def covariance(self, fit: Refit, dispersion: float) -> Covariance:
        """What a penalty holds back counts as an error, of the given ``dispersion``."""
        root, meat, alone = self.root, np.zeros((self.root.shape[1],) * 2), []
        hats = self.influence.by_block(
            self, lambda: map(_leverages, self._by_unit(self.influence.directions, root))
        )
        scores = self._by_unit(fit.local.scores, root)
        for (leverages, axes), own in zip(hats, scores, strict=True):
            steps, lone = own.sum(axis=1), leverages > 1 - _ALONE
            along = np.einsum("gkm,gk->gm", axes, steps) / np.where(lone, np.inf, 1 - leverages)
            steps += np.einsum("gkm,gm->gk", axes, along)
            meat += steps.T @ steps
            alone.append(axes.mT[lone])
        if fit.penalty.any():
            meat += dispersion * root.T @ fit.penalty @ root
        inestimable = self.influence.once((self, "alone"), lambda: root @ np.concatenate(alone).T)
        return Covariance(root @ meat @ root.T, self.dof, inestimable)

    def joint_dof(self, contrasts: FloatArray) -> float:
        """Of the Wishart distribution that is as noisy as these contrasts' covariance."""
        directions, size = self.influence.directions, len(contrasts)
        pull = self.root @ (contrasts @ self.root).T
        values, axes = np.linalg.eigh(pull.T @ directions.gram @ pull)
        whitened = self._by_unit(directions, pull @ (axes / np.sqrt(np.abs(values) + 1e-300)))
        noise = 0.0
        for units, gram in zip(self.units, map(_smaller_gram, whitened), strict=True):
            squares = np.sum(gram**2, axis=(1, 2)) + np.trace(gram, axis1=1, axis2=2) ** 2
            noise += self.copies[units] @ squares
        return max(size * (size + 1) / noise - 1, self.least_dof)

    def _blocks(self) -> Iterator[tuple[IntArray, IntArray]]:
        """Some units of one size at a time, and their rows, unit after unit."""
        sizes, order = np.bincount(self.codes), np.argsort(self.codes, kind="stable")
        starts = np.cumsum(sizes) - sizes
        for size in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == size)
            step = max(BLOCK_VALUES // (size * self.influence.row_size), 1)
            for units in np.split(alike, range(step, len(alike), step)):
                yield units, order[starts[units, None] + np.arange(size)].ravel()

    def _by_unit(self, rows: RowProducts, matrix: FloatArray) -> Iterator[FloatArray]:
        """Their product for one copy of each unit, shaped (units, rows of a unit, columns)."""
        if (self.copies != 1).any():
            rows = rows.scaled(self.copies[self.codes] ** -0.5)
        for units, block in zip(self.units, rows.times(matrix, self.rows), strict=True):
            yield block.reshape(len(units), -1, matrix.shape[1])


def _smaller_gram(blocks: FloatArray) -> FloatArray:
    return blocks @ blocks.mT if blocks.shape[1] <= blocks.shape[2] else blocks.mT @ blocks


def _leverages(blocks: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each block's squared singular values, and its right vectors times those singular values."""
    values, vectors = np.linalg.eigh(_smaller_gram(blocks))
    if blocks.shape[1] <= blocks.shape[2]:
        return values, blocks.mT @ vectors
    return values, vectors * np.sqrt(np.maximum(values, 0))[:, None]
