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
from functools import cached_property

import numpy as np

from tikhon.inference.estimates import Covariance
from tikhon.inference.likelihoods import sums_by
from tikhon.inference.refit import Refit
from tikhon.plain import FloatArray, IntArray

# A direction of which the other units see less than this share is one unit's alone.
_ALONE = 1e-8
_LEAST_DOF = 2.0


class Jackknife:
    """Over the clusters that ``codes`` give, or else over rows, which may stand for ``sizes``
    observations each. What a penalty holds back counts as an error, of the given ``dispersion``."""

    def __init__(
        self,
        fit: Refit,
        dispersion: float,
        codes: IntArray | None = None,
        sizes: FloatArray | None = None,
    ) -> None:
        self.fit, self.dispersion, rows = fit, dispersion, len(fit.local.scores)
        self.codes = np.arange(rows) if codes is None else np.unique(codes, return_inverse=True)[1]
        self.count = int(self.codes.max()) + 1
        self.copies = np.ones(self.count) if sizes is None or codes is not None else sizes
        self.least_dof = float(np.clip(self.copies.sum() - 1, 1, _LEAST_DOF))

    @cached_property
    def covariance(self) -> Covariance:
        root, local = self.fit.root, self.fit.local
        whitened = self._times(root)
        steps = sums_by(self.codes, local.scores) @ root / np.sqrt(self.copies)[:, None]
        blind = []
        for units, blocks in self._blocks(whitened):
            leverages, axes = _leverages(blocks)
            alone = leverages > 1 - _ALONE
            along = np.einsum("gkm,gk->gm", axes, steps[units]) / np.where(
                alone, np.inf, 1 - leverages
            )
            steps[units] += np.einsum("gkm,gm->gk", axes, along)
            blind.append(axes.transpose(0, 2, 1)[alone])
        meat = steps.T @ steps + self.dispersion * root.T @ self.fit.penalty @ root
        shares = sums_by(self.codes, np.sum(self._times(root @ root.T) ** 2, axis=1))
        shares /= np.maximum(shares.sum(axis=0), 1e-300)
        worth = 1 / np.maximum((1 / self.copies) @ shares**2, 1e-300)
        dof = np.maximum(worth - 1, self.least_dof)
        return Covariance(root @ meat @ root.T, dof, root @ np.concatenate(blind).T)

    def joint_dof(self, contrasts: FloatArray) -> float:
        """Of the Wishart distribution that is as noisy as these contrasts' covariance."""
        influence, size = self._times(self.fit.root @ (contrasts @ self.fit.root).T), len(contrasts)
        flat = influence.reshape(-1, size)
        values, axes = np.linalg.eigh(flat.T @ flat)
        noise = 0.0
        for units, blocks in self._blocks(influence @ (axes / np.sqrt(np.abs(values) + 1e-300))):
            gram = _smaller_gram(blocks)
            squares = np.sum(gram**2, axis=(1, 2)) + np.trace(gram, axis1=1, axis2=2) ** 2
            noise += self.copies[units] @ squares
        return max(size * (size + 1) / noise - 1, self.least_dof)

    def _times(self, matrix: FloatArray) -> FloatArray:
        directions = self.fit.local.directions
        return (directions.reshape(-1, len(matrix)) @ matrix).reshape(*directions.shape[:2], -1)

    def _blocks(self, directions: FloatArray) -> Iterator[tuple[IntArray, FloatArray]]:
        """The units of each size, and their directions: (units, rows of a unit, columns)."""
        sizes, order = np.bincount(self.codes), np.argsort(self.codes, kind="stable")
        starts = np.cumsum(sizes) - sizes
        for size in np.unique(sizes).tolist():
            units = np.flatnonzero(sizes == size)
            blocks = directions[order[starts[units, None] + np.arange(size)]]
            blocks /= np.sqrt(self.copies[units])[:, None, None, None]
            yield units, blocks.reshape(len(units), size * blocks.shape[2], -1)


def _smaller_gram(blocks: FloatArray) -> FloatArray:
    return blocks @ blocks.mT if blocks.shape[1] <= blocks.shape[2] else blocks.mT @ blocks


def _leverages(blocks: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each block's squared singular values, and its right vectors times those singular values."""
    values, vectors = np.linalg.eigh(_smaller_gram(blocks))
    if blocks.shape[1] <= blocks.shape[2]:
        return values, blocks.mT @ vectors
    return values, vectors * np.sqrt(np.maximum(values, 0))[:, None]
