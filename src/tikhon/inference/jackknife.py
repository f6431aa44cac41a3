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
from tikhon.inference.likelihoods import sums_by
from tikhon.inference.refit import Influence, Refit, by_row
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
        self.directions, self.root, rows = (
            influence.directions,
            influence.root,
            len(influence.directions),
        )
        self.codes = np.arange(rows) if codes is None else np.unique(codes, return_inverse=True)[1]
        count = int(self.codes.max()) + 1
        self.copies = np.ones(count) if sizes is None or codes is not None else sizes
        self.least_dof = float(np.clip(self.copies.sum() - 1, 1, _LEAST_DOF))
        self.leverages = [
            (units, *_leverages(blocks)) for units, blocks in self._blocks(influence.whitened)
        ]
        alone = [axes.mT[leverages > 1 - _ALONE] for _, leverages, axes in self.leverages]
        self.inestimable = self.root @ np.concatenate(alone).T
        shares = sums_by(self.codes, influence.variances)
        shares /= np.maximum(shares.sum(axis=0), 1e-300)
        effective_count = 1 / np.maximum((1 / self.copies) @ shares**2, 1e-300)
        self.dof = np.maximum(effective_count - 1, self.least_dof)

    def covariance(self, fit: Refit, dispersion: float) -> Covariance:
        """What a penalty holds back counts as an error, of the given ``dispersion``."""
        root = self.root
        steps = sums_by(self.codes, fit.local.scores) @ root
        steps /= np.sqrt(self.copies)[:, None]
        for units, leverages, axes in self.leverages:
            own = slice(None) if len(units) == len(steps) else units
            rest = np.where(leverages > 1 - _ALONE, np.inf, 1 - leverages)
            along = np.einsum("gkm,gk->gm", axes, steps[own]) / rest
            steps[own] += np.einsum("gkm,gm->gk", axes, along)
        meat = steps.T @ steps
        if fit.penalty.any():
            meat += dispersion * root.T @ fit.penalty @ root
        return Covariance(root @ meat @ root.T, self.dof, self.inestimable)

    def joint_dof(self, contrasts: FloatArray) -> float:
        """Of the Wishart distribution that is as noisy as these contrasts' covariance."""
        influence, size = (
            by_row(self.directions, self.root @ (contrasts @ self.root).T),
            len(contrasts),
        )
        flat = influence.reshape(-1, size)
        values, axes = np.linalg.eigh(flat.T @ flat)
        noise = 0.0
        for units, blocks in self._blocks(influence @ (axes / np.sqrt(np.abs(values) + 1e-300))):
            gram = _smaller_gram(blocks)
            squares = np.sum(gram**2, axis=(1, 2)) + np.trace(gram, axis1=1, axis2=2) ** 2
            noise += self.copies[units] @ squares
        return max(size * (size + 1) / noise - 1, self.least_dof)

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
